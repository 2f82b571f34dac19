/* What attention.c offers the steps of sparse attention, in blocks.c and sparse.c. */
#pragma once

#include "backend/shader/dispatch.h"
#include "backend/shader/shaders/attend_args.h"
#include "backend/shader/shaders/block_args.h"

#define CELL_CONSTANTS(c) (c)->key_size, (c)->value_size, (int)(c)->key_type, (int)(c)->value_type, (c)->value_in_key

static inline page_args page_args_of(const dispatcher *d, const cache *c, int stride)
{
    return (page_args){d->limits->table_length, cache_banks(d, c).units_per_bank,
                       (int)(cache_unit_bytes(d->plan, c) / 16), stride};
}

/* At least as many as any row of the run sees. */
static inline int most_tokens(const dispatcher *d)
{
    return (int)MIN(d->shape.depth, (int64_t)d->limits->table_length * PAGE_CELLS);
}

/* The queries of a step without keys, normed and turned, as f16. */
range prepare_queries(dispatcher *d, const attend_step *a);

/* As shaders/list_cells.comp leaves them. */
typedef struct cell_lists {
    range entries;
    int tiles, pitch;     /* the most of a row, and the entries from one row to the next */
    const cache *summary; /* or NULL */
} cell_lists;

/* Over the cells of `lists`, or without them over all that are visible. */
void attend_cells(dispatcher *d, const attend_step *a, const cell_lists *lists, floats out);

bool attention_can_run(const device_traits *traits, const cache *c, error *err);
