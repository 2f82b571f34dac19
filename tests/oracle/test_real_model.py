"""A real model against transformers and llama.cpp. HEARTH_REAL_MODEL may name any checkpoint folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracle.logits import float_bound, log_softmax, mean_kl, read_base_file, run_llama_perplexity
from oracle.make_fixtures import transformers_logits

pytestmark = pytest.mark.slow

TEXT = Path(__file__).parent / "prose.txt"
CHUNK, CHUNKS = 128, 5
SCORED = slice(CHUNK // 2, CHUNK - 1)  # the rows that llama.cpp saves
EVERY_ROW = slice(CHUNK - 1)


@pytest.fixture(scope="module")
def tokens(hearth, real_model) -> list[int]:
    return json.loads(hearth("tokenize", "-m", real_model, "-f", TEXT, "--ids").stdout)[: CHUNK * CHUNKS]


@pytest.fixture
def converted(hearth, real_model, tmp_path):
    path = tmp_path / "model.gguf"

    def convert(weight_type: str) -> Path:
        hearth("convert", real_model, path, weight_type)
        return path

    yield convert
    path.unlink(missing_ok=True)


def scored_rows(logits: np.ndarray, scored: slice = SCORED) -> np.ndarray:
    return logits.reshape(CHUNKS, CHUNK, -1)[:, scored].reshape(-1, logits.shape[-1])


def perplexity(rows: np.ndarray, tokens: list[int], scored: slice = SCORED) -> float:
    truths = np.reshape(tokens, (CHUNKS, CHUNK))[:, 1:][:, scored].ravel()
    return float(np.exp(-log_softmax(rows)[np.arange(len(truths)), truths].mean()))


def as_in_base_file(logits: np.ndarray) -> np.ndarray:
    """llama.cpp's logits come from a file that keeps nothing further than 16 below the largest."""
    return np.maximum(logits, logits.max(axis=-1, keepdims=True) - 16)


def llama_cpp_rows(llama_cpp, model: Path, tokens: list[int]) -> np.ndarray:
    base = model.with_suffix(".base")
    # From 32 rows on, a build with BLAS multiplies in floats instead of with llama.cpp's own kernels.
    flags = ["-c", CHUNK, "-b", CHUNK, "-ub", 16, "--chunks", CHUNKS]
    run_llama_perplexity(llama_cpp("llama-perplexity"), model, TEXT, base, *flags)
    their_tokens, rows = read_base_file(base)
    assert their_tokens.ravel().tolist() == tokens
    return rows


def test_float_weights_agree_with_transformers(real_model, tokens, devices, logits_of):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    expected = transformers_logits(real_model, tokens[:CHUNK])
    for device in devices:
        divergence = mean_kl(expected, logits_of(real_model, device, tokens=tokens[:CHUNK]))
        print(f"{device}: KL {divergence:.2g}")
        assert divergence <= float_bound(device), device


def test_llama_cpp_gives_the_checkpoints_perplexity(real_model, tokens, converted, llama_cpp, logits_of):
    theirs = perplexity(llama_cpp_rows(llama_cpp, converted("F16"), tokens), tokens)
    ours = perplexity(as_in_base_file(scored_rows(logits_of(real_model, "CPU", "-c", CHUNK, tokens=tokens))), tokens)
    print(f"perplexity {ours:.4f}, llama.cpp's {theirs:.4f}")
    assert theirs == pytest.approx(ours, rel=0.005)


@pytest.mark.parametrize("weight_type", ["Q8_0", "Q4_K_M"])
def test_quantized_weights_lose_no_more_than_in_llama_cpp(
    weight_type, tokens, converted, devices, llama_cpp, logits_of
):
    model = converted(weight_type)
    theirs = llama_cpp_rows(llama_cpp, model, tokens)
    exact, *others = (logits_of(model, device, "-c", CHUNK, tokens=tokens) for device in devices)
    exact_rows = as_in_base_file(scored_rows(exact))
    their_divergence = mean_kl(exact_rows, theirs)
    # Rounding alone moves a perplexity by about sqrt(2 KL / rows), 0.3 % here, so every row counts.
    expected = perplexity(scored_rows(exact, EVERY_ROW), tokens, EVERY_ROW)
    print(f"llama.cpp: KL {their_divergence:.3g}; reference: perplexity {expected:.4f}")
    for device, ours in zip(devices[1:], others, strict=True):
        divergence = mean_kl(exact_rows, as_in_base_file(scored_rows(ours)))
        found = perplexity(scored_rows(ours, EVERY_ROW), tokens, EVERY_ROW)
        print(f"{device}: KL {divergence:.3g}, perplexity {found:.4f}")
        assert divergence <= 1.2 * their_divergence, device
        assert found == pytest.approx(expected, rel=0.005), device


def test_a_new_process_gives_the_same_bits(tokens, converted, devices, logits_of):
    model = converted("Q4_0")
    for device in devices:
        for flags, count in [([], 40), (["-ub", 1], 4)]:
            first, second = (logits_of(model, device, *flags, tokens=tokens[:count]) for _ in range(2))
            assert first.tobytes() == second.tobytes(), device
