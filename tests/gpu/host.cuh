/* The intrinsics that the emulator has for every vendor. src/backend/gpu/cuda/intrinsics.cuh says what each does. */
#pragma once

#include "backend/gpu/kernels/vectors.cuh"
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

DEVICE void sync_block(int line = __builtin_LINE())
{
    emulator_sync_block(line);
}

DEVICE void sync_warp()
{
    from_lanes<int>(0);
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

DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits)
{
    return (uint32_t)(((uint64_t)high << 32 | low) >> bits % 32);
}

DEVICE uint32_t add_bytes(uint32_t word, uint32_t sum)
{
    return sum + (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24);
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

DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return narrow(widen(a) * widen(b) + widen(c));
}

template <typename T>
DEVICE void settle(T &)
{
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
