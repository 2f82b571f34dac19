/* What most kernels share: their place in the grid, sums over lanes, activations, and writing a result.
 * Kernels are compiled without contraction, so a formula gives the same bits wherever it is inlined. */
#pragma once

#include "backend/gpu/kernels/args.h"
#include "intrinsics.cuh"
#include "plan/glu.h"

#include <math.h>

constexpr float LOG2_E = 1.4426950408889634f;

DEVICE int thread_index()
{
    return (int)threadIdx.x;
}

DEVICE int lane_index()
{
    return (int)(threadIdx.x % WARP);
}

DEVICE int warp_index()
{
    return (int)(threadIdx.x / WARP);
}

/* Tells the compiler that all lanes agree, which makes branches on the value cheaper. The whole warp calls this. */
DEVICE int uniform(int value)
{
    return (int)shuffle_from((uint32_t)value, 0);
}

/* Before this call a kernel may read what is constant, the batch, and what kernels before the previous one wrote;
 * it may write only what no neighbouring kernel touches. The next kernel starts only now, which keeps that true. */
DEVICE void await_inputs(uint64_t *stamp)
{
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (stamp && threadIdx.x + blockIdx.x + blockIdx.y + blockIdx.z == 0)
        *stamp = clock_ns();
}

/* For a kernel too short to hide the next one's start, if that one never reads results before it has waited. */
DEVICE void start_next_then_await(uint64_t *stamp)
{
    let_next_kernel_start();
    await_inputs(stamp);
}

/* The block brings `bytes` into the L2 cache. Small weights are evicted from one token to the next. */
DEVICE void prefetch_range(const void *data, int bytes)
{
    if (data)
#pragma unroll 1
        for (int at = thread_index() * 128; at < bytes; at += (int)blockDim.x * 128)
            prefetch((const char *)data + at);
}

DEVICE float shuffle_xor(float value, int mask)
{
    return as_float(shuffle_xor(as_bits(value), mask));
}

/* Over each run of LANES lanes. */
template <int LANES = WARP>
DEVICE float lanes_sum(float value)
{
#pragma unroll
    for (int mask = LANES / 2; mask; mask /= 2)
        value += shuffle_xor(value, mask);
    return value;
}

template <int LANES = WARP>
DEVICE float lanes_max(float value)
{
#pragma unroll
    for (int mask = LANES / 2; mask; mask /= 2)
        value = fmaxf(value, shuffle_xor(value, mask));
    return value;
}

/* Over a block of ROW_THREADS threads. `scratch` has a float for each warp, and is not reused without a barrier. */
DEVICE float block_sum(float value, float *scratch)
{
    value = lanes_sum(value);
    if (lane_index() == 0)
        scratch[warp_index()] = value;
    sync_block();
    float total = 0;
#pragma unroll
    for (int w = 0; w < ROW_THREADS / WARP; w++)
        total += scratch[w];
    return total;
}

/* An integer that sorts as the float does. NaN is largest, and no float gives 0. */
DEVICE uint32_t sortable(float value)
{
    uint32_t bits = as_bits(value + 0.0f); /* -0 equals 0 */
    return value != value ? ~0u : bits >> 31 ? ~bits : bits | 0x80000000u;
}

DEVICE float norm_factor(float squares, const gpu_norm &n)
{
    return fast_rsqrt(fmaf(squares, fast_reciprocal((float)n.width), n.epsilon));
}

DEVICE float sigmoid(float x)
{
    return fast_reciprocal(1 + fast_exp2(-LOG2_E * x));
}

DEVICE float apply_glu(int kind, float gate, float up)
{
    if (kind == GLU_SILU)
        return gate * sigmoid(gate) * up;
    if (kind == GLU_GELU) /* (1 + tanh(z)) / 2 is sigmoid(2z) */
        return gate * sigmoid(1.5957691216f * fmaf(0.044715f * gate, gate * gate, gate)) * up;
    gate = gate > 7 ? 7 : gate;
    up = up > 7 ? 7 : up < -7 ? -7 : up;
    return gate * sigmoid(1.702f * gate) * (up + 1);
}

DEVICE const float *row_of(const gpu_floats &v, int row)
{
    return v.data + (size_t)row * v.pitch;
}

/* In f16 values, of the four that start at `column`. */
DEVICE size_t four_halves_at(const gpu_target &out, unsigned row, unsigned column)
{
    return out.format == FORMAT_PACKED ? packed_piece(out.pitch, row, column) * 8 + column % 8
                                       : (size_t)row * out.pitch + column;
}

DEVICE void *place_in(const gpu_target &out, unsigned row, unsigned column)
{
    if (out.format == FORMAT_FLOAT)
        return (float *)out.data + ((size_t)row * out.pitch + column);
    return (uint16_t *)out.data + (four_halves_at(out, row, column & ~3u) + column % 2 * 2 + column / 2 % 2);
}

DEVICE void store_at(void *place, gpu_format format, float value)
{
    if (format == FORMAT_FLOAT)
        *(float *)place = value;
    else
        *(uint16_t *)place = (uint16_t)activation_halves(value, 0);
}

DEVICE void store(const gpu_target &out, unsigned row, unsigned column, float value)
{
    store_at(place_in(out, row, column), out.format, value);
}

/* `column` is a multiple of four. */
DEVICE void store_four(const gpu_target &out, unsigned row, unsigned column, float4 v)
{
    if (out.format == FORMAT_FLOAT)
        *(float4 *)((float *)out.data + (size_t)row * out.pitch + column) = v;
    else
        *(uint2 *)((uint16_t *)out.data + four_halves_at(out, row, column)) = {activation_halves(v.x, v.z),
                                                                               activation_halves(v.y, v.w)};
}

/* Eight f16, between their plain order and that of FORMAT_HALF. */
DEVICE uint4 swap_middles(uint4 v)
{
    return {permute(v.x, v.y, 0x5410), permute(v.x, v.y, 0x7632), permute(v.z, v.w, 0x5410), permute(v.z, v.w, 0x7632)};
}

DEVICE float4 multiply(float4 a, float4 b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

DEVICE float4 multiply(float4 a, float b)
{
    return {a.x * b, a.y * b, a.z * b, a.w * b};
}

DEVICE float4 multiply_add(float4 a, float b, float4 c)
{
    return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)};
}

DEVICE float dot(float4 a, float4 b, float sum)
{
    return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
}

/* n / divisor in a few instructions, for n below a million. */
DEVICE int quotient(int n, int divisor)
{
    return (int)(((float)n + 0.5f) * fast_reciprocal((float)divisor));
}

DEVICE const uint8_t *matrix_address(const gpu_matrix &w, int matrix)
{
    return w.table ? w.table[matrix] : w.data + (size_t)matrix * w.outputs * w.line_bytes;
}

DEVICE float scale_and_bias(const gpu_matrix &w, int matrix, int output, float sum)
{
    if (w.scale)
        sum *= w.scale[matrix];
    return w.bias ? sum + w.bias[matrix * w.outputs + output] : sum;
}

OUT_OF_LINE float soft_capped(float y, float cap)
{
    return cap * fast_tanh(y / cap);
}

DEVICE float addend_of(const gpu_finish &f, int row, int column)
{
    return f.add.data ? row_of(f.add, row)[column] : 0;
}

/* Everything of a gpu_finish but a GLU whose other factor comes from a matrix. */
DEVICE float finish_value(const gpu_finish &f, int row, int column, float y, float addend)
{
    if (f.up.data)
        y = apply_glu(f.glu, y, row_of(f.up, row)[column]);
    y *= f.scale;
    return (f.soft_cap != 0 ? soft_capped(y, f.soft_cap) : y) + addend;
}
