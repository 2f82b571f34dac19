/* One connection to a server in this process. It allocates nothing, so that injected faults reach only the server. */
#pragma once

#include "server/server.h"

typedef struct http_reply {
    int status;    /* 0 if none came */
    bool is_whole; /* else the server has closed the connection, or the client has given up */
    bool is_stream, has_given_up;
    size_t length;
    char body[1 << 18]; /* followed by a NUL */
} http_reply;

typedef struct http_client {
    const server *server;
    int patience_ms; /* of the whole process's processor time, for one reply; 0 for no limit */
    int socket;      /* 0 until the first request, and after a broken one */
    int64_t end_ms;
    size_t at, length;
    char buffer[1 << 14];
} http_client;

/* Without a body it is a GET. The reply is valid until the next call. */
const http_reply *http_ask(http_client *c, const char *path, const char *body, size_t length);
void http_hang_up(http_client *c);

/* Opens a server on a free port of the loopback interface, with the usual defaults but short replies, and waits until
 * it has its model. What `options` points to must outlive it. */
server *http_serve(server_options options, error *err);
