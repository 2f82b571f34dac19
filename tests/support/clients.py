"""Requests for the generating routes, and the clients that send them."""

import json

import anthropic
import openai
from support.serving import Server

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
ROUTES = ["/completion", "/v1/completions", CHAT, RESPONSES, MESSAGES]
HELLO = [{"role": "user", "content": "hello"}]
END_TOKEN = 2047
GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True, "cache_prompt": False}

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "Today's.", "parameters": CITY}}
CALL_TEXT = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def each(value: object, names: str) -> dict:
    return dict.fromkeys(names.split(), value)


def say(text: str) -> str:
    """A grammar that allows only this text."""
    return "root ::= " + json.dumps(text, ensure_ascii=False)


def openai_client(server: Server) -> openai.OpenAI:
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


def anthropic_client(server: Server) -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0)


def all_events(server: Server, path: str, request: dict) -> list[dict]:
    """The objects of any API's stream. An event with a name must have that as its type."""
    response, body = server.fetch(path, request | {"stream": True})
    assert (response.status, response.getheader("Content-Type")) == (200, "text/event-stream"), body
    *blocks, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for block in (block for block in blocks if block not in (":", "data: [DONE]")):
        name, _, data = block.partition("data: ")
        events.append(json.loads(data))
        assert name == (f"event: {events[-1]['type']}\n" if path in (RESPONSES, MESSAGES) else "")
    return events


def texts_in(path: str, value: dict) -> list[str]:
    """The pieces of the reply's text in a whole reply or an event."""
    match path, value:
        case "/completion", _:
            return [value["content"]]
        case "/v1/completions", _:
            return [choice["text"] for choice in value["choices"]]
        case _, {"choices": choices}:
            return [choice.get("message", choice.get("delta")).get("content", "") for choice in choices]
        case _, {"output": items}:
            return [part["text"] for item in items if item["type"] == "message" for part in item["content"]]
        case _, {"content": blocks}:
            return [block["text"] for block in blocks if block["type"] == "text"]
        case _, {"type": "response.output_text.delta", "delta": text} | {"delta": {"text": text}}:
            return [text]
    return []


def text_of(server: Server, path: str, request: dict) -> str:
    values = all_events(server, path, request) if request.get("stream") else [server.json(path, request)]
    assert not any(value.get("error") for value in values), values
    return "".join(text for value in values for text in texts_in(path, value))
