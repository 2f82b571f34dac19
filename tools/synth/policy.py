"""A pi0.5 policy with seeded random weights, as the folder that LeRobot saves. Its actions mean nothing."""

import json
import math
import os
import statistics
import string
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

PALIGEMMA = "paligemma_with_expert.paligemma."
TOWER = PALIGEMMA + "model.vision_tower.vision_model."
PREFIX = PALIGEMMA + "model.language_model."
EXPERT = "paligemma_with_expert.gemma_expert.model."
CAMERAS = ("base", "left_wrist", "right_wrist")
HEADS, TOWER_HEADS, PATCH, PADDED = 8, 16, 14, 32
WORDS = "Task State Action pick ▁pick ▁up ▁the ▁red ▁cup ▁and ▁put ▁it ▁on ▁plate ▁State"
PIECE_VALUES = 1 << 20

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Stack:
    layers: int
    width: int
    hidden: int


@dataclass(frozen=True)
class Policy:
    tower: Stack
    prefix: Stack
    expert: Stack
    head_size: int
    image_side: int
    vocabulary: int
    chunk: int
    state_size: int = 8
    action_size: int = 7


POLICIES = {
    "pi05": Policy(Stack(27, 1152, 4304), Stack(18, 2048, 16384), Stack(18, 1024, 4096), 256, 224, 257152, 50),
    "tiny-pi05": Policy(Stack(2, 96, 136), Stack(3, 64, 128), Stack(3, 32, 64), 16, 70, 512, 20),
}


def linear(name: str, outputs: int, *inputs: int) -> dict[str, Shape]:
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def tower_shapes(p: Policy) -> dict[str, Shape]:
    width, hidden = p.tower.width, p.tower.hidden
    found = linear("embeddings.patch_embedding", width, 3, PATCH, PATCH) | linear("post_layernorm", width)
    found["embeddings.position_embedding.weight"] = ((p.image_side // PATCH) ** 2, width)
    for layer in (f"encoder.layers.{number}." for number in range(p.tower.layers)):
        found |= linear(layer + "layer_norm1", width) | linear(layer + "layer_norm2", width)
        found |= linear(layer + "mlp.fc1", hidden, width) | linear(layer + "mlp.fc2", width, hidden)
        for part in ("q", "k", "v", "out"):
            found |= linear(f"{layer}self_attn.{part}_proj", width, width)
    return {TOWER + name: shape for name, shape in found.items()}


def gemma_shapes(start: str, stack: Stack, head_size: int) -> dict[str, Shape]:
    width, hidden, heads = stack.width, stack.hidden, HEADS * head_size
    matrices = {
        "self_attn.q": (heads, width),
        "self_attn.k": (head_size, width),
        "self_attn.v": (head_size, width),
        "self_attn.o": (width, heads),
        "mlp.gate": (hidden, width),
        "mlp.up": (hidden, width),
        "mlp.down": (width, hidden),
    }
    layers = [f"{start}layers.{number}." for number in range(stack.layers)]
    found: dict[str, Shape] = {f"{layer}{name}_proj.weight": matrices[name] for layer in layers for name in matrices}
    norms = [f"{layer}{name}_layernorm" for layer in layers for name in ("input", "post_attention")]
    for norm in (*norms, start + "norm"):
        found |= linear(norm + ".dense", 3 * width, width) if start == EXPERT else {norm + ".weight": (width,)}
    return found


def shapes(p: Policy) -> dict[str, Shape]:
    width = p.expert.width
    return (
        tower_shapes(p)
        | linear(PALIGEMMA + "model.multi_modal_projector.linear", p.prefix.width, p.tower.width)
        | {PALIGEMMA + "lm_head.weight": (p.vocabulary, p.prefix.width)}
        | gemma_shapes(PREFIX, p.prefix, p.head_size)
        | gemma_shapes(EXPERT, p.expert, p.head_size)
        | linear("action_in_proj", width, PADDED)
        | linear("action_out_proj", PADDED, width)
        | linear("time_mlp_in", width, width)
        | linear("time_mlp_out", width, width)
    )


def mean_and_deviation(name: str, shape: Shape) -> tuple[float, float]:
    """Activations stay near 1, and the time and every view have a say in the actions."""
    if len(shape) == 1:
        return float(name.startswith(TOWER) and "norm" in name and name.endswith("weight")), 0.2
    if "position_embedding" in name:
        return 0, 0.5
    return 0, (1.5 if "time_mlp" in name or "q_proj" in name else 1) / math.sqrt(math.prod(shape[1:]))


def weight_pieces(name: str, shape: Shape, seed: int) -> Iterator[NDArray[np.uint16]]:
    """BF16 values from 256 normal quantiles. Only a generator's raw stream is the same in every version of NumPy."""
    normal = statistics.NormalDist(*mean_and_deviation(name, shape))
    quantiles = np.array([normal.inv_cdf((i + 0.5) / 256) for i in range(256)], np.float32)
    levels = ((quantiles.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    stream = np.random.PCG64([seed, zlib.crc32(name.encode())])
    for first in range(0, math.prod(shape), PIECE_VALUES):
        count = min(PIECE_VALUES, math.prod(shape) - first)
        yield levels.take(stream.random_raw(-(-count // 8)).view(np.uint8)[:count])


def safetensors_header(tensors: dict[str, Shape], dtype: str, value_bytes: int) -> tuple[bytes, list[int]]:
    """The start of a file, and where in the file each tensor begins."""
    listed, offsets = {}, [0]
    for name, shape in tensors.items():
        offsets.append(offsets[-1] + value_bytes * math.prod(shape))
        listed[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets[-2:]}
    text = json.dumps(listed).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, [8 + len(text) + offset for offset in offsets[:-1]]


def write_weights(p: Policy, path: Path, seed: int) -> None:
    tensors = shapes(p)
    header, offsets = safetensors_header(tensors, "BF16", 2)
    path.write_bytes(header)

    def write_tensor(name: str, offset: int) -> None:
        with path.open("r+b") as file:
            file.seek(offset)
            for piece in weight_pieces(name, tensors[name], seed):
                file.write(piece.data)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write_tensor, tensors, offsets))


def pieces_and_merges() -> tuple[list[str], list[list[str]]]:
    """As in Gemma's vocabulary, a digit is a token, a common word is one, and bytes make up the rest."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "\n", *string.ascii_letters, *string.digits, *",.:;-"]
    merges = []
    for word in sorted(WORDS.split(), key=lambda word: word[0] != "▁"):
        for length in range(2, len(word) + 1):
            if word[:length] not in pieces:
                pieces.append(word[:length])
                merges.append([word[: length - 1], word[length - 1]])
    return pieces, merges


def tokenizer() -> dict[str, Any]:
    pieces, merges = pieces_and_merges()
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    begin, text = {"SpecialToken": {"id": "<bos>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": piece} | flags for number, piece in enumerate(pieces[:4])],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [begin, text],
            "pair": [begin, text, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<bos>": {"id": "<bos>", "ids": [2], "tokens": ["<bos>"]}},
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": True,
            "vocab": {piece: number for number, piece in enumerate(pieces)},
            "merges": merges,
        },
    }


def robot_statistics(size: int) -> dict[str, NDArray[np.float32]]:
    mean, deviation = (np.arange(size) - size / 2) / 16, 0.5 + np.arange(size) / 32
    distances = {"mean": 0, "min": -3, "q01": -2.25, "q10": -1.25, "q90": 1.5, "q99": 2.5, "max": 3.5}
    found = {name: mean + distance * deviation for name, distance in distances.items()} | {"std": deviation}
    return {name: values.astype(np.float32) for name, values in found.items()}


def write_statistics(p: Policy, path: Path) -> None:
    sizes = {"observation.state": p.state_size, "action": p.action_size}
    values = {f"{part}.{name}": row for part, size in sizes.items() for name, row in robot_statistics(size).items()}
    header, _ = safetensors_header({name: row.shape for name, row in values.items()}, "F32", 4)
    path.write_bytes(header + b"".join(row.tobytes() for row in values.values()))


def json_files(p: Policy) -> dict[str, Any]:
    view = {"type": "VISUAL", "shape": [3, p.image_side, p.image_side]}
    inputs = {f"observation.images.{camera}": view for camera in CAMERAS}
    inputs["observation.state"] = {"type": "STATE", "shape": [p.state_size]}
    outputs = {"action": {"type": "ACTION", "shape": [p.action_size]}}
    modes = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}

    def step(name: str, **config: object) -> dict[str, object]:
        return {"registry_name": name, "config": config}

    def scaling(name: str, features: object) -> dict[str, object]:
        return step(name, eps=1e-8, features=features, norm_map=modes) | {"state_file": "statistics.safetensors"}

    before = [
        step("rename_observations_processor", rename_map={}),
        step("to_batch_processor"),
        step("relative_actions_processor", enabled=False),
        scaling("normalizer_processor", inputs | outputs),
        step("pi05_prepare_state_tokenizer_processor_step"),
        step("tokenizer_processor", max_length=200, tokenizer_name="google/paligemma-3b-pt-224"),
        step("device_processor", device="cpu"),
    ]
    after = [scaling("unnormalizer_processor", outputs), step("absolute_actions_processor", enabled=False)]
    return {
        "config.json": {
            "type": "pi05",
            "input_features": inputs,
            "output_features": outputs,
            "device": "cpu",
            "chunk_size": p.chunk,
            "n_action_steps": p.chunk,
            "num_inference_steps": 10,
            "image_resolution": [p.image_side, p.image_side],
        },
        "policy_preprocessor.json": {"name": "policy_preprocessor", "steps": before},
        "policy_postprocessor.json": {"name": "policy_postprocessor", "steps": after},
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<bos>",
            "pad_token": "<pad>",
        },
    }


def write_policy(p: Policy, folder: Path, seed: int = 0) -> Path:
    folder.mkdir(exist_ok=True)
    write_weights(p, folder / "model.safetensors", seed)
    write_statistics(p, folder / "statistics.safetensors")
    for name, content in json_files(p).items():
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder
