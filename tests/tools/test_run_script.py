"""./run, on a PATH of stand-ins that only say how they were called."""

import shutil
import subprocess
from pathlib import Path

import pytest

ECHO = 'echo "${0##*/} $*" >&2'


@pytest.fixture
def run(tmp_path: Path, pytestconfig):
    root, programs = tmp_path / "a clone", tmp_path / "bin"
    (root / "build").mkdir(parents=True)
    programs.mkdir()
    shutil.copy(pytestconfig.rootpath / "run", root)
    for name in ("bash", "cat", "dirname", "env"):
        (programs / name).symlink_to(shutil.which(name))

    def call(*args: str, stand_ins: dict[str, str] | None = None, **env: str) -> list[str]:
        usual = {"cc": "", "ninja": "", "pkg-config": "", "id": "echo 0", "cmake": ECHO, "hearth": ECHO}
        for name, body in (usual | (stand_ins or {})).items():
            path = (root / "build" if name == "hearth" else programs) / name
            path.write_text(f"#!/bin/sh\n{body}\n")
            path.chmod(0o755)
        env = {"PATH": str(programs), "HEARTH_VULKAN": "0", "ROCM_PATH": str(root)} | env  # whatever this machine has
        done = subprocess.run([root / "run", *args], env=env, capture_output=True, text=True)
        return done.stderr.splitlines()

    return call


@pytest.mark.parametrize(
    ("manager", "package"),
    [("apt-get", "libjansson-dev"), ("dnf", "jansson-devel"), ("pacman", "jansson"), ("brew", "jansson")],
)
def test_says_what_it_installs_first(run, manager, package):
    lines = run("devices", stand_ins={manager: ECHO, "pkg-config": '[ "$2" != jansson ]'})
    assert lines[0] == f"run: installing with {manager}: {package}"
    assert any(line.startswith(manager) and line.endswith(package) for line in lines)
    assert lines[-1] == "hearth devices"


def test_packages_installs_for_the_build_and_the_tests_and_builds_nothing(run):
    stand_ins = {"apt-get": "", "python3": "", "pkg-config": '[ "$2" != jansson ] && [ "$2" != cmocka ]'}
    assert run("packages", stand_ins=stand_ins) == ["run: installing with apt-get: libjansson-dev libcmocka-dev"]
    assert run("packages", "cuda", stand_ins=stand_ins) == ["run: packages takes no arguments"]


def test_without_a_package_manager(run):
    assert run(stand_ins={"pkg-config": '[ "$2" != jansson ]'})[-1].endswith("then try again: jansson")


@pytest.mark.parametrize(
    ("gpus", "env", "cuda"),
    [("", {}, "OFF"), ("GPU 0", {}, "ON"), ("GPU 0", {"HEARTH_CUDA": "0"}, "OFF"), ("", {"HEARTH_CUDA": "1"}, "ON")],
)
def test_cuda_only_where_found_or_asked_for(run, gpus, env, cuda):
    assert run("devices", stand_ins={"nvcc": "", "nvidia-smi": f"echo {gpus}"}, **env)[0].endswith(f"CUDA: {cuda})")


ROCM = {"amdclang++": "", "hipconfig": "", "rocm_agent_enumerator": "echo gfx000 gfx1201 gfx803 gfx1036 gfx1201"}


@pytest.mark.parametrize(
    ("stand_ins", "env", "expected"),
    [
        (ROCM, {}, "-DHEARTH_HIP=ON -DHEARTH_HIP_CHIPS=gfx1201,gfx1036\n"),
        (ROCM, {"HEARTH_HIP": "0"}, "-DHEARTH_HIP=OFF"),
        (ROCM | {"rocm_agent_enumerator": "echo gfx000"}, {}, "-DHEARTH_HIP=OFF"),
        ({"rocm_agent_enumerator": "echo gfx1100"}, {}, "-DHEARTH_HIP=OFF"),
        ({}, {"HEARTH_HIP": "1"}, "-DHEARTH_HIP=ON\n"),
    ],
)
def test_hip_only_where_rocm_has_a_chip_or_asked_for(run, tmp_path, stand_ins, env, expected):
    run("devices", stand_ins=stand_ins, **env)
    assert expected in (tmp_path / "a clone/build/run-settings").read_text()


def test_vulkan_installs_its_compiler_and_passes_on_what_that_lacks(run):
    lines = run("devices", stand_ins={"apt-get": "", "cmake": f"{ECHO}; echo glslc is too old"}, HEARTH_VULKAN="1")
    assert lines[0] == "run: installing with apt-get: glslc"
    assert "Vulkan: ON" in lines[1]
    assert lines[2] == "run: glslc is too old"


def test_default_model(run):
    assert run()[-1] == "hearth serve -hf unsloth/Qwen3.5-2B-GGUF:Q4_K_M"
    for flags in ("-m mine.gguf", "-m=mine.gguf", "--hf_repo a/b", "--models-dir models"):
        assert run(*flags.split())[-1] == f"hearth serve {flags}"
    assert run(LLAMA_ARG_MODELS_DIR="models")[-1] == "hearth serve"
    for flag in ("--model-draft", "--hf-repo-draft"):
        assert run(flag, "small")[-1] == f"hearth serve -hf unsloth/Qwen3.5-2B-GGUF:Q4_K_M {flag} small"
    *_, notice, command = run("--port", "1", stand_ins={"hearth": f'[ "$1" = serve ] && {ECHO}'})
    assert "instead" in notice
    assert command == "hearth serve -hf HuggingFaceTB/SmolLM2-135M-Instruct --port 1"
