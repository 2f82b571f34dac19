/* What simd_avx2.h and simd_avx512.h share. */
#pragma once

#include <immintrin.h>

#define SETTLE(v) __asm__("" : "+v"(v))
#define DOT_IS_SIGNED 0

INLINE __m128i load_quad(const void *from)
{
    return _mm_loadu_si128(from);
}

/* Tables are read an entry at a time, since gather instructions are slower on AMD's chips and on many of Intel's.
 * That is bound by loads, so a lane's two indices come in one. */
INLINE uint32_t both_indices(const uint32_t *indices, int lane)
{
    uint32_t both = indices[lane];
    __asm__("" : "+r"(both));
    return both;
}

/* Lane i of each quad is that of v[i]; or with `pairs`, pair i of the vector. */
INLINE __m256 blend_four(const __m256i v[4], bool pairs)
{
    if (pairs)
        return (__m256)_mm256_blend_epi32(_mm256_blend_epi32(v[0], v[1], 0x0c), _mm256_blend_epi32(v[2], v[3], 0xc0),
                                          0xf0);
    return (__m256)_mm256_blend_epi32(_mm256_blend_epi32(v[0], v[1], 0x22), _mm256_blend_epi32(v[2], v[3], 0x88), 0xcc);
}

/* The entries of four lanes, in both quads. */
INLINE void look_up_four(const uint32_t *table, const uint32_t *indices, __m256 found[2])
{
    __m256i v[2][4];
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        uint32_t both = both_indices(indices, i);
        v[0][i] = _mm256_set1_epi32((int)table[both & 0xffff]);
        v[1][i] = _mm256_set1_epi32((int)table[both >> 16]);
    }
    UNROLLED_FOR (int i = 0; i < 2; i++)
        found[i] = blend_four(v[i], false);
}

INLINE void look_up_eight(const uint32_t *table, const uint32_t *indices, __m256 found[2])
{
    __m256 high[2];
    look_up_four(table, indices, found);
    look_up_four(table, indices + 4, high);
    UNROLLED_FOR (int i = 0; i < 2; i++)
        found[i] = _mm256_blend_ps(found[i], high[i], 0xf0);
}

/* The entries of lanes 0, 1, 4 and 5. */
INLINE void look_up_four_pairs(const uint64_t *table, const uint32_t *indices, __m256 found[2])
{
    __m256i v[2][4];
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        uint32_t both = both_indices(indices, i / 2 * 4 + i % 2);
        v[0][i] = _mm256_set1_epi64x((long long)table[both & 0xffff]);
        v[1][i] = _mm256_set1_epi64x((long long)table[both >> 16]);
    }
    UNROLLED_FOR (int i = 0; i < 2; i++)
        found[i] = blend_four(v[i], true);
}
