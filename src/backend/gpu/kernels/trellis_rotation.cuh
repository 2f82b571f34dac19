/* What comes before and after the codes of an EXL3 product, the same in every kernel that does it.
 * A warp holds the 128 values that are rotated together, four in each lane. */
#pragma once

#include "backend/gpu/kernels/choose.cuh"
#include "backend/gpu/kernels/trellis_args.h"

constexpr float ROTATION_FACTOR = 0.08838834764831845f; /* 1 / sqrt(128) */

struct trellis_item {
    int row, matrix, place;
};

/* The whole warp calls this. */
DEVICE trellis_item item_of(const trellis_args &a, const trellis_part &part, int number)
{
    if (!part.routed)
        return {number, 0, number};
    int row = number / a.routing.used, choice = number - row * a.routing.used;
    int expert = (int)shuffle_from((uint32_t)rank_experts<false>(a.routing, row, choice + 1).expert, choice);
    return {row, expert, a.place ? a.place[number] : number};
}

/* Without its factor. */
DEVICE float4 rotate(float4 v)
{
    float4 pairs = {v.x + v.y, v.x - v.y, v.z + v.w, v.z - v.w};
    v = {pairs.x + pairs.z, pairs.y + pairs.w, pairs.x - pairs.z, pairs.y - pairs.w};
#pragma unroll
    for (int mask = 1; mask < WARP; mask *= 2) {
        float4 other = {shuffle_xor(v.x, mask), shuffle_xor(v.y, mask), shuffle_xor(v.z, mask), shuffle_xor(v.w, mask)};
        v = multiply_add(v, lane_index() & mask ? -1.0f : 1.0f, other);
    }
    return v;
}

DEVICE float4 widened(uint2 four)
{
    return {low_half(four.x), high_half(four.x), low_half(four.y), high_half(four.y)};
}

DEVICE float4 add(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/* Four floats from any address, with zeros from the `count`th. */
DEVICE float4 load_some(const float *at, int count)
{
    return {count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, count > 3 ? at[3] : 0};
}

DEVICE float4 apply_glu(int kind, float4 gate, float4 up)
{
    return {apply_glu(kind, gate.x, up.x), apply_glu(kind, gate.y, up.y), apply_glu(kind, gate.z, up.z),
            apply_glu(kind, gate.w, up.w)};
}

/* The lane's first of a band's outputs, or of a run's inputs. */
DEVICE int lane_column(int number)
{
    return number * TRELLIS_BLOCK + 4 * lane_index();
}

DEVICE const uint2 *out_scales_of(const trellis_part &part, int matrix, int band)
{
    return (const uint2 *)(part.out_scales + lane_column(matrix * part.bands + band));
}

DEVICE const uint2 *in_scales_of(const trellis_part &part, int matrix, int run)
{
    return (const uint2 *)(part.in_scales + lane_column(matrix * part.runs + run));
}

/* A band of an item's product, with its bias. */
DEVICE float4 band_results(const trellis_part &part, const trellis_item &item, int band)
{
    constexpr int AT_ONCE = 8;
    int column = lane_column(band);
    const float *at = part.sums + (size_t)item.place * part.pitch + column;
    if (!part.out_scales)
        return load_some(at, part.w.outputs - column);
    uint2 scales = *out_scales_of(part, item.matrix, band);
    size_t step = (size_t)part.items * part.pitch;
    float4 sum = *(const float4 *)at;
#pragma unroll 1
    for (int split = 1; split < part.splits; split += AT_ONCE) {
        float4 more[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            more[n] = split + n < part.splits ? *(const float4 *)(at + (split + n) * step) : float4{};
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            sum = add(sum, more[n]);
    }
    float4 y = multiply(rotate(sum), multiply(widened(scales), ROTATION_FACTOR));
    if (!part.w.bias)
        return y;
    return add(y, load_some(part.w.bias + item.matrix * part.w.outputs + column, part.w.outputs - column));
}

/* The largest of a run's values sets their unit. After a rotation they are of one size, so this is finer than f16. */
template <bool SPREAD>
DEVICE void store_digits(uint8_t *run, float4 x)
{
    constexpr float MOST = 127 * 256, TINY = 1e-30f, MIDDLE = 510;
    constexpr float ROUNDER = 12582912 + 128; /* leaves the nearest integer, plus 128, in the low bits */
    uint32_t own = max(max(as_bits(fabsf(x.x)), as_bits(fabsf(x.y))), max(as_bits(fabsf(x.z)), as_bits(fabsf(x.w))));
    float largest = as_float(warp_max(max(own, as_bits(TINY)))); /* or NaN, which reaches the results */
    float4 v = multiply_add(x, MOST * fast_reciprocal(largest), {ROUNDER, ROUNDER, ROUNDER, ROUNDER});
    uint32_t first = permute(as_bits(v.x), as_bits(v.y), 0x5140), second = permute(as_bits(v.z), as_bits(v.w), 0x5140);
    uint32_t digits[2] = {permute(first, second, 0x7632), permute(first, second, 0x5410) ^ 0x80808080};
    int half = lane_index() / 16, within = lane_index() % 16;
#pragma unroll
    for (int n = 0; n < 2; n++) {
        if (SPREAD)
            ((uint4 *)run)[(half * 4 + within % 4) * 8 + n * 4 + within / 4] = {
                permute(digits[n], 0, 0), permute(digits[n], 0, 0x1111), permute(digits[n], 0, 0x2222),
                permute(digits[n], 0, 0x3333)};
        else
            ((uint32_t *)run)[(half * 2 + n) * 16 + within] = digits[n];
    }
    float total = lanes_sum((v.x - ROUNDER) + (v.y - ROUNDER) + (v.z - ROUNDER) + (v.w - ROUNDER));
    if (lane_index() == 0)
        *(run_tail *)(run + (SPREAD ? +SPREAD_DIGITS_BYTES : +TRELLIS_RUN_BYTES)) = {
            largest * (TRELLIS_MUL1_STEP / MOST), total == total ? (int)total * -(int)MIDDLE : 0,
            total * (TRELLIS_MUL1_LEAST / TRELLIS_MUL1_STEP + MIDDLE), 0};
}

/* Runs [first, end) of an item's input, for a block of ROW_THREADS. */
struct input_rotator {
    static constexpr int WARPS = ROW_THREADS / WARP;
    const trellis_args &a;
    const trellis_part &part;
    trellis_item item;
    int first, end;
    bool from_glu;

    /* What is constant, for a block that has yet to wait. */
    MEMBER void prefetch_factors() const
    {
#pragma unroll 1
        for (int run = first + warp_index(); run < end; run += WARPS) {
            prefetch(in_scales_of(part, item.matrix, run));
            if (from_glu) {
                prefetch(out_scales_of(a.parts[part.gate], item.matrix, run));
                prefetch(out_scales_of(a.parts[part.gate + 1], item.matrix, run));
            } else if (a.norm.gain && lane_column(run) < part.w.inputs) {
                prefetch(a.norm.gain + lane_column(run));
            }
        }
    }

    MEMBER float factor_of_norm(float *scratch) const
    {
        if (from_glu || a.norm.epsilon == 0)
            return 1;
        const float4 *x = (const float4 *)row_of(a.in, item.row);
        float squares = 0;
#pragma unroll 1
        for (int at = thread_index(); at < a.norm.width / 4; at += 4 * ROW_THREADS) {
            float4 v[4];
#pragma unroll
            for (int n = 0; n < 4; n++)
                v[n] = at + n * ROW_THREADS < a.norm.width / 4 ? x[at + n * ROW_THREADS] : float4{};
#pragma unroll
            for (int n = 0; n < 4; n++)
                squares += dot(v[n], v[n], 0);
        }
        return norm_factor(block_sum(squares, scratch), a.norm);
    }

    struct operands {
        float4 x, gain;
        uint2 scales;
    };

    MEMBER operands load(int run) const
    {
        operands o = {{}, {1, 1, 1, 1}, {}};
        int column = lane_column(run);
        if (run >= end || column >= part.w.inputs)
            return o;
        o.scales = *in_scales_of(part, item.matrix, run);
        if (!from_glu) {
            o.x = *(const float4 *)(row_of(a.in, item.row) + column);
            if (a.norm.gain)
                o.gain = *(const float4 *)(a.norm.gain + column);
        }
        return o;
    }

    /* `to` is the place of run `first`. A run's operands are asked for a turn early. */
    template <bool SPREAD>
    MEMBER void run(uint8_t *to, float *scratch) const
    {
        int run = first + uniform(warp_index());
        operands next = load(run);
        float factor = factor_of_norm(scratch) * ROTATION_FACTOR;
#pragma unroll 1
        for (; run < end; run += WARPS) {
            float4 x = multiply(next.x, next.gain), scales = widened(next.scales);
            if (from_glu) {
                float4 gate = band_results(a.parts[part.gate], item, run);
                x = apply_glu(a.glu, gate, band_results(a.parts[part.gate + 1], item, run));
            }
            next = load(run + WARPS);
            x = multiply(rotate(multiply(x, scales)), factor);
            uint8_t *place = to + (run - first) * trellis_run_bytes(part.as_digits, SPREAD);
            if (part.as_digits)
                store_digits<SPREAD>(place, x);
            else
                ((uint2 *)place)[lane_index()] = {activation_halves(x.x, x.y), activation_halves(x.z, x.w)};
        }
    }
};
