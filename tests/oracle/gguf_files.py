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


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(path: Path, keys: dict[str, tuple], tensors: dict[str, np.ndarray], block_type=None) -> Path:
    """Tensors of bytes hold blocks of `block_type`."""
    writer = gguf.GGUFWriter(path, keys["general.architecture"][0])
    for name, key in keys.items():
        if name != "general.architecture":
            writer.add_key_value(name, *key)
    for name, data in tensors.items():
        writer.add_tensor(name, data, raw_dtype=FLOATS.get(data.dtype, block_type))
    finish(writer)
    return path


def without_mtp_block(source: Path, path: Path) -> Path:
    reader = gguf.GGUFReader(source)
    keys = read_keys(reader)
    prefix = keys["general.architecture"][0]
    layers, kind = keys[f"{prefix}.block_count"]
    layers -= keys.pop(f"{prefix}.nextn_predict_layers")[0]
    keys[f"{prefix}.block_count"] = (layers, kind)
    return write(path, keys, {t.name: t.data for t in reader.tensors if not t.name.startswith(f"blk.{layers}.")})


def thin_llama(path: Path, layers: int = 1, width: int = 256, hidden: int = 256, experts: int = 0) -> Path:
    """Enough of a model to quantize, and quick at it: random floats, few and small heads, and no tokenizer."""
    seen = 256 if layers <= 2 else 32
    counts = {"block_count": layers, "embedding_length": width, "feed_forward_length": hidden, "vocab_size": 32}
    counts |= {"context_length": 64, "attention.head_count": 16, "attention.head_count_kv": 2}
    counts |= dict.fromkeys(["rope.dimension_count", "attention.key_length", "attention.value_length"], seen // 16)
    shapes = {"attn_norm": [width], "attn_q": [seen, width], "attn_k": [seen // 8, width], "attn_v": [seen // 8, width]}
    shapes |= {"attn_output": [width, seen], "ffn_norm": [width]}
    feed = {"ffn_gate": [hidden, width], "ffn_up": [hidden, width], "ffn_down": [width, hidden]}
    if experts:
        counts |= {"expert_count": experts, "expert_used_count": 2}
        feed = {f"{name}_exps": [experts, *shape] for name, shape in feed.items()} | {"ffn_gate_inp": [experts, width]}
    shapes = {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in (shapes | feed).items()}
    shapes |= {"token_embd": [32, width], "output_norm": [width]}
    keys = {f"llama.{name}": (value, gguf.GGUFValueType.UINT32) for name, value in counts.items()}
    keys["llama.attention.layer_norm_rms_epsilon"] = (1e-5, gguf.GGUFValueType.FLOAT32)
    keys["general.architecture"] = ("llama",)
    rng = np.random.default_rng(1)
    return write(
        path, keys, {f"{name}.weight": rng.standard_normal(shape, "f4") / 16 for name, shape in shapes.items()}
    )
