"""Prints the registers and spills of the kernels in the HIP backend, as a table. Fails if one for a single row spills.

Where a kernel is built for several sets of weight types, the table has the least and the most registers."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ONE_ROW = re.compile(
    r"single_|attend_|store_|merge|delta$|trellis_(single|alone|any_alone|finish|mix|cap)"
    r"|kda$|blend|spread|inject|compress|rate|select|turn_back|activate|cap|route_apart"
)
FEW_ROWS = re.compile(r"matvec_|trellis_(any_)?16")

# Each code object lists its kernels and then names its chip, in MessagePack with sorted keys.
CODE_OBJECT = re.compile(rb"amdhsa\.kernels(.*?)amdhsa\.target.{1,2}amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", re.DOTALL)
KERNEL = re.compile(rb"\.name.{1,2}_ZL\d+(\w+?)_entry(.*?)\.wavefront_size", re.DOTALL)


@dataclass
class Kernel:
    name: str
    chip: str
    registers: int  # vector ones
    stack_bytes: int  # of each lane, in video memory: spilled registers, and arrays that did not stay in any


def number_after(key: bytes, facts: bytes) -> int:
    first, *rest = facts.partition(key)[2][:5]
    return first if first < 0x80 else int.from_bytes(rest[: 1 << (first - 0xCC)], "big")


def read_kernels(module: bytes) -> Iterator[Kernel]:
    for listed, chip in CODE_OBJECT.findall(module):
        for name, facts in KERNEL.findall(listed):
            figures = (number_after(key, facts) for key in (b".vgpr_count", b".private_segment_fixed_size"))
            yield Kernel(name.decode(), chip.decode(), *figures)


def describe(instances: list[Kernel]) -> str:
    counts = sorted({min(k.registers for k in instances), max(k.registers for k in instances)})
    spilling = [k.stack_bytes for k in instances if k.stack_bytes]
    share = f" in {len(spilling)} of {len(instances)}" if len(instances) > 1 else ""
    return " to ".join(map(str, counts)) + (f"; spills {max(spilling)} bytes{share}" if spilling else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="libhearth-hip.so")
    parser.add_argument("--all", action="store_true", help="also the kernels that decoding does not use")
    args = parser.parse_args()
    kernels = list(read_kernels(args.module.read_bytes()))
    if not kernels:
        parser.error(f"{args.module} has no uncompressed HIP kernels")
    table: dict[str, dict[str, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        if args.all or ONE_ROW.match(kernel.name) or FEW_ROWS.match(kernel.name):
            table[kernel.name][kernel.chip].append(kernel)
    chips = sorted({kernel.chip for kernel in kernels})
    print(f"| kernel | {' | '.join(chips)} |\n|{' --- |' * (len(chips) + 1)}")
    for name, by_chip in sorted(table.items()):
        print(f"| `{name}` | {' | '.join(describe(by_chip[chip]) for chip in chips)} |")
    return any(kernel.stack_bytes and ONE_ROW.match(kernel.name) for kernel in kernels)


if __name__ == "__main__":
    sys.exit(main())
