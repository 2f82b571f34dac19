#include "draft/costs.h"

#include <math.h>

enum {
    FIRST_DEPTH = 512, /* the groups end where a GPU records new graphs */
    DEPTH_GROWTH = 4,
    WIDTH_GROWTH = 4, /* a step is at most so many times as wide as any that has been timed */
    FIRST_TIMINGS = 2,
    STEPS_BETWEEN_CHECKS = 36, /* at first; then so many more each time */
    MOST_CHECKS = 8,
    CHECK_STEPS = 2,
    NOISE_WEIGHT = 32,
    MISSES_WEIGHT = 8,
    DRAFT_WEIGHT = 24,
};

/* What is taken before any timing, and its standard deviation. A row adds from 0.02 of a step on a GPU to nearly 1 on a
 * slow CPU. An expert is some 1/300 of what a step reads, and a miss reads it about ten times as slowly. */
static const double ROW = 0.1, ROW_DOUBT = 0.2, BEND_DOUBT = 0.12, PRICE = 0.03, PRICE_DOUBT = 0.04;
static const double SHARING = 0.15, MOST_SHARING = 0.7, SHARING_GAIN = 0.015;
static const double DRAFT_ROW = 0.05; /* of the drafter's short run */
static const estimate FIRST_NOISE = {0.15f, 4};

/* The rest suit the machines of tests/draft/test_tuner.c. */
static const double AGING = 1e-4;                  /* the part of the first doubt that each step brings back */
static const double NEW_USE = 0.05;                /* and a new depth or process */
static const double LEVEL_DRIFT = 0.3;             /* in a step, as a part of the noise */
static const double HOPE = 1, MOST_SURPRISE = 1.5; /* in standard deviations */
static const double CHECK_DISCOUNT = 0.8, TELLING_SURPRISE = 2.5;
static const double LEAST_NOISE = 0.01, LEAST_ROW = 0.005, LEAST_WIDTH = 0.5;
static const double DRAFT_DOUBT = 0.1, MOST_DRAFT_SURPRISE = 0.25;

static const cost_curve *curve_in_use(const costs *c)
{
    return &c->curves[c->reply_group][c->depth_group];
}

static void add_doubt(cost_curve *curve, double part)
{
    for (int i = 1; i < MAX_VERIFIED_ROWS; i++)
        for (int j = 1; j < MAX_VERIFIED_ROWS; j++)
            curve->covariance[1 + i][1 + j] +=
                part * (ROW_DOUBT * ROW_DOUBT * i * j + BEND_DOUBT * BEND_DOUBT * MIN(i, j));
    curve->covariance[COST_PRICE][COST_PRICE] += part * PRICE_DOUBT * PRICE_DOUBT;
}

/* A depth that is new starts from the nearest shallower one. */
static void start_curve(cost_curve *depths, int group)
{
    cost_curve *curve = &depths[group];
    while (group && depths[group].widest == 0)
        group--;
    if (depths[group].widest > 0) {
        *curve = depths[group];
        return;
    }
    *curve = (cost_curve){.terms[COST_PRICE] = PRICE, .widest = 1};
    for (int rows = 1; rows <= MAX_VERIFIED_ROWS; rows++)
        curve->terms[rows] = 1 + ROW * (rows - 1);
    add_doubt(curve, 1);
}

int costs_begin(costs *c, int replies, int depth)
{
    if (!c->replies) {
        c->noise = FIRST_NOISE;
        c->sharing = SHARING;
    }
    int depth_group = 0, reply_group = replies <= 2 ? replies - 1 : replies <= 4 ? 2 : 3;
    for (int most = FIRST_DEPTH; depth > most && depth_group < DEPTH_GROUPS - 1; most *= DEPTH_GROWTH)
        depth_group++;
    if (reply_group != c->reply_group || depth_group != c->depth_group)
        c->timings = 0;
    c->reply_group = reply_group;
    c->depth_group = depth_group;
    c->replies = replies;
    if (curve_in_use(c)->widest == 0)
        start_curve(c->curves[reply_group], depth_group);
    if (!c->used_widths[reply_group][depth_group])
        add_doubt(&c->curves[reply_group][depth_group], NEW_USE);
    if (c->timings < FIRST_TIMINGS)
        return replies;
    return (int)fmin(WIDTH_GROWTH * fmax(curve_in_use(c)->widest, replies), MAX_VERIFIED_ROWS);
}

/* ---- Forecasts ---- */

typedef struct forecast {
    double cost;              /* without the level */
    double variance;          /* of its logarithm, with the level */
    double moves[COST_TERMS]; /* the covariance of that with each term */
} forecast;

static forecast foresee(const cost_curve *curve, int rows, double misses)
{
    forecast f = {curve->terms[rows] + curve->terms[COST_PRICE] * misses};
    double by_width = 1 / f.cost, by_price = misses / f.cost;
    for (int i = 0; i < COST_TERMS; i++)
        f.moves[i] = curve->covariance[COST_LEVEL][i] + by_width * curve->covariance[rows][i] +
                     by_price * curve->covariance[COST_PRICE][i];
    f.variance = fmax(f.moves[COST_LEVEL] + by_width * f.moves[rows] + by_price * f.moves[COST_PRICE], 0);
    return f;
}

static double likely_misses(const costs *c, int rows)
{
    return c->misses.mean > 0 ? c->misses.mean * pow(rows, 1 - c->sharing) : 0;
}

static double plain_cost(const costs *c)
{
    return curve_in_use(c)->terms[c->replies] + curve_in_use(c)->terms[COST_PRICE] * likely_misses(c, c->replies);
}

static int steps_to_check(const costs *c)
{
    return STEPS_BETWEEN_CHECKS * (1 + c->checks);
}

/* An accident can make a width seem dear, which then is never run again. So now and then those out of use seem cheap,
 * for a step or two. */
static bool is_due_for_check(const costs *c, int rows)
{
    return c->recent_steps >= steps_to_check(c) && !(c->recent_widths >> rows & 1);
}

static double hopeful_step(const costs *c, int rows)
{
    forecast f = foresee(curve_in_use(c), rows, likely_misses(c, rows));
    return f.cost * exp(-HOPE * sqrt(f.variance)) * (is_due_for_check(c, rows) ? CHECK_DISCOUNT : 1);
}

double costs_of_step(const costs *c, int rows)
{
    return fmax(hopeful_step(c, rows) / hopeful_step(c, c->replies), 1 + LEAST_ROW * (rows - c->replies));
}

static double hopeful_run(estimate e)
{
    return e.weight > 0 ? exp(e.mean - DRAFT_DOUBT / sqrt(e.weight)) : 0;
}

double costs_of_drafting(const costs *c, int steps, int backlog_rows)
{
    const cost_curve *curve = curve_in_use(c);
    double step = hopeful_run(curve->draft_step);
    double row = curve->draft_row.weight > 0 ? hopeful_run(curve->draft_row) : DRAFT_ROW * step;
    return (steps * step + backlog_rows * row) / plain_cost(c);
}

/* ---- Learning ---- */

static void learn_misses(costs *c, step_timing step)
{
    double likely = likely_misses(c, step.rows), breadth = log(step.rows);
    double excess = (step.misses - likely) / (step.misses + likely + 4) * 2;
    c->sharing = fmin(fmax(c->sharing - SHARING_GAIN * excess * (breadth - c->breadth.mean), 0), MOST_SHARING);
    estimate_add(&c->misses, step.misses / pow(step.rows, 1 - c->sharing), MISSES_WEIGHT);
    estimate_add(&c->breadth, breadth, MISSES_WEIGHT);
}

static void forget_level(cost_curve *curve, double level)
{
    for (int i = 0; i < COST_TERMS; i++)
        curve->covariance[COST_LEVEL][i] = curve->covariance[i][COST_LEVEL] = 0;
    curve->covariance[COST_LEVEL][COST_LEVEL] = 100;
    curve->terms[COST_LEVEL] = level;
}

/* A timing far from the forecast is likely an accident, such as another process: it counts as a noisier one. */
static void learn_time(costs *c, cost_curve *curve, step_timing step)
{
    double noise = fmax(c->noise.mean, LEAST_NOISE);
    add_doubt(curve, AGING);
    curve->covariance[COST_LEVEL][COST_LEVEL] += pow(LEVEL_DRIFT * noise, 2);
    forecast f = foresee(curve, step.rows, step.misses);
    double surprise = step.us / exp(curve->terms[COST_LEVEL]) / f.cost - 1, variance = f.variance + noise * noise;
    double deviations = fabs(surprise) / sqrt(variance);
    variance *= fmax(deviations / MOST_SURPRISE, 1);
    for (int i = 0; i < COST_TERMS; i++) {
        curve->terms[i] += f.moves[i] / variance * surprise;
        for (int j = 0; j < COST_TERMS; j++)
            curve->covariance[i][j] -= f.moves[i] * f.moves[j] / variance;
    }
    for (int rows = 1; rows <= MAX_VERIFIED_ROWS; rows++)
        curve->terms[rows] = fmax(curve->terms[rows], LEAST_WIDTH);
    curve->terms[COST_PRICE] = fmax(curve->terms[COST_PRICE], 0);
    estimate_add(&c->noise, noise * fmin(1.4 * deviations, 3), NOISE_WEIGHT);
}

/* A width's first time in a process is left out: it records a graph, or touches new memory. */
void costs_learn_step(costs *c, step_timing step)
{
    cost_curve *curve = &c->curves[c->reply_group][c->depth_group];
    uint32_t *used = &c->used_widths[c->reply_group][c->depth_group];
    bool is_first = !(*used >> step.rows & 1);
    *used |= 1u << step.rows;
    learn_misses(c, step);
    if (is_first)
        return;
    step.us = fmax(step.us, 1);
    double level = log(step.us / foresee(curve, step.rows, step.misses).cost);
    if (!c->timings || (c->timings < FIRST_TIMINGS && level < curve->terms[COST_LEVEL]))
        forget_level(curve, level);
    c->timings = MIN(c->timings + 1, FIRST_TIMINGS);
    curve->widest = fmax(curve->widest, step.rows);
    bool is_check = is_due_for_check(c, step.rows);
    if (is_check && curve->terms[COST_LEVEL] - level > TELLING_SURPRISE * c->noise.mean) {
        add_doubt(curve, NEW_USE); /* no accident makes a step quicker */
        c->checks = 0;
    }
    if (is_check || ++c->recent_steps == steps_to_check(c) + CHECK_STEPS) {
        c->recent_widths = 0;
        c->recent_steps = 0;
        c->checks = MIN(c->checks + 1, MOST_CHECKS);
    }
    c->recent_widths |= 1u << step.rows;
    learn_time(c, curve, step);
}

/* Accidents only ever add time, so a quicker run counts in full. */
double costs_learn_drafting(costs *c, int rows, double us)
{
    cost_curve *curve = &c->curves[c->reply_group][c->depth_group];
    double observed = log(fmax(us, 1)) - curve->terms[COST_LEVEL];
    bool is_long = rows > MAX_VERIFIED_ROWS;
    estimate *e = is_long ? &curve->draft_row : &curve->draft_step;
    double each = observed - (is_long ? log(rows) : 0);
    if (e->weight > 0 && e->weight < FIRST_TIMINGS)
        e->mean = (float)fmin(e->mean, each);
    estimate_add(e, e->weight > 0 ? fmin(each, e->mean + MOST_DRAFT_SURPRISE) : each, DRAFT_WEIGHT);
    return exp(observed) / plain_cost(c);
}
