/* A tensor of a model, as steps see it. It says where the bytes are on the host, in the file's layout.
 * Each backend keeps its own record of where it has put them, keyed by the address of this struct. */
#pragma once

#include "quant/trellis.h"

typedef struct weight {
    const char *name;
    quant_type type;
    int inputs;          /* values in one stored line; the length of a vector */
    int outputs;         /* lines in one matrix; 1 for a vector */
    int matrices;        /* experts or groups; 1 for a plain matrix */
    size_t matrix_bytes; /* from one matrix to the next: more than one holds if this is a part of a fused tensor */
    const void *data;    /* outlives every program that uses it; NULL in a plan that is only measured */
    const float *scales; /* NULL, or for each matrix a factor of its products, applied before any bias */
    bool mapped;         /* a view of a file, which file_map_find names: who has a copy may release the pages */

    /* Only a trellis weight has these, and it has no `scales`. Its product is y = out_scales * H(H(in_scales * x) R),
     * with H and R as in quant/trellis.h. It is stored with both sizes padded: x is zero past `inputs`, and y is
     * dropped past `outputs`. Each is F16, the padded length for each matrix without gaps, and lives as `data` does.
     * They do not move with an expert through the tiers: a device keeps those of all experts. */
    const uint16_t *in_scales, *out_scales;

    /* Only the table of a lookup step may have these, in place of `data`: where each `shard_lines` lines are. */
    const void *const *shards;
    int shard_lines;
} weight;

/* `inputs` or `outputs` of `w` as it is stored. */
static inline int weight_padded(const weight *w, int count)
{
    return quant_is_trellis(w->type) ? ROUND_UP(count, TRELLIS_BLOCK) : count;
}

static inline size_t weight_line_bytes(const weight *w)
{
    return quant_bytes(w->type, (size_t)weight_padded(w, w->inputs));
}

/* Of one matrix, without any gap after it. */
static inline size_t weight_matrix_bytes(const weight *w)
{
    return weight_line_bytes(w) * (size_t)weight_padded(w, w->outputs);
}

/* The bytes that belong to `w`, without any gaps between its matrices. */
static inline size_t weight_bytes(const weight *w)
{
    return weight_matrix_bytes(w) * (size_t)w->matrices;
}

/* Of a trellis weight, the band that starts at `output`. */
static inline const void *weight_line(const weight *w, int matrix, int output)
{
    return (const char *)w->data + (size_t)matrix * w->matrix_bytes + (size_t)output * weight_line_bytes(w);
}

static inline const uint16_t *weight_in_scales(const weight *w, int matrix)
{
    return w->in_scales + (size_t)matrix * (size_t)weight_padded(w, w->inputs);
}

static inline const uint16_t *weight_out_scales(const weight *w, int matrix)
{
    return w->out_scales + (size_t)matrix * (size_t)weight_padded(w, w->outputs);
}
