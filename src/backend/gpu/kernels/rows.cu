/* Kernels that go over rows once: before and after a product, combining, copying. */
#include "backend/gpu/kernels/prepare.cuh"

/* Grid: (row, group). */
DEVICE void prepare(const prepare_args &a)
{
    row_preparer preparer(a.norm);
    start_next_then_await(a.stamp);
    int row = (int)blockIdx.x, group = (int)blockIdx.y;
    const float *x = row_of(a.in, row) + group * a.group_width;
    preparer.run(x, (float *)shared_memory(), [&](int column, uint4 piece) {
        ((uint4 *)a.out.data)[four_halves_at(a.out, row, group * a.group_pitch + column) / 8] = piece;
    });
#pragma unroll 1
    for (int i = thread_index(); i < a.group_width - a.norm.width; i += ROW_THREADS)
        store(a.carry, row, group * a.carry_pitch + a.carry_column + i, x[a.norm.width + i]);
}

DEVICE float sum_of_splits(const finish_args &a, int row, int column)
{
    float sum = row_of(a.sums, row)[column];
#pragma unroll 4
    for (int split = 1; split < a.splits; split++)
        sum += row_of(a.sums, split * a.split_rows + row)[column];
    return sum;
}

/* Grid: (row, runs of 4 * ROW_THREADS columns). All loads come before the first store, so that they overlap. */
DEVICE void finish(const finish_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, first = (int)blockIdx.y * 4 * ROW_THREADS + thread_index();
    bool two_matrices = a.finish.glu && !a.finish.up.data;
    float y[4], up[4];
#pragma unroll
    for (int n = 0; n < 4; n++) {
        int column = min(first + n * ROW_THREADS, a.width - 1);
        y[n] = sum_of_splits(a, row, column);
        up[n] = two_matrices ? sum_of_splits(a, row, a.width + column) : 0;
    }
#pragma unroll
    for (int n = 0; n < 4; n++) {
        int column = min(first + n * ROW_THREADS, a.width - 1), matrix = 0, output = column;
        while (output >= a.w[matrix].outputs)
            output -= a.w[matrix++].outputs;
        y[n] = scale_and_bias(a.w[matrix], 0, output, y[n]);
        if (two_matrices)
            y[n] = apply_glu(a.finish.glu, y[n], scale_and_bias(a.w[1], 0, output, up[n]));
        y[n] = finish_value(a.finish, row, column, y[n], addend_of(a.finish, row, column));
    }
#pragma unroll
    for (int n = 0; n < 4; n++)
        if (first + n * ROW_THREADS < a.width)
            store(a.out, row, first + n * ROW_THREADS, y[n]);
}

/* One operand's part in a run of columns that lies within one run of each norm. */
struct normed_run {
    const float *x, *gain;
    float factor;

    MEMBER normed_run(const gpu_floats &v, const gpu_norm &n, int first, float *scratch)
        : x(NULL), gain(NULL), factor(1)
    {
        if (!v.data)
            return;
        x = row_of(v, (int)blockIdx.x) + first;
        if (n.epsilon == 0)
            return;
        int within = first % n.width;
        float squares = 0;
#pragma unroll 4
        for (int i = thread_index(); i < n.width; i += ROW_THREADS)
            squares = fmaf(x[i - within], x[i - within], squares);
        factor = norm_factor(block_sum(squares, scratch), n);
        gain = n.gain ? n.gain + within : NULL;
    }

    MEMBER float operator[](int i) const
    {
        return !x ? 0 : gain ? x[i] * gain[i] * factor : x[i] * factor;
    }
};

/* Grid: (row, runs of `width` columns). */
DEVICE void combine(const combine_args &a)
{
    prefetch_range(a.a_norm.gain, a.a_norm.width * 4);
    prefetch_range(a.b_norm.gain, a.b_norm.width * 4);
    await_inputs(a.stamp);
    int first = (int)blockIdx.y * a.width;
    float *scratch = (float *)shared_memory();
    normed_run left(a.a, a.a_norm, first, scratch), right(a.b, a.b_norm, first, scratch + WARP);
    for (int start = thread_index(); start < a.width; start += 4 * ROW_THREADS) {
        float y[4];
#pragma unroll
        for (int n = 0; n < 4; n++) {
            int i = min(start + n * ROW_THREADS, a.width - 1);
            y[n] = a.scale * (left[i] + right[i]);
        }
#pragma unroll
        for (int n = 0; n < 4; n++)
            if (start + n * ROW_THREADS < a.width)
                store(a.out, (int)blockIdx.x, first + start + n * ROW_THREADS, y[n]);
    }
}

/* The same, where each norm spans the run, all is aligned to four values, and a block has a thread for every four.
 * A norm that is off has no gain. */
DEVICE void combine_fours(const combine_args &a)
{
    int row = (int)blockIdx.x, i = min(4 * thread_index(), a.width - 4), column = (int)blockIdx.y * a.width + i;
    float4 ones = {1, 1, 1, 1}, zeros = {};
    float4 a_gain = a.a_norm.gain ? *(const float4 *)(a.a_norm.gain + i) : ones;
    float4 b_gain = a.b_norm.gain ? *(const float4 *)(a.b_norm.gain + i) : ones;
    start_next_then_await(a.stamp);
    float4 left = a.a.data ? *(const float4 *)(row_of(a.a, row) + column) : zeros;
    float4 right = a.b.data ? *(const float4 *)(row_of(a.b, row) + column) : zeros;
    bool mine = 4 * thread_index() < a.width;
    float2 *squares = (float2 *)shared_memory();
    float2 own = {lanes_sum(mine ? dot(left, left, 0) : 0), lanes_sum(mine ? dot(right, right, 0) : 0)};
    if (lane_index() == 0)
        squares[warp_index()] = own;
    sync_block();
    own = lane_index() * WARP < (int)blockDim.x ? squares[lane_index()] : float2{0, 0};
    own = {lanes_sum(own.x), lanes_sum(own.y)};
    float a_factor = a.a_norm.epsilon != 0 ? norm_factor(own.x, a.a_norm) : 1;
    float b_factor = a.b_norm.epsilon != 0 ? norm_factor(own.y, a.b_norm) : 1;
    float4 y = multiply_add(multiply(left, a_gain), a_factor, multiply(multiply(right, b_gain), b_factor));
    if (mine)
        store_four(a.out, row, column, multiply(y, a.scale));
}

/* A combine that multiplies. Grid: (row, runs of ROW_THREADS columns). */
DEVICE void combine_product(const combine_args &a)
{
    start_next_then_await(a.stamp);
    int row = (int)blockIdx.x, column = (int)blockIdx.y * ROW_THREADS + thread_index();
    if (column >= a.width)
        return;
    float left = row_of(a.a, row)[column], right = row_of(a.b, row)[column];
    store(a.out, row, column, a.scale * (a.glu ? apply_glu(a.glu, left, right) : left * right));
}

DEVICE float gain_at(const gpu_norm &n, int i)
{
    return n.gain ? n.gain[i] : 1;
}

/* x * factor * both gains is second(first(x)). */
DEVICE float factor_of_two_norms(const float *x, const gpu_norm &first, const gpu_norm &second)
{
    float squares = 0, gained_squares = 0, *scratch = (float *)shared_memory();
#pragma unroll 4
    for (int i = thread_index(); i < first.width; i += ROW_THREADS) {
        float gained = x[i] * gain_at(first, i);
        squares = fmaf(x[i], x[i], squares);
        gained_squares = fmaf(gained, gained, gained_squares);
    }
    squares = block_sum(squares, scratch);
    gained_squares = block_sum(gained_squares, scratch + WARP);
    float factor = first.epsilon != 0 ? norm_factor(squares, first) : 1;
    return second.epsilon != 0 ? factor * norm_factor(gained_squares * factor * factor, second) : factor;
}

/* A row's line goes to the next row's result, and to the ring if it is among the span's last. The line before the span
 * is fetched by the block that is about to overwrite it, if there is one. */
DEVICE void pass_line_on(const join_args &a, const span &rows, int within)
{
    int width = a.norm.width, row_number = rows.first + within;
    row start = a.rows[rows.first];
    float *ring = a.ring + (size_t)start.sequence * RING_SLOTS * width;
    if (within == max(rows.count / RING_SLOTS * RING_SLOTS - 1, 0)) {
        const float *before = ring + (size_t)((start.index + RING_SLOTS - 1) % RING_SLOTS) * width;
#pragma unroll 4
        for (int i = thread_index(); i < width; i += ROW_THREADS)
            store(a.out, rows.first, width + i, start.index ? before[i] : 0);
    }
    if (!a.state.data)
        return;
    const float *x = row_of(a.state, row_number);
    float *line = ring + (size_t)((start.index + within) % RING_SLOTS) * width;
    float factor = factor_of_two_norms(x, a.state_norms[0], a.state_norms[1]);
#pragma unroll 4
    for (int i = thread_index(); i < width; i += ROW_THREADS) {
        float y = x[i] * gain_at(a.state_norms[0], i) * factor * gain_at(a.state_norms[1], i);
        if (within + 1 < rows.count)
            store(a.out, row_number + 1, width + i, y);
        if (within >= rows.count - RING_SLOTS)
            line[i] = y;
    }
}

/* Grid: (row, half of the result). */
DEVICE void join(const join_args &a)
{
    int row_number = (int)blockIdx.x;
    const span *rows = a.spans;
    while (row_number >= rows->first + rows->count)
        rows++;
    start_next_then_await(a.stamp);
    if (blockIdx.y) {
        pass_line_on(a, *rows, row_number - rows->first);
        return;
    }
    normed_run in(a.in, a.norm, 0, (float *)shared_memory());
#pragma unroll 4
    for (int i = thread_index(); i < a.norm.width; i += ROW_THREADS)
        store(a.out, row_number, i, in[i]);
}

/* Grid: (runs of ROW_THREADS words, row). */
DEVICE void copy(const copy_args &a)
{
    await_inputs(a.stamp);
    int word = (int)(blockIdx.x * ROW_THREADS + threadIdx.x), row = (int)blockIdx.y;
    if (word < a.words)
        a.to[(size_t)row * a.to_pitch + word] = a.from[(size_t)(a.which ? a.which[row] : row) * a.from_pitch + word];
}

/* Reads memory as fast as it can. The store keeps the loads alive. */
DEVICE void sweep(const sweep_args &a)
{
    await_inputs(a.stamp);
    uint32_t mixed = 0;
    size_t step = (size_t)gridDim.x * ROW_THREADS;
#pragma unroll 4
    for (size_t i = blockIdx.x * ROW_THREADS + threadIdx.x; i < a.bytes / 16; i += step) {
        uint4 v = ((const uint4 *)a.data)[i];
        mixed ^= v.x ^ v.y ^ v.z ^ v.w;
    }
    if (mixed == 1)
        *a.sink = mixed;
}

KERNEL(prepare, prepare_args, ROW_THREADS, 1, prepare)
KERNEL(finish, finish_args, ROW_THREADS, 1, finish)
KERNEL(combine, combine_args, ROW_THREADS, 1, combine)
KERNEL(combine_fours, combine_args, MOST_THREADS, 1, combine_fours)
KERNEL(combine_product, combine_args, ROW_THREADS, 1, combine_product)
KERNEL(join, join_args, ROW_THREADS, 1, join)
KERNEL(copy, copy_args, ROW_THREADS, 1, copy)
KERNEL(sweep, sweep_args, ROW_THREADS, 1, sweep)
