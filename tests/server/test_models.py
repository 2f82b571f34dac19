"""Loading and freeing models: --models-dir, --sleep-idle-seconds, and a start that is not over yet."""

import contextlib
import shutil
import socket
from pathlib import Path

import pytest
from support.serving import PATIENCE, force, free_port, serve, wait_until

SAY_A = {"prompt": "x"} | force(65)


@pytest.fixture
def folder(tmp_path, synth):
    path = tmp_path / "my models é"
    (path / "c").mkdir(parents=True)
    for name, preset in {"a.gguf": "tiny-llama", "b é.gguf": "tiny-qwen35", "c/any.gguf": "tiny-llama"}.items():
        shutil.copy(synth(preset), path / name)
    return path


@pytest.fixture
def route(hearth_bin, folder):
    return lambda *flags: serve(hearth_bin, None, "--models-dir", folder, "-c", 500_000, *flags)


def statuses(server) -> dict[str, str]:
    return {model["id"]: model["status"]["value"] for model in server.json("/models")["data"]}


def loaded(server) -> list[str]:
    return [name for name, status in statuses(server).items() if status == "loaded"]


def test_which_files_are_models(route, folder):
    (folder / "checkpoint").mkdir()
    (folder / "empty").mkdir()
    others = "checkpoint/config.json c/a-mmproj.gguf mmproj-F16.gguf notes.txt .hidden.gguf LOUD.GGUF"
    for name in [*others.split(), "big-00002-of-00002.gguf", "big-00001-of-00002.gguf"]:
        (folder / name).touch()
    with route() as server:
        paths = {model["id"]: str(Path(model["path"]).relative_to(folder)) for model in server.json("/models")["data"]}
        assert list(paths.items()) == [
            ("LOUD", "LOUD.GGUF"),
            ("a", "a.gguf"),
            ("b é", "b é.gguf"),
            ("big", "big-00001-of-00002.gguf"),
            ("c", "c/any.gguf"),
            ("checkpoint", "checkpoint"),
        ]
        assert server.json("/health") and server.json("/props")["role"] == "router" and loaded(server) == []


def test_the_model_used_longest_ago_makes_room(route):
    with route("--models-max", 2) as server:
        for name in ("a", "b é", "a", "c"):
            reply = server.json("/completion", SAY_A | {"model": name})
            assert (reply["model"], reply["content"]) == (name, "A")
        assert loaded(server) == ["a", "c"]
        assert server.json("/props?model=b%20%C3%A9")["model_alias"] == "b é"
        assert [server.metrics(f"?model={name}")["tokens_predicted_total"] for name in ("a", "b+%C3%A9")] == [2, 1]
        assert server.json("/v1/models/c")["meta"]["n_vocab"] == 2048
        assert loaded(server) == ["a", "c"]


def test_a_busy_model_stays_and_an_idle_one_goes(route):
    with route("--models-max", 2) as server, server.hold_slot(model="a"):
        for name in ("b é", "c"):
            assert server.json("/models/load", {"model": name}) == {"success": True}
        assert loaded(server) == ["a", "c"]


def test_a_request_waits_for_room_and_one_that_leaves_gives_it_up(route):
    with route("--models-max", 1) as server:
        running = server.hold_slot(model="a")
        server.send("/completion", SAY_A | {"model": "b é"}).close()
        assert server.json("/completion", SAY_A | {"model": "a"})["content"] == "A"
        with contextlib.closing(server.send("/completion", SAY_A | {"model": "c"})) as waiting:
            assert b"error" not in running.read(20_000) and loaded(server) == ["a"]
            running.close()
            assert b'"content":"A"' in waiting.getresponse().read()
        assert loaded(server) == ["c"] and "b é runs" not in server.log()


def test_requests_past_the_limit_of_those_that_wait_for_a_model_are_refused(route):
    with route("--models-max", 1) as server, server.hold_slot(model="a"):
        status, body = server.only_answer(257, "/completion", SAY_A | {"model": "c"})
        assert status == 429 and b"256 requests wait for models" in body


def test_loading_and_unloading_by_hand(route):
    with route("--no-models-autoload") as server:
        assert "is not loaded" in server.refusal("/completion", SAY_A | {"model": "a"})
        assert server.json("/completion?autoload=true", SAY_A | {"model": "c"})
        assert server.json("/models/load", {"model": "a"}) and server.json("/models/unload", {"model": "c"})
        assert loaded(server) == ["a"]
        with server.hold_slot(model="a") as running:
            assert server.json("/models/unload", {"model": "a"}) == {"success": True}
            assert b"error" not in running.read(20_000) and loaded(server) == ["a"]
        wait_until(lambda: loaded(server) == [])


def test_files_that_come_and_go(route, folder):
    with route() as server:
        assert server.json("/models/load", {"model": "a"})
        (folder / "a.gguf").rename(folder / "new.gguf")
        assert server.json("/completion", SAY_A | {"model": "new"})
        assert list(statuses(server)) == ["b é", "c", "new"]
        server.wait_for_log("a is unloaded")


@pytest.mark.bad_input
def test_a_name_is_never_a_path_and_a_broken_model_spoils_no_other(route, folder, synth):
    shutil.copy(synth("tiny-llama"), folder.parent / "outside.gguf")
    (folder / "broken.gguf").write_bytes(synth("tiny-llama").read_bytes()[:999])
    with route() as server:
        for name in ("../outside", "../outside.gguf", str(folder / "a.gguf"), "a.gguf", "c/any", "./a", "."):
            assert "there is no model" in server.refusal("/completion", SAY_A | {"model": name}, status=404)
        for name in (None, "", 3, ["a"], "a\0"):
            assert "'model'" in server.refusal("/completion", SAY_A | {"model": name})
        assert "model name is missing" in server.refusal("/metrics")
        assert "cannot load broken" in server.refusal("/models/load", {"model": "broken"})
        assert server.json("/v1/models/broken")["status"] == {"value": "unloaded", "failed": True}
        assert server.json("/completion", SAY_A | {"model": "a"})["content"] == "A"


def test_an_idle_model_is_freed_until_a_request_needs_it(start, synth):
    with start("--sleep-idle-seconds", 1, "-c", 256, "-a", "m") as server:
        before = server.json("/completion", {"prompt": "x", "n_predict": 8, "seed": 1})["content"]
        wait_until(lambda: server.json("/props")["is_sleeping"] and server.json("/health") and server.json("/slots"))
        wait_until(lambda: statuses(server) == {"m": "sleeping"})
        assert str(synth("tiny-llama")) not in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert server.json("/props")["default_generation_settings"]["n_ctx"] == 256
        assert server.metrics()["tokens_predicted_total"] == 8 and server.log().count("m runs on") == 1
        assert server.json("/completion", {"prompt": "x", "n_predict": 8, "seed": 1})["content"] == before
        assert server.log().count("m runs on") == 2


def test_a_server_that_is_still_loading_says_so_and_can_be_stopped(hearth_bin, tmp_path):
    port = free_port()
    with socket.create_server(("127.0.0.1", 0)) as silent_hub, contextlib.ExitStack() as stack:
        silent_hub.settimeout(PATIENCE)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        env |= {"HF_HUB_OFFLINE": "", "HF_TOKEN": "none", "no_proxy": "*"}
        with serve(hearth_bin, None, "-hf", "owner/model", env=env, port=port) as server:
            stack.enter_context(silent_hub.accept()[0])
            assert server.refusal("/health", status=503) == "Loading model"
            assert server.refusal("/completion", SAY_A, status=503) and server.fetch("/")[0].status == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-m missing.gguf", "missing.gguf"),
        ("--models-dir missing", "--models-dir: missing is not a folder"),
        ("-m x --slot-save-path missing", "--slot-save-path: missing is not a folder"),
        ("-m x --api-prefix llm", "--api-prefix: 'llm' is not a plain path"),
        ("-m x --host llm.sock", "--host: Hearth listens on one TCP address"),
        ("-m x --ssl-key-file key.pem", "TLS needs both"),
    ],
)
def test_a_server_that_cannot_start_says_why(hearth, tmp_path, flags, message):
    done = hearth("serve", "--port", 0, *flags.split(), check=False, cwd=tmp_path)
    assert done.returncode == 1 and message in done.stderr.splitlines()[-1]
