/* DeepSeek V4's checkpoints. Tensors have DeepSeek's own names, and config.json has its fields or transformers'. */
#include "format/checkpoint_parts.h"

#include <math.h>
#include <string.h>

enum { GATING_ROOT_SOFTPLUS = 4, INDEXED_RATIO = 4 };

#define INDEXED "compressed_sparse_attention"
#define POOLED "heavily_compressed_attention"

const key_rule checkpoint_deepseek4_keys[] = {
    {"q_lora_rank", "attention.q_lora_rank", KEY_U32},
    {"sliding_window", "attention.sliding_window", KEY_U32},
    {"o_groups", "attention.output_group_count", KEY_U32},
    {"o_lora_rank", "attention.output_lora_rank", KEY_U32},
    {"index_n_heads", "attention.indexer.head_count", KEY_U32},
    {"index_head_dim", "attention.indexer.key_length", KEY_U32},
    {"index_topk", "attention.indexer.top_k", KEY_U32},
    {"hc_mult", "hyper_connection.count", KEY_U32},
    {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations", KEY_U32},
    {"hc_eps", "hyper_connection.epsilon", KEY_F32},
    {"swiglu_limit", "swiglu_clamp_exp", KEY_F32},
    {"swiglu_limit", "swiglu_clamp_shexp", KEY_F32},
    {0},
};

static int ratio_of_layer(checkpoint *c, int layer, int pooled)
{
    if (config_field(c->config, "layer_types")) {
        if (config_layer_is(c, layer, "sliding_attention"))
            return 0;
        if (!config_layer_is(c, layer, INDEXED) && !config_layer_is(c, layer, POOLED))
            checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: layer_types has an unknown type for layer %d", layer);
        return config_layer_is(c, layer, INDEXED) ? INDEXED_RATIO : pooled;
    }
    const json_t *listed = json_array_get(config_field(c->config, "compress_ratios"), (size_t)layer);
    double ratio = json_is_number(listed) ? json_number_value(listed) : -1;
    if (ratio != 0 && ratio != INDEXED_RATIO && ratio != 128)
        checkpoint_fail(c, HEARTH_INVALID, "config.json: compress_ratios does not give layer %d 0, 4 or 128", layer);
    return ratio == 0 ? 0 : ratio == INDEXED_RATIO ? INDEXED_RATIO : pooled;
}

/* GGUF has only each layer's ratio, and so takes 4 to mean an indexer. */
static void set_ratios(checkpoint *c)
{
    const json_t *rates = config_field(c->config, "compress_rates");
    int indexed = config_count_in(c, c->config, "compress_rate_csa", config_count_in(c, rates, INDEXED, INDEXED_RATIO));
    int pooled = config_count_in(c, c->config, "compress_rate_hca", config_count_in(c, rates, POOLED, 128));
    if (indexed != INDEXED_RATIO || pooled <= INDEXED_RATIO)
        checkpoint_fail(c, HEARTH_UNSUPPORTED,
                        "config.json: the compression rates must be 4 and above 4, not %d and %d", indexed, pooled);
    int32_t ratios[CHECKPOINT_MAX_LAYERS + 1] = {0};
    for (int layer = 0; layer < c->layers; layer++)
        ratios[layer] = ratio_of_layer(c, layer, pooled);
    checkpoint_set_counts(c, "attention.compress_ratios", ratios, c->layers + c->has_mtp_block);
}

static int count_hash_layers(checkpoint *c)
{
    const json_t *types = config_field(c->config, "mlp_layer_types");
    int count = types ? 0 : MIN(config_count_in(c, c->config, "num_hash_layers", 3), c->layers);
    for (int layer = 0; types && layer < c->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, (size_t)layer));
        if (type && strcmp(type, "hash_moe") == 0 && count == layer)
            count++;
        else if (!type || strcmp(type, "moe") != 0)
            checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: mlp_layer_types must be hash_moe and then moe");
    }
    return count;
}

/* Leaves one set of settings, as other families have: the base of plain layers, and the scaling of the others. */
static void settle_rope(checkpoint *c)
{
    const json_t *given = config_rope(c), *plain = config_field(given, "main"),
                 *pooled = config_field(given, "compress");
    double base = config_number_in(c, plain, "rope_theta", config_number_in(c, c->config, "rope_theta", 10000));
    double pooled_base = config_number_in(c, c->config, "compress_rope_theta", 160000);
    checkpoint_set_number(c, "attention.compress_rope_freq_base",
                          config_number_in(c, pooled, "rope_theta", pooled_base));
    if (config_field(plain, "rope_type") && !config_is(plain, "rope_type", "default"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: scaled RoPE in window layers is not supported");

    json_t *settings = json_pack("{sf}", "attention_factor", 1.0);
    const json_t *scaling = pooled ? pooled : given;
    bool merged = !json_is_object(scaling) || json_object_update(settings, (json_t *)scaling) == 0;
    merged = json_object_set_new(settings, "rope_theta", json_real(base)) == 0 && merged;
    if (json_object_set_new(c->config, "rope_scaling", settings) != 0 || !merged)
        checkpoint_fail(c, HEARTH_NO_MEMORY, "out of memory");
    c->yarn_damping = 0.1;
    double turned = config_number_in(c, c->config, "qk_rope_head_dim", c->head_size / 8.0) / MAX(c->head_size, 1);
    c->rope_size = (int)lround(c->head_size * MIN(config_number_in(c, c->config, "partial_rotary_factor", turned), 1));
}

void checkpoint_deepseek4_more_keys(checkpoint *c)
{
    if (!config_is(c->config, "scoring_func", "sqrtsoftplus"))
        checkpoint_fail(c, HEARTH_UNSUPPORTED, "config.json: scoring_func is not sqrtsoftplus");
    checkpoint_set_count(c, "expert_gating_func", GATING_ROOT_SOFTPLUS);
    checkpoint_set_count(c, "hash_layer_count", count_hash_layers(c));
    set_ratios(c);
    settle_rope(c);
}

const tensor_rule checkpoint_deepseek4_tensors[] = {
    {"embed", "token_embd"},
    {"head", "output"},
    {"hc_head_fn", "output_hc_fn.weight", CHANGE_TO_FLOATS},
    {"hc_head_base", "output_hc_base.weight"},
    {"hc_head_scale", "output_hc_scale.weight"},
    {"hc_attn_fn", "hc_attn_fn.weight", CHANGE_TO_FLOATS},
    {"hc_attn_base", "hc_attn_base.weight"},
    {"hc_attn_scale", "hc_attn_scale.weight"},
    {"hc_ffn_fn", "hc_ffn_fn.weight", CHANGE_TO_FLOATS},
    {"hc_ffn_base", "hc_ffn_base.weight"},
    {"hc_ffn_scale", "hc_ffn_scale.weight"},
    {"attn_norm", "attn_norm"},
    {"attn.attn_sink", "attn_sinks.weight"},
    {"attn.wq_a", "attn_q_a"},
    {"attn.q_norm", "attn_q_a_norm"},
    {"attn.wq_b", "attn_q_b"},
    {"attn.wkv", "attn_kv"},
    {"attn.kv_norm", "attn_kv_a_norm"},
    {"attn.wo_a", "attn_output_a"},
    {"attn.wo_a.slice.#", "attn_output_a", .count_key = "attention.output_group_count"}, /* ExLlamaV3's */
    {"attn.wo_b", "attn_output_b"},
    {"attn.compressor.wkv", "attn_compressor_kv"},
    {"attn.compressor.wgate", "attn_compressor_gate"},
    {"attn.compressor.ape", "attn_compressor_ape.weight", CHANGE_TO_FLOATS},
    {"attn.compressor.norm", "attn_compressor_norm"},
    {"attn.indexer.wq_b", "indexer.attn_q_b"},
    {"attn.indexer.weights_proj", "indexer.proj"},
    {"attn.indexer.compressor.wkv", "indexer_compressor_kv"},
    {"attn.indexer.compressor.wgate", "indexer_compressor_gate"},
    {"attn.indexer.compressor.ape", "indexer_compressor_ape.weight", CHANGE_TO_FLOATS},
    {"attn.indexer.compressor.norm", "indexer_compressor_norm"},
    {"ffn_norm", "ffn_norm"},
    {"ffn.gate.weight", "ffn_gate_inp.weight", CHANGE_TO_FLOATS},
    {"ffn.gate.bias", "exp_probs_b.bias"},
    {"ffn.gate.tid2eid", "ffn_gate_tid2eid.weight", CHANGE_TO_IDS},
    {"ffn.experts.#.w1", "ffn_gate_exps"},
    {"ffn.experts.#.w3", "ffn_up_exps"},
    {"ffn.experts.#.w2", "ffn_down_exps"},
    {"ffn.shared_experts.w1", "ffn_gate_shexp"},
    {"ffn.shared_experts.w3", "ffn_up_shexp"},
    {"ffn.shared_experts.w2", "ffn_down_shexp"},
    {"e_proj", "nextn.e_proj"},
    {"h_proj", "nextn.h_proj"},
    {"hc_head.hc_fn", "output_hc_fn.weight", CHANGE_TO_FLOATS}, /* these four as transformers saves them */
    {"hc_head.hc_base", "output_hc_base.weight"},
    {"hc_head.hc_scale", "output_hc_scale.weight"},
    {"attn.norm", "attn_kv_a_norm"},
    {0},
};

/* The checkpoints have a Python module in place of a template. This one renders turns, reasoning, calls and results as
 * that does, and leaves the list of tools to Hearth. */
const char checkpoint_deepseek4_template[] =
    "{% set thinks = thinking if thinking is defined else enable_thinking is defined and enable_thinking %}"
    "{% set seen = namespace(asked=-1, results=false, role='') %}"
    "{% for m in messages %}"
    "{% if m.role not in ['system', 'assistant'] %}{% set seen.asked = loop.index0 %}{% endif %}"
    "{% if m.role == 'tool' %}{% set seen.results = true %}{% endif %}"
    "{% endfor %}"
    "{{ bos_token }}"
    "{% for m in messages if m.role == 'system' %}{{ '' if loop.first else '\\n\\n' }}{{ m.content or '' }}{% endfor %}"
    "{% for m in messages %}"
    "{% if m.role == 'assistant' %}"
    "{% set seen.role = 'assistant' %}<｜Assistant｜>"
    "{% if thinks and (tools or seen.results or loop.index0 > seen.asked) %}"
    "<think>{{ m.reasoning_content or '' }}"
    "{% endif %}"
    "</think>{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}"
    "{{ '\\n\\n<｜DSML｜tool_calls>\\n' if loop.first else '' }}"
    "<｜DSML｜invoke name=\"{{ call.function.name }}\">"
    "{% for key, item in call.function.arguments | items %}"
    "{{ '\\n' }}<｜DSML｜parameter name=\"{{ key }}\" string=\"{{ (item is string) | tojson }}\">"
    "{{ item if item is string else item | tojson }}</｜DSML｜parameter>"
    "{% else %}{{ '\\n' }}{% endfor %}"
    "{{ '\\n</｜DSML｜invoke>\\n' }}{{ '</｜DSML｜tool_calls>' if loop.last else '' }}"
    "{% endfor %}"
    "<｜end▁of▁sentence｜>"
    "{% elif m.role != 'system' %}"
    "{{ '\\n\\n' if seen.role == 'user' else '<｜User｜>' }}{% set seen.role = 'user' %}"
    "{% if m.role == 'tool' %}<tool_result>{{ m.content or '' }}</tool_result>"
    "{% else %}{{ m.content or '' }}{% endif %}"
    "{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<｜Assistant｜>{{ '<think>' if thinks else '</think>' }}{% endif %}";
