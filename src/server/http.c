/* Everything that knows libmicrohttpd: connections, bodies, the table of routes, and sending replies. */
#include "server/server.h"

#include "base/common.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "server/access.h"
#include "server/api/api.h"
#include "text/json.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BODY_LIMIT_BYTES = 64 << 20,
    CONNECTION_LIMIT = 1024,
    CONNECTION_BYTES = 64 << 10, /* holds a request's headers, and one piece of its body or reply */
    STREAM_BLOCK_BYTES = 16 << 10,
    STACK_BYTES = 8 << 20, /* templates and JSON recurse, up to their nesting limits */
    STOP_GRACE_US = 1000000,
};

struct server {
    service service;
    listener listener;
    struct MHD_Daemon *daemon;
    atomic_bool is_ready;
    monitor *lock;
    int running; /* calls that have reached their route; under `lock` */
    char url[300];
};

static const route routes[] = {
    {"GET", "/", route_index, .is_public = true, .needs_model = true},
    {"GET", "/health", route_health, .is_public = true, .needs_model = true},
    {"GET", "/v1/health", route_health, .is_public = true, .needs_model = true},
    {"GET", "/models", route_models, .needs_model = true},
    {"GET", "/v1/models", route_models, .needs_model = true},
    {"GET", "/v1/models/", route_models, .needs_model = true},
    {"GET", "/props", route_props, .needs_model = true},
    {NULL},
};

/* An exchange, with what only this file needs. */
typedef struct call {
    exchange exchange;
    server *server;
    struct MHD_Connection *connection;
    const route *route; /* NULL for a preflight or a refusal */
    const char *origin; /* if it is allowed */
    bool is_refused;    /* the rest of the body is dropped, so that the client gets to read the answer */
    error failure;
    bytes body;
    uint64_t received_bytes;
    json_t *request;
    bool is_running, stream_has_ended;
    size_t sent_bytes; /* of the stream's part in `exchange.reply` */
} call;

static const char *header(const call *c, const char *name)
{
    return MHD_lookup_connection_value(c->connection, MHD_HEADER_KIND, name);
}

static bool refuse(call *c, int status)
{
    c->exchange.status = status;
    c->is_refused = true;
    return false;
}

static const route *find_route(const route *table, const char *path)
{
    for (const route *r = table; r->path; r++) {
        size_t length = strlen(r->path);
        if (!strncmp(path, r->path, length) && (!path[length] || (length > 1 && r->path[length - 1] == '/')))
            return r;
    }
    return NULL;
}

static bool admit(call *c, const char *method, const char *path)
{
    const server_options *options = &c->server->service.options;
    const route *r = find_route(routes, path);
    if (!r)
        r = find_route(api_routes, path);
    c->exchange.errors = r ? r->errors : ERRORS_OPENAI;
    caller who = {header(c, "Host"), header(c, "Origin"), header(c, "Authorization"), header(c, "X-Api-Key")};
    if (!access_check_host(options, c->server->listener.is_loopback, &who, &c->failure) ||
        !access_check_origin(options, &who, &c->failure))
        return refuse(c, MHD_HTTP_FORBIDDEN);
    c->origin = who.origin;
    if (!strcmp(method, "OPTIONS"))
        return true;
    if (!(r && r->is_public) && !access_check_key(options, &who, &c->failure))
        return refuse(c, MHD_HTTP_UNAUTHORIZED);
    if (!r) {
        error_set(&c->failure, HEARTH_INVALID, "there is no route %.200s; GET / lists the routes", path);
        return refuse(c, MHD_HTTP_NOT_FOUND);
    }
    c->route = r;
    if (strcmp(strcmp(method, "HEAD") ? method : "GET", r->method) != 0) {
        error_set(&c->failure, HEARTH_INVALID, "%s takes %s, not %.20s", r->path, r->method, method);
        return refuse(c, MHD_HTTP_METHOD_NOT_ALLOWED);
    }
    if (r->needs_model && !c->server->is_ready) {
        error_set(&c->failure, HEARTH_BUSY, "Loading model");
        return refuse(c, MHD_HTTP_SERVICE_UNAVAILABLE);
    }
    c->exchange.subpath = path + strlen(r->path);
    return true;
}

static void refuse_size(call *c)
{
    if (c->is_refused)
        return;
    error_set(&c->failure, HEARTH_INVALID, "the request body is over the limit of %d MiB", BODY_LIMIT_BYTES >> 20);
    refuse(c, 413);
    bytes_free(&c->body);
}

/* The library would count a wait for the model as the client's silence. Setting the limit again restarts its clock. */
static void watch_for_silence(const call *c, bool on)
{
    unsigned seconds = on ? (unsigned)c->server->service.options.timeout_seconds : 0;
    MHD_set_connection_option(c->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

static ssize_t read_stream(void *context, uint64_t position, char *buffer, size_t capacity)
{
    (void)position;
    call *c = context;
    bytes *part = &c->exchange.reply;
    while (c->sent_bytes == part->length) {
        if (c->stream_has_ended)
            return MHD_CONTENT_READER_END_OF_STREAM;
        bytes_truncate(part, 0);
        c->sent_bytes = 0;
        watch_for_silence(c, false);
        c->stream_has_ended = !c->exchange.stream.produce(&c->exchange, part);
        watch_for_silence(c, true);
        if (part->failed)
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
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
    if (c->exchange.stream.produce)
        add_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    if (status == MHD_HTTP_NO_CONTENT) {
        add_header(response, "Access-Control-Allow-Methods", "GET, POST");
        add_header(response, "Access-Control-Allow-Headers", header(c, "Access-Control-Request-Headers"));
    } else if (status == MHD_HTTP_METHOD_NOT_ALLOWED && c->route) {
        add_header(response, "Allow", c->route->method);
    } else if (status == MHD_HTTP_UNAUTHORIZED) {
        add_header(response, "WWW-Authenticate", "Bearer");
    }
}

static enum MHD_Result send_reply(call *c)
{
    exchange *x = &c->exchange;
    int status = c->route ? MHD_HTTP_OK : MHD_HTTP_NO_CONTENT;
    if (c->is_refused) {
        bytes_free(&x->reply);
        x->content_type = NULL;
        status = api_write_error(x, &c->failure, &x->reply);
    }
    /* The message may quote the request, so only the status is logged. */
    log_line(c->is_refused && status != MHD_HTTP_SERVICE_UNAVAILABLE ? LOG_INFO : LOG_DEBUG, "%s: status %d",
             c->route ? c->route->path : "request", status);
    if (x->reply.failed)
        return MHD_NO;
    struct MHD_Response *response =
        x->stream.produce && !c->is_refused
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream, c, NULL)
            : MHD_create_response_from_buffer(x->reply.length, x->reply.data, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(c, response, status);
    enum MHD_Result result = MHD_queue_response(c->connection, (unsigned)status, response);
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
        return FAIL(err, HEARTH_INVALID, "the request body is empty; it must be a JSON object");
    c->exchange.request_bytes = c->body.length;
    c->request = json_parse(c->body.data, c->body.length, err);
    bytes_free(&c->body);
    if (!c->request) {
        error_prefix(err, "the request body");
        return false;
    }
    c->exchange.request = c->request;
    return json_is_object(c->request) || FAIL(err, HEARTH_INVALID, "the request body must be a JSON object");
}

static void run_route(call *c)
{
    c->is_running = true;
    count_running(c->server, 1);
    watch_for_silence(c, false);
    bool has_body = !strcmp(c->route->method, "POST");
    c->is_refused = (has_body && !parse_body(c, &c->failure)) || !c->route->handle(&c->exchange, &c->failure);
    watch_for_silence(c, true);
    json_decref(c->request);
    c->exchange.request = c->request = NULL;
}

static enum MHD_Result begin_call(call *c, const char *method, const char *path)
{
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(c->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    if (!info)
        return MHD_NO;
    c->exchange = (exchange){.service = &c->server->service, .socket = info->connect_fd};
    admit(c, method, path);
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
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data, size_t *length,
                                  void **state)
{
    (void)version;
    call *c = *state;
    if (!c) {
        *state = c = calloc(1, sizeof *c);
        if (!c)
            return MHD_NO;
        c->server = context;
        c->connection = connection;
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

static void on_request_end(void *context, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode why)
{
    (void)connection;
    (void)why;
    call *c = *state;
    if (!c)
        return;
    if (c->exchange.stream.close)
        c->exchange.stream.close(c->exchange.stream.state);
    if (c->is_running)
        count_running(context, -1);
    arena_free(&c->exchange.memory);
    bytes_free(&c->exchange.reply);
    bytes_free(&c->body);
    free(c);
    *state = NULL;
}

static bool start_daemon(server *s, error *err)
{
    const server_options *o = &s->service.options;
    if (!socket_listen(o->host, o->port, CONNECTION_LIMIT, &s->listener, err))
        return false;
    /* clang-format off */
    s->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC,
                                 0, NULL, NULL, on_request, s,
                                 MHD_OPTION_LISTEN_SOCKET, s->listener.socket,
                                 MHD_OPTION_NOTIFY_COMPLETED, on_request_end, s,
                                 MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTION_LIMIT,
                                 MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)o->timeout_seconds,
                                 MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                                 MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
                                 MHD_OPTION_END);
    /* clang-format on */
    if (!s->daemon) {
        socket_close(s->listener.socket);
        return FAIL(err, HEARTH_IO, "cannot start the HTTP server");
    }
    snprintf(s->url, sizeof s->url, strchr(o->host, ':') ? "http://[%s]:%d" : "http://%s:%d", o->host,
             s->listener.port);
    if (!s->listener.is_loopback && !o->keys.count)
        log_line(LOG_NOTICE, "anyone who can reach %s may use it; --api-key asks them for a key", s->url);
    return true;
}

server *server_open(const server_options *options, error *err)
{
    server *s = calloc(1, sizeof *s);
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    s->service.options = *options;
    s->lock = monitor_open(err);
    s->service.activity = activity_open(err);
    s->service.api = api_open(err);
    if (s->lock && s->service.activity && s->service.api && start_daemon(s, err))
        return s;
    server_close(s);
    return NULL;
}

bool server_offer(server *s, hearth_model *model, const char *name, const char *path, error *err)
{
    if (!reply_defaults_check(&s->service.options.reply, model, err))
        return false;
    s->service.model = model;
    s->service.info = hearth_describe(model);
    s->service.name = name;
    s->service.path = path;
    s->service.started = time(NULL);
    s->is_ready = true;
    return true;
}

const char *server_url(const server *s)
{
    return s->url;
}

/* Gives the running calls a moment to tell their clients. */
static void let_calls_end(server *s)
{
    s->service.is_stopping = true;
    int64_t end_us = clock_us() + STOP_GRACE_US;
    monitor_lock(s->lock);
    for (int64_t left_us; s->running && (left_us = end_us - clock_us()) > 0;)
        monitor_wait(s->lock, left_us);
    monitor_unlock(s->lock);
}

void server_close(server *s)
{
    if (!s)
        return;
    if (s->daemon) {
        let_calls_end(s);
        MHD_stop_daemon(s->daemon);
    }
    api_close(s->service.api);
    activity_close(s->service.activity);
    monitor_close(s->lock);
    free(s);
}
