"""Starts `hearth serve` on a free loopback port and talks to it."""

import contextlib
import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE = 120  # seconds before a hang fails the test


def force(*tokens: int) -> dict:
    """Fields that make a synthetic model say these bytes in turn: each is penalized once it has been said."""
    biases = [[token, 5000 - 100 * place] for place, token in enumerate(tokens)]
    return {"logit_bias": biases, "presence_penalty": 3000, "temperature": 0, "max_tokens": len(tokens)}


def events(body: bytes) -> list:
    """The data of each server-sent event. The text must be valid UTF-8."""
    assert body.endswith(b"\n\n")
    blocks = [block for block in body.decode().split("\n\n")[:-1] if block != ":"]
    assert all(block.startswith("data: ") for block in blocks)
    return [block[6:] if block == "data: [DONE]" else json.loads(block[6:]) for block in blocks]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, process: subprocess.Popen, log_path: Path, port: int):
        self.process, self.log_path = process, log_path
        self.port = port or int(self.wait_for_log(r"listening on https?://127\.0\.0\.1:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> re.Match:
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern, self.log())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.01)
        return match

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, path: str, body=None, headers=None, method=None) -> http.client.HTTPConnection:
        """Sends a request and leaves its answer unread. A dict or a list goes as JSON."""
        connection = self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, *request, **named) -> tuple[http.client.HTTPResponse, bytes]:
        with contextlib.closing(self.send(*request, **named)) as connection:
            response = connection.getresponse()
            return response, response.read()

    def json(self, *request, status: int = 200, **named):
        response, body = self.fetch(*request, **named)
        assert response.status == status, body
        return json.loads(body.decode())

    def refusal(self, *request, status: int = 400, **named) -> str:
        error = self.json(*request, status=status, **named)["error"]
        assert error["code"] == status and error["type"].endswith("_error")
        return error["message"]

    def metrics(self, query: str = "") -> dict[str, float]:
        text = self.fetch("/metrics" + query)[1].decode()
        return {name: float(value) for name, value in re.findall(r"^llamacpp:(\w+) (\S+)$", text, re.MULTILINE)}

    def hold_slot(self, **fields) -> http.client.HTTPResponse:
        """The response of a stream that has begun, and runs until the context is full. Closing it hangs up."""
        body = {"prompt": "x", "ignore_eos": True, "stream": True} | fields
        response = self.send("/completion", body, {"Connection": "close"}).getresponse()
        assert response.status == 200
        while not (line := response.readline()).startswith(b"data: "):
            assert line
        return response

    def only_answer(self, count: int, *request) -> tuple[int, bytes]:
        """Sends a request so many times at once. All but one must be kept waiting."""
        with contextlib.ExitStack() as stack:
            sent = [stack.enter_context(contextlib.closing(self.send(*request))) for _ in range(count)]
            answered, _, _ = select.select([connection.sock for connection in sent], [], [], PATIENCE)
            (response,) = [connection.getresponse() for connection in sent if connection.sock in answered]
            return response.status, response.read()

    def stream(self, path: str, body: dict) -> list:
        response, data = self.fetch(path, body | {"stream": True})
        assert (response.status, response.getheader("Content-Type")) == (200, "text/event-stream"), data
        return events(data)


@contextlib.contextmanager
def serve(
    program: Path,
    model: Path | str | None,
    *flags: object,
    env: dict[str, str] | None = None,
    port: int = 0,
    stop: signal.Signals = signal.SIGTERM,
) -> Iterator[Server]:
    """The server must end with status 0 on `stop`, unless that is SIGKILL. Under the sanitizers this also means that
    nothing leaked. It has a cache folder of its own. With a `port`, this does not wait until it is ready."""
    words = (program, "serve", *(("-m", model) if model else ()), "--port", port, "-t", 1, *flags)
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"XDG_CACHE_HOME": cache} | (env or {})
        process = subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        try:
            server = Server(process, Path(log.name), port)
            yield server
            process.send_signal(stop)
            assert process.wait(PATIENCE) == (-stop if stop == signal.SIGKILL else 0), server.log()
        finally:
            process.kill()
            process.wait()
