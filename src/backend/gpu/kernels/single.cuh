/* Products for one row, with the same sums as matvec.cuh. units.cuh has the method.
 *
 * A block has half of a processor, so that the next kernel gets ready beside it. It keeps the whole input in shared
 * memory, norming it on the way if need be, and each warp chooses the experts for itself. A warp has at most 32 units.
 *
 * More warps with fewer registers each were a fifth slower on an H200: with nearly all of the first-level cache given
 * to shared memory, a spilled register comes back from L2. */
#pragma once

#include "backend/gpu/kernels/units.cuh"

/* Piece n of the block's input is lane n % 4's piece n / 4 % 8 of strip n / 32. Past the end of a line it is zero. */
struct input_piece {
    const uint4 *from;

    MEMBER input_piece(const matvec_args &a, const matvec_block &b, matvec_mode mode, int n)
    {
        int strip = n / WARP, within = strip, routed = a.routing.used * a.packed.pitch;
        int first = b.matrix * a.input_strips * STRIP_PIECES, inputs = b.part->w[0].inputs;
        if (mode == MATVEC_EXPERTS_DOWN && strip >= routed)
            within = strip -= routed, first = a.shared_piece, inputs = b.part->w[1].inputs;
        else if (mode == MATVEC_EXPERTS_DOWN)
            within -= quotient(strip, a.packed.pitch) * a.packed.pitch;
        bool real = n < a.input_strips * WARP && within * STRIP + n % 4 * 64 + n / 4 % 8 * 8 < inputs;
        from = real ? (const uint4 *)a.packed.data + (first + strip * STRIP_PIECES + n / 4 % 8 * PIECE_STEP + n % 4)
                    : NULL;
    }

    MEMBER uint4 load() const
    {
        return from ? *from : uint4{0, 0, 0, 0};
    }
};

/* Makes ready, calls `when_ready` to wait for the input, and brings it to shared memory. */
template <typename Wait>
DEVICE void load_input(const matvec_args &a, const matvec_block &b, const matvec_memory &m, matvec_mode mode,
                       Wait when_ready)
{
    int pieces = a.input_strips * WARP, me = thread_index();
    auto place_of = [&](unsigned column) {
        return m.own_input + column / STRIP * WARP + column / 8 % 8 * 4 + column / 64 % 4;
    };
    if (mode == MATVEC_EXPERTS_DOWN || a.packed.data) {
        input_piece first(a, b, mode, me);
        when_ready();
        if (me < pieces)
            m.own_input[me] = first.load();
#pragma unroll 4
        for (int n = me + MATVEC_THREADS; n < pieces; n += MATVEC_THREADS)
            m.own_input[n] = input_piece(a, b, mode, n).load();
    } else {
        if (a.norm.width + 8 * me < 8 * pieces)
            *place_of(a.norm.width + 8 * me) = {0, 0, 0, 0};
        static_assert((int)MATVEC_THREADS == ROW_THREADS, "the whole block takes part");
        row_preparer preparer(a.norm);
        when_ready();
        preparer.run(a.in.data, m.scratch, [&](unsigned column, uint4 piece) { *place_of(column) = piece; });
    }
    sync_block();
}

/* One thread's output, with its addresses worked out beforehand. Dense and up: a thread for each line of each tile.
 * Down: sixteen threads for each line, one for each choice. */
struct single_output {
    int tile, line, column, row = 0;
    bool exists;

    MEMBER single_output(const matvec_args &a, const matvec_block &b, matvec_mode mode)
    {
        bool down = mode == MATVEC_EXPERTS_DOWN;
        tile = down ? thread_index() % 16 : thread_index() / TILE_LINES;
        line = down ? thread_index() / 16 : thread_index() % TILE_LINES;
        exists = line < b.part->lines && output(b, mode) < b.part->w[0].outputs && tile < (down ? 1 : b.tiles);
        column = b.part->column + b.matrix * a.group_columns + output(b, mode);
        if (mode == MATVEC_EXPERTS_UP)
            row = (b.first_group + tile) * FEW_ROWS;
    }

    MEMBER int output(const matvec_block &b, matvec_mode mode) const
    {
        return b.first_line + (mode == MATVEC_DENSE ? tile * b.part->lines : 0) + line;
    }
};

DEVICE void finish_tile(const matvec_args &a, const matvec_block &b, const matvec_memory &m, matvec_mode mode,
                        int matrix, float addend)
{
    single_output o(a, b, mode);
    const product_part &part = *b.part;
    bool paired = mode == MATVEC_EXPERTS_UP || part.w[1].outputs;
    chain_sum total(m, part, 0, o.line);
    if (!o.exists)
        return;
    float y = total(paired ? 2 * o.tile : o.tile), up = paired ? total(2 * o.tile + 1) : 0;
    if (a.has_biases)
        y = scale_and_bias(part.w[0], matrix, o.output(b, mode), y),
        up = scale_and_bias(part.w[1], matrix, o.output(b, mode), up);
    if (paired)
        y = apply_glu(a.finish.glu, y, up);
    store(part.out, o.row, o.column, mode == MATVEC_DENSE ? finish_value(a.finish, 0, o.column, y, addend) : y);
}

DEVICE void finish_mix(const matvec_args &a, const matvec_block &b, const matvec_memory &m, choice chosen,
                       float shared_weight, float addend)
{
    single_output o(a, b, MATVEC_EXPERTS_DOWN);
    const product_part &part = *b.part;
    int used = a.routing.used, output = min(o.output(b, MATVEC_EXPERTS_DOWN), part.w[0].outputs - 1);
    float routed = chain_sum(m, part, 0, o.line)(min(o.tile, used - 1)), shared = chain_sum(m, part, 1, o.line)(used);
    if (a.has_biases)
        routed = scale_and_bias(part.w[0], chosen.expert, output, routed),
        shared = scale_and_bias(part.w[1], 0, output, shared);
    routed = o.tile < used ? chosen.weight * routed : 0;
    float y = 0;
#pragma unroll 1
    for (int first = 0; first < used; first += 8) {
#pragma unroll
        for (int n = 0; n < 8; n++)
            y += as_float(shuffle_from(as_bits(routed), lane_index() / 16 * 16 + first + n));
    }
    if (o.exists)
        store(part.out, 0, o.column, (y + shared_weight * shared) * a.finish.scale + addend);
}

template <matvec_mode mode, bool RARE>
DEVICE void single(const matvec_args &a)
{
    matvec_memory m(a);
    matvec_block b(a, mode, true);
    warp_share share(b);
    pipeline<1, true> pipe(a, share.w, b.part->lines);
    if (mode != MATVEC_DENSE)
        b.count_groups(a);
    share.divide(b, mode);
    pipe.list(share, b, mode, 0);

    /* Gate and up must wait for the router, whose result the kernel after them can then read at once. */
    const uint8_t **tables = (const uint8_t **)(m.own_input + a.input_strips * WARP);
    if (mode == MATVEC_EXPERTS_UP) {
#pragma unroll 1
        for (int e = thread_index(); e < a.routing.experts; e += MATVEC_THREADS)
            tables[e] = b.part->w[0].table[e], tables[a.routing.experts + e] = b.part->w[1].table[e];
        load_input(a, b, m, mode, [&] {
            if (!a.input_is_old)
                await_inputs(a.stamp);
        });
        if (a.input_is_old)
            await_inputs(a.stamp);
    }
    choice chosen = mode == MATVEC_DENSE ? choice{} : choose_experts(a.routing, 0);
    auto expert_of = [&](int tile) { return (int)shuffle_from((uint32_t)chosen.expert, b.first_group + tile); };
    const uint8_t *const *table = mode == MATVEC_EXPERTS_UP ? tables + share.side * a.routing.experts : share.w.table;
    if (share.awaits_choice(b, mode) && pipe.count > 0)
        pipe.mine.data = table[expert_of(pipe.mine.tile)] + (uintptr_t)pipe.mine.data;
    pipe.begin();

    /* Where a warp's stages cannot hold all its units, the rest wait in the L2 cache. */
    if (mode != MATVEC_DENSE && pipe.count > a.stages) {
#pragma unroll 1
        for (int number = a.stages; number < min(pipe.count, a.stages + 4); number++)
            prefetch(pipe.address_of(number) + min(lane_index() / 2, b.part->lines - 1) * share.w.line_bytes +
                     lane_index() % 2 * (share.w.strip_bytes - 1));
    }

    float addend = 0, shared_weight = 1;
    if (mode == MATVEC_EXPERTS_DOWN && a.shared_logit.data)
        shared_weight = sigmoid(a.shared_logit.data[0]);
    if (mode != MATVEC_EXPERTS_UP) {
        single_output o(a, b, mode);
        const float *add = a.finish.add.data && o.exists ? a.finish.add.data + o.column : NULL;
        load_input(a, b, m, mode, [&] {
            await_inputs(a.stamp);
            addend = add ? *add : 0;
        });
    }
    with_type<RARE>(share.w.type, [&](auto tag) { pipe.template run<decltype(tag)::type>(m); });
    sync_block();

    if (mode == MATVEC_EXPERTS_DOWN) {
        int place = lane_index() % 16;
        chosen = {expert_of(place), as_float(shuffle_from(as_bits(chosen.weight), place))};
        finish_mix(a, b, m, chosen, shared_weight, addend);
    } else {
        finish_tile(a, b, m, mode, mode == MATVEC_DENSE ? b.matrix : expert_of(thread_index() / TILE_LINES), addend);
    }
}
