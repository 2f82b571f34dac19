/* Steps the running tasks together: a row for each reply, and what room is left for prompts. A step without a prompt
 * verifies drafts: a reply takes the logits of one row after another, for as long as it chooses what was drafted.
 * For the engine's thread.
 *
 * A model in several lanes has several steps in flight: a prompt's chunks follow one another, and replies and
 * short prompts form a group for each lane. Only a step that is alone has drafts. */
#pragma once

#include "engine/drafting.h"
#include "engine/encoder.h"

typedef struct stepper stepper;

/* What the scheduler and its stepper work on. All is borrowed. */
typedef struct workplace {
    runner *steps;
    memory *conversations;
    const program_limits *limits;
    int vocabulary, context, adapter_count;
    bool has_checkpoints;  /* the model is recurrent or has windows */
    drafting *drafts;      /* or NULL */
    bool has_costly_steps; /* as in a memory_setup */
    encoder *images;       /* or NULL */
    int step_cost_rows;    /* a step of a prompt takes as long as its rows and this many more would */
} workplace;

/* A task has come to its end. It is still attached, and `why` is read if it failed. */
typedef void task_ended(void *context, task *t, hearth_finish finish, const error *why);

stepper *stepper_open(const workplace *place, task_ended *ended, void *context, error *err);
void stepper_close(stepper *s);

/* Whether two tasks can share a step. */
bool stepper_can_join(const stepper *s, const task *a, const task *b);

/* Gives a task the best sequence, or the one that its job names, which is free. */
void stepper_attach(stepper *s, task *t);

/* As memory_detach. It may run a step. */
void stepper_detach(stepper *s, task *t, bool keep);

/* Ends one step of at least one task, and may start others. The callback may change the array. */
void stepper_run(stepper *s, task *const *running, int count);
