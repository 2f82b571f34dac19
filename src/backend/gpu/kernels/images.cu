/* adjust, pooling and given rows. */
#include "backend/gpu/kernels/common.cuh"
#include "backend/gpu/kernels/image_args.h"

/* By Abramowitz and Stegun's 7.1.26, whose error function is within 1.5e-7. */
DEVICE float exact_gelu(float x)
{
    float t = fast_reciprocal(fmaf(0.23164189f, fabsf(x), 1));
    float series =
        fmaf(fmaf(fmaf(fmaf(1.061405429f, t, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
    float tail = series * t * fast_exp2(x * x * (-LOG2_E / 2)) / 2;
    return x * (x < 0 ? tail : 1 - tail);
}

DEVICE float bent(const adjust_args &a, float y)
{
    y = a.gelu ? apply_glu(GLU_GELU, y, 1) : a.exact_gelu ? exact_gelu(y) : y;
    return y < a.least ? a.least : y > a.most ? a.most : y;
}

/* A block for each row. */
DEVICE void adjust(const adjust_args &a)
{
    start_next_then_await(a.stamp);
    int row = (int)blockIdx.x, width = a.norm.width;
    const float *x = row_of(a.in, row);
    float *scratch = (float *)shared_memory(), sum = 0, squares = 0;
    for (int i = thread_index(); a.centred && i < width; i += ROW_THREADS)
        sum += x[i];
    float mean = block_sum(sum, scratch) / (float)width;
    for (int i = thread_index(); a.norm.epsilon != 0 && i < width; i += ROW_THREADS)
        squares = fmaf(x[i] - mean, x[i] - mean, squares);
    float factor = a.norm.epsilon != 0 ? norm_factor(block_sum(squares, scratch + WARP), a.norm) : 1;
    for (int i = thread_index(); i < width; i += ROW_THREADS) {
        float y = fmaf((x[i] - mean) * factor, a.norm.gain ? a.norm.gain[i] : 1, a.bias ? a.bias[i] : 0);
        store(a.out, row, i, bent(a, y) + (a.add.data ? row_of(a.add, row)[i] : 0));
    }
}

DEVICE float4 four_or(const float *data, int column, float absent)
{
    return data ? *(const float4 *)(data + column) : float4{absent, absent, absent, absent};
}

/* The same from registers, where all is aligned to four values. Grid: (row, runs of ADJUST_RUN); a norm has one run. */
DEVICE void adjust_fours(const adjust_args &a)
{
    constexpr int N = ADJUST_RUN / 4 / ROW_THREADS;
    int row = (int)blockIdx.x, columns[N];
    bool mine[N];
    float4 x[N], gains[N], biases[N], addends[N];
#pragma unroll
    for (int n = 0; n < N; n++) {
        int column = (int)blockIdx.y * ADJUST_RUN + 4 * (n * ROW_THREADS + thread_index());
        mine[n] = column < a.norm.width, columns[n] = min(column, a.norm.width - 4);
        gains[n] = four_or(a.norm.gain, columns[n], 1), biases[n] = four_or(a.bias, columns[n], 0);
    }
    start_next_then_await(a.stamp);
    float *scratch = (float *)shared_memory(), sum = 0, squares = 0;
#pragma unroll
    for (int n = 0; n < N; n++) {
        x[n] = *(const float4 *)(row_of(a.in, row) + columns[n]);
        addends[n] = four_or(a.add.data ? row_of(a.add, row) : NULL, columns[n], 0);
        sum += mine[n] ? (x[n].x + x[n].y) + (x[n].z + x[n].w) : 0;
    }
    float mean = a.centred ? block_sum(sum, scratch) / (float)a.norm.width : 0;
#pragma unroll
    for (int n = 0; n < N; n++) {
        x[n] = {x[n].x - mean, x[n].y - mean, x[n].z - mean, x[n].w - mean};
        squares += mine[n] ? dot(x[n], x[n], 0) : 0;
    }
    float factor = a.norm.epsilon != 0 ? norm_factor(block_sum(squares, scratch + WARP), a.norm) : 1;
#pragma unroll
    for (int n = 0; n < N; n++) {
        float4 y = multiply_add(multiply(x[n], gains[n]), factor, biases[n]);
        if (mine[n])
            store_four(a.out, row, columns[n],
                       {bent(a, y.x) + addends[n].x, bent(a, y.y) + addends[n].y, bent(a, y.z) + addends[n].z,
                        bent(a, y.w) + addends[n].w});
    }
}

/* Grid: (row, runs of ROW_THREADS columns of the input). */
DEVICE void pool(const pool_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, column = (int)blockIdx.y * ROW_THREADS + thread_index();
    if (column >= a.width)
        return;
    float sum = 0;
    for (int n = 0, first = a.wanted[row] + 1 - a.count; n < a.count; n++) {
        float x = row_of(a.in, first + n)[column];
        sum += x;
        if (!a.mean)
            store(a.out, row, n * a.width + column, x);
    }
    if (a.mean)
        store(a.out, row, column, sum / (float)a.count);
}

/* Grid: (row, runs of ROW_THREADS columns). */
DEVICE void given(const given_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, column = (int)blockIdx.y * ROW_THREADS + thread_index();
    if (column < a.width && a.rows[row].given)
        store(a.out, row, column, row_of(a.in, row)[column]);
}

DEVICE void reorder(const reorder_args &a)
{
    await_inputs(a.stamp);
    int piece = (int)blockIdx.x * ROW_THREADS + thread_index();
    if (piece < a.pieces)
        ((uint4 *)a.to)[piece] = swap_middles(((const uint4 *)a.from)[piece]);
}

KERNEL(adjust, adjust_args, ROW_THREADS, 2, adjust)
KERNEL(adjust_fours, adjust_args, ROW_THREADS, 4, adjust_fours)
KERNEL(pool, pool_args, ROW_THREADS, 2, pool)
KERNEL(given, given_args, ROW_THREADS, 2, given)
KERNEL(reorder, reorder_args, ROW_THREADS, 2, reorder)
