/* A small product of floats whose sums stay in registers, for attention, ratings and the delta rule. */
#pragma once

#include "backend/cpu/kernels/simd.h"

enum { MOST_TILE_ROWS = 6, MOST_TILE_VECTORS = 4 };

INLINE void ask_for(extent s)
{
    for (size_t i = 0; i < s.bytes; i += ALIGNMENT)
        prefetch_far(s.at, i);
}

INLINE extent part_of(extent s, int part, int parts)
{
    size_t bytes = DIVIDE_UP(s.bytes, (size_t)parts), skipped = MIN(s.bytes, (size_t)part * bytes);
    return s.bytes ? (extent){s.at + skipped, MIN(bytes, s.bytes - skipped)} : s;
}

/* sums[r][c] = keep[c] * sums[r][c] + the sum over k < depth of factors[r][k] * panel[k][c] */
typedef struct tile {
    const float *factors;
    size_t row_step, depth_step; /* of the factors */
    const float *panel;
    float *sums;
    size_t stride; /* from one line of the panel or the sums to the next */
    int depth;
    const float *keep;     /* NULL if the sums hold nothing yet */
    extent later;          /* asked for bit by bit, between tiles */
    const float *row_keep; /* without `keep`: NULL, or the same for each row */
} tile;

/* For `rows` rows from `first`, and `vectors` vectors of columns. Both counts are constants. */
INLINE void multiply_tile(tile t, int first, int rows, int vectors)
{
    vfloat sums[MOST_TILE_ROWS][MOST_TILE_VECTORS] = {0};
    const float *factors = t.factors + (size_t)first * t.row_step;
    float *out = t.sums + (size_t)first * t.stride;
    if (t.keep)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = load(out + (size_t)r * t.stride + v * LANES) * load(t.keep + v * LANES);
    else if (t.row_keep)
        UNROLLED_FOR (int r = 0; r < rows; r++)
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = load(out + (size_t)r * t.stride + v * LANES) * t.row_keep[first + r];
    for (int k = 0; k < t.depth; k++, factors += t.depth_step, t.panel += t.stride) {
        vfloat columns[MOST_TILE_VECTORS];
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            columns[v] = load(t.panel + v * LANES);
        UNROLLED_FOR (int r = 0; r < rows; r++) {
            vfloat factor = splat(factors[(size_t)r * t.row_step]);
            UNROLLED_FOR (int v = 0; v < vectors; v++)
                sums[r][v] = fmadd(columns[v], factor, sums[r][v]);
        }
    }
    UNROLLED_FOR (int r = 0; r < rows; r++)
        UNROLLED_FOR (int v = 0; v < vectors; v++)
            store(out + (size_t)r * t.stride + v * LANES, sums[r][v]);
}

/* `rows` is a multiple of four. Tiles of six have enough sums to hide a multiply-add's latency with two vectors. */
INLINE void multiply_tiles(tile t, int rows, int vectors)
{
    int r = 0;
    for (; rows - r == 6 || rows - r > 8; r += 6) {
        ask_for(part_of(t.later, r / 6, MAX(1, (rows - 3) / 6)));
        multiply_tile(t, r, 6, vectors);
    }
    for (; r < rows; r += 4)
        multiply_tile(t, r, 4, vectors);
}
