/* Flash attention, a page at a time. Only cells that some query sees are read: the others may hold anything. */
#include "backend/cpu/kernels/floats.h"

#include <float.h>
#include <math.h>

/* Neighbouring cells of one page. */
typedef struct cells {
    const uint8_t *keys, *values;
    int count;
} cells;

static cells cells_from(const head_view *h, int first, int end)
{
    size_t page = (size_t)h->pages[first / PAGE_CELLS] * h->page_bytes, cell = (size_t)first % PAGE_CELLS;
    return (cells){h->keys + page + cell * h->key_bytes, h->values + page + cell * h->value_bytes,
                   MIN(end - first, PAGE_CELLS - (int)cell)};
}

/* ---- Narrow: a lane is a value of the head, and four queries share each load. Bound by memory. ---- */

typedef float quad_scores[PAGE_CELLS][4];

/* The values, which lie behind the keys, are asked for on the way. */
INLINE void score_cells(quant_type type, const head_view *h, cells c, const float *const *queries, quad_scores scores)
{
    for (int cell = 0; cell < c.count; cell += QUADS) {
        const uint8_t *keys[QUADS];
        vfloat sums[LANES] = {0};
        UNROLLED_FOR (int i = 0; i < QUADS; i++)
            keys[i] = c.keys + (size_t)MIN(cell + i, c.count - 1) * h->key_bytes;
        dot_grains(type, keys, QUADS, queries, 4, h->key_size / GRAIN, (size_t)(c.values - c.keys), sums);
        store(scores[cell], sum_each(sums));
    }
}

/* out[q] = keep[q] * out[q] + the cells' values by their weights. `next` is asked for on the way. */
INLINE void mix_cells(quant_type type, const head_view *h, cells c, quad_scores weights, const float *keep,
                      float *const *out, const uint8_t *next)
{
    for (int i = 0; i < h->value_size; i += GRAIN) {
        UNROLLED_FOR (int first = 0; first < GRAIN_VECTORS; first += 2) {
            vfloat sums[4][2];
            UNROLLED_FOR (int q = 0; q < 4; q++)
                UNROLLED_FOR (int v = 0; v < 2; v++)
                    sums[q][v] = load(out[q] + i + (first + v) * LANES) * keep[q];
            const uint8_t *at = c.values + (size_t)(i / GRAIN) * grain_bytes(type);
            for (int cell = 0; cell < c.count; cell++, at += h->value_bytes) {
                prefetch_far(next, 0);
                next += grain_bytes(type) * 2 / GRAIN_VECTORS;
                vfloat values[2] = {load_grain(type, at, first), load_grain(type, at, first + 1)};
                UNROLLED_FOR (int q = 0; q < 4; q++)
                    UNROLLED_FOR (int v = 0; v < 2; v++)
                        sums[q][v] = fmadd(values[v], splat(weights[cell][q]), sums[q][v]);
            }
            UNROLLED_FOR (int q = 0; q < 4; q++)
                UNROLLED_FOR (int v = 0; v < 2; v++)
                    store(out[q] + i + (first + v) * LANES, sums[q][v]);
        }
    }
}

/* ---- Wide: a lane is a query, so the softmax needs no sums across lanes. Bound by arithmetic. ---- */

INLINE void decode_cells(quant_type type, float *out, const uint8_t *at, size_t cell_bytes, int size, int count)
{
    for (int cell = 0; cell < count; cell++, at += cell_bytes)
        for (size_t g = 0; g < (size_t)size / GRAIN; g++, out += GRAIN)
            UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++)
                store(out + v * LANES, load_grain(type, at + g * grain_bytes(type), v));
}

typedef struct cache_reader {
    void (*score)(const head_view *h, cells c, const float *const *queries, quad_scores scores);
    void (*mix)(const head_view *h, cells c, quad_scores weights, const float *keep, float *const *out,
                const uint8_t *next);
    void (*decode)(float *out, const uint8_t *at, size_t cell_bytes, int size, int count);
} cache_reader;

#define CACHE_READER(name, type)                                                                                       \
    static void score_##name(const head_view *h, cells c, const float *const *queries, quad_scores scores)             \
    {                                                                                                                  \
        score_cells(type, h, c, queries, scores);                                                                      \
    }                                                                                                                  \
    static void mix_##name(const head_view *h, cells c, quad_scores weights, const float *keep, float *const *out,     \
                           const uint8_t *next)                                                                        \
    {                                                                                                                  \
        mix_cells(type, h, c, weights, keep, out, next);                                                               \
    }                                                                                                                  \
    static void decode_##name(float *out, const uint8_t *at, size_t cell_bytes, int size, int count)                   \
    {                                                                                                                  \
        decode_cells(type, out, at, cell_bytes, size, count);                                                          \
    }                                                                                                                  \
    static const cache_reader name##_reader = {score_##name, mix_##name, decode_##name};

CACHE_READER(f32, QUANT_F32)
CACHE_READER(f16, QUANT_F16)
CACHE_READER(bf16, QUANT_BF16)
CACHE_READER(q8_0, QUANT_Q8_0)
CACHE_READER(q4_0, QUANT_Q4_0)

static const cache_reader *const readers[] = {
    [QUANT_F32] = &f32_reader,   [QUANT_F16] = &f16_reader,   [QUANT_BF16] = &bf16_reader,
    [QUANT_Q8_0] = &q8_0_reader, [QUANT_Q4_0] = &q4_0_reader,
};

/* The softmax of four queries. Each quad has the same peaks, and its own share of the totals. */
typedef struct quad_softmax {
    vfloat peak, total;
} quad_softmax;

/* Turns scores into weights, and returns what earlier weights must be multiplied by. */
static vfloat weigh_quad(quad_softmax *s, quad_scores scores, int count)
{
    for (int i = 4 * count; i % LANES; i++)
        scores[i / 4][i % 4] = -INFINITY;
    vfloat peak = s->peak;
    for (int cell = 0; cell < count; cell += QUADS)
        peak = larger(peak, load(scores[cell]));
    vbits quads[QUADS];
    UNROLLED_FOR (int q = 0; q < QUADS; q++)
        quads[q] = (vbits)peak;
    swap_quads(quads, 1);
    UNROLLED_FOR (int q = 0; q < QUADS; q++)
        peak = larger(peak, (vfloat)quads[q]);

    vfloat keep = exponential(s->peak - peak), total = s->total * keep;
    for (int cell = 0; cell < count; cell += QUADS) {
        vfloat weights = exponential(load(scores[cell]) - peak);
        store(scores[cell], weights);
        total += weights;
    }
    *s = (quad_softmax){peak, total};
    return keep;
}

static void attend_narrow(attention *a)
{
    const head_view *h = &a->head;
    quad_softmax softmax[HEAD_BUNDLE / 4];
    const float *queries[HEAD_BUNDLE];
    float *out[HEAD_BUNDLE];
    for (int q = 0; q < ROUND_UP(a->count, 4); q++) {
        softmax[q / 4] = (quad_softmax){splat(-FLT_MAX)};
        queries[q] = a->queries[MIN(q, a->count - 1)];
        out[q] = q < a->count ? a->results[q].values : a->scratch;
        memset(out[q], 0, (size_t)h->value_size * sizeof(float));
    }
    for (int at = a->first[0], end = a->end[0]; at < end;) {
        cells c = cells_from(h, at, end);
        at += c.count;
        const uint8_t *next = at < end ? cells_from(h, at, end).keys : c.keys;
        for (int q = 0; q < a->count; q += 4) {
            alignas(ALIGNMENT) quad_scores scores;
            float keep[LANES];
            readers[h->key_type]->score(h, c, queries + q, scores);
            store(keep, weigh_quad(&softmax[q / 4], scores, c.count));
            readers[h->value_type]->mix(h, c, scores, keep, out + q, next);
        }
    }
    for (int q = 0; q < a->count; q++) {
        a->results[q].peak = softmax[q / 4].peak[q % 4];
        a->results[q].total = 0;
        for (int lane = q % 4; lane < LANES; lane += 4)
            a->results[q].total += softmax[q / 4].total[lane];
    }
}

typedef struct wide_state {
    alignas(ALIGNMENT) float scores[PAGE_CELLS][PANEL];
    float peak[PANEL], total[PANEL];
    float (*queries)[PANEL], (*mixed)[PANEL]; /* by value of the head */
    float *decoded;                           /* a page of keys or values */
    int columns;                              /* the queries, rounded up to whole tiles */
} wide_state;

static void score_wide(wide_state *s, const head_view *h, cells c)
{
    enum { DEPTH = 64 }; /* of the queries, kept in the first-level cache */
    readers[h->key_type]->decode(s->decoded, c.keys, h->key_bytes, h->key_size, c.count);
    memset(s->scores, 0, (size_t)ROUND_UP(c.count, TILE_ROWS) * sizeof s->scores[0]);
    for (int k = 0; k < h->key_size; k += DEPTH) {
        float_tile t = {.step = 1, .depth = MIN(DEPTH, h->key_size - k), s->columns, s->queries + k};
        for (int cell = 0; cell < c.count; cell += TILE_ROWS) {
            for (int i = 0; i < TILE_ROWS; i++)
                t.rows[i] = s->decoded + (size_t)MIN(cell + i, c.count - 1) * (size_t)h->key_size + k;
            t.sums = s->scores + cell;
            IN_VARIANT(add_float_tile)(&t);
        }
    }
}

static void weigh_wide(wide_state *s, const attention *a, int first_cell, int count)
{
    for (int q = 0; q < s->columns; q += LANES) {
        vint first = (vint)load_bits(a->first + q) - first_cell, end = (vint)load_bits(a->end + q) - first_cell;
        vfloat peak = load(s->peak + q);
        for (int cell = 0; cell < count; cell++) {
            vfloat score = choose((first <= cell) & (end > cell), load(&s->scores[cell][q]), splat(-INFINITY));
            store(&s->scores[cell][q], score);
            peak = larger(peak, score);
        }
        vfloat keep = exponential(load(s->peak + q) - peak), total = load(s->total + q) * keep;
        for (int cell = 0; cell < count; cell++) {
            vfloat share = exponential(load(&s->scores[cell][q]) - peak);
            store(&s->scores[cell][q], share);
            total += share;
        }
        store(s->peak + q, peak);
        store(s->total + q, total);
        for (int i = 0; i < a->head.value_size; i++)
            store(&s->mixed[i][q], load(&s->mixed[i][q]) * keep);
    }
}

static void mix_wide(wide_state *s, const head_view *h, cells c)
{
    readers[h->value_type]->decode(s->decoded, c.values, h->value_bytes, h->value_size, c.count);
    float_tile t = {.step = (size_t)h->value_size, .depth = c.count, .columns = s->columns, .panel = s->scores};
    for (int first = 0; first < h->value_size; first += TILE_ROWS) {
        for (int i = 0; i < TILE_ROWS; i++)
            t.rows[i] = s->decoded + first + i;
        t.sums = s->mixed + first;
        IN_VARIANT(add_float_tile)(&t);
    }
}

/* Columns past the last query repeat it. */
static void begin_wide(wide_state *s, attention *a)
{
    s->queries = (float(*)[PANEL])a->scratch;
    s->mixed = s->queries + a->head.key_size;
    s->decoded = (float *)(s->mixed + a->head.value_size);
    s->columns = ROUND_UP(a->count, TILE_VECTORS * LANES);
    memset(s->mixed, 0, (size_t)a->head.value_size * sizeof s->mixed[0]);
    for (int q = 0; q < s->columns; q++) {
        int real = MIN(q, a->count - 1);
        a->queries[q] = a->queries[real];
        a->first[q] = a->first[real];
        a->end[q] = a->end[real];
        s->peak[q] = -FLT_MAX;
        s->total[q] = 0;
    }
    for (int q = 0; q < s->columns; q += LANES) {
        for (int k = 0; k < a->head.key_size; k += LANES) {
            vbits v[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                v[i] = load_bits(a->queries[q + i] + k);
            transpose(v);
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                store_bits(&s->queries[k + i][q], v[i]);
        }
    }
}

static void end_wide(const wide_state *s, attention *a)
{
    for (int q = 0; q < a->count; q++) {
        a->results[q].peak = s->peak[q];
        a->results[q].total = s->total[q];
    }
    for (int q = 0; q < a->count; q += LANES) {
        for (int k = 0; k < a->head.value_size; k += LANES) {
            vbits v[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                v[i] = load_bits(&s->mixed[k + i][q]);
            transpose(v);
            for (int i = 0; i < MIN(LANES, a->count - q); i++)
                store_bits(a->results[q + i].values + k, v[i]);
        }
    }
}

/* Neither `first` nor `end` falls from one query to the next. */
static void attend_wide(attention *a)
{
    wide_state s = {0};
    begin_wide(&s, a);
    for (int at = a->first[0], end = a->end[a->count - 1]; at < end;) {
        cells c = cells_from(&a->head, at, end);
        score_wide(&s, &a->head, c);
        weigh_wide(&s, a, at, c.count);
        mix_wide(&s, &a->head, c);
        at += c.count;
    }
    end_wide(&s, a);
}

void IN_VARIANT(install_attention)(kernels *k)
{
    k->attend_narrow = attend_narrow;
    k->attend_wide = attend_wide;
}
