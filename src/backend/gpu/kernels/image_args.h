/* The kernels that only images and policies need. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/args.h"

/* ---- Rows ---- */

enum { ADJUST_RUN = 8 * ROW_THREADS };

typedef struct adjust_args {
    uint64_t *stamp;
    gpu_floats in, add;
    gpu_norm norm; /* its gain counts even if it is off, and its width is the row's */
    const float *bias;
    bool centred, gelu, exact_gelu;
    float least, most;
    gpu_target out;
} adjust_args;

typedef struct pool_args {
    uint64_t *stamp;
    gpu_floats in;
    const int32_t *wanted;
    int width, count;
    bool mean;
    gpu_target out;
} pool_args;

typedef struct given_args {
    uint64_t *stamp;
    const row *rows;
    gpu_floats in;
    int width;
    gpu_target out;
} given_args;

/* From FORMAT_HALF to the plain order, in pieces of eight. */
typedef struct reorder_args {
    uint64_t *stamp;
    const void *from;
    void *to;
    int pieces;
} reorder_args;

/* ---- Products of F16 matrices with tens of rows ---- */

enum { SLAB_ROUND_ROWS = 32, SLAB_PITCH = 2 * TILE_LINES + 4 };
enum { SLAB_SHARED_BYTES = ROW_THREADS / WARP * SLAB_ROUND_ROWS * SLAB_PITCH * 4 };

/* out = (scale * glu(products and biases)) * gain + add. Tiles of TILE_LINES run through the matrices in turn; with a
 * GLU they alternate between its two. */
typedef struct slab_args {
    uint64_t *stamp;
    gpu_matrix w[MAX_PARTS];
    const uint16_t *in;
    int rows, tiles, glu;
    float scale;
    const float *gain;
    gpu_floats add;
    gpu_target out;
} slab_args;

/* ---- Attention ---- */

typedef struct axes_args {
    attend_args attend;
    const float *axes;
} axes_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_adjust, kernel_adjust_fours, kernel_pool, kernel_given, kernel_reorder;
extern const gpu_kernel kernel_slab_64x64, kernel_slab_32x64, kernel_slab_32x16; /* lines by rows; only with HAS_MMA */
extern const gpu_kernel kernel_store_axes_128, kernel_store_axes_256, kernel_merge_rows;
extern const gpu_kernel kernel_ahead_256, kernel_ahead_any;
extern const gpu_kernel kernel_image_64, kernel_image_80, kernel_image_256, kernel_image_any;

#ifdef __cplusplus
}
#endif
