/* A warp's units go through a ring of stages to the tensor cores, with weights as the 16 lines and rows as the 8
 * columns. So eight rows cost what one does. */
#pragma once

template <uint64_t TYPES, int GROUPS, bool SINGLE = false>
struct pipeline : unit_list<TYPES> {
    using base = unit_list<TYPES>;
    using base::base, base::EACH, base::a, base::stages, base::pieces, base::offsets, base::mine, base::count,
        base::address_of;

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
        constexpr bool FLOATS = is_float_type(TYPE), ALIGNED = is_staged_aligned(TYPE);
        uint32_t address = ALIGNED ? 0 : shuffle_from((uint32_t)(uintptr_t)mine.data, number);
        auto strip_of = [&](int h) { return this->template strip_in<TYPE>(stage, address, h); };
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
