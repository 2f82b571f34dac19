"""The flags for experts, and a model that is larger than the memory allowed."""

import json
import re
from contextlib import ExitStack
from functools import partial

import pytest
from support.serving import serve

from bench.memory_limits import forget_pages, limit_memory
from tools.synth import PRESETS, build, write
from tools.synth.families import qwen35
from tools.synth.presets import Preset

MIB = 1 << 20


@pytest.fixture
def info(hearth, synth):
    return partial(hearth, "info", "-m", synth("tiny-qwen35moe"), "-dev", "none", "-t", 1, "-c", 256)


def test_info_shows_the_tiers_of_a_flag_or_a_variable(info):
    assert re.search(r"experts +3.00 MiB(?s:.*)tiers .* in 4 layers: 5\d % are left", info("--expert-l2-mib", 3).stdout)
    shown = json.loads(info("-o", "json", env={"LLAMA_ARG_EXPERT_L2_MIB": "4"}).stdout)
    assert shown["devices"][0]["expert_bytes"] == pytest.approx(4 * MIB, abs=1)
    assert shown["tiers"]["expert_bytes"] - shown["tiers"]["file_bytes"] == shown["devices"][0]["expert_bytes"]


def test_flags_for_a_gpu_get_a_notice_each_without_one(hearth, synth):
    flags = ("--cpu-moe", "-ot", "exps=CPU", "--moe-cache-mib", 5, "--expert-misses", "cpu")
    log = hearth("chat", "-m", synth("tiny-qwen35moe"), "-dev", "none", "-c", 256, "-p", "a", "-n", 1, *flags).stderr
    assert log.count("has no effect: no layer is on a GPU") == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--expert-l2-mib", 1], "the experts need at least 3 MiB of RAM"),
        (["--expert-l2-mib", 0], "from 1 to"),
        (["--expert-misses", "disk"], "not one of fastest|gpu|cpu|shared"),
        (["--expert-l1-mib", 5, "-ncmoe", 2], "give one kind"),
        (["-ot", "attn_qkv=CPU"], "matches blk.0.attn_qkv.weight, and only routed experts"),
        (["-ot", "exps"], "is not PATTERN=CPU"),
        (["-ot", "exps=CPU,"], "is not PATTERN=CPU"),
        (["-ot", "ffn_(up=CPU"], "is not a pattern"),
        (["-ot", "exps=CUDA7"], "names neither the CPU nor the device in use"),
        (["--expert-profile-dir", ""], "is empty"),
    ],
)
def test_a_mistake_is_named(hearth, synth, flags, message):
    done = hearth("chat", "-m", synth("tiny-qwen35moe"), "-dev", "none", "-c", 256, "-p", "a", *flags, check=False)
    assert done.returncode and message in done.stderr


def test_bench_feeds_the_given_tokens_and_reports_hits(hearth, synth, tmp_path):
    (tmp_path / "tokens").write_text("7")
    flags = ("-m", synth("tiny-qwen35moe"), "-dev", "none", "-t", 1, "--expert-l2-mib", 4, "-p", 0, "-n", 16, "-r", 2)
    random, same = (
        json.loads(hearth("bench", *flags, "-o", "json", *more).stdout)[0]["experts"]
        for more in ((), ("--tokens", tmp_path / "tokens"))
    )
    assert random["uses"] == 2 * 16 * 4 * 4 and random["ram_hit_rate"] + random["file_hit_rate"] == pytest.approx(1)
    assert same["file_hit_rate"] < random["file_hit_rate"] / 4
    assert 100_000 < random["file_bytes_per_token"] / (16 * random["file_hit_rate"]) < 150_000  # one expert
    assert re.search(r"file hits(?s:.*)tg16 .* 0.0 % \| +[\d.]+ % \| +[\d.]+ % \|", hearth("bench", *flags).stdout)


# ---- Larger than memory ----


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 480 MB, nearly all of it experts."""
    path = tmp_path_factory.mktemp("large") / "model.gguf"
    fill = partial(qwen35, heads=2, kv_heads=1, key_heads=1, value_heads=2, hidden=256, experts=256, used=8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "large", Preset("qwen35moe", 256, 16, 2048, fill))
        write(build("large", skew=0), path)
    yield path
    path.unlink()


@pytest.mark.slow
def test_a_file_half_again_as_large_as_the_memory_answers_with_default_flags(hearth, large):
    ask = ("chat", "-m", large, "-dev", "none", "-p", "Hello " * 20, "-n", 24, "--temp", 0, "--ignore-eos")
    expected = hearth(*ask, "-c", 256).stdout
    forget_pages(large)
    with ExitStack() as stack:
        try:
            limit = stack.enter_context(limit_memory(int(large.stat().st_size / 1.5), "cgroup"))
        except OSError as error:
            pytest.skip(f"needs a control group for memory: {error}")
        done = hearth(*ask, preexec_fn=limit.enter)
    assert done.stdout == expected and "the others are read from the file" in done.stderr


@pytest.mark.slow
def test_resident_memory_stays_within_the_budgets(hearth, hearth_bin, large):
    flags = ("-dev", "none", "-c", 512, "-np", 1, "-cram", 0, "--expert-l2-mib", 256)
    [cpu] = json.loads(hearth("info", "-m", large, "-t", 1, *flags, "-o", "json").stdout)["devices"]
    with serve(hearth_bin, large, *flags, "--no-cache-disk") as server:
        server.json("/completion", {"prompt": list(range(480)), "n_predict": 30, "ignore_eos": True})
        with open(f"/proc/{server.process.pid}/status") as status:
            used = int(re.search(r"VmHWM:\s+(\d+) kB", status.read())[1]) * 1024
    print(f"counted {cpu['free_bytes'] - cpu['left_bytes']} bytes, used {used}")
    assert used == pytest.approx(cpu["free_bytes"] - cpu["left_bytes"], rel=0.05)
