/* Attention for rows that each see their own cells, and the kernel that joins the splits of any attention. */
#include "backend/gpu/kernels/attend.cuh"

/* Grid: (row, head, runs of 32 values). Eight lanes take a split, so a block takes 32 splits at a time. */
DEVICE void merge(const attend_args &a)
{
    constexpr int WARPS = ROW_THREADS / WARP, BATCH = 2;
    int row = (int)blockIdx.x, head = (int)blockIdx.y, size = a.values.size;
    int wanted = (int)blockIdx.z * WARP + lane_index() % 8 * 4, i = min(wanted, size - 4);
    float4 gates = a.gated ? gate_logits(a, row, head, i) : float4{};
    await_inputs(a.stamp);
    partial_sums mine = {{}, NO_SCORE, 0};
#pragma unroll 1
    for (int first = thread_index() / 8; first < a.partial_splits; first += BATCH * ROW_THREADS / 8) {
        partial_sums loaded[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            int split = first + n * ROW_THREADS / 8;
            const float *partial = partial_of(a, row, head, min(split, a.partial_splits - 1));
            float2 tail = *(const float2 *)(partial + size);
            loaded[n] = {*(const float4 *)(partial + i), tail.x, split < a.partial_splits ? tail.y : 0};
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++)
            mine.add(loaded[n]);
    }
    auto join_lanes = [&] {
#pragma unroll 1
        for (int mask = 8; mask < WARP; mask *= 2)
            mine.add({{shuffle_xor(mine.sums.x, mask), shuffle_xor(mine.sums.y, mask), shuffle_xor(mine.sums.z, mask),
                       shuffle_xor(mine.sums.w, mask)},
                      shuffle_xor(mine.top, mask),
                      shuffle_xor(mine.total, mask)});
    };
    join_lanes();
    if (a.partial_splits > WARP / 8) { /* else the other warps have nothing to add */
        partial_sums *of_warps = (partial_sums *)shared_memory();
        if (lane_index() < 8)
            of_warps[warp_index() * 8 + lane_index()] = mine;
        sync_block();
        mine = of_warps[lane_index()];
        mine.add(of_warps[WARPS * 4 + lane_index()]);
        join_lanes();
    }
    float4 y = multiply(mine.sums, softmax_factor(a, head, mine.top, mine.total));
    if (thread_index() < 8 && wanted < size)
        store_four(a.out, row, head * size + i, a.gated ? gated(y, gates) : y);
}

KERNEL(merge, attend_args, ROW_THREADS, 2, merge)
KERNEL(attend_64, attend_args, 256, 2, attend<64, 32, 16>)
KERNEL(attend_128, attend_args, 256, 2, attend<128, 64, 16>)
KERNEL(attend_256, attend_args, 256, 2, attend<256, 128, 16>)
KERNEL(attend_512, attend_args, 256, 2, attend<512, 128, 16>)
KERNEL(attend_any, attend_args, 256, 1, attend<0, 128, 16>)
