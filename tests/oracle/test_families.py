"""Each family against saved logits of transformers, on every device; and proof that this check can fail."""

import json
import shutil

import gguf
import numpy as np
import pytest
from oracle import tiny
from oracle.logits import DEVICE_BOUND, REFERENCE_BOUND, float_bound, mean_kl
from oracle.rewrite import change_tensors, rewrite, set_key
from oracle.tiny_configs import CONFIGS


@pytest.mark.parametrize("name", CONFIGS)
def test_checkpoint_agrees_with_transformers(name, devices, tiny_folder, kl_from_fixture):
    for device in devices:
        assert kl_from_fixture(name, tiny_folder(name), device) <= float_bound(device), device


@pytest.mark.parametrize("name", CONFIGS)
def test_converted_file_agrees_a_row_at_a_time(name, devices, tiny_gguf, kl_from_fixture):
    """Decoding takes other kernels than a prompt, and carries all its state from run to run."""
    for device in devices:
        assert kl_from_fixture(name, tiny_gguf(name, "F16"), device, "-ub", 1) <= float_bound(device), device


def test_quantizing_spares_what_steers_glm5(tiny_gguf):
    types = {t.name: t.tensor_type.name for t in gguf.GGUFReader(tiny_gguf("glm5-next-wrapped", "Q4_0")).tensors}
    expected = {"0.attn_q": "Q4_0", "0.ssm_conv1d_q": "F32", "0.ssm_f_b": "BF16", "1.attn_q_b": "Q8_0"}
    expected |= {"1.indexer.attn_q_b": "BF16", "1.attn_k_b": "BF16", "1.ffn_up_exps": "Q4_0", "4.nextn.eh_proj": "Q8_0"}
    assert {name: types[f"blk.{name}.weight"] for name in expected} == expected


MISTAKES = {
    "RoPE's base": ("qwen35", set_key("rope.freq_base", 10000.0)),
    "RoPE's span": ("qwen35moe-wrapped", set_key("rope.dimension_count", 64)),
    "RoPE's base in window layers": ("gemma4-e-wrapped", set_key("rope.freq_base_swa", 1000.0)),
    "RoPE on a whole global head": ("gemma4", change_tensors("rope_freqs.weight", np.ones_like)),
    "linear scaling for YaRN": ("qwen2", set_key("rope.scaling.type", "linear")),
    "a window one too long": ("gemma4", set_key("attention.sliding_window", 13)),
    "a window one too short": ("gemma4-e-wrapped", set_key("attention.sliding_window", 11)),
    "a state that forgets at once": ("qwen35", change_tensors("ssm_a", lambda decay: decay * 1e4)),
    "a state that forgets too slowly": ("qwen35moe-wrapped", change_tensors("ssm_a", lambda decay: decay * 0.8)),
    "a convolution without its oldest input": (
        "qwen35",
        change_tensors("ssm_conv1d.weight", lambda taps: taps * np.float32([0, 1, 1, 1])),
    ),
    "an indexer that keeps every block": ("qwen4exp-wrapped", set_key("attention.indexer.top_k", 80)),
    "an indexer that keeps a block less": ("qwen4exp-wrapped", set_key("attention.indexer.top_k", 20)),
    "n-grams that cross their boundary": ("qwen4exp-wrapped", set_key("ple.eos_token_id", 258)),
    "a dilated convolution without its oldest input": (
        "qwen4exp-wrapped",
        change_tensors("ple_conv1d.weight", lambda taps: taps * np.float32([0, 1, 1])),
    ),
    "one block too many": ("glm5-next-wrapped", set_key("attention.indexer.top_k", 20)),
    "pools that ignore a token's place": ("glm5-next-wrapped", change_tensors("compressor_ape.weight", np.zeros_like)),
    "another floor of the decay": ("glm5-next-wrapped", set_key("kda.gate_lower_bound", -5.0)),
    "no cap on GLM's GLU": (
        "glm5-next-wrapped",
        lambda keys, _tensors: keys.update(swiglu_clamp_exp=0.0, swiglu_clamp_shexp=0.0),
    ),
    "no sinks": ("gpt-oss", change_tensors("attn_sinks.weight", lambda sinks: sinks - 100)),
    "no groups of experts": ("deepseek3", set_key("expert_group_count", 1)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_even_the_looser_bound(mistake, tiny_gguf, kl_from_fixture, tmp_path):
    name, change = MISTAKES[mistake]
    unchanged = rewrite(tiny_gguf(name), tmp_path / "right.gguf", lambda _keys, _tensors: None)
    assert kl_from_fixture(name, unchanged) <= REFERENCE_BOUND
    assert kl_from_fixture(name, rewrite(tiny_gguf(name), tmp_path / "wrong.gguf", change)) > DEVICE_BOUND


def named(tensors, ending):
    """The start of each name with this ending."""
    starts = [name.removesuffix(ending) for name in tensors if name.endswith(ending)]
    assert starts
    return starts


def fuse(whole, *parts):
    def apply(_keys, tensors):
        for block in named(tensors, parts[0]):
            tensors[block + whole] = np.concatenate([tensors.pop(block + part) for part in parts], axis=-2)

    return apply


def join_latent_matrices(keys, tensors):
    for block in named(tensors, "attn_k_b.weight"):
        halves = [tensors.pop(block + "attn_k_b.weight").transpose(0, 2, 1), tensors.pop(block + "attn_v_b.weight")]
        tensors[block + "attn_kv_b.weight"] = np.concatenate(halves, axis=1).reshape(-1, keys["attention.kv_lora_rank"])
    keys["attention.key_length"] = keys.pop("attention.key_length_mla")
    keys["attention.value_length"] = keys.pop("attention.value_length_mla")
    keys["attention.head_count_kv"] = keys["attention.head_count"]


def move_factors_into_scales(_keys, tensors):
    """As NVFP4 conversions do. Gemma's experts already have such a tensor, which then holds the product."""
    for number, stem in enumerate(named(tensors, ".weight")):
        matrices = tensors[stem + ".weight"]
        if matrices.ndim < 2 or not stem.startswith("blk.") or stem.endswith(("conv1d", "gate_inp", "inp_shexp")):
            continue
        scales = np.float32(2) ** ((np.arange(len(matrices) if matrices.ndim == 3 else 1) + number) % 4 - 1)
        tensors[stem + ".weight"] = matrices / scales.reshape(-1, *[1] * (matrices.ndim - 1)).astype(np.float32)
        tensors[stem + ".scale"] = (scales * tensors.get(stem + ".scale", 1)).astype(np.float32)
        tensors[stem + ".input_scale"] = np.float32([3])


def spoil_draft_block(keys, tensors):
    del tensors[f"blk.{keys['block_count'] - 1}.nextn.eh_proj.weight"]
    del keys["attention.recurrent_layers"]  # older files have only the interval


def add_unused_keys_and_values(_keys, tensors):
    for name in ["attn_k.weight", "attn_v.weight", "attn_k_norm.weight"]:
        tensors[f"blk.4.{name}"] = tensors[f"blk.0.{name}"]


def fuse_stream_matrices(keys, tensors):
    for site in ("hc_attn", "hc_ffn"):
        fuse(f"{site}_down_inject.weight", f"{site}_down.weight", f"{site}_inject.weight")(keys, tensors)


def scale_and_shift_table(keys, tensors):
    """As FP8 and EXL3 conversions do."""
    table, counts = tensors["per_layer_token_embd.weight"], keys["ple.head_vocab_sizes"]
    bias = tensors["per_layer_token_embd.bias"] = table[: len(counts)].copy()
    table[: sum(counts)] = (table[: sum(counts)] - bias.repeat(counts, axis=0)) / 4
    tensors["per_layer_token_embd.scale"] = np.float32([4])


def join_delta_attention(keys, tensors):
    fuse("attn_qkv.weight", "attn_q.weight", "attn_k.weight", "attn_v.weight")(keys, tensors)
    for block in named(tensors, "ssm_conv1d_q.weight"):
        parts = [tensors.pop(f"{block}ssm_conv1d_{part}.weight")[:, 0] for part in "qkv"]
        tensors[block + "ssm_conv1d.weight"] = np.concatenate(parts)


def use_early_name(keys, _tensors):
    keys["general.architecture"] = "glm5next"


LAYOUTS = {
    "fused q, k and v": ("llama3", fuse("attn_qkv.weight", "attn_q.weight", "attn_k.weight", "attn_v.weight")),
    "fused experts": ("qwen3moe", fuse("ffn_gate_up_exps.weight", "ffn_gate_exps.weight", "ffn_up_exps.weight")),
    "a delta net's fused gate": ("qwen35", fuse("attn_qkv_gate.weight", "attn_qkv.weight", "attn_gate.weight")),
    "fused beta and alpha": ("qwen35", fuse("ssm_beta_alpha.weight", "ssm_beta.weight", "ssm_alpha.weight")),
    "one latent matrix": ("deepseek2", join_latent_matrices),
    "fused matrices of the streams": ("qwen4exp-wrapped", fuse_stream_matrices),
    "an n-gram table with a scale and biases": ("qwen4exp-wrapped", scale_and_shift_table),
    "GLM-5.3's early name": ("glm5-next-wrapped", use_early_name),
    "joined delta attention": ("glm5-next-wrapped", join_delta_attention),
    "scales on Qwen3.5": ("qwen35moe-wrapped", move_factors_into_scales),
    "scales on Gemma 4": ("gemma4-moe", move_factors_into_scales),
    "scales before biases": ("gpt-oss", move_factors_into_scales),
    "norms in F16": ("llama", change_tensors("norm.weight", lambda gain: gain.astype(np.float16))),
    "half an MTP block": ("qwen35", spoil_draft_block),
    "matrices of a shared cache": ("gemma4-e-wrapped", add_unused_keys_and_values),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_publishers_layouts_agree(layout, devices, tiny_gguf, kl_from_fixture, tmp_path):
    name, change = LAYOUTS[layout]
    model = rewrite(tiny_gguf(name), tmp_path / "other.gguf", change)
    for device in devices:
        assert kl_from_fixture(name, model, device) <= float_bound(device), device


def test_a_file_without_the_size_of_its_blocks_runs_as_its_refusal_says(hearth, tiny_gguf, kl_from_fixture, tmp_path):
    name = "qwen4exp-wrapped"
    model = rewrite(tiny_gguf(name), tmp_path / "zeros.gguf", set_key("attention.compress_ratios", [0, 0, 0, 0, 4]))
    flags = hearth("info", "-m", model, check=False).stderr.split()[-2:]
    assert flags[0] == "--override-kv" and kl_from_fixture(name, model, "CPU", *flags) <= REFERENCE_BOUND


YARN_FLAGS = ["--rope-scaling", "yarn", "--rope-scale", 8, "--yarn-orig-ctx", 64]
ROPE_FLAGS = {
    "base": ("llama", {"rope_theta": 100.0}, ["--rope-freq-base", 5000]),
    "linear": ("llama-biases-linear", {"rope_scaling": None}, ["--rope-freq-scale", 0.25]),
    "none": ("llama", {"rope_scaling": {"type": "linear", "factor": 4.0}}, ["--rope-scaling", "none"]),
    "yarn": ("qwen2", {"rope_scaling": None}, YARN_FLAGS),
    "magnitude": ("qwen3", {"rope_scaling": None}, [*YARN_FLAGS, "--yarn-attn-factor", 0.9 / (1 + 0.1 * np.log(8))]),
    "betas": (
        "qwen2",
        {"rope_scaling": CONFIGS["qwen2"]["rope_scaling"] | {"beta_fast": 2.0, "beta_slow": 0.1}},
        ["--yarn-beta-fast", 32, "--yarn-beta-slow", 1],
    ),
}


@pytest.mark.parametrize("case", ROPE_FLAGS)
def test_rope_flags_stand_in_for_the_files_settings(case, kl_from_fixture, tmp_path):
    name, other_settings, flags = ROPE_FLAGS[case]
    folder = tiny.write_as_published(tmp_path / "model", name, CONFIGS[name] | other_settings)
    assert kl_from_fixture(name, folder) > DEVICE_BOUND
    assert kl_from_fixture(name, folder, "reference", *flags) <= REFERENCE_BOUND


def test_long_rope_takes_the_short_factors_in_a_short_context(tiny_folder, logits_of, tmp_path):
    scaling = CONFIGS["phi3"]["rope_scaling"]
    only_short = CONFIGS["phi3"] | {"rope_scaling": scaling | {"long_factor": scaling["short_factor"]}}
    expected = logits_of(tiny.write_as_published(tmp_path / "short", "phi3", only_short), "reference")
    assert mean_kl(expected[:64], logits_of(tiny_folder("phi3"), "reference", tokens=tiny.tokens()[:64])) < 1e-9
    assert mean_kl(expected[:65], logits_of(tiny_folder("phi3"), "reference", tokens=tiny.tokens()[:65])) > DEVICE_BOUND


def test_a_config_as_windows_editors_save_it(tiny_folder, kl_from_fixture, tmp_path):
    folder = shutil.copytree(tiny_folder("llama"), tmp_path / "mon modèle")
    (folder / "config.json").write_text(json.dumps(CONFIGS["llama"], indent=2), encoding="utf-8-sig", newline="\r\n")
    assert kl_from_fixture("llama", folder) <= REFERENCE_BOUND
