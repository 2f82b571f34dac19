/* What GLM-5.3 Flash's checkpoints call their settings and tensors. */
#include "format/checkpoint_parts.h"

#include <float.h>
#include <string.h>

const key_rule checkpoint_glm5_keys[] = {
    {"q_lora_rank", "attention.q_lora_rank", KEY_U32},
    {"kv_lora_rank", "attention.kv_lora_rank", KEY_U32},
    {"kv_lora_rank", "attention.key_length", KEY_U32},
    {"kv_lora_rank", "attention.value_length", KEY_U32},
    {"qk_nope_head_dim", "attention.key_length_mla", KEY_U32},
    {"v_head_dim", "attention.value_length_mla", KEY_U32},
    {"index_n_heads", "attention.indexer.head_count", KEY_U32},
    {"index_head_dim", "attention.indexer.key_length", KEY_U32},
    {"index_topk", "attention.indexer.top_k", KEY_U32},
    {"index_kpool", "attention.indexer.kpool", KEY_U32},
    {"index_kpool_always_select_tail", "attention.indexer.kpool_select_tail", KEY_BOOL},
    {"hc_mult", "hyper_connection.count", KEY_U32},
    {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", KEY_U32},
    {"hc_eps", "hyper_connection.epsilon", KEY_F32},
    {"swiglu_limit", "swiglu_clamp_exp", KEY_F32},
    {"swiglu_limit", "swiglu_clamp_shexp", KEY_F32},
    {0},
};

/* Published configs group these settings, and those win over the fields that transformers writes. */
static void add_delta_keys(checkpoint *c)
{
    const json_t *group = config_field(c->config, "linear_attn_config");
    int heads = config_count_in(c, group, "num_heads", config_count(c, "linear_num_heads"));
    if (heads != config_count(c, "num_attention_heads"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: the two kinds of attention differ in their heads");
    checkpoint_set_count(c, "kda.head_dim", config_count_in(c, group, "head_dim", config_count(c, "linear_head_dim")));
    int taps = config_count_in(c, group, "short_conv_kernel_size", config_count(c, "linear_conv_kernel_dim"));
    checkpoint_set_count(c, "ssm.conv_kernel", taps);

    const json_t *bound = json_object_get(group, "gate_lower_bound");
    bound = bound ? bound : json_object_get(c->config, "linear_lower_bound");
    double least = json_is_null(bound) ? -5 : json_number_value(bound);
    if (least >= 0 || least < -FLT_MAX)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: the gate's lower bound is not a number below 0");
    else if (!json_is_null(bound) || (group && !json_is_false(config_field(group, "safe_gate"))))
        checkpoint_set_number(c, "kda.gate_lower_bound", least);
}

static bool list_says(const checkpoint *c, const char *list, int layer, const char *type)
{
    const char *found = json_string_value(json_array_get(config_field(c->config, list), (size_t)layer));
    return found && strcmp(found, type) == 0;
}

void checkpoint_add_glm5_keys(checkpoint *c)
{
    c->rope_size = config_count_in(c, c->config, "qk_rope_head_dim", 0);
    checkpoint_set_number(c, "attention.layer_norm_epsilon", 1e-6);
    add_delta_keys(c);

    int32_t cache_heads[CHECKPOINT_MAX_LAYERS + 1], own_indexers[CHECKPOINT_MAX_LAYERS];
    int dense = 0;
    for (int layer = 0; layer < c->layers; layer++) {
        cache_heads[layer] = !config_layer_is(c, layer, "linear_attention");
        own_indexers[layer] = !list_says(c, "indexer_types", layer, "shared");
        dense += list_says(c, "mlp_layer_types", layer, "dense");
    }
    cache_heads[c->layers] = 1;
    checkpoint_set_counts(c, "attention.head_count_kv", cache_heads, c->layers + c->has_mtp_block);
    checkpoint_set_counts(c, "attention.indexer.types", own_indexers, c->layers);
    if (config_field(c->config, "mlp_layer_types"))
        checkpoint_set_count(c, "leading_dense_block_count", dense);
}

const tensor_rule checkpoint_glm5_tensors[] = {
    {"hc_attn_fn", "hc_attn_fn.weight"},
    {"hc_attn_base", "hc_attn_base.weight"},
    {"hc_attn_scale", "hc_attn_scale.weight"},
    {"hc_ffn_fn", "hc_ffn_fn.weight"},
    {"hc_ffn_base", "hc_ffn_base.weight"},
    {"hc_ffn_scale", "hc_ffn_scale.weight"},
    {"self_attn.q_conv1d", "ssm_conv1d_q", CHANGE_TO_FLOATS},
    {"self_attn.k_conv1d", "ssm_conv1d_k", CHANGE_TO_FLOATS},
    {"self_attn.v_conv1d", "ssm_conv1d_v", CHANGE_TO_FLOATS},
    {"self_attn.qkv_proj", "attn_qkv"}, /* these two as ExLlamaV3 joins them */
    {"self_attn.conv1d", "ssm_conv1d", CHANGE_TAPS},
    {"self_attn.f_a_proj", "ssm_f_a"},
    {"self_attn.f_b_proj", "ssm_f_b"},
    {"self_attn.g_a_proj", "ssm_g_a"},
    {"self_attn.g_b_proj", "ssm_g_b"},
    {"self_attn.b_proj", "ssm_beta"},
    {"self_attn.A_log", "ssm_a", CHANGE_DECAY},
    {"self_attn.dt_bias", "ssm_dt.bias"},
    {"self_attn.o_norm", "ssm_norm"},
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_k_b", CHANGE_LATENT_KEYS},
    {"self_attn.kv_b_proj", "attn_v_b", CHANGE_LATENT_VALUES},
    {"self_attn.indexer.wq_b", "indexer.attn_q_b"},
    {"self_attn.indexer.wk", "indexer.attn_k"},
    {"self_attn.indexer.k_norm", "indexer.k_norm"},
    {"self_attn.indexer.weights_proj", "indexer.proj"},
    {"self_attn.indexer.index_kpool_compress_gate", "indexer_compressor_gate.weight"},
    {"self_attn.indexer.index_kpool_compress_ape", "indexer_compressor_ape.weight", CHANGE_TO_FLOATS},
    {0},
};
