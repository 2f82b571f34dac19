import functools

import gguf
import numpy as np
import pytest
from oracle import gguf_files
from support.serving import serve


@pytest.fixture(scope="session")
def start(hearth_bin, synth):
    """`with start("--api-key", "k") as server` runs a server of its own on tiny-llama."""
    return functools.partial(serve, hearth_bin, synth("tiny-llama"))


@pytest.fixture(scope="session")
def server(start):
    """A server that the tests share."""
    with start("-c", 1024, "--alias", "tiny") as shared:
        yield shared


@pytest.fixture(scope="session")
def adapter(tmp_path_factory):
    """One for tiny-llama, strong enough to change the reply."""
    path, rng = tmp_path_factory.mktemp("lora") / "one, two: é.gguf", np.random.default_rng(1)
    texts = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    keys = {name: (text, gguf.GGUFValueType.STRING) for name, text in texts.items()}
    shapes = {"blk.1.attn_output.weight.lora_a": (4, 256), "blk.1.attn_output.weight.lora_b": (256, 4)}
    tensors = {name: rng.standard_normal(shape, "f4") for name, shape in shapes.items()}
    gguf_files.write(path, keys | {"adapter.lora.alpha": (4.0, gguf.GGUFValueType.FLOAT32)}, tensors)
    return path
