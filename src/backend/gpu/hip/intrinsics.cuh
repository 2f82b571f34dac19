/* All that the kernels need from an AMD chip. cuda/intrinsics.cuh says what each function does.
 *
 * A warp is always 32 lanes. A wave of 64 is two warps, which may go different ways, so no lane reads the other half.
 * Every index is worked out in this file, which the emulator runs as it is, over a model of amdgcn.cuh. */
#pragma once

#include <amdgcn.cuh>

#include "backend/gpu/kernels/plain.cuh"

/* ---- Lanes. A row is 16 of them ---- */

enum { DPP_ROW_SHARE = 0x150, DPP_ROW_XOR = 0x160 };

/* Each lane reads lane ((own & keep) | set) ^ flip of its warp. */
constexpr int swizzle(int keep, int set, int flip)
{
    return keep | set << 5 | flip << 10;
}

DEVICE uint32_t shuffle_from(uint32_t value, int lane)
{
    if (GENERATION >= 10 && __builtin_constant_p(lane))
        return v_readlane(value, lane & 31);
    return ds_bpermute((int)((GENERATION >= 10 ? 0 : threadIdx.x & 32) | (lane & 31)) * 4, value);
}

template <int MASK>
DEVICE uint32_t shuffle_xor(uint32_t value)
{
    if constexpr (MASK < 4) /* two bits for each lane of a quad */
        return v_mov_dpp<0xe4 ^ MASK * 0x55>(value);
    else if (GENERATION < 10)
        return ds_swizzle<swizzle(31, 0, MASK)>(value);
    else if constexpr (MASK < 16)
        return v_mov_dpp<DPP_ROW_XOR + MASK>(value);
    else
        return v_permlanex16(value, 0x76543210, 0xfedcba98);
}

DEVICE uint32_t shuffle_xor(uint32_t value, int mask)
{
    return mask == 1    ? shuffle_xor<1>(value)
           : mask == 2  ? shuffle_xor<2>(value)
           : mask == 4  ? shuffle_xor<4>(value)
           : mask == 8  ? shuffle_xor<8>(value)
           : mask == 16 ? shuffle_xor<16>(value)
                        : shuffle_from(value, (int)threadIdx.x ^ mask);
}

/* From lane LANE of the caller's own row. */
template <int LANE>
DEVICE uint32_t shuffle_in_row(uint32_t value)
{
    return GENERATION < 10 ? ds_swizzle<swizzle(16, LANE, 0)>(value) : v_mov_dpp<DPP_ROW_SHARE + LANE>(value);
}

DEVICE uint32_t warp_max(uint32_t value)
{
    value = max(value, shuffle_xor<16>(value));
    value = max(value, shuffle_xor<8>(value));
    value = max(value, shuffle_xor<4>(value));
    value = max(value, shuffle_xor<2>(value));
    return max(value, shuffle_xor<1>(value));
}

/* ---- Copies to shared memory ---- */

struct piece_copy {
    void *to;
    const void *from; /* is read even if it is not `real` */
    bool real;
};

/* As a loop of copy_async over describe(first), describe(first + step)..., but with BATCH loads under way at once. */
template <int BATCH, typename Describe>
DEVICE void copy_each(int first, int end, int step, Describe describe)
{
#pragma unroll 1
    for (; first < end; first += BATCH * step) {
        piece_copy copies[BATCH];
        uint4 held[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            copies[n] = describe(first + n * step < end ? first + n * step : first);
            held[n] = load_piece(copies[n].from);
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++) { /* past the end it stores the first again, which spares a branch */
            uint32_t kept = copies[n].real ? ~0u : 0;
            *(uint4 *)copies[n].to = {held[n].x & kept, held[n].y & kept, held[n].z & kept, held[n].w & kept};
        }
    }
}

/* ---- Bytes and numbers ---- */

/* Here each nibble of the selector is below 8. */
DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t pairs = (selector & 0xff) | (selector & 0xff00) << 8;
    return v_perm(b, a, (pairs | pairs << 4) & 0x0f0f0f0f);
}

/* Each byte of `indices` is below 16, and picks a byte of the table. */
DEVICE uint32_t look_up_bytes(uint4 table, uint32_t indices)
{
    uint32_t within = indices & 0x07070707, side = (indices >> 1 & 0x04040404) | 0x03020100;
    return v_perm(v_perm(table.w, table.z, within), v_perm(table.y, table.x, within), side);
}

DEVICE void fast_sincos(float angle, float *sine, float *cosine)
{
    float turns = angle * 0.15915494309f;
    *sine = v_sin(turns), *cosine = v_cos(turns);
}

/* Its error is near 1e-7, also where x is small. */
DEVICE float fast_tanh(float x)
{
    return 1 - 2 * fast_reciprocal(fast_exp2(x * 2.8853900818f) + 1);
}

/* `sum` plus the products of two pairs of halves. */
DEVICE float dot_halves(uint32_t a, uint32_t b, float sum)
{
    return HAS_DOT ? v_dot2(a, b, sum) : fmaf(high_half(a), high_half(b), fmaf(low_half(a), low_half(b), sum));
}

DEVICE float dot_halves(const uint32_t *a, uint4 b, float sum)
{
    return dot_halves(a[3], b.w, dot_halves(a[2], b.z, dot_halves(a[1], b.y, dot_halves(a[0], b.x, sum))));
}

/* ---- Tiles of 16 by 16. Lane (h, r) is lane 16h + r ---- */

/* 16 vectors of 16 halves: lane (h, r) has the first or the second eight of vector r. RDNA3 wants both in each. */
struct tile_operand {
    uint32_t words[8];

    MEMBER tile_operand(uint4 first, uint4 second)
        : words{first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w}
    {
    }

    static MEMBER tile_operand from_lanes(uint4 own)
    {
        if (GENERATION != 11)
            return {own, {}};
        uint4 other = {shuffle_xor<16>(own.x), shuffle_xor<16>(own.y), shuffle_xor<16>(own.z), shuffle_xor<16>(own.w)};
        auto pick = [](uint4 a, uint4 b) {
            bool second = threadIdx.x & 16;
            return uint4{second ? b.x : a.x, second ? b.y : a.y, second ? b.z : a.z, second ? b.w : a.w};
        };
        return {pick(own, other), pick(other, own)};
    }

    /* `first` has the first eight of vector r, and the second eight lie `gap` bytes further. */
    static MEMBER tile_operand load(const uint8_t *first, int gap = 16)
    {
        if (GENERATION != 11)
            return {*(const uint4 *)(first + (threadIdx.x & 16 ? gap : 0)), {}};
        return {*(const uint4 *)first, *(const uint4 *)(first + gap)};
    }
};

/* A lane's nth sum is that of this line and of column r. */
DEVICE int tile_line(int n)
{
    int h = (int)(threadIdx.x / 16 % 2);
    return GENERATION == 11 ? 2 * n + h : 8 * h + n;
}

/* Without WMMA. Each row of lanes multiplies its half of every line, and hands on the sums that the other keeps. */
template <int N = 0>
DEVICE void multiply_by_dots(float (&c)[8], const tile_operand &lines, const tile_operand &columns)
{
    bool second = threadIdx.x & 16;
    float low = second ? 0 : c[N], high = second ? c[N] : 0;
#pragma unroll
    for (int w = 0; w < 4; w++) {
        low = dot_halves(shuffle_in_row<N>(lines.words[w]), columns.words[w], low);
        high = dot_halves(shuffle_in_row<N + 8>(lines.words[w]), columns.words[w], high);
    }
    c[N] = (second ? high : low) + as_float(shuffle_xor<16>(as_bits(second ? low : high)));
    if constexpr (N < 7)
        multiply_by_dots<N + 1>(c, lines, columns);
}

/* Adds the product of each line with each column. */
DEVICE void multiply_tiles(float (&c)[8], const tile_operand &lines, const tile_operand &columns)
{
    if (GENERATION >= 11)
        v_wmma(c, lines.words, columns.words);
    else
        multiply_by_dots(c, lines, columns);
}
