"""The tensors of a config, under the names and in the shapes that published checkpoints use."""

import itertools

Shapes = dict[str, tuple[int, ...]]


def under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def linear(name: str, inputs: int, outputs: int, bias: bool = False) -> Shapes:
    return {f"{name}.weight": (outputs, inputs)} | ({f"{name}.bias": (outputs,)} if bias else {})


def norms(width: int, *names: str) -> Shapes:
    return {f"{name}.weight": (width,) for name in names}


def mlp(width: int, hidden: int, names=("gate_proj", "up_proj", "down_proj"), bias: bool = False) -> Shapes:
    gate, up, down = names
    return linear(gate, width, hidden, bias) | linear(up, width, hidden, bias) | linear(down, hidden, width, bias)


def separate_experts(count: int, one: Shapes) -> Shapes:
    return {name: shape for expert in range(count) for name, shape in under(f"experts.{expert}", one).items()}


def fused_experts(count: int, width: int, hidden: int) -> Shapes:
    return {"experts.gate_up_proj": (count, 2 * hidden, width), "experts.down_proj": (count, width, hidden)}


def attention(c: dict, head_norms: bool = False, gated: bool = False) -> Shapes:
    width, heads, bias = c["hidden_size"], c["num_attention_heads"], c.get("attention_bias", False)
    size = c.get("head_dim", width // heads)
    input_bias = bias or c["model_type"] == "qwen2"
    shapes = linear("q_proj", width, heads * size * (2 if gated else 1), input_bias)
    shapes |= linear("k_proj", width, c["num_key_value_heads"] * size, input_bias)
    shapes |= linear("v_proj", width, c["num_key_value_heads"] * size, input_bias)
    shapes |= linear("o_proj", heads * size, width, bias and c["model_type"] != "glm4_moe")
    return under("self_attn", shapes | (norms(size, "q_norm", "k_norm") if head_norms else {}))


def usual_norms(c: dict) -> Shapes:
    return norms(c["hidden_size"], "input_layernorm", "post_attention_layernorm")


def dense(c: dict) -> Shapes:
    return under("mlp", mlp(c["hidden_size"], c["intermediate_size"], bias=c.get("mlp_bias", False)))


def llama(c: dict, _layer: int) -> Shapes:
    return usual_norms(c) | attention(c, head_norms=c["model_type"] == "qwen3") | dense(c)


def mixtral(c: dict, _layer: int) -> Shapes:
    width, count = c["hidden_size"], c["num_local_experts"]
    experts = separate_experts(count, mlp(width, c["intermediate_size"], ("w1", "w3", "w2")))
    return usual_norms(c) | attention(c) | under("block_sparse_moe", linear("gate", width, count) | experts)


def qwen3moe(c: dict, _layer: int) -> Shapes:
    width, count = c["hidden_size"], c["num_experts"]
    experts = linear("gate", width, count) | separate_experts(count, mlp(width, c["moe_intermediate_size"]))
    return usual_norms(c) | attention(c, head_norms=True) | under("mlp", experts)


def delta_net(c: dict) -> Shapes:
    width, heads = c["hidden_size"], c["linear_num_value_heads"]
    inner = heads * c["linear_value_head_dim"]
    channels = 2 * c["linear_num_key_heads"] * c["linear_key_head_dim"] + inner
    shapes = linear("in_proj_qkv", width, channels) | linear("in_proj_z", width, inner)
    shapes |= linear("in_proj_a", width, heads) | linear("in_proj_b", width, heads) | linear("out_proj", inner, width)
    shapes |= {"conv1d.weight": (channels, 1, c["linear_conv_kernel_dim"]), "A_log": (heads,), "dt_bias": (heads,)}
    return under("linear_attn", shapes | norms(c["linear_value_head_dim"], "norm"))


def qwen35(c: dict, layer: int) -> Shapes:
    width = c["hidden_size"]
    mixer = attention(c, head_norms=True, gated=True) if c["layer_types"][layer] == "full_attention" else delta_net(c)
    if "num_experts" not in c:
        return usual_norms(c) | mixer | dense(c)
    experts = linear("gate", width, c["num_experts"]) | linear("shared_expert_gate", width, 1)
    experts |= fused_experts(c["num_experts"], width, c["moe_intermediate_size"])
    experts |= under("shared_expert", mlp(width, c["shared_expert_intermediate_size"]))
    return usual_norms(c) | mixer | under("mlp", experts)


def gated_streams(c: dict, site: str) -> Shapes:
    width, rank = c["hc_count"] * c["hidden_size"], c["hc_lowrank"]
    shapes = linear("input_mix_weight_down", width, rank) | linear("input_mix_weight_up", rank, width)
    shares = {} if site.endswith("mixer") else linear("block_inject_weight", width, c["hc_count"])
    return under(site, shapes | shares | norms(width, "hc_norm"))


def ngram_counts(c: dict) -> list[int]:
    """The lines of the table for each lookup: the first primes from a base."""
    primes = (n for n in itertools.count(c["ngram_vocab_size_base"]) if all(n % d for d in range(2, n)))
    return list(itertools.islice(primes, (c["ngram_size"] - 1) * c["heads_per_ngram"]))


def ngram_layer(c: dict) -> Shapes:
    width, size, counts = c["hc_count"] * c["hidden_size"], c["ple_embed_dim"], ngram_counts(c)
    lines = sum(counts) + -sum(counts) % c["make_ngram_vocab_size_divisible_by"]
    most = -(lines // -c["split_ngram_parts"])
    shapes = {
        f"ple_embedding.ngram_embedding.shard_{first // most}.weight": (min(most, lines - first), size // len(counts))
        for first in range(0, lines, most)
    }
    shapes |= linear("key_proj", size, width) | linear("value_proj", size, c["hidden_size"])
    shapes |= norms(width, "norm_key", "norm_query", "norm_conv")
    return under("ple", shapes | {"conv1d.weight": (width, 1, c["ple_conv_kernel_size"])})


def qwen4exp(c: dict, layer: int) -> Shapes:
    shapes = {name: shape for name, shape in qwen35(c, layer).items() if name not in usual_norms(c)}
    shapes |= gated_streams(c, "attn_hyper_connection") | gated_streams(c, "mlp_hyper_connection")
    if c["layer_types"][layer] == "full_attention":
        size = c["indexer_head_dim"]
        indexer = linear("index_qk_proj", c["hidden_size"], (c["indexer_n_heads"] + 1) * size)
        shapes |= under("self_attn.indexer", indexer | norms(size, "q_layernorm", "k_layernorm"))
    return shapes | (ngram_layer(c) if layer + 1 in c["ple_layer_ids"] else {})


def gemma3(c: dict, _layer: int) -> Shapes:
    more_norms = norms(c["hidden_size"], "pre_feedforward_layernorm", "post_feedforward_layernorm")
    return usual_norms(c) | more_norms | attention(c, head_norms=True) | dense(c)


def gemma4(c: dict, layer: int) -> Shapes:
    width, own, absent = c["hidden_size"], dict(c), ()
    if c["layer_types"][layer] == "full_attention":
        own["head_dim"] = c["global_head_dim"]
        if c.get("attention_k_eq_v"):
            own["num_key_value_heads"], absent = c["num_global_key_value_heads"], ("self_attn.v_",)
    if layer >= c["num_hidden_layers"] - c["num_kv_shared_layers"]:
        own["intermediate_size"] *= 2 if c.get("use_double_wide_mlp") else 1
        absent = ("self_attn.k_", "self_attn.v_")
    shapes = {name: shape for name, shape in gemma3(own, layer).items() if not name.startswith(absent)}
    if size := c["hidden_size_per_layer_input"]:
        shapes |= linear("per_layer_input_gate", width, size) | linear("per_layer_projection", size, width)
        shapes |= norms(width, "post_per_layer_input_norm")
    if c.get("enable_moe_block"):
        count = c["num_experts"]
        shapes |= under("router", linear("proj", width, count) | {"scale": (width,), "per_expert_scale": (count,)})
        shapes |= fused_experts(count, width, c["moe_intermediate_size"]) | norms(width, "pre_feedforward_layernorm_2")
        shapes |= norms(width, "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
    return shapes | {"layer_scalar": (1,)}


def lfm2(c: dict, layer: int) -> Shapes:
    width, names = c["hidden_size"], ("w1", "w3", "w2")
    shapes = norms(width, "operator_norm", "ffn_norm")
    if c["layer_types"][layer] == "conv":
        shapes |= linear("conv.in_proj", width, 3 * width) | linear("conv.out_proj", width, width)
        shapes["conv.conv.weight"] = (width, 1, c["conv_L_cache"])
    else:
        for name, shape in attention(c, head_norms=True).items():
            shapes[name.replace("o_proj", "out_proj").replace("_norm", "_layernorm")] = shape
    if "num_experts" not in c:
        step = c["block_multiple_of"]
        return shapes | under("feed_forward", mlp(width, -(2 * c["intermediate_size"] // 3 // -step) * step, names))
    if layer < c["num_dense_layers"]:
        return shapes | under("feed_forward", mlp(width, c["intermediate_size"], names))
    experts = separate_experts(c["num_experts"], mlp(width, c["moe_intermediate_size"], names))
    experts |= linear("gate", width, c["num_experts"]) | {"expert_bias": (c["num_experts"],)}
    return shapes | under("feed_forward", experts)


def phi3(c: dict, _layer: int) -> Shapes:
    width, hidden = c["hidden_size"], c["intermediate_size"]
    key_width = width // c["num_attention_heads"] * c["num_key_value_heads"]
    shapes = linear("self_attn.qkv_proj", width, width + 2 * key_width) | linear("self_attn.o_proj", width, width)
    shapes |= linear("mlp.gate_up_proj", width, 2 * hidden) | linear("mlp.down_proj", hidden, width)
    return usual_norms(c) | shapes


def granitemoe(c: dict, _layer: int) -> Shapes:
    width, count = c["hidden_size"], c["num_local_experts"]
    hidden, shared = c["intermediate_size"], c["shared_intermediate_size"]
    experts = {"input_linear.weight": (count, 2 * hidden, width), "output_linear.weight": (count, width, hidden)}
    shapes = under("block_sparse_moe", experts | linear("router.layer", width, count))
    shapes |= under("shared_mlp", linear("input_linear", width, 2 * shared) | linear("output_linear", shared, width))
    return usual_norms(c) | attention(c) | shapes


def dense_then_experts(c: dict, layer: int) -> Shapes:
    if layer < c["first_k_dense_replace"]:
        return dense(c)
    width, hidden, count = c["hidden_size"], c["moe_intermediate_size"], c["n_routed_experts"]
    shapes = linear("gate", width, count) | separate_experts(count, mlp(width, hidden))
    if c["model_type"] != "deepseek_v2":
        shapes["gate.e_score_correction_bias"] = (count,)
    return under("mlp", shapes | under("shared_experts", mlp(width, hidden * c["n_shared_experts"])))


def glm4moe(c: dict, layer: int) -> Shapes:
    return usual_norms(c) | attention(c, head_norms=c["use_qk_norm"]) | dense_then_experts(c, layer)


def deepseek(c: dict, layer: int) -> Shapes:
    width, heads, rank, query_rank = c["hidden_size"], c["num_attention_heads"], c["kv_lora_rank"], c["q_lora_rank"]
    queries = heads * (c["qk_nope_head_dim"] + c["qk_rope_head_dim"])
    if query_rank:
        shapes = linear("q_a_proj", width, query_rank) | linear("q_b_proj", query_rank, queries)
        shapes |= norms(query_rank, "q_a_layernorm")
    else:
        shapes = linear("q_proj", width, queries)
    shapes |= linear("kv_a_proj_with_mqa", width, rank + c["qk_rope_head_dim"]) | norms(rank, "kv_a_layernorm")
    shapes |= linear("kv_b_proj", rank, heads * (c["qk_nope_head_dim"] + c["v_head_dim"]))
    shapes |= linear("o_proj", heads * c["v_head_dim"], width)
    return usual_norms(c) | under("self_attn", shapes) | dense_then_experts(c, layer)


def kimi_delta(c: dict) -> Shapes:
    width, own = c["hidden_size"], c["linear_attn_config"]
    heads, size = own["num_heads"], own["head_dim"]
    shapes = linear("b_proj", width, heads) | linear("o_proj", heads * size, width) | norms(size, "o_norm")
    for part in "qkv":
        shapes |= linear(f"{part}_proj", width, heads * size)
        shapes[f"{part}_conv1d.weight"] = (heads * size, 1, own["short_conv_kernel_size"])
    for gate in "fg":
        shapes |= linear(f"{gate}_a_proj", width, size) | linear(f"{gate}_b_proj", size, heads * size)
    return under("self_attn", shapes | {"A_log": (heads,), "dt_bias": (heads * size,)})


def glm5(c: dict, layer: int) -> Shapes:
    width, size, streams = c["hidden_size"], c["index_head_dim"], c["hc_mult"]
    shapes, logits = {}, streams * (streams + 2)
    for site in ("hc_attn", "hc_ffn"):
        shapes |= {f"{site}_fn": (logits, streams * width), f"{site}_base": (logits,), f"{site}_scale": (3,)}
    if c["layer_types"][layer] == "linear_attention":
        return shapes | usual_norms(c) | kimi_delta(c) | dense_then_experts(c, layer)
    if c["indexer_types"][layer] == "full":
        indexer = linear("wq_b", c["q_lora_rank"], c["index_n_heads"] * size) | linear("wk", width, size)
        indexer |= linear("weights_proj", width, c["index_n_heads"]) | norms(size, "k_norm") | {"k_norm.bias": (size,)}
        indexer |= {"index_kpool_compress_gate": (size, width), "index_kpool_compress_ape": (c["index_kpool"], size)}
        shapes |= under("self_attn.indexer", indexer)
    return shapes | deepseek(c, layer)


def gpt_oss(c: dict, _layer: int) -> Shapes:
    width, hidden, count = c["hidden_size"], c["intermediate_size"], c["num_local_experts"]
    experts = {"gate_up_proj": (count, width, 2 * hidden), "gate_up_proj_bias": (count, 2 * hidden)}
    experts |= {"down_proj": (count, hidden, width), "down_proj_bias": (count, width)}
    shapes = under("mlp", linear("router", width, count, bias=True) | under("experts", experts))
    return usual_norms(c) | attention(c) | {"self_attn.sinks": (c["num_attention_heads"],)} | shapes


LAYERS = {
    **dict.fromkeys(["llama", "mistral", "ministral3", "qwen2", "qwen3", "granite"], llama),
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text"], qwen35),
    **dict.fromkeys(["lfm2", "lfm2_moe"], lfm2),
    **dict.fromkeys(["deepseek_v2", "deepseek_v3"], deepseek),
    "mixtral": mixtral,
    "qwen3_moe": qwen3moe,
    "qwen4_exp_text": qwen4exp,
    "gemma3_text": gemma3,
    "gemma4_text": gemma4,
    "phi3": phi3,
    "granitemoeshared": granitemoe,
    "glm4_moe": glm4moe,
    "glm5_next_text": glm5,
    "gpt_oss": gpt_oss,
}


def model_shapes(c: dict) -> Shapes:
    width, vocabulary, layers = c["hidden_size"], c["vocab_size"], c["num_hidden_layers"]
    shapes = {"embed_tokens.weight": (vocabulary, width)}
    if c["model_type"] == "qwen4_exp_text":
        shapes |= gated_streams(c, "hyper_connection_mixer")
    else:
        shapes |= norms(width, "embedding_norm" if c["model_type"].startswith("lfm2") else "norm")
    if size := c.get("hidden_size_per_layer_input"):
        shapes |= {"embed_tokens_per_layer.weight": (vocabulary, layers * size)}
        shapes |= linear("per_layer_model_projection", width, layers * size) | norms(size, "per_layer_projection_norm")
    for layer in range(layers):
        shapes |= under(f"layers.{layer}", LAYERS[c["model_type"]](c, layer))
    return under("model", shapes) | ({} if c["tie_word_embeddings"] else linear("lm_head", width, vocabulary))


def block_config(c: dict) -> dict:
    """A model whose only layer is like the MTP block's."""
    one = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "first_k_dense_replace": 0}
    one["ple_layer_ids"] = []
    if c["model_type"] == "glm5_next_text":
        one |= {"indexer_types": ["full"], "mlp_layer_types": ["sparse"], "hc_mult": 1, "hc_eps": 0.0}
    return c | {key: value for key, value in one.items() if key in c}


def block_shapes(c: dict) -> Shapes:
    width = c["hidden_size"]
    own = norms(width, "enorm", "hnorm", "norm") | linear("eh_proj", 2 * width, width)
    if c["model_type"] == "qwen4_exp_text":
        own = norms(width, "enorm") | norms(c["hc_count"] * width, "hnorm") | gated_streams(c, "hyper_connection_mixer")
        own |= linear("fc_embedding", width, width) | linear("fc_hidden", width, width)
    layer = LAYERS[c["model_type"]](block_config(c), 0)
    if c["model_type"] == "glm5_next_text":  # its block has a plain residual
        layer = {name: shape for name, shape in layer.items() if not name.startswith("hc_")}
    return own | under("layer", layer)
