#include "server/api/job.h"

#include "base/common.h"
#include "base/log.h"
#include "server/api/errors.h"
#include "server/api/fields.h"
#include "server/api/figures.h"
#include "server/experts.h"
#include "text/json.h"

#include <string.h>

enum {
    WATCH_US = 20000,       /* between looks at the socket while no token comes */
    BATCH_BYTES = 16 << 10, /* events that are already waiting share one write, up to this much */
};

static void stop_choices(job *j)
{
    for (int i = 0; i < j->count; i++)
        choice_stop(&j->choices[i]);
}

static void close_job(void *state)
{
    job *j = state;
    for (int i = 0; i < j->count; i++)
        choice_free(&j->choices[i]);
    prompts_free(&j->prompts);
    monitor_close(j->lock);
}

job *job_create(exchange *x, const dialect *d, error *err)
{
    job *j = arena_alloc(&x->memory, 1, sizeof *j);
    if (!j) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *j = (job){.exchange = x, .dialect = d, .created = time(NULL)};
    x->stream = (reply_stream){.close = close_job, .state = j};
    bytes name = {0};
    json_write_string(&name, x->service->name, strlen(x->service->name));
    return text_keep(&name, &x->memory, &j->model, err) && id_draw(j->id, ID_LENGTH, err) ? j : NULL;
}

/* ---- Starting ---- */

static void announce(void *context)
{
    job *j = context;
    monitor_lock(j->lock);
    j->has_news = true;
    monitor_unlock(j->lock);
    monitor_wake_all(j->lock);
}

static hearth_request *submit(job *j, const choice *c, error *err)
{
    const generation *g = &j->generation;
    const service *s = j->exchange->service;
    hearth_sampling sampling = g->settings.sampling;
    if (sampling.seed != HEARTH_RANDOM_SEED)
        sampling.seed = (uint32_t)(((uint64_t)sampling.seed + (uint64_t)(c->index % g->choices)) % HEARTH_RANDOM_SEED);
    hearth_generate_options o =
        reply_defaults_options(&g->settings, s->info, prompt_images(c->prompt), prompt_image_count(c->prompt));
    o.prompt = prompt_tokens(c->prompt);
    o.prompt_count = prompt_count(c->prompt);
    o.sampling = &sampling;
    o.rules = &j->rules;
    o.chances = g->chances;
    o.top_chances = g->top_chances;
    o.sampled_chances = g->sampled_chances;
    o.progress = true;
    o.adapter_scales = g->adapter_scales;
    o.slot = g->slot + 1;
    o.notify = j->lock ? announce : NULL;
    o.notify_context = j;
    hearth_request *request = hearth_generate(s->model, &o, err);
    if (!request && err->status == HEARTH_TOO_LONG)
        refuse_length(j->exchange, o.prompt_count, true, err);
    return request;
}

/* No more choices are with the engine than it can run at once, so that one exchange does not fill its queue. */
static bool start_choices(job *j, error *err)
{
    const service *s = j->exchange->service;
    for (; j->started < j->count && j->started - j->ended < s->info->sequences; j->started++) {
        choice *c = &j->choices[j->started];
        c->experts_before = hearth_count_experts(s->model, NULL);
        c->request = submit(j, c, err);
        if (!c->request)
            return j->started && err->status == HEARTH_BUSY;
        c->task = task_open(s->activity, generation_describe(&j->generation));
        if (!c->task)
            return FAIL_NO_MEMORY(err);
        if (j->parses && !(c->reader = hearth_reader_open(c->prompt->rendered, err)))
            return false;
    }
    return true;
}

static bool prepare(job *j, error *err)
{
    exchange *x = j->exchange;
    int each = j->generation.choices, count = j->prompts.count * each;
    if (count > MOST_CHOICES)
        return FAIL(err, HEARTH_INVALID, "'n' times the number of prompts may be up to %d", MOST_CHOICES);
    j->choices = arena_alloc(&x->memory, (size_t)count, sizeof *j->choices);
    if (!j->choices)
        return FAIL_NO_MEMORY(err);
    for (; j->count < count; j->count++)
        j->choices[j->count] = (choice){.index = j->count, .prompt = &j->prompts.items[j->count / each], .indent = -1};
    const hearth_prompt *rendered = j->prompts.items[0].rendered;
    return (count == 1 || (j->lock = monitor_open(err))) &&
           generation_rules(x, &j->generation, rendered ? rendered->rules : NULL, &j->rules, err);
}

/* ---- Events. `out` is NULL unless the reply is streamed. ---- */

static void end_block(job *j, choice *c, bytes *out)
{
    if (out && j->dialect->block_end && choice_block_count(c))
        j->dialect->block_end(j, c, choice_block(c, choice_block_count(c) - 1), out);
}

static bool take_part(job *j, choice *c, const hearth_part *part, bytes *out, error *err)
{
    bool is_new = choice_needs_block(c, part);
    if (is_new)
        end_block(j, c, out);
    if (!choice_add(c, part, &j->exchange->memory, err))
        return false;
    const block *b = choice_block(c, choice_block_count(c) - 1);
    if (out && is_new && j->dialect->block_start)
        j->dialect->block_start(j, c, b, out);
    if (out && part->kind != HEARTH_PART_CALL && j->dialect->block_text)
        j->dialect->block_text(j, c, b, part, out);
    return true;
}

static bool take_text(job *j, choice *c, const hearth_event *event, bytes *out, error *err)
{
    if (!c->reader)
        return !event->length ||
               take_part(j, c, &(hearth_part){HEARTH_PART_TEXT, event->text, event->length}, out, err);
    bool ok = hearth_reader_feed(c->reader, event->text, event->length, event->finish != HEARTH_RUNNING, err);
    for (const hearth_part *part; ok && (part = hearth_reader_next(c->reader));)
        ok = take_part(j, c, part, out, err);
    return ok;
}

static bool take_echoes(job *j, choice *c, bytes *out, error *err)
{
    for (size_t i = 0; i < COUNT_OF(c->prompt->echoes); i++)
        if (c->prompt->echoes[i].length && !take_part(j, c, &c->prompt->echoes[i], out, err))
            return false;
    return true;
}

static bool take_event(job *j, choice *c, const hearth_event *event, bytes *out, error *err)
{
    const dialect *d = j->dialect;
    if ((!c->has_begun && !take_echoes(j, c, out, err)) ||
        !choice_note(c, event, j->generation.chances, &j->exchange->memory, err))
        return false;
    if (event->finish == HEARTH_RUNNING && event->token < 0 && !event->length) {
        if (out && j->generation.progress && d->progress)
            d->progress(j, c, out);
        return true;
    }
    if (out && d->token && (event->token >= 0 || event->length))
        d->token(j, c, event, out);
    if (!take_text(j, c, event, out, err))
        return false;
    if (event->finish == HEARTH_RUNNING)
        return true;
    figures_log(event);
    experts_log(j->exchange->service, &c->experts_before);
    choice_stop(c);
    j->ended++;
    end_block(j, c, out);
    if (out && d->finish)
        d->finish(j, c, out);
    return true;
}

static bool handle(job *j, choice *c, const hearth_event *event, bytes *out, error *err)
{
    const generation *g = &j->generation;
    task_note(c->task, event);
    if (event->finish == HEARTH_FINISH_FAILED) {
        *err = *event->error;
        if (status_of_error(err) == 500)
            log_line(LOG_NOTICE, "a reply failed: %s", err->message);
        return false;
    }
    hearth_event taken = *event;
    if ((g->least_indent || g->most_ms > 0) &&
        choice_meets_line_limit(c, event, g->least_indent, g->most_ms, &taken.length))
        taken.finish = HEARTH_FINISH_LIMIT;
    return take_event(j, c, &taken, out, err);
}

static void wait_for_news(job *j, int64_t wait_us)
{
    monitor_lock(j->lock);
    if (!j->has_news)
        monitor_wait(j->lock, wait_us);
    j->has_news = false;
    monitor_unlock(j->lock);
}

/* Takes up to one event of each choice. If there is none, it waits for up to `wait_us`. */
static bool advance(job *j, int64_t wait_us, bytes *out, bool *has_moved, error *err)
{
    *has_moved = false;
    if (!start_choices(j, err))
        return false;
    for (choice *c = j->choices; c < j->choices + j->started; c++) {
        const hearth_event *event = c->request ? hearth_wait(c->request, j->lock ? 0 : wait_us) : NULL;
        *has_moved |= event != NULL;
        if (event && !handle(j, c, event, out, err))
            return false;
    }
    if (!*has_moved && j->lock && wait_us)
        wait_for_news(j, wait_us);
    return true;
}

/* ---- Replying ---- */

static bool end_stream_with(job *j, const error *err, bytes *out)
{
    stop_choices(j);
    if (j->dialect->failure) {
        j->dialect->failure(j, err, out);
        return false;
    }
    bytes_append_text(out, "data: ");
    api_write_error(j->exchange, err, out);
    bytes_append_text(out, "\n\n");
    return false;
}

static bool produce(exchange *x, bytes *out)
{
    job *j = x->stream.state;
    int64_t ping_us = 1000000LL * j->generation.settings.ping_seconds;
    error err;
    bool has_moved = true;
    while (out->length < BATCH_BYTES && !out->failed && (has_moved || !out->length)) {
        if ((!out->length && !check_still_wanted(x, &err)) ||
            !advance(j, out->length ? 0 : WATCH_US, out, &has_moved, &err))
            return end_stream_with(j, &err, out);
        if (j->ended == j->count) {
            if (j->dialect->ending)
                j->dialect->ending(j, out);
            return false;
        }
        if (!out->length && ping_us > 0 && clock_us() - j->spoke_us >= ping_us)
            bytes_append_text(out, ":\n\n");
    }
    j->spoke_us = clock_us();
    return true;
}

static bool collect(job *j, error *err)
{
    for (bool has_moved; j->ended < j->count;)
        if (!check_still_wanted(j->exchange, err) || !advance(j, WATCH_US, NULL, &has_moved, err))
            return false;
    j->dialect->whole(j, &j->exchange->reply);
    return !j->exchange->reply.failed || FAIL_NO_MEMORY(err);
}

bool job_run(job *j, error *err)
{
    exchange *x = j->exchange;
    bool ok = prepare(j, err) && start_choices(j, err) && (j->generation.stream || collect(j, err));
    if (!ok)
        stop_choices(j);
    if (!ok || !j->generation.stream)
        return ok;
    j->spoke_us = clock_us();
    x->stream.produce = produce;
    x->content_type = "text/event-stream";
    if (j->dialect->opening)
        j->dialect->opening(j, &x->reply);
    return true;
}
