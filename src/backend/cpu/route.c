/* route: the router's product, then each row's choice. */
#include "backend/cpu/operand.h"

#include <float.h>
#include <math.h>

typedef struct routing {
    const step_run *run;
    operand in;
    patch_grid grid;
    float *logits; /* a line for each row */
} routing;

static routing lay_out(const step_run *run)
{
    const weight *router = run->step->route.router;
    routing job = {run};
    operand_meets(&job.in, router);
    operand_carve(&job.in, run->scratch, (size_t)run->rows);
    job.logits = carve(run->scratch, (size_t)run->rows, (size_t)router->outputs * sizeof(float));
    return job;
}

static void compute_logits(void *context, int task, int worker)
{
    (void)worker;
    const routing *job = context;
    const route_step *route = &job->run->step->route;
    const kernels *k = job->run->kernels;
    patch where = grid_patch(&job->grid, task);
    patch_sums y;
    multiply_patch(job->run, (matrix){route->router, 0, route->router->data}, &job->in, &where, &y);
    for (int i = 0; i < where.rows; i++) {
        float *out = job->logits + (size_t)(where.first_row + i) * (size_t)job->grid.outputs + where.first_output;
        if (route->bias)
            k->add_scaled(out, floats_of(route->bias) + where.first_output, patch_row(&y, i), route->logit_scale,
                          where.outputs);
        else
            k->scale(out, patch_row(&y, i), route->logit_scale, NULL, where.outputs);
    }
}

static void score(const kernels *k, route_score kind, float *scores, const float *logits, int count)
{
    if (kind == SCORE_SIGMOID) {
        for (int i = 0; i < count; i++)
            scores[i] = 1;
        k->gate(scores, logits, count);
        return;
    }
    if (kind == SCORE_ROOT_SOFTPLUS) {
        for (int i = 0; i < count; i++)
            scores[i] = sqrtf(softplus(logits[i]));
        return;
    }
    float peak = -FLT_MAX, total = 0;
    for (int i = 0; i < count; i++) {
        scores[i] = logits[i];
        peak = MAX(peak, logits[i]);
    }
    k->exp(scores, peak, count);
    for (int i = 0; i < count; i++)
        total += scores[i];
    k->scale(scores, scores, 1 / total, NULL, count);
}

/* The places of the `wanted` largest ratings, largest first and equal ones by rising place. No rating is NaN. */
static void find_best(const float *ratings, int count, int *best, int wanted)
{
    for (int i = 0; i < count; i++) {
        int at = MIN(i, wanted);
        for (; at > 0 && ratings[i] > ratings[best[at - 1]]; at--)
            if (at < wanted)
                best[at] = best[at - 1];
        if (at < wanted)
            best[at] = i;
    }
}

static void rule_out_groups(const route_step *route, float *ratings)
{
    int size = route->router->outputs / route->groups, best[MAX_EXPERTS] = {0};
    int counted = MIN(size, route->score == SCORE_SIGMOID ? 2 : 1);
    float group_ratings[MAX_EXPERTS] = {0};
    for (int g = 0, first = 0; g < route->groups; g++, first += size) {
        find_best(ratings + first, size, best, counted);
        for (int i = 0; i < counted; i++)
            group_ratings[g] += ratings[first + best[i]];
    }
    find_best(group_ratings, route->groups, best, route->groups_used);
    bool chosen[MAX_EXPERTS] = {0};
    for (int i = 0; i < route->groups_used; i++)
        chosen[best[i]] = true;
    for (int e = 0; e < route->router->outputs; e++)
        ratings[e] = chosen[e / size] ? ratings[e] : -INFINITY;
}

/* `ratings` comes with the logits. Scores rise with logits, which stay apart where scores round to 0 or 1. */
static void find_experts(const route_step *route, const float *scores, float *ratings, int *ids)
{
    const float *bias = floats_of(route->choice_bias);
    bool by_score = bias || route->groups;
    int count = route->router->outputs;
    for (int e = 0; e < count; e++) {
        float merit = by_score ? scores[e] + (bias ? bias[e] : 0) : ratings[e];
        ratings[e] = merit > -FLT_MAX ? merit : -FLT_MAX;
    }
    if (route->groups)
        rule_out_groups(route, ratings);
    find_best(ratings, count, ids, route->used);
}

static void choose_experts(void *context, int r, int worker)
{
    (void)worker;
    const routing *job = context;
    const route_step *route = &job->run->step->route;
    int count = route->router->outputs, ids[MAX_USED] = {0};
    float scores[MAX_EXPERTS], *logits = job->logits + (size_t)r * (size_t)count;
    score(job->run->kernels, route->score, scores, logits, count);
    if (!route->by_token)
        find_experts(route, scores, logits, ids);
    for (int i = 0; route->by_token && i < route->used; i++)
        ids[i] = (int)((const float *)weight_line(route->by_token, 0, job->run->batch->rows[r].token))[i];

    float total = 1e-20f, *out = value_row(job->run, job->run->step->out, r);
    for (int i = 0; i < route->used; i++)
        total += scores[ids[i]];
    for (int i = 0; i < route->used; i++) {
        float share = route->scale * scores[ids[i]] / (route->renormalize ? total : 1);
        out[i] = (float)ids[i];
        out[route->used + i] = route->expert_scale ? share * floats_of(route->expert_scale)[ids[i]] : share;
    }
}

static void route_rows(const step_run *run)
{
    const route_step *route = &run->step->route;
    routing job = lay_out(run);
    job.grid = grid_for(run, route->router, route->router->outputs, run->rows, 1);
    operand_load(&job.in, run, route->in, route->norm);
    run_tasks(run, job.grid.count, compute_logits, &job);
    run_light_tasks(run, run->rows, 16 * route->router->outputs, choose_experts, &job);
}

static pool_reading reads_first(const step_run *run, int worker)
{
    const weight *router = run->step->route.router;
    patch_grid grid = grid_for(run, router, router->outputs, run->rows, 1);
    int task = pool_first_task(run->threads, grid.count, worker),
        end = pool_first_task(run->threads, grid.count, worker + 1);
    if (task == end)
        return (pool_reading){0};
    return matrix_reading((matrix){router, 0, router->data}, task * grid.width, (end - task) * grid.width);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_route = {route_rows, reserve, .reads_first = reads_first};
