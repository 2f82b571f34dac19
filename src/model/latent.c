#include "model/latent.h"

#include <math.h>

latent_attention latent_attention_load(loader *l, bool turns)
{
    latent_attention a = {.heads = load_count(l, "attention.head_count", MAX_HEADS)};
    bool split = load_key(l, "attention.key_length_mla") != NULL;
    int head_size = load_count(l, split ? "attention.key_length_mla" : "attention.key_length", MAX_HEAD_SIZE);
    a.value_size = load_count(l, split ? "attention.value_length_mla" : "attention.value_length", MAX_HEAD_SIZE);
    a.query_rank = load_count_or(l, "attention.q_lora_rank", 0, MAX_WIDTH);
    a.rank = load_count(l, "attention.kv_lora_rank", MAX_HEAD_SIZE);
    a.turned_size = turns ? load_count(l, "rope.dimension_count", head_size - 1) : 0;
    a.plain_size = head_size - a.turned_size;
    a.scale = 1 / sqrtf((float)head_size);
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

const cache *latent_cache(loader *l, const latent_attention *a)
{
    return plan_cache(l->plan, &(cache){.kind = CACHE_PAGED,
                                        .heads = 1,
                                        .key_size = a->rank + a->turned_size,
                                        .value_size = a->rank,
                                        .key_type = l->options->key_type,
                                        .value_type = l->options->key_type,
                                        .value_in_key = true});
}

latent_layer latent_prepare(loader *l, value x, const latent_attention *a, const cache *cells)
{
    plan_builder *b = l->plan;
    latent_layer layer = {.attend = {.heads = a->heads, .rope = a->rope, .scale = a->scale, .cache = cells}};
    int q_width = a->heads * (a->plain_size + a->turned_size), k_width = a->rank + a->turned_size;
    int first_width = a->query_rank ? a->query_rank : q_width;
    project_step first = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &first, a->query_rank ? "attn_q_a" : "attn_q", first_width);
    project_add_matrix(l, &first, "attn_kv_a_mqa", k_width);
    value both = adapted_project(l, &first);
    value q = plan_slice(b, both, 0, first_width);
    if (a->query_rank) {
        layer.short_query = (project_step){.in = q, .norm = load_norm(l, "attn_q_a_norm.weight", a->query_rank)};
        project_step second = layer.short_query;
        project_add_matrix(l, &second, "attn_q_b", q_width);
        q = adapted_project(l, &second);
    }

    head_matrices heads = head_matrices_load(l, a);
    layer.out_of_latent = heads.out_of_latent;
    layer.attend.q = plan_project(b, &(project_step){.in = q, .w = {heads.into_latent}});
    layer.attend.k = plan_slice(b, both, first_width, k_width);
    layer.attend.k_norm = load_norm(l, "attn_kv_a_norm.weight", a->rank);
    return layer;
}

value latent_output(loader *l, const latent_layer *layer, value seen, value add)
{
    value heads = plan_project(l->plan, &(project_step){.in = seen, .w = {layer->out_of_latent}});
    return layer_output(l, heads, "attn_output", 1, add);
}

void latent_store(loader *l, value x, const latent_attention *a, const cache *cells)
{
    project_step project = {.in = x, .norm = load_norm(l, "attn_norm.weight", x.width)};
    project_add_matrix(l, &project, "attn_kv_a_mqa", a->rank + a->turned_size);
    attend_step args = {.k = plan_project(l->plan, &project), .rope = a->rope, .cache = cells};
    args.k_norm = load_norm(l, "attn_kv_a_norm.weight", a->rank);
    plan_attend(l->plan, &args);
}
