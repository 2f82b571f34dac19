/* From the tiles of an EXL3 weight to its codes, as whole numbers of 16 bits.
 *
 * Each 32 positions of a tile hold all 16 inputs of two outputs that lie 8 apart. A lane takes one such *group*, so
 * that all lanes shift alike and none needs another's sum. Its low word goes through the group's first 16 positions and
 * its high word through the others, so that a vector holds a *pair* of inputs, 4 apart, for LANES outputs.
 */
#pragma once

#include "backend/cpu/kernels/simd.h"

enum {
    GROUPS = TRELLIS_BLOCK / 2, /* in a slab */
    HALF_GROUP = 16,            /* positions */
    MOST_BITS = 8,
    OVERREAD_BYTES = 12,
};

/* A code of mcg or 3inst is this times its whole number. For mul1 see TRELLIS_MUL1_STEP. */
#define FOLDED_STEP 0x1p-13f

/* The bits of LANES groups, with the 16 before them in the low half of the first word. */
typedef struct group_bits {
    vbits words[1 + MOST_BITS + 1];
} group_bits;

/* The 16 bits before bit `end` of each group, in the low word of its lane or in the high one. */
INLINE vbits run_before(const group_bits *g, int end, bool high)
{
    int word = (end + 16) / 32, skipped = (end + 16) % 32, left = skipped - (high ? 0 : 16);
    vbits run = left < 0 ? g->words[word] >> -left : g->words[word] << left;
    if (skipped > 16)
        run |= g->words[word + 1] >> (32 - left);
    return run;
}

/* For the groups from `first`. Reads up to OVERREAD_BYTES past the slab. Here and below `half_bits` is a constant. */
INLINE group_bits read_groups(const uint8_t *slab, int first, int half_bits)
{
    int count = DIVIDE_UP(half_bits, 2);
    const uint8_t *from = slab + 2 * first * half_bits;
    group_bits g = {0};
    vbits *words = g.words + 1;
    UNROLLED_FOR (int k = 0; k < count; k += 4) {
        UNROLLED_FOR (int i = 0; i < 4; i++)
            words[k + i] = load_quads(from + (i * half_bits / 2 + k) * 4, 8 * (size_t)half_bits);
        transpose_quads(words + k);
    }
    vint late = (lane_numbers() & 1) != 0; /* at a half rate, odd groups start in the middle of a word */
    UNROLLED_FOR (int k = 0; k < half_bits % 2 * count; k++)
        words[k] = (vbits)choose(late, (vfloat)(words[k] << 16 | words[k + 1] >> 16), (vfloat)words[k]);

    uint32_t outside; /* the last word of the tile's other four groups */
    memcpy(&outside, from + (first % 8 ? 0 : 16 * half_bits) - 4, sizeof outside);
    g.words[0] = lanes_before(run_before(&g, 16 * half_bits, false), outside);
    return g;
}

/* Whether a position is of its group's second output. */
INLINE int output_at(int position)
{
    return position / 4 % 2;
}

/* The first of a position's pair. */
INLINE int input_at(int position)
{
    return position / 8 * 2 + position / 2 % 2 * 8 + position % 2;
}

INLINE vwords paired_runs(const group_bits *g, int end, int half_bits)
{
    return join_words(run_before(g, end, false), run_before(g, end + 8 * half_bits, true));
}

/* Those of a position, and of the one HALF_GROUP later. */
INLINE vwords paired_states(const group_bits *g, int position, int half_bits)
{
    int end = trellis_state_end((trellis_form){.half_bits = half_bits}, position), shift = end % 16;
    vwords before = paired_runs(g, end - shift, half_bits);
    if (!shift)
        return before;
    return before << shift | paired_runs(g, end - shift + 16, half_bits) >> (16 - shift);
}

/* The halves of a product of 32 bits. Three multiplications of words cost less than taking the states apart. */
typedef struct hashed {
    vwords low, high;
} hashed;

INLINE hashed hash_states(vwords states, uint32_t factor)
{
    vwords low = splat_words((uint16_t)factor), high = splat_words((uint16_t)(factor >> 16));
    SETTLE(low); /* or the compiler multiplies by shifts and sums */
    SETTLE(high);
    return (hashed){states * low, high_product(states, low) + states * high};
}

INLINE vwords mul1_codes(vwords states)
{
    hashed x = hash_states(states, TRELLIS_MUL1_FACTOR);
    return add_bytes(x.low) + add_bytes(x.high);
}

INLINE vwords folded(vwords x)
{
    return whole_halves((x & (uint16_t)TRELLIS_FOLD_MASK) ^ (uint16_t)TRELLIS_FOLD_FLIP);
}

/* Without the last rounding to F16. */
INLINE vwords folded_codes(vwords states, trellis_codebook codebook)
{
    hashed x = hash_states(states, codebook == CODEBOOK_MCG ? TRELLIS_MCG_FACTOR : TRELLIS_3INST_FACTOR);
    if (codebook == CODEBOOK_3INST) {
        vwords term = splat_words((uint16_t)TRELLIS_3INST_TERM);
        x.low += term;
        x.high += (uint16_t)(TRELLIS_3INST_TERM >> 16) - (vwords)(x.low < term);
    }
    return folded(x.low) + folded(x.high);
}
