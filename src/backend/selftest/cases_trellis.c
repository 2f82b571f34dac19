/* project and experts on EXL3 weights. */
#include "backend/selftest/trial.h"

#define M(bits) (QUANT_EXL3_M1 - 1 + (bits))
#define G(bits) (QUANT_EXL3_G1 - 1 + (bits))
#define T(bits) (QUANT_EXL3_T1 - 1 + (bits))

typedef struct product_form {
    const char *name;
    int inputs;
    int outputs[MAX_MATRICES];
    quant_type types[MAX_MATRICES];
    glu glu;
    bool norm, finish; /* biases, a scale, a soft cap and a residual */
    float deviation;   /* 1 if 0 */
    int rows;          /* of the only run; 0 for each regime */
    bool exact;        /* also as a case of exact rows */
} product_form;

static const product_form product_forms[] = {
    {"finish", 256, {256}, {M(4)}, .norm = true, .finish = true, .exact = true},
    {"norm-of-large-inputs", 128, {128}, {M(4)}, .norm = true, .deviation = 1e5f},
    {"padded", 192, {75}, {M(4)}, .norm = true, .finish = true},
    {"mixed-widths", 256, {256, 128, 128}, {M(3), M(5), G(4)}, .norm = true, .finish = true},
    {"beside-other-types", 256, {128, 6, 192, 40}, {M(4), QUANT_F16, M(2), QUANT_Q8_0}, .norm = true, .exact = true},
    {"beside-floats", 608, {5, 128, 3}, {QUANT_BF16, M(4), QUANT_F16}, .finish = true},
    {"glu", 256, {256, 256}, {M(4), M(4)}, GLU_SILU, .norm = true, .exact = true},
    {"glu-of-mixed-widths", 160, {136, 136}, {M(3), T(4)}, GLU_GELU, .finish = true},
    {"capped-with-value", 128, {128}, {M(3)}, GLU_CAPPED, .finish = true, .deviation = 8},
    {"glu-with-value", 128, {128}, {G(3)}, GLU_GELU},
    {"long-lines", 2816, {128}, {M(3)}, .rows = 2},
    {"longer-lines", 10368, {128}, {M(4)}, .norm = true},
    {"many-lines", 128, {2500}, {M(6)}, .rows = 3},
    {"rows=4", 384, {128}, {G(4)}, .rows = 4},
    {"rows=8", 384, {128}, {M(2)}, .rows = 8},
    {"rows=16", 384, {128}, {M(4)}, .rows = 16},
    {"rows=17", 384, {128}, {M(4)}, .rows = 17},
    {"rows=301", 128, {200}, {M(4)}, .rows = 301, .finish = true},
};

static void add_runs(trial *t, bool exact, int rows)
{
    if (exact)
        trial_exact_rows(t);
    else if (rows)
        trial_rows(t, rows);
    else
        trial_each_regime(t);
}

static void product_case(suite *s, const product_form *f, bool exact)
{
    trial *t = trial_begin(s, "%strellis/project/%s", exact ? "exact/" : "", f->name);
    if (!t)
        return;
    project_step args = {.in = trial_slice(t, 32, f->inputs, f->deviation != 0 ? f->deviation : 1), .glu = f->glu};
    args.norm = trial_norm(t, f->norm ? f->inputs : 0);
    int width = 0;
    for (int i = 0; i < MAX_MATRICES && f->outputs[i]; i++) {
        args.w[i] = trial_matrix(t, f->types[i], f->inputs, f->outputs[i]);
        args.bias[i] = f->finish ? trial_bias(t, f->outputs[i]) : NULL;
        width = f->outputs[i] + (f->glu ? 0 : width);
    }
    if (f->glu && !f->outputs[1])
        args.up = trial_input(t, width, 1);
    if (f->finish) {
        args.scale = 1.3f;
        args.soft_cap = 6;
        args.add = trial_input(t, width, 1);
    }
    add_runs(t, exact, f->rows);
    trial_end(t, plan_project(t->builder, &args));
}

/* The second step reads what the first has written, in whatever format the backend chose. */
static void feed_forward_case(suite *s, const char *name, bool exact, int rows)
{
    enum { WIDTH = 160, HIDDEN = 352 };
    trial *t = trial_begin(s, "%strellis/project/%s", exact ? "exact/" : "", name);
    if (!t)
        return;
    project_step first = {trial_input(t, WIDTH, 1), trial_norm(t, WIDTH), .glu = GLU_SILU};
    for (int i = 0; i < 2; i++) {
        first.w[i] = trial_matrix(t, M(3 + i), WIDTH, HIDDEN);
        first.bias[i] = trial_bias(t, HIDDEN);
    }
    project_step second = {plan_project(t->builder, &first), .scale = 1.3f, .add = first.in};
    second.w[0] = trial_matrix(t, M(4), HIDDEN, WIDTH);
    second.bias[0] = trial_bias(t, WIDTH);
    add_runs(t, exact, rows);
    trial_end(t, plan_project(t->builder, &second));
}

typedef struct mixture_form {
    const char *name;
    int width, hidden;
    quant_type types[3]; /* gate, up, down */
    int shared_hidden;
    quant_type shared_types[3];
    bool biases, exact;
    int rows;
    int experts; /* 4 if 0 */
    bool capped;
} mixture_form;

static const mixture_form mixture_forms[] = {
    {"plain", 256, 128, {M(3), M(3), M(3)}},
    {"shared", 128, 128, {M(3), M(3), M(4)}, 256, {M(5), M(4), M(5)}, .exact = true},
    {"padded-with-biases", 160, 96, {G(2), T(4), QUANT_EXL3_M2H}, .biases = true},
    {"shared-of-other-types", 128, 128, {M(2), M(2), M(2)}, 96, {QUANT_Q8_0, QUANT_Q8_0, QUANT_F16}},
    {"only-shared", 128, 64, {QUANT_Q8_0, QUANT_Q8_0, QUANT_Q8_0}, 128, {M(4), M(4), M(4)}},
    {"sparse", 128, 128, {M(4), M(4), M(3)}, 128, {M(4), M(4), M(4)}, .exact = true, .experts = 16},
    {"capped", 128, 96, {M(3), M(3), M(4)}, 128, {M(4), M(4), M(4)}, .biases = true, .exact = true, .capped = true},
    {"capped/only-shared", 128, 64, {QUANT_F16, QUANT_F16, QUANT_F16}, 128, {M(4), M(4), M(4)}, .capped = true},
    {"capped/shared-of-other-types",
     128,
     128,
     {M(2), M(2), M(2)},
     96,
     {QUANT_F16, QUANT_F16, QUANT_F16},
     .capped = true},
    {"rows=70", 128, 256, {M(4), M(4), M(4)}, .rows = 70},
};

static expert_set make_set(trial *t, const quant_type types[3], int width, int hidden, int experts)
{
    expert_set set = {.gate = trial_matrices(t, types[0], width, hidden, experts)};
    set.up = trial_matrices(t, types[1], width, hidden, experts);
    set.down = trial_matrices(t, types[2], hidden, width, experts);
    return set;
}

static value add_experts(trial *t, const mixture_form *f, value in, int experts)
{
    experts_step args = {in, trial_norm(t, f->width), .glu = f->biases ? GLU_CLAMPED : GLU_SILU, .scale = 0.8f};
    route_step route = {in, args.norm, trial_matrix(t, QUANT_F32, f->width, experts), .used = 2, .logit_scale = 0.5f};
    if (f->capped) { /* on inputs that are large enough to meet the caps */
        args.glu = GLU_CAPPED;
        args.norm.gain = trial_floats(t, f->width, 1, 4, 12);
    }
    args.routes = plan_route(t->builder, &route);
    args.routed = make_set(t, f->types, f->width, f->hidden, experts);
    if (f->biases) {
        args.routed.gate_bias = trial_floats(t, f->hidden, experts, -1, 1);
        args.routed.up_bias = trial_floats(t, f->hidden, experts, -1, 1);
        args.routed.down_bias = trial_floats(t, f->width, experts, -1, 1);
        args.add = in;
    }
    if (f->shared_hidden) {
        args.shared = make_set(t, f->shared_types, f->width, f->shared_hidden, 1);
        args.shared_gate = trial_matrix(t, QUANT_F32, f->width, 1);
    }
    return plan_experts(t->builder, &args);
}

static void mixture_case(suite *s, const mixture_form *f, bool exact)
{
    trial *t = trial_begin(s, "%strellis/experts/%s", exact ? "exact/" : "", f->name);
    if (!t)
        return;
    add_runs(t, exact, f->rows);
    trial_end(t, add_experts(t, f, trial_input(t, f->width, 1), f->experts ? f->experts : 4));
}

/* For a GPU, 66 rows are a wide run. */
static void tiers_case(suite *s, trial_tiers tiers)
{
    static const mixture_form layers[] = {{"", 128, 128, {M(3), M(3), M(4)}, 128, {M(4), M(4), M(4)}},
                                          {"", 128, 96, {M(2), G(2), M(2)}}};
    static const int rows[] = {1, 1, 9, 1, 66, 1};
    trial *t = trial_begin(s, "trellis/tiers/%s", tiers == TIERS_WITH_CPU ? "with-cpu" : "in-place");
    if (!t)
        return;
    t->tiers = tiers;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        trial_rows(t, rows[i]);
    value in = trial_input(t, layers[0].width, 1);
    plan_output(t->builder, add_experts(t, &layers[0], in, 8));
    trial_end(t, add_experts(t, &layers[1], in, 8));
}

void cases_trellis(suite *s)
{
    for (quant_type type = QUANT_EXL3_M1; type < QUANT_TRELLIS_LIMIT; type++)
        if (quant_describe(type))
            product_case(s, &(product_form){trial_type_name(type), 256, {128}, {type}}, false);
    for (const product_form *f = product_forms; f < product_forms + COUNT_OF(product_forms); f++)
        for (int exact = 0; exact <= f->exact; exact++)
            product_case(s, f, exact);
    feed_forward_case(s, "feed-forward", false, 0);
    feed_forward_case(s, "feed-forward", true, 0);
    feed_forward_case(s, "feed-forward/rows=260", false, 260);
    for (const mixture_form *f = mixture_forms; f < mixture_forms + COUNT_OF(mixture_forms); f++)
        for (int exact = 0; exact <= f->exact; exact++)
            mixture_case(s, f, exact);
    if (trial_can_tier(s)) {
        tiers_case(s, TIERS_IN_PLACE);
        tiers_case(s, TIERS_WITH_CPU);
    }
}
