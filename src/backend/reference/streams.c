/* merge, spread, lookup and inject. */
#include "backend/reference/steps.h"
#include "plan/lookup.h"

#include <math.h>
#include <string.h>

static double mix_logit(const run_view *run, const stream_mix *mix, int streams, int r, int i)
{
    double logit = run_row(run, mix->logits, r)[i];
    if (!mix->scales)
        return logit;
    return weight_number(mix->scales, 0, MIN(i / streams, 2)) * logit + weight_number(mix->biases, 0, i);
}

/* Each stream of a row by itself, with its own part of the gain. */
static void norm_streams(double *x, int streams, int width, norm n)
{
    for (int j = 0; j < streams; j++)
        math_norm(x + (size_t)j * (size_t)width, width, (norm){n.epsilon});
    for (int i = 0; n.gain && i < streams * width; i++)
        x[i] *= weight_number(n.gain, 0, i);
}

static bool find_gates(const run_view *run, const merge_step *m, grid gates)
{
    grid low = grid_load(run, m->mix.logits);
    for (int r = 0; low.data && r < low.rows; r++)
        for (int i = 0; i < low.width; i++)
            grid_row(low, r)[i] = math_glu(GLU_SILU, grid_row(low, r)[i], 1);
    return low.data && grid_multiply(run, m->gates, 0, low, gates, 0);
}

bool reference_merge(const run_view *run, const step *s)
{
    const merge_step *m = &s->merge;
    int width = s->out.width;
    grid gates = grid_zeros(run, run->rows, m->gates ? m->in.width : 0), out = grid_zeros(run, run->rows, width);
    if (!gates.data || !out.data || (m->gates && !find_gates(run, m, gates)))
        return false;
    for (int r = 0; r < run->rows; r++)
        for (int j = 0; j < m->streams; j++) {
            bool is_mean = m->gates || !m->mix.logits.id;
            double share =
                is_mean ? 1.0 / m->streams : math_sigmoid(mix_logit(run, &m->mix, m->streams, r, j)) + m->mix.epsilon;
            for (int i = 0, at = j * width; i < width; i++, at++)
                grid_row(out, r)[i] +=
                    share * (m->gates ? math_sigmoid(grid_row(gates, r)[at]) : 1) * run_row(run, m->in, r)[at];
        }
    grid_store(run, out, s->out);
    return true;
}

typedef double stream_matrix[MAX_STREAMS][MAX_STREAMS];

static void divide_by_sums(stream_matrix m, int n, bool of_columns, double epsilon)
{
    for (int a = 0; a < n; a++) {
        double sum = epsilon;
        for (int b = 0; b < n; b++)
            sum += of_columns ? m[b][a] : m[a][b];
        for (int b = 0; b < n; b++)
            *(of_columns ? &m[b][a] : &m[a][b]) /= sum;
    }
}

static void sinkhorn(const run_view *run, const spread_step *p, int r, stream_matrix m)
{
    int n = p->streams;
    for (int i = 0; i < n; i++) {
        double top = -INFINITY, sum = 0;
        for (int j = 0; j < n; j++)
            top = fmax(top, m[i][j] = mix_logit(run, &p->mix, n, r, (2 + i) * n + j));
        for (int j = 0; j < n; j++)
            sum += m[i][j] = exp(m[i][j] - top);
        for (int j = 0; j < n; j++)
            m[i][j] = m[i][j] / sum + p->mix.epsilon;
    }
    for (int turn = 1; turn < 2 * p->rounds; turn++)
        divide_by_sums(m, n, turn % 2, p->mix.epsilon);
}

/* `y` starts as zeros. */
static void spread_row(const run_view *run, const spread_step *p, int r, grid y)
{
    int n = p->streams;
    bool is_whole = p->mix.logits.width > n;
    stream_matrix m = {0};
    for (int i = 0; i < n; i++)
        m[i][i] = 1;
    if (is_whole)
        sinkhorn(run, p, r, m);
    for (int j = 0; j < n; j++) {
        double share = p->mix.logits.id ? 2 * math_sigmoid(mix_logit(run, &p->mix, n, r, is_whole ? n + j : j)) : 1;
        for (int at = 0; p->update.id && at < y.width; at++)
            grid_row(y, j)[at] = share * run_row(run, p->update, r)[at];
        for (int i = 0; p->in[0].id && i < n; i++)
            for (int at = 0; (is_whole || i == j) && at < y.width; at++)
                grid_row(y, j)[at] += m[i][j] * run_row(run, p->in[i], r)[at];
    }
}

bool reference_spread(const run_view *run, const step *s)
{
    const spread_step *p = &s->spread;
    int width = MAX(p->in[0].width, p->update.width), all = p->streams * width;
    grid out = grid_zeros(run, run->rows, s->out.width);
    if (!out.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        double *y = grid_row(out, r);
        spread_row(run, p, r, (grid){y, p->streams, width});
        if (out.width > all)
            norm_streams(memcpy(y + all, y, (size_t)all * sizeof *y), p->streams, width, p->norm);
    }
    grid_store(run, out, s->out);
    return true;
}

bool reference_lookup(const run_view *run, const step *s)
{
    const lookup_step *l = &s->lookup;
    size_t width = (size_t)l->table->inputs;
    for (int r = 0; r < run->rows; r++) {
        const row *at = &run->batch->rows[r];
        *ring_line(run, l->ring, at->sequence, at->index) = at->token;
        uint64_t hash = (uint64_t)at->token * l->multipliers[0];
        int32_t token = -1;
        for (int age = 1, j = 0; age < l->ring->taps; age++) {
            bool is_beyond = token == l->boundary || age > at->index;
            token = is_beyond ? l->boundary : (int32_t)*ring_line(run, l->ring, at->sequence, at->index - age);
            hash ^= (uint64_t)token * l->multipliers[age];
            for (; j < age * l->heads; j++)
                lookup_decode(l, j, lookup_find(l, j, hash), run_row(run, s->out, r) + (size_t)j * width);
        }
    }
    return true;
}

bool reference_inject(const run_view *run, const step *s)
{
    const inject_step *j = &s->inject;
    int width = j->update.width, streams = j->in.width / width;
    grid x = grid_load(run, j->in), keys = grid_load(run, j->keys), out = grid_load(run, j->in);
    grid u = grid_zeros(run, run->rows, j->in.width);
    if (!x.data || !keys.data || !out.data || !u.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        norm_streams(grid_row(x, r), streams, width, j->in_norm);
        norm_streams(grid_row(keys, r), streams, width, j->key_norm);
        for (int first = 0; first < x.width; first += width) {
            double fit = math_dot(grid_row(x, r) + first, grid_row(keys, r) + first, width) / sqrt(width);
            double share = math_sigmoid(fit == 0 ? 0 : copysign(sqrt(fmax(fabs(fit), 1e-6)), fit));
            for (int i = 0; i < width; i++)
                grid_row(out, r)[first + i] += grid_row(u, r)[first + i] = share * run_row(run, j->update, r)[i];
        }
        norm_streams(grid_row(u, r), streams, width, j->update_norm);
    }
    ring_convolve(run, j->ring, j->taps, u);
    for (int r = 0; r < run->rows; r++)
        for (int i = 0; i < out.width; i++)
            grid_row(out, r)[i] += math_glu(GLU_SILU, grid_row(u, r)[i], 1);
    grid_store(run, out, s->out);
    return true;
}
