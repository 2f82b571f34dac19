"""The Direct3D 12 module of the Windows zip, under Wine, whose vkd3d runs it on the driver in VK_ICD_FILENAMES.
HEARTH_HLSL_COMPILERS names a folder with Microsoft's d3dcompiler_47.dll and dxcompiler.dll."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from oracle.logits import REFERENCE_BOUND, mean_kl

SHADERS = Path(__file__).parents[2] / "src/backend/shader/shaders"
FXC, DXC = "d3dcompiler_47.dll", "dxcompiler.dll"
CHAT = ("chat", "-p", "abc", "--temp", 0, "--ignore-eos", "-c", 256, "--no-cache-disk", "--spec-type", "none")
ONE_CASE = ("selftest", "-dev", "DirectX0:best", "-t", 1, "--filter", "gather/alone/rows=9")


@dataclass
class Outcome:
    status: int
    out: str
    log: str

    def count(self, name: str) -> int:
        return int(re.findall(rf"^counted.* {name}=(\d+)", self.log, re.M)[0])

    def pipelines(self) -> set[str]:
        return set(re.findall(r"^pipeline (\S+)", self.log, re.M))


@pytest.fixture(scope="module")
def compilers() -> Path:
    needed = ("HEARTH_HLSL_COMPILERS", "DISPLAY", "VK_ICD_FILENAMES")
    if missing := [name for name in needed if not os.environ.get(name)]:
        pytest.skip(f"needs Microsoft's compilers of HLSL, an X server and a Vulkan driver: set {', '.join(missing)}")
    return Path(os.environ["HEARTH_HLSL_COMPILERS"])


@pytest.fixture(scope="module")
def folder(compilers, unpacked, wine_services) -> Path:
    """The unpacked zip, with the stand-in for d3d12.dll."""
    source = Path(__file__).parent / "driver" / "stand_in_d3d12.c"
    make = ["x86_64-w64-mingw32-gcc-posix", "-shared", "-static", source, "-ld3dcompiler_47"]
    subprocess.run([*make, "-o", unpacked / "d3d12.dll"], check=True)
    return unpacked


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory) -> Path:
    """FXC takes seconds for a pipeline."""
    return tmp_path_factory.mktemp("local")


@pytest.fixture
def run(folder, compilers, shared_cache):
    """Runs hearth.exe with those compilers beside it."""

    def to_end(*words: object, stand_in="", dlls=(FXC,), cache=shared_cache, check=True) -> Outcome:
        for name in FXC, DXC, "dxil.dll":
            (folder / name).unlink(missing_ok=True)
            if name in dlls or (name == "dxil.dll" and DXC in dlls and (compilers / name).exists()):
                shutil.copy(compilers / name, folder)
        env = {"STAND_IN": stand_in, "LC_ALL": "C.UTF-8", "WINEDLLOVERRIDES": "d3d12,d3dcompiler_47=n,b"}
        env["WINE_D3D_CONFIG"] = "renderer=vulkan"  # OpenGL's libraries can keep a newer lavapipe from loading
        # Wine replaces a LOCALAPPDATA that it inherits.
        command = ["wine", "cmd", "/c", "set", f"LOCALAPPDATA=Z:{cache}&", "hearth.exe", *map(str, words)]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | env, input="", capture_output=True, errors="replace", timeout=1800
        )
        assert done.returncode == 0 or (done.returncode == 1 and not check), done
        return Outcome(done.returncode, done.stdout, done.stderr)

    return to_end


@pytest.mark.parametrize(
    ("memory", "kernels", "cases"),
    [
        ("", "best", "project/Q4_K/norm-glu,short_conv/32/taps=1,combine/both-norms,pick/ties"),
        ("card", "awkward", "attend/Q8_0/stored,trellis/project/rows=4,gather/alone"),
    ],
)
def test_a_sample_of_the_selftest_passes(run, memory, kernels, cases):
    done = run("selftest", "-dev", f"DirectX0:{kernels}", "-v", "--filter", cases, stand_in=memory)
    assert "Shader Model 5.1 by fxc" in done.out and ", 0 failed" in done.out
    assert all(re.search(rf"^ok .*{re.escape(case)}", done.out, re.M) for case in cases.split(","))
    assert not memory or done.count("card_buffers") > 0


@pytest.mark.parametrize("preset", ["tiny-llama", "tiny-qwen35moe"])
def test_logits_are_those_of_the_native_reference(run, hearth, synth, tmp_path, preset):
    """A prompt of 24 rows, and then one row."""
    tokens, expected, found = tmp_path / "tokens.txt", tmp_path / "expected.npy", tmp_path / "found.npy"
    tokens.write_text(json.dumps(list(range(300, 325))))
    command = ("perplexity", "-m", synth(preset, "--type", "Q8_0"), "--tokens", tokens, "-ub", 24, "--save-logits")
    hearth(*command, expected, "-dev", "reference")
    assert "matvec" in run(*command, found, "-dev", "DirectX0", stand_in="card").pipelines()
    assert mean_kl(np.load(expected), np.load(found)) <= REFERENCE_BOUND


def test_every_build_for_shader_model_6_compiles(run, synth):
    """No dispatch runs, so each case fails, but only once it has made its first pipelines."""
    wanted = {
        f"{path.stem}+{build}"
        for path in SHADERS.glob("*.comp")
        for build in re.findall(r"^// builds: plain(.*)", path.read_text(), re.M)[0].split()
        if "half" not in build
    }
    options = {"stand_in": "model6", "dlls": (DXC,)}
    cases = "combine/both-norms,layer/F16/join-handed,pick/ties,trellis/project/rows=17,trellis/project/rows=4"
    cases += ",spread/sinkhorn/one-round,inject/4x,exact/sparse_attend/summary/chosen/F16"
    steps = run("selftest", "-dev", "DirectX0:best", "--filter", cases, **options, check=False)
    assert re.search(r"Shader Model 6.6 by dxc-\S+, subgroups of 32, dot", steps.out) and "compiling" not in steps.out
    made = steps.pipelines()
    for preset in "tiny-llama", "tiny-qwen35moe":
        made |= run("bench", "-m", synth(preset), "-dev", "DirectX0", "-p", 64, "-n", 2, "-r", 1, **options).pipelines()
    assert wanted and wanted <= made


def test_lists_and_shaders_are_made_once_and_some_dispatches_need_no_barrier(run, synth, shared_cache):
    command = (*CHAT, "-m", synth("tiny-qwen35moe", "--type", "Q8_0"), "-dev", "DirectX0", "-ub", 1)
    short = run(*command, "-n", 3)
    assert list(shared_cache.glob("hearth/shaders/fxc-47.shaders"))
    long = run(*command, "-n", 13, dlls=())  # Wine's own compiler cannot make them
    assert long.count("submissions") >= short.count("submissions") + 10
    assert long.count("barriers") < long.count("dispatches") == short.count("dispatches")


@pytest.mark.parametrize(("fault", "message"), [("lost", "took longer than Windows allows"), ("full", "is full")])
def test_a_failure_at_any_time_is_a_clear_error(run, fault, message):
    uses = run(*ONE_CASE, stand_in="card").count("submissions" if fault == "lost" else "buffers")
    assert uses > 2
    for first in range(1, uses + 1):
        done = run(*ONE_CASE, stand_in=f"card,{fault}={first}", check=False)
        assert done.status == 1 and message in done.out + done.log


def test_a_compiler_that_fails_is_named(run):
    done = run(*ONE_CASE, dlls=(), check=False)
    assert done.status == 1 and "fxc-47 failed in compiling the shader copy" in done.out


def test_a_driver_with_shader_model_6_asks_for_dxc(run):
    devices = run(*ONE_CASE, stand_in="model6", check=False)
    assert "without dxcompiler.dll" in devices.log and "Shader Model 5.1 by fxc" in devices.out


def test_only_a_real_device_is_the_default_and_it_is_checked_first(run, synth, tmp_path):
    def names(stand_in: str) -> list[str]:
        return [device["name"] for device in json.loads(run("devices", "-o", "json", stand_in=stand_in).out)]

    assert names("").index("CPU") < names("").index("Vulkan0") < names("").index("DirectX0")
    assert names("windows")[0] == "DirectX0"
    done = run(*CHAT, "-m", synth("tiny-llama"), stand_in="windows,lost=1", cache=tmp_path, check=False)
    assert done.status == 1 and "DirectX0 failed its first check" in done.log
