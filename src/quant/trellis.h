/* EXL3, a trellis code, in portable C that is also C++. docs/exl3.md describes it.
 *
 * A matrix R of codes is stored as *bands* of 128 outputs. A band is a run of *slabs*, one for each 16 inputs, and a
 * slab is eight *tiles* of 16 x 16 codes side by side. A tile is a ring of bits in little-endian 32-bit words, highest
 * bit first. The code at each of its 256 *positions* is a function of the 16 bits that end there, its *state*. */
#pragma once

#include "quant/half.h"
#include "quant/quant.h"

enum {
    TRELLIS_BLOCK = 128, /* values that are rotated together; the outputs of a band */
    TRELLIS_SIDE = 16,   /* of a tile */
    TRELLIS_POSITIONS = TRELLIS_SIDE * TRELLIS_SIDE,
    TRELLIS_SLAB_TILES = TRELLIS_BLOCK / TRELLIS_SIDE,
};

typedef enum trellis_codebook { CODEBOOK_MUL1, CODEBOOK_MCG, CODEBOOK_3INST, CODEBOOK_COUNT } trellis_codebook;

#define TRELLIS_MUL1_FACTOR 0x83dcd12du
#define TRELLIS_MCG_FACTOR 0xcbac1fedu
#define TRELLIS_3INST_FACTOR 89226354u
#define TRELLIS_3INST_TERM 64248484u
#define TRELLIS_FOLD_MASK 0x8fff8fffu
#define TRELLIS_FOLD_FLIP 0x3b603b60u
#define TRELLIS_MUL1_STEP 0.00676727294921875f /* a code of mul1 is STEP * (the sum of four bytes) + LEAST */
#define TRELLIS_MUL1_LEAST (-3.453125f)

typedef struct trellis_form {
    trellis_codebook codebook;
    int half_bits; /* twice the bits of a weight: even from 2 to 16, and for mul1 also 3, 5 and 7 */
} trellis_form;

/* Of a type for which quant_is_trellis holds. */
QUANT_INLINE trellis_form trellis_form_of(quant_type type)
{
    int number = (int)type - QUANT_EXL3_M1, width = number % 16;
    trellis_form form = {(trellis_codebook)(number / 16), width < 8 ? 2 * width + 2 : 2 * width - 13};
    return form;
}

QUANT_INLINE int trellis_tile_bytes(trellis_form form)
{
    return form.half_bits * TRELLIS_POSITIONS / 16;
}

/* The position's bits, from the highest, are o2 o1 o0 i2 i1 o3 i3 i0. */
QUANT_INLINE int trellis_position(int input, int output)
{
    return output % 8 * 32 + input % 8 / 2 * 8 + output / 8 * 4 + input / 8 * 2 + input % 2;
}

/* How many bits of the ring lie before the end of a position's state. */
QUANT_INLINE int trellis_state_end(trellis_form form, int position)
{
    return (position + 1) * form.half_bits / 2;
}

/* The bits of an F16. */
QUANT_INLINE uint16_t trellis_code(trellis_codebook codebook, uint16_t state)
{
    if (codebook == CODEBOOK_MUL1) {
        uint32_t x = state * TRELLIS_MUL1_FACTOR, sum = (x & 255) + (x >> 8 & 255) + (x >> 16 & 255) + (x >> 24);
        return f16_from_float((float)sum * TRELLIS_MUL1_STEP + TRELLIS_MUL1_LEAST);
    }
    uint32_t x =
        codebook == CODEBOOK_MCG ? state * TRELLIS_MCG_FACTOR : state * TRELLIS_3INST_FACTOR + TRELLIS_3INST_TERM;
    x = (x & TRELLIS_FOLD_MASK) ^ TRELLIS_FOLD_FLIP;
    return f16_from_float(f16_to_float((uint16_t)x) + f16_to_float((uint16_t)(x >> 16)));
}

/* False if there is no such type. */
bool trellis_find_type(trellis_form form, quant_type *type);

/* "mul1", "mcg" or "3inst". */
const char *trellis_codebook_name(trellis_codebook codebook);

/* The root mean square of its codes. */
float trellis_codebook_size(trellis_codebook codebook);

/* Tiles and bands need no alignment. */
uint16_t trellis_state(trellis_form form, const void *tile, int position);

/* codes[o * inputs + i] = R[i][o] for the band's 128 outputs. `inputs` is a multiple of 128. */
void trellis_decode_band(trellis_form form, const void *band, int inputs, float *codes);

/* Multiplies each 128 values by H, where H[i][j] = (-1)^popcount(i & j) / sqrt(128). H is its own inverse. */
void trellis_rotate(double *values, size_t count);
