"""bench/compare.py, against stand-ins for the engines whose speeds are known, and against the real ones."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

COMPARE = Path(__file__).resolve().parents[2] / "bench" / "compare.py"

# Logs its arguments. Hearth's speed is 30, 90 and 20 in its first three processes; llama.cpp's is always 10, both
# for each thread, and that of ik_llama.cpp is 15. With cold.gguf, the first samples of each work are 1.
ENGINE = """
import json, pathlib, sys
me = pathlib.Path(sys.argv[0])
is_ik = me.parent.name == "ik"
if "--help" in sys.argv:
    print("-rtr, --run-time-repack <0|1>" if is_ik else "--repack <0|1>")
    sys.exit()
log = pathlib.Path("log")
with log.open("a") as out:
    print("ik" if is_ik else me.name, *sys.argv[1:], file=out)
words = sys.argv[1 + (me.name == "hearth"):]
flags = dict(zip(words[::2], words[1::2]))
numbers = lambda name: map(int, flags.get(name, "1").split(","))
if "broken" in flags["-m"]:
    sys.exit("the file is cut off")
turn = sum(line.startswith("hearth") for line in log.read_text().splitlines())
speed = [30, 90, 20][(turn - 1) % 3] if me.name == "hearth" else 10
is_cold = "cold" in flags["-m"]
if me.name == "llama-batched-bench":
    is_cut = "hasty" in flags["-m"] and log.read_text().count(me.name) == 1
    counts = list(numbers("-npl"))[: -1 if is_cut else None]
    for at, n in enumerate(counts):
        speed = 1 if is_cold and n not in counts[:at] else n
        print('{"tg": %s, "pl": %d, "speed_pp": -nan, "speed_tg": %d}' % (flags["-ntg"], n, speed))
    sys.exit()
if is_ik:
    assert not {"-d", "-dev"} & set(flags) and flags["-o"] == "json"
    tests = [(p, 0, "pp") for p in numbers("-p") if p] + [(0, n, "tg") for n in numbers("-n") if n]
    tests += [(*map(int, value.split(",")), "tg@pp") for name, value in zip(words, words[1:]) if name == "-gp"]
    print(json.dumps([{"build_commit": "ik-1", "n_prompt": p, "n_gen": n, "test": test,
                       "samples_ts": [15] * int(flags["-r"])} for p, n, test in tests], indent=2))
    sys.exit()
tests = [(p, 0, 1) for p in numbers("-p") if p] + [(0, int(flags["-n"]), n) for n in numbers("-np")]
for d, threads in [(d, threads) for threads in numbers("-t") for d in numbers("-d")]:
    for p, n, sequences in tests:
        slow = is_cold * (12 if 0 < p <= 16 else 1)
        print(json.dumps({"build_commit": me.name + "-1", "cpu_info": "Chip", "gpu_info": "Card", "n_prompt": p,
                          "n_gen": n, "n_depth": d, "n_parallel": sequences,
                          "samples_ts": [1 if i < slow else speed * threads for i in range(int(flags["-r"]))]}))
"""


@pytest.fixture
def compare(tmp_path):
    """Gives the finished process and the engines' command lines."""
    (tmp_path / "ik").mkdir()
    for name in ("hearth", "llama-bench", "llama-batched-bench", "ik/llama-bench"):
        (tmp_path / name).write_text(f"#!/usr/bin/env -S {sys.executable} -S\n{ENGINE}")
        (tmp_path / name).chmod(0o755)
    for name in ("a model.gguf", "broken.gguf", "hasty.gguf", "cold.gguf", "log"):
        (tmp_path / name).touch()

    def run(*words):
        command = [sys.executable, COMPARE, "--peer", ".", "--hearth", "./hearth", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done, (tmp_path / "log").read_text().splitlines()

    return run


def programs(log):
    return [line.split()[0] for line in log]


def test_engines_alternate_and_the_median_counts(compare, tmp_path):
    done, log = compare("a model.gguf", "--rounds", "3", "-p", "4,512", "-d", "0,64", "--json", "out.json")
    assert done.returncode == 0, done.stderr
    assert programs(log) == ["hearth", "llama-bench"] * 3
    assert "| a model | f16 | prompt of 4 at depth 64 | 30.0 | 10.0 | 3.00x |" in done.stdout
    assert "Hearth hearth-1 on Chip" in done.stdout and "llama.cpp llama-bench-1 on Chip" in done.stdout
    assert "./hearth bench -m 'a model.gguf' -dev none" in done.stdout
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [(row["samples"]["hearth"], row["ratios"]["llama.cpp"]) for row in rows] == [([30, 90, 20], 3)] * 6


def test_each_peer_takes_its_turn_with_its_own_flags(compare):
    words = ["--peer", "ik", "--peer-flags=-muge 1", "-dev", "CPU:avx2", "-d", "0,64,128", "--rounds", "2"]
    done, log = compare("a model.gguf", *words)
    assert done.returncode == 0, done.stderr
    assert programs(log) == ["hearth", "llama-bench", "ik"] * 2
    assert "-dev CPU:avx2" in log[0] and "-dev none" in log[1] and "-muge" not in log[1]
    assert "-rtr 1" in log[2] and "-muge 1" in log[2]
    assert "| Hearth | llama.cpp | ratio | ik_llama.cpp | ratio |" in done.stdout
    assert "| decode at depth 128 | 60.0 | 10.0 | 6.00x | 15.0 | 4.00x |" in done.stdout
    assert "| prompt of 512 at depth 64 | 60.0 | 10.0 | 6.00x |  |  |" in done.stdout


def test_two_peers_of_one_kind_stay_apart(compare):
    done, _ = compare("a model.gguf", "--peer", ".", "--peer-flags=-t 3", "--rounds", "1")
    assert "| llama.cpp (peer 1) | ratio | llama.cpp (peer 2) | ratio |" in done.stdout
    assert "| decode | 30.0 | 10.0 | 3.00x | 30.0 | 1.00x |" in done.stdout


def test_the_threads_that_fill_a_depth_do_not_count(compare):
    words = ["--peer", "ik", "-p", "0", "-d", "64", "-t", "2", "--fill-threads", "16", "--rounds", "1"]
    done, log = compare("a model.gguf", *words)
    assert "-tb 16" in log[0] and "-t 16,2" in log[1] and "-tgb 2,16" in log[2] and " -t " not in log[2]
    assert "| decode at depth 64 | 60.0 | 20.0 | 3.00x | 15.0 | 4.00x |" in done.stdout


def test_one_round_on_a_gpu_loads_hearth_once(compare):
    done, log = compare("a model.gguf", "-dev", "CUDA0", "--rounds", "1", "-r", "5", "-np", "8,32", "--cache", "q8_0")
    assert programs(log) == ["hearth", "llama-bench", "llama-batched-bench"]
    assert all("-ctk q8_0 -ctv q8_0 -fa 1 -ngl 999 -ub 2048" in line for line in log[1:])
    assert "| decode, 8 sequences | 30.0 | 8.0 | 3.75x |" in done.stdout and "on Card" in done.stdout


@pytest.mark.parametrize("prompts", ["4,512", "512"])
def test_on_a_gpu_the_slow_first_samples_do_not_count(compare, tmp_path, prompts):
    done, _ = compare("cold.gguf", "-dev", "Vulkan0", "--rounds", "1", "-p", prompts, "-np", "8", "--json", "out.json")
    assert done.returncode == 0, done.stderr
    *single, parallel = [row["samples"] for row in json.loads((tmp_path / "out.json").read_text())["rows"]]
    assert single == [{"hearth": [30], "llama.cpp": [10]}] * (len(prompts.split(",")) + 1)
    assert parallel == {"hearth": [30], "llama.cpp": [8]}


def test_many_sequences_are_not_taken_to_a_depth(compare):
    done, log = compare("a model.gguf", "--rounds", "1", "-np", "64", "-d", "32768")
    assert done.returncode == 0, done.stderr
    assert ["-d 0 " in line for line in log if "-np 64" in line] == [True]


def test_a_given_flag_replaces_the_default(compare):
    _, log = compare("a model.gguf", "-dev", "CUDA0", "--rounds", "1", "--peer-flags=-ub 4096")
    assert log[1].count("-ub") == 1 and "-ub 4096" in log[1]


def test_a_failure_is_reported_and_loses_no_other_result(compare):
    done, _ = compare("broken.gguf", "a model.gguf", "--rounds", "1")
    assert done.returncode == 1
    assert "the file is cut off" in done.stderr and "- Incomplete: " in done.stdout
    assert "| a model | f16 | decode | 90.0 | 10.0 | 9.00x |" in done.stdout


def test_a_peer_that_loses_its_last_line_runs_again(compare):
    done, log = compare("hasty.gguf", "--rounds", "1", "-np", "4", "-r", "2")
    assert done.returncode == 0 and sum(line.startswith("llama-batched-bench") for line in log) == 2


def test_a_missing_result_is_a_failure(compare):
    done, _ = compare("a model.gguf", "--rounds", "1", "--peer-flags=-p 7")
    assert done.returncode == 1 and "gave 0 results for prompt of 512" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.gguf"], "absent.gguf is not a file"),
        (["--peer", "elsewhere"], "llama-bench is not a program"),
        (["-p", "0", "-n", "0"], "nothing to measure"),
        (["--json", "absent/out.json"], "absent is not a folder"),
        (["--peer", "ik", "-dev", "CUDA0"], "only on the CPU"),
        (["-t", "2", "--fill-threads", "16", "-d", "64"], "needs -p 0"),
        (["--type", "Q8_0"], "only to presets"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(compare, words, message):
    done, log = compare("a model.gguf", *words)
    assert (done.returncode, log) == (2, []) and message in done.stderr


@pytest.mark.slow
def test_the_real_engines(hearth_bin, llama_cpp, tmp_path):
    command = [sys.executable, COMPARE, "tiny-llama", "--hearth", hearth_bin, "--json", tmp_path / "out.json"]
    command += ["--peer", llama_cpp("llama-batched-bench").parent, "--cache", "f16,q8_0"]
    command += ["-p", "4,32", "-n", "8", "-d", "0,32", "-np", "4", "-t", "1", "--rounds", "1", "-r", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert len(rows) == 14 and all(row["ratios"]["llama.cpp"] > 0 for row in rows)
    assert "Synthetic" in done.stdout
