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
constexpr int NO_PIECE = INT32_MIN;

DEVICE int input_piece(const matvec_args &a, const matvec_block &b, matvec_mode mode, int n)
{
    int strip = n / WARP, within = strip, routed = a.routing.used * a.packed.pitch;
    int first = b.matrix * a.input_strips * STRIP_PIECES, inputs = b.part->w[0].inputs;
    if (mode == MATVEC_EXPERTS_DOWN && strip >= routed)
        within = strip -= routed, first = a.shared_piece, inputs = b.part->w[1].inputs;
    else if (mode == MATVEC_EXPERTS_DOWN)
        within -= quotient(strip, a.packed.pitch) * a.packed.pitch;
    bool real = within * STRIP + n % 4 * 64 + n / 4 % 8 * 8 < inputs;
    return real ? first + strip * STRIP_PIECES + n / 4 % 8 * PIECE_STEP + n % 4 : NO_PIECE;
}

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
        auto fetch = [&](int n, int piece) {
            copy_async(m.own_input + n, (const uint4 *)a.packed.data + (piece != NO_PIECE ? piece : 0),
                       piece != NO_PIECE);
        };
        constexpr int READY = 3;
        int ready[READY];
#pragma unroll
        for (int k = 0; k < READY; k++)
            settle(ready[k] = input_piece(a, b, mode, me + k * MATVEC_THREADS));
        when_ready();
#pragma unroll
        for (int k = 0; k < READY; k++)
            if (me + k * MATVEC_THREADS < pieces)
                fetch(me + k * MATVEC_THREADS, ready[k]);
#pragma unroll 1
        for (int n = me + READY * MATVEC_THREADS; n < pieces; n += MATVEC_THREADS)
            fetch(n, input_piece(a, b, mode, n));
        copies_commit();
        copies_wait<0>();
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
    int tile, line, output, column;
    void *place; /* NULL if there is no such output */

    MEMBER single_output(const matvec_args &a, const matvec_block &b, matvec_mode mode)
    {
        bool down = mode == MATVEC_EXPERTS_DOWN;
        const product_part &part = *b.part;
        tile = down ? thread_index() % 16 : thread_index() / TILE_LINES;
        line = down ? thread_index() / 16 : thread_index() % TILE_LINES;
        output = b.first_line + (down ? 0 : tile * part.lines) + line;
        column = part.column + b.matrix * a.group_columns + output;
        bool exists = line < part.lines && output < part.w[0].outputs && tile < (down ? 1 : b.tiles);
        place = exists ? place_in(part.out, b.first_group * FEW_ROWS, column) : NULL;
    }
};

DEVICE void finish_tile(const matvec_args &a, const matvec_block &b, const matvec_memory &m, matvec_mode mode,
                        const single_output &o, int matrix, float addend)
{
    const product_part &part = *b.part;
    bool paired = mode == MATVEC_EXPERTS_UP || part.w[1].outputs;
    chain_sum chains(m, part, 0, o.line);
    sync_block();
    if (!o.place)
        return;
    float y = chains.total<2>(paired ? 2 * o.tile : o.tile), up = paired ? chains.total<2>(2 * o.tile + 1) : 0;
    if (a.has_biases)
        y = scale_and_bias(part.w[0], matrix, o.output, y), up = scale_and_bias(part.w[1], matrix, o.output, up);
    if (paired)
        y = apply_glu(a.finish.glu, y, up);
    store_at(o.place, part.out.format, mode == MATVEC_DENSE ? finish_value(a.finish, 0, o.column, y, addend) : y);
}

DEVICE void finish_mix(const matvec_args &a, const matvec_block &b, const matvec_memory &m, const single_output &o,
                       choice chosen, float shared_weight, float addend)
{
    const product_part &part = *b.part;
    int used = a.routing.used, output = min(o.output, part.w[0].outputs - 1);
    chain_sum routed_chains(m, part, 0, o.line), shared_chains(m, part, 1, o.line);
    sync_block();
    float routed = routed_chains.total(min(o.tile, used - 1)), shared = shared_chains.total(used);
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
    if (o.place)
        store_at(o.place, part.out.format, (y + shared_weight * shared) * a.finish.scale + addend);
}

template <uint64_t TYPES, matvec_mode mode>
DEVICE void single(const matvec_args &a)
{
    constexpr bool UP = mode == MATVEC_EXPERTS_UP, DOWN = mode == MATVEC_EXPERTS_DOWN;
    matvec_memory m(a);
    matvec_block b(a, mode, true);
    warp_share share(b);
    pipeline<TYPES, 1, true> pipe(a, share.w, b.part->lines);
    if (DOWN)
        b.count_groups(a, mode);
    share.divide(b, mode);
    pipe.list(share, b, mode, 0);

    /* Gate and up must wait for the router, whose result the kernel after them can then read at once. */
    const uint8_t **tables = (const uint8_t **)(m.own_input + a.input_strips * WARP);
    if (UP) {
        prefetch_routing(a.routing);
        load_input(a, b, m, mode, [&] {
#pragma unroll 1
            for (int e = thread_index(); e < a.routing.experts; e += MATVEC_THREADS) {
                const uint8_t *gate = b.part->w[0].table[e], *up = b.part->w[1].table[e];
                tables[e] = gate, tables[a.routing.experts + e] = up;
            }
            if (!a.input_is_old)
                await_inputs(a.stamp);
        });
        if (a.input_is_old)
            await_inputs(a.stamp);
    }
    ranking ranked = {};
    if constexpr (UP || DOWN)
        ranked = rank_experts<has_common_types(TYPES)>(a.routing, 0, UP ? b.first_group + 1 : a.routing.used);
    int matrix = mode == MATVEC_DENSE ? b.matrix : 0;
    if (share.awaits_choice(b, mode) && (UP || pipe.count > 0)) {
        matrix = (int)shuffle_from((uint32_t)ranked.expert, UP ? b.first_group : pipe.mine.tile);
        const uint8_t *const *table = UP ? tables + share.side * a.routing.experts : share.w.table;
        pipe.mine.data = table[matrix] + (uintptr_t)pipe.mine.data;
    }
    pipe.begin();

    single_output o(a, b, mode);
    settle(o.place);
    choice chosen = {};
    float addend = 0, shared_weight = 1;
    if (DOWN) {
        choice all = ranked.weigh(a.routing, 0);
        chosen = {(int)shuffle_from((uint32_t)all.expert, o.tile), as_float(shuffle_from(as_bits(all.weight), o.tile))};
        if (a.shared_logit.data)
            shared_weight = sigmoid(a.shared_logit.data[0]);
    }
    if (!UP) {
        const float *add = a.finish.add.data && o.place ? a.finish.add.data + o.column : NULL;
        load_input(a, b, m, mode, [&] {
            await_inputs(a.stamp);
            addend = add ? *add : 0;
        });
    }
    with_type<TYPES>(share.w.type, [&](auto tag) { pipe.template run<decltype(tag)::type>(m); });
    if (DOWN)
        finish_mix(a, b, m, o, chosen, shared_weight, addend);
    else
        finish_tile(a, b, m, mode, o, matrix, addend);
}
