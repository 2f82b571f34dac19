/* Encodes a matrix as EXL3: finds scales that even out its lines and columns, rotates it, and searches for each tile.
 */
#pragma once

#include "base/pool.h"
#include "format/source.h"
#include "quant/trellis_search.h"

typedef struct trellis_job {
    const source_tensor *tensor;
    const char *stored;      /* one of its matrices */
    const float *importance; /* NULL, or as convert_importance gives it */
    trellis_form form;
    const trellis_book *book;

    /* The results, with both sizes padded (plan/weight.h). They do not depend on the number of threads. */
    char *tiles;
    uint16_t *in_scales, *out_scales;
} trellis_job;

/* Every value must be finite and fit an F16. */
bool convert_trellis(const trellis_job *job, pool *threads, int thread_count, error *err);
