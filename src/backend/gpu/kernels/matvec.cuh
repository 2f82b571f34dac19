/* Products for 2 to 64 rows, 16 in each block. units.cuh has the method. */
#pragma once

#include "backend/gpu/kernels/units.cuh"

/* A thread finishes one line of every sixteenth item. An item is a row of a tile. */
struct finisher {
    int line, item, row, tile;

    MEMBER finisher(const matvec_block &b, matvec_mode mode)
        : line(thread_index() % TILE_LINES), item(thread_index() / TILE_LINES)
    {
        locate(b, mode);
    }

    MEMBER void locate(const matvec_block &b, matvec_mode mode)
    {
        int tiles = mode == MATVEC_EXPERTS_DOWN ? 1 : b.tiles;
        row = quotient(item, tiles), tile = item - row * tiles;
    }

    MEMBER int output(const matvec_block &b, matvec_mode mode) const
    {
        return b.first_line + (mode == MATVEC_DENSE ? tile * b.part->lines : 0) + line;
    }

    MEMBER bool has_output(const matvec_block &b, matvec_mode mode) const
    {
        return row < b.rows && line < b.part->lines && output(b, mode) < b.part->w[0].outputs;
    }

    MEMBER float addend(const matvec_args &a, const matvec_block &b, matvec_mode mode) const
    {
        return a.finish.add.data && has_output(b, mode)
                   ? row_of(a.finish.add, b.first_row + row)[b.part->column + output(b, mode)]
                   : 0;
    }
};

/* For dense jobs and for the experts' gate and up, whose rows are the columns of a group. */
DEVICE void finish_tiles(const matvec_args &a, const matvec_block &b, const matvec_memory &m, matvec_mode mode,
                         finisher f, float addend)
{
    const product_part &part = *b.part;
    bool dense = mode == MATVEC_DENSE, paired = part.w[1].outputs;
    int rows = dense ? b.rows : min(b.rows, 8), items = rows * b.tiles;
    chain_sum chains(m, part, 0, f.line);
#pragma unroll 1
    for (int first = f.item & ~1; first < items; first += MATVEC_THREADS / TILE_LINES) {
        expert_group group = dense ? expert_group{b.matrix, 0, rows, 0} : b.group(f.tile);
        if (f.has_output(b, mode) && f.row < group.count) {
            int output = f.output(b, mode), sum = f.tile * (paired ? 2 * rows : rows) + f.row;
            float y = scale_and_bias(part.w[0], group.expert, output, chains.total(sum));
            if (paired)
                y = apply_glu(a.finish.glu, y,
                              scale_and_bias(part.w[1], group.expert, output, chains.total(sum + rows)));
            int row =
                f.row + (dense ? b.first_row : ((int)blockIdx.x * a.most_groups + b.first_group + f.tile) * FEW_ROWS);
            int column = part.column + b.matrix * a.group_columns + output;
            store(part.out, row, column, dense ? finish_value(a.finish, row, column, y, addend) : y);
        }
        if (first + MATVEC_THREADS / TILE_LINES >= items)
            break;
        f.item += MATVEC_THREADS / TILE_LINES;
        f.locate(b, mode);
        addend = f.addend(a, b, mode);
    }
}

/* First every pair's result, weighted and left in its first chain; then their sums in routing order. */
DEVICE void finish_experts_down(const matvec_args &a, const matvec_block &b, const matvec_memory &m, const finisher &f,
                                float addend)
{
    const product_part &part = *b.part;
    int used = a.routing.used, pairs = b.rows * used, all = pairs + (part.w[1].outputs ? b.rows : 0);
    int output = min(f.output(b, MATVEC_EXPERTS_DOWN), part.w[0].outputs - 1);
    float *own = m.sums + f.line % 8 * 2 + f.line / 8;
#pragma unroll 1
    for (int n = f.item; n < all; n += (int)blockDim.x / TILE_LINES) {
        expert_pair pair = m.pairs[n];
        float sum = chain_sum(m, part, n >= pairs, f.line).total(pair.place);
        own[pair.place * TILE_LINES] = pair.weight * scale_and_bias(part.w[n >= pairs], pair.expert, output, sum);
    }
    sync_block();
    if (!f.has_output(b, MATVEC_EXPERTS_DOWN))
        return;
    float y = 0;
#pragma unroll 1
    for (int first = 0; first < used; first += 8) {
        float values[8];
#pragma unroll
        for (int n = 0; n < 8; n++)
            values[n] = own[m.pairs[f.row * used + min(first + n, used - 1)].place * TILE_LINES];
#pragma unroll
        for (int n = 0; n < 8; n++)
            y += first + n < used ? values[n] : 0;
    }
    y += all > pairs ? own[(pairs + f.row) * TILE_LINES] : 0;
    store(part.out, b.first_row + f.row, output, y * a.finish.scale + addend);
}

/* The routed pairs, and after them one for each row's shared expert. All were ready before the previous kernel. */
DEVICE void list_pairs(const matvec_args &a, const matvec_block &b, const matvec_memory &m)
{
    int me = thread_index(), pairs = b.rows * a.routing.used;
    if (me < pairs)
        m.pairs[me] = b.groups->pairs[me];
    if (me < b.rows)
        m.pairs[pairs + me] = {a.shared_logit.data ? sigmoid(row_of(a.shared_logit, b.first_row + me)[0]) : 1, 0,
                               (uint16_t)(pairs + me)};
}

/* GROUPS of eight columns. Experts need only one. */
template <uint64_t TYPES, matvec_mode mode, int GROUPS>
DEVICE void matvec(const matvec_args &a)
{
    matvec_memory m(a);
    matvec_block b(a, mode, false);
    warp_share share(b);
    pipeline<TYPES, GROUPS> pipe(a, share.w, b.part->lines);
    if (mode == MATVEC_EXPERTS_UP) {
        prefetch_range(b.part->w[0].table, a.routing.experts * 8);
        prefetch_range(b.part->w[1].table, a.routing.experts * 8);
        await_inputs(a.stamp); /* for the groups, which the kernel after this one can then read at once */
    }
    if (mode != MATVEC_DENSE) {
        b.count_groups(a, mode);
        if (b.tiles == 0)
            return;
    }
    share.divide(b, mode);
    auto begin_units = [&](int first) {
        pipe.list(share, b, mode, first);
        pipe.begin();
    };
    begin_units(0);
    if (mode == MATVEC_EXPERTS_DOWN)
        list_pairs(a, b, m);
    if (mode != MATVEC_EXPERTS_UP)
        await_inputs(a.stamp);
    float addend = finisher(b, mode).addend(a, b, mode);
#pragma unroll 1
    for (int next = WARP;; next += WARP) {
        constexpr bool AHEAD = mode != MATVEC_DENSE && !has_common_types(TYPES); /* which would spill */
        with_type<TYPES>(share.w.type, [&](auto tag) { pipe.template run<decltype(tag)::type, AHEAD>(m); });
        if (next >= share.units)
            break;
        begin_units(next);
    }
    sync_block();
    if (mode == MATVEC_EXPERTS_DOWN)
        finish_experts_down(a, b, m, finisher(b, mode), addend);
    else
        finish_tiles(a, b, m, mode, finisher(b, mode), addend);
}
