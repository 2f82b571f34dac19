"""What the server tells of experts in tiers, and how it bears a file that cannot be read."""

import os
import re
import shutil

import pytest
from support.serving import serve, wait_until

TIERED = ("-dev", "none", "--expert-l2-mib", 3, "-c", 2048)
ASK = {"prompt": "Hello", "n_predict": 16, "ignore_eos": True, "temperature": 0, "cache_prompt": False}


def expert_metrics(server) -> dict[str, float]:
    lines = re.findall(r'^hearth:expert_(\w+)(?:\{tier="(\w+)"\})? (\S+)$', server.fetch("/metrics")[1].decode(), re.M)
    return {f"{name} {tier}".strip(): float(value) for name, tier, value in lines}


def test_the_metrics_the_log_and_the_map_agree(hearth_bin, synth):
    with serve(hearth_bin, synth("tiny-lfm2moe"), *TIERED, "--spec-type", "none") as server:
        assert server.json("/props")["endpoint_experts"]
        loaded = expert_metrics(server)
        server.json("/completion", ASK | {"prompt": [1]})
        found, experts = expert_metrics(server), server.json("/experts")
        line = server.wait_for_log(r"experts: (\S+) % of (\d+) uses in RAM, \S+ % in the file; (\S+) MiB read")
    uses = found["uses_total ram"] + found["uses_total file"]
    assert uses == int(line[2]) == 16 * 2 * 4 and 0 < found["uses_total file"] < uses
    assert found["hit_ratio ram"] == pytest.approx(found["uses_total ram"] / uses)
    assert found["hit_ratio ram"] == pytest.approx(float(line[1]) / 100, abs=0.001)
    assert (found["file_bytes_total"] - loaded["file_bytes_total"]) / 2**20 == pytest.approx(float(line[3]), abs=0.3)
    assert 0 < found["held_bytes ram"] <= found["room_bytes ram"] <= 3 << 20

    assert {tier["name"]: tier["uses"] for tier in experts["tiers"]} == {
        name: found[f"uses_total {name}"] for name in ("ram", "file")
    }
    assert [layer["layer"] for layer in experts["layers"]] == [2, 3]
    tiers, heat = ("".join(layer[key] for layer in experts["layers"]) for key in ("tiers", "heat"))
    assert re.fullmatch("[rf]{32}", tiers) and re.fullmatch(r"\d{32}", heat) and len(set(heat)) > 1
    assert tiers.count("r") / 32 == pytest.approx(found["held_bytes ram"] / found["room_bytes file"], abs=0.06)


def test_a_model_without_tiers_tells_of_none(server):
    assert server.json("/experts") == {"tiers": [], "layers": []}
    assert not server.json("/props")["endpoint_experts"] and not expert_metrics(server)


def test_looking_does_not_keep_a_model_awake_and_its_profile_is_kept(hearth_bin, synth, tmp_path):
    flags = ("--sleep-idle-seconds", 1, "--expert-profile-dir", tmp_path / "pro files é")
    with serve(hearth_bin, synth("tiny-lfm2moe"), *TIERED, *flags) as server:
        server.json("/completion", ASK)
        wait_until(lambda: not expert_metrics(server) and not server.json("/experts")["tiers"])
        server.wait_for_log("sleeps")
    assert len(list((tmp_path / "pro files é").iterdir())) == 1


def test_a_read_error_fails_the_request_and_not_the_server(hearth_bin, synth, tmp_path):
    path = shutil.copy(synth("tiny-lfm2moe"), tmp_path / "model.gguf")
    lost = path.read_bytes()[-800_000:]  # the last layer's experts alone
    with serve(hearth_bin, path, *TIERED) as server:
        before = server.json("/completion", ASK)["content"]
        os.truncate(path, path.stat().st_size - len(lost))
        assert "model.gguf" in server.refusal("/completion", ASK, status=500)
        with path.open("ab") as file:
            file.write(lost)
        assert server.json("/completion", ASK)["content"] == before


def test_checkpoints_do_not_cut_a_prompt_into_more_passes_over_the_experts(hearth_bin, synth):
    request = {"prompt": [i % 2000 for i in range(1100)], "n_predict": 1, "return_progress": True}
    with serve(hearth_bin, synth("tiny-qwen35moe"), *TIERED, "-ub", 640) as server:
        events = server.stream("/completion", request)
    read = {event["prompt_progress"]["processed"] for event in events if "prompt_progress" in event}
    assert read - {0, 1100} == {640}
