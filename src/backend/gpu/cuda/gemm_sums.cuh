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
    return 2 * (lane_index() % 4) + pass;
}

DEVICE void multiply_block(const halves32 (&w)[4], int block, int count, gemm_sums &sums)
{
    const uint8_t *x = shared_memory() + lane_index() / 4 * GEMM_ROW_BYTES + block * 256 + lane_index() % 4 * 16;
#pragma unroll
    for (int pair = 0; pair < COLUMN_GROUPS; pair += 2) {
        if (pair * 8 >= count)
            break;
#pragma unroll
        for (int n = 0; n < 16; n += 4) {
            uint4 b[2];
#pragma unroll
            for (int i = 0; i < 2; i++)
                b[i] = *(const uint4 *)(x + (pair + i) * 8 * GEMM_ROW_BYTES + n * 16);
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
