"""Tiny seeded checkpoints, made with NumPy alone and the same on every machine."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from oracle.tiny_shapes import Shapes, block_shapes, model_shapes, ngram_counts

TOKEN_COUNT = 80  # more than a cache page, a delta net's chunk, and every window and original context
DTYPES = {"uint8": "U8", "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64", "float16": "F16"}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def random_bytes(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """NumPy keeps a bit generator's raw stream the same in every version, unlike its distributions."""
    raw = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape))
    return (raw >> np.uint64(56)).astype(np.uint8).reshape(shape)


def random_floats(name: str, shape: tuple[int, ...], mean: float, deviation: float) -> np.ndarray:
    """Floats that bfloat16 holds exactly."""
    values = np.array(mean + deviation * (random_bytes(name, shape) - 127.5) / 73.9, np.float32)
    return np.array(values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def tokens() -> list[int]:
    return random_bytes("tokens", (TOKEN_COUNT,)).tolist()


GLM5_SPREADS = {
    "A_log": (0, 0.3),
    "dt_bias": (-4, 1),  # memories of a few to a hundred tokens
    "k_norm.bias": (0, 0.2),
    "compress_ape": (0, 1),
    "q_a_layernorm.weight": (2, 0.4),
}


def glm5_spread(name: str, shape: tuple[int, ...]) -> tuple[float, float] | None:
    if name.endswith(("gate_proj.weight", "up_proj.weight", "down_proj.weight")):
        return 0, (0.02 if "down" in name else 6) / math.sqrt(shape[-1])  # enough to reach the GLU's caps
    return next((spread for ending, spread in GLM5_SPREADS.items() if name.endswith(ending)), None)


def mean_and_deviation(config: dict, name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """Chosen so that logits have a deviation near 2, and each part of a layer has a say in them."""
    kind = config["model_type"]
    if kind == "glm5_next_text" and (spread := glm5_spread(name, shape)):
        return spread
    if "norm" in name:
        if kind == "gemma4_text" and "q_norm" in name:
            return 0.2, 0.04  # its scores have no other scale
        if "hc_norm" in name:
            return 1, 0.4  # gates of about a half follow
        if kind.startswith(("qwen3_5", "qwen4")) and "q_norm" in name:
            return 1, 0.2  # sharper, since only one layer in four attends, and through a gate
        if "post_feedforward_layernorm_2" in name:
            return 0.3, 0.06  # so that one near tie in a router, which rounding may tip, stays within the bounds
        less_one = kind.startswith(("gemma3", "qwen3_5", "qwen4")) and "linear_attn" not in name
        if name == "model.norm.weight" and config["tie_word_embeddings"]:
            return -less_one, 1  # of either sign, or each row would only predict its own token
        return 1 - less_one, 0.2
    if name.endswith(("scale", "layer_scalar")):
        return 1, 0.2
    if name.endswith("A_log"):
        return -2.5, 1  # memories of a few to a hundred tokens
    if name.endswith("sinks"):
        return 2, 1
    if len(shape) == 1 or name.endswith("_bias"):
        return 0, 0.2
    if "ngram_embedding" in name:
        return 0, 1
    if name.endswith(("mix_weight_down.weight", "inject_weight.weight")):
        return 0, 2 / math.sqrt(shape[-1])
    if "embed_tokens" in name or "lm_head" in name:
        return 0, 0.17
    if kind == "gpt_oss" and "experts" in name:
        return 0, (3 if "gate_up" in name else 0.05) / math.sqrt(shape[1])  # enough to reach the GLU's clamps
    if name.endswith(("gate.weight", "router.weight", "router.layer.weight", "router.proj.weight")):
        return 0, 2 / math.sqrt(shape[-1])
    return 0, 1 / math.sqrt(shape[-1])


def ngram_hash(config: dict) -> dict[str, np.ndarray]:
    """The multipliers are as large as the products allow."""
    tensors = {}
    for layer in config.get("ple_layer_ids", []):
        counts, start = np.int64(ngram_counts(config)), f"model.layers.{layer - 1}.ple.ple_embedding."
        wide = random_bytes("multipliers", (config["ngram_size"], 8)).view(np.int64)[:, 0]
        tensors[start + "layer_multipliers"] = wide % (2**63 // config["vocab_size"])
        tensors |= {start + "ngram_heads_vocab_sizes": counts, start + "ngram_heads_offsets": counts.cumsum() - counts}
    return tensors


def weights(config: dict, shapes: Shapes | None = None) -> dict[str, np.ndarray]:
    made = {} if shapes else ngram_hash(config)
    for name, shape in (shapes or model_shapes(config)).items():
        made[name] = random_floats(name, shape, *mean_and_deviation(config, name, shape))
    return made


def block_weights(config: dict) -> dict[str, np.ndarray]:
    return weights(config, block_shapes(config))


def published_block(config: dict) -> dict[str, np.ndarray]:
    """The MTP block, if the model has one, under its family's names."""
    if config["model_type"].startswith(("qwen3_5", "qwen4")):
        start = "mtp."
        names = {"layer": "layers.0.", "enorm": "pre_fc_norm_embedding.", "hnorm": "pre_fc_norm_hidden."}
        names["eh_proj"] = "fc."
    elif config.get("num_nextn_predict_layers"):
        start, names = f"model.layers.{config['num_hidden_layers']}.", {"layer": "", "norm": "shared_head.norm."}
    else:
        return {}
    split = ((*name.split(".", 1), values) for name, values in block_weights(config).items())
    return {start + names.get(first, f"{first}.") + rest: values for first, rest, values in split}


def as_mxfp4(floats: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """gpt-oss with its experts replaced by random MXFP4 blocks: the tensors to store, and the floats they mean."""
    stored, meant = dict(floats), dict(floats)
    for name in [name for name in floats if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = stored.pop(name).shape
        blocks = stored[f"{name}_blocks"] = random_bytes(name, (experts, outputs, inputs // 32, 16))
        least = 122 if "gate_up" in name else 117
        scales = stored[f"{name}_scales"] = least + random_bytes(f"{name}_scales", blocks.shape[:3]) % 2
        codes = np.stack([blocks & 15, blocks >> 4], axis=-1).reshape(*scales.shape, 32)
        values = np.ldexp(E2M1[codes], scales[..., None].astype(np.int32) - 127)
        meant[name] = values.reshape(experts, outputs, inputs).transpose(0, 2, 1)
    return stored, meant


def write_safetensors(path: Path, tensors: dict[str, np.ndarray], float_type: str) -> None:
    """A type that NumPy lacks is a record of one field, named after the type."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in tensors.items():
        dtype = values.dtype.names[0] if values.dtype.names else DTYPES.get(values.dtype.name, float_type)
        stored = (values.view(np.uint32) >> 16).astype(np.uint16) if dtype == "BF16" else values
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data += stored.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def tokenizer() -> dict:
    """A token for each byte, one merge, and two markers."""
    printable = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte if byte in printable else 256 + others.index(byte)): byte for byte in range(256)}
    return {
        "added_tokens": [{"id": 257 + i, "content": text, "special": True} for i, text in enumerate(["<s>", "</s>"])],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary | {"th": 256}, "merges": [["t", "h"]]},
    }


def wrapped(config: dict, tensors: dict[str, np.ndarray]) -> tuple[dict, dict[str, np.ndarray]]:
    """The layout of a model that also sees, with a tensor of its image encoder."""
    if config["model_type"] == "gemma3_text":
        renamed = {f"language_model.{name}": values for name, values in tensors.items()}
    else:
        renamed = {name.replace("model.", "model.language_model.", 1): values for name, values in tensors.items()}
    renamed["model.vision_tower.patch.weight"] = np.ones((2, 2), np.float32)
    return {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}, renamed


def write(folder: Path, config: dict, tensors: dict[str, np.ndarray], float_type: str = "F32") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    write_safetensors(folder / "model.safetensors", tensors, float_type)
    return folder


def write_as_published(folder: Path, name: str, config: dict) -> Path:
    """What Hearth is given: BF16, and with everything that the model's name or config asks for."""
    tensors = weights(config)
    if "quantization_config" in config:
        tensors, _ = as_mxfp4(tensors)
    tensors |= published_block(config)
    if name.endswith("-wrapped"):
        config, tensors = wrapped(config, tensors)
    return write(folder, config, tensors, "BF16")


def write_plain(folder: Path, config: dict, tensors: dict[str, np.ndarray] | None = None) -> Path:
    """What transformers is given: the same numbers in F32, as a text model if it has a class for one."""
    tensors = tensors or weights(config)
    if "quantization_config" in config:
        _, tensors = as_mxfp4(tensors)
    if config["model_type"] == "glm5_next_text":
        config, tensors = wrapped(config, tensors)
        sizes = ["hidden_size", "intermediate_size", "out_hidden_size", "projection_intermediate_size"]
        config["vision_config"] = dict.fromkeys(sizes, 64) | {"depth": 1}
    return write(folder, {key: value for key, value in config.items() if key != "quantization_config"}, tensors)
