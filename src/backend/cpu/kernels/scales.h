/* Scale fields that are worked out alike for packed weights and for those in the file. A lane is a line. */
#pragma once

#include "backend/cpu/kernels/bundles.h"

/* `count` blocks from `first` on, where a weight is d * (unit * code - zero). */
INLINE void put_plain_scales(lanes out, int first, int count, vfloat d, float unit, float zero)
{
    UNROLLED_FOR (int b = 0; b < count; b++)
        put_scale(out, 2 * (first + b), d * unit, d * -zero);
}

/* From the low byte of each lane. The two smallest scales are subnormal, and count as zero. */
INLINE void put_mxfp4_scale(lanes out, int block, vbits bytes)
{
    put_plain_scales(out, block, 1, (vfloat)((larger_bits(bytes & 255, splat_bits(1)) - 1) << 23), 1, 12);
}

/* The same for a group. With its bits moved up, an E4M3 number is an f16 that is 256 times too small. */
INLINE void put_nvfp4_scale(lanes out, int g, vbits bytes)
{
    vfloat scale = from_halves((bytes & 127 & ~(vbits)((bytes & 255) == 127)) << 7) * 128;
    put_scale(out, g, scale, scale * -12);
}

/* `bits` bits from bit `place` on, times d. They are converted where they lie, and a power of two brings them down. */
INLINE vfloat scaled_field(vbits word, int place, int bits, vfloat d)
{
    if (place + bits == 32)
        return to_floats(word >> place) * d;
    return to_floats(word & ((1u << bits) - 1) << place) * (d * (1.0f / (float)(1u << place)));
}

INLINE void put_q2_k_scales(lanes out, vbits halves, const vbits words[4])
{
    vfloat d = from_halves(halves), m = -from_halves(halves >> 16);
    UNROLLED_FOR (int g = 0; g < 16; g++)
        put_scale(out, g, scaled_field(words[g / 4], g % 4 * 8, 4, d), scaled_field(words[g / 4], g % 4 * 8 + 4, 4, m));
}

INLINE void put_q3_k_scales(lanes out, vfloat d, const vbits words[3])
{
    UNROLLED_FOR (int g = 0; g < 16; g++) {
        int q = g / 4;
        vbits four = (words[q % 2] >> q / 2 * 4 & each_byte(15)) | (words[2] >> 2 * q << 4 & each_byte(48));
        vfloat scale = scaled_field(four, g % 4 * 8, 6, d) - d * 32;
        put_scale(out, g, scale, scale * -4);
    }
}

/* Also for Q5_K. */
INLINE void put_q4_k_scales(lanes out, const vbits words[4])
{
    vbits late_scales = (words[3] & each_byte(15)) | (words[1] >> 2 & each_byte(48));
    vbits late_mins = (words[3] >> 4 & each_byte(15)) | (words[2] >> 2 & each_byte(48));
    vfloat d = from_halves(words[0]), m = -from_halves(words[0] >> 16);
    UNROLLED_FOR (int b = 0; b < 8; b++)
        put_scale(out, 2 * b, scaled_field(b < 4 ? words[1] : late_scales, b % 4 * 8, 6, d),
                  scaled_field(b < 4 ? words[2] : late_mins, b % 4 * 8, 6, m));
}

INLINE void put_q6_k_scales(lanes out, vfloat d, const vbits words[4])
{
    UNROLLED_FOR (int g = 0; g < 16; g++) {
        vfloat scale = to_floats((vbits)((vint)(words[g / 4] << (24 - g % 4 * 8)) >> 24)) * d;
        put_scale(out, g, scale, scale * -32);
    }
}

INLINE void put_iq4_xs_scales(lanes out, const vbits words[2])
{
    vfloat d = from_halves(words[0]);
    UNROLLED_FOR (int b = 0; b < 8; b++)
        put_plain_scales(out, b, 1, to_floats(((words[1] >> 4 * b & 15) | (words[0] >> (12 + 2 * b) & 48)) - 32) * d, 1,
                         128);
}
