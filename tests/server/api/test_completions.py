"""The routes that take a bare prompt, and the fields that every generating route shares."""

import concurrent.futures
import json
import math
import re

import pytest
from support.clients import CHAT, END_TOKEN, GREEDY, HELLO, openai_client, say
from support.serving import force


def test_completion_streams_each_token(server):
    *parts, last = server.stream("/completion", {"prompt": "x", "timings_per_token": True} | force(65, 66))
    assert [(p["content"], p["tokens"], p["stop"]) for p in parts] == [("A", [65], False), ("B", [66], False)]
    assert all("timings" in part for part in parts)
    assert (last["content"], last["stop"], last["stop_type"], last["tokens_predicted"]) == ("", True, "limit", 2)


@pytest.mark.parametrize(
    ("fields", "content", "stop_type", "word"),
    [
        (force(65, 66, END_TOKEN, 67), "AB", "eos", ""),
        (force(65, 66, 67, 68) | {"stop": ["", "BC"]}, "A", "word", "BC"),
        (force(65, 66, 67) | {"stop": "CD"}, "ABC", "limit", ""),
        (force(65, 66, 67) | {"n_predict": 1}, "A", "limit", ""),
        (force(65) | {"n_predict": 0}, "", "limit", ""),
        (force(END_TOKEN, 65) | {"ignore_eos": True, "max_tokens": 1}, "A", "limit", ""),
        (force(0, 34, 10), '\0"\n', "limit", ""),
        (force(65, 255, 66), "A\ufffdB", "limit", ""),
        (force(65, 228), "A\ufffd", "limit", ""),
        (force(*"€".encode()), "€", "limit", ""),
    ],
)
def test_how_a_reply_ends(server, fields, content, stop_type, word):
    whole = server.json("/completion", {"prompt": "x"} | fields)
    parts = server.stream("/completion", {"prompt": "x"} | fields)
    assert whole["content"] == "".join(part["content"] for part in parts) == content
    assert (whole["stop_type"], whole["stopping_word"]) == (parts[-1]["stop_type"], parts[-1]["stopping_word"])
    assert (whole["stop_type"], whole["stopping_word"]) == (stop_type, word)
    chat = {"messages": HELLO, "repeat_last_n": len(fields["logit_bias"]) - 1} | fields
    if "\n" not in content:  # the chat prompt ends in one, which the penalty would hit
        assert server.json(CHAT, chat)["choices"][0]["message"]["content"] == content
        assert "".join(c["choices"][0]["delta"].get("content", "") for c in server.stream(CHAT, chat)[:-1]) == content


@pytest.mark.parametrize(
    "bias", [{"66": 100}, [["B", 100]], {"B": 100}, [[65, 200], [65, False], [66, 100], [999999, 500]]]
)
def test_forms_of_logit_bias(server, bias):
    assert server.json("/completion", GREEDY | {"prompt": "x", "logit_bias": bias})["content"] == "B" * 12


def test_a_seed_repeats_a_reply(server):
    def reply(seed):
        fields = {"prompt": "x", "temperature": 5, "seed": seed, "return_tokens": True}
        return server.json("/completion", GREEDY | fields)

    first = reply(-1)
    seed = first["generation_settings"]["seed"]
    assert len(first["tokens"]) == 12
    assert first["tokens"] == reply(seed)["tokens"] == reply(seed + 2**32)["tokens"] != reply(seed ^ 1)["tokens"]


def test_a_reply_that_fills_the_context_is_marked(server):
    reply = server.json("/completion", {"prompt": [65] * 1020, "ignore_eos": True})
    assert (reply["truncated"], reply["stop_type"]) == (True, "limit")


def test_clients_at_once_each_get_their_own_reply(server):
    def reply(byte):
        return server.json("/completion", GREEDY | {"prompt": "x", "logit_bias": [[byte, 100]]})["content"]

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert list(pool.map(reply, range(65, 89))) == [chr(byte) * 12 for byte in range(65, 89)]


def test_tokenize_and_back(server):
    text = "é\0 hello<|im_end|>"
    tokens = server.json("/tokenize", {"content": text, "model": "undefined"})["tokens"]
    assert tokens[:3] == [0xC3, 0xA9, 0] and tokens[-1] == END_TOKEN
    assert server.json("/detokenize", {"tokens": tokens}) == {"content": text}
    assert END_TOKEN not in server.json("/tokenize", {"content": text, "parse_special": False})["tokens"]
    pieces = server.json("/tokenize", {"content": "Aé", "with_pieces": True})["tokens"]
    assert pieces == [{"id": 65, "piece": "A"}, {"id": 0xC3, "piece": [0xC3]}, {"id": 0xA9, "piece": [0xA9]}]
    assert server.json("/tokenize", {"content": ""}) == {"tokens": []}
    assert server.json("/completion", {"prompt": [65, "B", 67], "n_predict": 0})["prompt"] == "ABC"


def test_a_prompt_starts_with_one_begin_token(start):
    with start("--override-kv", "tokenizer.ggml.add_bos_token=bool:true") as server:
        for prompt, expected in [("A", "<|endoftext|>A"), ("<|endoftext|>A", "<|endoftext|>A"), ([65], "A")]:
            assert server.json("/completion", {"prompt": prompt, "n_predict": 0})["prompt"] == expected


def complete(server, **fields):
    return server.json("/completion", GREEDY | {"prompt": "x"} | fields)


def test_samplers_run_in_the_order_given(server):
    def reply(samplers):
        return complete(server, temperature=500, seed=1, top_k=0, min_p=0.9, samplers=samplers)["content"]

    assert reply(["min_p", "tfs_z", "temperature"]) == reply("mt") != reply(["temperature", "min_p"]) == reply("tm")


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 2},
        {"top_p": 0.1},
        {"min_p": 0.9},
        {"typical_p": 0.1},
        {"top_n_sigma": 0.5},
        {"xtc_probability": 1, "xtc_threshold": 0.001},
        {"dynatemp_range": 4, "dynatemp_exponent": 50},
        {"mirostat": 2, "mirostat_tau": 1, "mirostat_eta": 0.5},
        {"adaptive_target": 0.9, "adaptive_decay": 0.5, "samplers": ["temperature", "adaptive_p"]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_each_sampler_s_fields_reach_it(server, fields):
    plain = {"temperature": 5, "seed": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    reply = complete(server, **plain | fields)
    assert reply["content"] != complete(server, **plain)["content"]
    assert {name: reply["generation_settings"][name] for name in fields} == fields


def test_repeats_and_phrases_can_be_banned(server):
    biased = {"logit_bias": [[65, 200], [66, 100]], "max_tokens": 4}
    assert complete(server, **biased)["content"] == "AAAA"
    assert complete(server, **biased, banned_strings=["aa"])["content"] == "BBBA"
    assert complete(server, **biased, dry_multiplier=1000, dry_allowed_length=2)["content"] == "AAAB"
    assert complete(server, **biased, dry_multiplier=1000, dry_sequence_breakers=["A"])["content"] == "AAAA"


def test_several_prompts_with_several_replies_each(server):
    request = GREEDY | {"prompt": ["a", [66, "C"], {"prompt_string": "D"}], "n": 3, "temperature": 5, "seed": 7}
    whole = server.json("/completion", request)
    assert [(reply["index"], reply["prompt"]) for reply in whole] == list(enumerate(["a"] * 3 + ["BC"] * 3 + ["D"] * 3))
    assert [reply["generation_settings"]["seed"] for reply in whole] == [7, 8, 9] * 3
    assert whole[5]["content"] == complete(server, prompt="BC", temperature=5, seed=9)["content"] != whole[4]["content"]
    parts = server.stream("/completion", request)
    assert ["".join(p["content"] for p in parts if p["index"] == i) for i in range(9)] == [r["content"] for r in whole]
    assert sorted(part["index"] for part in parts if part["stop"]) == list(range(9))


def test_probabilities(server):
    whole = complete(server, n_probs=3, return_tokens=True)
    chances = whole["completion_probabilities"]
    assert [chance["id"] for chance in chances] == whole["tokens"]
    for chance in chances:
        top = chance["top_logprobs"]
        assert len(top) == 3 and top[0]["logprob"] >= top[1]["logprob"] >= top[2]["logprob"]
        assert top[0] | {"top_logprobs": top} == chance and chance["logprob"] <= 0
        assert bytes(chance["bytes"]).decode(errors="replace") == chance["token"]
    *parts, last = server.stream("/completion", GREEDY | {"prompt": "x", "n_probs": 3})
    assert [chance for part in parts for chance in part.get("completion_probabilities", [])] == chances
    assert "completion_probabilities" not in last

    sampled = complete(server, n_probs=5, post_sampling_probs=True, top_k=2, min_p=0, top_p=1, temperature=1)
    for chance in sampled["completion_probabilities"]:
        assert len(chance["top_probs"]) == 2 and math.isclose(
            sum(t["prob"] for t in chance["top_probs"]), 1, abs_tol=1e-5
        )


def test_probabilities_of_a_reply_that_stops_at_once_and_of_banned_tokens(server):
    bans = [[token, False] for token in range(2048) if token != 65]
    for sampled in (False, True):
        reply = complete(server, logit_bias=bans, stop="A", n_probs=1000, post_sampling_probs=sampled)
        (chance,) = reply["completion_probabilities"]
        assert (reply["content"], chance["id"]) == ("", 65)
        assert len(chance["top_probs"]) == 1 if sampled else len(chance["top_logprobs"]) == 1000


def test_progress_and_where_the_prompt_was_new(start):
    with start("-c", 1024, "-ub", 64) as server:
        parts = server.stream("/completion", {"prompt": [65] * 300, "n_predict": 1, "return_progress": True})
        progress = [part["prompt_progress"] for part in parts if "prompt_progress" in part]
        done = [step["processed"] for step in progress]
        assert done and done == sorted(done) and done[-1] <= 300
        assert all((step["total"], step["cache"]) == (300, 0) for step in progress)
        timings = server.json("/completion", {"prompt": [65] * 200 + [66] * 50, "n_predict": 1})["timings"]
        assert (timings["known_n"], timings["cache_n"] + timings["prompt_n"]) == (200, 250)
        assert re.search(rf"200 tokens known, {timings['cache_n']} cached, {timings['prompt_n']} read", server.log())
        assert "AAA" not in server.log()


def test_response_fields(server):
    reply = complete(server, response_fields=["stop", "generation_settings/n_predict", "no/such"])
    assert reply == {"stop": True, "generation_settings/n_predict": 12}


def test_a_request_runs_on_the_slot_that_it_names(server):
    assert [complete(server, id_slot=slot)["id_slot"] for slot in (2, 0, 3)] == [2, 0, 3]
    assert [reply["id_slot"] for reply in complete(server, id_slot=1, n=2)] == [1, 1]


def test_shifting_and_reuse(start):
    with start("-c", 256, "-np", 1, "--context-shift") as server:
        first, last = list(range(10, 40)), list(range(100, 200))
        for least, cached in [(0, 30), (16, 130)]:
            complete(server, prompt=[least, *first[1:], *range(50, 60), *last], max_tokens=1)
            gapped = [least, *first[1:], *last, 1]
            reply = complete(server, prompt=gapped, max_tokens=1, cache_prompt=True, n_cache_reuse=least)
            assert reply["timings"]["cache_n"] == cached
        long, keeping = (complete(server, prompt=last, max_tokens=300, n_keep=keep) for keep in (0, -1))
        assert (long["tokens_predicted"], long["truncated"]) == (300, True)
        assert long["content"] != keeping["content"]
        assert "'n_discard'" in server.refusal("/completion", {"prompt": "x", "n_discard": 1})


def test_grammars_and_schemas(server):
    free = {"ignore_eos": False, "max_tokens": 40}
    assert complete(server, **free, grammar=say("yes"))["content"] == "yes"
    assert json.loads(complete(server, **free, json_schema={"enum": [[1]]})["content"]) == [1]
    lazy = force(65, 66, END_TOKEN) | free | {"grammar": say("B!?"), "grammar_lazy": True}
    for trigger in ("B", {"type": 1, "value": "B"}):
        assert complete(server, **lazy, grammar_triggers=[trigger])["content"] == "AB!?"
    assert complete(server, **lazy, grammar_triggers=["C"])["content"] == "AB"
    assert complete(server, **force(2046, 65))["content"] == "A"
    assert complete(server, **force(2046, 65), preserved_tokens=["<|im_start|>"])["content"] == "<|im_start|>A"


def test_a_reasoning_budget_with_the_request_s_own_tags(server):
    tags = {"reasoning_budget_start_tag": "A", "reasoning_budget_end_tag": "]", "reasoning_budget_message": "!"}
    reply = complete(server, **force(65, 66, 67, 68, 69, 70), **tags, reasoning_budget_tokens=2)
    assert reply["content"] == "ABC!]D"


def test_code_completion_ends_at_a_line(coder):
    gap = {"input_prefix": "A", "input_suffix": "B", "input_extra": [{"filename": "a.c", "text": "EXTRA"}]}
    code = gap | {"grammar": say("1\n  2\n\t 3\n 4\n  5"), "max_tokens": 40}
    reply = coder.json("/infill", code | {"n_indent": 2})
    assert (reply["content"], reply["stop_type"], reply["has_new_line"]) == ("1\n  2\n\t 3\n ", "limit", True)
    assert reply["prompt"].endswith("EXTRA<|endoftext|>A<|im_start|>B\1")
    assert "".join(part["content"] for part in coder.stream("/infill", code | {"n_indent": 2})) == reply["content"]
    slow = gap | {"grammar": 'root ::= "A"{200} "\\nB"', "max_tokens": 300}
    assert coder.json("/infill", slow | {"t_max_predict_ms": 1})["content"] == "A" * 200 + "\n"
    assert coder.json("/infill", code | {"t_max_predict_ms": 10**6})["stop_type"] == "eos"
    by_openai = coder.json("/v1/completions", GREEDY | {"prompt": "A", "suffix": "B"})["choices"][0]["text"]
    assert by_openai == coder.json("/infill", GREEDY | gap | {"input_extra": []})["content"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_openai_client_completes_text(server):
    request = {"model": "any", "prompt": ["X", "Y"], "n": 2, "echo": True, "extra_body": {"grammar": say("é!")}}
    with openai_client(server) as client:
        whole = client.completions.create(**request)
        *chunks, usage = client.completions.create(**request, stream=True, stream_options={"include_usage": True})
        scored = client.completions.create(model="any", prompt="X", logprobs=2, extra_body=force(65, 66)).choices[0]
    texts = ["Xé!", "Xé!", "Yé!", "Yé!"]
    assert [(choice.text, choice.finish_reason) for choice in whole.choices] == [(text, "stop") for text in texts]
    assert ["".join(c.choices[0].text for c in chunks if c.choices[0].index == i) for i in range(4)] == texts
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (2, 16) and usage.usage.total_tokens == 18
    assert (scored.logprobs.tokens, scored.logprobs.text_offset, scored.finish_reason) == (["A", "B"], [0, 1], "length")
    assert scored.logprobs.token_logprobs == [chance["logprob"] for chance in scored.logprobs.content]
    assert len(scored.logprobs.top_logprobs) == 2
    assert server.stream("/v1/completions", {"prompt": "X", "max_tokens": 1})[-2]["usage"]["total_tokens"] == 2
