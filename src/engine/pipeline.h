/* Rank 0's end of a model in several lanes: sends runs and copies through them, several at a time, and takes back what
 * comes of them. One thread at a time.
 *
 * A failed run leaves caches that later runs would build on. So these fail too, until the caller has been told of the
 * failure and no run is under way. */
#pragma once

#include "engine/lanes.h"

typedef struct pipeline pipeline;
typedef struct trip trip; /* of one packet */

/* Borrows all. `ranks` may be NULL. */
pipeline *pipeline_open(const placement *where, const memory_stage *compiled, cluster *ranks, error *err);
void pipeline_close(pipeline *p); /* after each trip's release */

typedef enum run_manner {
    RUN_AWAITED, /* before anything else is sent; so the caller's thread may as well work on it */
    RUN_LAGGING, /* it has no results */
    RUN_KEPT,    /* `keeps_logits`, as in packet.h */
} run_manner;

/* Neither borrows the batch. NULL if memory is short. */
trip *pipeline_run(pipeline *p, const batch *work, run_manner manner, error *err);
trip *pipeline_read(pipeline *p, int index, bool was_kept, error *err);

/* May be repeated. The results last until the release; those of a read are its first output. With `step_us`, that gets
 * the sums of a run that had some. */
bool pipeline_wait(pipeline *p, trip *t, results *out, double *step_us, error *err);

/* Need not wait. Accepts NULL. */
void trip_release(trip *t);

/* Waits until at most that many runs are under way; with 0, until nothing is. */
void pipeline_drain(pipeline *p, int most_runs);

/* True if the caller may as well call the stages itself, which saves the handing over: they are all of this rank, no
 * run is under way, and none has failed. They are idle then. */
bool pipeline_steps_aside(pipeline *p);

const courier *pipeline_courier(const pipeline *p);
