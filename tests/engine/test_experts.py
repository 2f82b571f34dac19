"""Experts in tiers give the logits of a resident run: on the CPU, and on each GPU that is present.
Needs only the program and synthetic models."""

import functools
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle.logits import DEVICE_BOUND, mean_kl
from support.serving import force, serve

MODELS = ["tiny-qwen35moe", "tiny-gemma4", "tiny-lfm2moe", "tiny-qwen4exp", "tiny-glm5-next", "tiny-deepseek4"]
VOCABULARY, MIB, ALL = 2048, 1 << 20, 1000
LEAST_RAM = dict.fromkeys(MODELS, 3) | {"tiny-gemma4": 2}  # in MiB: one layer's experts
LEAST_FLOAT_RAM = 7
# Video memory and RAM in MiB, where 0 of RAM is the least; and who works out the misses.
GPU_BUDGETS = [(0, 0, "gpu"), (1, ALL, "gpu"), (2, 0, "fastest"), (1, ALL, "cpu"), (2, ALL, "shared"), (ALL, 0, "gpu")]
CPU_BUDGETS = [(None, 0, None), (None, 4, None), (None, ALL, None)]


def some_tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(256, VOCABULARY - 3), k=count)


@pytest.fixture(scope="module")
def devices_for(hearth):
    found = json.loads(hearth("devices", "-o", "json").stdout)

    def pick(on_gpu: bool) -> list[str]:
        names = [device["name"] for device in found if device["is_gpu"]] if on_gpu else ["CPU"]
        return names or pytest.skip("needs a GPU")

    return pick


def takes_floats(model: str, budget: tuple) -> bool:
    """The CPU rounds the inputs of quantized experts to 8 bits. In these families that tips a few rows' choices of
    experts or of cells, and a tiny model has so few that one such row outweighs the bound."""
    return model in MODELS[3:] and budget[2] not in ("gpu", None)


def budget_flags(model: str, budget: tuple) -> tuple:
    gpu_mib, ram_mib, misses = budget
    ram_mib = ram_mib or (LEAST_FLOAT_RAM if takes_floats(model, budget) else LEAST_RAM[model])
    on_gpu = ("--expert-l1-mib", gpu_mib, "--expert-misses", misses) if misses else ()
    return (*on_gpu, "--expert-l2-mib", ram_mib)


@pytest.fixture(scope="module")
def logits(hearth, synth, tmp_path_factory):
    @functools.cache
    def run(model: str, as_floats: bool, rows: int, *flags) -> np.ndarray:
        folder = tmp_path_factory.mktemp("logits")
        (folder / "tokens").write_text(str(some_tokens(1, max(64, 2 * rows + 5))))
        files = ("--tokens", folder / "tokens", "--save-logits", folder / "logits.npy")
        hearth("perplexity", "-m", synth(model, *("--type", "F16") * as_floats), "-t", 1, "-ub", rows, *files, *flags)
        return np.load(folder / "logits.npy")

    return run


@pytest.mark.parametrize("budget", CPU_BUDGETS + GPU_BUDGETS, ids=str)
@pytest.mark.parametrize("model", MODELS)
def test_decoding_gives_the_logits_of_a_resident_run(devices_for, logits, model, budget):
    for device in devices_for(budget in GPU_BUDGETS):
        run = functools.partial(logits, model, takes_floats(model, budget), 1, "-dev", device)
        resident, tiered = run(), run(*budget_flags(model, budget))
        assert mean_kl(resident, tiered) < DEVICE_BOUND
        assert budget[2] not in ("gpu", None) or np.array_equal(resident, tiered)


@pytest.mark.parametrize("budget", [CPU_BUDGETS[0], GPU_BUDGETS[0], GPU_BUDGETS[4]], ids=str)
@pytest.mark.parametrize("model", MODELS)
def test_a_long_prompt_gives_the_logits_of_a_resident_run(devices_for, logits, model, budget):
    for device in devices_for(budget in GPU_BUDGETS):
        run = functools.partial(logits, model, takes_floats(model, budget), 80, "-dev", device)
        assert mean_kl(run(), run(*budget_flags(model, budget))) < DEVICE_BOUND


# ---- Conversations ----

SERVING = ("-c", 1536, "-ub", 256, "-np", 3, "--no-cache-disk")


def converse(server, prompt_tokens: int) -> tuple[list, list]:
    """The likeliest tokens at each step: of three short conversations at once, and of one that grows by turns."""

    def turn(prompt: list[int], number: int, length: int) -> tuple[list[int], list[dict]]:
        reply = list(range(32 + number * length, 32 + (number + 1) * length))  # none twice in a conversation
        steps = server.json("/completion", {"prompt": prompt, "n_probs": 64} | force(*reply))[
            "completion_probabilities"
        ]
        assert [step["id"] for step in steps] == reply
        return prompt + reply, [{top["id"]: top["logprob"] for top in step["top_logprobs"]} for step in steps]

    with ThreadPoolExecutor() as clients:
        short = [step for _, steps in clients.map(lambda i: turn(some_tokens(i, 4), i, 24), range(3)) for step in steps]
    text, grown = [], []
    for i, message_tokens in enumerate([prompt_tokens, 5, 20, prompt_tokens, 9]):
        text, steps = turn(text + some_tokens(10 + i, message_tokens), i, 8)
        grown += steps
    return short, grown


def coarse_kl(expected: list[dict], found: list[dict]) -> float:
    """All tokens that are not among the likeliest of both count as one."""
    total = 0.0
    for p, q in zip(expected, found, strict=True):
        pairs = [(math.exp(p[token]), math.exp(q[token])) for token in p.keys() & q.keys()]
        assert len(pairs) > len(p) / 2
        pairs.append(tuple(max(1 - sum(side), 1e-9) for side in zip(*pairs, strict=True)))
        total += sum(a * math.log(a / b) for a, b in pairs)
    return total / len(expected)


def check_conversations(hearth_bin, path, device: str, flags: tuple, is_exact: bool) -> tuple[dict, dict]:
    """Gives the tiers by their names, before the conversations and after."""
    prompt_tokens = 90 if device == "CPU" else 690

    def run(more: tuple) -> tuple:
        with serve(hearth_bin, path, "-dev", device, *SERVING, *more) as server:
            before, steps, after = server.json("/experts"), converse(server, prompt_tokens), server.json("/experts")
            return steps, tuple({tier["name"]: tier for tier in seen["tiers"]} for seen in (before, after))

    with ThreadPoolExecutor() as servers:
        ((short, grown), _), ((tiered_short, tiered_grown), tiers) = servers.map(run, [(), flags])
    assert coarse_kl(short, tiered_short) < DEVICE_BOUND and coarse_kl(grown, tiered_grown) < DEVICE_BOUND
    assert not is_exact or short == tiered_short
    return tiers


@pytest.mark.parametrize(
    ("model", "budget"),
    [(model, CPU_BUDGETS[0]) for model in MODELS] + list(zip(MODELS[:3] * 2, GPU_BUDGETS[1:5], strict=False)),
    ids=str,
)
@pytest.mark.slow
def test_conversations_go_as_in_a_resident_run_while_experts_move(hearth_bin, synth, devices_for, model, budget):
    for device in devices_for(budget in GPU_BUDGETS):
        flags = budget_flags(model, budget)
        before, after = check_conversations(hearth_bin, synth(model), device, flags, budget[2] in ("gpu", None))
        fastest, source = ("ram", "file") if device == "CPU" else ("gpu", "ram")
        assert after[fastest]["uses"] > 0 and after[source]["uses"] > 0
        assert after[source]["moved_bytes"] > before[source]["moved_bytes"] + after[fastest]["room_bytes"]


@pytest.mark.parametrize("model", MODELS[:2])
def test_a_growing_context_takes_its_pages_back_from_the_experts(hearth, hearth_bin, synth, devices_for, model):
    for device in devices_for(on_gpu=True):
        info = hearth("info", "-m", synth(model), "-dev", device, *SERVING[:-1], "-o", "json")
        resident = json.loads(info.stdout)["devices"][0]
        too_little = (resident["free_bytes"] - resident["left_bytes"] - 1) // MIB
        flags = ("--gpu-mib", too_little, "-ngl", "all", "--expert-misses", "gpu")
        before, after = check_conversations(hearth_bin, synth(model), device, flags, is_exact=True)
        assert after["gpu"]["room_bytes"] < before["gpu"]["room_bytes"] and after["gpu"]["uses"] > 0
