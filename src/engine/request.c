#include "engine/request.h"

#include "base/entropy.h"
#include "base/thread.h"
#include "engine/sized.h"
#include "engine/utf8_stream.h"
#include "sample/composer.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What the engine's thread tells of the request as a whole. */
typedef struct report {
    hearth_finish finish;
    int sequence, cached_tokens, known_tokens, read_tokens;
    int progress_count; /* rises with each step through the prompt, if the caller asked to hear of those */
    int64_t prompt_us;
    bool shifted;
    int drafted, accepted;
} report;

/* A token on its way to the caller. Its chances follow it. */
typedef struct parcel {
    settled_token content;
    int64_t generate_us;
} parcel;

struct hearth_request {
    job work;
    word_list words;
    composer *composer; /* the engine thread's, but for composer_text */
    float *adapter_scales;
    bool wants_progress;
    uint32_t seed;
    atomic_int references;
    atomic_bool cancelled;

    /* The engine thread's. The caller reads the last two once the request has finished. */
    report latest;
    int64_t start_us, first_token_us;
    const char *stop;
    error failure;

    monitor *lock; /* guards this group */
    report published;
    bytes sent; /* parcels */
    void (*notify)(void *context);
    void *notify_context;
    bool notifying;

    /* The waiting thread's. */
    bytes received; /* parcels, of which `opened_bytes` are done with */
    size_t opened_bytes;
    int progress_count;
    size_t clear_bytes, released_bytes; /* of the reply's text; `unsent` follows the released ones */
    bytes unsent, text;
    hearth_event event;
    error text_failure;
};

static void destroy(hearth_request *r)
{
    composer_close(r->composer);
    monitor_close(r->lock);
    bytes_free(&r->sent);
    bytes_free(&r->received);
    bytes_free(&r->unsent);
    bytes_free(&r->text);
    pictures_free(&r->work.pictures);
    free(r->adapter_scales);
    free(r);
}

static void let_go(hearth_request *r)
{
    if (atomic_fetch_sub(&r->references, 1) == 1)
        destroy(r);
}

static bool check_prompt(const request_setup *setup, const hearth_generate_options *options, error *err)
{
    if (!options->prompt || !options->prompt_count)
        return FAIL(err, HEARTH_INVALID, "the prompt is empty");
    if (options->prompt_count > (size_t)setup->context)
        return FAIL(err, HEARTH_TOO_LONG, "prompt (%zu tokens) exceeds the available context size (%d tokens)",
                    options->prompt_count, setup->context);
    for (size_t i = 0; i < options->prompt_count; i++)
        if ((options->prompt[i] < 0 && !options->image_count) || options->prompt[i] >= setup->words.count)
            return FAIL(err, HEARTH_INVALID, "the prompt holds token %d, but the model has %d", options->prompt[i],
                        setup->words.count);
    if (options->slot < 0 || options->slot > setup->sequences)
        return FAIL(err, HEARTH_INVALID, "there is no slot %d: the model has %d", options->slot - 1, setup->sequences);
    if (options->shift && !setup->can_shift)
        return FAIL(err, HEARTH_UNSUPPORTED, "this model's context cannot be shifted");
    if (options->least_reuse < 0)
        return FAIL(err, HEARTH_INVALID, "least_reuse must not be negative");
    return options->max_tokens >= 0 || FAIL(err, HEARTH_INVALID, "max_tokens must not be negative");
}

bool request_choose_seed(uint32_t *seed, error *err)
{
    while (*seed == HEARTH_RANDOM_SEED)
        if (!entropy_fill(seed, sizeof *seed, err))
            return false;
    return true;
}

static void follow_composer(hearth_request *r)
{
    composition now = composer_describe(r->composer);
    r->work.tokens = now.tokens;
    r->work.count = now.count;
    r->work.unchanged = now.unchanged;
    r->stop = now.stop;
}

static bool open_composer(hearth_request *r, int context, hearth_generate_options options, error *err)
{
    hearth_sampling settings = {.size = sizeof settings};
    hearth_rules rules = {0};
    hearth_default_sampling(&settings);
    if ((options.sampling && !sized_copy(&settings, sizeof settings, options.sampling, err)) ||
        (options.rules && !sized_copy(&rules, sizeof rules, options.rules, err)) ||
        !request_choose_seed(&settings.seed, err))
        return false;
    r->seed = settings.seed;
    options.sampling = &settings;
    options.rules = &rules;
    r->composer = composer_open(&(composer_setup){&r->words, context, &options}, err);
    if (r->composer)
        follow_composer(r);
    return r->composer != NULL;
}

static bool copy_scales(hearth_request *r, const request_setup *setup, const float *given, error *err)
{
    if (!setup->adapter_count)
        return true;
    r->work.adapter_scales = r->adapter_scales = malloc((size_t)setup->adapter_count * sizeof(float));
    if (!r->adapter_scales)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < setup->adapter_count; i++) {
        r->adapter_scales[i] = (given ? given : setup->adapter_scales)[i];
        if (!isfinite(r->adapter_scales[i]))
            return FAIL(err, HEARTH_INVALID, "the scale of adapter %d must be a finite number", i);
    }
    return true;
}

/* Cells that move would part an image from its positions, or from some of its tokens. */
static bool place_pictures(job *j, const request_setup *setup, const hearth_generate_options *options, error *err)
{
    picture_offer offer = {options->images, options->image_count, setup->pictures};
    if (!pictures_place(&j->pictures, options->prompt, j->prompt_count, &offer, err))
        return false;
    if (j->pictures.count)
        j->least_reuse = 0;
    return !j->pictures.count || !j->shift || FAIL(err, HEARTH_UNSUPPORTED, "a context with images cannot be shifted");
}

static bool fill(hearth_request *r, const request_setup *setup, const hearth_generate_options *options, error *err)
{
    *r = (hearth_request){
        .work = {.request = r,
                 .prompt_count = (int)options->prompt_count,
                 .prompt_only = options->prompt_only,
                 .no_reuse = options->no_reuse,
                 .shift = options->shift,
                 .max_tokens = options->max_tokens,
                 .slot = options->slot,
                 .least_reuse = options->least_reuse,
                 .shift_keep = options->shift_keep,
                 .sequence = -1},
        .words = setup->words,
        .wants_progress = options->progress,
        .references = 2,
        .latest.sequence = -1,
        .notify = options->notify,
        .notify_context = options->notify_context,
    };
    r->lock = monitor_open(err);
    return r->lock && place_pictures(&r->work, setup, options, err) &&
           copy_scales(r, setup, options->adapter_scales, err) && open_composer(r, setup->context, *options, err);
}

job *job_open(const request_setup *setup, const hearth_generate_options *given, error *err)
{
    hearth_generate_options options = {0};
    if (!sized_copy(&options, sizeof options, given, err) || !check_prompt(setup, &options, err))
        return NULL;
    hearth_request *r = malloc(sizeof *r);
    if (!r) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    if (!fill(r, setup, &options, err)) {
        destroy(r);
        return NULL;
    }
    return &r->work;
}

/* ---- The engine's thread ---- */

bool job_cancelled(const job *j)
{
    return atomic_load(&j->request->cancelled);
}

/* With the lock held. Returns whether there was any token. */
static bool send_settled(hearth_request *r)
{
    size_t before = r->sent.length;
    parcel next = {.generate_us = clock_us() - r->first_token_us};
    while (composer_next(r->composer, r->latest.finish != HEARTH_RUNNING, &next.content)) {
        size_t whole_bytes = r->sent.length;
        bytes_append(&r->sent, &next, sizeof next);
        if (next.content.top_count)
            bytes_append(&r->sent, next.content.top, (size_t)next.content.top_count * sizeof(hearth_chance));
        if (r->sent.failed)
            bytes_truncate(&r->sent, whole_bytes);
    }
    return r->sent.length > before || r->sent.failed;
}

/* The callback runs without the lock, so that it may take a lock under which its owner waits for events. */
static void publish(hearth_request *r)
{
    r->latest.shifted = r->work.shifted;
    r->latest.drafted = r->work.drafted;
    r->latest.accepted = r->work.accepted;
    monitor_lock(r->lock);
    bool has_event = send_settled(r) || r->latest.finish != HEARTH_RUNNING ||
                     r->latest.progress_count != r->published.progress_count;
    r->published = r->latest;
    void (*notify)(void *context) = has_event ? r->notify : NULL;
    r->notifying = notify != NULL;
    monitor_unlock(r->lock);
    if (has_event)
        monitor_wake_all(r->lock);
    if (!notify)
        return;
    notify(r->notify_context);
    monitor_lock(r->lock);
    r->notifying = false;
    if (!r->notify)
        monitor_wake_all(r->lock);
    monitor_unlock(r->lock);
}

static void time_prompt(hearth_request *r)
{
    if (r->latest.sequence >= 0 && !r->first_token_us)
        r->latest.prompt_us = clock_us() - r->start_us;
}

static void note_progress(hearth_request *r, int read_tokens)
{
    r->latest.read_tokens = read_tokens;
    if (!r->wants_progress)
        return;
    r->latest.progress_count++;
    time_prompt(r);
    publish(r);
}

void job_start(job *j, int cached_tokens, int known_tokens)
{
    hearth_request *r = j->request;
    if (r->latest.sequence >= 0)
        return;
    r->latest.sequence = j->sequence;
    r->latest.cached_tokens = cached_tokens;
    r->latest.known_tokens = known_tokens;
    r->start_us = clock_us();
    note_progress(r, cached_tokens);
}

void job_progress(job *j, int read_tokens)
{
    if (MIN(read_tokens, j->prompt_count) > j->request->latest.read_tokens)
        note_progress(j->request, MIN(read_tokens, j->prompt_count));
}

int job_candidates_wanted(job *j)
{
    return composer_candidates_wanted(j->request->composer);
}

hearth_finish job_take(job *j, const row_logits *logits, sampler_scratch *scratch, error *why)
{
    hearth_request *r = j->request;
    job_progress(j, j->prompt_count);
    hearth_finish finish = composer_take(r->composer, logits, scratch, why);
    follow_composer(r);
    time_prompt(r);
    r->first_token_us = r->first_token_us ? r->first_token_us : clock_us();
    publish(r);
    return finish;
}

foresight job_foresee(job *j, int ahead, const candidate *best, int count, sampler_scratch *scratch)
{
    return composer_foresee(j->request->composer, ahead, best, count, scratch);
}

void job_finish(job *j, hearth_finish finish, const error *why)
{
    hearth_request *r = j->request;
    if (finish == HEARTH_FINISH_FAILED)
        r->failure = *why;
    r->latest.finish = finish;
    time_prompt(r);
    publish(r);
    let_go(r);
}

/* ---- The caller's thread ---- */

/* Moves up to `count` bytes from `unsent` to the event's text. */
static void release_text(hearth_request *r, size_t count, bool last)
{
    bytes_truncate(&r->text, 0);
    size_t used = r->unsent.failed ? 0 : utf8_stream_take(r->unsent.data, count, last, &r->text);
    bytes_drop_front(&r->unsent, used);
    r->released_bytes += used;
    r->event.text = r->text.length ? r->text.data : "";
    r->event.length = r->text.length;
}

static void start_event(hearth_request *r, const report *news)
{
    r->event = (hearth_event){.token = -1,
                              .text = "",
                              .sequence = news->sequence,
                              .seed = r->seed,
                              .prompt_tokens = r->work.prompt_count,
                              .cached_tokens = news->cached_tokens,
                              .generated_tokens = r->event.generated_tokens,
                              .prompt_us = news->prompt_us,
                              .generate_us = r->event.generate_us,
                              .read_tokens = news->read_tokens,
                              .known_tokens = news->known_tokens,
                              .shifted = news->shifted,
                              .drafted_tokens = news->drafted,
                              .accepted_tokens = news->accepted};
}

static void deliver_token(hearth_request *r)
{
    const parcel *p = (const parcel *)(const void *)(r->received.data + r->opened_bytes);
    r->opened_bytes += sizeof *p + (size_t)p->content.top_count * sizeof(hearth_chance);
    hearth_event *e = &r->event;
    e->token = p->content.token;
    e->generate_us = e->generated_tokens++ ? p->generate_us : 0;
    e->log_probability = p->content.log_probability;
    e->top_count = p->content.top_count;
    e->top = e->top_count ? (const hearth_chance *)(p + 1) : NULL;
    key_text piece = composer_text(r->composer, e->token);
    bytes_append(&r->unsent, piece.data, piece.length);
    r->clear_bytes = p->content.clear_bytes;
    release_text(r, r->clear_bytes - r->released_bytes, false);
}

static void deliver_end(hearth_request *r, hearth_finish finish)
{
    r->event.finish = finish;
    r->event.stop = r->stop;
    r->event.error = finish == HEARTH_FINISH_FAILED ? &r->failure : NULL;
    release_text(r, r->stop ? r->clear_bytes - r->released_bytes : r->unsent.length, true);
}

static void deliver_lost_text(hearth_request *r)
{
    hearth_cancel(r);
    error_set(&r->text_failure, HEARTH_NO_MEMORY, "out of memory");
    r->event.finish = HEARTH_FINISH_FAILED;
    r->event.token = -1;
    r->event.error = &r->text_failure;
}

/* With the lock held. Fetches more parcels once those received are used up. */
static bool has_event(hearth_request *r)
{
    if (r->opened_bytes == r->received.length && !r->received.failed) {
        bytes used_up = r->received;
        bytes_truncate(&used_up, 0);
        r->received = r->sent;
        r->sent = used_up;
        r->opened_bytes = 0;
    }
    return r->received.length || r->received.failed || r->published.finish != HEARTH_RUNNING ||
           r->published.progress_count != r->progress_count;
}

const hearth_event *hearth_wait(hearth_request *request, int64_t timeout_us)
{
    hearth_request *r = request;
    if (r->event.finish != HEARTH_RUNNING) {
        r->event.text = "";
        r->event.length = 0;
        return &r->event;
    }
    const int64_t longest_wait_us = 3600 * INT64_C(1000000);
    int64_t start_us = clock_us(), left_us = timeout_us;
    bool is_ready;
    monitor_lock(r->lock);
    while (!(is_ready = has_event(r)) && left_us != 0) {
        monitor_wait(r->lock, MIN(left_us, longest_wait_us));
        int64_t waited_us = clock_us() - start_us;
        left_us = timeout_us < 0 ? -1 : MAX(timeout_us - waited_us, 0);
    }
    report news = r->published;
    monitor_unlock(r->lock);
    if (!is_ready)
        return NULL;

    start_event(r, &news);
    if (news.progress_count != r->progress_count)
        r->progress_count = news.progress_count;
    else if (r->opened_bytes < r->received.length)
        deliver_token(r);
    else if (!r->received.failed)
        deliver_end(r, news.finish);
    if (r->unsent.failed || r->text.failed || r->received.failed)
        deliver_lost_text(r);
    return &r->event;
}

void hearth_cancel(hearth_request *request)
{
    atomic_store(&request->cancelled, true);
}

void hearth_request_close(hearth_request *request)
{
    if (!request)
        return;
    hearth_cancel(request);
    monitor_lock(request->lock);
    request->notify = NULL;
    while (request->notifying)
        monitor_wait(request->lock, -1);
    monitor_unlock(request->lock);
    let_go(request);
}
