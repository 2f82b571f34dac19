/* Activations that only a few kernels have. */
#pragma once

#include "backend/gpu/kernels/common.cuh"

DEVICE float silu(float x)
{
    return x * sigmoid(x);
}

/* Exact to about 1e-7 of the larger of 1 and the result, as the decay needs. */
DEVICE float softplus(float x)
{
    float small = fast_exp2(-LOG2_E * fabsf(x)), z = small * fast_reciprocal(2 + small), square = z * z,
          series = 1.0f / 13;
#pragma unroll
    for (int n = 11; n > 0; n -= 2)
        series = fmaf(series, square, 1.0f / n);
    return fmaf(2 * z, series, x < 0 ? 0 : x);
}

/* GLU_CAPPED is GLU_SILU of these two. */
DEVICE float capped_gate(float x)
{
    return x > 10 ? 10 : x;
}

DEVICE float capped_up(float x)
{
    return x < -10 ? -10 : capped_gate(x);
}
