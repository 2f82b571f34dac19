/* Float arithmetic that products and attention share. */
#pragma once

#include "backend/cpu/kernels/simd.h"
#include "quant/blocks.h"

enum { GRAIN_VECTORS = GRAIN / LANES };

INLINE size_t grain_bytes(quant_type type)
{
    switch (type) {
    case QUANT_F32:
        return 4 * GRAIN;
    case QUANT_F8_E4M3:
        return GRAIN;
    case QUANT_Q8_0:
        return sizeof(block_q8_0);
    case QUANT_Q4_0:
        return sizeof(block_q4_0);
    default:
        return 2 * GRAIN;
    }
}

/* With its bits moved up, an E4M3 number is an f16 that is 256 times too small. Only its NaN differs. */
INLINE vfloat from_e4m3(vbits bytes)
{
    vfloat x = from_halves(bytes << 7 & 0xbf80) * 256;
    return (vfloat)((vint)x | ((bytes & 127) == 127));
}

/* Vector `v` of the GRAIN values at `at`, for a float type or a cache type. */
INLINE vfloat load_grain(quant_type type, const uint8_t *at, int v)
{
    int i = v * LANES;
    const block_q8_0 *q8 = (const void *)at;
    const block_q4_0 *q4 = (const void *)at;
    switch (type) {
    case QUANT_F32:
        return (vfloat)load_bits(at + 4 * i);
    case QUANT_F16:
        return load_halves(at + 2 * i);
    case QUANT_BF16:
        return (vfloat)(widen_words(at + 2 * i) << 16);
    case QUANT_F8_E4M3:
        return from_e4m3(widen_bytes(at + i));
    case QUANT_Q8_0:
        return to_floats(widen_bytes(q8->qs + i)) * splat_half(q8->d);
    default:
        return to_floats((widen_bytes(q4->qs + i % 16) >> i / 16 * 4 & 15) - 8) * splat_half(q4->d);
    }
}
