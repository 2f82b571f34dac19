/* A warp's units go through a ring of stages to the tensor cores, with weights as the 16 lines and rows as the 8
 * columns. So eight rows cost what one does. */
#pragma once

/* For the oldest of the warp's last `groups` groups of copies, and all before it. */
DEVICE void wait_for_oldest(int groups)
{
    static_assert(MATVEC_MAX_STAGES == 4, "one case for each depth");
    if (groups == 4)
        copies_wait<3>();
    else if (groups == 3)
        copies_wait<2>();
    else if (groups == 2)
        copies_wait<1>();
    else
        copies_wait<0>();
    sync_warp();
}

/* Lane (g, t) has values 64t to 64t + 63 of a strip's activations. The line ends after `blocks` of 32. */
template <int GROUPS>
DEVICE void clear_past_line(int blocks, uint4 (&x)[GROUPS][8])
{
    if (blocks < 8) {
        sync_warp(); /* keeps this a branch */
#pragma unroll
        for (int n = 0; n < 8 * GROUPS; n++)
            if (2 * (lane_index() % 4) + n % 8 / 4 >= blocks)
                x[n / 8][n % 8] = {0, 0, 0, 0};
    }
}

template <uint64_t TYPES>
struct tensor_stages : warp_stages<TYPES> {
    using base = warp_stages<TYPES>;
    using base::base, base::EACH, base::a, base::stages, base::pieces, base::offsets;

    MEMBER uint8_t *stage_after(uint8_t *stage) const
    {
        return stage + a.stage_bytes == stages + a.stages * a.stage_bytes ? stages : stage + a.stage_bytes;
    }

    template <int PIECES, bool ALIGNED>
    MEMBER void copy_unit(const uint8_t *address, uint8_t *stage) const
    {
        uint8_t *room = stage + lane_index() * 16;
#pragma unroll
        for (int n = 0; n < EACH; n++) {
            if (PIECES ? n * WARP >= PIECES : n == 5 && pieces.count <= 5 * WARP)
                break;
            copy_piece<ALIGNED>(room, address, n, offsets[n], PIECES ? PIECES : pieces.count);
        }
    }

    /* `address` is the low word of the unit's. */
    template <int TYPE, int GROUPS, typename Piece>
    MEMBER void multiply(uint32_t address, const uint8_t *stage, Piece piece_of, float (&out)[GROUPS][4]) const
    {
        constexpr bool FLOATS = is_float_type(TYPE);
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
};

template <uint64_t TYPES, int GROUPS, bool SINGLE = false>
struct pipeline : unit_list<tensor_stages<TYPES>> {
    static_assert(GROUPS == 1, "wide.cuh has more");
    using base = unit_list<tensor_stages<TYPES>>;
    using base::base, base::a, base::stages, base::mine, base::count, base::address_of;

    /* Always makes a group of copies, so that waiting can count them. */
    template <int PIECES = 0, bool ALIGNED = false>
    MEMBER void fetch(int number, uint8_t *stage) const
    {
        if (number < count)
            this->template copy_unit<PIECES, ALIGNED>(address_of(number), stage);
        copies_commit();
    }

    MEMBER void begin() const
    {
#pragma unroll 1
        for (int s = 0; s < a.stages; s++)
            fetch(s, stages + s * a.stage_bytes);
    }

    /* For column g. Idle columns keep what they have, which spares the path to the registers. */
    MEMBER void load_activations(int number, uint4 (&x)[8]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, first = (int)shuffle_from((uint32_t)mine.piece, number) + t;
        int columns = shuffle_from(mine.info, number) & unit::COLUMNS;
        int row = shuffle_from(mine.rows, number) >> 4 * g & 15;
        const uint4 *from = (const uint4 *)a.packed.data + (first + row * 4);
        if (g < columns) {
#pragma unroll
            for (int piece = 0; piece < 8; piece++)
                x[piece] = from[piece * PIECE_STEP];
        }
    }

    MEMBER void keep(const matvec_memory &m, uint32_t info, const float (&sums)[4]) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, columns = (SINGLE ? 1 : (int)(info & unit::COLUMNS)) - 2 * t;
        float2 *at = (float2 *)m.sums + ((info >> unit::SUM_SHIFT) + 2 * t) * 8 + g, before[2] = {};
#pragma unroll
        for (int n = 0; n < (SINGLE ? 1 : 2); n++)
            if (n < columns && info & unit::ADDS)
                before[n] = at[n * 8];
#pragma unroll
        for (int n = 0; n < (SINGLE ? 1 : 2); n++)
            if (n < columns)
                at[n * 8] = {before[n].x + sums[n], before[n].y + sums[2 + n]};
    }

    /* AHEAD is for units that each have their own activations: those are then loaded one unit early. */
    template <int TYPE, bool AHEAD = false>
    MEMBER void run(const matvec_memory &m) const
    {
        uint4 x[1][8] = {}, next[8] = {};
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
                for (int n = 0; n < 8; n++)
                    x[0][n] = next[n];
                load_activations(min(number + 1, count - 1), next);
                clear_past_line(info >> unit::BLOCKS_SHIFT & 15, x);
            } else if (!SINGLE && info & unit::NEW_INPUT) {
                load_activations(number, x[0]);
                clear_past_line(info >> unit::BLOCKS_SHIFT & 15, x);
            }
            float sums[1][4];
            wait_for_oldest(a.stages);
            uint32_t address = is_staged_aligned(TYPE) ? 0 : shuffle_from((uint32_t)(uintptr_t)mine.data, number);
            this->template multiply<TYPE>(
                address, stage, [&](int group, int piece) { return SINGLE ? own[piece * 4] : x[group][piece]; }, sums);
            sync_warp();
            fetch<lane_strip<TYPE>::PIECES, TYPE == QUANT_Q4_K || TYPE == QUANT_Q5_K>(number + a.stages, stage);
            keep(m, info, sums[0]);
            stage = this->stage_after(stage);
        }
    }
};
