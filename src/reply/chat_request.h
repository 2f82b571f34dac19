/* A hearth_chat, parsed and checked. */
#pragma once

#include "reply/image_marks.h"
#include "reply/reply_grammar.h"

typedef struct chat_request {
    json_t *variables; /* for chat_template_render, without the prefill */
    json_t *prefill;   /* a message, or NULL */
    image_marks images;
    json_t *tools, *schema;
    reply_demands demands; /* which borrow those two */
} chat_request;

/* Fills a zeroed `request`, which needs freeing even after a failure. */
bool chat_request_read(chat_request *request, const hearth_chat *chat, error *err);
void chat_request_free(chat_request *request);
