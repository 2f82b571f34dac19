"""The models that see against saved logits of transformers, from the picture's file on; proof that this check can fail;
and the projectors that are refused."""

import json
import shutil

import gguf
import numpy as np
import pytest
from oracle import mmproj, tiny_vision
from oracle.logits import DEVICE_BOUND, REFERENCE_BOUND, float_bound, mean_kl
from oracle.rewrite import change_tensors, rewrite, set_key
from oracle.tiny_vision import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_checkpoint_agrees_with_transformers(name, devices, seeing_folder, kl_with_images):
    for device in devices:
        assert kl_with_images(name, seeing_folder(name), "", device) <= float_bound(device), device


@pytest.fixture(scope="module")
def text_file(hearth, seeing_folder, tmp_path_factory):
    def convert(name):
        path = tmp_path_factory.getbasetemp() / f"text-of-{name}.gguf"
        if not path.exists():
            hearth("convert", seeing_folder(name), path, "F32")
        return path

    return convert


@pytest.mark.parametrize("name", MODELS)
def test_mmproj_file_agrees_with_transformers(name, text_file, kl_with_images, tmp_path):
    projector = mmproj.write(name, tmp_path / "mmproj.gguf", matrix_type="F16")
    assert kl_with_images(name, text_file(name), projector) <= REFERENCE_BOUND


def test_layers_on_two_devices_agree(devices, seeing_folder, kl_with_images):
    for device in devices:
        assert kl_with_images("qwen35", seeing_folder("qwen35"), "", device, 1) <= float_bound(device), device
    assert kl_with_images("gemma3", seeing_folder("gemma3"), "", "CPU,CPU") <= REFERENCE_BOUND


def test_padding_keeps_the_values_of_quantized_matrices(text_file, image_logits, tmp_path):
    def round_matrices(_keys, tensors):
        for name, values in tensors.items():
            if "blk" in name and values.ndim == 2 and values.shape[1] % 32 == 0:
                kind = gguf.GGMLQuantizationType.Q4_0
                tensors[name] = gguf.dequantize(gguf.quantize(values, kind), kind)

    packed = mmproj.write("gemma3", tmp_path / "packed.gguf", matrix_type="Q4_0")
    unpacked = mmproj.write("gemma3", tmp_path / "unpacked.gguf", round_matrices)
    expected, found = (image_logits(text_file("gemma3"), each, "reference") for each in (unpacked, packed))
    assert mean_kl(expected, found) <= REFERENCE_BOUND


def swap_feed_forward_names(_keys, tensors):
    for up in [name for name in tensors if "ffn_up" in name]:
        down = up.replace("ffn_up", "ffn_down")
        tensors[up], tensors[down] = tensors[down], tensors[up]


def add_sound_encoder(keys, tensors):
    keys["audio.projector_type"] = "gemma4a"
    tensors |= {"a.blk.0.attn_q.weight": np.ones((2, 2), np.float32), "mm.a.fc.weight": np.ones((2, 2), np.float32)}


@pytest.mark.parametrize(("name", "change"), [("gemma3", swap_feed_forward_names), ("gemma4-e", add_sound_encoder)])
def test_other_layouts_agree(name, change, text_file, kl_with_images, tmp_path):
    assert kl_with_images(name, text_file(name), mmproj.write(name, tmp_path / "other.gguf", change)) <= REFERENCE_BOUND


MISTAKES = {
    "another mean": ("gemma3", set_key("vision.image_mean", [0.5, 0.5, 0.5])),
    "patches in each other's places": ("gemma3", change_tensors("position_embd.weight", lambda table: table[::-1])),
    "a causal image": ("gemma4", set_key("vision.causal_in_text", True)),
    "an image that sees ahead": ("gemma4-e", set_key("vision.causal_in_text", False)),
    "RoPE's base": ("gemma4", set_key("vision.rope.freq_base", 1000.0)),
    "no mean to take off": ("gemma4", change_tensors("std_bias", np.zeros_like)),
    "inputs that are not clipped": ("gemma4-e", change_tensors("input_max", lambda most: most + 100)),
    "outputs that are not clipped": ("gemma4-e", change_tensors("output_min", lambda least: least - 100)),
    "lines for columns": ("gemma4-unified", change_tensors("position_embd.weight", lambda table: table[::-1])),
    "one frame": ("qwen35", change_tensors("patch_embd.weight.1", np.zeros_like)),
    "Qwen's RoPE base": ("qwen35", set_key("vision.rope.freq_base", 10.0)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_even_the_looser_bound(mistake, text_file, kl_with_images, tmp_path):
    name, change = MISTAKES[mistake]
    assert kl_with_images(name, text_file(name), mmproj.write(name, tmp_path / "wrong.gguf", change)) > DEVICE_BOUND


def test_positions_without_the_grid_fail_the_looser_bound(text_file, seeing_folder, kl_with_images, tmp_path):
    flat = rewrite(text_file("qwen35"), tmp_path / "flat.gguf", set_key("rope.dimension_sections", [16, 0, 0, 0]))
    assert kl_with_images("qwen35", flat, seeing_folder("qwen35")) > DEVICE_BOUND


def drop(name):
    return lambda keys, tensors: (keys if name in keys else tensors).pop(name)


def add_deepstack(_keys, tensors):
    tensors["v.deepstack.0.norm.weight"] = np.ones(4, np.float32)


REFUSED = {
    "a projector for sound": ("gemma4", drop("vision.projector_type"), "no projector for images"),
    "an unknown type": ("gemma3", set_key("projector_type", "pixtral"), "unknown projector type 'pixtral'"),
    "another family": ("gemma3", set_key("projector_type", "gemma4v"), "projector of a gemma4 model"),
    "another size": ("gemma4", change_tensors("projection.weight", lambda w: w[:96]), "96 values for a token"),
    "a missing tensor": ("qwen35", drop("v.blk.1.ln2.bias"), "v.blk.1.ln2.bias is missing"),
    "a tensor too many": ("qwen35", add_deepstack, "v.deepstack.0.norm.weight has no place"),
    "half of the limits": ("gemma4-e", drop("v.blk.0.attn_q.input_max"), "has no place"),
    "no deviation": ("gemma3", set_key("vision.image_std", [1.0, 0.0, 1.0]), "image_std"),
    "groups that do not fit": ("gemma3", set_key("vision.projector.scale_factor", 3), "no groups of 3"),
    "another patch": ("qwen35", set_key("vision.patch_size", 7), "v.patch_embd.weight"),
    "more heads than values": ("qwen35", set_key("vision.attention.head_count", 1000), "heads would have 0 values"),
    "too many patches": ("gemma4-e", set_key("vision.image_tokens", 16384), "more than 65536 patches"),
}


@pytest.mark.bad_input
@pytest.mark.parametrize("case", REFUSED)
def test_a_projector_that_does_not_fit_is_refused(case, text_file, image_logits, tmp_path):
    name, change, message = REFUSED[case]
    with pytest.raises(ValueError, match=f"the image encoder .*wrong.gguf: .*{message}"):
        image_logits(text_file(name), mmproj.write(name, tmp_path / "wrong.gguf", change))


@pytest.mark.bad_input
def test_results_that_are_not_finite_are_an_error(text_file, image_logits, tmp_path):
    damaged = mmproj.write("qwen35", tmp_path / "nan.gguf", change_tensors("mm.2.bias", lambda bias: bias * np.nan))
    with pytest.raises(ValueError, match="not finite"):
        image_logits(text_file("qwen35"), damaged)


@pytest.mark.bad_input
def test_a_checkpoint_whose_encoder_cannot_run_says_so_and_reads_text(hearth, seeing_folder, tmp_path):
    folder = shutil.copytree(seeing_folder("gemma3"), tmp_path / "model")
    settings = tiny_vision.processor("gemma3") | {"do_pan_and_scan": True}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    assert "left out: the image processor's do_pan_and_scan" in hearth("info", "-m", folder).stderr
