"""The tiny models' embeddings against transformers and llama.cpp."""

import http.client
import json
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from oracle import tiny
from oracle.tiny_configs import CONFIGS
from support.serving import PATIENCE, serve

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


def ask_llama_server(program: Path, model: Path, pooling: str) -> np.ndarray:
    """llama-embedding would be simpler, but it may exit before it has printed everything."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as channel:
        address = f"{folder}/server.sock"
        command = [program, "-m", model, "--host", address, "--embeddings", "--pooling", pooling]
        command += ["-dev", "none", "-t", 1, "-c", 128, "-np", 1]
        with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, errors="replace") as server:
            try:
                assert any("server is listening" in line for line in server.stderr)
                channel.settimeout(PATIENCE)
                channel.connect(address)
                connection = http.client.HTTPConnection("localhost")
                connection.sock = channel
                connection.request("POST", "/embedding", json.dumps({"content": TEXT, "embd_normalize": -1}))
                return np.array(json.load(connection.getresponse())[0]["embedding"])
            finally:
                server.kill()


@pytest.mark.parametrize("pooling", ["none", "mean", "cls", "last"])
def test_each_pooling_agrees_with_llama_cpp(pooling, embed, llama_cpp, tiny_gguf):
    expected = ask_llama_server(llama_cpp("llama-server"), tiny_gguf("qwen3"), pooling)
    assert error(expected, embed(tiny_gguf("qwen3"), TEXT, pooling)) < BOUND
