/* Dense products for 9 to 64 rows on the tensor cores, with the same sums as single.cuh. units.cuh has the method.
 *
 * A block has GROUPS of eight rows, and a processor to itself. So many rows' activations outweigh the weights of a
 * unit, so a warp keeps those of a strip in registers for all of its tiles. Sums stay in the order of the tensor cores'
 * results: a fragment is one group's sums for one tile, four in each lane. */
#pragma once

#include "backend/gpu/kernels/units.cuh"

/* A warp's share, one strip after another: all strips of a chain, and then those of the next. */
struct strip_walk {
    int chain, strip, first_tile, tiles; /* it has ended when there are no tiles */
    int items_left;

    MEMBER explicit strip_walk(const warp_share &share)
        : chain(uniform(quotient(share.first, share.tiles))), strip(chain),
          first_tile(uniform(share.first) - chain * share.tiles), items_left(uniform(share.items))
    {
        tiles = min(share.tiles - first_tile, items_left);
    }

    MEMBER void advance(const warp_share &share, int chains)
    {
        strip += chains;
        if (strip < share.strips)
            return;
        items_left -= tiles;
        strip = ++chain, first_tile = 0, tiles = min(share.tiles, items_left);
    }
};

/* Of this lane's sums for a tile's first group, in fours. */
template <int GROUPS>
DEVICE int fragment_at(const product_part &part, int chain, int tile, int side)
{
    return chain * part.sums * (TILE_LINES / 4) + (tile * sides_of(&part) + side) * GROUPS * WARP + lane_index();
}

/* It starts to fetch weights as it is made. */
template <uint64_t TYPES, int GROUPS>
struct wide_warp : tensor_stages<TYPES> {
    using base = tensor_stages<TYPES>;
    using base::a, base::stages;

    const matvec_block &b;
    const warp_share &share;
    const uint8_t *weights; /* of the block */
    int tile_bytes;
    strip_walk ahead; /* of the copies */
    const uint8_t *next_unit;
    int units_left; /* in its strip */

    MEMBER wide_warp(const matvec_args &args, const matvec_block &block, const warp_share &own)
        : base(args, own.w, block.part->lines), b(block), share(own),
          weights(matrix_address(own.w, b.matrix) + (size_t)b.first_line * own.w.line_bytes),
          tile_bytes(b.part->lines * own.w.line_bytes), ahead(own), next_unit(weights + offset_of(ahead)),
          units_left(ahead.tiles)
    {
#pragma unroll 1
        for (int s = 0; s < a.stages; s++)
            fetch(stages + s * a.stage_bytes);
    }

    MEMBER int offset_of(const strip_walk &at) const
    {
        return at.first_tile * tile_bytes + at.strip * share.w.strip_bytes;
    }

    /* Always makes a group of copies, so that waiting can count them. */
    template <int PIECES = 0, bool ALIGNED = false>
    MEMBER void fetch(uint8_t *stage)
    {
        if (units_left > 0) {
            this->template copy_unit<PIECES, ALIGNED>(next_unit, stage);
            next_unit += tile_bytes;
            if (--units_left == 0) {
                ahead.advance(share, b.part->chains);
                next_unit = weights + offset_of(ahead), units_left = ahead.tiles;
            }
        }
        copies_commit();
    }

    /* Calls visit(group, piece, address) for this lane's activations. Idle columns have none. */
    template <typename Visit>
    MEMBER void each_piece(int strip, Visit visit) const
    {
        int first = (b.first_row / FEW_ROWS * a.packed.pitch + b.matrix * share.strips + strip) * STRIP_PIECES;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            const uint4 *from = (const uint4 *)a.packed.data +
                                (first + group / 2 * a.packed.pitch * STRIP_PIECES + group % 2 * WARP + lane_index());
            if (lane_index() / 4 + 8 * group < b.rows) {
#pragma unroll
                for (int piece = 0; piece < 8; piece++)
                    visit(group, piece, from + piece * PIECE_STEP);
            }
        }
    }

    /* Copies can start a strip early and take no registers. Each lane reads only what it has copied. */
    MEMBER uint4 *inbox() const
    {
        return (uint4 *)(shared_memory() + a.extra_at) + (warp_index() * GROUPS * 8 * WARP + lane_index());
    }

    MEMBER void fill_inbox(const strip_walk &at) const
    {
        if (a.has_inboxes && at.tiles > 0)
            each_piece(at.strip, [&](int group, int n, const uint4 *from) {
                copy_async(inbox() + (group * 8 + n) * WARP, from);
            });
    }

    /* The copies into the inbox are in the oldest of the last `groups` groups. */
    MEMBER void load_activations(int strip, int groups, uint4 (&x)[GROUPS][8]) const
    {
        if (a.has_inboxes) {
            wait_for_oldest(min(groups, (int)MATVEC_MAX_STAGES));
#pragma unroll
            for (int n = 0; n < 8 * GROUPS; n++)
                x[n / 8][n % 8] = inbox()[n * WARP];
        } else {
            each_piece(strip, [&](int group, int n, const uint4 *from) { x[group][n] = *from; });
        }
    }

    static MEMBER void keep(float4 *fragments, bool adds, const float (&y)[GROUPS][4])
    {
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            float4 v = {y[group][0], y[group][1], y[group][2], y[group][3]};
            if (adds) {
                float4 before = fragments[group * WARP];
                v = {before.x + v.x, before.y + v.y, before.z + v.z, before.w + v.w};
            }
            fragments[group * WARP] = v;
        }
    }

    template <int TYPE>
    MEMBER void run(float4 *sums)
    {
        uint4 x[GROUPS][8] = {};
        uint8_t *stage = stages;
        strip_walk next(share);
        fill_inbox(next);
        if (a.has_inboxes)
            copies_commit();
#pragma unroll 1
        for (int groups = 1; next.tiles > 0;) {
            strip_walk at = next;
            next.advance(share, b.part->chains);
            load_activations(at.strip, groups, x);
            fill_inbox(next);
            clear_past_line(share.w.inputs / 32 - 8 * at.strip, x);
            groups = at.tiles;
            uint32_t address = (uint32_t)(uintptr_t)weights + offset_of(at);
            float4 *own = sums + fragment_at<GROUPS>(*b.part, at.chain, at.first_tile, share.side);
            int step = sides_of(b.part) * GROUPS * WARP;
#pragma unroll 1
            for (int left = at.tiles; left > 0; left--, address += tile_bytes, own += step) {
                float y[GROUPS][4];
                wait_for_oldest(a.stages);
                this->template multiply<TYPE>(
                    address, stage, [&](int group, int piece) { return x[group][piece]; }, y);
                sync_warp();
                fetch<lane_strip<TYPE>::PIECES, TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K>(stage);
                keep(own, at.strip != at.chain, y);
                stage = this->stage_after(stage);
            }
        }
    }
};

/* A thread finishes two rows of one line, in every fourth fragment. */
template <int GROUPS>
struct wide_output {
    int tile, group, row, output;
    bool exists[2];

    MEMBER wide_output(const matvec_block &b, int fragment) : tile(fragment / GROUPS), group(fragment % GROUPS)
    {
        int line = lane_index() / 4 + warp_index() % 2 * 8;
        row = 8 * group + lane_index() % 4 * 2, output = b.first_line + tile * b.part->lines + line;
        bool has_line = tile < b.tiles && line < b.part->lines && output < b.part->w[0].outputs;
        exists[0] = has_line && row < b.rows, exists[1] = has_line && row + 1 < b.rows;
        row += b.first_row;
    }

    MEMBER float2 addends(const matvec_args &a, const matvec_block &b) const
    {
        int column = b.part->column + output;
        return {exists[0] ? addend_of(a.finish, row, column) : 0, exists[1] ? addend_of(a.finish, row + 1, column) : 0};
    }

    /* In the order of chain_sum. */
    MEMBER float2 total(const float4 *sums, const product_part &part, int side) const
    {
        const float4 *first = sums + fragment_at<GROUPS>(part, 0, tile, side) + group * WARP;
        const float2 *at = (const float2 *)first + warp_index() % 2;
        int step = part.sums * TILE_LINES / 2;
        float2 all = {};
#pragma unroll 1
        for (int left = min(part.chains, (part.w[0].inputs + STRIP - 1) / STRIP); left > 0; left -= 4, at += 4 * step) {
            float2 v[4];
#pragma unroll
            for (int n = 0; n < 4; n++)
                v[n] = n < left ? at[n * step] : float2{};
            all = {all.x + ((v[0].x + v[1].x) + (v[2].x + v[3].x)), all.y + ((v[0].y + v[1].y) + (v[2].y + v[3].y))};
        }
        return all;
    }

    MEMBER void finish(const matvec_args &a, const matvec_block &b, const float4 *sums, float2 added) const
    {
        const product_part &part = *b.part;
        bool paired = part.w[1].outputs;
        float2 first = total(sums, part, 0), second = paired ? total(sums, part, 1) : float2{};
        int column = part.column + b.matrix * a.group_columns + output;
#pragma unroll
        for (int n = 0; n < 2; n++) {
            float y = n ? first.y : first.x, up = n ? second.y : second.x;
            if (a.has_biases)
                y = scale_and_bias(part.w[0], b.matrix, output, y),
                up = scale_and_bias(part.w[1], b.matrix, output, up);
            if (paired)
                y = apply_glu(a.finish.glu, y, up);
            if (exists[n])
                store(part.out, row + n, column, finish_value(a.finish, row + n, column, y, n ? added.y : added.x));
        }
    }
};

template <uint64_t TYPES, int GROUPS>
DEVICE void wide(const matvec_args &a)
{
    matvec_block b(a, MATVEC_DENSE, false, 8 * GROUPS);
    warp_share share(b);
    share.divide(b, MATVEC_DENSE);
    wide_warp<TYPES, GROUPS> warp(a, b, share);
    float4 *sums = (float4 *)(shared_memory() + a.sums_at);
    await_inputs(a.stamp);
    float2 added = wide_output<GROUPS>(b, warp_index() / 2).addends(a, b);
    with_type<TYPES>(share.w.type, [&](auto tag) { warp.template run<decltype(tag)::type>(sums); });
    sync_block();
#pragma unroll 1
    for (int fragment = warp_index() / 2; fragment < b.tiles * GROUPS;) {
        wide_output<GROUPS> o(b, fragment);
        fragment += MATVEC_WARPS / 2;
        float2 later = wide_output<GROUPS>(b, fragment).addends(a, b);
        if (o.exists[0])
            o.finish(a, b, sums, added);
        added = later;
    }
}
