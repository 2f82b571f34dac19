"""What `cmake --install` gives, after it has been moved; and Hearth inside another CMake project."""

import gzip
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from compatibility.make_files import MODELS
from oracle import tiny
from support.manual import manual_flags
from support.serving import serve
from support.tables import FLAG_NAMES

ROOT = Path(__file__).resolve().parents[2]
CHAT = ROOT / "examples" / "chat.c"
# On the second turn it fails, with what it was given.
TEMPLATE = """{% if messages | length == 3 %}{{ raise_exception(messages | map(attribute="role") | join(" ") ~ " " ~
    messages[0].content ~ " " ~ messages[1].content | length) }}{% endif %}{{ messages[-1].content }}"""
LIST_DEVICES = """#include <hearth.h>
#include <stdio.h>
#include <unistd.h>
int main(void) { hearth_device best; return chdir("/") || !hearth_devices(&best, 1) || puts(best.name) < 0; }"""


def run(*words: object, **options) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(hearth_bin, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", hearth_bin.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix) -> Path:
    (library,) = prefix.rglob("libhearth.so.0")
    return library.parent


@pytest.fixture
def cuda_stand_in(libraries) -> Iterator[None]:
    """A module with one device, on which nothing runs."""
    version = run(libraries / "hearth" / "hearth", "--version").split()[1]
    flags = ("-shared", "-fPIC", '-DNAME="CUDA"', f'-DHEARTH_VERSION="{version}"', "-Iinclude", "-Isrc")
    module = libraries / "hearth" / "libhearth-cuda.so"
    real = module.read_bytes() if module.exists() else None
    run("cc", *flags, "tests/backend/driver/broken_module.c", "-o", module, cwd=ROOT)
    yield
    module.write_bytes(real) if real else module.unlink()


def compile_against(libraries: Path, source: Path, program: Path) -> Path:
    flags = run(
        "pkg-config", "--cflags", "--libs", "hearth", env=os.environ | {"PKG_CONFIG_PATH": libraries / "pkgconfig"}
    )
    run("cc", "-std=c11", "-Wall", "-Werror", source, "-o", program, *flags.split())
    return program


def test_the_program_serves_and_has_every_module(prefix, libraries, hearth_bin, synth):
    modules = [sorted(path.name for path in at.glob("libhearth-*")) for at in (libraries / "hearth", hearth_bin.parent)]
    assert modules[0] == modules[1]
    with serve(prefix / "bin" / "hearth", synth("tiny-llama"), "-dev", "CPU", "-c", 64) as server:
        assert server.json("/completion", {"prompt": "a", "n_predict": 2, "ignore_eos": True})["tokens_predicted"] == 2


def test_no_file_names_where_it_was_built_or_put(prefix, hearth_bin):
    for path in (*prefix.rglob("*.cmake"), *prefix.rglob("*.pc"), *prefix.rglob("*.service")):
        assert not any(str(place) in path.read_text() for place in (prefix.parent, hearth_bin.parent, ROOT)), path


def test_the_example_chats_through_pkg_config(libraries, tmp_path):
    assert len(CHAT.read_text().splitlines()) < 60
    model, line = tiny.write_as_published(tmp_path, "window", MODELS["window"][0]), 'a "b" \\ é'
    (model / "chat_template.jinja").write_text(TEMPLATE)
    command = [compile_against(libraries, CHAT, tmp_path / "chat"), model]
    env = os.environ | {"LD_LIBRARY_PATH": libraries}
    done = subprocess.run(command, input=f"{line}\nnext\n".encode(), capture_output=True, env=env)
    reply = done.stdout.decode().removesuffix("\n")
    assert done.returncode == 1 and f"user assistant user {line} {len(reply)}" in done.stderr.decode()


def test_the_program_and_the_library_find_their_modules(prefix, libraries, cuda_stand_in, tmp_path):
    assert "a card" in run(prefix / "bin" / "hearth", "devices")
    (tmp_path / "devices.c").write_text(LIST_DEVICES)
    program = compile_against(libraries, tmp_path / "devices.c", tmp_path / "devices")
    assert run(program, cwd=libraries, env=os.environ | {"LD_LIBRARY_PATH": "."}) == "CUDA0\n"


def configure(folder: Path, middle: str, *flags: object) -> None:
    start = "cmake_minimum_required(VERSION 3.22)\nproject(mine C)\n"
    end = f"\nadd_executable(chat {CHAT})\ntarget_link_libraries(chat PRIVATE hearth::hearth)\n"
    (folder / "CMakeLists.txt").write_text(start + middle + end)
    run("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *flags)


def test_find_package(prefix, tmp_path):
    configure(tmp_path, "find_package(hearth 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert subprocess.run(tmp_path / "build" / "chat", capture_output=True).stderr == b"usage: chat MODEL\n"


def test_a_project_that_includes_hearth_keeps_its_own_settings(tmp_path):
    """It is only configured: the build takes minutes."""
    fetch = f"include(FetchContent)\nFetchContent_Declare(hearth SOURCE_DIR {ROOT})\nFetchContent_MakeAvailable(hearth)"
    configure(tmp_path, fetch)
    build = tmp_path / "build"
    commands = run("ninja", "-C", build, "-t", "commands", "chat").splitlines()
    (own,) = (line for line in commands if line.endswith(str(CHAT)))
    assert [word for word in own.split() if re.match("-[DIOWf]|-std", word)] == [f"-I{ROOT}/include"]
    assert all(" -O2 " in line for line in commands if f" -c {ROOT}/src" in line) and len(commands) > 100
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    assert not [path for path in build.rglob("*") if re.match("compile_commands|CPack|CTest|tests$", path.name)]
    assert not [path for path in build.rglob("cmake_install.cmake") if "file(INSTALL" in path.read_text()]
    targets = re.findall(r"^([\w-]+): phony", run("ninja", "-C", build, "-t", "targets", "all"), re.MULTILINE)
    cmakes_own = {"all", "edit_cache", "rebuild_cache"}
    assert {name for name in targets if "hearth" not in name and not name.startswith("cmake_")} <= cmakes_own


def test_the_manual_page_has_the_whole_table_of_flags(prefix):
    page = gzip.decompress((prefix / "share/man/man1/hearth.1.gz").read_bytes()).decode()
    assert sorted(" ".join(flag.names) for flag in manual_flags(page)) == sorted(FLAG_NAMES)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("se", "serve selftest"),
        ("help ch", "chat"),
        ("serve -m x --ctx", "--ctx-size"),
        ("tokenize --ctx", ""),
        ("chat -ctk q", "q8_0 q4_0"),
        ("serve --pooling = m", "mean"),
        ("chat -p -ctk --tem", "--temp --temperature"),
        ("serve -m -", ""),
        ("nothing --", ""),
    ],
)
def test_bash_completes(words, offered, prefix):
    script = '. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _hearth "$1" "${!#}"; echo "${COMPREPLY[*]}"'
    completion = prefix / "share/bash-completion/completions/hearth"
    assert run("bash", "-c", script, completion, prefix / "bin" / "hearth", *words.split()) == offered + "\n"
