/* GLM-5.3 Flash: several residual streams, and no positions. Three layers in four are Kimi's delta attention, a delta
 * net in which each key channel decays by itself. The fourth is latent attention to the blocks that an indexer picks.
 */
#include "model/families.h"
#include "model/hyper.h"
#include "model/latent.h"

#include <float.h>
#include <string.h>

/* ---- Delta attention ---- */

static float load_decay_floor(loader *l)
{
    const source_key *key = load_key(l, "kda.gate_lower_bound");
    double bound = 0;
    if (!key || (key_number(key, 0, &bound) && bound <= -FLT_MIN && bound >= -FLT_MAX))
        return (float)bound;
    plan_fail(l->plan, HEARTH_INVALID, "key %s is not a finite number below 0", key->name);
    return 0;
}

/* Queries, keys and values each have a convolution, with a matrix for each channel. EXL3 checkpoints have one. */
static const weight *load_taps(loader *l, int taps, int inner)
{
    static const char *const names[] = {"ssm_conv1d_q.weight", "ssm_conv1d_k.weight", "ssm_conv1d_v.weight"};
    if (loader_has(l, "ssm_conv1d.weight"))
        return load_floats(l, "ssm_conv1d.weight", taps, 3 * inner);
    void *data;
    const weight *joined = loader_new_weight(l, &(weight){"ssm_conv1d", QUANT_F32, taps, 3 * inner, 1}, &data);
    size_t part_bytes = (size_t)taps * (size_t)inner * sizeof(float);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const weight *part = load_matrices(l, names[i], taps, 1, inner);
        if (part && (part->type != QUANT_F32 || part->scales))
            plan_fail(l->plan, HEARTH_UNSUPPORTED, "tensor %s must be F32, with no scales", part->name);
        else if (part && data)
            memcpy((char *)data + i * part_bytes, part->data, part_bytes);
    }
    return joined;
}

static value project_by(loader *l, project_step args, const char *stem, int outputs)
{
    project_add_matrix(l, &args, stem, outputs);
    return adapted_project(l, &args);
}

static value delta_layer(loader *l, value x)
{
    plan_builder *b = l->plan;
    int heads = load_count(l, "attention.head_count", MAX_HEADS);
    int size = load_count(l, "kda.head_dim", MIN(MAX_HEAD_SIZE, MAX_WIDTH / heads)), inner = heads * size;
    int taps = load_count(l, "ssm.conv_kernel", MAX_TAPS);

    /* Files keep the narrow matrices in finer types than the wide ones. */
    project_step wide = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)}, narrow = wide;
    if (loader_has(l, "attn_qkv.weight")) {
        project_add_matrix(l, &wide, "attn_qkv", 3 * inner);
    } else {
        project_add_matrix(l, &wide, "attn_q", inner);
        project_add_matrix(l, &wide, "attn_k", inner);
        project_add_matrix(l, &wide, "attn_v", inner);
    }
    project_add_matrix(l, &narrow, "ssm_f_a", size);
    project_add_matrix(l, &narrow, "ssm_g_a", size);
    project_add_matrix(l, &narrow, "ssm_beta", heads);
    value low = adapted_project(l, &narrow);

    delta_step args = {.key_heads = heads, .decay_floor = load_decay_floor(l), .sigmoid_gate = true};
    args.alpha = project_by(l, (project_step){.in = plan_slice(b, low, 0, size)}, "ssm_f_b", inner);
    args.gate = project_by(l, (project_step){.in = plan_slice(b, low, size, size)}, "ssm_g_b", inner);
    args.beta = plan_slice(b, low, 2 * size, heads);
    args.qkv = adapted_project(l, &wide);
    args.taps = load_taps(l, taps, inner);
    args.decay = load_floats(l, "ssm_a", heads, 1);
    args.alpha_bias = load_floats(l, "ssm_dt.bias", inner, 1);
    args.norm = load_norm(l, "ssm_norm.weight", size);
    args.ring = plan_cache(b, &(cache){.kind = CACHE_RING, .channels = 3 * inner, .taps = taps});
    args.state = plan_cache(b, &(cache){.kind = CACHE_MATRIX, .heads = heads, .key_size = size, .value_size = size});
    return layer_output(l, plan_delta(b, &args), "attn_output", 1, (value){0});
}

/* ---- Sparse attention ---- */

typedef struct sparse_attention {
    latent_attention latent;
    int index_heads, index_size;
    int stride, blocks_kept;
    value chosen; /* by the latest layer with an indexer */
} sparse_attention;

typedef struct sparse_caches {
    const cache *cells, *ring, *blocks; /* the last two only with an indexer */
} sparse_caches;

static sparse_attention sparse_attention_load(loader *l)
{
    rope_report_unused(l);
    load_count_or(l, "rope.dimension_count", 0, 0);
    load_count(l, "attention.q_lora_rank", MAX_WIDTH); /* the indexer cannot do without */
    sparse_attention a = {.latent = latent_attention_load(l, false)};
    a.index_heads = load_count(l, "attention.indexer.head_count", MAX_HEADS);
    a.index_size = load_count(l, "attention.indexer.key_length", MAX_HEAD_SIZE);
    a.stride = load_count(l, "attention.indexer.kpool", MAX_RING_TAPS);
    int tokens = load_count(l, "attention.indexer.top_k", MAX_SELECTED * a.stride);
    a.blocks_kept = tokens / a.stride;
    if (tokens % a.stride)
        plan_fail(l->plan, HEARTH_INVALID, "the indexer's %d tokens make no whole blocks of %d", tokens, a.stride);
    if (!load_flag(l, "attention.indexer.kpool_select_tail", true))
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "an indexer that hides the unfinished block is not supported");
    return a;
}

static sparse_caches declare_caches(loader *l, const sparse_attention *a, bool with_indexer)
{
    sparse_caches caches = {.cells = latent_cache(l, &a->latent)};
    if (!with_indexer)
        return caches;
    cache ring = {.kind = CACHE_RING, .channels = 2 * a->index_size, .taps = a->stride, .is_hint = l->in_mtp_block};
    caches.ring = plan_cache(l->plan, &ring);
    cache blocks = {.kind = CACHE_PAGED, .heads = 1, .value_in_key = true, .stride = a->stride};
    blocks.key_size = blocks.value_size = a->index_size;
    blocks.key_type = l->options->key_type == QUANT_F32 ? QUANT_F32 : QUANT_F16; /* coarser keys pick other blocks */
    caches.blocks = plan_cache(l->plan, &blocks);
    return caches;
}

/* Pools the indexer's keys of the normed `x`. Returns the share of each of its heads. */
static value store_blocks(loader *l, value x, const sparse_attention *a, const sparse_caches *caches)
{
    int size = a->index_size;
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "indexer.attn_k", size);
    project_add_matrix(l, &project, "indexer_compressor_gate", size);
    project_add_matrix(l, &project, "indexer.proj", a->index_heads);
    value all = adapted_project(l, &project);

    compress_step args = {.ring = caches->ring, .cache = caches->blocks};
    args.in = plan_slice(l->plan, all, 0, size);
    args.gate = plan_slice(l->plan, all, size, size);
    args.in_norm.epsilon = load_number(l, "attention.layer_norm_epsilon", 1e-6f);
    args.in_norm.gain = load_floats(l, "indexer.k_norm.weight", size, 1);
    args.in_bias = load_floats(l, "indexer.k_norm.bias", size, 1);
    args.gate_bias = load_floats(l, "indexer_compressor_ape.weight", size, a->stride);
    plan_compress(l->plan, &args);
    return plan_slice(l->plan, all, 2 * size, a->index_heads);
}

/* The ratings lack their usual scale, which cannot change their order. */
static value sparse_layer(loader *l, value x, sparse_attention *a, const sparse_caches *caches, value add)
{
    latent_layer layer = latent_prepare(l, x, &a->latent, caches->cells);
    if (caches->blocks) {
        select_step select = {.shares = store_blocks(l, x, a, caches), .count = a->blocks_kept};
        select.q = project_by(l, layer.short_query, "indexer.attn_q_b", a->index_heads * a->index_size);
        select.cache = caches->blocks;
        a->chosen = plan_select(l->plan, &select);
    } else if (!a->chosen.id) {
        plan_fail(l->plan, HEARTH_INVALID, "layer %d shares an indexer, but no earlier layer has one", l->layer);
    }
    value seen = plan_sparse_attend(l->plan, &(sparse_attend_step){.attend = layer.attend, .chosen = a->chosen});
    return latent_output(l, &layer, seen, add);
}

/* ---- The model ---- */

static value mixer(loader *l, value x, sparse_attention *a)
{
    if (!load_count_or(l, "attention.head_count_kv", 1, MAX_HEADS))
        return delta_layer(l, x);
    sparse_caches caches = declare_caches(l, a, load_flag(l, "attention.indexer.types", true));
    return sparse_layer(l, x, a, &caches, (value){0});
}

static value feed_forward_layer(loader *l, value x, value add)
{
    feed_forward f = {.in = x, .norm = load_norm(l, "ffn_norm.weight", x.width), .add = add};
    f.glu = feed_forward_capped_glu(l);
    return layer_feed_forward(l, &f, SCORE_SIGMOID, false);
}

void glm5_next_build(loader *l)
{
    sparse_attention a = sparse_attention_load(l);

    value embedding = layer_embed(l, 1);
    hyper_streams s = hyper_begin(l, embedding);
    while (loader_next_layer(l)) {
        hyper_leave(l, &s, mixer(l, hyper_enter(l, &s, "hc_attn"), &a));
        hyper_leave(l, &s, feed_forward_layer(l, hyper_enter(l, &s, "hc_ffn"), (value){0}));
    }
    value x = plan_merge(l->plan, &(merge_step){.in = s.all, .streams = s.count});
    layer_head(l, x, &(head_args){0});

    /* The block has one plain residual stream. */
    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    sparse_caches caches = declare_caches(l, &a, true);
    latent_store(l, block.in, &a.latent, caches.cells);
    store_blocks(l, block.in, &a, &caches);
    x = mtp_begin_drafts(l, &block);
    x = sparse_layer(l, x, &a, &caches, x);
    mtp_finish(l, &block, feed_forward_layer(l, x, x));
}
