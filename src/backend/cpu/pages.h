/* Paged caches. A page is its heads in order, and a head its keys and then its values, so that a task reads runs of
 * memory that are its own. */
#pragma once

#include "backend/cpu/steps.h"

typedef struct paged {
    const cache *cache;
    uint8_t *memory; /* only while running */
    head_view shape; /* without its addresses */
    size_t page_cells;
} paged;

paged paged_of(const step_run *run, const cache *c);

/* One head, for the sequence of row r. */
head_view paged_view(const paged *p, const step_run *run, int r, int head);

/* The key of the token `index`, or of the block that it ends. */
static inline uint8_t *paged_key(const paged *p, const head_view *h, int index)
{
    size_t page = (size_t)h->pages[(size_t)index / PAGE_CELLS];
    size_t cell = (size_t)index % PAGE_CELLS * p->page_cells / PAGE_CELLS;
    return p->memory + (h->keys - p->memory) + page * h->page_bytes + cell * h->key_bytes;
}

static inline uint8_t *paged_value(const paged *p, const head_view *h, int index)
{
    size_t page = (size_t)h->pages[(size_t)index / PAGE_CELLS], cell = (size_t)index % PAGE_CELLS;
    return p->memory + (h->values - p->memory) + page * h->page_bytes + cell * h->value_bytes;
}

/* These two are for a cache with a stride. */
static inline uint8_t *paged_block(const paged *p, const head_view *h, int block)
{
    return paged_key(p, h, (block + 1) * p->cache->stride - 1);
}

static inline int visible_blocks(const step_run *run, int r, int stride)
{
    return (run->batch->rows[r].index + 1) / stride;
}
