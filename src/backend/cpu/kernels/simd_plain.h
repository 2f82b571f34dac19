/* One quad, in portable C. This is also the manual of the headers for real instruction sets. Include simd.h. */
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Vectors of sums in each row of a register tile. */
enum { TILE_VECTORS = 2 };

/* Keeps the compiler from reordering a chain of additions, which would need more registers than there are. */
#define SETTLE(v) ((void)0)

INLINE vbits lane_numbers(void)
{
    return (vbits){0, 1, 2, 3};
}

/* ---- Loads, which need no alignment ---- */

/* Quad q is the 16 bytes from at + q * stride. */
INLINE vbits load_quads(const uint8_t *at, size_t stride)
{
    (void)stride;
    vbits v;
    memcpy(&v, at, sizeof v);
    return v;
}

/* One signed byte, or one unsigned word, for each lane. */
INLINE vbits widen_bytes(const void *from)
{
    const int8_t *b = from;
    return (vbits)(vint){b[0], b[1], b[2], b[3]};
}

INLINE vbits widen_words(const void *from)
{
    uint16_t w[4];
    memcpy(w, from, sizeof w);
    return (vbits){w[0], w[1], w[2], w[3]};
}

/* The f16 in the low half of each lane. */
INLINE vfloat from_halves(vbits v)
{
    vbits size = v & 0x7fff, sign = (v & 0x8000) << 16;
    vbits tiny = (vbits)(size < 0x400), special = (vbits)(size >= 0x7c00);
    vbits normal = (size << 13) + (112u << 23) + (special & 112u << 23);
    vbits subnormal = (vbits)(__builtin_convertvector((vint)size, vfloat) * 0x1p-24f);
    return (vfloat)(sign | (tiny & subnormal) | (~tiny & normal));
}

INLINE vfloat load_halves(const void *from)
{
    return from_halves(widen_words(from));
}

INLINE vfloat splat_half(uint16_t half)
{
    return f16_to_float(half) - (vfloat){0};
}

INLINE void store_halves(void *to, vfloat v)
{
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = f16_from_float(v[i]);
    memcpy(to, halves, sizeof halves);
}

/* The low byte of each lane, which is from -128 to 127. */
INLINE void store_bytes(int8_t *to, vbits v)
{
    for (int i = 0; i < LANES; i++)
        to[i] = (int8_t)v[i];
}

/* Each lane has two indices of 16 bits. found[0] gets the entries of the low ones, and found[1] of the high ones. */
INLINE void look_up(const uint32_t *table, const uint32_t *indices, vbits found[2])
{
    for (int i = 0; i < 2 * LANES; i++)
        found[i % 2][i / 2] = table[indices[i / 2] >> i % 2 * 16 & 0xffff];
}

/* The same, where each entry takes two vectors: its low half, and then its high one. */
INLINE void look_up_pairs(const uint64_t *table, const uint32_t *indices, vbits found[4])
{
    for (int i = 0; i < 4 * LANES; i++)
        found[i % 4][i / 4] = (uint32_t)(table[indices[i / 4] >> (i & 2) * 8 & 0xffff] >> i % 2 * 32);
}

/* ---- Shuffles ---- */

/* Each byte of `indices`, from 0 to 15, picks a byte of the same quad of `table`. Any other gives any byte. */
INLINE vbits pick_bytes(vbits table, vbits indices)
{
    uint8_t from[16], picked[16];
    memcpy(from, &table, sizeof from);
    memcpy(picked, &indices, sizeof picked);
    for (int i = 0; i < 16; i++)
        picked[i] = from[picked[i] & 15];
    memcpy(&table, picked, sizeof table);
    return table;
}

INLINE vbits zip_low(vbits a, vbits b)
{
    return (vbits){a[0], b[0], a[1], b[1]};
}

INLINE vbits zip_high(vbits a, vbits b)
{
    return (vbits){a[2], b[2], a[3], b[3]};
}

INLINE vbits zip_low_pairs(vbits a, vbits b)
{
    return (vbits){a[0], a[1], b[0], b[1]};
}

INLINE vbits zip_high_pairs(vbits a, vbits b)
{
    return (vbits){a[2], a[3], b[2], b[3]};
}

INLINE vfloat even_lanes(vfloat v)
{
    return (vfloat){v[0], v[0], v[2], v[2]};
}

INLINE vfloat odd_lanes(vfloat v)
{
    return (vfloat){v[1], v[1], v[3], v[3]};
}

/* Quad q of v[i * stride] changes places with quad i of v[q * stride]. */
INLINE void swap_quads(vbits *v, int stride)
{
    (void)v, (void)stride;
}

/* ---- Arithmetic ---- */

INLINE vfloat fmadd(vfloat a, vfloat b, vfloat c)
{
    return a * b + c;
}

/* These two give `b` if either is NaN. */
INLINE vfloat larger(vfloat a, vfloat b)
{
    return (vfloat)(((a > b) & (vint)a) | (~(a > b) & (vint)b));
}

INLINE vfloat smaller(vfloat a, vfloat b)
{
    return (vfloat)(((a < b) & (vint)a) | (~(a < b) & (vint)b));
}

INLINE vbits larger_bits(vbits a, vbits b)
{
    return ((vbits)(a > b) & a) | (~(vbits)(a > b) & b);
}

INLINE uint32_t largest_bits(vbits v)
{
    return MAX(MAX(v[0], v[1]), MAX(v[2], v[3]));
}

/* Each byte of `bits` has one bit set. Where `flags` has it too, that byte of `values` is negated. */
INLINE vbits negate_where(vbits values, vbits flags, vbits bits)
{
    vbytes set = (vbytes)((vbytes)(flags & bits) == (vbytes)bits);
    return (vbits)(((vbytes)values ^ set) - set);
}

/* ---- Dot products of the four bytes in each lane: unsigned weights by activations from -127 to 127 ----
 * dot_start and dot_more keep two sums of 16 bits, which must not overflow, and dot_end adds those.
 * With DOT_IS_WIDE there is only dot_more, which keeps 32 bits. With DOT_IS_SIGNED too, its weights are signed. */
#define DOT_IS_WIDE 0
#define DOT_IS_SIGNED 0

INLINE vwords even_bytes(vbits v)
{
    return (vwords)((vshorts)((vwords)v << 8) >> 8);
}

INLINE vwords odd_bytes(vbits v)
{
    return (vwords)((vshorts)v >> 8);
}

INLINE vbits dot_start(vbits weights, vbits in)
{
    return (vbits)(((vwords)weights & 255) * even_bytes(in) + ((vwords)weights >> 8) * odd_bytes(in));
}

INLINE vbits dot_more(vbits sums, vbits weights, vbits in)
{
    return (vbits)((vwords)sums + (vwords)dot_start(weights, in));
}

INLINE vbits dot_end(vbits sums)
{
    return (vbits)(((vint)(sums << 16) >> 16) + ((vint)sums >> 16));
}

/* As dot_start, for signed weights. */
INLINE vbits dot_signed(vbits weights, vbits in)
{
    return (vbits)(even_bytes(weights) * even_bytes(in) + odd_bytes(weights) * odd_bytes(in));
}

/* ---- Words, two in each lane ---- */

/* The low words of one, and the high words of the other. */
INLINE vwords join_words(vbits low, vbits high)
{
    return (vwords)((low & 0xffff) | (high & 0xffff0000));
}

/* Each lane gets the one before it, around rings of eight. A vector of four lanes takes its first from `outside`. */
INLINE vbits lanes_before(vbits v, uint32_t outside)
{
    return (vbits){outside, v[0], v[1], v[2]};
}

/* The upper 16 bits of each product. */
INLINE vwords high_product(vwords a, vwords b)
{
    vwords high;
    for (int i = 0; i < 2 * LANES; i++)
        high[i] = (uint16_t)((uint32_t)a[i] * b[i] >> 16);
    return high;
}

/* The sum of each word's two bytes. */
INLINE vwords add_bytes(vwords v)
{
    return (v & 255) + (v >> 8);
}

/* Each word is an f16 of a size from 1/8 up to 2. Gives it times 2^13, which is a whole number. */
INLINE vwords whole_halves(vwords v)
{
    vwords size = (v & 0x3ff) | 0x400, sign = (vwords)((vshorts)v >> 15);
    size += size & (vwords)((vshorts)(v << 5) >> 15);
    size += 3 * size & (vwords)((vshorts)(v << 4) >> 15);
    return (size ^ sign) - sign;
}

/* Adds both products of signed words to their lane, modulo 2^32. */
INLINE vbits dot_words(vbits sums, vwords a, vwords b)
{
#ifdef __SSE2__ /* which every x86-64 has, and which no compiler finds in what follows */
    return sums + (vbits)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    vint x = (vint)a, y = (vint)b;
    vint low = ((vint)((vbits)x << 16) >> 16) * ((vint)((vbits)y << 16) >> 16);
    return sums + (vbits)low + (vbits)((x >> 16) * (y >> 16));
#endif
}
