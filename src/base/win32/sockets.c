#include "base/system_socket.h"

/* Windows has no small limit on open sockets. */
void sockets_prepare(int connections)
{
    (void)connections;
    WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}); /* if it fails, so does the next call, and says why */
}

/* No SO_REUSEADDR: here it would take a port that is in use. */
socket_handle sockets_open(int family)
{
    SOCKET opened = WSASocketW(family, SOCK_STREAM, 0, NULL, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    if (opened != INVALID_SOCKET)
        ioctlsocket(opened, FIONBIO, &(u_long){1});
    return (socket_handle)opened;
}

system_text sockets_explain_lookup(int code)
{
    return system_explain(code);
}

void socket_close(socket_handle socket)
{
    closesocket((SOCKET)socket);
}

void socket_cut(socket_handle socket)
{
    shutdown((SOCKET)socket, SD_BOTH);
}

bool socket_peer_left(socket_handle socket)
{
    WSAPOLLFD watch = {.fd = (SOCKET)socket, .events = POLLRDNORM};
    return WSAPoll(&watch, 1, 0) > 0 && (watch.revents & (POLLHUP | POLLERR | POLLNVAL));
}
