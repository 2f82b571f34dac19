/* What a model remembers between rows. A model declares its caches and steps name them, since layers may share one.
 * How a cache is laid out in memory is each backend's own affair; outside, all use the stored form below. */
#pragma once

#include "quant/quant.h"

enum {
    PAGE_CELLS = 64,    /* tokens in one page of a paged cache */
    MAX_POOLS = 4,      /* different windows in one model, "none" included */
    MAX_TENTATIVE = 16, /* rows of a sequence's last run that can be taken back */
    MAX_TAPS = 8,       /* of a convolution */
    MAX_RING_TAPS = 256,
};

typedef enum cache_kind {
    CACHE_PAGED,  /* a key and a value for each token and head */
    CACHE_RING,   /* for each sequence, the latest inputs of a convolution */
    CACHE_MATRIX, /* for each sequence and head, a recurrent state in f32, and a log of the tentative rows */
} cache_kind;

typedef struct cache {
    cache_kind kind;
    int heads;    /* paged, matrix */
    int key_size; /* paged: of one head. Matrix: the state is key_size by value_size */
    int value_size;

    /* Paged. The types are F32, F16, BF16, Q8_0 or Q4_0; both sizes are multiples of a block of their type. */
    quant_type key_type, value_type;
    bool value_in_key; /* latent attention: the value is the first value_size values of the key, stored once */
    int window;        /* a row sees itself and the window - 1 cells before it; 0 for all */
    int pool;          /* set by the builder: caches with one window share a page numbering and a page table */
    bool rewritten;    /* several steps may write it, each for the readers that follow */

    /* Paged, with one head, value_in_key and no window. 0 for a cell for each token. Else a power of two: each block of
     * that many tokens has one cell, in the page of its last token. A row sees the blocks that end by its own index. */
    int stride;

    /* Ring. It holds taps - 1 inputs before the oldest row that can be taken back, and all after it. */
    int channels, taps;
    bool is_hint; /* only drafts depend on it, so a sequence may go on from what it happens to hold; zeros at first */
} cache;

/* Whether it keeps a sequence from going back beyond its tentative rows. */
static inline bool cache_is_recurrent(const cache *c)
{
    return c->kind != CACHE_PAGED && !c->is_hint;
}

static inline int cache_page_cells(const cache *c)
{
    return !c->stride ? PAGE_CELLS : c->stride < PAGE_CELLS ? PAGE_CELLS / c->stride : 1;
}

/* How many cells of a page its first `tokens` fill. A longer stride than a page leaves the cell of some unwritten. */
static inline int cache_cells_filled(const cache *c, int tokens)
{
    return tokens * cache_page_cells(c) / PAGE_CELLS;
}

/* The stored form of one page, or of one sequence's ring or state. Saved conversations hold it, so it never changes.
 *   paged   keys[heads][cells], then values likewise unless `value_in_key`; each in the blocks of its type
 *   ring    float inputs[taps - 1][channels], the oldest first; zeros stand for those before the sequence's start
 *   matrix  float state[heads][value_size][key_size], without the tentative rows */
static inline size_t cache_cell_bytes(const cache *c, bool of_values)
{
    if (!of_values)
        return quant_bytes(c->key_type, (size_t)c->key_size);
    return c->value_in_key ? 0 : quant_bytes(c->value_type, (size_t)c->value_size);
}

/* Where a cell's key or value is in a stored page. */
static inline size_t cache_cell_at(const cache *c, bool of_values, int head, int cell)
{
    size_t cells = (size_t)cache_page_cells(c);
    size_t keys = of_values ? (size_t)c->heads * cells * cache_cell_bytes(c, false) : 0;
    return keys + ((size_t)head * cells + (size_t)cell) * cache_cell_bytes(c, of_values);
}

static inline size_t cache_stored_bytes(const cache *c)
{
    if (c->kind == CACHE_PAGED)
        return cache_cell_at(c, true, c->heads, 0);
    if (c->kind == CACHE_RING)
        return (size_t)(c->taps - 1) * (size_t)c->channels * sizeof(float);
    return (size_t)c->heads * (size_t)c->key_size * (size_t)c->value_size * sizeof(float);
}
