/* embed, project, combine, gather and pick. */
#include "backend/selftest/trial.h"

#include "base/random.h"

#include <math.h>

static const int row_counts[] = {1, 2, 3, 8, 9, 16, 17, 70};

/* One type from each family that backends have kernels for. */
static const quant_type usual_types[] = {QUANT_F16, QUANT_Q8_0, QUANT_Q4_K};

static void embed_case(suite *s, quant_type type, int width, float scale)
{
    trial *t = trial_begin(s, "embed/%s/%d/scale=%g", trial_type_name(type), width, scale);
    if (!t)
        return;
    t->vocabulary = 21;
    trial_each_regime(t);
    trial_end(t, plan_embed(t->builder, &(embed_step){trial_matrix(t, type, width, t->vocabulary), scale}));
}

static void matrix_case(suite *s, quant_type type, int inputs, int outputs, int rows)
{
    inputs = trial_fit(type, inputs);
    trial *t = trial_begin(s, "project/%s/%dx%d/rows=%d", trial_type_name(type), inputs, outputs, rows);
    if (!t)
        return;
    project_step args = {.in = trial_input(t, inputs, 1), .w = {trial_matrix(t, type, inputs, outputs)}};
    trial_rows(t, rows);
    trial_end(t, plan_project(t->builder, &args));
}

/* Zeros are "off", but for `inputs` and `deviation`, which are then 512 and 1. */
typedef struct project_form {
    const char *name;
    int outputs[MAX_MATRICES];
    quant_type later_types[MAX_MATRICES - 1]; /* F32 stands for the first matrix's */
    int inputs, offset;
    float deviation;
    float epsilon;
    bool gain;
    unsigned biases; /* a bit for each matrix */
    glu glu;
    bool fused; /* gate and up are halves of one tensor */
    float scale, soft_cap;
    bool add, add_input, zero_blocks, scaled;
} project_form;

static const project_form project_forms[] = {
    {"norm", {40}, .epsilon = 1e-6f, .gain = true, .deviation = 3},
    {"norm-without-gain", {40}, .epsilon = 0.5f},
    {"norm-of-large-inputs", {40}, .epsilon = 1e-6f, .gain = true, .deviation = 1e5f},
    {"norm-of-small-inputs", {40}, .epsilon = 1e-12f, .gain = true, .deviation = 1e-5f},
    {"zero-blocks", {40}, .zero_blocks = true},
    {"bias", {37}, .biases = 1},
    {"scale", {40}, .scale = -0.3f},
    {"soft-cap", {40}, .soft_cap = 3, .deviation = 3},
    {"add", {37}, .add = true},
    {"add-own-input", {256}, .inputs = 256, .add_input = true, .epsilon = 1e-6f, .gain = true},
    {"slices", {40}, .offset = 96, .add = true},
    {"three-matrices", {96, 32, 32}, .epsilon = 1e-5f, .gain = true, .biases = 7},
    {"four-matrices", {70, 33, 3, 1}, .biases = 10, .add = true},
    {"mixed-types", {64, 40, 6, 6}, {QUANT_Q6_K, QUANT_BF16, QUANT_Q5_0}, .epsilon = 1e-6f, .gain = true},
    {"silu", {72, 72}, .glu = GLU_SILU, .epsilon = 1e-6f, .gain = true},
    {"gelu", {75, 75}, .glu = GLU_GELU},
    {"clamped", {72, 72}, .glu = GLU_CLAMPED, .biases = 3, .deviation = 5},
    {"silu-of-large-gates", {72, 72}, .glu = GLU_SILU, .deviation = 60},
    {"gelu-of-large-gates", {72, 72}, .glu = GLU_GELU, .deviation = 60},
    {"glu-of-mixed-types", {72, 72}, {QUANT_Q5_K}, .glu = GLU_SILU},
    {"glu-of-fused-tensor", {75, 75}, .glu = GLU_SILU, .fused = true},
    {"glu-with-value", {72}, .glu = GLU_GELU, .offset = 64},
    {"matrix-scales", {40, 33, 8}, .scaled = true, .biases = 3},
    {"matrix-scales-glu", {72, 72}, .scaled = true, .biases = 3, .glu = GLU_SILU},
    {"finish", {72, 72}, .epsilon = 0.1f, .biases = 3, .glu = GLU_SILU, .scale = 1.7f, .soft_cap = 4, .add = true},
};

static void clear_blocks(float *values, int width, uint64_t *seed)
{
    int first = (int)(random_bits(seed) % 2) * width / 2;
    for (int i = first; i < first + width / 2; i++)
        values[i] = 0;
}

static void choose_matrices(trial *t, const project_form *f, quant_type type, project_step *args)
{
    const weight *fused = f->fused ? trial_matrix(t, type, args->in.width, 2 * f->outputs[0]) : NULL;
    for (int i = 0; i < MAX_MATRICES && f->outputs[i]; i++) {
        quant_type own = i && f->later_types[i - 1] != QUANT_F32 ? f->later_types[i - 1] : type;
        args->w[i] = f->fused ? trial_half(t, fused, i) : trial_matrix(t, own, args->in.width, f->outputs[i]);
        args->bias[i] = f->biases >> i & 1 ? trial_bias(t, f->outputs[i]) : NULL;
    }
}

static value add_projection(trial *t, const project_form *f, quant_type type)
{
    int inputs = f->inputs ? f->inputs : 512, width = f->outputs[0];
    for (int i = 1; !f->glu && i < MAX_MATRICES; i++)
        width += f->outputs[i];
    float deviation = f->deviation != 0 ? f->deviation : 1;
    project_step args = {
        .in = f->offset ? trial_slice(t, f->offset, inputs, deviation) : trial_input(t, inputs, deviation),
        .norm = {f->epsilon, f->gain ? trial_norm(t, inputs).gain : NULL},
        .glu = f->glu,
        .scale = f->scale,
        .soft_cap = f->soft_cap,
    };
    t->scaled = f->scaled;
    choose_matrices(t, f, type, &args);
    if (f->glu && !f->outputs[1])
        args.up = trial_slice(t, f->offset, width, 1);
    if (f->add)
        args.add = f->offset ? trial_slice(t, f->offset, width, 1) : trial_input(t, width, 1);
    if (f->add_input)
        args.add = args.in;
    t->edit_input = f->zero_blocks ? clear_blocks : NULL;
    return plan_project(t->builder, &args);
}

static void form_case(suite *s, const project_form *f, quant_type type, bool exact)
{
    trial *t = trial_begin(s, "%sproject/%s/%s", exact ? "exact/" : "", trial_type_name(type), f->name);
    if (!t)
        return;
    if (exact)
        trial_exact_rows(t);
    else
        trial_each_regime(t);
    trial_end(t, add_projection(t, f, type));
}

static void grouped_case(suite *s, quant_type type, int inputs, int outputs, int rest)
{
    enum { GROUPS = 3 };
    trial *t = trial_begin(s, "project/%s/grouped/%dx%d/rest=%d", trial_type_name(type), inputs, outputs, rest);
    if (!t)
        return;
    project_step args = {.in = trial_slice(t, 32, GROUPS * (inputs + rest), 1)};
    args.w[0] = trial_matrices(t, type, inputs, outputs, GROUPS);
    trial_each_regime(t);
    trial_end(t, plan_project(t->builder, &args));
}

/* As in latent attention, where a file may hold both matrices of each head in one tensor. */
static void grouped_view_case(suite *s)
{
    trial *t = trial_begin(s, "project/Q8_0/grouped/view-with-matrix-scales");
    if (!t)
        return;
    t->scaled = true;
    project_step args = {.in = trial_input(t, 4 * (96 + 32), 1)};
    args.w[0] = trial_half(t, trial_matrices(t, QUANT_Q8_0, 96, 64, 4), 1);
    trial_each_regime(t);
    trial_end(t, plan_project(t->builder, &args));
}

static void type_cases(suite *s, quant_type type)
{
    static const int inputs[] = {96, 576, 704, 2816, 4352};
    static const int outputs[] = {130, 40, 72, 33, 23};
    static const project_form gated = {"norm-glu",       {104, 104},   .inputs = 256,
                                       .epsilon = 1e-6f, .gain = true, .glu = GLU_SILU};
    static const project_form long_lines = {"2816x24", {24}, .inputs = 2816, .epsilon = 1e-6f, .add = true};
    embed_case(s, type, trial_fit(type, 576), type % 2 ? 24 : 0);
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        size_t shape = (i + type) % COUNT_OF(inputs);
        matrix_case(s, type, inputs[shape], outputs[shape], row_counts[i]);
    }
    form_case(s, &gated, type, false);
    form_case(s, &long_lines, type, true);
    grouped_case(s, type, trial_fit(type, 128), 32, 64);
}

static void project_cases(suite *s)
{
    for (quant_type type = trial_type_from(0); type < QUANT_TYPE_LIMIT; type = trial_type_from((int)type + 1))
        type_cases(s, type);
    for (size_t i = 0; i < COUNT_OF(usual_types); i++) {
        quant_type type = usual_types[i];
        for (size_t j = 0; j < COUNT_OF(project_forms); j++)
            form_case(s, &project_forms[j], type, false);
        form_case(s, &project_forms[COUNT_OF(project_forms) - 1], type, true);
        matrix_case(s, type, 576, 150, 301);
        matrix_case(s, type, 14336, 35, 4);
        matrix_case(s, type, 32, 5003, 5);
        grouped_case(s, type, 512, 40, 0);
    }
    static const project_form long_glu = {"long-glu", {200, 200}, {QUANT_Q6_K}, .inputs = 3328, .glu = GLU_SILU};
    form_case(s, &long_glu, QUANT_Q4_K, false);
    form_case(s, &long_glu, QUANT_Q4_K, true);
    matrix_case(s, QUANT_Q8_0, 32, 5003, 21);
    grouped_view_case(s);
    matrix_case(s, QUANT_F32, 16384, 22, 3);
    form_case(s, &(project_form){"capped", {72, 72}, .glu = GLU_CAPPED, .deviation = 8}, QUANT_F16, false);
    for (const project_form *f = project_forms; f < project_forms + COUNT_OF(project_forms); f++)
        if (f->scaled) /* as NVFP4 files are */
            form_case(s, f, QUANT_NVFP4, false);
}

/* Gains are lengths for trial_norm. */
typedef struct combine_form {
    const char *name;
    int width;
    bool two;
    int a_gain, b_gain;
    float scale;
    int offset;
    bool multiply;
    glu glu;
    float deviation; /* a factor of the inputs'; 1 if 0 */
} combine_form;

static const combine_form combine_forms[] = {
    {"copy", 96},
    {"scale", 37, .scale = 0.7f},
    {"sum", 576, true},
    {"norm", 2816, .a_gain = 2816},
    {"norm-without-gain", 704, .a_gain = -1},
    {"norm-of-second", 4352, true, .b_gain = 4352, .scale = 0.6f},
    {"both-norms", 100, true, .a_gain = 100, .b_gain = -1, .scale = 1.3f},
    {"norm-of-each-run", 768, true, .a_gain = 256, .b_gain = 32, .scale = 0.7f},
    {"slices", 96, true, .a_gain = 96, .offset = 64},
    {"product", 37, true, .scale = 0.7f, .multiply = true},
    {"product-silu", 600, true, .offset = 3, .multiply = true, .glu = GLU_SILU},
    {"product-gelu", 96, true, .scale = 1.3f, .multiply = true, .glu = GLU_GELU},
    {"product-clamped", 96, true, .offset = 64, .multiply = true, .glu = GLU_CLAMPED},
    {"product-capped", 100, true, .multiply = true, .glu = GLU_CAPPED, .deviation = 4},
};

static void combine_case(suite *s, const combine_form *f, bool exact)
{
    trial *t = trial_begin(s, "%scombine/%s", exact ? "exact/" : "", f->name);
    if (!t)
        return;
    combine_step args = {.scale = f->scale, .multiply = f->multiply, .glu = f->glu};
    float size = f->deviation != 0 ? f->deviation : 1;
    args.a = f->offset ? trial_slice(t, f->offset, f->width, 2 * size) : trial_input(t, f->width, 2 * size);
    if (f->two)
        args.b = f->offset ? trial_slice(t, 2 * f->offset, f->width, 3 * size) : trial_input(t, f->width, 3 * size);
    args.a_norm = trial_norm(t, f->a_gain);
    args.b_norm = trial_norm(t, f->b_gain);
    if (exact)
        trial_exact_rows(t);
    else
        trial_each_regime(t);
    trial_end(t, plan_combine(t->builder, &args));
}

static void want_each_way(trial *t, int rows)
{
    static const wanted_rows ways[] = {WANT_SOME, WANT_NONE, WANT_ALL, WANT_LAST};
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        trial_turn(t, &(turn){{{.count = rows}}, ways[i]});
}

static void gather_case(suite *s, int rows, bool projected)
{
    trial *t = trial_begin(s, "gather/%s/rows=%d", projected ? "then-project" : "alone", rows);
    if (!t)
        return;
    value kept = plan_gather(t->builder, trial_slice(t, 32, 96, 1));
    if (projected) {
        project_step head = {.in = kept, .norm = trial_norm(t, 96)};
        head.w[0] = trial_matrix(t, QUANT_F16, 96, 75);
        kept = plan_project(t->builder, &head);
    }
    want_each_way(t, rows);
    trial_end(t, kept);
}

static void make_ties(float *values, int width, uint64_t *seed)
{
    (void)seed;
    for (int i = 0; i < width; i++)
        values[i] = floorf(values[i]) + 0.5f;
}

static void make_rising(float *values, int width, uint64_t *seed)
{
    (void)seed;
    for (int i = 0; i < width; i++)
        values[i] = (float)(i - width);
}

static void make_mostly_banned(float *values, int width, uint64_t *seed)
{
    for (int i = 0; i < width; i++)
        if (random_bits(seed) % 256)
            values[i] = -INFINITY;
}

static void make_some_nan(float *values, int width, uint64_t *seed)
{
    static const float specials[] = {NAN, -NAN, INFINITY, NAN};
    for (size_t i = 0; i < COUNT_OF(specials); i++)
        values[random_bits(seed) % (uint64_t)width] = specials[i];
}

typedef struct pick_form {
    const char *name;
    int width, count;
    void (*edit)(float *values, int width, uint64_t *seed);
} pick_form;

static const pick_form pick_forms[] = {
    {"best", 5003, 1},
    {"some", 5003, 40},
    {"most", 70001, MAX_PICK},
    {"all", 37, 37},
    {"ties", 5003, 1, make_ties},
    {"ties", 20011, MAX_PICK, make_ties},
    {"rising", 5003, 64, make_rising},
    {"banned", 5003, 40, make_mostly_banned},
    {"nan", 5003, 1, make_some_nan},
    {"nan", 5003, 20, make_some_nan},
};

static void pick_case(suite *s, const pick_form *f)
{
    trial *t = trial_begin(s, "pick/%s/%d-of-%d", f->name, f->count, f->width);
    if (!t)
        return;
    t->pick = f->count;
    t->edit_input = f->edit;
    want_each_way(t, 3);
    trial_end(t, plan_gather(t->builder, trial_input(t, f->width, 2)));
}

void cases_dense(suite *s)
{
    project_cases(s);
    for (size_t i = 0; i < COUNT_OF(combine_forms); i++) {
        combine_case(s, &combine_forms[i], false);
        if (combine_forms[i].b_gain || combine_forms[i].glu == GLU_SILU)
            combine_case(s, &combine_forms[i], true);
    }
    static const int gathered_rows[] = {1, 9, 70};
    for (size_t i = 0; i < COUNT_OF(gathered_rows); i++) {
        gather_case(s, gathered_rows[i], false);
        gather_case(s, gathered_rows[i], true);
    }
    for (size_t i = 0; i < COUNT_OF(pick_forms); i++)
        pick_case(s, &pick_forms[i]);
}
