/* A tensor of a model, as steps see it. It says where the bytes are on the host, in the file's layout.
 * Each backend keeps its own record of where it has put them, keyed by the address of this struct. */
#pragma once

#include "quant/quant.h"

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
} weight;

static inline size_t weight_line_bytes(const weight *w)
{
    return quant_bytes(w->type, (size_t)w->inputs);
}

/* The bytes that belong to `w`, without any gaps between its matrices. */
static inline size_t weight_bytes(const weight *w)
{
    return weight_line_bytes(w) * (size_t)w->outputs * (size_t)w->matrices;
}

static inline const void *weight_line(const weight *w, int matrix, int output)
{
    return (const char *)w->data + (size_t)matrix * w->matrix_bytes + (size_t)output * weight_line_bytes(w);
}
