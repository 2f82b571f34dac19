"""Qwen3.8-Flash-Next."""

import itertools
import math
from dataclasses import dataclass

from .families import delta_net, qwen35_ffn, qwen35_keys
from .model import Model, Tensor, Wide

STREAMS, STRIDE, INDEX_HEADS, INDEX_SIZE = 4, 4, 4, 128
MULTIPLIERS = [23703573157769, 20109073645365, 8052911324071]


@dataclass(frozen=True)
class Qwen4Sizes:
    heads: int = 24
    kv_heads: int = 2
    key_heads: int = 16
    value_heads: int = 48
    hidden: int = 640
    experts: int = 512
    used: int = 10
    rank: int = 320
    selected: int = 2048  # tokens
    lookups: int = 16
    lines: int = 20_000_000  # for each lookup, at least; a model with fewer layers has fewer in proportion


def stream_gates(m: Model, site: str, rank: int, has_block: bool = True) -> None:
    """The norm's gain makes up for gates of about a half. A head's vary little, so that an MTP block's is like it."""
    width = STREAMS * m.width
    m.norm(f"{site}_norm", width, 2.0)
    m.matrix(f"{site}_down", (width, rank), gain=2.0)
    m.matrix(f"{site}_up", (rank, width), gain=1.0 if has_block else 0.3)
    if has_block:
        m.matrix(f"{site}_inject", (width, STREAMS))


def ngrams(m: Model, s: Qwen4Sizes) -> None:
    numbers = itertools.count(s.lines * m.layers // m.full_layers)
    primes = (n for n in numbers if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
    counts, layer = list(itertools.islice(primes, s.lookups)), min(m.layers - 1, 1)
    m.set(
        ple__layers=[layer],
        ple__ngram_size=len(MULTIPLIERS),
        ple__heads_per_ngram=s.lookups // 2,
        ple__conv_kernel=4,
        ple__eos_token_id=m.vocab - 3,
        ple__layer_multipliers=list(map(Wide, MULTIPLIERS)),
        ple__head_vocab_sizes=list(map(Wide, counts)),
        ple__head_offsets=list(map(Wide, itertools.accumulate(counts[:-1], initial=0))),
        embedding_length_per_layer_input=m.width // s.lookups,
    )
    shape = (m.width // s.lookups, sum(counts) + -sum(counts) % 128)
    m.matrix("per_layer_token_embd", shape, "IQ4_NL", math.sqrt(shape[0]))
    m.matrix(f"blk.{layer}.ple_key", (m.width, STREAMS * m.width))
    m.matrix(f"blk.{layer}.ple_value", (m.width, m.width), gain=m.branch_gain)
    for name in ("key", "query", "conv"):
        m.norm(f"blk.{layer}.ple_norm_{name}", STREAMS * m.width)
    m.floats(f"blk.{layer}.ple_conv1d.weight", (4, STREAMS * m.width), 0, 0.5 * m.branch_gain)


def indexer(m: Model, layer: int) -> None:
    for name, heads in (("q", INDEX_HEADS), ("k", 1)):
        stem = f"blk.{layer}.indexer.{name}"
        m.tensors.append(Tensor(f"{stem}_proj.weight", (m.width, heads * INDEX_SIZE), "BF16", m.width**-0.5))
        m.norm(f"{stem}_norm", INDEX_SIZE)


def qwen4exp(m: Model, s: Qwen4Sizes) -> None:
    attends = [i % 4 == 3 or i == m.layers for i in range(m.layers + m.mtp)]
    qwen35_keys(m, s.heads, s.kv_heads, s.key_heads, s.value_heads, s.hidden, s.experts, s.used)
    m.set(
        hyper_connection__count=STREAMS,
        hyper_connection__low_rank=s.rank,
        attention__indexer__head_count=INDEX_HEADS,
        attention__indexer__key_length=INDEX_SIZE,
        attention__indexer__top_k=s.selected,
        attention__compress_ratios=[STRIDE * one for one in attends],
    )
    m.matrix("token_embd", (m.width, m.vocab), gain=math.sqrt(m.width))
    m.matrix("output", (m.width, m.vocab), "Q6_K", 2.0)
    stream_gates(m, "output_hc", s.rank, has_block=False)
    ngrams(m, s)
    for i, one in enumerate(attends):
        stream_gates(m, f"blk.{i}.hc_attn", s.rank)
        if one:
            m.attention(i, s.heads, s.kv_heads, 256, gated=True)
            indexer(m, i)
        else:
            delta_net(m, i, s.key_heads, s.value_heads)
        stream_gates(m, f"blk.{i}.hc_ffn", s.rank)
        qwen35_ffn(m, i, s.hidden, s.experts)
    if m.mtp:
        m.mtp_input(norms=("enorm",))
        m.norm(f"blk.{m.layers}.nextn.hnorm", STREAMS * m.width)
        stream_gates(m, f"blk.{m.layers}.nextn.hc_head", s.rank, has_block=False)
