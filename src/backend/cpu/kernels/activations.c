/* Rounds activations to packets, and lists the kernels that take those. */
#include "backend/cpu/kernels/bundles.h"

/* Returns the scale. A NaN or an infinity among the values ends up in it. */
INLINE float quantize_block(int8_t *codes, const float *in)
{
    vbits sizes = {0};
    UNROLLED_FOR (int i = 0; i < 32; i += LANES)
        sizes = larger_bits(sizes, load_bits(in + i) & 0x7fffffff);
    float peak = float_from_bits(largest_bits(sizes));
    vfloat inverse = splat(peak > 1e-30f ? 127 / peak : 0);
    UNROLLED_FOR (int i = 0; i < 32; i += LANES)
        store_bytes(codes + i, (vbits)fmadd(load(in + i), inverse, splat(ROUNDER)) - (vbits)splat(ROUNDER));
    return float_from_bits(float_to_bits(peak * (1.0f / 127)) & ~3u);
}

static void quantize(packet *out, const float *in, int count)
{
    for (; count > 0; out++, in += PACKET_VALUES, count -= PACKET_VALUES) {
        alignas(ALIGNMENT) int8_t codes[PACKET_VALUES];
        if (count < PACKET_VALUES) {
            memset(codes, 0, sizeof codes);
            memset(out->scale, 0, sizeof out->scale);
        }
        for (int b = 0; b < MIN(count, PACKET_VALUES) / 32; b++)
            out->scale[2 * b] = out->scale[2 * b + 1] = quantize_block(codes + 32 * b, in + 32 * b);
        UNROLLED_FOR (int part = 0; part < 4; part += QUADS) {
            vbits words[4], sums = {0};
            UNROLLED_FOR (int i = 0; i < 4; i++)
                words[i] = load_quads((const uint8_t *)codes + 64 * part + 16 * i, 64);
            transpose_quads(words);
            UNROLLED_FOR (int k = 0; k < 4; k++) {
                store_bits(&out->codes[k][4 * part], words[k]);
                sums = dot_more(sums, each_byte(1), words[k]);
            }
            vfloat scale = load(&out->scale[4 * part]), sum = scale * to_floats(dot_end(sums));
            store(&out->sum[4 * part], sum);
            store_bits(&out->blocks[2 * part],
                       (vbits)choose((lane_numbers() & 1) == 0, sum + odd_lanes(sum), scale * -ROUNDER));
        }
    }
}

void IN_VARIANT(install_blocks)(kernels *k)
{
    k->quantize = quantize;
    k->multiply_blocks = IN_VARIANT(multiply_blocks);
    k->tiled_rows = VECTOR_BYTES == 64 ? 10 : 32; /* on Sapphire Rapids and Zen 3 */
    IN_VARIANT(install_packed)(k);
    IN_VARIANT(install_trellis)(k);
}
