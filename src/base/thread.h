/* Threads, a lock with its condition, and the clock. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct thread thread;

thread *thread_start(void (*body)(void *context), void *context, error *err);

/* Waits for the body to return and frees the handle. Accepts NULL. */
void thread_join(thread *t);

/* Lets another thread have this core, if one is waiting. For loops that spin. */
void thread_give_way(void);

/* The stack size to name to a library that starts threads, so that they get 8 MiB: templates and JSON recurse, up to
 * their nesting limits. 0 stands for the program's default. */
size_t thread_stack_to_ask(void);

/* A lock, and a way to sleep until what it guards has changed. */
typedef struct monitor monitor;

monitor *monitor_open(error *err);
void monitor_close(monitor *m);
void monitor_lock(monitor *m);
void monitor_unlock(monitor *m);
void monitor_wake_all(monitor *m);
void monitor_wake_one(monitor *m);

/* With the lock held. May return early, so test the condition in a loop. A negative time means no limit. */
void monitor_wait(monitor *m, int64_t timeout_us);

/* Microseconds from an arbitrary start; never runs backwards. */
int64_t clock_us(void);
