"""The tiny models' embeddings against transformers and llama.cpp."""

import numpy as np
import pytest
from oracle import tiny
from oracle.llama_server import llama_server
from oracle.tiny_configs import CONFIGS
from support.serving import serve

pytestmark = pytest.mark.slow

TEXT = "Embers keep the hearth warm until the morning."
BOUND = 1e-4  # on the normalized squared error


def error(expected: np.ndarray, found: np.ndarray) -> float:
    assert expected.shape == found.shape
    return float(np.square(expected - found).sum() / np.square(expected).sum())


@pytest.fixture
def embed(hearth_bin):
    """Not normalized, and read in several steps."""

    def run(model, content, pooling: str) -> np.ndarray:
        with serve(hearth_bin, model, "--embeddings", "--pooling", pooling, "-c", 128, "-ub", 32) as server:
            (result,) = server.json("/embedding", {"content": content, "embd_normalize": -1})
        return np.array(result["embedding"])

    return run


@pytest.mark.parametrize("name", ["llama", "qwen3", "qwen35", "gemma3-wrapped", "lfm2", "granite", "deepseek3"])
def test_each_state_agrees_with_transformers(name, embed, tiny_folder, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = tiny.write_plain(tmp_path, CONFIGS[name])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        expected = model.model(torch.tensor([tiny.tokens()]), use_cache=False).last_hidden_state[0].numpy()
    assert error(expected, embed(tiny_folder(name), tiny.tokens(), "none")) < BOUND


@pytest.mark.parametrize("pooling", ["none", "mean", "cls", "last"])
def test_each_pooling_agrees_with_llama_cpp(pooling, embed, llama_cpp, tiny_gguf):
    """llama-embedding would be simpler, but it may exit before it has printed everything."""
    flags = ("--embeddings", "--pooling", pooling, "-dev", "none", "-c", 128, "-np", 1)
    with llama_server(llama_cpp("llama-server"), tiny_gguf("qwen3"), *flags) as server:
        expected = np.array(server.json("/embedding", {"content": TEXT, "embd_normalize": -1})[0]["embedding"])
    assert error(expected, embed(tiny_gguf("qwen3"), TEXT, pooling)) < BOUND
