/* The layout of a paged cache, which caches.c converts from the stored form.
 *
 * A page is each head's run of keys and then each head's run of values. A run is made of pieces of 8 numbers. Keys are
 * in the order [piece][cell] and values in the order [cell][piece], so that neighbouring threads read neighbouring
 * pieces in both products and neither needs a sum over threads. In a quantized run the scales follow all the codes,
 * in the same order. Codes have no sign, and a piece of Q4_0 has number i in bits 4i and up. */

CONSTANT(2, KEY_TYPE);
CONSTANT(3, VALUE_TYPE);
CONSTANT(4, LATENT);

#ifdef STORES_CELLS
SHARES_BANKS(uint, words);
SHARES_BANKS(uvec2, pairs);
SHARES_BANKS(uvec4, quads);
#else
READS_BANKS(uint, words);
READS_BANKS(uvec2, pairs);
READS_BANKS(uvec4, quads);
#endif

const int F32 = 0, F16 = 1, Q4_0 = 2, Q8_0 = 8, BF16 = 30;
const int KEY_PIECES = KEY_SIZE / 8, VALUE_PIECES = VALUE_SIZE / 8;

struct run {
    int bank, at; /* in 16 bytes */
    int type, pieces;
    bool of_keys;
    int cells; /* in a page: fewer than PAGE_CELLS with a stride */
};

int piece_number(run r, int cell, int piece)
{
    return r.of_keys ? piece * r.cells + cell : cell * r.pieces + piece;
}

/* In halves, from the start of the bank. */
int scale_number(run r, int cell, int piece)
{
    int scales = r.at * 8 + r.pieces * r.cells * (r.type == Q8_0 ? 4 : 2);
    return scales + (r.of_keys ? (piece >> 2) * r.cells + cell : cell * (r.pieces >> 2) + (piece >> 2));
}

vec4 unpack_halves(uvec2 words)
{
    return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
}
