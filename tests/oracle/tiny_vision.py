"""Tiny seeded checkpoints of models that see, and the pictures that they are shown. NumPy alone makes them."""

import json
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from oracle import tiny
from oracle.tiny_configs import CONFIGS
from oracle.tiny_shapes import Shapes

OPENING, IMAGE, CLOSING = 259, 260, 261
TEXT_WIDTH = 128
GEMMA4_IDS = {"boi_token_id": OPENING, "image_token_id": IMAGE, "eoi_token_id": CLOSING}
GEMMA4_TEXT = CONFIGS["gemma4"] | {"pad_token_id": 0, "use_bidirectional_attention": "vision"}
GEMMA4_EYES = {
    "hidden_size": 64,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "patch_size": 6,
    "position_embedding_size": 64,
    "rms_norm_eps": 1e-3,
}
SKEWED = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.25, 0.2]}

# Heads of 72, and sizes that are no multiple of 32, as in the real ones.
MODELS = {
    "gemma3": {
        "model_type": "gemma3",
        "text_config": CONFIGS["gemma3-wrapped"],
        "vision_config": {
            "model_type": "siglip_vision_model",
            "hidden_size": 288,
            "intermediate_size": 304,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "image_size": 112,
            "patch_size": 14,
            "layer_norm_eps": 1e-3,
            "vision_use_head": False,
        },
        "mm_tokens_per_image": 16,
        "boi_token_index": OPENING,
        "image_token_index": IMAGE,
        "eoi_token_index": CLOSING,
    },
    "gemma4": GEMMA4_IDS
    | {
        "model_type": "gemma4",
        "text_config": GEMMA4_TEXT,
        "vision_config": GEMMA4_EYES
        | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 72}
        | {"pooling_kernel_size": 2, "standardize": True},
    },
    "gemma4-e": GEMMA4_IDS
    | {
        "model_type": "gemma4",
        "text_config": CONFIGS["gemma4-e-wrapped"] | {"pad_token_id": 0},
        "vision_config": GEMMA4_EYES
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "num_hidden_layers": 1}
        | {"pooling_kernel_size": 3, "use_clipped_linears": True},
    },
    "gemma4-unified": GEMMA4_IDS
    | {
        "model_type": "gemma4_unified",
        "text_config": GEMMA4_TEXT | {"model_type": "gemma4_unified_text"},
        "vision_config": {
            "patch_size": 4,
            "pooling_kernel_size": 2,
            "mm_embed_dim": TEXT_WIDTH,
            "output_proj_dims": TEXT_WIDTH,
            "mm_posemb_size": 70,
        },
    },
    "qwen35": {
        "model_type": "qwen3_5",
        "text_config": CONFIGS["qwen35"],
        "vision_config": {
            "hidden_size": 288,
            "intermediate_size": 304,
            "depth": 2,
            "num_heads": 4,
            "patch_size": 6,
            "spatial_merge_size": 2,
            "num_position_embeddings": 25,
            "out_hidden_size": TEXT_WIDTH,
        },
        "vision_start_token_id": OPENING,
        "image_token_id": IMAGE,
        "vision_end_token_id": CLOSING,
        "tie_word_embeddings": True,
    },
}
MARKERS = {
    "gemma3": ["<start_of_image>", "<image_soft_token>", "<end_of_image>"],
    "gemma4": ["<|image>", "<|image|>", "<image|>"],
    "qwen35": ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"],
}
PICTURE_SIZES = [(150, 61), (23, 40)]  # one to shrink and one to enlarge


def processor(name: str) -> dict:
    eyes = MODELS[name]["vision_config"]
    if name == "gemma3":
        return SKEWED | {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 112, "width": 112}}
    if name == "qwen35":
        limits = {"shortest_edge": 12 * 12 * 10, "longest_edge": 12 * 12 * 30}
        return SKEWED | {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 6, "size": limits}
    kind = "Gemma4UnifiedImageProcessor" if name == "gemma4-unified" else "Gemma4ImageProcessor"
    sizes = {key: eyes[key] for key in ("patch_size", "pooling_kernel_size")}
    return sizes | {"image_processor_type": kind, "max_soft_tokens": 70, "image_mean": [0] * 3, "image_std": [1] * 3}


def linear(name: str, outputs: int, inputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def layer_norm(name: str, width: int) -> Shapes:
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def gemma3_shapes(eyes: dict) -> Shapes:
    width, hidden, patch = eyes["hidden_size"], eyes["intermediate_size"], eyes["patch_size"]
    shapes = layer_norm("post_layernorm", width) | linear("embeddings.patch_embedding", width, 0)
    shapes["embeddings.patch_embedding.weight"] = (width, 3, patch, patch)
    shapes["embeddings.position_embedding.weight"] = ((eyes["image_size"] // patch) ** 2, width)
    for at in (f"encoder.layers.{layer}." for layer in range(eyes["num_hidden_layers"])):
        shapes |= layer_norm(at + "layer_norm1", width) | layer_norm(at + "layer_norm2", width)
        shapes |= linear(at + "mlp.fc1", hidden, width) | linear(at + "mlp.fc2", width, hidden)
        for matrix in ("q", "k", "v", "out"):
            shapes |= linear(f"{at}self_attn.{matrix}_proj", width, width)
    return {f"vision_tower.vision_model.{name}": shape for name, shape in shapes.items()} | {
        "multi_modal_projector.mm_input_projection_weight": (width, TEXT_WIDTH),
        "multi_modal_projector.mm_soft_emb_norm.weight": (width,),
    }


def gemma4_shapes(eyes: dict) -> Shapes:
    width, hidden, head = eyes["hidden_size"], eyes["intermediate_size"], eyes["head_dim"]
    queries, keys = head * eyes["num_attention_heads"], head * eyes["num_key_value_heads"]
    shapes = {
        "patch_embedder.input_proj.weight": (width, 3 * eyes["patch_size"] ** 2),
        "patch_embedder.position_embedding_table": (2, eyes["position_embedding_size"], width),
    }
    matrices = {"self_attn.q": (queries, width), "self_attn.k": (keys, width), "self_attn.v": (keys, width)}
    matrices |= {"self_attn.o": (width, queries), "mlp.down": (width, hidden)}
    matrices |= {"mlp.gate": (hidden, width), "mlp.up": (hidden, width)}
    limits = ["input_min", "input_max", "output_min", "output_max"] if eyes.get("use_clipped_linears") else []
    for at in (f"encoder.layers.{layer}." for layer in range(eyes["num_hidden_layers"])):
        for norm in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
            shapes[f"{at}{norm}_layernorm.weight"] = (width,)
        shapes |= {at + "self_attn.q_norm.weight": (head,), at + "self_attn.k_norm.weight": (head,)}
        for matrix, shape in matrices.items():
            shapes |= {f"{at}{matrix}_proj.linear.weight": shape} | {f"{at}{matrix}_proj.{end}": () for end in limits}
    if eyes.get("standardize"):
        shapes |= {"std_bias": (width,), "std_scale": (width,)}
    shapes = {f"model.vision_tower.{name}": shape for name, shape in shapes.items()}
    return shapes | {"model.embed_vision.embedding_projection.weight": (TEXT_WIDTH, width)}


def gemma4_unified_shapes(eyes: dict) -> Shapes:
    width, inputs = eyes["mm_embed_dim"], 3 * (eyes["patch_size"] * eyes["pooling_kernel_size"]) ** 2
    shapes = layer_norm("patch_ln1", inputs) | linear("patch_dense", width, inputs) | layer_norm("patch_ln2", width)
    shapes |= layer_norm("pos_norm", width) | {"pos_embedding": (eyes["mm_posemb_size"], 2, width)}
    shapes = {f"model.vision_embedder.{name}": shape for name, shape in shapes.items()}
    return shapes | {"model.embed_vision.embedding_projection.weight": (TEXT_WIDTH, width)}


def qwen35_shapes(eyes: dict) -> Shapes:
    width, hidden, patch = eyes["hidden_size"], eyes["intermediate_size"], eyes["patch_size"]
    shapes = {"patch_embed.proj.weight": (width, 3, 2, patch, patch), "patch_embed.proj.bias": (width,)}
    shapes |= {"pos_embed.weight": (eyes["num_position_embeddings"], width)} | layer_norm("merger.norm", width)
    shapes |= linear("merger.linear_fc1", 4 * width, 4 * width) | linear("merger.linear_fc2", TEXT_WIDTH, 4 * width)
    for at in (f"blocks.{layer}." for layer in range(eyes["depth"])):
        shapes |= layer_norm(at + "norm1", width) | layer_norm(at + "norm2", width)
        shapes |= linear(at + "attn.qkv", 3 * width, width) | linear(at + "attn.proj", width, width)
        shapes |= linear(at + "mlp.linear_fc1", hidden, width) | linear(at + "mlp.linear_fc2", width, hidden)
    return {f"model.visual.{name}": shape for name, shape in shapes.items()}


SHAPES = {
    "gemma3": gemma3_shapes,
    "gemma4": gemma4_shapes,
    "gemma4_unified": gemma4_unified_shapes,
    "qwen3_5": qwen35_shapes,
}


def mean_and_deviation(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if not shape:
        return -1.2 if name.endswith("min") else 1.2, 0.2  # these clip a fifth of the values
    if name.endswith("std_bias"):
        return 0, 4
    if name.endswith(("bias", "soft_emb_norm.weight")):
        return 0, 0.2
    if len(shape) == 1:
        return (0.5, 0.1) if name.endswith(("q_norm.weight", "k_norm.weight")) else (1, 0.2)
    if "pos_embed" in name or "position_embed" in name:
        return 0, 0.5
    return 0, (0.4 if "linear_fc2" in name and "merger" in name else 1) / math.sqrt(math.prod(shape[1:]))


def tower_weights(name: str) -> dict[str, np.ndarray]:
    shapes = SHAPES[MODELS[name]["model_type"]](MODELS[name]["vision_config"])
    return {each: tiny.random_floats(each, shape, *mean_and_deviation(each, shape)) for each, shape in shapes.items()}


def write(name: str, folder: Path, float_type: str = "BF16") -> Path:
    config = MODELS[name]
    text = config["text_config"]
    text = text | {"model_type": text["model_type"].replace("_unified", "")}
    _, tensors = tiny.wrapped(text, tiny.weights(text))
    del tensors["model.vision_tower.patch.weight"]
    if name == "qwen35":
        tensors |= tiny.published_block(text)
    tiny.write(folder, config, tensors | tower_weights(name), float_type)
    words = tiny.tokenizer()
    markers = enumerate(MARKERS[name.split("-")[0]], OPENING)
    words["added_tokens"] += [{"id": number, "content": marker, "special": True} for number, marker in markers]
    (folder / "tokenizer.json").write_text(json.dumps(words))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor(name)))
    return folder


def picture(number: int) -> np.ndarray:
    """Blocks of colour under some noise, so that both a patch's place and the filter matter."""
    width, height = PICTURE_SIZES[number % len(PICTURE_SIZES)]
    blocks = tiny.random_bytes(f"blocks {number}", (height // 7 + 1, width // 7 + 1, 3)).repeat(7, 0).repeat(7, 1)
    return blocks[:height, :width] // 4 * 3 + tiny.random_bytes(f"noise {number}", (height, width, 3)) // 4


def png(pixels: np.ndarray) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")


def prompt() -> list[int | np.ndarray]:
    """Tokens and pictures."""
    text = tiny.tokens()
    return [*text[:5], OPENING, picture(0), CLOSING, *text[5:11], OPENING, picture(1), CLOSING, *text[11:27]]
