/* A row's norm and its rounding to f16, the same whether a kernel of its own does it or each block of a product. */
#pragma once

#include "backend/gpu/kernels/common.cuh"

struct eight_floats {
    float4 low, high;
};

DEVICE eight_floats load_eight(const float *at)
{
    return {((const float4 *)at)[0], ((const float4 *)at)[1]};
}

/* For a block's first ROW_THREADS threads, and a width that is a multiple of 8. The start of the gain is loaded at
 * once, before the row is ready, and most rows are then read only once. */
struct row_preparer {
    static constexpr int KEPT = 2, STEP = 8 * ROW_THREADS;
    const gpu_norm &n;
    eight_floats gains[KEPT];

    MEMBER explicit row_preparer(const gpu_norm &how) : n(how)
    {
#pragma unroll
        for (int k = 0; k < KEPT; k++)
            gains[k] = gain_at(min(8 * thread_index() + k * STEP, n.width - 8));
    }

    MEMBER eight_floats gain_at(int column) const
    {
        return n.gain ? load_eight(n.gain + column) : eight_floats{{1, 1, 1, 1}, {1, 1, 1, 1}};
    }

    static MEMBER uint4 piece_of(eight_floats x, eight_floats gain, float factor)
    {
        float4 low = multiply(multiply(x.low, gain.low), factor), high = multiply(multiply(x.high, gain.high), factor);
        return {activation_halves(low.x, low.z), activation_halves(low.y, low.w), activation_halves(high.x, high.z),
                activation_halves(high.y, high.w)};
    }

    /* Calls put(column, eight halves). */
    template <typename Put>
    MEMBER void run(const float *x, float *scratch, Put put) const
    {
        int first = 8 * thread_index();
        eight_floats kept[KEPT];
        float squares = 0, factor = 1;
#pragma unroll
        for (int k = 0; k < KEPT; k++)
            kept[k] = load_eight(x + min(first + k * STEP, n.width - 8));
        if (n.epsilon != 0) {
#pragma unroll
            for (int k = 0; k < KEPT; k++)
                squares += first + k * STEP < n.width
                               ? dot(kept[k].low, kept[k].low, 0) + dot(kept[k].high, kept[k].high, 0)
                               : 0;
#pragma unroll 1
            for (int column = first + KEPT * STEP; column < n.width; column += STEP) {
                eight_floats v = load_eight(x + column);
                squares = dot(v.low, v.low, dot(v.high, v.high, squares));
            }
            factor = norm_factor(block_sum(squares, scratch), n);
        }
#pragma unroll
        for (int k = 0; k < KEPT; k++)
            if (first + k * STEP < n.width)
                put(first + k * STEP, piece_of(kept[k], gains[k], factor));
#pragma unroll 1
        for (int column = first + KEPT * STEP; column < n.width; column += STEP)
            put(column, piece_of(load_eight(x + column), gain_at(column), factor));
    }
};
