/* The decoder against other programs' results, and the search against the decoder. */
#include "base/random.h"
#include "quant/trellis_search.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

/* For 1 to 8 bits from ExLlamaV3 1.4.1's decoder, and for 1.5, 2.5 and 3.5 from RANMA's: see docs/exl3.md.
 * Each is FNV-1a over the F16 codes of one band of 128 inputs, output by output. */
static const uint32_t checksums[CODEBOOK_COUNT][11] = {
    [CODEBOOK_MUL1] = {0x5c1a349b, 0x8dd308d2, 0x9f688dfc, 0x175bc81d, 0x711ffd11, 0x541a8627, 0x57093783, 0x588f9d45,
                       0xeb2ebc7b, 0x3fd04d0c, 0xf3386c49},
    [CODEBOOK_MCG] = {0xb774637e, 0xb60b9849, 0x57c91a85, 0x7fe78a22, 0xa60555a6, 0x366d6334, 0x3d8b135d, 0xce46eb99},
    [CODEBOOK_3INST] = {0xa1d6ab00, 0xd3a16728, 0x6598cb76, 0x017d503c, 0xe134210a, 0x86c571df, 0x8502043a, 0x11026471},
};

static void every_type_decodes_as_elsewhere(void **state)
{
    (void)state;
    static uint8_t bytes[1 + TRELLIS_BLOCK * TRELLIS_BLOCK];
    static float codes[TRELLIS_BLOCK * TRELLIS_BLOCK];
    uint32_t x = 1;
    for (size_t i = 1; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)((x = x * 1664525 + 1013904223) >> 24);
    int types = 0;
    for (quant_type type = QUANT_EXL3_M1; type < QUANT_TRELLIS_LIMIT; type++) {
        if (!quant_describe(type))
            continue;
        trellis_form form = trellis_form_of(type);
        assert_int_equal(quant_bytes(type, TRELLIS_POSITIONS), trellis_tile_bytes(form));
        trellis_decode_band(form, bytes + 1, TRELLIS_BLOCK, codes);
        uint32_t sum = 0x811c9dc5;
        for (size_t i = 0; i < COUNT_OF(codes); i++)
            sum = (sum ^ f16_from_float(codes[i])) * 16777619;
        if (sum != checksums[(type - QUANT_EXL3_M1) / 16][type % 16])
            fail_msg("%s differs", quant_describe(type)->name);
        types++;
    }
    assert_int_equal(types, 27);
}

static float normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log(1 - random_unit(seed)));
    return (float)(radius * cos(6.283185307 * random_unit(seed)));
}

/* Returns the squared error, of a tile that holds the codes that the search reports. */
static double encode(trellis_search *search, trellis_form form, const float *values)
{
    float codes[TRELLIS_POSITIONS];
    uint8_t tile[TRELLIS_POSITIONS];
    trellis_encode_tile(search, memcpy(codes, values, sizeof codes), tile);
    double squares = 0;
    for (int p = 0; p < TRELLIS_POSITIONS; p++) {
        assert_true(codes[p] == f16_to_float(trellis_code(form.codebook, trellis_state(form, tile, p))));
        squares += pow((double)codes[p] - values[p], 2);
    }
    return squares;
}

/* No code of b bits brings the squared error of normal values below 4^-b. Rounding each alone gives 2.4 times that
 * at 4 bits. */
static void the_search_comes_near_the_limit(void **state)
{
    (void)state;
    enum { TILES = 12 };
    uint64_t seed = 1;
    for (quant_type type = QUANT_EXL3_M1; type <= QUANT_EXL3_M3H; type++) {
        trellis_form form = trellis_form_of(type);
        trellis_book *book = trellis_book_new(form);
        trellis_search *search = trellis_search_new(book);
        assert_true(book && search);
        float size = trellis_best_size(form), values[TRELLIS_POSITIONS];
        double squares = 0;
        for (int tile = 0; tile < TILES; tile++) {
            for (int p = 0; p < TRELLIS_POSITIONS; p++)
                values[p] = size * normal(&seed);
            squares += encode(search, form, values);
        }
        double ratio = squares / TILES / TRELLIS_POSITIONS / size / size * exp2(form.half_bits);
        if (ratio > (form.half_bits <= 8 ? 1.6 : 2))
            fail_msg("%s: %g times the limit", quant_describe(type)->name, ratio);
        for (int far = 0; far <= 1000; far += 1000) { /* where all paths tie, or none is near */
            for (int p = 0; p < TRELLIS_POSITIONS; p++)
                values[p] = (float)(p % 3 ? far : -far);
            assert_true(isfinite(encode(search, form, values)));
        }
        free(search);
        free(book);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_decodes_as_elsewhere),
        cmocka_unit_test(the_search_comes_near_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
