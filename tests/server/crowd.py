"""Clients for the soak test. Each draws from its own seeded generator what to ask, and how badly to behave."""

import collections
import contextlib
import http.client
import json
import random
import re
import socket
import struct
import time

from support.serving import PATIENCE

TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {"at": {}}}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def turns(text: str) -> list[dict]:
    return [{"role": "user", "content": text}]


# Each route's own fields, from a text and a limit on the reply.
GENERATING = {
    "/completion": lambda text, limit: {"prompt": text, "n_predict": limit},
    "/v1/completions": lambda text, limit: {"prompt": text, "max_tokens": limit},
    "/v1/chat/completions": lambda text, limit: {"messages": turns(text), "max_tokens": limit},
    "/v1/responses": lambda text, limit: {"input": text, "max_output_tokens": limit},
    "/v1/messages": lambda text, limit: {"messages": turns(text), "max_tokens": limit},
    "/infill": lambda text, limit: {"input_prefix": text, "input_suffix": text[:9], "n_predict": limit},
}
EMBEDDING = {
    "/embedding": lambda text, _: {"content": text},
    "/v1/embeddings": lambda text, _: {"input": [text, text[:9]]},
}
TOOLS = {
    "/v1/chat/completions": [{"type": "function", "function": TOOL}],
    "/v1/responses": [{"type": "function"} | TOOL],
    "/v1/messages": [{"name": "look", "input_schema": TOOL["parameters"]}],
}
EXTRAS = [
    {"temperature": 0},
    {"top_k": 0, "min_p": 0.01, "dry_multiplier": 0.8, "repeat_penalty": 1.1},
    {"xtc_probability": 0.5, "dynatemp_range": 0.5},
    {"mirostat": 2},
    {"stop": ["a", "th"], "banned_strings": ["e", "on"]},
    {"logit_bias": [[228, 100]]},
    {"cache_prompt": False},
    {"n": 2},
    {"n_probs": 3},
    {"id_slot": 1},
    {"return_progress": True, "timings_per_token": True},
    {"grammar": 'root ::= [a-z]+ "."'},
    {"json_schema": SCHEMA},
]
ODD_VALUES = [None, True, -1, 0, 1e308, 2**63, "", "\0", "x" * 5000, [], [[]], [-5, 10**9], {}, {"type": 1}]
GLANCES = ["/health", "/props", "/slots", "/metrics", "/models", "/lora-adapters", "/", "/nothing"]
BAD_HTTP = [
    b"\r\n\r\n",
    b"\x16\x03\x01\x02\x00" + bytes(range(256)),
    b"POST /completion\r\n\r\n",
    b"BREW /completion HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"GET /%zz%00 HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"GET /props HTTP/1.1\r\nno colon\r\n\r\n",
    b"GET /props HTTP/1.1\r\nHost: localhost\r\nLong: " + b"x" * 100_000 + b"\r\n\r\n",
    b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: -1\r\n\r\n",
    b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n{",
    b"POST /completion HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n{}\r\n",
]


def post(path: str, body: bytes) -> bytes:
    return b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(body), body)


class Client:
    def __init__(self, port: int, seed: str, routes: dict, models: list[str]):
        self.port, self.routes, self.models = port, routes, models
        self.random = random.Random(seed)
        self.counts: collections.Counter[str] = collections.Counter()

    def fields(self, path: str, limit: int) -> dict:
        """Prompts share their starts, as conversations do, so that the cache is used."""
        r = self.random
        text = r.choice("abc") * r.choice([1, 1, 70, 140]) + "".join(r.choices("the é😀\n", k=r.randrange(30)))
        return self.routes[path](text, limit) | {"model": r.choice(self.models), "stream": r.random() < 0.6}

    def rich_fields(self, path: str, limit: int) -> dict:
        fields = self.fields(path, limit) | self.random.choice(EXTRAS)
        return fields | {"tools": TOOLS[path]} if path in TOOLS and self.random.random() < 0.2 else fields

    def connect(self) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        if self.random.random() < 0.5:  # closing then resets the connection
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return link

    def stall(self) -> None:
        time.sleep(self.random.choice([0, 0, 0.005, 0.05, 0.3]))

    def ask(self, request: bytes) -> tuple[int, bytes]:
        """Sends with a pause and reads to the end. Neither the status nor an event may blame the server."""
        with self.connect() as link:
            cut = self.random.randrange(len(request))
            link.sendall(request[:cut])
            self.stall()
            link.sendall(request[cut:])
            with http.client.HTTPResponse(link) as response:
                response.begin()
                body = response.read()
        is_stream = response.getheader("Content-Type") == "text/event-stream"
        failed = is_stream and re.search(rb'"code":5\d\d|"(server|api)_error"', body)
        assert response.status < 500 and not failed, (request[:2000], body[-2000:])
        return response.status, body

    def behave(self, path: str) -> None:
        request = post(path, json.dumps(self.fields(path, self.random.randint(1, 16))).encode())
        status, body = self.ask(request)
        assert status == 200 and b'"error":{' not in body, (request, body)
        self.counts[path] += 1

    def ask_much(self, path: str) -> None:
        self.ask(post(path, json.dumps(self.rich_fields(path, 16)).encode()))

    def leave_while_sending(self, path: str) -> None:
        request = post(path, json.dumps(self.fields(path, 16)).encode())
        with self.connect() as link:
            link.sendall(request[: self.random.randrange(len(request))])
            self.stall()

    def leave_while_served(self, path: str, fields: dict | None = None) -> None:
        """Whether its request is queued, being read or being answered is left to chance."""
        fields = fields or self.rich_fields(path, 100_000) | {"ignore_eos": True}
        with self.connect() as link:
            link.sendall(post(path, json.dumps(fields).encode()))
            link.settimeout(self.random.choice([0.001, 0.1, 1]))
            with contextlib.suppress(TimeoutError):
                seen = b"".join(link.recv(300) for _ in range(self.random.randrange(6)))
                assert not seen.startswith(b"HTTP/1.1 5"), seen
            self.stall()

    def send_odd_field(self, path: str) -> None:
        fields = self.rich_fields(path, 16)
        name = self.random.choice(list(fields))
        fields[name] = self.random.choice(ODD_VALUES)
        if name.endswith(("_tokens", "_predict")):  # it may now have no limit, and take minutes under a sanitizer
            self.leave_while_served(path, fields)
        else:
            self.ask(post(path, json.dumps(fields).encode()))

    def send_damaged_json(self, path: str) -> None:
        body = json.dumps(self.rich_fields(path, 16)).encode()
        at = self.random.randrange(len(body))
        patch = self.random.choice([b"", b"[" * 300, b'"', b"\\ud83d", self.random.randbytes(2)])
        self.ask(post(path, body[:at] + patch + body[at + self.random.choice([1, 5, len(body)]) :]))

    def send_bad_http(self, _: str) -> None:
        with self.connect() as link:
            try:
                link.sendall(self.random.choice(BAD_HTTP))
                link.shutdown(socket.SHUT_WR)
                seen = link.recv(100)
            except TimeoutError:
                raise
            except OSError:  # the server may close on it at any point
                return
            assert not seen.startswith(b"HTTP/1.1 5"), seen

    def glance(self, _: str) -> None:
        target = f"{self.random.choice(GLANCES)}?model={self.random.choice(self.models)}"
        self.ask(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    def manage(self, _: str) -> None:
        action = self.random.choice(["save", "restore", "erase"])
        path = self.random.choice([f"/slots/{self.random.randrange(9)}?action={action}"] * 4 + ["/models/unload"])
        fields = {"filename": self.random.choice("ab"), "model": self.random.choice(self.models)}
        self.ask(post(path, json.dumps(fields).encode()))

    def run(self, last_path: str, end: float) -> collections.Counter[str]:
        plays = [self.behave, self.ask_much, self.leave_while_sending, self.leave_while_served, self.send_odd_field]
        plays += [self.behave, self.leave_while_served, self.send_damaged_json, self.send_bad_http, self.glance]
        plays += [self.manage]
        while True:
            play = self.random.choice(plays)
            play(self.random.choice(list(self.routes)))
            self.counts[play.__name__] += 1
            if time.monotonic() > end:
                self.behave(last_path)
                return self.counts
