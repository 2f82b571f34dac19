#!/usr/bin/env python3
"""Play a long chat against a server, and print the time to the first token of each thing that a user does.

bench/conversation.py --tokens 100000 -- build/hearth serve -m MODEL
bench/conversation.py --tokens 8000 --url http://127.0.0.1:8080
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

WORDS = "the a of and to in it was he she they door night road fire said went saw old long cold under again".split()  # noqa: SIM905
MESSAGE_WORDS = 150
REPLY_TOKENS = 24
START_SECONDS = 600

Message = dict[str, str]


class BenchError(Exception):
    pass


@dataclass
class Answer:
    seconds: float  # to the first token
    read: int | None  # tokens of the prompt that the server says it ran
    text: str


def post(url: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        raise BenchError(f"{url} answered {error.code}: {error.read().decode(errors='replace')[:300]}") from error
    except OSError as error:
        raise BenchError(f"cannot reach {url}: {error}") from error


class Chat:
    def __init__(self, url: str, tokens: int, seed: int = 1) -> None:
        self.url, self.random, self.last = url, random.Random(seed), Answer(0, None, "")
        with post(f"{url}/tokenize", {"content": " ".join(self.prose() for _ in range(20))}) as response:
            each = len(json.load(response)["tokens"]) / 20 + 8  # with the template's own
        count = max(round(tokens / each / 2), 2) * 2
        roles = ["system", *(["user", "assistant"] * (count // 2))][:count]
        self.messages = [{"role": role, "content": self.prose()} for role in roles]

    def prose(self, words: int = MESSAGE_WORDS) -> str:
        return " ".join(self.random.choices(WORDS, k=words))

    def send(self, messages: list[Message]) -> Answer:
        body = {"messages": messages, "stream": True, "max_tokens": REPLY_TOKENS, "ignore_eos": True}
        answer, start = Answer(0, None, ""), time.perf_counter()
        with post(f"{self.url}/v1/chat/completions", body) as response:
            for line in response:
                event = json.loads(line[6:]) if line.startswith(b"data: {") else {}
                if "error" in event:
                    raise BenchError(f"the reply failed: {event['error']}")
                delta = (event.get("choices") or [{}])[0].get("delta", {})
                if not answer.seconds and (delta.get("content") or delta.get("reasoning_content")):
                    answer.seconds = time.perf_counter() - start
                answer.text += delta.get("content") or ""
                answer.read = event.get("timings", {}).get("prompt_n", answer.read)
        answer.seconds = answer.seconds or time.perf_counter() - start
        return answer

    def regenerate(self) -> Answer:
        self.last = self.send(self.messages)
        return self.last

    def next_turn(self) -> Answer:
        self.messages += [{"role": "assistant", "content": self.last.text}, {"role": "user", "content": self.prose(15)}]
        return self.regenerate()

    def go_on(self) -> Answer:
        return self.send([*self.messages, {"role": "assistant", "content": self.regenerate().text}])

    def come_back(self) -> Answer:
        self.send([{"role": "user", "content": "Give this a title: " + self.prose()}])
        return self.next_turn()

    def edit(self, place: float) -> Answer:
        self.messages[min(int(place * len(self.messages)), len(self.messages) - 1)]["content"] += " " + self.prose(3)
        return self.regenerate()


# In order: what is done, and whether it is cheap enough to repeat.
ACTIONS: dict[str, tuple[Callable[[Chat], Answer], bool]] = {
    "next turn": (Chat.next_turn, True),
    "regenerate": (Chat.regenerate, True),
    "continue": (Chat.go_on, True),
    "return from a side request": (Chat.come_back, True),
    "edit near the end": (lambda chat: chat.edit(0.9), False),
    "edit in the middle": (lambda chat: chat.edit(0.5), False),
}
RESTART = "next turn after a restart"
START = "a short message, from the start of the process"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_ready(url: str) -> bool:
    try:
        with urllib.request.urlopen(f"{url}/health"):
            return True
    except OSError:
        return False


@contextmanager
def running(command: list[str], url: str) -> Iterator[int]:
    """Gives the server's process id, or 0 without a command."""
    if not command:
        yield 0
        return
    if is_ready(url):
        raise BenchError(f"another server already answers at {url}")
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not begin to answer at {url}")
            time.sleep(0.05)
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def show(action: str, answers: list[Answer]) -> None:
    counts = [answer.read for answer in answers if answer.read is not None]
    milliseconds = 1000 * statistics.median(answer.seconds for answer in answers)
    print(f"| {action} | {milliseconds:,.0f} | {f'{statistics.median_low(counts):,}' if counts else ''} |", flush=True)


def start_and_ask(o: argparse.Namespace) -> Answer:
    start = time.perf_counter()
    with running(o.command, o.url):
        chat = Chat(o.url, 0)
        ready = time.perf_counter() - start
        answer = chat.send([{"role": "user", "content": chat.prose(15)}])
    return Answer(ready + answer.seconds, answer.read, answer.text)


def play(o: argparse.Namespace) -> None:
    print("| action | first token, ms | tokens read |\n| --- | ---: | ---: |")
    if o.starts:
        show(START, [start_and_ask(o) for _ in range(o.starts)])
        return
    with running(o.command, o.url):
        chat = Chat(o.url, o.tokens)
        # The server may remember an earlier run, so each starts differently.
        chat.messages[0]["content"] = f"{random.getrandbits(32):08x} {chat.messages[0]['content']}"
        show("first reading", [chat.regenerate()])
        for name, (action, is_cheap) in ACTIONS.items():
            if name in o.only:
                show(name, [action(chat) for _ in range(o.repetitions if is_cheap else 1)])
    if o.command and RESTART in o.only:
        with running(o.command, o.url):
            show(RESTART, [chat.next_turn()])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("command", nargs="*", help="starts the server; default: it is running already")
    add("--url", default="http://127.0.0.1:8080", help="where the server listens (%(default)s)")
    add("--tokens", type=int, default=8000, help="about how long the chat is (%(default)s)")
    add("-r", "--repetitions", type=int, default=5, help="of each cheap action (%(default)s)")
    add("--only", action="append", choices=[*ACTIONS, RESTART], help="an action to play; may be repeated (all)")
    add("--starts", type=int, default=0, metavar="N", help="only starts the server N times, and times its first token")
    o = parser.parse_args()
    if o.starts and not o.command:
        parser.error("--starts needs the server's command")
    o.only, o.repetitions = o.only or [*ACTIONS, RESTART], max(o.repetitions, 1)
    try:
        play(o)
    except BenchError as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
