/* The system's sockets, and the part of them that posix/ and win32/ each implement. */
#pragma once

#include "base/socket.h"
#include "base/system.h"

#ifdef _WIN32
#include <ws2tcpip.h>
#else
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#endif

/* Before any other call. */
void sockets_prepare(int connections);

/* A stream socket that does not block and may take a port that was given up a moment ago; or -1. */
socket_handle sockets_open(int family);

/* For a result of getaddrinfo. */
system_text sockets_explain_lookup(int code);
