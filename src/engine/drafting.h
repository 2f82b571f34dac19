/* Gives the stepper drafts for its replies, and learns from what becomes of them. For the engine's thread. */
#pragma once

#include "engine/draft_block.h"
#include "engine/draft_model.h"

typedef struct drafting drafting;

typedef struct drafting_setup {
    tuner_settings lengths;
    bool uses_ngrams;
    draft_model *model;         /* borrowed, or NULL */
    draft_block block;          /* only without a model */
    float least_probability;    /* as in a draft_chooser */
    expert_tiers *const *tiers; /* borrowed: MAX_STAGES of them, NULL for a stage without */
    int vocabulary, context, sequences;
    int rows;            /* the most in a step with drafts */
    const char *store;   /* borrowed, or NULL */
    bool store_is_named; /* by the user, so it may be some other file */
    fingerprint subject; /* of the store */
} drafting_setup;

drafting *drafting_open(const drafting_setup *setup, error *err);
void drafting_close(drafting *d);

/* For a step in which each task has only its last token to run. Returns an offer for each, valid until the next call;
 * or NULL if the step has no room. The offers take at most `spare_pages` more than their tasks are charged. */
const offer *drafting_propose(drafting *d, task *const *tasks, int count, int spare_pages);

/* How long the step with those offers took. */
void drafting_time(drafting *d, int rows, double us);

/* After each job_take that lets the reply go on. It was for that `position` of the offer, which may be NULL. */
void drafting_follow(drafting *d, const job *j, const offer *o, int position);

/* After a task's last job_take of a step, as draft_model_settle. */
void drafting_settle(drafting *d, const task *t, int unchanged);

/* The sequence's task has left it. */
void drafting_release(drafting *d, int sequence);
