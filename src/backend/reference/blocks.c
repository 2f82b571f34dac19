/* compress and select. */
#include "backend/reference/steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Turns the ring's line of `index` into z, followed by g. */
static void prepare_line(const compress_step *c, const double *kept, int index, double *z)
{
    int width = c->in.width;
    double mean = 0;
    for (int i = 0; c->in_norm.epsilon != 0 && i < width; i++)
        mean += kept[i] / width;
    for (int i = 0; i < width; i++)
        z[i] = kept[i] - mean;
    math_norm(z, width, c->in_norm);
    for (int i = 0; i < width; i++) {
        z[i] += c->in_bias ? weight_number(c->in_bias, 0, i) : 0;
        z[width + i] = (c->gate.id ? kept[width + i] : 0) +
                       (c->gate_bias ? weight_number(c->gate_bias, index % c->cache->stride, i) : 0);
    }
}

/* Line `age` of `lines` is for the row that many before `last`. */
static void pool_block(const run_view *run, const compress_step *c, const row *last, grid lines, double *key)
{
    int size = c->cache->key_size, stride = c->cache->stride, width = c->in.width;
    int count = MIN(c->ring->taps, last->index + 1);
    for (int age = 0; age < count; age++) {
        double *line = grid_row(lines, age);
        prepare_line(c, ring_line(run, c->ring, last->sequence, last->index - age), last->index - age, line);
        if (age < stride && width > size)
            memmove(line, line + size, (size_t)(lines.width - size) * sizeof *line);
    }
    for (int i = 0; i < size; i++) {
        double top = -INFINITY, total = 0, sum = 0;
        for (int age = 0; age < count; age++)
            top = fmax(top, grid_row(lines, age)[width + i]);
        for (int age = 0; age < count; age++) {
            double share = exp(grid_row(lines, age)[width + i] - top);
            total += share;
            sum += share * grid_row(lines, age)[i];
        }
        key[i] = sum / total;
    }
    math_norm(key, size, c->norm);
    math_turn(key, &c->rope, last->position - (stride - 1));
}

bool reference_compress(const run_view *run, const step *s)
{
    const compress_step *c = &s->compress;
    grid lines = grid_zeros(run, c->ring->taps, 2 * c->in.width), key = grid_zeros(run, 1, c->cache->key_size);
    if (!lines.data || !key.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        const row *at = &run->batch->rows[r];
        double *kept = ring_line(run, c->ring, at->sequence, at->index);
        for (int i = 0; i < c->ring->channels; i++)
            kept[i] = i < c->in.width ? run_row(run, c->in, r)[i] : run_row(run, c->gate, r)[i - c->in.width];
        if ((at->index + 1) % c->cache->stride)
            continue;
        pool_block(run, c, at, lines, key.data);
        cell_write(run, (cell_place){c->cache, at->sequence, at->index}, key.data, NULL);
    }
    return true;
}

typedef struct rated {
    double rating;
    int block;
} rated;

static int best_first(const void *left, const void *right)
{
    const rated *a = left, *b = right;
    return a->rating > b->rating ? -1 : a->rating < b->rating ? 1 : b->block - a->block;
}

static int rising(const void *left, const void *right)
{
    return ((const rated *)left)->block - ((const rated *)right)->block;
}

/* `keys` has the blocks that the row sees, and `ratings` room for as many. */
static void select_row(const run_view *run, const step *s, int r, double *queries, grid keys, rated *ratings)
{
    const select_step *c = &s->select;
    grid q = {queries, c->q.width / keys.width, keys.width};
    for (int head = 0; head < q.rows; head++) {
        math_norm(grid_row(q, head), q.width, c->q_norm);
        math_turn(grid_row(q, head), &c->rope, run->batch->rows[r].position);
    }
    for (int block = 0; block < keys.rows; block++) {
        double sum = 0;
        for (int head = 0; head < q.rows; head++)
            sum += (c->shares.id ? run_row(run, c->shares, r)[head] : 1) *
                   fmax(0, math_dot(grid_row(q, head), grid_row(keys, block), q.width));
        ratings[block] = (rated){isnan(sum) ? 0 : sum, block};
    }
    int kept = MIN(c->count, keys.rows);
    qsort(ratings, (size_t)keys.rows, sizeof *ratings, best_first);
    qsort(ratings, (size_t)kept, sizeof *ratings, rising);
    for (int i = 0; i < c->count; i++)
        run_row(run, s->out, r)[i] = i < kept ? (float)ratings[i].block : -1;
}

bool reference_select(const run_view *run, const step *s)
{
    const cache *c = s->select.cache;
    grid q = grid_load(run, s->select.q);
    for (const span *rows = run->batch->spans; q.data && rows < run->batch->spans + run->batch->span_count; rows++) {
        const row *start = &run->batch->rows[rows->first];
        grid keys = grid_zeros(run, (start->index + rows->count) / c->stride, c->key_size);
        rated *ratings = arena_alloc(run->scratch, (size_t)keys.rows, sizeof *ratings);
        if (!keys.data || !ratings)
            return false;
        for (int block = 0; block < keys.rows; block++)
            cell_read(run, (cell_place){c, start->sequence, (block + 1) * c->stride - 1}, grid_row(keys, block), NULL);
        for (int i = 0; i < rows->count; i++) {
            keys.rows = (start->index + i + 1) / c->stride;
            select_row(run, s, rows->first + i, grid_row(q, rows->first + i), keys, ratings);
        }
    }
    return q.data != NULL;
}
