#include "backend/cpu/expand.h"

#include "quant/blocks.h"
#include "quant/codebooks.h"

/* Codes are handled eight at a time, as the bytes of a word. */
static const uint64_t each_byte = 0x0101010101010101u;

/* A table of f(0), f(1) and so on. */
#define TABLE_4(f, n) f(n), f((n) + 1), f((n) + 2), f((n) + 3)
#define TABLE_16(f, n) TABLE_4(f, n), TABLE_4(f, (n) + 4), TABLE_4(f, (n) + 8), TABLE_4(f, (n) + 12)
#define TABLE_64(f, n) TABLE_16(f, n), TABLE_16(f, (n) + 16), TABLE_16(f, (n) + 32), TABLE_16(f, (n) + 48)

/* Byte j is all ones if bit j is set. Seven signs have their parity for an eighth (iq_signs). */
#define SEVEN_MASKS(n) (((uint64_t)((n)&127) * 0x0002040810204081u & 0x0101010101010101u) * 255)
#define EIGHT_MASKS(n) (SEVEN_MASKS(n) | ((n) > 127 ? 0xff00000000000000u : 0))
#define PARITY_MASKS(n) (SEVEN_MASKS(n) | (0x6996 >> (((n) ^ (n) >> 4) & 15) & 1 ? 0xff00000000000000u : 0))
#define ODD(n) (2 * (n) + 1)

static const uint64_t eight_signs[256] = {TABLE_64(EIGHT_MASKS, 0), TABLE_64(EIGHT_MASKS, 64),
                                          TABLE_64(EIGHT_MASKS, 128), TABLE_64(EIGHT_MASKS, 192)};
static const uint64_t seven_signs[128] = {TABLE_64(PARITY_MASKS, 0), TABLE_64(PARITY_MASKS, 64)};
static const float odd[16] = {TABLE_16(ODD, 0)};

static inline void put_eight(expanded *out, int eighth, uint64_t codes)
{
    memcpy(out->codes + 8 * eighth, &codes, sizeof codes);
}

/* No size is zero, so negating one carries nothing into its neighbour. */
static inline uint64_t with_signs(uint64_t sizes, uint64_t negative)
{
    return (sizes ^ negative) + (negative & each_byte);
}

/* Bytes from 0 to 127, less `zero`. */
static inline uint64_t centered(uint64_t codes, int zero)
{
    return (codes + (uint64_t)(128 - zero) * each_byte) ^ 128 * each_byte;
}

static inline uint32_t nibble(const uint8_t *bytes, int index)
{
    return bytes[index / 2] >> index % 2 * 4 & 15;
}

static inline void set_wide_scale(expanded *out, int group, float scale)
{
    out->scales[2 * group] = out->scales[2 * group + 1] = scale;
}

static void expand_iq2_xxs(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq2_xxs *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d) / 8;
        for (int g = 0; g < 8; g++) {
            uint32_t word = b->groups[g].signs_and_scale[0] | (uint32_t)b->groups[g].signs_and_scale[1] << 16;
            set_wide_scale(out, g, d * odd[word >> 28]);
            UNROLLED_FOR (int i = 0; i < 4; i++, word >>= 7)
                put_eight(out, 4 * g + i, with_signs(codebook_iq2_xxs[b->groups[g].qs[i]], seven_signs[word & 127]));
        }
    }
}

static void expand_iq2_xs(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq2_xs *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d) / 8;
        UNROLLED_FOR (int g = 0; g < 16; g++)
            out->scales[g] = d * odd[nibble(b->scales, g)];
        UNROLLED_FOR (int i = 0; i < 32; i++)
            put_eight(out, i, with_signs(codebook_iq2_xs[b->qs[i] & 511], seven_signs[b->qs[i] >> 9]));
    }
}

static void expand_iq2_s(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq2_s *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d) / 8;
        UNROLLED_FOR (int g = 0; g < 16; g++)
            out->scales[g] = d * odd[nibble(b->scales, g)];
        UNROLLED_FOR (int i = 0; i < 32; i++) {
            int index = b->qs[i] | (b->qh[i / 4] >> i % 4 * 2 & 3) << 8;
            put_eight(out, i, with_signs(codebook_iq2_s[index], eight_signs[b->signs[i]]));
        }
    }
}

static void expand_iq3_xxs(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq3_xxs *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d) / 4;
        for (int g = 0; g < 8; g++) {
            uint32_t word = b->signs_and_scale[g][0] | (uint32_t)b->signs_and_scale[g][1] << 16;
            set_wide_scale(out, g, d * odd[word >> 28]);
            UNROLLED_FOR (int i = 4 * g; i < 4 * g + 4; i++, word >>= 7) {
                uint64_t sizes = codebook_iq3_xxs[b->qs[2 * i]] | (uint64_t)codebook_iq3_xxs[b->qs[2 * i + 1]] << 32;
                put_eight(out, i, with_signs(sizes, seven_signs[word & 127]));
            }
        }
    }
}

static void expand_iq3_s(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq3_s *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d);
        for (int g = 0; g < 8; g++) {
            set_wide_scale(out, g, d * odd[nibble(b->scales, g)]);
            uint32_t high = b->qh[g];
            UNROLLED_FOR (int i = 4 * g; i < 4 * g + 4; i++, high >>= 2) {
                uint64_t first = codebook_iq3_s[b->qs[2 * i] | (high & 1) << 8];
                uint64_t second = codebook_iq3_s[b->qs[2 * i + 1] | (high & 2) << 7];
                put_eight(out, i, with_signs(first | second << 32, eight_signs[b->signs[i]]));
            }
        }
    }
}

/* 8 * entry + 1, or - 1 if `below`. */
static inline uint64_t iq1_eighths(uint32_t index, uint32_t below)
{
    uint64_t plus_one = ((codebook_iq1[index] & 3 * each_byte) + each_byte) & 3 * each_byte;
    return centered(8 * plus_one, 7 + 2 * (int)below);
}

static void expand_iq1_s(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq1_s *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(b->d) / 8;
        for (int g = 0; g < 8; g++) {
            uint32_t word = b->qh[g];
            set_wide_scale(out, g, d * odd[word >> 12 & 7]);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                put_eight(out, 4 * g + i, iq1_eighths(b->qs[4 * g + i] | (word >> 3 * i & 7) << 8, word >> 15));
        }
    }
}

static void expand_iq1_m(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_iq1_m *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        float d = f16_to_float(iq1_m_d(b)) / 8;
        UNROLLED_FOR (int g = 0; g < 16; g++)
            out->scales[g] = d * odd[b->scales[g / 4] >> g % 4 * 3 & 7];
        UNROLLED_FOR (int i = 0; i < 32; i++) {
            uint32_t high = nibble(b->qh, i);
            put_eight(out, i, iq1_eighths(b->qs[i] | (high & 7) << 8, high >> 3));
        }
    }
}

static inline int8_t *put_digits(int8_t *restrict codes, const uint8_t *restrict bytes, int length, int digits)
{
    for (int power = 1; digits > 0; digits--, power *= 3, codes += length)
        for (int i = 0; i < length; i++)
            codes[i] = (int8_t)(tq1_0_digit(bytes[i], power) - 1);
    return codes;
}

static void expand_tq1_0(expanded *restrict out, const void *restrict blocks, int count)
{
    for (const block_tq1_0 *b = blocks; count > 0; b++, out++, count -= PACKET_VALUES) {
        int8_t *codes = put_digits(out->codes, b->qs, 32, 5);
        put_digits(put_digits(codes, b->qs + 32, 16, 5), b->qs + 48, 4, 4);
        float d = f16_to_float(b->d);
        for (int g = 0; g < 16; g++)
            out->scales[g] = d;
    }
}

static void zero_last(expanded *out, int count)
{
    if (count % PACKET_VALUES)
        memset(&out[count / PACKET_VALUES], 0, sizeof *out);
}

static void expand_q1_0(expanded *restrict out, const void *restrict blocks, int count)
{
    zero_last(out, count);
    const block_q1_0 *b = blocks;
    for (int n = 0; n < count / 128; n++, b++) {
        float d = f16_to_float(b->d);
        for (int g = 0; g < 8; g++)
            out[n / 2].scales[n % 2 * 8 + g] = d;
        UNROLLED_FOR (int i = 0; i < 16; i++)
            put_eight(&out[n / 2], n % 2 * 16 + i, centered(eight_signs[b->qs[i]] & 2 * each_byte, 1));
    }
}

static void expand_q2_0(expanded *restrict out, const void *restrict blocks, int count)
{
    zero_last(out, count);
    const block_q2_0 *b = blocks;
    for (int n = 0; n < count / 64; n++, b++) {
        float d = f16_to_float(b->d);
        for (int g = 0; g < 4; g++)
            out[n / 4].scales[n % 4 * 4 + g] = d;
        UNROLLED_FOR (int i = 0; i < 8; i++) {
            uint64_t codes = b->qs[2 * i] | (uint64_t)b->qs[2 * i + 1] << 32;
            codes |= codes << 12;
            put_eight(&out[n / 4], n % 4 * 8 + i, centered((codes | codes << 6) & 3 * each_byte, 1));
        }
    }
}

static void expand_nvfp4(expanded *restrict out, const void *restrict blocks, int count)
{
    zero_last(out, count);
    const block_nvfp4 *b = blocks;
    for (int g = 0; g < count / 16; g++) {
        out[g / 16].scales[g % 16] = nvfp4_scale(b[g / 4].scales[g % 4]);
        const uint8_t *qs = b[g / 4].qs + g % 4 * 8;
        int8_t *codes = out[g / 16].codes + g % 16 * 16;
        for (int i = 0; i < 8; i++) {
            codes[i] = codebook_fp4[qs[i] & 15];
            codes[i + 8] = codebook_fp4[qs[i] >> 4];
        }
    }
}

expander *expander_for(quant_type type)
{
    static expander *const expanders[QUANT_TYPE_LIMIT] = {
        [QUANT_IQ2_XXS] = expand_iq2_xxs, [QUANT_IQ2_XS] = expand_iq2_xs, [QUANT_IQ2_S] = expand_iq2_s,
        [QUANT_IQ3_XXS] = expand_iq3_xxs, [QUANT_IQ3_S] = expand_iq3_s,   [QUANT_IQ1_S] = expand_iq1_s,
        [QUANT_IQ1_M] = expand_iq1_m,     [QUANT_TQ1_0] = expand_tq1_0,   [QUANT_Q1_0] = expand_q1_0,
        [QUANT_Q2_0] = expand_q2_0,       [QUANT_NVFP4] = expand_nvfp4,
    };
    return expanders[type];
}
