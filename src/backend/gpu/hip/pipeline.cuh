/* A warp's units, multiplied by dot instructions. A lane unpacks 32 values of two lines once, and multiplies them
 * by one column after another. So one row costs no more than it must, and every row is summed in the same way.
 *
 * Nothing copies to shared memory in the background. So there is one stage, and the next unit waits in registers. */
#pragma once

/* A quad's sums for lines g and g + 8. A lane's block counts only if it is `real`: within the line. */
DEVICE float2 dot_block(const halves32 &top, const halves32 &bottom, const uint4 *x, int step, bool real)
{
    float2 sum = {};
#pragma unroll
    for (int n = 0; n < 4; n++)
        sum = {dot_halves(top + 4 * n, x[n * step], sum.x), dot_halves(bottom + 4 * n, x[n * step], sum.y)};
    return {lanes_sum<4>(real ? sum.x : 0), lanes_sum<4>(real ? sum.y : 0)};
}

template <uint64_t TYPES, int GROUPS, bool SINGLE = false>
struct pipeline : unit_list<warp_stages<TYPES>> {
    using base = unit_list<warp_stages<TYPES>>;
    using base::base, base::EACH, base::a, base::stages, base::pieces, base::offsets, base::mine, base::count,
        base::address_of;

    uint4 next[EACH];

    /* Whether any lane has an nth piece. PIECES is 0 if only the run knows. */
    template <int PIECES>
    MEMBER bool has_piece(int n) const
    {
        return n * WARP < (PIECES ? PIECES : pieces.count);
    }

    /* Past the last piece of a stage, an offset is within the last line. */
    template <int PIECES = 0>
    MEMBER void fetch(int number)
    {
        if (number >= count)
            return;
        const uint8_t *address = address_of(number);
#pragma unroll
        for (int n = 0; n < EACH; n++)
            if (has_piece<PIECES>(n))
                next[n] = load_piece(piece_at(address, offsets[n]));
    }

    MEMBER void begin()
    {
        fetch(0);
    }

    template <int PIECES>
    MEMBER void fill_stage() const
    {
        sync_warp();
#pragma unroll
        for (int n = 0; n < EACH; n++)
            if (has_piece<PIECES>(n) && n * WARP + lane_index() < (PIECES ? PIECES : pieces.count))
                ((uint4 *)stages)[n * WARP + lane_index()] = next[n];
        sync_warp();
    }

    template <int TYPE>
    MEMBER void multiply(const matvec_memory &m, int number) const
    {
        int g = lane_index() / 4, t = lane_index() % 4, first = (int)shuffle_from((uint32_t)mine.piece, number) + t;
        uint32_t info = shuffle_from(mine.info, number), rows = shuffle_from(mine.rows, number);
        uint32_t address = is_staged_aligned(TYPE) ? 0 : shuffle_from((uint32_t)(uintptr_t)mine.data, number);
        lane_strip<TYPE> upper(this->template strip_in<TYPE>(stages, address, 0), a.codebooks);
        lane_strip<TYPE> lower(this->template strip_in<TYPE>(stages, address, 1), a.codebooks);
        int columns = SINGLE ? 1 : uniform((int)(info & unit::COLUMNS)), blocks = info >> unit::BLOCKS_SHIFT & 15;
#pragma unroll 1
        for (int which = 0; which < 2; which++) {
            halves32 top, bottom = {};
            auto unpack_both = [&](int block) {
                upper.block(block, top);
                if (!is_float_type(TYPE))
                    lower.block(block, bottom);
            };
            if (lane_strip<TYPE>::PIECES == 0)
                unpack_both(which);
            else /* these index their members, which only constants keep in registers */
                which ? unpack_both(1) : unpack_both(0);
#pragma unroll 1
            for (int column = 0; column < columns; column++) {
                constexpr int STEP = SINGLE ? 4 : PIECE_STEP;
                int row = GROUPS == 1 ? rows >> 4 * column & 15 : column;
                const uint4 *x = SINGLE ? m.own_input + first : (const uint4 *)a.packed.data + (first + row * 4);
                float2 sum = dot_block(top, bottom, x + 4 * which * STEP, STEP, 2 * t + which < blocks);
                float2 *at = (float2 *)m.sums + ((info >> unit::SUM_SHIFT) + column) * 8 + g;
                if (t == 0) {
                    float2 before = which || info & unit::ADDS ? *at : float2{};
                    *at = {fmaf(sum.x, upper.factor, before.x), fmaf(sum.y, lower.factor, before.y)};
                }
            }
        }
    }

    /* The second argument is for the tensor cores' pipeline. */
    template <int TYPE, bool = false>
    MEMBER void run(const matvec_memory &m)
    {
#pragma unroll 1
        for (int number = 0; number < count; number++) {
            fill_stage<lane_strip<TYPE>::PIECES>();
            fetch<lane_strip<TYPE>::PIECES>(number + 1);
            multiply<TYPE>(m, number);
        }
    }
};
