/* route and experts. */
#include "backend/reference/steps.h"

#include <math.h>
#include <string.h>

static void score_logits(route_score kind, double *x, int count)
{
    if (kind != SCORE_SOFTMAX) {
        for (int i = 0; i < count; i++)
            x[i] = kind == SCORE_SIGMOID ? math_sigmoid(x[i]) : sqrt(math_softplus(x[i]));
        return;
    }
    double top = -INFINITY, sum = 0;
    for (int i = 0; i < count; i++)
        top = fmax(top, x[i]);
    for (int i = 0; i < count; i++)
        sum += x[i] = exp(x[i] - top);
    for (int i = 0; i < count; i++)
        x[i] /= sum;
}

/* The first of the largest ratings that is not yet `out`, which it then is. There must be one left. */
static int take_best(const double *ratings, bool *out, int count)
{
    int best = -1;
    for (int i = 0; i < count; i++)
        if (!out[i] && (best < 0 || ratings[i] > ratings[best]))
            best = i;
    out[MAX(best, 0)] = true;
    return MAX(best, 0);
}

static void rule_out_groups(const route_step *route, const double *ratings, bool *out)
{
    int size = route->router->outputs / route->groups;
    double group_ratings[MAX_EXPERTS];
    bool counted[MAX_EXPERTS] = {0}, chosen[MAX_EXPERTS] = {0};
    for (int g = 0, first = 0; g < route->groups; g++, first += size) {
        group_ratings[g] = ratings[first + take_best(ratings + first, counted + first, size)];
        if (route->score == SCORE_SIGMOID)
            group_ratings[g] += ratings[first + take_best(ratings + first, counted + first, size)];
    }
    for (int i = 0; i < route->groups_used; i++)
        take_best(group_ratings, chosen, route->groups);
    for (int g = 0; g < route->groups; g++)
        for (int i = 0; i < size; i++)
            out[g * size + i] = !chosen[g];
}

static void route_row(const route_step *route, int token, double *scores, float *result)
{
    int experts = route->router->outputs;
    for (int e = 0; e < experts; e++)
        scores[e] = route->logit_scale * scores[e] + (route->bias ? weight_number(route->bias, 0, e) : 0);
    score_logits(route->score, scores, experts);

    double ratings[MAX_EXPERTS] = {0};
    bool out[MAX_EXPERTS] = {0};
    for (int e = 0; e < experts; e++)
        ratings[e] = scores[e] + (route->choice_bias ? weight_number(route->choice_bias, 0, e) : 0);
    if (route->groups)
        rule_out_groups(route, ratings, out);

    int ids[MAX_USED];
    double sum = 1e-20;
    for (int i = 0; i < route->used; i++) {
        ids[i] = route->by_token ? (int)weight_number(route->by_token, token, i) : take_best(ratings, out, experts);
        sum += scores[ids[i]];
    }
    for (int i = 0; i < route->used; i++) {
        double share = route->scale * scores[ids[i]] / (route->renormalize ? sum : 1);
        if (route->expert_scale)
            share *= weight_number(route->expert_scale, 0, ids[i]);
        result[i] = (float)ids[i];
        result[route->used + i] = (float)share;
    }
}

bool reference_route(const run_view *run, const step *s)
{
    const route_step *route = &s->route;
    grid x = grid_load(run, route->in);
    grid products = grid_zeros(run, run->rows, route->router->outputs);
    if (!x.data || !products.data)
        return false;
    grid_norm(x, route->norm, x.width);
    if (!grid_multiply(run, route->router, 0, x, products, 0))
        return false;
    for (int r = 0; r < run->rows; r++)
        route_row(route, run->batch->rows[r].token, grid_row(products, r), run_row(run, s->out, r));
    return true;
}

/* E(u) for each row of `u`. */
static grid apply_expert(const run_view *run, const expert_set *set, int id, glu kind, grid u)
{
    grid gate = grid_zeros(run, u.rows, set->gate->outputs);
    grid up = grid_zeros(run, u.rows, set->up->outputs);
    grid down = grid_zeros(run, u.rows, set->down->outputs);
    if (!gate.data || !up.data || !down.data || !grid_multiply(run, set->gate, id, u, gate, 0) ||
        !grid_multiply(run, set->up, id, u, up, 0))
        return (grid){0};
    grid_add_bias(gate, set->gate_bias, id, 0);
    grid_add_bias(up, set->up_bias, id, 0);
    for (int r = 0; r < u.rows; r++)
        for (int i = 0; i < gate.width; i++)
            grid_row(gate, r)[i] = math_glu(kind, grid_row(gate, r)[i], grid_row(up, r)[i]);
    if (!grid_multiply(run, set->down, id, gate, down, 0))
        return (grid){0};
    grid_add_bias(down, set->down_bias, id, 0);
    return down;
}

/* Row r's i-th choice is slot r * used + i. Runs one expert for all the slots that chose it, into those of `routed`.
 */
static bool fill_slots(const run_view *run, const experts_step *e, int id, grid u, grid routed)
{
    int used = e->routes.width / 2, count = 0;
    int *slots = arena_alloc(run->scratch, (size_t)routed.rows, sizeof *slots);
    if (!slots)
        return false;
    for (int slot = 0; slot < routed.rows; slot++)
        if (run_row(run, e->routes, slot / used)[slot % used] == (float)id)
            slots[count++] = slot;
    if (!count)
        return true;

    grid chosen = grid_zeros(run, count, u.width);
    if (!chosen.data)
        return false;
    for (int i = 0; i < count; i++)
        memcpy(grid_row(chosen, i), grid_row(u, slots[i] / used), (size_t)u.width * sizeof(double));
    grid y = apply_expert(run, &e->routed, id, e->glu, chosen);
    for (int i = 0; y.data && i < count; i++)
        memcpy(grid_row(routed, slots[i]), grid_row(y, i), (size_t)y.width * sizeof(double));
    return y.data != NULL;
}

static double shared_weight(const experts_step *e, const double *u)
{
    if (!e->shared_gate)
        return 1;
    double logit = 0;
    for (int i = 0; i < e->in.width; i++)
        logit += weight_number(e->shared_gate, 0, i) * u[i];
    return math_sigmoid(logit);
}

bool reference_experts(const run_view *run, const step *s)
{
    const experts_step *e = &s->experts;
    int used = e->routes.width / 2, width = s->out.width;
    grid u = grid_load(run, e->in);
    grid routed = grid_zeros(run, run->rows * used, width);
    if (!u.data || !routed.data)
        return false;
    grid_norm(u, e->norm, u.width);
    grid shared = e->shared.gate ? apply_expert(run, &e->shared, 0, e->glu, u) : grid_zeros(run, run->rows, width);
    if (!shared.data)
        return false;
    for (int id = 0; id < e->routed.gate->matrices; id++) {
        arena scratch = {0};
        run_view for_expert = *run;
        for_expert.scratch = &scratch;
        bool filled = fill_slots(&for_expert, e, id, u, routed);
        arena_free(&scratch);
        if (!filled)
            return false;
    }

    for (int r = 0; r < run->rows; r++) {
        const float *weights = run_row(run, e->routes, r) + used;
        double shared_share = shared_weight(e, grid_row(u, r));
        float *out = run_row(run, s->out, r);
        for (int i = 0; i < width; i++) {
            double sum = 0;
            for (int choice = 0; choice < used; choice++)
                sum += weights[choice] * grid_row(routed, r * used + choice)[i];
            sum += shared_share * grid_row(shared, r)[i];
            out[i] = (float)(e->scale * sum + (e->add.id ? run_row(run, e->add, r)[i] : 0));
        }
    }
    return true;
}
