#include "base/system_socket.h"

#include <stdio.h>

static bool describe(listener *l)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    socklen_t length = sizeof address;
    if (getsockname(l->socket, &address.any, &length))
        return false;
    bool is_v6 = address.any.sa_family == AF_INET6;
    l->port = ntohs(is_v6 ? address.v6.sin6_port : address.v4.sin_port);
    l->is_loopback =
        is_v6 ? IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr) : ntohl(address.v4.sin_addr.s_addr) >> 24 == 127;
    return true;
}

/* Returns 0 or a system_code. */
static int listen_at(const struct addrinfo *address, listener *out)
{
    out->socket = sockets_open(address->ai_family);
    if (out->socket < 0)
        return system_code();
    if (!bind(out->socket, address->ai_addr, address->ai_addrlen) && !listen(out->socket, SOMAXCONN) && describe(out))
        return 0;
    int code = system_code();
    socket_close(out->socket);
    return code;
}

/* "localhost" has two addresses, and more clients reach the IPv4 one. */
static const struct addrinfo *prefer_v4(const struct addrinfo *addresses)
{
    for (const struct addrinfo *a = addresses; a; a = a->ai_next)
        if (a->ai_family == AF_INET)
            return a;
    return addresses;
}

bool socket_listen(const char *host, int port, int connections, listener *out, error *err)
{
    sockets_prepare(connections);
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    int code = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (code)
        return FAIL(err, HEARTH_IO, "cannot listen on %s: %s", host, sockets_explain_lookup(code).text);
    code = listen_at(prefer_v4(addresses), out);
    freeaddrinfo(addresses);
    if (code)
        return FAIL(err, HEARTH_IO, "cannot listen on %s port %d: %s", host, port, system_explain(code).text);
    return true;
}

void socket_close_if_open(const listener *l)
{
    listener now = *l;
    if (describe(&now) && now.port == l->port)
        socket_close(l->socket);
}
