/* DeepSeek V4: hyper-connections around experts and attention. All heads attend over one vector for each token, which
 * is key and value at once. Only a window of those is kept; what is older is seen through pools of 4 or 128 tokens. */
#include "model/families.h"
#include "model/hyper.h"
#include "model/stream_mtp.h"

#include <math.h>

/* Pools of this many tokens overlap, and an indexer chooses among them. */
enum { INDEXED_STRIDE = 4 };

typedef struct pooled_attention {
    int heads, size, query_rank, window;
    int groups, group_rank; /* of the output's first matrix */
    int index_heads, index_size, chosen;
    rope plain_rope; /* in layers without pools */
    rope pooled_rope;
} pooled_attention;

static pooled_attention pooled_attention_load(loader *l)
{
    pooled_attention a = {.heads = load_count(l, "attention.head_count", MAX_HEADS)};
    a.window = load_count(l, "attention.sliding_window", MAX_CONTEXT);
    a.size = load_count(l, "attention.key_length", MAX_HEAD_SIZE);
    if (load_count_or(l, "attention.head_count_kv", 1, MAX_HEADS) != 1 ||
        load_count_or(l, "attention.value_length", a.size, MAX_HEAD_SIZE) != a.size)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "attention's heads must share one key, which is their value too");
    a.query_rank = load_count(l, "attention.q_lora_rank", MAX_WIDTH);
    a.groups = load_count(l, "attention.output_group_count", a.heads);
    a.group_rank = load_count(l, "attention.output_lora_rank", MAX_WIDTH);
    a.index_heads = load_count(l, "attention.indexer.head_count", MAX_HEADS);
    a.index_size = load_count(l, "attention.indexer.key_length", MAX_HEAD_SIZE);
    a.chosen = load_count(l, "attention.indexer.top_k", MAX_SELECTED);

    rope_style style = {.size = load_count(l, "rope.dimension_count", a.size), .adjacent = true, .damping = 0.1f};
    a.plain_rope = rope_load_unscaled(l, &style);
    style.base = load_number(l, "attention.compress_rope_freq_base", 160000);
    a.pooled_rope = rope_load(l, &style);
    if (a.pooled_rope.magnitude != 1)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "YaRN's attention factor must be 1, since RoPE turns the values too");
    return a;
}

/* RoPE turns the end of a head. */
static rope at_end(rope r, int size)
{
    r.offset = r.frequencies ? size - 2 * r.frequencies->inputs : 0;
    return r;
}

static const cache *shared_cache(loader *l, int size, int window, int stride)
{
    return plan_cache(l->plan, &(cache){.kind = CACHE_PAGED,
                                        .heads = 1,
                                        .key_size = size,
                                        .value_size = size,
                                        .key_type = l->options->key_type,
                                        .value_in_key = true,
                                        .window = window,
                                        .stride = stride});
}

/* ---- Pools ---- */

/* `stem` starts the names of four tensors. */
typedef struct compressor {
    const char *stem;
    int size, stride;
} compressor;

static int pooled_width(const compressor *c)
{
    return c->stride == INDEXED_STRIDE ? 2 * c->size : c->size;
}

static void add_pool_matrices(loader *l, project_step *project, const compressor *c)
{
    project_add_matrix(l, project, loader_name("%s_kv", c->stem).text, pooled_width(c));
    project_add_matrix(l, project, loader_name("%s_gate", c->stem).text, pooled_width(c));
}

/* `products` ends with those of add_pool_matrices. Returns the cache of the pools. */
static const cache *compress(loader *l, value products, const compressor *c, rope turn)
{
    plan_builder *b = l->plan;
    int width = pooled_width(c);
    compress_step args = {.rope = at_end(turn, c->size), .cache = shared_cache(l, c->size, 0, c->stride)};
    args.in = plan_slice(b, products, products.width - 2 * width, width);
    args.gate = plan_slice(b, products, products.width - width, width);
    args.ring = plan_cache(b, &(cache){.kind = CACHE_RING, .channels = 2 * width, .taps = width / c->size * c->stride});
    args.gate_bias = load_floats(l, loader_name("%s_ape.weight", c->stem).text, width, c->stride);
    args.norm = load_norm(l, loader_name("%s_norm.weight", c->stem).text, c->size);
    plan_compress(b, &args);
    return args.cache;
}

/* The indexer pools keys of its own, and rates those. */
static value choose_pools(loader *l, value x, value q, const pooled_attention *a)
{
    compressor keys = {"indexer_compressor", a->index_size, INDEXED_STRIDE};
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "indexer.proj", a->index_heads);
    add_pool_matrices(l, &project, &keys);
    value products = adapted_project(l, &project);

    select_step args = {.q = q, .rope = at_end(a->pooled_rope, a->index_size), .count = a->chosen};
    args.shares = plan_slice(l->plan, products, 0, a->index_heads);
    args.cache = compress(l, products, &keys, a->pooled_rope);
    return plan_select(l->plan, &args);
}

/* ---- Layers ---- */

static attend_step store_in(loader *l, const cache *window, value k, rope turn)
{
    return (attend_step){.k = k,
                         .k_norm = load_norm(l, "attn_kv_a_norm.weight", k.width),
                         .rope = at_end(turn, k.width),
                         .cache = window};
}

/* `stride` is the tokens in a pool, or 0. */
static value pooled_layer(loader *l, value x, const pooled_attention *a, const cache *window, int stride)
{
    plan_builder *b = l->plan;
    int q_width = a->heads * a->size, index_width = a->index_heads * a->index_size;
    compressor pools = {"attn_compressor", a->size, stride};
    project_step first = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &first, "attn_q_a", a->query_rank);
    project_add_matrix(l, &first, "attn_kv", a->size);
    if (stride)
        add_pool_matrices(l, &first, &pools);
    value products = adapted_project(l, &first);

    project_step second = {.in = plan_slice(b, products, 0, a->query_rank)};
    second.norm = load_norm(l, "attn_q_a_norm.weight", a->query_rank);
    project_add_matrix(l, &second, "attn_q_b", q_width);
    if (stride == INDEXED_STRIDE)
        project_add_matrix(l, &second, "indexer.attn_q_b", index_width);
    value queries = adapted_project(l, &second);

    value k = plan_slice(b, products, a->query_rank, a->size);
    sparse_attend_step args = {store_in(l, window, k, stride ? a->pooled_rope : a->plain_rope), .turns_back = true};
    if (stride == INDEXED_STRIDE)
        args.chosen = choose_pools(l, x, plan_slice(b, queries, q_width, index_width), a);
    if (stride)
        args.summary = compress(l, products, &pools, a->pooled_rope);
    args.attend.q = plan_slice(b, queries, 0, q_width);
    args.attend.heads = a->heads;
    args.attend.q_norm = (norm){l->epsilon};
    args.attend.scale = 1 / sqrtf((float)a->size);
    args.attend.sinks = load_floats(l, "attn_sinks.weight", a->heads, 1);
    value seen = layer_groups(l, plan_sparse_attend(b, &args), "attn_output_a.weight", a->groups, a->group_rank);
    return layer_output(l, seen, "attn_output_b", 1, (value){0});
}

static const weight *load_experts_by_token(loader *l)
{
    const model *m = l->model;
    const weight *table = load_floats(l, "ffn_gate_tid2eid.weight", m->experts_used, m->vocabulary);
    for (int token = 0; table && table->data && token < m->vocabulary; token++) {
        const float *ids = weight_line(table, 0, token);
        for (int i = 0; i < m->experts_used; i++) {
            bool valid = ids[i] >= 0 && ids[i] < (float)m->experts && ids[i] == floorf(ids[i]);
            for (int earlier = 0; earlier < i; earlier++)
                valid &= ids[earlier] != ids[i];
            if (!valid) {
                plan_fail(l->plan, HEARTH_INVALID, "tensor %s does not give token %d %d different experts below %d",
                          table->name, token, m->experts_used, m->experts);
                return NULL;
            }
        }
    }
    return table;
}

/* In the first layers the token decides on the experts, and the router only weighs them. */
static value expert_layer(loader *l, value x)
{
    feed_forward f = {.in = x, .norm = load_norm(l, "ffn_norm.weight", x.width), .glu = feed_forward_capped_glu(l)};
    route_step routing = routing_load(l, &f, SCORE_ROOT_SOFTPLUS, true);
    loader_skip(l, "exp_probs_b_vl.bias"); /* for the tokens of images */
    if (!l->in_mtp_block && l->layer < load_count_or(l, "hash_layer_count", 0, MAX_LAYERS)) {
        routing.by_token = load_experts_by_token(l);
        routing.choice_bias = NULL;
    }
    return layer_experts(l, &f, &routing);
}

static void layer(loader *l, hyper_streams *s, const pooled_attention *a, const cache *window, int stride)
{
    hyper_leave(l, s, pooled_layer(l, hyper_enter(l, s, "hc_attn"), a, window, stride));
    hyper_leave(l, s, expert_layer(l, hyper_enter(l, s, "hc_ffn")));
}

static void store_keys(loader *l, hyper_streams *s, const pooled_attention *a, const cache *window)
{
    project_step project = {.in = hyper_enter(l, s, "hc_attn")};
    project.norm = load_norm(l, "attn_norm.weight", project.in.width);
    project_add_matrix(l, &project, "attn_kv", a->size);
    attend_step args = store_in(l, window, plan_project(l->plan, &project), a->plain_rope);
    plan_attend(l->plan, &args);
}

/* The block's own norm and blend for the head serve, if it has them. */
static void add_mtp_block(loader *l, hyper_streams s, value embedding, const pooled_attention *a)
{
    int width = l->model->width;
    norm head_norm = load_norm(l, "output_norm.weight", width);
    stream_mtp block;
    if (!stream_mtp_begin(l, &block, embedding, s.count))
        return;
    spread_step input = stream_mtp_enter(l, &block, s.all, load_norm(l, "nextn.hnorm.weight", width));
    s.all = plan_spread(l->plan, &input);
    const cache *window = shared_cache(l, a->size, a->window, 0);
    store_keys(l, &s, a, window);

    input = stream_mtp_begin_drafts(l, &block);
    s.all = plan_spread(l->plan, &input);
    layer(l, &s, a, window, 0);
    stream_mtp_keep(l, &block, s.all);
    if (loader_has(l, "nextn.shared_head_norm.weight"))
        head_norm = load_norm(l, "nextn.shared_head_norm.weight", width);
    l->in_mtp_block = loader_has(l, "output_hc_fn.weight");
    stream_mtp_finish(l, &block, hyper_end(l, &s, "output_hc"), head_norm);
}

void deepseek4_build(loader *l)
{
    pooled_attention a = pooled_attention_load(l);

    value embedding = layer_embed(l, 1);
    hyper_streams s = hyper_begin(l, embedding);
    while (loader_next_layer(l)) {
        int stride = load_count_or(l, "attention.compress_ratios", 0, MAX_RING_TAPS);
        layer(l, &s, &a, shared_cache(l, a.size, a.window, 0), stride);
    }
    layer_head(l, hyper_end(l, &s, "output_hc"), &(head_args){0});
    add_mtp_block(l, s, embedding, &a);
}
