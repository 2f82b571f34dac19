/* Chains of steps as models write them, which a backend may fuse, reorder or hand over in a format of its own. */
#include "backend/selftest/trial.h"

enum { WIDTH = 256, HEAD = 64 };

/* Adds a matrix for each of `outputs`, which end with 0. */
static value project(trial *t, quant_type type, project_step args, const int *outputs)
{
    for (int i = 0; outputs[i]; i++)
        args.w[i] = trial_matrix(t, type, args.in.width ? args.in.width : WIDTH, outputs[i]);
    return plan_project(t->builder, &args);
}

static value project_normed(trial *t, quant_type type, value x, const int *outputs)
{
    return project(t, type, (project_step){.in = x, .norm = trial_norm(t, WIDTH)}, outputs);
}

/* `residual` may be none. */
static value project_back(trial *t, quant_type type, value in, value residual)
{
    return project(t, type, (project_step){.in = in, .add = residual}, (const int[]){WIDTH, 0});
}

static value feed_forward(trial *t, quant_type type, value x, glu kind, value residual)
{
    project_step gated = {.in = x, .norm = trial_norm(t, WIDTH), .glu = kind};
    return project_back(t, type, project(t, type, gated, (const int[]){WIDTH, WIDTH, 0}), residual);
}

static const cache *paged_cache(trial *t, int window)
{
    return plan_cache(t->builder, &(cache){CACHE_PAGED, 1, HEAD, HEAD, QUANT_F16, QUANT_F16, .window = window});
}

/* With `same_kv`, the key's projection is also the value's, as in Gemma 4. */
static value attend(trial *t, quant_type type, value x, int window, bool same_kv)
{
    plan_builder *b = t->builder;
    value qkv = project_normed(t, type, x, (const int[]){WIDTH, HEAD, same_kv ? 0 : HEAD, 0});
    attend_step args = {.heads = WIDTH / HEAD, .scale = 0.125f, .cache = paged_cache(t, window)};
    args.q = plan_slice(b, qkv, 0, WIDTH);
    args.k = plan_slice(b, qkv, WIDTH, HEAD);
    args.v = same_kv ? args.k : plan_slice(b, qkv, WIDTH + HEAD, HEAD);
    args.q_norm = trial_norm(t, HEAD);
    args.k_norm = trial_norm(t, HEAD);
    args.v_norm.epsilon = same_kv ? 1e-6f : 0;
    args.rope = trial_rope(t, HEAD / 2);
    return plan_attend(b, &args);
}

static value mix_experts(trial *t, quant_type type, value x, bool gemma)
{
    enum { EXPERTS = 4 };
    experts_step args = {.in = x, .norm = trial_norm(t, WIDTH), .glu = gemma ? GLU_GELU : GLU_SILU};
    route_step route = {.in = x, .used = 2, .renormalize = true, .logit_scale = 0.5f};
    route.norm = gemma ? trial_norm(t, WIDTH) : args.norm;
    route.router = trial_matrix(t, QUANT_F32, WIDTH, EXPERTS);
    args.routes = plan_route(t->builder, &route);
    const weight *both = trial_matrices(t, type, WIDTH, 2 * 64, EXPERTS);
    quant_type down_type = type == QUANT_F16 ? type : QUANT_Q8_0;
    args.routed = (expert_set){trial_half(t, both, 0), trial_half(t, both, 1)};
    args.routed.down = trial_matrices(t, down_type, 64, WIDTH, EXPERTS);
    if (!gemma) {
        args.shared.gate = trial_matrix(t, type, WIDTH, 64);
        args.shared.up = trial_matrix(t, type, WIDTH, 64);
        args.shared.down = trial_matrix(t, down_type, 64, WIDTH);
        args.shared_gate = trial_matrix(t, QUANT_F32, WIDTH, 1);
        args.add = x;
    }
    return plan_experts(t->builder, &args);
}

static value add_normed(trial *t, value residual, value y, float scale)
{
    return plan_combine(t->builder, &(combine_step){residual, y, .b_norm = trial_norm(t, WIDTH), .scale = scale});
}

static value attention_layer(trial *t, quant_type type, value x)
{
    return project_back(t, type, attend(t, type, x, 0, false), x);
}

static value dense_layer(trial *t, quant_type type, value x)
{
    return feed_forward(t, type, x, GLU_SILU, x);
}

static value two_windows(trial *t, quant_type type, value x)
{
    x = project_back(t, type, attend(t, type, x, 20, false), x);
    return attention_layer(t, type, x);
}

static value mixture_layer(trial *t, quant_type type, value x)
{
    x = project_back(t, type, trial_input(t, WIDTH, 1), x);
    x = mix_experts(t, type, x, false);
    plan_output(t->builder, x);
    return project_normed(t, type, x, (const int[]){64, 0});
}

static value gemma_layer(trial *t, quant_type type, value x)
{
    x = add_normed(t, x, project_back(t, type, attend(t, type, x, 20, true), (value){0}), 1);
    x = add_normed(t, x, feed_forward(t, type, x, GLU_GELU, (value){0}), 1);
    project_step per_layer = {.in = x, .glu = GLU_GELU, .up = trial_slice(t, 64, WIDTH, 1)};
    value gated = project(t, type, per_layer, (const int[]){WIDTH, 0});
    return add_normed(t, x, project_back(t, type, gated, (value){0}), 0.8f);
}

static value gemma_mixture_layer(trial *t, quant_type type, value x)
{
    x = add_normed(t, x, project_back(t, type, trial_input(t, WIDTH, 1), (value){0}), 1);
    combine_step both = {.b = mix_experts(t, type, x, true)};
    both.a = feed_forward(t, type, x, GLU_GELU, (value){0});
    both.a_norm = trial_norm(t, WIDTH);
    both.b_norm = trial_norm(t, WIDTH);
    return add_normed(t, x, plan_combine(t->builder, &both), 0.8f);
}

static value delta_layer(trial *t, quant_type type, value x)
{
    enum { HEADS = WIDTH / HEAD, CHANNELS = 2 * HEAD + WIDTH };
    plan_builder *b = t->builder;
    value all = project_normed(t, type, x, (const int[]){CHANNELS, WIDTH, HEADS, HEADS, 0});
    delta_step args = {
        .qkv = plan_slice(b, all, 0, CHANNELS),
        .gate = plan_slice(b, all, CHANNELS, WIDTH),
        .alpha = plan_slice(b, all, CHANNELS + WIDTH, HEADS),
        .beta = plan_slice(b, all, CHANNELS + WIDTH + HEADS, HEADS),
        .key_heads = 1,
        .ring = plan_cache(b, &(cache){CACHE_RING, .channels = CHANNELS, .taps = 4}),
        .state = plan_cache(b, &(cache){CACHE_MATRIX, HEADS, HEAD, HEAD}),
    };
    args.taps = trial_floats(t, 4, CHANNELS, -1, 1);
    args.decay = trial_floats(t, HEADS, 1, -0.2f, -0.002f);
    args.alpha_bias = trial_bias(t, HEADS);
    args.norm = trial_norm(t, HEAD);
    args.norm.epsilon = 1e-4f; /* a first row's output can be near 0, and its norm would magnify any earlier error */
    return project_back(t, type, plan_delta(b, &args), x);
}

static value short_conv_layer(trial *t, quant_type type, value x)
{
    short_conv_step args = {.in = project_normed(t, type, x, (const int[]){3 * WIDTH, 0})};
    args.taps = trial_floats(t, 3, WIDTH, -1, 1);
    args.ring = plan_cache(t->builder, &(cache){CACHE_RING, .channels = WIDTH, .taps = 3});
    return project_back(t, type, plan_short_conv(t->builder, &args), x);
}

static value latent_layer(trial *t, quant_type type, value x)
{
    enum { HEADS = 2, RANK = 512, PLAIN = 128, TURNED = 64, KEY = RANK + TURNED, QUERIES = HEADS * (PLAIN + TURNED) };
    plan_builder *b = t->builder;
    value both = project_normed(t, type, x, (const int[]){QUERIES, KEY, 0});
    project_step absorb = {.in = plan_slice(b, both, 0, QUERIES)};
    absorb.w[0] = trial_matrices(t, type == QUANT_F16 ? type : QUANT_Q8_0, PLAIN, RANK, HEADS);
    attend_step args = {.q = plan_project(b, &absorb), .k = plan_slice(b, both, QUERIES, KEY), .heads = HEADS};
    args.scale = 0.04f;
    args.k_norm = trial_norm(t, RANK);
    args.rope = (rope){trial_rope(t, TURNED / 2).frequencies, RANK, true};
    args.cache = plan_cache(b, &(cache){CACHE_PAGED, 1, KEY, RANK, QUANT_F16, QUANT_F16, .value_in_key = true});
    project_step expand = {.in = plan_attend(b, &args), .w = {trial_matrices(t, type, RANK, PLAIN, HEADS)}};
    return project_back(t, type, plan_project(b, &expand), x);
}

/* The table is also the output matrix. The last feed-forward runs on the wanted rows alone. */
static value whole_model(trial *t, quant_type type, value x)
{
    t->vocabulary = 203;
    t->pick = 10;
    const weight *table = trial_matrix(t, type, WIDTH, t->vocabulary);
    combine_step start = {.a = plan_embed(t->builder, &(embed_step){table, 16}), .b = x};
    x = attention_layer(t, type, plan_combine(t->builder, &start));
    x = dense_layer(t, type, plan_gather(t->builder, x));
    return plan_project(t->builder,
                        &(project_step){.in = x, .norm = trial_norm(t, WIDTH), .w = {table}, .soft_cap = 5});
}

static value timed_model(trial *t, quant_type type, value x)
{
    t->timed = true;
    return whole_model(t, type, x);
}

/* Begins after the gather and ends inside the feed-forward: its input has the wanted rows, and is an output too. */
static value model_part(trial *t, quant_type type, value x)
{
    value logits = whole_model(t, type, x);
    t->pick = 0;
    t->first_step = 6;
    t->end_step = 7;
    return logits;
}

/* One weight in two steps that group it differently, and a value that is read as two kinds of operand. */
static value reused_weight(trial *t, quant_type type, value x)
{
    const weight *twice = trial_matrix(t, type, WIDTH, WIDTH);
    project_step gated = {.in = plan_project(t->builder, &(project_step){.in = x, .w = {twice}}), .glu = GLU_SILU};
    gated.w[0] = trial_matrix(t, type, WIDTH, WIDTH);
    gated.w[1] = twice;
    gated.add = gated.in;
    return plan_project(t->builder, &gated);
}

static value join_layer(trial *t, quant_type type, value x)
{
    join_step args = {.in = trial_slice(t, 8, WIDTH, 3), .state = x, .norm = trial_norm(t, WIDTH)};
    args.state_norms[0] = trial_norm(t, WIDTH);
    args.state_norms[1] = trial_norm(t, -1);
    args.ring = plan_cache(t->builder, &(cache){CACHE_RING, .channels = WIDTH, .taps = 2, .is_hint = true});
    return project_back(t, type, plan_join(t->builder, &args), (value){0});
}

/* Drafts see the cells and lines that the other steps have only stored, and then their own. */
static value mtp_model(trial *t, quant_type type, value x)
{
    plan_builder *b = t->builder;
    t->vocabulary = 603;
    t->pick = 10;
    embed_step embed = {trial_matrix(t, type, WIDTH, t->vocabulary), 16};
    project_step head = {.in = plan_gather(b, x), .w = {trial_matrix(t, type, WIDTH, t->vocabulary)}};
    plan_output(b, plan_project(b, &head));

    join_step join = {plan_embed(b, &embed), x, trial_norm(t, WIDTH)};
    join.state_norms[0] = trial_norm(t, WIDTH);
    join.state_norms[1] = trial_norm(t, WIDTH);
    join.ring = plan_cache(b, &(cache){CACHE_RING, .channels = WIDTH, .taps = 2, .is_hint = true});
    project_step mix = {.in = plan_join(b, &join), .w = {trial_matrix(t, type, 2 * WIDTH, WIDTH)}};
    x = plan_project(b, &mix);
    attend_step args = {.k = plan_slice(b, x, 0, HEAD), .v = plan_slice(b, x, HEAD, HEAD), .cache = paged_cache(t, 0)};
    args.rope = trial_rope(t, HEAD / 2);
    plan_attend(b, &args);

    plan_begin_drafts(b);
    join.in = plan_embed(b, &embed);
    mix.in = plan_join(b, &(join_step){.in = join.in, .norm = join.norm, .ring = join.ring});
    args.q = x = plan_project(b, &mix);
    args.k = plan_slice(b, x, 0, HEAD);
    args.v = plan_slice(b, x, HEAD, HEAD);
    args.heads = WIDTH / HEAD;
    args.scale = 0.03f;
    join.state = project_back(t, type, plan_attend(b, &args), (value){0});
    plan_join(b, &join);
    head.in = plan_gather(b, join.state);
    return plan_project(b, &head);
}

static void script_with_drafts(trial *t)
{
    const turn both = {{{0, 1}, {1, 1}}, .drafts = true};
    trial_turn(t, &(turn){{{0, 70}, {1, 32}}, WANT_LAST});
    trial_turn(t, &both);
    trial_turn(t, &(turn){{{0, 1}, {1, 1}}, .drafts = true, .pick_among = 2 * PICK_GRAIN});
    trial_turn(t, &(turn){{{1, 16, .tentative = 16, .rejected = 16}}});
    trial_turn(t, &(turn){{{1, 1}}, .drafts = true, .pick_among = PICK_GRAIN});
    trial_turn(t, &(turn){{{0, 4, .tentative = 4, .rejected = 2}, {1, 1}}});
    trial_turn(t, &both);
}

typedef struct layer_form {
    const char *name;
    value (*add)(trial *t, quant_type type, value x);
    void (*script)(trial *t);
} layer_form;

static const layer_form layer_forms[] = {
    {"dense", dense_layer, trial_each_regime},   {"attention", attention_layer, trial_history},
    {"two-windows", two_windows, trial_history}, {"mixture", mixture_layer, trial_each_regime},
    {"gemma", gemma_layer, trial_each_regime},   {"gemma-mixture", gemma_mixture_layer, trial_each_regime},
    {"delta", delta_layer, trial_history},       {"short-conv", short_conv_layer, trial_each_regime},
    {"latent", latent_layer, trial_each_regime}, {"reused-weight", reused_weight, trial_each_regime},
    {"model", whole_model, trial_history},       {"timed-model", timed_model, trial_each_regime},
    {"model-part", model_part, trial_history},   {"mixture", mixture_layer, trial_exact_rows},
    {"gemma", gemma_layer, trial_exact_rows},    {"gemma-mixture", gemma_mixture_layer, trial_exact_rows},
    {"delta", delta_layer, trial_exact_rows},    {"latent", latent_layer, trial_exact_rows},
    {"model", whole_model, trial_exact_rows},    {"join", join_layer, trial_history},
    {"join", join_layer, trial_exact_rows},      {"join-handed", join_layer, trial_handovers},
    {"mtp", mtp_model, script_with_drafts},
};

static void layer_case(suite *s, const layer_form *f, quant_type type)
{
    const char *prefix = f->script == trial_exact_rows ? "exact/" : "";
    trial *t = trial_begin(s, "%slayer/%s/%s", prefix, trial_type_name(type), f->name);
    if (!t)
        return;
    t->chain = true;
    f->script(t);
    trial_end(t, f->add(t, type, trial_input(t, WIDTH, 1)));
}

void cases_layers(suite *s)
{
    for (size_t i = 0; i < COUNT_OF(layer_forms); i++) {
        layer_case(s, &layer_forms[i], QUANT_F16);
        layer_case(s, &layer_forms[i], QUANT_Q4_K);
    }
}
