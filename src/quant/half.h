/* Floats of 16 and 8 bits, in portable C that is also C++. Narrowing rounds to nearest, ties to even. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define QUANT_INLINE static inline __host__ __device__
#elif defined(__HIP__)
#define QUANT_INLINE static inline __attribute__((host, device))
#else
#define QUANT_INLINE static inline
#endif

QUANT_INLINE float float_from_bits(uint32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

QUANT_INLINE uint32_t float_to_bits(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

QUANT_INLINE float f16_to_float(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = half & 0x7fffu;
    if (size < 0x400)
        return float_from_bits(sign | float_to_bits((float)size * (1.0f / (1 << 24))));
    return float_from_bits(sign | ((size << 13) + (size < 0x7c00 ? 112u << 23 : 224u << 23)));
}

/* Sizes of 65520 and more become infinite. */
QUANT_INLINE uint16_t f16_from_float(float number)
{
    uint32_t sign = float_to_bits(number) >> 16 & 0x8000, size = float_to_bits(number) & 0x7fffffff;
    if (size >= 143u << 23)
        return (uint16_t)(sign | (size > 255u << 23 ? 0x7e00 : 0x7c00));
    if (size < 113u << 23) /* subnormal: beside one half, a float's last place is a half's last place */
        return (uint16_t)(sign | (float_to_bits(float_from_bits(size) + 0.5f) - (126u << 23)));
    return (uint16_t)(sign | (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13);
}

QUANT_INLINE float bf16_to_float(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

QUANT_INLINE uint16_t bf16_from_float(float number)
{
    uint32_t bits = float_to_bits(number);
    if ((bits & 0x7fffffff) > 255u << 23) /* rounding could turn a NaN into infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* OCP FP8 E4M3: a sign, four bits of exponent with bias 7, three of fraction. 0x7f and 0xff are NaN. */
QUANT_INLINE float e4m3_to_float(uint8_t byte)
{
    uint32_t sign = (uint32_t)(byte & 0x80) << 24, size = byte & 0x7fu;
    if (size < 8)
        return float_from_bits(sign | float_to_bits((float)size * (1.0f / 512)));
    return float_from_bits(size == 0x7f ? 0x7fc00000 : sign | ((size << 20) + (120u << 23)));
}
