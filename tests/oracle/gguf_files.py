"""Reading and writing GGUF files with the `gguf` package, and running llama.cpp's programs on them."""

import subprocess
from pathlib import Path

import gguf
import numpy as np

FLOATS = {np.dtype("f4"): gguf.GGMLQuantizationType.F32, np.dtype("f2"): gguf.GGMLQuantizationType.F16}


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", timeout=1200)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stderr[-3000:]}"
    return done.stdout + done.stderr


def read_keys(reader: gguf.GGUFReader) -> dict[str, tuple]:
    """Each key as (value, type) or (values, ARRAY, item type)."""
    return {name: (field.contents(), *field.types) for name, field in reader.fields.items() if name[:5] != "GGUF."}


def write(path: Path, keys: dict[str, tuple], tensors: dict[str, np.ndarray], block_type=None) -> Path:
    """Tensors of bytes hold blocks of `block_type`."""
    writer = gguf.GGUFWriter(path, keys["general.architecture"][0])
    for name, key in keys.items():
        if name != "general.architecture":
            writer.add_key_value(name, *key)
    for name, data in tensors.items():
        writer.add_tensor(name, data, raw_dtype=FLOATS.get(data.dtype, block_type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tensor_types(path: Path) -> dict[str, str]:
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
