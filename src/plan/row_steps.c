/* Checks and adds the steps that keep no cache. */
#include "plan/draft.h"

#include <math.h>

static bool check_alike(plan_builder *b, const weight *one, const weight *other)
{
    return check_that(b, quant_is_trellis(one->type) == quant_is_trellis(other->type),
                      "tensors %s and %s must both be EXL3, or neither", one->name, other->name);
}

value plan_embed(plan_builder *b, const embed_step *args)
{
    step s = {.kind = STEP_EMBED, .embed = *args};
    const weight *table = args->table;
    bool valid = draft_begin(b, "embed") && check_weight(b, "the table", table) &&
                 check_no_trellis(b, "a table of embeddings", table) &&
                 check_matrices(b, "the table", table, table->inputs, table->outputs, 1) &&
                 check_scale(b, "the scale", &s.embed.scale) &&
                 (!args->given.id || check_width(b, "the given embedding", args->given, table->inputs));
    return valid ? draft_add_step(b, &s, table->inputs) : (value){0};
}

static bool check_grouped(plan_builder *b, const project_step *p, int64_t *width)
{
    const weight *w = p->w[0];
    bool plain = !p->norm.epsilon && !p->norm.gain && !p->bias[0] && !p->glu && !p->up.id && p->scale == 1 &&
                 !p->soft_cap && !p->add.id;
    for (int i = 1; i < MAX_MATRICES; i++)
        plain &= !p->w[i] && !p->bias[i];
    *width = p->in.width + (int64_t)w->matrices * (w->outputs - w->inputs);
    return check_no_trellis(b, "a matrix for each head", w) &&
           check_that(b, plain && p->in.width % w->matrices == 0 && p->in.width / w->matrices >= w->inputs,
                      "tensor %s has the shape [%d, %d, %d], which does not fit here, on an input of %d values",
                      w->name, w->inputs, w->outputs, w->matrices, p->in.width);
}

static bool check_side_by_side(plan_builder *b, const project_step *p, int64_t *width)
{
    for (int i = 0; i < MAX_MATRICES; i++) {
        const weight *w = p->w[i];
        if (!w) {
            if (!check_that(b, !p->bias[i] && (i + 1 == MAX_MATRICES || !p->w[i + 1]), "matrix %d is missing", i))
                return false;
            continue;
        }
        int outputs = p->glu ? p->w[0]->outputs : w->outputs;
        if (!check_matrices(b, "a matrix", w, p->in.width, outputs, 1) ||
            !check_optional_vector(b, "a bias", p->bias[i], outputs))
            return false;
        *width = p->glu ? outputs : *width + outputs;
    }
    return true;
}

static bool check_finish(plan_builder *b, const project_step *p, int64_t width)
{
    bool has_factors = p->glu ? !p->w[2] && !p->w[1] != !p->up.id : !p->up.id;
    return check_range(b, "the kind of GLU", p->glu, GLU_NONE, GLU_CAPPED) &&
           check_that(b, has_factors, "a GLU, and nothing else, takes either a second matrix or the value `up`") &&
           (!p->glu || !p->w[1] || check_alike(b, p->w[0], p->w[1])) &&
           (!p->up.id || check_width(b, "the GLU's other factor", p->up, width)) &&
           check_that(b, isfinite(p->soft_cap) && p->soft_cap >= 0, "the soft cap is %g, but must be above 0",
                      p->soft_cap) &&
           (!p->add.id || (check_value(b, "the residual", p->add) &&
                           check_that(b, p->add.width == width, "tensor %s gives %lld values, but %d are needed",
                                      p->w[0]->name, (long long)width, p->add.width)));
}

value plan_project(plan_builder *b, const project_step *args)
{
    step s = {.kind = STEP_PROJECT, .project = *args};
    project_step *p = &s.project;
    int64_t width = 0;
    if (!draft_begin(b, "project") || !check_value(b, "the input", p->in) || !check_weight(b, "the matrix", p->w[0]) ||
        !check_scale(b, "the scale", &p->scale))
        return (value){0};
    bool valid = p->w[0]->matrices > 1 ? check_grouped(b, p, &width)
                                       : check_norm(b, p->norm, p->in.width, GAIN_EQUALS) &&
                                             check_side_by_side(b, p, &width) && check_finish(b, p, width);
    return valid ? draft_add_step(b, &s, width) : (value){0};
}

static bool check_product(plan_builder *b, const combine_step *c)
{
    if (!c->multiply)
        return check_that(b, !c->glu, "only a product takes a GLU");
    return check_range(b, "the kind of GLU", c->glu, GLU_NONE, GLU_CAPPED) &&
           check_that(b, c->b.id && !c->a_norm.epsilon && !c->b_norm.epsilon,
                      "a product takes two operands and no norm");
}

value plan_combine(plan_builder *b, const combine_step *args)
{
    step s = {.kind = STEP_COMBINE, .combine = *args};
    combine_step *c = &s.combine;
    if (!c->b.id)
        c->b_norm = (norm){0};
    bool valid = draft_begin(b, "combine") && check_value(b, "the first operand", c->a) &&
                 (!c->b.id || check_width(b, "the second operand", c->b, c->a.width)) &&
                 check_norm(b, c->a_norm, c->a.width, GAIN_DIVIDES) &&
                 check_norm(b, c->b_norm, c->a.width, GAIN_DIVIDES) && check_scale(b, "the scale", &c->scale) &&
                 check_product(b, c);
    return valid ? draft_add_step(b, &s, c->a.width) : (value){0};
}

value plan_adjust(plan_builder *b, const adjust_step *args)
{
    step s = {.kind = STEP_ADJUST, .adjust = *args};
    const adjust_step *a = args;
    bool valid =
        draft_begin(b, "adjust") && check_value(b, "the input", a->in) &&
        check_that(b, isfinite(a->epsilon) && (a->centred ? a->epsilon > 0 : a->epsilon >= 0),
                   "the epsilon of %s is %g, but must be above 0", a->gain ? a->gain->name : "a norm", a->epsilon) &&
        check_optional_vector(b, "the gain", a->gain, a->in.width) &&
        check_optional_vector(b, "the bias", a->bias, a->in.width) &&
        check_range(b, "the kind of curve", a->curve, CURVE_NONE, CURVE_GELU_ERF) &&
        check_that(b, !a->clamps || a->least <= a->most, "no number is from %g to %g", a->least, a->most) &&
        (!a->add.id || check_width(b, "the residual", a->add, a->in.width));
    if (!a->clamps)
        s.adjust.least = -INFINITY, s.adjust.most = INFINITY;
    return valid ? draft_add_step(b, &s, a->in.width) : (value){0};
}

value plan_pool(plan_builder *b, value in, int rows, bool mean)
{
    step s = {.kind = STEP_GATHER, .gather = {in, rows, mean}};
    bool valid = draft_begin(b, "gather") && check_value(b, "the input", in) &&
                 check_range(b, "the number of rows that are pooled", rows, 1, MAX_POOLED);
    return valid ? draft_add_step(b, &s, (int64_t)in.width * (mean ? 1 : rows)) : (value){0};
}

value plan_gather(plan_builder *b, value in)
{
    step s = {.kind = STEP_GATHER, .gather.in = in};
    return draft_begin(b, "gather") && check_value(b, "the input", in) ? draft_add_step(b, &s, in.width) : (value){0};
}

static bool check_groups(plan_builder *b, route_step *r, int experts)
{
    if (r->groups == 0 || r->groups == 1) {
        r->groups = r->groups_used = 0;
        return true;
    }
    int least_size = r->score == SCORE_SIGMOID ? 2 : 1;
    return check_range(b, "the number of expert groups", r->groups, 1, experts / least_size) &&
           check_that(b, experts % r->groups == 0, "%d experts do not make %d equal groups", experts, r->groups) &&
           check_range(b, "the number of groups used", r->groups_used, DIVIDE_UP(r->used, experts / r->groups),
                       r->groups);
}

static bool check_by_token(plan_builder *b, const route_step *r)
{
    return !r->by_token || (check_floats(b, "the experts of each token", r->by_token, r->used, r->by_token->outputs) &&
                            check_that(b, !r->groups && !r->choice_bias && !plan_is_gathered(b, r->in),
                                       "routing by token takes every row, and no groups or choice bias"));
}

value plan_route(plan_builder *b, const route_step *args)
{
    step s = {.kind = STEP_ROUTE, .route = *args};
    route_step *r = &s.route;
    if (!draft_begin(b, "route") || !check_value(b, "the input", r->in) || !check_weight(b, "the router", r->router))
        return (value){0};
    int experts = r->router->outputs;
    bool valid = check_matrices(b, "the router", r->router, r->in.width, experts, 1) &&
                 check_no_trellis(b, "a router", r->router) &&
                 check_range(b, "the number of experts", experts, 1, MAX_EXPERTS) &&
                 check_range(b, "the number of experts used", r->used, 1, MIN(experts, MAX_USED)) &&
                 check_range(b, "the kind of score", r->score, SCORE_SOFTMAX, SCORE_ROOT_SOFTPLUS) &&
                 check_norm(b, r->norm, r->in.width, GAIN_EQUALS) &&
                 check_optional_vector(b, "the bias", r->bias, experts) &&
                 check_optional_vector(b, "the choice bias", r->choice_bias, experts) &&
                 check_optional_vector(b, "the experts' scale", r->expert_scale, experts) &&
                 check_scale(b, "the logits' scale", &r->logit_scale) && check_scale(b, "the scale", &r->scale) &&
                 check_groups(b, r, experts) && check_by_token(b, r);
    return valid ? draft_add_step(b, &s, 2 * (int64_t)r->used) : (value){0};
}

static bool check_expert_set(plan_builder *b, const expert_set *set, int inputs, int outputs, int experts)
{
    if (!check_weight(b, "an expert's gate", set->gate))
        return false;
    int hidden = set->gate->outputs;
    return check_matrices(b, "an expert's gate", set->gate, inputs, hidden, experts) &&
           check_matrices(b, "an expert's up matrix", set->up, inputs, hidden, experts) &&
           check_matrices(b, "an expert's down matrix", set->down, hidden, outputs, experts) &&
           check_alike(b, set->gate, set->up) && check_alike(b, set->gate, set->down) &&
           (!set->gate_bias || check_floats(b, "a bias", set->gate_bias, hidden, experts)) &&
           (!set->up_bias || check_floats(b, "a bias", set->up_bias, hidden, experts)) &&
           (!set->down_bias || check_floats(b, "a bias", set->down_bias, outputs, experts));
}

static bool check_shared_expert(plan_builder *b, const experts_step *e, int outputs)
{
    const expert_set *set = &e->shared;
    if (!check_that(b, !set->gate_bias && !set->up_bias && !set->down_bias, "a shared expert takes no biases"))
        return false;
    if (!set->gate && !set->up && !set->down && !e->shared_gate)
        return true;
    return check_expert_set(b, set, e->in.width, outputs, 1) &&
           check_optional_vector(b, "the shared expert's gate", e->shared_gate, e->in.width);
}

/* Kernels use the ids as they are, so they must come straight from a route step. Gives its number of experts. */
static bool check_routes(plan_builder *b, value routes, int *experts)
{
    if (!check_value(b, "the routing", routes))
        return false;
    const value_info *info = &b->values[routes.id];
    if (!check_that(b, info->born >= 0 && b->steps[info->born].kind == STEP_ROUTE && routes.width == info->width,
                    "the routing is not the result of a route step"))
        return false;
    *experts = b->steps[info->born].route.router->outputs;
    return true;
}

value plan_experts(plan_builder *b, const experts_step *args)
{
    step s = {.kind = STEP_EXPERTS, .experts = *args};
    experts_step *e = &s.experts;
    int experts = 0;
    if (!draft_begin(b, "experts") || !check_value(b, "the input", e->in) || !check_routes(b, e->routes, &experts) ||
        !check_weight(b, "an expert's down matrix", e->routed.down) ||
        (e->add.id && !check_value(b, "the residual", e->add)))
        return (value){0};
    int outputs = e->add.id ? e->add.width : e->routed.down->outputs;
    bool valid = check_norm(b, e->norm, e->in.width, GAIN_EQUALS) &&
                 check_expert_set(b, &e->routed, e->in.width, outputs, experts) && check_shared_expert(b, e, outputs) &&
                 check_range(b, "the kind of GLU", e->glu, GLU_SILU, GLU_CAPPED) &&
                 check_scale(b, "the scale", &e->scale);
    return valid ? draft_add_step(b, &s, outputs) : (value){0};
}
