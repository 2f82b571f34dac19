/* Two quads, in AVX2 with or without AVX-VNNI. simd_plain.h says what each call means. Include simd.h. */
#pragma once

#include "backend/cpu/kernels/simd_x86.h"

enum { TILE_VECTORS = 2 };

INLINE vbits lane_numbers(void)
{
    return (vbits){0, 1, 2, 3, 4, 5, 6, 7};
}

INLINE vbits load_quads(const uint8_t *at, size_t stride)
{
    return (vbits)_mm256_set_m128i(load_quad(at + stride), load_quad(at));
}

INLINE vbits widen_bytes(const void *from)
{
    return (vbits)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

INLINE vbits widen_words(const void *from)
{
    return (vbits)_mm256_cvtepu16_epi32(load_quad(from));
}

INLINE vfloat from_halves(vbits v)
{
    __m256i low = (__m256i)(v & 0xffff);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

INLINE vfloat load_halves(const void *from)
{
    return _mm256_cvtph_ps(load_quad(from));
}

INLINE vfloat splat_half(uint16_t half)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)half));
}

INLINE void store_halves(void *to, vfloat v)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void store_bytes(int8_t *to, vbits v)
{
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64((void *)to, _mm_packs_epi16(words, words));
}

INLINE void look_up(const uint32_t *table, const uint32_t *indices, vbits found[2])
{
    __m256 v[2];
    look_up_eight(table, indices, v);
    found[0] = (vbits)v[0];
    found[1] = (vbits)v[1];
}

INLINE void look_up_pairs(const uint64_t *table, const uint32_t *indices, vbits found[4])
{
    __m256 a[2], b[2];
    look_up_four_pairs(table, indices, a);
    look_up_four_pairs(table, indices + 2, b);
    UNROLLED_FOR (int i = 0; i < 2; i++) {
        found[2 * i] = (vbits)_mm256_shuffle_ps(a[i], b[i], 0x88);
        found[2 * i + 1] = (vbits)_mm256_shuffle_ps(a[i], b[i], 0xdd);
    }
}

INLINE vbits pick_bytes(vbits table, vbits indices)
{
    return (vbits)_mm256_shuffle_epi8((__m256i)table, (__m256i)indices);
}

INLINE vbits zip_low(vbits a, vbits b)
{
    return (vbits)_mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
}

INLINE vbits zip_high(vbits a, vbits b)
{
    return (vbits)_mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
}

INLINE vbits zip_low_pairs(vbits a, vbits b)
{
    return (vbits)_mm256_unpacklo_epi64((__m256i)a, (__m256i)b);
}

INLINE vbits zip_high_pairs(vbits a, vbits b)
{
    return (vbits)_mm256_unpackhi_epi64((__m256i)a, (__m256i)b);
}

INLINE vfloat even_lanes(vfloat v)
{
    return _mm256_moveldup_ps(v);
}

INLINE vfloat odd_lanes(vfloat v)
{
    return _mm256_movehdup_ps(v);
}

INLINE void swap_quads(vbits *v, int stride)
{
    __m256i a = (__m256i)v[0], b = (__m256i)v[stride];
    v[0] = (vbits)_mm256_permute2x128_si256(a, b, 0x20);
    v[stride] = (vbits)_mm256_permute2x128_si256(a, b, 0x31);
}

INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat larger(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vfloat smaller(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

INLINE vbits larger_bits(vbits a, vbits b)
{
    return (vbits)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

INLINE uint32_t largest_bits(vbits v)
{
    v = larger_bits(v, (vbits)_mm256_permute2x128_si256((__m256i)v, (__m256i)v, 1));
    v = larger_bits(v, zip_high_pairs(v, v));
    return larger_bits(v, (vbits)odd_lanes((vfloat)v))[0];
}

INLINE vbits negate_where(vbits values, vbits flags, vbits bits)
{
    /* The sum is never zero, and is negative just where the flag is set. */
    vbytes bit = (vbytes)bits, sign = ((vbytes)flags & bit) + (128 - bit) + (bit >> 7);
    return (vbits)_mm256_sign_epi8((__m256i)values, (__m256i)sign);
}

#ifdef __AVXVNNI__
#define DOT_IS_WIDE 1

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)in);
}
#else
#define DOT_IS_WIDE 0

INLINE vbits dot_start(vbits weights, vbits in)
{
    return (vbits)_mm256_maddubs_epi16((__m256i)weights, (__m256i)in);
}

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)((vwords)sums + (vwords)dot_start(weights, in));
}

INLINE vbits dot_end(vbits sums)
{
    return (vbits)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}

INLINE vbits dot_signed(vbits weights, vbits in)
{
    __m256i w = (__m256i)weights;
    return dot_start((vbits)_mm256_abs_epi8(w), (vbits)_mm256_sign_epi8((__m256i)in, w));
}
#endif

INLINE vwords join_words(vbits low, vbits high)
{
    return (vwords)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
}

INLINE vbits lanes_before(vbits v, uint32_t outside)
{
    (void)outside;
    return (vbits)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)((lane_numbers() - 1) & 7));
}

INLINE vwords high_product(vwords a, vwords b)
{
    return (vwords)_mm256_mulhi_epu16((__m256i)a, (__m256i)b);
}

INLINE vwords add_bytes(vwords v)
{
    return (vwords)_mm256_maddubs_epi16((__m256i)v, _mm256_set1_epi8(1));
}

INLINE vwords whole_halves(vwords v)
{
    vbits powers = {0, 0, 0, 0x08040201, 0, 0, 0, 0x08040201};
    vwords size = ((v & 0x3ff) | 0x400) * (vwords)pick_bytes(powers, (vbits)(v >> 10));
    return (vwords)_mm256_sign_epi16((__m256i)size, (__m256i)v);
}

INLINE vbits dot_words(vbits sums, vwords a, vwords b)
{
#ifdef __AVXVNNI__
    sums = (vbits)_mm256_dpwssd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
#else
    sums += (vbits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#endif
    SETTLE(sums);
    return sums;
}
