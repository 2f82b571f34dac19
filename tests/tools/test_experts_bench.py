"""bench/experts.py, against stand-ins for engines on a GPU, and against the real ones on the CPU."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.memory_limits import available_bytes, limit_memory
from tools.synth import build, wandering_tokens, write

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "experts.py"

# Logs its arguments and a hash of the model. A test's speed is the engine's, but its first of several is 1.
ENGINE = """
import json, pathlib, sys, time, zlib
me = pathlib.Path(sys.argv[0])
words = sys.argv[1 + (me.name == "hearth"):]
if words == ["--help"]:
    sys.exit(print("--repack <0|1>"))
flags = dict(zip(words[::2], words[1::2]))
tokens = pathlib.Path(flags["--tokens"]).read_text() if "--tokens" in flags else ""
with me.with_name("log").open("a") as out:
    print(json.dumps([me.name, flags, zlib.crc32(pathlib.Path(flags["-m"]).read_bytes()), tokens]), file=out)
speed = {"hearth": 60, "llama-bench": 10, "llama-batched-bench": 20}[me.name]
for i, _ in enumerate(flags["-npl"].split(",") if "-npl" in flags else []):
    print(json.dumps({"tg": int(flags["-ntg"]), "pl": 1, "speed_tg": speed if i else 1}))
counts = {"uses": 9, "gpu_hit_rate": 0.8, "ram_hit_rate": 0.15, "file_hit_rate": 0.05, "filled_bytes_per_token": 1e6,
          "streamed_bytes_per_token": 2e6, "file_bytes_per_token": 4e6, "file_bytes_per_second": 1e9}
lengths = [int(n) for n in flags.get("-n", "0").split(",")]
for i, (p, n) in enumerate([(int(flags.get("-p", 0)), 0)] + [(0, n) for n in lengths]):
    samples = [1 if i == 1 and len(lengths) > 1 else speed] * int(flags.get("-r", 1))
    record = {"build_commit": "1", "gpu_info": "Card", "n_prompt": p, "n_gen": n, "samples_ts": samples}
    if p or n:
        print(json.dumps(record | ({"experts": counts} if tokens else {})), flush=True)
    time.sleep(60 * (i == int(flags.get("--stall-after", -1))))
"""


@pytest.fixture
def experts(tmp_path):
    """Gives the finished process, and for each engine that ran its name, flags, model and tokens."""
    for name in ("hearth", "llama-bench", "llama-batched-bench"):
        (tmp_path / name).write_text(f"#!/usr/bin/env -S {sys.executable} -S\n{ENGINE}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "log").touch()

    def run(*words):
        command = [sys.executable, SCRIPT, "tiny-qwen35moe", "--hearth", "./hearth", "-dev", "CUDA0", "--keep", "."]
        command += ["-p", "32", "-n", "8", "--disk-n", "4", "-r", "2", "--disk-seconds", "0.05", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done, [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]

    return run


@pytest.fixture
def cgroup():
    try:
        with limit_memory(1 << 30, "cgroup"):
            return ("--limit", "cgroup")
    except OSError as error:
        pytest.skip(f"needs a control group for memory: {error}")


@pytest.mark.slow
def test_the_engines_get_the_same_video_memory_file_and_tokens(experts, tmp_path):
    done, log = experts("--parts", "decode,prompt")
    assert done.returncode == 0, done.stderr
    assert [name for name, *_ in log] == ["hearth", "llama-bench", "llama-batched-bench"] * 2
    (_, ours, _, tokens), (_, peer, *_), (_, cached, *_) = log[:3]
    assert ours["-ncmoe"] == peer["-ncmoe"] == "3" and cached["--moe-cache-mib"] == "2" and peer["-ub"] == "32"
    assert len({model for *_, model, _ in log[:3]}) == 1 and log[0][2] != log[3][2]
    assert tokens.endswith(",".join(map(str, wandering_tokens(2048, 3 * 8))))
    assert "| decode | topics | 60.0 | 10.0 | 6.00x | 20.0 | 3.00x | 80.0% / 15.0% / 5.0% | 3.0 / 4.0 |" in done.stdout
    assert "| prompt | uniform | 60.0 | 10.0 | 6.00x |  |  |" in done.stdout
    write(build("tiny-qwen35moe"), tmp_path / "default")
    assert (tmp_path / "tiny-qwen35moe.gguf").read_bytes() == (tmp_path / "default").read_bytes()


@pytest.mark.slow
def test_an_engine_that_stalls_loses_no_result(experts, cgroup):
    flags = ("--parts", "disk", "--routings", "topics", "--timeout", "2", "--peer-flags=--stall-after 2")
    done, log = experts(*flags, *cgroup)
    assert done.returncode == 1 and "was stopped after 2 s" in done.stdout
    assert re.search(r"\| disk \| topics \| 60.0 \| 10.0 \| 6.00x \| 20.0 \| 3.00x \|.* \d+% \|", done.stdout)
    assert log[0][1]["--expert-l2-mib"] == "3" and log[1][1]["-lm"] == "mmap" and log[1][1]["--repack"] == "0"


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--parts", "all"], "is not some of"), (["--peer", "absent"], "is not a program"), (["-r", "0"], "not be 0")],
)
def test_mistakes_are_refused_before_anything_runs(experts, words, message):
    done, log = experts(*words)
    assert (done.returncode, log) == (2, []) and message in done.stderr


def test_a_balloon_is_locked_and_given_back():
    def locked_mib() -> int:
        return int(re.search(r"VmLck:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    try:
        with limit_memory(available_bytes() - (64 << 20), "balloon") as limit:
            assert f" {locked_mib()} MiB" in limit.description
    except OSError as error:
        pytest.skip(f"needs the right to lock memory: {error}")
    assert locked_mib() == 0


@pytest.mark.slow
def test_the_real_engines(hearth_bin, llama_cpp, cgroup, tmp_path):
    command = [sys.executable, SCRIPT, "tiny-qwen35moe", "--hearth", hearth_bin, "--json", tmp_path / "out.json"]
    command += ["--peer", llama_cpp("llama-bench").parent, "-dev", "none", "-t", "1", "--routings", "topics", *cgroup]
    command += ["-p", "32", "-n", "8", "--disk-n", "8", "-r", "2", "--disk-seconds", "0.05"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [[len(speeds) for speeds in row["samples"].values()] for row in rows] == [[2, 2]] * 3
    assert rows[2]["experts"][0]["file_hit_rate"] > 0
