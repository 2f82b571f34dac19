#!/usr/bin/env python3
"""Measures a model in two shares beside the same model in one, through the server. For Linux.

bench/stages.py MODEL.gguf --cores 8       one process on 8 cores; two ranks on 8 cores each
bench/stages.py MODEL.gguf --gpu CUDA0     that GPU once; and twice, so that only the cost of the cut shows
"""

import argparse
import json
import os
import random
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEQUENCES = 8
PATIENCE_SECONDS = 600
MIB = 1 << 20
ALL_REPLIES, HALF_OF_THEM = f"{SEQUENCES} replies alone", f"{SEQUENCES // 2} replies alone"


@dataclass(frozen=True)
class Layout:
    """`prefixes` has what comes before the program, for each rank."""

    prefixes: list[list[str]]
    flags: list[str]

    def command(self, args: argparse.Namespace, *words: str) -> list[str]:
        context = max(args.prompt + 256, SEQUENCES * (args.depth + 3 * args.reply + 64))
        common = ["-m", args.model, "-c", context, "-np", SEQUENCES, "-cram", 0, "--spec-type", "none"]
        each = [[*prefix, args.hearth, *words, *common, *self.flags, *args.flags] for prefix in self.prefixes]
        ranks = [word for own in each for word in (":", "-n", 1, *own)][1:]
        return list(map(str, each[0] if len(each) == 1 else [*shlex.split(args.mpirun), *ranks]))


def physical_cores() -> list[int]:
    """One hardware thread of each core that this process may use."""
    first: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        first.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(first.values())


def choose_layouts(args: argparse.Namespace) -> tuple[Layout, Layout]:
    split = ["-ts", args.split] if args.split else []
    if args.gpu and args.ranks:
        return Layout([[]], ["-dev", args.gpu]), Layout([[], []], ["-dev", args.gpu, *split])
    if args.gpu:
        return Layout([[]], ["-dev", args.gpu]), Layout([[]], ["-dev", f"{args.gpu},{args.gpu}", *split])
    cores = physical_cores()
    each = args.cores or len(cores) // 2
    if not 1 <= each <= len(cores) // 2:
        sys.exit(f"two ranks of {each} cores need more than the {len(cores)} that are here")
    own = [["taskset", "-c", ",".join(map(str, cores[rank * each : (rank + 1) * each]))] for rank in range(2)]
    flags = ["-dev", "CPU", "-t", str(each)]
    return Layout(own[:1], flags), Layout(own, [*flags, *split])


def family(pid: int) -> list[int]:
    lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    return [pid, *(found for child in " ".join(lists).split() for found in family(int(child)))]


def ranks_of(pid: int, program: Path) -> list[int]:
    def rank(process: int) -> int:
        found = re.search(rb"(?:OMPI_COMM_WORLD|PMI)_RANK=(\d+)", Path(f"/proc/{process}/environ").read_bytes())
        return int(found[1]) if found else 0

    return sorted((each for each in family(pid) if Path(f"/proc/{each}/exe").samefile(program)), key=rank)


@contextmanager
def serving(command: list[str], program: Path) -> Iterator[tuple[str, list[int]]]:
    with tempfile.NamedTemporaryFile("r") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not (found := re.search(r"listening on (\S+)", Path(log.name).read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{shlex.join(command)} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.02)
            ranks = ranks_of(process.pid, program)
            yield found[1], ranks
            os.kill(ranks[0], signal.SIGTERM)
            process.wait(PATIENCE_SECONDS)
        finally:
            for pid in family(process.pid) if process.poll() is None else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()


def complete(url: str, prompt: list[int], count: int) -> Any:
    body = {"prompt": prompt, "n_predict": count, "ignore_eos": True, "return_tokens": True, "seed": prompt[0]}
    request = urllib.request.Request(f"{url}/completion", json.dumps(body | {"temperature": 1}).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as reply:
        return json.load(reply)


def measure_speeds(url: str, args: argparse.Namespace, chance: random.Random) -> dict[str, float]:
    """Tokens a second. The conversations go on from one row to the next, so only the first has prompts to read."""

    def tokens(count: int) -> list[int]:
        return [chance.randrange(1000) for _ in range(count)]

    def go_on(chat: list[int]) -> None:
        chat += complete(url, chat, args.reply)["tokens"]

    def together(some: list[list[int]]) -> float:
        with ThreadPoolExecutor(SEQUENCES) as pool:
            start = time.perf_counter()
            list(pool.map(go_on, some))
            return len(some) * int(args.reply) / (time.perf_counter() - start)

    complete(url, tokens(20), 3)
    chats = [tokens(args.depth) for _ in range(SEQUENCES)]
    return {
        f"{SEQUENCES} replies of {args.reply}, with their prompts of {args.depth}": together(chats),
        ALL_REPLIES: together(chats),
        HALF_OF_THEM: together(chats[: SEQUENCES // 2]),
        "one reply": complete(url, chats[-1], args.reply)["timings"]["predicted_per_second"],
        f"a prompt of {args.prompt}": complete(url, tokens(args.prompt), 1)["timings"]["prompt_per_second"],
    }


def peak_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def measure(layout: Layout, args: argparse.Namespace) -> tuple[dict[str, float], list[int]]:
    chance = random.Random(1)
    with serving(layout.command(args, "serve", "--port", "0", "--no-cache-disk"), args.hearth) as (url, ranks):
        runs = [measure_speeds(url, args, chance) for _ in range(args.repetitions)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}, list(map(peak_bytes, ranks))


def print_memory(layout: Layout, args: argparse.Namespace, whole_peak: int, peaks: list[int]) -> None:
    """A rank's share is its weights and caches, as `hearth info` counts them."""
    done = subprocess.run(layout.command(args, "info", "-o", "json"), stdin=subprocess.DEVNULL, capture_output=True)
    rows = [
        (f"rank {device['rank']}, {device['layers']} layers", device["weight_bytes"] + device["cache_bytes"], peak)
        for device, peak in zip(json.loads(done.stdout)["devices"], peaks, strict=True)
    ]
    print("\n| MiB | weights and caches | peak | ratio |\n| --- | ---: | ---: | ---: |")
    for name, share, peak in [("one process", sum(row[1] for row in rows), whole_peak), *rows]:
        print(f"| {name} | {share / MIB:.0f} | {peak / MIB:.0f} | {peak / share:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--hearth", type=Path, default=Path(__file__).resolve().parent.parent / "build" / "hearth")
    parser.add_argument("--gpu", metavar="DEVICE")
    parser.add_argument("--ranks", action="store_true", help="with --gpu: each share has its own process")
    parser.add_argument("--cores", type=int, default=0, help="of each rank (half of all)")
    parser.add_argument("--mpirun", default="mpirun --bind-to none", help="with its flags (%(default)s)")
    parser.add_argument("--split", metavar="N,N", help="as -ts")
    parser.add_argument("--prompt", type=int, default=4096, help="tokens (%(default)s)")
    parser.add_argument("--reply", type=int, default=64, help="tokens (%(default)s)")
    parser.add_argument("--depth", type=int, default=128, help="tokens before each reply (%(default)s)")
    parser.add_argument("--repetitions", type=int, default=3, help="of which the median counts (%(default)s)")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more for hearth")
    args = parser.parse_args()
    if args.gpu and args.cores:
        parser.error("--cores applies only without --gpu")

    one, two = choose_layouts(args)
    (whole, [whole_peak]), (cut, peaks) = measure(one, args), measure(two, args)
    print(f"{args.model.name}: {' '.join(two.flags)}, in {len(two.prefixes)} process(es)\n")
    print("| tokens/s | one share | two | ratio |\n| --- | ---: | ---: | ---: |")
    for name in whole:
        print(f"| {name} | {whole[name]:.1f} | {cut[name]:.1f} | {cut[name] / whole[name]:.3f} |", flush=True)
    if not args.gpu:
        limit = 2 * whole[HALF_OF_THEM] / whole[ALL_REPLIES]
        print(f"\nIn two groups, each of which reads all weights, {ALL_REPLIES} could reach a ratio of {limit:.2f}.")
        print_memory(two, args, whole_peak, peaks)


if __name__ == "__main__":
    main()
