"""A stand-in for the server whose replies a test writes. It passes on the page itself from a real one, under a prefix,
so the page has its real headers and any URL that is not relative fails."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/behind/proxy"
DONE = b"data: [DONE]\n\n"
TIMINGS = {"cache_n": 100, "prompt_n": 20, "predicted_n": 7, "predicted_per_second": 42.5}


def event(**fields) -> bytes:
    return b"data: " + json.dumps(fields, ensure_ascii=False).encode() + b"\n\n"


def delta(**fields) -> bytes:
    return event(choices=[{"delta": fields}])


def ending(reason: str = "stop") -> bytes:
    return event(choices=[{"delta": {}, "finish_reason": reason}], timings=TIMINGS) + DONE


def says(text: str) -> list[bytes]:
    return [delta(content=text), ending()]


def error(status: int, message: str, kind: str = "invalid_request_error") -> tuple[int, dict]:
    return status, {"error": {"code": status, "message": message, "type": kind}}


class Handler(BaseHTTPRequestHandler):
    server: "Scripted"

    def log_message(self, *_):
        pass

    def answer(self, status: int, body, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_GET(self):
        self.server.paths.append(self.path)
        path = self.path.removeprefix(PREFIX)
        if path == self.path:
            self.answer(404, b"")
        elif path == "/v1/models":
            self.answer(*self.server.models)
        elif path.startswith("/props"):
            settings = {"n_ctx": 4096, "params": {"temperature": 0.8}}
            self.answer(200, {"default_generation_settings": settings, "modalities": {"vision": self.server.sees}})
        else:
            response, body = self.server.origin.fetch(path)
            self.answer(response.status, body, response.getheaders())

    def do_POST(self):
        assert self.path == PREFIX + "/v1/chat/completions"
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = self.server.replies.pop(0)
        if isinstance(reply, tuple):
            return self.answer(*reply)
        self.answer(200, b"", [("Content-Type", "text/event-stream")])
        try:
            for part in reply:
                if isinstance(part, threading.Event):
                    while not part.wait(0.02):
                        self.wfile.write(b":\n\n")
                else:
                    self.wfile.write(part)
        except ConnectionError:
            self.server.hung_up.set()


class Scripted(ThreadingHTTPServer):
    """Each of `replies` is (status, body), or a list of bytes to send and of events to wait for."""

    def __init__(self, origin):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = origin
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}/"
        self.reset()

    def reset(self):
        self.replies, self.requests, self.paths = [], [], []
        self.models = 200, {"data": [{"id": "scripted"}]}
        self.sees = False
        self.hung_up = threading.Event()

    def sent(self) -> list[tuple[str, str]]:
        """The messages of the last request."""
        return [(message["role"], message["content"]) for message in self.requests[-1]["messages"]]


@contextlib.contextmanager
def scripted(origin) -> Iterator[Scripted]:
    with Scripted(origin) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
