"""Qwen3.8's table of n-grams: it stays in its file, in each form that checkpoints have it."""

import json
import os
import re

import numpy as np
import pytest
from oracle import exl3, tiny
from oracle.logits import REFERENCE_BOUND, float_bound, mean_kl
from oracle.tiny_configs import CONFIGS
from support.serving import serve

NAME = "qwen4exp-wrapped"
CONFIG = CONFIGS[NAME]
START = "model.layers.2.ple.ple_embedding."
TABLE = START + "ngram_embedding"


def take_table(tensors: exl3.Tensors) -> np.ndarray:
    return np.concatenate([tensors.pop(name) for name in list(tensors) if name.startswith(TABLE)])


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux, for sparse files and /proc")
@pytest.mark.parametrize("device", ["reference", "CPU"])
def test_a_table_of_64_gib_takes_no_memory(device, hearth, hearth_bin, kl_from_fixture, tmp_path):
    """Its lines follow a hole, at an odd address."""
    tensors, skipped = tiny.weights(CONFIG), 1 << 29
    table = take_table(tensors)
    tensors[START + "ngram_heads_offsets"] += skipped
    folder = tiny.write(tmp_path / "model", CONFIG, tensors)
    shape = [skipped + len(table), table.shape[1]]
    about = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    header = json.dumps({f"{TABLE}.weight": about}).encode().ljust(201)
    with (folder / "ngram_embedding.safetensors").open("wb") as out:
        out.write(len(header).to_bytes(8, "little") + header)
        out.seek(skipped * table[0].nbytes, os.SEEK_CUR)
        out.write(table.tobytes())

    assert kl_from_fixture(NAME, folder, device) <= float_bound(device)
    [counted] = json.loads(hearth("info", "-m", folder, "-dev", device, "-o", "json").stdout)["devices"]
    assert counted["weight_bytes"] < 16 << 20
    with serve(hearth_bin, folder, "-dev", device, "-c", 128) as server:
        server.json("/completion", {"prompt": tiny.tokens(), "n_predict": 2})
        with open(f"/proc/{server.process.pid}/status") as status:
            assert int(re.search(r"VmHWM:\s+(\d+) kB", status.read())[1]) < 1 << 20


def test_the_line_code_is_exllamav3s():
    """The numbers are from its dequant_rows: see docs/exl3.md."""
    found = [exl3.expand_lines(exl3.random_lines("lines", 1, bits))[0, [0, 159]].sum() for bits in range(1, 9)]
    assert found == pytest.approx(
        [1.04706, -0.05706, 0.71671, -1.04779, 0.33421, -2.03788, 1.33352, -1.26411], abs=1e-5
    )


WIDE = CONFIG | {"ple_embed_dim": 6 * 160, "indexer_head_dim": 128}


def with_coded_table(tensors: exl3.Tensors, bits: int) -> tuple[exl3.Tensors, exl3.Tensors]:
    """The tensors to store, and the floats they mean. Odd widths are in shards."""
    words = exl3.random_lines("table", len(take_table(tensors)), bits)
    counts = tensors[START + "ngram_heads_vocab_sizes"]
    bias = ((tiny.random_bytes("bias", (len(counts), 160)) - 127.5) / 128).astype(np.float16)
    lines = exl3.expand_lines(words)
    lines[: counts.sum()] += bias.repeat(counts, axis=0)
    stored = {name: values for name, values in tensors.items() if not name.startswith(START)}
    stored |= {f"{TABLE}.head_bias": bias, f"{TABLE}.head_vocab_sizes": counts}
    stored[f"{TABLE}.head_offsets"] = tensors[START + "ngram_heads_offsets"]
    stored[f"{TABLE}.layer_multipliers"] = tensors[START + "layer_multipliers"]
    shards = {f"{TABLE}.shard_{i}.trellis": shard for i, shard in enumerate(np.split(words, 4))}
    return stored | (shards if bits % 2 else {f"{TABLE}.trellis": words}), tensors | {f"{TABLE}.weight": lines}


def write_exl3(folder, config: dict, tensors: exl3.Tensors):
    return tiny.write(folder, config | {"quantization_config": {"quant_method": "exl3"}}, tensors)


@pytest.mark.parametrize("bits", range(1, 9))
def test_each_width_of_the_line_code_gives_the_floats_it_means(bits, logits_of, tmp_path):
    stored, meant = with_coded_table(tiny.weights(WIDE), bits)
    folders = tiny.write(tmp_path / "floats", WIDE, meant), write_exl3(tmp_path / "exl3", WIDE, stored)
    expected, found = (logits_of(folder, "reference", tokens=tiny.tokens()[:4]) for folder in folders)
    assert mean_kl(expected, found) <= REFERENCE_BOUND


def test_an_exl3_checkpoint_and_its_gguf_file_are_the_floats_they_mean(hearth, logits_of, tmp_path):
    config = WIDE | {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 4}
    config |= {"num_experts": 2, "shared_expert_intermediate_size": 128}
    stored, meant = (with_coded_table(tensors, 5)[side] for side, tensors in enumerate(exl3.quantized(config)))
    tokens = tiny.tokens()[:40]
    expected = logits_of(tiny.write(tmp_path / "floats", config, meant), "reference", tokens=tokens)
    folder, file = write_exl3(tmp_path / "exl3", config, stored), tmp_path / "exl3.gguf"
    assert mean_kl(expected, logits_of(folder, "reference", tokens=tokens)) <= REFERENCE_BOUND
    hearth("convert", folder, file, "EXL3")
    assert mean_kl(expected, logits_of(file, "CPU", tokens=tokens)) <= float_bound("CPU")


MISTAKES = {
    f"the shard before tensor {TABLE}.shard_5.weight is missing": {f"{TABLE}.shard_4.weight": None},
    f"the shard before tensor {TABLE}.shard_1.weight is missing": {f"{TABLE}.shard_0.weight": None},
    "has 620 lines, so not 127 from line 533": {f"{TABLE}.shard_10.weight": None},
    "shard_3.weight differs in type or shape": {f"{TABLE}.shard_3.weight": np.ones((61, 32), np.float32)},
    "shard_03.weight has no place": {f"{TABLE}.shard_03.weight": np.ones((62, 32), np.float32)},
    "layer_multipliers is not a short list of I64": {START + "layer_multipliers": np.ones(3, np.float32)},
    "ple.head_offsets is not a whole number": {START + "ngram_heads_offsets": np.full(6, -1, np.int64)},
}


@pytest.mark.bad_input
@pytest.mark.parametrize("message", MISTAKES)
def test_a_damaged_table_is_refused_by_name(message, hearth, tmp_path):
    tensors = {
        name: values for name, values in (tiny.weights(CONFIG) | MISTAKES[message]).items() if values is not None
    }
    done = hearth("info", "-m", tiny.write(tmp_path, CONFIG, tensors), "-dev", "reference", check=False)
    assert done.returncode == 1 and message in done.stderr, done.stderr
