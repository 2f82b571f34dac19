/* Before attention: norms and turns every head of q, k and v, and puts k and v in the cache. */
#include "backend/gpu/kernels/cells.cuh"
#include "backend/gpu/kernels/head_value.cuh"
#include "backend/gpu/kernels/image_args.h"

/* Of value i of a head. It is of no account for one that is not turned. */
DEVICE int shift_of(const attend_args &a, const float *axes, const row &r, int i)
{
    int within = min(max(i - a.rope_offset, 0), 2 * a.rope_pairs - 1);
    float axis = axes[a.rope_adjacent ? within / 2 : within < a.rope_pairs ? within : within - a.rope_pairs];
    return axis == 1 ? r.shifts[0] : axis == 2 ? r.shifts[1] : 0;
}

/* Grid: (row, heads of q, k and v, a warp for each). Lane l has values l, l + 32, ... of at most 32 * N. */
template <int N, bool HAS_AXES = false>
DEVICE void store_heads(const attend_args &a, const float *axes = NULL)
{
    int row_number = (int)blockIdx.x, lane = lane_index(), head = (int)blockIdx.y * (ROW_THREADS / WARP) + warp_index();
    int all = a.heads + (!a.k.data ? 0 : a.values.data ? 2 : 1) * a.cache_heads;
    bool idle = head >= all, is_query = head < a.heads || idle, is_value = !is_query && head >= a.heads + a.cache_heads;
    head = idle ? 0 : is_query ? head : head - a.heads - (is_value ? a.cache_heads : 0);
    row r = a.rows[row_number];
    const gpu_cells &side = is_value ? a.values : a.keys;
    const gpu_norm &n = is_query ? a.q_norm : is_value ? a.v_norm : a.k_norm;
    int size = side.size, cell = r.index % PAGE_CELLS;
    const float *x = row_of(is_query   ? a.q
                            : is_value ? a.v
                                       : a.k,
                            row_number) +
                     head * (size + (is_query && a.gated ? a.values.size : 0));
    uint8_t *run = is_query ? NULL : cell_run(a, side, r.sequence, r.index, head);
    uint16_t *line =
        is_query ? a.queries + ((size_t)row_number * a.heads + head) * size : (uint16_t *)run + cell * size;
    head_value plans[N];
#pragma unroll
    for (int k = 0; k < N; k++) {
        int i = min(k * WARP + lane, size - 1);
        plans[k].plan(a, n, is_value ? -1 : r.position + (HAS_AXES ? shift_of(a, axes, r, i) : 0), i);
    }
    start_next_then_await(a.stamp);
    if (idle)
        return;

    float values[N], partners[N], squares = 0;
#pragma unroll
    for (int k = 0; k < N; k++)
        values[k] = x[min(k * WARP + lane, size - 1)], partners[k] = x[plans[k].partner];
#pragma unroll
    for (int k = 0; k < N; k++)
        squares = k * WARP + lane < n.width ? fmaf(values[k], values[k], squares) : squares;
    float factor = n.epsilon != 0 ? norm_factor(lanes_sum(squares), n) : 1;
#pragma unroll
    for (int k = 0; k < N; k++)
        values[k] = fmaf(values[k] * (k * WARP + lane < n.width ? factor : 1), plans[k].own,
                         partners[k] * (plans[k].partner < n.width ? factor : 1) * plans[k].other);
    if (is_query || side.type == QUANT_F16) {
#pragma unroll
        for (int k = 0; k < N; k++)
            if (k * WARP + lane < size)
                line[k * WARP + lane] = (uint16_t)activation_halves(values[k], 0);
    } else {
#pragma unroll
        for (int k = 0; k < N; k++)
            if (k * WARP < size)
                write_values(side, run, cell, k, values[k]);
    }
}

template <int N>
DEVICE void store_with_axes(const axes_args &a)
{
    store_heads<N, true>(a.attend, a.axes);
}

KERNEL(store_axes_128, axes_args, ROW_THREADS, 2, store_with_axes<4>)
KERNEL(store_axes_256, axes_args, ROW_THREADS, 2, store_with_axes<8>)
KERNEL(store_128, attend_args, ROW_THREADS, 2, store_heads<4>)
KERNEL(store_256, attend_args, ROW_THREADS, 2, store_heads<8>)
KERNEL(store_576, attend_args, ROW_THREADS, 2, store_heads<18>)
