/* Properties of the weight types. Their values are held to the `gguf` package in tests/oracle/test_weight_types.py. */
#include "base/random.h"
#include "quant/blocks.h"
#include "quant/quant.h"
#include "support/unit.h"

#include <float.h>
#include <math.h>

enum { COUNT = 32768 };
static float values[COUNT], decoded[COUNT];
static uint8_t blocks[4 * COUNT + 1];

static double root_mean_square(const float *a, const float *minus)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += pow((double)a[i] - (minus ? minus[i] : 0), 2);
    return sqrt(sum / COUNT);
}

/* Through an odd address. */
static void round_trip(const quant_info *info, size_t count)
{
    info->encode(values, blocks + 1, count);
    info->decode(blocks + 1, decoded, count);
}

static void halves_round_to_nearest_even(void **state)
{
    (void)state;
    for (uint16_t half = 0; half < 0x7c00; half++) {
        float value = ldexpf((float)((half & 1023) + (half >> 10 ? 1024 : 0)), MAX(half >> 10, 1) - 25);
        float middle = value + ldexpf(1, MAX(half >> 10, 1) - 26);
        assert_true(f16_to_float(half) == value && f16_to_float(half | 0x8000) == -value);
        assert_int_equal(f16_from_float(-value), half | 0x8000);
        assert_int_equal(f16_from_float(nextafterf(middle, 0)), half);
        assert_int_equal(f16_from_float(middle), half + half % 2);
        assert_int_equal(f16_from_float(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(isinf(f16_to_float(f16_from_float(1e9f))) && isnan(f16_to_float(f16_from_float(NAN))));
    assert_int_equal(bf16_from_float(1 + 0x1p-8f), 0x3f80);
    assert_int_equal(bf16_from_float(1 + 0x3p-8f), 0x3f82);
    assert_true(isnan(bf16_to_float(bf16_from_float(float_from_bits(0x7f800001)))));
    assert_true(e4m3_to_float(0x7e) == 448 && e4m3_to_float(0x81) == -0x1p-9f && isnan(e4m3_to_float(0xff)));
}

static void types_are_found_by_name(void **state)
{
    (void)state;
    quant_type type;
    assert_true(quant_find("iq2_Xs", &type) && type == QUANT_IQ2_XS);
    assert_false(quant_find("Q4", &type) || quant_find("Q4_K_M", &type) || quant_find("", &type));
    assert_null(quant_describe(4));
    assert_null(quant_describe(UINT32_MAX));
    assert_int_equal(quant_bytes(QUANT_Q6_K, 512), 420);
}

static void random_blocks_have_the_deviation_asked_for(void **state)
{
    (void)state;
    static const float deviations[] = {0.01f, 0.06f, 1};
    uint64_t seed = 1;
    for (quant_type type = 0; type < QUANT_TYPE_LIMIT; type++) {
        for (size_t i = 0; quant_is_weight(type) && i < COUNT_OF(deviations); i++) {
            quant_random(type, blocks + 1, COUNT, deviations[i], &seed);
            quant_describe(type)->decode(blocks + 1, decoded, COUNT);
            double ratio = root_mean_square(decoded, NULL) / deviations[i];
            if (!(ratio > 0.8 && ratio < 1.25))
                fail_msg("%s at %g: %g times the deviation", quant_describe(type)->name, deviations[i], ratio);
        }
    }
}

static void encoders_come_near(void **state)
{
    (void)state;
    static const struct {
        quant_type type;
        double error; /* relative; a few percent above what the encoder reaches */
    } bounds[] = {{QUANT_F32, 0},       {QUANT_F16, 0.0003},  {QUANT_BF16, 0.002}, {QUANT_Q8_0, 0.0055},
                  {QUANT_Q6_K, 0.0165}, {QUANT_Q5_K, 0.0355}, {QUANT_Q5_1, 0.034}, {QUANT_Q5_0, 0.040},
                  {QUANT_Q4_K, 0.071},  {QUANT_Q4_1, 0.070},  {QUANT_Q4_0, 0.085}, {QUANT_Q3_K, 0.145},
                  {QUANT_Q2_K, 0.27}};
    quant_random(QUANT_F32, values, COUNT, 0.05f, &(uint64_t){2});
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        round_trip(quant_describe(bounds[i].type), COUNT);
        double error = root_mean_square(decoded, values) / root_mean_square(values, NULL);
        if (!(error <= bounds[i].error))
            fail_msg("%s is off by %g", quant_describe(bounds[i].type)->name, error);
    }
}

static void important_values_come_nearer(void **state)
{
    (void)state;
    static float importance[COUNT];
    quant_random(QUANT_F32, values, COUNT, 0.05f, &(uint64_t){4});
    for (int i = 0; i < COUNT; i++)
        importance[i] = i % 32 == 7 ? 1000 : 1;
    for (quant_type type = 0; type < QUANT_TYPE_LIMIT; type++) {
        double errors[2] = {0};
        for (int weighted = 0; weighted < 2 && quant_is_searched(type); weighted++) {
            quant_encode_weighted(type, values, weighted ? importance : NULL, blocks, COUNT);
            quant_describe(type)->decode(blocks, decoded, COUNT);
            for (int i = 7; i < COUNT; i += 32)
                errors[weighted] += pow(decoded[i] - values[i], 2);
        }
        if (!(errors[1] <= errors[0] / 2))
            fail_msg("%s: %g with importance, %g without", quant_describe(type)->name, errors[1], errors[0]);
    }
}

static void expect_near(const quant_info *info, float tolerance)
{
    round_trip(info, 256);
    for (int i = 0; i < 256; i++)
        if (!(fabsf(decoded[i] - values[i]) <= tolerance))
            fail_msg("%s turns value %d, %g, into %g", info->name, i, values[i], decoded[i]);
}

static void encoders_take_awkward_blocks(void **state)
{
    (void)state;
    static const float constants[] = {0, 1, -1, 65504, -65504, 1e-30f, FLT_TRUE_MIN};
    static const float wild[] = {NAN, INFINITY, -INFINITY, FLT_MAX};
    for (quant_type type = 0; type < QUANT_TYPE_LIMIT; type++) {
        const quant_info *info = quant_describe(type);
        for (size_t k = 0; info && info->encode && k < COUNT_OF(constants); k++) {
            for (int i = 0; i < 256; i++)
                values[i] = constants[k];
            expect_near(info, 0.01f * fabsf(constants[k]) + 1e-20f);
            memset(values, 0, 256 * sizeof *values);
            values[77] = constants[k];
            expect_near(info, 0.01f * fabsf(constants[k]) + 1e-20f);
            values[78] = wild[k % COUNT_OF(wild)]; /* any result will do, but the sanitizers must stay quiet */
            round_trip(info, 256);
        }
    }
}

static void cache_types_follow_their_rules(void **state)
{
    (void)state;
    uint64_t seed = 3;
    for (int trial = 0; trial < 2000; trial++) {
        float peak = 0;
        for (int i = 0; i < 32; i++) { /* halves of whole numbers make ties */
            values[i] = trial % 2 ? (float)(random_unit(&seed) - 0.5) : (float)(random_bits(&seed) % 509) / 2 - 127;
            peak = fabsf(values[i]) > fabsf(peak) ? values[i] : peak;
        }
        block_q8_0 q8;
        block_q4_0 q4;
        quant_describe(QUANT_Q8_0)->encode(values, &q8, 32);
        quant_describe(QUANT_Q4_0)->encode(values, &q4, 32);
        assert_int_equal(q8.d, f16_from_float(fabsf(peak) / 127));
        assert_int_equal(q4.d, f16_from_float(peak / -8));
        for (int i = 0; i < 32; i++) {
            assert_int_equal(q8.qs[i], (int)roundf(values[i] * (1 / (fabsf(peak) / 127))));
            assert_int_equal(q4.qs[i % 16] >> i / 16 * 4 & 15, MIN(15, (int)(values[i] * (1 / (peak / -8)) + 8.5f)));
        }
    }
}

static void cache_types_keep_a_nan_visible(void **state)
{
    (void)state;
    memset(values, 0, sizeof values);
    values[9] = NAN;
    round_trip(quant_describe(QUANT_Q8_0), 32);
    assert_true(isnan(decoded[9]));
    round_trip(quant_describe(QUANT_Q4_0), 32);
    assert_true(isnan(decoded[9]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(types_are_found_by_name),
        cmocka_unit_test(random_blocks_have_the_deviation_asked_for),
        cmocka_unit_test(encoders_come_near),
        cmocka_unit_test(important_values_come_nearer),
        cmocka_unit_test(encoders_take_awkward_blocks),
        cmocka_unit_test(cache_types_follow_their_rules),
        cmocka_unit_test(cache_types_keep_a_nan_visible),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
