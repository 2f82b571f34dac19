"""The tiny image encoders as mmproj files, with only what llama.cpp's converter puts in one."""

import re
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from oracle import gguf_files, tiny_vision

TYPES = {"gemma3": "gemma3", "gemma4": "gemma4v", "gemma4_unified": "gemma4uv", "qwen3_5": "qwen3vl_merger"}
NAMES = {
    r".*\.(?:layers|blocks)\.(\d+)\.(?:self_attn\.|attn\.|mlp\.)?": r"v.blk.\1.",
    r"\.linear\.": ".",
    r"\.(q|k|v)_proj": r".attn_\1",
    r"\.(q|k)_norm": r".attn_\1_norm",
    r"\.qkv": ".attn_qkv",
    r"(?<=\d)\.(o_|out_)?proj": ".attn_out",
    r"\.(gate|up|down)_proj": r".ffn_\1",
    r"(?<=\d)\.(linear_)?fc1": ".ffn_up",
    r"(?<=\d)\.(linear_)?fc2": ".ffn_down",
    r"\.((layer_)?norm1|input_layernorm)": ".ln1",
    r"\.((layer_)?norm2|pre_feedforward_layernorm)": ".ln2",
    r"post_attention_layernorm": "attn_post_norm",
    r"post_feedforward_layernorm": "ffn_post_norm",
    r".*(patch_embedding|patch_embed\.proj|input_proj|patch_dense)\.": "v.patch_embd.",
    r".*(position_embedding|pos_embed)(_table|ding|\.weight)": "v.position_embd.weight",
    r".*(post_layernorm|merger\.norm)": "v.post_ln",
    r".*patch_ln": "v.patch_norm.",
    r".*pos_norm": "v.patch_norm.3",
    r".*std_": "v.std_",
    r".*(embedding_projection\.|mm_input_projection_)": "mm.input_projection.",
    r".*mm_soft": "mm.soft",
    r".*linear_fc1": "mm.0",
    r".*linear_fc2": "mm.2",
}


def tensors_of(name: str) -> dict[str, np.ndarray]:
    tensors = {}
    for stored, values in tiny_vision.tower_weights(name).items():
        for pattern, replacement in NAMES.items():
            stored = re.sub(pattern, replacement, stored)
        tensors[stored] = np.atleast_1d(values)
    kernels = tensors["v.patch_embd.weight"]
    if name == "gemma3":
        tensors["mm.soft_emb_norm.weight"] += 1
    elif name == "qwen35":
        tensors["v.patch_embd.weight"], tensors["v.patch_embd.weight.1"] = kernels[:, :, 0], kernels[:, :, 1]
    elif name == "gemma4-unified":
        for each in ("v.patch_embd.weight", "v.patch_norm.1.weight", "v.patch_norm.1.bias"):
            shape = tensors[each].shape
            tensors[each] = tensors[each].reshape(*shape[:-1], -1, 3).swapaxes(-1, -2).reshape(shape)
        tensors["v.position_embd.weight"] = tensors["v.position_embd.weight"].swapaxes(0, 1)
    else:
        patch = tiny_vision.GEMMA4_EYES["patch_size"]
        tensors["v.patch_embd.weight"] = kernels.reshape(-1, patch, patch, 3).transpose(0, 3, 1, 2)
    return tensors


def keys_of(name: str) -> dict:
    """The last few stand in for what the real models' sizes imply."""
    config, processor = tiny_vision.MODELS[name], tiny_vision.processor(name)
    eyes = config["vision_config"]
    keys = {
        "vision.projector_type" if "gemma4" in name else "projector_type": TYPES[config["model_type"]],
        "vision.embedding_length": eyes.get("hidden_size") or eyes["mm_embed_dim"],
        "vision.block_count": eyes.get("depth") or eyes.get("num_hidden_layers", 0),
        "vision.attention.head_count": eyes.get("num_heads") or eyes.get("num_attention_heads", 0),
        "vision.attention.layer_norm_epsilon": eyes.get("layer_norm_eps") or eyes.get("rms_norm_eps", 1e-6),
        "vision.patch_size": eyes["patch_size"],
        "vision.image_mean": [float(mean) for mean in processor["image_mean"]],
        "vision.image_std": [float(deviation) for deviation in processor["image_std"]],
    }
    if name == "qwen35":
        least, most = processor["size"].values()
        return keys | {"vision.image_min_pixels": least, "vision.image_max_pixels": most}
    keys["vision.projector.scale_factor"] = eyes.get("pooling_kernel_size", 2)
    return keys | ({} if name == "gemma3" else {"vision.image_tokens": processor["max_soft_tokens"]})


def write(
    name: str, path: Path, change: Callable[[dict, dict], object] | None = None, matrix_type: str = "F32"
) -> Path:
    """`change` edits the keys, named without "clip.", and the tensors. Where `matrix_type` does not fit, F16 does."""
    keys, tensors = keys_of(name), tensors_of(name)
    if change:
        change(keys, tensors)
    writer = gguf.GGUFWriter(path, "clip")
    for key, value in keys.items():
        writer.add_key_value(f"clip.{key}", value, gguf.GGUFValueType.get_type(value))
    for tensor, values in tensors.items():
        kind = gguf.GGMLQuantizationType[matrix_type if values.ndim == 2 and "blk" in tensor else "F32"]
        if values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F16
        writer.add_tensor(tensor, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    gguf_files.finish(writer)
    return path
