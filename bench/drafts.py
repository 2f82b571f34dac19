#!/usr/bin/env python3
"""Measure `hearth serve` without drafts, with fixed lengths and with the smart length, on six kinds of text.

  bench/drafts.py MODEL --useless --peer ~/llama.cpp/build/bin
  bench/drafts.py MODEL --draft SMALLER --lengths 2,4 --texts code,rewrite -- -dev CUDA0

Each setting has a server of its own, and all are loaded at once; flags after `--` go to each of Hearth's. They start
cold and take turns. In a round they get the same seed, so they must write the same text: if not, the status is 1.
A ratio is the median over the rounds, with its 95 % interval in brackets (under ten rounds, the whole range).
"""

import argparse
import json
import random
import shlex
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from bench.conversation import BenchError, free_port, post, running  # noqa: E402
from bench.draft_texts import TEXTS, Text  # noqa: E402

NONE, CONTROL, SMART, USELESS, OURS, PEER = "no drafts", "control", "smart", "useless", "Hearth", "llama.cpp"
SHARED_FLAGS = ["-c", "2048", "-np", "1"]
REPORT_VERSION = 1


@dataclass
class Reply:
    text: str
    tokens: int
    speed: float  # tokens per second
    drafted: int
    accepted: int


Results = dict[str, dict[str, list[Reply]]]  # by text and setting, one for each round


def ask(url: str, text: Text, seed: int, o: argparse.Namespace) -> Reply:
    messages = [{"role": role, "content": c} for role, c in (("system", text.system), ("user", text.user)) if c]
    body = {"messages": messages, "seed": seed, "max_tokens": o.tokens, "ignore_eos": text.is_open_ended}
    body |= {"temperature": o.temperature if text.is_open_ended else 0, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
    with post(f"{url}/v1/chat/completions", body) as response:
        answer = json.load(response)
    message, timings = answer["choices"][0]["message"], answer["timings"]
    return Reply(
        (message.get("reasoning_content") or "") + (message.get("content") or ""),
        timings["predicted_n"],
        timings["predicted_per_second"],
        timings.get("draft_n", 0),
        timings.get("draft_n_accepted", 0),
    )


def spoil(source: Path, folder: Path, tensor: str) -> str:
    """A copy with one matrix's lines moved along: as slow a drafter as before, and almost never right."""
    import gguf  # only this needs more than Python's own library
    import numpy as np

    copy = shutil.copyfile(source, folder / "useless.gguf")
    found = [t for t in gguf.GGUFReader(copy, "r+").tensors if t.name.endswith(tensor)]
    if not found:
        raise BenchError(f"{source} has no {tensor}: --useless needs a model with an MTP block, or --draft")
    found[0].data[:] = np.roll(found[0].data, 7, 0)
    return str(copy)


def fixed(length: int) -> list[str]:
    return ["--no-spec-smart", "--spec-draft-n-max", str(length)]


def drafter_flags(o: argparse.Namespace) -> list[str]:
    return ["-m", str(o.model), *(["-md", str(o.draft)] if o.draft else [])]


def hearth(o: argparse.Namespace, *flags: str) -> list[str]:
    return [str(o.hearth), "serve", *SHARED_FLAGS, "--no-cache-disk", *flags, *o.flags]


def speed_commands(o: argparse.Namespace, folder: Path) -> dict[str, list[str]]:
    types = ["--spec-type", o.spec_type] if o.spec_type else []
    commands = {NONE: hearth(o, "-m", str(o.model), "--spec-type", "none")}
    commands |= {CONTROL: commands[NONE]} if o.control else {}
    commands |= {f"fixed {n}": hearth(o, *drafter_flags(o), *types, *fixed(n)) for n in o.lengths}
    commands[SMART] = hearth(o, *drafter_flags(o), *types)
    if o.useless and o.draft:
        spoilt = spoil(o.draft, folder, "token_embd.weight")
        commands[USELESS] = hearth(o, "-m", str(o.model), "-md", spoilt, "--spec-type", "draft-simple")
    elif o.useless:
        commands[USELESS] = hearth(o, "-m", spoil(o.model, folder, "eh_proj.weight"), "--spec-type", "draft-mtp")
    return commands


def acceptance_commands(o: argparse.Namespace) -> dict[str, list[str]]:
    flags = [*drafter_flags(o), "--spec-type", "draft-simple" if o.draft else "draft-mtp", "--spec-draft-p-min", "0"]
    peer = [str(o.peer / "llama-server"), *SHARED_FLAGS, *flags, "--spec-draft-n-max", str(o.peer_length)]
    return {OURS: hearth(o, *flags, *fixed(o.peer_length)), PEER: peer + shlex.split(o.peer_flags)}


def measure(commands: dict[str, list[str]], o: argparse.Namespace) -> Results:
    results: Results = {name: {setting: [] for setting in commands} for name in o.texts}
    with ExitStack() as servers:
        urls, order = [], random.Random(0)
        for setting, command in commands.items():
            port = free_port()
            urls.append((setting, f"http://127.0.0.1:{port}"))
            servers.enter_context(running([*command, "--host", "127.0.0.1", "--port", str(port)], urls[-1][1]))
        for seed in range(1, o.rounds + 1):
            for name in o.texts:
                for setting, url in order.sample(urls, len(urls)):
                    results[name][setting].append(ask(url, TEXTS[name], seed, o))
    return results


def with_total(results: Results) -> Results:
    rows = list(results.values())
    return results | ({"all": {s: [r for row in rows for r in row[s]] for s in rows[0]}} if len(rows) > 1 else {})


def ratios(replies: list[Reply], others: list[Reply]) -> list[float]:
    return [a.speed / b.speed for a, b in zip(replies, others, strict=True) if b.speed] or [float("nan")]


def spread(values: list[float]) -> str:
    """The median, and the two values that hold the true one between them 19 times in 20."""
    ordered = sorted(values)
    outer = max(round(len(values) / 2 - 0.98 * len(values) ** 0.5) - 1, 0)
    return f"{statistics.median(values):.2f} ({ordered[outer]:.2f}-{ordered[-1 - outer]:.2f})"


def acceptance(replies: list[Reply]) -> str:
    accepted, drafted = sum(r.accepted for r in replies), sum(r.drafted for r in replies)
    return f"{accepted / drafted:.1%} of {drafted}" if drafted else "no drafts"


def speed_row(replies: dict[str, list[Reply]]) -> dict[str, str]:
    plain = replies[NONE]
    gains = {s: statistics.median(ratios(r, plain)) for s, r in replies.items() if s.startswith("fixed")}
    row = {f"{NONE}, t/s": f"{statistics.median(r.speed for r in plain):.1f}"}
    row |= {setting: f"{gain:.2f}" for setting, gain in gains.items()}
    row |= {
        setting: spread(ratios(replies[setting], plain)) for setting in (SMART, USELESS, CONTROL) if setting in replies
    }
    if gains:
        row["smart to best fixed"] = spread(ratios(replies[SMART], replies[max(gains, key=gains.__getitem__)]))
    return row | {"smart accepts": acceptance(replies[SMART])}


def print_table(rows: dict[str, dict[str, str]]) -> None:
    heads = list(next(iter(rows.values())))
    lines = [["text", *heads], ["---", *["---:"] * len(heads)], *([name, *row.values()] for name, row in rows.items())]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def differences(results: Results) -> list[str]:
    return [
        f"{name}, round {i + 1}: the text of {setting!r} is not that of {NONE!r}"
        for name, row in results.items()
        for setting, replies in row.items()
        for i, reply in enumerate(replies)
        if reply.text != row[NONE][i].text
    ]


def run(o: argparse.Namespace, folder: Path) -> list[str]:
    report, faults = {}, []
    if not o.acceptance_only:
        report["speed"] = results = measure(speed_commands(o, folder), o)
        print_table({name: speed_row(row) for name, row in with_total(results).items()})
        faults = differences(results)
    if o.peer:
        report["acceptance"] = results = measure(acceptance_commands(o), o)
        print_table({name: {s: acceptance(r) for s, r in row.items()} for name, row in with_total(results).items()})
    if o.json:
        content = {"version": REPORT_VERSION, "command": sys.argv, **report}
        o.json.write_text(json.dumps(content, default=asdict, ensure_ascii=False), "utf-8")
    return faults


def lengths(listed: str) -> list[int]:
    return [int(n) for n in listed.split(",") if n]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", type=Path)
    add("--hearth", type=Path, default=ROOT / "build" / "hearth", help="the program (%(default)s)")
    add("--draft", type=Path, help="a draft model")
    add("--spec-type", help="the drafters (Hearth's default)")
    add("--lengths", type=lengths, default="1,2,3,7,15", help="the fixed ones; may be empty (%(default)s)")
    add("--useless", action="store_true", help="also with a spoilt copy of the draft model, or of the MTP block")
    add("--control", action="store_true", help="also without drafts a second time, which shows the noise")
    add("--texts", type=lambda listed: listed.split(","), default=",".join(TEXTS), help="(%(default)s)")
    add("--temperature", type=float, default=0.8, help="the rewrite is always greedy (%(default)s)")
    add("-n", "--tokens", type=int, default=256, help="in a reply (%(default)s)")
    add("-r", "--rounds", type=int, default=5, help="(%(default)s)")
    add("--peer", type=Path, metavar="FOLDER", help="of llama-server, to compare how many drafted tokens are accepted")
    add("--peer-length", type=int, default=3, help="of each draft in that comparison (%(default)s)")
    add("--peer-flags", default="", help="more flags for llama-server")
    add("--acceptance-only", action="store_true", help="only that comparison, which needs no quiet machine")
    add("--json", type=Path, metavar="FILE", help="gets every reply and its figures")
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    o = parser.parse_args(sys.argv[1:cut], argparse.Namespace(flags=sys.argv[cut + 1 :]))
    if unknown := set(o.texts) - set(TEXTS):
        parser.error(f"no text is called {min(unknown)!r}")
    if o.rounds < 1 or o.tokens < 2:
        parser.error("it takes at least one round of two tokens")
    if o.acceptance_only and not o.peer:
        parser.error("--acceptance-only needs --peer")
    try:
        with tempfile.TemporaryDirectory() as folder:
            faults = run(o, Path(folder))
    except (BenchError, OSError) as failure:
        faults = [str(failure)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
