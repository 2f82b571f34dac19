/* The conversions behind the type table of quant.c. Private to this folder. */
#pragma once

#include <stddef.h>

typedef void quant_decoder(const void *blocks, float *values, size_t count);
typedef void quant_encoder(const float *values, void *blocks, size_t count);

quant_decoder decode_f32, decode_f16, decode_bf16, decode_f8_e4m3, decode_i32;
quant_decoder decode_q4_0, decode_q4_1, decode_q5_0, decode_q5_1, decode_q8_0;
quant_decoder decode_q2_k, decode_q3_k, decode_q4_k, decode_q5_k, decode_q6_k;
quant_decoder decode_q1_0, decode_q2_0, decode_tq1_0, decode_tq2_0;
quant_decoder decode_iq4_nl, decode_iq4_xs, decode_mxfp4, decode_nvfp4;
quant_decoder decode_iq1_s, decode_iq1_m, decode_iq2_xxs, decode_iq2_xs, decode_iq2_s, decode_iq3_xxs, decode_iq3_s;

quant_encoder encode_f32, encode_f16, encode_bf16;
quant_encoder encode_q4_0, encode_q4_1, encode_q5_0, encode_q5_1, encode_q8_0;
quant_encoder encode_q2_k, encode_q3_k, encode_q4_k, encode_q5_k, encode_q6_k;
