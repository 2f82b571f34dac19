/* What the kernels for EXL3 weights share with the host. C and CUDA C++. quant/trellis.h has the format.
 *
 * A product has three stages: its input is scaled and rotated, for each matrix anew; that is multiplied by the codes;
 * and the sums are rotated, scaled and finished. A rotation needs a whole band's sums, and most matrices have fewer
 * bands than the device has processors. So the inputs are split among blocks, and the last stage is a kernel of its
 * own.
 *
 * An *item* is what one matrix multiplies: a row, or for routed experts one choice of one row. */
#pragma once

#include "backend/gpu/kernels/args.h"
#include "quant/trellis.h"

enum {
    TRELLIS_THREADS = TRELLIS_SLAB_TILES * WARP,      /* a warp for each tile of a slab */
    TRELLIS_FINISH_THREADS = 4 * WARP,                /* a warp for each band */
    TRELLIS_RUN_SLABS = TRELLIS_BLOCK / TRELLIS_SIDE, /* a *run* is the 128 inputs that are rotated together */
    TRELLIS_RUN_BYTES = TRELLIS_BLOCK * 2,
    TRELLIS_ITEM_PITCH = TRELLIS_RUN_BYTES + 16, /* in shared memory; the padding avoids bank conflicts */
    TRELLIS_MAX_STAGES = 4,
    TRELLIS_MAX_PARTS = 6, /* gate, up and down, routed and shared */
    FROM_INPUT = -1,
};

/* A code of mul1 is linear in the sum of four bytes, which the tensor cores can take for themselves: that saves a
 * quarter of the instructions for one row. The inputs are then integers of 16 bits, as two signed digits. Each 64
 * inputs have their high digits and then their low ones, and this follows the run. */
typedef struct run_tail {
    float step;     /* of the result, for a unit of the sums */
    int32_t centre; /* what makes the sums those of byte sums less 510 */
    float rest;     /* what is still missing then, in units */
    int32_t unused;
} run_tail;

/* A block that keeps its one item has each digit four times, as the tensor cores take it: [half][word][digit][slab]. */
enum { SPREAD_DIGITS_BYTES = 4 * TRELLIS_RUN_BYTES };

BOTH_SIDES int trellis_run_bytes(bool as_digits, bool spread)
{
    return !as_digits ? TRELLIS_RUN_BYTES
                      : (spread ? +SPREAD_DIGITS_BYTES : +TRELLIS_RUN_BYTES) + (int)sizeof(run_tail);
}

/* In shared memory, padded as items are. */
BOTH_SIDES int trellis_slab_pitch(int half_bits)
{
    return half_bits * TRELLIS_SIDE * TRELLIS_SLAB_TILES + 32;
}

/* These forms have kernels of their own: a short kernel starts sooner. */
BOTH_SIDES bool trellis_is_usual(trellis_form form)
{
    return form.codebook == CODEBOOK_MUL1 && form.half_bits % 2 == 0 && form.half_bits >= 4 && form.half_bits <= 12;
}

/* Without `out_scales` a part is of another type: other kernels have made its `sums`, which are its results. Without
 * those too it is a few lines of 16-bit floats, each of which is a band that trellis_finish multiplies while it waits.
 */
typedef struct trellis_part {
    gpu_matrix w;
    const uint16_t *in_scales, *out_scales;
    trellis_form form;
    int runs, bands;
    bool routed;
    int gate; /* FROM_INPUT, or its input is the GLU of that part and the next */
    int items;
    bool as_digits;   /* else the rotated inputs are f16, in their own order */
    uint8_t *rotated; /* [place][run] */
    float *sums;      /* [split][place][pitch] */
    int pitch, splits, split_runs;
    int first_block; /* in the product's grid; its blocks go by band, then by split, then by job */
    int column;      /* of its first output in `out` */
} trellis_part;

typedef struct trellis_args {
    uint64_t *stamp;
    int first_part, end_part; /* that this launch works on */
    gpu_floats in;
    gpu_norm norm;
    bool input_is_old; /* `in` was written before the previous kernel */
    int glu;           /* between parts */
    gpu_finish finish;
    gpu_floats shared_logit; /* its sigmoid weighs the shared expert */
    gpu_target out;

    int stages, stage_bytes, items_at; /* in shared memory; a stage has a run's slabs, and its items if they are many */

    gpu_routing routing;  /* is_usual_routing */
    const uint8_t *zeros; /* an expert at this address counts as zero */
    const int *place;     /* of each routed item, if they are sorted by expert; then a job is one of `jobs` */
    const gemm_block *jobs;
    const int *job_count;
    int first_expert, end_expert; /* items of others are left out */

    trellis_part parts[TRELLIS_MAX_PARTS];
} trellis_args;

/* Bands of a matrix as lines of f16, for the BLAS. */
typedef struct trellis_unpack_args {
    uint64_t *stamp;
    const uint8_t *data;
    trellis_form form;
    uint16_t *out;
} trellis_unpack_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_trellis_single, kernel_trellis_alone, kernel_trellis_16; /* if trellis_is_usual */
extern const gpu_kernel kernel_trellis_any_alone, kernel_trellis_any_16, kernel_trellis_64;
extern const gpu_kernel kernel_trellis_unpack, kernel_trellis_rotate, kernel_trellis_finish, kernel_trellis_mix;
extern const gpu_kernel kernel_trellis_cap;

#ifdef __cplusplus
}
#endif
