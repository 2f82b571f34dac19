#include "draft/costs.h"

#include <math.h>

enum {
    FIRST_DEPTH = 512, /* the groups end where a GPU records new graphs */
    DEPTH_GROWTH = 4,
    FRESH_STEPS = 3, /* after this many of one width, the level no longer tells of the others */
    MOST_WEIGHT = 24,
};

static const double DOUBT = 0.1;      /* of a logarithm that rests on one timing */
static const double LEAST_ROW = 0.01; /* no row is taken to be cheaper than this part of a step */
static const double LEVEL_GAIN = 0.3; /* of each timing */
static const double MOST_SURPRISE = 0.25;
static const float FADING = 0.9973f;    /* a weight halves in 256 rounds, so every width is tried again in time */
static const float LONE_WEIGHT = 0.01f; /* of a first timing: so little that a second follows */
static const float FADED_WEIGHT = 0.002f, YOUNG_WEIGHT = 2;

static const cost_curve *curve_in_use(const costs *c)
{
    return &c->curves[c->reply_group][c->depth_group];
}

/* A depth that is new starts from the one before it. */
static void inherit(cost_curve *curve, const cost_curve *shallower)
{
    *curve = *shallower;
    for (estimate *e = curve->rows; e < curve->rows + COUNT_OF(curve->rows); e++)
        e->weight = MIN(e->weight, YOUNG_WEIGHT);
}

bool costs_begin(costs *c, int replies, int depth)
{
    int depth_group = 0;
    for (int most = FIRST_DEPTH; depth > most && depth_group < DEPTH_GROUPS - 1; most *= DEPTH_GROWTH)
        depth_group++;
    if (replies != c->replies || depth_group != c->depth_group) {
        c->reply_group = replies <= 2 ? replies - 1 : replies <= 4 ? 2 : 3;
        c->depth_group = depth_group;
        c->replies = replies;
        c->has_level = false;
        c->last_rows = 0;
        cost_curve *curve = &c->curves[c->reply_group][depth_group];
        if (depth_group && curve->rows[replies].weight == 0 && curve[-1].rows[replies].weight > 0)
            inherit(curve, curve - 1);
    }
    return c->has_level && (c->last_rows != replies || c->streak >= FRESH_STEPS ||
                            curve_in_use(c)->rows[replies].weight >= YOUNG_WEIGHT);
}

static double hopeful(estimate e)
{
    return exp(e.mean - DOUBT / sqrt(e.weight));
}

/* An unknown width lies on the line between its known neighbours, or else costs little more than the narrower. */
double costs_of_step(const costs *c, int rows)
{
    const estimate *known = curve_in_use(c)->rows;
    int below = rows, above = rows;
    while (known[below].weight == 0)
        below--;
    while (above <= MAX_VERIFIED_ROWS && known[above].weight == 0)
        above++;
    double plain = hopeful(known[c->replies]), cost = hopeful(known[below]);
    if (above > MAX_VERIFIED_ROWS)
        cost += 3 * LEAST_ROW * plain * (rows - below);
    else if (above > below)
        cost = (cost + (hopeful(known[above]) - cost) * (rows - below) / (above - below)) * exp(-2 * DOUBT);
    return fmax(cost / plain, 1 + LEAST_ROW * (rows - c->replies));
}

double costs_of_drafting(const costs *c, int steps, int backlog_rows)
{
    const cost_curve *curve = curve_in_use(c);
    return (curve->draft_step.weight > 0 ? steps * hopeful(curve->draft_step) : 0) +
           (curve->draft_row.weight > 0 ? backlog_rows * hopeful(curve->draft_row) : 0);
}

/* Accidents only ever add time: the quickest of the first timings counts, and later ones count within bounds.
 * Returns the part of the surprise that is left. */
static double absorb(estimate *e, double observed)
{
    double before = e->mean, surprise = observed - before;
    if (e->weight == 0) {
        *e = (estimate){(float)observed, LONE_WEIGHT};
        return 0;
    }
    if (e->weight <= LONE_WEIGHT || (e->weight < YOUNG_WEIGHT && surprise < 0)) {
        *e = (estimate){(float)fmin(observed, before), e->weight + 1};
        return 0;
    }
    surprise = fmin(fmax(surprise, -2 * MOST_SURPRISE), MOST_SURPRISE);
    estimate_add(e, before + surprise, MOST_WEIGHT);
    return surprise - (e->mean - before);
}

/* A width's first step in a process is left out: it records a graph, or touches new memory. */
void costs_learn_step(costs *c, int rows, double us)
{
    cost_curve *curve = &c->curves[c->reply_group][c->depth_group];
    uint32_t *used = &c->used_widths[c->reply_group][c->depth_group];
    bool is_first = !(*used >> rows & 1);
    *used |= 1u << rows;
    if (is_first || (!c->has_level && rows != c->replies))
        return;
    estimate *e = &curve->rows[rows];
    double observed = log(fmax(us, 1));
    if (!c->has_level)
        c->level = observed - e->mean;
    c->has_level = true;
    c->streak = rows == c->last_rows ? MIN(c->streak + 1, FRESH_STEPS + 1) : 1;
    c->last_rows = rows;
    if (c->streak <= FRESH_STEPS)
        c->level += LEVEL_GAIN * absorb(e, observed - c->level);
    else
        c->level += LEVEL_GAIN * fmin(observed - c->level - e->mean, MOST_SURPRISE);
    for (estimate *other = curve->rows; other < curve->rows + COUNT_OF(curve->rows); other++)
        if (other != e && other->weight > FADED_WEIGHT)
            other->weight *= FADING;
}

double costs_learn_drafting(costs *c, int rows, double us)
{
    cost_curve *curve = &c->curves[c->reply_group][c->depth_group];
    double observed = log(fmax(us, 1)) - c->level - curve->rows[c->replies].mean;
    bool is_long = rows > MAX_VERIFIED_ROWS;
    estimate *e = is_long ? &curve->draft_row : &curve->draft_step;
    absorb(e, observed - (is_long ? log(rows) : 0));
    return exp(observed);
}
