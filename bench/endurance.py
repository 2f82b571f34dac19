#!/usr/bin/env python3
"""Hold several long chats with one server for a long time, and fail on an error or on memory that grows. For Linux.

bench/endurance.py -- build/hearth serve -m MODEL -cram 16 --cache-disk 64 --expert-l2-mib 5 --no-spec-smart
"""

import argparse
import itertools
import random
import re
import statistics
import sys
import threading
import urllib.request
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from http.client import HTTPException
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.conversation import ACTIONS, BenchError, Chat, post, running

USERS, REPORTS, MOST_GROWTH = 3, 12, 1.02
SAMPLES_IN_A_REPORT = 300  # memory swings by several percent with the requests in flight
ACTIONS_IN_A_CHAT = 40


def hang_up(chat: Chat) -> None:
    with post(f"{chat.url}/v1/chat/completions", {"messages": chat.messages, "stream": True}) as response:
        response.readline()


def use(o: argparse.Namespace, user: int, stop: threading.Event) -> int:
    """Returns how many actions there were."""
    chance, count = random.Random(user), 0
    actions: list[Callable[[Chat], object]] = [Chat.next_turn] * 3 + [hang_up] + [do for do, _ in ACTIONS.values()]
    for count in itertools.count():
        if stop.is_set():
            break
        if count % ACTIONS_IN_A_CHAT == 0:
            chat = Chat(o.url, chance.randint(o.tokens // 4, o.tokens), chance.getrandbits(32))
        chance.choice(actions)(chat)
    return count


def read_status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def read_own_mib(pid: int) -> float:
    """Leaves out mapped files and counts swap: what the system takes back meanwhile would hide growth."""
    return sum(read_status(pid, field) for field in ("RssAnon", "RssShmem", "VmSwap")) / 1024


def find_faults(memory_mib: list[float], metrics: str) -> list[str]:
    """The first third is for the caches to fill."""
    third = len(memory_mib) // 3
    middle, last = max(memory_mib[third : 2 * third]), max(memory_mib[2 * third :])
    uses = [float(n) for n in re.findall(r"expert_uses_total\{.*\} (\S+)", metrics)]
    drafted = [float(n) for n in re.findall(r"^\S+num_draft_tokens_total (\S+)", metrics, re.M)]
    checks = {
        f"memory grew from {middle:.1f} to {last:.1f} MiB": last <= MOST_GROWTH * middle,
        "no token was drafted": any(drafted),
        "experts did not come from several tiers": sum(count > 0 for count in uses) > 1,
    }
    return [fault for fault, holds in checks.items() if not holds]


def endure(o: argparse.Namespace) -> list[str]:
    stop, memory_mib = threading.Event(), []
    with running(o.command, o.url) as pid, ThreadPoolExecutor(USERS) as pool:
        users = [pool.submit(use, o, user, stop) for user in range(USERS)]
        print("| minutes | own MiB, mean | most | open files | threads |\n| ---: | ---: | ---: | ---: | ---: |")
        try:
            for report in range(1, REPORTS + 1):
                samples = []
                for _ in range(SAMPLES_IN_A_REPORT):
                    for failed in wait(users, 60 * o.minutes / REPORTS / SAMPLES_IN_A_REPORT, FIRST_EXCEPTION).done:
                        failed.result()
                    samples.append(read_own_mib(pid))
                memory_mib.append(max(samples))
                counts = f"{len(list(Path(f'/proc/{pid}/fd').iterdir()))} | {read_status(pid, 'Threads')}"
                sizes = f"{statistics.mean(samples):.1f} | {max(samples):.1f}"
                print(f"| {o.minutes * report / REPORTS:.3g} | {sizes} | {counts} |", flush=True)
        finally:
            stop.set()
        print(f"\n{sum(user.result() for user in users):,} actions")
        with urllib.request.urlopen(f"{o.url}/metrics") as response:
            metrics = response.read().decode()
    print(*re.findall(r"^[^#].*(?:tokens\w*_total|uses_total).*", metrics, re.M), sep="\n")
    return find_faults(memory_mib, metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", nargs="+", help="starts the server")
    parser.add_argument("--url", default="http://127.0.0.1:8080", help="where the server listens (%(default)s)")
    parser.add_argument("--minutes", type=float, default=60, help="(%(default)s)")
    parser.add_argument("--tokens", type=int, default=8000, help="about the most that a chat starts with (%(default)s)")
    try:
        faults = endure(parser.parse_args())
    except (BenchError, OSError, HTTPException) as error:
        faults = [str(error)]
    if faults:
        sys.exit("error: " + "; ".join(faults))


if __name__ == "__main__":
    main()
