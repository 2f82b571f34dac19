"""Wrong requests get a 4xx that names the cause, and leave the server as it was."""

import itertools
import json

import pytest
from support.clients import CHAT, END_TOKEN, HELLO, MESSAGES, RESPONSES, ROUTES, WEATHER, all_events, each
from support.damage import ENDLESS_TEMPLATES, with_nan
from support.serving import serve

pytestmark = pytest.mark.bad_input

REQUEST = {"messages": HELLO, "prompt": "hello", "input": "hello", "max_tokens": 1}

# Each field with a right value. Every route shares the code of the first group.
SHARED = each(
    1,
    "max_tokens max_completion_tokens n_predict n n_cmpl n_indent t_max_predict_ms sse_ping_interval seed "
    "temperature dynatemp_range dynatemp_exponent top_k top_p min_p typical_p top_n_sigma xtc_probability "
    "xtc_threshold min_keep repeat_last_n repeat_penalty presence_penalty frequency_penalty dry_multiplier "
    "dry_base dry_allowed_length dry_penalty_last_n adaptive_target mirostat mirostat_tau mirostat_eta n_keep "
    "n_cache_reuse n_discard id_slot logprobs top_logprobs n_probs thinking_budget_tokens "
    "reasoning_budget_tokens",
)
SHARED |= each(
    False, "stream ignore_eos cache_prompt timings_per_token return_progress echo post_sampling_probs grammar_lazy"
)
SHARED |= each("a", "reasoning_budget_message reasoning_budget_start_tag reasoning_budget_end_tag")
SHARED |= {name: ["a"] for name in ("stop", "samplers", "banned_strings", "dry_sequence_breakers", "preserved_tokens")}
SHARED |= {
    "adaptive_decay": 0.5,
    "logit_bias": [[END_TOKEN, 100]],
    "stream_options": {"include_usage": True},
    "reasoning_format": "none",
    "grammar": 'root ::= "a"',
    "json_schema": {"type": "null"},
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "null"}}},
    "modalities": ["text"],
    "lora": [],
}
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
SMALL_TOOL = {"name": "f", "description": "a"}
FIELDS = {
    "/completion": SHARED | {"prompt": ["a", 1], "return_tokens": True, "response_fields": ["content"]},
    "/v1/completions": {"prompt": [{"prompt_string": "a"}], "suffix": "", "best_of": 1},
    CHAT: {
        "messages": [
            {"role": "assistant", "content": "a", "reasoning_content": "b", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a"}]},
        ],
        "tools": [{"type": "function", "function": SMALL_TOOL | {"parameters": {}}}],
        "tool_choice": "none",
        "parallel_tool_calls": True,
        "chat_template_kwargs": {"enable_thinking": True},
        "reasoning_effort": "low",
        "add_generation_prompt": True,
        "continue_final_message": False,
        "extra_params": {},
    },
    RESPONSES: {
        "input": [
            {"type": "reasoning", "summary": [{"text": "a"}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "a"},
            {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        ],
        "instructions": "a",
        "tools": [SMALL_TOOL | {"type": "function", "parameters": {}}],
        "tool_choice": "none",
        "max_output_tokens": 1,
        "store": True,
        "include": ["a"],
        "text": {"format": {"type": "json_schema", "schema": {}}},
        "reasoning": {"effort": "low"},
        "previous_response_id": None,
    },
    MESSAGES: {
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "a"}]},
        ],
        "system": [{"type": "text", "text": "a"}],
        "tools": [SMALL_TOOL | {"input_schema": {}}],
        "tool_choice": {"type": "none", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "stop_sequences": ["a"],
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
    },
    "/infill": {"input_prefix": "a", "input_suffix": "a", "prompt": "a", "input_extra": [{"text": "a"}]},
    "/v1/embeddings": {"input": ["a"], "encoding_format": "float", "embd_normalize": 2, "dimensions": 1},
    "/tokenize": {"content": "a", "add_special": True, "parse_special": True, "with_pieces": True},
    "/detokenize": {"tokens": [1]},
}
BASE = REQUEST | {"input_prefix": "", "input_suffix": "", "content": "a", "logit_bias": [[END_TOKEN, 100]]}
DEEP = json.loads("[" * 200 + "]" * 200)
ODD_VALUES = [None, True, 0, -1, -(2**70), 2**31, 1e308, 1e-320, "", "\0", [], [None], [[-1, -1e300]], {}, DEEP]


def server_for(path: str, request):
    return request.getfixturevalue({"/infill": "coder", "/v1/embeddings": "embedder"}.get(path, "server"))


def variants(value, odd_values):
    """Copies in which one place inside the value has the next few of the odd values."""
    places = enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
    for key, inner in places:
        for other in [*itertools.islice(odd_values, 4), *variants(inner, odd_values)]:
            copy = value.copy()
            copy[key] = other
            yield copy


@pytest.mark.parametrize("path", FIELDS)
def test_a_wrong_type_is_refused_by_name(path, request):
    server = server_for(path, request)
    for name, right in FIELDS[path].items():
        assert server.fetch(path, BASE | {name: right, "some_other_servers_field": 3})[0].status == 200, name
        wrong = [{}] if isinstance(right, int | float) else 1.5
        assert f"'{name}'" in server.json(path, BASE | {name: wrong}, status=400)["error"]["message"]


@pytest.mark.parametrize("path", FIELDS)
def test_any_value_gets_an_answer_or_a_refusal_that_names_it(path, request):
    server = server_for(path, request)
    before = server.fetch("/tokenize", BASE)[1], server.fetch(path, BASE)[0].status
    for name, right in FIELDS[path].items():
        for value in [*ODD_VALUES, *variants(right, itertools.cycle(ODD_VALUES))]:
            response, body = server.fetch(path, BASE | {name: value})
            assert response.status == 200 or (response.status == 400 and name.encode() in body), (name, value, body)
            assert response.status == 400 or body.startswith((b"data: ", b"event: ")) or json.loads(body)
    assert (server.fetch("/tokenize", BASE)[1], server.fetch(path, BASE)[0].status) == before


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        (CHAT, {"functions": [{"name": "f"}]}, "'functions' is not supported"),
        (CHAT, {"modalities": ["audio"]}, "'modalities' is not supported"),
        (CHAT, {"tool_choice": "required"}, "'tools' has no function"),
        (CHAT, {"tools": [WEATHER], "tool_choice": {"function": {"name": "other"}}}, "'tool_choice' names 'other'"),
        (CHAT, {"tools": [WEATHER], "tool_choice": "required", "grammar": 'root ::= "a"'}, "beside a 'grammar'"),
        (CHAT, {"grammar": 'root ::= "a"', "json_schema": {}}, "only one of 'grammar' and 'json_schema'"),
        (CHAT, {"response_format": {"type": "yaml"}}, "'response_format'"),
        (CHAT, {"continue_final_message": True}, "'continue_final_message'"),
        (CHAT, {"lora": [{"id": 0, "scale": 1}]}, "'lora'[0]"),
        (CHAT, {"id_slot": 4}, "'id_slot' must be a whole number from -1 to 3"),
        ("/completion", {"grammar": "root ::= other"}, "grammar"),
        ("/completion", {"grammar": 'root ::= "a"', "grammar_lazy": True}, "'grammar_triggers'"),
        (
            "/completion",
            {"json_schema": {}, "grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": "a+"}]},
            "not a pattern",
        ),
        ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["AA"]}}, "'multimodal_data'"),
        ("/completion", {"prompt": ["a"] * 20, "n": 20}, "up to 256"),
        ("/v1/completions", {"echo": True, "logprobs": 1}, "'echo' is not supported with 'logprobs'"),
        ("/v1/completions", {"best_of": 2}, "'best_of'"),
        ("/v1/completions", {"suffix": "a"}, "'suffix'"),
        ("/infill", {"input_prefix": "", "input_suffix": ""}, "infill"),
        ("/embeddings", {}, "--embeddings"),
        (RESPONSES, {"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "'input_file'"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "'previous_response_id': 'resp_1' was not stored"),
        (RESPONSES, {"background": True}, "'background' is not supported"),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "'document' is not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_named(server, path, fields, cause):
    assert cause in server.json(path, REQUEST | fields, status=400)["error"]["message"]


@pytest.mark.parametrize("path", ROUTES)
def test_a_grammar_with_no_token_left_is_the_request_s_fault(server, path):
    request = REQUEST | {"grammar": 'root ::= "A"', "logit_bias": [[65, False]]}
    assert "grammar" in server.json(path, request, status=400)["error"]["message"]
    (failure,) = [event for event in all_events(server, path, request) if "error" in event]
    assert (failure["error"]["code"], failure["error"]["type"]) == (400, "invalid_request_error")
    assert server.json(path, REQUEST)["timings"]["predicted_n"] == 1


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
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "'input_audio' is not"),
        ("/completion", {}, "'prompt' is required"),
        ("/completion", {"prompt": ""}, "'prompt' is empty"),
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


def test_a_body_that_would_swell_in_memory_is_refused(server):
    assert "more than 2097152 values" in server.refusal("/completion", {"prompt": "a", "unknown": [None] * (1 << 21)})
    assert "'logit_bias'" in server.refusal("/completion", {"prompt": "a", "logit_bias": [["a" * 1025, 1]]})


def test_a_stored_conversation_that_outgrows_the_limit_on_values_says_so(server):
    body = {"input": [{"role": "user", "content": "a", "unknown": [None] * (1 << 20)}], "max_output_tokens": 1}
    for _ in range(2):
        body["previous_response_id"] = server.json(RESPONSES, body)["id"]
    message = server.refusal(RESPONSES, body | {"input": "a"})
    assert message.startswith("'previous_response_id'") and "more than 2097152 values" in message


def test_reasoning_that_the_template_drops_does_not_make_a_prompt_too_long(start):
    template = "{% for message in messages %}{{ message.content.split('</think>')[-1] }}{% endfor %}"
    reply = {"role": "assistant", "content": "<think>" + "A" * (2 << 20) + "</think>yes"}
    with start("-c", 1024, "--chat-template", template) as server:
        assert server.json(CHAT, REQUEST | {"messages": [*REQUEST["messages"], reply, *REQUEST["messages"]]})["choices"]


def test_nan_weights_fail_the_request_and_not_the_server(hearth_bin, synth, tmp_path):
    with serve(hearth_bin, with_nan(synth("tiny-llama"), tmp_path, "output_norm.weight")) as server:
        assert "NaN" in server.refusal(CHAT, REQUEST, status=500)
        assert "NaN" in server.refusal(CHAT, REQUEST | {"json_schema": {}}, status=500)
        assert "NaN" in server.stream(CHAT, REQUEST)[-1]["error"]["message"]
        assert server.json("/health")


@pytest.mark.parametrize("kind", ENDLESS_TEMPLATES)
def test_an_endless_template_fails_the_request_and_not_the_server(start, kind):
    with start("--chat-template", ENDLESS_TEMPLATES[kind]) as server:
        assert "template" in server.refusal(CHAT, REQUEST)
        assert server.json("/completion", REQUEST)["tokens_predicted"] == 1
