/* Integer arithmetic that products share, whether their weights are packed or in the file's layout. */
#pragma once

#include "backend/cpu/kernels/simd.h"

/* How large codes get, which says how many of their products fit a sum of 16 bits. Only 8-bit codes are signed,
 * and their offset is zero. */
typedef enum code_range { CODES_4_BITS, CODES_5_BITS, CODES_6_BITS, CODES_7_BITS, CODES_SIGNED } code_range;

/* A weight is scale * code + offset. */
typedef struct code_format {
    code_range range;
    bool fine;           /* the scale changes every 16 values, not every 32 */
    const int8_t *table; /* NULL, or the code for each stored nibble, less `table_bias` */
    uint8_t table_bias;
} code_format;

#define IQ4_CODES CODES_SIGNED, false, codebook_iq4
#define FP4_CODES(fine) CODES_5_BITS, fine, codebook_fp4, 12

INLINE vbits each_byte(uint32_t byte)
{
    return splat_bits(byte * 0x01010101u);
}

/* VNNI takes signed codes as unsigned ones, with an offset of -128 scales. */
INLINE bool is_shifted(code_range range)
{
    return DOT_IS_WIDE && !DOT_IS_SIGNED && range == CODES_SIGNED;
}

INLINE bool has_offset(code_range range)
{
    return range != CODES_SIGNED || is_shifted(range);
}

/* From what is stored to what the dot instruction takes. */
INLINE vbits ready_codes(code_format f, vbits stored)
{
    uint8_t shift = is_shifted(f.range) ? 128 : 0;
    if (!f.table)
        return stored ^ each_byte(shift);
    vbytes table = (vbytes)load_quads((const uint8_t *)f.table, 0);
    return pick_bytes((vbits)(table + (uint8_t)(f.table_bias + shift)), stored);
}

/* How many products one chain from dot_start to dot_end can hold. */
INLINE int chain_length(code_range range)
{
    return DOT_IS_WIDE ? 8 : 8 >> MIN(range, CODES_7_BITS);
}

INLINE vbits extend_chain(code_range range, int word, vbits chain, vbits weights, vbits in)
{
#if !DOT_IS_WIDE
    if (range == CODES_SIGNED)
        return dot_signed(weights, in);
#endif
    return word % chain_length(range) ? dot_more(chain, weights, in) : dot_start(weights, in);
}
