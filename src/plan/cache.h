/* What a model remembers between rows. A model declares its caches and steps name them, since layers may share one.
 * How a cache is laid out in memory is each backend's own affair. */
#pragma once

#include "quant/quant.h"

enum {
    PAGE_CELLS = 64,    /* tokens in one page of a paged cache */
    MAX_POOLS = 4,      /* different windows in one model, "none" included */
    MAX_TENTATIVE = 16, /* rows of a sequence's last run that can be taken back */
    MAX_TAPS = 8,       /* of a convolution */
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

    /* Ring. It holds taps - 1 inputs before the oldest row that can be taken back, and all after it. */
    int channels, taps;
} cache;
