"""LoRA adapters on the tiny models: against the same file with merged weights, and against llama.cpp."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from oracle import gguf_files
from oracle.logits import DEVICE_BOUND, float_bound, mean_kl, read_base_file, run_llama_perplexity
from oracle.rewrite import rewrite
from oracle.test_families_live import OVERRIDES, TEXT

# One model for each way in which a family lays out its projections.
MODELS = ["llama", "llama-biases-linear", "qwen3", "qwen35moe-wrapped", "gemma3-wrapped", "gemma4-moe"]
MODELS += ["gemma4-e-wrapped", "lfm2", "phi3", "granitemoe", "glm4moe", "deepseek2", "gpt-oss"]

NOT_DENSE = r"norm|_exps|ffn_gate_inp\.|conv1d|conv\.conv|attn_[kv]_b|sinks|rope_|layer_output_scale"
CAPPED_HEAD = r"^output\."


def write_adapter(path: Path, model: Path, left_out: str, rank: int, alpha: float, dtype: str) -> dict[str, np.ndarray]:
    """For each dense weight whose name does not match `left_out`. Returns what it adds to them at a scale of 1."""
    reader, rng = gguf.GGUFReader(model), np.random.default_rng(rank)
    architecture = reader.fields["general.architecture"].contents()
    refused = f"{NOT_DENSE}|{left_out}" + (f"|{CAPPED_HEAD}" if architecture.startswith("gemma") else "")
    tensors, updates = {}, {}
    for weight in reader.tensors:
        if not weight.name.endswith(".weight") or re.search(refused, weight.name):
            continue
        outputs, inputs = np.atleast_2d(weight.data).shape
        down = (rng.standard_normal((rank, inputs)) * weight.data.std() * 0.2).astype(dtype)
        up = (rng.standard_normal((outputs, rank)) / np.sqrt(rank)).astype(dtype)
        a, b = (up, down.T.copy()) if "token_embd" in weight.name else (down, up)
        tensors |= {f"{weight.name}.lora_a": a, f"{weight.name}.lora_b": b}
        updates[weight.name] = alpha / rank * (up.astype("f4") @ down.astype("f4")).reshape(weight.data.shape)
    texts = {"general.architecture": architecture, "general.type": "adapter", "adapter.type": "lora"}
    keys = {name: (text, gguf.GGUFValueType.STRING) for name, text in texts.items()}
    gguf_files.write(path, keys | {"adapter.lora.alpha": (alpha, gguf.GGUFValueType.FLOAT32)}, tensors)
    return updates


def use_every_expert(model: Path) -> list[str]:
    """Flags that keep rounding from tipping a router."""
    keys = gguf_files.read_keys(gguf.GGUFReader(model))
    prefix = keys["general.architecture"][0]
    if f"{prefix}.expert_count" not in keys:
        return []
    changes = {"expert_used_count": keys[f"{prefix}.expert_count"][0], "expert_group_count": 1}
    return [word for key, count in changes.items() for word in ("--override-kv", f"{prefix}.{key}=int:{count}")]


@pytest.mark.parametrize("name", MODELS)
def test_two_adapters_equal_merged_weights(name, devices, tiny_gguf, logits_of, tmp_path):
    model, first, second = tiny_gguf(name), tmp_path / "first.gguf", tmp_path / "second.gguf"
    scaled = [(1, write_adapter(first, model, "^$", 4, 6.0, "f2"))]
    scaled += [(-0.5, write_adapter(second, model, r"attn_q\.|ffn_gate|blk\.1\.", 40, 80.0, "f4"))]

    def merge(_keys, tensors):
        tensors.setdefault("output.weight", tensors["token_embd.weight"])  # a tied head stays as it was
        for scale, updates in scaled:
            tensors.update({weight: tensors[weight] + scale * update for weight, update in updates.items()})

    flags = ["-t", 1, "-ctk", "f32", "-ctv", "f32", *use_every_expert(model)]
    expected = logits_of(rewrite(model, tmp_path / "merged.gguf", merge), "CPU", *flags)
    assert mean_kl(expected, logits_of(model, "CPU", *flags)) > 50 * DEVICE_BOUND
    for device in devices:
        found = logits_of(model, device, *flags, "--lora", first, "--lora-scaled", f"{second}:-0.5")
        assert mean_kl(expected, found) <= float_bound(device), device


# Weights on which llama.cpp b9222 does not apply an adapter.
UNLIKE_LLAMA_CPP = {
    "gemma4-e-wrapped": "^per_layer_",  # it loads these and ignores them
    "deepseek2": "attn_q|attn_kv_a|^output",  # likewise
    "glm4moe": r"attn_output|ffn_down|blk\.2\.",  # it aborts; and it does not load the MTP block
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_agrees(name, llama_cpp, tiny_gguf, logits_of, tmp_path):
    model, adapter = tiny_gguf(name), tmp_path / "adapter.gguf"
    tied = all(weight.name != "output.weight" for weight in gguf.GGUFReader(model).tensors)
    left_out = UNLIKE_LLAMA_CPP.get(name, "^$") + ("|^token_embd" if tied else "")
    write_adapter(adapter, model, left_out, 8, 16.0, "f4")
    plain = ["-c", 80, "-t", 1, "-ctk", "f32", "-ctv", "f32"]
    plain += ["--override-kv", OVERRIDES[name]] if name in OVERRIDES else []
    shared, own = [*plain, "--lora-scaled", f"{adapter}:0.7"], ["-b", 80, "--chunks", 1, "-fa", "off"]
    run_llama_perplexity(llama_cpp("llama-perplexity"), model, TEXT, tmp_path / "base", *shared, *own)
    (tokens,), expected = read_base_file(tmp_path / "base")
    assert mean_kl(expected, logits_of(model, "CPU", *shared, tokens=tokens.tolist())[40:79]) <= DEVICE_BOUND
    assert mean_kl(expected, logits_of(model, "CPU", *plain, tokens=tokens.tolist())[40:79]) > 20 * DEVICE_BOUND
