"""What each thing that a user does costs in a long chat, as `timings` reports it."""

import contextlib
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.serving import free_port, serve, wait_until

MODELS = ["tiny-llama", "tiny-qwen35", "tiny-gemma4"]
END_OF_MESSAGE = 2047


def tokens(seed: int, count: int) -> list[int]:
    chance = random.Random(seed)
    return [END_OF_MESSAGE if chance.random() < 0.01 else chance.randrange(2000) for _ in range(count)]


def complete(server, prompt: list[int], **fields) -> dict:
    body = {"prompt": prompt, "n_predict": 20, "ignore_eos": True, "return_tokens": True, "temperature": 0}
    return server.json("/completion", body | fields)


def cost(server, prompt: list[int], **fields) -> int:
    return complete(server, prompt, **fields)["timings"]["prompt_n"]


def edited(chat: list[int], place: int) -> list[int]:
    return [*chat[:place], (chat[place] + 1) % 2000, *chat[place + 1 :]]


def has_nothing_to_do(server) -> bool:
    """Every thread sleeps, at each of several looks. One that waits for a processor or for the disk does not."""
    for _ in range(10):
        time.sleep(0.05)
        for task in Path(f"/proc/{server.process.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (task / "stat").read_text().rpartition(") ")[2][0] != "S":
                    return False
    return True


@pytest.mark.parametrize(
    "model",
    [
        *MODELS,
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("tiny-qwen4exp", "tiny-glm5-next", "tiny-deepseek4")),
    ],
)
def test_a_long_chat_is_never_read_twice(hearth_bin, synth, tmp_path, model):
    def start(**options):
        flags = ("-c", 3500, "-ub", 512, "-np", 1, "--cache-dir", tmp_path / "cache é")
        return serve(hearth_bin, synth(model), *flags, **options)

    chat = tokens(1, 2700)
    with start() as server:
        chat += complete(server, chat, n_predict=300)["tokens"] + tokens(2, 30)
        turn = complete(server, chat)
        assert turn["timings"]["prompt_n"] <= 30 + 8
        assert cost(server, chat) <= 8  # regenerate
        assert cost(server, chat + turn["tokens"]) <= 1 + 8  # continue
        assert cost(server, chat[:-4] + tokens(3, 50)) <= 50 + 8  # the template has dropped the opening of a thought

        cost(server, tokens(4, 40))  # a side request, and then a chat that needs most of the caches
        cost(server, tokens(5, 1500), n_predict=1)
        chat += turn["tokens"] + tokens(6, 30)
        assert cost(server, chat) <= 31 + 8

        for place in (0, 1, 255, 700, 1500, 2600, 2699, 2850, 2999):
            timings = complete(server, edited(chat, place)[: place + 5], n_predict=1)["timings"]
            assert timings["known_n"] == place and timings["prompt_n"] <= 5 + 256

    with start() as server:
        assert cost(server, chat) <= 8
        assert cost(server, edited(chat, 2000)[:2005]) <= 5 + 256

    with start(stop=signal.SIGKILL) as server:
        chat += tokens(7, 300)
        chat += complete(server, chat)["tokens"]
        wait_until(lambda: has_nothing_to_do(server))
    with start() as server:
        assert cost(server, chat + tokens(8, 30)) <= 31 + 8


def test_a_recurrent_model_reuses_a_shared_start_and_says_what_a_fresh_server_does(hearth_bin, synth):
    first = tokens(1, 1520)
    second = first[:1500] + tokens(2, 20)
    with serve(hearth_bin, synth("tiny-qwen35", "--type", "F16"), "-c", 4096, "--no-cache-disk") as server:
        cost(server, first)
        for prompt, new in ((second, 20), (edited(first, 700), 820), (second, 0), (first[:10], 10)):
            warm = complete(server, prompt, n_predict=4)
            assert warm["timings"]["prompt_n"] <= new + (256 if new else 8)
            assert warm["tokens"] == complete(server, prompt, n_predict=4, cache_prompt=False)["tokens"]
        assert cost(server, first[:1500] + tokens(3, 20)) == 20  # where two branches part


def test_a_restored_slot_can_be_swiped(hearth_bin, synth, tmp_path):
    flags = ("-c", 2048, "--no-cache-disk", "--slot-save-path", tmp_path)
    prompt = tokens(1, 1520)
    with serve(hearth_bin, synth("tiny-qwen35"), *flags) as server:
        cost(server, prompt)
        assert server.json("/slots/0?action=save", {"filename": "chat"})["n_saved"] == 1539
    with serve(hearth_bin, synth("tiny-qwen35"), *flags) as server:
        assert server.json("/slots/0?action=restore", {"filename": "chat"})["n_restored"] == 1539
        assert cost(server, prompt) <= 8
        server.json("/slots/0?action=erase", {})
        assert cost(server, prompt) == 1520


def resident_mib(server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


@pytest.mark.parametrize("model", ["tiny-gemma4", "tiny-qwen35"])
def test_many_turns_stay_within_the_budgets(hearth, hearth_bin, synth, tmp_path, model):
    shape, chat = ("-c", 1024, "-np", 1, "-ub", 16), []
    caches_mib = (
        json.loads(hearth("info", "-m", synth(model), *shape, "-o", "json").stdout)["devices"][0]["cache_bytes"] / 2**20
    )
    with serve(
        hearth_bin, synth(model), *shape, "--cache-ram", 8, "--cache-disk", 24, "--cache-dir", tmp_path
    ) as server:
        complete(server, tokens(0, 20))
        most_mib = resident_mib(server) + caches_mib + 8
        for turn in range(200):
            chat = (chat if len(chat) < 700 else []) + tokens(turn, 12)
            reply = complete(server, chat, n_predict=3)
            assert reply["timings"]["prompt_n"] <= 13 + 8
            chat += reply["tokens"]
            assert resident_mib(server) <= most_mib
    assert 12 << 20 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 24 << 20


def test_what_a_client_left_behind_is_kept_for_its_retry(hearth_bin, synth):
    body = {"prompt": tokens(1, 12000), "stream": True, "return_progress": True, "n_predict": 1}
    with serve(hearth_bin, synth("tiny-qwen35"), "-c", 12100, "-np", 1, "-ub", 64, "--no-cache-disk") as server:
        with contextlib.closing(server.send("/completion", body)) as connection:
            events = (json.loads(line[6:]) for line in connection.getresponse() if b"prompt_progress" in line)
            assert any(event["prompt_progress"]["processed"] >= 320 for event in events)  # a step may go unreported
        assert complete(server, body["prompt"][:330], n_predict=1)["timings"]["known_n"] >= 320


def test_a_folder_that_cannot_be_used_is_only_a_notice(hearth_bin, synth, tmp_path):
    (tmp_path / "file").touch()
    with serve(hearth_bin, synth("tiny-llama"), "-c", 256, "--cache-dir", tmp_path / "file" / "cache") as server:
        assert [cost(server, tokens(1, 100)) for _ in range(2)] == [100, 1]
        assert "will not be kept on disk" in server.log()


def test_the_benchmark_plays_every_action(hearth_bin, synth, tmp_path):
    port = free_port()
    script = Path(__file__).parents[2] / "bench" / "conversation.py"
    command = [hearth_bin, "serve", "-m", synth("tiny-llama"), "-c", 4096, "--port", port, "--cache-dir", tmp_path]
    words = [sys.executable, script, "--tokens", 1500, "-r", 1, "--url", f"http://127.0.0.1:{port}", "--", *command]
    for _ in range(2):  # the second time, the disk has the first's chat
        table = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout
        rows = (line.split("|") for line in table.splitlines()[2:])
        read = {row[1].strip(): int(row[3].replace(",", "")) for row in rows}
        assert len(read) == 8 and read["first reading"] > 1000 and read["regenerate"] == 1
        assert read["next turn after a restart"] < 100 < read["edit in the middle"]
    words.insert(2, "--starts=1")
    table = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout
    (start,) = table.splitlines()[2:]
    assert "start of the process" in start and int(start.split("|")[2].replace(",", "")) > 0
