/* Seeded blocks for tests: random bytes everywhere, then scales that give the deviation that was asked for. */
#include "base/random.h"
#include "quant/blocks.h"
#include "quant/quant.h"

#include <math.h>

/* Where a type keeps its f16 `d`, and the root mean square of random blocks in which it is 1. For a type with an
 * `m`, which follows `d`, `m_ratio` is the m / d that centers the values on zero. */
static const struct {
    size_t d_offset;
    float size, m_ratio;
} shapes[QUANT_TYPE_LIMIT] = {
    [QUANT_Q4_0] = {0, 4.64f},
    [QUANT_Q4_1] = {0, 4.74f, -7.5f},
    [QUANT_Q5_0] = {0, 9.25f},
    [QUANT_Q5_1] = {0, 9.50f, -15.5f},
    [QUANT_Q8_0] = {0, 73.9f},
    [QUANT_Q2_K] = {offsetof(block_q2_k, d), 14.0f, 1.5f},
    [QUANT_Q3_K] = {offsetof(block_q3_k, d), 43.3f},
    [QUANT_Q4_K] = {0, 261, 7.5f},
    [QUANT_Q5_K] = {0, 534, 15.5f},
    [QUANT_Q6_K] = {offsetof(block_q6_k, d), 1366},
    [QUANT_IQ1_S] = {0, 7.3f},
    [QUANT_IQ1_M] = {0, 7.3f},
    [QUANT_IQ2_XXS] = {0, 55},
    [QUANT_IQ2_XS] = {0, 58},
    [QUANT_IQ2_S] = {0, 57},
    [QUANT_IQ3_XXS] = {0, 150},
    [QUANT_IQ3_S] = {0, 145},
    [QUANT_IQ4_NL] = {0, 67.6f},
    [QUANT_IQ4_XS] = {0, 1249},
    [QUANT_Q1_0] = {0, 1},
    [QUANT_Q2_0] = {0, 1.22f},
    [QUANT_TQ1_0] = {offsetof(block_tq1_0, d), 0.82f},
    [QUANT_TQ2_0] = {offsetof(block_tq2_0, d), 1.22f},
    [QUANT_MXFP4] = {0, 5.85f},
    [QUANT_NVFP4] = {0, 5.85f},
};

/* Uniform between 1 - reach and 1 + reach. */
static float near_one(float reach, uint64_t *seed)
{
    return 1 + reach * (float)(2 * random_unit(seed) - 1);
}

/* Nearly normal, with a deviation of 1: the sum of four uniform numbers. */
static float bell(uint64_t *seed)
{
    uint64_t bits = random_bits(seed), sum = 0;
    for (int part = 0; part < 4; part++)
        sum += bits >> 16 * part & 0xffff;
    return ((float)sum - 131070) / 37837;
}

/* Nearest, and never NaN. */
static uint8_t e4m3_from_float(float value)
{
    float size = MIN(fabsf(value), 448);
    uint32_t code =
        size < 0x1p-6f ? (uint32_t)(size * 512 + 0.5f) : (float_to_bits(size) - (120u << 23) + (1u << 19)) >> 20;
    return (uint8_t)(code | (value < 0 ? 0x80 : 0));
}

static void put_f16(uint8_t *place, float value)
{
    memcpy(place, &(uint16_t){f16_from_float(value)}, sizeof(uint16_t));
}

static void set_scales(quant_type type, uint8_t *block, float scale, uint64_t *seed)
{
    float d = scale * near_one(0.4f, seed);
    if (type == QUANT_MXFP4) {
        block[0] = (uint8_t)((float_to_bits(d * 1.4142f) >> 23) + 1);
    } else if (type == QUANT_NVFP4) { /* below its smallest scale, only some groups get one */
        for (int group = 0; group < 4; group++) {
            float wanted = 2 * scale * near_one(0.4f, seed), steps = wanted * 512;
            block[group] = steps < 1 ? random_unit(seed) < steps * steps : e4m3_from_float(wanted);
        }
    } else if (type == QUANT_IQ1_M) {
        for (int word = 0; word < 4; word++) {
            uint8_t *top = block + offsetof(block_iq1_m, scales) + 2 * word + 1;
            *top = (uint8_t)((*top & 15) | f16_from_float(d) >> 4 * word << 4);
        }
    } else {
        d = random_bits(seed) & 1 ? -d : d;
        put_f16(block + shapes[type].d_offset, d);
        if (shapes[type].m_ratio != 0)
            put_f16(block + shapes[type].d_offset + 2, d * shapes[type].m_ratio * near_one(0.25f, seed));
    }
}

static void fill_block(quant_type type, uint8_t *block, size_t block_bytes, float deviation, uint64_t *seed)
{
    for (size_t done = 0; done < block_bytes; done += 8)
        memcpy(block + done, &(uint64_t){random_bits(seed)}, MIN(block_bytes - done, 8));
    set_scales(type, block, deviation / shapes[type].size, seed);
    if (type == QUANT_Q8_0) /* no encoder writes -128, and kernels that move signs between operands rely on that */
        for (size_t i = offsetof(block_q8_0, qs); i < block_bytes; i++)
            block[i] = block[i] == 0x80 ? 0 : block[i];
}

void quant_random(quant_type type, void *blocks, size_t count, float deviation, uint64_t *seed)
{
    const quant_info *info = quant_describe(type);
    uint8_t *block = blocks;
    for (size_t i = 0; i < count; i += (size_t)info->block_values, block += info->block_bytes) {
        if (type == QUANT_F8_E4M3)
            *block = e4m3_from_float(deviation * bell(seed));
        else if (info->block_values == 1)
            info->encode(&(float){deviation * bell(seed)}, block, 1);
        else
            fill_block(type, block, (size_t)info->block_bytes, deviation, seed);
    }
}
