/* Attention for runs in which some row sees later ones. */
#include "backend/gpu/kernels/attend.cuh"
#include "backend/gpu/kernels/image_args.h"

/* Joins a few splits of many rows. A thread has four values of a head. */
DEVICE void merge_rows(const attend_args &a)
{
    constexpr int BATCH = 6;
    int size = a.values.size, item = (int)blockIdx.y * ROW_THREADS + thread_index();
    int row = (int)blockIdx.x, head = min(item / (size / 4), a.heads - 1), i = item % (size / 4) * 4;
    start_next_then_await(a.stamp);
    partial_sums mine = {{}, NO_SCORE, 0};
#pragma unroll 1
    for (int first = 0; first < a.partial_splits; first += BATCH) {
        partial_sums loaded[BATCH];
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            const float *partial = partial_of(a, row, head, min(first + n, a.partial_splits - 1));
            float2 tail = *(const float2 *)(partial + size);
            loaded[n] = {*(const float4 *)(partial + i), tail.x, first + n < a.partial_splits ? tail.y : 0};
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++)
            mine.add(loaded[n]);
    }
    float4 y = multiply(mine.sums, softmax_factor(a, head, mine.top, mine.total));
    if (item < a.heads * (size / 4))
        store_four(a.out, row, head * size + i, a.gated ? gated(y, gate_logits(a, row, head, i)) : y);
}

KERNEL(merge_rows, attend_args, ROW_THREADS, 2, merge_rows)
KERNEL(ahead_256, attend_args, 256, 2, attend<256, 128, 16, true>)
KERNEL(ahead_any, attend_args, 256, 1, attend<0, 128, 16, true>)
KERNEL(image_64, attend_args, 256, 2, attend<64, 64, 64, true>)
KERNEL(image_80, attend_args, 256, 2, attend<80, 80, 64, true>)
KERNEL(image_256, attend_args, 256, 1, attend<256, 256, 64, true>)
KERNEL(image_any, attend_args, 256, 1, attend<0, 256, 32, true>)
