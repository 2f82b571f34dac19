"""Fixtures for every Python test. One that cannot be had skips the test, with the reason."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The released gguf package lacks the newest weight types.
if source := os.environ.get("LLAMA_CPP_SOURCE"):
    sys.path.insert(0, str(Path(source, "gguf-py")))

# Tests run on each device, and Mesa's software one would take hours. It counts only when it is asked for by name.
if "VK_ICD_FILENAMES" not in os.environ:
    os.environ.setdefault("VK_LOADER_DRIVERS_DISABLE", "*lvp*")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps the tests' conversations out of the user's cache folder, and downloads in it."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(Path(user_cache, "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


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
        with tempfile.TemporaryDirectory() as cache:  # no run finds another's conversation
            env = os.environ | {"XDG_CACHE_HOME": cache} | (env or {})
            done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=env, **options)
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
    hub = os.environ.get("HF_HUB_CACHE") or Path(os.environ["HF_HOME"], "hub")
    repository = Path(hub, "models--" + REAL_MODEL.replace("/", "--"))
    commit = repository / "refs" / "main"  # written once every file has come
    if fetched.returncode != 0 and not commit.exists():
        pytest.skip(f"needs a download: {fetched.stderr.strip()}")
    assert fetched.returncode == 0, fetched.stderr
    return repository / "snapshots" / commit.read_text()
