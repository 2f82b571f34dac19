/* From an EXL3 tile to f16 in registers, with the bits of trellis_code.
 *
 * Eight lanes share a tile. Lane (g, t) takes positions 32g to 32g + 31, which are all 16 inputs of outputs g and
 * g + 8. They start on a word, or at half widths on half of one, so every shift is a constant. The four lanes of a
 * quad take four slabs: the tensor cores do not care in which order the inputs come.
 */
#pragma once

#include "backend/gpu/kernels/common.cuh"
#include "backend/gpu/kernels/trellis_args.h"

constexpr int LANE_POSITIONS = 32, QUAD_SLABS = 4;

/* Word 4q + n has inputs 2q and 2q + 1, plus 8 if n is odd, of output g, plus 8 from n = 2. */
typedef uint32_t lane_codes[LANE_POSITIONS / 2];
typedef uint32_t lane_states[LANE_POSITIONS];

/* Where a lane's words lie in any tile, in bytes. */
struct lane_window {
    int first, before;

    MEMBER explicit lane_window(trellis_form form)
    {
        first = lane_index() / 4 * form.half_bits / 2 * 4;
        before = (first ? first : trellis_tile_bytes(form)) - 4;
    }
};

template <int COUNT>
DEVICE void load_words(uint32_t *to, const uint8_t *from)
{
    if constexpr (COUNT == 4) {
        uint4 four = *(const uint4 *)from;
        to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
    } else if constexpr (COUNT == 2) {
        uint2 two = *(const uint2 *)from;
        to[0] = two.x, to[1] = two.y;
    } else {
        to[0] = *(const uint32_t *)from;
    }
}

template <int HALF_BITS>
DEVICE void read_states(const uint8_t *tile, lane_window window, lane_states &states)
{
    constexpr int WORDS = (HALF_BITS + 1) / 2, LEAD = HALF_BITS % 2 * 16;
    uint32_t words[1 + WORDS] = {*(const uint32_t *)(tile + window.before)};
    const uint8_t *own = tile + window.first;
    constexpr int AT_ONCE = HALF_BITS % 8 == 0 ? 4 : HALF_BITS % 4 == 0 ? 2 : 1;
#pragma unroll
    for (int n = 0; n < WORDS; n += AT_ONCE)
        load_words<AT_ONCE>(words + 1 + n, own + 4 * n);
    if constexpr (LEAD != 0) { /* odd lines start in the middle of a word, and now the even ones do too */
#pragma unroll
        for (int n = WORDS; n > 0; n--)
            words[n] = funnel_right(words[n], words[n - 1], lane_index() & 4 ? 0 : 16);
    }
#pragma unroll
    for (int p = 0; p < LANE_POSITIONS; p++) {
        /* States that lie one or two bytes apart share a shift. */
        int end = LEAD + (p + 1) * HALF_BITS / 2, word = 1 + (end - 1) / 32, shift = 32 * word - end;
        int bytes = min(shift / 8, 2), bits = shift - 8 * bytes;
        uint32_t moved = bits ? funnel_right(words[word], words[word - 1], bits) : words[word];
        states[p] = permute(moved, 0, 0x4410 + 0x11 * bytes);
    }
}

/* Any sum of four bytes, added to the bits of 1024, is that much more as an f16. */
DEVICE uint32_t codes_by_byte_sum(uint32_t first, uint32_t second)
{
    constexpr uint32_t HALF_1024 = 0x6400, STEP = 0x1eee1eee, LEAST_LESS_1024_STEPS = 0xc931c931;
    uint32_t low = add_bytes(first * TRELLIS_MUL1_FACTOR, HALF_1024);
    uint32_t high = add_bytes(second * TRELLIS_MUL1_FACTOR, HALF_1024);
    return halves_fma(permute(low, high, 0x5410), STEP, LEAST_LESS_1024_STEPS);
}

DEVICE uint32_t codes_by_folding(uint32_t first, uint32_t second, uint32_t factor, uint32_t term)
{
    uint32_t low = mask_and_flip(first * factor + term, TRELLIS_FOLD_MASK, TRELLIS_FOLD_FLIP);
    uint32_t high = mask_and_flip(second * factor + term, TRELLIS_FOLD_MASK, TRELLIS_FOLD_FLIP);
    return halves_add(permute(low, high, 0x5410), permute(low, high, 0x7632));
}

template <int VALUE>
struct constant {
    static constexpr int value = VALUE;
};

/* Calls visit(constant<half_bits>()). A switch within the loops made them a third slower on an H100. */
template <bool USUAL, int WIDEST = 16, typename Visit>
DEVICE void with_width(int half_bits, Visit visit)
{
    if constexpr ((WIDEST % 2 == 0 || WIDEST < 8) && (!USUAL || trellis_is_usual({CODEBOOK_MUL1, WIDEST}))) {
        if (half_bits == WIDEST) {
            visit(constant<WIDEST>());
            return;
        }
    }
    if constexpr (WIDEST > 2)
        with_width<USUAL, WIDEST - 1>(half_bits, visit);
}

/* For the codebooks other than mul1. */
DEVICE void fold_states(trellis_codebook codebook, const lane_states &states, lane_codes &codes)
{
    bool mcg = codebook == CODEBOOK_MCG;
#pragma unroll
    for (int n = 0; n < LANE_POSITIONS / 2; n++)
        codes[n] = codes_by_folding(states[2 * n], states[2 * n + 1], mcg ? TRELLIS_MCG_FACTOR : TRELLIS_3INST_FACTOR,
                                    mcg ? 0 : TRELLIS_3INST_TERM);
}

DEVICE void decode_states(trellis_codebook codebook, const lane_states &states, lane_codes &codes)
{
    if (codebook != CODEBOOK_MUL1) {
        fold_states(codebook, states, codes);
        return;
    }
#pragma unroll
    for (int n = 0; n < LANE_POSITIONS / 2; n++)
        codes[n] = codes_by_byte_sum(states[2 * n], states[2 * n + 1]);
}
