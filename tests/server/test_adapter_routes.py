"""--lora and /lora-adapters."""

import pytest

ASK = {"prompt": "hello", "n_predict": 12, "temperature": 0, "ignore_eos": True, "return_tokens": True}


def scales(server) -> list[float]:
    return [item["scale"] for item in server.json("/lora-adapters")]


def test_the_scales_that_are_set_hold_for_later_requests(start, server, adapter):
    plain = server.json("/completion", ASK)["tokens"]
    assert server.json("/lora-adapters") == []
    with start("-c", 256, "--lora", f'"{adapter}"', "--lora-scaled", f'"{adapter}":-0.25') as tuned:
        assert tuned.json("/lora-adapters")[1] == {"id": 1, "scale": -0.25, "path": str(adapter)}
        adapted = tuned.json("/completion", ASK)["tokens"]
        assert scales(tuned) == [1, -0.25] and adapted != plain
        assert tuned.json("/lora-adapters", []) == {"success": True} and scales(tuned) == [0, 0]
        assert tuned.json("/completion", ASK)["tokens"] == plain
        assert tuned.json("/lora-adapters", [{"id": 1, "scale": 0.75}]) and scales(tuned) == [0, 0.75]
        assert tuned.json("/completion", ASK)["tokens"] == adapted


@pytest.mark.bad_input
def test_a_wrong_list_changes_nothing(start, adapter):
    with start("-c", 256, "--lora", f'"{adapter}"', "--lora-init-without-apply") as server:
        good = {"id": 0, "scale": 1}
        for item in ({"id": 1, "scale": 1}, {"id": -1, "scale": 1}, {"id": "0", "scale": 1}, {"scale": 1}, 0):
            assert "'id'" in server.refusal("/lora-adapters", [good, item])
        for item in ({"id": 0}, {"id": 0, "scale": "1"}, {"id": 0, "scale": 1e308}):
            assert "'scale'" in server.refusal("/lora-adapters", [good, item])
        for body in (good, b""):
            assert "array" in server.refusal("/lora-adapters", body)
        assert scales(server) == [0]


def test_scales_that_embeddings_would_not_follow_are_refused(start, adapter):
    with start("-c", 256, "--lora", f'"{adapter}"', "--embeddings") as server:
        off = [{"id": 0, "scale": 0}]
        assert "--lora-scaled" in server.refusal("/lora-adapters", off) and scales(server) == [1]
        assert "'lora' is not supported" in server.refusal("/v1/embeddings", {"input": "a", "lora": off})
        assert server.json("/v1/embeddings", {"input": "a", "lora": []})["data"]
