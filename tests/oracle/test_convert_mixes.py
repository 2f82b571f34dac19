"""`hearth convert` gives each tensor the type that llama-quantize gives it."""

import gguf
import numpy as np
import pytest
from oracle.gguf_files import read_keys, run, tensor_types, write

pytestmark = pytest.mark.slow

MIXES = "F16 BF16 Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 Q3_K_L Q3_K_M Q3_K_S Q2_K".split()  # noqa: SIM905


def thin_llama(template, path, layers, width, hidden, experts):
    """A model with few values, however deep: its heads are two wide."""
    keys = read_keys(gguf.GGUFReader(template))
    counts = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden}
    counts |= {"attention.head_count": 16, "attention.head_count_kv": 2, "rope.dimension_count": 2}
    counts |= {"attention.key_length": 2, "attention.value_length": 2}
    shapes = {"attn_norm": [width], "attn_q": [32, width], "attn_k": [4, width], "attn_v": [4, width]}
    shapes |= {"attn_output": [width, 32], "ffn_norm": [width]}
    feed = {"ffn_gate": [hidden, width], "ffn_up": [hidden, width], "ffn_down": [width, hidden]}
    if experts:
        counts |= {"expert_count": experts, "expert_used_count": 2}
        feed = {f"{name}_exps": [experts, *shape] for name, shape in feed.items()} | {"ffn_gate_inp": [experts, width]}
    tensors = {"token_embd.weight": np.zeros((2048, width), "f4"), "output_norm.weight": np.zeros(width, "f4")}
    for layer in range(layers):
        tensors |= {f"blk.{layer}.{name}.weight": np.zeros(shape, "f4") for name, shape in (shapes | feed).items()}
    keys |= {f"llama.{name}": (value, gguf.GGUFValueType.UINT32) for name, value in counts.items()}
    return write(path, keys, tensors)


def expect_same_types(hearth, llama_cpp, model, folder, mixes):
    for mix in mixes:
        ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
        hearth("convert", model, ours, mix, "-t", 1)
        run(llama_cpp("llama-quantize"), model, theirs, mix, 1)
        assert tensor_types(ours) == tensor_types(theirs), mix
        assert len({gguf.GGUFReader(path).fields["general.file_type"].contents() for path in (ours, theirs)}) == 1, mix


def test_every_mix(hearth, llama_cpp, synth, tmp_path):
    expect_same_types(hearth, llama_cpp, synth("tiny-llama", "--type", "F32"), tmp_path, MIXES)


@pytest.mark.parametrize(
    ("layers", "width", "hidden", "experts"), [(16, 256, 256, 0), (80, 256, 32, 0), (2, 256, 32, 8), (8, 96, 40, 0)]
)
def test_deep_and_narrow_models(hearth, llama_cpp, synth, tmp_path, layers, width, hidden, experts):
    model = thin_llama(synth("tiny-llama"), tmp_path / "thin.gguf", layers, width, hidden, experts)
    expect_same_types(hearth, llama_cpp, model, tmp_path, ["Q5_K_M", "Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K"])


@pytest.mark.parametrize("preset", ["tiny-qwen35moe", "tiny-gemma4", "tiny-gemma4e", "tiny-lfm2moe"])
def test_other_families(hearth, llama_cpp, synth, tmp_path, preset):
    expect_same_types(hearth, llama_cpp, synth(preset, "--type", "F32"), tmp_path, ["Q4_K_M"])
