"""`hearth perplexity` against its definition, and against llama-perplexity."""

import json
import random
import re
import subprocess

import numpy as np
import pytest

CHUNK = 32


@pytest.fixture
def text(tmp_path):
    """Four chunks and a bit, of bytes that are one token each."""
    path = tmp_path / "text.txt"
    path.write_text("".join(random.Random(1).choices("ABCDEFGH", k=4 * CHUNK + 5)) + "\n")
    return path


@pytest.fixture
def perplexity(hearth, synth):
    def run(*flags, model=None):
        done = hearth("perplexity", "-m", model or synth("tiny-llama"), "-t", 1, "-o", "json", *flags)
        return json.loads(done.stdout)

    return run


def scored_log_probabilities(path):
    logits = np.load(path).astype(np.float64).reshape(-1, CHUNK, 2048)[:, CHUNK // 2 : -1]
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_the_second_half_of_each_chunk_is_scored(perplexity, text, tmp_path):
    saved = perplexity("-f", text, "-c", CHUNK, "--chunks", 3, "--save-logits", tmp_path / "all.npy")
    truth = np.frombuffer(text.read_bytes()[: 3 * CHUNK], np.uint8).reshape(3, CHUNK)[:, CHUNK // 2 + 1 :, None]
    surprise = -np.take_along_axis(scored_log_probabilities(tmp_path / "all.npy"), truth, -1)
    assert saved["scored_tokens"] == surprise.size == 45
    assert saved["perplexity"] == pytest.approx(np.exp(surprise.mean()), rel=1e-5)
    assert saved["perplexity_error"] == pytest.approx(saved["perplexity"] * surprise.std(ddof=1) / 45**0.5, rel=1e-4)
    for rows in (1, 5, 512):
        plain = perplexity("-f", text, "-c", CHUNK, "--chunks", 3, "-ub", rows)
        assert plain["perplexity"] == pytest.approx(saved["perplexity"], rel=0.02)


def test_token_ids_are_one_chunk_with_a_row_each(perplexity, text, tmp_path):
    (tmp_path / "ids.txt").write_text(f"\ufeff{list(text.read_bytes()[:CHUNK])}\r\n")
    perplexity("--tokens", tmp_path / "ids.txt", "--save-logits", tmp_path / "ids.npy")
    perplexity("-f", text, "-c", CHUNK, "--chunks", 1, "--save-logits", tmp_path / "text.npy")
    logits = np.load(tmp_path / "ids.npy")
    assert (logits.shape, logits.dtype) == ((CHUNK, 2048), np.float32)
    assert np.array_equal(logits, np.load(tmp_path / "text.npy"))


def test_divergence_from_a_saved_base(perplexity, synth, text, tmp_path):
    base = ("--kl-divergence-base", tmp_path / "base.kld")
    perplexity("-f", text, "-c", CHUNK, *base, "--save-logits", tmp_path / "p.npy")
    same = perplexity(*base, "--kl-divergence")
    assert abs(same["mean_kl"]) < 1e-4 and same["same_top"] == 1

    other = perplexity(*base, "--kl-divergence", "--save-logits", tmp_path / "q.npy", model=synth("tiny-qwen35"))
    p, q = (scored_log_probabilities(tmp_path / name) for name in ("p.npy", "q.npy"))
    divergence = (np.exp(p) * (p - q)).sum(-1)
    assert other["mean_kl"] == pytest.approx(divergence.mean(), rel=1e-3)
    assert other["median_kl"] == pytest.approx(np.median(divergence), rel=1e-3)
    assert other["base_perplexity"] == pytest.approx(same["perplexity"], rel=1e-3)


def test_a_base_from_token_ids_is_the_model_s_own_with_a_begin_token_too(perplexity, tmp_path):
    (tmp_path / "ids.txt").write_text("65 66 67 68 69 70")
    base = ("--kl-divergence-base", tmp_path / "base.kld", "--override-kv", "tokenizer.ggml.add_bos_token=bool:true")
    perplexity("--tokens", tmp_path / "ids.txt", *base)
    assert abs(perplexity(*base, "--kl-divergence")["mean_kl"]) < 1e-4


@pytest.mark.slow
def test_llama_perplexity_agrees_and_each_reads_the_other_s_file(hearth, llama_cpp, synth, text, tmp_path):
    text.write_text(text.read_text() * 2)
    model = synth("tiny-llama", "--type", "F32")
    shared = ("-m", model, "-f", text, "-c", CHUNK, "-t", 1, "--override-kv", "tokenizer.ggml.add_bos_token=bool:true")

    def theirs(*flags):
        command = [str(word) for word in (llama_cpp("llama-perplexity"), *shared, "-b", CHUNK, *flags)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=True)
        return done.stdout + done.stderr

    def ours(*flags):
        return hearth("perplexity", *shared, *flags).stdout

    def figure(pattern, output):
        return float(re.search(pattern, output, re.MULTILINE)[1])

    # llama-perplexity can exit before the end of its log is written, so its figures are those after four chunks.
    outputs = [run("--kl-divergence-base", tmp_path / run.__name__) for run in (theirs, ours)]
    expected, estimate = (figure(r"\[4\]([\d.]+),", output) for output in outputs)
    assert estimate == pytest.approx(expected, rel=0.005)
    assert (tmp_path / "ours").stat().st_size == (tmp_path / "theirs").stat().st_size
    from_ours = theirs("--kl-divergence-base", tmp_path / "ours", "--kl-divergence")
    assert abs(figure(r"^ +4 +(?:\S+ ± +\S+ +){2}(\S+) ±", from_ours)) < 1e-3
    from_theirs = ours("--kl-divergence-base", tmp_path / "theirs", "--kl-divergence")
    assert abs(figure(r"Mean    KLD: +(\S+)", from_theirs)) < 1e-3
