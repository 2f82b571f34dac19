/* The readers of types whose codes are bits of the file, and products of all types that lie there. */
#include "backend/cpu/kernels/readers.h"
#include "backend/cpu/kernels/scales.h"

INLINE vbits low_nibbles(vbits bytes)
{
    return bytes & each_byte(15);
}

INLINE vbits high_nibbles(vbits bytes)
{
    return bytes >> 4 & each_byte(15);
}

/* What each stored nibble is to become. */
INLINE vbits nibble_table(lanes out, code_format f)
{
    vbits same = 0x03020100 + (lane_numbers() & 3) * 0x04040404;
    return out.as_stored ? same : ready_codes(f, same);
}

/* `code` in each byte of word k whose flag is set. */
INLINE vbits where_flagged(vbits flags, int k, uint32_t code)
{
    return (vbits)((vbytes)(repeat_byte(flags, k / 2) & flag_bits(k)) == (vbytes)flag_bits(k)) & each_byte(code);
}

/* The 16 bytes at `offset` are a block's nibbles. They go through `table`, or get `fifth` bits, unless those are NULL.
 */
INLINE void put_nibbles(source in, size_t offset, lanes out, int block, const vbits *table, const vbits *fifth)
{
    vbits words[4];
    read_words(in, offset, words);
    UNROLLED_FOR (int side = 0; side < 2; side++) {
        vbits codes[4];
        UNROLLED_FOR (int k = 0; k < 4; k++) {
            codes[k] = low_nibbles(words[k] >> 4 * side);
            if (table)
                codes[k] = pick_bytes(*table, codes[k]);
            if (fifth)
                codes[k] |= where_flagged(*fifth, 4 * side + k, 16);
        }
        put_codes(out, 2 * block + side, codes);
    }
}

/* ---- Blocks of 32 to 128 ---- */

INLINE void read_q4_0(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_q4_0)) {
        put_plain_scales(out, (int)b, 1, from_halves(read_one_word(in, at, 0)), 1, 8);
        put_nibbles(in, at + offsetof(block_q4_0, qs), out, (int)b, NULL, NULL);
    }
}

INLINE void read_q4_1(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_q4_1)) {
        vbits halves = read_one_word(in, at, 0);
        put_scale(out, 2 * (int)b, from_halves(halves), from_halves(halves >> 16));
        put_nibbles(in, at + offsetof(block_q4_1, qs), out, (int)b, NULL, NULL);
    }
}

INLINE void read_q5_0(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_q5_0)) {
        vbits head[4];
        read_words(in, at, head);
        put_plain_scales(out, (int)b, 1, from_halves(head[0]), 1, 16);
        vbits fifth = head[0] >> 16 | head[1] << 16;
        put_nibbles(in, at + offsetof(block_q5_0, qs), out, (int)b, NULL, &fifth);
    }
}

INLINE void read_q5_1(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_q5_1)) {
        vbits head[4];
        read_words(in, at, head);
        put_scale(out, 2 * (int)b, from_halves(head[0]), from_halves(head[0] >> 16));
        put_nibbles(in, at + offsetof(block_q5_1, qs), out, (int)b, NULL, &head[1]);
    }
}

INLINE void read_q8_0(source in, lanes out)
{
    vbits shift = out.as_stored ? (vbits){0} : ready_codes((code_format){CODES_SIGNED}, (vbits){0});
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_q8_0)) {
        put_plain_scales(out, (int)b, 1, from_halves(read_one_word(in, at, 0)), 1, 128);
        UNROLLED_FOR (int side = 0; side < 2; side++) {
            vbits words[4];
            read_words(in, at + offsetof(block_q8_0, qs) + 16 * (size_t)side, words);
            PUT_CODES(out, 2 * (int)b + side, words[k] ^ shift);
        }
    }
}

INLINE void read_iq4_nl(source in, lanes out)
{
    vbits table = nibble_table(out, (code_format){IQ4_CODES});
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_iq4_nl)) {
        put_plain_scales(out, (int)b, 1, from_halves(read_one_word(in, at, 0)), 1, 128);
        put_nibbles(in, at + offsetof(block_iq4_nl, qs), out, (int)b, &table, NULL);
    }
}

INLINE void read_mxfp4(source in, lanes out)
{
    vbits table = nibble_table(out, (code_format){FP4_CODES(false)});
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b++, at += sizeof(block_mxfp4)) {
        put_mxfp4_scale(out, (int)b, read_one_word(in, at, 0));
        put_nibbles(in, at + offsetof(block_mxfp4, qs), out, (int)b, &table, NULL);
    }
}

INLINE void read_nvfp4(source in, lanes out)
{
    vbits table = nibble_table(out, (code_format){FP4_CODES(true)});
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b += 2, at += sizeof(block_nvfp4)) {
        vbits scales = read_one_word(in, at, 0), words[8];
        read_words(in, at + offsetof(block_nvfp4, qs), words);
        read_words(in, at + offsetof(block_nvfp4, qs) + 16, words + 4);
        UNROLLED_FOR (int g = 0; g < 4; g++) {
            put_nvfp4_scale(out, 2 * (int)b + g, scales >> 8 * g);
            PUT_CODES(out, 2 * (int)b + g, pick_bytes(table, low_nibbles(words[2 * g + k % 2] >> k / 2 * 4)));
        }
    }
}

/* The four fields of a byte, each in a byte of its own. */
INLINE vbits spread_pairs(vbits byte)
{
    byte |= byte << 12;
    return (byte | byte << 6) & each_byte(3);
}

INLINE void read_q2_0(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b += 2, at += sizeof(block_q2_0)) {
        put_plain_scales(out, (int)b, 2, from_halves(read_one_word(in, at, 0)), 1, 1);
        vbits words[4];
        read_words(in, at + offsetof(block_q2_0, qs), words);
        for (int g = 0; g < 4; g++)
            PUT_CODES(out, 2 * (int)b + g, spread_pairs(words[g] >> 8 * k & 255));
    }
}

INLINE void read_q1_0(source in, lanes out)
{
    for (size_t b = 0, at = 0; b < (size_t)in.blocks; b += 4, at += sizeof(block_q1_0)) {
        put_plain_scales(out, (int)b, 4, from_halves(read_one_word(in, at, 0)), 2, 1);
        vbits words[4];
        read_words(in, at + offsetof(block_q1_0, qs), words);
        for (int i = 0; i < 4; i++)
            UNROLLED_FOR (int side = 0; side < 2; side++)
                PUT_CODES(out, 2 * ((int)b + i) + side, where_flagged(words[i], 4 * side + k, 1));
    }
}

/* ---- Blocks of 256. Their runs of 32 bytes are read in two halves, `side` 0 and 1, which give a block's two groups.
 * ---- */

/* The f16 that ends a block of `size` bytes. */
INLINE vfloat read_last_half(source in, size_t size)
{
    return from_halves(read_one_word(in, size - 16, 3) >> 16);
}

/* In each byte, `bits` bits move from bit `from` to bit `to`, and the others are cleared. */
INLINE vbits moved_bits(vbits bytes, int from, int to, int bits)
{
    return (from < to ? bytes << (to - from) : bytes >> (from - to)) & each_byte(((1u << bits) - 1) << to);
}

/* Pairs at `offset`. With `planes`, the block's first 32 bytes have a third bit. */
INLINE void put_pairs(source in, size_t offset, bool planes, lanes out)
{
    for (int side = 0; side < 2; side++) {
        vbits third[4] = {0}, words[4];
        if (planes)
            read_words(in, 16 * (size_t)side, third);
        for (int run = 0; run < 2; run++) {
            read_words(in, offset + (size_t)(32 * run + 16 * side), words);
            UNROLLED_FOR (int b = 0; b < 4; b++)
                PUT_CODES(out, 8 * run + 2 * b + side,
                          (words[k] >> 2 * b & each_byte(3)) | moved_bits(third[k], b, 2, 1));
            UNROLLED_FOR (int k = 0; k < 4; k++)
                third[k] >>= 4;
        }
    }
}

INLINE void read_q2_k(source in, lanes out)
{
    vbits scales[4];
    read_words(in, offsetof(block_q2_k, scales), scales);
    put_q2_k_scales(out, read_one_word(in, sizeof(block_q2_k) - 16, 3), scales);
    put_pairs(in, offsetof(block_q2_k, qs), false, out);
}

INLINE void read_q3_k(source in, lanes out)
{
    vbits scales[4];
    read_words(in, offsetof(block_q3_k, scales) - 4, scales);
    put_q3_k_scales(out, read_last_half(in, sizeof(block_q3_k)), scales + 1);
    put_pairs(in, offsetof(block_q3_k, qs), true, out);
}

/* For Q4_K, and with `planes` for Q5_K. */
INLINE void put_k_nibbles(source in, size_t offset, bool planes, lanes out)
{
    vbits words[4];
    read_words(in, 0, words);
    put_q4_k_scales(out, words);
    for (int side = 0; side < 2; side++) {
        vbits fifth[4] = {0};
        if (planes)
            read_words(in, offsetof(block_q5_k, qh) + 16 * (size_t)side, fifth);
        for (int run = 0; run < 4; run++) {
            read_words(in, offset + (size_t)(32 * run + 16 * side), words);
            PUT_CODES(out, 4 * run + side, low_nibbles(words[k]) | moved_bits(fifth[k], 0, 4, 1));
            PUT_CODES(out, 4 * run + side + 2, high_nibbles(words[k]) | moved_bits(fifth[k], 1, 4, 1));
            UNROLLED_FOR (int k = 0; k < 4; k++)
                fifth[k] >>= 2;
        }
    }
}

INLINE void read_q4_k(source in, lanes out)
{
    put_k_nibbles(in, offsetof(block_q4_k, qs), false, out);
}

INLINE void read_q5_k(source in, lanes out)
{
    put_k_nibbles(in, offsetof(block_q5_k, qs), true, out);
}

INLINE void read_q6_k(source in, lanes out)
{
    vbits words[4], high[4];
    read_words(in, offsetof(block_q6_k, scales), words);
    put_q6_k_scales(out, read_last_half(in, sizeof(block_q6_k)), words);
    for (int i = 0; i < 4; i++) {
        int run = i / 2, side = i % 2;
        read_words(in, offsetof(block_q6_k, qh) + 16 * (size_t)i, high);
        UNROLLED_FOR (int b = 0; b < 2; b++) {
            read_words(in, 16 * (4 * (size_t)run + 2 * (size_t)b + (size_t)side), words);
            PUT_CODES(out, 8 * run + 2 * b + side, low_nibbles(words[k]) | moved_bits(high[k], 2 * b, 4, 2));
            PUT_CODES(out, 8 * run + 2 * b + side + 4, high_nibbles(words[k]) | moved_bits(high[k], 2 * b + 4, 4, 2));
        }
    }
}

INLINE void read_iq4_xs(source in, lanes out)
{
    vbits table = nibble_table(out, (code_format){IQ4_CODES}), head[4];
    read_words(in, 0, head);
    put_iq4_xs_scales(out, head);
    for (int b = 0; b < 8; b++)
        put_nibbles(in, offsetof(block_iq4_xs, qs) + 16 * (size_t)b, out, b, &table, NULL);
}

INLINE void read_tq2_0(source in, lanes out)
{
    put_plain_scales(out, 0, 8, read_last_half(in, sizeof(block_tq2_0)), 1, 1);
    put_pairs(in, 0, false, out);
}

/* ---- Types ---- */

FILLER(q1_0, 2)
FILLER(q2_0, 4)
FILLER(q4_0, 8)
FILLER(q4_1, 8)
FILLER(q5_0, 8)
FILLER(q5_1, 8)
FILLER(q8_0, 8)
FILLER(q2_k, 1)
FILLER(q3_k, 1)
FILLER(q4_k, 1)
FILLER(q5_k, 1)
FILLER(q6_k, 1)
FILLER(iq4_nl, 8)
FILLER(iq4_xs, 1)
FILLER(tq2_0, 1)
FILLER(mxfp4, 8)
FILLER(nvfp4, 4)

const type_kernels *IN_VARIANT(kernels_for)(quant_type type)
{
    static const type_kernels table[QUANT_TYPE_LIMIT] = {
        [QUANT_Q1_0] = {fill_q1_0, {CODES_4_BITS}},       [QUANT_Q2_0] = {fill_q2_0, {CODES_4_BITS}},
        [QUANT_Q4_0] = {fill_q4_0, {CODES_4_BITS}},       [QUANT_Q4_1] = {fill_q4_1, {CODES_4_BITS}},
        [QUANT_Q5_0] = {fill_q5_0, {CODES_5_BITS}},       [QUANT_Q5_1] = {fill_q5_1, {CODES_5_BITS}},
        [QUANT_Q8_0] = {fill_q8_0, {CODES_SIGNED}},       [QUANT_Q2_K] = {fill_q2_k, {CODES_4_BITS, true}},
        [QUANT_Q3_K] = {fill_q3_k, {CODES_4_BITS, true}}, [QUANT_Q4_K] = {fill_q4_k, {CODES_4_BITS}},
        [QUANT_Q5_K] = {fill_q5_k, {CODES_5_BITS}},       [QUANT_Q6_K] = {fill_q6_k, {CODES_6_BITS, true}},
        [QUANT_IQ4_NL] = {fill_iq4_nl, {IQ4_CODES}},      [QUANT_IQ4_XS] = {fill_iq4_xs, {IQ4_CODES}},
        [QUANT_TQ2_0] = {fill_tq2_0, {CODES_4_BITS}},     [QUANT_MXFP4] = {fill_mxfp4, {FP4_CODES(false)}},
        [QUANT_NVFP4] = {fill_nvfp4, {FP4_CODES(true)}},
    };
    return table[type].fill ? &table[type] : IN_VARIANT(codebook_kernels)(type);
}

void IN_VARIANT(copy_last_lines)(const product *p, int line, int n, spare_lines spare)
{
    size_t offset = quant_bytes(p->type, (size_t)n * PACKET_VALUES),
           size = quant_bytes(p->type, 32 * (size_t)blocks_in(p, n));
    memset(spare, 0, sizeof(spare_lines));
    for (int i = 0; line + i < p->outputs; i++)
        memcpy(spare[i], p->lines + (size_t)(line + i) * p->line_bytes + offset, size);
}

static void read_ready(const product *p, int line, int n, bundle *out)
{
    IN_VARIANT(kernels_for)(p->type)->fill(p, line, n, out, false);
}

void IN_VARIANT(multiply_blocks)(const product *p)
{
    IN_VARIANT(multiply_bundles)(p, IN_VARIANT(kernels_for)(p->type)->format, read_ready);
}
