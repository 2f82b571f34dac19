"""A model as a GGUF file, version 3."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .blocks import POOL_BLOCKS, STORED_TYPES, block_pool
from .model import Key, Model, Tensor, Wide
from .topics import decides_routing

ALIGNMENT = 32
TEXT, ARRAY = 8, 9
SINGLE_FORMS = {bool: (7, "?"), int: (4, "I"), float: (6, "f")}  # GGUF's type and struct's
ITEM_FORMS = {bool: (7, "?"), int: (5, "i"), Wide: (10, "Q")}


def encode_text(value: str) -> bytes:
    data = value.encode()
    return struct.pack("<Q", len(data)) + data


def encode_key(value: Key) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", TEXT) + encode_text(value)
    if not isinstance(value, list):
        kind, form = SINGLE_FORMS[type(value)]
        return struct.pack(f"<I{form}", kind, value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", ARRAY, TEXT, len(value)) + b"".join(encode_text(str(item)) for item in value)
    kind, form = ITEM_FORMS[type(value[0])]
    return struct.pack(f"<IIQ{len(value)}{form}", ARRAY, kind, len(value), *value)


def write_header(m: Model, out: BinaryIO) -> None:
    out.write(b"GGUF" + struct.pack("<IQQ", 3, len(m.tensors), len(m.keys)))
    out.write(b"".join(encode_text(name) + encode_key(value) for name, value in m.keys.items()))
    offset = 0
    for t in m.tensors:
        out.write(encode_text(t.name))
        out.write(struct.pack(f"<I{len(t.shape)}QIQ", len(t.shape), *t.shape, STORED_TYPES[t.kind].number, offset))
        offset += t.bytes + -t.bytes % ALIGNMENT


def write_tensor(tensor: Tensor, rng: np.random.Generator, out: BinaryIO) -> None:
    if isinstance(tensor.content, np.ndarray):
        out.write(tensor.content.astype("<i4" if tensor.kind == "I32" else "<f4").tobytes())
        return
    left, start = tensor.blocks, int(rng.integers(POOL_BLOCKS))
    if callable(tensor.content):
        out.write(tensor.content().data)
        return
    while left:
        run = block_pool(tensor.kind, tensor.content)[start : start + left]
        out.write(run.data)
        left, start = left - len(run), 0


def write(m: Model, path: Path) -> int:
    """Returns the file's size. The file appears whole or not at all."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as out:
            write_header(m, out)
            for tensor in m.tensors:
                out.write(bytes(-out.tell() % ALIGNMENT))
                write_tensor(tensor, m.rng, out)
            out.write(bytes(-out.tell() % ALIGNMENT))
        return partial.replace(path).stat().st_size
    finally:
        partial.unlink(missing_ok=True)


def write_hollow(m: Model, path: Path) -> None:
    """A sparse file in which only the vectors and ids have their values, for what needs a model's shapes alone."""
    with path.open("wb") as out:
        write_header(m, out)
        for tensor in m.tensors:
            out.seek(-out.tell() % ALIGNMENT, io.SEEK_CUR)
            if isinstance(tensor.content, np.ndarray) and (len(tensor.shape) == 1 or tensor.kind == "I32"):
                write_tensor(tensor, m.rng, out)
            else:
                out.seek(tensor.bytes, io.SEEK_CUR)
        out.truncate(out.tell() + -out.tell() % ALIGNMENT)


def reroute(m: Model, path: Path) -> bool:
    """Turns a file of the same preset and seed into this model's, by writing only what decides the routing.
    False, with no change, if its header is another."""
    header = io.BytesIO()
    write_header(m, header)
    with path.open("r+b") as out:
        if out.read(header.tell()) != header.getvalue():
            return False
        for tensor in m.tensors:
            out.seek(-out.tell() % ALIGNMENT, io.SEEK_CUR)
            if decides_routing(tensor):
                write_tensor(tensor, m.rng, out)
                continue
            out.seek(tensor.bytes, io.SEEK_CUR)
            if not isinstance(tensor.content, np.ndarray):
                m.rng.integers(POOL_BLOCKS)  # as write_tensor would
    return True
