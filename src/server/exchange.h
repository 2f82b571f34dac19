/* One request and its reply: what http.c hands to a route. Used by the connection's thread alone. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"
#include "server/server.h"

#include <stdatomic.h>
#include <time.h>

/* What all exchanges share. It does not change once a route can run, except for `is_stopping`. */
typedef struct service {
    server_options options;
    hearth_model *model;
    const hearth_info *info;
    const char *name, *path;
    time_t started;
    atomic_bool is_stopping;
} service;

typedef struct exchange exchange;

/* A reply that is sent as it is made. */
typedef struct reply_stream {
    /* Waits until there is something to send and appends it. False if nothing will follow that. */
    bool (*produce)(exchange *x, bytes *out);
    void (*close)(void *state); /* called once, however the exchange ends */
    void *state;
} reply_stream;

struct exchange {
    const service *service;
    const char *subpath;   /* what follows the route's path, if that ends in a slash */
    const json_t *request; /* the body of a POST: an object */
    size_t request_bytes;
    int socket;
    arena memory; /* freed with the exchange */

    int status;               /* 0 is 200, or after a failure what suits the error */
    const char *content_type; /* NULL is JSON */
    bytes reply;              /* with a stream, its first part */
    reply_stream stream;
    size_t prompt_tokens; /* for the error of a prompt that is too long */
};

/* Fills the reply, or fails: then `err` is the reply. */
typedef bool route_handler(exchange *x, error *err);

route_handler route_index, route_health, route_models, route_props; /* status_routes.c */
route_handler route_tokenize, route_detokenize;                     /* token_routes.c */
route_handler route_completion;                                     /* completion.c */
route_handler route_chat, route_apply_template;                     /* chat.c */

/* Makes `value` the reply and releases it. NULL stands for a value that could not be allocated. */
bool exchange_reply(exchange *x, json_t *value, error *err);

/* Fails as a prompt of `tokens` does, in the words by which coding agents know to shorten their history. */
bool exchange_refuse_length(exchange *x, size_t tokens, bool is_whole_count, error *err);

/* Appends the error in llama-server's shape, and returns its HTTP status. */
int exchange_write_error(const exchange *x, const error *err, bytes *out);
