"""Routing like a real model's: some experts are always popular, and others are for as long as a topic lasts.

The first eighth of every embedding is the same, and the second eighth is the same for all tokens of a topic. A router
sees the one as a fixed liking for each expert, the other as the topic's, and the rest as the token's own.

llama-bench cannot be told which tokens to feed, but always draws the same ones. Topics are dealt to the tokens so that
this very sequence goes from one topic to the next.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .blocks import POOL_BLOCKS, TYPES, Blocks, block_pool
from .model import Model, Tensor

TOPIC_TOKENS = 256
BLEND = 0.25  # for this part of a topic's length, its tokens mix with those of the next
LOUDNESS = 3.0  # of the two eighths, so that what the layers add does not drown them
TOPIC_WEIGHT = 1.25  # in router scores, against the fixed liking


def wandering_tokens(vocab: int, count: int) -> list[int]:
    """`rand() % vocab` in a new process of the GNU C library: a lagged sum, seeded by a multiplicative generator."""
    words = [pow(16807, i, 2**31 - 1) for i in range(31)]
    words += words[:3]
    skipped = 344
    while len(words) < skipped + count:
        words.append((words[-31] + words[-3]) % 2**32)
    return [(word >> 1) % vocab for word in words[skipped:]]


def deal_topics(vocab: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """A token has the topic of the place where it is first drawn."""
    places = np.arange(vocab)
    drawn, first_places = np.unique(wandering_tokens(vocab, vocab), return_index=True)
    places[drawn] = first_places
    return (places / TOPIC_TOKENS + rng.uniform(0, BLEND, vocab)).astype(np.int64)


def embeddings(table: Tensor, std: float, part: int, seed: int) -> Blocks:
    """`part` is the blocks in each of the two eighths."""
    rng = np.random.default_rng(seed)
    vocab = table.shape[1]
    own, loud = block_pool(table.kind, std), block_pool(table.kind, LOUDNESS * std)
    rows = np.resize(own, (vocab, table.blocks // vocab, own.shape[1]))
    topics = deal_topics(vocab, rng)
    rows[:, :part] = loud[rng.integers(POOL_BLOCKS, size=part)]
    rows[:, part : 2 * part] = loud[rng.integers(POOL_BLOCKS, size=(topics.max() + 1, part))][topics]
    return rows


def router(old: Tensor, size: int, spread: float, rng: np.random.Generator) -> Tensor:
    """`size` is the values in each of the two eighths. Scores keep a deviation of about 1."""
    width, experts = old.shape
    own = width - 2 * size
    fixed = spread / LOUDNESS / math.sqrt(size)
    gains = [fixed, TOPIC_WEIGHT * fixed, 1 / math.sqrt(own)]
    normed = math.sqrt((own + 2 * size * LOUDNESS**2) / width / (1 + spread**2 * (1 + TOPIC_WEIGHT**2)))
    return replace(old, content=rng.normal(0, normed, (experts, width)) * np.repeat(gains, [size, size, own]))


def decides_routing(tensor: Tensor) -> bool:
    """Only these differ between files of one preset and seed, whatever their skew and topics."""
    return tensor.name.startswith("token_embd") or tensor.name.endswith("ffn_gate_inp.weight")


def add_topics(m: Model, spread: float, seed: int) -> None:
    """`spread` is the deviation of the fixed liking in router scores, where the token's own part has 1."""
    rng = np.random.default_rng([seed, TOPIC_TOKENS])
    table = next(t for t in m.tensors if t.name == "token_embd.weight")
    assert isinstance(table.content, float)
    block = TYPES[table.kind].block_weights
    if m.width < 4 * block:
        table, block = replace(table, kind="Q8_0"), 32
    part = max(m.width // 8 // block, 1)
    # LFM2 does not scale its small embeddings, so its layers would drown even loud ones. Its last norm undoes this.
    boost = math.sqrt(m.width) if m.arch == "lfm2moe" else 1.0
    for i, t in enumerate(m.tensors):
        if t.name == table.name:
            assert isinstance(t.content, float)
            m.tensors[i] = replace(table, content=partial(embeddings, table, boost * t.content, part, seed))
        elif t.name == "token_embd_norm.weight":
            assert isinstance(t.content, np.ndarray)
            m.tensors[i] = replace(t, content=t.content / boost)
        elif decides_routing(t):
            m.tensors[i] = router(t, part * block, spread, rng)
