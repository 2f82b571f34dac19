#!/usr/bin/env python3
"""Measure a synthetic mixture of experts that does not fit, with Hearth and an installed llama.cpp in turn.

  bench/experts.py --peer ~/llama.cpp/build/bin -dev CUDA0 --parts decode,prompt
  bench/experts.py --peer PEER -dev CUDA0 --parts disk --routings topics -r 3 --timeout 60

The parts: `decode` and `prompt` with a quarter of the experts' bytes in video memory, and `disk`, which decodes with
RAM for only half of the others. For each routing, an engine loads the model once for the first two and once for the
third. Results are printed as they come, and as a table at the end.
"""

import argparse
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from bench import memory_limits  # noqa: E402
from bench.compare import HEARTH, BenchError, count, describe_engine, flags, joined, read_records  # noqa: E402
from tools import synth  # noqa: E402

PEER = "peer"
CACHE = "cache"  # llama.cpp with its own cache of experts
ENGINES = {HEARTH: "Hearth", PEER: "llama.cpp", CACHE: "with its cache"}
PROGRAMS = {PEER: "llama-bench", CACHE: "llama-batched-bench"}  # the first has no flag for the cache
PARTS = ["decode", "prompt", "disk"]
ROUTINGS = ["topics", "uniform"]
REPORT_VERSION = 1
MIB = 1 << 20
PLAIN_DECODE = 64  # tokens that are enough where llama.cpp's speed does not depend on what it has seen


@dataclass(frozen=True)
class Budgets:
    cpu_layers: int  # for -ncmoe
    all_bytes: int  # of experts
    gpu_bytes: int
    ram_bytes: int  # for them in the part `disk`
    limit_bytes: int  # for all of an engine in that part
    piece_bytes: int  # one matrix of one expert
    vocab: int


@dataclass
class Row:
    part: str
    routing: str
    samples: dict[str, list[float]] = field(default_factory=dict)  # tokens per second, by engine
    experts: list[dict[str, float]] = field(default_factory=list)  # Hearth's counts, for each round

    def median(self, engine: str) -> float | None:
        return statistics.median(self.samples[engine]) if self.samples.get(engine) else None

    def mean(self, *names: str) -> float:
        return statistics.mean(sum(counts[name] for name in names) for counts in self.experts)


@dataclass
class Report:
    rows: list[Row]
    disk_bytes_per_second: float | None = None
    notes: list[str] = field(default_factory=list)
    engines: dict[str, str] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


# ---- The model ----


def find_budgets(o: argparse.Namespace) -> Budgets:
    """llama.cpp can only leave whole layers on the GPU, so both engines get the bytes of the last few."""
    model = synth.build(o.preset, layers=o.layers)
    experts = [(int(t.name.split(".")[1]), t) for t in model.tensors if "_exps.weight" in t.name]
    if not experts:
        raise BenchError(f"{o.preset} has no experts")
    layers = sorted({layer for layer, _ in experts})
    if o.gpu_layers > len(layers):
        raise BenchError(f"--gpu-layers is more than the {len(layers)} layers with experts")
    cpu_layers = layers[-(o.gpu_layers or max(round(len(layers) / 4), 1))]
    all_bytes = sum(t.bytes for _, t in experts)
    gpu_bytes = 0 if o.device == "none" else sum(t.bytes for layer, t in experts if layer >= cpu_layers)
    ram_bytes = (all_bytes - gpu_bytes) // 2
    other_bytes = sum(t.bytes for t in model.tensors) - all_bytes
    base_bytes = o.base_mib * MIB if o.base_mib else other_bytes + 512 * MIB if o.device == "none" else 1536 * MIB
    piece_bytes = min(t.bytes // t.shape[2] for _, t in experts)
    return Budgets(cpu_layers, all_bytes, gpu_bytes, ram_bytes, ram_bytes + base_bytes, piece_bytes, model.vocab)


class ModelFile:
    """One file, whose routing is changed in place, since writing another takes far longer."""

    def __init__(self, preset: str, layers: int, path: Path):
        self.preset, self.layers, self.path, self.routing = preset, layers, path, ""

    def route(self, routing: str) -> None:
        if routing == self.routing:
            return
        start = time.monotonic()
        skew = 0 if routing == "uniform" else synth.DEFAULT_SKEW
        model = synth.build(self.preset, skew=skew, topics=routing == "topics", layers=self.layers)
        if not (self.path.exists() and synth.reroute(model, self.path)):
            synth.write(model, self.path)
        self.routing = routing
        say(f"{self.preset} has {routing} routing after {time.monotonic() - start:.0f} s")


@contextmanager
def model_file(o: argparse.Namespace, scratch: Path) -> Iterator[ModelFile]:
    """A kept file is also compare.py's, so it has another name for as long as it is changed."""
    folder = Path(o.keep or scratch).resolve()
    name = f"{o.preset}-{o.layers}" if o.layers else o.preset
    kept, model = folder / f"{name}.gguf", ModelFile(o.preset, o.layers, folder / f"{name}-rerouted.gguf")
    if kept.exists():
        kept.replace(model.path)
    yield model
    if o.keep:
        model.route("default")
        model.path.replace(kept)


# ---- The commands ----


def hearth_command(o: argparse.Namespace, b: Budgets, model: Path, parts: list[str], scratch: Path) -> list[str]:
    """Decoding gets the start of llama-bench's tokens, where their topics are purest, though the prompts run first."""
    prompt = o.prompt if "prompt" in parts else 0
    decode = o.disk_decode if "disk" in parts else o.decode if "decode" in parts else 0
    decoded = decode * (o.repetitions + 1)
    tokens = synth.wandering_tokens(b.vocab, decoded + prompt * (o.repetitions + 1))
    (scratch / "tokens").write_text(joined(tokens[decoded:] + tokens[:decoded]))
    own = {"-m": model, "-dev": o.device, "-t": o.threads, "--tokens": scratch / "tokens", "-p": prompt, "-n": decode}
    own |= {"-r": o.repetitions, "-o": "jsonl"} | ({"-ncmoe": b.cpu_layers} if b.gpu_bytes else {})
    own |= {"--expert-l2-mib": -(-b.ram_bytes // MIB)} if "disk" in parts else {}
    return [o.hearth, "bench", *flags(own, o.hearth_flags)]


def knows_repack(o: argparse.Namespace) -> bool:
    return b"--repack" in subprocess.run([o.peer / PROGRAMS[PEER], "--help"], capture_output=True).stdout


def peer_command(o: argparse.Namespace, b: Budgets, model: Path, parts: list[str], engine: str) -> list[str]:
    """Where llama.cpp has a cache to warm, it runs one repetition more, and each is a test of its own."""
    on_disk, warm = "disk" in parts, o.repetitions + 1
    own: dict[str, object] = {"-m": model, "-dev": o.device, "-t": o.threads, "-fa": 1, "-ngl": 0}
    own |= {"-ngl": 999, "-lm": "mmap" if on_disk else "none"} if b.gpu_bytes else {}
    if engine == CACHE:
        decode = o.disk_decode if on_disk else o.decode
        own |= {"-ncmoe": 999, "--moe-cache-mib": -(-b.gpu_bytes // MIB), "-c": decode + 256, "-npp": 0, "-ntg": decode}
        own |= {"-npl": joined([1] * warm), "--output-format": "jsonl"}
    elif on_disk:
        own |= {"-ncmoe": b.cpu_layers, "-p": 0, "-n": joined([o.disk_decode] * warm), "-r": 1, "-o": "jsonl"}
        own |= {"--repack": 0} if knows_repack(o) else {}  # repacked experts are a copy, which would not fit
    else:
        own |= {"-ncmoe": b.cpu_layers, "-b": o.prompt, "-ub": o.prompt, "-p": o.prompt if "prompt" in parts else 0}
        own |= {"-n": min(o.decode, PLAIN_DECODE) if "decode" in parts else 0, "-r": o.repetitions, "-o": "jsonl"}
    return [str(o.peer / PROGRAMS[engine]), *flags(own, o.peer_flags)]


# ---- Measuring ----


def run_engine(command: list[str], seconds: int, enter: Callable[[], object] | None) -> tuple[str, str]:
    """Its output, and what went wrong."""
    try:
        engine = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=enter
        )
    except (OSError, subprocess.SubprocessError) as error:
        return "", f"could not start: {error}"
    with engine:
        try:
            output, log = engine.communicate(timeout=seconds or None)
        except subprocess.TimeoutExpired:
            engine.kill()
            return engine.communicate()[0].decode(errors="replace"), f"was stopped after {seconds} s"
        finally:
            engine.kill()
    last_words = " / ".join(log.decode(errors="replace").strip().splitlines()[-3:])
    failure = f"ended with status {engine.returncode}: {last_words}" if engine.returncode else ""
    return output.decode(errors="replace"), failure


def take_results(o: argparse.Namespace, engine: str, output: str, row: Row, report: Report) -> int:
    """Returns how many samples the row has gained."""
    records = [found for found in read_records(output) if bool(found[0].prompt) == (row.part == "prompt")]
    speeds = [speed for _, samples, _ in records for speed in samples]
    if engine == CACHE or (engine == PEER and row.part == "disk"):
        speeds = speeds[1:]
    if not speeds:
        return 0
    row.samples.setdefault(engine, []).extend(speeds)
    record = records[0][2]
    if "experts" in record:
        row.experts.append(record["experts"])
    if "build_commit" in record:
        report.engines[engine] = describe_engine(record, o.device)
    details = "; ".join(filter(None, expert_cells(row, report))) if engine == HEARTH else ""
    all_speeds = " ".join(f"{speed:.1f}" for speed in speeds)
    say(f"{row.part}, {row.routing}: {engine} {statistics.median(speeds):.1f} ({all_speeds}) {details}")
    return len(speeds)


def measure(
    o: argparse.Namespace, b: Budgets, model: ModelFile, parts: list[str], limit: memory_limits.Limit, report: Report
) -> None:
    routings = sorted(o.routings, key=lambda routing: routing != model.routing)
    for routing, engine in itertools.product(routings, o.engines * o.rounds):
        own_parts = [part for part in parts if engine != CACHE or part != "prompt"]  # its cache is for short batches
        if not own_parts:
            continue
        model.route(routing)
        if "disk" in parts:
            memory_limits.forget_pages(model.path)
        if engine == HEARTH:
            command = hearth_command(o, b, model.path, parts, o.scratch)
        else:
            command = peer_command(o, b, model.path, parts, engine)
        if shlex.join(command) not in report.commands:
            report.commands.append(shlex.join(command))
        start = time.monotonic()
        output, failure = run_engine(command, o.timeout, limit.enter)
        for row in report.rows:
            if row.routing == routing and row.part in own_parts:
                gained = take_results(o, engine, output, row, report)
                if gained != o.repetitions:
                    failure = failure or f"gave {gained} results for {row.part}, not {o.repetitions}"
        say(f"{engine} took {time.monotonic() - start:.0f} s" + (f", and {failure}" if failure else ""))
        if failure:
            report.failures.append(f"{routing} routing: `{shlex.join(command)}` {failure}")


def measure_on_disk(o: argparse.Namespace, b: Budgets, model: ModelFile, report: Report) -> None:
    model.route(model.routing or o.routings[0])
    memory_limits.forget_pages(model.path)
    report.disk_bytes_per_second = memory_limits.disk_rate(model.path, b.piece_bytes, o.disk_seconds)
    ahead = memory_limits.read_ahead_kib(model.path)
    report.notes.append(
        f"The disk reads {report.disk_bytes_per_second / 1e9:.2f} GB/s, directly and in random pieces of "
        f"{b.piece_bytes >> 10} KiB; its read-ahead is {'unknown' if ahead is None else f'{ahead} KiB'}"
    )
    say(report.notes[-1])
    with memory_limits.limit_memory(b.limit_bytes, o.limit) as limit:
        report.notes.append(
            f"For `disk`, {limit.description} leaves each engine {b.limit_bytes // MIB} MiB of RAM with its page "
            f"cache, and Hearth uses {b.ram_bytes // MIB} MiB of that for experts"
        )
        say(report.notes[-1])
        measure(o, b, model, ["disk"], limit, report)


def measure_all(o: argparse.Namespace, report: Report) -> None:
    """The part `disk` comes last, since it empties the page cache."""
    b = find_budgets(o)
    report.notes.append(
        f"{o.preset} is synthetic, with real shapes and random weights; {b.gpu_bytes // MIB} MiB of its "
        f"{b.all_bytes // MIB} MiB of experts ({b.gpu_bytes / b.all_bytes:.1%}) are in video memory"
    )
    with model_file(o, o.scratch) as model:
        measure(o, b, model, [part for part in o.parts if part != "disk"], memory_limits.Limit(""), report)
        if "disk" in o.parts:
            measure_on_disk(o, b, model, report)


# ---- The report ----


def expert_cells(row: Row, report: Report) -> list[str]:
    if not row.experts:
        return ["", "", ""]
    hits = " / ".join(f"{row.mean(f'{tier}_hit_rate'):.1%}" for tier in ("gpu", "ram", "file"))
    sent, read = row.mean("filled_bytes_per_token", "streamed_bytes_per_token"), row.mean("file_bytes_per_token")
    rate, disk = row.mean("file_bytes_per_second"), report.disk_bytes_per_second
    return [
        hits if row.mean("uses") else "",
        f"{sent / 1e6:.1f} / {read / 1e6:.1f}",
        f"{rate / disk:.0%}" if rate and disk and row.part == "disk" else "",
    ]


def markdown(o: argparse.Namespace, report: Report) -> str:
    lines = [
        "| part | routing | Hearth | llama.cpp | ratio | with its cache | ratio | hits: GPU / RAM / file "
        "| MB a token: to the GPU / from the file | reads, of the disk's rate |",
        "| --- | --- |" + " ---: |" * 8,
    ]
    for row in report.rows:
        ours = row.median(HEARTH)
        cells = [row.part, row.routing, f"{ours:,.1f}" if ours else ""]
        for theirs in map(row.median, (PEER, CACHE)):
            cells += [f"{theirs:,.1f}" if theirs else "", f"{ours / theirs:.2f}x" if ours and theirs else ""]
        lines.append(f"| {' | '.join(cells + expert_cells(row, report))} |")
    lines += ["", f"Tokens per second, as the median of {o.rounds} x {o.repetitions} (rounds x repetitions).", ""]
    lines += [f"- {ENGINES[engine]} {description}" for engine, description in report.engines.items()]
    lines += [f"- {note}" for note in report.notes] + [f"- Incomplete: {failure}" for failure in report.failures]
    return "\n".join([*lines, "", "```", *report.commands, "```"])


def some_of(choices: list[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"{text} is not some of {','.join(choices)}")
        return [choice for choice in choices if choice in text.split(",")]

    return names


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("preset", nargs="?", default="qwen36-35b-a3b", choices=synth.PRESETS, metavar="PRESET", help="(%(default)s)")
    add("--peer", type=Path, default=Path(), metavar="FOLDER", help="where llama-bench and llama-batched-bench are")
    add("--hearth", default=str(ROOT / "build" / "hearth"), metavar="PROGRAM", help="default: build/hearth")
    add("-dev", "--device", required=True, help="such as CUDA0, or none for the CPU")
    add("--layers", type=count, default=0, help="of the model (the preset's)")
    add("--gpu-layers", type=count, default=0, help="video memory for the experts of so many layers (a quarter)")
    add("--parts", type=some_of(PARTS), default=PARTS, help="some of decode,prompt,disk")
    add("--routings", type=some_of(ROUTINGS), default=ROUTINGS, help="some of topics,uniform")
    add("--engines", type=some_of(list(ENGINES)), help="some of hearth,peer,cache; the last needs a GPU")
    add("-p", dest="prompt", type=count, default=4096, help="the prompt's length (%(default)s)")
    add("-n", dest="decode", type=count, default=256, help="tokens to decode (%(default)s)")
    add("--disk-n", dest="disk_decode", type=count, default=128, help="the same in the part disk (%(default)s)")
    add("-t", "--threads", type=count, default=len(os.sched_getaffinity(0)), help="(%(default)s)")
    add("--rounds", type=count, default=1, help="how often the engines take turns (%(default)s)")
    add("-r", "--repetitions", type=count, default=5, help="within a round (%(default)s)")
    add("--timeout", type=count, default=0, metavar="SECONDS", help="stop an engine after this, and keep what it gave")
    add("--limit", choices=["auto", "cgroup", "balloon"], default="auto", help="how RAM is taken away")
    add("--base-mib", type=count, help="the RAM left for all but experts (1536 with a GPU)")
    add("--disk-seconds", type=float, default=2, help="for measuring the disk (%(default)s)")
    add("--keep", type=Path, metavar="FOLDER", help="keep the preset's file here, and use one that is there")
    add("--peer-flags", type=shlex.split, default=[], metavar="FLAGS", help="such as --peer-flags='-t 8'")
    add("--hearth-flags", type=shlex.split, default=[], metavar="FLAGS", help="the same for Hearth")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    return parser


def is_in_memory(folder: Path) -> bool:
    kind = subprocess.run(["stat", "-f", "-c", "%T", folder], capture_output=True, text=True).stdout
    return kind.strip() in ("tmpfs", "ramfs")


def read_options() -> argparse.Namespace:
    """Refuses at once what would otherwise fail only after a long run."""
    parser = make_parser()
    o = parser.parse_args()
    o.peer = o.peer.absolute()
    o.engines = o.engines or [engine for engine in ENGINES if engine != CACHE or o.device != "none"]
    if not (o.rounds and o.repetitions and o.prompt and o.decode and o.disk_decode and o.threads):
        parser.error("--rounds, -r, -p, -n, --disk-n and -t must not be 0; --parts leaves a part out")
    if CACHE in o.engines and o.device == "none":
        parser.error("llama.cpp's cache needs a GPU")
    for engine in o.engines:
        program = o.hearth if engine == HEARTH else o.peer / PROGRAMS[engine]
        if not shutil.which(program):
            parser.error(f"{program} is not a program; see --hearth, --peer and --engines")
    for folder in filter(None, (o.keep, o.json and o.json.parent)):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if "disk" in o.parts and is_in_memory(o.keep or Path(tempfile.gettempdir())):
        parser.error("the model's folder is in RAM; name one on a disk with --keep")
    return o


def main() -> int:
    o = read_options()
    report = Report([Row(part, routing) for part in o.parts for routing in o.routings])
    with tempfile.TemporaryDirectory() as scratch:
        o.scratch = Path(scratch)
        try:
            measure_all(o, report)
        except (BenchError, OSError) as failure:  # what was measured so far is still worth having
            report.failures.append(str(failure))
            say(str(failure))
    print(markdown(o, report), flush=True)
    if o.json:
        o.json.write_text(json.dumps({"version": REPORT_VERSION} | asdict(report), indent=1) + "\n")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
