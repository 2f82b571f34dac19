/* The HTTP API of docs/server.md, with a thread for each connection. */
#pragma once

#include "server/api/defaults.h"

typedef struct server server;

/* What it points to must outlive the server. */
typedef struct server_options {
    const char *host;
    int port;             /* 0 takes a free one */
    server_texts keys;    /* none: no key is needed */
    server_texts origins; /* foreign web pages that may call; "*" is any */
    server_texts hosts;   /* names of this server, beyond the local ones; "*" is any */
    int timeout_seconds;  /* for a client that neither sends nor reads */
    reply_defaults reply;
} server_options;

/* Listens at once, and answers 503 until it is offered a model. */
server *server_open(const server_options *options, error *err);

/* Call once. The model and both texts must outlive the server. */
bool server_offer(server *s, hearth_model *model, const char *name, const char *path, error *err);

/* "http://127.0.0.1:8080" */
const char *server_url(const server *s);

/* Ends the running requests with an error, and returns when every connection is closed. */
void server_close(server *s);
