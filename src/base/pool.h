/* Threads that share out numbered tasks. One thread at a time may call a pool, and it works too.
 *
 * A job ends when its tasks are done, not when every thread has shown up, so a thread that is asleep or has lost its
 * core delays nobody unless it holds a task. Idle threads spin briefly, then give way, then sleep. */
#pragma once

#include "base/common.h"
#include "base/error.h"

enum { POOL_MAX_THREADS = 1024 };

typedef struct pool pool;

/* `worker` is below the pool's thread count, and no two tasks that run at once have the same one. */
typedef void pool_task(void *context, int task, int worker);

/* `threads` counts the caller, and is from 1 to POOL_MAX_THREADS. */
pool *pool_open(int threads, error *err);
void pool_close(pool *p);

/* Runs tasks [0, count) on about `threads` of the threads, and returns when all are done and their writes visible.
 * Each thread works through an equal share of neighbouring tasks, and then takes from the ends of the others' shares.
 */
void pool_run(pool *p, int threads, int count, pool_task *task, void *context);

/* Idle threads spin for at least this long before they sleep, where the next job is known to come late. */
void pool_be_patient(pool *p, int us);

/* Where a worker's share begins. */
static inline int pool_first_task(int threads, int count, int worker)
{
    return (int)DIVIDE_UP((int64_t)count * worker, threads);
}

/* So many bytes from each start that is not NULL. They need not stay valid. */
typedef struct pool_reading {
    const void *starts[2];
    size_t bytes;
} pool_reading;

/* What a worker will read first in a later job. It is called during pool_run, on that worker's thread. */
typedef pool_reading pool_forecast(const void *context, int worker);

/* From now on, a thread that waits after a job draws that memory into its cache. NULL ends this. */
void pool_foresee(pool *p, pool_forecast *forecast, const void *context);
