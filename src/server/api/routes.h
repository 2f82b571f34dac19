/* The handlers behind the table of routes.c. */
#pragma once

#include "server/api/api.h"

route_handler route_tokenize, route_detokenize; /* token_routes.c */
route_handler route_completion;                 /* completion.c */
route_handler route_chat, route_apply_template; /* chat.c */
