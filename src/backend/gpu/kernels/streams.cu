/* Residual streams: `blend` is the merge step, then spread and inject. */
#include "backend/gpu/kernels/ring.cuh"

DEVICE float mix_logit(const gpu_mix &mix, int row, int run, int i)
{
    float logit = row_of(mix.logits, row)[i];
    return mix.scales ? fmaf(mix.scales[run], logit, mix.biases[i]) : logit;
}

DEVICE void prefetch_mix(const gpu_mix &mix)
{
    prefetch_range(mix.scales, 4);
    prefetch_range(mix.biases, 4);
}

/* Grid: (row, runs of THREAD_COLUMNS * ROW_THREADS columns). */
DEVICE void blend_streams(const blend_args &a)
{
    prefetch_mix(a.mix);
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, first = (int)blockIdx.y * THREAD_COLUMNS * ROW_THREADS + thread_index();
    float x[MOST_STREAMS][THREAD_COLUMNS], gates[MOST_STREAMS][THREAD_COLUMNS], logits[MOST_STREAMS];
#pragma unroll
    for (int j = 0; j < MOST_STREAMS; j++) {
        int stream = min(j, a.streams - 1);
        logits[j] = a.mix.logits.data ? mix_logit(a.mix, row, 0, stream) : 0;
#pragma unroll
        for (int n = 0; n < THREAD_COLUMNS; n++) {
            int at = stream * a.width + min(first + n * ROW_THREADS, a.width - 1);
            x[j][n] = row_of(a.in, row)[at];
            gates[j][n] = a.gates.data ? row_of(a.gates, row)[at] : 0;
        }
    }
    float y[THREAD_COLUMNS] = {};
#pragma unroll
    for (int j = 0; j < MOST_STREAMS; j++) {
        float share = a.mix.logits.data ? sigmoid(logits[j]) + a.mix.epsilon : fast_reciprocal((float)a.streams);
#pragma unroll
        for (int n = 0; n < THREAD_COLUMNS; n++)
            if (j < a.streams)
                y[n] = fmaf(a.gates.data ? share * sigmoid(gates[j][n]) : share, x[j][n], y[n]);
    }
#pragma unroll
    for (int n = 0; n < THREAD_COLUMNS; n++)
        if (first + n * ROW_THREADS < a.width)
            store(a.out, row, first + n * ROW_THREADS, y[n]);
}

/* By a warp. Lane 4i + j returns M_ij. */
DEVICE float sinkhorn(const spread_args &a, int row)
{
    static_assert(MOST_STREAMS == 4, "a line is four lanes");
    int n = a.streams, i = lane_index() / 4 % 4, j = lane_index() % 4;
    bool real = i < n && j < n;
    float logit = mix_logit(a.mix, row, 2, (2 + min(i, n - 1)) * n + min(j, n - 1));
    float power = fast_exp2((logit - lanes_max<4>(logit)) * LOG2_E), m = real ? power : 0;
    m = fmaf(m, fast_reciprocal(lanes_sum<4>(m)), a.mix.epsilon);
#pragma unroll 1
    for (int turn = 1; turn < 2 * a.rounds; turn++) {
        int gap = turn % 2 ? 4 : 1, lane = lane_index();
        float own = real ? m : 0, sum = own + a.mix.epsilon;
#pragma unroll
        for (int k = 1; k < 4; k++) /* side by side, since every turn waits for the last */
            sum += as_float(shuffle_from(as_bits(own), lane ^ k * gap));
        m = own * fast_reciprocal(sum);
    }
    return m;
}

/* By a warp: the share of each old stream in a new one, and then that of the update. */
DEVICE void find_shares(const spread_args &a, int row, int stream, float *shares)
{
    int lane = lane_index(), run = a.rounds ? 1 : 0;
    float of_update = a.mix.logits.data ? 2 * sigmoid(mix_logit(a.mix, row, run, run * a.streams + stream)) : 1;
    float m = a.rounds ? sinkhorn(a, row) : 1;
    if (lane < 16 && lane % 4 == stream)
        shares[lane / 4] = m;
    if (lane == 0)
        shares[MOST_STREAMS] = of_update;
}

/* THREAD_COLUMNS of a new stream's columns, a block apart. */
struct spread_columns {
    float x[MOST_STREAMS + 1][THREAD_COLUMNS];

    static MEMBER bool takes(const spread_args &a, int i)
    {
        return i == MOST_STREAMS ? a.update.data != NULL : a.in[i].data && (a.rounds || i == (int)blockIdx.x);
    }

    MEMBER spread_columns(const spread_args &a, int first)
    {
#pragma unroll
        for (int i = 0; i <= MOST_STREAMS; i++) {
            const float *in = row_of(i < MOST_STREAMS ? a.in[i] : a.update, (int)blockIdx.y);
#pragma unroll
            for (int n = 0; n < THREAD_COLUMNS; n++)
                x[i][n] = takes(a, i) ? in[min(first + n * (int)blockDim.x, a.width - 1)] : 0;
        }
    }

    MEMBER float sum(const spread_args &a, const float *shares, int n) const
    {
        float y = 0;
#pragma unroll
        for (int i = 0; i <= MOST_STREAMS; i++)
            y = takes(a, i) ? fmaf(shares[i], x[i][n], y) : y;
        return y;
    }
};

/* Grid: (stream, row), with any number of warps. Most streams are read once: a thread keeps its first columns. */
DEVICE void spread(const spread_args &a)
{
    int stream = (int)blockIdx.x, row = (int)blockIdx.y, me = thread_index(), threads = (int)blockDim.x;
    float *squares_of_warps = (float *)shared_memory(), *shares = squares_of_warps + WARP;
    const float *gain = a.norm.gain ? a.norm.gain + stream * a.width : NULL;
    prefetch_range(gain, a.width * 4);
    if (!a.mix_is_old)
        await_inputs(a.stamp);
    if (warp_index() == 0)
        find_shares(a, row, stream, shares);
    if (a.mix_is_old)
        await_inputs(a.stamp);
    spread_columns kept(a, me);
    sync_block();
    auto each_column = [&](auto visit) {
        spread_columns now = kept;
#pragma unroll 1
        for (int first = me; first < a.width; first += THREAD_COLUMNS * threads) {
            if (first != me)
                now = spread_columns(a, first);
#pragma unroll
            for (int n = 0; n < THREAD_COLUMNS; n++)
                if (first + n * threads < a.width)
                    visit(first + n * threads, now.sum(a, shares, n));
        }
    };
    float squares = 0;
    each_column([&](int i, float y) {
        store(a.out, row, stream * a.width + i, y);
        squares = fmaf(y, y, squares);
    });
    if (a.norm.epsilon == 0)
        return;
    squares = lanes_sum(squares);
    if (lane_index() == 0)
        squares_of_warps[warp_index()] = squares;
    sync_block();
    float factor = norm_factor(lanes_sum(lane_index() * WARP < threads ? squares_of_warps[lane_index()] : 0), a.norm);
    each_column([&](int i, float y) {
        store(a.out, row, (a.streams + stream) * a.width + i, y * factor * (gain ? load_constant(gain + i) : 1));
    });
}

/* Grid: (stream, row). How far the update fits the stream, and the convolution's input. */
DEVICE void inject_fit(const inject_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.y, first = (int)blockIdx.x * a.width;
    const float *x = row_of(a.in, row) + first, *key = row_of(a.keys, row) + first, *update = row_of(a.update, row);
    auto gain = [&](const gpu_norm &n, int i) { return n.gain ? load_constant(n.gain + first + i) : 1; };
    float sums[4] = {};
#pragma unroll 4
    for (int i = thread_index(); i < a.width; i += ROW_THREADS) {
        sums[0] = fmaf(x[i], x[i], sums[0]);
        sums[1] = fmaf(key[i], key[i], sums[1]);
        sums[2] = fmaf(update[i], update[i], sums[2]);
        sums[3] = fmaf(x[i] * gain(a.in_norm, i), key[i] * gain(a.key_norm, i), sums[3]);
    }
#pragma unroll
    for (int n = 0; n < 4; n++)
        sums[n] = block_sum(sums[n], (float *)shared_memory() + n * ROW_THREADS / WARP);
    auto factor = [](const gpu_norm &n, float squares) { return n.epsilon != 0 ? norm_factor(squares, n) : 1; };
    float fit = sums[3] * factor(a.in_norm, sums[0]) * factor(a.key_norm, sums[1]) * fast_rsqrt((float)a.width);
    float size = fabsf(fit) < 1e-6f ? 1e-6f : fabsf(fit), root = size * fast_rsqrt(size);
    float share = sigmoid(fit == 0 ? 0 : fit < 0 ? -root : root);
    float scale = share * factor(a.update_norm, share * share * sums[2]);
    if (thread_index() == 0)
        a.shares[row * a.streams + blockIdx.x] = share;
#pragma unroll 4
    for (int i = thread_index(); i < a.width; i += ROW_THREADS)
        store(a.normed, row, first + i, update[i] * scale * gain(a.update_norm, i));
}

/* Grid: (row, runs of ROW_THREADS channels). */
DEVICE void inject(const inject_args &a)
{
    int row = (int)blockIdx.x, channel = (int)blockIdx.y * ROW_THREADS + thread_index();
    ring_reader ring(a.ring, row);
    await_inputs(a.stamp);
    if (channel >= a.ring.channels)
        return;
    float sum = 0;
#pragma unroll 4
    for (int n = min(a.tap_count - 1, ring.own.index / a.dilation); n >= 0; n--)
        sum = fmaf(a.taps[(channel + 1) * a.tap_count - 1 - n], ring.line(n * a.dilation).in[channel], sum);
    int stream = channel / a.width;
    float y = fmaf(a.shares[row * a.streams + stream], row_of(a.update, row)[channel - stream * a.width],
                   row_of(a.in, row)[channel]);
    store(a.out, row, channel, fmaf(sum, sigmoid(sum), y));
    if (!a.ring.kept_apart)
        ring.keep(channel, a.ring.channels);
}

/* Grid: (row). */
DEVICE void remember(const remember_args &a)
{
    ring_reader ring(a.ring, (int)blockIdx.x);
    await_inputs(a.stamp);
    ring.keep(thread_index(), ROW_THREADS);
}

KERNEL(blend, blend_args, ROW_THREADS, 2, blend_streams)
KERNEL(spread, spread_args, MOST_THREADS, 1, spread)
KERNEL(inject_fit, inject_args, ROW_THREADS, 2, inject_fit)
KERNEL(inject, inject_args, ROW_THREADS, 2, inject)
KERNEL(remember, remember_args, ROW_THREADS, 2, remember)
