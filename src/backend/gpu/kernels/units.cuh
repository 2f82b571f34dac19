/* The core of products for a few rows, dense or through experts. Each weight is read once, in the file's layout.
 *
 * A unit of work is one strip of one tile. Each warp has one matrix type and a list of units, one in each lane, and
 * runs a private pipeline: it copies units to shared memory several ahead, unpacks them to f16 in registers, and
 * multiplies on the tensor cores with weights as the 16 lines and rows as the 8 columns, so eight rows cost what one
 * does. The order of every sum follows from the shapes alone, never from the rows.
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

    MEMBER matvec_block(const matvec_args &a, matvec_mode mode, bool single)
        : part(a.parts), first_row(single ? 0 : (int)blockIdx.x * FEW_ROWS),
          rows(single ? 1 : min((int)FEW_ROWS, a.rows - first_row)), matrix(0)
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

/* Up to 32 units, one in each lane. GROUPS of eight columns; a SINGLE row's activations stay in shared memory. */
template <uint64_t TYPES, int GROUPS, bool SINGLE = false>
struct pipeline {
    static constexpr int EACH = strip_pieces::most_each(TYPES);
    const matvec_args &a;
    uint8_t *stages;
    strip_pieces pieces;
    int offsets[EACH];
    int line_room[2], line_offset[2]; /* of lines g and g + 8, in a stage and in the matrix */
    unit mine;
    int count;

    MEMBER pipeline(const matvec_args &args, const gpu_matrix &w, int lines)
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

    MEMBER const uint8_t *address_of(int number) const
    {
        uint64_t bits = (uintptr_t)mine.data;
        return (const uint8_t *)(shuffle_from((uint32_t)bits, number) |
                                 (uint64_t)shuffle_from((uint32_t)(bits >> 32), number) << 32);
    }

    /* Always makes a group of copies, so that waiting can count them. */
    template <int PIECES = 0, bool ALIGNED = false>
    MEMBER void fetch(int number, uint8_t *stage) const
    {
        if (number < count) {
            const uint8_t *address = address_of(number);
            uint8_t *room = stage + lane_index() * 16;
#pragma unroll
            for (int n = 0; n < EACH; n++) {
                if (PIECES ? n * WARP >= PIECES : n == 5 && pieces.count <= 5 * WARP)
                    break;
                copy_piece<ALIGNED>(room, address, n, offsets[n], PIECES ? PIECES : pieces.count);
            }
        }
        copies_commit();
    }

    MEMBER void list(const warp_share &share, const matvec_block &b, matvec_mode mode, int first)
    {
        count = min((int)WARP, share.units - first);
        if (count > 0)
            mine = share.make_unit(a, b, mode, first + lane_index());
    }

    MEMBER void begin() const
    {
#pragma unroll 1
        for (int s = 0; s < a.stages; s++)
            fetch(s, stages + s * a.stage_bytes);
    }

    MEMBER void wait_for_oldest() const
    {
        static_assert(MATVEC_MAX_STAGES == 4, "one case for each depth");
        if (a.stages == 4)
            copies_wait<3>();
        else if (a.stages == 3)
            copies_wait<2>();
        else if (a.stages == 2)
            copies_wait<1>();
        else
            copies_wait<0>();
        sync_warp();
    }

    /* Lane (g, t) takes values 64t to 64t + 63 of a strip for columns g and g + 8. Idle columns keep what they have,
     * which spares the path to the registers. */
    MEMBER void load_activations(int number, uint4 (&x)[GROUPS][8]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, first = (int)shuffle_from((uint32_t)mine.piece, number) + t;
        int columns = shuffle_from(mine.info, number) & unit::COLUMNS;
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            int row = GROUPS == 1 ? shuffle_from(mine.rows, number) >> 4 * g & 15 : g + 8 * group;
            const uint4 *from = (const uint4 *)a.packed.data + (first + row * 4);
            if (g + 8 * group < columns) {
#pragma unroll
                for (int piece = 0; piece < 8; piece++)
                    x[group][piece] = from[piece * PIECE_STEP];
            }
        }
    }

    MEMBER void clear_past_line(uint32_t info, uint4 (&x)[GROUPS][8]) const
    {
        int t = lane_index() % 4, blocks = info >> unit::BLOCKS_SHIFT & 15;
        if (blocks < 8) {
            sync_warp(); /* keeps this a branch */
#pragma unroll
            for (int n = 0; n < 8 * GROUPS; n++)
                if (2 * t + n % 8 / 4 >= blocks)
                    x[n / 8][n % 8] = {0, 0, 0, 0};
        }
    }

    template <int TYPE, typename Piece>
    MEMBER void multiply(int number, const uint8_t *stage, Piece piece_of, float (&out)[GROUPS][4]) const
    {
        constexpr bool FLOATS = TYPE == QUANT_F32 || TYPE == QUANT_F16 || TYPE == QUANT_BF16; /* at most eight lines */
        constexpr bool ALIGNED = FLOATS || TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K;
        uint32_t address = ALIGNED ? 0 : shuffle_from((uint32_t)(uintptr_t)mine.data, number);
        auto strip_of = [&](int h) { return stage + line_room[h] + (ALIGNED ? 0 : (address + line_offset[h]) % 16); };
        lane_strip<TYPE> upper(strip_of(0), a.codebooks), lower(strip_of(1), a.codebooks);
        float sums[2][GROUPS][4] = {}; /* two chains hide the latency of the tensor cores */
        /* Eight values at a time. For the faster types each step asks for a whole block again, and the compiler keeps
         * only what is new: that puts each load beside its use, and saves registers. */
        constexpr bool LAZY = (COMMON_TYPES & TYPE_BIT(TYPE)) || lane_strip<TYPE>::PIECES != 0;
        constexpr bool INTERLEAVED = lane_strip<TYPE>::BLOCKS_SHARE_BYTES;
        halves32 top, bottom = {};
#pragma unroll
        for (int step = 0; step < 8; step++) {
            int which = INTERLEAVED ? step % 2 : step / 4, n = 4 * (INTERLEAVED ? step / 2 : step % 4);
            if (LAZY || n == 0) {
                upper.block(which, top);
                if (!FLOATS)
                    lower.block(which, bottom);
            }
#pragma unroll
            for (int group = 0; group < GROUPS; group++) {
                uint4 b = piece_of(group, 4 * which + n / 4);
                mma(sums[0][group], top[n], bottom[n], top[n + 1], bottom[n + 1], b.x, b.y);
                mma(sums[1][group], top[n + 2], bottom[n + 2], top[n + 3], bottom[n + 3], b.z, b.w);
            }
        }
#pragma unroll
        for (int n = 0; n < 4 * GROUPS; n++)
            out[n / 4][n % 4] =
                (sums[0][n / 4][n % 4] + sums[1][n / 4][n % 4]) * (n % 4 < 2 ? upper.factor : lower.factor);
    }

    MEMBER void keep(const matvec_memory &m, uint32_t info, const float (&sums)[GROUPS][4]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, columns = (SINGLE ? 1 : (int)(info & unit::COLUMNS)) - 2 * t;
        float2 *at = (float2 *)m.sums + ((info >> unit::SUM_SHIFT) + 2 * t) * 8 + g, before[2 * GROUPS] = {};
#pragma unroll
        for (int n = 0; n < (SINGLE ? 1 : 2 * GROUPS); n++)
            if (n / 2 * 8 + n % 2 < columns && info & unit::ADDS)
                before[n] = at[(n / 2 * 8 + n % 2) * 8];
#pragma unroll
        for (int n = 0; n < (SINGLE ? 1 : 2 * GROUPS); n++)
            if (n / 2 * 8 + n % 2 < columns)
                at[(n / 2 * 8 + n % 2) * 8] = {before[n].x + sums[n / 2][n % 2], before[n].y + sums[n / 2][2 + n % 2]};
    }

    /* AHEAD is for units that each have their own activations: those are then loaded one unit early. */
    template <int TYPE, bool AHEAD = false>
    MEMBER void run(const matvec_memory &m) const
    {
        uint4 x[GROUPS][8] = {}, next[GROUPS][8] = {};
        if (AHEAD && count > 0)
            load_activations(0, next);
        uint8_t *stage = stages;
#pragma unroll 1
        for (int number = 0; number < count; number++) {
            uint32_t info = shuffle_from(mine.info, number);
            const uint4 *own =
                SINGLE ? m.own_input + shuffle_from((uint32_t)mine.piece, number) + lane_index() % 4 : NULL;
            if (AHEAD) {
#pragma unroll
                for (int n = 0; n < 8 * GROUPS; n++)
                    x[n / 8][n % 8] = next[n / 8][n % 8];
                load_activations(min(number + 1, count - 1), next);
                clear_past_line(info, x);
            } else if (!SINGLE && info & unit::NEW_INPUT) {
                load_activations(number, x);
                clear_past_line(info, x);
            }
            float sums[GROUPS][4];
            wait_for_oldest();
            multiply<TYPE>(
                number, stage, [&](int group, int piece) { return SINGLE ? own[piece * 4] : x[group][piece]; }, sums);
            sync_warp();
            fetch<lane_strip<TYPE>::PIECES, TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K>(number + a.stages, stage);
            keep(m, info, sums);
            stage = stage + a.stage_bytes == stages + a.stages * a.stage_bytes ? stages : stage + a.stage_bytes;
        }
    }
};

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
