/* Products of F16 matrices with tens of rows, in one kernel. Weights and inputs go from L2 straight to the tensor
 * cores: a block takes a slab of lines and rows, its warps divide the inputs, and only their sums meet in shared
 * memory. Each sum has the same order in every instance and for any number of rows. */
#include "backend/gpu/kernels/common.cuh"
#include "backend/gpu/kernels/image_args.h"

#if HAS_MMA
constexpr int WARPS = ROW_THREADS / WARP;

struct slab_tile {
    int matrix, line, column;

    /* Those past the last repeat it. */
    MEMBER slab_tile(const slab_args &a, int number) : matrix(0)
    {
        number = min(number, a.tiles - 1);
        column = line = (a.glu ? number / 2 : number) * TILE_LINES;
        if (a.glu)
            matrix = number % 2;
        while (line >= a.w[matrix].outputs)
            line -= a.w[matrix++].outputs;
    }

    MEMBER const uint8_t *data(const slab_args &a) const
    {
        return a.w[matrix].data + (size_t)line * a.w[0].line_bytes;
    }
};

/* Of two tiles and `rows` rows. A thread has four lines of one row; a gate's up values are four lanes further. */
DEVICE void finish_round(const slab_args &a, int first_tile, int first_row, int rows)
{
    int within = thread_index() / 8, number = first_tile + thread_index() / 4 % 2, four = thread_index() % 4 * 4;
    int row = min(first_row + within, a.rows - 1);
    slab_tile tile(a, number);
    const float *bias = a.w[tile.matrix].bias;
    float4 y = bias ? *(const float4 *)(bias + tile.line + four) : float4{};
    float4 gain = a.gain ? *(const float4 *)(a.gain + tile.column + four) : float4{1, 1, 1, 1};
    float4 addend = a.add.data ? *(const float4 *)(row_of(a.add, row) + tile.column + four) : float4{};
    const float *sums = (const float *)shared_memory() + min(within, rows - 1) * SLAB_PITCH + thread_index() % 8 * 4;
    sync_block();
#pragma unroll
    for (int w = 0; w < WARPS; w++)
        y = multiply_add(*(const float4 *)(sums + w * SLAB_ROUND_ROWS * SLAB_PITCH), 1, y);
    if (a.glu)
        y = {apply_glu(a.glu, y.x, shuffle_xor(y.x, 4)), apply_glu(a.glu, y.y, shuffle_xor(y.y, 4)),
             apply_glu(a.glu, y.z, shuffle_xor(y.z, 4)), apply_glu(a.glu, y.w, shuffle_xor(y.w, 4))};
    if (within < rows && first_row + within < a.rows && number < a.tiles && !(a.glu && number % 2))
        store_four(a.out, row, tile.column + four, multiply_add(multiply(y, gain), a.scale, addend));
}

/* Grid: (runs of TILES tiles, runs of EIGHTS * 8 rows). Lane (g, t) loads piece t of 32 inputs, of lines g and g + 8
 * and of row g. A warp takes every eighth such chunk, and has the loads of DEPTH of them under way. */
template <int TILES, int EIGHTS, int DEPTH>
DEVICE void slab(const slab_args &a)
{
    int g = lane_index() / 4, t = lane_index() % 4, pieces = a.w[0].inputs / 8;
    int first_tile = (int)blockIdx.x * TILES, first_row = (int)blockIdx.y * EIGHTS * 8;
    const uint4 *lines[TILES];
#pragma unroll
    for (int i = 0; i < TILES; i++) {
        const uint8_t *data = slab_tile(a, first_tile + i).data(a);
        lines[i] = (const uint4 *)data + g * pieces + t;
#pragma unroll 1
        for (int at = (int)blockIdx.y * ROW_THREADS + thread_index(); at < TILE_LINES * pieces / 8;
             at += (int)gridDim.y * ROW_THREADS)
            prefetch(data + (size_t)at * 128);
    }
    await_inputs(a.stamp);

    float sums[TILES][EIGHTS][4] = {};
#pragma unroll 1
    for (int first = warp_index() * 4; first < pieces; first += DEPTH * WARPS * 4) {
        uint4 w[DEPTH][TILES][2], x[DEPTH][EIGHTS];
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            int at = min(first + d * WARPS * 4, pieces - 4);
#pragma unroll
            for (int i = 0; i < TILES; i++)
                w[d][i][0] = load_constant(lines[i] + at), w[d][i][1] = load_constant(lines[i] + 8 * pieces + at);
#pragma unroll
            for (int e = 0; e < EIGHTS; e++)
                x[d][e] = ((const uint4 *)a.in)[min(first_row + e * 8 + g, a.rows - 1) * pieces + at + t];
        }
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
            bool is_real = !d || first + d * WARPS * 4 < pieces; /* a branch would hold the loads back */
#pragma unroll
            for (int i = 0; i < TILES; i++) {
                uint4 near = is_real ? swap_middles(w[d][i][0]) : uint4{},
                      far = is_real ? swap_middles(w[d][i][1]) : uint4{};
#pragma unroll
                for (int e = 0; e < EIGHTS; e++) {
                    mma(sums[i][e], near.x, far.x, near.y, far.y, x[d][e].x, x[d][e].y);
                    mma(sums[i][e], near.z, far.z, near.w, far.w, x[d][e].z, x[d][e].w);
                }
            }
        }
    }

    constexpr int AT_ONCE = EIGHTS < SLAB_ROUND_ROWS / 8 ? EIGHTS : SLAB_ROUND_ROWS / 8;
    float *mine = (float *)shared_memory() + (warp_index() * SLAB_ROUND_ROWS + 2 * t) * SLAB_PITCH + g;
    constexpr int PAIRS = TILES / 2, ROUNDS = PAIRS * EIGHTS / AT_ONCE;
#pragma unroll 1
    for (int round = 0; round < ROUNDS && first_row + round / PAIRS * AT_ONCE * 8 < a.rows; round++) {
        if (round)
            sync_block();
#pragma unroll
        for (int r = 0; r < ROUNDS; r++) { /* registers cannot be indexed */
#pragma unroll
            for (int n = 0; n < 8 * AT_ONCE; n++)
                if (r == round)
                    mine[(n / 8 * 8 + n % 2) * SLAB_PITCH + n / 2 % 4 * 8] =
                        sums[r % PAIRS * 2 + n / 4 % 2][r / PAIRS * AT_ONCE + n / 8][n % 4];
        }
        finish_round(a, first_tile + round % PAIRS * 2, first_row + round / PAIRS * AT_ONCE * 8, AT_ONCE * 8);
    }
}

KERNEL(slab_64x64, slab_args, ROW_THREADS, 1, slab<4, 8, 1>)
KERNEL(slab_32x64, slab_args, ROW_THREADS, 1, slab<2, 8, 2>)
KERNEL(slab_32x16, slab_args, ROW_THREADS, 2, slab<2, 2, 4>)
#endif
