"""Hands jobs to driver/main.c, which describes them."""

import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def run_jobs(hearth_bin):
    def run(jobs):
        driver = hearth_bin.parent / "tests" / "run_grammars"
        done = subprocess.run([driver], input=json.dumps(jobs).encode(), capture_output=True, timeout=300)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        results = json.loads(done.stdout)
        for job, result in zip(jobs, results, strict=True):
            assert "error" not in result, f"{result['error']} in {str(job)[:2000]}"
        return results

    return run
