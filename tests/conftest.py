"""Fixtures for every Python test. One that cannot be had skips the test, with the reason."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The released gguf package lacks the newest weight types.
if source := os.environ.get("LLAMA_CPP_SOURCE"):
    sys.path.insert(0, str(Path(source, "gguf-py")))


@pytest.fixture(scope="session")
def hearth_bin() -> Path:
    """The program under test: HEARTH_BIN, or build/hearth."""
    path = Path(os.environ.get("HEARTH_BIN", ROOT / "build" / "hearth")).resolve()
    if not path.is_file():
        pytest.fail(f"{path} does not exist; build it with ./run test")
    return path


@pytest.fixture(scope="session")
def hearth(hearth_bin: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """hearth("tokenize", "-m", path) runs the program to its end. Keywords go to subprocess.run, and `env` adds to
    the environment. It must succeed unless check=False; a signal or a sanitizer's report always fails the test."""

    def run(*args: object, check: bool = True, env: dict[str, str] | None = None, **options):
        options.setdefault("timeout", 600)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [str(hearth_bin), *map(str, args)]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", env=os.environ | (env or {}), **options
        )
        crashed = done.returncode < 0 or "Sanitizer" in done.stderr or "runtime error:" in done.stderr
        assert not crashed and (done.returncode == 0 or not check), f"{command} gave {done.returncode}:\n{done.stderr}"
        return done

    return run


@pytest.fixture(scope="session")
def llama_cpp() -> Callable[[str], Path]:
    """llama_cpp("llama-quantize") is the path of that program, in LLAMA_CPP_BIN or else on PATH."""

    def find(program: str) -> Path:
        path = shutil.which(program, path=os.environ.get("LLAMA_CPP_BIN"))
        if not path:
            pytest.skip(f"needs {program}: set LLAMA_CPP_BIN to the folder of llama.cpp's programs")
        return Path(path)

    return find


@pytest.fixture(scope="session")
def llama_cpp_source() -> Path:
    """llama.cpp's source tree, for the public test data in its models/ folder."""
    path = os.environ.get("LLAMA_CPP_SOURCE")
    if not path:
        pytest.skip("needs llama.cpp's test data: set LLAMA_CPP_SOURCE to its source tree")
    return Path(path)


@pytest.fixture(scope="session")
def synth(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """synth("tiny-llama", "--seed", "1") is a GGUF file from tools/synth. Tests share it, so change only a copy."""

    @functools.cache
    def make(preset: str, *flags: str) -> Path:
        path = tmp_path_factory.mktemp("synth") / f"{preset}.gguf"
        subprocess.run([sys.executable, "-m", "tools.synth", preset, path, *flags], cwd=ROOT, check=True)
        return path

    return make


@pytest.fixture(scope="session")
def real_model(request: pytest.FixtureRequest) -> Path:
    """The checkpoint folder of SmolLM2-135M-Instruct: HEARTH_REAL_MODEL, or else downloaded by Hearth itself."""
    if folder := os.environ.get("HEARTH_REAL_MODEL"):
        return Path(folder)
    fetched = request.getfixturevalue("hearth")("tokenize", "-hf", REAL_MODEL, "-p", "a", check=False)
    if fetched.returncode != 0:
        pytest.skip(f"needs a download: {fetched.stderr.strip()}")
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
    repository = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub"), "models--" + REAL_MODEL.replace("/", "--"))
    return repository / "snapshots" / (repository / "refs" / "main").read_text()
