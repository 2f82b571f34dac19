"""`hearth convert` gives each tensor the type that llama-quantize gives it."""

import gguf
import pytest
from oracle.gguf_files import run, thin_llama

pytestmark = pytest.mark.slow

MIXES = "F16 BF16 Q8_0 Q6_K Q5_K_M Q5_K_S Q5_1 Q5_0 Q4_K_M Q4_K_S Q4_1 Q4_0 Q3_K_L Q3_K_M Q3_K_S Q2_K".split()  # noqa: SIM905


def types_in(path):
    reader = gguf.GGUFReader(path)
    return reader.fields["general.file_type"].contents(), {t.name: t.tensor_type.name for t in reader.tensors}


def expect_same_types(hearth, llama_cpp, model, folder, mixes):
    for mix in mixes:
        ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
        hearth("convert", model, ours, mix, "-t", 1)
        run(llama_cpp("llama-quantize"), model, theirs, mix, 1)
        assert types_in(ours) == types_in(theirs), mix


def test_every_mix(hearth, llama_cpp, tmp_path):
    expect_same_types(hearth, llama_cpp, thin_llama(tmp_path / "thin.gguf", layers=2), tmp_path, MIXES)


@pytest.mark.parametrize(
    ("layers", "width", "hidden", "experts"), [(16, 32, 256, 0), (80, 256, 2, 0), (2, 256, 32, 8), (8, 96, 40, 0)]
)
def test_deep_and_narrow_models(hearth, llama_cpp, tmp_path, layers, width, hidden, experts):
    model = thin_llama(tmp_path / "thin.gguf", layers, width, hidden, experts)
    expect_same_types(hearth, llama_cpp, model, tmp_path, ["Q5_K_M", "Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K"])


@pytest.mark.parametrize("preset", ["tiny-qwen35moe", "tiny-gemma4", "tiny-gemma4e", "tiny-lfm2moe"])
def test_other_families(hearth, llama_cpp, synth, tmp_path, preset):
    expect_same_types(hearth, llama_cpp, synth(preset, "--type", "F32"), tmp_path, ["Q4_K_M"])
