"""What front ends and coding agents send, and what has broken other servers for them."""

import contextlib
import json

import pytest
from support.clients import CHAT, HELLO, MESSAGES, RESPONSES, ROUTES, all_events, each, say, text_of, texts_in
from support.serving import wait_until

ANY_ROUTE = {"prompt": "hello", "messages": HELLO, "input": "hello"}
LARGEST = 2**53 - 1


def tool(name: str, **properties) -> dict:
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties}
    parameters = schema | {"required": list(properties)[:1], "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": "Does its job.", "parameters": parameters}}


def parts(text: str) -> list:
    return [{"type": "text", "text": text}]


def tool_turn(arguments: str, content) -> list:
    call = {"id": "c7", "type": "function", "function": {"name": "open", "arguments": arguments}}
    return [
        {"role": "system", "content": "Fix the build."},
        {"role": "user", "content": content("Why does make fail?")},
        {"role": "assistant", "content": "", "reasoning_content": "Look first.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c7", "content": content("all: nothing")},
    ]


STORY_STOPS = ["\nPilot:", "\n<|im_end|>", "\n<|im_start|>user"]
ROLEPLAY = (
    each(8, "max_new_tokens max_tokens n_predict num_predict")
    | each(1, "temperature typical_p typical smoothing_curve tfs guidance_scale rep_pen_slope n")
    | each(1.05, "repetition_penalty rep_pen repeat_penalty")
    | each(
        0,
        "frequency_penalty presence_penalty top_k skew min_tokens smoothing_factor dry_multiplier "
        "dry_penalty_last_n max_tokens_second top_a mirostat_mode xtc_probability nsigma top_n_sigma min_keep "
        "rep_pen_range repetition_penalty_range repeat_last_n mirostat",
    )
    | each(True, "add_bos_token skip_special_tokens include_reasoning cache_prompt")
    | each("", "custom_token_bans negative_prompt grammar api_server")
    | {"top_p": 0.9, "min_p": 0.02, "dry_allowed_length": 2, "dry_base": 1.75, "dry_sequence_breakers": ["\n", "*"]}
    | {"mirostat_tau": 5, "mirostat_eta": 0.1, "xtc_threshold": 0.1, "adaptive_target": -0.01, "adaptive_decay": 0.9}
    | {"truncation_length": 4096, "num_ctx": 4096, "ban_eos_token": False, "ignore_eos": False, "api_type": "llamacpp"}
    | {"stop": STORY_STOPS, "stopping_strings": STORY_STOPS, "banned_strings": [], "logit_bias": []}
    | {
        "samplers": [
            "penalties",
            "dry",
            "top_n_sigma",
            "top_k",
            "typ_p",
            "tfs_z",
            "typical_p",
            "xtc",
            "top_p",
            "adaptive_p",
            "min_p",
            "temperature",
        ]
    }
    | {"prompt": "<|im_start|>user\nWhere is the ferry?<|im_end|>\n<|im_start|>assistant\n"}
)
SWIPES = {"n": 2, "stream": True, "logprobs": 10, "n_probs": 10, "banned_strings": ["a shiver"]}
AGENT = {"model": "m", "max_tokens": 8, "stream": True, "stream_options": {"include_usage": True}}
AGENT_TOOLS = [
    tool(
        "open",
        path={"type": "string", "minLength": 1},
        line={"type": "integer", "minimum": -LARGEST, "maximum": LARGEST},
    ),
    tool("wait", ms={"type": "integer", "exclusiveMinimum": 0, "default": 5}, unit={"enum": ["s", "ms"]}),
    tool("plan", steps={"type": "array", "items": {"type": "object", "properties": {"done": {"type": "boolean"}}}}),
]
STORY = [{"role": "system", "content": text} for text in ("Play the ferryman.", "He is tired.", "[Dusk.]")]
STORY += [{"role": "assistant", "content": "*nods*"}, *HELLO]
VERDICT = {"name": "verdict", "strict": True, "schema": tool("a", ok={"enum": ["yes", "no"]})["function"]["parameters"]}
REQUESTS = {
    "roleplay text": ("/completion", ROLEPLAY),
    "roleplay swipes": ("/completion", ROLEPLAY | SWIPES | {"logit_bias": [[300, False], [10**6, False]]}),
    "roleplay chat": (
        CHAT,
        {"messages": STORY, "model": "m", "temperature": 1, "top_p": 1, "max_tokens": 8, "stream": True}
        | {"presence_penalty": 0, "frequency_penalty": 0},
    ),
    "agent title": (CHAT, AGENT | {"messages": [STORY[0], *HELLO, *HELLO]}),
    "agent turn": (CHAT, AGENT | {"messages": tool_turn("{}", str), "tools": AGENT_TOOLS, "tool_choice": "auto"}),
    "agent turn in parts": (CHAT, AGENT | {"messages": tool_turn('{"path":"Makefile"}', parts), "tools": AGENT_TOOLS}),
    "schema": (
        CHAT,
        {"model": "m", "messages": [{"role": "developer", "content": "Judge."}, *HELLO], "max_completion_tokens": 8}
        | {"response_format": {"type": "json_schema", "json_schema": VERDICT}},
    ),
    "responses": (
        RESPONSES,
        {"model": "m", "instructions": "Rhyme.", "input": "a", "max_output_tokens": 8, "stream": True},
    ),
    "messages": (
        MESSAGES,
        {"model": "m", "messages": HELLO, "max_tokens": 8, "temperature": 0, "stream": True}
        | {"system": [parts("Fix the build.")[0] | {"cache_control": {"type": "ephemeral"}}]}
        | {"tools": [{"name": "open", "description": "Opens.", "input_schema": VERDICT["schema"]}]},
    ),
    "null ids": (
        CHAT,
        {"max_tokens": 8, "stop": None, "tools": None}
        | {
            "messages": [
                *HELLO,
                {"role": "assistant", "content": None, "tool_calls": [{"id": None, "function": {"name": "f"}}]},
                {"role": "tool", "tool_call_id": None, "content": None},
            ]
        },
    ),
    "an empty last reply": (CHAT, {"max_tokens": 8, "messages": [*HELLO, {"role": "assistant", "content": ""}]}),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_client_s_request_is_answered(thinker, name):
    path, request = REQUESTS[name]
    values = all_events(thinker, path, request) if request.get("stream") else [thinker.json(path, request)]
    assert not any(value.get("error") for value in values)
    timings = [value.get("response", value).get("timings") for value in values]
    assert 1 <= [one for one in timings if one][-1]["predicted_n"] <= 8


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ROUTES)
def test_a_bad_byte_from_the_model_loses_nothing_else(server, path, stream):
    request = ANY_ROUTE | {"temperature": 0, "max_tokens": 4, "stream": stream}
    for byte in (255, 228):
        assert text_of(server, path, request | {"logit_bias": [[byte, 100]]}) == "\ufffd" * 4


@pytest.mark.parametrize("path", ROUTES)
def test_a_character_of_several_tokens_arrives_whole(server, path):
    events = all_events(server, path, ANY_ROUTE | {"grammar": say("A😀B")})
    assert [text for event in events for text in texts_in(path, event) if text] == ["A", "😀", "B"]


@pytest.mark.parametrize("path", ROUTES)
def test_text_cut_inside_an_emoji_is_taken(server, path):
    request = json.loads(json.dumps(ANY_ROUTE).replace("hello", r"cut \ud83d"))
    assert text_of(server, path, request | {"grammar": say("A")}) == "A"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "\\S"},
        {"type": "string", "pattern": "^(?!\\.)\\w+$"},
        {"type": "string", "maxLength": 2000},
        {"type": "string", "maxLength": 65536},
        {"type": "object", "properties": {}},
        {"description": "Has no type."},
        {"type": "string", "pattern": "^hello\\!$"},
    ],
    ids=str,
)
def test_an_ordinary_tool_schema_is_never_refused(server, schema):
    tools = [tool("f", top=schema, deep={"type": "array", "items": {"type": "object", "properties": {"a": schema}}})]
    for choice in ("auto", "required"):
        assert server.json(CHAT, {"messages": HELLO, "tools": tools, "tool_choice": choice, "max_tokens": 2})["choices"]


def test_nulls_in_tools_and_calls_are_taken_as_absent(thinker):
    tools = [{"type": "function", "function": {"name": "f", "description": None, "parameters": None}}]
    call = {"id": None, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    messages = [*HELLO, asked, {"role": "tool", "tool_call_id": None, "content": "done"}]
    assert text_of(thinker, CHAT, {"messages": messages, "tools": tools, "grammar": say("A")}) == "A"


def test_a_schema_from_a_flag_holds_in_a_chat(start):
    with start("-c", 256, "--json-schema", json.dumps({"type": "string", "pattern": "^ok\\!$"})) as server:
        assert json.loads(text_of(server, CHAT, {"messages": HELLO, "max_tokens": 60})) == "ok!"


def test_sixty_tools_in_a_hundred_kilobytes(start):
    properties = {f"p{i}": {"type": "string", "maxLength": 2000, "description": "Says why. " * 10} for i in range(11)}
    request = {"messages": HELLO, "tools": [tool(f"tool{i}", **properties) for i in range(60)], "max_tokens": 30}
    assert len(json.dumps(request)) > 100_000
    names_only = "<tool_call>{% for t in tools %}{{ t.function.name }}{% endfor %}{{ messages[-1].content }}"
    with start("-c", 1024, "--chat-template", names_only) as server:
        assert server.json(CHAT, request | {"tool_choice": "required"})["usage"]["completion_tokens"] == 30


def test_a_call_that_was_cut_off_does_not_end_the_conversation(thinker):
    request = {"messages": tool_turn('{"path":"Makef', str), "tools": AGENT_TOOLS, "grammar": say("A")}
    assert text_of(thinker, CHAT, request) == "A"
    assert "Makef" in thinker.json("/apply-template", request)["prompt"]
    call = {"type": "function_call", "call_id": "c7", "name": "open", "arguments": '{"path":"Makef'}
    items = [*HELLO, call, {"type": "function_call_output", "call_id": "c7", "output": "not JSON"}]
    assert text_of(thinker, RESPONSES, {"input": items, "grammar": say("A")}) == "A"


@pytest.mark.parametrize("roles", ["system system user", "user assistant system user", "system"])
def test_an_order_of_roles_that_the_template_rejects(thinker, roles):
    messages = [{"role": role, "content": f"<{place}>"} for place, role in enumerate(roles.split())]
    for path in (CHAT, RESPONSES, MESSAGES):
        assert text_of(thinker, path, {"messages": messages, "input": messages, "grammar": say("A")}) == "A"
    prompt = thinker.json("/apply-template", {"messages": messages})["prompt"]
    places = [prompt.index(message["content"]) for message in messages]
    assert places == sorted(places)


@pytest.mark.parametrize("thinks", [True, False])
def test_a_template_that_drops_the_opening_of_a_reply_costs_only_that(thinker, thinks):
    messages = [{"role": "user", "content": f"{thinks} word " * 60}]
    for turn in range(3):
        request = {"messages": messages, "max_tokens": 4, "chat_template_kwargs": {"enable_thinking": thinks}}
        timings = thinker.json(CHAT, request)["timings"]
        assert not turn or timings["known_n"] - 8 <= timings["cache_n"] > 300
        messages += [{"role": "assistant", "content": "AAA"}, {"role": "user", "content": "more"}]


def test_a_swipe_after_a_reply_of_one_token_on_a_recurrent_model(thinker):
    request = {"prompt": "once more", "n_predict": 1, "temperature": 0, "return_tokens": True}
    first, second = (thinker.json("/completion", request)["tokens"] for _ in range(2))
    assert first == second and len(first) == 1


def test_a_long_prompt_is_not_silent_and_its_work_outlives_the_client(start):
    """No machine reads this prompt before the test ends."""
    text = "ABCDEFG" * 60_000
    request = {"messages": [{"role": "user", "content": text}], "stream": True}
    with start("-c", 500_000, "--sse-ping-interval", 1) as server:
        with contextlib.closing(server.send(CHAT, request)) as connection:
            response = connection.getresponse()
            assert b":\n" in iter(response.readline, b"")
            assert text_of(server, "/completion", {"prompt": "x", "grammar": say("A")}) == "A"
        wait_until(lambda: not any(slot["is_processing"] for slot in server.json("/slots")))
        with contextlib.closing(server.send(CHAT, request | {"return_progress": True})) as connection:
            lines = iter(connection.getresponse().readline, b"")
            first = next(line for line in lines if b"prompt_progress" in line)
            assert json.loads(first[6:])["prompt_progress"]["cache"] > 0


def test_clients_that_leave_free_their_slots_on_every_route(start):
    with start("-np", 2, "-c", 500_000) as server:
        for path in ROUTES:
            for stream in (False, True):
                with contextlib.closing(server.send(path, ANY_ROUTE | {"ignore_eos": True, "stream": stream, "n": 3})):
                    wait_until(lambda: server.metrics()["requests_processing"])
                wait_until(lambda: not server.metrics()["requests_processing"])
        replies = server.json("/completion", {"prompt": "x", "grammar": say("A"), "n": 2})
        assert [reply["content"] for reply in replies] == ["A", "A"]
