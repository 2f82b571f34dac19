"""A model that Hearth cannot run as its maker meant is refused, with one message that says why."""

import json
import shutil

import numpy as np
import pytest
from oracle import tiny
from oracle.rewrite import rewrite
from oracle.tiny_configs import CONFIGS

pytestmark = pytest.mark.bad_input


@pytest.fixture
def attempt(hearth, tmp_path):
    (tmp_path / "tokens.txt").write_text("1 2 3 4")
    flags = ["-dev", "reference", "--tokens", tmp_path / "tokens.txt"]
    return lambda model, *more: hearth("perplexity", "-m", model, *flags, *more, check=False)


def assert_refused(done, words):
    assert done.returncode != 0
    assert len(done.stderr.splitlines()) == 1 and words in done.stderr, done.stderr


ONE = np.ones(1, np.float32)
BAD_FILES = [
    ("llama", {"general.architecture": "mamba"}, {}, "unknown architecture 'mamba'; Hearth runs deepseek2, deepseek4"),
    ("llama", {"block_count": None}, {}, "llama.block_count is missing"),
    ("llama", {"block_count": 2_000_000_000}, {}, "llama.block_count is 2000000000, not from 1 to 1024"),
    ("llama", {"block_count": 3}, {}, "blk.2.attn_norm.weight is missing"),
    ("llama", {"block_count": 1}, {}, "blk.1.attn_k.weight has no place"),
    ("llama", {"attention.head_count": "four"}, {}, "attention.head_count is not a whole number"),
    ("llama", {"feed_forward_length": 96}, {}, "ffn_gate.weight is 128 x 160 x 1, but the model's keys call for"),
    ("llama", {"rope.freq_base": float("nan")}, {}, "rope.freq_base is nan"),
    ("llama", {"rope.dimension_count": 31}, {}, "RoPE cannot turn 31 values"),
    ("llama", {"rope.scaling.type": "cubic"}, {}, "RoPE scaling 'cubic'"),
    ("llama", {"attention.causal": False}, {}, "is an encoder"),
    ("llama", {"prism.hadamard.version": 1}, {}, "Hadamard"),
    ("llama", {}, {"blk.0.attn_norm.bias": ONE}, "blk.0.attn_norm.bias has no place"),
    ("llama", {}, {"token_embd.scale": ONE}, "token_embd.scale has no place"),
    ("llama3", {}, {"rope_freqs.weight": np.zeros(32, np.float32)}, "a frequency of inf"),
    ("mixtral", {"expert_used_count": 5}, {}, "expert_used_count is 5, not from 1 to 4"),
    ("qwen4exp-wrapped", {"ple.layers": [0, 2]}, {}, "ple.layers has 2 items, not 1"),
    ("qwen4exp-wrapped", {"ple.layers": [4]}, {}, "ple.layers is not a whole number from 0 to 3"),
    ("qwen4exp-wrapped", {"ple.head_offsets": [0, 0, 0, 0, 0, 600]}, {}, "has 672 lines, so not 127 from line 600"),
    ("qwen4exp-wrapped", {"attention.indexer.top_k": 22}, {}, "22 tokens are no whole blocks of 4"),
    ("lfm2", {"attention.head_count_kv": [0, 2]}, {}, "has 2 items, fewer than the layers"),
    ("glm5-next-wrapped", {"kda.gate_lower_bound": 0.0}, {}, "gate_lower_bound is not a finite number below 0"),
    ("glm5-next-wrapped", {"rope.dimension_count": 16}, {}, "rope.dimension_count is 16"),
    ("glm5-next-wrapped", {"attention.indexer.top_k": 18}, {}, "18 tokens make no whole blocks of 4"),
    ("glm5-next-wrapped", {"attention.indexer.kpool_select_tail": False}, {}, "hides the unfinished block"),
    ("glm5-next-wrapped", {"attention.indexer.types": [False] * 4}, {}, "layer 1 shares an indexer"),
    ("glm5-next-wrapped", {}, {"blk.0.ssm_conv1d_k.weight": np.ones((128, 1, 3), "f2")}, "k.weight must be F32"),
    ("gemma4", {"attention.shared_kv_layers": 4}, {}, "no earlier layer of its kind"),
    ("gemma4", {}, {"blk.1.layer_output_scale.weight": 0 * ONE}, "layer_output_scale.weight is 0"),
]


@pytest.mark.parametrize(("name", "new_keys", "new_tensors", "words"), BAD_FILES, ids=[case[3] for case in BAD_FILES])
def test_a_bad_file(name, new_keys, new_tensors, words, tiny_gguf, attempt, tmp_path):
    def change(keys, tensors):
        tensors.update(new_tensors)
        keys.update(new_keys)
        for absent in [key for key, value in new_keys.items() if value is None]:
            del keys[absent]

    assert_refused(attempt(rewrite(tiny_gguf(name), tmp_path / "bad.gguf", change)), words)


BAD_CONFIGS = [
    ("llama", {"model_type": "bert"}, "unknown architecture 'bert'; Hearth reads checkpoints of deepseek_v2"),
    ("llama", {"model_type": None}, "has no model_type"),
    ("llama", {"num_hidden_layers": 1}, "too few layers"),
    ("llama", {"hidden_size": "wide"}, "hidden_size is not a number"),
    ("llama", {"hidden_act": "relu"}, "the activation is 'relu'"),
    ("llama", {"head_dim": 48}, "does not fit config.json"),
    ("llama", {"rope_scaling": {"type": "cubic"}}, "RoPE of type 'cubic'"),
    ("llama", {"quantization_config": {"quant_method": "awq"}}, "quantized (awq)"),
    ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
    ("mixtral", {"num_local_experts": 5}, "experts.4.w1.weight is missing"),
    ("mixtral", {"num_local_experts": 3}, "too few experts"),
    ("qwen35", {"layer_types": ["full_attention"]}, "no type for layer 1"),
    ("qwen4exp-wrapped", {"output_gate_type": "silu"}, "output_gate_type other than sigmoid"),
    ("qwen4exp-wrapped", {"ple_layer_ids": [1, 3]}, "ple_layer_ids lists more than one layer"),
    ("qwen4exp-wrapped", {"indexer_n_heads": 5}, "index_qk_proj.weight does not fit"),
    ("glm5-next-wrapped", {"linear_attn_config": {"num_heads": 4}}, "differ in their heads"),
    ("glm5-next-wrapped", {"linear_attn_config": {"num_heads": 2, "gate_lower_bound": 1}}, "not a number below 0"),
    ("phi3", {"partial_rotary_factor": 1}, "long_factor must list 48 numbers"),
]


def with_config(folder, config, tmp_path):
    copy = tmp_path / "changed"
    if not copy.exists():
        shutil.copytree(folder, copy)
    (copy / "config.json").write_text(json.dumps(config))
    return copy


@pytest.mark.parametrize(("name", "fields", "words"), BAD_CONFIGS, ids=[case[2] for case in BAD_CONFIGS])
def test_a_bad_config(name, fields, words, tiny_folder, attempt, tmp_path):
    assert_refused(attempt(with_config(tiny_folder(name), CONFIGS[name] | fields, tmp_path)), words)


def test_a_checkpoint_with_a_stray_tensor(attempt, tmp_path):
    tensors = tiny.weights(CONFIGS["llama"]) | {"model.layers.0.mlp.up_proj.weight_scale": ONE}
    assert_refused(attempt(tiny.write(tmp_path / "stray", CONFIGS["llama"], tensors)), "weight_scale has no place")


def test_a_model_without_rope_says_so_to_its_flags(tiny_folder, attempt):
    plain, scaled = (attempt(tiny_folder("glm5-next-wrapped"), *flags) for flags in ((), ("--rope-scale", 2)))
    assert plain.returncode == scaled.returncode == 0
    assert "RoPE" not in plain.stderr and scaled.stderr.count("RoPE's settings have no effect") == 1


def test_ministral_ends_where_its_queries_would_grow(tiny_folder, attempt):
    assert_refused(attempt(tiny_folder("mistral3"), "-c", 512), "use -c 256")


@pytest.mark.parametrize(
    "name", ["qwen35", "gemma4-moe", "deepseek3", "glm5-next-wrapped", "lfm2", "phi3", "gpt-oss-mxfp4"]
)
def test_any_number_in_a_config_is_run_or_refused(name, tiny_folder, attempt, tmp_path):
    counts = [field for field, value in CONFIGS[name].items() if type(value) is int]
    for field in counts:
        for value in [0, 3, 2**29]:
            done = attempt(with_config(tiny_folder(name), CONFIGS[name] | {field: value}, tmp_path))
            assert done.returncode == 0 or "hearth: error: " in done.stderr, (field, value)
