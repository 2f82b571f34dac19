"""The fuzzers' seeds of every family still reach a plan."""

import subprocess

import pytest
from fuzz.families import write_seeds


def test_each_seed_is_taken(hearth_bin, tmp_path):
    programs = hearth_bin.parent / "tests" / "fuzz"
    if not programs.is_dir():
        pytest.skip("this build has no fuzz targets")
    write_seeds(programs, tmp_path)
    for target in ("gguf", "checkpoint"):
        replay = [programs / f"replay_{target}", tmp_path / f"{target}.txt"]
        assert int(subprocess.check_output(replay).split()[0]) > 30
