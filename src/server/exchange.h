/* One request and its reply: what http.c hands to a route. Used by the connection's thread alone. */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"
#include "base/socket.h"
#include "server/activity.h"
#include "server/server.h"

#include <jansson.h>
#include <stdatomic.h>
#include <time.h>

typedef struct api_state api_state;
typedef struct catalog catalog;

/* What the exchanges of one model share. While one holds the model, nothing changes but `is_stopping`.
 * A route that needs no model gets a service that has only `options`, `started`, `catalog` and `api`. */
typedef struct service {
    server_options options;
    hearth_model *model;
    const hearth_info *info;
    const char *name, *path;
    time_t started;
    catalog *catalog;
    activity *activity;
    api_state *api;
    atomic_bool is_stopping;
} service;

typedef struct exchange exchange;

typedef enum error_shape { ERRORS_OPENAI, ERRORS_ANTHROPIC } error_shape;

/* A reply that is sent as it is made. */
typedef struct reply_stream {
    /* Waits until there is something to send and appends it. False if nothing will follow that. */
    bool (*produce)(exchange *x, bytes *out);
    void (*close)(void *state); /* called once, however the exchange ends */
    void *state;
} reply_stream;

struct exchange {
    const service *service;
    bool holds_model;
    const char *subpath;   /* what follows the route's path, if that ends in a slash */
    const json_t *request; /* the body of a POST: an object, unless the route takes any */
    size_t request_bytes;
    socket_handle socket;
    error_shape errors;
    const float *adapter_scales; /* for a request that gives none; NULL for those of the flags */
    arena memory;                /* freed with the exchange */

    int status;               /* 0 is 200, or after a failure what suits the error */
    const char *content_type; /* NULL is JSON */
    bytes reply;              /* with a stream, its first part */
    reply_stream stream;
    size_t prompt_tokens; /* for the error of a prompt that is too long */
};

/* Fills the reply, or fails: then `err` is the reply. */
typedef bool route_handler(exchange *x, error *err);

typedef struct route {
    const char *method, *path; /* a path that ends in a slash takes anything after it */
    route_handler *handle;
    bool is_public;      /* needs no key */
    bool needs_model;    /* loads or wakes the one that the request names, and holds it */
    error_shape errors;  /* of every refusal on this path */
    bool takes_any_body; /* any JSON value, or none */
    bool suits_policy;   /* the other routes that need a model refuse a robot policy */
} route;

/* A parameter of the URL, decoded; "" if it has no value, NULL if it is absent. */
const char *exchange_query(const exchange *x, const char *name);

/* One that is there is on, unless it is 0 or false. */
bool exchange_query_is_on(const exchange *x, const char *name, bool if_absent);

/* Makes `value` the reply and releases it. NULL stands for a value that could not be allocated. */
bool exchange_reply(exchange *x, json_t *value, error *err);
