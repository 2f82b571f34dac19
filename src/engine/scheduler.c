#include "engine/scheduler.h"

#include "base/thread.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHARED_STEP_DIVISOR = 4, /* while replies stream, a step takes this much less of a prompt */
    LEAST_CHUNK_ROWS = 16,
    WORTHWHILE_REUSE_DIVISOR = 10, /* a conversation is overwritten only for this fraction of the new prompt */
};

typedef struct slot {
    job *owner;
    uint64_t last_used;
} slot;

typedef struct job_list {
    job **items;
    int count;
} job_list;

struct scheduler {
    monitor *lock; /* guards this group */
    job_list arrived;
    int unfinished; /* requests, wherever they are */
    int pausers;    /* threads that wait to pause */
    bool paused, closing;

    /* The engine thread's. */
    thread *worker;
    runner *steps;
    sequence_set *sequences;
    const program_limits *limits;
    int vocabulary;
    sampler_scratch *scratch;
    slot *slots; /* one for each sequence */
    uint64_t uses;
    job_list waiting, running; /* oldest first */
    job_list stepping;         /* those with rows in the batch, in its order */
};

static void list_insert(job_list *list, int index, job *j)
{
    memmove(list->items + index + 1, list->items + index, (size_t)(list->count++ - index) * sizeof(job *));
    list->items[index] = j;
}

static void list_remove(job_list *list, const job *j)
{
    int index = 0;
    while (list->items[index] != j)
        index++;
    memmove(list->items + index, list->items + index + 1, (size_t)(--list->count - index) * sizeof(job *));
}

/* ---- Who runs, and where ---- */

static void withdraw(scheduler *s, job *j)
{
    list_remove(j->sequence < 0 ? &s->waiting : &s->running, j);
    if (j->sequence >= 0)
        s->slots[j->sequence] = (slot){.last_used = ++s->uses};
    j->sequence = -1;
}

/* The count drops afterwards, so that the queue's limit holds, and a pause is never early. */
static void finish(scheduler *s, job *j, hearth_finish reason, const error *why)
{
    withdraw(s, j);
    job_finish(j, reason, why);
    monitor_lock(s->lock);
    s->unfinished--;
    monitor_wake_all(s->lock);
    monitor_unlock(s->lock);
}

static void drop_cancelled(scheduler *s, job_list *list, bool all)
{
    for (int i = list->count - 1; i >= 0; i--)
        if (all || job_cancelled(list->items[i]))
            finish(s, list->items[i], HEARTH_FINISH_CANCELLED, NULL);
}

/* The last token always runs, for its logits. */
static int reusable(const scheduler *s, int sequence, const job *j)
{
    return j->no_reuse ? 0 : state_reusable(s->sequences, sequence, j->tokens, j->count - 1);
}

/* Among the sequences without a request: an empty one, or else the one used longest ago. */
static int stalest_sequence(const scheduler *s, bool may_be_empty)
{
    int stalest = -1;
    for (int i = 0; i < s->limits->sequences; i++) {
        bool empty = state_length(s->sequences, i) == 0;
        if (s->slots[i].owner || (empty && !may_be_empty))
            continue;
        if (empty)
            return i;
        if (stalest < 0 || s->slots[i].last_used < s->slots[stalest].last_used)
            stalest = i;
    }
    return stalest;
}

static int choose_sequence(const scheduler *s, const job *j)
{
    int chosen = stalest_sequence(s, true), most = 0;
    for (int i = 0; i < s->limits->sequences; i++) {
        int common = s->slots[i].owner ? 0 : reusable(s, i, j);
        bool worthwhile = common == state_length(s->sequences, i) || common > j->count / WORTHWHILE_REUSE_DIVISOR;
        if (common > most && worthwhile) {
            most = common;
            chosen = i;
        }
    }
    return chosen;
}

static void start(scheduler *s, job *j)
{
    withdraw(s, j);
    int sequence = choose_sequence(s, j), kept = reusable(s, sequence, j);
    state_rollback(s->sequences, sequence, kept);
    s->slots[sequence].owner = j;
    j->sequence = sequence;
    list_insert(&s->running, s->running.count, j);
    job_start(j, kept, kept);
}

static void fit_budget(scheduler *s)
{
    int spare = state_budget_pages(s->sequences);
    for (int i = 0; i < s->running.count; i++)
        spare -= state_pages_for(s->running.items[i]->count);
    while (spare < 0) {
        job *youngest = s->running.items[s->running.count - 1];
        spare += state_pages_for(youngest->count);
        withdraw(s, youngest);
        list_insert(&s->waiting, 0, youngest);
    }
    while (s->waiting.count && s->running.count < s->limits->sequences) {
        spare -= state_pages_for(s->waiting.items[0]->count);
        if (spare < 0)
            break;
        start(s, s->waiting.items[0]);
    }
}

/* Takes pages from the end of idle conversations, whose beginnings are the likelier to be asked for again. */
static void free_pages(scheduler *s, int needed)
{
    while (state_spare_pages(s->sequences) < needed) {
        int sequence = stalest_sequence(s, false);
        assert(sequence >= 0);
        int pages = state_pages_for(state_length(s->sequences, sequence));
        int length = (pages - needed + state_spare_pages(s->sequences)) * PAGE_CELLS;
        state_rollback(s->sequences, sequence, state_reaches(s->sequences, sequence, length) ? length : 0);
    }
}

/* ---- One step ---- */

static int rows_left(const scheduler *s, const job *j)
{
    return j->count - state_length(s->sequences, j->sequence);
}

/* The prompt's last row stays tentative, so that a recurrent model can answer a prompt that it has only read.
 * The first row of a reply settles it. */
static void add_rows(scheduler *s, job *j, int count)
{
    int length = state_length(s->sequences, j->sequence);
    bool caught_up = length + count == j->count;
    free_pages(s, state_pages_for(length + count) - state_pages_for(length));
    runner_add(s->steps, &(hearth_span){.sequence = j->sequence,
                                        .tokens = j->tokens + length,
                                        .count = count,
                                        .wanted = caught_up && !j->prompt_only,
                                        .tentative = caught_up && j->count == j->prompt_count});
    list_insert(&s->stepping, s->stepping.count, j);
}

static void build_batch(scheduler *s)
{
    s->stepping.count = 0;
    for (int i = 0; i < s->running.count; i++)
        if (rows_left(s, s->running.items[i]) == 1)
            add_rows(s, s->running.items[i], 1);

    int room = s->limits->rows - s->stepping.count;
    if (s->stepping.count)
        room = MIN(room, MAX(s->limits->rows / SHARED_STEP_DIVISOR, LEAST_CHUNK_ROWS));
    for (int i = 0; i < s->running.count && room > 0; i++) {
        int count = MIN(rows_left(s, s->running.items[i]), room);
        if (count)
            add_rows(s, s->running.items[i], count);
        room -= count;
    }
}

/* The batch's `pick`. */
static int choose_pick(scheduler *s)
{
    int pick = 0;
    bool needs_all = false;
    for (int i = 0; i < s->stepping.count; i++) {
        job *j = s->stepping.items[i];
        if (rows_left(s, j) || j->prompt_only)
            continue;
        int needed = job_candidates_wanted(j);
        pick = MAX(pick, needed);
        needs_all |= needed == 0;
    }
    return needs_all ? 0 : pick;
}

typedef struct wanted_row {
    runner *steps;
    int index;
    const float *logits; /* if the run brought them */
} wanted_row;

static const float *all_logits(void *context, error *err)
{
    const wanted_row *w = context;
    return w->logits ? w->logits : runner_logits(w->steps, w->index, err);
}

static void take_token(scheduler *s, job *j, const results *out, int pick, int wanted)
{
    wanted_row w = {s->steps, wanted, pick ? NULL : out->outputs[0] + (size_t)wanted * (size_t)s->vocabulary};
    row_logits logits = {pick ? out->candidates + (size_t)wanted * (size_t)pick : NULL, pick, all_logits, &w};
    error why;
    hearth_finish reason = job_take(j, &logits, s->scratch, &why);
    /* After a failure the caches may hold NaN. After a rewind the last token runs again, for its logits. */
    int kept = reason == HEARTH_FINISH_FAILED ? 0 : MIN(j->unchanged, j->count - 1);
    if (kept < state_length(s->sequences, j->sequence))
        state_rollback(s->sequences, j->sequence, state_reaches(s->sequences, j->sequence, kept) ? kept : 0);
    if (reason != HEARTH_RUNNING)
        finish(s, j, reason, &why);
}

static void run_step(scheduler *s)
{
    build_batch(s);
    int pick = choose_pick(s);
    error why;
    results out;
    bool ran = runner_run(s->steps, pick, NULL, &out, &why);
    int wanted = 0;
    for (int i = 0; i < s->stepping.count; i++) {
        job *j = s->stepping.items[i];
        if (ran)
            job_progress(j, state_length(s->sequences, j->sequence));
        if (!ran)
            finish(s, j, HEARTH_FINISH_FAILED, &why);
        else if (!rows_left(s, j) && j->prompt_only)
            finish(s, j, HEARTH_FINISH_LIMIT, NULL);
        else if (!rows_left(s, j))
            take_token(s, j, &out, pick, wanted++);
    }
}

/* ---- The thread ---- */

/* Sleeps until there is work, and queues what has arrived. False once the scheduler is closing. */
static bool collect(scheduler *s)
{
    monitor_lock(s->lock);
    while (!s->closing && (s->paused || !s->unfinished))
        monitor_wait(s->lock, -1);
    for (int i = 0; i < s->arrived.count; i++)
        list_insert(&s->waiting, s->waiting.count, s->arrived.items[i]);
    s->arrived.count = 0;
    bool open = !s->closing;
    monitor_unlock(s->lock);
    return open;
}

static void serve(void *context)
{
    scheduler *s = context;
    for (bool open = true; open;) {
        open = collect(s);
        drop_cancelled(s, &s->waiting, !open);
        drop_cancelled(s, &s->running, !open);
        fit_budget(s);
        if (s->running.count)
            run_step(s);
    }
}

static bool prepare(scheduler *s, error *err)
{
    size_t sequences = (size_t)s->limits->sequences;
    s->slots = calloc(sequences, sizeof *s->slots);
    s->arrived.items = calloc(MAX_WAITING + sequences, sizeof(job *));
    s->waiting.items = calloc(MAX_WAITING + sequences, sizeof(job *));
    s->running.items = calloc(sequences, sizeof(job *));
    s->stepping.items = calloc(sequences, sizeof(job *));
    if (!s->slots || !s->arrived.items || !s->waiting.items || !s->running.items || !s->stepping.items)
        return FAIL_NO_MEMORY(err);
    s->scratch = sampler_scratch_open(s->vocabulary, err);
    s->lock = s->scratch ? monitor_open(err) : NULL;
    s->worker = s->lock ? thread_start(serve, s, err) : NULL;
    return s->worker != NULL;
}

scheduler *scheduler_open(runner *steps, const program_limits *limits, int vocabulary, error *err)
{
    scheduler *s = malloc(sizeof *s);
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *s = (scheduler){.steps = steps, .sequences = runner_state(steps), .limits = limits, .vocabulary = vocabulary};
    if (!prepare(s, err)) {
        scheduler_close(s);
        return NULL;
    }
    return s;
}

void scheduler_close(scheduler *s)
{
    if (!s)
        return;
    if (s->worker) {
        monitor_lock(s->lock);
        s->closing = true;
        monitor_wake_all(s->lock);
        monitor_unlock(s->lock);
        thread_join(s->worker);
    }
    monitor_close(s->lock);
    sampler_scratch_close(s->scratch);
    free(s->slots);
    free(s->arrived.items);
    free(s->waiting.items);
    free(s->running.items);
    free(s->stepping.items);
    free(s);
}

bool scheduler_submit(scheduler *s, job *j, error *err)
{
    monitor_lock(s->lock);
    bool has_room = s->unfinished < MAX_WAITING + s->limits->sequences;
    if (has_room) {
        s->unfinished++;
        list_insert(&s->arrived, s->arrived.count, j);
        monitor_wake_all(s->lock);
    }
    monitor_unlock(s->lock);
    return has_room || FAIL(err, HEARTH_BUSY, "%d requests are waiting, which is the limit; try again", MAX_WAITING);
}

void scheduler_pause(scheduler *s)
{
    monitor_lock(s->lock);
    s->pausers++;
    while (s->unfinished || s->paused)
        monitor_wait(s->lock, -1);
    s->pausers--;
    s->paused = true;
    monitor_unlock(s->lock);
}

void scheduler_resume(scheduler *s)
{
    monitor_lock(s->lock);
    s->paused = false;
    if (s->unfinished || s->pausers) /* else the engine's thread would wake for nothing, once for each token */
        monitor_wake_all(s->lock);
    monitor_unlock(s->lock);
}
