/* Four quads, in AVX-512 with or without VNNI. simd_plain.h says what each call means. Include simd.h. */
#pragma once

#include "backend/cpu/kernels/simd_x86.h"

enum { TILE_VECTORS = 4 };

INLINE vbits lane_numbers(void)
{
    return (vbits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

INLINE vbits load_quads(const uint8_t *at, size_t stride)
{
    __m512i v = _mm512_inserti32x4(_mm512_castsi128_si512(load_quad(at)), load_quad(at + stride), 1);
    return (vbits)_mm512_inserti32x4(_mm512_inserti32x4(v, load_quad(at + 2 * stride), 2), load_quad(at + 3 * stride),
                                     3);
}

INLINE vbits widen_bytes(const void *from)
{
    return (vbits)_mm512_cvtepi8_epi32(load_quad(from));
}

INLINE vbits widen_words(const void *from)
{
    return (vbits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE vfloat from_halves(vbits v)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)v));
}

INLINE vfloat load_halves(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE vfloat splat_half(uint16_t half)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)half));
}

INLINE void store_halves(void *to, vfloat v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_bytes(int8_t *to, vbits v)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE __m512 join_halves(__m256 low, __m256 high)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}

INLINE void look_up(const uint32_t *table, const uint32_t *indices, vbits found[2])
{
    __m256 low[2], high[2];
    look_up_eight(table, indices, low);
    look_up_eight(table, indices + 8, high);
    UNROLLED_FOR (int i = 0; i < 2; i++)
        found[i] = (vbits)join_halves(low[i], high[i]);
}

INLINE void look_up_pairs(const uint64_t *table, const uint32_t *indices, vbits found[4])
{
    __m256 v[4][2];
    UNROLLED_FOR (int i = 0; i < 4; i++)
        look_up_four_pairs(table, indices + i % 2 * 8 + i / 2 * 2, v[i]);
    UNROLLED_FOR (int i = 0; i < 2; i++) {
        __m512 a = join_halves(v[0][i], v[1][i]), b = join_halves(v[2][i], v[3][i]);
        found[2 * i] = (vbits)_mm512_shuffle_ps(a, b, 0x88);
        found[2 * i + 1] = (vbits)_mm512_shuffle_ps(a, b, 0xdd);
    }
}

INLINE vbits pick_bytes(vbits table, vbits indices)
{
    return (vbits)_mm512_shuffle_epi8((__m512i)table, (__m512i)indices);
}

INLINE vbits zip_low(vbits a, vbits b)
{
    return (vbits)_mm512_unpacklo_epi32((__m512i)a, (__m512i)b);
}

INLINE vbits zip_high(vbits a, vbits b)
{
    return (vbits)_mm512_unpackhi_epi32((__m512i)a, (__m512i)b);
}

INLINE vbits zip_low_pairs(vbits a, vbits b)
{
    return (vbits)_mm512_unpacklo_epi64((__m512i)a, (__m512i)b);
}

INLINE vbits zip_high_pairs(vbits a, vbits b)
{
    return (vbits)_mm512_unpackhi_epi64((__m512i)a, (__m512i)b);
}

INLINE vfloat even_lanes(vfloat v)
{
    return _mm512_moveldup_ps(v);
}

INLINE vfloat odd_lanes(vfloat v)
{
    return _mm512_movehdup_ps(v);
}

INLINE void swap_quads(vbits *v, int stride)
{
    __m512i a = _mm512_shuffle_i32x4((__m512i)v[0], (__m512i)v[stride], 0x44);
    __m512i b = _mm512_shuffle_i32x4((__m512i)v[0], (__m512i)v[stride], 0xee);
    __m512i c = _mm512_shuffle_i32x4((__m512i)v[2 * stride], (__m512i)v[3 * stride], 0x44);
    __m512i d = _mm512_shuffle_i32x4((__m512i)v[2 * stride], (__m512i)v[3 * stride], 0xee);
    v[0] = (vbits)_mm512_shuffle_i32x4(a, c, 0x88);
    v[stride] = (vbits)_mm512_shuffle_i32x4(a, c, 0xdd);
    v[2 * stride] = (vbits)_mm512_shuffle_i32x4(b, d, 0x88);
    v[3 * stride] = (vbits)_mm512_shuffle_i32x4(b, d, 0xdd);
}

INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat larger(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vfloat smaller(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

INLINE vbits larger_bits(vbits a, vbits b)
{
    return (vbits)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

INLINE uint32_t largest_bits(vbits v)
{
    return _mm512_reduce_max_epu32((__m512i)v);
}

INLINE vbits negate_where(vbits values, vbits flags, vbits bits)
{
    __mmask64 set = _mm512_test_epi8_mask((__m512i)flags, (__m512i)bits);
    return (vbits)_mm512_mask_sub_epi8((__m512i)values, set, _mm512_setzero_si512(), (__m512i)values);
}

#ifdef __AVX512VNNI__
#define DOT_IS_WIDE 1

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)in);
}
#else
#define DOT_IS_WIDE 0

INLINE vbits dot_start(vbits weights, vbits in)
{
    return (vbits)_mm512_maddubs_epi16((__m512i)weights, (__m512i)in);
}

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)((vwords)sums + (vwords)dot_start(weights, in));
}

INLINE vbits dot_end(vbits sums)
{
    return (vbits)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
}

INLINE vbits dot_signed(vbits weights, vbits in)
{
    __m512i w = (__m512i)weights, x = (__m512i)in;
    __m512i turned = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), _mm512_setzero_si512(), x);
    return dot_start((vbits)_mm512_abs_epi8(w), (vbits)turned);
}
#endif

INLINE vwords join_words(vbits low, vbits high)
{
    return (vwords)_mm512_mask_blend_epi16(0xaaaaaaaa, (__m512i)low, (__m512i)high);
}

INLINE vbits lanes_before(vbits v, uint32_t outside)
{
    (void)outside;
    vbits before = ((lane_numbers() - 1) & 7) | (lane_numbers() & 8);
    return (vbits)_mm512_permutexvar_epi32((__m512i)before, (__m512i)v);
}

INLINE vwords high_product(vwords a, vwords b)
{
    return (vwords)_mm512_mulhi_epu16((__m512i)a, (__m512i)b);
}

INLINE vwords add_bytes(vwords v)
{
    return (vwords)_mm512_maddubs_epi16((__m512i)v, _mm512_set1_epi8(1));
}

INLINE vwords whole_halves(vwords v)
{
    __m512i size = _mm512_sllv_epi16((__m512i)((v & 0x3ff) | 0x400), (__m512i)(v >> 10 & 3));
    return (vwords)_mm512_mask_sub_epi16(size, _mm512_movepi16_mask((__m512i)v), _mm512_setzero_si512(), size);
}

INLINE vbits dot_words(vbits sums, vwords a, vwords b)
{
#ifdef __AVX512VNNI__
    sums = (vbits)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b);
#else
    sums += (vbits)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#endif
    SETTLE(sums);
    return sums;
}
