/* What the kernels for the options of the delta rule share with the host. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/args.h"

/* A factor for each line of a head's state. */
typedef struct kda_decays {
    float lines[DELTA_SIZE];
} kda_decays;

typedef struct kda_chunk {
    delta_chunk rest;
    kda_decays decays[DELTA_CHUNK];
} kda_chunk;

typedef struct kda_args {
    delta_args rule;
    kda_decays *log; /* one for each record of the rule's */
    float decay_floor;
    bool by_line, sigmoid_gate;
} kda_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_kda, kernel_kda_scan, kernel_kda_finish;

#ifdef __cplusplus
}
#endif
