"""The named models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .blocks import TRELLIS_TYPES, TYPES
from .deepseek4 import Deepseek4Sizes, deepseek4
from .families import gemma4, gemma4e, lfm2moe, llama, qwen35
from .glm5_next import Glm5Sizes, glm5_next
from .model import Model
from .qwen4exp import Qwen4Sizes, qwen4exp
from .topics import add_topics
from .vocabulary import tokenizer_keys

DEFAULT_SEED = 1
DEFAULT_SKEW = 0.6
Q4_K_M = 15  # as `general.file_type`


@dataclass(frozen=True)
class Preset:
    arch: str
    width: int
    layers: int
    vocab: int
    fill: Callable[[Model], None]
    branch_gain: float = 0.1  # tiny presets tune these two so that a fault in attention outweighs rounding
    focus: float = 1.0
    topic_spread: float = 1.0  # tuned so that with topics a cache of a quarter of the experts gets 80 to 88 % hits


qwen36 = partial(qwen35, heads=16, kv_heads=2, key_heads=16, value_heads=32, hidden=512, experts=256, used=8)
TINY_QWEN4 = Qwen4Sizes(2, 1, 1, 2, 256, 16, 4, rank=64, selected=32, lookups=4, lines=4000)
TINY_GLM5 = Glm5Sizes(2, 64, index_heads=16, selected=32, dense_layers=1, dense=256, hidden=256, experts=16, used=4)
TINY_DEEPSEEK4 = Deepseek4Sizes(
    2, 128, 2, window=32, index_heads=4, selected=8, plain_layers=1, hash_layers=1, hidden=256, experts=16, used=4
)

PRESETS = {
    "deepseek4-flash": Preset("deepseek4", 4096, 43, 129280, partial(deepseek4, s=Deepseek4Sizes())),
    "tiny-deepseek4": Preset("deepseek4", 256, 3, 2048, partial(deepseek4, s=TINY_DEEPSEEK4), 0.5, 2.0),
    "llama-8b": Preset("llama", 4096, 32, 128256, partial(llama, heads=32, kv_heads=8, hidden=14336)),
    "llama-1b": Preset("llama", 2048, 16, 128256, partial(llama, heads=32, kv_heads=8, hidden=8192)),
    "qwen35-9b": Preset(
        "qwen35", 4096, 32, 248320, partial(qwen35, heads=16, kv_heads=4, key_heads=16, value_heads=32, hidden=12288)
    ),
    "qwen35-0.8b": Preset(
        "qwen35", 1024, 24, 248320, partial(qwen35, heads=8, kv_heads=2, key_heads=16, value_heads=16, hidden=3584)
    ),
    "qwen36-35b-a3b": Preset("qwen35moe", 2048, 40, 248320, qwen36, topic_spread=0.75),
    "qwen36-8-layers": Preset("qwen35moe", 2048, 8, 49152, qwen36, topic_spread=0.72),
    "qwen38-flash-next": Preset("qwen4exp", 2560, 48, 248320, partial(qwen4exp, s=Qwen4Sizes())),
    "gemma4-26b-a4b": Preset(
        "gemma4",
        2816,
        30,
        262144,
        partial(gemma4, heads=16, kv_heads=8, window=1024, dense=2112, hidden=704, experts=128, used=8),
    ),
    "lfm2-24b-a2b": Preset(
        "lfm2moe", 2048, 40, 65536, partial(lfm2moe, heads=32, kv_heads=8, dense=11776, hidden=1536, experts=64, used=4)
    ),
    "glm53-flash": Preset("glm5-next", 4096, 45, 154880, partial(glm5_next, s=Glm5Sizes())),
    "tiny-llama": Preset("llama", 256, 2, 2048, partial(llama, heads=4, kv_heads=2, hidden=512), 0.7, 2.0),
    "tiny-qwen35": Preset(
        "qwen35", 256, 4, 2048, partial(qwen35, heads=2, kv_heads=1, key_heads=1, value_heads=2, hidden=512), 0.7, 4.0
    ),
    "tiny-qwen35moe": Preset(
        "qwen35moe",
        256,
        4,
        2048,
        partial(qwen35, heads=2, kv_heads=1, key_heads=2, value_heads=4, hidden=256, experts=16, used=4),
        0.7,
        4.0,
    ),
    "tiny-qwen4exp": Preset("qwen4exp", 256, 4, 2048, partial(qwen4exp, s=TINY_QWEN4), 0.5, 4.0),
    "tiny-gemma4": Preset(
        "gemma4",
        256,
        6,
        2048,
        partial(gemma4, heads=4, kv_heads=4, window=64, dense=288, hidden=96, experts=16, used=4),
        0.2,
        2.0,
    ),
    "tiny-gemma4e": Preset(
        "gemma4",
        256,
        6,
        2048,
        partial(gemma4e, heads=4, kv_heads=1, window=64, dense=256, per_layer=128, shared=3),
        0.2,
        2.0,
    ),
    "tiny-glm5-next": Preset("glm5-next", 256, 4, 2048, partial(glm5_next, s=TINY_GLM5), 0.25, 2.0),
    "tiny-lfm2moe": Preset(
        "lfm2moe",
        256,
        4,
        2048,
        partial(lfm2moe, heads=4, kv_heads=2, dense=512, hidden=256, experts=16, used=4),
        0.06,
        3.0,
    ),
}


def build(
    name: str,
    *,
    seed: int = DEFAULT_SEED,
    skew: float = DEFAULT_SKEW,
    only_type: str | None = None,
    mtp: bool = False,
    topics: bool = False,
    layers: int = 0,
) -> Model:
    p = replace(PRESETS[name], layers=layers or PRESETS[name].layers)
    m = Model(p.arch, p.width, p.layers, p.vocab, p.branch_gain, p.focus, skew, only_type, np.random.default_rng(seed))
    m.mtp, m.full_layers = mtp, PRESETS[name].layers
    file_type = TYPES[only_type].file_type if only_type else Q4_K_M
    m.keys = {"general.architecture": p.arch, "general.name": name, "general.file_type": file_type}
    m.set(block_count=p.layers, embedding_length=p.width, context_length=262144, attention__layer_norm_rms_epsilon=1e-6)
    p.fill(m)
    if only_type in TRELLIS_TYPES:
        del m.keys["general.file_type"]
    if topics:
        add_topics(m, p.topic_spread, seed)
    m.keys |= tokenizer_keys(p.vocab)
    return m
