"""Files that an earlier build wrote. docs/formats.md says which tests open the other kinds."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from compatibility.make_files import CACHE_FLAGS, EXACT, MODELS, SAVED_TOKENS, TOKENS, actions, last_logits
from support.serving import serve

FILES = Path(__file__).parent / "files"
EXPECTED = np.load(FILES / "expected.npz")


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_gives_the_logits_that_it_gave(name, hearth_bin, tmp_path):
    assert last_logits(hearth_bin, FILES / f"{name}.gguf", tmp_path) == pytest.approx(EXPECTED[name], abs=2e-3)


def test_a_converted_policy_gives_the_actions_that_it_gave(hearth_bin):
    assert actions(hearth_bin, FILES / "policy.gguf") == pytest.approx(EXPECTED["policy"], abs=2e-3)


def test_a_base_file_is_still_the_models_own(hearth):
    flags = ("--kl-divergence-base", FILES / "window.kld", "--kl-divergence", "-o", "json")
    report = json.loads(hearth("perplexity", "-m", FILES / "window.gguf", *flags, *EXACT).stdout)
    assert report["mean_kl"] < 1e-5


def next_chances(server, length: int, **fields: object) -> tuple[int, list[float]]:
    """How many tokens were reused, and the log probability of each token that may follow."""
    reply = server.json("/completion", {"prompt": TOKENS[:length], "n_predict": 1, "n_probs": 288} | fields)
    chances = sorted(reply["completion_probabilities"][0]["top_logprobs"], key=lambda chance: chance["id"])
    return reply["timings"]["cache_n"], [chance["logprob"] for chance in chances]


@pytest.mark.parametrize("kind", ["slot", "cache"])
@pytest.mark.parametrize("name", CACHE_FLAGS)
def test_a_conversation_goes_on_from_its_end_and_from_its_checkpoint(name, kind, hearth_bin, tmp_path):
    if kind == "cache":
        shutil.copytree(FILES / f"{name}.cache", tmp_path, dirs_exist_ok=True)
    flags = ("-dev", "reference", "-np", 1, *CACHE_FLAGS[name], "--slot-save-path", FILES, "--cache-dir", tmp_path)
    with serve(hearth_bin, FILES / f"{name}.gguf", *flags) as server:
        if kind == "slot":
            restored = server.json("/slots/0?action=restore", {"filename": f"{name}.slot"})
            assert restored["n_restored"] == SAVED_TOKENS
            assert restored["n_read"] == (FILES / f"{name}.slot").stat().st_size
        least_reused = {71: 69, 66: 61}  # by the prompt's length: what the server that wrote the files would reuse
        found = {length: next_chances(server, length) for length in least_reused}
        for length, (reused, chances) in found.items():
            assert reused >= least_reused[length]
            assert chances == pytest.approx(next_chances(server, length, cache_prompt=False)[1], abs=5e-3)
