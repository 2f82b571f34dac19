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
SCORED = slice(CHUNK // 2, CHUNK - 1)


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


def llama_cpp_rows(llama_cpp, model: Path, tokens: list[int]) -> np.ndarray:
    base = model.with_suffix(".base")
    run_llama_perplexity(llama_cpp("llama-perplexity"), model, TEXT, base, "-c", CHUNK, "-b", CHUNK, "--chunks", CHUNKS)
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
    exact, *others = (
        as_in_base_file(scored_rows(logits_of(model, device, "-c", CHUNK, tokens=tokens))) for device in devices
    )
    their_divergence, expected = mean_kl(exact, theirs), perplexity(exact, tokens)
    print(f"reference: perplexity {expected:.4f}")
    print(f"llama.cpp: KL {their_divergence:.2g}, perplexity {perplexity(theirs, tokens):.4f}")
    for device, ours in zip(devices[1:], others, strict=True):
        divergence, found = mean_kl(exact, ours), perplexity(ours, tokens)
        print(f"{device}: KL {divergence:.2g}, perplexity {found:.4f}")
        assert divergence <= 1.2 * their_divergence, device
        assert found == pytest.approx(expected, rel=0.005), device


def test_a_new_process_gives_the_same_bits(tokens, converted, devices, logits_of):
    model = converted("Q4_0")
    for device in devices:
        for flags in [[], ["-ub", 1]]:
            first, second = (logits_of(model, device, *flags, tokens=tokens[:20]) for _ in range(2))
            assert first.tobytes() == second.tobytes(), device
