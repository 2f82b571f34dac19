"""A server with nothing to do lets every thread sleep until something comes."""

import contextlib
import time
from pathlib import Path

import pytest
from support.serving import serve, wait_until

WATCH_SECONDS = 1.1  # shows anything that looks in once a second; a slow machine cannot fail by it


def activity(pid: int) -> dict[str, list[str]]:
    """Each thread's ticks on a processor, and how often it has left one."""
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            ticks = (task / "stat").read_text().rpartition(")")[2].split()[11:13]
            switches = [line for line in (task / "status").read_text().splitlines() if "ctxt_switches" in line]
            found[task.name] = ticks + switches
    return found


def stays_asleep(pid: int) -> bool:
    before = activity(pid)
    assert len(before) > 3 and all(len(counts) == 4 for counts in before.values())
    for _ in range(20):
        time.sleep(WATCH_SECONDS / 20)
        if activity(pid) != before:
            return False
    return True


@pytest.mark.parametrize(("preset", "flags"), [("tiny-qwen35", ()), ("tiny-lfm2moe", ("--expert-l2-mib", 3))])
def test_no_thread_wakes_between_requests(hearth_bin, synth, preset, flags):
    with serve(hearth_bin, synth(preset), "-dev", "none", "-t", 2, "-tb", 3, "-c", 1024, *flags) as server:
        with contextlib.closing(server.send("/completion", {"prompt": "word " * 60, "n_predict": 8})) as kept_open:
            assert kept_open.getresponse().read().startswith(b"{")
            wait_until(lambda: stays_asleep(server.process.pid))
        assert (
            server.json("/completion", {"prompt": "Hello", "n_predict": 2, "ignore_eos": True})["tokens_predicted"] == 2
        )
