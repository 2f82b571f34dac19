/* Runs rows through a placed model: builds each batch, keeps the state in step with it, and carries the live values
 * from one stage to the next. On one device it allocates nothing once open. One thread at a time. */
#pragma once

#include "engine/pipeline.h"
#include "model/model.h"

typedef struct runner runner;

enum { RUNS_PER_LANE = 2 }; /* of a prompt: one that a lane computes, and one on its way there */

/* How to fill the input of a plan with adapters. */
typedef struct runner_scaling {
    const scale_column *columns;
    const float *defaults; /* one for each adapter */
} runner_scaling;

/* Compiles the stages. Borrows the placement, the scaling and the ranks, which may be NULL. */
runner *runner_open(const placement *where, runner_scaling scaling, cluster *ranks, progress report, error *err);
void runner_close(runner *r);

/* Between runs the caller may read the state and roll it back. */
sequence_set *runner_state(runner *r);

const memory_stage *runner_stages(const runner *r);
const courier *runner_courier(const runner *r); /* NULL with one lane */
int runner_lanes(const runner *r);

/* Adds a span to the next batch. It is within the limits, and its pages are spare. */
void runner_add(runner *r, const hearth_span *rows);

/* Some of an image's tokens, which are rows of the span that was added last. */
typedef struct given_rows {
    int first, count;        /* in that span */
    const float *embeddings; /* copied at once */
    bool see_ahead;          /* each sees to the last of them */
} given_rows;

/* Only for a plan that takes images. Rows of an image that are not given run as token 0, which serves a draft model. */
void runner_give(runner *r, const given_rows *given);

/* Gives the next batch, and no later one, these scales for the adapters; NULL means the defaults.
 * Borrows them until it has run. */
void runner_use_scales(runner *r, const float *adapter_scales);

/* Runs the batch. `pick` is as in a batch, and `step_us`, unless NULL, has a sum for each step of the whole plan.
 * On failure the batch's sequences are cleared. */
bool runner_run(runner *r, int pick, double *step_us, results *out, error *err);

/* The same for a batch without wanted rows, as hearth_batch's `may_lag`. */
bool runner_run_lagging(runner *r, error *err);

/* With several lanes: starts the batch, and lets the caller go on as if it had run. NULL on failure. Whoever launches
 * runs clears the sequences after a failure, of all that were under way, and releases each trip.
 * Each sequence has one wanted row at most, in all of them together. Its logits are kept until its next one. */
trip *runner_launch(runner *r, int pick, error *err);
bool runner_land(runner *r, trip *launched, results *out, error *err); /* may be repeated */
const float *runner_kept_logits(runner *r, int sequence, error *err);

/* Waits until the devices are idle, so that the caller may use them. */
void runner_drain(runner *r);

/* A batch for the plan's draft steps instead: one row for each of some sequences, all wanted. The rows stay in the
 * state, also after a failure, and the caller rolls them back before any other run. */
void runner_add_draft(runner *r, int sequence, int32_t token);
bool runner_run_drafts(runner *r, int pick, int pick_among, results *out, error *err);

/* All logits of one wanted row of the last run, which had `pick`. Valid until the next such call or run. */
const float *runner_logits(runner *r, int wanted_row, error *err);
