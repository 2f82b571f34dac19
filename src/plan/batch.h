/* The rows of one run, and all else that changes from run to run. */
#pragma once

#include "plan/cache.h"

enum { MAX_PORTS = 8, MAX_PICK = 128, PICK_GRAIN = 256 };

/* One token of work. */
typedef struct row {
    int32_t token;
    int32_t sequence; /* whose caches it uses, below the program's limit */
    int32_t index;    /* its cell in them; it sees cells up to this one. At 0, rings and states start from zero */
    int32_t position; /* for RoPE */

    /* Zeros for text. Only the steps that ask for them take notice. */
    int32_t given;     /* not 0: `embed` takes the row from a value */
    int32_t ahead;     /* it also sees this many later rows of its span. Along a span, index + ahead never falls */
    int32_t shifts[2]; /* added to the position on RoPE's other two axes; the sums are not negative */
} row;

static inline int row_position(const row *r, int axis)
{
    return r->position + (axis ? r->shifts[axis - 1] : 0);
}

/* The rows of one sequence: neighbours in the batch, with rising consecutive indices. One span per sequence.
 *
 * A matrix state cannot be run backwards, so it lags: the last `tentative` rows of a span affect that run's results
 * but are only logged, and the sequence's next span says how many of them to `replay` into the state first. Taking
 * rows back is then a smaller `replay` and a smaller first index. Results do not depend on either number, bit for
 * bit, in runs of up to the backend's `exact_rows`. */
typedef struct span {
    int32_t first, count; /* in the batch's rows */
    int32_t replay;       /* at most the last span's `tentative`; 0 if the first index is 0 */
    int32_t tentative;    /* at most `count` and MAX_TENTATIVE */
} span;

typedef struct batch {
    const row *rows;
    int row_count;     /* at least 1 */
    const span *spans; /* in order, covering every row */
    int span_count;
    const int32_t *wanted; /* the rows that `gather` keeps, rising; may be none */
    int wanted_count;

    /* pages[pool][sequence * table_length + index / PAGE_CELLS] is the page that holds a cell, with the program's
     * table_length. Entries are valid for the cells that a row writes or sees; the others may hold anything. */
    const int32_t *pages[MAX_POOLS];

    /* One for each input of the plan: rows one after another. Only those of this batch's phase are read. One that is
     * only the `given` of embed steps may be NULL if no row is given. */
    const float *inputs[MAX_PORTS];

    /* The batch of the plan's next phase, if it has one. All have the same `pages` and `step_us`, and no `pick`. */
    const struct batch *next;

    bool drafts; /* runs the plan's draft steps in place of the others; they read no inputs */

    /* 0 returns the plan's outputs. Else, up to MAX_PICK and the width of the only output, each of its rows is
     * reduced on the device to that many candidates. */
    int pick;

    /* 0, or with `drafts` and `pick` a multiple of PICK_GRAIN below the output's width: candidates come from that many
     * leading columns, and the last step, a projection by one matrix, may leave the others out. */
    int pick_among;

    double *step_us; /* NULL, or one sum for each step of the plan, to which this run's times are added */
} batch;

/* Candidates come largest first, equal ones by rising id. A NaN counts as largest, so that it is noticed. */
typedef struct candidate {
    int32_t id;
    float logit;
} candidate;

/* Host memory of the program, valid until its next run. */
typedef struct results {
    const float *outputs[MAX_PORTS]; /* without `pick` */
    const candidate *candidates;     /* with it */
} results;
