/* The stored form of every weight type. The layouts are GGUF's, little-endian. This header is also CUDA C++.
 *
 * `i` counts values within a block and `q` is the code of value i. `d` and `m` are f16. "Field n" of a byte counts
 * from its low end. Three packings of codes recur:
 *   nibbles(N):  runs of N bytes hold 2N codes: first the low nibbles of the run, then its high nibbles.
 *   pairs:       runs of 32 bytes hold 128 two-bit codes: field 0 of the run, then field 1, 2 and 3.
 *   planes:      32 bytes hold 256 single bits: that of value i is bit i / 32 of byte i % 32.
 * F32, F16, BF16 and F8_E4M3 are plain arrays (half.h). Tables named here are in codebooks.h. */
#pragma once

#include "quant/half.h"

/* ---- 32 values with one scale ---- */

/* d * (q - 8); nibbles(16).
 * Encoding, all in float: s = (the first value of the largest size) / -8; d = s rounded to f16;
 * q = min(15, truncate(value * (1 / s) + 8.5)), where 1 / s counts as 0 if it is not finite. */
typedef struct block_q4_0 {
    uint16_t d;
    uint8_t qs[16];
} block_q4_0;

/* d * q + m; nibbles(16). */
typedef struct block_q4_1 {
    uint16_t d, m;
    uint8_t qs[16];
} block_q4_1;

/* d * (q - 16); the low bits are nibbles(16), and bit 4 is bit i % 8 of qh[i / 8]. */
typedef struct block_q5_0 {
    uint16_t d;
    uint8_t qh[4], qs[16];
} block_q5_0;

/* d * q + m; codes as in Q5_0. */
typedef struct block_q5_1 {
    uint16_t d, m;
    uint8_t qh[4], qs[16];
} block_q5_1;

/* d * qs[i].
 * Encoding, all in float: s = (the largest size) / 127; d = s rounded to f16;
 * q = value * (1 / s) rounded to nearest with ties away from zero, where 1 / s counts as 0 if it is not finite. */
typedef struct block_q8_0 {
    uint16_t d;
    int8_t qs[32];
} block_q8_0;

/* d * codebook_iq4[q]; nibbles(16). */
typedef struct block_iq4_nl {
    uint16_t d;
    uint8_t qs[16];
} block_iq4_nl;

/* ---- K-quants: 256 values, in groups of 16 or 32 whose scales are themselves quantized ---- */

/* d * scale * q - m * min; pairs. For each 16 values, a byte of `scales` has the scale below and the min above. */
typedef struct block_q2_k {
    uint8_t scales[16], qs[64];
    uint16_t d, m;
} block_q2_k;

/* d * q3_k_scale(i / 16) * (q - 4); the low bits are pairs, and bit 2 is planes in qh. */
typedef struct block_q3_k {
    uint8_t qh[32], qs[64], scales[12];
    uint16_t d;
} block_q3_k;

/* d * q4_k_scale(i / 32) * q - m * q4_k_min(i / 32); nibbles(32). */
typedef struct block_q4_k {
    uint16_t d, m;
    uint8_t scales[12], qs[128];
} block_q4_k;

/* As Q4_K, with bit 4 as planes in qh. */
typedef struct block_q5_k {
    uint16_t d, m;
    uint8_t scales[12], qh[32], qs[128];
} block_q5_k;

/* d * scales[i / 16] * (q - 32); the low bits are nibbles(64), and bits 4 and 5 are pairs in qh. */
typedef struct block_q6_k {
    uint8_t qs[128], qh[64];
    int8_t scales[16];
    uint16_t d;
} block_q6_k;

/* From -32 to 31: nibbles(8), then two-bit high parts in the last four bytes. */
QUANT_INLINE int q3_k_scale(const uint8_t *scales, int group)
{
    return ((scales[group % 8] >> group / 8 * 4 & 15) | (scales[8 + group % 4] >> group / 4 * 2 & 3) << 4) - 32;
}

/* From 0 to 63. Groups 0 to 3 have the low six bits of bytes 0 to 3 (scales) and 4 to 7 (mins). Groups 4 to 7 have
 * the top two bits of those bytes, above a nibble of bytes 8 to 11. */
QUANT_INLINE int q4_k_scale(const uint8_t *scales, int group)
{
    return group < 4 ? scales[group] & 63 : (scales[group + 4] & 15) | scales[group - 4] >> 6 << 4;
}

QUANT_INLINE int q4_k_min(const uint8_t *scales, int group)
{
    return group < 4 ? scales[group + 4] & 63 : scales[group + 4] >> 4 | scales[group] >> 6 << 4;
}

/* d * iq4_xs_scale(i / 32) * codebook_iq4[q]; nibbles(16). */
typedef struct block_iq4_xs {
    uint16_t d, scales_high;
    uint8_t scales_low[4], qs[128];
} block_iq4_xs;

QUANT_INLINE int iq4_xs_scale(const block_iq4_xs *b, int group)
{
    return ((b->scales_low[group / 2] >> group % 2 * 4 & 15) | (b->scales_high >> group * 2 & 3) << 4) - 32;
}

/* ---- Codebook types: 256 values, of which each index picks eight (IQ1, IQ2) or four (IQ3) ----
 * In a byte of signs, a set bit j negates value j of eight. Where only seven are stored, iq_signs adds the eighth.
 * `s` is a small scale. Where it is a nibble of `scales`, the low nibble comes first. */

QUANT_INLINE uint32_t iq_signs(uint32_t seven)
{
    uint32_t parity = seven ^ seven >> 4;
    parity ^= parity >> 2;
    return seven | ((parity ^ parity >> 1) & 1) << 7;
}

/* d * (2s + 1) / 8 * entry * sign. For each 32 values: four indices, then 32 bits of 4 x 7 signs with s on top. */
typedef struct block_iq2_xxs {
    uint16_t d;
    struct {
        uint8_t qs[4];
        uint16_t signs_and_scale[2];
    } groups[8];
} block_iq2_xxs;

/* The same formula, with an s for each 16 values. A word of qs is a nine-bit index below seven signs. */
typedef struct block_iq2_xs {
    uint16_t d, qs[32];
    uint8_t scales[8];
} block_iq2_xs;

/* As IQ2_XS. Index n is qs[n] below the two-bit field n % 4 of qh[n / 4]. */
typedef struct block_iq2_s {
    uint16_t d;
    uint8_t qs[32], signs[32], qh[8], scales[8];
} block_iq2_s;

/* d * (2s + 1) / 4 * entry * sign. For each 32 values: 32 bits of 4 x 7 signs with s on top. */
typedef struct block_iq3_xxs {
    uint16_t d;
    uint8_t qs[64];
    uint16_t signs_and_scale[8][2];
} block_iq3_xxs;

/* d * (2s + 1) * entry * sign, with an s for each 32 values. Index n is qs[n] below bit n % 8 of qh[n / 8]. */
typedef struct block_iq3_s {
    uint16_t d;
    uint8_t qs[64], qh[8], signs[32], scales[4];
} block_iq3_s;

/* d * (2s + 1) * (entry + 1/8, or - 1/8 if "below"). For each 32 values, a word of qh has the top three bits of four
 * indices, then s in three bits, then "below". */
typedef struct block_iq1_s {
    uint16_t d;
    uint8_t qs[32];
    uint16_t qh[8];
} block_iq1_s;

/* The same formula and codebook. Nibble n of qh has the top three bits of index n, then "below". A word of `scales`
 * has four s of three bits, one for each 16 values, then a nibble of d. */
typedef struct block_iq1_m {
    uint8_t qs[32], qh[16];
    uint16_t scales[4];
} block_iq1_m;

QUANT_INLINE uint16_t iq1_m_d(const block_iq1_m *b)
{
    return (uint16_t)(b->scales[0] >> 12 | b->scales[1] >> 12 << 4 | b->scales[2] >> 12 << 8 | (b->scales[3] & 0xf000));
}

/* ---- Binary and ternary weights ---- */

/* 128 values: d if bit i % 8 of qs[i / 8] is set, else -d. */
typedef struct block_q1_0 {
    uint16_t d;
    uint8_t qs[16];
} block_q1_0;

/* 64 values: d * (q - 1); q is the two-bit field i % 4 of qs[i / 4]. */
typedef struct block_q2_0 {
    uint16_t d;
    uint8_t qs[16];
} block_q2_0;

/* 256 values: d * (q - 1). Bytes 0 to 31 give digit 0 of each, then digit 1, up to digit 4; bytes 32 to 47 do the
 * same; bytes 48 to 51 give digits 0 to 3. */
typedef struct block_tq1_0 {
    uint8_t qs[52];
    uint16_t d;
} block_tq1_0;

/* A byte is a fraction of 256, written in base 3. `power` is 3 to the number of the digit. */
QUANT_INLINE int tq1_0_digit(uint8_t byte, int power)
{
    return (byte * power & 255) * 3 >> 8;
}

/* 256 values: d * (q - 1); pairs. */
typedef struct block_tq2_0 {
    uint8_t qs[64];
    uint16_t d;
} block_tq2_0;

/* ---- Four-bit floats. codebook_fp4 holds twice their values, to be integers, so the scales here are halved ---- */

/* 32 values: mxfp4_scale(e) * codebook_fp4[q]; nibbles(16). */
typedef struct block_mxfp4 {
    uint8_t e, qs[16];
} block_mxfp4;

/* Two to the power of e - 128. */
QUANT_INLINE float mxfp4_scale(uint8_t e)
{
    return float_from_bits(e < 2 ? 0x200000u << e : (uint32_t)(e - 1) << 23);
}

/* 64 values: nvfp4_scale(scales[i / 16]) * codebook_fp4[q]; nibbles(8). */
typedef struct block_nvfp4 {
    uint8_t scales[4], qs[32];
} block_nvfp4;

/* Half an E4M3 number. As in llama.cpp, 0x7f is zero and the top bit is no sign, which makes 0xff half of 480. */
QUANT_INLINE float nvfp4_scale(uint8_t byte)
{
    return byte == 0x7f ? 0.0f : byte == 0xff ? 240.0f : 0.5f * e4m3_to_float(byte & 0x7f);
}
