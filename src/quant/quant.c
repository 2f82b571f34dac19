#include "quant/quant.h"

#include "quant/blocks.h"
#include "quant/codec.h"
#include "quant/trellis_lines.h"

#include <assert.h>

static const quant_info types[QUANT_TRELLIS_LIMIT] = {
    [QUANT_F32] = {"F32", 1, 4, decode_f32, encode_f32},
    [QUANT_F16] = {"F16", 1, 2, decode_f16, encode_f16},
    [QUANT_BF16] = {"BF16", 1, 2, decode_bf16, encode_bf16},
    [QUANT_F8_E4M3] = {"F8_E4M3", 1, 1, decode_f8_e4m3},
    [QUANT_I32] = {"I32", 1, 4, decode_i32},
    [QUANT_Q4_0] = {"Q4_0", 32, sizeof(block_q4_0), decode_q4_0, encode_q4_0},
    [QUANT_Q4_1] = {"Q4_1", 32, sizeof(block_q4_1), decode_q4_1, encode_q4_1},
    [QUANT_Q5_0] = {"Q5_0", 32, sizeof(block_q5_0), decode_q5_0, encode_q5_0},
    [QUANT_Q5_1] = {"Q5_1", 32, sizeof(block_q5_1), decode_q5_1, encode_q5_1},
    [QUANT_Q8_0] = {"Q8_0", 32, sizeof(block_q8_0), decode_q8_0, encode_q8_0},
    [QUANT_Q2_K] = {"Q2_K", 256, sizeof(block_q2_k), decode_q2_k, encode_q2_k},
    [QUANT_Q3_K] = {"Q3_K", 256, sizeof(block_q3_k), decode_q3_k, encode_q3_k},
    [QUANT_Q4_K] = {"Q4_K", 256, sizeof(block_q4_k), decode_q4_k, encode_q4_k},
    [QUANT_Q5_K] = {"Q5_K", 256, sizeof(block_q5_k), decode_q5_k, encode_q5_k},
    [QUANT_Q6_K] = {"Q6_K", 256, sizeof(block_q6_k), decode_q6_k, encode_q6_k},
    [QUANT_IQ1_S] = {"IQ1_S", 256, sizeof(block_iq1_s), decode_iq1_s},
    [QUANT_IQ1_M] = {"IQ1_M", 256, sizeof(block_iq1_m), decode_iq1_m},
    [QUANT_IQ2_XXS] = {"IQ2_XXS", 256, sizeof(block_iq2_xxs), decode_iq2_xxs},
    [QUANT_IQ2_XS] = {"IQ2_XS", 256, sizeof(block_iq2_xs), decode_iq2_xs},
    [QUANT_IQ2_S] = {"IQ2_S", 256, sizeof(block_iq2_s), decode_iq2_s},
    [QUANT_IQ3_XXS] = {"IQ3_XXS", 256, sizeof(block_iq3_xxs), decode_iq3_xxs},
    [QUANT_IQ3_S] = {"IQ3_S", 256, sizeof(block_iq3_s), decode_iq3_s},
    [QUANT_IQ4_NL] = {"IQ4_NL", 32, sizeof(block_iq4_nl), decode_iq4_nl},
    [QUANT_IQ4_XS] = {"IQ4_XS", 256, sizeof(block_iq4_xs), decode_iq4_xs},
    [QUANT_Q1_0] = {"Q1_0", 128, sizeof(block_q1_0), decode_q1_0},
    [QUANT_Q2_0] = {"Q2_0", 64, sizeof(block_q2_0), decode_q2_0},
    [QUANT_TQ1_0] = {"TQ1_0", 256, sizeof(block_tq1_0), decode_tq1_0},
    [QUANT_TQ2_0] = {"TQ2_0", 256, sizeof(block_tq2_0), decode_tq2_0},
    [QUANT_MXFP4] = {"MXFP4", 32, sizeof(block_mxfp4), decode_mxfp4},
    [QUANT_NVFP4] = {"NVFP4", 64, sizeof(block_nvfp4), decode_nvfp4},
    [QUANT_EXL3_M1] = {"EXL3_M1", 128, 16},
    [QUANT_EXL3_M1 + 1] = {"EXL3_M2", 128, 32},
    [QUANT_EXL3_M1 + 2] = {"EXL3_M3", 128, 48},
    [QUANT_EXL3_M1 + 3] = {"EXL3_M4", 128, 64},
    [QUANT_EXL3_M1 + 4] = {"EXL3_M5", 128, 80},
    [QUANT_EXL3_M1 + 5] = {"EXL3_M6", 128, 96},
    [QUANT_EXL3_M1 + 6] = {"EXL3_M7", 128, 112},
    [QUANT_EXL3_M1 + 7] = {"EXL3_M8", 128, 128},
    [QUANT_EXL3_M1H] = {"EXL3_M1H", 128, 24},
    [QUANT_EXL3_M2H] = {"EXL3_M2H", 128, 40},
    [QUANT_EXL3_M3H] = {"EXL3_M3H", 128, 56},
    [QUANT_EXL3_G1] = {"EXL3_G1", 128, 16},
    [QUANT_EXL3_G1 + 1] = {"EXL3_G2", 128, 32},
    [QUANT_EXL3_G1 + 2] = {"EXL3_G3", 128, 48},
    [QUANT_EXL3_G1 + 3] = {"EXL3_G4", 128, 64},
    [QUANT_EXL3_G1 + 4] = {"EXL3_G5", 128, 80},
    [QUANT_EXL3_G1 + 5] = {"EXL3_G6", 128, 96},
    [QUANT_EXL3_G1 + 6] = {"EXL3_G7", 128, 112},
    [QUANT_EXL3_G1 + 7] = {"EXL3_G8", 128, 128},
    [QUANT_EXL3_T1] = {"EXL3_T1", 128, 16},
    [QUANT_EXL3_T1 + 1] = {"EXL3_T2", 128, 32},
    [QUANT_EXL3_T1 + 2] = {"EXL3_T3", 128, 48},
    [QUANT_EXL3_T1 + 3] = {"EXL3_T4", 128, 64},
    [QUANT_EXL3_T1 + 4] = {"EXL3_T5", 128, 80},
    [QUANT_EXL3_T1 + 5] = {"EXL3_T6", 128, 96},
    [QUANT_EXL3_T1 + 6] = {"EXL3_T7", 128, 112},
    [QUANT_EXL3_T1 + 7] = {"EXL3_T8", 128, 128},
};

const quant_info *quant_describe(uint32_t type)
{
    if (type >= QUANT_EXL3R_M1 && type < QUANT_EXL3_LIMIT)
        return &trellis_line_types[type - QUANT_EXL3R_M1];
    return type < QUANT_TRELLIS_LIMIT && types[type].name ? &types[type] : NULL;
}

bool quant_name_matches(const char *typed, const char *name)
{
    for (; *name; typed++, name++)
        if ((*typed >= 'a' && *typed <= 'z' ? *typed - 'a' + 'A' : *typed) != *name)
            return false;
    return !*typed;
}

bool quant_find(const char *name, quant_type *type)
{
    for (uint32_t i = 0; i < QUANT_EXL3_LIMIT; i++) {
        if (quant_describe(i) && quant_name_matches(name, quant_describe(i)->name)) {
            *type = (quant_type)i;
            return true;
        }
    }
    return false;
}

size_t quant_bytes(quant_type type, size_t count)
{
    const quant_info *info = quant_describe(type);
    assert(info && count % (size_t)info->block_values == 0);
    return count / (size_t)info->block_values * (size_t)info->block_bytes;
}
