"""64 clients connect, stall and hang up at random, among malformed requests.

HEARTH_SOAK_SECONDS is the length of each case and HEARTH_SOAK_SEED changes what the clients do. Leaks and races show
when HEARTH_BIN was built with a sanitizer, as the server then ends with another status than 0."""

import collections
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from crowd import EMBEDDING, GENERATING, Client
from support.serving import force, serve, wait_until

SECONDS = float(os.environ.get("HEARTH_SOAK_SECONDS", "0.5"))
SEED = os.environ.get("HEARTH_SOAK_SEED", "1")
CLIENTS, SLOTS = 64, 8
INFILL = ",".join(f"tokenizer.ggml.fim_{part}_token_id=int:{300 + i}" for i, part in enumerate(["pre", "suf", "mid"]))
# The context is too small for all the slots, so requests also have to give way to each other.
FLAGS = ("-np", SLOTS, "-c", 1536, "-n", 32, "--override-kv", INFILL)

pytestmark = pytest.mark.bad_input


def open_sockets(server) -> int:
    links = []
    for entry in os.scandir(f"/proc/{server.process.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(entry))
    return sum(link.startswith("socket:") for link in links)


def soak(server, routes: dict, models: list[str]) -> None:
    end = time.monotonic() + SECONDS
    paths = list(routes)

    def run(index: int) -> collections.Counter[str]:
        return Client(server.port, f"{SEED}/{index}", routes, models).run(paths[index % len(paths)], end)

    with ThreadPoolExecutor(CLIENTS) as pool:
        try:
            counts = sum(pool.map(run, range(CLIENTS)), collections.Counter())
        except Exception as problem:
            problem.add_note(f"seed {SEED}; the log ends:\n{server.log()[-6000:]}")
            raise
    print(dict(counts))
    assert all(counts[path] for path in paths) and counts["leave_while_served"] and counts["send_damaged_json"]
    wait_until(lambda: open_sockets(server) == 1)
    assert "a reply failed" not in server.log()


def check_every_slot_is_free(server, model: str) -> None:
    metrics = server.metrics(f"?model={model}")
    assert (metrics["requests_processing"], metrics["requests_deferred"]) == (0, 0)
    for slot in range(SLOTS):
        reply = server.json("/completion", {"model": model, "prompt": "x", "id_slot": slot} | force(79, 75))
        assert (reply["content"], reply["id_slot"]) == ("OK", slot)


@pytest.mark.parametrize(
    ("preset", "flags"),
    [("tiny-llama", ()), ("tiny-qwen35", ()), ("tiny-llama", ("-dev", "CPU,CPU", "-ub", 64))],
    ids=["tiny-llama", "tiny-qwen35", "in_shares"],
)
def test_one_model(hearth_bin, synth, tmp_path, preset, flags):
    with serve(hearth_bin, synth(preset), *FLAGS, *flags, "--slot-save-path", tmp_path) as server:
        soak(server, GENERATING, ["any"])
        check_every_slot_is_free(server, "any")


def test_two_models_that_take_turns(hearth_bin, synth, tmp_path):
    models = ["tiny-llama", "tiny-qwen35"]
    for name in models:
        (tmp_path / f"{name}.gguf").symlink_to(synth(name))
    flags = ("--models-dir", tmp_path, "--models-max", 1, "--slot-save-path", tmp_path)
    with serve(hearth_bin, None, *FLAGS, *flags) as server:
        soak(server, GENERATING, models)
        for name in models:
            check_every_slot_is_free(server, name)


def test_embeddings(start):
    with start(*FLAGS, "--embedding") as server:
        soak(server, EMBEDDING, ["any"])
