"""GLM-5.3 Flash. As in published files, the narrow matrices and the queries keep 8 bits or more."""

from dataclasses import dataclass

from .model import Model, Tensor

STREAMS, TAPS, HEAD_SIZE, LATENT, LATENT_HEAD, POOL = 4, 4, 128, 512, 256, 4


@dataclass(frozen=True)
class Glm5Sizes:
    heads: int = 64
    query_rank: int = 1536
    index_heads: int = 32
    selected: int = 2048
    dense_layers: int = 3
    dense: int = 12288
    hidden: int = 2048
    experts: int = 288
    used: int = 8


def exact(m: Model, name: str, shape: tuple[int, ...], kind: str = "Q8_0") -> None:
    """A matrix that keeps its type whatever the others get."""
    m.tensors.append(Tensor(f"{name}.weight", shape, kind, shape[0] ** -0.5))


def delta_attention(m: Model, block: str, s: Glm5Sizes) -> None:
    inner = s.heads * HEAD_SIZE
    for part in "qkv":
        m.matrix(f"{block}.attn_{part}", (m.width, inner))
        m.floats(f"{block}.ssm_conv1d_{part}.weight", (TAPS, 1, inner), 0, 0.5)
    for gate in "fg":
        m.matrix(f"{block}.ssm_{gate}_a", (m.width, HEAD_SIZE), "Q8_0")
        m.matrix(f"{block}.ssm_{gate}_b", (HEAD_SIZE, inner), "Q8_0")
    m.matrix(f"{block}.ssm_beta", (m.width, s.heads), "Q8_0")
    m.floats(f"{block}.ssm_dt.bias", (inner,), -4, 1)
    m.floats(f"{block}.ssm_a", (s.heads,), -1, 0.1)
    m.norm(f"{block}.ssm_norm", HEAD_SIZE)
    m.matrix(f"{block}.attn_output", (inner, m.width), gain=m.branch_gain)


def sparse_attention(m: Model, block: str, s: Glm5Sizes) -> None:
    m.matrix(f"{block}.attn_q_a", (m.width, s.query_rank), "Q8_0")
    m.norm(f"{block}.attn_q_a_norm", s.query_rank)
    m.matrix(
        f"{block}.attn_q_b", (s.query_rank, s.heads * LATENT_HEAD), "Q8_0", m.focus * (LATENT_HEAD / LATENT) ** 0.5
    )
    m.matrix(f"{block}.attn_kv_a_mqa", (m.width, LATENT), "Q8_0")
    m.norm(f"{block}.attn_kv_a_norm", LATENT)
    floats = m.only_type if m.only_type in ("F32", "F16", "BF16") else "Q8_0"
    exact(m, f"{block}.attn_k_b", (LATENT_HEAD, LATENT, s.heads), floats)
    exact(m, f"{block}.attn_v_b", (LATENT, LATENT_HEAD, s.heads), floats)
    m.matrix(f"{block}.attn_output", (s.heads * LATENT_HEAD, m.width), gain=m.branch_gain)

    m.matrix(f"{block}.indexer.attn_q_b", (s.query_rank, s.index_heads * HEAD_SIZE), "Q8_0")
    m.matrix(f"{block}.indexer.attn_k", (m.width, HEAD_SIZE), "Q8_0")
    m.norm(f"{block}.indexer.k_norm", HEAD_SIZE)
    m.floats(f"{block}.indexer.k_norm.bias", (HEAD_SIZE,), 0, 0.1)
    exact(m, f"{block}.indexer.proj", (m.width, s.index_heads), "F32")
    exact(m, f"{block}.indexer_compressor_gate", (m.width, HEAD_SIZE), "F32")
    m.floats(f"{block}.indexer_compressor_ape.weight", (HEAD_SIZE, POOL), 0, 1)


def glm5_next(m: Model, s: Glm5Sizes) -> None:
    attends = [int(i % 4 == 3 or i == m.layers) for i in range(m.layers + m.mtp)]
    m.set(
        vocab_size=m.vocab,
        attention__head_count=s.heads,
        attention__head_count_kv=attends,
        attention__layer_norm_epsilon=1e-6,
        kda__head_dim=HEAD_SIZE,
        kda__gate_lower_bound=-5.0,
        ssm__conv_kernel=TAPS,
        attention__q_lora_rank=s.query_rank,
        attention__kv_lora_rank=LATENT,
        attention__key_length=LATENT,
        attention__value_length=LATENT,
        attention__key_length_mla=LATENT_HEAD,
        attention__value_length_mla=LATENT_HEAD,
        rope__dimension_count=0,
        attention__indexer__head_count=s.index_heads,
        attention__indexer__key_length=HEAD_SIZE,
        attention__indexer__top_k=s.selected,
        attention__indexer__kpool=POOL,
        hyper_connection__count=STREAMS,
        hyper_connection__sinkhorn_iterations=20,
        hyper_connection__epsilon=1e-6,
        leading_dense_block_count=m.share_of(s.dense_layers),
        feed_forward_length=s.dense,
        expert_count=s.experts,
        expert_used_count=s.used,
        expert_shared_count=1,
        expert_feed_forward_length=s.hidden,
        expert_gating_func=2,
        expert_weights_norm=True,
        expert_weights_scale=2.5,
        swiglu_clamp_exp=10.0,
        swiglu_clamp_shexp=10.0,
    )
    m.ends(tied=False)
    logits = STREAMS * (STREAMS + 2)
    for i, is_sparse in enumerate(attends):
        for site in ("attn", "ffn"):
            m.norm(f"blk.{i}.{site}_norm")
            if i < m.layers:
                exact(m, f"blk.{i}.hc_{site}_fn", (STREAMS * m.width, logits), "F32")
                m.floats(f"blk.{i}.hc_{site}_base.weight", (logits,), 0, 0.5)
                m.floats(f"blk.{i}.hc_{site}_scale.weight", (3,), 0.5, 0.1)
        (sparse_attention if is_sparse else delta_attention)(m, f"blk.{i}", s)
        if i < m.share_of(s.dense_layers):
            m.ffn(i, s.dense)
            continue
        m.router(i, s.experts)
        m.floats(f"blk.{i}.exp_probs_b.bias", (s.experts,), 0, 0.01)
        m.ffn(i, s.hidden, "_exps", (s.experts,))
        m.ffn(i, s.hidden, "_shexp")
    if m.mtp:
        m.mtp_input()
