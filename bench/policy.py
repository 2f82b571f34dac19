#!/usr/bin/env python3
"""Time a synthetic pi0.5 in Hearth and in eager PyTorch with BF16, and give each one's error against PyTorch with F32.

  bench/policy.py -dev CUDA0 --types F16,Q8_0,Q4_K_M

The policy has the real shapes and random weights, and takes 6.3 GiB in the temporary folder. An error is the root of
the mean squared difference of one chunk, over the actions' deviation. The status is 1 if Hearth's is over 1 % with the
checkpoint as it is, or if a new process gives other bits.
"""

import argparse
import base64
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from bench.conversation import BenchError, free_port, post, running  # noqa: E402
from tools.synth.policy import CAMERAS, PADDED, POLICIES, robot_statistics, write_policy  # noqa: E402

INSTRUCTION = "pick up the red cup and put it on the plate"  # as in `hearth bench`
PHASES = ("vision", "prefix", "denoise")
MOST_ERROR = 0.01

Floats = NDArray[np.floating[Any]]
Times = dict[str, Any]  # as `hearth bench` gives them


class Observation:
    """One input in the network's units, for PyTorch, and in the robot's, for Hearth."""

    def __init__(self, o: argparse.Namespace) -> None:
        random, self.sizes = np.random.default_rng(1), POLICIES[o.preset]
        self.views = random.integers(0, 256, (o.views, self.sizes.image_side, self.sizes.image_side, 3), np.uint8)
        self.noise = random.standard_normal((self.sizes.chunk, PADDED), np.float32)
        self.bins = random.integers(0, 256, self.sizes.state_size)
        self.prompt = f"Task: {INSTRUCTION}, State: {' '.join(map(str, self.bins))};\nAction: "

    def ask(self, url: str) -> Floats:
        state, action = robot_statistics(self.sizes.state_size), robot_statistics(self.sizes.action_size)
        images = {
            camera: {"width": len(view), "height": len(view), "rgb": base64.b64encode(view.tobytes()).decode()}
            for camera, view in zip(CAMERAS, self.views, strict=False)
        }
        joints = state["q01"] + (self.bins + 0.5) / 256 * (state["q99"] - state["q01"])
        body = {"images": images, "instruction": INSTRUCTION, "state": joints.tolist(), "noise": self.noise.tolist()}
        with post(f"{url}/v1/actions", body) as response:
            actions = np.array(json.load(response)["actions"])
        scaled: Floats = 2 * (actions - action["q01"]) / (action["q99"] - action["q01"]) - 1
        return scaled


def hearth(o: argparse.Namespace, *words: object) -> str:
    done = subprocess.run([o.hearth, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"hearth {words[0]} failed: {done.stderr.strip()}")
    return done.stdout


def actions_of_hearth(o: argparse.Namespace, model: Path, seen: Observation) -> Floats:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    flags = ["-dev", o.device, "-t", o.threads, "--port", port, "--no-cache-disk", "--log-disable"]
    with running([o.hearth, "serve", "-m", str(model), *map(str, flags)], url):
        return seen.ask(url)


def summarize(ms: list[float]) -> dict[str, float]:
    return {"median_ms": statistics.median_low(ms), "p99_ms": sorted(ms)[math.ceil(0.99 * len(ms)) - 1]}


def open_pytorch(o: argparse.Namespace, folder: Path, seen: Observation) -> Callable[[str, list[float] | None], Floats]:
    """The result computes a chunk in the named type. Given a list, it waits for each phase and adds the time then."""
    import torch

    from bench.policy_torch import EagerPolicy

    device = "cuda" if o.device.upper().startswith("CUDA") else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    if o.threads:
        torch.set_num_threads(o.threads)
    model = EagerPolicy(seen.sizes, folder, device)
    ids = json.loads(hearth(o, "tokenize", "-m", folder, "-p", seen.prompt, "--ids"))

    def act(type_name: str, marks: list[float] | None) -> Floats:
        def mark() -> None:
            if marks is not None:
                getattr(torch, device).synchronize()
                marks.append(time.perf_counter())

        dtype = getattr(torch, type_name)
        with torch.inference_mode():
            mark()
            rows = model.see((torch.from_numpy(seen.views).to(device).permute(0, 3, 1, 2) / 127.5 - 1).to(dtype))
            mark()
            caches = model.read_prefix(rows, torch.tensor(ids, device=device))
            mark()
            chunk = model.denoise(torch.from_numpy(seen.noise).to(device, dtype), caches)
            mark()
            actions: Floats = chunk[:, : seen.sizes.action_size].float().cpu().numpy()
        return actions

    return act


def time_pytorch(act: Callable[[str, list[float] | None], Floats], repetitions: int) -> Times:
    whole, phases = [], []
    for _ in range(repetitions):
        start = time.perf_counter()
        act("bfloat16", None)
        whole.append(1e3 * (time.perf_counter() - start))
    for _ in range(min(repetitions, 3)):
        marks: list[float] = []
        act("bfloat16", marks)
        phases.append(1e3 * np.diff(marks))
    times = {phase: summarize([row[i] for row in phases]) for i, phase in enumerate(PHASES)}
    return times | {"chunk": summarize(whole), "repetitions": repetitions}


def error_of(actions: Floats, exact: Floats) -> float:
    return float(np.sqrt(np.mean((actions - exact) ** 2)) / exact.std())


def print_row(name: str, error: float, times: Times | None, peer: Times | None) -> None:
    cells = [""] * 7
    if times and peer:
        chunk = times["chunk"]
        figures = (*chunk.values(), *(times[phase]["median_ms"] for phase in PHASES))
        ratio = peer["chunk"]["median_ms"] / chunk["median_ms"]
        cells = [str(times["repetitions"]), *(f"{ms:.2f}" for ms in figures), f"{ratio:.2f}x"]
    print("|", " | ".join([name, f"{100 * error:.3f} %", *cells]), "|", flush=True)


def compare(o: argparse.Namespace, scratch: Path) -> bool:
    seen = Observation(o)
    folder = write_policy(seen.sizes, scratch / "policy")
    models = {"BF16": folder} | {name: scratch / f"{name}.gguf" for name in o.types.split(",") if name}

    def prepare(name: str) -> Floats:
        if models[name] != folder:
            hearth(o, "convert", folder, models[name], name, "-t", o.threads)
        return actions_of_hearth(o, models[name], seen)

    with ThreadPoolExecutor(o.jobs) as others:  # nothing is timed yet
        asked = {name: others.submit(prepare, name) for name in models}
        again = others.submit(prepare, "BF16")
        act = open_pytorch(o, folder, seen)
        exact = act("float32", None)
        actions = {name: job.result() for name, job in asked.items()}
        repeats = np.array_equal(again.result(), actions["BF16"])
    print(f"{o.preset} on {o.device}, {o.views} views. The same bits in a new process: {'yes' if repeats else 'NO'}\n")
    print("| | error | runs | median ms | 99 % ms | vision | prefix | denoise | speed |\n" + "| --- " * 9 + "|")
    peer = None
    if o.repetitions:
        error = error_of(act("bfloat16", None), exact)
        peer = time_pytorch(act, o.peer_repetitions)
        print_row("PyTorch BF16", error, peer, peer)
    reports = {}
    for name, model in models.items():
        if o.repetitions:
            flags = ("-dev", o.device, "-t", o.threads, "--views", o.views, "-r", o.repetitions, "--profile")
            reports[name] = json.loads(hearth(o, "bench", "-m", model, *flags, "-o", "json"))
        print_row(f"Hearth {name}", error_of(actions[name], exact), reports.get(name), peer)
    if o.report:
        o.report.write_text(json.dumps({"version": 1, "pytorch": peer, "hearth": reports}))
    return repeats and error_of(actions["BF16"], exact) <= MOST_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-dev", "--device", default="CUDA0", help="Hearth's; PyTorch takes CUDA or else the CPU")
    parser.add_argument("--hearth", default=str(ROOT / "build" / "hearth"), help="the program")
    parser.add_argument("--preset", choices=POLICIES, default="pi05")
    parser.add_argument("--views", type=int, choices=range(1, len(CAMERAS) + 1), default=2)
    parser.add_argument("--types", default="", help="also measure the files that `hearth convert` makes with these")
    parser.add_argument("-r", "--repetitions", type=int, default=200, help="of Hearth; 0 measures only the errors")
    parser.add_argument("--peer-repetitions", type=int, default=30, help="of PyTorch")
    parser.add_argument("-t", "--threads", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="files to convert and load at once, before the timing")
    parser.add_argument("--report", type=Path, help="write the times, with Hearth's profile, as JSON")
    o = parser.parse_args()
    if min(o.repetitions, o.threads) < 0 or min(o.peer_repetitions, o.jobs) < 1:
        parser.error("a count is too small")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(0 if compare(o, Path(scratch)) else 1)
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
