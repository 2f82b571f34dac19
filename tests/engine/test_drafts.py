"""Drafts never change a reply, on any device. Needs only the program and synthetic models.

A GPU gets replies of 256 tokens. The other devices get short ones, unless HEARTH_SOAK_TOKENS gives a length."""

import functools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import serve

MODELS = ["tiny-llama", "tiny-qwen35", "tiny-gemma4", "tiny-qwen35moe"]
NO_DRAFTS = ("--spec-type", "none")
NGRAMS = ("--spec-type", "ngram-simple", "--no-spec-smart", "--spec-draft-n-max", 15)
MTP = ("--spec-type", "draft-mtp", "--no-spec-smart")
FEW_TOKENS = {"logit_bias": [[token, 100] for token in b"abc"]}  # a text that often repeats itself, and often not
SCRIPTED = FEW_TOKENS | {"grammar": 'root ::= "abcabb" [abc]+'}  # follows the prompt "cabcabc", and then does not
GREEDY = [{}, {"repeat_penalty": 1.02}, FEW_TOKENS, {"n_probs": 1}, FEW_TOKENS | {"presence_penalty": 0.3}]
SEEDED = [{}, {"top_k": 3}, FEW_TOKENS, FEW_TOKENS | {"n_probs": 1}, {"n_probs": 1, "top_k": 0, "temperature": 0.2}]
SETTINGS = [{"temperature": 0} | fields for fields in GREEDY] + [{"temperature": 0.8} | fields for fields in SEEDED]
BRIEF = [{"n_probs": 1} | fields for fields in ({"temperature": 0}, SCRIPTED, {"temperature": 3, "top_k": 0})]
SHORT_REPLIES = {"CPU": 32, "reference": 10}


def has_block(model: str) -> bool:
    return any(family in model for family in ("qwen", "glm", "deepseek"))


def file_of(synth, model: str):
    return synth(model, "--type", "Q8_0", *["--mtp"] * has_block(model))


@pytest.fixture(scope="module")
def devices(hearth) -> list[str]:
    return [device["name"] for device in json.loads(hearth("devices", "-o", "json").stdout)]


@pytest.fixture(scope="module")
def drafter(hearth, synth, tmp_path_factory):
    """Flags for a coarser copy of a model, which agrees with it often."""

    @functools.cache
    def make(model: str) -> tuple:
        path = tmp_path_factory.mktemp("drafter") / "draft é.gguf"
        hearth("convert", file_of(synth, model), path, "Q4_0", "-t", 1)
        return ("-md", path)

    return make


@pytest.fixture(scope="module")
def start(hearth_bin, synth):
    return lambda model, *flags: serve(hearth_bin, file_of(synth, model), "-c", 1024, *flags)


def fixed_model(drafter, model: str) -> tuple:
    return (*drafter(model), "--spec-type", "draft-simple", "--no-spec-smart")


def prompt(seed: int, count: int = 0) -> list[int]:
    chance = random.Random(seed)
    return [chance.randrange(2000) for _ in range(count or 5 + 15 * (seed % 5))]


class Replies:
    """What a server has said, to the last digit of each probability, and what it drafted."""

    def __init__(self, server):
        self.server, self.timings = server, []

    def ask(self, tokens: list[int], **fields) -> tuple:
        body = {"prompt": tokens, "n_predict": 50, "seed": 7, "ignore_eos": True, "return_tokens": True}
        reply = self.server.json("/completion", body | fields)
        self.timings.append(reply["timings"])
        return reply["tokens"], reply["content"], reply["stop_type"], reply.get("completion_probabilities")

    def total(self, name: str) -> int:
        return sum(timings[name] for timings in self.timings)

    def assert_some_right_and_some_wrong(self):
        assert 0 < self.total("draft_n_accepted") < self.total("draft_n")


@pytest.fixture(scope="module")
def five_prompts(start):
    @functools.cache
    def run(model: str, device: str, *flags):
        with start(model, "-dev", device, *flags) as server:
            replies = Replies(server)
            length = int(os.environ.get("HEARTH_SOAK_TOKENS", SHORT_REPLIES.get(device, 256)))
            if length < SHORT_REPLIES["CPU"]:  # too short for five prompts to be worth it, or to repeat by chance
                return replies, [replies.ask(list(b"cabcabc"), n_predict=length, **more) for more in BRIEF]
            fields = {"n_predict": length, "cache_prompt": False}
            return replies, [replies.ask(prompt(i), **fields, **more) for i, more in enumerate(SETTINGS)]

    return run


@pytest.mark.parametrize(
    ("model", "kind"),
    [(model, kind) for model in MODELS for kind in ["ngrams", "model", "mtp"][: 2 + has_block(model)]]
    + [("tiny-qwen4exp", "mtp"), pytest.param("tiny-qwen4exp", "ngrams", marks=pytest.mark.slow)]
    + [("tiny-glm5-next", "mtp"), ("tiny-deepseek4", "mtp")],
)
@pytest.mark.parametrize("where", ["host", "gpus"])
def test_each_drafter_leaves_the_text_alone_on_each_device(five_prompts, drafter, devices, model, kind, where):
    """At a fixed length, and then beside n-grams at lengths that the clock decides."""
    fixed = fixed_model(drafter, model) if kind == "model" else MTP if kind == "mtp" else NGRAMS
    chosen = [device for device in devices if (device in SHORT_REPLIES) == (where == "host")]
    if not chosen:
        pytest.skip("needs a GPU")
    for device in chosen:
        plain, expected = five_prompts(model, device, *NO_DRAFTS)
        replies, texts = five_prompts(model, device, *fixed)
        assert texts == expected and plain.total("draft_n") == 0, device
        replies.assert_some_right_and_some_wrong()
        if device != "reference" and kind != "ngrams":
            replies, texts = five_prompts(model, device, *(drafter(model) if kind == "model" else ()))
            assert texts == expected and replies.total("draft_n") > 0, device


def hard_requests(replies: Replies) -> list:
    letters = FEW_TOKENS | {"n_probs": 1}
    return [
        replies.ask(prompt(1, 9), grammar='root ::= ("ab" [0-2] | "abc ")+', ignore_eos=False),
        replies.ask(prompt(2, 9), **letters, stop=["abca", "ccc"]),
        replies.ask(prompt(3, 9), **letters, mirostat=2),
        replies.ask(prompt(4, 9), **letters, dry_multiplier=0.3, xtc_probability=0.3, typical_p=0.9),
        replies.ask(prompt(5, 170), **letters, n_predict=-1),  # until the context is full
        *(replies.ask(prompt(6, 9), temperature=0, n_predict=count) for count in (1, 2, 3, 40)),
    ]


@pytest.mark.parametrize("model", MODELS[:2])
def test_grammars_stops_samplers_and_limits(start, drafter, model):
    with start(model, "-c", 200, *NO_DRAFTS) as server:
        expected = hard_requests(Replies(server))
    for flags in (NGRAMS, (*drafter(model), "--no-spec-smart"), *[MTP] * has_block(model)):
        with start(model, "-c", 200, *flags) as server:
            replies = Replies(server)
            assert hard_requests(replies) == expected
            replies.assert_some_right_and_some_wrong()


@pytest.mark.parametrize("model", MODELS[:3])
def test_going_back_for_banned_strings_and_shifting(start, drafter, model):
    """Both read tokens again, and with -ub 16 that is exact too."""
    shifts = model == "tiny-llama"

    def run(*flags):
        with start(model, "-ub", 16, "-c", 128, *(["--context-shift"] * shifts), *flags) as server:
            replies = Replies(server)
            ask = functools.partial(replies.ask, prompt(1, 9), n_probs=1, n_predict=40)
            free = ask()
            pieces = [server.json("/detokenize", {"tokens": [token]})["content"] for token in free[0]]
            text = next(text for i in range(10, 37) if (text := "".join(pieces[i : i + 3])).isascii())
            texts = [ask(banned_strings=[text]), ask(**FEW_TOKENS, banned_strings=["abca", "bbb"])]
            assert text in free[1] and text not in texts[0][1] and "abca" not in texts[1][1]
            return replies, texts + [ask(n_predict=200, **fields) for fields in ({}, FEW_TOKENS) if shifts]

    expected = run(*NO_DRAFTS)[1]
    for flags in (NGRAMS, fixed_model(drafter, model), *[MTP] * has_block(model)):
        replies, texts = run(*flags)
        assert texts == expected and replies.total("draft_n_accepted") > 0


@pytest.mark.parametrize("model", MODELS[:3])
def test_slots_share_steps_and_pages_and_leave_sound_caches(start, drafter, devices, model):
    """Together the replies outgrow the context. With -ub 16 no row depends on how the steps were shared."""

    def run(device: str, *flags):
        with start(model, "-dev", device, "-ub", 16, "-c", 128, "-np", 3, *flags) as server:
            replies = Replies(server)

            def ask(i: int, more: tuple = (), count: int = 70):
                return replies.ask(
                    [*prompt(i, 10 + i), *more], n_probs=1, n_predict=count, **(FEW_TOKENS if i % 2 else {})
                )

            with ThreadPoolExecutor(4) as pool:
                firsts = list(pool.map(ask, range(4)))
            seconds = [ask(i, (*first[0], 5, 6), 5) for i, first in enumerate(firsts)]
            assert max(timings["prompt_n"] for timings in replies.timings[4:]) <= 3 + 8  # the new ones, and a lag
            return replies, firsts + seconds

    for device in set(devices) - {"reference"}:
        expected = run(device, *NO_DRAFTS)[1]
        for flags in (NGRAMS, (*drafter(model), "--no-spec-smart"), *[MTP] * has_block(model)):
            replies, texts = run(device, *flags)
            assert texts == expected, (device, flags)
            replies.assert_some_right_and_some_wrong()


def test_a_blocks_experts_in_tiers_draft_the_same(start, devices):
    def run(device: str, *flags):
        with start("tiny-qwen35moe", "-dev", device, *MTP, *flags) as server:
            replies = Replies(server)
            text = replies.ask(prompt(1, 9), temperature=2, n_predict=40)
            replies.assert_some_right_and_some_wrong()
            return text, replies.total("draft_n"), server.json("/props")["endpoint_experts"]

    for device in set(devices) - {"reference"}:
        tiers = ("--expert-l2-mib", 6) if device == "CPU" else ("--expert-l1-mib", 4, "--expert-misses", "gpu")
        text, drafted, has_tiers = run(device)
        assert not has_tiers and run(device, *tiers) == (text, drafted, True), device


@pytest.mark.parametrize("model", MODELS[:3])
def test_a_model_that_drafts_for_itself_draws_the_same_noise(start, synth, model):
    itself = ("-md", file_of(synth, model), "--spec-type", "draft-simple", "--no-spec-smart")
    with start(model, "-ub", 16, *itself, "--spec-draft-n-max", 6) as server:
        replies = Replies(server)
        first = replies.ask(prompt(1, 40), temperature=1.5)[0]
        replies.ask(prompt(1, 40) + first + [5], temperature=1.5, seed=8)
        assert replies.total("draft_n_accepted") == replies.total("draft_n") > 75
        assert server.metrics()["spec_decode_num_accepted_tokens_total"] == replies.total("draft_n")
        assert server.json("/slots")[0]["speculative"]


@pytest.mark.parametrize("model", MODELS[1:3])
def test_a_reply_that_ends_inside_a_draft_is_not_read_again(start, model):
    def run(*flags):
        with start(model, "-ub", 16, *flags) as server:
            replies, texts = Replies(server), []
            for copied in (7, 8, 9, 16):
                said = (b"defghijklmnopqrs"[:copied] + b"!").decode()
                chat = [copied, *b"abcdefghijklmnopqrstuvwxyz", *b"ab"]
                letters = [[token, 100] for token in range(33, 123)]
                reply = replies.ask(chat, grammar=f'root ::= "c{said}?"', stop=["!"], logit_bias=letters)
                texts.append(replies.ask([*chat, *b"c", *said.encode(), 5], n_predict=2, n_probs=1))
                assert reply[2] == "word" and replies.timings[-1]["prompt_n"] <= 1 + 8
            return replies, texts

    replies, texts = run(*NGRAMS)
    assert replies.total("draft_n_accepted") >= 7 + 8 + 9 + 15 and texts == run(*NO_DRAFTS)[1]


@pytest.mark.parametrize(
    ("flags", "drafted"),
    [
        ((), 15),
        (("--spec-draft-n-max", 1), 10),
        (("--spec-draft-n-max", 0), 0),
        (("--spec-draft-n-max", 8, "--spec-draft-n-min", 4), 16),
        (("--spec-draft-p-min", 0.99), 0),
        (("-devd", "none", "-ngld", 0), 15),
        (("-devd", "reference", "-ngld", 1), 15),
    ],
)
def test_the_flags_set_the_length(start, synth, flags, drafted):
    itself = ("-md", synth("tiny-llama", "--type", "Q8_0"), "--spec-type", "draft-simple", "--no-spec-smart")
    with start("tiny-llama", "-dev", "CPU", *itself, *flags) as server:
        replies = Replies(server)
        replies.ask(prompt(1, 9), n_predict=23)
        assert replies.total("draft_n") == drafted


def test_estimates_are_kept_where_the_flags_say(start, tmp_path):
    def run(*flags):
        with start("tiny-llama", "--cache-dir", tmp_path / "cache", *flags) as server:
            Replies(server).ask(prompt(1), n_predict=200, top_k=0, temperature=2)

    run("--spec-smart-store", tmp_path / "store é")
    assert (tmp_path / "store é").is_file() and not list(tmp_path.glob("cache/drafts-*"))
    run("--spec-smart-store", tmp_path / "store é")
    run()
    assert len(list(tmp_path.glob("cache/drafts-*"))) == 1


@pytest.mark.bad_input
def test_what_cannot_work_is_refused(hearth, synth, tmp_path):
    model = synth("tiny-llama", "--type", "Q8_0")
    other = tmp_path / "other.gguf"
    other.write_bytes(model.read_bytes().replace(b"\x01\0\0\0\0\0\0\0Z", b"\x01\0\0\0\0\0\0\0\x01", 1))
    for flags, message in [
        (("-md", other), "the draft model: its vocabulary differs"),
        (("-md", tmp_path / "missing.gguf"), "the draft model: "),
        (("-md", model, "-hfd", "a/b"), "give only one"),
        (("-md", model, "-devd", "abacus"), "abacus"),
        (("--spec-type", "draft-simple"), "needs a draft model"),
        (("--spec-type", "ngram-mod,"), "is unknown"),
        (("--spec-draft-n-min", 5, "--spec-draft-n-max", 4), "the shortest draft"),
        (("--spec-smart-store", other), "will not be replaced"),
    ]:
        done = hearth("chat", "-m", model, "-c", 64, "-p", "a", "-n", 1, *flags, check=False)
        assert done.returncode == 1 and message in done.stderr, flags


def test_bench_times_rounds_of_each_width(hearth, synth):
    model = file_of(synth, "tiny-qwen35moe")
    flags = ("bench", "-m", model, "-p", 0, "-n", 6, "-r", 2, "-t", 1, "-d", 60, "-o", "json")
    tests = json.loads(hearth(*flags, "--n-draft", "0,3,7", "-np", "1,2").stdout)
    assert [(t["n_parallel"], t.get("n_draft", 0)) for t in tests] == [(n, k) for n in (1, 2) for k in (0, 3, 7)]
    refused = hearth(*flags, "--n-draft", 15, "-np", 2, check=False)
    assert refused.returncode == 1 and "at most 16 rows, not 32" in refused.stderr
