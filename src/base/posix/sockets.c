#include "base/system_socket.h"

#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

void sockets_prepare(int connections)
{
    enum { OTHER_FILES = 256 };
    rlim_t count = (rlim_t)connections + OTHER_FILES;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= count)
        return;
    limit.rlim_cur = MIN(count, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
}

socket_handle sockets_open(int family)
{
    int opened = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), on = 1;
    if (opened >= 0)
        setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    return opened;
}

system_text sockets_explain_lookup(int code)
{
    system_text out;
    snprintf(out.text, sizeof out.text, "%s", gai_strerror(code));
    return out;
}

void socket_close(socket_handle socket)
{
    close((int)socket);
}

void socket_cut(socket_handle socket)
{
    shutdown((int)socket, SHUT_RDWR);
}

bool socket_peer_left(socket_handle socket)
{
    struct pollfd watch = {.fd = (int)socket, .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0;
}
