/* Qwen3.5 and later, dense or with experts: three layers in four are a gated delta net, the fourth attends. */
#include "model/families.h"

static value delta_layer(loader *l, value x)
{
    plan_builder *b = l->plan;
    int heads = load_count(l, "ssm.time_step_rank", MAX_HEADS);
    int key_heads = load_count(l, "ssm.group_count", heads);
    int key_size = load_count(l, "ssm.state_size", MAX_HEAD_SIZE);
    int inner = load_count(l, "ssm.inner_size", MAX_WIDTH);
    int taps = load_count(l, "ssm.conv_kernel", MAX_TAPS);
    int channels = 2 * key_heads * key_size + inner;

    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    if (loader_has(l, "attn_qkv_gate.weight")) {
        project_add_matrix(l, &project, "attn_qkv_gate", channels + inner);
    } else {
        project_add_matrix(l, &project, "attn_qkv", channels);
        project_add_matrix(l, &project, "attn_gate", inner);
    }
    if (loader_has(l, "ssm_beta_alpha.weight")) {
        project_add_matrix(l, &project, "ssm_beta_alpha", 2 * heads);
    } else {
        project_add_matrix(l, &project, "ssm_beta", heads);
        project_add_matrix(l, &project, "ssm_alpha", heads);
    }
    value all = adapted_project(l, &project);

    delta_step args = {.key_heads = key_heads};
    args.qkv = plan_slice(b, all, 0, channels);
    args.gate = plan_slice(b, all, channels, inner);
    args.beta = plan_slice(b, all, channels + inner, heads);
    args.alpha = plan_slice(b, all, channels + inner + heads, heads);
    args.taps = load_floats(l, "ssm_conv1d.weight", taps, channels);
    args.decay = load_floats(l, "ssm_a", heads, 1);
    args.alpha_bias = load_floats(l, "ssm_dt.bias", heads, 1);
    args.norm = load_norm(l, "ssm_norm.weight", inner / heads);
    args.ring = plan_cache(b, &(cache){.kind = CACHE_RING, .channels = channels, .taps = taps});
    args.state = plan_cache(
        b, &(cache){.kind = CACHE_MATRIX, .heads = heads, .key_size = key_size, .value_size = inner / heads});
    return layer_output(l, plan_delta(b, &args), "ssm_out", 1, x);
}

static bool is_recurrent(loader *l)
{
    int period = load_count_or(l, "full_attention_interval", 4, MAX_LAYERS);
    return load_flag(l, "attention.recurrent_layers", period == 0 || (l->layer + 1) % period != 0);
}

static value feed_forward_layer(loader *l, value x)
{
    feed_forward f = feed_forward_residual(l, x, "post_attention_norm.weight");
    return layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
}

void qwen35_build(loader *l)
{
    /* RoPE has sections for an image's time, row and column. In text all three are the position. */
    attention a = attention_load(l, (rope_style){0});
    a.gated = a.head_norms = true;

    value embedding = layer_embed(l, 1), x = embedding;
    while (loader_next_layer(l))
        x = feed_forward_layer(l, is_recurrent(l) ? delta_layer(l, x) : layer_attention(l, x, &a));
    layer_head(l, x, &(head_args){0});

    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    a.cache = attention_store(l, block.in, &a);
    mtp_finish(l, &block, feed_forward_layer(l, layer_attention(l, mtp_begin_drafts(l, &block), &a)));
}
