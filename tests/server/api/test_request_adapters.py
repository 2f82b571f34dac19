"""The field `lora`."""

import gguf
import numpy as np
from oracle import gguf_files
from support.clients import GREEDY


def test_a_request_s_scales_hold_for_it_alone(start, server, tmp_path):
    def reply(to, **fields):
        return to.json("/completion", GREEDY | {"prompt": "x"} | fields)["content"]

    adapter = tmp_path / "adapter.gguf"
    names = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    down = np.random.default_rng(2).standard_normal((2, 256), "f4")
    tensors = {"blk.0.attn_output.weight.lora_a": down, "blk.0.attn_output.weight.lora_b": down.T.copy()}
    gguf_files.write(adapter, {name: (text, gguf.GGUFValueType.STRING) for name, text in names.items()}, tensors)
    with start("-c", 256, "--lora", adapter, "--lora-scaled", f"{adapter}:0") as tuned:
        adapted = reply(tuned)
        assert reply(tuned, lora=[{"id": 1, "scale": 0}]) == reply(server) != adapted
        assert reply(tuned, lora=[{"id": 1, "scale": 1}]) == reply(tuned, lora=[]) == reply(tuned) == adapted
        assert "'scale'" in tuned.refusal("/completion", {"prompt": "x", "lora": [{"id": 0, "scale": "1"}]})
