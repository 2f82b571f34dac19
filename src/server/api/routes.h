/* The handlers behind the table of routes.c, and what the files of one route share. */
#pragma once

#include "server/api/api.h"
#include "server/api/conversation.h"
#include "server/api/item_store.h"

enum { STORE_BYTES = 64 << 20 };

struct api_state {
    item_store *responses;
};

route_handler route_tokenize, route_detokenize;                   /* token_routes.c */
route_handler route_completion, route_infill;                     /* completion.c */
route_handler route_openai_completion;                            /* openai_completion.c */
route_handler route_chat, route_chat_count, route_apply_template; /* chat.c */
route_handler route_responses, route_responses_count;             /* responses.c */
route_handler route_messages, route_messages_count;               /* messages.c */
route_handler route_embeddings, route_openai_embeddings;          /* embeddings.c */
route_handler route_actions;                                      /* actions.c */

conversation_reader messages_read, responses_read; /* messages_request.c, responses_request.c */

/* The model sees a function of a namespace under both names, with this between them. */
#define NAMESPACE_END "__"

typedef struct grouped_function {
    const char *shown;
    size_t namespace_bytes;
} grouped_function;

/* The context that responses_read gives a job. */
typedef struct response {
    const char *settings; /* the fields that a response repeats from its request, each after a comma */
    const char *input;    /* JSON: every item that it follows, at least one; NULL unless it is to be stored */
    grouped_function *grouped;
    size_t grouped_count;
    int events;
} response;
