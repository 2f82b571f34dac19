"""OpenAI's chat completions, and the conversation core that the other two chat APIs share."""

import json

import pytest
from support.clients import CALL_TEXT, CHAT, END_TOKEN, GREEDY, HELLO, ROUTES, WEATHER, openai_client, say, text_of
from support.serving import force, serve

HELLO_PROMPT = "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"


def test_openai_client_gets_the_same_reply_streamed_and_not(server):
    request = {"model": "any", "messages": HELLO, "extra_body": GREEDY}
    with openai_client(server) as client:
        whole = client.chat.completions.create(**request)
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
    plain = server.json("/completion", GREEDY | {"prompt": HELLO_PROMPT})
    assert whole.choices[0].message.content == plain["content"] != ""
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == plain["content"]
    assert whole.choices[0].finish_reason == chunks[-2].choices[0].finish_reason == "length"
    assert whole.usage == chunks[-1].usage
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (plain["tokens_evaluated"], 12)
    assert len({chunk.id for chunk in chunks}) == 1 and chunks[0].id != whole.id
    assert whole.timings["predicted_n"] == chunks[-1].timings["predicted_n"] == 12


def test_chat_stream_has_a_role_first_and_done_last(server):
    first, text, last, done = server.stream(CHAT, {"messages": HELLO, "repeat_last_n": 1} | force(65, END_TOKEN))
    assert first["choices"][0]["delta"]["role"] == "assistant"
    assert text["choices"][0]["delta"] == {"content": "A"}
    assert last["choices"][0]["finish_reason"] == "stop" and "usage" not in last
    assert done == "[DONE]"


def test_a_repeated_prompt_is_read_from_the_cache(server):
    request = {"messages": [{"role": "user", "content": "0123456789" * 20}], "max_tokens": 1}
    server.json(CHAT, request)
    again = server.json(CHAT, request)
    assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == again["timings"]["cache_n"] >= 200
    assert again["timings"]["prompt_n"] + again["timings"]["cache_n"] == again["usage"]["prompt_tokens"]
    assert server.json(CHAT, request | {"cache_prompt": False})["timings"]["cache_n"] == 0


def test_a_last_message_from_the_assistant_is_continued(server):
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "hello"}]},
        {"role": "assistant", "content": "we"},
    ]
    assert server.json("/apply-template", {"messages": messages[:1]}) == {"prompt": HELLO_PROMPT}
    assert server.json("/apply-template", {"messages": messages}) == {"prompt": HELLO_PROMPT + "we"}
    expected = server.json("/completion", GREEDY | {"prompt": HELLO_PROMPT + "we"})["content"]
    assert server.json(CHAT, GREEDY | {"messages": messages})["choices"][0]["message"]["content"] == expected


def test_a_real_model_streams_a_sensible_answer(hearth_bin, real_model):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with serve(hearth_bin, real_model, "-c", 512) as server, openai_client(server) as client:
        chunks = list(
            client.chat.completions.create(model="", messages=messages, temperature=0, max_tokens=12, stream=True)
        )
    assert len(chunks) > 4
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def both_ways(server, **request):
    """The first choice, which the client must put together from a stream just as it comes whole."""
    with openai_client(server) as client:
        whole = client.chat.completions.create(model="any", **request).choices[0]
        with client.chat.completions.stream(model="any", **request) as stream:
            streamed = stream.get_final_completion().choices[0]

    def gist(choice):
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        return message.content, getattr(message, "reasoning_content", None), calls, choice.finish_reason

    assert gist(streamed) == gist(whole)
    return streamed


def prompt_of(server, **request) -> str:
    return server.json("/apply-template", request)["prompt"]


def test_a_tool_round_trip(thinker):
    forced = {"grammar": say(f"<think>\nHm.\n</think>\n\nWait.\n{CALL_TEXT}\n{CALL_TEXT}")}
    first = both_ways(thinker, messages=HELLO, tools=[WEATHER], extra_body=forced)
    calls = first.message.tool_calls
    assert (first.finish_reason, first.message.reasoning_content, first.message.content) == (
        "tool_calls",
        "Hm.",
        "Wait.",
    )
    assert [(c.function.name, json.loads(c.function.arguments)) for c in calls] == [("weather", {"city": "Oslo"})] * 2
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": call.id, "content": "rain"} for call in calls]
    messages = [*HELLO, first.message.model_dump(), *results]
    assert (
        both_ways(thinker, messages=messages, tools=[WEATHER], extra_body={"grammar": say("Wet.")}).message.content
        == "Wet."
    )
    prompt = prompt_of(thinker, messages=messages, tools=[WEATHER])
    assert prompt.count(CALL_TEXT) == prompt.count("rain") == 2 and "<think>\nHm.\n</think>" in prompt


NAMED = {"type": "function", "function": {"name": "weather"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}}


@pytest.mark.parametrize("choice", ["required", NAMED, ALLOWED])
def test_tool_choice_forces_a_call(server, choice):
    tools = [WEATHER] if choice == "required" else [{"type": "function", "function": {"name": "other"}}, WEATHER]
    request = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False, "temperature": 0}
    reply = both_ways(server, messages=HELLO, **request, logit_bias={"60": 50})  # it would gladly open another call
    (call,) = reply.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})


def test_tool_choice_none_gives_text(thinker):
    reply = both_ways(
        thinker, messages=HELLO, tools=[WEATHER], tool_choice="none", extra_body={"grammar": say(CALL_TEXT)}
    )
    assert (reply.message.content, reply.message.tool_calls, reply.finish_reason) == (CALL_TEXT, None, "stop")


def test_a_call_that_is_cut_off_ends_for_its_length(thinker):
    request = {"messages": HELLO, "tools": [WEATHER], "grammar": say(CALL_TEXT), "stop": "slo"}
    count = thinker.json(CHAT, request | {"temperature": 0})["usage"]["completion_tokens"]
    (choice,) = thinker.json(CHAT, request | {"temperature": 0, "max_tokens": count - 1})["choices"]
    assert choice["finish_reason"] == "length"
    assert '"O' in choice["message"]["tool_calls"][0]["function"]["arguments"]


def test_a_response_format_holds_the_reply(server):
    schema = {"type": "object", "properties": {"mood": {"const": "calm"}}, "required": ["mood"]}
    wrapped = {"name": "mood", "strict": True, "schema": schema | {"additionalProperties": False}}
    reply = both_ways(
        server, messages=HELLO, temperature=0, response_format={"type": "json_schema", "json_schema": wrapped}
    )
    assert json.loads(reply.message.content) == {"mood": "calm"}
    any_object = {"messages": HELLO, "response_format": {"type": "json_object"}, "logit_bias": {"125": 100}}
    assert json.loads(text_of(server, CHAT, any_object)) == {}


def test_reasoning_formats(thinker):
    text = "<think>\nA\n</think>\n\nB"
    request = {"messages": HELLO, "grammar": say(text)}
    for form, whole, streamed in [("deepseek", "B", "B"), ("none", text, text), ("deepseek-legacy", "B", text)]:
        assert text_of(thinker, CHAT, request | {"reasoning_format": form}) == whole
        assert text_of(thinker, CHAT, request | {"reasoning_format": form, "stream": True}) == streamed


def test_a_reasoning_budget(thinker):
    request = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": True}, "logit_bias": {"65": 100}}
    request |= {"max_tokens": 30, "reasoning_budget_message": "!"}
    for budget, reasoning in [(3, "AAA!"), (0, "!"), (-1, "A" * 30)]:
        message = thinker.json(CHAT, request | {"reasoning_budget_tokens": budget})["choices"][0]["message"]
        assert message["reasoning_content"] == reasoning
        assert set(message["content"]) == (set() if budget < 0 else {"A"})


def test_reasoning_settings_reach_the_template(thinker):
    assert prompt_of(thinker, messages=HELLO, reasoning_effort="none").endswith("</think>\n\n")
    assert "Effort: high" in prompt_of(thinker, messages=HELLO, reasoning_effort="high")
    old = [*HELLO, {"role": "assistant", "content": "a", "reasoning_content": "OLD"}, *HELLO]
    assert "OLD" in prompt_of(thinker, messages=old)
    assert "OLD" not in prompt_of(thinker, messages=old, chat_template_kwargs={"preserve_reasoning": False})


def test_echo_repeats_a_prefill(server):
    request = {"messages": [*HELLO, {"role": "assistant", "content": "we"}], "grammar": say("!")}
    for stream in (False, True):
        assert text_of(server, CHAT, request | {"stream": stream}) == "!"
        assert text_of(server, CHAT, request | {"stream": stream, "echo": True}) == "we!"


def test_several_choices_with_their_probabilities(server):
    request = {"model": "any", "messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 2, "seed": 1}
    request["extra_body"] = {"grammar": 'root ::= "€" [A-Z]{6}', "temperature": 50, "cache_prompt": False}
    with openai_client(server) as client:
        whole = client.chat.completions.create(**request)
        with client.chat.completions.stream(**request) as stream:
            streamed = stream.get_final_completion()
    assert whole.choices[0].message.content != whole.choices[1].message.content
    assert whole.usage.completion_tokens == 20
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        chances = one.logprobs.content
        assert [chance.bytes for chance in chances] == [chance.bytes for chance in other.logprobs.content]
        assert b"".join(bytes(chance.bytes) for chance in chances[:-1]).decode() == other.message.content
        assert {len(chance.top_logprobs) for chance in chances} == {2}


@pytest.mark.parametrize("path", ROUTES[2:])
def test_counted_tokens_are_those_of_the_prompt(server, path):
    counter = path + ("/count_tokens" if "messages" in path else "/input_tokens")
    request = {"messages": HELLO, "input": "hello"}
    assert server.json(counter, request)["input_tokens"] == len(
        server.json("/tokenize", {"content": HELLO_PROMPT})["tokens"]
    )


@pytest.mark.parametrize("path", ROUTES[2:])
def test_ten_thousand_messages(server, path):
    counter = path + ("/count_tokens" if "messages" in path else "/input_tokens")

    def request(pairs):
        messages = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}] * pairs + HELLO
        return {"input" if "responses" in path else "messages": messages}

    none, one, many = (server.json(counter, request(pairs))["input_tokens"] for pairs in (0, 1, 5000))
    assert many == none + 5000 * (one - none) > 50_000
    assert server.json(path, request(5000), status=400)["error"]["n_prompt_tokens"] == many
