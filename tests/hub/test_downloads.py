"""`-hf` against a stand-in hub."""

import contextlib
import fcntl
import http.client
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from hub.stand_in import REPOSITORY, Hub, checksum
from support.serving import PATIENCE
from text.tiny_checkpoint import write_checkpoint

NAME = "Q4_K_M/my modèl #1-Q4_K_M.gguf"
ENTRY = "models--owner--model"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def model(synth) -> bytes:
    return synth("tiny-llama").read_bytes()


@pytest.fixture
def cache(tmp_path) -> Path:
    return tmp_path / "home" / "hub"


@pytest.fixture
def hub(model, cache, monkeypatch):
    server = Hub()
    server.files = {"README.md": b"hello", "mmproj-Q4_K_M.gguf": b"eyes", "other-Q8_0.gguf": b"other", NAME: model}
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(cache.parent))
    monkeypatch.setenv("HF_ENDPOINT", server.address + "/")
    yield server
    server.stop()


@pytest.fixture
def other_host():
    server = Hub()
    yield server
    server.stop()


@pytest.fixture
def fetch(hearth, hub):
    def run(*flags, name=REPOSITORY, **options):
        return hearth("tokenize", "-hf", name, "-p", "a", *flags, **options)

    return run


@pytest.fixture
def blob(cache, model) -> Path:
    return cache / ENTRY / "blobs" / checksum(NAME, model)


def refusal(done) -> str:
    assert done.returncode != 0
    return done.stderr


def test_a_mirror_that_lists_only_branches(fetch, hub, cache, model):
    hub.lists_commits = False
    fetch()
    assert (cache / ENTRY / "snapshots" / hub.commit / NAME).read_bytes() == model


def test_layout_and_reuse(fetch, hub, cache, blob, model):
    fetch()
    link = cache / ENTRY / "snapshots" / hub.commit / NAME
    assert link.readlink() == Path("../../../blobs", blob.name)
    assert link.read_bytes() == model
    assert (cache / ENTRY / "refs" / "main").read_text() == hub.commit
    assert list(blob.parent.iterdir()) == [blob]

    hub.commit = "d" * 40
    fetch(name=REPOSITORY + ":q4_k_m")
    assert (cache / ENTRY / "snapshots" / hub.commit / NAME).resolve() == blob
    assert len(hub.downloads()) == 1


@pytest.fixture
def checkpoint(tmp_path) -> dict[str, bytes]:
    model = {"vocab": {"a": 0, "b": 1}, "merges": []}
    folder = write_checkpoint(tmp_path / "m", 2, tokenizer={"model": model, "pre_tokenizer": {"type": "ByteLevel"}})
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("shard", [None, "layers-0.safetensors"])
def test_checkpoint(fetch, hub, cache, checkpoint, shard):
    needed = dict(checkpoint)
    if shard:
        needed[shard] = needed.pop("model.safetensors")
        needed[INDEX] = json.dumps({"weight_map": {"model.norm.weight": shard}}).encode()
    hub.files = needed | {"pytorch_model.bin": b"large", "consolidated.safetensors": b"twin"}
    fetch()
    assert {path.name: path.read_bytes() for path in (cache / ENTRY / "snapshots" / hub.commit).iterdir()} == needed
    fetch("--offline")


@pytest.mark.bad_input
def test_a_damaged_index_is_refused_before_the_weights_come(fetch, hub, checkpoint):
    hub.files = checkpoint | {INDEX: b"{"}
    assert f"{INDEX}: invalid JSON" in refusal(fetch(check=False))
    assert len(hub.downloads()) == 1


def test_split_file(fetch, hub, synth, llama_cpp, tmp_path):
    split = [llama_cpp("llama-gguf-split"), "--split-max-tensors", "12", synth("tiny-llama"), tmp_path / "m-Q4_0"]
    subprocess.run(split, check=True, capture_output=True)
    hub.files = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    fetch()
    assert len(hub.downloads()) == len(hub.files) > 1


def test_broken_connection_goes_on(fetch, hub, blob, model):
    hub.faults = ["cut", 503]
    fetch()
    assert [seen.first_byte for seen in hub.downloads()] == [0, len(model) // 2, len(model) // 2]
    assert blob.read_bytes() == model


def test_next_run_resumes(fetch, hub, blob, model):
    hub.faults = ["cut", 408, 429, 500, 502, 503, 504]
    assert f"go on from byte {len(model) // 2}" in refusal(fetch(check=False))
    assert not blob.exists()
    assert "not in the cache" in refusal(fetch("--offline", check=False))
    hub.seen.clear()
    fetch()
    assert [seen.first_byte for seen in hub.downloads()] == [len(model) // 2]
    assert blob.read_bytes() == model


def test_a_file_over_50_gb_is_asked_for_in_pieces(fetch, hub, model):
    hub.listed, hub.faults = {"size": 60 * 10**9}, ["", 404]  # the first piece is short, which saves the rest
    assert "HTTP 404" in refusal(fetch(check=False))
    pieces = [(seen.first_byte, seen.last_byte) for seen in hub.downloads()]
    assert pieces == [(0, 2**30 - 1), (len(model), len(model) + 2**30 - 1)]


def test_a_busy_hub_is_waited_for_unless_there_is_a_copy(fetch, hub, blob, model):
    hub.list_faults = [429, None, 502, None, 408]
    assert fetch().stderr.count("trying again") == 3
    assert blob.read_bytes() == model
    hub.list_faults = [429]
    hub.seen.clear()
    assert "cached copy" in fetch().stderr
    assert len(hub.seen) == 1


@pytest.mark.parametrize("faults", ["faults", "list_faults"])
@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"ratelimit": '"api";r=0;t=3599', "Retry-After": 0}, "3600 s"),
        ({"RateLimit": '"resolvers"; r=5; t=1', "Retry-After": 7200}, "7200 s"),
        ({"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}, ""),
    ],
)
def test_a_wait_that_is_too_long_is_named_and_not_cut_short(fetch, hub, faults, headers, wait):
    setattr(hub, faults, [429])
    hub.fault_headers = headers
    assert f"(too many requests) and asks for a wait of {wait}" in refusal(fetch(check=False))


@pytest.mark.bad_input
def test_no_page_of_a_listing_is_lost(fetch, hub, blob):
    hub.link = "<{}&" + "a" * 5000 + '>; rel="next"'
    assert "next page" in refusal(fetch(check=False))
    hub.link = '<{0}0>; rel="last", <{0}>;rel=next'
    fetch()
    assert blob.exists()


def test_a_refusal_has_the_hub_s_reason(fetch, hub):
    hub.faults, hub.fault_headers = [403], {"X-Error-Code": "GatedRepo", "X-Error-Message": "Awaiting a review."}
    said = refusal(fetch("-hft", "hf_test", check=False))
    assert "accept its terms on the hub, with this token's account; it says: Awaiting a review." in said
    hub.refusal, hub.fault_headers = 401, {}
    assert "the token is not valid" in refusal(fetch("-hft", "hf_test", check=False))


def test_a_gated_model_in_the_cache_needs_no_token(fetch, hub, model):
    fetch()
    hub.listed = {"lfs": {"oid": "*" * 64}}
    assert "cached copy" in fetch().stderr
    hub.listed, hub.commit, hub.files[NAME], hub.faults = {}, "d" * 40, model + b"newer", [401]
    assert "cached copy" in fetch().stderr


def test_server_that_ignores_ranges(fetch, hub, blob, model):
    hub.faults = ["cut", "no range"]
    fetch()
    assert len(hub.downloads()) == 2
    assert blob.read_bytes() == model


def test_damaged_partial_file_starts_again(fetch, hub, blob, model):
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(b"junk")
    fetch()
    assert [seen.first_byte for seen in hub.downloads()] == [4, 0]
    assert blob.read_bytes() == model


@pytest.mark.bad_input
@pytest.mark.parametrize(("fault", "cause"), [("damage", "checksum"), ("grow", "sent more"), (404, "HTTP 404")])
def test_bad_download_is_not_kept(fetch, hub, blob, fault, cause):
    hub.faults = [fault]
    assert cause in refusal(fetch(check=False))
    assert not any(path.stat().st_size for path in blob.parent.iterdir())


def test_offline(fetch, hub):
    fetch()
    hub.seen.clear()
    fetch("--offline")
    fetch(env={"HF_HUB_OFFLINE": "1"})
    fetch(env={"TRANSFORMERS_OFFLINE": "On"})
    assert "not in the cache" in refusal(fetch("--offline", name=REPOSITORY + ":Q8_0", check=False))
    assert hub.seen == []
    hub.refusal = 503
    assert "cached copy" in fetch().stderr


def test_token_stays_with_the_hub(fetch, hub, other_host, cache):
    other_host.files, hub.redirect = hub.files, other_host.address
    fetch(env={"HF_TOKEN": "hf_test"})
    assert {seen.token for seen in hub.seen} == {"Bearer hf_test"}
    assert [seen.token for seen in other_host.seen] == [None]

    (cache.parent / "token").write_text("hf_saved\r\n")
    fetch()
    assert hub.seen[-1].token == "Bearer hf_saved"


@pytest.mark.parametrize(
    ("variables", "flags", "sent"),
    [
        ({"HF_TOKEN": " hf_new\n", "HUGGING_FACE_HUB_TOKEN": "hf_old"}, [], "Bearer hf_new"),
        ({"HUGGING_FACE_HUB_TOKEN": "hf_old"}, [], "Bearer hf_old"),
        ({"HF_TOKEN": "hf_new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, [], None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, ["-hft", "hf_flag"], "Bearer hf_flag"),
    ],
)
def test_which_token_is_sent(fetch, hub, variables, flags, sent):
    fetch(*flags, env=variables)
    assert {seen.token for seen in hub.seen} == {sent}


def test_proxy(fetch, hub, other_host):
    other_host.files = hub.files
    fetch(env={"http_proxy": other_host.address})
    assert hub.seen == []
    assert other_host.downloads()[0].target.startswith(hub.address)


@pytest.fixture
def lock(cache, blob):
    """Held as by another program that is downloading the model, until it is closed."""
    path = cache / ".locks" / ENTRY / f"{blob.name}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def test_waits_for_the_lock(hearth_bin, hub, lock, blob, model):
    command = [hearth_bin, "tokenize", "-hf", REPOSITORY, "-p", "a"]
    waiter = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert "waiting for another program" in waiter.stderr.readline()
    blob.write_bytes(model)
    lock.close()
    waiter.communicate()
    assert waiter.returncode == 0
    assert hub.downloads() == []


def test_serve_answers_503_until_it_has_the_model(hearth_bin, hub, lock):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def ask(path: str) -> tuple[int, dict]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, json.load(response)

    command = [hearth_bin, "serve", "-hf", REPOSITORY, "--port", str(port), "-t", "1", "-c", "64"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("waiting for another program" in line for line in server.stderr)
            loading = {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}}
            assert ask("/health") == ask("/v1/models") == (503, loading)
            lock.close()
            assert any("listening on" in line for line in server.stderr)
            assert ask("/health") == (200, {"status": "ok"})
            assert ask("/v1/models")[1]["data"][0]["id"] == REPOSITORY
        finally:
            server.terminate()


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ({"path": "../../../../escaped.gguf"}, "out of the cache"),
        ({"lfs": {"oid": "../../../escaped"}}, "no valid size and checksum"),
        ({"lfs": {"oid": "*" * 64}}, "gated"),
        ({"size": -1}, "no valid size and checksum"),
        ({"path": 5}, "no GGUF model"),
    ],
)
def test_bad_listing_writes_nothing(fetch, hub, tmp_path, model, listed, cause):
    hub.files, hub.listed = {NAME: model}, listed
    assert cause in refusal(fetch(check=False))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.bad_input
def test_other_refusals(fetch, hub):
    for name in ["model", "../..", "a/..", "a/b/c", "a/b?c", "/a"]:
        assert "owner/repo[:quant]" in refusal(fetch(name=name, check=False))
    assert "token" in refusal(fetch(env={"HF_TOKEN": "a\r\nb"}, check=False))
    assert "number of seconds" in refusal(fetch(env={"HF_HUB_DOWNLOAD_TIMEOUT": "1m"}, check=False))
    assert hub.seen == []
    assert "other-Q8_0.gguf" in refusal(fetch(name=REPOSITORY + ":Q2_K", check=False))
    hub.list_faults = [200]
    assert "answer is not JSON" in refusal(fetch(check=False))
    hub.redirect = hub.address
    assert "redirected more than" in refusal(fetch(check=False))
    hub.commit = "../" * 13 + "x"
    assert "no valid commit" in refusal(fetch(check=False))
    hub.refusal = 401
    assert "HF_TOKEN" in refusal(fetch(check=False))


@pytest.mark.slow
def test_cache_is_shared_with_huggingface_hub(fetch, hub, cache, tmp_path, model):
    library = pytest.importorskip("huggingface_hub")
    fetch()
    assert Path(library.hf_hub_download(REPOSITORY, NAME, cache_dir=cache, local_files_only=True)).read_bytes() == model
    assert library.scan_cache_dir(cache).warnings == []

    theirs = tmp_path / "theirs"
    library.hf_hub_download(REPOSITORY, NAME, cache_dir=theirs, endpoint=hub.address, token=False)
    hub.seen.clear()
    fetch(env={"HF_HUB_CACHE": str(theirs)})
    fetch("--offline", env={"HF_HUB_CACHE": str(theirs)})
    assert hub.downloads() == []
