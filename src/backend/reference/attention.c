/* attend. A page is its cells in order, a cell its heads, and a head its key and then its value, each in its type. */
#include "backend/reference/steps.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static size_t key_bytes(const cache *c)
{
    return cache_cell_bytes(c, false);
}

static size_t head_bytes(const cache *c)
{
    return key_bytes(c) + cache_cell_bytes(c, true);
}

size_t reference_page_bytes(const cache *c)
{
    return head_bytes(c) * (size_t)c->heads * PAGE_CELLS;
}

void reference_copy_page(const cache *c, void *memory, const cache_copy *copy)
{
    char *own = (char *)memory + (size_t)copy->unit * reference_page_bytes(c);
    for (int i = 0; i < PAGE_CELLS * c->heads * 2; i++) {
        bool of_values = i % 2;
        char *stored = (char *)copy->stored + cache_cell_at(c, of_values, i / 2 % c->heads, i / 2 / c->heads);
        memcpy(copy->to_device ? own : stored, copy->to_device ? stored : own, cache_cell_bytes(c, of_values));
        own += cache_cell_bytes(c, of_values);
    }
}

static char *find_head(const run_view *run, const cache *c, int sequence, int index, int head)
{
    assert(index / PAGE_CELLS < run->limits->table_length);
    const int32_t *table = run->batch->pages[c->pool] + (size_t)sequence * (size_t)run->limits->table_length;
    int32_t page = table[index / PAGE_CELLS];
    assert(page >= 0 && page < run->limits->pages[c->pool]);
    size_t cell = (size_t)page * PAGE_CELLS + (size_t)(index % PAGE_CELLS);
    char *memory = run->caches[plan_cache_index(run->plan, c)];
    return memory + (cell * (size_t)c->heads + (size_t)head) * head_bytes(c);
}

static void norm_head(double *x, int size, norm n)
{
    math_norm(x, n.gain ? n.gain->inputs : size, n);
}

static void turn_head(double *x, const rope *r, int position)
{
    int pairs = r->frequencies ? r->frequencies->inputs : 0;
    for (int m = 0; m < pairs; m++) {
        double angle = position * weight_number(r->frequencies, 0, m);
        double *a = x + r->offset + (r->adjacent ? 2 * m : m);
        double *b = a + (r->adjacent ? 1 : pairs);
        double turned_a = *a * cos(angle) - *b * sin(angle);
        double turned_b = *a * sin(angle) + *b * cos(angle);
        *a = r->magnitude * turned_a;
        *b = r->magnitude * turned_b;
    }
}

/* `floats` is scratch of `count` values, in both directions. */
static void encode(quant_type type, const double *x, int count, float *floats, void *stored)
{
    for (int i = 0; i < count; i++)
        floats[i] = (float)x[i];
    quant_describe(type)->encode(floats, stored, (size_t)count);
}

static void decode(quant_type type, const void *stored, int count, float *floats, double *x)
{
    quant_describe(type)->decode(stored, floats, (size_t)count);
    for (int i = 0; i < count; i++)
        x[i] = floats[i];
}

static bool store_rows(const run_view *run, const attend_step *a, float *floats)
{
    const cache *c = a->cache;
    grid keys = grid_load(run, a->k), values = grid_load(run, a->v);
    if (!keys.data || !values.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        const row *at = &run->batch->rows[r];
        for (int head = 0; head < c->heads; head++) {
            char *stored = find_head(run, c, at->sequence, at->index, head);
            double *k = grid_row(keys, r) + (size_t)head * (size_t)c->key_size;
            norm_head(k, c->key_size, a->k_norm);
            turn_head(k, &a->rope, at->position);
            encode(c->key_type, k, c->key_size, floats, stored);
            if (c->value_in_key)
                continue;
            double *v = grid_row(values, r) + (size_t)head * (size_t)c->value_size;
            norm_head(v, c->value_size, a->v_norm);
            encode(c->value_type, v, c->value_size, floats, stored + key_bytes(c));
        }
    }
    return true;
}

static int first_visible(const cache *c, int index)
{
    return c->window ? MAX(0, index + 1 - c->window) : 0;
}

/* One cache head of the cells that a span sees, decoded. Row 0 of each grid is cell `first`. */
typedef struct history {
    int first;
    grid keys, values;
    double *scores; /* scratch, one for each cell */
} history;

static bool load_history(const run_view *run, const cache *c, const span *rows, int head, float *floats, history *h)
{
    const row *start = &run->batch->rows[rows->first];
    h->first = first_visible(c, start->index);
    int count = start->index + rows->count - h->first;
    h->keys = grid_zeros(run, count, c->key_size);
    h->values = c->value_in_key ? h->keys : grid_zeros(run, count, c->value_size);
    h->scores = grid_zeros(run, 1, count).data;
    if (!h->keys.data || !h->values.data || !h->scores)
        return false;
    for (int i = 0; i < count; i++) {
        const char *stored = find_head(run, c, start->sequence, h->first + i, head);
        decode(c->key_type, stored, c->key_size, floats, grid_row(h->keys, i));
        if (!c->value_in_key)
            decode(c->value_type, stored + key_bytes(c), c->value_size, floats, grid_row(h->values, i));
    }
    return true;
}

/* `query` is followed by its gate, if any, and is changed. `out` starts as zeros. */
static void attend_head(const attend_step *a, const history *h, const row *at, int head, double *query, double *out)
{
    const cache *c = a->cache;
    norm_head(query, c->key_size, a->q_norm);
    turn_head(query, &a->rope, at->position);

    int first = first_visible(c, at->index) - h->first, last = at->index - h->first;
    double sink = a->sinks ? weight_number(a->sinks, 0, head) : -INFINITY;
    double top = sink;
    for (int i = first; i <= last; i++) {
        h->scores[i] = a->scale * math_dot(query, grid_row(h->keys, i), c->key_size);
        top = MAX(top, h->scores[i]);
    }
    double total = exp(sink - top);
    for (int i = first; i <= last; i++) {
        double share = exp(h->scores[i] - top);
        const double *v = grid_row(h->values, i);
        total += share;
        for (int j = 0; j < c->value_size; j++)
            out[j] += share * v[j];
    }
    for (int j = 0; j < c->value_size; j++)
        out[j] *= (a->gated ? math_sigmoid(query[c->key_size + j]) : 1) / total;
}

static bool attend_span(const run_view *run, const attend_step *a, const span *rows, float *floats, grid q, grid out)
{
    int group = a->heads / a->cache->heads;
    size_t query_size = (size_t)(q.width / a->heads), value_size = (size_t)a->cache->value_size;
    bool loaded = true;
    for (int cache_head = 0; loaded && cache_head < a->cache->heads; cache_head++) {
        arena scratch = {0};
        run_view for_head = *run;
        for_head.scratch = &scratch;
        history h;
        loaded = load_history(&for_head, a->cache, rows, cache_head, floats, &h);
        for (int r = rows->first; loaded && r < rows->first + rows->count; r++)
            for (int head = cache_head * group; head < (cache_head + 1) * group; head++)
                attend_head(a, &h, &run->batch->rows[r], head, grid_row(q, r) + (size_t)head * query_size,
                            grid_row(out, r) + (size_t)head * value_size);
        arena_free(&scratch);
    }
    return loaded;
}

bool reference_attend(const run_view *run, const step *s)
{
    const attend_step *a = &s->attend;
    float *floats = arena_alloc(run->scratch, (size_t)MAX(a->cache->key_size, a->cache->value_size), sizeof *floats);
    if (!a->heads)
        return floats && store_rows(run, a, floats);
    grid q = grid_load(run, a->q);
    grid out = grid_zeros(run, run->rows, s->out.width);
    if (!floats || !q.data || !out.data || (a->k.id && !store_rows(run, a, floats)))
        return false;
    for (int i = 0; i < run->batch->span_count; i++)
        if (!attend_span(run, a, &run->batch->spans[i], floats, q, out))
            return false;
    grid_store(run, out, s->out);
    return true;
}
