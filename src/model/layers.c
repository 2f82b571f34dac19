#include "model/layers.h"

#include <assert.h>
#include <math.h>

void project_add_matrix(loader *l, project_step *args, const char *stem, int outputs)
{
    int slot = 0;
    while (slot < MAX_MATRICES && args->w[slot])
        slot++;
    assert(slot < MAX_MATRICES);
    args->w[slot] = load_matrix(l, loader_name("%s.weight", stem).text, args->in.width, outputs);
    args->bias[slot] = load_optional_floats(l, loader_name("%s.bias", stem).text, outputs, 1);
}

value layer_embed(loader *l, float scale)
{
    const weight *table = load_table(l, "token_embd.weight", l->model->width, ANY_SIZE);
    l->model->vocabulary = table ? table->outputs : 1;
    embed_step args = {.table = table, .scale = scale};
    if (l->options->takes_images) {
        if (adapted_has(l, table))
            plan_fail(l->plan, HEARTH_UNSUPPORTED, "images do not go with an adapter of the token embeddings");
        args.given = plan_input(l->plan, l->model->width);
    }
    return adapted_embed(l, &args);
}

value layer_output(loader *l, value in, const char *stem, float scale, value add)
{
    project_step args = {.in = in, .scale = scale, .add = add};
    project_add_matrix(l, &args, stem, l->model->width);
    return adapted_project(l, &args);
}

/* A grouped product takes no trellis, so each group is a product of its own, and `spread` puts them side by side. */
static value project_each(loader *l, value in, const weight *w, int first, int count)
{
    if (count == 1)
        return plan_project(l->plan, &(project_step){.in = in, .w = {load_one_matrix(l, w, first)}});
    spread_step args = {.streams = MAX_STREAMS};
    while (count % args.streams)
        args.streams--;
    if (args.streams == 1) {
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s cannot be EXL3 with %d matrices", w->name, w->matrices);
        return (value){0};
    }
    int width = in.width / args.streams, each = count / args.streams;
    for (int i = 0; i < args.streams; i++)
        args.in[i] = project_each(l, plan_slice(l->plan, in, i * width, width), w, first + i * each, each);
    return plan_spread(l->plan, &args);
}

value layer_groups(loader *l, value in, const char *name, int groups, int outputs)
{
    if (in.width % groups)
        plan_fail(l->plan, HEARTH_INVALID, "%d values do not make %d equal groups", in.width, groups);
    const weight *w = load_groups(l, name, in.width / groups, outputs, groups);
    if (w && quant_is_trellis(w->type))
        return project_each(l, in, w, 0, groups);
    return plan_project(l->plan, &(project_step){.in = in, .w = {w}});
}

value layer_add_normed(loader *l, value x, value update, const char *norm_name, float scale)
{
    combine_step args = {.a = x, .b = update, .b_norm = load_norm(l, norm_name, x.width), .scale = scale};
    return plan_combine(l->plan, &args);
}

void layer_head(loader *l, value x, const head_args *head)
{
    value wanted = plan_is_gathered(l->plan, x) ? x : plan_gather(l->plan, x);
    project_step args = {.in = wanted, .scale = head->scale, .soft_cap = head->soft_cap};
    if (!head->has_no_norm)
        args.norm = load_norm(l, head->norm ? head->norm : "output_norm.weight", x.width);
    if (l->options->headless) {
        loader_skip(l, "output.weight");
        loader_skip(l, "output.bias");
        loader_skip(l, "output.scale");
        adapted_skip(l, "output.weight");
        plan_output(l->plan, plan_combine(l->plan, &(combine_step){.a = args.in, .a_norm = args.norm}));
        return;
    }
    bool tied = !loader_has(l, "output.weight"); /* an adapter of the table changes only the embedding */
    project_add_matrix(l, &args, tied ? "token_embd" : "output", l->model->vocabulary);
    plan_output(l->plan, tied ? plan_project(l->plan, &args) : adapted_project(l, &args));
}

/* ---- Attention ---- */

attention attention_load(loader *l, rope_style style)
{
    attention a = {.heads = load_count(l, "attention.head_count", MAX_HEADS)};
    a.cache_heads = load_count_or(l, "attention.head_count_kv", a.heads, a.heads);
    a.head_size = load_count_or(l, "attention.key_length", l->model->width / a.heads, MAX_HEAD_SIZE);
    if (load_count_or(l, "attention.value_length", a.head_size, MAX_HEAD_SIZE) != a.head_size)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "attention's keys and values differ in length");
    a.scale = load_number(l, "attention.scale", 1 / sqrtf((float)a.head_size));
    if (!style.size)
        style.size = a.head_size;
    a.rope = rope_load(l, &style);
    return a;
}

int attention_window(loader *l)
{
    int window = load_count_or(l, "attention.sliding_window", 0, MAX_CONTEXT);
    return window < MAX(l->model->trained_context, l->options->context) ? window : 0;
}

bool attention_slides(loader *l, int period)
{
    const char *name = "attention.sliding_window_pattern";
    const source_key *pattern = load_key(l, name);
    if (pattern && pattern->is_array)
        return load_flag(l, name, false);
    period = load_count_or(l, name, period, MAX_LAYERS);
    return period == 0 || (l->layer + 1) % period != 0;
}

const cache *attention_cache(loader *l, const attention *a)
{
    return plan_cache(l->plan, &(cache){.kind = CACHE_PAGED,
                                        .heads = a->cache_heads,
                                        .key_size = a->head_size,
                                        .value_size = a->head_size,
                                        .key_type = l->options->key_type,
                                        .value_type = l->options->value_type,
                                        .window = a->window});
}

static attend_step prepare(loader *l, value x, const attention *a, bool with_queries)
{
    int q_width = a->heads * a->head_size * (a->gated ? 2 : 1), k_width = a->cache_heads * a->head_size;
    project_step project = {.in = x, .norm = a->has_no_norm ? (norm){0} : load_norm(l, "attn_norm.weight", x.width)};
    if (loader_has(l, "attn_qkv.weight")) {
        project_add_matrix(l, &project, "attn_qkv", q_width + 2 * k_width);
    } else {
        if (with_queries)
            project_add_matrix(l, &project, "attn_q", q_width);
        project_add_matrix(l, &project, "attn_k", k_width);
        project_add_matrix(l, &project, "attn_v", k_width);
    }
    value qkv = adapted_project(l, &project);

    attend_step args = {.rope = a->rope, .scale = a->scale, .cache = a->cache ? a->cache : attention_cache(l, a)};
    args.rope_axes = a->rope_axes;
    args.k = plan_slice(l->plan, qkv, qkv.width - 2 * k_width, k_width);
    args.v = plan_slice(l->plan, qkv, qkv.width - k_width, k_width);
    if (with_queries) {
        args.q = plan_slice(l->plan, qkv, 0, q_width);
        args.heads = a->heads;
        args.gated = a->gated;
        args.sees_ahead = a->sees_ahead;
    }
    if (a->head_norms && with_queries)
        args.q_norm = load_norm(l, "attn_q_norm.weight", a->head_size);
    if (a->head_norms)
        args.k_norm = load_norm(l, "attn_k_norm.weight", a->head_size);
    return args;
}

attend_step attention_prepare(loader *l, value x, const attention *a)
{
    return prepare(l, x, a, true);
}

const cache *attention_store(loader *l, value x, const attention *a)
{
    attend_step args = prepare(l, x, a, false);
    plan_attend(l->plan, &args);
    return args.cache;
}

value layer_attention(loader *l, value x, const attention *a)
{
    attend_step args = attention_prepare(l, x, a);
    return layer_output(l, plan_attend(l->plan, &args), "attn_output", a->output_scale, x);
}

/* ---- Feed-forward ---- */

feed_forward feed_forward_residual(loader *l, value x, const char *norm_name)
{
    return (feed_forward){.in = x, .norm = load_norm(l, norm_name, x.width), .glu = GLU_SILU, .add = x};
}

glu feed_forward_capped_glu(loader *l)
{
    float routed = load_number(l, "swiglu_clamp_exp", 0), shared = load_number(l, "swiglu_clamp_shexp", routed);
    if (shared != routed || (routed != 0 && routed != 10))
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "the SwiGLU limits are %g and %g, but only 10 for both is supported",
                  routed, shared);
    return routed != 0 ? GLU_CAPPED : GLU_SILU;
}

/* The GLU of a matrix that holds the gate and then the up matrix. */
static value fused_glu(loader *l, const feed_forward *f, int hidden)
{
    project_step args = {.in = f->in, .norm = f->norm, .w = {load_matrix(l, "ffn_up.weight", f->in.width, 2 * hidden)}};
    if (adapted_has(l, args.w[0]))
        return adapted_glu(l, adapted_project(l, &args), f->glu, 1);
    args.w[1] = load_part(l, args.w[0], hidden, hidden);
    args.w[0] = load_part(l, args.w[0], 0, hidden);
    args.glu = f->glu;
    return plan_project(l->plan, &args);
}

value layer_dense(loader *l, const feed_forward *f)
{
    int hidden = load_count(l, "feed_forward_length", MAX_WIDTH);
    if (f->fused && !loader_has(l, "ffn_gate.weight"))
        return layer_output(l, fused_glu(l, f, hidden), "ffn_down", f->scale, f->add);
    project_step args = {.in = f->in, .norm = f->norm, .glu = f->glu};
    project_add_matrix(l, &args, "ffn_gate", hidden);
    project_add_matrix(l, &args, "ffn_up", hidden);
    return layer_output(l, adapted_project(l, &args), "ffn_down", f->scale, f->add);
}

route_step routing_load(loader *l, const feed_forward *f, route_score score, bool renormalize)
{
    enum { GATING_UNSET, GATING_SOFTMAX, GATING_SIGMOID, GATING_LATE_SOFTMAX, GATING_ROOT_SOFTPLUS };
    const route_score scores[] = {score, SCORE_SOFTMAX, SCORE_SIGMOID, [GATING_ROOT_SOFTPLUS] = SCORE_ROOT_SOFTPLUS};
    int experts = l->model->experts;
    if (!experts)
        load_count(l, "expert_count", MAX_EXPERTS); /* to fail in the usual words */
    int gating = load_count_or(l, "expert_gating_func", GATING_UNSET, GATING_ROOT_SOFTPLUS);
    if (gating == GATING_LATE_SOFTMAX)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "an expert_gating_func of %d is not supported", gating);
    route_step args = {.in = f->in, .norm = f->norm, .used = l->model->experts_used};
    args.router = load_matrix(l, "ffn_gate_inp.weight", f->in.width, experts);
    args.bias = load_optional_floats(l, "ffn_gate_inp.bias", experts, 1);
    args.choice_bias = load_optional_floats(l, "exp_probs_b.bias", experts, 1);
    args.score = scores[gating];
    args.renormalize = load_flag(l, "expert_weights_norm", renormalize);
    args.scale = load_number(l, "expert_weights_scale", 1);
    int groups = load_count_or(l, "expert_group_count", 0, MAX_EXPERTS);
    if (groups > 1) {
        args.groups = groups;
        args.groups_used = load_count(l, "expert_group_used_count", groups);
    }
    return args;
}

static expert_set load_routed(loader *l)
{
    int width = l->model->width, experts = l->model->experts;
    bool own_width = load_key(l, "expert_feed_forward_length") != NULL;
    int hidden = load_count(l, own_width ? "expert_feed_forward_length" : "feed_forward_length", MAX_WIDTH);
    expert_set set = {0};
    if (loader_has(l, "ffn_gate_up_exps.weight")) {
        const weight *both = load_matrices(l, "ffn_gate_up_exps.weight", width, 2 * hidden, experts);
        set.gate = load_part(l, both, 0, hidden);
        set.up = load_part(l, both, hidden, hidden);
    } else {
        set.gate = load_matrices(l, "ffn_gate_exps.weight", width, hidden, experts);
        set.up = load_matrices(l, "ffn_up_exps.weight", width, hidden, experts);
    }
    set.down = load_matrices(l, "ffn_down_exps.weight", hidden, width, experts);
    set.gate_bias = load_optional_floats(l, "ffn_gate_exps.bias", hidden, experts);
    set.up_bias = load_optional_floats(l, "ffn_up_exps.bias", hidden, experts);
    set.down_bias = load_optional_floats(l, "ffn_down_exps.bias", width, experts);
    return set;
}

static expert_set load_shared(loader *l)
{
    int width = l->model->width;
    expert_set set = {.gate = load_matrix(l, "ffn_gate_shexp.weight", width, ANY_SIZE)};
    int hidden = set.gate ? set.gate->outputs : 1;
    set.up = load_matrix(l, "ffn_up_shexp.weight", width, hidden);
    set.down = load_matrix(l, "ffn_down_shexp.weight", hidden, width);
    return set;
}

value layer_experts(loader *l, const feed_forward *f, const route_step *routing)
{
    experts_step args = {.in = f->in, .norm = f->norm, .glu = f->glu, .scale = f->scale, .add = f->add};
    args.routed = load_routed(l);
    if (loader_has(l, "ffn_down_shexp.weight")) {
        args.shared = load_shared(l);
        args.shared_gate = load_optional_floats(l, "ffn_gate_inp_shexp.weight", f->in.width, 1);
    }
    if (adapted_has(l, args.shared.gate) || adapted_has(l, args.shared.up) || adapted_has(l, args.shared.down) ||
        adapted_has(l, args.shared_gate)) {
        args.add = adapted_shared_expert(l, &args);
        args.shared = (expert_set){0};
        args.shared_gate = NULL;
    }
    args.routes = plan_route(l->plan, routing);
    return plan_experts(l->plan, &args);
}

value layer_feed_forward(loader *l, const feed_forward *f, route_score score, bool renormalize)
{
    if (!l->model->experts || l->layer < load_count_or(l, "leading_dense_block_count", 0, MAX_LAYERS))
        return layer_dense(l, f);
    route_step routing = routing_load(l, f, score, renormalize);
    return layer_experts(l, f, &routing);
}

void layers_plain_decoder(loader *l, const attention *a)
{
    value x = layer_embed(l, 1);
    while (loader_next_layer(l)) {
        x = layer_attention(l, x, a);
        feed_forward f = feed_forward_residual(l, x, "ffn_norm.weight");
        x = layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
    }
    layer_head(l, x, &(head_args){0});
}
