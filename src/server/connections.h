/* The open connections: counts them, and cuts off those whose client is silent. libmicrohttpd's own timeout cannot do
 * that: it counts a wait for the model as silence, and in 1.0 a connection with a thread of its own cannot turn it off.
 * Any thread may call. */
#pragma once

#include "base/socket.h"

enum {
    CONNECTION_LIMIT = 1024,
    REFUSED_CONNECTIONS = 64, /* past the limit, this many are told why; the rest are closed */
};

typedef struct connections connections;
typedef struct connection connection;

/* With 0 seconds, none is cut off. */
connections *connections_open(int silent_seconds, error *err);
void connections_close(connections *all);

/* Starts its clock. NULL if even the places for refusals are taken. Remove it before closing the socket. */
connection *connection_add(connections *all, socket_handle socket);
void connection_remove(connection *c);

bool connection_is_within_limit(const connection *c);

/* The first starts the clock anew, and the second stops it while the client waits for the server. */
void connection_await_client(connection *c);
void connection_await_server(connection *c);
