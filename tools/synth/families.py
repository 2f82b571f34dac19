"""The keys and tensors of each architecture."""

import math

import numpy as np

from .model import Model, Tensor


def llama(m: Model, heads: int, kv_heads: int, hidden: int) -> None:
    size = m.width // heads
    m.set(
        feed_forward_length=hidden,
        attention__head_count=heads,
        attention__head_count_kv=kv_heads,
        rope__dimension_count=size,
        rope__freq_base=5e5,
    )
    m.ends(tied=False)
    for i in range(m.layers):
        m.norm(f"blk.{i}.attn_norm")
        m.attention(i, heads, kv_heads, size, qk_norm=0)
        m.norm(f"blk.{i}.ffn_norm")
        m.ffn(i, hidden)


def qwen35_keys(
    m: Model, heads: int, kv_heads: int, key_heads: int, value_heads: int, hidden: int, experts: int, used: int
) -> None:
    m.set(
        attention__head_count=heads,
        attention__head_count_kv=kv_heads,
        attention__key_length=256,
        attention__value_length=256,
        rope__dimension_count=64,
        rope__freq_base=1e7,
        rope__dimension_sections=[11, 11, 10, 0],
        full_attention_interval=4,
        ssm__conv_kernel=4,
        ssm__inner_size=value_heads * 128,
        ssm__state_size=128,
        ssm__time_step_rank=value_heads,
        ssm__group_count=key_heads,
    )
    if experts:
        m.set(
            expert_count=experts,
            expert_used_count=used,
            expert_feed_forward_length=hidden,
            expert_shared_feed_forward_length=hidden,
        )
    else:
        m.set(feed_forward_length=hidden)


def delta_net(m: Model, i: int, key_heads: int, value_heads: int) -> None:
    inner, mixed = value_heads * 128, (2 * key_heads + value_heads) * 128
    m.matrix(f"blk.{i}.attn_qkv", (m.width, mixed), "Q5_K")
    m.matrix(f"blk.{i}.attn_gate", (m.width, inner))
    m.matrix(f"blk.{i}.ssm_alpha", (m.width, value_heads))
    m.matrix(f"blk.{i}.ssm_beta", (m.width, value_heads))
    m.floats(f"blk.{i}.ssm_conv1d.weight", (4, mixed), 0, 0.5)
    m.floats(f"blk.{i}.ssm_dt.bias", (value_heads,), -2, 1)
    m.floats(f"blk.{i}.ssm_a", (value_heads,), -0.5, 0.1)
    m.norm(f"blk.{i}.ssm_norm", 128)
    m.matrix(f"blk.{i}.ssm_out", (inner, m.width), gain=m.branch_gain)


def qwen35_ffn(m: Model, i: int, hidden: int, experts: int) -> None:
    if experts:
        m.router(i, experts)
        m.ffn(i, hidden, "_exps", (experts,))
        m.floats(f"blk.{i}.ffn_gate_inp_shexp.weight", (m.width,), 0, m.width**-0.5)
    m.ffn(i, hidden, "_shexp" if experts else "")


def qwen35(
    m: Model, heads: int, kv_heads: int, key_heads: int, value_heads: int, hidden: int, experts: int = 0, used: int = 0
) -> None:
    qwen35_keys(m, heads, kv_heads, key_heads, value_heads, hidden, experts, used)
    m.ends(tied=False)
    for i in range(m.layers + m.mtp):
        m.norm(f"blk.{i}.attn_norm")
        if i % 4 == 3 or i == m.layers:
            m.attention(i, heads, kv_heads, 256, gated=True)
        else:
            delta_net(m, i, key_heads, value_heads)
        m.norm(f"blk.{i}.post_attention_norm")
        qwen35_ffn(m, i, hidden, experts)
    if m.mtp:
        m.mtp_input()


def gemma4_common(m: Model, heads: int, window: int, sliding: list[bool]) -> None:
    m.set(
        attention__head_count=heads,
        attention__key_length=512,
        attention__value_length=512,
        attention__key_length_swa=256,
        attention__value_length_swa=256,
        attention__sliding_window=window,
        attention__sliding_window_pattern=sliding,
        rope__dimension_count=512,
        rope__dimension_count_swa=256,
        rope__freq_base=1e6,
        rope__freq_base_swa=1e4,
        final_logit_softcapping=30.0,
    )
    m.ends(tied=True)
    m.tensors.append(Tensor("rope_freqs.weight", (256,), "F32", np.array([1.0] * 64 + [1e30] * 192)))


def gemma4(m: Model, heads: int, kv_heads: int, window: int, dense: int, hidden: int, experts: int, used: int) -> None:
    sliding = [i % 6 != 5 for i in range(m.layers)]
    kv = [kv_heads if s else kv_heads // 4 for s in sliding]
    m.set(
        feed_forward_length=dense,
        attention__head_count_kv=kv,
        attention__shared_kv_layers=0,
        embedding_length_per_layer_input=0,
        expert_count=experts,
        expert_used_count=used,
        expert_feed_forward_length=hidden,
    )
    gemma4_common(m, heads, window, sliding)
    for i in range(m.layers):
        for name in ("attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            m.norm(f"blk.{i}.{name}")
        for name in ("post_attention_norm", "post_ffw_norm"):
            m.norm(f"blk.{i}.{name}", gain=2 * m.branch_gain)
        m.attention(i, heads, kv[i], 256 if sliding[i] else 512, qk_norm=0.25, has_v=sliding[i])
        m.ffn(i, dense)
        m.router(i, experts)
        m.floats(f"blk.{i}.ffn_gate_inp.scale", (m.width,), math.sqrt(m.width), 1)
        m.matrix(f"blk.{i}.ffn_gate_up_exps", (m.width, 2 * hidden, experts))
        m.matrix(f"blk.{i}.ffn_down_exps", (hidden, m.width, experts), m.wide(i))
        m.floats(f"blk.{i}.ffn_down_exps.scale", (experts,), 1, 0.1)
        m.floats(f"blk.{i}.layer_output_scale.weight", (1,), 1, 0.02)


def gemma4e(m: Model, heads: int, kv_heads: int, window: int, dense: int, per_layer: int, shared: int) -> None:
    """Per-layer embeddings; the last `shared` layers read earlier caches and, as in E2B, have a doubled FFN."""
    sliding = [i % 3 != 2 for i in range(m.layers)]
    hidden = [dense] * (m.layers - shared) + [2 * dense] * shared
    m.set(
        feed_forward_length=hidden,
        attention__head_count_kv=kv_heads,
        attention__shared_kv_layers=shared,
        embedding_length_per_layer_input=per_layer,
    )
    gemma4_common(m, heads, window, sliding)
    m.matrix("per_layer_token_embd", (per_layer * m.layers, m.vocab), "Q6_K", math.sqrt(m.layers))
    m.matrix("per_layer_model_proj", (m.width, per_layer * m.layers))
    m.norm("per_layer_proj_norm", per_layer)
    for i in range(m.layers):
        for name in ("attn_norm", "ffn_norm"):
            m.norm(f"blk.{i}.{name}")
        for name in ("post_attention_norm", "post_ffw_norm", "post_norm"):
            m.norm(f"blk.{i}.{name}", gain=2 * m.branch_gain)
        m.attention(i, heads, kv_heads, 256 if sliding[i] else 512, qk_norm=0.25)
        m.ffn(i, hidden[i])
        m.matrix(f"blk.{i}.inp_gate", (m.width, per_layer))
        m.matrix(f"blk.{i}.proj", (per_layer, m.width))
        m.floats(f"blk.{i}.layer_output_scale.weight", (1,), 1, 0.02)


def lfm2moe(m: Model, heads: int, kv_heads: int, dense: int, hidden: int, experts: int, used: int) -> None:
    kv = [kv_heads if i % 4 == 2 else 0 for i in range(m.layers)]
    m.set(
        feed_forward_length=dense,
        attention__head_count=heads,
        attention__head_count_kv=kv,
        rope__freq_base=1e6,
        shortconv__l_cache=3,
        leading_dense_block_count=2,
        expert_count=experts,
        expert_used_count=used,
        expert_feed_forward_length=hidden,
        expert_gating_func=2,
    )
    m.ends(tied=True, final_norm="token_embd_norm")
    for i in range(m.layers):
        m.norm(f"blk.{i}.attn_norm")
        if kv[i]:
            m.attention(i, heads, kv_heads, m.width // heads)
        else:
            m.matrix(f"blk.{i}.shortconv.in_proj", (m.width, 3 * m.width))
            m.floats(f"blk.{i}.shortconv.conv.weight", (3, m.width), 0, 0.5)
            m.matrix(f"blk.{i}.shortconv.out_proj", (m.width, m.width), gain=m.branch_gain)
        m.norm(f"blk.{i}.ffn_norm")
        if i < 2:
            m.ffn(i, dense)
        else:
            m.router(i, experts)
            m.floats(f"blk.{i}.exp_probs_b.bias", (experts,), 0, 0.01)
            m.ffn(i, hidden, "_exps", (experts,))
