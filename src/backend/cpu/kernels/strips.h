/* Reads quantized weights, in the file's layout (quant/blocks.h), into vectors.
 *
 * The 256 values that meet one packet are four parts of 64. A strip is as many parts as a vector has quads, from
 * `part` on. Once inlined `part` is a constant, and so is all that is worked out from it. */
#pragma once

#include "backend/cpu/expand.h"
#include "backend/cpu/kernels/dots.h"
#include "quant/blocks.h"

/* A quad of codes[i] is group i of its part's four. Lane i of the same quad has that group's scale and offset. */
typedef struct strip {
    vbits codes[4];
    vfloat scale, offset;
} strip;

typedef struct strip_format {
    strip (*read)(const uint8_t *at, int part);
    int bytes; /* of 256 values */
    code_format codes;
} strip_format;

INLINE uint32_t read_32(const uint8_t *at)
{
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

INLINE vfloat read_half(const uint8_t *at)
{
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return splat_half(half);
}

/* Each lane's group, from 0 to 15. */
INLINE vbits groups(int part)
{
    return lane_numbers() + 4 * (uint32_t)part;
}

/* 16 bytes for each part, `stride` apart. */
INLINE vbits load_parts(const uint8_t *at, int stride, int part)
{
    return load_quads(at, (const int[]){0, stride, 2 * stride, 3 * stride} + part);
}

/* The same, where two neighbouring parts share their bytes. */
INLINE vbits load_shared(const uint8_t *at, int stride, int part)
{
    return load_quads(at, (const int[]){0, 0, stride, stride} + part);
}

/* `low` and `high` get the nibbles of `bytes`. */
INLINE void split_nibbles(vbits bytes, vbits *low, vbits *high)
{
    *low = bytes & each_byte(15);
    *high = bytes >> 4 & each_byte(15);
}

/* ---- Blocks of 32, two to a part ---- */

INLINE strip read_block_nibbles(const uint8_t *qs, int block_bytes, int part)
{
    strip s = {0};
    split_nibbles(load_parts(qs, 2 * block_bytes, part), &s.codes[0], &s.codes[1]);
    split_nibbles(load_parts(qs + block_bytes, 2 * block_bytes, part), &s.codes[2], &s.codes[3]);
    return s;
}

/* The first four bytes of each lane's block. */
INLINE vbits read_block_heads(const uint8_t *at, int block_bytes, int part)
{
    return first_lanes(load_parts(at, 2 * block_bytes, part), load_parts(at + block_bytes, 2 * block_bytes, part));
}

INLINE void add_fifth_bits(strip *s, const uint8_t *at, int block_bytes, uint32_t qh_offset, int part)
{
    vbits bit = splat_bits(0x08040201) << (lane_numbers() & 1) * 4;
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        vbits head = load_parts(at + i / 2 * block_bytes, 2 * block_bytes, part);
        vbits byte = (qh_offset + (uint32_t)i % 2 * 2 + (lane_numbers() >> 1 & 1)) * 0x01010101u;
        s->codes[i] |= (vbits)((vbytes)(pick_bytes(head, byte) & bit) == (vbytes)bit) & each_byte(16);
    }
}

INLINE strip read_q4_0(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_q4_0, qs), sizeof(block_q4_0), part);
    s.scale = from_halves(read_block_heads(at, sizeof(block_q4_0), part));
    s.offset = s.scale * -8;
    return s;
}

INLINE strip read_q4_1(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_q4_1, qs), sizeof(block_q4_1), part);
    vfloat both = from_halves(read_block_heads(at, sizeof(block_q4_1), part) >> (lane_numbers() & 1) * 16);
    s.scale = even_lanes(both);
    s.offset = odd_lanes(both);
    return s;
}

INLINE strip read_q5_0(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_q5_0, qs), sizeof(block_q5_0), part);
    add_fifth_bits(&s, at, sizeof(block_q5_0), offsetof(block_q5_0, qh), part);
    s.scale = from_halves(read_block_heads(at, sizeof(block_q5_0), part));
    s.offset = s.scale * -16;
    return s;
}

INLINE strip read_q5_1(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_q5_1, qs), sizeof(block_q5_1), part);
    add_fifth_bits(&s, at, sizeof(block_q5_1), offsetof(block_q5_1, qh), part);
    vfloat both = from_halves(read_block_heads(at, sizeof(block_q5_1), part) >> (lane_numbers() & 1) * 16);
    s.scale = even_lanes(both);
    s.offset = odd_lanes(both);
    return s;
}

INLINE strip read_q8_0(const uint8_t *at, int part)
{
    strip s = {.scale = from_halves(read_block_heads(at, sizeof(block_q8_0), part))};
    UNROLLED_FOR (size_t i = 0; i < 4; i++) {
        const uint8_t *qs = at + i / 2 * sizeof(block_q8_0) + offsetof(block_q8_0, qs) + i % 2 * 16;
        s.codes[i] = load_parts(qs, 2 * sizeof(block_q8_0), part);
    }
    return s;
}

INLINE strip read_iq4_nl(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_iq4_nl, qs), sizeof(block_iq4_nl), part);
    s.scale = from_halves(read_block_heads(at, sizeof(block_iq4_nl), part));
    return s;
}

/* The two smallest scales are subnormal, and count as zero. */
INLINE strip read_mxfp4(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_mxfp4, qs), sizeof(block_mxfp4), part);
    s.scale = (vfloat)((larger_bits(read_block_heads(at, sizeof(block_mxfp4), part) & 255, splat_bits(1)) - 1) << 23);
    s.offset = s.scale * -12;
    return s;
}

/* ---- Blocks of 256 ---- */

/* The two-bit codes of group i in each part. */
INLINE vbits read_pairs(const uint8_t *qs, int i, int part)
{
    return load_shared(qs + i % 2 * 16, 32, part) >> (groups(part) & 4) >> i / 2 * 2 & each_byte(3);
}

/* The single bits of group i in each part, moved to bit `to`. */
INLINE vbits read_planes(const uint8_t *qh, int i, int to, int part)
{
    return load_parts(qh + i % 2 * 16, 0, part) >> (groups(part) >> 2 << 1) << (to - i / 2) & each_byte(1u << to);
}

INLINE strip read_q2_k(const uint8_t *at, int part)
{
    vbits scales = widen_bytes(at + offsetof(block_q2_k, scales) + 4 * part);
    vfloat both = splat_half_pair(read_32(at + offsetof(block_q2_k, d)) ^ 0x80000000);
    strip s = {.scale = even_lanes(both) * to_floats(scales & 15),
               .offset = odd_lanes(both) * to_floats(scales >> 4 & 15)};
    UNROLLED_FOR (int i = 0; i < 4; i++)
        s.codes[i] = read_pairs(at + offsetof(block_q2_k, qs), i, part);
    return s;
}

INLINE strip read_q3_k(const uint8_t *at, int part)
{
    enum { LEAD = 4 }; /* bytes before the scales, so that the load ends with them */
    vbits g = groups(part), bytes = load_parts(at + offsetof(block_q3_k, scales) - LEAD, 0, part);
    vbits low = pick_bytes(bytes, LEAD + (g & 7)) >> (g >> 3 << 2) & 15;
    vbits high = pick_bytes(bytes, LEAD + 8 + (g & 3)) >> (g >> 2 << 1) & 3;
    strip s = {.scale = read_half(at + offsetof(block_q3_k, d)) * to_floats((low | high << 4) - 32)};
    s.offset = s.scale * -4;
    UNROLLED_FOR (int i = 0; i < 4; i++)
        s.codes[i] = read_pairs(at + offsetof(block_q3_k, qs), i, part) | read_planes(at, i, 2, part);
    return s;
}

/* For Q4_K and Q5_K. Even lanes work out the scale of their 32 values, and odd lanes the minimum. */
INLINE strip read_k_nibbles(const uint8_t *at, const uint8_t *qs, int part)
{
    vbits block = groups(part) >> 1, is_min = groups(part) & 1, late = -(block >> 2);
    vbits own = offsetof(block_q4_k, scales) + (block & 3) + 4 * is_min;
    vbits low_byte = (late & (offsetof(block_q4_k, scales) + 4 + block)) | (~late & own);
    vbits bytes = pick_bytes(load_parts(at, 0, part), low_byte | own << 8);
    vbits low = bytes >> (late & 4 * is_min) & (63 ^ (late & 48)), high = bytes >> 10 & (late & 48);
    vfloat both = to_floats(low | high) * splat_half_pair(read_32(at));
    strip s = {.scale = even_lanes(both), .offset = -odd_lanes(both)};
    split_nibbles(load_parts(qs, 32, part), &s.codes[0], &s.codes[2]);
    split_nibbles(load_parts(qs + 16, 32, part), &s.codes[1], &s.codes[3]);
    return s;
}

INLINE strip read_q4_k(const uint8_t *at, int part)
{
    return read_k_nibbles(at, at + offsetof(block_q4_k, qs), part);
}

INLINE strip read_q5_k(const uint8_t *at, int part)
{
    strip s = read_k_nibbles(at, at + offsetof(block_q5_k, qs), part);
    UNROLLED_FOR (int i = 0; i < 4; i++)
        s.codes[i] |= read_planes(at + offsetof(block_q5_k, qh), i, 4, part);
    return s;
}

INLINE strip read_q6_k(const uint8_t *at, int part)
{
    vfloat scales = to_floats(widen_bytes(at + offsetof(block_q6_k, scales) + 4 * part));
    strip s = {.scale = read_half(at + offsetof(block_q6_k, d)) * scales};
    s.offset = s.scale * -32;
    vbits shift = groups(part) & 4;
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        vbits low = load_shared(at + 16 * i, 64, part) >> shift;
        vbits high = load_shared(at + offsetof(block_q6_k, qh) + i % 2 * 16, 32, part) >> shift << (4 - i / 2 * 2);
        s.codes[i] = (low & each_byte(15)) | (high & each_byte(48));
    }
    return s;
}

INLINE strip read_iq4_xs(const uint8_t *at, int part)
{
    strip s = read_block_nibbles(at + offsetof(block_iq4_xs, qs), 16, part);
    vbits block = groups(part) >> 1;
    vbits low = splat_bits(read_32(at + offsetof(block_iq4_xs, scales_low))) >> 4 * block & 15;
    vbits high = splat_bits(read_32(at)) >> (12 + 2 * block) & 48;
    s.scale = read_half(at) * to_floats((low | high) - 32);
    return s;
}

INLINE strip read_tq2_0(const uint8_t *at, int part)
{
    strip s = {.scale = read_half(at + offsetof(block_tq2_0, d))};
    s.offset = -s.scale;
    UNROLLED_FOR (int i = 0; i < 4; i++)
        s.codes[i] = read_pairs(at, i, part);
    return s;
}

INLINE strip read_expanded(const uint8_t *at, int part)
{
    strip s = {.scale = (vfloat)load_bits(at + offsetof(expanded, scales) + 16 * part)};
    UNROLLED_FOR (int i = 0; i < 4; i++)
        s.codes[i] = load_parts(at + 16 * i, 64, part);
    return s;
}
