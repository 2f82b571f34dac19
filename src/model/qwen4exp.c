/* Qwen3.8-Flash-Next: Qwen3.5's mixers and experts on gated residual streams, which take the place of every layer norm.
 * Attention reads only the blocks that an indexer picks, and one layer adds embeddings of hashed n-grams. */
#include "model/delta_net.h"
#include "model/families.h"
#include "model/stream_mtp.h"

/* ---- The streams. Each is kept as the step that will give it, which then norms it for the next block as well. ---- */

static void hold_streams(loader *l, spread_step *s, value all)
{
    *s = (spread_step){.streams = s->streams};
    for (int i = 0; i < s->streams; i++)
        s->in[i] = plan_slice(l->plan, all, i * l->model->width, l->model->width);
}

/* Returns them side by side; normed, if a norm is named. */
static value read_streams(loader *l, spread_step *s, const char *norm_name)
{
    int width = s->streams * l->model->width;
    s->norm = norm_name ? load_norm(l, norm_name, width) : (norm){0};
    value both = plan_spread(l->plan, s);
    hold_streams(l, s, both);
    return plan_slice(l->plan, both, both.width - width, width);
}

/* The input of a block, whose output the caller makes `s->update`. A head has none, and takes the wanted rows. */
static value blend_streams(loader *l, spread_step *s, const char *site, bool for_head)
{
    int rank = load_count(l, "hyper_connection.low_rank", MAX_WIDTH);
    value normed = read_streams(l, s, loader_name("%s_norm.weight", site).text);
    project_step down = {.in = for_head ? plan_gather(l->plan, normed) : normed, .scale = 1 / (float)s->streams};
    if (!for_head && loader_has(l, loader_name("%s_down_inject.weight", site).text)) {
        project_add_matrix(l, &down, loader_name("%s_down_inject", site).text, rank + s->streams);
    } else {
        project_add_matrix(l, &down, loader_name("%s_down", site).text, rank);
        if (!for_head)
            project_add_matrix(l, &down, loader_name("%s_inject", site).text, s->streams);
    }
    value low = adapted_project(l, &down);
    if (!for_head)
        s->mix.logits = plan_slice(l->plan, low, rank, s->streams);

    merge_step merge = {.in = down.in, .streams = s->streams, .mix = {plan_slice(l->plan, low, 0, rank)}};
    merge.gates = load_matrix(l, loader_name("%s_up.weight", site).text, rank, normed.width);
    return plan_merge(l->plan, &merge);
}

/* ---- Embeddings of n-grams ---- */

typedef struct ngrams {
    int layer; /* that adds them; -1 for none */
    int longest;
    value embeddings;
} ngrams;

static const int32_t *load_lines(loader *l, const char *name, int count)
{
    const int64_t *listed = load_list(l, name, count, INT32_MAX);
    int32_t *lines = loader_alloc(l, (size_t)count, sizeof *lines);
    for (int i = 0; lines && i < count; i++)
        lines[i] = (int32_t)listed[i];
    return lines;
}

static ngrams look_up_ngrams(loader *l)
{
    const int64_t *layer = load_key(l, "ple.layers") ? load_list(l, "ple.layers", 1, l->model->layers - 1) : NULL;
    if (!layer)
        return (ngrams){.layer = -1};
    ngrams n = {(int)*layer, load_count(l, "ple.ngram_size", MAX_NGRAM)};
    lookup_step args = {.heads = load_count(l, "ple.heads_per_ngram", MAX_LOOKUPS)};
    int lookups = args.heads * (n.longest - 1), width = load_count(l, "embedding_length_per_layer_input", MAX_WIDTH);
    const int64_t *boundary = load_list(l, "ple.eos_token_id", 1, MAX_VOCABULARY);
    const int64_t *multipliers = load_list(l, "ple.layer_multipliers", n.longest, INT64_MAX);
    for (int i = 0; multipliers && i < n.longest; i++)
        args.multipliers[i] = (uint64_t)multipliers[i];
    args.boundary = boundary ? (int32_t)*boundary : 0;
    args.firsts = load_lines(l, "ple.head_offsets", lookups);
    args.counts = load_lines(l, "ple.head_vocab_sizes", lookups);
    args.table = load_lookup_table(l, "per_layer_token_embd.weight", width);
    args.bias = load_optional_floats(l, "per_layer_token_embd.bias", width, lookups);
    args.ring = plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = 1, .taps = n.longest});
    n.embeddings = plan_lookup(l->plan, &args);
    return n;
}

static void add_ngrams(loader *l, spread_step *s, const ngrams *n)
{
    inject_step args = {.in = read_streams(l, s, NULL), .dilation = n->longest};
    int width = args.in.width, taps = load_count(l, "ple.conv_kernel", MAX_TAPS);
    project_step project = {.in = n->embeddings};
    project_add_matrix(l, &project, "ple_key", width);
    project_add_matrix(l, &project, "ple_value", l->model->width);
    value both = adapted_project(l, &project);

    args.keys = plan_slice(l->plan, both, 0, width);
    args.update = plan_slice(l->plan, both, width, l->model->width);
    args.in_norm = load_norm(l, "ple_norm_query.weight", width);
    args.key_norm = load_norm(l, "ple_norm_key.weight", width);
    args.update_norm = load_norm(l, "ple_norm_conv.weight", width);
    args.taps = load_floats(l, "ple_conv1d.weight", taps, width);
    args.ring =
        plan_cache(l->plan, &(cache){.kind = CACHE_RING, .channels = width, .taps = (taps - 1) * args.dilation + 1});
    hold_streams(l, s, plan_inject(l->plan, &args));
}

/* ---- The blocks ---- */

typedef struct indexed_attention {
    attention attention;
    int stride;
    const cache *ring, *blocks;
} indexed_attention;

/* Under transformers 5.17, llama.cpp's converter takes no layer for one that attends, and writes 0 for all. */
static int load_stride(loader *l)
{
    const char *name = "attention.compress_ratios";
    if (load_count_or(l, name, 1, MAX_RING_TAPS) == 0)
        plan_fail(l->plan, HEARTH_INVALID,
                  "the file gives layer %d's indexer no block size; for the published model's, add "
                  "--override-kv %s.%s=int:4",
                  l->layer, l->model->architecture, name);
    return load_count(l, name, MAX_RING_TAPS);
}

/* Gives the layer its own caches. The MTP block keeps the stride of the layer before it. */
static void new_caches(loader *l, indexed_attention *a)
{
    if (!l->in_mtp_block)
        a->stride = load_stride(l);
    int size = load_count(l, "attention.indexer.key_length", MAX_HEAD_SIZE);
    cache blocks = {.kind = CACHE_PAGED, .heads = 1, .key_size = size, .value_size = size, .value_in_key = true};
    blocks.stride = a->stride;
    blocks.key_type = l->options->key_type == QUANT_F32 ? QUANT_F32 : QUANT_F16; /* coarser keys pick other blocks */
    a->blocks = plan_cache(l->plan, &blocks);
    a->ring = plan_cache(l->plan,
                         &(cache){.kind = CACHE_RING, .channels = size, .taps = a->stride, .is_hint = l->in_mtp_block});
    a->attention.cache = attention_cache(l, &a->attention);
}

/* Stores the indexer's key, which follows `query_width` values of queries in the result. */
static value index_row(loader *l, value x, const indexed_attention *a, int query_width)
{
    int size = a->blocks->key_size;
    project_step project = {.in = x};
    if (query_width)
        project_add_matrix(l, &project, "indexer.q_proj", query_width);
    project_add_matrix(l, &project, "indexer.k_proj", size);
    value both = adapted_project(l, &project);
    plan_compress(l->plan, &(compress_step){.in = plan_slice(l->plan, both, query_width, size),
                                            .norm = load_norm(l, "indexer.k_norm.weight", size),
                                            .rope = a->attention.rope,
                                            .ring = a->ring,
                                            .cache = a->blocks});
    return both;
}

static value choose_blocks(loader *l, value x, const indexed_attention *a)
{
    int size = a->blocks->key_size, width = load_count(l, "attention.indexer.head_count", MAX_HEADS) * size;
    int tokens = load_count(l, "attention.indexer.top_k", MAX_CONTEXT);
    if (tokens % a->stride)
        plan_fail(l->plan, HEARTH_INVALID, "the indexer's %d tokens are no whole blocks of %d", tokens, a->stride);
    select_step args = {.rope = a->attention.rope, .count = tokens / a->stride, .cache = a->blocks};
    args.q = plan_slice(l->plan, index_row(l, x, a, width), 0, width);
    args.q_norm = load_norm(l, "indexer.q_norm.weight", size);
    return plan_select(l->plan, &args);
}

static void attention_block(loader *l, spread_step *s, const indexed_attention *a)
{
    value x = blend_streams(l, s, "hc_attn", false);
    sparse_attend_step args = {.chosen = choose_blocks(l, x, a)};
    args.attend = attention_prepare(l, x, &a->attention);
    s->update = layer_output(l, plan_sparse_attend(l->plan, &args), "attn_output", 1, (value){0});
}

static void delta_block(loader *l, spread_step *s)
{
    delta_step args = delta_net_prepare(l, blend_streams(l, s, "hc_attn", false), (norm){0});
    args.sigmoid_gate = true;
    s->update = layer_output(l, plan_delta(l->plan, &args), "ssm_out", 1, (value){0});
}

static void experts_block(loader *l, spread_step *s)
{
    feed_forward f = {.in = blend_streams(l, s, "hc_ffn", false), .glu = GLU_SILU};
    s->update = layer_feed_forward(l, &f, SCORE_SOFTMAX, true);
}

static void add_mtp_block(loader *l, spread_step s, value embedding, indexed_attention a)
{
    stream_mtp block;
    if (!stream_mtp_begin(l, &block, embedding, s.streams))
        return;
    new_caches(l, &a);
    s = stream_mtp_enter(l, &block, read_streams(l, &s, "nextn.hnorm.weight"), (norm){0});
    value x = blend_streams(l, &s, "hc_attn", false);
    index_row(l, x, &a, 0);
    attention_store(l, x, &a.attention);

    s = stream_mtp_begin_drafts(l, &block);
    attention_block(l, &s, &a);
    experts_block(l, &s);
    stream_mtp_keep(l, &block, read_streams(l, &s, "nextn.hnorm.weight"));
    stream_mtp_finish(l, &block, blend_streams(l, &s, "nextn.hc_head", true), (norm){0});
}

void qwen4exp_build(loader *l)
{
    indexed_attention a = {attention_load(l, (rope_style){0}), .stride = 1};
    a.attention.gated = a.attention.head_norms = a.attention.has_no_norm = true;

    ngrams n = look_up_ngrams(l);
    value embedding = layer_embed(l, 1);
    spread_step s = {.update = embedding, .streams = load_count(l, "hyper_connection.count", MAX_STREAMS)};
    while (loader_next_layer(l)) {
        if (l->layer == n.layer)
            add_ngrams(l, &s, &n);
        if (delta_net_is_here(l)) {
            delta_block(l, &s);
        } else {
            new_caches(l, &a);
            attention_block(l, &s, &a);
        }
        experts_block(l, &s);
    }
    layer_head(l, blend_streams(l, &s, "output_hc", true), &(head_args){.has_no_norm = true});
    add_mtp_block(l, s, embedding, a);
}
