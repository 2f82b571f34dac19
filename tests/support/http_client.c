#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include "support/http_client.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { REPLY_TOKENS = 4, POLL_MS = 20 };

static http_reply reply;

static int64_t processor_ms(void)
{
    return (int64_t)clock() / (CLOCKS_PER_SEC / 1000);
}

static void connect_to_server(http_client *c)
{
    uint16_t port = (uint16_t)strtol(strrchr(server_url(c->server), ':') + 1, NULL, 10);
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    c->socket = socket(AF_INET, SOCK_STREAM, 0);
    c->at = c->length = 0;
    if (connect(c->socket, (struct sockaddr *)&address, sizeof address)) {
        perror("connect");
        abort();
    }
}

void http_hang_up(http_client *c)
{
    if (c->socket)
        close(c->socket);
    c->socket = 0;
}

/* -1 if no more will come. */
static int next_byte(http_client *c)
{
    while (c->at == c->length) {
        reply.has_given_up = c->patience_ms && processor_ms() > c->end_ms;
        if (reply.has_given_up)
            return -1;
        if (poll(&(struct pollfd){c->socket, POLLIN}, 1, POLL_MS) <= 0)
            continue;
        ssize_t count = recv(c->socket, c->buffer, sizeof c->buffer, 0);
        if (count <= 0)
            return -1;
        c->at = 0;
        c->length = (size_t)count;
    }
    return (uint8_t)c->buffer[c->at++];
}

static bool read_line(http_client *c, char line[static 256])
{
    size_t length = 0;
    int byte;
    while ((byte = next_byte(c)) >= 0 && byte != '\n')
        if (length < 255 && byte != '\r')
            line[length++] = (char)byte;
    line[length] = 0;
    return byte >= 0;
}

static bool read_body(http_client *c, size_t count)
{
    reply.has_given_up = count >= sizeof reply.body - reply.length;
    for (int byte; count && !reply.has_given_up && (byte = next_byte(c)) >= 0; count--)
        reply.body[reply.length++] = (char)byte;
    return !count;
}

static bool read_reply(http_client *c, bool *is_last)
{
    char line[256];
    if (!read_line(c, line))
        return false;
    reply.status = (int)strtol(line + strlen("HTTP/1.1"), NULL, 10);
    size_t count = 0;
    while (*line) {
        if (!read_line(c, line))
            return false;
        count = strncasecmp(line, "Content-Length:", 15) ? count : strtoul(line + 15, NULL, 10);
        reply.is_stream |= !strcasecmp(line, "Transfer-Encoding: chunked");
        *is_last |= !strcasecmp(line, "Connection: close");
    }
    if (!reply.is_stream)
        return read_body(c, count);
    do {
        if (!read_line(c, line) || !read_body(c, count = strtoul(line, NULL, 16)) || !read_line(c, line))
            return false;
    } while (count);
    return true;
}

const http_reply *http_ask(http_client *c, const char *path, const char *body, size_t length)
{
    if (!c->socket)
        connect_to_server(c);
    char head[512];
    int head_length =
        snprintf(head, sizeof head, "%s %.256s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %zu\r\n\r\n",
                 length ? "POST" : "GET", path, length);
    send(c->socket, head, (size_t)head_length, MSG_NOSIGNAL | (length ? MSG_MORE : 0));
    if (length)
        send(c->socket, body, length, MSG_NOSIGNAL);
    memset(&reply, 0, offsetof(http_reply, body));
    c->end_ms = processor_ms() + c->patience_ms;
    bool is_last = false;
    reply.is_whole = read_reply(c, &is_last);
    reply.body[reply.length] = 0;
    if (!reply.is_whole || is_last)
        http_hang_up(c);
    return &reply;
}

server *http_serve(server_options options, error *err)
{
    options.host = "127.0.0.1";
    options.prefix = "";
    options.models.name = "tiny";
    options.reply = (reply_defaults){.sampling.size = sizeof(hearth_sampling),
                                     .max_tokens = REPLY_TOKENS,
                                     .template_variables = "{}",
                                     .reasoning_format = "auto",
                                     .reasoning_budget = -1,
                                     .embedding_norm = 2};
    hearth_default_sampling(&options.reply.sampling);
    options.reply.sampling.seed = 1;
    server *s = server_open(&options, err);
    server_state state = SERVER_FAILED;
    while (s && (state = server_check(s, err)) == SERVER_LOADING)
        usleep(100);
    if (state == SERVER_READY)
        return s;
    if (!server_close(s))
        abort();
    return NULL;
}
