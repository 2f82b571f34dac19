/* Decides in each round who drafts and how many tokens are verified, for the least time per token. A round is one step
 * of the model over one or more replies, with the drafting before it. Reads no clock. One thread at a time. */
#pragma once

#include "draft/costs.h"
#include "draft/odds.h"

enum { MAX_DRAFT = MAX_VERIFIED_ROWS - 1 };

/* What is drafted for one reply. */
typedef struct offer {
    int room; /* the most tokens that it may have */
    int count;
    int32_t tokens[MAX_DRAFT];
    int match;                    /* of the n-gram that gave them; 0 if the draft model did */
    leaning leaning;              /* of the reply so far */
    float confidences[MAX_DRAFT]; /* the draft model's */
    int backlog;                  /* tokens that the draft model would first have to read */
    int horizon;                  /* tokens of the reply over which that has to pay; at least 1 */
    bool is_growing;              /* the draft model is to add a token */
    int verified;                 /* the outcome: how many of the tokens run */
} offer;

typedef struct draft_run {
    int rows; /* 0 if nothing ran */
    double us;
} draft_run;

typedef struct draft_round {
    offer *offers; /* as the n-grams have filled them */
    int count;     /* below `rows` */
    int rows;      /* the most in the step, up to MAX_VERIFIED_ROWS */
    int depth;     /* of the longest context */

    /* NULL without a draft model. Runs it once: each growing offer gains a token or stops growing. */
    draft_run (*extend)(void *context);
    void *context;
} draft_round;

typedef struct tuner_settings {
    int least, most; /* tokens in a draft; a shorter one is dropped */
    bool is_fixed;   /* every draft is as long as it can be, and nothing is weighed */
} tuner_settings;

typedef struct tuner {
    tuner_settings settings;
    odds odds;
    costs costs;
    float credit;    /* plain steps that may be spent on a draft model that does not seem to pay */
    int idle_rounds; /* since it last ran, up to a few */
} tuner;

void tuner_start(tuner *t, tuner_settings settings);

/* Has the draft model run as far as is worth while, and sets each offer's `verified`. */
void tuner_plan(tuner *t, const draft_round *round);

/* Of the step that was planned last. */
void tuner_learn_step(tuner *t, step_timing step);
