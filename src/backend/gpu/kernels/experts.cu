/* Around the experts' products for many rows: choosing, sorting by expert, and mixing the results. */
#include "backend/gpu/kernels/choose.cuh"

/* A warp for each row. */
DEVICE void route(const route_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x * ROUTE_WARPS + warp_index();
    if (row >= a.rows)
        return;
    choice mine = choose_experts(a.routing, row);
    if (lane_index() < a.routing.used) {
        store(a.out, row, lane_index(), (float)mine.expert);
        store(a.out, row, a.routing.used + lane_index(), mine.weight);
    }
}

/* A block for each FEW_ROWS rows, and a warp for each of those. */
DEVICE void group(const group_args &a)
{
    struct memory {
        int rows_of[MOST_EXPERTS], first_place[MOST_EXPERTS][FEW_ROWS / 8], groups, places;
    } &m = *(memory *)shared_memory();
    for (int expert = thread_index(); expert < a.routing.experts; expert += FEW_ROWS * WARP)
        m.rows_of[expert] = 0;
    if (thread_index() == 0)
        m.groups = m.places = 0;
    prefetch_routing(a.routing);
    sync_block();
    await_inputs(a.stamp);
    int within = warp_index(), row = (int)blockIdx.x * FEW_ROWS + within;
    expert_groups &out = a.out[blockIdx.x];
    choice mine = choose_experts(a.routing, min(row, a.rows - 1));
    bool is_pair = row < a.rows && lane_index() < a.routing.used;
    if (is_pair)
        atomic_add(m.rows_of + mine.expert, 1 << within);
    sync_block();
    uint32_t all = m.rows_of[mine.expert];
    int rank = count_bits(all & ((1u << within) - 1));
    if (is_pair && rank % 8 == 0) {
        expert_group made = {mine.expert, 0, 0, 0};
#pragma unroll 1
        for (uint32_t left = all >> within << within; left && made.count < 8; left &= left - 1)
            made.rows |= count_bits(~left & (left - 1)) << 4 * made.count++;
        made.first_place = m.first_place[mine.expert][rank / 8] = atomic_add(&m.places, made.count);
        out.groups[atomic_add(&m.groups, 1)] = made;
    }
    sync_block();
    if (is_pair)
        out.pairs[within * a.routing.used + lane_index()] = {
            mine.weight, (uint16_t)mine.expert, (uint16_t)(m.first_place[mine.expert][rank / 8] + rank % 8)};
    if (thread_index() == 0)
        out.count = m.groups;
}

/* One block, with a thread for each expert. Places within an expert vary from run to run; no result depends on them. */
DEVICE void sort(const sort_args &a)
{
    static_assert((int)SORT_THREADS == (int)MOST_EXPERTS, "a thread for each expert");
    int *counts = (int *)shared_memory(), *next = counts + MOST_EXPERTS;
    int me = thread_index(), used = a.routing.used, pairs = a.rows * used;
    counts[me] = 0;
    await_inputs(a.stamp);
    sync_block();
    auto expert_of = [&](int pair) { return (int)row_of(a.routing.routes, pair / used)[pair % used]; };
#pragma unroll 4
    for (int pair = me; pair < pairs; pair += SORT_THREADS)
        atomic_add(counts + expert_of(pair), 1);
    sync_block();
    if (me < a.routing.experts) {
        int first = 0, block = 0;
        for (int expert = 0; expert < me; expert++)
            first += counts[expert], block += (counts[expert] + GEMM_ROWS - 1) / GEMM_ROWS;
        next[me] = first;
        for (int done = 0; done < counts[me]; done += GEMM_ROWS)
            a.blocks[block++] = {me, first + done, min((int)GEMM_ROWS, counts[me] - done)};
        if (me == a.routing.experts - 1)
            *a.block_count = block;
    }
    sync_block();
#pragma unroll 4
    for (int pair = me; pair < pairs; pair += SORT_THREADS) {
        int place = atomic_add(next + expert_of(pair), 1);
        a.place[pair] = place;
        a.row_at[place] = pair / used;
    }
}

/* Grid: (row, runs of ROW_THREADS columns). */
DEVICE void mix(const mix_args &a)
{
    await_inputs(a.stamp);
    int row = (int)blockIdx.x, column = (int)(blockIdx.y * ROW_THREADS + threadIdx.x), used = a.routing.used;
    if (column >= a.width)
        return;
    const float *weights = row_of(a.routing.routes, row) + used;
    float y = 0;
#pragma unroll 4
    for (int n = 0; n < used; n++)
        y = fmaf(weights[n], row_of(a.results, a.place[row * used + n])[column], y);
    if (a.shared.data)
        y = fmaf(a.shared_logit.data ? sigmoid(row_of(a.shared_logit, row)[0]) : 1, row_of(a.shared, row)[column], y);
    store(a.out, row, column, finish_value(a.finish, row, column, y, addend_of(a.finish, row, column)));
}

KERNEL(route, route_args, ROUTE_WARPS *WARP, 1, route)
KERNEL(group, group_args, FEW_ROWS *WARP, 1, group)
KERNEL(sort, sort_args, SORT_THREADS, 1, sort)
KERNEL(mix, mix_args, ROW_THREADS, 1, mix)
