/* DeepSeek V2 and V3, and those built like them (Kimi K2, GLM-4.7-Flash). The cache holds one short latent vector
 * for each token. It is never expanded into keys and values: queries are taken into its space, and results out. */
#include "model/families.h"

#include <math.h>

typedef struct latent_attention {
    int heads;
    int query_rank;  /* 0 if queries take one matrix, not two */
    int rank;        /* of the latent vector */
    int plain_size;  /* the part of a head's query that RoPE leaves alone */
    int turned_size; /* the rest, whose key all heads share */
    int value_size;
    rope rope;
    float scale;
} latent_attention;

static latent_attention latent_attention_load(loader *l)
{
    latent_attention a = {.heads = load_count(l, "attention.head_count", MAX_HEADS)};
    bool split = load_key(l, "attention.key_length_mla") != NULL;
    int head_size = load_count(l, split ? "attention.key_length_mla" : "attention.key_length", MAX_HEAD_SIZE);
    a.value_size = load_count(l, split ? "attention.value_length_mla" : "attention.value_length", MAX_HEAD_SIZE);
    a.query_rank = load_count_or(l, "attention.q_lora_rank", 0, MAX_WIDTH);
    a.rank = load_count(l, "attention.kv_lora_rank", MAX_HEAD_SIZE);
    a.turned_size = load_count(l, "rope.dimension_count", head_size - 1);
    a.plain_size = head_size - a.turned_size;

    /* YaRN's magnitude goes on whole scores here, not on the turned part alone. */
    float growth = load_number(l, "rope.scaling.yarn_log_multiplier", 0);
    float magnitude = 1 + growth * rope_yarn_log(l);
    a.scale = magnitude * magnitude / sqrtf((float)head_size);
    a.rope = rope_load(l, &(rope_style){.adjacent = true, .damping = growth != 0 ? 0.1f : 0});
    a.rope.offset = a.rank;
    if (load_number(l, "attention.temperature_scale", 0) != 0)
        plan_fail(l->plan, HEARTH_UNSUPPORTED, "attention that is scaled by position is not supported");
    return a;
}

/* Blocks run along lines, so a quantized matrix cannot be turned and keep its type. */
static const weight *transposed(loader *l, const weight *w)
{
    if (!w)
        return NULL;
    quant_type type = w->type == QUANT_F32 || w->type == QUANT_BF16 ? w->type : QUANT_F16;
    weight shape = {.name = w->name, .type = type, .inputs = w->outputs, .outputs = w->inputs, .matrices = w->matrices};
    void *data;
    const weight *turned = loader_new_weight(l, &shape, &data);
    const quant_info *from = quant_describe(w->type), *to = quant_describe(type);
    float line[MAX_HEAD_SIZE];
    for (int matrix = 0; data && matrix < w->matrices; matrix++) {
        char *start = (char *)data + (size_t)matrix * turned->matrix_bytes;
        for (int output = 0; output < w->outputs; output++) {
            from->decode(weight_line(w, matrix, output), line, (size_t)w->inputs);
            for (int i = 0; i < w->inputs; i++)
                to->encode(&line[i], start + ((size_t)i * w->outputs + output) * to->block_bytes, 1);
        }
    }
    return turned;
}

typedef struct head_matrices {
    const weight *into_latent, *out_of_latent;
} head_matrices;

/* Older files have one matrix from the latent vector to each head's key and value. */
static head_matrices split_old_matrix(loader *l, const latent_attention *a)
{
    int lines = a->plain_size + a->value_size;
    const weight *stored = load_table(l, "attn_kv_b.weight", a->rank, a->heads * lines);
    if (!stored)
        return (head_matrices){0};
    weight by_head = *stored;
    by_head.outputs = lines;
    by_head.matrices = a->heads;
    by_head.matrix_bytes = weight_line_bytes(stored) * (size_t)lines;
    return (head_matrices){transposed(l, load_part(l, &by_head, 0, a->plain_size)),
                           load_part(l, &by_head, a->plain_size, a->value_size)};
}

static head_matrices head_matrices_load(loader *l, const latent_attention *a)
{
    if (!loader_has(l, "attn_k_b.weight"))
        return split_old_matrix(l, a);
    loader_skip(l, "attn_kv_b.weight");
    return (head_matrices){load_matrices(l, "attn_k_b.weight", a->plain_size, a->rank, a->heads),
                           load_matrices(l, "attn_v_b.weight", a->rank, a->value_size, a->heads)};
}

static const cache *latent_cache(loader *l, const latent_attention *a)
{
    return plan_cache(l->plan, &(cache){.kind = CACHE_PAGED,
                                        .heads = 1,
                                        .key_size = a->rank + a->turned_size,
                                        .value_size = a->rank,
                                        .key_type = l->options->key_type,
                                        .value_type = l->options->key_type,
                                        .value_in_key = true});
}

static value latent_layer(loader *l, value x, const latent_attention *a, const cache *cells)
{
    plan_builder *b = l->plan;
    int q_width = a->heads * (a->plain_size + a->turned_size), k_width = a->rank + a->turned_size;
    int first_width = a->query_rank ? a->query_rank : q_width;
    project_step first = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &first, a->query_rank ? "attn_q_a" : "attn_q", first_width);
    project_add_matrix(l, &first, "attn_kv_a_mqa", k_width);
    value both = adapted_project(l, &first);
    value q = plan_slice(b, both, 0, first_width);
    if (a->query_rank) {
        project_step second = {.in = q, .norm = load_norm(l, "attn_q_a_norm.weight", a->query_rank)};
        project_add_matrix(l, &second, "attn_q_b", q_width);
        q = adapted_project(l, &second);
    }

    head_matrices heads = head_matrices_load(l, a);
    attend_step args = {.heads = a->heads, .rope = a->rope, .scale = a->scale, .cache = cells};
    args.q = plan_project(b, &(project_step){.in = q, .w = {heads.into_latent}});
    args.k = plan_slice(b, both, first_width, k_width);
    args.k_norm = load_norm(l, "attn_kv_a_norm.weight", a->rank);
    value seen = plan_project(b, &(project_step){.in = plan_attend(b, &args), .w = {heads.out_of_latent}});
    return layer_output(l, seen, "attn_output", 1, x);
}

static value layer(loader *l, value x, const latent_attention *a, const cache *cells)
{
    feed_forward f = feed_forward_residual(l, latent_layer(l, x, a, cells), "ffn_norm.weight");
    /* Early GLM-4.7-Flash files do not name their score. Only sigmoid routers have this bias. */
    return layer_feed_forward(l, &f, loader_has(l, "exp_probs_b.bias") ? SCORE_SIGMOID : SCORE_SOFTMAX, false);
}

static void store_latent(loader *l, value x, const latent_attention *a, const cache *cells)
{
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "attn_kv_a_mqa", a->rank + a->turned_size);
    attend_step args = {.k = plan_project(l->plan, &project), .rope = a->rope, .cache = cells};
    args.k_norm = load_norm(l, "attn_kv_a_norm.weight", a->rank);
    plan_attend(l->plan, &args);
}

void deepseek2_build(loader *l)
{
    latent_attention a = latent_attention_load(l);

    value embedding = layer_embed(l, 1), x = embedding;
    while (loader_next_layer(l))
        x = layer(l, x, &a, latent_cache(l, &a));
    layer_head(l, x, &(head_args){0});

    mtp_block block;
    if (!mtp_begin(l, &block, embedding, x))
        return;
    const cache *cells = latent_cache(l, &a);
    store_latent(l, block.in, &a, cells);
    mtp_finish(l, &block, layer(l, mtp_begin_drafts(l, &block), &a, cells));
}
