"""What the Vulkan backend does around its shaders: budgets, failures of the device, and what it keeps on disk."""

import ctypes
import itertools
import json
import subprocess
from pathlib import Path

import pytest
from support.serving import serve

from tools.synth import build
from tools.synth.writer import ALIGNMENT, write_header

CHAT = ("chat", "-p", "abc", "-n", 3, "--temp", 0, "-c", 256, "--no-cache-disk", "--spec-type", "none")


@pytest.fixture(scope="module", autouse=True)
def devices(hearth) -> list[dict]:
    found = json.loads(hearth("devices", "-o", "json").stdout)
    if not any(device["name"] == "Vulkan0" for device in found):
        pytest.skip("needs a Vulkan device and -DHEARTH_VULKAN=ON")
    return found


def use_of_device(hearth, folder: Path, preset: str, *flags: object) -> dict:
    """Of a full-size model whose weights are a hole in the file, all on the device."""
    model, path = build(preset), folder / "model.gguf"
    with path.open("wb") as out:
        write_header(model, out)
        out.truncate(out.tell() + sum(t.bytes + ALIGNMENT for t in model.tensors) + ALIGNMENT)
    done = hearth("info", "-m", path, "-dev", "Vulkan0", "-o", "json", *flags)
    info = json.loads(done.stdout)
    if info["devices"][0]["layers"] < info["layers"] or info["tiers"]["layers"]:
        pytest.skip(f"the device is too small for {preset}")
    return info["devices"][0]


def test_dispatches_of_a_token(hearth, tmp_path):
    assert 40 < use_of_device(hearth, tmp_path, "lfm2-24b-a2b", "-c", 32768)["token_dispatches"] <= 350


def test_memory_beyond_the_weights(hearth, tmp_path):
    use = use_of_device(hearth, tmp_path, "gemma4-26b-a4b", "-c", 24576, "-ctk", "q8_0", "-ctv", "q8_0")
    assert 0 < use["cache_bytes"] + use["buffer_bytes"] <= 1.3 * 2**30


def test_a_software_rasterizer_is_not_the_default(hearth, devices, synth):
    chosen = json.loads(hearth("info", "-m", synth("tiny-llama"), "-o", "json").stdout)["devices"][0]["name"]
    assert chosen == devices[0]["name"]
    assert "llvmpipe" not in devices[0]["description"]


def stand_in_loader(folder: Path, name: str) -> dict[str, str]:
    source = Path(__file__).parent / "driver" / name
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libvulkan.so.1", "-ldl"], check=True)
    ctypes.CDLL("libvulkan.so.1")
    real = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libvulkan.so" in line)
    return {"LD_LIBRARY_PATH": str(folder), "REAL_LOADER": real}


@pytest.fixture(scope="module")
def faulty_loader(tmp_path_factory) -> dict[str, str]:
    return stand_in_loader(tmp_path_factory.mktemp("loader"), "faulty_loader.c")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [("vkQueueSubmit", "GPU was lost"), ("vkAllocateMemory", "is full"), ("vkWaitForFences", "GPU hangs")],
)
def test_a_failure_at_any_time_is_a_clear_error(hearth, synth, faulty_loader, tmp_path, call, message):
    command = (*CHAT, "-m", synth("tiny-lfm2moe", "--type", "Q8_0"), "-dev", "Vulkan0:untuned", "--expert-l1-mib", 1)
    for attempt in itertools.count():
        first = attempt if call == "vkAllocateMemory" else attempt**3
        env = {"FAULTY_CALL": call, "FAULTY_FROM": str(first), "XDG_CACHE_HOME": str(tmp_path)}
        done = hearth(*command, env=faulty_loader | env, check=False)
        if done.returncode == 0:
            break
        assert done.returncode == 1 and message in done.stderr
    assert attempt > 2


def test_heartbeats_reach_the_gpu_of_an_idle_server(hearth_bin, synth, faulty_loader):
    """Loading submits far fewer lists than the device survives, and nothing else is asked of it."""
    flags = ("-dev", "Vulkan0:untuned", "-c", 256, "--gpu-heartbeat-seconds", 0.001)
    env = faulty_loader | {"FAULTY_CALL": "vkQueueSubmit", "FAULTY_FROM": "200"}
    with serve(hearth_bin, synth("tiny-llama"), *flags, env=env) as server:
        server.wait_for_log("the heartbeat of Vulkan0 has stopped: .*GPU was lost")


@pytest.mark.parametrize(("vendor", "overlaps"), [("10de", False), ("1002", True)])
def test_on_nvidia_no_pipeline_is_made_during_a_submission(hearth, devices, tmp_path, vendor, overlaps):
    if not any(device["name"] == "Vulkan0" and "llvmpipe" in device["description"] for device in devices):
        pytest.skip("only a software rasterizer is safe with another's vendor")
    env = stand_in_loader(tmp_path, "watching_loader.c") | {"VENDOR": vendor, "XDG_CACHE_HOME": str(tmp_path)}
    done = hearth("selftest", "-dev", "Vulkan0:best", "-t", 4, "--filter", "short_conv/", env=env)
    assert ("was made during a submission" in done.stderr) == overlaps


@pytest.mark.slow
def test_tuning_is_kept_and_a_damaged_store_is_replaced(hearth, synth, tmp_path):
    def chat() -> str:
        model = synth("tiny-llama", "--type", "Q8_0")
        return hearth(
            *CHAT, "-m", model, "-dev", "Vulkan0:tuned", "-ub", 2, env={"XDG_CACHE_HOME": str(tmp_path)}
        ).stdout

    reply = chat()
    (stored,) = tmp_path.glob("hearth/shaders/*.tuning")
    written = stored.stat()
    assert chat() == reply
    assert stored.stat().st_mtime_ns == written.st_mtime_ns

    damaged = stored.read_bytes()[:-4] + b"\x7f" * 4  # the last answer
    stored.write_bytes(damaged)
    chat()
    assert stored.read_bytes() != damaged
    assert stored.stat().st_size == written.st_size
