/* Rates the keys of blocks for select. A lane is a key, so any number of heads fills the vectors and no sum crosses
 * lanes: a rating's bits do not depend on what is rated beside it. Bound by arithmetic from about eight heads on. */
#include "backend/cpu/kernels/floats.h"
#include "backend/cpu/kernels/tiles.h"

enum { STRIP = TILE_VECTORS * LANES, HEADS_AT_ONCE = 4 * MOST_TILE_ROWS };

/* STRIP keys become a line of the panel for each of their values. */
INLINE void turn_keys(quant_type type, const uint8_t *const *keys, int size, float *panel)
{
    for (int first = 0; first < STRIP; first += LANES) {
        for (size_t g = 0; g < (size_t)size / GRAIN; g++) {
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                UNROLLED_FOR (size_t at = 0; at < grain_bytes(type); at += ALIGNMENT)
                    prefetch_far(keys[PANEL + first + i], g * grain_bytes(type) + at);
            UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++) {
                vbits values[LANES];
                UNROLLED_FOR (int i = 0; i < LANES; i++)
                    values[i] = (vbits)load_grain(type, keys[first + i] + g * grain_bytes(type), v);
                transpose(values);
                UNROLLED_FOR (int i = 0; i < LANES; i++)
                    store_bits(panel + (g * GRAIN + (size_t)(v * LANES + i)) * STRIP + first, values[i]);
            }
        }
    }
}

static void fill_panel(const rating *r, int first)
{
    if (r->type == QUANT_F16)
        turn_keys(QUANT_F16, r->keys + first, r->key_size, r->scratch);
    else if (r->type == QUANT_BF16)
        turn_keys(QUANT_BF16, r->keys + first, r->key_size, r->scratch);
    else if (r->type == QUANT_Q8_0)
        turn_keys(QUANT_Q8_0, r->keys + first, r->key_size, r->scratch);
    else if (r->type == QUANT_Q4_0)
        turn_keys(QUANT_Q4_0, r->keys + first, r->key_size, r->scratch);
    else
        turn_keys(QUANT_F32, r->keys + first, r->key_size, r->scratch);
}

/* Both zeros and NaN become 0. */
INLINE vbits ranks_of(vfloat x)
{
    vint size = (vint)x & INT32_MAX;
    return (vbits)((size & (x > 0)) - (size & (x < 0)));
}

static void rate_strip(const rating *r, size_t row, int32_t *ranks)
{
    size_t size = (size_t)r->key_size;
    const float *queries = r->queries + row * (size_t)r->heads * size, *shares = r->shares + row * (size_t)r->heads;
    vfloat sums[TILE_VECTORS] = {0};
    for (int first = 0; first < r->heads; first += HEADS_AT_ONCE) {
        alignas(ALIGNMENT) float scores[HEADS_AT_ONCE][STRIP];
        int count = MIN(HEADS_AT_ONCE, r->heads - first);
        multiply_tiles((tile){queries + (size_t)first * size, size, 1, r->scratch, (float *)scores, STRIP, r->key_size},
                       count, TILE_VECTORS);
        for (int h = 0; h < count; h++)
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                sums[v] = fmadd(larger(load(&scores[h][v * LANES]), splat(0)), splat(shares[first + h]), sums[v]);
    }
    UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
        store_bits(ranks + v * LANES, ranks_of(sums[v]));
}

static void rate(const rating *r)
{
    for (int first = 0; first < r->count; first += STRIP) {
        fill_panel(r, first);
        for (size_t row = 0; row < (size_t)r->rows; row++)
            rate_strip(r, row, r->ranks + row * r->rank_stride + first);
    }
}

static int count_ranks(const int32_t *ranks, int count, int32_t least)
{
    vint below[2] = {0};
    int i = 0, found = count;
    for (; i + 2 * LANES <= count; i += 2 * LANES)
        UNROLLED_FOR (int v = 0; v < 2; v++)
            below[v] += (vint)load_bits(ranks + i + v * LANES) < least;
    for (int lane = 0; lane < LANES; lane++)
        found += below[0][lane] + below[1][lane];
    for (; i < count; i++)
        found -= ranks[i] < least;
    return found;
}

void IN_VARIANT(install_rating)(kernels *k)
{
    k->rate = rate;
    k->count_ranks = count_ranks;
}
