/* One quad, in Arm's NEON with dot products. simd_plain.h says what each call means. Include simd.h. */
#pragma once

#include <arm_neon.h>

enum { TILE_VECTORS = 4 };

#define SETTLE(v) __asm__("" : "+w"(v))
#define DOT_IS_WIDE 1
#define DOT_IS_SIGNED 1

INLINE vbits lane_numbers(void)
{
    return (vbits){0, 1, 2, 3};
}

INLINE vbits load_quads(const uint8_t *at, size_t stride)
{
    (void)stride;
    return (vbits)vld1q_u8(at);
}

INLINE vbits widen_bytes(const void *from)
{
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vbits)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

INLINE vbits widen_words(const void *from)
{
    return (vbits)vmovl_u16((uint16x4_t)vld1_u8(from));
}

INLINE vfloat from_halves(vbits v)
{
    return vcvt_f32_f16((float16x4_t)vmovn_u32(v));
}

INLINE vfloat load_halves(const void *from)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

INLINE vfloat splat_half(uint16_t half)
{
    return vcvt_f32_f16((float16x4_t)vdup_n_u16(half));
}

INLINE void store_halves(void *to, vfloat v)
{
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(v));
}

INLINE void store_bytes(int8_t *to, vbits v)
{
    uint32_t bytes = ((uint32x2_t)vqtbl1_u8((uint8x16_t)v, vcreate_u8(0x0c080400)))[0];
    memcpy(to, &bytes, sizeof bytes);
}

INLINE void look_up(const uint32_t *table, const uint32_t *indices, vbits found[2])
{
    UNROLLED_FOR (int i = 0; i < 2; i++) {
        vbits at = (vbits)vld1q_u32(indices) >> 16 * i & 0xffff;
        found[i] = (vbits){table[at[0]], table[at[1]], table[at[2]], table[at[3]]};
    }
}

INLINE void look_up_pairs(const uint64_t *table, const uint32_t *indices, vbits found[4])
{
    UNROLLED_FOR (int i = 0; i < 2; i++) {
        vbits at = (vbits)vld1q_u32(indices) >> 16 * i & 0xffff;
        uint64x2_t a = {table[at[0]], table[at[1]]}, b = {table[at[2]], table[at[3]]};
        found[2 * i] = vuzp1q_u32((uint32x4_t)a, (uint32x4_t)b);
        found[2 * i + 1] = vuzp2q_u32((uint32x4_t)a, (uint32x4_t)b);
    }
}

INLINE vbits pick_bytes(vbits table, vbits indices)
{
    return (vbits)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indices);
}

INLINE vbits zip_low(vbits a, vbits b)
{
    return vzip1q_u32(a, b);
}

INLINE vbits zip_high(vbits a, vbits b)
{
    return vzip2q_u32(a, b);
}

INLINE vbits zip_low_pairs(vbits a, vbits b)
{
    return (vbits)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b);
}

INLINE vbits zip_high_pairs(vbits a, vbits b)
{
    return (vbits)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
}

INLINE vfloat even_lanes(vfloat v)
{
    return vtrn1q_f32(v, v);
}

INLINE vfloat odd_lanes(vfloat v)
{
    return vtrn2q_f32(v, v);
}

INLINE void swap_quads(vbits *v, int stride)
{
    (void)v, (void)stride;
}

INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vfloat larger(vfloat a, vfloat b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE vfloat smaller(vfloat a, vfloat b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

INLINE vbits larger_bits(vbits a, vbits b)
{
    return vmaxq_u32(a, b);
}

INLINE uint32_t largest_bits(vbits v)
{
    return vmaxvq_u32(v);
}

INLINE vbits negate_where(vbits values, vbits flags, vbits bits)
{
    int8x16_t v = (int8x16_t)values;
    return (vbits)vbslq_s8(vtstq_u8((uint8x16_t)flags, (uint8x16_t)bits), vnegq_s8(v), v);
}

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)in);
}

INLINE vwords join_words(vbits low, vbits high)
{
    return vbslq_u16((uint16x8_t)vdupq_n_u32(0xffff), (uint16x8_t)low, (uint16x8_t)high);
}

INLINE vbits lanes_before(vbits v, uint32_t outside)
{
    return vextq_u32(vdupq_n_u32(outside), v, 3);
}

INLINE vwords high_product(vwords a, vwords b)
{
    return vuzp2q_u16((uint16x8_t)vmull_u16(vget_low_u16(a), vget_low_u16(b)), (uint16x8_t)vmull_high_u16(a, b));
}

INLINE vwords add_bytes(vwords v)
{
    return vpaddlq_u8((uint8x16_t)v);
}

INLINE vwords whole_halves(vwords v)
{
    vwords size = ((v & 0x3ff) | 0x400) << (v >> 10 & 3);
    return vbslq_u16(vcltzq_s16((int16x8_t)v), -size, size);
}

INLINE vbits dot_words(vbits sums, vwords a, vwords b)
{
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums + (vbits)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
