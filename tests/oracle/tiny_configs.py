"""The config.json of each tiny model. Every setting differs from its default, so that one left unread is noticed.
Matrix inputs are multiples of 32 and heads have the sizes of real ones, so that every device can run them."""

BASE = {
    "vocab_size": 288,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-4,
    "rope_theta": 5000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 257,
    "eos_token_id": 258,
    "pad_token_id": 258,
}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}

QWEN35 = {
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, LINEAR, LINEAR, FULL],
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 5000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [6, 5, 5],
        "mrope_interleaved": True,
    },
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rms_norm_eps": 1e-6,  # llama.cpp uses it for the delta net's queries and keys too, where transformers has 1e-6
}
GEMMA4 = {
    "model_type": "gemma4_text",
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "head_dim": 32,
    "global_head_dim": 64,
    "sliding_window": 12,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 5000.0},
    },
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "final_logit_softcapping": 5.0,
    "tie_word_embeddings": True,
}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
LFM2 = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", FULL, "conv"],
    "norm_eps": 1e-4,
    "conv_L_cache": 3,
    "tie_word_embeddings": True,
}
DEEPSEEK = EXPERTS | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 32,
    "v_head_dim": 64,
    "q_lora_rank": 96,
    "n_routed_experts": 8,
    "n_group": 4,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "rms_norm_eps": 1e-6,  # transformers ignores it in the two latent norms
}
SPARSE = "deepseek_sparse_attention"
GLM5 = EXPERTS | {
    "model_type": "glm5_next_text",
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, SPARSE, SPARSE, LINEAR],
    "indexer_types": ["full", "full", "shared", "full"],
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    "first_k_dense_replace": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "linear_attn_config": {"num_heads": 2, "head_dim": 64, "short_conv_kernel_size": 3, "gate_lower_bound": -4.0},
    "q_lora_rank": 96,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 0,
    "mla_use_nope": True,
    "v_head_dim": 64,
    "index_n_heads": 8,
    "index_head_dim": 128,
    "index_kpool": 4,
    "index_topk": 16,  # the last token sees 4 blocks of 20
    "hc_mult": 4,
    "hc_sinkhorn_iters": 3,
    "hc_eps": 0.02,  # with this, no choice of a block or an expert is so close that rounding tips it
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "swiglu_limit": 10.0,
    "num_nextn_predict_layers": 1,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "head_dim": 64,
    "intermediate_size": 64,
    "layer_types": [SLIDING, FULL],
    "sliding_window": 12,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "attention_bias": True,
    "rope_scaling": YARN | {"truncate": False, "beta_fast": 32.0, "beta_slow": 1.0},
}

# Those named "...-wrapped" are stored as the text part of a model that also sees.
DIFFERENCES = {
    "llama": {"model_type": "llama", "tie_word_embeddings": True},
    "llama-biases-linear": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rope_scaling": {"type": "linear", "factor": 4.0},
    },
    "llama3": {
        "model_type": "llama",
        "head_dim": 64,
        "rope_scaling": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    },
    "mistral": {"model_type": "mistral", "sliding_window": 12},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "mistral3": {
        "model_type": "ministral3",
        "head_dim": 32,
        "max_position_embeddings": 2048,
        "rope_parameters": YARN
        | {
            "original_max_position_embeddings": 256,
            "rope_theta": 5000.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.1,
        },
    },
    "qwen2": {"model_type": "qwen2", "rope_scaling": YARN},
    "qwen3": {"model_type": "qwen3", "head_dim": 128, "rope_scaling": YARN | {"attention_factor": 0.9}},
    "qwen3moe": EXPERTS | {"model_type": "qwen3_moe", "head_dim": 64, "num_experts": 8, "norm_topk_prob": True},
    "qwen35": QWEN35 | {"model_type": "qwen3_5_text", "tie_word_embeddings": True},
    "qwen35moe-wrapped": QWEN35
    | EXPERTS
    # With eight experts two router logits lie within 6e-5, and rounding to f16 picks the other one.
    | {"model_type": "qwen3_5_moe_text", "num_experts": 6, "shared_expert_intermediate_size": 64},
    "qwen4exp-wrapped": QWEN35
    | EXPERTS
    | {
        "model_type": "qwen4_exp_text",
        "layer_types": [LINEAR, FULL, LINEAR, FULL],
        "num_experts": 6,
        "shared_expert_intermediate_size": 64,
        "output_gate_type": "sigmoid",
        "hc_count": 4,
        "hc_lowrank": 64,
        "indexer_n_heads": 6,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 64,
        "indexer_budget": 24,  # of the 80 tokens
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [3],
        "ple_embed_dim": 192,
        "ple_conv_kernel_size": 3,
        "ngram_size": 3,
        "heads_per_ngram": 3,
        "ngram_vocab_size_base": 100,
        "make_ngram_vocab_size_divisible_by": 32,
        "split_ngram_parts": 11,
        "eos_token_id": [153, 258],  # the first ends n-grams, and is among the tokens
    },
    "gemma3-wrapped": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 6,
        "head_dim": 64,
        "query_pre_attn_scalar": 64,
        "sliding_window": 12,
        "rope_local_base_freq": 500.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "tie_word_embeddings": True,
    },
    "gemma4": GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gemma4-moe": GEMMA4
    | {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 8,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "gemma4-e-wrapped": GEMMA4
    | {
        "num_hidden_layers": 6,
        "layer_types": [SLIDING, FULL] * 3,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 288,
        "use_double_wide_mlp": True,
    },
    "lfm2": LFM2 | {"model_type": "lfm2", "intermediate_size": 200, "block_multiple_of": 32},
    "lfm2moe": LFM2 | EXPERTS | {"model_type": "lfm2_moe", "num_experts": 8, "num_dense_layers": 1},
    "phi3": {
        "model_type": "phi3",
        "hidden_size": 192,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "original_max_position_embeddings": 64,
        "partial_rotary_factor": 0.75,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1 + pair / 64 for pair in range(36)],
            "long_factor": [1 + pair / 4 for pair in range(36)],
        },
    },
    "phi3-window": {"model_type": "phi3", "sliding_window": 12},
    "granite": GRANITE | {"model_type": "granite"},
    "granitemoe": GRANITE
    | {
        "model_type": "granitemoeshared",
        "intermediate_size": 32,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "shared_intermediate_size": 64,
    },
    "glm4moe": EXPERTS
    | {
        "model_type": "glm4_moe",
        "head_dim": 64,
        "partial_rotary_factor": 0.5,
        "attention_bias": True,
        "use_qk_norm": True,
        "n_routed_experts": 8,
        "n_shared_experts": 1,
        "first_k_dense_replace": 1,
        "routed_scaling_factor": 1.5,
        "norm_topk_prob": True,
        "num_nextn_predict_layers": 1,
    },
    "glm5-next-wrapped": GLM5,
    "deepseek2": DEEPSEEK
    | {
        "model_type": "deepseek_v2",
        "n_shared_experts": 2,
        "topk_method": "group_limited_greedy",
        "norm_topk_prob": False,
        "routed_scaling_factor": 2.0,
        "rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707},
    },
    "deepseek2-lite": DEEPSEEK
    | {"model_type": "deepseek_v2", "q_lora_rank": None, "n_shared_experts": 1, "topk_method": "greedy"},
    "deepseek3": DEEPSEEK
    | {
        "model_type": "deepseek_v3",
        "num_nextn_predict_layers": 1,
        "n_shared_experts": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0},
    },
    "gpt-oss": GPT_OSS,
    "gpt-oss-mxfp4": GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}},
}
CONFIGS = {name: BASE | differences for name, differences in DIFFERENCES.items()}
