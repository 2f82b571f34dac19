"""A real model against transformers and llama.cpp. HEARTH_REAL_MODEL may name any checkpoint folder."""

import json
from pathlib import Path

import numpy as np
import pytest
from oracle.logits import REFERENCE_BOUND, float_bound, log_softmax, mean_kl, read_base_file, run_llama_perplexity
from oracle.make_fixtures import transformers_logits

pytestmark = pytest.mark.slow

TEXT = Path(__file__).parent / "prose.txt"
CHUNK, CHUNKS = 128, 5
SCORED = slice(CHUNK // 2, CHUNK - 1)  # the rows that llama.cpp saves
LONG_CHUNK, LONG_CHUNKS = 256, 16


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


def scored_rows(logits: np.ndarray) -> np.ndarray:
    return logits.reshape(CHUNKS, CHUNK, -1)[:, SCORED].reshape(-1, logits.shape[-1])


def perplexity(rows: np.ndarray, tokens: list[int]) -> float:
    truths = np.reshape(tokens, (CHUNKS, CHUNK))[:, 1:][:, SCORED].ravel()
    return float(np.exp(-log_softmax(rows)[np.arange(len(truths)), truths].mean()))


def as_in_base_file(logits: np.ndarray) -> np.ndarray:
    """llama.cpp's logits come from a file that keeps nothing further than 16 below the largest."""
    return np.maximum(logits, logits.max(axis=-1, keepdims=True) - 16)


def llama_cpp_rows(llama_cpp, model: Path, tokens: list[int], batch_rows: int) -> np.ndarray:
    """From 32 rows on, a build with BLAS multiplies in floats instead of with llama.cpp's own kernels."""
    base = model.with_suffix(".base")
    flags = ["-c", CHUNK, "-b", CHUNK, "-ub", batch_rows, "--chunks", CHUNKS]
    flags += ["-t", 1]  # its threads spin, and on a busy machine two are many times slower than one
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
    theirs = perplexity(llama_cpp_rows(llama_cpp, converted("F16"), tokens, CHUNK), tokens)
    ours = perplexity(as_in_base_file(scored_rows(logits_of(real_model, "CPU", "-c", CHUNK, tokens=tokens))), tokens)
    print(f"perplexity {ours:.4f}, llama.cpp's {theirs:.4f}")
    assert theirs == pytest.approx(ours, rel=0.005)


def surprises(logits_of, model: Path, device: str, tokens: list[int]) -> np.ndarray:
    """Minus the log probability of each token but the first of its chunk. In parts, since logits are large."""
    found = []
    for part in np.reshape(tokens, (-1, 4, LONG_CHUNK)):
        logits = logits_of(model, device, "-c", LONG_CHUNK, tokens=part.ravel().tolist()).reshape(*part.shape, -1)
        truths = np.take_along_axis(logits[:, :-1], part[:, 1:, None], axis=-1)
        found.append(np.log(np.exp(logits[:, :-1] - truths).sum(axis=-1)))
    return np.ravel(found)


@pytest.fixture(scope="module", params=["Q8_0", "Q4_K_M"])
def quantized(request, hearth, real_model, tmp_path_factory):
    """A quantized file, and its twin with the very same values as floats. On the CPU the twin stands in for the
    reference backend, which is too slow for thousands of rows."""
    model, twin = (tmp_path_factory.mktemp("quantized") / "model.gguf" for _ in range(2))
    hearth("convert", real_model, model, request.param)
    hearth("convert", model, twin, "F32")
    yield model, twin
    model.unlink()
    twin.unlink()


def test_the_twin_stands_in_for_the_reference(quantized, tokens, logits_of):
    model, twin = quantized
    expected = logits_of(model, "reference", tokens=tokens[:64])
    divergence = mean_kl(expected, logits_of(twin, "CPU", tokens=tokens[:64]))
    print(f"KL {divergence:.2g}")
    assert divergence <= REFERENCE_BOUND


def test_quantized_weights_lose_no_more_than_in_llama_cpp(quantized, tokens, devices, llama_cpp, logits_of):
    model, twin = quantized
    exact = as_in_base_file(scored_rows(logits_of(twin, "CPU", "-c", CHUNK, tokens=tokens)))
    theirs = mean_kl(exact, llama_cpp_rows(llama_cpp, model, tokens, 16))
    for device in devices[1:]:
        ours = mean_kl(exact, as_in_base_file(scored_rows(logits_of(model, device, "-c", CHUNK, tokens=tokens))))
        print(f"{device}: KL {ours:.3g}, llama.cpp's {theirs:.3g}")
        assert ours <= 1.2 * theirs, device


def test_quantized_weights_keep_their_perplexity(hearth, quantized, long_prose, devices, logits_of):
    """Rounding moves a perplexity at random by about sqrt(2 KL / rows), so 0.5 % takes thousands of rows to judge."""
    model, twin = quantized
    tokens = json.loads(hearth("tokenize", "-m", model, "-f", long_prose, "--ids").stdout)[: LONG_CHUNK * LONG_CHUNKS]
    exact = surprises(logits_of, twin, "CPU", tokens)
    for device in devices[1:]:
        changes = surprises(logits_of, model, device, tokens) - exact
        change, error = np.expm1(changes.mean()), changes.std() / np.sqrt(len(changes))
        print(f"{device}: perplexity {change:+.3%} ± {error:.3%} over {len(changes)} rows")
        assert abs(change) <= 0.005, device


def test_a_new_process_gives_the_same_bits(tokens, converted, devices, logits_of):
    model = converted("Q4_0")
    for device in devices:
        for flags, count in [([], 40), (["-ub", 1], 4)]:
            first, second = (logits_of(model, device, *flags, tokens=tokens[:count]) for _ in range(2))
            assert first.tobytes() == second.tobytes(), device
