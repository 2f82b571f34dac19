/* attend and sparse_attend. */
#include "backend/reference/steps.h"

#include <math.h>

static void norm_head(double *x, int size, norm n)
{
    math_norm(x, n.gain ? n.gain->inputs : size, n);
}

static bool store_rows(const run_view *run, const attend_step *a)
{
    const cache *c = a->cache;
    grid keys = grid_load(run, a->k), values = grid_load(run, a->v);
    if (!keys.data || !values.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        const row *at = &run->batch->rows[r];
        for (int head = 0; head < c->heads; head++) {
            double *k = grid_row(keys, r) + (size_t)head * (size_t)c->key_size;
            double *v = c->value_in_key ? NULL : grid_row(values, r) + (size_t)head * (size_t)c->value_size;
            norm_head(k, c->key_size, a->k_norm);
            math_turn_row(k, a, at);
            if (v)
                norm_head(v, c->value_size, a->v_norm);
            cell_write(run, (cell_place){c, at->sequence, at->index, head}, k, v);
        }
    }
    return true;
}

static int first_visible(const cache *c, int index)
{
    return c->window ? MAX(0, index + 1 - c->window) : 0;
}

/* One cache head of the cells that a span may see, decoded: `tokens` cells from `first`, then those of the summary. */
typedef struct history {
    int first, tokens;
    grid keys, values;
    int *seen, seen_count; /* the lines that the row at hand attends to */
    double *scores;        /* scratch, one for each line */
} history;

static bool load_history(const run_view *run, const sparse_attend_step *a, const span *rows, int head, history *h)
{
    const cache *c = a->attend.cache;
    const row *start = &run->batch->rows[rows->first];
    int end = start->index + rows->count;
    h->first = first_visible(c, start->index);
    h->tokens = end - h->first;
    int blocks = a->summary ? end / a->summary->stride : 0, count = h->tokens + blocks;
    h->keys = grid_zeros(run, count, c->key_size);
    h->values = c->value_in_key ? h->keys : grid_zeros(run, count, c->value_size);
    h->scores = grid_zeros(run, 1, count).data;
    h->seen = arena_alloc(run->scratch, (size_t)count, sizeof *h->seen);
    if (!h->keys.data || !h->values.data || !h->scores || !h->seen)
        return false;
    for (int i = 0; i < h->tokens; i++)
        cell_read(run, (cell_place){c, start->sequence, h->first + i, head}, grid_row(h->keys, i),
                  grid_row(h->values, i));
    for (int i = 0; i < blocks; i++)
        cell_read(run, (cell_place){a->summary, start->sequence, (i + 1) * a->summary->stride - 1},
                  grid_row(h->keys, h->tokens + i), NULL);
    return true;
}

static void see(history *h, int first, int end)
{
    for (int line = first; line < end; line++)
        h->seen[h->seen_count++] = line;
}

static void list_seen(const run_view *run, const sparse_attend_step *a, int r, history *h)
{
    int end = run->batch->rows[r].index + 1;
    bool chooses_tokens = a->chosen.id && !a->summary;
    h->seen_count = 0;
    for (int i = 0; i < a->chosen.width && run_row(run, a->chosen, r)[i] >= 0; i++) {
        int block = (int)run_row(run, a->chosen, r)[i];
        if (chooses_tokens)
            see(h, block * a->stride, (block + 1) * a->stride);
        else
            see(h, h->tokens + block, h->tokens + block + 1);
    }
    if (a->summary && !a->chosen.id)
        see(h, h->tokens, h->tokens + end / a->summary->stride);
    see(h, chooses_tokens ? end - end % a->stride : first_visible(a->attend.cache, end - 1) - h->first, end - h->first);
    if (a->attend.sees_ahead)
        see(h, end - h->first, end - h->first + run->batch->rows[r].ahead);
}

/* `query` is followed by its gate, if any, and is changed. `out` starts as zeros. */
static void attend_head(const attend_step *a, const history *h, const row *at, int head, double *query, double *out)
{
    const cache *c = a->cache;
    norm_head(query, c->key_size, a->q_norm);
    math_turn_row(query, a, at);

    double sink = a->sinks ? weight_number(a->sinks, 0, head) : -INFINITY;
    double top = sink;
    for (int i = 0; i < h->seen_count; i++) {
        h->scores[i] = a->scale * math_dot(query, grid_row(h->keys, h->seen[i]), c->key_size);
        top = MAX(top, h->scores[i]);
    }
    double total = exp(sink - top);
    for (int i = 0; i < h->seen_count; i++) {
        double share = exp(h->scores[i] - top);
        const double *v = grid_row(h->values, h->seen[i]);
        total += share;
        for (int j = 0; j < c->value_size; j++)
            out[j] += share * v[j];
    }
    for (int j = 0; j < c->value_size; j++)
        out[j] *= (a->gated ? math_sigmoid(query[c->key_size + j]) : 1) / total;
}

static bool attend_span(const run_view *run, const sparse_attend_step *sparse, const span *rows, grid q, grid out)
{
    const attend_step *a = &sparse->attend;
    int group = a->heads / a->cache->heads;
    size_t query_size = (size_t)(q.width / a->heads), value_size = (size_t)a->cache->value_size;
    bool loaded = true;
    for (int cache_head = 0; loaded && cache_head < a->cache->heads; cache_head++) {
        arena scratch = {0};
        run_view for_head = *run;
        for_head.scratch = &scratch;
        history h;
        loaded = load_history(&for_head, sparse, rows, cache_head, &h);
        for (int r = rows->first; loaded && r < rows->first + rows->count; r++) {
            const row *at = &run->batch->rows[r];
            list_seen(run, sparse, r, &h);
            for (int head = cache_head * group; head < (cache_head + 1) * group; head++) {
                double *result = grid_row(out, r) + (size_t)head * value_size;
                attend_head(a, &h, at, head, grid_row(q, r) + (size_t)head * query_size, result);
                if (sparse->turns_back)
                    math_turn(result, &a->rope, -at->position);
            }
        }
        arena_free(&scratch);
    }
    return loaded;
}

static bool attend(const run_view *run, const sparse_attend_step *sparse, value result)
{
    const attend_step *a = &sparse->attend;
    if (!a->heads)
        return store_rows(run, a);
    grid q = grid_load(run, a->q);
    grid out = grid_zeros(run, run->rows, result.width);
    if (!q.data || !out.data || (a->k.id && !store_rows(run, a)))
        return false;
    for (int i = 0; i < run->batch->span_count; i++)
        if (!attend_span(run, sparse, &run->batch->spans[i], q, out))
            return false;
    grid_store(run, out, result);
    return true;
}

bool reference_attend(const run_view *run, const step *s)
{
    return attend(run, &(sparse_attend_step){s->attend}, s->out);
}

bool reference_sparse_attend(const run_view *run, const step *s)
{
    return attend(run, &s->sparse_attend, s->out);
}
