/* What a step of each width costs, beside one without drafts: a *plain* step.
 *
 * A step takes exp(level) * (widths[rows] + price * misses), where a miss is an expert outside its fastest tier. A
 * Kalman filter follows all three. The level may move quickly, so a machine that slows down does not spoil the rest.
 * The widths are taken to lie near a line, so a timing of one tells of the others. */
#pragma once

#include "draft/estimate.h"

enum {
    MAX_VERIFIED_ROWS = 16,
    DEPTH_GROUPS = 5,
    REPLY_GROUPS = 4,

    /* The terms. Those between are the widths. */
    COST_LEVEL = 0,
    COST_PRICE = MAX_VERIFIED_ROWS + 1,
    COST_TERMS,
};

typedef struct cost_curve {
    double terms[COST_TERMS], covariance[COST_TERMS][COST_TERMS];
    double widest;                  /* the most rows that have been timed; 0 if the curve has not been used */
    estimate draft_step, draft_row; /* logarithms, less the level: a drafter's short run, and a row of a long one */
} cost_curve;

typedef struct step_timing {
    int rows, misses;
    double us;
} step_timing;

/* A zeroed one knows nothing. */
typedef struct costs {
    cost_curve curves[REPLY_GROUPS][DEPTH_GROUPS]; /* the part that is worth storing */
    uint32_t used_widths[REPLY_GROUPS][DEPTH_GROUPS];
    int reply_group, depth_group, replies;
    int timings;            /* since the curve came into use, up to a few */
    uint32_t recent_widths; /* since the last check of the others */
    int recent_steps, checks;
    estimate noise;   /* the usual size of a timing's error, as a part of it */
    estimate misses;  /* of late, for one row */
    estimate breadth; /* the logarithm of the rows of those steps */
    double sharing;   /* rows share experts: a step has misses * rows ^ (1 - sharing) */
} costs;

/* Comes first in each round. Returns the most rows that the step should have, as little is known of wider ones. */
int costs_begin(costs *c, int replies, int depth);

/* In plain steps. Each errs downwards while little is known, so that whatever may pay is tried. */
double costs_of_step(const costs *c, int rows);
double costs_of_drafting(const costs *c, int steps, int backlog_rows);

void costs_learn_step(costs *c, step_timing step);

/* Returns the time in plain steps. */
double costs_learn_drafting(costs *c, int rows, double us);
