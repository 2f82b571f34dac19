"""Bad input ends a command with status 1 and one line that names the cause."""

import re
import struct
import subprocess

import pytest
from support.damage import ENDLESS_TEMPLATES, with_nan

pytestmark = pytest.mark.bad_input

LOADERS = {
    "serve": ("--port", 0),
    "chat": ("-p", "hi", "-n", 2),
    "bench": ("-p", 0, "-n", 2, "-r", 1),
    "perplexity": ("-p", "ABCDEFGH", "-c", 8),
    "info": (),
}


@pytest.fixture
def refusal(hearth):
    def run(*words):
        done = hearth(*words, "-t", 1, check=False, timeout=120)
        assert done.returncode == 1 and re.fullmatch(r"hearth: error: .+\n", done.stderr), done.stderr
        return done.stderr

    return run


@pytest.fixture
def model(synth):
    return synth("tiny-llama")


@pytest.mark.parametrize("command", LOADERS)
@pytest.mark.parametrize("kept", [10, 5000, -1000])
def test_a_truncated_file(refusal, model, tmp_path, command, kept):
    path = tmp_path / "cut.gguf"
    path.write_bytes(model.read_bytes()[:kept])
    assert re.search(r"cut\.gguf.*(truncated|cut short|cut off)", refusal(command, "-m", path, *LOADERS[command]))


@pytest.mark.parametrize("command", LOADERS)
def test_an_unknown_architecture(refusal, model, tmp_path, command):
    path = tmp_path / "odd.gguf"
    path.write_bytes(model.read_bytes().replace(b"llama", b"vicun"))
    message = refusal(command, "-m", path, *LOADERS[command])
    assert "architecture" in message and "vicun" in message


def test_a_prompt_that_is_too_long(refusal, model):
    message = refusal("chat", "-m", model, "-c", 256, "-no-cnv", "-p", "A" * 300)
    assert "300" in message and "context" in message and "256" in message


@pytest.mark.parametrize("command", ["chat", "bench", "perplexity"])
@pytest.mark.parametrize("tensor", ["output_norm.weight", "blk.0.attn_norm.weight", "blk.1.ffn_down.weight"])
def test_weights_that_give_nan(refusal, model, tmp_path, command, tensor):
    assert "NaN" in refusal(command, "-m", with_nan(model, tmp_path, tensor), *LOADERS[command])


@pytest.mark.parametrize("kind", ENDLESS_TEMPLATES)
def test_an_endless_template(refusal, model, kind):
    assert "template" in refusal("chat", "-m", model, "-p", "hi", "--chat-template", ENDLESS_TEMPLATES[kind])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("serve", "--port", 0, "--chat-template", "\n{% if %}"), "line 2"),
        (("chat", "--chat-template", "llama3"), "neither Jinja nor chatml"),
        (("chat", "--chat-template-kwargs", "[]"), "--chat-template-kwargs: the value must be a JSON object"),
        (("chat", "-f", "missing.txt"), "missing.txt"),
        (("chat", "-p", "a", "-l", "12"), "--logit-bias"),
        (("serve", "--port", 0, "-l", "2048+1"), "outside the vocabulary"),
        (("chat", "-p", "a", "-dev", "CUDA99"), "CUDA99"),
        (("chat", "-p", "a", "-hf", "a/b"), "give only one"),
        (("perplexity", "-p", "ABC"), "the text has 3 tokens, fewer than one chunk of 512"),
        (("perplexity", "--kl-divergence"), "needs --kl-divergence-base"),
        (("bench", "-p", 0, "-n", 0), "nothing to measure"),
        (("bench", "-c", 100), "more than -c"),
    ],
)
def test_a_wrong_setting(refusal, model, words, cause):
    assert cause in refusal(*words, "-m", model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no token ids"), ("1 2 -3", "'-3' is not"), ("1 2\0 3", "is not a token id"), ("1 2 2048", "token 2048")],
)
def test_a_wrong_token_file(refusal, model, tmp_path, content, cause):
    (tmp_path / "ids").write_text(content)
    assert cause in refusal("perplexity", "-m", model, "--tokens", tmp_path / "ids")


def test_a_damaged_base_file(hearth, refusal, model, tmp_path):
    base = tmp_path / "base.kld"
    hearth("perplexity", "-m", model, *LOADERS["perplexity"], "--kl-divergence-base", base)
    whole = base.read_bytes()
    damaged = [whole[:length] for length in (0, 7, 19, 30, len(whole) - 1)]
    for offset in (0, 8, 12, 16, 20, 52):  # the magic, the three counts, a token, a row's scale
        damaged += [whole[:offset] + struct.pack("<i", value) + whole[offset + 4 :] for value in (-1, 2**31 - 1)]
    for content in damaged:
        base.write_bytes(content)
        assert "base.kld" in refusal("perplexity", "-m", model, "--kl-divergence-base", base, "--kl-divergence")


def test_a_failed_run_loses_no_file(refusal, model, tmp_path):
    kept = tmp_path / "kept.txt"
    kept.write_text("ABCDEFGH")
    assert "is an input" in refusal("perplexity", "-m", model, "-f", kept, "-c", 8, "--save-logits", kept)
    damaged = with_nan(model, tmp_path, "output_norm.weight")
    assert "NaN" in refusal("perplexity", "-m", damaged, *LOADERS["perplexity"], "--save-logits", kept)
    assert kept.read_text() == "ABCDEFGH" and set(tmp_path.iterdir()) == {kept, damaged}


def test_output_that_cannot_be_written(hearth_bin):
    with open(__file__) as read_only:
        done = subprocess.run([hearth_bin, "--version"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write the output" in done.stderr
