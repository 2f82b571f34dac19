/* Options that have kernels of their own, so that the products need not carry their code. C and CUDA C++. */
#pragma once

#include "backend/gpu/kernels/args.h"

/* ---- The capped GLU ---- */

/* Of floats: a finish whose GLU is GLU_CAPPED; or, without `up`, SiLU alone. */
typedef struct activate_args {
    uint64_t *stamp;
    gpu_floats in;
    gpu_finish finish;
    int width;
    gpu_target out;
} activate_args;

/* Two buffers of f16 in one layout. The result replaces the gates. */
typedef struct capped_halves {
    void *gates;
    const void *ups;
    int pieces; /* of eight values */
} capped_halves;

typedef struct cap_args {
    uint64_t *stamp;
    capped_halves parts[2];
} cap_args;

/* ---- Routing by token, or by the root of softplus ---- */

typedef struct route_apart_args {
    route_args route;
    bool root_softplus;
    const float *by_token;
    const row *tokens;
} route_apart_args;

#ifdef __cplusplus
extern "C" {
#endif

extern const gpu_kernel kernel_activate, kernel_cap, kernel_route_apart;

#ifdef __cplusplus
}
#endif
