/* The core of products for a few rows, dense or through experts. Each weight is read once, in the file's layout.
 *
 * A unit of work is one strip of one tile. Each warp has one matrix type and a list of units, one in each lane, and
 * runs a private pipeline: it copies units to shared memory ahead of their use, unpacks them to f16 in registers, and
 * multiplies them by the rows, which are the columns of the product. The order of every sum follows from the shapes
 * alone, never from the rows.
 *
 * In a small model the time goes to the instructions between one kernel's last store and the next one's, at several
 * cycles each. So all that can be done before await_inputs is, the first copies included. */
#pragma once

#include "backend/gpu/kernels/choose.cuh"
#include "backend/gpu/kernels/prepare.cuh"
#include "backend/gpu/kernels/stage.cuh"

/* What a block does. */
struct matvec_block {
    const product_part *part;
    int first_row, rows, first_line, matrix;
    int tiles; /* of the part's first matrix: jobs if has_jobs, else groups */
    const expert_groups *groups;
    int first_group;
    bool single;

    MEMBER matvec_block(const matvec_args &a, matvec_mode mode, bool single, int most_rows = FEW_ROWS)
        : part(a.parts), first_row(single ? 0 : (int)blockIdx.x * most_rows),
          rows(single ? 1 : min(most_rows, a.rows - first_row)), matrix(0)
    {
        int job = (int)blockIdx.y;
        if (mode == MATVEC_DENSE) {
#pragma unroll
            for (int p = 1; p < MAX_PARTS; p++)
                if (p < a.part_count && job >= a.parts[p].first_block)
                    part = a.parts + p;
            job -= part->first_block;
            matrix = (int)blockIdx.z;
        }
        groups = single ? NULL : a.groups + blockIdx.x;
        this->single = single;
        if (has_jobs(mode)) {
            job *= part->jobs_per_block;
            tiles = min(part->jobs_per_block, part->jobs - job);
        }
        first_line = job * part->lines;
        first_group = mode == MATVEC_EXPERTS_UP ? (int)blockIdx.z : 0;
    }

    MEMBER bool has_jobs(matvec_mode mode) const
    {
        return mode == MATVEC_DENSE || (mode == MATVEC_EXPERTS_UP && single);
    }

    /* Gate and up cut the groups into as few shares as they can, of even size. */
    MEMBER void count_groups(const matvec_args &a, matvec_mode mode)
    {
        tiles = single ? a.routing.used : uniform(groups->count);
        if (mode != MATVEC_EXPERTS_UP)
            return;
        int shares = (quotient(tiles - 1, a.wave * part->jobs_per_block) + 1) * a.wave, mine = (int)blockIdx.z;
        first_group = quotient(tiles * mine, shares);
        tiles = mine < shares ? quotient(tiles * (mine + 1), shares) - first_group : 0;
    }

    /* A single row has a group for each choice; which expert that is comes later. */
    MEMBER expert_group group(int tile) const
    {
        return !single ? groups->groups[first_group + tile] : expert_group{0, first_group + tile, 1, 0};
    }
};

/* Shared memory, after each warp's stages. */
struct matvec_memory {
    float *sums; /* [chain][sum][line], with lines g and g + 8 side by side */
    float *scratch;
    uint4 *own_input;   /* one row, packed */
    expert_pair *pairs; /* in its place, for the down projection */

    MEMBER explicit matvec_memory(const matvec_args &a)
        : sums((float *)(shared_memory() + a.sums_at)), scratch((float *)(shared_memory() + a.extra_at)),
          own_input((uint4 *)(scratch + MATVEC_WARPS)), pairs((expert_pair *)own_input)
    {
    }
};

/* ---- Listing the units ---- */

struct unit {
    const uint8_t *data;
    int piece;     /* where its activations start */
    uint32_t rows; /* of each column, in four bits */
    uint32_t info;
    int tile;

    /* The fields of `info`; the unit's first sum is above them. */
    enum {
        COLUMNS = 31,
        BLOCKS_SHIFT = 5 /* of 32 inputs, up to 8 */,
        ADDS = 1 << 9,
        NEW_INPUT = 1 << 10,
        SUM_SHIFT = 11
    };
};

/* A warp's share of its matrix's (chain, tile) items; it does a strip of each in every round. Tiles vary fastest, so
 * that the activations of a strip are loaded once for all of them. */
struct warp_share {
    int side;
    const gpu_matrix &w;
    int strips, tiles, first, items, units;

    MEMBER explicit warp_share(const matvec_block &b)
        : side(uniform(warp_index()) >= b.part->first_warps), w(b.part->w[side]), strips((w.inputs + STRIP - 1) / STRIP)
    {
    }

    MEMBER void divide(const matvec_block &b, matvec_mode mode)
    {
        int warps = side ? (int)blockDim.x / WARP - b.part->first_warps : b.part->first_warps;
        int place = warp_index() - (side ? b.part->first_warps : 0), chains = min(b.part->chains, strips);
        tiles = mode == MATVEC_EXPERTS_DOWN && side ? (b.rows + 7) / 8 : b.tiles;
        first = quotient(tiles * chains * place, warps);
        items = quotient(tiles * chains * (place + 1), warps) - first;
        int rounds = quotient(strips, chains), last_chains = strips - rounds * chains;
        units = uniform(rounds * items + max(0, min(items, last_chains * tiles - first)));
    }

    /* A single row's units are listed before its experts are known, with `data` as an offset. */
    MEMBER bool awaits_choice(const matvec_block &b, matvec_mode mode) const
    {
        return mode != MATVEC_DENSE && b.single && !(mode == MATVEC_EXPERTS_DOWN && side);
    }

    MEMBER unit make_unit(const matvec_args &a, const matvec_block &b, matvec_mode mode, int number) const
    {
        const product_part &part = *b.part;
        number = min(number, units - 1);
        int round = quotient(number, items), item = first + number - round * items;
        int chain = quotient(item, tiles), tile = item - chain * tiles;
        int strip = round * part.chains + chain, line = b.first_line, matrix = b.matrix;
        int columns = b.rows,
            sum = (tile * (part.w[1].outputs ? 2 : 1) + side) * min(b.rows, mode == MATVEC_DENSE ? 16 : 8);
        int input_run = (int)blockIdx.x, input_strips = a.packed.pitch;
        bool new_input = tile == 0 || item == first;
        unit u = {NULL, b.matrix * strips * STRIP_PIECES, 0x76543210, 0};
        if (b.has_jobs(mode)) {
            line += tile * part.lines;
        } else if (mode == MATVEC_EXPERTS_DOWN && side) {
            columns = min(8, b.rows - 8 * tile), sum = b.rows * a.routing.used + 8 * tile;
            u.piece = a.shared_piece, u.rows += tile * 0x88888888, input_strips = strips, new_input = true;
        } else {
            expert_group group = b.group(tile);
            matrix = group.expert, columns = group.count, new_input = true;
            if (mode == MATVEC_EXPERTS_UP)
                u.rows = group.rows;
            else
                sum = group.first_place, input_run = input_run * a.most_groups + tile, new_input = true;
        }
        u.data = (const uint8_t *)((awaits_choice(b, mode) ? 0 : (uintptr_t)matrix_address(w, matrix)) +
                                   (size_t)line * w.line_bytes + strip * w.strip_bytes);
        u.tile = tile;
        u.piece += (input_run * input_strips + strip) * STRIP_PIECES;
        if (b.single)
            u.piece = ((mode != MATVEC_EXPERTS_DOWN ? 0
                        : side                      ? a.routing.used
                                                    : tile) *
                           a.packed.pitch +
                       strip) *
                      WARP;
        u.info = columns | min(8, w.inputs / 32 - 8 * strip) << unit::BLOCKS_SHIFT | (round ? unit::ADDS : 0) |
                 (new_input || lane_index() == 0 ? unit::NEW_INPUT : 0) | (chain * part.sums + sum) << unit::SUM_SHIFT;
        return u;
    }
};

/* ---- Multiplying ---- */

/* These have at most eight lines in a tile. */
BOTH_SIDES bool is_float_type(int type)
{
    return type == QUANT_F32 || type == QUANT_F16 || type == QUANT_BF16;
}

BOTH_SIDES bool is_staged_aligned(int type)
{
    return is_float_type(type) || type == QUANT_Q4_K || type == QUANT_Q5_K;
}

/* A warp's room for units, and this lane's places in it. */
template <uint64_t TYPES>
struct warp_stages {
    static constexpr int EACH = strip_pieces::most_each(TYPES);
    const matvec_args &a;
    uint8_t *stages;
    strip_pieces pieces;
    int offsets[EACH];
    int line_room[2], line_offset[2]; /* of lines g and g + 8, in a stage and in the matrix */

    MEMBER warp_stages(const matvec_args &args, const gpu_matrix &w, int lines)
        : a(args), stages(shared_memory() + uniform(warp_index()) * a.stages * a.stage_bytes), pieces(w, lines)
    {
#pragma unroll
        for (int n = 0; n < EACH; n++)
            settle(offsets[n] = pieces.offset(n));
#pragma unroll
        for (int h = 0; h < 2; h++) {
            int line = (lane_index() / 4 + 8 * h) & (lines - 1);
            settle(line_room[h] = (line * pieces.in_line + (pieces.padded_run ? lane_index() % 4 : 0)) * 16);
            settle(line_offset[h] = line * w.line_bytes);
        }
    }

    /* Of line g + 8h. `address` is the low word of the unit's. */
    template <int TYPE>
    MEMBER const uint8_t *strip_in(const uint8_t *stage, uint32_t address, int h) const
    {
        return stage + line_room[h] + (is_staged_aligned(TYPE) ? 0 : (address + line_offset[h]) % 16);
    }
};

/* Up to 32 units, one in each lane. */
template <typename Stages>
struct unit_list : Stages {
    using Stages::Stages;
    unit mine;
    int count;

    MEMBER const uint8_t *address_of(int number) const
    {
        uint64_t bits = (uintptr_t)mine.data;
        return (const uint8_t *)(shuffle_from((uint32_t)bits, number) |
                                 (uint64_t)shuffle_from((uint32_t)(bits >> 32), number) << 32);
    }

    MEMBER void list(const warp_share &share, const matvec_block &b, matvec_mode mode, int first)
    {
        count = min((int)WARP, share.units - first);
        if (count > 0)
            mine = share.make_unit(this->a, b, mode, first + lane_index());
    }
};

/* The vendor's pipeline<TYPES, GROUPS, SINGLE> is a unit_list with `begin`, which starts to fetch, and `run`, which
 * multiplies. It has GROUPS of eight columns; a SINGLE row's activations stay in shared memory. */
#include "pipeline.cuh"

/* Adds up the chains of one output. */
struct chain_sum {
    const float *first;
    int chains, step;

    MEMBER chain_sum(const matvec_memory &m, const product_part &part, int side, int line)
        : first(m.sums + line % 8 * 2 + line / 8), chains(min(part.chains, (part.w[side].inputs + STRIP - 1) / STRIP)),
          step(part.sums * TILE_LINES)
    {
    }

    /* FOURS of them are loaded at once; the order of the additions is the same. */
    template <int FOURS = 1>
    MEMBER float total(int sum) const
    {
        float all = 0;
        const float *at = first + sum * TILE_LINES;
#pragma unroll 1
        for (int left = chains; left > 0; left -= 4 * FOURS, at += 4 * FOURS * step) {
            float values[4 * FOURS];
#pragma unroll
            for (int n = 0; n < 4 * FOURS; n++)
                values[n] = n < left ? at[n * step] : 0;
#pragma unroll
            for (int n = 0; n < 4 * FOURS; n += 4)
                all += (values[n] + values[n + 1]) + (values[n + 2] + values[n + 3]);
        }
        return all;
    }
};
