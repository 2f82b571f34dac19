"""EXL3 checkpoints and GGUF files against the floats that they mean, the encoder, and what is refused."""

import functools
import json

import numpy as np
import pytest
from oracle import exl3, tiny
from oracle.logits import REFERENCE_BOUND, float_bound, mean_kl
from oracle.tiny_configs import CONFIGS

SETTINGS = {"quant_method": "exl3", "version": "1.4.1", "bits": 4.0}
WIDE_HEADS = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 4}
MODELS = {name: CONFIGS[name] for name in ("llama-biases-linear", "mixtral", "gemma4-moe", "phi3-window")}
MODELS["qwen35moe"] = CONFIGS["qwen35moe-wrapped"] | WIDE_HEADS | {"shared_expert_intermediate_size": 128}
MODELS["glm5-next"] = CONFIGS["glm5-next-wrapped"] | {"moe_intermediate_size": 128, "n_routed_experts": 4}


@functools.cache
def tensors_of(name: str) -> tuple[exl3.Tensors, exl3.Tensors]:
    return exl3.quantized(MODELS[name])


def write_exl3(folder, name, tensors=None, **settings):
    return tiny.write(
        folder, MODELS[name] | {"quantization_config": SETTINGS | settings}, tensors or tensors_of(name)[0]
    )


def test_the_expansion_is_exllamav3s():
    """The numbers are from its get_weight_tensor: see docs/exl3.md."""
    scales = (((tiny.random_bytes(side, (256,)) - 127.5) / 64).astype(np.float16) for side in ("in", "out"))
    weights = exl3.expand(tiny.random_bytes("tiles", (16, 16, 96)).view(np.int16), "mcg", *scales)
    expected = [0.80384, 4.11868, -0.22089, -1.53368, 0.49665, -0.54364]
    assert weights[::51, ::-51].diagonal() == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_and_its_gguf_file_are_the_floats_they_mean(name, hearth, logits_of, tmp_path):
    logits_of = functools.partial(logits_of, tokens=tiny.tokens()[:20])
    expected = logits_of(tiny.write(tmp_path / "floats", MODELS[name], tensors_of(name)[1]), "reference")
    folder, file = write_exl3(tmp_path / "exl3", name), tmp_path / "exl3.gguf"
    assert mean_kl(expected, logits_of(folder, "reference")) <= REFERENCE_BOUND
    hearth("convert", folder, file, "EXL3")
    for rows in (1, 512):
        assert mean_kl(expected, logits_of(file, "CPU", "-t", 2, "-ub", rows)) <= float_bound("CPU")


@pytest.fixture
def gpus(devices) -> list[str]:
    return [name for name in devices if name not in ("reference", "CPU")] or pytest.skip("needs a GPU")


@pytest.mark.parametrize("rows", [1, 512])
def test_a_gpu_gives_the_cpus_logits(rows, gpus, logits_of, tmp_path):
    folder = write_exl3(tmp_path / "exl3", "mixtral")
    logits_of = functools.partial(logits_of, tokens=tiny.tokens()[:20])
    expected = logits_of(folder, "CPU")
    for device in gpus:
        assert mean_kl(expected, logits_of(folder, device, "-ub", rows)) <= float_bound(device), device


@pytest.mark.parametrize("misses", ["gpu", "cpu"])
def test_a_gpu_gives_them_with_experts_in_tiers(misses, gpus, hearth, logits_of, synth):
    model = synth("tiny-qwen35moe", "--type", "EXL3_M4")
    flags = ("-ub", 1, "--expert-l1-mib", 1, "--expert-l2-mib", 3, "--expert-misses", misses)
    logits_of = functools.partial(logits_of, tokens=tiny.tokens()[:20])
    expected = logits_of(model, "CPU")
    for device in gpus:
        info = json.loads(hearth("info", "-m", model, "-dev", device, "-o", "json", *flags).stdout)
        assert info["tiers"]["file_bytes"] > 0
        assert mean_kl(expected, logits_of(model, device, *flags)) <= float_bound(device), device


def test_the_encoder_loses_less_with_each_bit(hearth, logits_of, tiny_folder, tiny_gguf, tmp_path):
    name = "llama-biases-linear"
    expected = logits_of(tiny_folder(name), "reference")
    two, four, eight, blocks = (
        mean_kl(expected, logits_of(tiny_gguf(name, kind), "reference"))
        for kind in ("EXL3_M2", "EXL3_M4", "EXL3_M8", "Q4_0")
    )
    assert 5 * eight < four < two / 5
    assert four < 1.3 * blocks  # these weights are uniform, which is the best case for Q4_0's even steps
    hearth("convert", tiny_folder(name), tmp_path / "again.gguf", "EXL3_M4", "-t", 3)
    assert (tmp_path / "again.gguf").read_bytes() == tiny_gguf(name, "EXL3_M4").read_bytes()


def test_experts_and_zeros_are_encoded(hearth, logits_of, tmp_path):
    config = CONFIGS["mixtral"] | {"num_hidden_layers": 1, "intermediate_size": 128}
    floats = tiny.weights(config)
    floats["model.layers.0.block_sparse_moe.experts.1.w3.weight"][:] = 0
    floats["model.layers.0.self_attn.o_proj.weight"][:, 3] = floats["model.layers.0.self_attn.o_proj.weight"][5] = 0
    folder, file = tiny.write(tmp_path / "floats", config, floats), tmp_path / "exl3.gguf"
    hearth("convert", folder, file, "EXL3_M8")
    assert json.loads(hearth("info", "-m", file, "-o", "json").stdout)["weight_type"] == "EXL3_M8"
    assert mean_kl(logits_of(folder, "reference"), logits_of(file, "reference")) < 0.01


def refusal(hearth, *args) -> str:
    done = hearth(*args, check=False)
    assert done.returncode == 1
    return done.stderr


KEY = "model.layers.1.block_sparse_moe.experts.2.w2"
MISTAKES = {
    f"{KEY}.suh is missing": {".suh": None},
    f"{KEY}.svh is missing": {".svh": None, ".sv": None},
    f"{KEY}.trellis is missing": {".trellis": None},
    f"{KEY}.suh must be 256 values of F16": {".suh": np.ones(128, np.float16)},
    f"{KEY}.mul1 is not 0x83DCD12D": {".mul1": np.array(7, np.int32), ".mcg": None},
    f"{KEY}.trellis has the markers of two": dict.fromkeys([".mul1", ".mcg"], np.array(7, np.int32)),
    f"{KEY}.mul2 has no place": {".mul2": np.array(7, np.int32)},
}


@pytest.mark.bad_input
@pytest.mark.parametrize("message", MISTAKES)
def test_a_damaged_checkpoint_is_refused_by_name(message, hearth, tmp_path):
    changed = tensors_of("mixtral")[0] | {KEY + ending: values for ending, values in MISTAKES[message].items()}
    tensors = {name: values for name, values in changed.items() if values is not None}
    assert message in refusal(hearth, "info", "-m", write_exl3(tmp_path, "mixtral", tensors))


@pytest.mark.bad_input
def test_an_unknown_width_or_codebook_is_refused_by_name(hearth, tmp_path):
    for words, bits in ((72, "4.5"), (144, "9"), (20, "1.25")):
        tensors = tensors_of("mixtral")[0] | {"lm_head.trellis": np.zeros((8, 24, words), np.int16)}
        message = refusal(hearth, "info", "-m", write_exl3(tmp_path, "mixtral", tensors))
        assert f"lm_head.trellis has {bits} bits" in message
    assert "codebook 'mul2'" in refusal(hearth, "info", "-m", write_exl3(tmp_path, "mixtral", codebook="mul2"))
    assert ".mcg is missing" in refusal(hearth, "info", "-m", write_exl3(tmp_path, "mixtral", codebook="mcg"))


@pytest.mark.bad_input
def test_a_damaged_gguf_file_is_refused_by_name(hearth, tiny_folder, tmp_path):
    file, damaged = tmp_path / "exl3.gguf", tmp_path / "damaged.gguf"
    assert "no EXL3 weights" in refusal(hearth, "convert", tiny_folder("mixtral"), file, "EXL3")
    hearth("convert", write_exl3(tmp_path / "exl3", "mixtral"), file, "EXL3")
    assert "cannot become Q8_0" in refusal(hearth, "convert", file, damaged, "Q8_0")
    for name in ("blk.1.ffn_up_exps.rot_out", "output.rot_in", "quantize.exl3.codebook"):
        damaged.write_bytes(file.read_bytes().replace(name.encode(), name[:-1].encode() + b"?"))
        assert name in refusal(hearth, "info", "-m", damaged)
