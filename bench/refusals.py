#!/usr/bin/env python3
"""Time how long a server takes to refuse what lies past each limit. The fault comes as late in the input as it can.

bench/refusals.py -- build/hearth serve -m MODEL -c 131072
"""

import argparse
import base64
import http.client
import json
import random
import resource
import select
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.conversation import WORDS, BenchError, free_port, running

MIB = 1 << 20
LARGEST_BODY = 64 * MIB
CHAT, TEXT = "/v1/chat/completions", "/completion"
PATIENCE = 120
ENDLESS = b'{"prompt": "a", "ignore_eos": true}'
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if spin %}{% for i in range(99999) %}{% for j in range(99999) %}{{ 'a' if i + j < 0 }}"
    "{% endfor %}{% endfor %}{% endif %}"
    "{% if swell %}{% for i in range(99999) %}{{ 'a' * 99999 }}{% endfor %}{% endif %}"
)


def encoded(**fields: Any) -> bytes:
    return json.dumps({"max_tokens": 1} | fields).encode()


def huge_image() -> dict[str, Any]:
    header = b"IHDR" + struct.pack(">IIBBBBB", 8193, 8192, 8, 2, 0, 0, 0)
    file = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">II", zlib.crc32(header), 0) + b"IDAT"
    return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + base64.b64encode(file).decode()}}


def cases(sees_images: bool) -> Iterator[tuple[str, str, bytes, str]]:
    """What is sent, its route and body, and words that the refusal must have."""
    chance = random.Random(1)
    prose = " ".join(chance.choices(WORDS, k=LARGEST_BODY // 4))[: LARGEST_BODY - 2 * MIB]
    yield "a body of over 64 MiB", TEXT, b" " * (LARGEST_BODY + 1), "64 MiB"
    yield "257 levels of JSON after 62 MiB", TEXT, encoded(prompt=prose)[:-1] + b',"a":' + b"[" * 257, "256"
    yield "over 2,097,152 values", TEXT, encoded(prompt=[1] * (2 * MIB)), "2097152"
    for size in 2, 8, 62:  # a server can refuse the largest by its length alone
        yield f"a prompt of {size} MiB", TEXT, encoded(prompt=prose[: size * MIB]), "context"
        yield "the same without spaces", TEXT, encoded(prompt=prose[: size * MIB].replace(" ", "e")), "context"
    yield "a message of 62 MiB", CHAT, encoded(messages=[{"role": "user", "content": prose}]), "context"
    turns = [{"role": ("user", "assistant")[i % 2], "content": prose[i : i + 500]} for i in range(100_001)]
    yield "100,001 messages", CHAT, encoded(messages=turns), "context"
    yield "257 levels of a grammar", TEXT, encoded(prompt="a", grammar=f'root ::= {"(" * 257}"a"{")" * 257}'), "256"
    yield "a grammar of too many parts", TEXT, encoded(prompt="a", grammar=f'root ::= "{prose}"'), "4194304"
    yield (
        "257 levels of a schema",
        TEXT,
        b'{"prompt":"a","json_schema":' + b'{"items":' * 257 + b"{}" + b"}" * 258,
        "256",
    )
    for size in 0, 1:  # more is refused as too long for most contexts
        messages = [{"role": "user", "content": prose[: size * MIB] or "a"}]
        for switch, deed in ("spin", "loops"), ("swell", "writes"):
            body = encoded(messages=messages, chat_template_kwargs={switch: True})
            yield f"a template that {deed} without end, on {size} MiB of messages", CHAT, body, "its input allows"
    if sees_images:
        yield (
            "an image of over 64 megapixels",
            CHAT,
            encoded(messages=[{"role": "user", "content": [huge_image()]}]),
            "64 megapixels",
        )


def send(port: int, path: str, body: bytes | None = None) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with suppress(ConnectionError):  # the answer may come before the whole body is sent
        connection.request("GET" if body is None else "POST", path, body)
    return connection


def expect_refusal(connection: http.client.HTTPConnection, words: str) -> None:
    with closing(connection):
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status < 400 or words not in answer:
        raise BenchError(f"expected a refusal with '{words}', but got {response.status}: {answer[:300]}")


def time_request(port: int, path: str, body: bytes | None, words: str) -> float:
    start = time.perf_counter()
    expect_refusal(send(port, path, body), words)
    return time.perf_counter() - start


def time_connections(port: int) -> float:
    with ExitStack() as stack:
        for _ in range(1024):
            stack.enter_context(closing(send(port, "/health"))).getresponse().read()
        return time_request(port, "/health", None, "1024")


def time_queue(port: int) -> float:
    """From when the last is sent. Any of them may be the one that is refused."""
    with ExitStack() as stack:
        stack.enter_context(
            stack.enter_context(closing(send(port, TEXT, ENDLESS[:-1] + b', "stream": true}'))).getresponse()
        ).readline()
        sent = [stack.enter_context(closing(send(port, TEXT, ENDLESS))) for _ in range(257)]
        start = time.perf_counter()
        answered = select.select([each.sock for each in sent], [], [], PATIENCE)[0]
        expect_refusal(next((each for each in sent if each.sock in answered), sent[-1]), "256")
        return time.perf_counter() - start


def time_model_file(program: str) -> float:
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, 1 << 40, 0))
        file.flush()
        start = time.perf_counter()
        done = subprocess.run([program, "info", "-m", file.name], capture_output=True, text=True, check=False)
    if done.returncode != 1 or "its header runs past" not in done.stderr:
        raise BenchError(f"expected a refusal of the header, but got: {done.stderr[:300]}")
    return time.perf_counter() - start


def measure(port: int, program: str) -> Iterator[tuple[str, float]]:
    with closing(send(port, "/props")) as connection:
        sees_images = json.load(connection.getresponse())["modalities"]["vision"]
    for name, path, body, words in cases(sees_images):
        yield name, time_request(port, path, body, words)
    yield "a model file that claims 2^40 tensors, with the program's start", time_model_file(program)
    yield "the 257th request to wait", time_queue(port)
    time.sleep(2)  # for the server to see those hang up
    yield "the 1,025th connection", time_connections(port)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", nargs="+", help="starts the server; its port, slots and template are added")
    command, port = parser.parse_args().command, free_port()
    command += ["--port", str(port), "-np", "1", "--chat-template", TEMPLATE]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))
    try:
        with running(command, f"http://127.0.0.1:{port}"):
            print("| input | refused in, ms |\n| --- | ---: |")
            for name, seconds in measure(port, command[0]):
                print(f"| {name} | {seconds * 1000:,.0f} |", flush=True)
    except (BenchError, OSError, http.client.HTTPException) as error:
        print(f"refusals.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
