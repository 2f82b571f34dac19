"""Anthropic's Messages API."""

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from support.clients import CALL_TEXT, CHAT, CITY, HELLO, MESSAGES, WEATHER, all_events, anthropic_client, say

TOOL = {"name": "weather", "description": "Today's.", "input_schema": CITY}
FULL_REPLY = {"grammar": say(f"<think>\nHm.\n</think>\n\nWait.\n{CALL_TEXT}")}


def both_ways(server, **request) -> Message:
    """The reply, which the client must put together from a stream just as it comes whole."""
    request = {"model": "any", "max_tokens": 200, "messages": HELLO} | request
    request["extra_body"] = {"temperature": 0} | request.get("extra_body", {})
    with anthropic_client(server) as client:
        whole = client.messages.create(**request)
        with client.messages.stream(**request) as stream:
            streamed = stream.get_final_message()

    def gist(message):
        blocks = [block.model_dump(include={"type", "text", "thinking", "name", "input"}) for block in message.content]
        usage = message.usage
        counts = usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens
        return blocks, message.stop_reason, message.stop_sequence, counts

    assert gist(streamed) == gist(whole)
    return streamed


def test_a_tool_round_trip(thinker):
    first = both_ways(thinker, tools=[TOOL], extra_body=FULL_REPLY)
    thought, text, call = first.content
    assert (first.stop_reason, thought.thinking, text.text) == ("tool_use", "Hm.", "Wait.")
    assert (call.name, call.input) == ("weather", {"city": "Oslo"})

    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "rain"}]}
    turns = [*HELLO, {"role": "assistant", "content": first.content}]
    turns.append({"role": "user", "content": [result, {"type": "text", "text": "So?"}]})
    second = both_ways(thinker, system="Be brief.", messages=turns, tools=[TOOL], extra_body={"grammar": say("Wet.")})
    assert (second.stop_reason, second.content[0].text) == ("end_turn", "Wet.")

    calls = [{"id": call.id, "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}]
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    messages.append({"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": calls})
    messages += [{"role": "tool", "content": "rain"}, {"role": "user", "content": "So?"}]
    as_chat = thinker.json(CHAT + "/input_tokens", {"messages": messages, "tools": [WEATHER]})
    assert second.usage.input_tokens + second.usage.cache_read_input_tokens == as_chat["input_tokens"]


def test_every_event_has_the_fields_that_the_api_promises(thinker):
    request = {"messages": HELLO, "tools": [TOOL]} | FULL_REPLY
    strict = pydantic.TypeAdapter(RawMessageStreamEvent)
    events = [strict.validate_python(event) for event in all_events(thinker, MESSAGES, request)]
    outline = [(e.type, getattr(e, "index", None)) for e in events if e.type != "content_block_delta"]
    blocks = [(f"content_block_{side}", index) for index in range(3) for side in ("start", "stop")]
    assert outline == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]
    assert len(Message.model_validate(thinker.json(MESSAGES, request)).content) == 3


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_tool_choice_forces_a_call(server, choice):
    tools = [TOOL, {"type": "web_search_20250305", "name": "web_search"}]
    (call,) = both_ways(server, tools=tools, tool_choice=choice | {"disable_parallel_tool_use": True}).content
    assert call.input == {"city": "Oslo"}


def test_why_a_reply_stopped(server):
    reply = both_ways(server, stop_sequences=["C"], extra_body={"grammar": say("ABCD")})
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("AB", "stop_sequence", "C")
    assert reply.usage.cache_read_input_tokens > 0
    reply = both_ways(server, max_tokens=1, extra_body={"grammar": say("ABCD")})
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("A", "max_tokens", None)


def test_a_full_context_is_a_reason_of_its_own(server):
    reply = both_ways(server, max_tokens=2000, system="A" * 950, extra_body={"ignore_eos": True})
    assert reply.stop_reason == "model_context_window_exceeded" and reply.usage.output_tokens < 2000


def test_thinking_and_its_budget(thinker):
    request = {"max_tokens": 20, "extra_body": {"logit_bias": [[65, 100]]}}
    thought, text = both_ways(thinker, thinking={"type": "enabled", "budget_tokens": 3}, **request).content
    assert (thought.thinking, set(text.text)) == ("AAA", {"A"})
    for off in ("disabled", "between_tools"):
        (text,) = both_ways(thinker, thinking={"type": off}, **request).content
        assert text.text == "A" * 20


def test_an_output_format(server):
    reply = both_ways(server, output_config={"format": {"type": "json_schema", "schema": {"const": 7}}})
    assert reply.content[0].text.strip() == "7"


def test_a_billing_line_does_not_spoil_the_cache(server):
    def count(*texts):
        with anthropic_client(server) as client:
            system = [{"type": "text", "text": text} for text in texts]
            return client.messages.count_tokens(model="any", system=system, messages=HELLO).input_tokens

    assert count("x-anthropic-billing-header: cch=fa690;", "Be brief.") == count("Be brief.") > count()


def test_errors_have_the_api_s_shape(start):
    with start("-c", 256, "--api-key", "unused") as server, anthropic_client(server) as client:
        denied = server.json(MESSAGES, {}, status=401)
        assert (denied["type"], denied["error"]["type"]) == ("error", "authentication_error")
        request = {"model": "any", "max_tokens": 5}
        with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 256 maximum") as caught:
            client.messages.create(**request, messages=[{"role": "user", "content": "A" * 300}])
        assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "invalid_request_error")
        dead_end = {"grammar": say("AB"), "logit_bias": [[66, False]]}
        with pytest.raises(anthropic.APIStatusError, match="grammar"):
            list(client.messages.create(**request, messages=HELLO, stream=True, extra_body=dead_end))
