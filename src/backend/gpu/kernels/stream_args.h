/* What the kernels for residual streams and long rings share with the host. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/args.h"

/* ---- Rings of any length ---- */

/* A line is `in`, followed by `more` if that has data. Lines of the current run are read from there. */
typedef struct gpu_ring {
    const row *rows;
    const span *spans;
    gpu_floats in, more;
    float *lines; /* [sequence][slot][channel] */
    int slots, channels;
    bool kept_apart; /* by `remember`, since a span's last lines may take the slots of those that its first rows read */
} gpu_ring;

typedef struct remember_args {
    uint64_t *stamp;
    gpu_ring ring;
} remember_args;

/* ---- Streams ---- */

enum { MOST_STREAMS = 4, THREAD_COLUMNS = 4 };

typedef struct gpu_mix {
    gpu_floats logits;
    const float *scales, *biases;
    float epsilon;
} gpu_mix;

typedef struct blend_args {
    uint64_t *stamp;
    gpu_floats in, gates;
    gpu_mix mix;
    int streams, width;
    gpu_target out;
} blend_args;

typedef struct spread_args {
    uint64_t *stamp;
    gpu_floats in[MOST_STREAMS], update;
    gpu_mix mix;
    bool mix_is_old; /* it may be read before the wait */
    int streams, width;
    int rounds;    /* 0 unless the mix has all three runs */
    gpu_norm norm; /* as wide as a stream, with a gain for them all */
    gpu_target out;
} spread_args;

typedef struct inject_args {
    uint64_t *stamp;
    gpu_floats in, keys, update;
    gpu_norm in_norm, key_norm, update_norm; /* as that of spread_args */
    int streams, width;
    float *shares;     /* [row][stream] */
    gpu_target normed; /* the ring's input */
    gpu_ring ring;
    const float *taps;
    int tap_count, dilation;
    gpu_target out;
} inject_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_remember, kernel_blend, kernel_spread, kernel_inject_fit, kernel_inject;

#ifdef __cplusplus
}
#endif
