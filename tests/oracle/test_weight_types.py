"""Every weight type decodes to the very values of the `gguf` package. `hearth convert` to F32 shows Hearth's."""

import gguf
import numpy as np
import pytest
from oracle.gguf_files import read_keys, run, thin_llama, write

Type = gguf.GGMLQuantizationType

# Each type that llama-quantize writes, and the name under which it makes it the main one.
WRITTEN_AS = {
    name: name
    for name in "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K Q1_0 TQ1_0 TQ2_0 "  # noqa: SIM905
    "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ3_XXS IQ3_S IQ4_NL IQ4_XS".split()
} | {"IQ2_S": "IQ2_M", "MXFP4": "MXFP4_MOE"}
ALL_TYPES = [*WRITTEN_AS, "NVFP4", "Q2_0", "F8_E4M3"]


def hearth_values(hearth, path) -> dict[str, np.ndarray]:
    hearth("convert", path, path.with_suffix(".f32"), "F32", "-t", 1)
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path.with_suffix(".f32")).tensors}


def known_to_package(name: str):
    try:
        kind = Type[name]
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], np.uint8), kind)
    except (KeyError, NotImplementedError):
        pytest.skip(f"this gguf package cannot decode {name}: put the gguf-py of a newer llama.cpp on PYTHONPATH")
    return kind


@pytest.mark.parametrize("name", ALL_TYPES)
def test_random_blocks(hearth, tmp_path, name):
    """Enough of them to meet every codebook entry, and scales from subnormal to the largest."""
    kind = known_to_package(name)
    blocks = np.random.default_rng(1).integers(0, 256, (4096, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)]
    assert len(blocks) > 3500
    path = write(tmp_path / "blocks.gguf", {"general.architecture": ("none",)}, {"t": blocks}, kind)
    np.testing.assert_array_equal(hearth_values(hearth, path)["t"], gguf.dequantize(blocks, kind))


@pytest.fixture(scope="module")
def importance_matrix(synth, llama_cpp, tmp_path_factory):
    """Measured on a model that can run, whose first layer has the widths of the one to quantize."""
    folder = tmp_path_factory.mktemp("imatrix")
    (folder / "text").write_text(__doc__ * 8)
    model = synth("tiny-llama", "--type", "F32")
    run(
        llama_cpp("llama-imatrix"), "-m", model, "-f", folder / "text", "-c", 64, "-o", folder / "imatrix.gguf", "-t", 1
    )
    return folder / "imatrix.gguf"


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITTEN_AS)
def test_a_file_from_llama_quantize(hearth, llama_cpp, importance_matrix, tmp_path, name):
    kind, path = known_to_package(name), tmp_path / "quantized.gguf"
    model = thin_llama(tmp_path / "floats.gguf", hidden=512, experts=2 if name == "MXFP4" else 0)
    flags = ["--imatrix", importance_matrix] if name.startswith("IQ") else []
    run(llama_cpp("llama-quantize"), *flags, model, path, WRITTEN_AS[name], 1)
    tensors, ours = gguf.GGUFReader(path).tensors, hearth_values(hearth, path)
    assert kind in {tensor.tensor_type for tensor in tensors}
    for tensor in tensors:
        np.testing.assert_array_equal(ours[tensor.name], gguf.dequantize(tensor.data, tensor.tensor_type), tensor.name)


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
