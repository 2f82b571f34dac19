"""Tiny checkpoints as ExLlamaV3 writes them, with random tiles, and the floats that they mean."""

import functools
import itertools
import re

import numpy as np
from oracle import tiny

Tensors = dict[str, np.ndarray]
FACTORS = {"mul1": 0x83DCD12D, "mcg": 0xCBAC1FED}
FORMS = [("mul1", 4), ("mcg", 3), ("mul1", 2.5), ("3inst", 5), ("mul1", 8), ("mcg", 1), ("mul1", 6)]
HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 7) / 128**0.5
QUANTIZED = re.compile(r"(_proj|\.w[123]|in_proj_qkv|in_proj_z|lm_head)\.weight$")
LEFT_ALONE = re.compile(r"\.(kv_b|[fg]_[ab]|b|weights)_proj\.")


@functools.cache
def codebook_values(codebook: str) -> np.ndarray:
    states = np.arange(65536, dtype=np.uint32)
    x = states * np.uint32(FACTORS.get(codebook, 89226354)) + np.uint32(0 if codebook in FACTORS else 64248484)
    if codebook == "mul1":
        return (x.view(np.uint8).reshape(-1, 4).sum(1) * 0.00676727294921875 - 3.453125).astype(np.float16)
    halves = (x & np.uint32(0x8FFF8FFF) ^ np.uint32(0x3B603B60)).view(np.float16)
    return halves[::2] + halves[1::2]


def expand(tiles: np.ndarray, codebook: str, in_scales: np.ndarray, out_scales: np.ndarray) -> np.ndarray:
    """Inputs by outputs."""
    ring = np.unpackbits(tiles.view("<u4").astype(">u4").view(np.uint8), axis=-1)
    ends = np.arange(1, 257) * tiles.shape[-1] // 16
    states = ring[..., ends[:, None] + np.arange(-16, 0)] @ (1 << np.arange(15, -1, -1))
    codes = codebook_values(codebook)[states].reshape(*tiles.shape[:2], 8, 4, 2, 2, 2).transpose(0, 5, 3, 6, 1, 4, 2)
    blocks = codes.reshape(len(in_scales) // 128, 128, -1, 128).transpose(0, 2, 1, 3)
    turned = (HADAMARD @ blocks @ HADAMARD).transpose(0, 2, 1, 3).reshape(len(in_scales), -1)
    return turned * in_scales[:, None] * out_scales


def split_fused(floats: Tensors, config: dict) -> Tensors:
    """ExLlamaV3 gives each projection of each expert its own matrix."""
    parts = {}
    for name, values in floats.items():
        stem, _, last = name.removesuffix(".weight").rpartition(".")
        kinds = {"gate_up_proj": ["gate_proj", "up_proj"], "qkv_proj": ["q_proj", "k_proj", "v_proj"]}.get(last, [last])
        if stem.endswith("experts") and values.ndim == 3:
            for expert, kind in itertools.product(range(len(values)), kinds):
                parts[f"{stem}.{expert}.{kind}.weight"] = np.split(values[expert], len(kinds))[kinds.index(kind)]
        elif len(kinds) > 1:
            width = config["hidden_size"]
            cuts = 2 if len(kinds) == 2 else [width, (len(values) + width) // 2]
            parts |= {f"{stem}.{kind}.weight": part for kind, part in zip(kinds, np.split(values, cuts), strict=True)}
        else:
            parts[name] = values
    return parts


def join_delta_attention(floats: Tensors) -> Tensors:
    """In GLM-5.3 ExLlamaV3 joins the queries, keys and values, and their convolutions."""
    joined = dict(floats)
    for stem in [name.removesuffix("q_conv1d.weight") for name in floats if name.endswith("q_conv1d.weight")]:
        for whole, part in (("qkv_proj", "proj"), ("conv1d", "conv1d")):
            joined[f"{stem}{whole}.weight"] = np.concatenate([joined.pop(f"{stem}{x}_{part}.weight") for x in "qkv"])
    return joined


def random_matrix(key: str, like: np.ndarray, codebook: str, bits: float) -> tuple[Tensors, np.ndarray]:
    outputs, inputs = (size + -size % 128 for size in like.shape)
    tiles = tiny.random_bytes(key, (inputs // 16, outputs // 16, int(32 * bits))).view(np.int16)
    in_scales = ((tiny.random_bytes(f"{key}.suh", (inputs,)) - 127.5) / 74 * like.std()).astype(np.float16)
    signs = tiny.random_bytes(f"{key}.sv", (outputs // 8,))
    out_scales = 1 - 2 * np.unpackbits(signs, bitorder="little").astype(np.float16)
    stored = {f"{key}.trellis": tiles, f"{key}.suh": in_scales}
    if codebook in FACTORS:
        out_scales *= (0.5 + tiny.random_bytes(f"{key}.svh", (outputs,)) / 255).astype(np.float16)
        stored |= {f"{key}.svh": out_scales, f"{key}.{codebook}": np.array(FACTORS[codebook], np.uint32).view(np.int32)}
    else:
        stored[f"{key}.sv"] = signs.view(np.int16)
    meant = expand(tiles, codebook, in_scales, out_scales).T[: like.shape[0], : like.shape[1]]
    return stored, meant.astype(np.float32)


def expand_lines(words: np.ndarray) -> np.ndarray:
    """The lines of an n-gram table, without their biases."""
    bits = words.shape[1] // 10
    codes = np.unpackbits(words[:, 1:].copy().view(np.uint8), axis=1, bitorder="little").reshape(-1, 160, bits)
    codes = codes @ (1 << np.arange(bits))
    states = sum(np.roll(codes, age, axis=1) << age * bits for age in range(-(16 // -bits))) % 65536
    return codebook_values("mul1")[states] * words[:, :1].view(np.float16).astype(np.float32)


def random_lines(key: str, count: int, bits: int) -> np.ndarray:
    words = tiny.random_bytes(key, (count, 2 + 20 * bits)).view(np.int16)
    words[:, 0] = (0.5 + tiny.random_bytes(f"{key}.scale", (count,)) / 255).astype(np.float16).view(np.int16)
    return words


def quantized(config: dict) -> tuple[Tensors, Tensors]:
    """The tensors to store, in a mix of widths and codebooks, and the floats they mean."""
    stored, meant, forms = {}, join_delta_attention(split_fused(tiny.weights(config), config)), {}
    for name, values in meant.items():
        if QUANTIZED.search(name) and not LEFT_ALONE.search(name):
            form = forms.setdefault(re.sub(r"experts\.\d+", "", name), FORMS[len(forms) % len(FORMS)])
            tensors, meant[name] = random_matrix(name.removesuffix(".weight"), values, *form)
            stored |= tensors
        else:
            stored[name] = values
    return stored, meant
