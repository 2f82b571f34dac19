"""Changed copies of a GGUF file."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from oracle import gguf_files

Tensors = dict[str, np.ndarray]


def rewrite(source: Path, target: Path, change: Callable[[dict, Tensors], object]) -> Path:
    """`change` edits the keys, named without the architecture's prefix, and the float tensors, slowest axis first."""
    reader = gguf.GGUFReader(source)
    prefix = reader.fields["general.architecture"].contents() + "."
    fields = {name.removeprefix(prefix): field for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    keys = {name: field.contents() for name, field in fields.items()}
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    change(keys, tensors)

    architecture = keys.pop("general.architecture")
    writer = gguf.GGUFWriter(target, architecture)
    for name, value in keys.items():
        is_general = fields[name].name == name if name in fields else name.startswith("prism.")
        full_name = name if is_general else f"{architecture}.{name}"
        is_wide = name in fields and fields[name].types[-1] == gguf.GGUFValueType.UINT64
        item_type = gguf.GGUFValueType.UINT64 if is_wide else None
        writer.add_key_value(full_name, value, gguf.GGUFValueType.get_type(value), item_type)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    gguf_files.finish(writer)
    return target


def set_key(name, value):
    return lambda keys, _tensors: keys.update({name: value})


def change_tensors(ending, change):
    def apply(_keys, tensors):
        names = [name for name in tensors if name.endswith(ending)]
        assert names
        tensors.update({name: change(tensors[name]) for name in names})

    return apply
