#include "server/api/job.h"

#include "base/common.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "server/api/errors.h"

enum {
    WATCH_US = 20000,       /* between looks at the socket while no token comes */
    BATCH_BYTES = 16 << 10, /* events that are already waiting share one write, up to this much */
};

static double per_second(int count, int64_t us)
{
    return us > 0 ? 1e6 * count / (double)us : 0;
}

static void write_phase(bytes *out, const char *name, int count, int timed_count, int64_t us)
{
    double ms = (double)us / 1e3;
    bytes_format(out, ",\"%s_n\":%d,\"%s_ms\":%.3f,\"%s_per_token_ms\":%.4f,\"%s_per_second\":%.2f", name, count, name,
                 ms, name, timed_count ? ms / timed_count : 0, name, per_second(timed_count, us));
}

/* The first token comes out of the prompt's last step, so it takes none of the generating time. */
static int decoded_tokens(const hearth_event *event)
{
    return MAX(0, event->generated_tokens - 1);
}

void job_write_timings(const hearth_event *event, bytes *out)
{
    int read = event->prompt_tokens - event->cached_tokens;
    bytes_format(out, ",\"timings\":{\"cache_n\":%d", event->cached_tokens);
    write_phase(out, "prompt", read, read, event->prompt_us);
    write_phase(out, "predicted", event->generated_tokens, decoded_tokens(event), event->generate_us);
    bytes_append_text(out, "}");
}

static void log_end(const hearth_event *last)
{
    int read = last->prompt_tokens - last->cached_tokens;
    log_line(LOG_INFO, "%d tokens cached, %d read at %.1f/s, %d written at %.1f/s", last->cached_tokens, read,
             per_second(read, last->prompt_us), last->generated_tokens,
             per_second(decoded_tokens(last), last->generate_us));
}

static void close_job(void *state)
{
    job *j = state;
    task_close(j->task);
    j->task = NULL;
    hearth_request_close(j->request);
    j->request = NULL;
    bytes_free(&j->text);
    bytes_free(&j->tokens);
}

/* Fails if the reply is no longer wanted. */
static bool keep_going(exchange *x, error *err)
{
    if (x->service->is_stopping) {
        x->status = 503;
        return FAIL(err, HEARTH_BUSY, "the server is stopping");
    }
    if (!socket_peer_left(x->socket))
        return true;
    log_line(LOG_INFO, "a client left before the end of its reply");
    return FAIL(err, HEARTH_INVALID, "the client closed its side of the connection");
}

/* A failure once the work has begun is the server's, whatever its kind. */
static bool check_event(exchange *x, job *j, const hearth_event *event, error *err)
{
    task_note(j->task, event);
    if (event->finish == HEARTH_FINISH_FAILED) {
        log_line(LOG_NOTICE, "a reply failed: %s", event->error->message);
        x->status = 500;
        *err = *event->error;
        return false;
    }
    if (event->finish != HEARTH_RUNNING)
        log_end(event);
    return true;
}

static bool end_stream_with(exchange *x, const error *err, bytes *out)
{
    close_job(x->stream.state);
    bytes_append_text(out, "data: ");
    api_write_error(x, err, out);
    bytes_append_text(out, "\n\n");
    return false;
}

static bool produce(exchange *x, bytes *out)
{
    job *j = x->stream.state;
    error err;
    while (out->length < BATCH_BYTES && !out->failed) {
        if (!out->length && !keep_going(x, &err))
            return end_stream_with(x, &err, out);
        const hearth_event *event = hearth_wait(j->request, out->length ? 0 : WATCH_US);
        if (event && !check_event(x, j, event, &err))
            return end_stream_with(x, &err, out);
        if (event)
            j->dialect->write_event(j, event, out);
        if (event && event->finish != HEARTH_RUNNING) {
            j->dialect->write_ending(j, event, out);
            close_job(j);
            return false;
        }
        if (!event && out->length)
            break;
        int64_t ping_us = 1000000LL * j->generation.ping_seconds;
        if (!out->length && ping_us > 0 && clock_us() - j->spoke_us >= ping_us)
            bytes_append_text(out, ":\n\n");
    }
    j->spoke_us = clock_us();
    return true;
}

static bool collect(exchange *x, job *j, error *err)
{
    while (keep_going(x, err)) {
        const hearth_event *event = hearth_wait(j->request, WATCH_US);
        if (!event)
            continue;
        if (!check_event(x, j, event, err))
            return false;
        bytes_append(&j->text, event->text, event->length);
        if (event->token >= 0)
            bytes_format(&j->tokens, j->tokens.length ? ",%d" : "%d", event->token);
        if (j->text.failed || j->tokens.failed)
            return FAIL_NO_MEMORY(err);
        if (event->finish != HEARTH_RUNNING) {
            j->dialect->write_whole(j, event, &x->reply);
            return true;
        }
    }
    return false;
}

static hearth_request *submit(exchange *x, const job_options *o, error *err)
{
    const generation *g = o->generation;
    hearth_generate_options options = {
        .size = sizeof options,
        .prompt = o->prompt,
        .prompt_count = o->prompt_count,
        .max_tokens = MAX(0, g->max_tokens),
        .prompt_only = g->max_tokens == 0,
        .no_reuse = !g->cache_prompt,
        .special = x->service->options.reply.special,
        .sampling = &g->sampling,
        .stops = g->stops.items,
        .stop_count = g->stops.count,
    };
    options.adapter_scales = x->adapter_scales;
    hearth_request *request = hearth_generate(x->service->model, &options, err);
    if (!request && err->status == HEARTH_TOO_LONG)
        refuse_length(x, o->prompt_count, true, err);
    return request;
}

bool job_run(exchange *x, const job_options *o, error *err)
{
    job *j = arena_alloc(&x->memory, 1, sizeof *j);
    if (!j)
        return FAIL_NO_MEMORY(err);
    *j = (job){.service = x->service, .generation = *o->generation, .dialect = o->dialect, .context = o->context};
    j->request = submit(x, o, err);
    if (!j->request)
        return false;
    j->task = task_open(x->service->activity, generation_describe(&j->generation));
    if (!j->task) {
        close_job(j);
        return FAIL_NO_MEMORY(err);
    }
    if (!j->generation.stream) {
        bool ok = collect(x, j, err);
        close_job(j);
        return ok;
    }
    j->spoke_us = clock_us();
    x->stream = (reply_stream){.produce = produce, .close = close_job, .state = j};
    x->content_type = "text/event-stream";
    if (j->dialect->write_opening)
        j->dialect->write_opening(j, &x->reply);
    return true;
}
