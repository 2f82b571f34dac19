/* What a step of each width costs, beside one without drafts: a *plain* step. Only such ratios are kept, and they are
 * learnt where the width changes, so a machine that slows down or a context that grows does not spoil them. */
#pragma once

#include "draft/estimate.h"

enum { MAX_VERIFIED_ROWS = 16, DEPTH_GROUPS = 5, REPLY_GROUPS = 4 };

/* Logarithms of times. A weight of 0 means unknown. */
typedef struct cost_curve {
    estimate rows[MAX_VERIFIED_ROWS + 1]; /* on a common scale */
    estimate draft_step, draft_row;       /* in plain steps: a short run of the draft model, and a row of a long one */
} cost_curve;

/* A zeroed one knows nothing. */
typedef struct costs {
    cost_curve curves[REPLY_GROUPS][DEPTH_GROUPS]; /* the part that is worth storing */
    uint32_t used_widths[REPLY_GROUPS][DEPTH_GROUPS];
    int reply_group, depth_group, replies;
    bool has_level;
    double level; /* what to add to the curve in use, for the logarithm of microseconds */
    int last_rows, streak;
} costs;

/* Comes first in each round. False if nothing can be told until a plain step has been timed. */
bool costs_begin(costs *c, int replies, int depth);

/* In plain steps. Each errs downwards while little is known, so that whatever may pay is tried. */
double costs_of_step(const costs *c, int rows);
double costs_of_drafting(const costs *c, int steps, int backlog_rows);

void costs_learn_step(costs *c, int rows, double us);

/* Returns the time in plain steps. */
double costs_learn_drafting(costs *c, int rows, double us);
