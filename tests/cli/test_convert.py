"""`hearth convert`: what it writes, and that it never leaves half a file."""

import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
from oracle.gguf_files import read_keys, thin_llama, write


@pytest.fixture(scope="module")
def floats(tmp_path_factory) -> Path:
    return thin_llama(tmp_path_factory.mktemp("floats") / "floats.gguf", layers=2, hidden=512)


def changed(original: Path, path: Path, change) -> Path:
    reader = gguf.GGUFReader(original)
    keys, tensors = read_keys(reader), {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    change(keys, tensors)
    return write(path, keys, tensors)


def squared_errors(original: Path, converted: Path) -> dict[str, np.ndarray]:
    """Relative to each tensor's mean square."""
    pairs = zip(gguf.GGUFReader(original).tensors, gguf.GGUFReader(converted).tensors, strict=True)
    return {a.name: (gguf.dequantize(b.data, b.tensor_type) - a.data) ** 2 / np.mean(a.data**2) for a, b in pairs}


@pytest.mark.parametrize(
    ("mix", "file_type", "main_type", "error"),
    [("f16", 1, "F16", 1e-7), ("Q8_0", 7, "Q8_0", 4e-5), ("Q4_0", 2, "Q4_0", 0.009), ("q4_k_m", 15, "Q4_K", 0.006)],
)
def test_the_gguf_package_reads_back_the_model(hearth, floats, tmp_path, mix, file_type, main_type, error):
    out = tmp_path / "é 100%s.gguf"
    hearth("convert", floats, out, mix)
    before, after = read_keys(gguf.GGUFReader(floats)), read_keys(gguf.GGUFReader(out))
    assert after.pop("general.file_type")[0] == file_type
    assert after.pop("general.quantization_version")[0] == 2
    assert after == before
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(out).tensors}
    assert (types["blk.0.ffn_up.weight"], types["blk.0.attn_norm.weight"]) == (main_type, "F32")
    assert max(errors.mean() for errors in squared_errors(floats, out).values()) < error


def test_threads_do_not_change_the_file(hearth, floats, tmp_path):
    for threads in (1, 3):
        hearth("convert", floats, tmp_path / str(threads), "Q4_K_M", "-t", threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_inputs_that_stand_out_get_smaller_errors(hearth, floats, tmp_path):
    def mark(_, tensors):
        down = tensors["blk.0.ffn_down.weight"]
        down[3, 300] = 40 * down.std()
        down[:, 77] /= 8

    model = changed(floats, tmp_path / "in.gguf", mark)
    hearth("convert", model, tmp_path / "out.gguf", "Q4_K_S")
    errors = np.delete(squared_errors(model, tmp_path / "out.gguf")["blk.0.ffn_down.weight"], 3, axis=0).mean(axis=0)
    assert max(errors[77], errors[300]) < np.median(errors) / 3


def test_quantizing_twice_gives_a_notice(hearth, floats, tmp_path):
    assert "second time" not in hearth("convert", floats, tmp_path / "once", "Q8_0").stderr
    assert "quantized a second time" in hearth("convert", tmp_path / "once", tmp_path / "twice", "Q4_0").stderr


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, tensors: tensors["blk.1.ffn_up.weight"].put(9, np.nan), "blk.1.ffn_up.weight holds NaN"),
        (lambda _, tensors: tensors["blk.1.ffn_up.weight"].put(9, 1e30), "too large for Q4_K"),
        (lambda _, tensors: tensors.pop("blk.1.ffn_up.weight"), "blk.1.ffn_up.weight"),
        (lambda keys, _: keys.update({"general.architecture": ("rwkv6",)}), "unknown architecture 'rwkv6'"),
    ],
)
def test_a_bad_model_leaves_the_old_output(hearth, floats, tmp_path, change, message):
    model, out = changed(floats, tmp_path / "in.gguf", change), tmp_path / "out.gguf"
    out.write_text("old")
    done = hearth("convert", model, out, "Q4_K_M", check=False)
    assert done.returncode and message in done.stderr
    assert out.read_text() == "old" and sorted(tmp_path.iterdir()) == [model, out]


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("output", "mix", "message"),
    [
        ("out.gguf", "IQ2_XS", "choose one of F32, F16"),
        ("in.gguf", "F16", "is the input too"),
        ("absent/out.gguf", "F16", "cannot write absent/out.gguf"),
        (".", "F16", "not a regular file"),
    ],
)
def test_a_wrong_argument_changes_nothing(hearth, floats, tmp_path, output, mix, message):
    model = Path(shutil.copy(floats, tmp_path / "in.gguf"))
    done = hearth("convert", model, output, mix, check=False, cwd=tmp_path)
    assert done.returncode and message in done.stderr
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == floats.read_bytes()


@pytest.mark.bad_input
def test_running_out_of_room_leaves_nothing(hearth, floats, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = hearth("convert", floats, tmp_path / "out.gguf", "F16", check=False, preexec_fn=limit_files)
    assert done.returncode and "cannot write" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_being_stopped_leaves_nothing(hearth_bin, synth, tmp_path, stop):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files")
    command = [
        hearth_bin,
        "convert",
        synth("tiny-qwen35moe", "--type", "F16"),
        tmp_path / "out.gguf",
        "Q6_K",
        "-t",
        "1",
    ]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while int(Path(f"/proc/{process.pid}/io").read_text().split()[3]) < 200_000:  # bytes written so far
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(stop)
    assert process.returncode == -stop
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.bad_input
@pytest.mark.parametrize("preset", ["tiny-qwen35moe", "tiny-gemma4e", "tiny-lfm2moe"])
def test_every_changed_header_field_of_other_families(hearth_bin, synth, tmp_path, preset):
    model = shutil.copy(synth(preset), tmp_path)
    subprocess.run([hearth_bin.parent / "tests" / "test_engine_damaged_file", model], check=True)
