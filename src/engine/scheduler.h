/* The engine's thread: gives each request a sequence, and steps all of them together. With none, it writes
 * conversations to disk and then sleeps, but for heartbeats.
 *
 * 1. The tokens of the running requests always fit the budget of pages. If their replies outgrow it, the youngest
 *    goes back to the head of the queue and resumes later, so the oldest always advances and none fails.
 * 2. Requests start in order, except that one waits aside for its sequence, or for another that is reading its prompt.
 */
#pragma once

#include "engine/residency.h"
#include "engine/stepper.h"

enum { MAX_WAITING = 256 };

typedef struct scheduler scheduler;

scheduler *scheduler_open(const workplace *place, residency gpus, error *err);

/* Cancels what is left. */
void scheduler_close(scheduler *s);

/* Any thread may submit. The job is finished in the end, unless this fails because the queue is full. */
bool scheduler_submit(scheduler *s, job *j, error *err);

/* Waits until no request is left, and keeps new ones from starting: in between, the caller may use the workplace.
 * What it leaves in sequences lasts until the next request. */
void scheduler_pause(scheduler *s);

/* The same, but waits only until one sequence is free. The others stand still, and are not to be touched. */
void scheduler_pause_for(scheduler *s, int sequence);

void scheduler_resume(scheduler *s);
