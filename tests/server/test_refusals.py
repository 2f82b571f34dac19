"""Wrong requests get a 4xx that names the cause, and leave the server as it was."""

import contextlib
import json
import random

import pytest
from support.damage import ENDLESS_TEMPLATES, with_nan
from support.serving import serve

pytestmark = pytest.mark.bad_input

CHAT = "/v1/chat/completions"
REQUEST = {"messages": [{"role": "user", "content": "hello"}], "prompt": "hello", "max_tokens": 1}
LIMIT = 64 << 20

SHARED_FIELDS = (
    "max_tokens max_completion_tokens n_predict sse_ping_interval temperature top_k top_p min_p typical_p seed stream "
    "repeat_last_n repeat_penalty presence_penalty frequency_penalty stop logit_bias samplers ignore_eos cache_prompt "
    "timings_per_token"
)
FIELDS = {
    CHAT: SHARED_FIELDS + " messages tools tool_choice stream_options chat_template_kwargs add_generation_prompt",
    "/completion": SHARED_FIELDS + " prompt return_tokens",
    "/tokenize": "content add_special parse_special with_pieces",
    "/detokenize": "tokens",
}
NEUTRAL_AND_NOT = {
    "n": (1, 2),
    "grammar": ("", 'root ::= "A"'),
    "json_schema": (None, {}),
    "response_format": ({"type": "text"}, {"type": "json_object"}),
    "tools": ([], [{"type": "function", "function": {"name": "f"}}]),
    "tool_choice": ("auto", "required"),
    "dry_multiplier": (0, 0.8),
    "xtc_probability": (0.0, 0.5),
    "top_n_sigma": (-1, 1),
    "dynatemp_range": (0, 0.5),
    "mirostat": (0, 2),
    "adaptive_target": (-0.01, 0.5),
    "banned_strings": ([], ["a"]),
    "logprobs": (False, True),
    "n_probs": (0, 10),
    "lora": ([], [{"id": 0, "scale": 1}]),
}


@pytest.mark.parametrize("name", NEUTRAL_AND_NOT)
def test_an_unsupported_field_is_refused_unless_it_is_neutral(server, name):
    neutral, active = NEUTRAL_AND_NOT[name]
    assert server.json(CHAT, REQUEST | {name: neutral, "some_other_servers_field": 3})["choices"]
    assert f"'{name}' is not supported" in server.refusal(CHAT, REQUEST | {name: active})


@pytest.mark.parametrize("path", FIELDS)
def test_a_wrong_type_is_refused_by_name(server, path):
    for name in FIELDS[path].split():
        wrong = 1.5 if name in ("logit_bias", "stream_options", "chat_template_kwargs") else {"a": 1}
        assert f"'{name}'" in server.refusal(path, REQUEST | {"content": "a", name: wrong})


@pytest.mark.parametrize("path", FIELDS)
def test_any_value_gets_an_answer_or_a_refusal_that_names_it(server, path):
    deep = json.loads("[" * 200 + "]" * 200)
    values = [None, True, 0, -1, -(2**70), 2**31, 2**70, 1e308, 1e-320, "", "\0", [], [None], [[-1, -1e300]], {}, deep]
    base = REQUEST | {"content": "a", "tokens": [1], "logit_bias": [[2047, 100]]}  # the reply ends at once
    chosen = random.Random(1)
    for name in FIELDS[path].split():
        for value in chosen.sample(values, 8):
            response, body = server.fetch(path, base | {name: value})
            assert response.status == 200 or (response.status == 400 and name.encode() in body), (name, value, body)


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (CHAT, b"", "empty"),
        (CHAT, b"[1]", "must be a JSON object"),
        (CHAT, b'{"messages": ', "request body"),
        (CHAT, b'{"a":' + b"[" * 100000, "256"),
        (CHAT, {"messages": []}, "'messages'"),
        (CHAT, {"messages": [{"content": "a"}]}, "'messages'[0]: a message must be an object with a string 'role'"),
        (CHAT, {"messages": [{"role": "user", "content": 3}]}, "'content'"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "'image_url' is not supported"),
        ("/completion", {}, "'prompt' is required"),
        ("/completion", {"prompt": ""}, "'prompt' is empty"),
        ("/completion", {"prompt": ["a", "b"]}, "several prompts"),
        ("/completion", {"prompt": [2048]}, "outside the vocabulary"),
        ("/completion", {"prompt": "a", "top_p": 2}, "'top_p' must be a number from 0 to 1"),
        ("/completion", {"prompt": "a", "stop": ["a"] * 1025}, "1024"),
        ("/detokenize", {"tokens": [-1]}, "outside the vocabulary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request(server, path, body, cause):
    assert cause in server.refusal(path, body)


def test_text_that_real_clients_send_is_mended(server):
    for body in (b'{"content": "\\ud83d"}', b'{"content": "\xff"}', b'\xef\xbb\xbf{"content": "\\ufffd"}\r\n'):
        assert server.json("/tokenize", body)["tokens"] == list("\ufffd".encode())


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_is_refused_in_the_words_that_agents_know(server, stream):
    assert server.json("/completion", {"prompt": [65] * 1500, "stream": stream}, status=400)["error"] == {
        "code": 400,
        "message": "prompt (1500 tokens) exceeds the available context size (1024 tokens)",
        "type": "exceed_context_size_error",
        "n_prompt_tokens": 1500,
        "n_ctx": 1024,
    }


def test_a_huge_prompt_is_refused_without_counting_all_of_it(server):
    text = "A" * (2 << 20)
    in_parts = [{"role": "user", "content": [{"type": "text", "text": text}]}]
    in_reply = [*REQUEST["messages"], {"role": "assistant", "content": "<think></think>" + text}]
    for body in ({"prompt": text}, {"prompt": [65] * (1 << 19)}, {"messages": in_parts}, {"messages": in_reply}):
        error = server.json("/completion" if "prompt" in body else CHAT, body, status=400)["error"]
        assert error["message"].endswith("context size (1024 tokens); the rest of it was not counted")
        assert 1024 < error["n_prompt_tokens"] < len(text)


def test_reasoning_that_the_template_drops_does_not_make_a_prompt_too_long(start):
    template = "{% for message in messages %}{{ message.content.split('</think>')[-1] }}{% endfor %}"
    reply = {"role": "assistant", "content": "<think>" + "A" * (2 << 20) + "</think>yes"}
    with start("-c", 1024, "--chat-template", template) as server:
        assert server.json(CHAT, REQUEST | {"messages": [*REQUEST["messages"], reply, *REQUEST["messages"]]})["choices"]


def test_a_body_over_the_limit_is_refused(server):
    with contextlib.closing(server.send(CHAT, b"", {"Content-Length": str(LIMIT + 1)})) as connection:
        response = connection.getresponse()
        assert response.status == 413 and b"64 MiB" in response.read()
    of_unknown_length = (b" " * (1 << 20) for _ in range(65))
    assert "64 MiB" in server.refusal(CHAT, of_unknown_length, status=413)
    assert server.json("/health")


def test_nan_weights_fail_the_request_and_not_the_server(hearth_bin, synth, tmp_path):
    with serve(hearth_bin, with_nan(synth("tiny-llama"), tmp_path, "output_norm.weight")) as server:
        assert "NaN" in server.refusal(CHAT, REQUEST, status=500)
        assert "NaN" in server.stream(CHAT, REQUEST)[-1]["error"]["message"]
        assert server.json("/health")


@pytest.mark.parametrize("kind", ENDLESS_TEMPLATES)
def test_an_endless_template_fails_the_request_and_not_the_server(start, kind):
    with start("--chat-template", ENDLESS_TEMPLATES[kind]) as server:
        assert "template" in server.refusal(CHAT, REQUEST)
        assert server.json("/completion", REQUEST)["tokens_predicted"] == 1
