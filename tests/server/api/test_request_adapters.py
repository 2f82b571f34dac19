"""The field `lora`."""

from support.clients import GREEDY


def test_a_request_s_scales_hold_for_it_alone(start, server, adapter):
    def reply(to, **fields):
        return to.json("/completion", GREEDY | {"prompt": "x"} | fields)["content"]

    with start("-c", 256, "--lora", f'"{adapter}"', "--lora-scaled", f'"{adapter}":0') as tuned:
        adapted = reply(tuned)
        assert reply(tuned, lora=[{"id": 1, "scale": 0}]) == reply(server) != adapted
        assert reply(tuned, lora=[{"id": 1, "scale": 1}]) == reply(tuned, lora=[]) == reply(tuned) == adapted
        assert "'scale'" in tuned.refusal("/completion", {"prompt": "x", "lora": [{"id": 0, "scale": "1"}]})
