#include "engine/scheduler.h"

#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

enum {
    BUSY_PATIENCE_US = 30 * 1000 * 1000, /* an engine that is never idle begins to write conversations after this */
    BUSY_TENDING_DIVISOR = 50,           /* and spends this part of its time on that */
    NOBODY = -1,
};

typedef struct task_list {
    task **items;
    int count;
} task_list;

struct scheduler {
    monitor *lock; /* guards this group */
    task_list arrived;
    int unfinished; /* requests, wherever they are */
    int pausers;    /* threads that wait to pause */
    int awaited;    /* the sequence that one of them waits for, or NOBODY */
    bool working;   /* the engine's thread is using the workplace */
    bool paused, closing;
    bool untidy; /* the memory may have something to write */

    /* The engine thread's. */
    thread *worker;
    workplace place;
    residency gpus;
    stepper *steps;
    sequence_set *sequences;
    task_list waiting, running; /* oldest first */
    int64_t next_tending_us;
};

static void list_insert(task_list *list, int index, task *t)
{
    memmove((void *)(list->items + index + 1), (void *)(list->items + index),
            (size_t)(list->count++ - index) * sizeof(task *));
    list->items[index] = t;
}

static void list_remove(task_list *list, const task *t)
{
    int index = 0;
    while (list->items[index] != t)
        index++;
    memmove((void *)(list->items + index), (void *)(list->items + index + 1),
            (size_t)(--list->count - index) * sizeof(task *));
}

/* ---- Who runs ---- */

static void withdraw(scheduler *s, task *t, bool remembered)
{
    job *j = t->work;
    list_remove(j->sequence < 0 ? &s->waiting : &s->running, t);
    if (j->sequence >= 0)
        stepper_detach(s->steps, t, remembered);
    j->sequence = -1;
    for (int i = 0; i < s->waiting.count; i++)
        if (s->waiting.items[i]->leader == t)
            s->waiting.items[i]->leader = NULL;
}

/* What a device's failure leaves may be NaN, and must not be remembered. The count drops last, so that the queue's
 * limit holds. */
static void finish(void *context, task *t, hearth_finish reason, const error *why)
{
    scheduler *s = context;
    int sequence = t->work->sequence;
    bool is_spoilt = reason == HEARTH_FINISH_FAILED && why->status == HEARTH_DEVICE;
    withdraw(s, t, !is_spoilt);
    if (is_spoilt)
        memory_erase(s->place.conversations, sequence, &(hearth_saved){0});
    job_finish(t->work, reason, why);
    free(t);
    monitor_lock(s->lock);
    s->unfinished--;
    monitor_unlock(s->lock);
}

static void drop_cancelled(scheduler *s, task_list *list, bool all)
{
    for (int i = list->count - 1; i >= 0; i--)
        if (all || job_cancelled(list->items[i]->work))
            finish(s, list->items[i], HEARTH_FINISH_CANCELLED, NULL);
}

static bool is_free(const scheduler *s, int sequence)
{
    for (int i = 0; i < s->running.count; i++)
        if (s->running.items[i]->work->sequence == sequence)
            return false;
    return true;
}

/* As far as the memory knows. */
static int tokens_read(const scheduler *s, const task *t)
{
    return t->is_in_flight ? t->length_before : state_length(s->sequences, t->work->sequence);
}

/* Whether a running task is about to read at least a page of this one's prompt. */
static bool has_leader(const scheduler *s, task *t)
{
    const job *j = t->work;
    if (t->leader && tokens_read(s, t->leader) < t->shared)
        return true;
    t->leader = NULL;
    for (int i = 0; i < s->running.count && !t->leader && !j->no_reuse; i++) {
        const task *other = s->running.items[i];
        int least = tokens_read(s, other) + PAGE_CELLS, most = MIN(j->prompt_count, other->work->prompt_count);
        t->shared = 0;
        while (least <= most && t->shared < most && j->tokens[t->shared] == other->work->tokens[t->shared])
            t->shared++;
        bool serves = j->shift || j->least_reuse || !memory_is_shifted(s->place.conversations, other->work->sequence);
        if (t->shared >= least && serves && !other->dropped && stepper_can_join(s->steps, t, other))
            t->leader = other;
    }
    return t->leader != NULL;
}

static void start(scheduler *s, task *t)
{
    if (!s->running.count) {
        runner_drain(s->place.steps);
        residency_check_budget(&s->gpus);
    }
    list_remove(&s->waiting, t);
    for (int i = 0; !s->running.count && i < s->place.limits->sequences; i++)
        state_rollback(s->sequences, i, 0); /* what a pause has left */
    list_insert(&s->running, s->running.count, t);
    stepper_attach(s->steps, t);
}

static void fit_budget(scheduler *s)
{
    int spare = state_budget_pages(s->sequences);
    for (int i = 0; i < s->running.count; i++)
        spare -= state_pages_for(task_length(s->running.items[i]));
    while (spare < 0) {
        task *youngest = s->running.items[s->running.count - 1];
        spare += state_pages_for(task_length(youngest));
        withdraw(s, youngest, true);
        list_insert(&s->waiting, 0, youngest);
    }
    for (int i = 0; i < s->waiting.count && s->running.count < s->place.limits->sequences;) {
        task *t = s->waiting.items[i];
        if ((t->work->slot && !is_free(s, t->work->slot - 1)) || has_leader(s, t)) {
            i++;
            continue;
        }
        spare -= state_pages_for(task_length(t));
        if (spare < 0)
            break;
        start(s, t);
    }
}

/* ---- The thread ---- */

static void tend_while_busy(scheduler *s)
{
    int64_t start_us = clock_us();
    if (start_us < s->next_tending_us)
        return;
    bool is_done = memory_tend(s->place.conversations) < 0;
    s->next_tending_us = start_us + (is_done ? BUSY_PATIENCE_US : (clock_us() - start_us) * BUSY_TENDING_DIVISOR);
}

/* With the lock. Sleeps no further than the next heartbeat. Whoever has paused the engine has the devices. */
static void rest(scheduler *s, int64_t wait_us)
{
    if (s->paused || s->pausers)
        s->gpus.used_us = clock_us();
    int64_t beat_us = residency_wait_us(&s->gpus, clock_us());
    monitor_wait(s->lock, beat_us >= 0 && (wait_us < 0 || beat_us < wait_us) ? beat_us : wait_us);
}

/* With the lock, which it gives up for a moment. */
static void tend_while_idle(scheduler *s, bool beats)
{
    bool tidies = s->untidy;
    s->working = true;
    monitor_unlock(s->lock);
    if (beats) {
        runner_drain(s->place.steps);
        residency_beat(&s->gpus);
    }
    int64_t wait_us = tidies ? memory_tend(s->place.conversations) : -1;
    monitor_lock(s->lock);
    s->working = false;
    s->untidy = wait_us >= 0;
    if (wait_us > 0 && !s->unfinished && !s->pausers)
        rest(s, wait_us);
}

/* Sleeps until there is work, and queues what has arrived. False once the scheduler is closing. */
static bool collect(scheduler *s)
{
    monitor_lock(s->lock);
    s->working = false;
    for (;;) {
        if (s->awaited != NOBODY && !s->paused && is_free(s, s->awaited)) {
            s->paused = s->untidy = true;
            s->awaited = NOBODY;
        }
        if (s->pausers)
            monitor_wake_all(s->lock);
        if (s->closing || (s->unfinished && !s->paused))
            break;
        bool beats = residency_wait_us(&s->gpus, clock_us()) == 0;
        if ((s->untidy || beats) && !s->paused && !s->pausers)
            tend_while_idle(s, beats);
        else
            rest(s, -1);
        s->next_tending_us = clock_us() + BUSY_PATIENCE_US;
    }
    for (int i = 0; i < s->arrived.count; i++)
        list_insert(&s->waiting, s->waiting.count, s->arrived.items[i]);
    s->arrived.count = 0;
    s->working = s->untidy = true;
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
            stepper_run(s->steps, s->running.items, s->running.count);
        tend_while_busy(s);
        s->gpus.used_us = clock_us();
    }
}

static bool prepare(scheduler *s, error *err)
{
    size_t sequences = (size_t)s->place.limits->sequences;
    s->arrived.items = (task **)calloc(MAX_WAITING + sequences, sizeof(task *));
    s->waiting.items = (task **)calloc(MAX_WAITING + sequences, sizeof(task *));
    s->running.items = (task **)calloc(sequences, sizeof(task *));
    if (!s->arrived.items || !s->waiting.items || !s->running.items)
        return FAIL_NO_MEMORY(err);
    s->steps = stepper_open(&s->place, finish, s, err);
    s->lock = s->steps ? monitor_open(err) : NULL;
    s->worker = s->lock ? thread_start(serve, s, err) : NULL;
    return s->worker != NULL;
}

scheduler *scheduler_open(const workplace *place, residency gpus, error *err)
{
    scheduler *s = malloc(sizeof *s);
    if (!s) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *s = (scheduler){.awaited = NOBODY, .place = *place, .gpus = gpus, .sequences = runner_state(place->steps)};
    s->gpus.used_us = clock_us();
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
    stepper_close(s->steps);
    free((void *)s->arrived.items);
    free((void *)s->waiting.items);
    free((void *)s->running.items);
    free(s);
}

bool scheduler_submit(scheduler *s, job *j, error *err)
{
    task *t = malloc(sizeof *t);
    if (!t)
        return FAIL_NO_MEMORY(err);
    *t = (task){j};
    monitor_lock(s->lock);
    bool has_room = s->unfinished < MAX_WAITING + s->place.limits->sequences;
    if (has_room) {
        s->unfinished++;
        list_insert(&s->arrived, s->arrived.count, t);
        monitor_wake_all(s->lock);
    }
    monitor_unlock(s->lock);
    if (!has_room)
        free(t);
    return has_room || FAIL(err, HEARTH_BUSY, "%d requests are waiting, which is the limit; try again", MAX_WAITING);
}

void scheduler_pause(scheduler *s)
{
    monitor_lock(s->lock);
    s->pausers++;
    while (s->unfinished || s->working || s->paused || s->awaited != NOBODY)
        monitor_wait(s->lock, -1);
    s->pausers--;
    s->paused = true;
    monitor_unlock(s->lock);
}

/* The engine's thread makes this pause, between two steps. Until it ends, nobody else can ask for one. */
void scheduler_pause_for(scheduler *s, int sequence)
{
    monitor_lock(s->lock);
    s->pausers++;
    while (s->paused || s->awaited != NOBODY)
        monitor_wait(s->lock, -1);
    s->awaited = sequence;
    monitor_wake_all(s->lock);
    while (s->awaited != NOBODY)
        monitor_wait(s->lock, -1);
    s->pausers--;
    monitor_unlock(s->lock);
}

void scheduler_resume(scheduler *s)
{
    monitor_lock(s->lock);
    s->paused = false;
    if (s->unfinished || s->pausers || s->untidy) /* else the engine's thread would wake for nothing at each token */
        monitor_wake_all(s->lock);
    monitor_unlock(s->lock);
}
