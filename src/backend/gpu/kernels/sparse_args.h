/* What the kernels for pooled blocks and sparse attention share with the host. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/stream_args.h"

/* A page of a cache with a stride is laid out as any other, but with only `page_cells` cells, and padded to 16 bytes.
 */
typedef struct gpu_blocks {
    gpu_cells side;
    const int32_t *pages;
    int stride, page_cells;
} gpu_blocks;

typedef struct compress_args {
    attend_args key; /* only its stamp, table_length, k_norm and RoPE */
    gpu_ring ring;
    int taps;
    gpu_norm in_norm;
    const float *in_bias, *gate_bias;
    gpu_blocks blocks;
} compress_args;

enum { RATED_CELLS = ROW_THREADS / WARP * 16, CHOICE_BINS = 2048 };

/* For rows [first_row, end_row). */
typedef struct select_args {
    uint64_t *stamp;
    const row *rows;
    int first_row, end_row, table_length;
    int rows_per_block;      /* of `rate` */
    const uint16_t *queries; /* [row][head][key], normed and turned */
    gpu_floats shares;
    int heads, count;
    gpu_blocks blocks;
    uint32_t *ratings; /* [row - first_row][block], sortable; not for a row that keeps all that it sees */
    int pitch;
    gpu_target out;
} select_args;

/* The cells whose places a block of sparse attention looks up at a time, and its shared memory for them. */
enum { LISTED_CELLS = 256, LIST_BYTES = 4 * LISTED_CELLS };

typedef struct sparse_args {
    attend_args attend; /* by row, and without its window */
    int window;
    gpu_floats chosen;
    int count, stride;  /* the most that are chosen, and the tokens in each */
    gpu_blocks summary; /* without data if there is none */
    int places_at;      /* in shared memory */
} sparse_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_compress, kernel_rate, kernel_select;
extern const gpu_kernel kernel_attend_sparse, kernel_prompt_sparse, kernel_turn_back;

#ifdef __cplusplus
}
#endif
