/* Products for a few rows, dense or through experts. Bound by memory: each weight is read once, in the file's layout.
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
    int tiles; /* of the part's first matrix: jobs if dense, else groups */
    const expert_groups *groups;
    int first_group;
    choice chosen; /* for a single row */

    MEMBER matvec_block(const matvec_args &a, matvec_mode mode)
        : part(a.parts), first_row((int)blockIdx.x * FEW_ROWS), rows(min((int)FEW_ROWS, a.rows - first_row)), matrix(0)
    {
        int job = (int)blockIdx.y;
        if (mode == MATVEC_DENSE) {
            UNROLL for (int p = 1; p < MAX_PARTS; p++) if (p < a.part_count && job >= a.parts[p].first_block) part =
                a.parts + p;
            job = (job - part->first_block) * part->jobs_per_block;
            matrix = (int)blockIdx.z;
            tiles = min(part->jobs_per_block, (part->w[0].outputs + part->lines - 1) / part->lines - job);
        }
        first_line = job * part->lines;
        groups = a.groups ? a.groups + blockIdx.x : NULL;
        first_group = (int)blockIdx.z * part->jobs_per_block;
    }

    MEMBER void read_routing(const matvec_args &a)
    {
        tiles = max(0, min(part->jobs_per_block, (groups ? uniform(groups->count) : a.routing.used) - first_group));
        if (!groups)
            chosen = choose_experts(a.routing, 0);
    }

    /* The whole warp calls this. */
    MEMBER expert_group group(int tile) const
    {
        int number = first_group + tile;
        return groups ? groups->groups[number]
                      : expert_group{(int)shuffle_from((uint32_t)chosen.expert, number), number, 1, 0};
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
        int warps = side ? MATVEC_WARPS - b.part->first_warps : b.part->first_warps;
        int place = warp_index() - (side ? b.part->first_warps : 0), chains = min(b.part->chains, strips);
        tiles = mode == MATVEC_EXPERTS_DOWN && side ? (b.rows + 7) / 8 : b.tiles;
        first = quotient(tiles * chains * place, warps);
        items = quotient(tiles * chains * (place + 1), warps) - first;
        int rounds = quotient(strips, chains), last_chains = strips - rounds * chains;
        units = uniform(rounds * items + max(0, min(items, last_chains * tiles - first)));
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
        if (mode == MATVEC_DENSE) {
            line += tile * part.lines;
        } else if (mode == MATVEC_EXPERTS_DOWN && side) {
            columns = min(8, b.rows - 8 * tile), sum = b.rows * a.routing.used + 8 * tile;
            u.piece = a.shared_piece, u.rows += tile * 0x88888888, input_strips = strips, new_input = true;
        } else {
            expert_group group = b.group(tile);
            matrix = group.expert, columns = group.count, new_input |= b.groups != NULL;
            if (mode == MATVEC_EXPERTS_UP)
                u.rows = group.rows;
            else
                sum = group.first_place, input_run = input_run * a.most_groups + tile, new_input = true;
        }
        u.data = matrix_address(w, matrix) + (size_t)line * w.line_bytes + strip * w.strip_bytes;
        u.piece += a.packed.data ? (input_run * input_strips + strip) * STRIP_PIECES : strip * WARP;
        u.rows &= ~0u >> max(0, 32 - 4 * columns); /* idle columns share a row's loads */
        u.info = columns | min(8, w.inputs / 32 - 8 * strip) << unit::BLOCKS_SHIFT | (round ? unit::ADDS : 0) |
                 (new_input || lane_index() == 0 ? unit::NEW_INPUT : 0) | (chain * part.sums + sum) << unit::SUM_SHIFT;
        return u;
    }
};

/* ---- Multiplying ---- */

/* Up to 32 units, one in each lane. */
template <int GROUPS>
struct pipeline {
    const matvec_args &a;
    uint8_t *stages;
    int offsets[strip_pieces::MOST_EACH], piece_count;
    int line_room[2], line_offset[2]; /* of lines g and g + 8, in a stage and in the matrix */
    unit mine;
    int count;

    MEMBER pipeline(const matvec_args &args, const gpu_matrix &w, int lines)
        : a(args), stages(shared_memory() + uniform(warp_index()) * a.stages * a.stage_bytes)
    {
        strip_pieces pieces(w, lines);
        piece_count = pieces.count;
        UNROLL for (int n = 0; n < strip_pieces::MOST_EACH; n++) settle(offsets[n] = pieces.offset(n));
        UNROLL for (int h = 0; h < 2; h++)
        {
            int line = (lane_index() / 4 + 8 * h) & (lines - 1);
            settle(line_room[h] = (line * pieces.in_line + (pieces.padded_run ? lane_index() % 4 : 0)) * 16);
            settle(line_offset[h] = line * w.line_bytes);
        }
    }

    /* Always makes a group of copies, so that waiting can count them. */
    template <int PIECES = 0, bool ALIGNED = false>
    MEMBER void fetch(int number, uint8_t *stage) const
    {
        if (number < count) {
            uint64_t address = (uintptr_t)mine.data;
            address = shuffle_from((uint32_t)address, number) |
                      (uint64_t)shuffle_from((uint32_t)(address >> 32), number) << 32;
            UNROLL for (int n = 0; n < strip_pieces::MOST_EACH; n++)
            {
                if (PIECES ? n * WARP >= PIECES : n == 5 && piece_count <= 5 * WARP)
                    break;
                copy_piece<ALIGNED>(stage + lane_index() * 16, (const uint8_t *)address, n, offsets[n],
                                    PIECES ? PIECES : piece_count);
            }
        }
        copies_commit();
    }

    MEMBER void begin() const
    {
        ROLLED for (int s = 0; s < a.stages; s++) fetch(s, stages + s * a.stage_bytes);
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

    /* Lane (g, t) takes values 64t to 64t + 63 of a strip for columns g and g + 8; zeros past the end of the line. */
    MEMBER void load_activations(const matvec_memory &m, int number, uint32_t info, uint4 (&x)[GROUPS][8]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, first = (int)shuffle_from((uint32_t)mine.piece, number) + t;
        if (GROUPS == 1 && !a.packed.data) {
            UNROLL for (int piece = 0; piece < 8; piece++) x[0][piece] = m.own_input[first + piece * 4];
        } else {
            UNROLL for (int group = 0; group < GROUPS; group++)
            {
                int row = GROUPS == 1 ? shuffle_from(mine.rows, number) >> 4 * g & 15 : g + 8 * group;
                const uint4 *from = (const uint4 *)a.packed.data + (first + row * 4);
                UNROLL for (int piece = 0; piece < 8; piece++) x[group][piece] = from[piece * PIECE_STEP];
            }
        }
        int blocks = info >> unit::BLOCKS_SHIFT & 15;
        if (blocks < 8) {
            sync_warp(); /* keeps this a branch */
            UNROLL for (int n = 0; n < 8 * GROUPS; n++) if (2 * t + n % 8 / 4 >= blocks) x[n / 8][n % 8] = {0, 0, 0, 0};
        }
    }

    template <int TYPE>
    MEMBER void multiply(int number, const uint8_t *stage, const uint4 (&x)[GROUPS][8], float (&out)[GROUPS][4]) const
    {
        constexpr bool FLOATS = TYPE == QUANT_F32 || TYPE == QUANT_F16 || TYPE == QUANT_BF16; /* at most eight lines */
        constexpr bool ALIGNED = FLOATS || TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K;
        uint32_t address = ALIGNED ? 0 : shuffle_from((uint32_t)(uintptr_t)mine.data, number);
        auto strip_of = [&](int h) { return stage + line_room[h] + (ALIGNED ? 0 : (address + line_offset[h]) % 16); };
        lane_strip<TYPE> upper(strip_of(0), a.codebooks), lower(strip_of(1), a.codebooks);
        float sums[2][GROUPS][4] = {}; /* two chains hide the latency of the tensor cores */
        UNROLL for (int which = 0; which < 2; which++)
        {
            halves32 top, bottom = {};
            upper.block(which, top);
            if (!FLOATS)
                lower.block(which, bottom);
            UNROLL for (int n = 0; n < 16; n += 4)
            {
                UNROLL for (int group = 0; group < GROUPS; group++)
                {
                    const uint4 &b = x[group][4 * which + n / 4];
                    mma(sums[0][group], top[n], bottom[n], top[n + 1], bottom[n + 1], b.x, b.y);
                    mma(sums[1][group], top[n + 2], bottom[n + 2], top[n + 3], bottom[n + 3], b.z, b.w);
                }
            }
        }
        UNROLL for (int n = 0; n < 4 * GROUPS; n++) out[n / 4][n % 4] =
            (sums[0][n / 4][n % 4] + sums[1][n / 4][n % 4]) * (n % 4 < 2 ? upper.factor : lower.factor);
    }

    MEMBER void keep(const matvec_memory &m, uint32_t info, const float (&sums)[GROUPS][4]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, columns = (int)(info & unit::COLUMNS) - 2 * t;
        float2 *at = (float2 *)m.sums + ((info >> unit::SUM_SHIFT) + 2 * t) * 8 + g, before[2 * GROUPS] = {};
        UNROLL for (int n = 0; n < 2 * GROUPS; n++) if (n / 2 * 8 + n % 2 < columns && info & unit::ADDS) before[n] =
            at[(n / 2 * 8 + n % 2) * 8];
        UNROLL for (int n = 0; n < 2 * GROUPS; n++) if (n / 2 * 8 + n % 2 < columns)
            at[(n / 2 * 8 + n % 2) * 8] = {before[n].x + sums[n / 2][n % 2], before[n].y + sums[n / 2][2 + n % 2]};
    }

    template <int TYPE>
    MEMBER void run(const matvec_memory &m) const
    {
        uint4 x[GROUPS][8];
        uint8_t *stage = stages;
        ROLLED for (int number = 0; number < count; number++)
        {
            uint32_t info = shuffle_from(mine.info, number);
            if (info & unit::NEW_INPUT)
                load_activations(m, number, info, x);
            float sums[GROUPS][4];
            wait_for_oldest();
            multiply<TYPE>(number, stage, x, sums);
            sync_warp();
            fetch<lane_strip<TYPE>::PIECES, TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K>(number + a.stages, stage);
            keep(m, info, sums);
            stage = stage + a.stage_bytes == stages + a.stages * a.stage_bytes ? stages : stage + a.stage_bytes;
        }
    }
};

/* ---- Finishing ---- */

/* Adds up the chains of one output. */
struct chain_sum {
    const float *first;
    int chains, step;

    MEMBER chain_sum(const matvec_memory &m, const product_part &part, int side, int line)
        : first(m.sums + line % 8 * 2 + line / 8), chains(min(part.chains, (part.w[side].inputs + STRIP - 1) / STRIP)),
          step(part.sums * TILE_LINES)
    {
    }

    MEMBER float operator()(int sum) const
    {
        float total = 0;
        const float *at = first + sum * TILE_LINES;
        ROLLED for (int left = chains; left > 0; left -= 4, at += 4 * step)
        {
            float values[4];
            UNROLL for (int n = 0; n < 4; n++) values[n] = n < left ? at[n * step] : 0;
            total += (values[0] + values[1]) + (values[2] + values[3]);
        }
        return total;
    }
};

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
        int tiles = mode == MATVEC_EXPERTS_DOWN ? 1 : b.part->jobs_per_block;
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
    int rows = dense ? b.rows : min(b.rows, 8), items = rows * part.jobs_per_block;
    chain_sum total(m, part, 0, f.line);
    ROLLED for (int first = f.item & ~1; first < items; first += MATVEC_THREADS / TILE_LINES)
    {
        expert_group group = dense ? expert_group{b.matrix, 0, rows, 0} : b.group(min(f.tile, b.tiles - 1));
        if (f.has_output(b, mode) && f.tile < b.tiles && f.row < group.count) {
            int output = f.output(b, mode), sum = f.tile * (paired ? 2 * rows : rows) + f.row;
            float y = scale_and_bias(part.w[0], group.expert, output, total(sum));
            if (paired)
                y = apply_glu(a.finish.glu, y, scale_and_bias(part.w[1], group.expert, output, total(sum + rows)));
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
    ROLLED for (int n = f.item; n < all; n += MATVEC_THREADS / TILE_LINES)
    {
        expert_pair pair = m.pairs[n];
        float sum = chain_sum(m, part, n >= pairs, f.line)(pair.place);
        own[pair.place * TILE_LINES] = pair.weight * scale_and_bias(part.w[n >= pairs], pair.expert, output, sum);
    }
    sync_block();
    if (!f.has_output(b, MATVEC_EXPERTS_DOWN))
        return;
    float y = 0;
    ROLLED for (int first = 0; first < used; first += 8)
    {
        float values[8];
        UNROLL for (int n = 0; n < 8; n++) values[n] =
            own[m.pairs[f.row * used + min(first + n, used - 1)].place * TILE_LINES];
        UNROLL for (int n = 0; n < 8; n++) y += first + n < used ? values[n] : 0;
    }
    y += all > pairs ? own[(pairs + f.row) * TILE_LINES] : 0;
    store(part.out, b.first_row + f.row, output, y * a.finish.scale + addend);
}

/* The routed pairs, and after them one for each row's shared expert. All were ready before the previous kernel. */
DEVICE void list_pairs(const matvec_args &a, const matvec_block &b, const matvec_memory &m)
{
    int me = thread_index(), pairs = b.rows * a.routing.used;
    if (me < pairs)
        m.pairs[me] =
            b.groups ? b.groups->pairs[me] : expert_pair{b.chosen.weight, (uint16_t)b.chosen.expert, (uint16_t)me};
    if (me < b.rows)
        m.pairs[pairs + me] = {a.shared_logit.data ? sigmoid(row_of(a.shared_logit, b.first_row + me)[0]) : 1, 0,
                               (uint16_t)(pairs + me)};
}

/* GROUPS of eight columns. Experts need only one. */
template <matvec_mode mode, int GROUPS>
DEVICE void matvec(const matvec_args &a)
{
    bool makes_input = GROUPS == 1 && mode != MATVEC_EXPERTS_DOWN && !a.packed.data;
    matvec_memory m(a);
    matvec_block b(a, mode);
    warp_share share(b);
    pipeline<GROUPS> pipe(a, share.w, b.part->lines);
    row_preparer preparer(a.norm);
    finisher f(b, mode);
    if (mode == MATVEC_EXPERTS_UP) {
        prefetch_range(b.part->w[0].table, a.routing.experts * 8);
        prefetch_range(b.part->w[1].table, a.routing.experts * 8);
        await_inputs(a.stamp); /* for the routing, which the kernel after this one can then read at once */
    }
    if (mode != MATVEC_DENSE) {
        b.read_routing(a);
        if (b.tiles == 0)
            return;
    }
    if (mode == MATVEC_EXPERTS_DOWN)
        list_pairs(a, b, m);
    share.divide(b, mode);

    auto begin_units = [&](int first) {
        pipe.count = min((int)WARP, share.units - first);
        if (pipe.count > 0)
            pipe.mine = share.make_unit(a, b, mode, first + lane_index());
        pipe.begin();
    };
    begin_units(0);
    if (mode == MATVEC_DENSE && a.prefetch_bytes) {
        ROLLED for (int side = 0; side < 2 && b.part->w[side].outputs; side++) prefetch_range(
            matrix_address(b.part->w[side], b.matrix) + (size_t)b.first_line * b.part->w[side].line_bytes,
            min(a.prefetch_bytes, b.tiles * b.part->lines * b.part->w[side].line_bytes));
    }
    if (mode != MATVEC_EXPERTS_UP)
        await_inputs(a.stamp);

    float addend = f.addend(a, b, mode);
    if (makes_input) {
        preparer.run(a.in.data, m.scratch, [&](unsigned column, uint4 piece) {
            m.own_input[column / STRIP * WARP + column / 8 % 8 * 4 + column / 64 % 4] = piece;
        });
        sync_block();
    }
    ROLLED for (int next = WARP;; next += WARP)
    {
        with_type(share.w.type, [&](auto tag) { pipe.template run<decltype(tag)::type>(m); });
        if (next >= share.units)
            break;
        begin_units(next);
    }
    sync_block();

    if (mode == MATVEC_EXPERTS_DOWN)
        finish_experts_down(a, b, m, f, addend);
    else
        finish_tiles(a, b, m, mode, f, addend);
}
