/* Integer arithmetic that products share, whether their weights are packed or in the file's layout. */
#pragma once

#include "backend/cpu/kernels/simd.h"

/* How large codes get, which says how many of their products fit a sum of 16 bits. Only 8-bit codes are signed,
 * and their offset is zero. */
typedef enum code_range { CODES_4_BITS, CODES_5_BITS, CODES_6_BITS, CODES_SIGNED } code_range;

/* A weight is scale * code + offset. */
typedef struct code_format {
    code_range range;
    bool fine;           /* the scale changes every 16 values, not every 32 */
    const int8_t *table; /* NULL, or the code for each stored nibble, less `table_bias` */
    uint8_t table_bias;
} code_format;

INLINE vbits each_byte(uint32_t byte)
{
    return splat_bits(byte * 0x01010101u);
}

/* A wide dot instruction takes signed codes as unsigned ones, with an offset of -128 scales. */
INLINE bool is_shifted(code_range range)
{
    return DOT_IS_WIDE && range == CODES_SIGNED;
}

INLINE bool has_offset(code_range range)
{
    return DOT_IS_WIDE || range != CODES_SIGNED;
}

/* From what is stored to what the dot instruction takes. */
INLINE vbits ready_codes(code_format f, vbits stored)
{
    uint8_t shift = is_shifted(f.range) ? 128 : 0;
    if (!f.table)
        return stored ^ each_byte(shift);
    vbytes table = (vbytes)load_quads((const uint8_t *)f.table, (const int[4]){0});
    return pick_bytes((vbits)(table + (uint8_t)(f.table_bias + shift)), stored);
}

/* How many products one chain from dot_start to dot_end can hold. */
INLINE int chain_length(code_range range)
{
    return DOT_IS_WIDE ? 8 : 8 >> range;
}

INLINE vbits extend_chain(code_range range, int word, vbits chain, vbits weights, vbits in)
{
#if !DOT_IS_WIDE
    if (range == CODES_SIGNED)
        return dot_signed(weights, in);
#endif
    return word % chain_length(range) ? dot_more(chain, weights, in) : dot_start(weights, in);
}

INLINE vbits dot_words(code_range range, int words, const vbits *weights, const vbits *in)
{
    vbits chain = {0}, total = {0};
    UNROLLED_FOR (int word = 0; word < words; word++) {
        chain = extend_chain(range, word, chain, weights[word], in[word]);
        if (word + 1 == words || (word + 1) % chain_length(range) == 0)
            total += dot_end(chain);
    }
    return total;
}

/* A packet's worth of PANEL lines, by group and word, with a lane for each line.
 * Unless the format is fine, only even groups need a scale and an offset. */
typedef struct panel {
    alignas(ALIGNMENT) uint32_t codes[16][4][PANEL];
    float scale[16][PANEL], offset[16][PANEL];
} panel;

/* Adds a panel times packet `n` of each row to the product's sums. */
void IN_VARIANT(add_panel)(const product *p, code_format f, const panel *w, int n);

/* Packet `n` of lines in the file's layout, with their codes as stored. */
void IN_VARIANT(read_panel)(const product *p, int n, panel *w);

void IN_VARIANT(install_packed)(kernels *k);
