"""Getting log probabilities out of each engine, and comparing them."""

import subprocess
from pathlib import Path

import numpy as np

# Mean KL from transformers, with float weights.
REFERENCE_BOUND, DEVICE_BOUND = 1e-5, 1e-3


def float_bound(device: str) -> float:
    return REFERENCE_BOUND if device == "reference" else DEVICE_BOUND


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_kl(expected: np.ndarray, found: np.ndarray) -> float:
    assert expected.shape == found.shape
    p, q = log_softmax(expected), log_softmax(found)
    return float((np.exp(p) * (p - q)).sum(axis=-1).mean())


def run_driver(*command: object) -> np.ndarray:
    """The floats that a program of driver/ writes. A refusal is a ValueError; a crash or a sanitizer's report fails."""
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600)
    said = done.stderr.decode(errors="replace")
    assert done.returncode in (0, 1) and "Sanitizer" not in said and "runtime error:" not in said, said
    if done.returncode:
        raise ValueError(said)
    return np.frombuffer(done.stdout, np.float32)


def read_base_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """llama-perplexity's --kl-divergence-base file: the tokens of each chunk, and the log probabilities after each
    token of a chunk's second half but the last."""
    assert path.read_bytes()[:8] == b"_logits_"
    length, vocabulary, chunks = np.fromfile(path, np.int32, 3, offset=8).tolist()
    tokens = np.fromfile(path, np.int32, chunks * length, offset=20).reshape(chunks, length)
    row = np.dtype([("step", np.float32), ("least", np.float32), ("codes", np.uint16, vocabulary + vocabulary % 2)])
    rows = np.fromfile(path, row, offset=20 + tokens.nbytes)
    return tokens, rows["least"][:, None] + rows["step"][:, None] * rows["codes"][:, :vocabulary]


def run_llama_perplexity(program: Path, model: Path, text: Path, base: Path, *flags: object) -> None:
    command = [program, "-m", model, "-f", text, "--kl-divergence-base", base, "-dev", "none", "--no-warmup", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, errors="replace", timeout=600)
    assert done.returncode == 0 and base.exists(), f"llama.cpp failed on {model.name}:\n{done.stderr[-2000:]}"
