#include "model/delta_net.h"

delta_step delta_net_prepare(loader *l, value x, norm input_norm)
{
    plan_builder *b = l->plan;
    int heads = load_count(l, "ssm.time_step_rank", MAX_HEADS);
    int key_heads = load_count(l, "ssm.group_count", heads);
    int key_size = load_count(l, "ssm.state_size", MAX_HEAD_SIZE);
    int inner = load_count(l, "ssm.inner_size", MAX_WIDTH);
    int taps = load_count(l, "ssm.conv_kernel", MAX_TAPS);
    int channels = 2 * key_heads * key_size + inner;

    project_step project = {.in = x, .norm = input_norm};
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
    return args;
}

bool delta_net_is_here(loader *l)
{
    int period = load_count_or(l, "full_attention_interval", 4, MAX_LAYERS);
    return load_flag(l, "attention.recurrent_layers", period == 0 || (l->layer + 1) % period != 0);
}
