"""The two PyTorch forms of pi0.5: LeRobot's, where it is installed, and the one that the benchmark compares with."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle.tiny_policy import CASES, relative_error
from support.serving import serve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["lerobot", "relative"])
def test_a_folder_that_lerobot_saves_gives_its_actions(name, hearth_bin, tmp_path):
    pytest.importorskip("lerobot", reason="needs lerobot[pi], and so Python 3.12")
    from oracle import make_policy_fixture as lerobot

    case, first, saved = CASES[name], tmp_path / "first", tmp_path / "saved"
    case.write(first)
    policy = lerobot.load_policy(first, first)
    for part in (policy, *lerobot.load_processors(policy, first)):
        part.save_pretrained(saved)
    with serve(hearth_bin, saved, "-dev", "reference", "-ctk", "f32", "-ctv", "f32") as server:
        actions = server.json("/v1/actions", case.request())["actions"]
    assert relative_error(lerobot.lerobot_actions(case, first), actions) < 1e-5


def test_the_benchmark_compares_like_with_like(hearth_bin, tmp_path):
    """Its status says that its PyTorch and Hearth agree."""
    pytest.importorskip("torch")
    script, report = Path(__file__).parents[2] / "bench" / "policy.py", tmp_path / "report.json"
    flags = ["--preset", "tiny-pi05", "-dev", "CPU", "-t", "1", "-r", "2", "--peer-repetitions", "1", "--types", "Q8_0"]
    command = [sys.executable, script, "--hearth", hearth_bin, "--report", report, *flags]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    errors = {row.split(" | ")[0][2:]: float(row.split(" | ")[1][:-2]) for row in table.splitlines()[4:]}
    assert errors["Hearth BF16"] < 0.05 < errors["Hearth Q8_0"] < 2 and 0.05 < errors["PyTorch BF16"] < 2
    times = json.loads(report.read_text())
    assert np.isfinite(times["pytorch"]["chunk"]["median_ms"] / times["hearth"]["Q8_0"]["chunk"]["median_ms"])
