/* The engine's thread: gives each request a sequence, and steps all of them together. It sleeps when there are none.
 *
 * 1. The tokens of the running requests always fit the budget of pages. If their replies outgrow it, the youngest
 *    goes back to the head of the queue and resumes later, so the oldest always advances and none fails.
 * 2. A finished request leaves its tokens in its sequence for the next one, until the pages are needed. */
#pragma once

#include "engine/request.h"
#include "engine/runner.h"

enum { MAX_WAITING = 256 };

typedef struct scheduler scheduler;

/* Borrows the runner and the limits. */
scheduler *scheduler_open(runner *steps, const program_limits *limits, int vocabulary, error *err);

/* Cancels what is left. */
void scheduler_close(scheduler *s);

/* Any thread may submit. The job is finished in the end, unless this fails because the queue is full. */
bool scheduler_submit(scheduler *s, job *j, error *err);

/* Waits until no request is left, and keeps new ones from starting: in between, the caller may use the runner. */
void scheduler_pause(scheduler *s);
void scheduler_resume(scheduler *s);
