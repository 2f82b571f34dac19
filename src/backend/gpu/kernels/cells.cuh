/* A paged cache's cells, in each of its types. */
#pragma once

#include "backend/gpu/kernels/unpack.cuh"

/* The PAGE_CELLS cells of one head in the page that holds cell `index`. */
DEVICE uint8_t *cell_run(const attend_args &a, const gpu_cells &side, int sequence, int index, int head)
{
    int page = a.pages[sequence * a.table_length + index / PAGE_CELLS];
    return side.data + ((size_t)page * a.cache_heads + head) * side.run_bytes;
}

/* Q4_0 codes are kept a byte for values i and i + 16 of each 32, as in files. */
DEVICE int code_bytes(const gpu_cells &side)
{
    return side.type == QUANT_Q8_0 ? side.size : side.size / 2;
}

DEVICE uint16_t *scale_of(const gpu_cells &side, uint8_t *run, int cell, int block)
{
    return (uint16_t *)(run + PAGE_CELLS * code_bytes(side)) + cell * (side.size / 32) + block;
}

/* A warp rounds 32 values by the rules of quant/blocks.h. */
template <typename Cells>
OUT_OF_LINE void write_block(Cells side, uint8_t *run, int cell, int block, float value)
{
    int lane = lane_index();
    uint32_t largest = warp_max(as_bits(fabsf(value)));
    float scale = as_float(largest) / 127;
    if (side.type == QUANT_Q4_0) {
        int first = WARP - (int)warp_max(as_bits(fabsf(value)) == largest ? WARP - lane : 0);
        scale = as_float(shuffle_from(as_bits(value), first)) / -8;
    }
    float inverse = 1 / scale;
    value *= fabsf(inverse) < INFINITY ? inverse : 0;
    if (lane == 0)
        *scale_of(side, run, cell, block) = (uint16_t)halves(scale, 0);
    if (side.type == QUANT_Q8_0) {
        run[cell * side.size + block * 32 + lane] = (uint8_t)((int)roundf(value) + 128);
    } else {
        uint32_t code = (uint32_t)min(15, (int)(value + 8.5f)), other = shuffle_xor(code, 16);
        if (lane < 16)
            run[cell * side.size / 2 + block * 16 + lane] = (uint8_t)(code | other << 4);
    }
}

/* A warp writes values 32 * block to 32 * block + 31 of a cell, in any type but F16. */
template <typename Cells>
DEVICE void write_values(const Cells &side, uint8_t *run, int cell, int block, float value)
{
    int i = block * WARP + lane_index(), at = cell * side.size + i;
    uint32_t bits = as_bits(value);
    if (side.type == QUANT_Q8_0 || side.type == QUANT_Q4_0)
        write_block(side, run, cell, block, value);
    else if (i < side.size && side.type == QUANT_F32)
        ((float *)run)[at] = value;
    else if (i < side.size)
        ((uint16_t *)run)[at] = (uint16_t)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Lines of f16 in shared memory are 16 bytes longer than their values, which keeps load_matrices free of conflicts. */
DEVICE int line_pitch(int size)
{
    return size * 2 + 16;
}

/* Some cells of one page, to be brought to shared memory as f16. Those outside [low, high] may hold anything, so they
 * become zeros. */
struct cell_range {
    uint8_t *run;
    int first, count, low, high; /* in the run */
};

/* Q8_0 and Q4_0, 16 values at a time. */
OUT_OF_LINE void fetch_coded_cells(gpu_cells side, cell_range r, int to)
{
    constexpr int BATCH = 4;
    int pieces = side.size / 16, threads = (int)blockDim.x;
    bool eight_bits = side.type == QUANT_Q8_0;
#pragma unroll 1
    for (int start = thread_index(); start < r.count * pieces; start += BATCH * threads) {
        uint4 codes[BATCH];
        uint32_t scales[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            int at = r.first * pieces + min(start + n * threads, r.count * pieces - 1);
            codes[n] = ((const uint4 *)r.run)[eight_bits ? at : at / 2];
            scales[n] = scale_of(side, r.run, 0, 0)[at / 2];
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            int item = start + n * threads, cell = quotient(item, pieces);
            affine to_halves(eight_bits ? 128 : 8,
                             r.first + cell >= r.low && r.first + cell <= r.high ? low_half(scales[n]) : 0);
            uint32_t words[4] = {codes[n].x, codes[n].y, codes[n].z, codes[n].w}, out[8];
#pragma unroll
            for (int w = 0; w < 8; w++) {
                uint32_t four = words[w / 2] >> (eight_bits ? 0 : item % 2 * 4) & (eight_bits ? ~0u : 15 * EACH_BYTE);
                out[w] = to_halves.pair(four, w % 2 * 2, w % 2 * 2 + 1);
            }
            uint4 *line = (uint4 *)(shared_memory() + to) + 2 * item + cell;
            if (cell < r.count)
                line[0] = {out[0], out[1], out[2], out[3]}, line[1] = {out[4], out[5], out[6], out[7]};
        }
    }
}

/* BF16 and F32, four values at a time. */
OUT_OF_LINE void fetch_float_cells(gpu_cells side, cell_range r, int to)
{
    int pieces = side.size / 4;
#pragma unroll 4
    for (int item = thread_index(); item < r.count * pieces; item += (int)blockDim.x) {
        int cell = quotient(item, pieces), at = r.first * pieces + item;
        float4 v;
        if (side.type == QUANT_F32) {
            v = ((const float4 *)r.run)[at];
        } else {
            uint2 w = ((const uint2 *)r.run)[at];
            v = {as_float(w.x << 16), as_float(w.x & 0xffff0000), as_float(w.y << 16), as_float(w.y & 0xffff0000)};
        }
        bool real = r.first + cell >= r.low && r.first + cell <= r.high;
        ((uint2 *)(shared_memory() + to))[item + 2 * cell] =
            real ? uint2{activation_halves(v.x, v.y), activation_halves(v.z, v.w)} : uint2{0, 0};
    }
}

/* By the whole block, to offset `to` of shared memory. The cells are there after copies_wait and a barrier.
 * SIZE is that of a cell, or 0 if it is not known at compile time. */
template <int SIZE>
DEVICE void fetch_cells(const gpu_cells &side, const cell_range &r, int to)
{
    if (side.type == QUANT_F16) {
        unsigned pieces = (SIZE ? SIZE : side.size) / 8, all = r.count * pieces;
        unsigned low = max(r.low - r.first, 0) * pieces, reach = min(r.high + 1 - r.first, r.count) * pieces - low;
        const uint4 *from = (const uint4 *)r.run + r.first * pieces;
#if HAS_MMA
#pragma unroll 1
        for (unsigned item = threadIdx.x; item < all; item += blockDim.x)
            copy_async(shared_memory() + to + (item + (SIZE ? item / pieces : quotient(item, pieces))) * 16,
                       from + item, item - low < reach);
#else
        copy_each<4>(thread_index(), (int)all, (int)blockDim.x, [&](unsigned item) {
            unsigned cell = SIZE ? item / pieces : quotient(item, pieces);
            return piece_copy{shared_memory() + to + (item + cell) * 16, from + item, item - low < reach};
        });
#endif
    } else if (side.type == QUANT_Q8_0 || side.type == QUANT_Q4_0) {
        fetch_coded_cells(side, r, to);
    } else {
        fetch_float_cells(side, r, to);
    }
    copies_commit();
}
