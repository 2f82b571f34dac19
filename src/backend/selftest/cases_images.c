/* What images and policies need: adjust, pooling, given rows, attention that sees ahead, and phases. */
#include "backend/selftest/trial.h"

#include <math.h>

enum { WIDTH = 64, VOCABULARY = 50 };

typedef struct adjust_form {
    const char *name;
    int width, offset;
    float epsilon;
    bool centred, gain, bias;
    curve curve;
    float least, most; /* clamps unless both are 0 */
    bool add;
    bool projected; /* a product reads the result, which a backend may then keep in another form */
} adjust_form;

static const adjust_form adjust_forms[] = {
    {"layer-norm", 1152, 0, 1e-6f, .centred = true, .gain = true, .bias = true},
    {"layer-norm/then-project", 96, 32, 1e-6f, .centred = true, .gain = true, .bias = true, .projected = true},
    {"layer-norm/wide", 4612, 0, 0.25f, .centred = true},
    {"modulated/odd", 75, 3, 1e-6f, .gain = true, .bias = true, .add = true},
    {"gate", 1024, .gain = true, .add = true},
    {"gelu", 4320, .curve = CURVE_GELU},
    {"gelu/then-project", 288, .bias = true, .curve = CURVE_GELU, .projected = true},
    {"gelu-erf", 130, .curve = CURVE_GELU_ERF},
    {"clamp", 96, 32, .curve = CURVE_GELU, .least = -0.05f, .most = 2, .add = true},
    {"clamp/one-side", 33, .least = -INFINITY, .most = 0.5f},
};

/* A mean far from 0 shows a variance that is found by a difference of sums. */
static void lift(float *values, int width, uint64_t *seed)
{
    float mean = 1000 + 100 * trial_noise(seed);
    for (int i = 0; i < width; i++)
        values[i] += mean;
}

/* Where the two forms of GELU differ most. */
static void into_the_tail(float *values, int width, uint64_t *seed)
{
    for (int i = 0; i < width; i++)
        values[i] = -2.5f + 0.3f * trial_noise(seed);
}

static void adjust_case(suite *s, const adjust_form *f)
{
    trial *t = trial_begin(s, "image/adjust/%s", f->name);
    if (!t)
        return;
    adjust_step a = {trial_slice(t, f->offset, f->width, 2), f->epsilon,        f->centred,     .curve = f->curve,
                     .clamps = f->least < f->most,           .least = f->least, .most = f->most};
    a.gain = f->gain ? trial_floats(t, f->width, 1, 0.5f, 1.5f) : NULL;
    a.bias = f->bias ? trial_bias(t, f->width) : NULL;
    a.add = f->add ? trial_slice(t, f->offset, f->width, 1) : (value){0};
    t->edit_input = f->centred ? lift : f->curve == CURVE_GELU_ERF ? into_the_tail : NULL;
    value out = plan_adjust(t->builder, &a);
    if (f->projected) {
        out = plan_project(t->builder, &(project_step){out, .w = {trial_matrix(t, QUANT_F16, f->width, 40)}});
        trial_rows(t, 70);
    }
    trial_each_regime(t);
    trial_end(t, out);
}

static void pool_case(suite *s, int rows, bool mean, int width)
{
    trial *t = trial_begin(s, "image/pool/%s/%dx%d", mean ? "mean" : "side-by-side", rows, width);
    if (!t)
        return;
    t->pooled = rows;
    trial_rows(t, rows);
    trial_rows(t, 5 * rows + 1);
    trial_end(t, plan_pool(t->builder, trial_slice(t, 5, width, 1), rows, mean));
}

static void add_chat(trial *t)
{
    static const turn chat[] = {
        {{{0, 3}}},
        {{{0, 12, .image_at = 2, .image_rows = 9}, {1, 2}}},
        {{{1, 5}, {0, 130, .image_at = 7, .image_rows = 115}}},
        {{{0, 1}, {1, 1}}},
        {{{1, 50, .image_rows = 50}, {0, 20}}},
        {{{1, 14, .image_rows = 14}}}, /* across a page's end */
        {{{0, 30}}},
    };
    for (size_t i = 0; i < COUNT_OF(chat); i++)
        trial_turn(t, &chat[i]);
}

static void given_case(suite *s, quant_type type, bool tied)
{
    trial *t = trial_begin(s, "image/given/%s%s", trial_type_name(type), tied ? "/tied" : "");
    if (!t)
        return;
    t->vocabulary = VOCABULARY;
    embed_step e = {trial_matrix(t, type, 288, VOCABULARY), 17, trial_input(t, 288, 1)};
    value out = plan_embed(t->builder, &e);
    if (tied)
        out = plan_project(t->builder, &(project_step){out, .w = {e.table}});
    add_chat(t);
    trial_end(t, out);
}

static const weight *make_axes(trial *t, int pairs)
{
    const weight *axes = trial_floats(t, pairs, 1, 0, 0);
    for (int m = 0; axes && m < pairs; m++)
        ((float *)(uintptr_t)axes->data)[m] = (float)(m % 3);
    return axes;
}

typedef struct attend_form {
    const char *name;
    int heads, cache_heads, size;
    bool sees_ahead, axes;
    int window;
    int pairs; /* 0 turns the whole head */
    bool adjacent, normed, gated;
    bool long_run;
} attend_form;

static const attend_form attend_forms[] = {
    {"ahead/size=64", 2, 2, 64, .sees_ahead = true},
    {"ahead/size=128", 3, 1, 128, .sees_ahead = true},
    {"ahead/size=256", 8, 1, 256, .sees_ahead = true},
    {"ahead/window", 4, 2, 64, .sees_ahead = true, .window = 20},
    {"axes", 4, 2, 256, .axes = true, .pairs = 32, .normed = true},
    {"axes/adjacent", 2, 1, 64, .axes = true, .adjacent = true},
    {"ahead/gated", 2, 1, 96, .sees_ahead = true, .gated = true},
    {"neither", 2, 1, 64, .window = 20},
    {"tower", 2, 2, 80, .sees_ahead = true, .axes = true, .pairs = 36, .normed = true, .long_run = true},
};

static void attend_case(suite *s, const attend_form *f, quant_type type)
{
    trial *t = trial_begin(s, "image/attend/%s/%s", trial_type_name(type), f->name);
    if (!t)
        return;
    int pairs = f->pairs ? f->pairs : f->size / 2;
    attend_step a = {.heads = f->heads, .scale = 1.2f / sqrtf((float)f->size), .sees_ahead = f->sees_ahead};
    a.gated = f->gated;
    a.q = trial_input(t, f->heads * f->size * (1 + f->gated), 1);
    a.k = trial_input(t, f->cache_heads * f->size, 1);
    a.v = trial_input(t, f->cache_heads * f->size, 1);
    a.q_norm = a.k_norm = a.v_norm = trial_norm(t, f->normed ? f->size - 8 : 0);
    a.rope = (rope){trial_rope(t, pairs).frequencies, .adjacent = f->adjacent};
    a.rope_axes = f->axes ? make_axes(t, pairs) : NULL;
    a.cache = plan_cache(t->builder,
                         &(cache){CACHE_PAGED, f->cache_heads, f->size, f->size, type, type, .window = f->window});
    if (f->long_run)
        trial_turn(t, &(turn){{{0, 260, .image_rows = 260}, {1, 9, .image_rows = 9}}});
    else
        add_chat(t);
    trial_end(t, plan_attend(t->builder, &a));
}

static value project(trial *t, value in, int outputs, value add)
{
    project_step p = {in, .w = {trial_matrix(t, QUANT_F16, in.width, outputs)}, .bias = {trial_bias(t, outputs)},
                      .add = add};
    return plan_project(t->builder, &p);
}

static value normed(trial *t, value x, bool centred)
{
    adjust_step a = {x, 1e-6f, centred, trial_floats(t, WIDTH, 1, 0.5f, 1.5f)};
    a.bias = trial_bias(t, WIDTH);
    return plan_adjust(t->builder, &a);
}

static value attend(trial *t, value x, const cache *c, bool only_stores)
{
    int keys = c->heads * c->key_size;
    value qkv = project(t, x, WIDTH + 2 * keys, (value){0});
    attend_step a = {.heads = only_stores ? 0 : WIDTH / c->key_size, .scale = 0.1f, .cache = c, .sees_ahead = true};
    a.q = only_stores ? (value){0} : plan_slice(t->builder, qkv, 0, WIDTH);
    a.k = plan_slice(t->builder, qkv, WIDTH, keys);
    a.v = plan_slice(t->builder, qkv, WIDTH + keys, keys);
    a.rope = trial_rope(t, c->key_size / 2);
    return plan_attend(t->builder, &a);
}

static const cache *rewritten_cache(trial *t, int heads)
{
    return plan_cache(t->builder, &(cache){CACHE_PAGED, heads, 32, 32, QUANT_F16, QUANT_F16, .rewritten = true});
}

static value tower(trial *t)
{
    const cache *c = rewritten_cache(t, 2);
    value positions = plan_embed(t->builder, &(embed_step){trial_matrix(t, QUANT_F32, WIDTH, VOCABULARY)});
    value x = project(t, trial_input(t, 96, 1), WIDTH, positions);
    for (int layer = 0; layer < 2; layer++) {
        x = project(t, attend(t, normed(t, x, true), c, false), WIDTH, x);
        adjust_step hidden = {project(t, normed(t, x, true), 288, (value){0}), .curve = CURVE_GELU};
        x = project(t, plan_adjust(t->builder, &hidden), WIDTH, x);
    }
    return x;
}

static value denoise(trial *t, value actions, const cache *c)
{
    value y = project(t, actions, WIDTH, (value){0});
    adjust_step gated = {project(t, attend(t, normed(t, y, false), c, false), WIDTH, (value){0}), .add = y};
    gated.gain = trial_bias(t, WIDTH);
    y = plan_adjust(t->builder, &gated);
    project_step both = {normed(t, y, false), .glu = GLU_GELU, .scale = 0.5f};
    for (int i = 0; i < 2; i++) {
        both.w[i] = trial_matrix(t, QUANT_F16, WIDTH, 288);
        both.bias[i] = trial_bias(t, 288);
    }
    return project(t, plan_project(t->builder, &both), actions.width, actions);
}

/* Two views, then a prefix that starts with their rows, then actions that see it. */
static void add_policy_call(trial *t, int view_rows, int text_rows, int action_rows)
{
    turn call = {{{1, view_rows, .restart = true, .image_rows = view_rows},
                  {2, view_rows, .restart = true, .image_rows = view_rows},
                  {0, 2 * view_rows + text_rows, .restart = true, .image_rows = 2 * view_rows, .phase = 1},
                  {0, action_rows, .image_rows = action_rows, .phase = 2}}};
    trial_turn(t, &call);
}

static void policy_case(suite *s, const char *name, int view_rows, bool timed)
{
    trial *t = trial_begin(s, "image/phases/%s", name);
    if (!t)
        return;
    t->vocabulary = VOCABULARY;
    t->chain = true;
    t->timed = timed;
    value seen = tower(t);
    plan_next_phase(t->builder);
    const cache *c = rewritten_cache(t, 1);
    attend(t, plan_embed(t->builder, &(embed_step){trial_matrix(t, QUANT_F16, WIDTH, VOCABULARY), 8, seen}), c, true);
    plan_next_phase(t->builder);
    value actions = denoise(t, denoise(t, trial_input(t, 32, 1), c), c);
    add_policy_call(t, view_rows, 7, 50);
    add_policy_call(t, 4, 2, 10);
    add_policy_call(t, 4, 5, 10);
    trial_end(t, actions);
}

/* A later phase of few rows, with matrices side by side that are larger than the policy's above. */
static void late_product_case(suite *s, quant_type type, int inputs, int outputs, int most_rows)
{
    trial *t = trial_begin(s, "image/phases/product/%s/%dx%d", trial_type_name(type), inputs, outputs);
    if (!t)
        return;
    plan_adjust(t->builder, &(adjust_step){trial_input(t, 4, 1)});
    plan_next_phase(t->builder);
    project_step p = {trial_input(t, inputs, 1), trial_norm(t, inputs), .bias[1] = trial_bias(t, 16), .scale = -0.1f};
    for (int i = 0; i < 3; i++)
        p.w[i] = trial_matrix(t, type, inputs, i ? 16 : outputs - 32);
    adjust_step gated = {plan_project(t->builder, &p), .add = trial_slice(t, 4, outputs, 0.1f)};
    gated.gain = trial_bias(t, outputs);
    const int counts[] = {1, 15, 50, most_rows};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        trial_turn(t, &(turn){{{1, 1}, {0, counts[i], .phase = 1}}});
    trial_end(t, plan_adjust(t->builder, &gated));
}

void cases_images(suite *s)
{
    policy_case(s, "long", 132, false);
    policy_case(s, "timed", 20, true);
    late_product_case(s, QUANT_F16, 1312, 48, 70);
    late_product_case(s, QUANT_F16, 544, 112, 70);
    late_product_case(s, QUANT_F16, 288, 240, 130);
    late_product_case(s, QUANT_F16, 32, 272, 257);
    late_product_case(s, QUANT_Q8_0, 96, 48, 70);
    for (size_t i = 0; i < COUNT_OF(attend_forms); i++)
        attend_case(s, &attend_forms[i], QUANT_F16);
    attend_case(s, &attend_forms[0], QUANT_Q8_0);
    for (size_t i = 0; i < COUNT_OF(adjust_forms); i++)
        adjust_case(s, &adjust_forms[i]);
    pool_case(s, 4, false, 75);
    pool_case(s, 9, true, 300);
    pool_case(s, 1, true, 32);
    given_case(s, QUANT_Q8_0, false);
    given_case(s, QUANT_F16, true);
}
