/* What an HTTP library leaves to its user: a listening socket with a reason when it fails, and hang-ups. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef intptr_t socket_handle;

typedef struct listener {
    socket_handle socket;
    int port; /* as bound */
    bool is_loopback;
} listener;

/* `host` is a name or an address. Port 0 takes any free one. Also raises the process's limit on open files as far as
 * `connections` need and the system allows. */
bool socket_listen(const char *host, int port, int connections, listener *out, error *err);
void socket_close(socket_handle socket);

/* For a listener that a library may have closed already. */
void socket_close_if_open(const listener *l);

/* Ends the connection in both directions. The socket stays open, for the thread that uses it to close. */
void socket_cut(socket_handle socket);

/* Whether the other side has closed or reset the connection. Does not wait and reads nothing. */
bool socket_peer_left(socket_handle socket);
