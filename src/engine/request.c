#include "engine/request.h"

#include "base/random.h"
#include "base/thread.h"
#include "engine/sized.h"
#include "engine/stops.h"
#include "engine/utf8_stream.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* The moment after a token of the reply. */
typedef struct mark {
    size_t clear_bytes; /* of the reply's text, that no stop text can take back */
    int64_t time_us;
    int32_t token;
} mark;

struct hearth_request {
    job work;
    sampler *chooser;
    float *adapter_scales;
    const tokenizer *words;
    int max_tokens, context;
    bool special;
    uint32_t seed;
    atomic_int references;
    atomic_bool cancelled;

    /* Written by the engine's thread before it counts a token in `emitted` or sets `finish`. */
    int32_t *tokens;
    mark *marks;  /* moved only under the lock */
    int capacity; /* in tokens of the reply */
    stops *watch;
    const char *stop;
    error failure;
    int first_sequence, cached_tokens, known_tokens;
    int64_t start_us, finish_us;

    monitor *lock; /* guards this group */
    int emitted, read_tokens;
    bool shifted;
    hearth_finish finish;
    void (*notify)(void *context);
    void *notify_context;
    bool notifying;

    /* The waiting thread's. */
    int delivered;
    mark first, latest; /* of those delivered */
    size_t sent_bytes;  /* of the reply's text; `unsent` follows them */
    bytes unsent, text;
    hearth_event event;
    error text_failure;
};

static void destroy(hearth_request *r)
{
    sampler_close(r->chooser);
    free(r->adapter_scales);
    stops_close(r->watch);
    monitor_close(r->lock);
    bytes_free(&r->unsent);
    bytes_free(&r->text);
    free(r->tokens);
    free(r->marks);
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
        if (options->prompt[i] < 0 || options->prompt[i] >= setup->vocabulary)
            return FAIL(err, HEARTH_INVALID, "the prompt holds token %d, but the model has %d", options->prompt[i],
                        setup->vocabulary);
    if (options->slot < 0 || options->slot > setup->sequences)
        return FAIL(err, HEARTH_INVALID, "there is no slot %d: the model has %d", options->slot - 1, setup->sequences);
    if (options->shift && !setup->can_shift)
        return FAIL(err, HEARTH_UNSUPPORTED, "this model's context cannot be shifted");
    return options->max_tokens >= 0 || FAIL(err, HEARTH_INVALID, "max_tokens must not be negative");
}

static uint32_t fresh_seed(void)
{
    static atomic_uint drawn;
    uint64_t stream = (uint64_t)clock_us() ^ (uint64_t)time(NULL) << 32 ^ (uint64_t)atomic_fetch_add(&drawn, 1) << 44;
    return (uint32_t)(random_bits(&stream) % HEARTH_RANDOM_SEED);
}

static bool open_sampler(hearth_request *r, const request_setup *setup, const hearth_sampling *given, error *err)
{
    hearth_sampling settings = {.size = sizeof settings};
    hearth_default_sampling(&settings);
    if (given && !sized_copy(&settings, sizeof settings, given, err))
        return false;
    r->seed = settings.seed = settings.seed == HEARTH_RANDOM_SEED ? fresh_seed() : settings.seed;
    r->chooser = sampler_open(&(sampler_setup){.settings = &settings,
                                               .vocabulary = setup->vocabulary,
                                               .context = setup->context,
                                               .end_tokens = setup->end_tokens,
                                               .end_count = setup->end_count},
                              err);
    return r->chooser != NULL;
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

static bool fill(hearth_request *r, const request_setup *setup, const hearth_generate_options *options, error *err)
{
    int prompt_count = (int)options->prompt_count;
    *r = (hearth_request){
        .work = {.request = r,
                 .count = prompt_count,
                 .prompt_count = prompt_count,
                 .prompt_only = options->prompt_only,
                 .no_reuse = options->no_reuse,
                 .shift = options->shift,
                 .slot = options->slot,
                 .least_reuse = options->least_reuse,
                 .shift_keep = options->shift_keep,
                 .sequence = -1},
        .words = setup->words,
        .max_tokens = options->max_tokens ? options->max_tokens : INT32_MAX,
        .context = setup->context,
        .special = options->special,
        .references = 2,
        .first_sequence = -1,
        .notify = options->notify,
        .notify_context = options->notify_context,
    };
    size_t most = (size_t)MIN(r->max_tokens, setup->context - prompt_count + 1); /* the last token needs no cell */
    r->capacity = (int)most;
    r->work.tokens = r->tokens = malloc((options->prompt_count + most) * sizeof *r->tokens);
    r->marks = malloc(most * sizeof *r->marks);
    if (!r->tokens || !r->marks)
        return FAIL_NO_MEMORY(err);
    memcpy(r->tokens, options->prompt, options->prompt_count * sizeof *r->tokens);
    r->lock = monitor_open(err);
    r->watch = r->lock ? stops_open(options->stops, options->stop_count, err) : NULL;
    return r->watch && open_sampler(r, setup, options->sampling, err) &&
           copy_scales(r, setup, options->adapter_scales, err);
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

/* A model's output may be wider than its vocabulary. */
static bool has_word(const hearth_request *r, int32_t token)
{
    return r->words && token < tokenizer_describe(r->words).size;
}

static bool ends_reply(const hearth_request *r, int32_t token)
{
    return has_word(r, token) && tokenizer_ends_reply(r->words, token);
}

static key_text text_of(const hearth_request *r, int32_t token)
{
    if (!has_word(r, token) || (!r->special && (tokenizer_is_control(r->words, token) || ends_reply(r, token))))
        return (key_text){.data = ""};
    return tokenizer_piece(r->words, token);
}

/* ---- The engine's thread ---- */

bool job_cancelled(const job *j)
{
    return atomic_load(&j->request->cancelled);
}

void job_start(job *j, int cached_tokens, int known_tokens)
{
    hearth_request *r = j->request;
    if (r->first_sequence >= 0)
        return;
    r->first_sequence = j->sequence;
    r->cached_tokens = cached_tokens;
    r->known_tokens = known_tokens;
    r->start_us = clock_us();
}

/* The callback runs without the lock, so that it may take a lock under which its owner waits for events. */
static void publish(hearth_request *r, hearth_finish finish)
{
    monitor_lock(r->lock);
    r->emitted = r->work.count - r->work.prompt_count;
    r->finish = finish;
    r->shifted = r->work.shifted;
    void (*notify)(void *context) = r->notify;
    r->notifying = notify != NULL;
    monitor_unlock(r->lock);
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

void job_progress(job *j, int read_tokens)
{
    hearth_request *r = j->request;
    monitor_lock(r->lock);
    r->read_tokens = MAX(r->read_tokens, MIN(read_tokens, j->prompt_count));
    monitor_unlock(r->lock);
}

int job_candidates_wanted(job *j)
{
    sampler_observe(j->request->chooser, j->tokens, j->count);
    return sampler_candidates_needed(j->request->chooser);
}

static bool make_room(hearth_request *r, error *err)
{
    if (r->work.count - r->work.prompt_count < r->capacity)
        return true;
    size_t capacity = 2 * (size_t)r->capacity;
    int32_t *tokens = realloc(r->tokens, ((size_t)r->work.prompt_count + capacity) * sizeof *tokens);
    if (!tokens)
        return FAIL_NO_MEMORY(err);
    r->work.tokens = r->tokens = tokens;
    monitor_lock(r->lock);
    mark *marks = realloc(r->marks, capacity * sizeof *marks);
    r->marks = marks ? marks : r->marks;
    monitor_unlock(r->lock);
    r->capacity = (int)capacity;
    return marks || FAIL_NO_MEMORY(err);
}

static hearth_finish emit(job *j, int32_t token)
{
    hearth_request *r = j->request;
    key_text piece = text_of(r, token);
    r->stop = stops_feed(r->watch, piece.data, piece.length);
    r->marks[j->count - j->prompt_count] =
        (mark){.clear_bytes = stops_clear_bytes(r->watch), .time_us = clock_us(), .token = token};
    r->tokens[j->count++] = token;
    publish(r, HEARTH_RUNNING);

    if (r->stop)
        return HEARTH_FINISH_STOP;
    if (ends_reply(r, token))
        return HEARTH_FINISH_END;
    if (j->count - j->prompt_count == r->max_tokens)
        return HEARTH_FINISH_LIMIT;
    return j->count > r->context && !j->shift ? HEARTH_FINISH_CONTEXT : HEARTH_RUNNING;
}

static bool choose(job *j, const row_logits *logits, sampler_scratch *scratch, int32_t *token, error *err)
{
    int needed = job_candidates_wanted(j);
    if (needed && needed <= logits->count)
        return sampler_choose_among(j->request->chooser, logits->best, token, err);
    const float *all = logits->all(logits->context, err);
    return all && sampler_choose(j->request->chooser, all, scratch, token, err);
}

hearth_finish job_take(job *j, const row_logits *logits, sampler_scratch *scratch, error *why)
{
    int32_t token;
    j->unchanged = j->count;
    bool chosen = make_room(j->request, why) && choose(j, logits, scratch, &token, why);
    return chosen ? emit(j, token) : HEARTH_FINISH_FAILED;
}

void job_finish(job *j, hearth_finish finish, const error *why)
{
    hearth_request *r = j->request;
    if (finish == HEARTH_FINISH_FAILED)
        r->failure = *why;
    r->finish_us = clock_us();
    publish(r, finish);
    let_go(r);
}

/* ---- The caller's thread ---- */

/* Moves up to `count` bytes from `unsent` to the event's text. */
static void release_text(hearth_request *r, size_t count, bool last)
{
    bytes_truncate(&r->text, 0);
    size_t used = r->unsent.failed ? 0 : utf8_stream_take(r->unsent.data, count, last, &r->text);
    if (used) {
        memmove(r->unsent.data, r->unsent.data + used, r->unsent.length - used);
        bytes_truncate(&r->unsent, r->unsent.length - used);
        r->sent_bytes += used;
    }
    r->event.text = r->text.length ? r->text.data : "";
    r->event.length = r->text.length;
}

static void describe_progress(hearth_request *r)
{
    hearth_event *e = &r->event;
    e->sequence = r->first_sequence;
    e->seed = r->seed;
    e->prompt_tokens = r->work.prompt_count;
    e->cached_tokens = r->cached_tokens;
    e->known_tokens = r->known_tokens;
    e->generated_tokens = r->delivered;
    if (r->first_sequence >= 0)
        e->prompt_us = (r->delivered ? r->first.time_us : r->finish_us) - r->start_us;
    e->generate_us = r->delivered ? r->latest.time_us - r->first.time_us : 0;
}

static void deliver_token(hearth_request *r)
{
    if (!r->delivered++)
        r->first = r->latest;
    r->event.token = r->latest.token;
    key_text piece = text_of(r, r->event.token);
    bytes_append(&r->unsent, piece.data, piece.length);
    release_text(r, r->latest.clear_bytes - r->sent_bytes, false);
    describe_progress(r);
}

static void deliver_end(hearth_request *r, hearth_finish finish)
{
    r->event.finish = finish;
    r->event.token = -1;
    r->event.stop = r->stop;
    r->event.error = finish == HEARTH_FINISH_FAILED ? &r->failure : NULL;
    release_text(r, r->stop ? r->latest.clear_bytes - r->sent_bytes : r->unsent.length, true);
    describe_progress(r);
}

static void deliver_lost_text(hearth_request *r)
{
    hearth_cancel(r);
    error_set(&r->text_failure, HEARTH_NO_MEMORY, "out of memory");
    r->event.finish = HEARTH_FINISH_FAILED;
    r->event.token = -1;
    r->event.error = &r->text_failure;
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
    monitor_lock(r->lock);
    while (r->emitted == r->delivered && r->finish == HEARTH_RUNNING && left_us != 0) {
        monitor_wait(r->lock, MIN(left_us, longest_wait_us));
        int64_t waited_us = clock_us() - start_us;
        left_us = timeout_us < 0 ? -1 : MAX(timeout_us - waited_us, 0);
    }
    bool has_token = r->emitted > r->delivered;
    hearth_finish finish = r->finish;
    r->event.read_tokens = r->read_tokens;
    r->event.shifted = r->shifted;
    if (has_token)
        r->latest = r->marks[r->delivered];
    monitor_unlock(r->lock);

    if (has_token)
        deliver_token(r);
    else if (finish != HEARTH_RUNNING)
        deliver_end(r, finish);
    else
        return NULL;
    if (r->unsent.failed || r->text.failed)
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
