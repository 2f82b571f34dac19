"""tools/synth, read back by the gguf package and run by llama.cpp."""

import ctypes
import json
import math
import platform
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.families import skip_if_new_to_llama_cpp
from support.weight_types import known_to_package

from tools.synth import PRESETS, TYPES, build, reroute, wandering_tokens, write
from tools.synth.blocks import block_pool
from tools.synth.model import Model

ROOT = Path(__file__).resolve().parents[2]
TINY = [name for name in PRESETS if name.startswith("tiny")]


@pytest.mark.parametrize("kind", [kind for kind in TYPES if not kind.startswith("EXL3")])
def test_blocks_decode_to_the_deviation_asked_for(kind):
    known = known_to_package(kind)
    row = TYPES[kind]
    assert (row.number, row.block_weights, row.block_bytes) == (known.value, *gguf.GGML_QUANT_SIZES[known])
    blocks = block_pool.__wrapped__(kind, 0.02)[: 200_000 // row.block_weights]
    weights = gguf.dequantize(blocks, known).astype(np.float64)
    assert weights.std() == pytest.approx(0.02, rel=0.03)
    assert abs(weights.mean()) < 0.0004


def test_a_seed_gives_one_file(tmp_path):
    files = []
    for seed in (5, 5, 6):
        write(build("tiny-llama", seed=seed, only_type="Q4_0"), tmp_path / "a model é.gguf")
        files.append((tmp_path / "a model é.gguf").read_bytes())
    assert files[0] == files[1] != files[2]
    assert len(list(tmp_path.iterdir())) == 1


def test_one_type_for_every_matrix_whose_rows_suit_it(synth):
    tensors = gguf.GGUFReader(synth("tiny-gemma4e", "--type", "iq3_xxs")).tensors
    for tensor in tensors:
        wanted = "F32" if len(tensor.shape) == 1 else "IQ4_NL" if tensor.shape[0] % 256 else "IQ3_XXS"
        assert tensor.tensor_type.name == wanted, tensor.name
    embedding = next(tensor for tensor in tensors if tensor.name == "token_embd.weight")
    assert len(np.unique(embedding.data, axis=0)) == PRESETS["tiny-gemma4e"].vocab


def test_a_preset_has_the_size_of_its_real_model():
    model = build("llama-8b")
    assert sum(math.prod(tensor.shape) for tensor in model.tensors) == 8_030_261_248


def test_qwen38_has_its_published_sizes_and_may_be_cut_short(monkeypatch):
    monkeypatch.setattr(Model, "router", lambda *_: None)  # their values alone take seconds
    whole, short = ({t.name: t.shape for t in build("qwen38-flash-next", layers=n).tensors} for n in (0, 4))
    assert len(whole) + 48 == 1224 and whole["per_layer_token_embd.weight"] == (160, 320_001_536)
    assert "blk.3.attn_q.weight" in short and not any(name.startswith("blk.4.") for name in short)


def test_glm53_has_its_published_sizes(monkeypatch):
    monkeypatch.setattr(Model, "router", lambda *_: None)
    model = build("glm53-flash", mtp=True)
    assert len(model.tensors) + 43 == 1412
    assert round(sum(math.prod(tensor.shape) for tensor in model.tensors) / 1e9) == 321


def test_a_token_reads_only_its_experts_and_no_table():
    model = build("tiny-qwen35moe")
    experts = sum(tensor.bytes for tensor in model.tensors if "_exps" in tensor.name)
    rest = sum(tensor.bytes for tensor in model.tensors if "token_embd" not in tensor.name) - experts
    assert model.bytes_per_token() == rest + experts * 4 // 16


def test_a_missing_folder_is_one_message(tmp_path):
    command = [sys.executable, "-m", "tools.synth", "tiny-llama", tmp_path / "absent" / "a.gguf"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("cannot write") and done.stderr.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("preset", TINY)
def test_llama_cpp_runs_it(preset, llama_cpp, synth):
    skip_if_new_to_llama_cpp(preset)
    command = [llama_cpp("llama-bench"), "-m", synth(preset), "-p", "8", "-n", "0", "-r", "1", "-t", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "pp8" in done.stdout, done.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs the GNU C library")
def test_the_wandering_tokens_are_those_that_llama_bench_draws():
    library = ctypes.CDLL(None)
    library.srand(1)
    assert wandering_tokens(248320, 1000) == [library.rand() % 248320 for _ in range(1000)]


def test_a_rerouted_file_is_the_one_that_would_have_been_written(tmp_path):
    def model(**routing):
        return build("tiny-lfm2moe", only_type="Q8_0", **routing)

    write(model(), tmp_path / "changed")
    for routing in ({"topics": True}, {"skew": 0}):
        write(model(**routing), tmp_path / "written")
        assert (tmp_path / "changed").read_bytes() != (tmp_path / "written").read_bytes()
        assert reroute(model(**routing), tmp_path / "changed")
        assert (tmp_path / "changed").read_bytes() == (tmp_path / "written").read_bytes()
    assert not reroute(build("tiny-qwen35moe"), tmp_path / "changed")


@pytest.mark.slow
def test_a_small_cache_hits_more_while_the_tokens_keep_to_their_topics(hearth, tmp_path):
    model, tokens = tmp_path / "model.gguf", tmp_path / "tokens"
    subprocess.run(
        [sys.executable, "-m", "tools.synth", "tiny-qwen35moe", model, "--topics", tokens], cwd=ROOT, check=True
    )
    flags = ("-m", model, "-dev", "none", "-t", 1, "--expert-l2-mib", 3, "-p", 0, "-n", 128, "-r", 2, "-o", "json")
    in_order, at_random = (
        json.loads(hearth("bench", *flags, *more).stdout)[0]["experts"]["ram_hit_rate"]
        for more in (("--tokens", tokens), ())
    )
    assert in_order > at_random + 0.08
