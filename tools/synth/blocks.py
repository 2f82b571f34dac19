"""Weight types, and random blocks of each whose weights have mean about 0 and a chosen deviation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

Blocks = NDArray[np.uint8]  # one block per row
Shaper = Callable[[Blocks, np.random.Generator, float], None]  # gives random bytes the deviation asked for

POOL_BLOCKS = 262147  # a prime above every vocabulary size, so no two output rows are equal


def f16_bytes(value: float) -> Blocks:
    return np.array([value], "<f2").view(np.uint8)


def shape_floats(blocks: Blocks, rng: np.random.Generator, std: float, form: str) -> None:
    """A block narrower than `form` keeps the high bytes, which makes BF16."""
    blocks[:] = rng.normal(0, std, (len(blocks), 1)).astype(form).view(np.uint8)[:, -blocks.shape[1] :]


def shape_scaled(blocks: Blocks, _: np.random.Generator, std: float, rms: float, at: int = 0) -> None:
    """For types whose random codes are already balanced, with root mean square `rms` at a scale of one."""
    blocks[:, at : at + 2] = f16_bytes(std / rms)


def shape_signed(blocks: Blocks, rng: np.random.Generator, std: float, rms: float) -> None:
    """For types whose codes lean to one side, which a scale of random sign evens out."""
    shape_scaled(blocks, rng, std, rms)
    blocks[:, 1] |= rng.integers(0, 2, len(blocks), np.uint8) << 7


def shape_q8_0(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    shape_signed(blocks, rng, std, 73.9)
    codes = blocks[:, 2:]
    codes[codes == 128] = 129  # quantizers never emit -128


def shape_offset(blocks: Blocks, _: np.random.Generator, std: float, middle: float, spread: float) -> None:
    blocks[:, 0:2], blocks[:, 2:4] = f16_bytes(std / spread), f16_bytes(-middle * std / spread)


def shape_q2_k(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    blocks[:, :16] = rng.integers(9, 16, (len(blocks), 16), np.uint8) * 17  # each minimum equals its scale
    scale = std / (12.2 * 1.118)
    blocks[:, 80:82], blocks[:, 82:84] = f16_bytes(scale), f16_bytes(1.5 * scale)


def shape_q45_k(blocks: Blocks, rng: np.random.Generator, std: float, middle: float, spread: float) -> None:
    scales = rng.integers(36, 61, (len(blocks), 8), np.uint8)
    minima = scales - 3 + rng.integers(0, 7, (len(blocks), 8), np.uint8)
    scale = std / (48 * spread)
    blocks[:, 0:2], blocks[:, 2:4] = f16_bytes(scale), f16_bytes(scale * middle)
    blocks[:, 4:8] = scales[:, :4] | (scales[:, 4:] >> 4 << 6)
    blocks[:, 8:12] = minima[:, :4] | (minima[:, 4:] >> 4 << 6)
    blocks[:, 12:16] = (scales[:, 4:] & 15) | ((minima[:, 4:] & 15) << 4)


def shape_mxfp4(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    """Scales are powers of two, so two neighbours are mixed to give the variance."""
    exponent, fraction = divmod(math.log2(std / 2.926), 1)
    blocks[:, 0] = 127 + int(exponent) + (rng.random(len(blocks)) < (4**fraction - 1) / 3)


def shape_iq1_m(blocks: Blocks, _: np.random.Generator, std: float) -> None:
    """The scale is spread over the top nibbles of the last four words."""
    low, high = f16_bytes(std / 7.21)
    blocks[:, 49::2] &= 15
    blocks[:, 49::2] |= np.array([low & 15, low >> 4, high & 15, high >> 4], np.uint8) << 4


def e4m3_codes(sizes: NDArray[np.float64], rng: np.random.Generator) -> Blocks:
    """One of the two E4M3 numbers beside each size, so chosen that on average the square is right."""
    codes = np.arange(127)
    values = np.where(codes < 8, codes / 512, (8 + codes % 8) * 2.0 ** (codes // 8 - 10))
    return (np.interp(sizes**2, values**2, codes) + rng.random(sizes.shape)).astype(np.uint8)


def shape_f8(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    blocks[:] = blocks & 128 | e4m3_codes(rng.normal(0, std, blocks.shape), rng)


def shape_nvfp4(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    blocks[:, :4] = e4m3_codes(np.full((len(blocks), 4), std / 2.926), rng)


def shape_tq2_0(blocks: Blocks, rng: np.random.Generator, std: float) -> None:
    shape_scaled(blocks, rng, std, 0.8165, at=64)
    blocks[:, :64] = sum(rng.integers(0, 3, (len(blocks), 64), np.uint8) << shift for shift in (0, 2, 4, 6))


@dataclass(frozen=True)
class WeightType:
    number: int  # GGUF's
    file_type: int  # `general.file_type` of a file made of this type
    block_weights: int
    block_bytes: int
    shape: Shaper
    narrow: str = "IQ4_NL"  # stands in where a row is no whole number of blocks


TYPES = {
    "F32": WeightType(0, 0, 1, 4, partial(shape_floats, form="<f4")),
    "F16": WeightType(1, 1, 1, 2, partial(shape_floats, form="<f2")),
    "BF16": WeightType(30, 32, 1, 2, partial(shape_floats, form="<f4")),
    "F8_E4M3": WeightType(43, 42, 1, 1, shape_f8),
    "Q4_0": WeightType(2, 2, 32, 18, partial(shape_signed, rms=4.64)),
    "Q4_1": WeightType(3, 3, 32, 20, partial(shape_offset, middle=7.5, spread=4.61)),
    "Q5_0": WeightType(6, 8, 32, 22, partial(shape_signed, rms=9.23)),
    "Q5_1": WeightType(7, 9, 32, 24, partial(shape_offset, middle=15.5, spread=9.23)),
    "Q8_0": WeightType(8, 7, 32, 34, shape_q8_0),
    "Q2_K": WeightType(10, 10, 256, 84, shape_q2_k),
    "Q3_K": WeightType(11, 11, 256, 110, partial(shape_scaled, rms=43.4, at=108)),
    "Q4_K": WeightType(12, 14, 256, 144, partial(shape_q45_k, middle=7.5, spread=4.61), "Q5_0"),
    "Q5_K": WeightType(13, 16, 256, 176, partial(shape_q45_k, middle=15.5, spread=9.23), "Q8_0"),
    "Q6_K": WeightType(14, 18, 256, 210, partial(shape_scaled, rms=73.9 * 18.5, at=208), "Q8_0"),
    "IQ1_S": WeightType(19, 24, 256, 50, partial(shape_scaled, rms=7.21)),
    "IQ1_M": WeightType(29, 31, 256, 56, shape_iq1_m),
    "IQ2_XXS": WeightType(16, 19, 256, 66, partial(shape_scaled, rms=53.4)),
    "IQ2_XS": WeightType(17, 20, 256, 74, partial(shape_scaled, rms=56.0)),
    "IQ2_S": WeightType(22, 28, 256, 82, partial(shape_scaled, rms=56.1)),
    "IQ3_XXS": WeightType(18, 23, 256, 98, partial(shape_scaled, rms=142.5)),
    "IQ3_S": WeightType(21, 26, 256, 110, partial(shape_scaled, rms=139.6)),
    "IQ4_NL": WeightType(20, 25, 32, 18, partial(shape_signed, rms=67.5)),
    "IQ4_XS": WeightType(23, 30, 256, 136, partial(shape_scaled, rms=1247)),
    "MXFP4": WeightType(39, 38, 32, 17, shape_mxfp4),
    "NVFP4": WeightType(40, 39, 64, 36, shape_nvfp4),
    "Q1_0": WeightType(41, 40, 128, 18, partial(shape_scaled, rms=1)),
    "Q2_0": WeightType(42, 41, 64, 18, partial(shape_signed, rms=1.225)),
    "TQ1_0": WeightType(34, 36, 256, 54, partial(shape_scaled, rms=0.8165, at=52)),
    "TQ2_0": WeightType(35, 37, 256, 66, shape_tq2_0),
}

TRELLIS_BLOCK = 128
CODEBOOKS = {"M": ("mul1", 256, 1.0), "G": ("mcg", 272, 1.244), "T": ("3inst", 288, 1.244)}  # first type, deviation


def shape_trellis(_blocks: Blocks, _rng: np.random.Generator, _std: float) -> None:
    """Any bits are a trellis. Its deviation comes from the scales beside it."""


TRELLIS_TYPES = {
    f"EXL3_{letter}{bits}": WeightType(first + bits - 1, 0, TRELLIS_BLOCK, 16 * bits, shape_trellis)
    for letter, (_, first, _) in CODEBOOKS.items()
    for bits in range(1, 9)
} | {f"EXL3_M{bits}H": WeightType(263 + bits, 0, TRELLIS_BLOCK, 16 * bits + 8, shape_trellis) for bits in (1, 2, 3)}
TYPES |= TRELLIS_TYPES
STORED_TYPES = TYPES | {"I32": WeightType(26, 0, 1, 4, partial(shape_floats, form="<i4"))}  # and one for lists of ids


@cache
def block_pool(kind: str, std: float) -> Blocks:
    """Every matrix is a run of one of these pools from a seeded start, which is why gigabytes take seconds."""
    rng = np.random.default_rng([TYPES[kind].number, int(std * 1e9)])
    blocks = rng.integers(0, 256, (POOL_BLOCKS, TYPES[kind].block_bytes), np.uint8)
    TYPES[kind].shape(blocks, rng, std)
    return blocks
