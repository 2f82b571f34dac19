"""Every weight type decodes to the very values of the `gguf` package. `hearth convert` to F32 shows Hearth's."""

import gguf
import numpy as np
import pytest
from oracle.gguf_files import read_keys, run, thin_llama, write
from support.weight_types import known_to_package

Type = gguf.GGMLQuantizationType

PLAIN = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K Q1_0 TQ1_0 TQ2_0 IQ4_NL IQ4_XS MXFP4".split()  # noqa: SIM905
WITH_CODEBOOK = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
NOT_WRITTEN = ["NVFP4", "Q2_0", "F8_E4M3"]  # by the llama-quantize that CI installs


def hearth_values(hearth, path) -> dict[str, np.ndarray]:
    hearth("convert", path, path.with_suffix(".f32"), "F32", "-t", 1)
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path.with_suffix(".f32")).tensors}


@pytest.mark.parametrize("name", PLAIN + WITH_CODEBOOK + NOT_WRITTEN)
def test_random_blocks(hearth, tmp_path, name):
    """Enough of them to meet every codebook entry, and scales from subnormal to the largest."""
    kind = known_to_package(name)
    blocks = np.random.default_rng(1).integers(0, 256, (4096, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)]
    assert len(blocks) > 3500
    path = write(tmp_path / "blocks.gguf", {"general.architecture": ("none",)}, {"t": blocks}, kind)
    np.testing.assert_array_equal(hearth_values(hearth, path)["t"], gguf.dequantize(blocks, kind))


def expect_same_values(hearth, path, names):
    tensors, ours = gguf.GGUFReader(path).tensors, hearth_values(hearth, path)
    assert set(names) <= {tensor.tensor_type.name for tensor in tensors}
    for tensor in tensors:
        np.testing.assert_array_equal(ours[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type), tensor.name)


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_a_file_from_llama_quantize(hearth, llama_cpp, tmp_path, name):
    known_to_package(name)
    model = thin_llama(tmp_path / "floats.gguf", experts=2 if name == "MXFP4" else 0)
    run(llama_cpp("llama-quantize"), model, tmp_path / "out.gguf", "MXFP4_MOE" if name == "MXFP4" else name, 1)
    expect_same_values(hearth, tmp_path / "out.gguf", [name])


@pytest.mark.slow
def test_codebook_types_from_llama_quantize(hearth, llama_cpp, synth, tmp_path):
    """Mixed in one file, since llama-quantize takes seconds to prepare each. They need an importance matrix, which is
    measured on a model that can run and whose first layer has the same widths."""
    text, importance = tmp_path / "text", tmp_path / "imatrix.gguf"
    text.write_text(__doc__ * 4)
    run(llama_cpp("llama-imatrix"), "-m", synth("tiny-llama"), "-f", text, "-c", 64, "-o", importance, "-t", 1)
    flags = ["--imatrix", importance]
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    for matrix, name in zip(matrices, WITH_CODEBOOK, strict=True):
        flags += ["--tensor-type", f"{matrix}={name.lower()}"]
    model = thin_llama(tmp_path / "floats.gguf", hidden=512)
    run(llama_cpp("llama-quantize"), *flags, model, tmp_path / "out.gguf", "Q8_0", 1)
    expect_same_values(hearth, tmp_path / "out.gguf", WITH_CODEBOOK)


@pytest.mark.slow
def test_parts_from_llama_gguf_split(hearth, llama_cpp, synth, tmp_path):
    whole = gguf.GGUFReader(synth("tiny-llama"))
    flags = ["--split-max-tensors", 8, "--no-tensor-first-split"]
    run(llama_cpp("llama-gguf-split"), *flags, synth("tiny-llama"), tmp_path / "m")
    first, *others = sorted(tmp_path.iterdir())
    ours = hearth_values(hearth, first)
    assert len(others) == 3
    for tensor in whole.tensors:
        np.testing.assert_array_equal(ours[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type), tensor.name)
    assert not any(name.startswith("split.") for name in read_keys(gguf.GGUFReader(first.with_suffix(".f32"))))
