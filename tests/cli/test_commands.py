"""tokenize, convert, info, devices, selftest and bench."""

import json
import re
import statistics

import gguf
import pytest


@pytest.fixture
def ids(hearth, synth):
    def run(*flags, **options):
        return json.loads(hearth("tokenize", "-m", synth("tiny-llama"), "--ids", *flags, **options).stdout)

    return run


def test_tokenize(hearth, synth, ids):
    assert ids("-p", r"A\n\x42\Q<|im_end|>") == [65, 10, 66, 92, 81, 2047]
    assert ids("-p", r"\N\"", "--no-escape") == [92, 78, 92, 34]
    assert ids("--stdin", input="A\n") == [65, 10]
    assert ids("-p", "") == []
    assert 2047 not in ids("-p", "<|im_end|>", "--no-parse-special")
    with_begin = ("-p", "A", "--override-kv", "tokenizer.ggml.add_bos_token=bool:true")
    assert (ids(*with_begin), ids(*with_begin, "--no-bos")) == ([2045, 65], [65])
    listing = hearth("tokenize", "-m", synth("tiny-llama"), "-p", "A", "--show-count").stdout
    assert listing == "    65 -> 'A'\nTotal number of tokens: 1\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_text_file_with_a_byte_order_mark(ids, tmp_path, encoding):
    path = tmp_path / "my tëxt.txt"
    path.write_bytes("\ufeffÉ\\\\😀\r\n".encode(encoding))
    assert ids("-f", path) == list("É\\\\😀\r\n".encode())
    assert ids("-bf", path) != ids("-f", path)


def test_convert_writes_a_file_that_info_describes(hearth, synth, tmp_path):
    out = tmp_path / "out.gguf"
    hearth("convert", synth("tiny-llama", "--type", "F32"), out, "Q8_0", "-t", 1)
    tensors = gguf.GGUFReader(out).tensors
    info = json.loads(hearth("info", "-m", out, "-dev", "reference", "-o", "json").stdout)
    assert (info["architecture"], info["weight_type"], info["layers"], info["fits"]) == ("llama", "Q8_0", 2, True)
    assert info["parameters"] == sum(int(tensor.n_elements) for tensor in tensors)


def test_info_counts_the_cache_and_a_draft(hearth, synth):
    def memory(*flags):
        done = hearth("info", "-m", synth("tiny-llama"), "-dev", "reference", "-o", "json", *flags)
        return json.loads(done.stdout)["devices"][0]

    small, large = memory("-c", 1024), memory("-c", 2048, "-md", synth("tiny-llama"))
    assert large["cache_bytes"] - small["cache_bytes"] == pytest.approx(1024 * 2 * 2 * 128 * 2, rel=0.01)
    assert small["draft_bytes"] == 0 and large["draft_bytes"] > large["weight_bytes"]
    text = hearth("info", "-m", synth("tiny-qwen35moe"), "-dev", "reference").stdout
    assert "4 of 16 experts" in text and re.search(r"fits +yes", text)
    text = hearth("info", "-m", synth("tiny-qwen35moe"), "-dev", "CPU", "--expert-l2-mib", 1).stdout
    assert re.search(r"fits +no: the experts need at least \d+ MiB of RAM", text)


def test_devices(hearth):
    names = [device["name"] for device in json.loads(hearth("devices", "-o", "json").stdout)]
    assert names[-2:] == ["CPU", "reference"]
    assert [line.split()[0] for line in hearth("serve", "--list-devices").stdout.splitlines()] == names


def test_selftest_counts_its_cases(hearth):
    flags = ("selftest", "-t", 1, "--seed", 5, "--filter", "embed")
    listed, report = hearth(*flags, "-v").stdout.split("---- hearth selftest ----\n")
    cases, (*facts, total) = listed.splitlines(), report.splitlines()
    assert cases and all(re.match(r"ok .*embed", case) for case in cases)
    assert total == f"{len(cases)} passed, 0 failed"
    assert hearth(*flags).stdout == f"---- hearth selftest ----\n{report}"
    facts = dict(line.split(maxsplit=1) for line in facts)
    assert hearth("--version").stdout == f"hearth {facts['version']}\n"
    assert facts["system"] and facts["device"] and facts["seed"] == "5"
    assert set(facts["kernels"].split(", ")) == {case.split()[1].split(":")[1] for case in cases}
    refused = hearth("selftest", "--filter", "no such case", check=False)
    assert refused.returncode == 1 and not refused.stdout


def test_selftest_reports_a_device_that_does_not_open_without_paths(hearth):
    done = hearth("selftest", "-dev", "CUDA9", check=False)
    assert done.returncode == 1 and done.stdout.endswith("0 passed, 0 failed\n")
    assert re.search(r"^stopped .*CUDA9", done.stdout, re.M) and not re.search(r"[ (]/\w", done.stdout)


@pytest.mark.parametrize("preset", ["tiny-llama", "tiny-qwen35"])
def test_bench_runs_each_test_at_each_depth(hearth, synth, preset):
    flags = ("-p", "4-8*2", "-n", 3, "-d", "0,160", "-np", "1,3", "-r", 3, "-ub", 64, "-t", 1, "-o", "jsonl")
    rows = [json.loads(line) for line in hearth("bench", "-m", synth(preset), *flags).stdout.splitlines()]
    tests = [(row["n_prompt"], row["n_gen"], row["n_parallel"], row["n_depth"]) for row in rows]
    assert tests == [(*test, depth) for depth in (0, 160) for test in [(4, 0, 1), (8, 0, 1), (0, 3, 1), (0, 3, 3)]]
    for row in rows:
        tokens = (row["n_prompt"] + row["n_gen"]) * row["n_parallel"]
        assert row["samples_ts"] == pytest.approx([tokens * 1e9 / ns for ns in row["samples_ns"]], rel=1e-4)
        assert len(row["samples_ts"]) == 3
        assert row["avg_ts"] == pytest.approx(statistics.mean(row["samples_ts"]), rel=1e-4)
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(row["samples_ts"]), abs=1e-3)
        assert ("bandwidth_share" in row) == (row["n_gen"] > 0)
    one, three = rows[-2:]
    assert rows[2]["step_bytes"] < one["step_bytes"] < three["step_bytes"] < 3 * one["step_bytes"]
    share = three["step_bytes"] * three["avg_ts"] / 3 / three["limit_bytes_per_second"]
    assert three["bandwidth_share"] == pytest.approx(share, abs=1e-5)


def test_bench_profile_accounts_for_the_time_and_the_bytes(hearth, synth):
    flags = ("bench", "-m", synth("tiny-llama"), "-p", 0, "-n", 4, "-r", 1, "-t", 1, "--profile")
    (row,) = json.loads(hearth(*flags, "-o", "json").stdout)
    steps = row["profile"]["steps"]
    assert sum(step["count"] for step in steps if step["step"] == "attend") == 2
    assert sum(step["count"] * step["bytes_each"] for step in steps) == pytest.approx(row["step_bytes"], rel=0.02)
    assert 0 <= row["profile"]["outside_us"] < row["profile"]["run_us"]
    table = hearth(*flags).stdout
    assert re.search(r"\| +tg4 \| +[\d.]+ ± +0\.00 \| +[\d.]+ % \|", table) and "| outside " in table
