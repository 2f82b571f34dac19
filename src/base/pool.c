#include "base/pool.h"

#include "base/aligned.h"
#include "base/common.h"
#include "base/thread.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

enum {
    CACHE_LINE = 64,
    SPINS = 200,                  /* between offers of the core to other threads: a few microseconds */
    PATIENCE_US = 500,            /* before sleeping: longer than the gaps within a token, and between two */
    OWN_PARTS = 4,                /* a thread claims one in so many of its remaining tasks at once */
    MOST_AHEAD_BYTES = 512 << 10, /* from each start; on 16 Xeon cores 1 to 2 % faster than 128 KiB */
    AHEAD_STEP_BYTES = 512,       /* between looks for work */
};

typedef struct worker {
    /* The tasks of its share that nobody has claimed: the first in the low half, and their end in the high half. The
     * job cannot end before a claimed task is done, so only while holding one is it safe to read its description. */
    alignas(CACHE_LINE) _Atomic uint64_t share;

    alignas(CACHE_LINE) pool *owner;
    int index;
    unsigned last_job;
    thread *handle;
    pool_reading ahead; /* what it asks for while it waits */
    size_t asked_bytes;
} worker;

struct pool {
    alignas(CACHE_LINE) atomic_uint job; /* counts them */
    atomic_int invited;                  /* workers from this index on stay out */
    atomic_bool closing;
    atomic_int patience_us;
    pool_task *task;
    void *context;
    worker *workers;
    pool_forecast *forecast;
    const void *forecast_context;

    alignas(CACHE_LINE) atomic_int unfinished;
    atomic_bool caller_sleeps;

    alignas(CACHE_LINE) atomic_int sleepers; /* invited workers waiting on `work` */
    monitor *work, *invitation, *done;
    int threads;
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

static bool is_called(const worker *self)
{
    return atomic_load(&self->owner->job) != self->last_job || atomic_load(&self->owner->closing);
}

static bool is_finished(const worker *self)
{
    return atomic_load(&self->owner->unfinished) == 0;
}

static void pass_time(worker *self)
{
    size_t end = MIN(MIN(self->ahead.bytes, MOST_AHEAD_BYTES), self->asked_bytes + AHEAD_STEP_BYTES);
    if (self->asked_bytes >= end)
        relax();
    for (; self->asked_bytes < end; self->asked_bytes += CACHE_LINE)
        for (size_t i = 0; i < COUNT_OF(self->ahead.starts) && self->ahead.starts[i]; i++)
            __builtin_prefetch((const char *)self->ahead.starts[i] + self->asked_bytes, 0, 2);
}

/* False if it is time to sleep. */
static bool spin_until(worker *self, bool (*ready)(const worker *))
{
    for (int64_t deadline_us = 0;;) {
        for (int i = 0; i < SPINS; i++) {
            if (ready(self))
                return true;
            pass_time(self);
        }
        int64_t now_us = clock_us();
        if (!deadline_us)
            deadline_us = now_us + MAX(atomic_load(&self->owner->patience_us), PATIENCE_US);
        if (now_us >= deadline_us)
            return false;
        thread_give_way();
    }
}

static uint64_t pack_share(int first, int end)
{
    return (uint64_t)end << 32 | (uint32_t)first;
}

/* Claims and runs one in `parts` of what is left of a share: its first tasks if it is the worker's own, else its last.
 * Returns their number. */
static int run_part(const worker *self, worker *from, int parts)
{
    uint64_t share = atomic_load(&from->share), rest;
    int first, count;
    do {
        int begin = (int)(uint32_t)share, end = (int)(share >> 32);
        if (begin == end)
            return 0;
        count = 1 + (end - begin - 1) / parts;
        first = from == self ? begin : end - count;
        rest = from == self ? pack_share(begin + count, end) : pack_share(begin, first);
    } while (!atomic_compare_exchange_weak(&from->share, &share, rest));
    const pool *p = self->owner;
    for (int i = 0; i < count; i++)
        p->task(p->context, first + i, self->index);
    return count;
}

static void look_ahead(worker *self)
{
    const pool *p = self->owner;
    pool_reading next = {0};
    if (p->forecast)
        next = p->forecast(p->forecast_context, self->index);
    if (next.starts[0] != self->ahead.starts[0])
        self->asked_bytes = 0;
    self->ahead = next;
}

static void take_tasks(worker *self)
{
    pool *p = self->owner;
    self->last_job = atomic_load(&p->job);
    int invited = atomic_load(&p->invited);
    for (int i = 0; self->index < invited && i < invited; i++) {
        int done = 0;
        worker *from = &p->workers[self->index + i - (self->index + i < invited ? 0 : invited)];
        for (int count; (count = run_part(self, from, i ? invited : OWN_PARTS)) > 0;)
            done += count;
        if (done && !i)
            look_ahead(self);
        if (done && atomic_fetch_sub(&p->unfinished, done) == done && atomic_load(&p->caller_sleeps))
            wake(p->done);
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
static void sleep_until_called(const worker *self)
{
    pool *p = self->owner;
    monitor_lock(p->work);
    atomic_fetch_add(&p->sleepers, 1);
    if (!is_called(self))
        monitor_wait(p->work, -1);
    monitor_unlock(p->work);
}

static void work(void *context)
{
    worker *self = context;
    pool *p = self->owner;
    while (!atomic_load(&p->closing)) {
        if (self->index >= atomic_load(&p->invited))
            sleep_until_invited(p, self->index);
        else if (spin_until(self, is_called))
            take_tasks(self);
        else
            sleep_until_called(self);
    }
}

static void sleep_until_finished(pool *p)
{
    monitor_lock(p->done);
    atomic_store(&p->caller_sleeps, true);
    while (!is_finished(p->workers))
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
    p->task = task;
    p->context = context;
    int was_invited = atomic_load(&p->invited);
    atomic_store_explicit(&p->unfinished, count, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        uint64_t share = pack_share(pool_first_task(threads, count, i), pool_first_task(threads, count, i + 1));
        atomic_store_explicit(&p->workers[i].share, share, memory_order_release);
    }
    if (was_invited != threads)
        atomic_store(&p->invited, threads);
    atomic_fetch_add(&p->job, 1);
    if (was_invited < threads)
        wake(p->invitation);
    if (atomic_load(&p->sleepers) && atomic_exchange(&p->sleepers, 0))
        wake(p->work);
    take_tasks(p->workers);
    if (!spin_until(p->workers, is_finished))
        sleep_until_finished(p);
}

void pool_be_patient(pool *p, int us)
{
    atomic_store(&p->patience_us, us);
}

void pool_foresee(pool *p, pool_forecast *forecast, const void *context)
{
    p->forecast = forecast;
    p->forecast_context = context;
}

static bool start_workers(pool *p, int threads, error *err)
{
    p->work = monitor_open(err);
    p->invitation = monitor_open(err);
    p->done = monitor_open(err);
    p->workers = aligned_allocate(alignof(worker), (size_t)threads * sizeof *p->workers);
    if (!p->work || !p->invitation || !p->done || !p->workers)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < threads; i++)
        p->workers[i] = (worker){.owner = p, .index = i};
    for (p->threads = 1; p->threads < threads; p->threads++) {
        worker *w = &p->workers[p->threads];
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
    pool *p = aligned_allocate(alignof(pool), sizeof *p);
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
    aligned_free(p->workers);
    aligned_free(p);
}
