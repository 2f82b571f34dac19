/* Where a launch finds values, weights, caches and the batch. */
#include "backend/gpu/launch.h"

void *take_scratch(launcher *l, size_t byte_count)
{
    size_t at = l->scratch_used;
    l->scratch_used += ROUND_UP(byte_count, 256);
    l->scratch_most = MAX(l->scratch_most, l->scratch_used);
    assert(l->dry || l->scratch_used <= l->p->scratch_bytes);
    return program_address(l->p, l->p->scratch_at + at);
}

gpu_target take_floats(launcher *l, int rows, int width)
{
    int pitch = float_pitch(width);
    return (gpu_target){take_scratch(l, (size_t)rows * (size_t)pitch * sizeof(float)), pitch, FORMAT_FLOAT};
}

static gpu_target halves_at(void *data, int width, bool packed)
{
    return packed ? (gpu_target){data, DIVIDE_UP(width, STRIP), FORMAT_PACKED} : (gpu_target){data, width, FORMAT_HALF};
}

size_t halves_bytes(int rows, int width)
{
    return ROUND_UP((size_t)rows, FEW_ROWS) * ROUND_UP((size_t)width, STRIP) * 2;
}

gpu_target take_halves(launcher *l, int rows, int width)
{
    return halves_at(take_scratch(l, halves_bytes(rows, width)), width, uses_matvec(l));
}

gpu_floats floats_of(const launcher *l, value v)
{
    if (!v.id)
        return (gpu_floats){0};
    assert(!l->p->value_is_half[v.id]);
    return (gpu_floats){program_address(l->p, l->p->value_at[v.id] + (size_t)v.offset * sizeof(float)),
                        float_pitch(l->p->plan->values[v.id].width)};
}

gpu_target target_of(const launcher *l, value v)
{
    void *data = program_address(l->p, l->p->value_at[v.id]);
    if (l->p->value_is_half[v.id])
        return halves_at(data, v.width, uses_matvec(l));
    return (gpu_target){data, float_pitch(v.width), FORMAT_FLOAT};
}

const placed_weight *place_of(const launcher *l, const weight *w)
{
    return l->p->weights + plan_weight_index(l->p->plan, w);
}

const float *vector_of(const launcher *l, const weight *w)
{
    return w ? program_address(l->p, place_of(l, w)->at) : NULL;
}

gpu_norm norm_of(const launcher *l, norm n, int whole_width)
{
    bool has_gain = n.epsilon != 0 && n.gain;
    return (gpu_norm){has_gain ? vector_of(l, n.gain) : NULL, n.epsilon, has_gain ? n.gain->inputs : whole_width};
}

gpu_matrix matrix_of(const launcher *l, const weight *w, const weight *bias)
{
    if (!w)
        return (gpu_matrix){0};
    const placed_weight *place = place_of(l, w);
    return (gpu_matrix){
        .data = program_address(l->p, place->at),
        .table = place->has_table ? program_address(l->p, place->table_at) : NULL,
        .bias = vector_of(l, bias),
        .scale = w->scales ? program_address(l->p, place->scales_at) : NULL,
        .type = (int)w->type,
        .inputs = w->inputs,
        .outputs = w->outputs,
        .line_bytes = (int)weight_line_bytes(w),
        .strip_bytes = (int)quant_bytes(w->type, STRIP),
    };
}

const placed_cache *cache_of(const launcher *l, const cache *c)
{
    return l->p->caches + plan_cache_index(l->p->plan, c);
}

const int32_t *pages_of(const launcher *l, const cache *c)
{
    const program_limits *limits = &l->p->limits;
    size_t table_bytes = (size_t)limits->sequences * (size_t)limits->table_length * sizeof(int32_t);
    return program_address(l->p, l->p->tables_at + (size_t)c->pool * table_bytes);
}

gpu_blocks blocks_of(const launcher *l, const cache *c)
{
    gpu_blocks blocks = {layout_cells(c, false), pages_of(l, c), c->stride, cache_page_cells(c)};
    blocks.side.data = program_address(l->p, cache_of(l, c)->at);
    return blocks;
}

const row *rows_of(const launcher *l)
{
    return program_address(l->p, l->p->message_at);
}

const span *spans_of(const launcher *l)
{
    return program_address(l->p, l->p->message_at + l->message.spans_at);
}

const int32_t *wanted_of(const launcher *l)
{
    return program_address(l->p, l->p->message_at + l->message.wanted_at);
}
