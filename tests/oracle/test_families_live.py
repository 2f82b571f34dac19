"""The tiny models against transformers and llama.cpp themselves."""

from pathlib import Path

import numpy as np
import pytest
from oracle import gguf_files, mtp
from oracle.logits import DEVICE_BOUND, float_bound, mean_kl, read_base_file, run_llama_perplexity
from oracle.make_fixtures import FIXTURES, KEPT_ROWS, tiny_logits
from oracle.tiny_configs import CONFIGS
from support.families import skip_if_new_to_llama_cpp

pytestmark = pytest.mark.slow

TEXT = Path(__file__).parent / "prose.txt"

# Where llama.cpp departs from transformers, both engines run without the feature.
OVERRIDES = {
    "mistral": "llama.attention.sliding_window=int:0",  # it has no window in these two families
    "phi3-window": "phi3.attention.sliding_window=int:0",
    "deepseek2": "deepseek2.expert_group_count=int:1",  # it rates V2's groups by V3's rule
    "gpt-oss": "gpt-oss.rope.scaling.type=str:linear",  # build 9222 rounds the ends of YaRN's ramp
    "gpt-oss-mxfp4": "gpt-oss.rope.scaling.type=str:linear",
}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_row_agrees_with_transformers(name, devices, tiny_folder, logits_of):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    expected = tiny_logits(name)
    assert mean_kl(expected[KEPT_ROWS], np.load(FIXTURES / f"{name}.npy")) < 1e-6, "the fixture is out of date"
    for device in devices:
        assert mean_kl(expected, logits_of(tiny_folder(name), device)) <= float_bound(device), device


@pytest.mark.parametrize("name", mtp.NAMES)
def test_the_fixture_of_an_mtp_block_is_up_to_date(name):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    assert mean_kl(mtp.transformers_logits(name), np.load(FIXTURES / f"{name}-mtp.npy")) < 1e-6


@pytest.mark.parametrize("name", CONFIGS)
def test_llama_cpp_agrees_on_the_converted_file(name, llama_cpp, tiny_gguf, logits_of, tmp_path):
    skip_if_new_to_llama_cpp(name)
    shared = ["-c", 80, "-t", 1, "-ctk", "f32", "-ctv", "f32"]
    shared += ["--override-kv", OVERRIDES[name]] if name in OVERRIDES else []
    own = ["-b", 80, "--chunks", 1, "-fa", "off"]
    theirs = tiny_gguf(name)
    if name == "deepseek3":  # build 9222 refuses this family's block
        theirs = gguf_files.without_mtp_block(theirs, tmp_path / "plain.gguf")
    run_llama_perplexity(llama_cpp("llama-perplexity"), theirs, TEXT, tmp_path / "base", *shared, *own)
    (tokens,), expected = read_base_file(tmp_path / "base")
    found = logits_of(tiny_gguf(name), "reference", *shared, tokens=tokens.tolist())
    assert mean_kl(expected, found[40:79]) <= DEVICE_BOUND
