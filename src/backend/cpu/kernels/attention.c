/* Flash attention, a page at a time. Only cells that some query sees are read: the others may hold anything. */
#include "backend/cpu/kernels/floats.h"
#include "backend/cpu/kernels/tiles.h"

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

static extent keys_of(const head_view *h, cells c)
{
    return (extent){c.keys, (size_t)c.count * h->key_bytes};
}

static extent values_of(const head_view *h, cells c)
{
    return (extent){c.values, (size_t)c.count * h->value_bytes};
}

/* ---- Narrow: a lane is a value of the head, and four queries share each load. Bound by memory. ---- */

typedef float quad_scores[PAGE_CELLS][4];

/* Asks for memory at an even pace: one step for each GRAIN values of a cell. It goes through several streams in turn,
 * which some Xeons read up to a quarter faster than one. */
enum { STREAMS = 4 };

typedef struct pace {
    const uint8_t *at;
    size_t stream_bytes, step_bytes, turn;
} pace;

INLINE void keep_pace(quant_type type, pace *p)
{
    size_t stream = p->turn++ % STREAMS * p->stream_bytes;
    UNROLLED_FOR (size_t i = 0; i < grain_bytes(type); i += ALIGNMENT)
        prefetch_far(p->at, stream + i);
    p->at += p->step_bytes;
}

INLINE void score_cells(quant_type type, const head_view *h, cells c, const float *const *queries, quad_scores scores,
                        pace next)
{
    for (int cell = 0; cell < c.count; cell += QUADS) {
        const uint8_t *keys[QUADS];
        vfloat sums[LANES] = {0};
        UNROLLED_FOR (int i = 0; i < QUADS; i++)
            keys[i] = c.keys + (size_t)MIN(cell + i, c.count - 1) * h->key_bytes;
        for (size_t g = 0; g < (size_t)h->key_size / GRAIN; g++) {
            UNROLLED_FOR (int i = 0; i < QUADS; i++)
                keep_pace(type, &next);
            UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++)
                UNROLLED_FOR (int i = 0; i < QUADS; i++) {
                    vfloat key = load_grain(type, keys[i] + g * grain_bytes(type), v);
                    UNROLLED_FOR (int q = 0; q < 4; q++)
                        sums[4 * i + q] = fmadd(key, load(queries[q] + g * GRAIN + v * LANES), sums[4 * i + q]);
                }
        }
        store(scores[cell], sum_each(sums));
    }
}

/* out[q] = keep[q] * out[q] + the cells' values by their weights. */
INLINE void mix_cells(quant_type type, const head_view *h, cells c, quad_scores weights, const float *keep,
                      float *const *out, pace next)
{
    next.step_bytes /= GRAIN_VECTORS / 2;
    for (int i = 0; i < h->value_size; i += GRAIN) {
        UNROLLED_FOR (int first = 0; first < GRAIN_VECTORS; first += 2) {
            vfloat sums[4][2];
            UNROLLED_FOR (int q = 0; q < 4; q++)
                UNROLLED_FOR (int v = 0; v < 2; v++)
                    sums[q][v] = load(out[q] + i + (first + v) * LANES) * keep[q];
            const uint8_t *at = c.values + (size_t)(i / GRAIN) * grain_bytes(type);
            for (int cell = 0; cell < c.count; cell++, at += h->value_bytes) {
                keep_pace(type, &next);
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

/* A line more than a cell needs, or the cells of a page would all compete for a few sets of the cache. */
static size_t decoded_stride(int size)
{
    return (size_t)size + ALIGNMENT / 4;
}

INLINE void decode_cells(quant_type type, float *out, const uint8_t *at, size_t cell_bytes, int size, int count)
{
    for (int cell = 0; cell < count; cell++, at += cell_bytes, out += decoded_stride(size))
        for (size_t g = 0; g < (size_t)size / GRAIN; g++)
            UNROLLED_FOR (int v = 0; v < GRAIN_VECTORS; v++)
                store(out + g * GRAIN + v * LANES, load_grain(type, at + g * grain_bytes(type), v));
}

typedef struct cache_reader {
    void (*score)(const head_view *h, cells c, const float *const *queries, quad_scores scores, pace next);
    void (*mix)(const head_view *h, cells c, quad_scores weights, const float *keep, float *const *out, pace next);
    void (*decode)(float *out, const uint8_t *at, size_t cell_bytes, int size, int count);
} cache_reader;

#define CACHE_READER(name, type)                                                                                       \
    static void score_##name(const head_view *h, cells c, const float *const *queries, quad_scores scores, pace next)  \
    {                                                                                                                  \
        score_cells(type, h, c, queries, scores, next);                                                                \
    }                                                                                                                  \
    static void mix_##name(const head_view *h, cells c, quad_scores weights, const float *keep, float *const *out,     \
                           pace next)                                                                                  \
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

/* The next page is asked for while this one is worked on, each quad of queries seeing to a part of it. */
static pace pace_for(const uint8_t *next, size_t cell_bytes, int size, int quad, int quads)
{
    size_t stream_bytes = PAGE_CELLS * cell_bytes / (size_t)(quads * STREAMS);
    return (pace){next + (size_t)(quad * STREAMS) * stream_bytes, stream_bytes,
                  DIVIDE_UP(stream_bytes, (size_t)(PAGE_CELLS * size / GRAIN))};
}

/* The first page of a task, which nothing can be done beside. */
static void ask_for_all(extent keys, extent values)
{
    const extent parts[STREAMS] = {part_of(keys, 0, 2), part_of(keys, 1, 2), part_of(values, 0, 2),
                                   part_of(values, 1, 2)};
    for (size_t i = 0; i < MAX(parts[0].bytes, parts[2].bytes); i += ALIGNMENT)
        UNROLLED_FOR (int s = 0; s < STREAMS; s++)
            prefetch_far(parts[s].at, MIN(i, parts[s].bytes));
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
    int end = a->end[0], quads = DIVIDE_UP(a->count, 4);
    cells next = cells_from(h, a->first[0], end);
    ask_for_all(keys_of(h, next), values_of(h, next));
    for (int at = a->first[0]; at < end;) {
        cells c = next;
        at += c.count;
        if (at < end)
            next = cells_from(h, at, end);
        for (int q = 0; q < a->count; q += 4) {
            alignas(ALIGNMENT) quad_scores scores;
            float keep[LANES];
            readers[h->key_type]->score(h, c, queries + q, scores,
                                        pace_for(next.keys, h->key_bytes, h->key_size, q / 4, quads));
            store(keep, weigh_quad(&softmax[q / 4], scores, c.count));
            readers[h->value_type]->mix(h, c, scores, keep, out + q,
                                        pace_for(next.values, h->value_bytes, h->value_size, q / 4, quads));
        }
    }
    for (int q = 0; q < a->count; q++) {
        a->results[q].peak = softmax[q / 4].peak[q % 4];
        a->results[q].total = 0;
        for (int lane = q % 4; lane < LANES; lane += 4)
            a->results[q].total += softmax[q / 4].total[lane];
    }
}

enum { STRIP = TILE_VECTORS * LANES };

/* The queries that meet a page together. Each array has a line of STRIP floats for each value of the head. */
typedef struct strip {
    alignas(ALIGNMENT) float peak[STRIP], total[STRIP];
    int32_t first[STRIP], end[STRIP];
    float scores[PAGE_CELLS][STRIP], keep[STRIP];
    float *queries, *mixed;
} strip;

static void score_strip(strip *s, const float *keys, int size, int count, extent later)
{
    enum { DEPTH = 128 }; /* of the queries, kept in the first-level cache */
    for (int i = 0; i < STRIP; i++)
        s->keep[i] = 1;
    for (int k = 0; k < size; k += DEPTH) {
        tile t = {keys + k,
                  decoded_stride(size),
                  1,
                  s->queries + k * STRIP,
                  (float *)s->scores,
                  STRIP,
                  MIN(DEPTH, size - k),
                  k ? s->keep : NULL,
                  part_of(later, k / DEPTH, DIVIDE_UP(size, DEPTH))};
        multiply_tiles(t, ROUND_UP(count, 4), TILE_VECTORS);
    }
}

static void hide_unseen(strip *s, int first_cell, int count)
{
    for (int q = 0; q < STRIP; q += LANES) {
        vint first = (vint)load_bits(s->first + q) - first_cell, end = (vint)load_bits(s->end + q) - first_cell;
        for (int cell = 0; cell < count; cell++)
            store(&s->scores[cell][q],
                  choose((first <= cell) & (end > cell), load(&s->scores[cell][q]), splat(-INFINITY)));
    }
}

/* Turns scores into weights, and sets what earlier weights must be multiplied by. */
static void weigh_strip(strip *s, int count)
{
    vfloat peak[TILE_VECTORS];
    UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
        peak[v] = load(s->peak + v * LANES);
    for (int cell = 0; cell < count; cell++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            peak[v] = larger(peak[v], load(&s->scores[cell][v * LANES]));
    for (int v = 0, q = 0; v < TILE_VECTORS; v++, q += LANES) {
        vfloat keep = exponential(load(s->peak + q) - peak[v]), total = load(s->total + q) * keep;
        for (int cell = 0; cell < count; cell++) {
            vfloat share = exponential(load(&s->scores[cell][q]) - peak[v]);
            store(&s->scores[cell][q], share);
            total += share;
        }
        store(s->peak + q, peak[v]);
        store(s->total + q, total);
        store(s->keep + q, keep);
    }
}

static void mix_strip(strip *s, const float *values, int size, int count, extent later)
{
    multiply_tiles((tile){values, 1, decoded_stride(size), (float *)s->scores, s->mixed, STRIP, count, s->keep, later},
                   size, TILE_VECTORS);
}

/* Columns past the last query repeat it. */
static void begin_strip(strip *s, const attention *a, int first)
{
    s->queries = a->scratch + (size_t)first * (size_t)(a->head.key_size + a->head.value_size);
    s->mixed = s->queries + (size_t)a->head.key_size * STRIP;
    memset(s->mixed, 0, (size_t)a->head.value_size * STRIP * sizeof(float));
    for (int q = 0; q < STRIP; q++) {
        s->first[q] = a->first[MIN(first + q, a->count - 1)];
        s->end[q] = a->end[MIN(first + q, a->count - 1)];
        s->peak[q] = -FLT_MAX;
        s->total[q] = 0;
    }
    for (int q = 0; q < STRIP; q += LANES) {
        for (int k = 0; k < a->head.key_size; k += LANES) {
            vbits v[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                v[i] = load_bits(a->queries[MIN(first + q + i, a->count - 1)] + k);
            transpose(v);
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                store_bits(s->queries + (k + i) * STRIP + q, v[i]);
        }
    }
}

static void end_strip(const strip *s, int size, mixture *results, int count)
{
    for (int q = 0; q < count; q++) {
        results[q].peak = s->peak[q];
        results[q].total = s->total[q];
    }
    for (int q = 0; q < count; q += LANES) {
        for (int k = 0; k < size; k += LANES) {
            vbits v[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                v[i] = load_bits(s->mixed + (k + i) * STRIP + q);
            transpose(v);
            for (int i = 0; i < MIN(LANES, count - q); i++)
                store_bits(results[q + i].values + k, v[i]);
        }
    }
}

/* Neither `first` nor `end` falls from one query to the next. */
static void attend_wide(attention *a)
{
    const head_view *h = &a->head;
    strip strips[PANEL / STRIP];
    int used = DIVIDE_UP(a->count, STRIP);
    float *decoded = a->scratch + PANEL * (size_t)(h->key_size + h->value_size);
    for (int q = 0; q < a->count; q += STRIP)
        begin_strip(&strips[q / STRIP], a, q);
    for (int at = a->first[0], end = a->end[a->count - 1]; at < end;) {
        cells c = cells_from(h, at, end);
        readers[h->key_type]->decode(decoded, c.keys, h->key_bytes, h->key_size, c.count);
        memset(decoded + (size_t)c.count * decoded_stride(h->key_size), 0,
               (size_t)(-c.count & 3) * decoded_stride(h->key_size) * sizeof(float));
        for (int i = 0; i < used; i++) {
            strip *s = &strips[i];
            score_strip(s, decoded, h->key_size, c.count, part_of(values_of(h, c), i, used));
            if (at < s->first[STRIP - 1] || at + c.count > s->end[0])
                hide_unseen(s, at, c.count);
            weigh_strip(s, c.count);
        }
        if (c.values != c.keys || h->value_size != h->key_size)
            readers[h->value_type]->decode(decoded, c.values, h->value_bytes, h->value_size, c.count);
        at += c.count;
        extent next = at < end ? keys_of(h, cells_from(h, at, end)) : (extent){0};
        for (int i = 0; i < used; i++)
            mix_strip(&strips[i], decoded, h->value_size, c.count, part_of(next, i, used));
    }
    for (int q = 0; q < a->count; q += STRIP)
        end_strip(&strips[q / STRIP], h->value_size, a->results + q, MIN(STRIP, a->count - q));
}

void IN_VARIANT(install_attention)(kernels *k)
{
    k->attend_narrow = attend_narrow;
    k->attend_wide = attend_wide;
}
