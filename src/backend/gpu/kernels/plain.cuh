/* The intrinsics that are plain C++ on a Radeon and on the emulator. Include it after `widen` and `narrow`, which take
 * a word to a vector of two numbers and back. */
#pragma once

template <typename A, typename B>
DEVICE auto min(A a, B b)
{
    return a < b ? +a : +b;
}

template <typename A, typename B>
DEVICE auto max(A a, B b)
{
    return a > b ? +a : +b;
}

DEVICE float as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

DEVICE uint32_t as_bits(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

DEVICE uint32_t blend(uint32_t mask, uint32_t a, uint32_t b)
{
    return (a & mask) | (b & ~mask);
}

DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flip)
{
    return (word & mask) ^ flip;
}

DEVICE int count_bits(uint32_t word)
{
    return __builtin_popcount(word);
}

DEVICE uint32_t activation_halves(float low, float high)
{
    auto saturate = [](float x) { return __builtin_fabsf(x) > 65504 ? __builtin_copysignf(65504, x) : x; };
    return halves(saturate(low), saturate(high));
}

DEVICE float low_half(uint32_t pair)
{
    return widen(pair)[0];
}

DEVICE float high_half(uint32_t pair)
{
    return widen(pair)[1];
}

DEVICE uint32_t halves_add(uint32_t a, uint32_t b)
{
    return narrow(widen(a) + widen(b));
}

DEVICE uint32_t halves_subtract(uint32_t a, uint32_t b)
{
    return narrow(widen(a) - widen(b));
}

DEVICE uint32_t halves_multiply(uint32_t a, uint32_t b)
{
    return narrow(widen(a) * widen(b));
}
