"""DeepSeek V4 Flash, in the types of llama.cpp's converter: MXFP4 experts, and Q8_0 or floats for the rest."""

from dataclasses import dataclass

import numpy as np

from .blocks import TRELLIS_TYPES
from .model import Model, Tensor

STREAMS, HEAD_SIZE, INDEX_SIZE = 4, 512, 128


@dataclass(frozen=True)
class Deepseek4Sizes:
    heads: int = 64
    rank: int = 1024  # of queries, and of each group of the output
    groups: int = 8
    window: int = 128
    index_heads: int = 64
    selected: int = 512
    plain_layers: int = 2
    hash_layers: int = 3
    hidden: int = 2048
    experts: int = 256
    used: int = 6


def mixes(m: Model, site: str, logits: int, scales: int) -> None:
    m.tensors.append(Tensor(f"{site}_fn.weight", (STREAMS * m.width, logits), "F32", (STREAMS * m.width) ** -0.5))
    m.floats(f"{site}_base.weight", (logits,), 0, 0.5)
    m.floats(f"{site}_scale.weight", (scales,), 0.5, 0.1)


def compressor(m: Model, stem: str, size: int, ratio: int) -> None:
    pooled = 2 * size if ratio == 4 else size
    m.matrix(f"{stem}_kv", (m.width, pooled), "Q8_0")
    m.matrix(f"{stem}_gate", (m.width, pooled), "Q8_0")
    m.floats(f"{stem}_ape.weight", (pooled, ratio), 0, 1)
    m.norm(f"{stem}_norm", size, m.focus if size == HEAD_SIZE else 1)


def attention(m: Model, block: str, s: Deepseek4Sizes, ratio: int) -> None:
    m.floats(f"{block}.attn_sinks.weight", (s.heads,), 0, 1)
    m.matrix(f"{block}.attn_q_a", (m.width, s.rank), "Q8_0")
    m.norm(f"{block}.attn_q_a_norm", s.rank)
    m.matrix(f"{block}.attn_q_b", (s.rank, s.heads * HEAD_SIZE), "Q8_0")
    m.matrix(f"{block}.attn_kv", (m.width, HEAD_SIZE), "Q8_0")
    m.norm(f"{block}.attn_kv_a_norm", HEAD_SIZE, m.focus)
    grouped = (s.rank, s.groups) if m.only_type in TRELLIS_TYPES else (s.rank * s.groups,)
    m.matrix(f"{block}.attn_output_a", (s.heads * HEAD_SIZE // s.groups, *grouped), "Q8_0")
    m.matrix(f"{block}.attn_output_b", (s.rank * s.groups, m.width), "Q8_0", m.branch_gain)
    if ratio:
        compressor(m, f"{block}.attn_compressor", HEAD_SIZE, ratio)
    if ratio == 4:
        m.matrix(f"{block}.indexer.attn_q_b", (s.rank, s.index_heads * INDEX_SIZE), "Q8_0")
        m.matrix(f"{block}.indexer.proj", (m.width, s.index_heads), "Q8_0")
        compressor(m, f"{block}.indexer_compressor", INDEX_SIZE, ratio)


def experts(m: Model, layer: int, s: Deepseek4Sizes) -> None:
    block = f"blk.{layer}"
    m.router(layer, s.experts)
    if layer < m.share_of(s.hash_layers):
        ids = m.rng.random((m.vocab, s.experts), np.float32).argpartition(s.used)[:, : s.used]
        m.tensors.append(Tensor(f"{block}.ffn_gate_tid2eid.weight", (s.used, m.vocab), "I32", ids.astype(np.float64)))
    else:
        m.floats(f"{block}.exp_probs_b.bias", (s.experts,), 0, 0.01)
    for suffix, count, kind in (("exps", (s.experts,), "MXFP4"), ("shexp", (), "Q8_0")):
        m.matrix(f"{block}.ffn_gate_{suffix}", (m.width, s.hidden, *count), kind)
        m.matrix(f"{block}.ffn_up_{suffix}", (m.width, s.hidden, *count), kind)
        m.matrix(f"{block}.ffn_down_{suffix}", (s.hidden, m.width, *count), kind, m.branch_gain)


def deepseek4(m: Model, s: Deepseek4Sizes) -> None:
    plain = m.share_of(s.plain_layers)
    ratios = [0 if i < plain else (4, 128)[(i - plain) % 2] for i in range(m.layers)] + [0] * m.mtp
    m.set(
        attention__head_count=s.heads,
        attention__head_count_kv=1,
        attention__key_length=HEAD_SIZE,
        attention__value_length=HEAD_SIZE,
        attention__q_lora_rank=s.rank,
        attention__output_group_count=s.groups,
        attention__output_lora_rank=s.rank,
        attention__sliding_window=s.window,
        attention__compress_ratios=ratios,
        attention__compress_rope_freq_base=160000.0,
        attention__indexer__head_count=s.index_heads,
        attention__indexer__key_length=INDEX_SIZE,
        attention__indexer__top_k=s.selected,
        rope__dimension_count=64,
        rope__freq_base=1e4,
        rope__scaling__type="yarn",
        rope__scaling__factor=16.0,
        rope__scaling__original_context_length=65536,
        hyper_connection__count=STREAMS,
        hyper_connection__sinkhorn_iterations=20,
        hyper_connection__epsilon=1e-6,
        hash_layer_count=m.share_of(s.hash_layers),
        expert_count=s.experts,
        expert_used_count=s.used,
        expert_shared_count=1,
        expert_feed_forward_length=s.hidden,
        expert_gating_func=4,
        expert_weights_norm=True,
        expert_weights_scale=1.5,
        swiglu_clamp_exp=10.0,
    )
    m.ends(tied=False)
    mixes(m, "output_hc", STREAMS, 1)
    for layer, ratio in enumerate(ratios):
        for site in ("attn", "ffn"):
            mixes(m, f"blk.{layer}.hc_{site}", STREAMS * (STREAMS + 2), 3)
            m.norm(f"blk.{layer}.{site}_norm")
        attention(m, f"blk.{layer}", s, ratio)
        experts(m, layer, s)
    if m.mtp:
        m.mtp_input()
