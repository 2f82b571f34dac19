#!/usr/bin/env python3
"""Time the replies that `hearth serve` streams with several samplers, as a share of the speed in `hearth bench`.

bench/streaming.py MODEL -dev CUDA0
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from bench import compare  # noqa: E402
from bench.conversation import BenchError, free_port, post, running  # noqa: E402

PENALTIES = {"min_p": 0.1, "dry_multiplier": 0.8, "repeat_penalty": 1.1, "presence_penalty": 0.1}
SAMPLERS: dict[str, dict[str, float]] = {
    "greedy": {"temperature": 0},
    "the defaults": {},
    "with min-p, DRY and penalties": PENALTIES,
    "the same with `top_k` 0 and `top_p` 1": PENALTIES | {"top_k": 0, "top_p": 1},
}


def stream(url: str, tokens: int, settings: dict[str, float]) -> float:
    """Tokens per second by the client's clock, from before it sends a prompt of one token."""
    body = {"prompt": [65], "stream": True, "n_predict": tokens, "ignore_eos": True, **settings}
    start = time.perf_counter()
    with post(f"{url}/completion", body) as response:
        events = [line[6:] for line in response if line.startswith(b"data: {")]
    seconds = time.perf_counter() - start
    last = json.loads(events[-1]) if events else {}
    if last.get("tokens_predicted") != tokens:
        raise BenchError(f"a reply did not have {tokens} tokens, and ended with {str(last)[:300]}")
    return tokens / seconds


def measure(o: argparse.Namespace) -> None:
    shared, port = ["-m", o.model, *(["-dev", o.device] if o.device else [])], free_port()
    work = ["-p", "0", "-n", str(o.tokens), "-r", str(o.rounds), "-o", "jsonl"]
    bench = statistics.median(json.loads(compare.run([o.hearth, "bench", *shared, *work]))["samples_ts"])
    plain = ["-c", str(2 * o.tokens), "--spec-type", "none", "--no-cache-disk", "--host", "127.0.0.1"]
    url = f"http://127.0.0.1:{port}"
    with running([o.hearth, "serve", *shared, *plain, "--port", str(port)], url):
        rounds = [[stream(url, o.tokens, settings) for settings in SAMPLERS.values()] for _ in range(1 + o.rounds)]
    print(f"| samplers | tokens per second | of `hearth bench`, which gives {bench:,.1f} |\n| --- | ---: | ---: |")
    for name, speeds in zip(SAMPLERS, zip(*rounds[1:], strict=True), strict=True):
        print(f"| {name} | {statistics.median(speeds):,.1f} | {statistics.median(speeds) / bench:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--hearth", default=str(ROOT / "build" / "hearth"), help="the program (build/hearth)")
    parser.add_argument("-dev", "--device", help="(Hearth's choice)")
    parser.add_argument("-n", "--tokens", type=int, default=512, help="in a reply (%(default)s)")
    parser.add_argument("-r", "--rounds", type=int, default=5, help="after one that does not count (%(default)s)")
    o = parser.parse_args()
    if min(o.tokens, o.rounds) < 1:
        parser.error("nothing to measure: see -n and -r")
    try:
        measure(o)
    except (BenchError, compare.BenchError) as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
