"""A model in shares, on several devices or several ranks, does what it does in one piece."""

import contextlib
import functools
import http.client
import json
import os
import random
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle.logits import DEVICE_BOUND, mean_kl
from support.ranks import is_alive, run_ranks, serve_ranks
from support.serving import PATIENCE, serve, wait_until

DENSE, RECURRENT, WINDOW, MOE = KINDS = ["tiny-llama", "tiny-qwen35", "tiny-gemma4", "tiny-qwen35moe"]
SHARING = "tiny-gemma4e"  # its last layers read earlier ones' caches, and each has an input from before the first


def tokens(seed: int, count: int) -> list[int]:
    chance = random.Random(seed)
    return [chance.randrange(2000) for _ in range(count)]


@pytest.fixture(scope="module")
def model_of(synth):
    """Float weights: integer activations would turn the last bit of a prompt's result into another reply."""
    more = {DENSE: ("--layers", "4"), RECURRENT: ("--mtp",), SHARING: ("--layers", "12")}
    return lambda name: synth(name, "--type", "F16", *more.get(name, ()))


@pytest.fixture(scope="module")
def logits(hearth, hearth_bin, tmp_path_factory):
    """Of 100 tokens: more than a page and a window, in steps of 48 rows and one of 4."""
    folder = tmp_path_factory.mktemp("logits")
    (folder / "tokens").write_text(json.dumps(tokens(1, 100)))

    @functools.cache
    def run(model, *flags, ranks=1, make="openmpi"):
        saved = folder / "logits.npy"
        saved.unlink(missing_ok=True)
        words = ("perplexity", "-m", model, "--tokens", folder / "tokens", "--save-logits", saved, "-ub", 48, "-t", 1)
        done = hearth(*words, *flags) if ranks == 1 else run_ranks(hearth_bin, [words + flags] * ranks, make)
        assert done.returncode == 0, done.stderr
        return np.load(saved), re.findall(r"layers \d+ to \d+ go to (\w+)", done.stderr)

    return run


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("ranks", "make"), [(2, "mpich"), (3, "openmpi")])
def test_ranks_give_the_logits_of_one_process(logits, model_of, name, ranks, make):
    found, devices = logits(model_of(name), "-dev", "CPU", ranks=ranks, make=make)
    assert devices == ["CPU"] * ranks
    assert np.array_equal(found, logits(model_of(name), "-dev", "CPU")[0])


@pytest.mark.parametrize("name", [*KINDS, SHARING, "tiny-qwen4exp", "tiny-deepseek4"])
def test_devices_give_the_logits_of_one(logits, model_of, name):
    found, devices = logits(model_of(name), "-dev", "CPU,CPU,CPU")
    assert devices == ["CPU"] * 3
    assert np.array_equal(found, logits(model_of(name), "-dev", "CPU")[0])


def test_a_rank_may_have_several_devices_and_experts_in_tiers(logits, model_of):
    flags = ("-dev", "CPU,CPU", "-ts", "1,1,1,1", "--expert-l2-mib", 64)
    found, devices = logits(model_of(MOE), *flags, ranks=2)
    assert len(devices) == 4 and np.array_equal(found, logits(model_of(MOE), "-dev", "CPU")[0])


@pytest.fixture(scope="module")
def devices(hearth) -> list[str]:
    return [device["name"] for device in json.loads(hearth("devices", "-o", "json").stdout)]


@pytest.mark.parametrize("name", [*KINDS, SHARING])
@pytest.mark.parametrize("mix", ["CUDA0,Vulkan0,CPU", "CPU,CUDA0,Vulkan0", "Vulkan0,reference,CPU"])
def test_mixed_backends_meet_the_bound(logits, model_of, devices, name, mix):
    if missing := set(mix.split(",")) - set(devices):
        pytest.skip(f"needs {' and '.join(sorted(missing))}")
    found, used = logits(model_of(name), "-dev", mix, "-ts", "1,1,1")
    divergence = mean_kl(logits(model_of(name), "-dev", "reference")[0], found)
    print(f"{name} on {mix}: mean KL {divergence:.1e}")
    assert used == mix.split(",") and divergence < DEVICE_BOUND


# ---- Flags ----


def layers_of(hearth, model, *flags) -> list[tuple[str, int]]:
    said = hearth("perplexity", "-m", model, "-p", "a few words", "-c", 4, "-t", 1, *flags).stderr
    return [(name, int(b) - int(a) + 1) for a, b, name in re.findall(r"layers (\d+) to (\d+) go to (\w+)", said)]


def test_flags_choose_the_shares(hearth, model_of):
    model, both = model_of(WINDOW), ("-dev", "reference,CPU")
    assert layers_of(hearth, model, *both, "-ts", "2,1") == [("reference", 4), ("CPU", 2)]
    assert layers_of(hearth, model, *both, "-ts", "1/5", "-sm", "row") == [("reference", 1), ("CPU", 5)]
    assert layers_of(hearth, model, *both, "-ts", "0,1") == [("CPU", 6)]
    for main, name in enumerate(["reference", "CPU"]):
        flags = ("-sm", "none", "-mg", main, "-p", 1, "-n", 0, "-r", 1, "-t", 1, "-o", "json")
        assert json.loads(hearth("bench", "-m", model, *both, *flags).stdout)[0]["devices"] == name


@pytest.fixture
def with_gpus(hearth_bin, tmp_path):
    """The program, beside a module that has cards of 48 and 96 MiB."""
    shutil.copy(hearth_bin.parent / "tests" / "libthree_gpus.so", tmp_path / "libhearth-cuda.so")
    return shutil.copy(hearth_bin, tmp_path)


def test_shares_even_out_work_unless_memory_is_short(hearth, synth, with_gpus):
    large_head = synth(DENSE, "--layers", "4")  # by their bytes, three layers would go before it
    assert layers_of(hearth, large_head, "-dev", "CPU,CPU") == [("CPU", 2), ("CPU", 2)]

    def layers_for(context: int) -> list[int]:
        words = [with_gpus, "bench", "-m", synth(WINDOW), "-dev", "CUDA0,CUDA1", "-c", context, "-ub", 8]
        done = subprocess.run([*map(str, words), "-p", "1", "-n", "0", "-r", "1"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [int(b) - int(a) + 1 for a, b in re.findall(r"layers (\d+) to (\d+) go to", done.stderr)]

    assert layers_for(256) == [2, 4]
    assert layers_for(32768) == [5, 1]  # only the last layer has a cache of that length


def test_a_model_spreads_to_more_gpus_only_if_it_must(with_gpus, model_of):
    def devices_for(context: int, *flags: object) -> str:
        words = [with_gpus, "bench", "-m", model_of(DENSE), "-c", context, "-p", 1, "-n", 0, "-r", 1, "-ub", 8, *flags]
        done = subprocess.run([*map(str, words), "-t", "1", "-o", "json"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)[0]["devices"] + " and the CPU" * ("run on the CPU" in done.stderr)

    assert devices_for(256) == "CUDA0"
    assert devices_for(256, "-mg", 1) == "CUDA1"
    assert devices_for(256, "-sm", "layer") == devices_for(256, "-ts", "1,1") == "CUDA0,CUDA1"
    assert devices_for(32768) == devices_for(32768, "-ngl", 99) == "CUDA0,CUDA1"
    assert devices_for(32768, "-sm", "none") == devices_for(32768, "-dev", "CUDA0") == "CUDA0 and the CPU"


def test_ranks_know_whether_they_have_cores_of_their_own(hearth_bin, model_of):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    words = ("perplexity", "-m", model_of(DENSE), "-p", "a few words", "-c", 4, "-t", 1, "-dev", "CPU")
    done = run_ranks(hearth_bin, [words] * 3, cpus=[cpus[0], cpus[1], cpus[0]])
    assert done.returncode == 0, done.stderr
    assert sorted(re.findall(r"rank (\d) has no cores of its own", done.stderr)) == ["0", "2"]


@pytest.mark.bad_input
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-dev", "CPU,,CPU"), "a name is missing"),
        (("-dev", "CPU,Abacus0"), 'no device "Abacus0"'),
        (("-dev", ",".join(["CPU"] * 5)), "can be cut into 4 parts at most"),
        (("-dev", ",".join(["CPU"] * 17)), "16 devices at most"),
        (("-dev", "CPU,CPU", "-ts", "1,-1"), "not a list of"),
        (("-dev", "CPU,CPU", "-ts", "1,nan"), "not a list of"),
        (("-dev", "CPU,CPU", "-ts", "0,0,1"), "gives no layers to any"),
        (("-dev", "CPU,CPU", "-sm", "none", "-mg", 2), "there is no device 2"),
        (("--rpc", "a:1"), "mpirun -H a,b,c hearth serve -m FILE"),
    ],
)
def test_wrong_flags_are_refused(hearth, model_of, flags, message):
    done = hearth("info", "-m", model_of(DENSE), "-t", 1, *flags, check=False)
    assert done.returncode and message in done.stderr


@pytest.mark.bad_input
def test_a_launcher_without_its_module_is_refused(hearth_bin, model_of, tmp_path):
    alone = shutil.copy(hearth_bin, tmp_path)
    env = os.environ | {"PMI_SIZE": "2"}
    done = subprocess.run([alone, "info", "-m", model_of(DENSE)], env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "MPICH has started 2 ranks, but Hearth was built without it" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["weights", "shapes", "missing", "cache", "rope"])
def test_ranks_must_have_the_same_model(hearth_bin, model_of, tmp_path, fault):
    model = model_of(DENSE)
    changed = bytearray(model.read_bytes())
    changed[len(changed) * 2 // 3] ^= 1  # in the third layer
    (tmp_path / "changed.gguf").write_bytes(changed)
    own, message = {
        "weights": (("-m", tmp_path / "changed.gguf"), "has another model than rank 0: its weights differ"),
        "shapes": (("-m", model_of(MOE)), "has another model than rank 0: its keys or tensors differ"),
        "missing": (("-m", tmp_path / "absent.gguf"), "absent.gguf"),
        "cache": (("-m", model, "-ctk", "q8_0"), "would run the model differently"),
        "rope": (("-m", model, "--rope-freq-base", 999), "would run the model differently"),
    }[fault]
    common = ("bench", "-p", 1, "-n", 0, "-t", 1, "-dev", "CPU", "-ts", "1,1")
    done = run_ranks(hearth_bin, [(*common, "-m", model), common + own], "mpich")
    assert done.returncode and re.search(rf"error: rank 1 on \S+ .*{message}", done.stderr), done.stderr


# ---- Serving ----


def ask(server, prompt: list[int], **fields) -> dict:
    body = {"prompt": prompt, "n_predict": 12, "ignore_eos": True, "return_tokens": True, "temperature": 0}
    return server.json("/completion", body | fields)


# The last two need all logits: at once, and when the candidates turn out to be too few.
SAMPLERS = [{}, {"temperature": 0.8, "seed": 1}, {"n_probs": 1}, {"grammar": "root ::= [x-z]+"}]
SESSION_FLAGS = ("-c", 1280, "-np", 8, "-ub", 128, "--no-spec-smart", "--no-cache-disk")


def session(server) -> tuple[list, list[dict]]:
    """What is said, and the timings: a chat, eight requests at once that push it out of the caches, and the chat."""
    chat = tokens(1, 700)
    replies = [ask(server, chat)]
    with ThreadPoolExecutor(8) as pool:
        replies += pool.map(lambda i: ask(server, tokens(i + 2, 20 + 40 * i), **SAMPLERS[i % 4]), range(8))
    with server.hold_slot(prompt=tokens(20, 300)):  # is cancelled in mid-reply
        replies.append(ask(server, chat + replies[0]["tokens"] + tokens(21, 10)))
    replies.append(ask(server, [*chat[:600], 7, 7, 7]))
    replies.append(ask(server, list(b"abcabcabcab"), logit_bias=[[token, 100] for token in b"abc"], n_predict=30))
    return [reply["tokens"] for reply in replies], [reply["timings"] for reply in replies]


@pytest.fixture(scope="module")
def session_in_one_piece(hearth_bin, model_of):
    @functools.cache
    def run(name):
        with serve(hearth_bin, model_of(name), "-dev", "CPU", *SESSION_FLAGS, "--spec-type", "none") as server:
            return session(server)[0]

    return run


@pytest.mark.parametrize(
    ("name", "where"),
    [(DENSE, "CPU,CPU"), (RECURRENT, 3), pytest.param(WINDOW, 2, marks=pytest.mark.slow), (RECURRENT, "CPU,CPU,CPU")],
)
def test_conversations_and_drafts_work_across_shares(hearth_bin, model_of, session_in_one_piece, name, where):
    if isinstance(where, int):
        started = serve_ranks(hearth_bin, where, "-m", model_of(name), *SESSION_FLAGS)
    else:
        started = serve(hearth_bin, model_of(name), "-dev", where, *SESSION_FLAGS)
    with started as server:
        said, timings = session(server)
        assert "lost" not in server.log()
    assert said == session_in_one_piece(name)
    assert timings[-3]["prompt_n"] <= 11 + 8 and timings[-2]["prompt_n"] <= 3 + 256
    assert timings[-1]["draft_n_accepted"] > 0


@pytest.mark.slow
def test_ranks_take_adapters_embed_and_load_again_after_a_sleep(hearth_bin, model_of, tmp_path):
    import gguf
    from oracle import gguf_files

    texts = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    keys = {name: (text, gguf.GGUFValueType.STRING) for name, text in texts.items()}
    chance = np.random.default_rng(1)
    tensors = {
        f"blk.{layer}.attn_output.weight.lora_{side}": chance.normal(size=shape).astype(np.float32)
        for layer in (1, 3)
        for side, shape in (("a", (4, 256)), ("b", (256, 4)))
    }
    gguf_files.write(
        tmp_path / "adapter.gguf", keys | {"adapter.lora.alpha": (4.0, gguf.GGUFValueType.FLOAT32)}, tensors
    )
    flags = ("-c", 256, "--embedding", "--lora-scaled", f"{tmp_path / 'adapter.gguf'}:0.1")

    def embed(server) -> list[float]:
        return server.json("/v1/embeddings", {"input": tokens(1, 30)})["data"][0]["embedding"]

    with serve(hearth_bin, model_of(DENSE), "-dev", "CPU", *flags) as server:
        expected = embed(server)
    with serve_ranks(hearth_bin, 3, "-m", model_of(DENSE), *flags, "--sleep-idle-seconds", 1) as server:
        assert embed(server) == expected
        server.wait_for_log("sleeps")
        assert embed(server) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "blow", "victim"), [(DENSE, "SIGSTOP", 2), (RECURRENT, "SIGKILL", 1), (RECURRENT, "SIGSTOP", 0)]
)
def test_a_lost_rank_ends_the_job_and_a_restart_resumes(hearth_bin, model_of, tmp_path, name, blow, victim):
    flags = ("-m", model_of(name), "-c", 100_000, "-np", 2, "--cache-dir", tmp_path)
    chat = tokens(1, 300)
    with serve_ranks(hearth_bin, 3, *flags, "--rank-timeout", 2) as server:
        chat += ask(server, chat)["tokens"] + tokens(2, 10)
        files = 5 + 3 * (name == RECURRENT)  # pages, and checkpoints: on the way, and at the ends of prompt and reply
        wait_until(
            lambda: sum(path.is_file() and path.stat().st_size > 10_000 for path in tmp_path.rglob("*")) >= files
        )
        with server.hold_slot(prompt=chat) as reply:
            os.kill(server.ranks[victim], signal.Signals[blow])
            heard = []
            # The late request needs a copy of a page. That this cannot be had must not cost the page its file.
            with (
                contextlib.suppress(ConnectionError, http.client.IncompleteRead),
                contextlib.closing(server.send("/completion", {"prompt": chat[:100]})) as late,
            ):
                heard += [reply.read(), late.getresponse().read()]
        assert server.process.wait(PATIENCE) != 0
        wait_until(lambda: not any(map(is_alive, server.ranks)))
        if blow == "SIGKILL":  # the launcher is the first to know
            assert re.search(rf"rank {victim} .* signal 9", server.log())
        else:
            named = rf"rank {victim} on \S+ has not answered for \d\.\d s"
            assert re.search(named, server.log())
            assert victim == 0 or [bool(re.search(named, text.decode())) for text in heard] == [True, True]

    with serve_ranks(hearth_bin, 2, *flags) as server:
        resumed = ask(server, chat)
        assert resumed["timings"]["cache_n"] >= 256  # all but the page that the lost turn was filling
        assert resumed["tokens"] == ask(server, chat, cache_prompt=False)["tokens"]
