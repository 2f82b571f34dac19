/* The emulator's twin of src/backend/gpu/cuda/intrinsics.cuh, which says what each function does. */
#pragma once

#include "gpu/emulator.h"

#include <immintrin.h>
#include <math.h>
#include <sched.h>
#include <string.h>

#define DEVICE static inline
#define OUT_OF_LINE static inline
#define MEMBER inline

#define KERNEL(name, args_type, threads, blocks, ...)                                                                  \
    static void name##_entry(const void *args)                                                                         \
    {                                                                                                                  \
        __VA_ARGS__(*(const args_type *)args);                                                                         \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name = {(const void *)name##_entry, #name};

/* Two instances stand for all, which keeps the build short: the first set's, and that for every type. */
#define KERNEL_OF_TYPES(types, name)                                                                                   \
    {                                                                                                                  \
        (const void *)name##_entry<((types) == TYPE_BIT(QUANT_Q4_K) ? (types) : ALL_TYPES)>, #name                     \
    }
#define KERNELS_BY_TYPES(name, args_type, threads, blocks, body, ...)                                                  \
    template <uint64_t TYPES>                                                                                          \
    static void name##_entry(const void *args)                                                                         \
    {                                                                                                                  \
        body<TYPES, __VA_ARGS__>(*(const args_type *)args);                                                            \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name[] = {EACH_TYPE_SET(KERNEL_OF_TYPES, name)};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(8) float2 {
    float x, y;
};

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

/* What each lane of the warp gave. */
template <typename T>
struct from_lanes {
    const uint8_t *slots;

    explicit from_lanes(const T &mine) : slots(emulator_exchange(&mine, sizeof mine))
    {
    }

    const T &operator[](unsigned lane) const
    {
        return *(const T *)(slots + lane % 32 * EMULATOR_SLOT_BYTES);
    }
};

DEVICE uint8_t *shared_memory()
{
    return emulator_shared_memory();
}

DEVICE void sync_block()
{
    emulator_sync_block();
}

DEVICE void sync_warp()
{
    from_lanes<int>(0);
}

DEVICE uint32_t shuffle_from(uint32_t value, int lane)
{
    return from_lanes<uint32_t>(value)[lane];
}

DEVICE uint32_t shuffle_xor(uint32_t value, int mask)
{
    return shuffle_from(value, (int)threadIdx.x ^ mask);
}

DEVICE uint32_t warp_max(uint32_t value)
{
    from_lanes<uint32_t> all(value);
    for (int lane = 0; lane < 32; lane++)
        value = max(value, all[lane]);
    return value;
}

DEVICE int atomic_add(int *address, int value)
{
    return (*address += value) - value;
}

DEVICE void wait_for_previous_kernel()
{
}

DEVICE void let_next_kernel_start()
{
}

DEVICE uint64_t clock_ns()
{
    return __rdtsc();
}

DEVICE void release_to_host(volatile uint32_t *signal, uint32_t value)
{
    __atomic_store_n(signal, value, __ATOMIC_RELEASE);
}

DEVICE uint32_t acquire_from_host(const volatile uint32_t *signal)
{
    return __atomic_load_n(signal, __ATOMIC_ACQUIRE);
}

DEVICE float4 load_from_host(const float4 *address)
{
    return *address;
}

DEVICE void rest_a_moment()
{
    sched_yield();
}

DEVICE void copy_async(void *to, const void *from, bool real = true)
{
    emulator_copy_async(to, real ? from : NULL);
}

DEVICE void copies_commit()
{
    emulator_copies_commit();
}

template <int PENDING>
DEVICE void copies_wait()
{
    emulator_copies_wait(PENDING);
}

DEVICE void prefetch(const void *)
{
}

template <typename T>
DEVICE T load_constant(const T *address)
{
    return *address;
}

DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t result = 0;
    for (int n = 0; n < 4; n++, selector >>= 4) {
        uint32_t byte = ((uint64_t)b << 32 | a) >> (selector & 7) * 8 & 255;
        result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * n;
    }
    return result;
}

DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits)
{
    return (uint32_t)(((uint64_t)high << 32 | low) >> bits % 32);
}

DEVICE uint32_t blend(uint32_t mask, uint32_t a, uint32_t b)
{
    return (a & mask) | (b & ~mask);
}

DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flip)
{
    return (word & mask) ^ flip;
}

DEVICE uint32_t add_bytes(uint32_t word, uint32_t sum)
{
    return sum + (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24);
}

DEVICE int count_bits(uint32_t word)
{
    return __builtin_popcount(word);
}

DEVICE __m128 widen(uint32_t pair)
{
    return _mm_cvtph_ps(_mm_cvtsi32_si128((int)pair));
}

DEVICE uint32_t narrow(__m128 values)
{
    return (uint32_t)_mm_cvtsi128_si32(_mm_cvtps_ph(values, 0));
}

DEVICE uint32_t halves(float low, float high)
{
    return narrow(_mm_setr_ps(low, high, 0, 0));
}

DEVICE uint32_t activation_halves(float low, float high)
{
    auto saturate = [](float x) { return fabsf(x) > 65504 ? copysignf(65504, x) : x; };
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

DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return narrow(widen(a) * widen(b) + widen(c));
}

template <typename T>
DEVICE void settle(T &)
{
}

DEVICE float as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

DEVICE uint32_t as_bits(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

DEVICE float fast_exp2(float x)
{
    return exp2f(x);
}

DEVICE float fast_reciprocal(float x)
{
    return 1 / x;
}

DEVICE float fast_rsqrt(float x)
{
    return 1 / sqrtf(x);
}

DEVICE void fast_sincos(float angle, float *sine, float *cosine)
{
    *sine = sinf(angle), *cosine = cosf(angle);
}

static __attribute__((noinline, unused)) void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                                  uint32_t b0, uint32_t b1)
{
    struct fragments {
        __m128 lines[2], column;
    };
    auto four = [](uint32_t first, uint32_t second) { return _mm_movelh_ps(widen(first), widen(second)); };
    from_lanes<fragments> all({{four(a0, a2), four(a1, a3)}, four(b0, b1)});
    unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (unsigned n = 0; n < 4; n++) {
        __m128 sum = {};
        for (unsigned k = 0; k < 4; k++)
            sum += all[4 * g + k].lines[n / 2] * all[4 * (2 * t + n % 2) + k].column;
        c[n] += sum[0] + sum[1] + sum[2] + sum[3];
    }
}

static __attribute__((noinline, unused)) void mma_bytes(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                                        uint32_t b0, uint32_t b1)
{
    struct fragments {
        __m128i lines[2], column;
    };
    auto eight = [](uint32_t first, uint32_t second) { return _mm_setr_epi32((int)first, (int)second, 0, 0); };
    from_lanes<fragments> all(
        {{_mm_cvtepu8_epi16(eight(a0, a2)), _mm_cvtepu8_epi16(eight(a1, a3))}, _mm_cvtepi8_epi16(eight(b0, b1))});
    unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    for (unsigned n = 0; n < 4; n++) {
        __v4si sum = {};
        for (unsigned k = 0; k < 4; k++)
            sum += (__v4si)_mm_madd_epi16(all[4 * g + k].lines[n / 2], all[4 * (2 * t + n % 2) + k].column);
        c[n] += sum[0] + sum[1] + sum[2] + sum[3];
    }
}

template <bool TRANSPOSED>
DEVICE void load_matrices(uint32_t (&m)[4], const void *line)
{
    struct eight {
        uint16_t values[8];
    };
    from_lanes<eight> lines(__builtin_bit_cast(eight, *(const uint4 *)line));
    unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    auto at = [&](unsigned n, unsigned k) {
        return TRANSPOSED ? lines[8 * n + k].values[g] : lines[8 * n + g].values[k];
    };
    for (unsigned n = 0; n < 4; n++)
        m[n] = at(n, 2 * t) | (uint32_t)at(n, 2 * t + 1) << 16;
}
