#include "experts/mover.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Waking a thread would cost a token more than all the rest of its bookkeeping, so a busy mover looks by itself. */
enum { NAP_US = 200, NAPS_BEFORE_SLEEP = 500 };

struct mover {
    expert_device *device;
    move ring[MOST_MOVES];
    atomic_uint added, ended; /* these only grow */
    unsigned returned;
    atomic_bool asleep, closing;
    monitor *changed;
    thread *worker;
};

static void wake(mover *m)
{
    monitor_lock(m->changed);
    monitor_wake_all(m->changed);
    monitor_unlock(m->changed);
}

static bool is_idle(mover *m)
{
    return atomic_load(&m->added) == atomic_load(&m->ended);
}

/* False when it is time to close. */
static bool await_move(mover *m)
{
    monitor_lock(m->changed);
    if (is_idle(m))
        monitor_wake_all(m->changed); /* for mover_wait */
    for (int naps = 0;; naps++) {
        atomic_store(&m->asleep, naps >= NAPS_BEFORE_SLEEP);
        if (atomic_load(&m->closing) || !is_idle(m))
            break;
        monitor_wait(m->changed, naps >= NAPS_BEFORE_SLEEP ? -1 : NAP_US);
    }
    atomic_store(&m->asleep, false);
    monitor_unlock(m->changed);
    return !atomic_load(&m->closing);
}

static void serve(void *context)
{
    mover *m = context;
    for (bool told = false; await_move(m); atomic_fetch_add(&m->ended, 1)) {
        move *job = &m->ring[atomic_load(&m->ended) % MOST_MOVES];
        error err;
        job->failed = !m->device->copy(m->device, job->layer, job->where, &job->host, job->to_device, &err);
        if (job->failed && !told)
            log_line(LOG_NOTICE, "an expert could not be moved: %s", err.message);
        told |= job->failed;
    }
}

mover *mover_open(expert_device *device, error *err)
{
    mover *m = calloc(1, sizeof *m);
    if (!m) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    m->device = device;
    if ((m->changed = monitor_open(err)) && (m->worker = thread_start(serve, m, err)))
        return m;
    mover_close(m);
    return NULL;
}

void mover_close(mover *m)
{
    if (!m)
        return;
    atomic_store(&m->closing, true);
    if (m->worker)
        wake(m);
    thread_join(m->worker);
    monitor_close(m->changed);
    free(m);
}

void mover_add(mover *m, const move *job)
{
    m->ring[atomic_load(&m->added) % MOST_MOVES] = *job;
    atomic_fetch_add(&m->added, 1);
    if (atomic_load(&m->asleep) && atomic_exchange(&m->asleep, false))
        wake(m);
}

bool mover_finished(mover *m, move *job)
{
    if (m->returned == atomic_load(&m->ended))
        return false;
    *job = m->ring[m->returned++ % MOST_MOVES];
    return true;
}

int mover_pending(const mover *m)
{
    return (int)(atomic_load(&m->added) - m->returned);
}

bool mover_wait(mover *m, int64_t patience_us)
{
    int64_t deadline_us = clock_us() + patience_us;
    monitor_lock(m->changed);
    monitor_wake_all(m->changed);
    for (int64_t left_us; !is_idle(m) && (left_us = deadline_us - clock_us()) > 0;)
        monitor_wait(m->changed, left_us);
    monitor_unlock(m->changed);
    return m->returned != atomic_load(&m->ended);
}
