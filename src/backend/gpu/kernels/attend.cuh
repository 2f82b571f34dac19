/* Flash attention over pages of any cache type.
 *
 * A block takes one cache head, some of the queries that share it, and one split of their cells, so the cache is read
 * once for the whole group. In decoding its queries are the heads of one row and its warps divide the cells; the
 * splits then follow that row's own position, and its result does not depend on other rows. In prompts its queries
 * are a stretch of a span's rows and heads, and its warps divide those. Scores are kept in powers of two. */
#pragma once

#include "backend/gpu/kernels/cells.cuh"

constexpr float NO_SCORE = -1e30f;

/* What a block does. Query n is head (first_query + n) % group of row first_row + (first_query + n) / group. */
struct attend_job {
    int group, first_row, first_query, queries;
    int sequence, first_index; /* of first_row */
    int low, high;             /* the cells that any of the queries sees */
    int first_tile, end_tile;

    MEMBER attend_job(const attend_args &a, int tile_cells, bool sees_ahead = false)
        : group(a.heads / a.cache_heads), queries(0)
    {
        int capacity = a.query_warps * 16, block = (int)blockIdx.x;
        if (a.by_row) {
            int blocks = (group + capacity - 1) / capacity;
            first_row = block / blocks, first_query = block % blocks * capacity;
            queries = min(capacity, group - first_query);
        } else {
            block = (int)gridDim.x - 1 - block; /* the longest first */
#pragma unroll 1
            for (int s = 0; s < a.span_count && !queries; s++) {
                int all = a.spans[s].count * group, start = block * capacity;
                if (start < all)
                    first_row = a.spans[s].first + start / group, first_query = start % group,
                    queries = min(capacity, all - start);
                block -= (all + capacity - 1) / capacity;
            }
        }
        first_tile = end_tile = 0;
        if (!queries)
            return;
        sequence = a.rows[first_row].sequence, first_index = a.rows[first_row].index;
        low = a.window ? max(0, index_of(0) - a.window + 1) : 0, high = index_of(queries - 1);
        if (sees_ahead)
            high += a.rows[row_of_query(queries - 1)].ahead;
        int end = high / tile_cells + 1, each = max(2, (end - low / tile_cells + a.splits - 1) / a.splits);
        first_tile = low / tile_cells + (int)blockIdx.z * each, end_tile = min(end, first_tile + each);
    }

    MEMBER int row_of_query(int n) const
    {
        return first_row + quotient(first_query + n, group);
    }

    MEMBER int head_of(int n) const
    {
        return ((int)blockIdx.y - quotient(first_query + n, group)) * group + first_query + n;
    }

    MEMBER int index_of(int n) const
    {
        return first_index + quotient(first_query + n, group);
    }
};

/* What turns a head's weighted sums into its result, before the gate. */
DEVICE float softmax_factor(const attend_args &a, int head, float top, float total)
{
    return fast_reciprocal(a.sinks ? total + fast_exp2(a.sinks[head] * LOG2_E - top) : total);
}

/* Of four values of a head. */
DEVICE float4 gate_logits(const attend_args &a, int row, int head, int i)
{
    const float *at = row_of(a.q, row) + head * (a.keys.size + a.values.size) + a.keys.size + i;
    return {at[0], at[1], at[2], at[3]};
}

DEVICE float4 gated(float4 y, float4 logits)
{
    return multiply(y, {sigmoid(logits.x), sigmoid(logits.y), sigmoid(logits.z), sigmoid(logits.w)});
}

/* A part of a query's result is a run of weighted sums, then the top score and the total weight. */
DEVICE float *partial_of(const attend_args &a, int row, int head, int split)
{
    return a.partials + ((size_t)(row * a.heads + head) * a.partial_splits + split) * (a.values.size + PARTIAL_TAIL);
}

struct partial_sums {
    float4 sums;
    float top, total;

    /* A split with no cells has a total of 0 and nothing else. */
    MEMBER void add(const partial_sums &other)
    {
        if (other.total == 0)
            return;
        float best = fmaxf(top, other.top), fade = fast_exp2(top - best), share = fast_exp2(other.top - best);
        sums = multiply_add(other.sums, share, multiply(sums, fade));
        top = best, total = fmaf(other.total, share, total * fade);
    }
};

#include "attend_sums.cuh" /* the vendor's attend_warp */

/* Where a warp writes one query's result, or its part in it. */
template <int SIZE>
struct query_writer {
    static constexpr int RUNS = SIZE ? (SIZE + 127) / 128 : 4; /* of four values in each lane */
    int row, head, size;
    float4 gates[RUNS];

    MEMBER query_writer(const attend_args &a, const attend_job &job, int n)
        : row(job.row_of_query(n)), head(job.head_of(n)), size(SIZE ? SIZE : a.values.size)
    {
        if (a.gated && !a.partials) {
#pragma unroll
            for (int run = 0; run < RUNS; run++)
                gates[run] = gate_logits(a, row, head, min(run * 128 + lane_index() * 4, size - 4));
        }
    }

    /* From `count` of at most PARTS parts in shared memory, `pitch` floats apart. */
    template <int PARTS>
    MEMBER void write(const attend_args &a, const float *first, int count, int pitch) const
    {
        float2 tails[PARTS];
        float top = NO_SCORE, total = 0;
#pragma unroll
        for (int p = 0; p < PARTS; p++) {
            tails[p] = *(const float2 *)(first + min(p, count - 1) * pitch + size);
            top = fmaxf(top, tails[p].x);
        }
#pragma unroll
        for (int p = 0; p < PARTS; p++) {
            tails[p].x = p < count ? fast_exp2(tails[p].x - top) : 0;
            total = fmaf(tails[p].x, tails[p].y, total);
        }
        float *partial = a.partials ? partial_of(a, row, head, (int)blockIdx.z) : NULL;
        float factor = softmax_factor(a, head, top, total);
        if (partial && lane_index() == 0)
            *(float2 *)(partial + size) = {top, total};
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            int i = run * 128 + lane_index() * 4;
            if (i >= size)
                break;
            float4 y = {};
#pragma unroll
            for (int p = 0; p < PARTS; p++)
                y = multiply_add(*(const float4 *)(first + min(p, count - 1) * pitch + i), tails[p].x, y);
            if (partial)
                *(float4 *)(partial + i) = y;
            else
                store_four(a.out, row, head * size + i,
                           a.gated ? gated(multiply(y, factor), gates[run]) : multiply(y, factor));
        }
    }
};

/* SIZE is that of keys and values, or 0 for any. VALUES is a warp's share of a head, at most if SIZE is 0. CELLS is a
 * warp's share of a tile. With AHEAD, rows see as far as they say. */
template <int SIZE, int VALUES, int CELLS, bool AHEAD = false>
DEVICE void attend(const attend_args &a)
{
    int tile_cells = a.cell_warps * CELLS, lane = lane_index(), warps = (int)blockDim.x / WARP;
    attend_job job(a, tile_cells, AHEAD);
    if (job.first_tile >= job.end_tile) {
        await_inputs(a.stamp);
#pragma unroll 1
        for (int n = thread_index(); n < job.queries && a.partials; n += (int)blockDim.x)
            partial_of(a, job.row_of_query(n), job.head_of(n), (int)blockIdx.z)[a.values.size + 1] = 0;
        return;
    }
    bool latent = !SIZE && !a.values.data;
    int key_size = SIZE ? SIZE : a.keys.size, size = SIZE ? SIZE : a.values.size;
    int key_pitch = line_pitch(key_size), value_pitch = latent ? key_pitch : line_pitch(size);
    int keys_at = a.query_warps * 16 * key_pitch, values_at = latent ? keys_at : keys_at + tile_cells * key_pitch;
    auto page_of = [&](int tile) {
        return a.pages[job.sequence * a.table_length + min(tile, job.end_tile - 1) * tile_cells / PAGE_CELLS];
    };
    auto run_of = [&](const gpu_cells &side, int page) {
        return side.data + ((size_t)page * a.cache_heads + blockIdx.y) * side.run_bytes;
    };
    auto fetch = [&](const gpu_cells &side, int tile, int page, int to) {
        int first = tile * tile_cells % PAGE_CELLS, base = tile * tile_cells - first;
        fetch_cells<SIZE>(side, {run_of(side, page), first, tile_cells, job.low - base, job.high - base}, to);
    };

    int query_warp = warp_index() % a.query_warps, cell_warp = warp_index() / a.query_warps % a.cell_warps;
    int value_count = SIZE ? VALUES : size / a.value_warps, last_query = job.queries - 1;
    int first_value = warp_index() / (a.query_warps * a.cell_warps) * value_count;
    int query_line = min(query_warp * 16 + lane % 16, last_query) * key_pitch + lane / 16 * 16;
    int seen[2] = {job.index_of(min(query_warp * 16 + lane / 4, last_query)),
                   job.index_of(min(query_warp * 16 + lane / 4 + 8, last_query))};
    uint32_t ahead = 0; /* 16 bits for each, as a batch has no more rows */
#pragma unroll
    for (int h = 0; h < 2 && AHEAD; h++) {
        int own = a.rows[job.first_row + seen[h] - job.first_index].ahead;
        seen[h] += own, ahead |= (uint32_t)own << 16 * h;
    }
    int page = page_of(job.first_tile), next_page = page_of(job.first_tile + 1);
    settle(query_warp), settle(cell_warp), settle(first_value), settle(query_line), settle(seen[0]), settle(seen[1]);
    auto prefetch_page = [&](int number) {
        prefetch_range(run_of(a.keys, number), a.keys.run_bytes);
        prefetch_range(latent ? NULL : run_of(a.values, number), a.values.run_bytes);
    };
#pragma unroll 1
    for (int n = 0; n < 2 && (a.by_row || (AHEAD && CELLS == 16)); n++)
        prefetch_page(n ? next_page : page);
    await_inputs(a.stamp);

#pragma unroll 1
    for (unsigned item = threadIdx.x, pieces = key_size / 8; item < job.queries * pieces; item += blockDim.x) {
        int n = SIZE ? item / pieces : quotient(item, pieces);
        const uint4 *from =
            (const uint4 *)a.queries + ((size_t)job.row_of_query(n) * a.heads + job.head_of(n) - n) * pieces + item;
        copy_async(shared_memory() + (item + n) * 16, from);
    }

    /* Keys and values take turns: each is fetched while the other is used. Latent ones share a buffer. */
    attend_warp<SIZE, VALUES, CELLS> mine;
    fetch(a.keys, job.first_tile, page, keys_at);
#pragma unroll 1
    for (int tile = job.first_tile; tile < job.end_tile; tile++) {
        bool more = tile + 1 < job.end_tile;
        if (CELLS == 16 && a.keys.type != QUANT_F16 && more) /* threads wait for cells that they must convert */
            prefetch_page(next_page);
        if (latent)
            copies_commit();
        else
            fetch(a.values, tile, page, values_at);
        page = next_page, next_page = page_of(tile + 2);
        copies_wait<1>();
        sync_block();
        mine.template score<AHEAD>(a, shared_memory() + query_line,
                                   shared_memory() + keys_at + cell_warp * CELLS * key_pitch,
                                   tile * tile_cells + cell_warp * CELLS, seen, ahead);
        if (!latent) {
            copies_wait<0>();
            sync_block();
            if (more)
                fetch(a.keys, tile + 1, page, keys_at);
        }
        mine.add_values(shared_memory() + values_at + cell_warp * CELLS * value_pitch + first_value * 2, value_pitch,
                        value_count);
        sync_block();
        if (latent && more)
            fetch(a.keys, tile + 1, page, keys_at);
    }

    /* Through shared memory, eight queries of each warp at a time, as [cell warp][query] parts. */
    int pitch = size + 8, part_pitch = a.query_warps * 8 * pitch;
#pragma unroll 1
    for (int h = 0; h < 2 && h * 8 < job.queries; h++) {
        float total = mine.total_of(h);
        float *run = (float *)shared_memory() + cell_warp * part_pitch + (query_warp * 8 + lane / 4) * pitch;
        if (h)
            sync_block();
        mine.put(h, total, run, pitch, first_value, value_count, size);
        sync_block();
#pragma unroll 1
        for (int slot = warp_index(); slot < a.query_warps * 8; slot += warps) {
            int n = slot / 8 * 16 + h * 8 + slot % 8;
            if (n < job.queries)
                query_writer<SIZE>(a, job, n).template write<CELLS == 16 ? PAGE_CELLS / 16 : 1>(
                    a, (const float *)shared_memory() + slot * pitch, a.cell_warps, part_pitch);
        }
    }
}
