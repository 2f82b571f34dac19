"""OpenAI's Responses API."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from support.clients import CALL_TEXT, CHAT, CITY, GREEDY, HELLO, RESPONSES, WEATHER, all_events, openai_client, say

TOOL = WEATHER["function"] | {"type": "function", "strict": True}
FULL_REPLY = {"grammar": say(f"<think>\nHm.\n</think>\n\nWait.\n{CALL_TEXT}")}


def input_tokens(server, **request) -> int:
    return server.json(RESPONSES + "/input_tokens", request)["input_tokens"]


def test_a_tool_round_trip(thinker):
    with openai_client(thinker) as client:
        with client.responses.stream(model="any", input="hello", tools=[TOOL], extra_body=FULL_REPLY) as stream:
            first = stream.get_final_response()
        reasoning, message, call = first.output
        assert (first.status, reasoning.content[0].text, message.content[0].text) == ("completed", "Hm.", "Wait.")
        assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
        assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens

        result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
        ways = [
            {"input": [result], "previous_response_id": first.id},
            {"input": [*HELLO, *(item.model_dump() for item in first.output), result]},
            {"input": [*HELLO, *({"type": "item_reference", "id": item.id} for item in first.output), result]},
            {"input": [*HELLO, *({"id": item.id} for item in first.output), result]},
        ]
        shared = {"model": "any", "tools": [TOOL], "max_output_tokens": 1}
        usages = [client.responses.create(**shared, **way).usage for way in ways]

    calls = [{"id": call.call_id, "function": {"name": "weather", "arguments": call.arguments}}]
    messages = [*HELLO, {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": calls}]
    messages.append({"role": "tool", "content": "rain"})
    as_chat = thinker.json(CHAT + "/input_tokens", {"messages": messages, "tools": [WEATHER]})
    assert [usage.input_tokens for usage in usages] == [as_chat["input_tokens"]] * len(ways)


def test_every_event_has_the_fields_that_the_api_promises(thinker):
    request = {"input": "hello", "tools": [TOOL], "top_logprobs": 1, "return_progress": True} | FULL_REPLY
    events = all_events(thinker, RESPONSES, request)
    strict = pydantic.TypeAdapter(ResponseStreamEvent)
    assert [strict.validate_python(event).sequence_number for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created" and events[0]["response"]["output"] == []
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert done == events[-1]["response"]["output"]
    deltas = [[e for e in events if e.get("item_id") == item["id"] and "delta" in e] for item in done]
    assert ["".join(e["delta"] for e in one) for one in deltas] == ["Hm.", "Wait.", done[2]["arguments"]]
    assert [chance for e in deltas[1] for chance in e["logprobs"]] == done[1]["content"][0]["logprobs"] != []
    assert Response.model_validate(thinker.json(RESPONSES, request)).output_text == "Wait."


def test_a_reply_that_is_cut_off_is_incomplete(server):
    request = {"model": "any", "input": "hello", "max_output_tokens": 3, "extra_body": {"extra_params": GREEDY}}
    with openai_client(server) as client, client.responses.stream(**request) as stream:
        reply = stream.get_final_response()
    assert (reply.status, reply.output[0].status, reply.usage.output_tokens) == ("incomplete", "incomplete", 3)
    assert reply.incomplete_details.reason == "max_output_tokens" and reply.completed_at is None


def test_a_named_function_and_a_format(server):
    with openai_client(server) as client:
        request = {"model": "any", "input": "hello", "temperature": 0, "parallel_tool_calls": False}
        tools = [{"type": "web_search"}, TOOL]
        (call,) = client.responses.create(
            **request, tools=tools, tool_choice={"type": "function", "name": "weather"}
        ).output
        text = client.responses.create(**request, text={"format": {"type": "json_schema", "name": "a", "schema": CITY}})
    assert json.loads(call.arguments) == json.loads(text.output_text) == {"city": "Oslo"}
    assert "not shown 1 of a request's tools" in server.log()


def test_functions_in_a_namespace_are_shown_and_called(thinker):
    tools = [TOOL | {"name": "other"}, {"type": "namespace", "name": "sky", "description": "", "tools": [TOOL]}]
    only = {"type": "function", "namespace": "sky", "name": "weather"}
    choice = {"type": "allowed_tools", "mode": "required", "tools": [only]}
    request = {"input": "hello", "tools": tools, "temperature": 0, "parallel_tool_calls": False}
    reply = thinker.json(RESPONSES, request | {"tool_choice": choice, "reasoning": {"effort": "none"}})
    (call,) = Response.model_validate(reply).output
    assert (call.namespace, call.name, json.loads(call.arguments)) == ("sky", "weather", {"city": "Oslo"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    flat_call = call.model_dump() | {"namespace": None, "name": "sky__weather"}
    flat = input_tokens(thinker, input=[*HELLO, flat_call, result], tools=[tools[0], TOOL | {"name": "sky__weather"}])
    assert input_tokens(thinker, input=[result], previous_response_id=reply["id"], tools=tools) == flat


@pytest.mark.bad_input
def test_a_wrong_namespace_or_list_of_allowed_tools(server):
    for fields, cause in [
        ({"tools": [{"type": "namespace", "name": "a" * 257, "tools": []}]}, "1 to 256 bytes"),
        ({"tools": [{"type": "namespace", "name": "a"}]}, "'tools'"),
        ({"tools": [{"type": "namespace", "name": "a", "tools": [5]}]}, "'name'"),
        ({"tools": [{"type": "namespace", "name": "a\0", "tools": [TOOL]}]}, "'name'"),
        ({"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "mode": "none", "tools": []}}, "'mode'"),
        ({"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [5]}}, "no function"),
    ]:
        assert cause in server.refusal(RESPONSES, {"input": "hello"} | fields)


def test_a_chain_of_responses_keeps_the_turns_but_not_the_instructions(server):
    previous = None
    for _ in range(3):
        request = {"input": "hello", "instructions": "Be brief.", "previous_response_id": previous, "grammar": say("A")}
        previous = server.json(RESPONSES, request)["id"]
    turns = [*HELLO, {"role": "assistant", "content": "A"}] * 3
    assert input_tokens(server, input="hello", previous_response_id=previous) == input_tokens(
        server, input=turns + HELLO
    )
    unstored = server.json(RESPONSES, request | {"store": False})["id"]
    assert "not stored" in server.refusal(RESPONSES, request | {"previous_response_id": unstored})


def test_a_failure_in_a_stream_reaches_the_client(server):
    dead_end = {"grammar": say("AB"), "logit_bias": [[66, False]]}
    with openai_client(server) as client, pytest.raises(openai.APIError, match="grammar"):
        list(client.responses.create(model="any", input="hello", stream=True, extra_body=dead_end))
    *_, error, failed = all_events(server, RESPONSES, {"input": "hello"} | dead_end)
    strict = pydantic.TypeAdapter(ResponseStreamEvent)
    assert strict.validate_python(failed).response.error.message == strict.validate_python(error).message
