/* Four quads, in AVX-512 with or without VNNI. simd_plain.h says what each call means. Include simd.h. */
#pragma once

#include <immintrin.h>

enum { TILE_VECTORS = 4 };

#define PARTS_FOR UNROLLED_FOR
#define SETTLE(v) __asm__("" : "+v"(v))

INLINE vbits lane_numbers(void)
{
    return (vbits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

INLINE __m128i load_quad(const void *from)
{
    return _mm_loadu_si128(from);
}

INLINE vbits load_quads(const uint8_t *base, const int *offsets)
{
    if (offsets[1] == offsets[0] + 16 && offsets[2] == offsets[0] + 32 && offsets[3] == offsets[0] + 48)
        return (vbits)_mm512_loadu_si512(base + offsets[0]);
    int stride = offsets[1] - offsets[0];
    if (stride > 16 && stride <= 48 && stride % 4 == 0 && offsets[3] == offsets[0] + 3 * stride) {
        /* Two quads are in the first 64 bytes, and two in the last. */
        vbits quad = lane_numbers() >> 2, lanes = (uint32_t)stride / 4 * (quad & 1) + (lane_numbers() & 3);
        lanes += (quad >> 1) * (28 - (uint32_t)stride / 4);
        return (vbits)_mm512_permutex2var_epi32(_mm512_loadu_si512(base + offsets[0]), (__m512i)lanes,
                                                _mm512_loadu_si512(base + offsets[3] - 48));
    }
    __m512i v = _mm512_broadcast_i32x4(load_quad(base + offsets[0]));
    UNROLLED_FOR (int q = 1; q < QUADS; q++)
        if (offsets[q] != offsets[q - 1])
            v = _mm512_mask_broadcast_i32x4(v, (__mmask16)(0xffff << 4 * q), load_quad(base + offsets[q]));
    return (vbits)v;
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

INLINE vfloat splat_half_pair(uint32_t pair)
{
    return _mm512_cvtph_ps(_mm256_set1_epi32((int)pair));
}

INLINE void store_halves(void *to, vfloat v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_bytes(int8_t *to, vbits v)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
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

INLINE vbits first_lanes(vbits a, vbits b)
{
    return (vbits)_mm512_shuffle_ps((vfloat)a, (vfloat)b, 0);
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

#ifdef __AVX512VNNI__
#define DOT_IS_WIDE 1

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)in);
}

INLINE vbits dot_start(vbits weights, vbits in)
{
    return dot_more((vbits){0}, weights, in);
}

INLINE vbits dot_end(vbits sums)
{
    return sums;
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
