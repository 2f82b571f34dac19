/* Brings cells from anywhere in a cache to shared memory. A *place* is page * PAGE_CELLS + the cell in that page. */
#pragma once

#include "backend/gpu/kernels/cells.cuh"
#include "backend/gpu/kernels/sparse_args.h"

constexpr int NO_PLACE = -1;

DEVICE int place_of_token(const int32_t *table, int index)
{
    return table[index / PAGE_CELLS] * PAGE_CELLS + index % PAGE_CELLS;
}

DEVICE int place_of_block(const gpu_blocks &b, int table_at, int block)
{
    int last = (block + 1) * b.stride - 1;
    return b.pages[table_at + last / PAGE_CELLS] * PAGE_CELLS + last % PAGE_CELLS * b.page_cells / PAGE_CELLS;
}

/* One head of one side of any paged cache. `data` is that head's run in page 0. */
struct head_cells : gpu_cells {
    int page_cells, page_bytes;

    MEMBER head_cells(const gpu_cells &side, int cells, int heads, int head)
        : gpu_cells(side), page_cells(cells), page_bytes(heads * side.run_bytes)
    {
        data += head * side.run_bytes;
    }

    MEMBER explicit head_cells(const gpu_blocks &b) : head_cells(b.side, b.page_cells, 1, 0)
    {
    }

    MEMBER uint8_t *run_of(int place) const
    {
        return data + (size_t)((unsigned)place / PAGE_CELLS) * page_bytes;
    }
};

DEVICE uint16_t *scale_of(const head_cells &side, uint8_t *run, int cell, int block)
{
    return (uint16_t *)(run + side.page_cells * code_bytes(side)) + cell * (side.size / 32) + block;
}

/* By the whole block: `count` lines of `size` f16 to offset `to` of shared memory. Those whose source is NULL become
 * zeros; `anywhere` is some valid address. They are there after copies_commit, copies_wait and a barrier. */
template <typename Source>
DEVICE void gather_lines(int count, int size, int to, const void *anywhere, Source source_of)
{
    int pieces = size / 8;
#if HAS_MMA
#pragma unroll 1
    for (int item = thread_index(); item < count * pieces; item += (int)blockDim.x) {
        int line = quotient(item, pieces);
        const uint4 *from = (const uint4 *)source_of(line);
        copy_async(shared_memory() + to + (item + line) * 16, from ? from + (item - line * pieces) : anywhere, from);
    }
#else
    copy_each<4>(thread_index(), count * pieces, (int)blockDim.x, [&](int item) {
        int line = quotient(item, pieces);
        const uint4 *from = (const uint4 *)source_of(line);
        return piece_copy{shared_memory() + to + (item + line) * 16,
                          from ? from + (item - line * pieces) : (const uint4 *)anywhere, from != NULL};
    });
#endif
}

/* Piece `item` of the listed cells, counted in pieces of eight values. Without a place it stands for page 0's first. */
struct listed_piece {
    int line, at; /* `at` counts in the run */
    uint8_t *run;
    bool real;

    MEMBER listed_piece(const head_cells &side, int places_at, int item)
    {
        int pieces = side.size / 8, place = ((const int *)(shared_memory() + places_at))[line = quotient(item, pieces)];
        real = place != NO_PLACE;
        run = side.run_of(real ? place : 0);
        at = real ? (place % PAGE_CELLS - line) * pieces + item : 0;
    }
};

/* Q8_0 and Q4_0. */
DEVICE void gather_coded_cells(const head_cells &side, int places_at, int count, int to)
{
    constexpr int BATCH = 4;
    int all = count * side.size / 8, threads = (int)blockDim.x;
    bool eight_bits = side.type == QUANT_Q8_0;
#pragma unroll 1
    for (int start = thread_index(); start < all; start += BATCH * threads) {
        uint2 codes[BATCH];
        uint32_t scales[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            listed_piece p(side, places_at, min(start + n * threads, all - 1));
            codes[n] = ((const uint2 *)p.run)[eight_bits ? p.at : p.at / 4 * 2 + p.at % 2];
            scales[n] = p.real ? scale_of(side, p.run, 0, 0)[p.at / 4] : 0;
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            int item = start + n * threads, shift = eight_bits ? 0 : (item & 2) * 2;
            uint32_t mask = eight_bits ? ~0u : 15 * EACH_BYTE;
            uint32_t low = codes[n].x >> shift & mask, high = codes[n].y >> shift & mask;
            affine to_halves(eight_bits ? 128 : 8, low_half(scales[n]));
            if (item < all)
                ((uint4 *)(shared_memory() + to))[item + quotient(item, side.size / 8)] = {
                    to_halves.pair(low, 0, 1), to_halves.pair(low, 2, 3), to_halves.pair(high, 0, 1),
                    to_halves.pair(high, 2, 3)};
        }
    }
}

/* BF16 and F32. */
DEVICE void gather_float_cells(const head_cells &side, int places_at, int count, int to)
{
    bool wide = side.type == QUANT_F32;
    auto pair = [](uint32_t low, uint32_t high) { return activation_halves(as_float(low), as_float(high)); };
    auto twins = [&](uint32_t w) { return pair(w << 16, w & 0xffff0000); };
#pragma unroll 1
    for (int item = thread_index(); item < count * side.size / 8; item += (int)blockDim.x) {
        listed_piece p(side, places_at, item);
        const uint4 *from = (const uint4 *)p.run + (wide ? 2 * p.at : p.at);
        uint4 a = from[0], b = from[wide];
        ((uint4 *)(shared_memory() + to))[item + p.line] =
            !p.real ? uint4{}
            : wide  ? uint4{pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)}
                    : uint4{twins(a.x), twins(a.y), twins(a.z), twins(a.w)};
    }
}

/* As gather_lines, for the cells whose places are listed at offset `places_at` of shared memory. It commits. */
DEVICE void gather_cells(const head_cells &side, int places_at, int count, int to)
{
    if (side.type == QUANT_F16)
        gather_lines(count, side.size, to, side.data, [&](int line) {
            int place = ((const int *)(shared_memory() + places_at))[line];
            return place == NO_PLACE ? NULL : side.run_of(place) + (unsigned)place % PAGE_CELLS * side.size * 2;
        });
    else if (side.type == QUANT_Q8_0 || side.type == QUANT_Q4_0)
        gather_coded_cells(side, places_at, count, to);
    else
        gather_float_cells(side, places_at, count, to);
    copies_commit();
}
