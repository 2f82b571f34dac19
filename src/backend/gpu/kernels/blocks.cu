/* Caches with a stride: `compress` fills them, `rate` rates their blocks all over the chip, and `select` keeps the
 * best. */
#include "backend/gpu/kernels/gather.cuh"
#include "backend/gpu/kernels/head_value.cuh"
#include "backend/gpu/kernels/ring.cuh"

#include "rate_sums.cuh" /* the vendor's rate_keys */

/* The mean and the norm's factor of each line. */
DEVICE void measure_lines(const compress_args &a, const ring_reader &ring, int count, float2 *measures)
{
#pragma unroll 1
    for (int age = warp_index(); age < count; age += ROW_THREADS / WARP) {
        const float *x = ring.line(age).in;
        float sum = 0, squares = 0;
#pragma unroll 4
        for (int i = lane_index(); i < ring.width; i += WARP)
            sum += x[i];
        float mean = lanes_sum(sum) * fast_reciprocal((float)ring.width);
#pragma unroll 4
        for (int i = lane_index(); i < ring.width; i += WARP)
            squares = fmaf(x[i] - mean, x[i] - mean, squares);
        float factor = norm_factor(lanes_sum(squares), a.in_norm);
        if (lane_index() == 0)
            measures[age] = {mean, factor};
    }
}

DEVICE float pool_channel(const compress_args &a, const ring_reader &ring, int count, const float2 *measures, int i)
{
    constexpr int AT_ONCE = 4;
    int stride = a.blocks.stride;
    float top = -INFINITY, total = 0, sum = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += AT_ONCE) {
        float z[AT_ONCE], g[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            int age = min(first + n, count - 1), at = age < stride ? ring.width - a.blocks.side.size + i : i;
            ring_line line = ring.line(age);
            z[n] = line.in[at];
            g[n] = (a.ring.more.data ? line.more[at] : 0) +
                   (a.gate_bias ? a.gate_bias[(~age & (stride - 1)) * ring.width + at] : 0);
            if (a.in_norm.epsilon != 0)
                z[n] = fmaf((z[n] - measures[age].x) * measures[age].y, a.in_norm.gain ? a.in_norm.gain[at] : 1,
                            a.in_bias ? a.in_bias[at] : 0);
        }
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++) {
            float best = fmaxf(top, g[n]), fade = fast_exp2((top - best) * LOG2_E);
            float share = first + n < count ? fast_exp2((g[n] - best) * LOG2_E) : 0;
            top = best, total = fmaf(total, fade, share), sum = fmaf(sum, fade, share * z[n]);
        }
    }
    return sum * fast_reciprocal(total);
}

/* Grid: (row). */
DEVICE void compress(const compress_args &a)
{
    ring_reader ring(a.ring, (int)blockIdx.x);
    head_cells side(a.blocks);
    int stride = a.blocks.stride, end = ring.own.index + 1, count = min(a.taps, end);
    int place =
        end % stride ? NO_PLACE : place_of_block(a.blocks, ring.own.sequence * a.key.table_length, end / stride - 1);
    await_inputs(a.key.stamp);
    if (!a.ring.kept_apart)
        ring.keep(thread_index(), ROW_THREADS);
    if (place == NO_PLACE)
        return;
    float *scratch = (float *)shared_memory();
    float2 *measures = (float2 *)(scratch + WARP);
    float *key = (float *)(measures + a.taps), squares = 0;
    if (a.in_norm.epsilon != 0) {
        measure_lines(a, ring, count, measures);
        sync_block();
    }
#pragma unroll 1
    for (int i = thread_index(); i < side.size; i += ROW_THREADS) {
        float pooled = key[i] = pool_channel(a, ring, count, measures, i);
        squares = fmaf(pooled, pooled, squares);
    }
    squares = block_sum(squares, scratch);
    float factor = a.key.k_norm.epsilon != 0 ? norm_factor(squares, a.key.k_norm) : 1;
    int cell = place % PAGE_CELLS;
#pragma unroll 1
    for (int block = warp_index(); block * WARP < side.size; block += ROW_THREADS / WARP) {
        int i = min(block * WARP + lane_index(), side.size - 1);
        head_value turn;
        turn.plan(a.key, a.key.k_norm, ring.own.position - (stride - 1), i);
        float y = fmaf(key[i] * factor, turn.own, key[turn.partner] * factor * turn.other);
        if (side.type == QUANT_F16)
            ((uint16_t *)side.run_of(place))[cell * side.size + i] = (uint16_t)activation_halves(y, 0);
        else
            write_values(side, side.run_of(place), cell, block, y);
    }
}

DEVICE int blocks_seen(const select_args &a, int row_number)
{
    return (a.rows[row_number].index + 1) / a.blocks.stride;
}

/* Rates RATED_CELLS blocks from `first` for rows [from, end), which are of one sequence. */
DEVICE void rate_tile(const select_args &a, int from, int end, int first)
{
    int size = a.blocks.side.size, pitch = line_pitch(size), padded = (a.heads + 15) / 16 * 16, me = thread_index();
    int queries_at = RATED_CELLS * pitch, places_at = queries_at + padded * pitch;
    int *places = (int *)(shared_memory() + places_at);
    float *shares = (float *)(places + RATED_CELLS);
    if (me < RATED_CELLS)
        places[me] = first + me < blocks_seen(a, end - 1)
                         ? place_of_block(a.blocks, a.rows[from].sequence * a.table_length, first + me)
                         : NO_PLACE;
    sync_block();
    gather_cells(head_cells(a.blocks), places_at, RATED_CELLS, 0);
#pragma unroll 1
    for (int r = from; r < end; r++) {
        int seen = blocks_seen(a, r), own = first + warp_index() * 16;
        if (seen <= max(first, a.count))
            continue;
        gather_lines(padded, size, queries_at, a.queries,
                     [&](int head) { return head < a.heads ? a.queries + ((size_t)r * a.heads + head) * size : NULL; });
        copies_commit();
#pragma unroll 1
        for (int head = me; head < padded; head += ROW_THREADS)
            shares[head] = head >= a.heads ? 0 : a.shares.data ? row_of(a.shares, r)[head] : 1;
        copies_wait<0>();
        sync_block();
        if (own < seen) {
            float rating = rate_keys(shared_memory() + warp_index() * 16 * pitch, shared_memory() + queries_at, shares,
                                     a.heads, size);
            if (lane_index() < min(16, seen - own))
                a.ratings[(size_t)(r - a.first_row) * a.pitch + own + lane_index()] =
                    sortable(rating == rating ? rating : 0);
        }
        sync_block();
    }
}

/* Grid: (share of the tiles, run of rows). Rows of one sequence share each read of the keys. */
DEVICE void rate(const select_args &a)
{
    int from = a.first_row + (int)blockIdx.y * a.rows_per_block, last = min(from + a.rows_per_block, a.end_row) - 1;
    await_inputs(a.stamp);
#pragma unroll 1
    for (int end; from <= last; from = end) {
        for (end = last + 1; a.rows[end - 1].sequence != a.rows[from].sequence;)
            end--;
        int seen = blocks_seen(a, end - 1);
#pragma unroll 1
        for (int tile = (int)blockIdx.x; tile * RATED_CELLS < seen && seen > a.count; tile += (int)gridDim.x)
            rate_tile(a, from, end, tile * RATED_CELLS);
    }
}

DEVICE int sum_up_to_lane(int value)
{
#pragma unroll
    for (int gap = 1; gap < WARP; gap *= 2) {
        int other = (int)shuffle_from((uint32_t)value, max(lane_index() - gap, 0));
        value += lane_index() >= gap ? other : 0;
    }
    return value;
}

/* Over the block's threads before this one. `scratch` has WARP ints, and is not reused without a barrier. */
DEVICE int sum_before(int value, int *scratch)
{
    int within = sum_up_to_lane(value);
    if (lane_index() == WARP - 1)
        scratch[warp_index()] = within;
    sync_block();
    int of_warps = sum_up_to_lane(lane_index() < warp_index() ? scratch[lane_index()] : 0);
    return (int)shuffle_from((uint32_t)of_warps, WARP - 1) + within - value;
}

/* The lowest rating that is kept. Of the blocks that have it, `kept` are kept and `dropped` are not. */
struct cut_off {
    uint32_t rating;
    int kept, dropped;
};

struct select_memory {
    int bins[CHOICE_BINS], scratch[2][WARP];
    cut_off cut;
};

/* Calls visit(block, rating) for the fours of blocks first, first + step, ... before `end`. */
template <typename Visit>
DEVICE void each_rating(const uint32_t *ratings, int first, int end, int step, Visit visit)
{
    constexpr int AT_ONCE = 4;
#pragma unroll 1
    for (; first < end; first += AT_ONCE * step) {
        uint4 fours[AT_ONCE];
#pragma unroll
        for (int n = 0; n < AT_ONCE; n++)
            fours[n] = *(const uint4 *)(ratings + (first + n * step < end ? first + n * step : first));
#pragma unroll
        for (int n = 0; n < 4 * AT_ONCE; n++) {
            const uint4 &four = fours[n / 4];
            if (first + n / 4 * step + n % 4 < end)
                visit(first + n / 4 * step + n % 4, n % 4 == 0   ? four.x
                                                    : n % 4 == 1 ? four.y
                                                    : n % 4 == 2 ? four.z
                                                                 : four.w);
        }
    }
}

/* Finds its bits eleven at a time from the top, by counting the ratings that share those found so far. */
DEVICE cut_off find_cut_off(select_memory &m, const uint32_t *ratings, int seen, int count)
{
    int me = thread_index(), threads = (int)blockDim.x, each = CHOICE_BINS / threads;
    int *own = m.bins + CHOICE_BINS - (me + 1) * each;
    cut_off cut = {0, count, 0};
    uint32_t known = 0;
#pragma unroll 1
    for (int pass = 0; pass < 3; pass++) {
        int shift = max(21 - 11 * pass, 0), mine = 0;
#pragma unroll 1
        for (int n = 0; n < each; n++)
            own[n] = 0;
        sync_block();
        each_rating(ratings, 4 * me, seen, 4 * threads, [&](int, uint32_t rating) {
            if ((rating & known) == cut.rating)
                atomic_add(m.bins + (rating >> shift) % CHOICE_BINS, 1);
        });
        sync_block();
#pragma unroll 1
        for (int n = 0; n < each; n++)
            mine += own[n];
        int lacking = cut.kept - sum_before(mine, m.scratch[0]);
#pragma unroll 1
        for (int n = each - 1; n >= 0 && lacking > 0; lacking -= own[n--])
            if (lacking <= own[n])
                m.cut = {cut.rating | (uint32_t)(own + n - m.bins) << shift, lacking, own[n] - lacking};
        sync_block();
        cut = m.cut, known = ~0u << shift;
    }
    return cut;
}

/* Grid: (row), with a power of two of warps. */
DEVICE void select_best(const select_args &a)
{
    select_memory &m = *(select_memory *)shared_memory();
    int row_number = a.first_row + (int)blockIdx.x, seen = blocks_seen(a, row_number), threads = (int)blockDim.x;
    await_inputs(a.stamp);
    float *out = (float *)a.out.data + (size_t)row_number * a.out.pitch;
    if (seen <= a.count) {
#pragma unroll 1
        for (int n = thread_index(); n < a.count; n += threads)
            out[n] = n < seen ? (float)n : -1;
        return;
    }
    const uint32_t *ratings = a.ratings + (size_t)blockIdx.x * a.pitch;
    cut_off cut = find_cut_off(m, ratings, seen, a.count);

    int share = (seen + 4 * threads - 1) / (4 * threads) * 4, first = thread_index() * share;
    int end = min(first + share, seen), above = 0, level = 0;
    each_rating(ratings, first, end, 4,
                [&](int, uint32_t rating) { above += rating > cut.rating, level += rating == cut.rating; });
    level = sum_before(level, m.scratch[0]) - cut.dropped; /* the earliest are dropped */
    out += sum_before(above, m.scratch[1]) + max(level, 0);
    each_rating(ratings, first, end, 4, [&](int block, uint32_t rating) {
        if (rating > cut.rating || (rating == cut.rating && level++ >= 0))
            *out++ = (float)block;
    });
}

KERNEL(compress, compress_args, ROW_THREADS, 2, compress)
KERNEL(rate, select_args, ROW_THREADS, 4, rate)
KERNEL(select, select_args, MOST_THREADS, 1, select_best)
