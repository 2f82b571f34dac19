/* gemm's sums in tiles of 16 lines and 16 rows. Each lane unpacks the very values that its operands hold. */
#pragma once

#include "backend/gpu/kernels/stage.cuh"

constexpr int COLUMN_GROUPS = GEMM_ROWS / 16, GROUP_SUMS = 8;

typedef float gemm_sums[2][COLUMN_GROUPS][GROUP_SUMS];

/* A strip takes GEMM_PASSES. In each, a lane unpacks this block of this line of a tile. */
constexpr int GEMM_PASSES = 4;

DEVICE int unpacked_line(int)
{
    return lane_index() % 16;
}

DEVICE int unpacked_block(int pass)
{
    return 2 * (pass % 2 * 2 + lane_index() / 16) + pass / 2;
}

/* The two tiles' values are in w[0] and w[2]. */
DEVICE void multiply_block(const halves32 (&w)[4], int pass, int count, gemm_sums &sums)
{
    const uint8_t *x = shared_memory() + lane_index() % 16 * GEMM_ROW_BYTES + pass / 2 * 256 + pass % 2 * 32;
#pragma unroll
    for (int n = 0; n < 16; n += 4) {
        auto lines_of = [&](const halves32 &v) {
            return tile_operand::from_lanes({v[n], v[n + 1], v[n + 2], v[n + 3]});
        };
        tile_operand lines[2] = {lines_of(w[0]), lines_of(w[2])};
#pragma unroll
        for (int group = 0; group < COLUMN_GROUPS; group++) {
            if (group && group * 16 >= count)
                break;
            tile_operand rows = tile_operand::load(x + group * 16 * GEMM_ROW_BYTES + n * 16);
            multiply_tiles(sums[0][group], lines[0], rows);
            multiply_tiles(sums[1][group], lines[1], rows);
        }
    }
}

/* Of a lane's nth sum in a group, if the tile's lines begin at `first`. */
DEVICE int sum_line(int first, int, int n)
{
    return first + tile_line(n);
}

DEVICE int sum_row(int group, int lane, int)
{
    return group * 16 + lane % 16;
}
