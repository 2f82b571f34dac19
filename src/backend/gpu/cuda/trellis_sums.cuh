/* A warp's sums for 16 outputs and `count` items, in one of two ways. Idle columns multiply whatever is there.
 *
 * add_run takes the items' inputs in shared memory, and read(half, states), which gives the lane's states for each
 * half of the run. store takes the place of output g of the first item. */
#pragma once

#include "backend/gpu/kernels/trellis_codes.cuh"

constexpr int HALF_RUN_BYTES = TRELLIS_RUN_BYTES / 2;

/* Codes and inputs as f16, with an item in each column. */
template <int COLUMNS>
struct half_sums {
    static constexpr int RUN_BYTES = trellis_run_bytes(false, false), GROUPS = (COLUMNS + 7) / 8,
                         ABREAST = GROUPS > 1 ? 2 : 1;
    int count;
    trellis_codebook codebook;
    float sums[GROUPS][4] = {};

    /* `x` has the 16 inputs of the lane's slab, for item g. */
    MEMBER void multiply(const lane_codes &codes, const uint8_t *x)
    {
#pragma unroll
        for (int group = 0; group < GROUPS; group += ABREAST) {
            if (group && group * 8 >= count)
                break;
            uint32_t inputs[ABREAST][8];
#pragma unroll
            for (int n = 0; n < 2 * ABREAST; n++)
                load_words<4>(inputs[n / 2] + n % 2 * 4, x + (group + n / 2) * 8 * TRELLIS_ITEM_PITCH + n % 2 * 16);
#pragma unroll
            for (int n = 0; n < 4 * ABREAST; n++) {
                int side = n % ABREAST, pair = n / ABREAST * 2;
                const uint32_t *own = codes + pair % 4 * 4 + pair / 4;
                mma(sums[group + side], own[0], own[2], own[4], own[6], inputs[side][pair], inputs[side][pair + 1]);
            }
        }
    }

    template <typename Read>
    MEMBER void add_run(const uint8_t *items, Read read)
    {
        items += (COLUMNS == 1 ? 0 : lane_index() / 4 * TRELLIS_ITEM_PITCH) + lane_index() % 4 * TRELLIS_SIDE * 2;
#pragma unroll 1
        for (int half = 0; half < 2; half++) {
            lane_states states;
            lane_codes codes;
            read(half, states);
            if (COLUMNS > FEW_ROWS) /* else mul1 goes by digits */
                decode_states(codebook, states, codes);
            else
                fold_states(codebook, states, codes);
            multiply(codes, items + half * HALF_RUN_BYTES);
        }
    }

    MEMBER void store(float *to, int pitch) const
    {
#pragma unroll
        for (int n = 0; n < 4 * GROUPS; n++) {
            int item = n / 4 * 8 + lane_index() % 4 * 2 + n % 2;
            if (item < count)
                to[item * pitch + n % 4 / 2 * 8] = sums[n / 4][n % 4];
        }
    }
};

/* A run's sum is exact, and fits 32 bits once it is centred. */
DEVICE void add_units(float (&sums)[2], const int (&units)[4], const uint8_t *tail_at)
{
    uint4 bits = *(const uint4 *)tail_at;
    run_tail tail = {as_float(bits.x), (int)bits.y, as_float(bits.z), 0};
#pragma unroll
    for (int n = 0; n < 2; n++) {
        uint32_t whole = (uint32_t)units[2 * n] * 256 + units[2 * n + 1] + tail.centre;
        sums[n] = fmaf((float)(int)whole + tail.rest, tail.step, sums[n]);
    }
}

/* For mul1, as run_tail says. A word of the lines is one code's four bytes, which all meet the same digit; an item's
 * two digits are neighbouring columns. */
template <int COLUMNS>
struct digit_sums {
    static constexpr int RUN_BYTES = trellis_run_bytes(true, false), GROUPS = (COLUMNS + 3) / 4;
    int count;
    float sums[GROUPS][2] = {};

    /* `x` has one digit of the 16 inputs of the lane's slab. */
    static MEMBER void multiply(const lane_states &words, const uint8_t *x, int (&units)[4])
    {
        uint32_t digits[4];
        load_words<4>(digits, x);
#pragma unroll
        for (int input = 0; input < TRELLIS_SIDE; input += 2) {
            const uint32_t *own = words + trellis_position(input, 0), four = digits[input / 4];
            mma_bytes(units, own[0], own[4], own[1], own[5], permute(four, 0, input % 4 * 0x1111),
                      permute(four, 0, (input % 4 + 1) * 0x1111));
        }
    }

    template <typename Read>
    MEMBER void add_run(const uint8_t *items, Read read)
    {
        int g = lane_index() / 4, t = lane_index() % 4, units[GROUPS][4] = {};
        const uint8_t *x = items + g / 2 * TRELLIS_ITEM_PITCH + (g % 2 * QUAD_SLABS + t) * TRELLIS_SIDE;
#pragma unroll 1
        for (int half = 0; half < 2; half++) {
            lane_states words;
            read(half, words);
#pragma unroll
            for (int p = 0; p < LANE_POSITIONS; p++)
                words[p] *= TRELLIS_MUL1_FACTOR;
#pragma unroll
            for (int group = 0; group < GROUPS && (!group || 4 * group < count); group++)
                multiply(words, x + 4 * group * TRELLIS_ITEM_PITCH + half * HALF_RUN_BYTES, units[group]);
        }
#pragma unroll
        for (int group = 0; group < GROUPS && (!group || 4 * group < count); group++)
            add_units(sums[group], units[group], items + (4 * group + t) * TRELLIS_ITEM_PITCH + TRELLIS_RUN_BYTES);
    }

    MEMBER void store(float *to, int pitch) const
    {
#pragma unroll
        for (int n = 0; n < 2 * GROUPS; n++) {
            int item = n / 2 * 4 + lane_index() % 4;
            if (item < count)
                to[item * pitch + n % 2 * 8] = sums[n / 2][n % 2];
        }
    }
};

/* The same sums for one item, whose digits are spread. Only the lanes of the two columns that count load them. */
struct spread_sums {
    static constexpr int RUN_BYTES = trellis_run_bytes(true, true);
    float sums[2] = {};
    uint4 digits[4] = {};

    template <typename Read>
    MEMBER void add_run(const uint8_t *item, Read read)
    {
        int units[4] = {};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            lane_states words;
            read(half, words);
#pragma unroll
            for (int p = 0; p < LANE_POSITIONS; p++)
                words[p] *= TRELLIS_MUL1_FACTOR;
#pragma unroll
            for (int n = 0; n < 4; n++) {
                if (lane_index() < 8)
                    digits[n] = ((const uint4 *)item)[(half * 4 + n) * 8 + lane_index()];
                const uint32_t *own = words + trellis_position(4 * n, 0),
                               *next = words + trellis_position(4 * n + 2, 0);
                mma_bytes(units, own[0], own[4], own[1], own[5], digits[n].x, digits[n].y);
                mma_bytes(units, next[0], next[4], next[1], next[5], digits[n].z, digits[n].w);
            }
        }
        add_units(sums, units, item + SPREAD_DIGITS_BYTES);
    }

    MEMBER void store(float *to, int) const
    {
        if (lane_index() % 4 == 0)
            to[0] = sums[0], to[8] = sums[1];
    }
};

template <int COLUMNS, bool USUAL, typename Block>
DEVICE void multiply_band(Block &block, const trellis_part &part, int count)
{
    if constexpr (COLUMNS <= FEW_ROWS) {
        if (USUAL || part.as_digits) {
            if constexpr (COLUMNS == 1)
                block.template multiply<USUAL>(spread_sums{});
            else
                block.template multiply<USUAL>(digit_sums<COLUMNS>{count});
            return;
        }
    }
    if constexpr (!USUAL)
        block.template multiply<false>(half_sums<COLUMNS>{count, part.form.codebook});
}
