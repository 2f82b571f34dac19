/* Everything that knows libmicrohttpd: connections, bodies, and sending replies. */
#include "server/server.h"

#include "base/common.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "page/page.h"
#include "server/access.h"
#include "server/api/api.h"
#include "server/connections.h"
#include "server/routes.h"
#include "text/json.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BODY_LIMIT_BYTES = 64 << 20,
    CONNECTION_BYTES = 64 << 10, /* holds a request's headers, and one piece of its body or reply */
    STREAM_BLOCK_BYTES = 16 << 10,
    STOP_GRACE_US = 1000000,
};

struct server {
    service front; /* for the routes that need no model */
    listener listener;
    struct MHD_Daemon *daemon;
    connections *connections;
    monitor *lock;
    int running; /* calls that have reached their route; under `lock` */
    char url[600];
};

/* An exchange, with what only this file needs. */
typedef struct call {
    exchange exchange; /* first, so that an exchange leads to its call */
    server *server;
    struct MHD_Connection *link;
    connection *connection;
    const route *route; /* NULL for the page, a preflight or a refusal */
    const page_file *page;
    const char *origin; /* if it is allowed */
    bool is_refused;    /* the rest of the body is dropped, so that the client gets to read the answer */
    error failure;
    bytes body;
    uint64_t received_bytes;
    json_t *request;
    bool is_running, stream_has_ended;
    size_t sent_bytes; /* of the part in `exchange.reply` */
} call;

static const char *header(const call *c, const char *name)
{
    return MHD_lookup_connection_value(c->link, MHD_HEADER_KIND, name);
}

static bool refuse(call *c, int status)
{
    c->exchange.status = status;
    c->is_refused = true;
    return false;
}

const char *exchange_query(const exchange *x, const char *name)
{
    const char *value = NULL;
    if (!MHD_lookup_connection_value_n(((const call *)x)->link, MHD_GET_ARGUMENT_KIND, name, strlen(name), &value,
                                       NULL))
        return NULL;
    return value ? value : "";
}

static socket_handle socket_of(struct MHD_Connection *link)
{
    return (socket_handle)MHD_get_connection_info(link, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/* The library closes the socket only after it has told of the connection's end. */
static void on_connection(void *context, struct MHD_Connection *link, void **state,
                          enum MHD_ConnectionNotificationCode what)
{
    server *s = context;
    if (what == MHD_CONNECTION_NOTIFY_CLOSED)
        connection_remove(*state);
    else if (!(*state = connection_add(s->connections, socket_of(link))))
        socket_cut(socket_of(link));
}

static bool admit_to_route(call *c, const route *r, const char *method, const char *path)
{
    if (!r) {
        error_set(&c->failure, HEARTH_INVALID, "there is no route %.200s", path);
        return refuse(c, MHD_HTTP_NOT_FOUND);
    }
    c->route = r;
    if (strcmp(method, r->method) != 0) {
        error_set(&c->failure, HEARTH_INVALID, "%s takes %s, not %.20s", r->path, r->method, method);
        return refuse(c, MHD_HTTP_METHOD_NOT_ALLOWED);
    }
    if (server_check(c->server, NULL) != SERVER_READY) {
        error_set(&c->failure, HEARTH_BUSY, "Loading model");
        return refuse(c, MHD_HTTP_SERVICE_UNAVAILABLE);
    }
    c->exchange.subpath = path + strlen(c->server->front.options.prefix) + strlen(r->path);
    return true;
}

static bool admit(call *c, const char *method, const char *path)
{
    const server_options *options = &c->server->front.options;
    size_t prefix_length = strlen(options->prefix);
    const char *inner = strncmp(path, options->prefix, prefix_length) ? NULL : path + prefix_length;
    const route *r = inner ? routes_find(method, inner) : NULL;
    c->exchange.errors = r ? r->errors : ERRORS_OPENAI;
    if (!connection_is_within_limit(c->connection)) {
        error_set(&c->failure, HEARTH_BUSY, "%d connections are open, which is the limit; try again", CONNECTION_LIMIT);
        return refuse(c, MHD_HTTP_TOO_MANY_REQUESTS);
    }
    caller who = {header(c, "Host"), header(c, "Origin"), header(c, "Authorization"), header(c, "X-Api-Key"),
                  header(c, "Sec-Fetch-Site")};
    if (!access_check_host(options, c->server->listener.is_loopback, &who, &c->failure) ||
        !access_check_origin(options, &who, &c->failure))
        return refuse(c, MHD_HTTP_FORBIDDEN);
    c->origin = who.origin;
    if (!strcmp(method, "OPTIONS"))
        return true;
    if (inner && !options->no_page && !strcmp(method, "GET") && (c->page = page_find(*inner ? inner : "/"))) {
        c->exchange.status = *inner || !prefix_length ? MHD_HTTP_OK : MHD_HTTP_FOUND;
        return true;
    }
    if (!(r && r->is_public) && !access_check_site(options, &who, &c->failure))
        return refuse(c, MHD_HTTP_FORBIDDEN);
    if (!(r && r->is_public) && !access_check_key(options, &who, &c->failure))
        return refuse(c, MHD_HTTP_UNAUTHORIZED);
    return admit_to_route(c, r, method, path);
}

static void refuse_size(call *c)
{
    if (c->is_refused)
        return;
    error_set(&c->failure, HEARTH_INVALID, "the request body is over the limit of %d MiB", BODY_LIMIT_BYTES >> 20);
    refuse(c, 413);
    bytes_free(&c->body);
}

/* Also for a whole reply that is long: being asked for more is the only sign that the client reads. */
static ssize_t read_reply(void *context, uint64_t position, char *buffer, size_t capacity)
{
    (void)position;
    call *c = context;
    bytes *part = &c->exchange.reply;
    while (c->sent_bytes == part->length) {
        if (c->stream_has_ended) {
            connection_await_client(c->connection);
            return MHD_CONTENT_READER_END_OF_STREAM;
        }
        bytes_truncate(part, 0);
        c->sent_bytes = 0;
        connection_await_server(c->connection);
        c->stream_has_ended = !c->exchange.stream.produce(&c->exchange, part);
        if (part->failed)
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    connection_await_client(c->connection);
    size_t count = MIN(capacity, part->length - c->sent_bytes);
    memcpy(buffer, part->data + c->sent_bytes, count);
    c->sent_bytes += count;
    return (ssize_t)count;
}

/* The library refuses a value that is empty or holds a line break. The header is then left out. */
static void add_header(struct MHD_Response *response, const char *name, const char *value)
{
    if (value)
        MHD_add_response_header(response, name, value);
}

static void add_headers(const call *c, struct MHD_Response *response, int status)
{
    const char *type = c->exchange.content_type;
    add_header(response, "Content-Type", type ? type : "application/json; charset=utf-8");
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_header(response, "Cache-Control", "no-store");
    add_header(response, "Vary", "Origin");
    add_header(response, "Access-Control-Allow-Origin", c->origin);
    if (c->page)
        add_header(response, "Content-Security-Policy", page_policy);
    if (!connection_is_within_limit(c->connection))
        add_header(response, "Connection", "close");
    if (c->exchange.stream.produce)
        add_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    if (status == MHD_HTTP_NO_CONTENT) {
        add_header(response, "Access-Control-Allow-Methods", "GET, POST");
        add_header(response, "Access-Control-Allow-Headers", header(c, "Access-Control-Request-Headers"));
    } else if (status == MHD_HTTP_METHOD_NOT_ALLOWED && c->route) {
        add_header(response, "Allow", c->route->method);
    } else if (status == MHD_HTTP_UNAUTHORIZED) {
        add_header(response, "WWW-Authenticate", "Bearer");
    } else if (status == MHD_HTTP_FOUND) {
        char folder[sizeof c->server->url]; /* the page's links are relative to it */
        snprintf(folder, sizeof folder, "%s/", c->server->front.options.prefix);
        add_header(response, "Location", folder);
    }
}

static enum MHD_Result send_reply(call *c)
{
    exchange *x = &c->exchange;
    int status = c->route ? MHD_HTTP_OK : MHD_HTTP_NO_CONTENT;
    if (c->page && !c->is_refused) {
        status = x->status;
        x->content_type = c->page->content_type;
        bytes_append(&x->reply, c->page->bytes, c->page->size);
    } else if (c->is_refused) {
        bytes_free(&x->reply);
        x->content_type = NULL;
        status = api_write_error(x, &c->failure, &x->reply);
    }
    /* The message may quote the request, so only the status is logged. */
    log_line(c->is_refused && status != MHD_HTTP_SERVICE_UNAVAILABLE ? LOG_INFO : LOG_DEBUG, "%s: status %d",
             c->route ? c->route->path : "request", status);
    if (x->reply.failed)
        return MHD_NO;
    c->stream_has_ended = !x->stream.produce || c->is_refused;
    uint64_t size = c->stream_has_ended ? x->reply.length : MHD_SIZE_UNKNOWN;
    struct MHD_Response *response =
        size > STREAM_BLOCK_BYTES
            ? MHD_create_response_from_callback(size, STREAM_BLOCK_BYTES, read_reply, c, NULL)
            : MHD_create_response_from_buffer(x->reply.length, x->reply.data, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(c, response, status);
    enum MHD_Result result = MHD_queue_response(c->link, (unsigned)status, response);
    MHD_destroy_response(response);
    return result;
}

static void count_running(server *s, int change)
{
    monitor_lock(s->lock);
    s->running += change;
    monitor_wake_all(s->lock);
    monitor_unlock(s->lock);
}

static bool parse_body(call *c, error *err)
{
    if (c->body.failed)
        return FAIL_NO_MEMORY(err);
    if (!c->body.length)
        return c->route->takes_any_body ||
               FAIL(err, HEARTH_INVALID, "the request body is empty; it must be a JSON object");
    c->exchange.request_bytes = c->body.length;
    c->request = json_parse(c->body.data, c->body.length, err);
    bytes_free(&c->body);
    if (!c->request) {
        error_prefix(err, "the request body");
        return false;
    }
    c->exchange.request = c->request;
    return json_is_object(c->request) || c->route->takes_any_body ||
           FAIL(err, HEARTH_INVALID, "the request body must be a JSON object");
}

static void run_route(call *c)
{
    c->is_running = true;
    count_running(c->server, 1);
    connection_await_server(c->connection);
    bool has_body = !strcmp(c->route->method, "POST");
    c->is_refused = (has_body && !parse_body(c, &c->failure)) ||
                    (c->route->needs_model && !exchange_hold_model(&c->exchange, c->route, &c->failure)) ||
                    !c->route->handle(&c->exchange, &c->failure);
    connection_await_client(c->connection);
    json_decref(c->request);
    c->exchange.request = c->request = NULL;
}

static enum MHD_Result begin_call(call *c, const char *method, const char *path)
{
    c->exchange = (exchange){.service = &c->server->front, .socket = socket_of(c->link)};
    admit(c, strcmp(method, "HEAD") ? method : "GET", path);
    const char *length = header(c, "Content-Length");
    if (!length || strtoull(length, NULL, 10) <= BODY_LIMIT_BYTES)
        return MHD_YES;
    refuse_size(c);
    return send_reply(c);
}

/* A reply cannot be queued in the middle of a body, so one of unknown length that goes on and on is cut off. */
static enum MHD_Result take_body(call *c, const char *data, size_t length)
{
    c->received_bytes += length;
    if (c->received_bytes > BODY_LIMIT_BYTES)
        refuse_size(c);
    if (c->route && !c->is_refused)
        bytes_append(&c->body, data, length);
    return c->received_bytes > 2 * (uint64_t)BODY_LIMIT_BYTES ? MHD_NO : MHD_YES;
}

/* Called with the headers, then with each piece of the body, then once more. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *link, const char *path, const char *method,
                                  const char *version, const char *data, size_t *length, void **state)
{
    (void)version;
    connection *from = MHD_get_connection_info(link, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!from)
        return MHD_NO;
    connection_await_client(from);
    call *c = *state;
    if (!c) {
        *state = c = calloc(1, sizeof *c);
        if (!c)
            return MHD_NO;
        c->server = context;
        c->link = link;
        c->connection = from;
        return begin_call(c, method, path);
    }
    if (*length) {
        size_t count = *length;
        *length = 0;
        return take_body(c, data, count);
    }
    if (c->route && !c->is_refused)
        run_route(c);
    return send_reply(c);
}

static void on_request_end(void *context, struct MHD_Connection *link, void **state,
                           enum MHD_RequestTerminationCode why)
{
    (void)link;
    (void)why;
    call *c = *state;
    if (!c)
        return;
    exchange_close(&c->exchange);
    connection_await_client(c->connection);
    if (c->is_running)
        count_running(context, -1);
    bytes_free(&c->body);
    free(c);
    *state = NULL;
}

static bool start_daemon(server *s, error *err)
{
    const server_options *o = &s->front.options;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)o->tls_key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)o->tls_certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC;
    errno = 0;
    /* clang-format off */
    s->daemon = MHD_start_daemon(flags | (o->tls_key ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request, s,
                                 MHD_OPTION_LISTEN_SOCKET, (MHD_socket)s->listener.socket,
                                 MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
                                 MHD_OPTION_NOTIFY_COMPLETED, on_request_end, s,
                                 MHD_OPTION_CONNECTION_LIMIT, (unsigned)(CONNECTION_LIMIT + REFUSED_CONNECTIONS),
                                 MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                                 MHD_OPTION_THREAD_STACK_SIZE, thread_stack_to_ask(),
                                 MHD_OPTION_ARRAY, o->tls_key ? tls : tls + COUNT_OF(tls) - 1,
                                 MHD_OPTION_END);
    /* clang-format on */
    if (s->daemon)
        return true;
    if (errno == ENOMEM)
        return FAIL_NO_MEMORY(err);
    if (!o->tls_key)
        return FAIL(err, HEARTH_IO, "cannot start the HTTP server");
    if (!MHD_is_feature_supported(MHD_FEATURE_TLS))
        return FAIL(err, HEARTH_UNSUPPORTED, "this system's libmicrohttpd was built without TLS");
    return FAIL(err, HEARTH_INVALID, "cannot start TLS: the certificate or the key is damaged, or they are not a pair");
}

/* The port first, so that one in use costs no download. */
static bool start(server *s, error *err)
{
    const server_options *o = &s->front.options;
    if (!socket_listen(o->host, o->port, CONNECTION_LIMIT + REFUSED_CONNECTIONS, &s->listener, err))
        return false;
    s->front.catalog = catalog_open(&s->front, err);
    if (!s->front.catalog || !start_daemon(s, err)) {
        socket_close_if_open(&s->listener); /* the library closes it after most of its failures, but not all */
        return false;
    }
    snprintf(s->url, sizeof s->url, strchr(o->host, ':') ? "%s://[%s]:%d%s" : "%s://%s:%d%s",
             o->tls_key ? "https" : "http", o->host, s->listener.port, o->prefix);
    if (!s->listener.is_loopback && !o->keys.count)
        log_line(LOG_NOTICE, "anyone who can reach %s may use it; --api-key asks them for a key", s->url);
    return catalog_start(s->front.catalog, err);
}

static void free_server(server *s)
{
    connections_close(s->connections);
    api_close(s->front.api);
    monitor_close(s->lock);
    free(s);
}

server *server_open(const server_options *options, error *err)
{
    server *s = calloc(1, sizeof *s);
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    s->front.options = *options;
    s->front.started = time(NULL);
    s->lock = monitor_open(err);
    s->front.api = s->lock ? api_open(err) : NULL;
    s->connections = s->front.api ? connections_open(options->timeout_seconds, err) : NULL;
    if (s->connections && start(s, err))
        return s;
    if (s->daemon)
        MHD_stop_daemon(s->daemon);
    catalog_close(s->front.catalog);
    free_server(s);
    return NULL;
}

server_state server_check(server *s, error *err)
{
    return catalog_state(s->front.catalog, err);
}

const char *server_url(const server *s)
{
    return s->url;
}

/* Gives the running calls a moment to tell their clients. */
static void let_calls_end(server *s)
{
    s->front.is_stopping = true;
    catalog_stop(s->front.catalog);
    int64_t end_us = clock_us() + STOP_GRACE_US;
    monitor_lock(s->lock);
    for (int64_t left_us; s->running && (left_us = end_us - clock_us()) > 0;)
        monitor_wait(s->lock, left_us);
    monitor_unlock(s->lock);
}

bool server_close(server *s)
{
    if (!s)
        return true;
    let_calls_end(s);
    MHD_stop_daemon(s->daemon);
    if (!catalog_close(s->front.catalog))
        return false;
    free_server(s);
    return true;
}
