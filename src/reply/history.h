/* Writes into the messages what a template would leave out: the tools, earlier calls and their results. */
#pragma once

#include "reply/style.h"

/* A request for chat_template_render like the one given, whose messages have been checked and are not changed.
 * NULL if memory is short. */
json_t *history_adapt(const reply_style *style, const json_t *request);
