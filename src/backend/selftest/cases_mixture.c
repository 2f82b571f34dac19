/* route and experts. */
#include "backend/selftest/trial.h"

typedef struct route_form {
    const char *name;
    int experts, used;
    route_score score;
    bool renormalize, norm, bias, choice_bias, expert_scale, scaled;
    float logit_scale, scale;
    int groups, groups_used;
    quant_type type;
    int inputs;   /* 96 if 0 */
    bool zeros;   /* as inputs, so that all experts tie */
    bool spoiled; /* the first run is */
    bool by_token;
} route_form;

static const route_form route_forms[] = {
    {"softmax", 8, 2},
    {"renormalize", 128, 8, .renormalize = true, .norm = true},
    {"one-of-one", 1, 1},
    {"all", 5, 5},
    {"many", 256, 8, .renormalize = true},
    {"most", MAX_EXPERTS, 2, .inputs = 32},
    {"most-used", 37, MAX_USED},
    {"long-lines", 24, 4, .inputs = 2816, .norm = true},
    {"bias", 32, 4, .bias = true, .renormalize = true},
    {"scales", 60, 6, .bias = true, .logit_scale = 0.6f, .expert_scale = true, .scale = 2.5f, .renormalize = true},
    {"matrix-scale", 12, 3, .scaled = true, .bias = true},
    {"sigmoid", 32, 4, SCORE_SIGMOID},
    {"sigmoid-choice-bias", 64, 4, SCORE_SIGMOID, .choice_bias = true, .renormalize = true, .scale = 1.8f},
    {"softmax-choice-bias", 12, 3, .choice_bias = true},
    {"sigmoid-groups", 64, 6, SCORE_SIGMOID, .choice_bias = true, .groups = 8, .groups_used = 3, .renormalize = true},
    {"softmax-groups", 60, 6, .groups = 6, .groups_used = 2},
    {"groups-used-whole", 12, 6, SCORE_SIGMOID, .groups = 4, .groups_used = 2},
    {"root-softplus", 64, 6, SCORE_ROOT_SOFTPLUS, .choice_bias = true, .renormalize = true, .scale = 1.5f},
    {"root-softplus-of-large-logits", 12, 9, SCORE_ROOT_SOFTPLUS, .logit_scale = 60},
    {"by-token", 37, 6, SCORE_ROOT_SOFTPLUS, .by_token = true, .renormalize = true, .norm = true, .spoiled = true},
    {"F16", 32, 4, .type = QUANT_F16, .norm = true},
    {"BF16", 32, 4, .type = QUANT_BF16},
    {"Q8_0", 8, 2, .type = QUANT_Q8_0, .norm = true},
    {"Q4_K", 8, 2, .type = QUANT_Q4_K, .inputs = 256},
    {"ties", 70, 8, .zeros = true},
    {"tied-groups", 64, 6, SCORE_SIGMOID, .groups = 16, .groups_used = 3, .zeros = true},
    {"nan", 70, 8, .spoiled = true, .renormalize = true},
    {"nan-in-groups", 64, 6, SCORE_SIGMOID, .groups = 8, .groups_used = 2, .spoiled = true},
};

/* A line for each token, of distinct experts. */
static const weight *experts_by_token(trial *t, const route_form *f)
{
    t->vocabulary = 50;
    const weight *table = trial_floats(t, f->used, t->vocabulary, 0, 0);
    for (int i = 0; table && i < f->used * t->vocabulary; i++)
        ((float *)table->data)[i] = (float)(i * 5 % f->experts);
    return table;
}

static void route_case(suite *s, const route_form *f, bool exact)
{
    trial *t = trial_begin(s, "%sroute/%s/%d-of-%d", exact ? "exact/" : "", f->name, f->used, f->experts);
    if (!t)
        return;
    int inputs = f->inputs ? f->inputs : 96;
    route_step args = {.logit_scale = f->logit_scale,
                       .score = f->score,
                       .used = f->used,
                       .groups = f->groups,
                       .groups_used = f->groups_used,
                       .renormalize = f->renormalize,
                       .scale = f->scale};
    args.in = trial_slice(t, 32, inputs, f->zeros ? 0 : 1);
    t->scaled = f->scaled;
    args.router = trial_matrix(t, f->type, inputs, f->experts);
    args.norm = f->norm ? trial_norm(t, inputs) : (norm){0};
    args.bias = f->bias ? trial_bias(t, f->experts) : NULL;
    args.choice_bias = f->choice_bias ? trial_floats(t, f->experts, 1, -0.9f, -0.6f) : NULL;
    args.expert_scale = f->expert_scale ? trial_floats(t, f->experts, 1, 0.5f, 1.5f) : NULL;
    args.by_token = f->by_token ? experts_by_token(t, f) : NULL;
    if (f->spoiled && !exact)
        trial_turn(t, &(turn){{{.count = 3}}, .spoiled = true});
    if (exact)
        trial_exact_rows(t);
    else
        trial_each_regime(t);
    trial_end(t, plan_route(t->builder, &args));
}

typedef struct experts_form {
    const char *name;
    quant_type types[3]; /* gate, up, down */
    int width, hidden, experts, used;
    int shared_hidden;
    quant_type shared_types[3];
    bool shared_gate, fused, norm, biases, add, scaled;
    bool own_route_input; /* the router does not read what the experts read */
    glu glu;              /* SiLU if none */
    float scale, deviation;
    int rows; /* of the only run; 0 for each regime */
    bool spoiled;
    route_score score;
} experts_form;

#define ALL(type) type, type, type
#define CAPPED .glu = GLU_CAPPED, .deviation = 8, .score = SCORE_ROOT_SOFTPLUS
#define Q4_K_MIX QUANT_Q4_K, QUANT_Q4_K, QUANT_Q6_K

static const experts_form experts_forms[] = {
    {"norm-add-scale", {ALL(QUANT_F16)}, 96, 64, 6, 2, .norm = true, .add = true, .scale = 0.6f, .deviation = 0.4f},
    {"gelu", {ALL(QUANT_F16)}, 96, 64, 6, 2, .glu = GLU_GELU, .own_route_input = true},
    {"clamped-biases", {ALL(QUANT_F16)}, 96, 96, 6, 4, .glu = GLU_CLAMPED, .biases = true, .deviation = 4},
    {"clamped-biases/MXFP4", {ALL(QUANT_MXFP4)}, 96, 96, 6, 4, .glu = GLU_CLAMPED, .biases = true},
    {"capped", {ALL(QUANT_F16)}, 96, 64, 6, 2, 32, {ALL(QUANT_F16)}, .glu = GLU_CAPPED, .deviation = 8},
    {"shared", {ALL(QUANT_F16)}, 96, 32, 6, 2, 160, {ALL(QUANT_F16)}, .scale = 1.5f},
    {"shared-gate", {ALL(QUANT_F16)}, 96, 64, 6, 2, 32, {ALL(QUANT_F16)}, .shared_gate = true, .norm = true},
    {"shared-other-types", {Q4_K_MIX}, 256, 256, 4, 2, 96, {QUANT_Q8_0, QUANT_Q5_K, QUANT_BF16}, .shared_gate = true},
    {"gate-and-up-differ", {QUANT_Q4_K, QUANT_Q5_K, QUANT_Q5_0}, 256, 96, 5, 2},
    {"gate-float-up-not", {QUANT_F16, QUANT_Q4_0, QUANT_BF16}, 96, 96, 5, 2},
    {"fused-tensor", {QUANT_Q4_K, QUANT_Q4_K, QUANT_Q8_0}, 256, 96, 5, 2, .fused = true, .glu = GLU_GELU},
    {"fused-tensor/odd-blocks", {ALL(QUANT_Q8_0)}, 96, 160, 5, 3, .fused = true},
    {"matrix-scales", {ALL(QUANT_F16)}, 96, 64, 6, 2, 32, {ALL(QUANT_F16)}, .scaled = true, .biases = true},
    {"matrix-scales/NVFP4", {ALL(QUANT_NVFP4)}, 128, 64, 6, 2, .scaled = true, .fused = true},
    {"one-of-one", {ALL(QUANT_Q8_0)}, 96, 64, 1, 1},
    {"many", {ALL(QUANT_Q8_0)}, 64, 32, 256, 8},
    {"most-used", {ALL(QUANT_F16)}, 64, 32, 20, MAX_USED},
    {"wide", {QUANT_Q4_K, QUANT_Q4_K, QUANT_Q5_0}, 2816, 32, 3, 2, .rows = 3},
    {"deep", {ALL(QUANT_Q8_0)}, 96, 704, 3, 2, .rows = 2},
    {"rows=8", {Q4_K_MIX}, 256, 256, 4, 2, .rows = 8},
    {"rows=16", {ALL(QUANT_Q8_0)}, 576, 64, 4, 3, .rows = 16},
    {"rows=17", {ALL(QUANT_Q8_0)}, 576, 64, 4, 3, .rows = 17},
    {"rows=70", {Q4_K_MIX}, 256, 256, 4, 2, 256, {Q4_K_MIX}, .rows = 70},
    {"rows=301", {ALL(QUANT_Q8_0)}, 96, 64, 5, 2, 64, {ALL(QUANT_Q8_0)}, .rows = 301, .add = true},
    {"capped/rows=70", {Q4_K_MIX}, 256, 256, 4, 2, 96, {ALL(QUANT_Q8_0)}, .biases = true, .rows = 70, CAPPED},
    {"after-nan", {ALL(QUANT_F16)}, 96, 64, 6, 2, .spoiled = true},
};

static const experts_form exact_forms[] = {
    {"F16", {ALL(QUANT_F16)}, 96, 64, 6, 3, 64, {ALL(QUANT_F16)}, .shared_gate = true, .norm = true, .add = true},
    {"Q4_K", {Q4_K_MIX}, 256, 256, 4, 3, 96, {ALL(QUANT_Q8_0)}, .norm = true, .add = true},
    {"capped", {ALL(QUANT_Q8_0)}, 96, 64, 6, 3, 64, {ALL(QUANT_F16)}, .shared_gate = true, CAPPED},
};

/* Each case has two layers, which differ in size; the second takes its inputs and its router from the first.
 * For a GPU, 66 rows are a wide run in the first three cases. */
static const experts_form tier_forms[][2] = {
    {{"F16", {ALL(QUANT_F16)}, 64, 64, 12, 3, 32, {ALL(QUANT_F16)}, .shared_gate = true, .norm = true, .add = true},
     {"", {ALL(QUANT_F16)}, 64, 32, 12, .biases = true, .scaled = true, .scale = 0.6f}},
    {{"Q4_K", {QUANT_Q4_K, QUANT_Q4_K, QUANT_Q5_0}, 256, 96, 8, 2, .fused = true, .norm = true},
     {"", {QUANT_Q6_K, QUANT_Q4_K, QUANT_Q8_0}, 256, 64, 8}},
    {{"capped", {ALL(QUANT_F16)}, 64, 32, 8, 2, 32, {ALL(QUANT_F16)}, CAPPED}, {"", {ALL(QUANT_F16)}, 64, 32, 8}},
    {{"many", {ALL(QUANT_Q8_0)}, 64, 32, 18, 2, .own_route_input = true}, {"", {ALL(QUANT_Q4_0)}, 64, 64, 18}},
};

static expert_set make_set(trial *t, const quant_type types[3], int width, int hidden, int experts)
{
    expert_set set = {.gate = trial_matrices(t, types[0], width, hidden, experts)};
    set.up = trial_matrices(t, types[1], width, hidden, experts);
    set.down = trial_matrices(t, types[2], hidden, width, experts);
    return set;
}

static expert_set make_routed(trial *t, const experts_form *f)
{
    expert_set set = make_set(t, f->types, f->width, f->hidden, f->experts);
    if (f->fused) {
        const weight *both = trial_matrices(t, f->types[0], f->width, 2 * f->hidden, f->experts);
        set.gate = trial_half(t, both, 0);
        set.up = trial_half(t, both, 1);
    }
    if (f->biases) {
        set.gate_bias = trial_floats(t, f->hidden, f->experts, -1, 1);
        set.up_bias = trial_floats(t, f->hidden, f->experts, -1, 1);
        set.down_bias = trial_floats(t, f->width, f->experts, -2, 2);
    }
    return set;
}

/* With `second`, the result is an output, and that layer follows. */
static value add_experts(trial *t, const experts_form *f, const experts_form *second)
{
    experts_step args = {.glu = f->glu ? f->glu : GLU_SILU, .scale = f->scale};
    float deviation = f->deviation != 0 ? f->deviation : 1;
    args.in = f->own_route_input ? trial_slice(t, 64, f->width, deviation) : trial_input(t, f->width, deviation);
    args.norm = f->norm ? trial_norm(t, f->width) : (norm){0};
    args.add = f->add ? args.in : (value){0};

    /* The router's errors are not the experts', so logits are kept small. */
    route_step route = {.norm = args.norm, .used = f->used, .renormalize = true, .logit_scale = 0.5f / deviation};
    route.score = f->score;
    route.in = f->own_route_input ? trial_input(t, 32, 1) : args.in;
    route.router = trial_matrix(t, QUANT_F32, route.in.width, f->experts);
    args.routes = plan_route(t->builder, &route);

    t->scaled = f->scaled;
    args.routed = make_routed(t, f);
    if (f->shared_hidden)
        args.shared = make_set(t, f->shared_types, f->width, f->shared_hidden, 1);
    t->scaled = false;
    if (f->shared_gate)
        args.shared_gate = trial_matrix(t, QUANT_F32, f->width, 1);
    if (second) {
        plan_output(t->builder, plan_experts(t->builder, &args));
        t->scaled = second->scaled;
        args = (experts_step){args.in,
                              args.norm,
                              plan_route(t->builder, &route),
                              make_routed(t, second),
                              .glu = GLU_CLAMPED,
                              .scale = second->scale};
    }
    return plan_experts(t->builder, &args);
}

static void experts_case(suite *s, const experts_form *f, bool exact)
{
    trial *t = trial_begin(s, "%sexperts/%s/%dx%d", exact ? "exact/" : "", f->name, f->width, f->hidden);
    if (!t)
        return;
    if (f->spoiled)
        trial_turn(t, &(turn){{{.count = 3}}, .spoiled = true});
    if (exact)
        trial_exact_rows(t);
    else if (f->rows)
        trial_rows(t, f->rows);
    else
        trial_each_regime(t);
    trial_end(t, add_experts(t, f, NULL));
}

static void tiers_case(suite *s, const experts_form *layers, trial_tiers tiers, bool exact)
{
    const int rows[] = {1, 1, -9, 1, 16, 1, 20, -66, 66, 1};
    const char *way = tiers == TIERS_WITH_CPU ? "with-cpu" : "in-place";
    trial *t = trial_begin(s, "%stiers/%s/%s", exact ? "exact/" : "", way, layers->name);
    if (!t)
        return;
    t->tiers = tiers;
    if (exact)
        trial_exact_rows(t);
    for (size_t i = 0; i < COUNT_OF(rows) && !exact; i++) /* a negative count fails */
        trial_turn(t, &(turn){{{.count = rows[i] < 0 ? -rows[i] : rows[i]}}, .unreadable = rows[i] < 0});
    trial_end(t, add_experts(t, layers, layers + 1));
}

void cases_mixture(suite *s)
{
    for (size_t i = 0; i < COUNT_OF(route_forms); i++) {
        route_case(s, &route_forms[i], false);
        if (route_forms[i].norm)
            route_case(s, &route_forms[i], true);
    }
    for (quant_type type = trial_type_from(0); type < QUANT_TYPE_LIMIT; type = trial_type_from((int)type + 1)) {
        experts_form plain = {
            trial_type_name(type), {type, type, type}, trial_fit(type, 160), trial_fit(type, 96), 3, 2};
        experts_case(s, &plain, false);
    }
    for (size_t i = 0; i < COUNT_OF(experts_forms); i++)
        experts_case(s, &experts_forms[i], false);
    for (size_t i = 0; i < COUNT_OF(exact_forms); i++)
        experts_case(s, &exact_forms[i], true);
    for (size_t i = 0; i < COUNT_OF(tier_forms) && trial_can_tier(s); i++) {
        tiers_case(s, tier_forms[i], TIERS_IN_PLACE, false);
        tiers_case(s, tier_forms[i], TIERS_IN_PLACE, true);
        if (i == 0)
            tiers_case(s, tier_forms[i], TIERS_WITH_CPU, false);
    }
}
