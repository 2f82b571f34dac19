/* What an HTTP library leaves to its user: a listening socket with a reason when it fails, and hang-ups. */
#pragma once

#include "base/error.h"

typedef struct listener {
    int socket;
    int port; /* as bound */
    bool is_loopback;
} listener;

/* `host` is a name or an address. Port 0 takes any free one. Also raises the process's limit on open files as far as
 * `connections` need and the system allows. */
bool socket_listen(const char *host, int port, int connections, listener *out, error *err);
void socket_close(int socket);

/* Whether the other side has closed or reset the connection. Does not wait and reads nothing. */
bool socket_peer_left(int socket);
