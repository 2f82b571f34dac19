/* Gemma 4: a norm on both sides of each block, and window and global layers with heads of different sizes.
 * The 26B has experts beside each dense block. The E models have per-layer embeddings, and late layers that
 * read the caches of earlier ones. */
#include "model/families.h"

#include <math.h>

/* Window layers, or global ones. */
typedef struct layer_kind {
    attention attention;
    const cache *latest; /* of the last layer of this kind that has its own */
} layer_kind;

/* For layers that lack the value matrix, where the key's serves twice, or lack both and read an earlier cache. */
static attend_step prepare_without_values(loader *l, value x, const layer_kind *kind, bool own_cache)
{
    const attention *a = &kind->attention;
    int q_width = a->heads * a->head_size, k_width = a->cache_heads * a->head_size;
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "attn_q", q_width);
    if (own_cache)
        project_add_matrix(l, &project, "attn_k", k_width);
    value qk = adapted_project(l, &project);

    attend_step args = {.heads = a->heads, .rope = a->rope, .scale = a->scale, .cache = kind->latest};
    args.sees_ahead = a->sees_ahead;
    args.q = plan_slice(l->plan, qk, 0, q_width);
    args.q_norm = load_norm(l, "attn_q_norm.weight", a->head_size);
    if (own_cache) {
        args.k = args.v = plan_slice(l->plan, qk, q_width, k_width);
        args.k_norm = load_norm(l, "attn_k_norm.weight", a->head_size);
        args.cache = attention_cache(l, a);
    }
    return args;
}

static value attention_block(loader *l, value x, layer_kind *kind)
{
    attention *a = &kind->attention;
    a->cache_heads = load_count(l, "attention.head_count_kv", a->heads);
    bool own_cache = l->layer < l->model->layers - load_count_or(l, "attention.shared_kv_layers", 0, MAX_LAYERS);
    if (!own_cache && !kind->latest)
        plan_fail(l->plan, HEARTH_INVALID, "layer %d shares a cache, but no earlier layer of its kind has one",
                  l->layer);

    bool has_values = own_cache && (loader_has(l, "attn_v.weight") || loader_has(l, "attn_qkv.weight"));
    attend_step args = has_values ? attention_prepare(l, x, a) : prepare_without_values(l, x, kind, own_cache);
    if (own_cache) {
        args.v_norm.epsilon = l->epsilon;
        kind->latest = args.cache;
    } else {
        static const char *const spare[] = {"attn_k.weight", "attn_k.scale", "attn_k_norm.weight", "attn_v.weight",
                                            "attn_v.scale"};
        for (size_t i = 0; i < COUNT_OF(spare); i++) {
            loader_skip(l, spare[i]);
            adapted_skip(l, spare[i]);
        }
    }
    return layer_output(l, plan_attend(l->plan, &args), "attn_output", 1, (value){0});
}

static value feed_forward_block(loader *l, value x)
{
    feed_forward f = {.in = x, .norm = load_norm(l, "ffn_norm.weight", x.width), .glu = GLU_GELU};
    value dense = layer_dense(l, &f);
    if (!loader_has(l, "ffn_gate_inp.weight"))
        return dense;

    f.norm = load_norm(l, "pre_ffw_norm_2.weight", x.width);
    feed_forward router_input = {.in = x, .norm = load_norm(l, "ffn_gate_inp.scale", x.width)};
    route_step routing = routing_load(l, &router_input, SCORE_SOFTMAX, true);
    routing.logit_scale = 1 / sqrtf((float)x.width);
    routing.expert_scale = load_optional_floats(l, "ffn_down_exps.scale", l->model->experts, 1);

    combine_step both = {.a = dense, .b = layer_experts(l, &f, &routing)};
    both.a_norm = load_norm(l, "post_ffw_norm_1.weight", x.width);
    both.b_norm = load_norm(l, "post_ffw_norm_2.weight", x.width);
    return plan_combine(l->plan, &both);
}

/* `size` values for each layer, from the token's own line and from its embedding `x`. */
static value per_layer_inputs(loader *l, value x, int size)
{
    int width = size * l->model->layers;
    project_step project = {.in = x, .scale = 1 / sqrtf((float)x.width)};
    project_add_matrix(l, &project, "per_layer_model_proj", width);
    const weight *table = load_table(l, "per_layer_token_embd.weight", width, l->model->vocabulary);

    combine_step both = {.a = adapted_project(l, &project), .scale = sqrtf(0.5f)};
    both.a_norm = load_norm(l, "per_layer_proj_norm.weight", size);
    both.b = adapted_embed(l, &(embed_step){.table = table, .scale = sqrtf((float)size)});
    return plan_combine(l->plan, &both);
}

static value per_layer_block(loader *l, value x, value input)
{
    project_step gate = {.in = x, .glu = GLU_GELU, .up = input};
    project_add_matrix(l, &gate, "inp_gate", input.width);
    return layer_output(l, adapted_project(l, &gate), "proj", 1, (value){0});
}

static float output_scale(loader *l)
{
    const weight *stored = load_optional_floats(l, "layer_output_scale.weight", 1, 1);
    float scale = stored && stored->data ? *(const float *)stored->data : 1;
    if (!isnormal(scale))
        plan_fail(l->plan, HEARTH_INVALID, "tensor blk.%d.layer_output_scale.weight is %g", l->layer, scale);
    return scale;
}

void gemma4_build(loader *l)
{
    layer_kind global = {.attention = attention_load(l, (rope_style){0})};
    global.attention.scale = 1;
    global.attention.head_norms = true;
    layer_kind local = global;
    local.attention.head_size = load_count(l, "attention.key_length_swa", MAX_HEAD_SIZE);
    local.attention.sees_ahead = l->options->takes_images; /* global layers stay causal within an image */
    local.attention.window = attention_window(l);
    local.attention.rope = rope_load_windowed(l, local.attention.head_size);

    value x = layer_embed(l, sqrtf((float)l->model->width));
    int input_size = load_count_or(l, "embedding_length_per_layer_input", 0, MAX_HEAD_SIZE);
    l->model->has_layer_embeddings = input_size > 0;
    value inputs = input_size ? per_layer_inputs(l, x, input_size) : (value){0};
    while (loader_next_layer(l)) {
        float scale = output_scale(l);
        value seen = attention_block(l, x, attention_slides(l, 6) ? &local : &global);
        x = layer_add_normed(l, x, seen, "post_attention_norm.weight", 1);
        x = layer_add_normed(l, x, feed_forward_block(l, x), "post_ffw_norm.weight", input_size ? 1 : scale);
        if (input_size) {
            value input = plan_slice(l->plan, inputs, l->layer * input_size, input_size);
            x = layer_add_normed(l, x, per_layer_block(l, x, input), "post_norm.weight", scale);
        }
    }
    layer_head(l, x, &(head_args){.soft_cap = load_number(l, "final_logit_softcapping", 0)});
}
