"""What `hearth convert` makes of a real model, beside llama.cpp."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from oracle.gguf_files import read_keys, run, write

pytestmark = pytest.mark.slow


def test_llama_cpp_gives_the_same_perplexity(hearth, llama_cpp, real_model, long_prose, tmp_path):
    """Each engine rounds activations in its own way, and that noise needs much text."""
    peer, model = llama_cpp("llama-perplexity"), tmp_path / "model.gguf"
    hearth("convert", real_model, model, "Q4_K_M")
    flags = ["-m", model, "-f", long_prose, "-c", 256, "--chunks", 16]
    theirs = float(re.search(r"Final estimate: PPL = ([0-9.]+)", run(peer, *flags, "-t", 1))[1])
    ours = json.loads(hearth("perplexity", *flags, "-o", "json").stdout)["perplexity"]
    print(f"perplexity {ours} in Hearth, {theirs} in llama.cpp")
    assert theirs < 60
    assert ours == pytest.approx(theirs, rel=0.005)
    model.unlink()


def widen(narrow: Path, wide: Path) -> Path:
    """Pads SmolLM2-135M from 576 to 768 wide with zeros. It computes the same, but K-quants now fit it."""
    reader = gguf.GGUFReader(narrow)
    keys, tensors = read_keys(reader), {}
    for name in ("embedding_length", "attention.head_count", "attention.head_count_kv"):
        value, kind = keys[f"llama.{name}"]
        keys[f"llama.{name}"] = (value * 4 // 3, kind)
    epsilon, kind = keys["llama.attention.layer_norm_rms_epsilon"]
    keys["llama.attention.layer_norm_rms_epsilon"] = (epsilon * 0.75, kind)
    for tensor in reader.tensors:
        padded = np.pad(tensor.data, [(0, {576: 192, 192: 64}.get(length, 0)) for length in tensor.data.shape])
        tensors[tensor.name] = padded * np.float32(0.75**0.5) if "norm" in tensor.name else padded
    return write(wide, keys, tensors)


def test_q4_k_m_is_as_near_to_the_floats_as_llama_quantize(hearth, llama_cpp, real_model, long_prose, tmp_path):
    quantize = llama_cpp("llama-quantize")
    narrow, ours, theirs, logits = (tmp_path / name for name in ("narrow.gguf", "ours.gguf", "theirs.gguf", "logits"))
    hearth("convert", real_model, narrow, "F16")
    wide = widen(narrow, tmp_path / "wide.gguf")
    assert "larger type" not in hearth("convert", wide, ours, "Q4_K_M").stderr
    run(quantize, wide, theirs, "Q4_K_M")
    flags = ["-c", 256, "--kl-divergence-base", logits]
    hearth("perplexity", "-m", narrow, "-f", long_prose, "--chunks", 6, *flags)
    ours_kl, theirs_kl = (
        json.loads(hearth("perplexity", "-m", model, "--kl-divergence", *flags, "-o", "json").stdout)["mean_kl"]
        for model in (ours, theirs)
    )
    print(f"mean KL: {ours_kl} from hearth convert, {theirs_kl} from llama-quantize")
    assert theirs_kl < 0.2, "the widened model is not the real one"
    assert ours_kl <= 1.05 * theirs_kl
    for path in tmp_path.iterdir():
        path.unlink()
