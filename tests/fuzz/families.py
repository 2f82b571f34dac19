"""Seeds of every family, from the tiny checkpoints of tests/oracle, in the form of files.h.

python -m fuzz.families PROGRAMS OUT writes OUT/gguf.txt and OUT/checkpoint.txt. PROGRAMS is a build's tests/fuzz.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from oracle import deepseek4, tiny, tiny_policy, tiny_vision
from oracle.test_exl3 import write_exl3
from oracle.tiny_configs import CONFIGS

SMALLEST_TOKENIZER = {"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0}, "merges": []}}


def checkpoints(root: Path) -> Iterator[Path]:
    for name, config in CONFIGS.items():
        yield tiny.write_as_published(root / name, name, config)
    for name in tiny_vision.MODELS:
        yield tiny_vision.write(name, root / f"{name}-vision")
    yield deepseek4.write_as_published(root / "deepseek4")
    yield write_exl3(root / "exl3", "mixtral")
    for name in ("relative", "openpi"):
        tiny_policy.CASES[name].write(root / name)
        yield root / name


def describe_tensors(path: Path) -> dict:
    """Keeps the data of short lists, which may be settings, and the first lines of a table of experts."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    described = {}
    for name, about in json.loads(data[8:start]).items():
        if "dtype" in about:
            first, last = (start + offset for offset in about["data_offsets"])
            last = first + 16 if name.endswith("tid2eid") else last
            is_kept = last - first <= (8 if about["dtype"] == "BF16" else 64)
            described[name] = [about["dtype"], about["shape"], *[data[first:last].hex()] * is_kept]
    return described


def describe_folder(folder: Path) -> str:
    files = {"tokenizer.json": SMALLEST_TOKENIZER}
    for path in sorted(folder.rglob("*.*")):
        if not path.name.startswith("tokenizer"):
            content = json.loads(path.read_text()) if path.suffix == ".json" else describe_tensors(path)
            files[str(path.relative_to(folder))] = content
    return "\n----\n".join(f"{name}\n{json.dumps(content, separators=(',', ':'))}" for name, content in files.items())


def write_seeds(programs: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as root:
        folders = list(checkpoints(Path(root)))
        seeds = {
            "checkpoint": [describe_folder(folder) for folder in folders],
            "gguf": [subprocess.check_output([programs / "describe_checkpoint", f], text=True) for f in folders],
        }
    for target, texts in seeds.items():
        (out / f"{target}.txt").write_text("".join(f"\n====\n{text}" for text in texts) + "\n")


if __name__ == "__main__":
    write_seeds(*map(Path, sys.argv[1:]))
