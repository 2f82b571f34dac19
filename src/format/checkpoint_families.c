/* What each kind of checkpoint calls its settings and tensors, and what GGUF calls them. */
#include "base/bytes.h"
#include "format/checkpoint_parts.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const key_rule checkpoint_common_keys[] = {
    {"num_hidden_layers", "block_count", KEY_U32},
    {"max_position_embeddings", "context_length", KEY_U32},
    {"hidden_size", "embedding_length", KEY_U32},
    {"intermediate_size", "feed_forward_length", KEY_U32},
    {"vocab_size", "vocab_size", KEY_U32},
    {"num_attention_heads", "attention.head_count", KEY_U32},
    {"num_key_value_heads", "attention.head_count_kv", KEY_U32},
    {"head_dim", "attention.key_length", KEY_U32},
    {"head_dim", "attention.value_length", KEY_U32},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", KEY_F32},
    {"norm_eps", "attention.layer_norm_rms_epsilon", KEY_F32},
    {"final_logit_softcapping", "final_logit_softcapping", KEY_F32},
    {"n_routed_experts", "expert_count", KEY_U32},
    {"num_experts", "expert_count", KEY_U32},
    {"num_local_experts", "expert_count", KEY_U32},
    {"num_experts_per_tok", "expert_used_count", KEY_U32},
    {"top_k_experts", "expert_used_count", KEY_U32},
    {"n_shared_experts", "expert_shared_count", KEY_U32},
    {"moe_intermediate_size", "expert_feed_forward_length", KEY_U32},
    {"expert_intermediate_size", "expert_feed_forward_length", KEY_U32},
    {"shared_expert_intermediate_size", "expert_shared_feed_forward_length", KEY_U32},
    {"shared_intermediate_size", "expert_shared_feed_forward_length", KEY_U32},
    {"first_k_dense_replace", "leading_dense_block_count", KEY_U32},
    {"num_dense_layers", "leading_dense_block_count", KEY_U32},
    {"routed_scaling_factor", "expert_weights_scale", KEY_F32},
    {"norm_topk_prob", "expert_weights_norm", KEY_BOOL},
    {0},
};

const tensor_rule checkpoint_common_tensors[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.rotary_emb.inv_freq", NULL},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.experts.#.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.#.up_proj", "ffn_up_exps"},
    {"mlp.experts.#.down_proj", "ffn_down_exps"},
    {"mlp.experts.gate_up_proj", "ffn_gate_exps.weight", CHANGE_FIRST_HALF},
    {"mlp.experts.gate_up_proj", "ffn_up_exps.weight", CHANGE_SECOND_HALF},
    {"mlp.experts.down_proj", "ffn_down_exps.weight"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    {0},
};

enum { GATING_SOFTMAX = 1, GATING_SIGMOID = 2 };

static const key_rule window_keys[] = {{"sliding_window", "attention.sliding_window", KEY_U32}, {0}};

/* ---- Llama, Mistral, Mixtral, Granite ---- */

static const tensor_rule llama_tensors[] = {
    {"self_attn.q_proj", "attn_q", CHANGE_PAIR_UP},
    {"self_attn.k_proj", "attn_k", CHANGE_PAIR_UP},
    {"block_sparse_moe.gate", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"block_sparse_moe.experts.#.w1", "ffn_gate_exps"},
    {"block_sparse_moe.experts.#.w3", "ffn_up_exps"},
    {"block_sparse_moe.experts.#.w2", "ffn_down_exps"},
    {"block_sparse_moe.router.layer", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"block_sparse_moe.input_linear", "ffn_gate_exps", CHANGE_FIRST_HALF},
    {"block_sparse_moe.input_linear", "ffn_up_exps", CHANGE_SECOND_HALF},
    {"block_sparse_moe.output_linear", "ffn_down_exps"},
    {"shared_mlp.input_linear", "ffn_gate_shexp", CHANGE_FIRST_HALF},
    {"shared_mlp.input_linear", "ffn_up_shexp", CHANGE_SECOND_HALF},
    {"shared_mlp.output_linear", "ffn_down_shexp"},
    {0},
};

static const key_rule granite_keys[] = {
    {"attention_multiplier", "attention.scale", KEY_F32},
    {"embedding_multiplier", "embedding_scale", KEY_F32},
    {"residual_multiplier", "residual_scale", KEY_F32},
    {"logits_scaling", "logit_scale", KEY_F32},
    {0},
};

static void ministral_keys(checkpoint *c)
{
    static const key_rule keys[] = {
        {"mscale_all_dim", "rope.scaling.yarn_log_multiplier", KEY_F32},
        {"llama_4_scaling_beta", "attention.temperature_scale", KEY_F32},
        {0},
    };
    checkpoint_copy_fields(c, config_rope(c), keys);
    c->yarn_damping = 0.1 * config_number_in(c, config_rope(c), "mscale_all_dim", 0);
}

/* ---- Phi-3 ---- */

static const tensor_rule phi3_tensors[] = {{"self_attn.qkv_proj", "attn_qkv"}, {"mlp.gate_up_proj", "ffn_up"}, {0}};

/* ---- Qwen3.5 and Qwen3.8-Flash-Next ---- */

static const key_rule qwen35_keys[] = {
    {"linear_conv_kernel_dim", "ssm.conv_kernel", KEY_U32},
    {"linear_key_head_dim", "ssm.state_size", KEY_U32},
    {"linear_num_key_heads", "ssm.group_count", KEY_U32},
    {"linear_num_value_heads", "ssm.time_step_rank", KEY_U32},
    {"full_attention_interval", "full_attention_interval", KEY_U32},
    {0},
};

static void qwen35_more_keys(checkpoint *c)
{
    int64_t inner = (int64_t)config_count(c, "linear_value_head_dim") * config_count(c, "linear_num_value_heads");
    checkpoint_set_count(c, "ssm.inner_size", (int)MIN(inner, INT32_MAX));
    if (config_field(c->config, "layer_types"))
        checkpoint_set_layer_flags(c, "attention.recurrent_layers", "linear_attention");

    int32_t sections[4] = {11, 11, 10, 0};
    const json_t *listed = config_field(config_rope(c), "mrope_section");
    for (size_t i = 0; listed && i < COUNT_OF(sections); i++)
        sections[i] = (int32_t)fmin(fmax(json_number_value(json_array_get(listed, i)), 0), CHECKPOINT_MAX_PAIRS);
    checkpoint_set_counts(c, "rope.dimension_sections", sections, COUNT_OF(sections));
}

static void qwen4exp_more_keys(checkpoint *c)
{
    qwen35_more_keys(c);
    checkpoint_add_qwen4exp_keys(c);
}

static const tensor_rule qwen35_tensors[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"linear_attn.in_proj_qkv", "attn_qkv", CHANGE_DELTA_QKV},
    {"linear_attn.in_proj_z", "attn_gate", CHANGE_DELTA_HEADS},
    {"linear_attn.in_proj_a", "ssm_alpha", CHANGE_DELTA_HEADS},
    {"linear_attn.in_proj_b", "ssm_beta", CHANGE_DELTA_HEADS},
    {"linear_attn.conv1d", "ssm_conv1d", CHANGE_DELTA_TAPS},
    {"linear_attn.A_log", "ssm_a", CHANGE_DELTA_DECAY},
    {"linear_attn.dt_bias", "ssm_dt.bias", CHANGE_DELTA_HEADS},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out", CHANGE_DELTA_INPUTS},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", CHANGE_TO_FLOATS},
    {"attn_hyper_connection.hc_norm", "hc_attn_norm"},
    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down"},
    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up"},
    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject"},
    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm"},
    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"},
    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"},
    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"},
    {"hyper_connection_mixer.hc_norm", "output_hc_norm"},
    {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
    {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up"},
    {"self_attn.indexer.index_qk_proj", "indexer.q_proj", CHANGE_INDEX_QUERIES},
    {"self_attn.indexer.index_qk_proj", "indexer.k_proj", CHANGE_INDEX_KEY},
    {"self_attn.indexer.q_layernorm", "indexer.q_norm"},
    {"self_attn.indexer.k_layernorm", "indexer.k_norm"},
    {"ple.key_proj", "ple_key"},
    {"ple.value_proj", "ple_value"},
    {"ple.norm_key", "ple_norm_key"},
    {"ple.norm_query", "ple_norm_query"},
    {"ple.norm_conv", "ple_norm_conv"},
    {"ple.conv1d", "ple_conv1d", CHANGE_TAPS},
    {0},
};

/* ---- Gemma 3 and 4 ---- */

static void set_window_pattern(checkpoint *c)
{
    const char *key = "attention.sliding_window_pattern";
    if (config_field(c->config, "layer_types"))
        checkpoint_set_layer_flags(c, key, "sliding_attention");
    else if (config_field(c->config, "sliding_window_pattern"))
        checkpoint_set_count(c, key, config_count(c, "sliding_window_pattern"));
}

static void gemma3_more_keys(checkpoint *c)
{
    set_window_pattern(c);
    checkpoint_set_number(c, "attention.scale", 1 / sqrt(config_number_in(c, c->config, "query_pre_attn_scalar", 1)));
}

static const key_rule gemma4_keys[] = {
    {"sliding_window", "attention.sliding_window", KEY_U32},
    {"head_dim", "attention.key_length_swa", KEY_U32},
    {"head_dim", "attention.value_length_swa", KEY_U32},
    {"head_dim", "rope.dimension_count_swa", KEY_U32},
    {"num_kv_shared_layers", "attention.shared_kv_layers", KEY_U32},
    {"hidden_size_per_layer_input", "embedding_length_per_layer_input", KEY_U32},
    {0},
};

/* Newer configs give global layers their own settings one by one, under numbers that may be padded with zeros. */
static const json_t *settings_of_layer(checkpoint *c, int layer)
{
    const json_t *all = config_field(c->config, "per_layer_config"), *found = NULL;
    for (int digits = 1; digits <= 4 && !found; digits++) {
        char name[16];
        snprintf(name, sizeof name, "%0*d", digits, layer);
        found = config_field(all, name);
    }
    return found;
}

static void gemma4_more_keys(checkpoint *c)
{
    int local_heads = config_count(c, "num_key_value_heads"), global_heads = local_heads;
    if (config_flag(c, "attention_k_eq_v"))
        global_heads = config_count_in(c, c->config, "num_global_key_value_heads", local_heads);
    int first_shared = c->layers - config_count_in(c, c->config, "num_kv_shared_layers", 0);
    c->rope_size = config_count(c, "global_head_dim");

    int32_t cache_heads[CHECKPOINT_MAX_LAYERS], widths[CHECKPOINT_MAX_LAYERS];
    for (int layer = 0; layer < c->layers; layer++) {
        const json_t *own = settings_of_layer(c, layer);
        bool global = config_layer_is(c, layer, "full_attention");
        if (global)
            c->rope_size = config_count_in(c, own, "head_dim", c->rope_size);
        cache_heads[layer] = config_count_in(c, own, "num_key_value_heads", global ? global_heads : local_heads);
        bool wide = layer >= first_shared && config_flag(c, "use_double_wide_mlp");
        widths[layer] = config_count(c, "intermediate_size") * (wide ? 2 : 1);
    }
    checkpoint_set_count(c, "attention.key_length", c->rope_size);
    checkpoint_set_count(c, "attention.value_length", c->rope_size);
    checkpoint_set_counts(c, "attention.head_count_kv", cache_heads, c->layers);
    checkpoint_set_counts(c, "feed_forward_length", widths, c->layers);
    set_window_pattern(c);
}

static const tensor_rule gemma_tensors[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"experts.gate_up_proj", "ffn_gate_up_exps.weight"},
    {"experts.down_proj", "ffn_down_exps.weight"},
    {"experts.#.gate_proj", "ffn_gate_exps"}, /* these three as ExLlamaV3 parts them */
    {"experts.#.up_proj", "ffn_up_exps"},
    {"experts.#.down_proj", "ffn_down_exps"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {0},
};

/* ---- LFM2 ---- */

static bool lfm2_attends(checkpoint *c, int layer)
{
    const json_t *listed = config_field(c->config, "full_attn_idxs");
    if (!listed || config_field(c->config, "layer_types"))
        return config_layer_is(c, layer, "full_attention");
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (json_number_value(json_array_get(listed, i)) == layer)
            return true;
    return false;
}

static void lfm2_layer_keys(checkpoint *c)
{
    int32_t cache_heads[CHECKPOINT_MAX_LAYERS];
    for (int layer = 0; layer < c->layers; layer++)
        cache_heads[layer] = lfm2_attends(c, layer) ? config_count(c, "num_key_value_heads") : 0;
    checkpoint_set_counts(c, "attention.head_count_kv", cache_heads, c->layers);
    checkpoint_set_count(c, "shortconv.l_cache", config_count(c, "conv_L_cache"));
}

/* The config may state a nominal width, of which the real one is about two thirds. */
static void lfm2_more_keys(checkpoint *c)
{
    lfm2_layer_keys(c);
    double width = config_count(c, config_field(c->config, "block_ff_dim") ? "block_ff_dim" : "intermediate_size");
    if (config_flag(c, "block_auto_adjust_ff_dim")) {
        double multiplier = config_number_in(c, c->config, "block_ffn_dim_multiplier", 1);
        double step = config_count(c, "block_multiple_of");
        width = step * ceil(floor(multiplier * floor(2 * width / 3)) / step);
    }
    checkpoint_set_count(c, "feed_forward_length", (int)fmin(width, INT32_MAX));
}

static void lfm2moe_more_keys(checkpoint *c)
{
    lfm2_layer_keys(c);
    checkpoint_set_count(c, "expert_gating_func", GATING_SIGMOID);
}

static const tensor_rule lfm2_tensors[] = {
    {"embedding_norm", "token_embd_norm"},
    {"operator_norm", "attn_norm"},
    {"ffn_norm", "ffn_norm"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv", CHANGE_TAPS},
    {"conv.out_proj", "shortconv.out_proj"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.gate", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"feed_forward.expert_bias", "exp_probs_b.bias"},
    {"feed_forward.experts.#.w1", "ffn_gate_exps"},
    {"feed_forward.experts.#.w3", "ffn_up_exps"},
    {"feed_forward.experts.#.w2", "ffn_down_exps"},
    {0},
};

/* ---- GLM-4.5 and DeepSeek ---- */

static const key_rule group_keys[] = {
    {"n_group", "expert_group_count", KEY_U32},
    {"topk_group", "expert_group_used_count", KEY_U32},
    {0},
};

static void sigmoid_router_keys(checkpoint *c)
{
    checkpoint_copy_fields(c, c->config, group_keys);
    checkpoint_set_count(c, "expert_gating_func", GATING_SIGMOID);
}

static const tensor_rule glm4moe_tensors[] = {{"post_attention_layernorm", "post_attention_norm"}, {0}};

static void glm5_more_keys(checkpoint *c)
{
    sigmoid_router_keys(c);
    checkpoint_add_glm5_keys(c);
}

static const key_rule deepseek_keys[] = {
    {"kv_lora_rank", "attention.kv_lora_rank", KEY_U32},
    {"kv_lora_rank", "attention.value_length", KEY_U32},
    {"v_head_dim", "attention.value_length_mla", KEY_U32},
    {0},
};

static void deepseek_more_keys(checkpoint *c)
{
    c->rope_size = config_count(c, "qk_rope_head_dim");
    checkpoint_set_count(c, "attention.head_count_kv", 1);
    checkpoint_set_count(c, "attention.key_length", config_count(c, "kv_lora_rank") + c->rope_size);
    checkpoint_set_count(c, "attention.key_length_mla", config_count(c, "qk_nope_head_dim") + c->rope_size);
    checkpoint_set_count(c, "attention.q_lora_rank", config_count_in(c, c->config, "q_lora_rank", 0));

    double growth = 0.1 * config_number_in(c, config_rope(c), "mscale_all_dim", 0);
    if (growth > 0) {
        checkpoint_set_number(c, "rope.scaling.yarn_log_multiplier", growth);
        c->yarn_damping = 0.1;
    }
    bool sigmoid = config_is(c->config, "scoring_func", "sigmoid");
    if (!sigmoid && !config_is(c->config, "scoring_func", "softmax"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: scoring_func is neither softmax nor sigmoid");
    checkpoint_set_count(c, "expert_gating_func", sigmoid ? GATING_SIGMOID : GATING_SOFTMAX);
    if (!config_is(c->config, "topk_method", "greedy"))
        checkpoint_copy_fields(c, c->config, group_keys);
}

static const tensor_rule deepseek_tensors[] = {
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_k_b", CHANGE_LATENT_KEYS},
    {"self_attn.kv_b_proj", "attn_v_b", CHANGE_LATENT_VALUES},
    {0},
};

/* ---- gpt-oss ---- */

static const key_rule gpt_oss_keys[] = {
    {"sliding_window", "attention.sliding_window", KEY_U32},
    {"intermediate_size", "expert_feed_forward_length", KEY_U32},
    {0},
};

static void gpt_oss_more_keys(checkpoint *c)
{
    set_window_pattern(c);
    if (config_number_in(c, c->config, "swiglu_limit", 7) != 7)
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: a swiglu_limit other than 7 is not supported");
    checkpoint_set_flag(c, "rope.scaling.yarn_truncate", true); /* unless the RoPE settings say otherwise */
}

static const tensor_rule gpt_oss_tensors[] = {
    {"post_attention_layernorm", "post_attention_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"mlp.router", "ffn_gate_inp", CHANGE_TO_FLOATS},
    {"mlp.experts.gate_up_proj", "ffn_gate_exps.weight", CHANGE_EXPERT_EVEN},
    {"mlp.experts.gate_up_proj", "ffn_up_exps.weight", CHANGE_EXPERT_ODD},
    {"mlp.experts.gate_up_proj_blocks", "ffn_gate_exps.weight", CHANGE_EXPERT_EVEN},
    {"mlp.experts.gate_up_proj_blocks", "ffn_up_exps.weight", CHANGE_EXPERT_ODD},
    {"mlp.experts.gate_up_proj_bias", "ffn_gate_exps.bias", CHANGE_EXPERT_EVEN},
    {"mlp.experts.gate_up_proj_bias", "ffn_up_exps.bias", CHANGE_EXPERT_ODD},
    {"mlp.experts.gate_up_proj_scales", NULL},
    {"mlp.experts.down_proj", "ffn_down_exps.weight", CHANGE_EXPERT_OUTPUTS},
    {"mlp.experts.down_proj_blocks", "ffn_down_exps.weight", CHANGE_EXPERT_OUTPUTS},
    {"mlp.experts.down_proj_bias", "ffn_down_exps.bias", CHANGE_EXPERT_OUTPUTS},
    {"mlp.experts.down_proj_scales", NULL},
    {0},
};

/* ---- All of them. Published configs state their sizes, but for those inside Gemma 3's and LLaVA's wrappers. ---- */

#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const char
    epsilon6_defaults[] = JSON({"rms_norm_eps": 1e-6}),
    llama_defaults[] = JSON({"rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "hidden_size": 4096,
                             "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}),
    mixtral_defaults[] = JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e6}),
    epsilon5_defaults[] = JSON({"rms_norm_eps": 1e-5}),
    granite_defaults[] = JSON({"rms_norm_eps": 1e-6, "attention_multiplier": 1, "logits_scaling": 1}),
    qwen3_defaults[] = JSON({"rms_norm_eps": 1e-6, "head_dim": 128}),
    qwen3moe_defaults[] = JSON({"rms_norm_eps": 1e-6, "norm_topk_prob": false}),
    qwen35_defaults[] = JSON({"rms_norm_eps": 1e-6, "head_dim": 256, "partial_rotary_factor": 0.25,
                              "full_attention_interval": 4}),
    qwen4exp_defaults[] = JSON({"rms_norm_eps": 1e-6, "head_dim": 256, "full_attention_interval": 4, "hc_count": 4,
                                "hc_lowrank": 320, "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4}),
    gemma3_defaults[] = JSON({"rms_norm_eps": 1e-6, "max_position_embeddings": 131072, "hidden_size": 2304,
                              "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
                              "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
                              "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4}),
    gemma4_defaults[] = JSON({"rms_norm_eps": 1e-6, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
                              "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 256}),
    unified_defaults[] = JSON({"rms_norm_eps": 1e-6, "head_dim": 256, "global_head_dim": 512, "sliding_window": 1024,
                               "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 0}),
    lfm2_defaults[] = JSON({"norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3, "block_auto_adjust_ff_dim": true,
                            "block_multiple_of": 256}),
    glm4moe_defaults[] = JSON({"rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "norm_topk_prob": true,
                               "first_k_dense_replace": 1, "n_shared_experts": 1}),
    glm5_defaults[] = JSON({"rms_norm_eps": 1e-5, "norm_topk_prob": true, "routed_scaling_factor": 2.5,
                            "first_k_dense_replace": 3, "n_shared_experts": 1, "swiglu_limit": 10, "hc_mult": 4,
                            "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "linear_num_heads": 64, "linear_head_dim": 128,
                            "linear_conv_kernel_dim": 4, "linear_lower_bound": -5}),
    deepseek2_defaults[] = JSON({"rms_norm_eps": 1e-6, "scoring_func": "softmax", "topk_method": "greedy"}),
    deepseek3_defaults[] = JSON({"rms_norm_eps": 1e-6, "scoring_func": "sigmoid", "norm_topk_prob": true,
                                 "routed_scaling_factor": 2.5}),
    deepseek4_defaults[] = JSON({"rms_norm_eps": 1e-6, "scoring_func": "sqrtsoftplus", "norm_topk_prob": true,
                                 "routed_scaling_factor": 1.5, "num_key_value_heads": 1, "head_dim": 512,
                                 "n_shared_experts": 1, "swiglu_limit": 10, "sliding_window": 128, "hc_mult": 4,
                                 "hc_sinkhorn_iters": 20, "hc_eps": 1e-6}),
    glm_lite_defaults[] = JSON({"rms_norm_eps": 1e-5, "scoring_func": "sigmoid", "norm_topk_prob": true,
                                "routed_scaling_factor": 1.8, "first_k_dense_replace": 1}),
    gpt_oss_defaults[] = JSON({"rms_norm_eps": 1e-5, "rope_theta": 150000, "head_dim": 64, "sliding_window": 128});
/* clang-format on */

static const checkpoint_family families[] = {
    {"deepseek_v2", "deepseek2", deepseek2_defaults, deepseek_keys, deepseek_more_keys, deepseek_tensors},
    {"deepseek_v3", "deepseek2", deepseek3_defaults, deepseek_keys, deepseek_more_keys, deepseek_tensors},
    {"deepseek_v4", "deepseek4", deepseek4_defaults, checkpoint_deepseek4_keys, checkpoint_deepseek4_more_keys,
     checkpoint_deepseek4_tensors, .has_scales = true, .template = checkpoint_deepseek4_template},
    {"gemma3_text", "gemma3", gemma3_defaults, window_keys, gemma3_more_keys, gemma_tensors, true},
    {"gemma4_text", "gemma4", gemma4_defaults, gemma4_keys, gemma4_more_keys, gemma_tensors},
    {"gemma4_unified_text", "gemma4", unified_defaults, gemma4_keys, gemma4_more_keys, gemma_tensors},
    {"glm4_moe", "glm4moe", glm4moe_defaults, NULL, sigmoid_router_keys, glm4moe_tensors},
    {"glm4_moe_lite", "deepseek2", glm_lite_defaults, deepseek_keys, deepseek_more_keys, deepseek_tensors},
    {"glm5_next_text", "glm5-next", glm5_defaults, checkpoint_glm5_keys, glm5_more_keys, checkpoint_glm5_tensors},
    {"gpt_oss", "gpt-oss", gpt_oss_defaults, gpt_oss_keys, gpt_oss_more_keys, gpt_oss_tensors},
    {"granite", "granite", granite_defaults, granite_keys, NULL, llama_tensors},
    {"granitemoe", "granitemoe", granite_defaults, granite_keys, NULL, llama_tensors},
    {"granitemoeshared", "granitemoe", granite_defaults, granite_keys, NULL, llama_tensors},
    {"lfm2", "lfm2", lfm2_defaults, NULL, lfm2_more_keys, lfm2_tensors},
    {"lfm2_moe", "lfm2moe", lfm2_defaults, NULL, lfm2moe_more_keys, lfm2_tensors},
    {"llama", "llama", llama_defaults, NULL, NULL, llama_tensors},
    {"ministral3", "mistral3", epsilon5_defaults, NULL, ministral_keys, llama_tensors},
    {"mistral", "llama", epsilon6_defaults, window_keys, NULL, llama_tensors},
    {"mixtral", "llama", mixtral_defaults, window_keys, NULL, llama_tensors},
    {"phi3", "phi3", epsilon5_defaults, window_keys, NULL, phi3_tensors},
    {"qwen2", "qwen2", epsilon6_defaults},
    {"qwen3", "qwen3", qwen3_defaults},
    {"qwen3_5_moe_text", "qwen35moe", qwen35_defaults, qwen35_keys, qwen35_more_keys, qwen35_tensors, true},
    {"qwen3_5_text", "qwen35", qwen35_defaults, qwen35_keys, qwen35_more_keys, qwen35_tensors, true},
    {"qwen3_moe", "qwen3moe", qwen3moe_defaults},
    {"qwen4_exp_text", "qwen4exp", qwen4exp_defaults, qwen35_keys, qwen4exp_more_keys, qwen35_tensors, true,
     .take_tensor = checkpoint_take_qwen4exp_tensor},
};

/* A wrapper's type is its text model's without "_text". */
static bool is_type(const checkpoint_family *family, const char *model_type)
{
    size_t length = strlen(model_type);
    return strncmp(family->model_type, model_type, length) == 0 &&
           (!family->model_type[length] || strcmp(family->model_type + length, "_text") == 0);
}

const checkpoint_family *checkpoint_find_family(checkpoint *c, const char *model_type)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (is_type(&families[i], model_type))
            return &families[i];
    bytes known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        bytes_format(&known, "%s%s", i ? ", " : "", families[i].model_type);
    checkpoint_fail(c, HEARTH_UNSUPPORTED, "unknown architecture '%.40s'; Hearth reads checkpoints of %s", model_type,
                    known.failed ? "others" : known.data);
    bytes_free(&known);
    return NULL;
}
