/* The vectors that kernels are written in. Operators are the compiler's; what they cannot say comes from one header
 * for each instruction set, and simd_plain.h says what those calls mean.
 *
 * A vector has LANES lanes of 32 bits, in QUADS quads of four. Shuffles stay within a quad, so a kernel is written
 * for one quad, and wider vectors do the same to more data. */
#pragma once

#include "backend/cpu/kernels.h"
#include "quant/half.h"

#define INLINE static inline __attribute__((always_inline))

/* The build defines VARIANT. A function that other files call has it as a suffix: install_rows_avx2. */
#define JOIN(name, variant) name##_##variant
#define JOIN_EXPANDED(name, variant) JOIN(name, variant)
#define IN_VARIANT(name) JOIN_EXPANDED(name, VARIANT)

void IN_VARIANT(install_blocks)(kernels *k);
void IN_VARIANT(install_floats)(kernels *k);
void IN_VARIANT(install_trellis)(kernels *k);
void IN_VARIANT(install_attention)(kernels *k);
void IN_VARIANT(install_rating)(kernels *k);
void IN_VARIANT(install_state)(kernels *k);

enum { LANES = VECTOR_BYTES / 4, QUADS = LANES / 4 };

typedef float vfloat __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef uint32_t vbits __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef int32_t vint __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vwords __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vshorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vbytes __attribute__((vector_size(VECTOR_BYTES)));

#if VECTOR_BYTES == 64
#include "backend/cpu/kernels/simd_avx512.h"
#elif VECTOR_BYTES == 32
#include "backend/cpu/kernels/simd_avx2.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "backend/cpu/kernels/simd_neon.h"
#else
#include "backend/cpu/kernels/simd_plain.h"
#endif

#if DOT_IS_WIDE
INLINE vbits dot_start(vbits weights, vbits in)
{
    return dot_more((vbits){0}, weights, in);
}

INLINE vbits dot_end(vbits sums)
{
    return sums;
}
#endif

INLINE vbits load_bits(const void *from)
{
    vbits v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store_bits(void *to, vbits v)
{
    memcpy(to, &v, sizeof v);
}

INLINE vfloat load(const float *from)
{
    return (vfloat)load_bits(from);
}

INLINE void store(float *to, vfloat v)
{
    store_bits(to, (vbits)v);
}

/* The first `count` lanes, or all if there are fewer; the others are zero. */
INLINE vfloat load_some(const float *from, int count)
{
    if (count >= LANES)
        return load(from);
    vfloat v = {0};
    memcpy(&v, from, (size_t)count * sizeof *from);
    return v;
}

INLINE void store_some(float *to, vfloat v, int count)
{
    if (count >= LANES)
        store(to, v);
    else
        memcpy(to, &(vfloat[]){v}, (size_t)count * sizeof *to);
}

/* Asks for the memory `ahead` bytes on, which need not exist. */
INLINE void prefetch(const void *at, size_t ahead)
{
    __builtin_prefetch((const void *)((uintptr_t)at + ahead));
}

/* The same for memory that is needed later, and should wait in the second-level cache. */
INLINE void prefetch_far(const void *at, size_t ahead)
{
    __builtin_prefetch((const void *)((uintptr_t)at + ahead), 0, 2);
}

INLINE vfloat splat(float x)
{
    return x - (vfloat){0};
}

INLINE vbits splat_bits(uint32_t x)
{
    return x + (vbits){0};
}

INLINE vwords splat_words(uint16_t x)
{
    return x + (vwords){0};
}

INLINE vfloat to_floats(vbits integers)
{
    return __builtin_convertvector((vint)integers, vfloat);
}

/* `mask` is the result of a comparison. */
INLINE vfloat choose(vint mask, vfloat yes, vfloat no)
{
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

/* Lane k of v[i] changes places with lane i of v[k], in each quad. */
INLINE void transpose_quads(vbits v[4])
{
    vbits a = zip_low(v[0], v[1]), b = zip_high(v[0], v[1]), c = zip_low(v[2], v[3]), d = zip_high(v[2], v[3]);
    v[0] = zip_low_pairs(a, c);
    v[1] = zip_high_pairs(a, c);
    v[2] = zip_low_pairs(b, d);
    v[3] = zip_high_pairs(b, d);
}

INLINE void transpose(vbits v[LANES])
{
    UNROLLED_FOR (int q = 0; q < QUADS; q++)
        transpose_quads(v + 4 * q);
    UNROLLED_FOR (int k = 0; k < 4; k++)
        swap_quads(v + k, 4);
}

/* Lane i is the sum of the lanes of v[i]. */
INLINE vfloat sum_each(const vfloat v[LANES])
{
    vbits quads[QUADS];
    UNROLLED_FOR (int q = 0; q < QUADS; q++) {
        const vbits *four = (const vbits *)v + 4 * q;
        vbits a = (vbits)((vfloat)zip_low(four[0], four[1]) + (vfloat)zip_high(four[0], four[1]));
        vbits b = (vbits)((vfloat)zip_low(four[2], four[3]) + (vfloat)zip_high(four[2], four[3]));
        quads[q] = (vbits)((vfloat)zip_low_pairs(a, b) + (vfloat)zip_high_pairs(a, b));
    }
    swap_quads(quads, 1);
    vfloat sum = (vfloat)quads[0];
    UNROLLED_FOR (int q = 1; q < QUADS; q++)
        sum += (vfloat)quads[q];
    return sum;
}

INLINE float sum_lanes(vfloat v)
{
    v += (vfloat)zip_high_pairs((vbits)v, (vbits)v);
    float sum = 0;
    UNROLLED_FOR (int q = 0; q < QUADS; q++)
        sum += v[4 * q] + v[4 * q + 1];
    return sum;
}

/* Adding this to a float below 2^22 in size rounds it to a whole number, which then stands in the low bits. */
#define ROUNDER 0x1.8p23f

/* Within 2e-7 of the truth. Zero from -88 down, finite from 88 up, and NaN for NaN. */
INLINE vfloat exponential(vfloat x)
{
    x = smaller(splat(88), larger(splat(-88), x));
    vfloat rounded = fmadd(x, splat(1.44269504f), splat(ROUNDER)), twos = rounded - ROUNDER;
    vfloat rest = fmadd(twos, splat(2.12194440e-4f), fmadd(twos, splat(-0.693359375f), x));

    /* The polynomial of the least relative error, in an order that keeps the chain of dependent steps short. */
    vfloat square = rest * rest, low = fmadd(rest, splat(0.999999702f), splat(1));
    vfloat middle = fmadd(rest, splat(0.166676372f), splat(0.499991506f));
    vfloat high = fmadd(rest, splat(0.00829029828f), splat(0.0418979749f));
    vfloat series = fmadd(square, fmadd(square, high, middle), low);
    return series * (vfloat)(((vbits)rounded + 127) << 23);
}
