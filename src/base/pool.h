/* Threads that share out numbered tasks. One thread at a time may call a pool, and it works too.
 *
 * A job ends when its tasks are done, not when every thread has shown up, so a thread that is asleep or has lost its
 * core delays nobody unless it holds a task. Idle threads spin briefly, then give way, then sleep. */
#pragma once

#include "base/error.h"

enum { POOL_MAX_THREADS = 1024 };

typedef struct pool pool;

/* `worker` is below the pool's thread count, and no two tasks that run at once have the same one. */
typedef void pool_task(void *context, int task, int worker);

/* `threads` counts the caller, and is from 1 to POOL_MAX_THREADS. */
pool *pool_open(int threads, error *err);
void pool_close(pool *p);

/* Runs tasks [0, count) on about `threads` of the threads, and returns when all are done and their writes visible.
 * Threads take runs of neighbouring tasks, which get shorter towards the end. */
void pool_run(pool *p, int threads, int count, pool_task *task, void *context);
