/* Weights from the file's blocks (quant/blocks.h) to f16, in registers. A new type costs one function here.
 *
 * `unpack<TYPE>(strip, i, books, out)` gives values 32i to 32i + 31 of a strip of 256, in the order of FORMAT_HALF. The
 * strip may be in shared or global memory, at any alignment that its type allows; up to three bytes after it may be
 * read. */
#pragma once

#include "backend/gpu/kernels/common.cuh"

typedef uint32_t halves32[16];

constexpr uint32_t EACH_BYTE = 0x01010101;

DEVICE uint32_t load_16(const uint8_t *at)
{
    return *(const uint16_t *)at;
}

/* From any address. */
template <int N>
DEVICE void load_words(const uint8_t *at, uint32_t (&words)[N])
{
    uint32_t skew = (uint32_t)(uintptr_t)at & 3;
    const uint32_t *aligned = (const uint32_t *)(at - skew);
    uint32_t low = aligned[0];
#pragma unroll
    for (int i = 0; i < N; i++) {
        uint32_t high = aligned[i + 1];
        words[i] = funnel_right(low, high, skew * 8);
        low = high;
    }
}

/* From an even address. */
DEVICE uint32_t load_32(const uint8_t *at)
{
    return load_16(at) | load_16(at + 2) << 16;
}

/* From a multiple of 16. */
template <int N>
DEVICE void load_aligned(const uint8_t *at, uint32_t (&words)[N])
{
#pragma unroll
    for (int i = 0; i < N; i += 4) {
        uint4 v = ((const uint4 *)at)[i / 4];
        words[i] = v.x, words[i + 1] = v.y, words[i + 2] = v.z, words[i + 3] = v.w;
    }
}

/* value = (code - center) * scale + offset. Centering first keeps the f16 rounding of the two constants small. */
struct affine {
    uint32_t center, scale, offset;

    MEMBER affine(int center_code, float scale_value, float offset_value = 0)
        : center((0x6400 + center_code) * 0x10001), scale(halves(scale_value, scale_value)),
          offset(halves(offset_value, offset_value))
    {
    }

    /* Two unsigned codes. Beneath the byte 0x64, a code reads as the f16 1024 + code. */
    MEMBER uint32_t pair(uint32_t codes, int first, int second) const
    {
        return halves_fma(halves_subtract(permute(codes, 0x64646464, 0x4040 | second << 8 | first), center), scale,
                          offset);
    }

    MEMBER void operator()(uint32_t codes, uint32_t *out) const
    {
        out[0] = pair(codes, 0, 2), out[1] = pair(codes, 1, 3);
    }
};

/* Bits 0 to 3 as the lowest bits of four bytes. */
DEVICE uint32_t spread_bits(uint32_t bits)
{
    return (bits & 15) * 0x00204081 & EACH_BYTE;
}

DEVICE uint32_t nibbles(uint32_t word, int high)
{
    return word >> 4 * high & 15 * EACH_BYTE;
}

/* Looks the eight nibbles of a word up in a table of 16 bytes. */
DEVICE void look_up(uint32_t word, uint4 table, uint32_t *low_nibbles, uint32_t *high_nibbles)
{
#if HAS_MMA
    uint32_t index = word & 0x77777777, side = (word >> 1 & 0x44444444) | 0x32103210;
    uint32_t a = permute(permute(table.x, table.y, index), permute(table.z, table.w, index), side);
    uint32_t b = permute(permute(table.x, table.y, index >> 16), permute(table.z, table.w, index >> 16), side >> 16);
    *low_nibbles = permute(a, b, 0x6420);
    *high_nibbles = permute(a, b, 0x7531);
#else
    *low_nibbles = look_up_bytes(table, nibbles(word, 0));
    *high_nibbles = look_up_bytes(table, nibbles(word, 1));
#endif
}

/* codebook_iq4 and codebook_fp4, plus 128. */
#define TABLE_IQ4 (uint4{0x3f2d1801, 0x766a5d4f, 0xa6998d81, 0xf1d9c5b5})
#define TABLE_FP4 (uint4{0x83828180, 0x8c888684, 0x7d7e7f80, 0x74787a7c})

/* A run of 4N bytes that holds 8N indices. */
template <int N>
DEVICE void unpack_looked_up(const uint8_t *codes, uint4 table, float scale, uint32_t *out)
{
    uint32_t words[N];
    load_words(codes, words);
    affine to_halves(128, scale);
#pragma unroll
    for (int w = 0; w < N; w++) {
        uint32_t low, high;
        look_up(words[w], table, &low, &high);
        to_halves(low, out + 2 * w);
        to_halves(high, out + 2 * (N + w));
    }
}

/* Four sizes below 128, negated by bits 0 to 3 of `signs`, plus 128. */
DEVICE uint32_t signed_codes(uint32_t sizes, uint32_t signs)
{
    uint32_t negative = spread_bits(signs);
    return (sizes ^ 128 * EACH_BYTE ^ negative * 255) + negative;
}

DEVICE void unpack_signed_8(uint64_t sizes, uint32_t signs, const affine &to_halves, uint32_t *out)
{
    to_halves(signed_codes((uint32_t)sizes, signs), out);
    to_halves(signed_codes((uint32_t)(sizes >> 32), signs >> 4), out + 2);
}

DEVICE uint32_t even_signs(uint32_t seven)
{
    seven &= 127;
    return seven | count_bits(seven) << 7;
}

DEVICE void unpack_iq1_8(uint64_t entry, float scale, bool below, uint32_t *out)
{
    affine to_halves(128, scale, scale * (below ? -0.125f : 0.125f));
    to_halves((uint32_t)entry ^ 128 * EACH_BYTE, out);
    to_halves((uint32_t)(entry >> 32) ^ 128 * EACH_BYTE, out + 2);
}

/* Q4_0, Q4_1, Q5_0 and Q5_1. */
template <bool HAS_MIN, bool FIVE_BITS>
DEVICE void unpack_simple(const uint8_t *strip, int i, halves32 &out)
{
    constexpr int head = 2 + 2 * HAS_MIN + 4 * FIVE_BITS, center = FIVE_BITS ? 16 : 8;
    const uint8_t *block = strip + i * (head + 16);
    float d = low_half(load_16(block));
    affine to_halves(center, d, HAS_MIN ? fmaf(d, center, low_half(load_16(block + 2))) : 0);
    uint32_t words[4], top = FIVE_BITS ? load_32(block + head - 4) : 0;
    load_words(block + head, words);
#pragma unroll
    for (int w = 0; w < 8; w++)
        to_halves(nibbles(words[w % 4], w / 4) | (FIVE_BITS ? spread_bits(top >> 4 * w) << 4 : 0), out + 2 * w);
}

/* The scale and the min of values 32i to 32i + 31, from the first four words of a Q4_K or Q5_K block. */
DEVICE float2 k_scale_and_min(const uint32_t (&head)[4], int i)
{
    bool late = i / 2 >= 2;
    uint32_t scales = late ? nibbles(head[3], 0) | (head[1] >> 2 & 0x30 * EACH_BYTE) : head[1] & 63 * EACH_BYTE;
    uint32_t mins = late ? nibbles(head[3], 1) | (head[2] >> 2 & 0x30 * EACH_BYTE) : head[2] & 63 * EACH_BYTE;
    return {(float)permute(scales, 0, 0x4440 + i % 4), (float)permute(mins, 0, 0x4440 + i % 4)};
}

/* Q4_K and Q5_K, whose blocks are always aligned to 16 bytes. */
template <bool FIVE_BITS>
DEVICE void unpack_k_with_min(const uint8_t *strip, int i, halves32 &out)
{
    constexpr int center = FIVE_BITS ? 16 : 8;
    uint32_t head[4], words[8], top[8];
    load_aligned(strip, head);
    load_aligned(strip + (FIVE_BITS ? 48 : 16) + i / 2 * 32, words);
    if (FIVE_BITS)
        load_aligned(strip + 16, top);
    float2 small = k_scale_and_min(head, i);
    float scale = low_half(head[0]) * small.x;
    affine to_halves(center, scale, fmaf(scale, center, -high_half(head[0]) * small.y));
#pragma unroll
    for (int w = 0; w < 8; w++)
        to_halves(nibbles(words[w], i % 2) | (FIVE_BITS ? (top[w] >> i & EACH_BYTE) << 4 : 0), out + 2 * w);
}

template <int TYPE>
DEVICE void unpack(const uint8_t *strip, int i, const gpu_codebooks *books, halves32 &out);

#define UNPACK(type)                                                                                                   \
    template <>                                                                                                        \
    MEMBER void unpack<type>(const uint8_t *strip, int i, [[maybe_unused]] const gpu_codebooks *books, halves32 &out)

UNPACK(QUANT_F32)
{
    uint32_t words[32];
    load_aligned(strip + i * 128, words);
#pragma unroll
    for (int w = 0; w < 16; w++)
        out[w] = halves(as_float(words[w / 2 * 4 + w % 2]), as_float(words[w / 2 * 4 + w % 2 + 2]));
}

UNPACK(QUANT_F16)
{
    uint32_t words[16];
    load_aligned(strip + i * 64, words);
#pragma unroll
    for (int w = 0; w < 16; w++)
        out[w] = permute(words[w & ~1], words[w | 1], w % 2 ? 0x7632 : 0x5410);
}

UNPACK(QUANT_BF16)
{
    uint32_t words[16];
    load_aligned(strip + i * 64, words);
#pragma unroll
    for (int w = 0; w < 16; w += 2) {
        out[w] = halves(as_float(words[w] << 16), as_float(words[w + 1] << 16));
        out[w + 1] = halves(as_float(words[w] & 0xffff0000), as_float(words[w + 1] & 0xffff0000));
    }
}

/* Moved to an f16's fields, an E4M3 number is 256 times too small. Its NaN must be made anew. */
DEVICE uint32_t halves_from_e4m3(uint32_t high_bytes)
{
    uint32_t size = high_bytes >> 1 & 0x3f803f80, nan = (size + 0x00800080) & 0x40004000;
    return halves_fma((high_bytes & 0x80008000) | size | nan, 0x5c005c00, 0);
}

UNPACK(QUANT_F8_E4M3)
{
    uint32_t words[8];
    load_aligned(strip + i * 32, words);
#pragma unroll
    for (int w = 0; w < 16; w++)
        out[w] = halves_from_e4m3(w % 2 ? words[w / 2] : words[w / 2] << 8);
}

UNPACK(QUANT_Q4_0)
{
    unpack_simple<false, false>(strip, i, out);
}

UNPACK(QUANT_Q4_1)
{
    unpack_simple<true, false>(strip, i, out);
}

UNPACK(QUANT_Q5_0)
{
    unpack_simple<false, true>(strip, i, out);
}

UNPACK(QUANT_Q5_1)
{
    unpack_simple<true, true>(strip, i, out);
}

UNPACK(QUANT_Q8_0)
{
    uint32_t words[8];
    load_words(strip + i * 34 + 2, words);
    affine to_halves(128, low_half(load_16(strip + i * 34)));
#pragma unroll
    for (int w = 0; w < 8; w++)
        to_halves(words[w] ^ 128 * EACH_BYTE, out + 2 * w);
}

UNPACK(QUANT_Q2_K)
{
    uint32_t words[8], factors = load_32(strip + 80), scales = load_16(strip + 2 * i);
    load_words(strip + 16 + i / 4 * 32, words);
#pragma unroll
    for (int w = 0; w < 8; w++) {
        float scale = low_half(factors) * (float)(scales >> w / 4 * 8 & 15);
        float min = high_half(factors) * (float)(scales >> (w / 4 * 8 + 4) & 15);
        affine(2, scale, fmaf(scale, 2, -min))(words[w] >> i % 4 * 2 & 3 * EACH_BYTE, out + 2 * w);
    }
}

UNPACK(QUANT_Q3_K)
{
    uint32_t words[8], top[8];
    load_words(strip, top);
    load_words(strip + 32 + i / 4 * 32, words);
    uint32_t scales = (load_16(strip + 96 + i % 4 * 2) >> i / 4 * 4 & 0x0f0f) |
                      (load_16(strip + 104 + i % 2 * 2) >> i / 2 * 2 & 0x0303) << 4;
    float d = low_half(load_16(strip + 108));
#pragma unroll
    for (int w = 0; w < 8; w++) {
        affine to_halves(4, d * (float)((int)(scales >> w / 4 * 8 & 63) - 32));
        to_halves((words[w] >> i % 4 * 2 & 3 * EACH_BYTE) | (top[w] >> i & EACH_BYTE) << 2, out + 2 * w);
    }
}

UNPACK(QUANT_Q4_K)
{
    unpack_k_with_min<false>(strip, i, out);
}

UNPACK(QUANT_Q5_K)
{
    unpack_k_with_min<true>(strip, i, out);
}

/* Each source word is rotated once, so that its field lands in place; the mask drops what wrapped around. */
UNPACK(QUANT_Q6_K)
{
    uint32_t words[8], top[8], scales = load_16(strip + 192 + 2 * i);
    load_words(strip + i / 4 * 64 + i % 2 * 32, words);
    load_words(strip + 128 + i / 4 * 32, top);
    float d = low_half(load_16(strip + 208));
#pragma unroll
    for (int w = 0; w < 8; w++) {
        affine to_halves(32, d * (float)(int8_t)(scales >> w / 4 * 8));
        uint32_t high = funnel_right(top[w], top[w], i % 4 * 2 - 4) & 0x30 * EACH_BYTE;
        to_halves(nibbles(words[w], i / 2 % 2) | high, out + 2 * w);
    }
}

UNPACK(QUANT_IQ4_NL)
{
    unpack_looked_up<4>(strip + i * 18 + 2, TABLE_IQ4, low_half(load_16(strip + i * 18)), out);
}

UNPACK(QUANT_IQ4_XS)
{
    int scale = (int)((strip[4 + i / 2] >> i % 2 * 4 & 15) | (load_16(strip + 2) >> 2 * i & 3) << 4) - 32;
    unpack_looked_up<4>(strip + 8 + i * 16, TABLE_IQ4, low_half(load_16(strip)) * (float)scale, out);
}

UNPACK(QUANT_MXFP4)
{
    unpack_looked_up<4>(strip + i * 17 + 1, TABLE_FP4, 0.5f * as_float((uint32_t)strip[i * 17] << 23), out);
}

UNPACK(QUANT_NVFP4)
{
    const uint8_t *block = strip + i / 2 * 36;
#pragma unroll
    for (int run = 0; run < 2; run++) {
        uint32_t code = block[i % 2 * 2 + run];
        float scale = code == 0x7f ? 0 : 128 * low_half((code & 0x7f) << 7);
        unpack_looked_up<2>(block + 4 + i % 2 * 16 + run * 8, TABLE_FP4, scale, out + 8 * run);
    }
}

UNPACK(QUANT_IQ2_XXS)
{
    uint32_t words[2];
    load_words(strip + 2 + 8 * i, words);
    affine to_halves(128, low_half(load_16(strip)) * 0.125f * (float)(2 * (words[1] >> 28) + 1));
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint64_t entry = load_constant(books->iq2_xxs + (words[0] >> 8 * n & 255));
        unpack_signed_8(entry, even_signs(words[1] >> 7 * n), to_halves, out + 4 * n);
    }
}

UNPACK(QUANT_IQ2_XS)
{
    float d = low_half(load_16(strip)) * 0.125f;
    uint32_t scales = strip[66 + i];
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint32_t code = load_16(strip + 2 + 8 * i + 2 * n);
        affine to_halves(128, d * (float)(2 * (scales >> n / 2 * 4 & 15) + 1));
        unpack_signed_8(load_constant(books->iq2_xs + (code & 511)), even_signs(code >> 9), to_halves, out + 4 * n);
    }
}

UNPACK(QUANT_IQ2_S)
{
    float d = low_half(load_16(strip)) * 0.125f;
    uint32_t low = load_32(strip + 2 + 4 * i), signs = load_32(strip + 34 + 4 * i);
    uint32_t high = strip[66 + i], scales = strip[74 + i];
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint64_t entry = load_constant(books->iq2_s + ((low >> 8 * n & 255) | (high >> 2 * n & 3) << 8));
        affine to_halves(128, d * (float)(2 * (scales >> n / 2 * 4 & 15) + 1));
        unpack_signed_8(entry, signs >> 8 * n, to_halves, out + 4 * n);
    }
}

UNPACK(QUANT_IQ3_XXS)
{
    uint32_t words[2], tail = load_32(strip + 66 + 4 * i);
    load_words(strip + 2 + 8 * i, words);
    affine to_halves(128, low_half(load_16(strip)) * 0.25f * (float)(2 * (tail >> 28) + 1));
#pragma unroll
    for (int n = 0; n < 8; n++) {
        uint32_t entry = load_constant(books->iq3_xxs + (words[n / 4] >> n % 4 * 8 & 255));
        to_halves(signed_codes(entry, even_signs(tail >> n / 2 * 7) >> n % 2 * 4), out + 2 * n);
    }
}

UNPACK(QUANT_IQ3_S)
{
    uint32_t words[2], high = strip[66 + i], signs = load_32(strip + 74 + 4 * i);
    load_words(strip + 2 + 8 * i, words);
    affine to_halves(128, low_half(load_16(strip)) * (float)(2 * (strip[106 + i / 2] >> i % 2 * 4 & 15) + 1));
#pragma unroll
    for (int n = 0; n < 8; n++) {
        uint32_t entry = load_constant(books->iq3_s + ((words[n / 4] >> n % 4 * 8 & 255) | (high >> n & 1) << 8));
        to_halves(signed_codes(entry, signs >> 4 * n), out + 2 * n);
    }
}

UNPACK(QUANT_IQ1_S)
{
    uint32_t low = load_32(strip + 2 + 4 * i), high = load_16(strip + 34 + 2 * i);
    float scale = low_half(load_16(strip)) * (float)(2 * (high >> 12 & 7) + 1);
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint64_t entry = load_constant(books->iq1 + ((low >> 8 * n & 255) | (high >> 3 * n & 7) << 8));
        unpack_iq1_8(entry, scale, high >> 15, out + 4 * n);
    }
}

UNPACK(QUANT_IQ1_M)
{
    uint32_t low = load_32(strip + 4 * i), high = load_16(strip + 32 + 2 * i), packed_d = 0;
#pragma unroll
    for (int n = 0; n < 4; n++)
        packed_d |= load_16(strip + 48 + 2 * n) >> 12 << 4 * n;
    uint32_t scales = load_16(strip + 48 + i / 2 * 2) >> i % 2 * 6;
#pragma unroll
    for (int n = 0; n < 4; n++) {
        uint64_t entry = load_constant(books->iq1 + ((low >> 8 * n & 255) | (high >> 4 * n & 7) << 8));
        float scale = low_half(packed_d) * (float)(2 * (scales >> n / 2 * 3 & 7) + 1);
        unpack_iq1_8(entry, scale, high >> (4 * n + 3) & 1, out + 4 * n);
    }
}

UNPACK(QUANT_Q1_0)
{
    const uint8_t *block = strip + i / 4 * 18;
    uint32_t bits = load_32(block + 2 + i % 4 * 4);
    affine to_halves(1, low_half(load_16(block)));
#pragma unroll
    for (int w = 0; w < 8; w++)
        to_halves(2 * spread_bits(bits >> 4 * w), out + 2 * w);
}

UNPACK(QUANT_Q2_0)
{
    const uint8_t *block = strip + i / 2 * 18;
    uint32_t words[2];
    load_words(block + 2 + i % 2 * 8, words);
    affine to_halves(1, low_half(load_16(block)));
#pragma unroll
    for (int w = 0; w < 8; w++) {
        uint32_t fields = words[w / 4] >> w % 4 * 8 & 255;
        fields |= fields << 12;
        to_halves((fields | fields << 6) & 3 * EACH_BYTE, out + 2 * w);
    }
}

/* Each of two bytes in 0x00ff00ff gives its leading base-3 digit after a multiplication by `power`, in 0x03000300. */
DEVICE uint32_t ternary_digits(uint32_t two_bytes, uint32_t power)
{
    return ((two_bytes & 0x00ff00ff) * power & 0x00ff00ff) * 3 & 0x03000300;
}

UNPACK(QUANT_TQ1_0)
{
    affine to_halves(1, low_half(load_16(strip + 52)));
#pragma unroll
    for (int w = 0; w < 8; w++) {
        int at = 8 * i + w; /* in words of four values */
        int word = at < 40 ? at % 8 : at < 60 ? 8 + at % 4 : 12;
        int digit = at < 40 ? at / 8 : at < 60 ? (at - 40) / 4 : at - 60;
        uint32_t bytes = load_32(strip + 4 * word), power = permute(0x1b090301, 81, 0x5550 + digit);
        to_halves(ternary_digits(bytes, power) >> 8 | ternary_digits(bytes >> 8, power), out + 2 * w);
    }
}

UNPACK(QUANT_TQ2_0)
{
    uint32_t words[8];
    load_words(strip + i / 4 * 32, words);
    affine to_halves(1, low_half(load_16(strip + 64)));
#pragma unroll
    for (int w = 0; w < 8; w++)
        to_halves(words[w] >> i % 4 * 2 & 3 * EACH_BYTE, out + 2 * w);
}

template <int TYPE>
struct type_tag {
    static constexpr int type = TYPE;
};

template <uint64_t TYPES, int TYPE, int... OTHERS, typename Body>
DEVICE void with_one_of(int type, Body body)
{
    if constexpr ((TYPES & TYPE_BIT(TYPE)) != 0) {
        if (TYPES == TYPE_BIT(TYPE) || type == TYPE)
            return body(type_tag<TYPE>());
    }
    if constexpr (sizeof...(OTHERS) > 0 && (TYPES & ~TYPE_BIT(TYPE)) != 0)
        with_one_of<TYPES & ~TYPE_BIT(TYPE), OTHERS...>(type, body);
}

/* Calls `body(type_tag<type>())` for a type that is in TYPES. One kernel thus serves several, mixed within a launch. */
template <uint64_t TYPES = ALL_TYPES, typename Body>
DEVICE void with_type(int type, Body body)
{
    with_one_of<TYPES, QUANT_Q4_K, QUANT_Q5_K, QUANT_Q6_K, QUANT_Q8_0, QUANT_Q5_0, QUANT_F32, QUANT_F16, QUANT_BF16,
                QUANT_F8_E4M3, QUANT_Q4_0, QUANT_Q4_1, QUANT_Q5_1, QUANT_Q2_K, QUANT_Q3_K, QUANT_IQ4_NL, QUANT_IQ4_XS,
                QUANT_MXFP4, QUANT_NVFP4, QUANT_IQ2_XXS, QUANT_IQ2_XS, QUANT_IQ2_S, QUANT_IQ3_XXS, QUANT_IQ3_S,
                QUANT_IQ1_S, QUANT_IQ1_M, QUANT_Q1_0, QUANT_Q2_0, QUANT_TQ1_0, QUANT_TQ2_0>(type, body);
}
