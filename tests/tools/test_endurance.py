import os

import pytest

from bench import endurance

METRICS = """# TYPE llamacpp:spec_decode_num_draft_tokens_total counter
llamacpp:spec_decode_num_draft_tokens_total 7
hearth:expert_uses_total{tier="gpu"} 0
hearth:expert_uses_total{tier="ram"} 90
hearth:expert_uses_total{tier="file"} 10
"""
FILLING = [10, 50, 90, 100, 99, 101]


@pytest.mark.parametrize(
    ("memory", "metrics", "faults"),
    [
        (FILLING, METRICS, []),
        ([*FILLING[:-1], 103], METRICS, ["memory grew from 100.0 to 103.0 MiB"]),
        (FILLING, METRICS.replace(" 7", " 0"), ["no token was drafted"]),
        (FILLING, METRICS.replace(" 10", " 0"), ["experts did not come from several tiers"]),
    ],
)
def test_the_verdict(memory, metrics, faults):
    assert endurance.find_faults(memory, metrics) == faults


def test_memory_counts_unless_a_file_backs_it(monkeypatch):
    kib = {"VmRSS": 1024 * 103, "RssFile": 1024 * 100, "RssAnon": 1024, "RssShmem": 2048, "VmSwap": 4096}
    assert endurance.read_own_mib(os.getpid()) > 1
    monkeypatch.setattr(endurance, "read_status", lambda _, field: kib[field])
    assert endurance.read_own_mib(0) == 7
