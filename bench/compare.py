#!/usr/bin/env python3
"""Run `hearth bench` and installed peers in turn on the same files, and print their speeds as a ratio table.

  bench/compare.py --peer ~/llama.cpp/build/bin llama-1b
  bench/compare.py --peer ~/llama.cpp/build/bin --peer ~/ik_llama.cpp/build/bin -dev CPU:avx2 -t 2 llama-1b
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
from itertools import zip_longest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HEARTH, LLAMA, IK = "hearth", "llama.cpp", "ik_llama.cpp"
REPORT_VERSION = 2
SHORT_PROMPT, SHORT_WARM_UPS = 64, 20  # tokens; repetitions
PEER_HELP = "where the llama-bench of llama.cpp or ik_llama.cpp is; may be given several times"

Flags = dict[str, object]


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
class Peer:
    folder: Path
    flags: list[str] = field(default_factory=list)
    kind: str = LLAMA
    name: str = LLAMA  # differs from every other peer's


@dataclass
class Process:
    engine: str
    command: list[str]
    works: list[Work]
    uncounted: int = 0  # results at the start
    attempts: int = 1  # to get a record for each repetition


@dataclass
class Row:
    model: str
    cache: str
    work: Work
    samples: dict[str, list[float]] = field(default_factory=dict)  # tokens per second, by engine
    bandwidth_shares: list[float] = field(default_factory=list)  # Hearth's, of the measured limit

    def median(self, engine: str) -> float | None:
        return statistics.median(self.samples[engine]) if engine in self.samples else None

    def ratio(self, peer: str) -> float | None:
        ours, theirs = self.median(HEARTH), self.median(peer)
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


def on_cpu(device: str) -> bool:
    return device.split(":")[0].lower() in ("none", "cpu")


def single_works(o: argparse.Namespace) -> list[Work]:
    lengths = [(prompt, 0) for prompt in o.prompts] + ([(0, o.decode)] if o.decode else [])
    return [Work(prompt, decode, depth) for depth in o.depths for prompt, decode in lengths]


def parallel_works(o: argparse.Namespace) -> list[Work]:
    return [Work(decode=o.decode, sequences=count) for count in o.sequences]


def warm_ups(o: argparse.Namespace, works: list[Work]) -> int:
    """Repetitions that do not count. On a GPU, llama.cpp's first is slow, and of a short prompt its first dozen."""
    if on_cpu(o.device):
        return 0
    return SHORT_WARM_UPS if any(0 < work.prompt <= SHORT_PROMPT for work in works) else 1


def flags(defaults: Flags, extra: list[str]) -> list[str]:
    """A flag in `extra` replaces its default, since llama-bench would measure with both."""
    return [word for name, value in defaults.items() if name not in extra for word in (name, str(value))] + extra


def shared_flags(o: argparse.Namespace, model: Path, cache: str) -> Flags:
    return {"-m": model, "-dev": o.device, "-ctk": cache, "-ctv": cache} | ({"-t": o.threads} if o.threads else {})


def runs(o: argparse.Namespace, works: list[Work]) -> int:
    return warm_ups(o, works) + int(o.repetitions)


def work_flags(o: argparse.Namespace, works: list[Work]) -> Flags:
    return {"-p": joined(o.prompts), "-n": o.decode, "-d": joined(o.depths), "-r": runs(o, works), "-o": "jsonl"}


def plan_hearth(o: argparse.Namespace, shared: Flags) -> list[Process]:
    def process(changes: Flags, works: list[Work]) -> Process:
        words = flags(shared | work_flags(o, works) | changes, o.hearth_flags)
        return Process(HEARTH, [o.hearth, "bench", *words], works)

    single, parallel = single_works(o), parallel_works(o)
    first = process({"-tb": o.fill_threads} if o.fill_threads else {}, single)
    if not parallel:
        return [first]
    if o.depths == [0]:
        return [process({"-np": joined([1, *o.sequences])}, single + parallel)]
    # In one process, Hearth would also take every one of the sequences to every depth.
    return [first, process({"-p": 0, "-d": 0, "-np": joined(o.sequences)}, parallel)]


def plan_llama(o: argparse.Namespace, peer: Peer, shared: Flags) -> list[Process]:
    best = shared | {"-fa": 1} | ({"-dev": "none", "-ngl": 0} if on_cpu(o.device) else {"-ngl": 999, "-ub": 2048})
    # It has one number of threads for a test, but keeps a filled depth for the next test.
    fill: Flags = {"-t": joined([o.fill_threads, o.threads])} if o.fill_threads else {}
    single, parallel = single_works(o), parallel_works(o)
    command = [str(peer.folder / "llama-bench"), *flags(best | work_flags(o, single) | fill, peer.flags)]
    first = Process(peer.name, command, single, uncounted=len(fill))
    if not o.sequences:
        return [first]
    batches: Flags = {
        "-c": max(o.sequences) * (o.decode + -o.decode % 256),
        "-npp": 0,
        "-ntg": o.decode,
        "-npl": joined(o.sequences * runs(o, parallel)),
        "--output-format": "jsonl",
    }
    command = [str(peer.folder / "llama-batched-bench"), *flags(best | batches, peer.flags)]
    # On a busy machine it can exit before its last results are printed.
    return [first, Process(peer.name, command, parallel, attempts=4)]


def plan_ik(o: argparse.Namespace, peer: Peer, shared: Flags) -> list[Process]:
    """Its llama-bench has no test for several sequences, nor for a prompt at a depth."""
    works = [work for work in single_works(o) if not (work.prompt and work.depth)]
    best = shared | {"-fa": 1, "-ngl": 0, "-rtr": 1, "-r": o.repetitions, "-o": "json"}
    best |= {"-p": joined(o.prompts), "-n": o.decode} if 0 in o.depths else {"-p": 0, "-n": 0}
    del best["-dev"]
    if o.fill_threads:
        best["-tgb"] = f"{best.pop('-t')},{o.fill_threads}"
    deep = [word for work in works if work.depth for word in ("-gp", f"{work.depth},{work.decode}")]
    command = [str(peer.folder / "llama-bench"), *flags(best, peer.flags), *deep]
    return [Process(peer.name, command, works)] if works else []


def plan_round(o: argparse.Namespace, model: Path, cache: str) -> list[Process]:
    """The processes of one round, with the engines in turn."""
    shared = shared_flags(o, model, cache)
    theirs = [(plan_ik if peer.kind == IK else plan_llama)(o, peer, shared) for peer in o.peers]
    return [process for turn in zip_longest(plan_hearth(o, shared), *theirs) for process in turn if process]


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
    """A record is a line, or in ik_llama.cpp's array an indented block of lines."""
    for text in re.findall(r"^\{.*|^  \{$(?s:.*?)^  \}", output, re.MULTILINE):
        try:
            r = json.loads(re.sub(r": -?(nan|inf)\b", ": null", text))  # the speed of a prompt of no tokens
            if "speed_tg" in r:
                yield Work(decode=r["tg"], sequences=r["pl"]), [r["speed_tg"]], r
            elif "@pp" in r.get("test", ""):
                yield Work(decode=r["n_gen"], depth=r["n_prompt"]), r["samples_ts"], r
            else:
                yield Work(r["n_prompt"], r["n_gen"], r.get("n_depth", 0), r.get("n_parallel", 1)), r["samples_ts"], r
        except (ValueError, KeyError) as error:
            raise BenchError(f"cannot read the result {text[:200]}: {error!r}") from error


def describe_engine(record: dict[str, Any], device: str) -> str:
    build = f"b{record['build_number']} " if record.get("build_number") else ""
    hardware = record.get("cpu_info" if on_cpu(device) else "gpu_info") or device
    return f"{build}{record['build_commit']} on {hardware.strip()}, threads: {record.get('n_threads')}"


def measure(o: argparse.Namespace, process: Process, rows: dict[Work, Row], report: Report) -> None:
    command = shlex.join(process.command)
    if command not in report.commands:
        report.commands.append(command)
    for _ in range(process.attempts):
        records = list(read_records(run(process.command)))[process.uncounted :]
        if len(records) >= len(process.works) * runs(o, process.works):
            break
    for work in process.works:
        mine = [(samples, record) for found, samples, record in records if found == work]
        speeds = [speed for samples, _ in mine for speed in samples][warm_ups(o, process.works) :]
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

    peers = [peer.name for peer in o.peers]
    lines = [
        f"| model | cache | work | Hearth |{''.join(f' {peer} | ratio |' for peer in peers)} of the bandwidth limit |",
        "| --- | --- | --- | ---: |" + " ---: | ---: |" * len(peers) + " ---: |",
    ]
    for row in report.rows:
        share = statistics.median(row.bandwidth_shares) if row.bandwidth_shares else None
        cells = [row.model.replace("|", "\\|"), row.cache, str(row.work), cell(row.median(HEARTH), "{:,.1f}")]
        for peer in peers:
            cells += [cell(row.median(peer), "{:,.1f}"), cell(row.ratio(peer), "{:.2f}x")]
        cells.append(cell(share, "{:.0%}"))
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", f"Tokens per second, as the median of {o.rounds} x {o.repetitions} (rounds x repetitions).", ""]
    lines += [f"- {'Hearth' if engine == HEARTH else engine} {text}" for engine, text in report.engines.items()]
    if report.synthetic:
        lines.append(f"- Synthetic, with real shapes and random weights: {', '.join(report.synthetic)}")
    lines += [f"- Incomplete: {failure}" for failure in report.failures]
    return "\n".join([*lines, "", "```", *report.commands, "```"])


def as_json(report: Report) -> str:
    rows = [
        asdict(row)
        | {"medians": {engine: row.median(engine) for engine in row.samples}}
        | {"ratios": {engine: row.ratio(engine) for engine in row.samples if engine != HEARTH}}
        for row in report.rows
    ]
    return json.dumps({"version": REPORT_VERSION} | asdict(report) | {"rows": rows}, indent=1) + "\n"


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def counts(text: str) -> list[int]:
    return list(dict.fromkeys(count(word) for word in text.split(",")))


class PeerFlags(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, o: argparse.Namespace, words: Any, _: object = None) -> None:
        if not o.peers:
            parser.error("--peer-flags must follow the --peer that it is for")
        o.peers[-1].flags += words


def peer_at(folder: str) -> Peer:
    return Peer(Path(folder).absolute())


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a GGUF file, or a preset of tools.synth (which needs NumPy)")
    add("--peer", dest="peers", type=peer_at, action="append", required=True, metavar="FOLDER", help=PEER_HELP)
    add("--hearth", default=str(ROOT / "build" / "hearth"), metavar="PROGRAM", help="default: build/hearth")
    add("-p", dest="prompts", type=counts, default=[512], help="prompt lengths, such as 4,8,16,512; 0 for none (512)")
    add("-n", dest="decode", type=count, default=128, help="tokens to decode; 0 for none (128)")
    add("-d", dest="depths", type=counts, default=[0], help="depths at which to do both (0)")
    add("-np", dest="sequences", type=counts, default=[], help="also decode this many sequences at once, from depth 0")
    add("--cache", dest="caches", default="f16", help="cache types, such as f16,q8_0 (f16)")
    add("-dev", "--device", default="none", help="such as CUDA0 or CPU:avx2 (none, the CPU)")
    add("-t", "--threads", type=count, help="default: each engine's own choice")
    add("--fill-threads", type=count, metavar="N", help="fill one depth on more threads than -t; needs -p 0")
    add("--rounds", type=count, default=5, help="how often the engines take turns (5)")
    add("-r", "--repetitions", type=count, default=1, help="of each work within a round (1)")
    add("--type", help="one weight type for the presets, in place of the Q4_K_M mix")
    add("--keep", type=Path, metavar="FOLDER", help="keep the presets' files here, and use those that are there")
    add("--peer-flags", type=shlex.split, action=PeerFlags, metavar="FLAGS", help="for the last --peer: ='-ub 4096'")
    add("--hearth-flags", type=shlex.split, default=[], metavar="FLAGS", help="the same for Hearth")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    return parser


def identify_peers(o: argparse.Namespace) -> None:
    for peer in o.peers:
        peer.kind = IK if "--run-time-repack" in run([str(peer.folder / "llama-bench"), "--help"]) else LLAMA
        if peer.kind == IK and not on_cpu(o.device):
            raise BenchError(f"{peer.folder} holds {IK}, which is compared only on the CPU")
        if peer.kind == LLAMA and o.sequences and not shutil.which(peer.folder / "llama-batched-bench"):
            raise BenchError(f"{peer.folder / 'llama-batched-bench'} is not a program")
    for number, peer in enumerate(o.peers, 1):
        alone = sum(other.kind == peer.kind for other in o.peers) == 1
        peer.name = peer.kind if alone else f"{peer.kind} (peer {number})"


def read_options() -> argparse.Namespace:
    """Refuses at once what would otherwise fail only after a long run."""
    parser = make_parser()
    o = parser.parse_args()
    o.caches = o.caches.split(",")
    o.prompts = [length for length in o.prompts if length]
    o.sequences = [number for number in o.sequences if number > 1]
    if not (o.rounds and o.repetitions and (o.decode or (o.prompts and not o.sequences))):
        parser.error("nothing to measure: see --rounds, -r, -p and -n")
    if o.fill_threads and (o.prompts or o.depths[1:] or 0 in o.depths or not 0 < (o.threads or 0) < o.fill_threads):
        parser.error("--fill-threads needs -p 0, one depth above 0, and a smaller -t")
    for program in [o.hearth, *(peer.folder / "llama-bench" for peer in o.peers)]:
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
    try:
        identify_peers(o)
    except BenchError as failure:
        parser.error(str(failure))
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
