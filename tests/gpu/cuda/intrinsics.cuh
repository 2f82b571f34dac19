/* The emulator's twin of src/backend/gpu/cuda/intrinsics.cuh. */
#pragma once

#include "gpu/host.cuh"

#include "backend/gpu/kernels/plain.cuh"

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

DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t result = 0;
    for (int n = 0; n < 4; n++, selector >>= 4) {
        uint32_t byte = ((uint64_t)b << 32 | a) >> (selector & 7) * 8 & 255;
        result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * n;
    }
    return result;
}

DEVICE float fast_tanh(float x)
{
    return tanhf(x);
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
