/* Whole lines of a weight as f16 or floats: for the BLAS, and for embeddings. A thread does 32 values. */
#include "backend/gpu/kernels/unpack.cuh"

/* A warp's 32 runs go through shared memory, so that each store is contiguous. The lines of `out` have no gaps. */
DEVICE void store_halves(const unpack_args &a, const halves32 &values, size_t item, size_t items)
{
    uint4 *pieces = (uint4 *)shared_memory() + warp_index() * WARP * 5;
#pragma unroll
    for (int n = 0; n < 4; n++)
        pieces[lane_index() * 5 + n] = {values[4 * n], values[4 * n + 1], values[4 * n + 2], values[4 * n + 3]};
    sync_warp();
#pragma unroll
    for (int n = 0; n < 4; n++) {
        int piece = n * WARP + lane_index();
        size_t at = (item - lane_index()) * 4 + piece;
        if (at < items * 4)
            ((uint4 *)a.out.data)[at] = pieces[piece / 4 * 5 + piece % 4];
    }
}

DEVICE void unpack_lines(const unpack_args &a)
{
    await_inputs(a.stamp);
    uint32_t blocks = a.w.inputs / 32, items = blocks * a.lines, item = blockIdx.x * ROW_THREADS + threadIdx.x;
    int line = (int)(min(item, items - 1) / blocks), block = (int)(min(item, items - 1) % blocks);
    const uint8_t *strip =
        a.w.data + (size_t)(a.tokens ? a.tokens[line].token : line) * a.w.line_bytes + block / 8 * a.w.strip_bytes;
    halves32 values = {};
    with_type(a.w.type, [&](auto tag) { unpack<decltype(tag)::type>(strip, block % 8, a.codebooks, values); });
    if (a.out.format == FORMAT_HALF) {
        store_halves(a, values, item, items);
    } else if (item < items) {
        float4 *to = (float4 *)((float *)a.out.data + (size_t)line * a.out.pitch) + block * 8;
#pragma unroll
        for (int n = 0; n < 8; n++) {
            float4 v = {low_half(values[2 * n]), low_half(values[2 * n + 1]), high_half(values[2 * n]),
                        high_half(values[2 * n + 1])};
            if (a.w.type == QUANT_F32)
                v = ((const float4 *)strip)[block % 8 * 8 + n];
            to[n] = multiply(v, a.scale);
        }
    }
}

KERNEL(unpack, unpack_args, ROW_THREADS, 2, unpack_lines)
