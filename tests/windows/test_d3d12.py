"""The Direct3D 12 module of the Windows zip, under Wine, whose vkd3d runs it on the driver in VK_ICD_FILENAMES.
HEARTH_HLSL_COMPILERS names a folder with Microsoft's d3dcompiler_47.dll and dxcompiler.dll. Shader Model 6 runs only on
vkd3d-proton, whose d3d12.dll and d3d12core.dll are in the folder HEARTH_VKD3D_PROTON."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from oracle.logits import DEVICE_BOUND, REFERENCE_BOUND, mean_kl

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
def proton(folder) -> None:
    if not os.environ.get("HEARTH_VKD3D_PROTON"):
        pytest.skip("Wine's own vkd3d runs no Shader Model 6: set HEARTH_VKD3D_PROTON")
    source = Path(os.environ["HEARTH_VKD3D_PROTON"])
    shutil.copy(source / "d3d12.dll", folder / "proton_d3d12.dll")
    shutil.copy(source / "d3d12core.dll", folder)


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory) -> Path:
    """FXC takes seconds for a pipeline."""
    return tmp_path_factory.mktemp("local")


@pytest.fixture
def run(folder, compilers, shared_cache):
    """Runs hearth.exe with those compilers beside it."""

    def to_end(*words: object, stand_in="", dlls=(FXC,), model="6_6", cache=shared_cache, check=True) -> Outcome:
        for name in FXC, DXC, "dxil.dll":
            (folder / name).unlink(missing_ok=True)
            if name in dlls or (name == "dxil.dll" and DXC in dlls and (compilers / name).exists()):
                shutil.copy(compilers / name, folder)
        env = {"STAND_IN": stand_in, "LC_ALL": "C.UTF-8", "WINEDLLOVERRIDES": "d3d12,d3d12core,d3dcompiler_47=n,b"}
        env["WINE_D3D_CONFIG"] = "renderer=vulkan"  # OpenGL's libraries can keep a newer lavapipe from loading
        env |= {"VKD3D_SHADER_MODEL": model, "VKD3D_SHADER_CACHE_PATH": "0"}  # on lavapipe it offers only 6.0 itself
        # Wine replaces a LOCALAPPDATA that it inherits.
        command = ["wine", "cmd", "/c", "set", f"LOCALAPPDATA=Z:{cache}&", "hearth.exe", *map(str, words)]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | env, input="", capture_output=True, errors="replace", timeout=1800
        )
        assert done.returncode == 0 or (done.returncode == 1 and not check), done
        return Outcome(done.returncode, done.stdout, done.stderr)

    return to_end


def assert_passed(done: Outcome, cases: str) -> None:
    assert ", 0 failed" in done.out
    assert all(re.search(rf"^ok .*{re.escape(case)}", done.out, re.M) for case in cases.split(","))


@pytest.mark.parametrize(
    ("memory", "kernels", "cases"),
    [
        ("", "best", "project/Q4_K/norm-glu,short_conv/32/taps=1,combine/both-norms,pick/ties"),
        ("card", "awkward", "attend/Q8_0/stored,trellis/project/rows=4,gather/alone"),
    ],
)
def test_a_sample_of_the_selftest_passes(run, memory, kernels, cases):
    done = run("selftest", "-dev", f"DirectX0:{kernels}", "-v", "--filter", cases, stand_in=memory)
    assert "Shader Model 5.1 by fxc" in done.out
    assert_passed(done, cases)
    assert not memory or done.count("card_buffers") > 0


# In the first case of attention, a query has a subnormal half.
@pytest.mark.parametrize(
    ("model", "memory", "kernels", "cases"),
    [
        ("6.6", "", "best", "exact/attend/F16/group=3,layer/Q4_K/mixture,delta/kda/drafts,trellis/project/rows=17"),
        ("6.4", "card", "awkward", "attend/Q8_0/stored,project/Q4_K/norm-glu,tiers/with-cpu/F16"),
        ("6.0", "card", "best", "sparse_attend/tokens/gated,spread/sinkhorn/merged,exact/tiers/in-place/F16"),
    ],
)
def test_a_sample_passes_with_shader_model_6(run, proton, model, memory, kernels, cases):
    options = {"stand_in": f"proton,{memory}", "dlls": (DXC,), "model": model.replace(".", "_")}
    done = run("selftest", "-dev", f"DirectX0:{kernels}", "-v", "--filter", cases, **options)
    assert f"Shader Model {model} by dxc" in done.out
    assert_passed(done, cases)
    builds = {name.partition("+")[2] for name in done.pipelines()}
    assert builds == ({"", "subgroups"} if model == "6.0" else {"", "subgroups", "dot"})
    assert not memory or done.count("card_buffers") > 0


@pytest.fixture
def kl_from_reference(run, hearth, synth, tmp_path):
    """Over a prompt of 24 rows, and then one row. A device of Direct3D must have made the pipeline `using`."""

    def measure(preset: str, device: str, using="", **options) -> float:
        tokens, expected, found = tmp_path / "tokens.txt", tmp_path / "expected.npy", tmp_path / "found.npy"
        tokens.write_text(json.dumps(list(range(300, 325))))
        model = synth(preset, "--type", "Q8_0")
        command = ("perplexity", "-m", model, "--tokens", tokens, "-ub", 24, "--save-logits")
        hearth(*command, expected, "-dev", "reference")
        if device == "CPU":
            hearth(*command, found, "-dev", device)
        else:
            assert using in run(*command, found, "-dev", device, **options).pipelines()
        kl = mean_kl(np.load(expected), np.load(found))
        print(f"{preset} on {device}: KL {kl:.1e}")
        return kl

    return measure


@pytest.mark.parametrize("preset", ["tiny-llama", "tiny-qwen35moe"])
def test_logits_are_those_of_the_native_reference(kl_from_reference, preset):
    assert kl_from_reference(preset, "DirectX0", "matvec", stand_in="card") <= REFERENCE_BOUND


@pytest.mark.parametrize("family", ["llama", "qwen35moe"])
def test_logits_with_shader_model_6(kl_from_reference, proton, family):
    """With dot products the inputs are rounded to 8 bits, as on the CPU."""
    preset, options = f"tiny-{family}", {"stand_in": "proton,card", "dlls": (DXC,)}
    assert kl_from_reference(preset, "DirectX0:no-dot", "matvec", **options) <= DEVICE_BOUND
    assert kl_from_reference(preset, "DirectX0", "matvec+dot", **options) <= 2 * kl_from_reference(preset, "CPU")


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
    cases += ",spread/sinkhorn/one-round,inject/4x,exact/sparse_attend/summary/chosen/F16,image/adjust/layer-norm"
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


def test_a_compiler_that_fails_is_named(run, tmp_path):
    done = run(*ONE_CASE, dlls=(), cache=tmp_path, check=False)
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
