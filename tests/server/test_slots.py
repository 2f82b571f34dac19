"""/slots and /metrics, and how requests share the slots."""

import contextlib
import json
import re

import pytest
from support.serving import force, wait_until

ROOMY = ("-c", 500_000)


def busy(server) -> list[dict]:
    return [slot for slot in server.json("/slots") if slot["is_processing"]]


def queue(server) -> tuple[float, float]:
    metrics = server.metrics()
    return metrics["requests_processing"], metrics["requests_deferred"]


def test_slots_show_what_runs_and_none_of_its_text(start):
    with start("-np", 2, *ROOMY) as server:
        assert server.json("/slots") == [
            {"id": i, "n_ctx": 500_000, "speculative": True, "is_processing": False} for i in range(2)
        ]
        with server.hold_slot(prompt=[7, 8, 9], stop=["private"], top_k=7, n_predict=400_000):
            (slot,) = [slot for slot in server.json("/slots?fail_on_no_slot=1") if slot["is_processing"]]
            assert (slot["n_prompt_tokens"], slot["params"]["top_k"]) == (3, 7) and "private" not in json.dumps(slot)
            assert slot["next_token"][0]["n_remain"] + slot["next_token"][0]["n_decoded"] == 400_000
            with server.hold_slot():
                assert server.refusal("/slots?fail_on_no_slot", status=503) == "no slot available"
                assert len(server.json("/slots?fail_on_no_slot=0")) == 2
        wait_until(lambda: not busy(server))


def test_metrics_add_up_the_replies(start):
    with start("-c", 1024) as server:
        replies = [server.json("/completion", {"prompt": [9] * count} | force(65, 66, 67)) for count in (100, 120)]
        timings, metrics = [reply["timings"] for reply in replies], server.metrics()
        assert timings[1]["cache_n"] == metrics["prompt_tokens_cached_total"] == 100
        assert (metrics["prompt_tokens_total"], metrics["tokens_predicted_total"]) == (120, 6)
        assert metrics["n_tokens_max"] == 123
        for name, field in (("prompt_seconds_total", "prompt_ms"), ("tokens_predicted_seconds_total", "predicted_ms")):
            assert metrics[name] == pytest.approx(sum(t[field] for t in timings) / 1000)
        assert metrics["predicted_tokens_seconds"] == pytest.approx(4 / metrics["tokens_predicted_seconds_total"])
        text = server.fetch("/metrics")[1].decode()
        assert re.fullmatch(r"(# HELP (\S+) .+\n# TYPE \2 (counter|gauge)\n\2 [\d.e+-]+\n)+", text)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slot_or_its_place_in_the_queue(start, stream):
    endless = {"prompt": "x", "ignore_eos": True, "stream": stream}
    with start("-np", 1, *ROOMY) as server:
        running = server.send("/completion", endless)
        wait_until(lambda: queue(server) == (1, 0))
        queued = server.send("/completion", endless)
        wait_until(lambda: queue(server) == (1, 1))
        queued.close()
        wait_until(lambda: queue(server) == (1, 0))
        running.close()
        assert server.json("/completion", {"prompt": "x"} | force(65))["content"] == "A"


def test_a_long_prompt_does_not_freeze_another_stream(start):
    with (
        start("-np", 2, *ROOMY) as server,
        contextlib.closing(server.send("/completion", {"prompt": [9] * 400_000})),
    ):
        wait_until(lambda: busy(server))
        assert server.stream("/completion", {"prompt": "x", "ignore_eos": True, "n_predict": 20})[-1]["stop"]
        (reading,) = busy(server)
        assert 0 < reading["n_prompt_tokens_processed"] < reading["n_prompt_tokens"] == 400_000


def test_64_conversations_at_once(start):
    with start("-np", 64, *ROOMY) as server, contextlib.ExitStack() as stack:
        for _ in range(64):
            stack.enter_context(server.hold_slot())
        assert queue(server) == (64, 0) and len(busy(server)) == 64
