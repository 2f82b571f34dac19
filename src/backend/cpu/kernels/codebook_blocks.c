/* Readers of the types whose bytes stand for several values each: an index picks four or eight from a table, or a
 * byte has five digits. A code is the value plus the largest size, and so has no sign.
 *
 * A reader lists all its indices before it looks any up. Otherwise every look-up waits for a vector to pass through
 * memory, which takes nearly twice the time on Zen 3. */
#include "backend/cpu/kernels/readers.h"

/* Four indices of each line, in 16 bits: 0 and 2, then 1 and 3. */
typedef struct listing {
    alignas(VECTOR_BYTES) uint32_t halves[2][LANES];
} listing;

/* The indices' low bytes are those of `low`. Above each stand `bits` bits of `high`, which are `apart` bits apart. */
INLINE void list(listing *l, vbits low, vbits high, int bits, int apart)
{
    vbits both = high << 8 | high << (24 - 2 * apart), mask = splat_bits(((1u << bits) - 1) * 0x01000100);
    store_bits(l->halves[0], (low & 0x00ff00ff) | (both & mask));
    store_bits(l->halves[1], (vbits)((vwords)low >> 8) | (both >> apart & mask));
}

INLINE void list_bytes(listing *l, vbits low)
{
    list(l, low, (vbits){0}, 0, 1);
}

/* Which of a block's words is found[i], when half of its listing is looked up in pairs. */
INLINE int word_of_pairs(int half, int i)
{
    return 2 * half + i / 2 * 4 + i % 2;
}

INLINE void read_run(source in, size_t offset, int count, vbits *words)
{
    UNROLLED_FOR (int first = 0; first < count; first += 4)
        read_words(in, offset + 4 * (size_t)first, words + first);
}

/* Field `index` of `bits` bits in a run of words. */
INLINE vbits field(const vbits *words, int index, int bits)
{
    return words[index * bits / 32] >> index * bits % 32 & ((1u << bits) - 1);
}

/* The scale is unit * (2s + 1). */
INLINE void put_odd_scale(lanes out, int g, vfloat unit, vbits s, float zero)
{
    vfloat scale = fmadd(to_floats(s), unit + unit, unit);
    put_scale(out, g, scale, scale * -zero);
}

INLINE vfloat read_d(source in)
{
    return in.packed ? load_halves(in.packed_halves) : from_halves(read_one_word(in, 0, 0));
}

/* ---- Sizes and signs ---- */

/* Adds the eighth sign to the seven in each byte (iq_signs). */
INLINE vbits with_parity(vbits signs)
{
    static const uint8_t parities[16] = {0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0};
    return signs | pick_bytes(load_quads(parities, 0), (signs ^ signs >> 4) & each_byte(15));
}

/* From a word of 4 x 7. */
INLINE vbits unpack_signs(vbits word)
{
    vbits halves = (word & 0x3fff) | (word << 2 & 0x3fff0000);
    return with_parity((halves & 0x007f007f) | (halves << 1 & 0x7f007f00));
}

INLINE void put_signed(lanes out, int block, int k, vbits sizes, vbits signs, uint8_t largest)
{
    vbits values = negate_where(sizes, repeat_byte(signs, k / 2), flag_bits(k));
    put_word(out, 8 * block + k, (vbits)((vbytes)values + largest));
}

enum { LARGEST_IQ2 = 43, LARGEST_IQ3_XXS = 62, LARGEST_IQ3_S = 15 };

static void put_eights(lanes out, const uint64_t *table, const listing l[8], const vbits signs[8])
{
    for (int b = 0; b < 8; b++) {
        vbits flags = signs[b], sizes[4];
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            look_up_pairs(table, l[b].halves[half], sizes);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                put_signed(out, b, word_of_pairs(half, i), sizes[i], flags, LARGEST_IQ2);
        }
    }
}

static void put_fours(lanes out, const uint32_t *table, const listing l[16], const vbits signs[8], uint8_t largest)
{
    for (int b = 0; b < 8; b++) {
        vbits flags = signs[b], sizes[2];
        UNROLLED_FOR (int q = 0; q < 4; q++) {
            look_up(table, l[2 * b + q / 2].halves[q % 2], sizes);
            UNROLLED_FOR (int i = 0; i < 2; i++)
                put_signed(out, b, q / 2 * 4 + q % 2 + 2 * i, sizes[i], flags, largest);
        }
    }
}

INLINE void read_iq2_xxs(source in, lanes out)
{
    listing l[8];
    vbits words[16], signs[8];
    vfloat unit = read_d(in) * 0.125f;
    read_run(in, offsetof(block_iq2_xxs, groups), 16, words);
    for (int b = 0; b < 8; b++) {
        list_bytes(&l[b], words[2 * b]);
        signs[b] = unpack_signs(words[2 * b + 1]);
        put_odd_scale(out, 2 * b, unit, words[2 * b + 1] >> 28, LARGEST_IQ2);
    }
    put_eights(out, codebook_iq2_xxs, l, signs);
}

INLINE void read_iq2_xs(source in, lanes out)
{
    listing l[8];
    vbits words[16], signs[8];
    read_run(in, offsetof(block_iq2_xs, qs), 16, words);
    for (int b = 0; b < 8; b++) {
        vbits even = (words[2 * b] & 0xffff) | words[2 * b + 1] << 16;
        vbits odd = words[2 * b] >> 16 | (words[2 * b + 1] & 0xffff0000);
        store_bits(l[b].halves[0], even & 0x01ff01ff);
        store_bits(l[b].halves[1], odd & 0x01ff01ff);
        signs[b] = with_parity((vbits)((vwords)even >> 9) | (odd >> 1 & 0x7f007f00));
    }
    vfloat unit = read_d(in) * 0.125f;
    read_words(in, sizeof(block_iq2_xs) - 16, words);
    UNROLLED_FOR (int g = 0; g < 16; g++)
        put_odd_scale(out, g, unit, field(words + 2, g, 4), LARGEST_IQ2);
    put_eights(out, codebook_iq2_xs, l, signs);
}

INLINE void read_iq2_s(source in, lanes out)
{
    listing l[8];
    vbits words[20];
    read_run(in, offsetof(block_iq2_s, qs), 20, words);
    const vbits *signs = words + 8, *high = words + 16, *scales = words + 18;
    UNROLLED_FOR (int b = 0; b < 8; b++)
        list(&l[b], words[b], field(high, b, 8), 2, 2);
    vfloat unit = read_d(in) * 0.125f;
    UNROLLED_FOR (int g = 0; g < 16; g++)
        put_odd_scale(out, g, unit, field(scales, g, 4), LARGEST_IQ2);
    put_eights(out, codebook_iq2_s, l, signs);
}

INLINE void read_iq3_xxs(source in, lanes out)
{
    listing l[16];
    vbits words[24], *signs = words + 16;
    vfloat unit = read_d(in) * 0.25f;
    read_run(in, offsetof(block_iq3_xxs, qs), 24, words);
    for (int b = 0; b < 8; b++) {
        list_bytes(&l[2 * b], words[2 * b]);
        list_bytes(&l[2 * b + 1], words[2 * b + 1]);
        put_odd_scale(out, 2 * b, unit, signs[b] >> 28, LARGEST_IQ3_XXS);
        signs[b] = unpack_signs(signs[b]);
    }
    put_fours(out, codebook_iq3_xxs, l, signs, LARGEST_IQ3_XXS);
}

INLINE void read_iq3_s(source in, lanes out)
{
    listing l[16];
    vbits words[27];
    read_run(in, offsetof(block_iq3_s, qs), 24, words);
    read_words(in, sizeof(block_iq3_s) - 16, words + 23);
    const vbits *high = words + 16, *signs = words + 18, *scales = words + 26;
    UNROLLED_FOR (int i = 0; i < 16; i++)
        list(&l[i], words[i], field(high, i, 4), 1, 1);
    vfloat d = read_d(in);
    UNROLLED_FOR (int b = 0; b < 8; b++)
        put_odd_scale(out, 2 * b, d, field(scales, b, 4), LARGEST_IQ3_S);
    put_fours(out, codebook_iq3_s, l, signs, LARGEST_IQ3_S);
}

/* ---- Entries of -1, 0 or 1 ---- */

static void put_iq1(lanes out, const listing l[8])
{
    for (int b = 0; b < 8; b++) {
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            vbits entries[4];
            look_up_pairs(codebook_iq1, l[b].halves[half], entries);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                put_word(out, 8 * b + word_of_pairs(half, i), (vbits)((vbytes)entries[i] + 1));
        }
    }
}

/* Codes are in eighths: 8 * (entry + 1), and what `above` has for each index, in the order of a listing. */
static void put_iq1_eighths(lanes out, const listing l[8], const vbits above[8])
{
    for (int b = 0; b < 8; b++) {
        vbits flags = above[b], entries[4];
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            look_up_pairs(codebook_iq1, l[b].halves[half], entries);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                put_word(out, 8 * b + word_of_pairs(half, i),
                         (vbits)((vbytes)entries[i] + 1) << 3 | repeat_byte(flags, 2 * half + i / 2));
        }
    }
}

INLINE void read_iq1_s(source in, lanes out)
{
    listing l[8];
    vbits words[12];
    read_run(in, offsetof(block_iq1_s, qs), 12, words);
    vfloat d = read_d(in);
    UNROLLED_FOR (int b = 0; b < 8; b++) {
        vbits high = field(words + 8, b, 16);
        list(&l[b], words[b], high, 3, 3);
        vfloat scale = to_floats((high >> 11 & 14) | 1) * d;
        put_scale(out, 2 * b, scale, scale * fmadd(to_floats(high >> 15), splat(-0.25f), splat(-0.875f)));
    }
    put_iq1(out, l);
}

INLINE void read_iq1_m(source in, lanes out)
{
    listing l[8];
    vbits words[14], above[8];
    read_run(in, 0, 12, words);
    read_words(in, sizeof(block_iq1_m) - 16, words + 10);
    UNROLLED_FOR (int b = 0; b < 8; b++) {
        vbits high = field(words + 8, b, 16), flags = ~high & 0x8888;
        list(&l[b], words[b], high, 3, 4);
        above[b] = (flags >> 2 | flags << 10) & each_byte(2);
    }
    const vbits *scales = words + 12;
    vbits d = {0};
    UNROLLED_FOR (int i = 0; i < 4; i++)
        d |= field(scales, 4 * i + 3, 4) << 4 * i;
    vfloat unit = from_halves(d) * 0.125f;
    UNROLLED_FOR (int g = 0; g < 16; g++)
        put_odd_scale(out, g, unit, field(scales, g / 4, 16) >> g % 4 * 3 & 7, 9);
    put_iq1_eighths(out, l, above);
}

/* ---- Digits ---- */

/* TQ1_0 has 13 words of digits in base 3. A byte's first digit is how many thirds of 256 it holds, and tripling
 * brings the next one there. Here each byte is less 128, which tripling keeps. */
INLINE vbits take_digit(vbits *word)
{
    typedef int8_t vsigned __attribute__((vector_size(VECTOR_BYTES)));
    vbytes bytes = (vbytes)*word;
    *word = (vbits)(bytes + bytes + bytes);
    return (vbits)((((vsigned)bytes > -43) & 1) - ((vsigned)bytes > 42));
}

INLINE void read_tq1_0(source in, lanes out)
{
    vfloat d = in.packed ? read_d(in) : from_halves(read_one_word(in, sizeof(block_tq1_0) - 16, 3) >> 16);
    for (int b = 0; b < 8; b++)
        put_scale(out, 2 * b, d, -d);
    vbits codes[4];
    for (int run = 0; run < 3; run++) {
        vbits four[4];
        read_words(in, 16 * (size_t)run, four);
        UNROLLED_FOR (int k = 0; k < 4; k++)
            four[k] ^= each_byte(128);
        UNROLLED_FOR (int digit = 0; digit < 5; digit++) {
            UNROLLED_FOR (int k = 0; k < 4; k++)
                codes[k] = take_digit(&four[k]);
            put_codes(out, run < 2 ? 2 * digit + run : 10 + digit, codes);
        }
    }
    vbits last = read_one_word(in, offsetof(block_tq1_0, d) - 16, 3) ^ each_byte(128);
    UNROLLED_FOR (int k = 0; k < 4; k++)
        codes[k] = take_digit(&last);
    put_codes(out, 15, codes);
}

/* ---- Types ---- */

INLINE void fill_packed(reader *read, size_t block_bytes, size_t first_word, const product *p, int line, int n,
                        bundle *out)
{
    const uint8_t *at = p->lines + (size_t)line * p->line_bytes + (size_t)n * PACKED_LINES * block_bytes;
    share ahead = share_of(p, line, n, block_bytes);
    for (int lane = 0; lane < PACKED_LINES; lane += LANES) {
        ask_for_lanes(ahead, lane);
        read((source){.at = at + 4 * lane,
                      .packed_halves = at + block_bytes / 4 * WORD_BYTES + 2 * lane,
                      .first_word = first_word,
                      .packed = true},
             (lanes){out, lane});
    }
}

#define CODEBOOK_KERNELS(name, first_word, ...)                                                                        \
    FILLER(name, 1)                                                                                                    \
    static void fill_packed_##name(const product *p, int line, int n, bundle *out)                                     \
    {                                                                                                                  \
        fill_packed(read_##name, sizeof(block_##name), first_word, p, line, n, out);                                   \
    }                                                                                                                  \
    static const type_kernels name##_kernels = {fill_##name, {__VA_ARGS__}, fill_packed_##name, first_word};

CODEBOOK_KERNELS(iq1_s, 2, CODES_4_BITS)
CODEBOOK_KERNELS(iq1_m, 0, CODES_5_BITS, true)
CODEBOOK_KERNELS(iq2_xxs, 2, CODES_7_BITS)
CODEBOOK_KERNELS(iq2_xs, 2, CODES_7_BITS, true)
CODEBOOK_KERNELS(iq2_s, 2, CODES_7_BITS, true)
CODEBOOK_KERNELS(iq3_xxs, 2, CODES_7_BITS)
CODEBOOK_KERNELS(iq3_s, 2, CODES_5_BITS)
CODEBOOK_KERNELS(tq1_0, 0, CODES_4_BITS)

const type_kernels *IN_VARIANT(codebook_kernels)(quant_type type)
{
    static const type_kernels *const table[QUANT_TYPE_LIMIT] = {
        [QUANT_IQ1_S] = &iq1_s_kernels,   [QUANT_IQ1_M] = &iq1_m_kernels, [QUANT_IQ2_XXS] = &iq2_xxs_kernels,
        [QUANT_IQ2_XS] = &iq2_xs_kernels, [QUANT_IQ2_S] = &iq2_s_kernels, [QUANT_IQ3_XXS] = &iq3_xxs_kernels,
        [QUANT_IQ3_S] = &iq3_s_kernels,   [QUANT_TQ1_0] = &tq1_0_kernels,
    };
    return table[type];
}
