/* Floats to blocks. Q4_0 and Q8_0 follow the fixed rules of blocks.h; the other types pack what fit.c finds. */
#include "quant/blocks.h"
#include "quant/codec.h"
#include "quant/fit.h"
#include "quant/quant.h"

#include <assert.h>
#include <math.h>

static inline void put_block(void **blocks, const void *block, size_t block_bytes)
{
    memcpy(*blocks, block, block_bytes);
    *blocks = (char *)*blocks + block_bytes;
}

/* ---- The packings of blocks.h. All but nibbles add to bytes that start as zero ---- */

static inline void pack_nibbles(const uint8_t *q, int run_bytes, int count, uint8_t *restrict packed)
{
    for (int first = 0; first < count; first += 2 * run_bytes)
        for (int j = 0; j < run_bytes; j++)
            packed[first / 2 + j] = (uint8_t)((q[first + j] & 15) | q[first + run_bytes + j] << 4);
}

static void pack_pairs(const uint8_t *q, int shift, uint8_t *restrict packed)
{
    for (int part = 0; part < 8; part++)
        for (int j = 0; j < 32; j++)
            packed[part / 4 * 32 + j] |= (uint8_t)((q[32 * part + j] >> shift & 3) << part % 4 * 2);
}

static void pack_planes(const uint8_t *q, int shift, uint8_t *restrict packed)
{
    for (int part = 0; part < 8; part++)
        for (int j = 0; j < 32; j++)
            packed[j] |= (uint8_t)((q[32 * part + j] >> shift & 1) << part);
}

static void pack_q5(const uint8_t *q, uint8_t *qs, uint8_t *qh)
{
    pack_nibbles(q, 16, 32, qs);
    for (int i = 0; i < 32; i++)
        qh[i / 8] |= (uint8_t)(q[i] >> 4 << i % 8);
}

static void pack_q3_k_scales(const block_fit *fit, uint8_t *packed)
{
    for (int group = 0; group < 16; group++) {
        int scale = fit->scales[group] + 32;
        packed[group % 8] |= (uint8_t)((scale & 15) << group / 8 * 4);
        packed[8 + group % 4] |= (uint8_t)(scale >> 4 << group / 4 * 2);
    }
}

static void pack_q4_k_scales(const block_fit *fit, uint8_t *packed)
{
    for (int group = 0; group < 4; group++) {
        packed[group] = (uint8_t)(fit->scales[group] | fit->scales[group + 4] >> 4 << 6);
        packed[group + 4] = (uint8_t)(fit->mins[group] | fit->mins[group + 4] >> 4 << 6);
        packed[group + 8] = (uint8_t)((fit->scales[group + 4] & 15) | fit->mins[group + 4] << 4);
    }
}

/* ---- Fixed rules ---- */

void encode_f32(const float *values, void *blocks, size_t count)
{
    memcpy(blocks, values, count * sizeof *values);
}

void encode_f16(const float *values, void *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put_block(&blocks, &(uint16_t){f16_from_float(values[i])}, sizeof(uint16_t));
}

void encode_bf16(const float *values, void *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        put_block(&blocks, &(uint16_t){bf16_from_float(values[i])}, sizeof(uint16_t));
}

/* Compared as integers, so that the loop is vectorized, and a NaN wins and reaches the block's scale. */
static inline float largest_size(const float *values)
{
    int32_t largest = 0;
    for (int i = 0; i < 32; i++) {
        int32_t size = (int32_t)(float_to_bits(values[i]) & 0x7fffffff);
        largest = MAX(largest, size);
    }
    return float_from_bits((uint32_t)largest);
}

/* value * (1 / scale) for a block, or zeros where that would not be finite. */
static inline void divide_block(const float *values, float scale, float *restrict scaled)
{
    float inverse = 1 / scale;
    if (!isfinite(inverse) || !isfinite(scale)) {
        memset(scaled, 0, 32 * sizeof *scaled);
        return;
    }
    for (int i = 0; i < 32; i++)
        scaled[i] = values[i] * inverse;
}

void encode_q4_0(const float *values, void *blocks, size_t count)
{
    for (size_t first = 0; first < count; first += 32) {
        const float *peak = values + first;
        float largest = largest_size(peak), scaled[32];
        while (fabsf(*peak) < largest)
            peak++;
        float scale = copysignf(largest, *peak) / -8;
        divide_block(values + first, scale, scaled);
        uint8_t q[32];
        for (int i = 0; i < 32; i++)
            q[i] = (uint8_t)MIN(15, (int)(scaled[i] + 8.5f));
        block_q4_0 b = {.d = f16_from_float(scale)};
        pack_nibbles(q, 16, 32, b.qs);
        put_block(&blocks, &b, sizeof b);
    }
}

void encode_q8_0(const float *values, void *blocks, size_t count)
{
    for (size_t first = 0; first < count; first += 32) {
        float scale = largest_size(values + first) / 127, scaled[32];
        divide_block(values + first, scale, scaled);
        block_q8_0 b = {.d = f16_from_float(scale)};
        for (int i = 0; i < 32; i++) /* roundf, without the call: the float just below one half rounds ties outwards */
            b.qs[i] = (int8_t)(scaled[i] + copysignf(0x1.fffffep-2f, scaled[i]));
        put_block(&blocks, &b, sizeof b);
    }
}

/* ---- Searched ---- */

static void put_q4_1(const block_fit *fit, void **blocks)
{
    block_q4_1 b = {.d = fit->d, .m = fit->m};
    pack_nibbles(fit->q, 16, 32, b.qs);
    put_block(blocks, &b, sizeof b);
}

static void put_q5_0(const block_fit *fit, void **blocks)
{
    block_q5_0 b = {.d = fit->d};
    pack_q5(fit->q, b.qs, b.qh);
    put_block(blocks, &b, sizeof b);
}

static void put_q5_1(const block_fit *fit, void **blocks)
{
    block_q5_1 b = {.d = fit->d, .m = fit->m};
    pack_q5(fit->q, b.qs, b.qh);
    put_block(blocks, &b, sizeof b);
}

static void put_q2_k(const block_fit *fit, void **blocks)
{
    block_q2_k b = {.d = fit->d, .m = fit->m};
    for (int group = 0; group < 16; group++)
        b.scales[group] = (uint8_t)(fit->scales[group] | fit->mins[group] << 4);
    pack_pairs(fit->q, 0, b.qs);
    put_block(blocks, &b, sizeof b);
}

static void put_q3_k(const block_fit *fit, void **blocks)
{
    block_q3_k b = {.d = fit->d};
    pack_q3_k_scales(fit, b.scales);
    pack_pairs(fit->q, 0, b.qs);
    pack_planes(fit->q, 2, b.qh);
    put_block(blocks, &b, sizeof b);
}

static void put_q4_k(const block_fit *fit, void **blocks)
{
    block_q4_k b = {.d = fit->d, .m = fit->m};
    pack_q4_k_scales(fit, b.scales);
    pack_nibbles(fit->q, 32, 256, b.qs);
    put_block(blocks, &b, sizeof b);
}

static void put_q5_k(const block_fit *fit, void **blocks)
{
    block_q5_k b = {.d = fit->d, .m = fit->m};
    pack_q4_k_scales(fit, b.scales);
    pack_nibbles(fit->q, 32, 256, b.qs);
    pack_planes(fit->q, 4, b.qh);
    put_block(blocks, &b, sizeof b);
}

static void put_q6_k(const block_fit *fit, void **blocks)
{
    block_q6_k b = {.d = fit->d};
    for (int group = 0; group < 16; group++)
        b.scales[group] = (int8_t)fit->scales[group];
    pack_nibbles(fit->q, 64, 256, b.qs);
    pack_pairs(fit->q, 4, b.qh);
    put_block(blocks, &b, sizeof b);
}

static const struct {
    void (*put)(const block_fit *fit, void **blocks);
    fit_grid grid;
} searched[QUANT_TYPE_LIMIT] = {
    [QUANT_Q4_1] = {put_q4_1, {.group_values = 32, .levels = 16}},
    [QUANT_Q5_0] = {put_q5_0, {.group_values = 32, .levels = 32, .centered = true}},
    [QUANT_Q5_1] = {put_q5_1, {.group_values = 32, .levels = 32}},
    [QUANT_Q2_K] = {put_q2_k, {.group_values = 16, .levels = 4, .scale_levels = 16}},
    [QUANT_Q3_K] = {put_q3_k, {.group_values = 16, .levels = 8, .scale_levels = 64, .centered = true}},
    [QUANT_Q4_K] = {put_q4_k, {.group_values = 32, .levels = 16, .scale_levels = 64}},
    [QUANT_Q5_K] = {put_q5_k, {.group_values = 32, .levels = 32, .scale_levels = 64}},
    [QUANT_Q6_K] = {put_q6_k, {.group_values = 16, .levels = 64, .scale_levels = 256, .centered = true}},
};

bool quant_is_searched(quant_type type)
{
    return searched[type].put != NULL;
}

void quant_encode_weighted(quant_type type, const float *values, const float *importance, void *blocks, size_t count)
{
    assert(quant_is_searched(type));
    for (size_t first = 0; first < count; first += (size_t)quant_describe(type)->block_values) {
        block_fit fit;
        fit_block(&searched[type].grid, values + first, importance ? importance + first : NULL, &fit);
        searched[type].put(&fit, &blocks);
    }
}

void encode_q4_1(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q4_1, values, NULL, blocks, count);
}

void encode_q5_0(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q5_0, values, NULL, blocks, count);
}

void encode_q5_1(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q5_1, values, NULL, blocks, count);
}

void encode_q2_k(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q2_K, values, NULL, blocks, count);
}

void encode_q3_k(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q3_K, values, NULL, blocks, count);
}

void encode_q4_k(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q4_K, values, NULL, blocks, count);
}

void encode_q5_k(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q5_K, values, NULL, blocks, count);
}

void encode_q6_k(const float *values, void *blocks, size_t count)
{
    quant_encode_weighted(QUANT_Q6_K, values, NULL, blocks, count);
}
