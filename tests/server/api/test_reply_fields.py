"""Every route, and the type of each field in its replies and events, against tests/compatibility/routes.txt."""

import json
import re
from collections.abc import Iterator

from compatibility.make_files import OBSERVATION
from support.clients import CALL_TEXT, WEATHER, say
from support.promises import FOLDER, hold_to
from support.serving import Server, serve
from support.tables import served_routes

KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
MESSAGES = {"messages": [{"role": "user", "content": "Hi"}]}
TOOL = WEATHER["function"]
WHOLE_REPLY = {"grammar": say(f"<think>\nHm.\n</think>\n\nOK\n{CALL_TEXT}"), "temperature": 0, "max_tokens": 200}
CHATS = {
    "chat/completions": MESSAGES | {"tools": [WEATHER], "logprobs": True, "top_logprobs": 1},
    "responses": {"input": "Hi", "tools": [TOOL | {"type": "function"}], "include": ["message.output_text.logprobs"]},
    "messages": MESSAGES | {"tools": [{"name": "weather", "input_schema": TOOL["parameters"]}]},
}
STREAM = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}
PROMPT = {"prompt": "Hi", "grammar": say("ab"), "n_probs": 1, "return_tokens": True}


def fields(value: object, has_variants: bool, path: str = "") -> Iterator[str]:
    """With variants, an object is told apart by its `type`."""
    yield f"{path or '.'} {KINDS.get(type(value), 'null')}"
    if isinstance(value, list):
        for item in value:
            yield from fields(item, has_variants, f"{path}[]")
    elif isinstance(value, dict):
        path += f"({value['type']})" if has_variants and value.get("type") else ""
        for name, item in value.items():
            yield from fields(item, has_variants, f"{path}.{name}")


class Survey:
    def __init__(self):
        self.lines = set()

    def ask(self, server: Server, path: str, body: object = None, status: int = 200) -> None:
        response, data = server.fetch(path, body)
        assert response.status == status, data
        kind, text = response.getheader("Content-Type").split(";")[0], data.decode()
        has_variants = status != 200 or path.endswith(("/responses", "/messages"))
        if kind == "text/event-stream":
            events = [json.loads(event) for event in re.findall(r"^data: (\{.*)", text, re.MULTILINE)]
            found = [f"event {field}" for event in events for field in fields(event, has_variants)]
            found += re.findall(r"^(?:event: .*|data: \[DONE\])", text, re.MULTILINE)
        elif kind == "text/plain":
            found = re.findall(r"^\w\S+", text, re.MULTILINE)
        else:
            found = fields(json.loads(text), has_variants)
        start = f"{'GET' if body is None else 'POST'} {path} {status}"
        self.lines |= {f"{start} {line}" for line in found}

    def ask_both_ways(self, server: Server, path: str, body: dict) -> None:
        self.ask(server, path, body)
        self.ask(server, path, body | STREAM)


def survey_generating(s: Survey, thinker: Server, coder: Server) -> None:
    for route, body in CHATS.items():
        for path in [f"/v1/{route}"] if route == "messages" else [f"/v1/{route}", f"/{route}"]:
            s.ask_both_ways(thinker, path, body | WHOLE_REPLY)
            s.ask(thinker, path + ("/count_tokens" if route == "messages" else "/input_tokens"), body)
            s.ask(thinker, path, {}, 400)
    for path in ("/completion", "/completions", "/v1/completions"):
        s.ask_both_ways(coder, path, PROMPT)
    s.ask(coder, "/completion", PROMPT | {"post_sampling_probs": True})
    s.ask(coder, "/completion", {"prompt": [1] * 2000}, 400)
    s.ask_both_ways(coder, "/infill", PROMPT | {"input_prefix": "a", "input_suffix": "b"})
    s.ask(coder, "/apply-template", MESSAGES)
    s.ask(coder, "/tokenize", {"content": "a"})
    s.ask(coder, "/tokenize", {"content": "a", "with_pieces": True})
    s.ask(coder, "/detokenize", {"tokens": [97]})


def survey_state(s: Survey, server: Server) -> None:
    server.json("/completion", PROMPT | {"id_slot": 0})
    for action in ("save", "restore", "erase"):
        s.ask(server, f"/slots/0?action={action}", {"filename": "slot"})
    s.ask(server, "/lora-adapters", [])
    s.ask(server, "/v1/models/tiny")
    for path in ("/health", "/v1/health", "/props", "/models", "/v1/models", "/slots", "/metrics", "/lora-adapters"):
        s.ask(server, path)
    with server.hold_slot():
        s.ask(server, "/slots")


def test_every_route_keeps_its_fields(hearth_bin, synth, start, thinker, coder, embedder, adapter, tmp_path):
    s = Survey()
    survey_generating(s, thinker, coder)
    for path in ("/v1/embeddings", "/embedding", "/embeddings"):
        s.ask(embedder, path, {"input": "a"})
    with start("-c", 65536, "--alias", "tiny", "--lora", f'"{adapter}"', "--slot-save-path", tmp_path) as server:
        survey_state(s, server)
    with serve(hearth_bin, synth("tiny-lfm2moe"), "-dev", "none", "--expert-l2-mib", 3, "-c", 256) as server:
        server.json("/completion", PROMPT)
        s.ask(server, "/experts")
        s.ask(server, "/metrics")
    with serve(hearth_bin, None, "--models-dir", FOLDER / "files") as server:
        s.ask(server, "/models/load", {"model": "policy"})
        s.ask(server, "/v1/actions", OBSERVATION | {"model": "policy"})
        s.ask(server, "/props?model=policy")
        s.ask(server, "/models/unload", {"model": "policy"})
        s.ask(server, "/models")

    asked = {re.sub(r"(0|tiny)?(\?.*)?$", "", " ".join(line.split()[:2]), count=1) for line in s.lines}
    assert asked == {" ".join(route) for route in served_routes()}
    hold_to("routes.txt", s.lines)
