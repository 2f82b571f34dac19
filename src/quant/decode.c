/* Plain decoding of every type. Products are taken in the order that gives the `gguf` package's values exactly. */
#include "quant/blocks.h"
#include "quant/codebooks.h"
#include "quant/codec.h"

#include <stdbool.h>

/* Takes one block off the front of `blocks`. It is copied, since it may not be aligned. */
static inline bool next_block(void *block, size_t block_bytes, const void **blocks, size_t *count, size_t block_values)
{
    if (*count < block_values)
        return false;
    memcpy(block, *blocks, block_bytes);
    *blocks = (const char *)*blocks + block_bytes;
    *count -= block_values;
    return true;
}

/* ---- The packings of blocks.h, to one byte for each code ---- */

static inline void unpack_nibbles(const uint8_t *packed, int run_bytes, int count, uint8_t *restrict q)
{
    for (int first = 0; first < count; first += 2 * run_bytes) {
        for (int j = 0; j < run_bytes; j++) {
            q[first + j] = packed[first / 2 + j] & 15;
            q[first + run_bytes + j] = packed[first / 2 + j] >> 4;
        }
    }
}

static inline void add_pairs(const uint8_t *packed, int shift, uint8_t *restrict q)
{
    for (int part = 0; part < 8; part++)
        for (int j = 0; j < 32; j++)
            q[32 * part + j] |= (uint8_t)((packed[part / 4 * 32 + j] >> part % 4 * 2 & 3) << shift);
}

static inline void add_planes(const uint8_t *packed, int shift, uint8_t *restrict q)
{
    for (int part = 0; part < 8; part++)
        for (int j = 0; j < 32; j++)
            q[32 * part + j] |= (uint8_t)((packed[j] >> part & 1) << shift);
}

static inline void unpack_q5(const uint8_t *qs, const uint8_t *qh, uint8_t *restrict q)
{
    unpack_nibbles(qs, 16, 32, q);
    for (int i = 0; i < 32; i++)
        q[i] |= (uint8_t)((qh[i / 8] >> i % 8 & 1) << 4);
}

/* ---- Codes to values ---- */

static inline void expand_centered(const uint8_t *q, int count, float scale, int zero, float *restrict values)
{
    for (int i = 0; i < count; i++)
        values[i] = scale * (float)(q[i] - zero);
}

static inline void expand_offset(const uint8_t *q, int count, float scale, float offset, float *restrict values)
{
    for (int i = 0; i < count; i++)
        values[i] = scale * (float)q[i] + offset;
}

/* One run of nibbles that index `codebook`. */
static inline void expand_lookup(const uint8_t *packed, int run_bytes, float scale, const int8_t *codebook,
                                 float *values)
{
    for (int j = 0; j < run_bytes; j++) {
        values[j] = scale * (float)codebook[packed[j] & 15];
        values[run_bytes + j] = scale * (float)codebook[packed[j] >> 4];
    }
}

/* Eight values from the bytes of a codebook entry. */
static inline void expand_signed(uint64_t entry, uint32_t signs, float scale, float *values)
{
    for (int j = 0; j < 8; j++)
        values[j] = float_from_bits(float_to_bits(scale * (float)(entry >> 8 * j & 255)) ^ signs >> j << 31);
}

static inline void expand_iq1(int index, bool below, float scale, float *values)
{
    for (int j = 0; j < 8; j++)
        values[j] = scale * ((float)(int8_t)(codebook_iq1[index] >> 8 * j) + (below ? -0.125f : 0.125f));
}

static inline int nibble_at(const uint8_t *packed, int index)
{
    return packed[index / 2] >> index % 2 * 4 & 15;
}

static inline uint32_t join_words(const uint16_t *words)
{
    return words[0] | (uint32_t)words[1] << 16;
}

/* ---- Floats ---- */

void decode_f32(const void *blocks, float *values, size_t count)
{
    memcpy(values, blocks, count * sizeof *values);
}

void decode_i32(const void *blocks, float *values, size_t count)
{
    for (int32_t number; next_block(&number, sizeof number, &blocks, &count, 1);)
        *values++ = (float)number;
}

void decode_f16(const void *blocks, float *values, size_t count)
{
    for (uint16_t half; next_block(&half, sizeof half, &blocks, &count, 1);)
        *values++ = f16_to_float(half);
}

void decode_bf16(const void *blocks, float *values, size_t count)
{
    for (uint16_t half; next_block(&half, sizeof half, &blocks, &count, 1);)
        *values++ = bf16_to_float(half);
}

void decode_f8_e4m3(const void *blocks, float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = e4m3_to_float(((const uint8_t *)blocks)[i]);
}

/* ---- Evenly spaced codes ---- */

void decode_q4_0(const void *blocks, float *values, size_t count)
{
    for (block_q4_0 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        uint8_t q[32];
        unpack_nibbles(b.qs, 16, 32, q);
        expand_centered(q, 32, f16_to_float(b.d), 8, values);
    }
}

void decode_q4_1(const void *blocks, float *values, size_t count)
{
    for (block_q4_1 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        uint8_t q[32];
        unpack_nibbles(b.qs, 16, 32, q);
        expand_offset(q, 32, f16_to_float(b.d), f16_to_float(b.m), values);
    }
}

void decode_q5_0(const void *blocks, float *values, size_t count)
{
    for (block_q5_0 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        uint8_t q[32];
        unpack_q5(b.qs, b.qh, q);
        expand_centered(q, 32, f16_to_float(b.d), 16, values);
    }
}

void decode_q5_1(const void *blocks, float *values, size_t count)
{
    for (block_q5_1 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        uint8_t q[32];
        unpack_q5(b.qs, b.qh, q);
        expand_offset(q, 32, f16_to_float(b.d), f16_to_float(b.m), values);
    }
}

void decode_q8_0(const void *blocks, float *values, size_t count)
{
    for (block_q8_0 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        float d = f16_to_float(b.d);
        for (int i = 0; i < 32; i++)
            values[i] = d * (float)b.qs[i];
    }
}

void decode_q2_k(const void *blocks, float *values, size_t count)
{
    for (block_q2_k b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256] = {0};
        add_pairs(b.qs, 0, q);
        float d = f16_to_float(b.d), m = f16_to_float(b.m);
        for (int i = 0; i < 256; i += 16)
            expand_offset(q + i, 16, d * (float)(b.scales[i / 16] & 15), -m * (float)(b.scales[i / 16] >> 4),
                          values + i);
    }
}

void decode_q3_k(const void *blocks, float *values, size_t count)
{
    for (block_q3_k b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256] = {0};
        add_pairs(b.qs, 0, q);
        add_planes(b.qh, 2, q);
        float d = f16_to_float(b.d);
        for (int i = 0; i < 256; i += 16)
            expand_centered(q + i, 16, d * (float)q3_k_scale(b.scales, i / 16), 4, values + i);
    }
}

static inline void expand_q4_k(const uint8_t *q, const uint8_t *scales, float d, float m, float *values)
{
    for (int i = 0; i < 256; i += 32)
        expand_offset(q + i, 32, d * (float)q4_k_scale(scales, i / 32), -m * (float)q4_k_min(scales, i / 32),
                      values + i);
}

void decode_q4_k(const void *blocks, float *values, size_t count)
{
    for (block_q4_k b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256];
        unpack_nibbles(b.qs, 32, 256, q);
        expand_q4_k(q, b.scales, f16_to_float(b.d), f16_to_float(b.m), values);
    }
}

void decode_q5_k(const void *blocks, float *values, size_t count)
{
    for (block_q5_k b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256];
        unpack_nibbles(b.qs, 32, 256, q);
        add_planes(b.qh, 4, q);
        expand_q4_k(q, b.scales, f16_to_float(b.d), f16_to_float(b.m), values);
    }
}

void decode_q6_k(const void *blocks, float *values, size_t count)
{
    for (block_q6_k b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256];
        unpack_nibbles(b.qs, 64, 256, q);
        add_pairs(b.qh, 4, q);
        float d = f16_to_float(b.d);
        for (int group = 0; group < 16; group++)
            expand_centered(q + 16 * group, 16, d * (float)b.scales[group], 32, values + 16 * group);
    }
}

void decode_q1_0(const void *blocks, float *values, size_t count)
{
    for (block_q1_0 b; next_block(&b, sizeof b, &blocks, &count, 128); values += 128) {
        float d = f16_to_float(b.d);
        for (int i = 0; i < 128; i++)
            values[i] = d * (float)(2 * (b.qs[i / 8] >> i % 8 & 1) - 1);
    }
}

void decode_q2_0(const void *blocks, float *values, size_t count)
{
    for (block_q2_0 b; next_block(&b, sizeof b, &blocks, &count, 64); values += 64) {
        float d = f16_to_float(b.d);
        for (int i = 0; i < 64; i++)
            values[i] = d * (float)((b.qs[i / 4] >> i % 4 * 2 & 3) - 1);
    }
}

static inline void unpack_digits(const uint8_t *packed, int run_bytes, int digits, uint8_t *restrict q)
{
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int j = 0; j < run_bytes; j++)
            q[digit * run_bytes + j] = (uint8_t)tq1_0_digit(packed[j], power);
}

void decode_tq1_0(const void *blocks, float *values, size_t count)
{
    for (block_tq1_0 b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256];
        unpack_digits(b.qs, 32, 5, q);
        unpack_digits(b.qs + 32, 16, 5, q + 160);
        unpack_digits(b.qs + 48, 4, 4, q + 240);
        expand_centered(q, 256, f16_to_float(b.d), 1, values);
    }
}

void decode_tq2_0(const void *blocks, float *values, size_t count)
{
    for (block_tq2_0 b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        uint8_t q[256] = {0};
        add_pairs(b.qs, 0, q);
        expand_centered(q, 256, f16_to_float(b.d), 1, values);
    }
}

/* ---- Codes that index a table. `n` counts runs of eight values ---- */

void decode_iq4_nl(const void *blocks, float *values, size_t count)
{
    for (block_iq4_nl b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        expand_lookup(b.qs, 16, f16_to_float(b.d), codebook_iq4, values);
    }
}

void decode_iq4_xs(const void *blocks, float *values, size_t count)
{
    for (block_iq4_xs b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int i = 0; i < 256; i += 32)
            expand_lookup(b.qs + i / 2, 16, d * (float)iq4_xs_scale(&b, i / 32), codebook_iq4, values + i);
    }
}

void decode_mxfp4(const void *blocks, float *values, size_t count)
{
    for (block_mxfp4 b; next_block(&b, sizeof b, &blocks, &count, 32); values += 32) {
        expand_lookup(b.qs, 16, mxfp4_scale(b.e), codebook_fp4, values);
    }
}

void decode_nvfp4(const void *blocks, float *values, size_t count)
{
    for (block_nvfp4 b; next_block(&b, sizeof b, &blocks, &count, 64); values += 64) {
        for (int i = 0; i < 64; i += 16)
            expand_lookup(b.qs + i / 2, 8, nvfp4_scale(b.scales[i / 16]), codebook_fp4, values + i);
    }
}

void decode_iq1_s(const void *blocks, float *values, size_t count)
{
    for (block_iq1_s b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            int word = b.qh[n / 4], index = b.qs[n] | (word >> n % 4 * 3 & 7) << 8;
            expand_iq1(index, word >> 15, d * (float)(2 * (word >> 12 & 7) + 1), values + 8 * n);
        }
    }
}

void decode_iq1_m(const void *blocks, float *values, size_t count)
{
    for (block_iq1_m b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(iq1_m_d(&b));
        for (int n = 0; n < 32; n++) {
            int high = nibble_at(b.qh, n), s = b.scales[n / 8] >> n / 2 % 4 * 3 & 7;
            expand_iq1(b.qs[n] | (high & 7) << 8, high >> 3, d * (float)(2 * s + 1), values + 8 * n);
        }
    }
}

void decode_iq2_xxs(const void *blocks, float *values, size_t count)
{
    for (block_iq2_xxs b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            uint32_t word = join_words(b.groups[n / 4].signs_and_scale);
            float scale = d * (float)(2 * (word >> 28) + 1) / 8;
            expand_signed(codebook_iq2_xxs[b.groups[n / 4].qs[n % 4]], iq_signs(word >> n % 4 * 7 & 127), scale,
                          values + 8 * n);
        }
    }
}

void decode_iq2_xs(const void *blocks, float *values, size_t count)
{
    for (block_iq2_xs b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            float scale = d * (float)(2 * nibble_at(b.scales, n / 2) + 1) / 8;
            expand_signed(codebook_iq2_xs[b.qs[n] & 511], iq_signs(b.qs[n] >> 9), scale, values + 8 * n);
        }
    }
}

void decode_iq2_s(const void *blocks, float *values, size_t count)
{
    for (block_iq2_s b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            float scale = d * (float)(2 * nibble_at(b.scales, n / 2) + 1) / 8;
            int index = b.qs[n] | (b.qh[n / 4] >> n % 4 * 2 & 3) << 8;
            expand_signed(codebook_iq2_s[index], b.signs[n], scale, values + 8 * n);
        }
    }
}

void decode_iq3_xxs(const void *blocks, float *values, size_t count)
{
    for (block_iq3_xxs b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            uint32_t word = join_words(b.signs_and_scale[n / 4]);
            uint64_t entries = codebook_iq3_xxs[b.qs[2 * n]] | (uint64_t)codebook_iq3_xxs[b.qs[2 * n + 1]] << 32;
            float scale = d * (float)(2 * (word >> 28) + 1) / 4;
            expand_signed(entries, iq_signs(word >> n % 4 * 7 & 127), scale, values + 8 * n);
        }
    }
}

void decode_iq3_s(const void *blocks, float *values, size_t count)
{
    for (block_iq3_s b; next_block(&b, sizeof b, &blocks, &count, 256); values += 256) {
        float d = f16_to_float(b.d);
        for (int n = 0; n < 32; n++) {
            int high = b.qh[n / 4] >> n % 4 * 2;
            int first = b.qs[2 * n] | (high & 1) << 8, second = b.qs[2 * n + 1] | (high & 2) << 7;
            uint64_t entries = codebook_iq3_s[first] | (uint64_t)codebook_iq3_s[second] << 32;
            expand_signed(entries, b.signs[n], d * (float)(2 * nibble_at(b.scales, n / 4) + 1), values + 8 * n);
        }
    }
}
