"""The published chat templates that llama.cpp collects in models/templates."""

import pytest
from templates.conversations import (
    AGAIN,
    ANSWER,
    CALLING,
    REQUESTS,
    RESULT,
    SIMPLE_TOOLS,
    SYSTEM,
    USER,
    call,
    in_parts,
    say,
)
from templates.rendering import by_hearth, by_jinja2, texts

TRANSLATE = say("user", [{"type": "text", "source_lang_code": "de", "target_lang_code": "en-GB", "text": " Grüß dich"}])
OWN_REQUESTS = {  # for templates that take nothing else
    "fireworks-ai-llama-3-firefunction-v2": [r | {"functions": "[]", "datetime": "noon"} for r in REQUESTS],
    "google-translategemma-4b-it": [r | {"messages": [TRANSLATE, ANSWER, TRANSLATE]} for r in REQUESTS[:2]],
}


@pytest.fixture(scope="module")
def published(llama_cpp_source):
    """By name. Those for speech call functions that only llama.cpp has, so Jinja2 cannot render them."""
    paths = sorted((llama_cpp_source / "models" / "templates").glob("*.jinja"))
    found = {path.stem: path.read_bytes().decode() for path in paths if not path.stem.endswith("-tts")}
    assert len(found) > 40
    return found


@pytest.mark.slow
def test_each_renders_as_in_jinja2(published):
    for name, text in published.items():
        requests = OWN_REQUESTS.get(name, REQUESTS)
        # Jinja2 cannot write the result of `map` as JSON; Hearth can.
        for_jinja2 = text.replace("map(attribute='function') | tojson", "map(attribute='function') | list | tojson")
        expected = texts(by_jinja2(for_jinja2, requests))
        assert any(expected), name
        for request, ours, theirs in zip(requests, texts(by_hearth([(text, requests)])[0]), expected, strict=True):
            assert ours == theirs, (name, request)


def test_none_ends_a_conversation_for_good(published):
    cut_off = say("assistant", None, tool_calls=[call(1, "weather", '{"path":"a.c') | {"id": "call_1"}])
    requests = [
        {"messages": [SYSTEM, SYSTEM, AGAIN]},
        {"messages": [USER, ANSWER, SYSTEM, AGAIN]},
        {"messages": [SYSTEM, SYSTEM, ANSWER, AGAIN]},
        {"messages": in_parts([SYSTEM, USER, ANSWER, AGAIN])},
        {"messages": [USER, cut_off, RESULT | {"tool_call_id": "call_1"}, ANSWER, AGAIN], "tools": SIMPLE_TOOLS},
        {"messages": [SYSTEM]},
    ]
    names = [name for name in published if name not in OWN_REQUESTS]
    for name, results in zip(names, by_hearth([(published[name], requests) for name in names], chat=True), strict=True):
        assert None not in texts(results), (name, results)
        assert all(AGAIN["content"] in text and "'text'" not in text for text in results[:-1]), name
        if name.startswith(("Qwen3.5", "Qwen-Qwen3", "google-gemma-4", "mistralai", "openai")):
            assert "a.c" in results[4], name


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "google-gemma-4-31B-it", "meta-llama-Llama-3.1-8B-Instruct"])
def test_ten_thousand_messages(published, name):
    request = {"messages": [SYSTEM, *[USER, CALLING, RESULT, ANSWER] * 2500, AGAIN], "tools": SIMPLE_TOOLS}
    [[text]] = by_hearth([(published[name], [request])], chat=True)
    assert isinstance(text, str) and text.count("Sunny") == 2500, text
