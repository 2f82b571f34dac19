/* gemm's sums on the tensor cores. */
#pragma once

#include "backend/gpu/kernels/stage.cuh"

constexpr int COLUMN_GROUPS = GEMM_ROWS / 8, GROUP_SUMS = 4;

typedef float gemm_sums[2][COLUMN_GROUPS][GROUP_SUMS];

/* A strip takes GEMM_PASSES. In each, a lane unpacks this block of these two lines of a tile. */
constexpr int GEMM_PASSES = 2;

DEVICE int unpacked_line(int which)
{
    return lane_index() / 4 + 8 * which;
}

DEVICE int unpacked_block(int pass)
{
    return 4 * pass + lane_index() % 4;
}

/* Each pass has a room of its own for its half of the rows' strips. Against bank conflicts, a piece moves within its
 * 128 bytes; a copy whose pieces went further would take several requests. */
constexpr int PASS_PIECES = STRIP / 8 / GEMM_PASSES, PASS_ROW_BYTES = PASS_PIECES * 16;

DEVICE int input_place(int pass, int row, int piece)
{
    return (pass * GEMM_ROWS + row) * PASS_ROW_BYTES + (piece ^ (piece / 8 + row % 2 * 2)) * 16;
}

DEVICE void multiply_block(const halves32 (&w)[4], int pass, int count, gemm_sums &sums)
{
    int first = input_place(pass, lane_index() / 4, lane_index() % 4 * 4);
#pragma unroll
    for (int pair = 0; pair < COLUMN_GROUPS; pair += 2) {
        if (pair * 8 >= count)
            break;
#pragma unroll
        for (int n = 0; n < 16; n += 4) {
            uint4 b[2];
#pragma unroll
            for (int i = 0; i < 2; i++)
                b[i] = *(const uint4 *)(shared_memory() + (first ^ n * 4) + (pair + i) * 8 * PASS_ROW_BYTES);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                int side = i % 2, group = i / 2 % 2, k = n + i / 4 * 2;
                const halves32 &top = w[2 * side], &bottom = w[2 * side + 1];
                mma(sums[side][pair + group], top[k], bottom[k], top[k + 1], bottom[k + 1],
                    i / 4 ? b[group].z : b[group].x, i / 4 ? b[group].w : b[group].y);
            }
        }
    }
}

/* Of a lane's nth sum in a group, if the tile's lines begin at `first`. */
DEVICE int sum_line(int first, int lane, int n)
{
    return first + lane / 4 + n / 2 * 8;
}

DEVICE int sum_row(int group, int lane, int n)
{
    return group * 8 + lane % 4 * 2 + n % 2;
}
