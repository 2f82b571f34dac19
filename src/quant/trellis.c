#include "quant/trellis.h"

#include <math.h>

bool trellis_find_type(trellis_form form, quant_type *type)
{
    for (int number = QUANT_EXL3_M1; number < QUANT_TRELLIS_LIMIT; number++) {
        trellis_form own = trellis_form_of((quant_type)number);
        if (quant_describe((uint32_t)number) && own.codebook == form.codebook && own.half_bits == form.half_bits) {
            *type = (quant_type)number;
            return true;
        }
    }
    return false;
}

const char *trellis_codebook_name(trellis_codebook codebook)
{
    static const char *const names[] = {[CODEBOOK_MUL1] = "mul1", [CODEBOOK_MCG] = "mcg", [CODEBOOK_3INST] = "3inst"};
    return names[codebook];
}

float trellis_codebook_size(trellis_codebook codebook)
{
    return codebook == CODEBOOK_MUL1 ? 1.0f : 1.244f;
}

uint16_t trellis_state(trellis_form form, const void *tile, int position)
{
    size_t words = (size_t)trellis_tile_bytes(form) / 4, last_bit = (size_t)trellis_state_end(form, position) - 1;
    size_t word = last_bit / 32;
    uint32_t low, high;
    memcpy(&low, (const char *)tile + 4 * word, sizeof low);
    memcpy(&high, (const char *)tile + 4 * ((word ? word : words) - 1), sizeof high);
    return (uint16_t)(((uint64_t)high << 32 | low) >> (31 - last_bit % 32));
}

static void decode_tile(trellis_form form, const void *tile, float *codes, size_t line_length)
{
    for (int o = 0; o < TRELLIS_SIDE; o++, codes += line_length)
        for (int i = 0; i < TRELLIS_SIDE; i++)
            codes[i] = f16_to_float(trellis_code(form.codebook, trellis_state(form, tile, trellis_position(i, o))));
}

void trellis_decode_band(trellis_form form, const void *band, int inputs, float *codes)
{
    const char *tile = band;
    for (size_t i = 0; i < (size_t)inputs; i += TRELLIS_SIDE)
        for (size_t o = 0; o < TRELLIS_BLOCK; o += TRELLIS_SIDE, tile += trellis_tile_bytes(form))
            decode_tile(form, tile, codes + o * (size_t)inputs + i, (size_t)inputs);
}

void trellis_rotate(double *values, size_t count)
{
    for (size_t gap = 1; gap < TRELLIS_BLOCK; gap *= 2) {
        for (size_t first = 0; first < count; first += 2 * gap) {
            for (double *x = values + first; x < values + first + gap; x++) {
                double a = x[0], b = x[gap];
                x[0] = a + b;
                x[gap] = a - b;
            }
        }
    }
    for (size_t i = 0; i < count; i++)
        values[i] *= 1 / sqrt(TRELLIS_BLOCK);
}
