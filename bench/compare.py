#!/usr/bin/env python3
"""Run `hearth bench` and an installed llama.cpp in turn on the same files, and print their speeds as a ratio table.

  bench/compare.py --peer ~/llama.cpp/build/bin llama-1b
  bench/compare.py --peer PEER -dev CUDA0 -p 4,8,16,512 -np 8,32 --rounds 1 -r 5 llama-8b my.gguf

Each figure is the median of all repetitions of all rounds. In a round each engine loads a model once for each cache
type, and once more for -np where it needs to. So `--rounds 1 -r 5` takes the least time.
"""

import argparse
import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HEARTH, PEER = "hearth", "peer"
REPORT_VERSION = 1


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Work:
    prompt: int = 0
    decode: int = 0
    depth: int = 0
    sequences: int = 1

    def __str__(self) -> str:
        name = f"prompt of {self.prompt}" if self.prompt else "decode"
        name += f", {self.sequences} sequences" if self.sequences > 1 else ""
        return name + (f" at depth {self.depth}" if self.depth else "")


@dataclass
class Process:
    engine: str
    command: list[str]
    works: list[Work]


@dataclass
class Row:
    model: str
    cache: str
    work: Work
    samples: dict[str, list[float]] = field(default_factory=dict)  # tokens per second, by engine
    bandwidth_shares: list[float] = field(default_factory=list)  # Hearth's, of the measured limit

    def median(self, engine: str) -> float | None:
        return statistics.median(self.samples[engine]) if engine in self.samples else None

    def ratio(self) -> float | None:
        ours, theirs = self.median(HEARTH), self.median(PEER)
        return ours / theirs if ours and theirs else None


@dataclass
class Report:
    rows: list[Row] = field(default_factory=list)
    engines: dict[str, str] = field(default_factory=dict)  # version, device and threads
    commands: list[str] = field(default_factory=list)
    synthetic: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def joined(numbers: list[int]) -> str:
    return ",".join(map(str, numbers)) or "0"


def single_works(o: argparse.Namespace) -> list[Work]:
    lengths = [(prompt, 0) for prompt in o.prompts] + ([(0, o.decode)] if o.decode else [])
    return [Work(prompt, decode, depth) for depth in o.depths for prompt, decode in lengths]


def parallel_works(o: argparse.Namespace) -> list[Work]:
    return [Work(decode=o.decode, sequences=count) for count in o.sequences]


def flags(defaults: dict[str, object], extra: list[str]) -> list[str]:
    """A flag in `extra` replaces its default, since llama-bench would measure with both."""
    return [word for name, value in defaults.items() if name not in extra for word in (name, str(value))] + extra


def plan_round(o: argparse.Namespace, model: Path, cache: str) -> list[Process]:
    """The processes of one round, with the engines in turn."""
    shared: dict[str, object] = {"-m": model, "-dev": o.device, "-ctk": cache, "-ctv": cache}
    shared |= {"-t": o.threads} if o.threads else {}
    best = shared | {"-fa": 1} | ({"-ngl": 0} if o.device == "none" else {"-ngl": 999, "-ub": 2048})
    tests = {"-p": joined(o.prompts), "-n": o.decode, "-d": joined(o.depths), "-r": o.repetitions, "-o": "jsonl"}
    single, parallel = single_works(o), parallel_works(o)

    def hearth(changes: dict[str, object], works: list[Work]) -> Process:
        return Process(HEARTH, [o.hearth, "bench", *flags(shared | tests | changes, o.hearth_flags)], works)

    first = hearth({}, single)
    peer = Process(PEER, [str(o.peer / "llama-bench"), *flags(best | tests, o.peer_flags)], single)
    if not parallel:
        return [first, peer]

    context = max(o.sequences) * (o.decode + -o.decode % 256)
    batches = {
        "-c": context,
        "-npp": 0,
        "-ntg": o.decode,
        "-npl": joined(o.sequences * o.repetitions),
        "--output-format": "jsonl",
    }
    batched = Process(PEER, [str(o.peer / "llama-batched-bench"), *flags(best | batches, o.peer_flags)], parallel)
    if o.depths == [0]:
        return [hearth({"-np": joined([1, *o.sequences])}, single + parallel), peer, batched]
    # In one process, Hearth would also take every one of the sequences to every depth.
    return [first, peer, hearth({"-p": 0, "-d": 0, "-np": joined(o.sequences)}, parallel), batched]


def run(command: list[str], cwd: Path | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        raise BenchError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        last_words = " / ".join(done.stderr.strip().splitlines()[-3:])
        raise BenchError(f"`{shlex.join(command)}` ended with status {done.returncode}: {last_words}")
    return done.stdout


def read_records(output: str) -> Iterator[tuple[Work, list[float], dict[str, Any]]]:
    for line in output.splitlines():
        if not line.startswith("{"):
            continue
        try:
            r = json.loads(re.sub(r": -?(nan|inf)\b", ": null", line))  # the speed of a prompt of no tokens
            if "speed_tg" in r:
                yield Work(decode=r["tg"], sequences=r["pl"]), [r["speed_tg"]], r
            else:
                yield Work(r["n_prompt"], r["n_gen"], r.get("n_depth", 0), r.get("n_parallel", 1)), r["samples_ts"], r
        except (ValueError, KeyError) as error:
            raise BenchError(f"cannot read the result {line[:200]}: {error!r}") from error


def describe_engine(record: dict[str, Any], device: str) -> str:
    build = f"b{record['build_number']} " if record.get("build_number") else ""
    hardware = record.get("cpu_info" if device == "none" else "gpu_info") or device
    return f"{build}{record['build_commit']} on {hardware.strip()}, threads: {record.get('n_threads')}"


def measure(o: argparse.Namespace, process: Process, rows: dict[Work, Row], report: Report) -> None:
    command = shlex.join(process.command)
    if command not in report.commands:
        report.commands.append(command)
    records = list(read_records(run(process.command)))
    for work in process.works:
        mine = [(samples, record) for found, samples, record in records if found == work]
        speeds = [speed for samples, _ in mine for speed in samples]
        if len(speeds) != o.repetitions:
            raise BenchError(f"`{command}` gave {len(speeds)} results for {work}, not {o.repetitions}")
        row, record = rows[work], mine[0][1]
        row.samples.setdefault(process.engine, []).extend(speeds)
        if "bandwidth_share" in record:
            row.bandwidth_shares.append(record["bandwidth_share"])
        if "build_commit" in record:
            report.engines[process.engine] = describe_engine(record, o.device)
        print(f"{row.model}, {row.cache}, {work}: {process.engine} {statistics.median(speeds):.1f}", file=sys.stderr)


def is_preset(model: str) -> bool:
    return not (Path(model).exists() or model.endswith(".gguf") or "/" in model)


@contextmanager
def model_file(o: argparse.Namespace, model: str) -> Iterator[Path]:
    """A preset is written first, and removed afterwards unless --keep names a folder for it."""
    if not is_preset(model):
        yield Path(model)
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(o.keep or scratch).resolve() / f"{model}{'-' + o.type if o.type else ''}.gguf"
        if not path.exists():
            run([sys.executable, "-m", "tools.synth", model, str(path), *(["--type", o.type] if o.type else [])], ROOT)
        yield path


def compare_model(o: argparse.Namespace, model: str, report: Report) -> None:
    with model_file(o, model) as path:
        name = path.stem
        if is_preset(model):
            report.synthetic.append(name)
        for cache in o.caches:
            rows = {work: Row(name, cache, work) for work in single_works(o) + parallel_works(o)}
            report.rows += rows.values()
            for process in plan_round(o, path, cache) * o.rounds:
                measure(o, process, rows, report)


def markdown(report: Report, o: argparse.Namespace) -> str:
    def cell(number: float | None, form: str) -> str:
        return "" if number is None else form.format(number)

    lines = [
        "| model | cache | work | Hearth | llama.cpp | ratio | of the bandwidth limit |",
        "| --- | --- | --- | ---: | ---: | ---: | ---: |",
    ]
    for row in report.rows:
        share = statistics.median(row.bandwidth_shares) if row.bandwidth_shares else None
        speeds = [cell(row.median(engine), "{:,.1f}") for engine in (HEARTH, PEER)]
        cells = [
            row.model.replace("|", "\\|"),
            row.cache,
            str(row.work),
            *speeds,
            cell(row.ratio(), "{:.2f}x"),
            cell(share, "{:.0%}"),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", f"Tokens per second, as the median of {o.rounds} x {o.repetitions} (rounds x repetitions).", ""]
    names = {HEARTH: "Hearth", PEER: "llama.cpp"}
    lines += [f"- {names[engine]} {description}" for engine, description in report.engines.items()]
    if report.synthetic:
        lines.append(f"- Synthetic, with real shapes and random weights: {', '.join(report.synthetic)}")
    lines += [f"- Incomplete: {failure}" for failure in report.failures]
    return "\n".join([*lines, "", "```", *report.commands, "```"])


def as_json(report: Report) -> str:
    medians = [{HEARTH: row.median(HEARTH), PEER: row.median(PEER), "ratio": row.ratio()} for row in report.rows]
    rows = [asdict(row) | more for row, more in zip(report.rows, medians, strict=True)]
    return json.dumps({"version": REPORT_VERSION} | asdict(report) | {"rows": rows}, indent=1) + "\n"


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def counts(text: str) -> list[int]:
    return list(dict.fromkeys(count(word) for word in text.split(",")))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a GGUF file, or a preset of tools.synth (which needs NumPy)")
    add("--peer", type=Path, required=True, metavar="FOLDER", help="where llama-bench and llama-batched-bench are")
    add("--hearth", default=str(ROOT / "build" / "hearth"), metavar="PROGRAM", help="default: build/hearth")
    add("-p", dest="prompts", type=counts, default=[512], help="prompt lengths, such as 4,8,16,512; 0 for none (512)")
    add("-n", dest="decode", type=count, default=128, help="tokens to decode; 0 for none (128)")
    add("-d", dest="depths", type=counts, default=[0], help="depths at which to do both (0)")
    add("-np", dest="sequences", type=counts, default=[], help="also decode this many sequences at once, from depth 0")
    add("--cache", dest="caches", default="f16", help="cache types, such as f16,q8_0 (f16)")
    add("-dev", "--device", default="none", help="such as CUDA0 (none, the CPU)")
    add("-t", "--threads", type=count, help="default: each engine's own choice")
    add("--rounds", type=count, default=5, help="how often the engines take turns (5)")
    add("-r", "--repetitions", type=count, default=1, help="of each work within a round (1)")
    add("--type", help="one weight type for the presets, in place of the Q4_K_M mix")
    add("--keep", type=Path, metavar="FOLDER", help="keep the presets' files here, and use those that are there")
    add("--peer-flags", type=shlex.split, default=[], metavar="FLAGS", help="such as --peer-flags='-ub 4096'")
    add("--hearth-flags", type=shlex.split, default=[], metavar="FLAGS", help="the same for Hearth")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    return parser


def read_options() -> argparse.Namespace:
    """Refuses at once what would otherwise fail only after a long run."""
    parser = make_parser()
    o = parser.parse_args()
    o.peer = o.peer.absolute()
    o.caches = o.caches.split(",")
    o.prompts = [length for length in o.prompts if length]
    o.sequences = [number for number in o.sequences if number > 1]
    if not (o.rounds and o.repetitions and (o.decode or (o.prompts and not o.sequences))):
        parser.error("nothing to measure: see --rounds, -r, -p and -n")
    for program in [o.hearth, o.peer / "llama-bench", *([o.peer / "llama-batched-bench"] if o.sequences else [])]:
        if not shutil.which(program):
            parser.error(f"{program} is not a program")
    for model in o.models:
        if not is_preset(model) and not Path(model).is_file():
            parser.error(f"{model} is not a file")
        if "," in model:
            parser.error(f"llama-bench would cut {model} at its comma")
    if o.type and not any(map(is_preset, o.models)):
        parser.error("--type applies only to presets")
    for folder in filter(None, (o.keep, o.json and o.json.parent)):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return o


def main() -> int:
    o, report = read_options(), Report()
    for model in o.models:
        try:
            compare_model(o, model, report)
        except BenchError as failure:  # what was measured so far, and the other models, are still worth having
            report.failures.append(str(failure))
            print(failure, file=sys.stderr)
    print(markdown(report, o), flush=True)
    if o.json:
        o.json.write_text(as_json(report))
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
