#include "base/pool.h"

#include "base/common.h"
#include "base/thread.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_LINE = 64,
    SPINS = 200,       /* between offers of the core to other threads: a few microseconds */
    PATIENCE_US = 500, /* before sleeping: longer than the gaps within a token, and between two */
};

typedef struct worker {
    pool *owner;
    int index;
    thread *handle;
} worker;

struct pool {
    /* Whoever lowers `unclaimed` owns those tasks. The job cannot end before they are done, so only then is it safe
     * to read the job's description. */
    alignas(CACHE_LINE) atomic_int unclaimed;
    atomic_int invited; /* workers from this index on stay out */
    atomic_bool closing;
    int count;
    pool_task *task;
    void *context;

    alignas(CACHE_LINE) atomic_int unfinished;

    alignas(CACHE_LINE) atomic_int sleepers; /* invited workers waiting on `work` */
    atomic_bool caller_sleeps;
    monitor *work, *invitation, *done;
    int threads;
    worker *workers;
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wake(monitor *m)
{
    monitor_lock(m);
    monitor_wake_all(m);
    monitor_unlock(m);
}

static bool is_called(pool *p)
{
    return atomic_load(&p->unclaimed) > 0 || atomic_load(&p->closing);
}

static bool is_finished(pool *p)
{
    return atomic_load(&p->unfinished) == 0;
}

/* False if it is time to sleep. */
static bool spin_until(pool *p, bool (*ready)(pool *))
{
    for (int64_t deadline_us = 0;;) {
        for (int i = 0; i < SPINS; i++) {
            if (ready(p))
                return true;
            relax();
        }
        int64_t now_us = clock_us();
        if (!deadline_us)
            deadline_us = now_us + PATIENCE_US;
        if (now_us >= deadline_us)
            return false;
        sched_yield();
    }
}

static void take_tasks(pool *p, int index)
{
    int left = atomic_load(&p->unclaimed);
    while (left > 0) {
        int invited = atomic_load(&p->invited);
        if (index >= invited)
            return;
        int share = DIVIDE_UP(left, 2 * invited);
        if (!atomic_compare_exchange_weak(&p->unclaimed, &left, left - share))
            continue;
        int first = p->count - left;
        for (int i = 0; i < share; i++)
            p->task(p->context, first + i, index);
        if (atomic_fetch_sub(&p->unfinished, share) == share && atomic_load(&p->caller_sleeps))
            wake(p->done);
        left = atomic_load(&p->unclaimed);
    }
}

static void sleep_until_invited(pool *p, int index)
{
    monitor_lock(p->invitation);
    while (index >= atomic_load(&p->invited) && !atomic_load(&p->closing))
        monitor_wait(p->invitation, -1);
    monitor_unlock(p->invitation);
}

/* May return early. The waker clears the count, so that a worker that is slow to get a core is woken only once. */
static void sleep_until_called(pool *p)
{
    monitor_lock(p->work);
    atomic_fetch_add(&p->sleepers, 1);
    if (!is_called(p))
        monitor_wait(p->work, -1);
    monitor_unlock(p->work);
}

static void work(void *context)
{
    const worker *self = context;
    pool *p = self->owner;
    while (!atomic_load(&p->closing)) {
        if (self->index >= atomic_load(&p->invited))
            sleep_until_invited(p, self->index);
        else if (spin_until(p, is_called))
            take_tasks(p, self->index);
        else
            sleep_until_called(p);
    }
}

static void sleep_until_finished(pool *p)
{
    monitor_lock(p->done);
    atomic_store(&p->caller_sleeps, true);
    while (!is_finished(p))
        monitor_wait(p->done, -1);
    atomic_store(&p->caller_sleeps, false);
    monitor_unlock(p->done);
}

void pool_run(pool *p, int threads, int count, pool_task *task, void *context)
{
    threads = MIN(threads, p->threads);
    if (threads <= 1 || count <= 1) {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    p->count = count;
    p->task = task;
    p->context = context;
    if (atomic_exchange(&p->invited, threads) < threads)
        wake(p->invitation);
    atomic_store(&p->unfinished, count);
    atomic_store(&p->unclaimed, count);
    if (atomic_load(&p->sleepers) && atomic_exchange(&p->sleepers, 0))
        wake(p->work);
    take_tasks(p, 0);
    if (!spin_until(p, is_finished))
        sleep_until_finished(p);
}

static bool start_workers(pool *p, int threads, error *err)
{
    p->work = monitor_open(err);
    p->invitation = monitor_open(err);
    p->done = monitor_open(err);
    p->workers = calloc((size_t)threads, sizeof *p->workers);
    if (!p->work || !p->invitation || !p->done || !p->workers)
        return FAIL_NO_MEMORY(err);
    for (p->threads = 1; p->threads < threads; p->threads++) {
        worker *w = &p->workers[p->threads];
        *w = (worker){.owner = p, .index = p->threads};
        w->handle = thread_start(work, w, err);
        if (!w->handle)
            return false;
    }
    return true;
}

pool *pool_open(int threads, error *err)
{
    if (threads < 1 || threads > POOL_MAX_THREADS) {
        error_set(err, HEARTH_INVALID, "cannot use %d threads: choose from 1 to %d", threads, POOL_MAX_THREADS);
        return NULL;
    }
    pool *p = aligned_alloc(alignof(pool), sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memset(p, 0, sizeof *p);
    if (!start_workers(p, threads, err)) {
        pool_close(p);
        return NULL;
    }
    return p;
}

void pool_close(pool *p)
{
    if (!p)
        return;
    atomic_store(&p->closing, true);
    if (p->threads > 1) {
        wake(p->work);
        wake(p->invitation);
    }
    for (int i = 1; i < p->threads; i++)
        thread_join(p->workers[i].handle);
    monitor_close(p->work);
    monitor_close(p->invitation);
    monitor_close(p->done);
    free(p->workers);
    free(p);
}
