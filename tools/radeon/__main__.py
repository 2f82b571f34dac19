"""The command line: python -m tools.radeon DRIVER"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.synth import PRESETS, TYPES, build
from tools.synth.writer import write_hollow

from . import __doc__ as description

INSTRUCTIONS = {"dot": re.compile(r"\bv_dot4"), "wmma": re.compile(r"\bv_wmma")}
CHIPS = {"navi10": [], "navi31": ["dot", "wmma"], "gfx1201": ["dot", "wmma"]}
MODELS = ["qwen35-9b:f16", "qwen36-35b-a3b:f16", "gemma4-26b-a4b:q8_0", "lfm2-24b-a2b:f16"]
FIGURE = re.compile(r"(VGPRs|Spilled SGPRs|Spilled VGPRs|Scratch size|LDS size|Subgroups per SIMD): (\d+)$")


@dataclass
class Pipeline:
    shader: str
    threads: int
    constants: str
    figures: dict[str, int]
    instructions: set[str]

    @property
    def spills(self) -> bool:
        """An array that does not stay in registers takes scratch memory too."""
        return any(self.figures[name] for name in ("Spilled SGPRs", "Spilled VGPRs", "Scratch size"))


def read_pipelines(lines: Iterable[str]) -> Iterator[Pipeline]:
    """From what the driver prints of each, and the line that make_pipelines adds after it."""
    figures: dict[str, int] = {}
    instructions: set[str] = set()
    for line in lines:
        if line.startswith("error: "):
            raise ValueError(line.removeprefix("error: ").strip())
        if figure := FIGURE.match(line):
            figures[figure[1]] = int(figure[2])
        instructions.update(name for name, pattern in INSTRUCTIONS.items() if pattern.search(line))
        if line.startswith("pipeline "):
            _, shader, threads, *constants = line.split()
            if "Spilled VGPRs" not in figures:
                raise ValueError(f"the driver gave no statistics of {shader}: it must be Mesa's libvulkan_radeon.so")
            yield Pipeline(shader, int(threads), "".join(constants), figures, instructions)
            figures, instructions = {}, set()


def faults_of(chip: str, pipelines: list[Pipeline]) -> list[str]:
    seen = {name for p in pipelines for name in p.instructions}
    missing = [f"{chip}: no pipeline has {name} instructions" for name in CHIPS[chip] if name not in seen]
    return missing + [f"{chip}: {p.shader} ({p.constants}) spills" for p in pipelines if p.spills]


def describe(p: Pipeline) -> str:
    f = p.figures
    spills = f"{f['Spilled VGPRs']}/{f['Spilled SGPRs']}/{f['Scratch size']}" if p.spills else "-"
    cells = [p.threads, f["VGPRs"], f["LDS size"], f["Subgroups per SIMD"], spills, "+".join(sorted(p.instructions))]
    return f"{p.shader:16}" + "".join(f"{cell:>11}" for cell in cells) + f"  {p.constants}"


def compile_for(chip: str, driver: Path, command: list[str], folder: Path) -> list[Pipeline]:
    manifest = folder / "driver.json"
    library = {"library_path": str(driver), "api_version": "1.3.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": library}))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("VK_", "RADV_"))} | {
        "VK_ICD_FILENAMES": str(manifest),
        "RADV_DEBUG": "shaders,shaderstats,nocache",
        "NODEVICE_SELECT": "1",
        "XDG_CACHE_HOME": str(folder / chip),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(driver.parent), os.environ.get("LD_LIBRARY_PATH")])),
    }
    shim = driver.with_name("libamdgpu_noop_drm_shim.so")  # how newer drivers do without a card
    env |= {"LD_PRELOAD": str(shim), "AMDGPU_GPU_ID": chip} if shim.exists() else {"RADV_FORCE_FAMILY": chip}
    own_loader = [str(path) for path in driver.parent.glob("ld-linux*")]  # of a C library unpacked with the driver
    command = own_loader[:1] + command
    titles = ["threads", "registers", "shared", "waves", "spills", "uses"]
    print(f"\n{chip:16}" + "".join(f"{title:>11}" for title in titles) + "  constants")
    pipelines = []
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True, errors="replace") as process:
        for pipeline in read_pipelines(process.stderr or ()):
            pipelines.append(pipeline)
            print(describe(pipeline), flush=True)
    if process.returncode:
        raise ValueError(f"make_pipelines ended with status {process.returncode}")
    return pipelines


def model_argument(text: str) -> tuple[str, str, str | None]:
    preset, cache_type, weight_type = [*text.split(":"), "", ""][:3]
    if preset not in PRESETS or (weight_type and weight_type.upper() not in TYPES):
        raise argparse.ArgumentTypeError(f"{text} names no preset or type of tools.synth")
    return preset, cache_type or "f16", weight_type.upper() or None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.radeon", description=description)
    parser.add_argument("driver", type=Path, metavar="DRIVER", help="libvulkan_radeon.so of Mesa 25.0 or newer")
    parser.add_argument("--program", default="build/make_pipelines", help="that target's program (default %(default)s)")
    parser.add_argument("--chip", action="append", choices=CHIPS, help="may be repeated (default all)")
    parser.add_argument(
        "--model",
        action="append",
        type=model_argument,
        metavar="PRESET[:CACHE_TYPE[:WEIGHT_TYPE]]",
        help=f"of tools.synth; may be repeated (default {', '.join(MODELS)})",
    )
    parser.add_argument("--candidates", action="store_true", help="also what the tuner would try, in its usual time")
    args = parser.parse_args()
    if not args.driver.is_file():
        parser.error(f"{args.driver} is not a file")

    faults = []
    with tempfile.TemporaryDirectory() as folder:
        command = [args.program, "tuned" if args.candidates else "untuned"]
        try:
            for number, (preset, cache_type, weight_type) in enumerate(args.model or map(model_argument, MODELS)):
                path = Path(folder, f"{number}.gguf")
                write_hollow(build(preset, only_type=weight_type), path)
                command += [str(path), cache_type]
            for chip in args.chip or CHIPS:
                faults += faults_of(chip, compile_for(chip, args.driver.resolve(), command, Path(folder)))
        except (OSError, ValueError) as error:
            sys.exit(f"error: {error}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
