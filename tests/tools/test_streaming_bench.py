"""bench/streaming.py, against the real server."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench" / "streaming.py"


def bench(hearth_bin, model):
    words = (BENCH, model, "--hearth", hearth_bin, "-dev", "CPU", "-n", 16, "-r", 1)
    return subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)


def test_each_share_is_of_the_speed_in_the_heading(hearth_bin, synth):
    done = bench(hearth_bin, synth("tiny-llama"))
    assert done.returncode == 0, done.stderr
    head, _, *rows = (line.replace(",", "").strip("| %").split(" | ") for line in done.stdout.splitlines())
    assert len(rows) == 4
    for _, speed, share in rows:
        assert float(share) == pytest.approx(100 * float(speed) / float(head[2].split()[-1]), rel=0.02, abs=0.1)


def test_a_missing_model_is_named(hearth_bin, tmp_path):
    done = bench(hearth_bin, tmp_path / "absent.gguf")
    assert done.returncode == 1 and "absent.gguf" in done.stderr and "Traceback" not in done.stderr
