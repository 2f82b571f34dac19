/* delta, short_conv and join. */
#include "backend/reference/steps.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* A ring keeps the input of index i in slot i % slots, so taking rows back needs no work. */
static int ring_slots(const cache *c)
{
    return c->taps + MAX_TENTATIVE;
}

size_t reference_ring_bytes(const cache *c)
{
    return (size_t)ring_slots(c) * (size_t)c->channels * sizeof(double);
}

static void copy_numbers(const cache_copy *copy, double *own, float *stored, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (copy->to_device)
            own[i] = stored[i];
        else
            stored[i] = (float)own[i];
}

void reference_copy_ring(const cache *c, void *memory, const cache_copy *copy)
{
    grid ring = {(void *)((char *)memory + (size_t)copy->unit * reference_ring_bytes(c)), ring_slots(c), c->channels};
    for (int line = 0; line < c->taps - 1; line++) {
        int index = cache_copy_ring_index(copy, c, line);
        float *stored = (float *)copy->stored + (size_t)line * (size_t)c->channels;
        if (index >= 0)
            copy_numbers(copy, grid_row(ring, index % ring.rows), stored, (size_t)c->channels);
        else if (!copy->to_device)
            memset(stored, 0, (size_t)c->channels * sizeof *stored);
    }
}

static void *sequence_memory(const run_view *run, const cache *c, int sequence, size_t sequence_bytes)
{
    return (char *)run->caches[plan_cache_index(run->plan, c)] + (size_t)sequence * sequence_bytes;
}

double *ring_line(const run_view *run, const cache *ring, int sequence, int index)
{
    grid lines = {sequence_memory(run, ring, sequence, reference_ring_bytes(ring)), ring_slots(ring), ring->channels};
    return grid_row(lines, index % lines.rows);
}

void ring_convolve(const run_view *run, const cache *ring, const weight *taps, grid x)
{
    int last = taps->inputs - 1, dilation = last ? (ring->taps - 1) / last : 1;
    for (int r = 0; r < x.rows; r++) {
        const row *at = &run->batch->rows[r];
        size_t line_bytes = (size_t)x.width * sizeof(double);
        memcpy(ring_line(run, ring, at->sequence, at->index), grid_row(x, r), line_bytes);
        double *sums = memset(grid_row(x, r), 0, line_bytes);
        for (int age = MIN(last, at->index / dilation); age >= 0; age--) {
            const double *line = ring_line(run, ring, at->sequence, at->index - age * dilation);
            for (int channel = 0; channel < x.width; channel++)
                sums[channel] += weight_number(taps, channel, last - age) * line[channel];
        }
    }
}

bool reference_short_conv(const run_view *run, const step *s)
{
    const short_conv_step *conv = &s->short_conv;
    int channels = conv->ring->channels;
    grid x = grid_zeros(run, run->rows, channels);
    if (!x.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        const float *b = run_row(run, conv->in, r), *z = b + 2 * (size_t)channels;
        for (int i = 0; i < channels; i++)
            grid_row(x, r)[i] = (double)b[i] * z[i];
    }
    ring_convolve(run, conv->ring, conv->taps, x);
    for (int r = 0; r < run->rows; r++) {
        const float *c = run_row(run, conv->in, r) + channels;
        for (int i = 0; i < channels; i++)
            grid_row(x, r)[i] *= c[i];
    }
    grid_store(run, x, s->out);
    return true;
}

bool reference_join(const run_view *run, const step *s)
{
    const join_step *j = &s->join;
    int width = j->in.width;
    size_t line_bytes = (size_t)width * sizeof(double);
    grid in = grid_load(run, j->in), out = grid_zeros(run, run->rows, 2 * width);
    grid state = j->state.id ? grid_load(run, j->state) : in;
    if (!in.data || !out.data || !state.data)
        return false;
    assert(j->state.id || run->batch->span_count == run->rows);
    grid_norm(in, j->norm, width);
    for (int r = 0; r < run->rows; r++) {
        const row *at = &run->batch->rows[r];
        memcpy(grid_row(out, r), grid_row(in, r), line_bytes);
        if (at->index)
            memcpy(grid_row(out, r) + width, ring_line(run, j->ring, at->sequence, at->index - 1), line_bytes);
        if (!j->state.id)
            continue;
        double *line = memcpy(ring_line(run, j->ring, at->sequence, at->index), grid_row(state, r), line_bytes);
        math_norm(line, width, j->state_norms[0]);
        math_norm(line, width, j->state_norms[1]);
    }
    grid_store(run, out, s->out);
    return true;
}

/* One head of a matrix cache. The state is a line of key_size for each value. An update is all that a row does to it:
 * the strength, the key, the factor of decay for each of its channels, and the value. */
typedef struct head_memory {
    int64_t logged, next_index; /* updates in the log; the index of the first row that the state lacks */
    double numbers[];           /* the state, then MAX_TENTATIVE updates */
} head_memory;

enum { UPDATE_STRENGTH, UPDATE_KEY };

static size_t state_size(const cache *c)
{
    return (size_t)c->key_size * (size_t)c->value_size;
}

static int update_size(const cache *c)
{
    return UPDATE_KEY + 2 * c->key_size + c->value_size;
}

static size_t head_bytes(const cache *c)
{
    return sizeof(head_memory) + (state_size(c) + MAX_TENTATIVE * (size_t)update_size(c)) * sizeof(double);
}

size_t reference_matrix_bytes(const cache *c)
{
    return (size_t)c->heads * head_bytes(c);
}

void reference_copy_matrix(const cache *c, void *memory, const cache_copy *copy)
{
    char *heads = (char *)memory + (size_t)copy->unit * reference_matrix_bytes(c);
    for (size_t head = 0; head < (size_t)c->heads; head++) {
        head_memory *kept = (void *)(heads + head * head_bytes(c));
        if (copy->to_device)
            kept->logged = 0, kept->next_index = copy->length;
        assert(kept->next_index == copy->length);
        copy_numbers(copy, kept->numbers, (float *)copy->stored + head * state_size(c), state_size(c));
    }
}

static void apply_update(grid state, const double *update)
{
    const double *k = update + UPDATE_KEY, *decays = k + state.width, *v = decays + state.width;
    for (int j = 0; j < state.rows; j++) {
        double *line = grid_row(state, j);
        for (int i = 0; i < state.width; i++)
            line[i] *= decays[i];
        double d = update[UPDATE_STRENGTH] * (v[j] - math_dot(line, k, state.width));
        for (int i = 0; i < state.width; i++)
            line[i] += k[i] * d;
    }
}

static void scale_to_length(double *x, int count, double length)
{
    double factor = length / sqrt(math_dot(x, x, count) + 1e-6);
    for (int i = 0; i < count; i++)
        x[i] *= factor;
}

/* Turns a row of the convolution into queries, keys and values. */
static void activate(const delta_step *d, double *mixed)
{
    int size = d->state->key_size;
    for (int i = 0; i < d->qkv.width; i++)
        mixed[i] *= math_sigmoid(mixed[i]);
    for (int head = 0; head < 2 * d->key_heads; head++)
        scale_to_length(mixed + (size_t)head * (size_t)size, size, head < d->key_heads ? 1 / sqrt(size) : 1);
}

typedef struct delta_work {
    const run_view *run;
    const delta_step *step;
    grid mixed, out;
    grid state;     /* of the head at hand, tentative rows included */
    double *update; /* of the row at hand */
} delta_work;

static double find_decay(const delta_work *work, int r, int head, int column)
{
    const delta_step *d = work->step;
    double rate = weight_number(d->decay, 0, head);
    double alpha =
        run_row(work->run, d->alpha, r)[column] + (d->alpha_bias ? weight_number(d->alpha_bias, 0, column) : 0);
    return exp(d->decay_floor != 0 ? d->decay_floor * math_sigmoid(-rate * alpha) : rate * math_softplus(alpha));
}

static void advance_row(const delta_work *work, int r, int head)
{
    const delta_step *d = work->step;
    size_t key_size = (size_t)d->state->key_size, value_size = (size_t)d->state->value_size;
    size_t keys_width = (size_t)d->key_heads * key_size;
    const double *q = grid_row(work->mixed, r) + (size_t)(head % d->key_heads) * key_size;
    const double *v = grid_row(work->mixed, r) + 2 * keys_width + (size_t)head * value_size;

    double *decays = work->update + UPDATE_KEY + key_size;
    int own_decays = d->alpha.width / d->state->heads;
    for (int i = 0; i < d->state->key_size; i++)
        decays[i] = i < own_decays ? find_decay(work, r, head, head * own_decays + i) : decays[0];
    work->update[UPDATE_STRENGTH] = math_sigmoid(run_row(work->run, d->beta, r)[head]);
    memcpy(work->update + UPDATE_KEY, q + keys_width, key_size * sizeof(double));
    memcpy(decays + key_size, v, value_size * sizeof(double));
    apply_update(work->state, work->update);

    double *out = grid_row(work->out, r) + (size_t)head * value_size;
    const float *gate = run_row(work->run, d->gate, r) + (size_t)head * value_size;
    for (int j = 0; j < work->state.rows; j++)
        out[j] = math_dot(grid_row(work->state, j), q, work->state.width);
    math_norm(out, work->state.rows, d->norm);
    for (int j = 0; j < work->state.rows; j++)
        out[j] *= (d->sigmoid_gate ? 1 : gate[j]) * math_sigmoid(gate[j]);
}

static void advance_span(const delta_work *work, const span *rows, int head)
{
    const cache *c = work->step->state;
    const row *start = &work->run->batch->rows[rows->first];
    char *heads = sequence_memory(work->run, c, start->sequence, reference_matrix_bytes(c));
    head_memory *kept = (void *)(heads + (size_t)head * head_bytes(c));
    grid log = {kept->numbers + state_size(c), MAX_TENTATIVE, update_size(c)};
    size_t state_bytes = state_size(c) * sizeof(double);

    if (start->index == 0)
        memset(kept, 0, head_bytes(c));
    assert(rows->replay <= kept->logged && kept->next_index + rows->replay == start->index);
    memcpy(work->state.data, kept->numbers, state_bytes);
    for (int i = 0; i < rows->replay; i++)
        apply_update(work->state, grid_row(log, i));

    int confirmed = rows->count - rows->tentative;
    for (int i = 0; i < confirmed; i++)
        advance_row(work, rows->first + i, head);
    memcpy(kept->numbers, work->state.data, state_bytes);
    for (int i = 0; i < rows->tentative; i++) {
        advance_row(work, rows->first + confirmed + i, head);
        memcpy(grid_row(log, i), work->update, (size_t)log.width * sizeof(double));
    }
    kept->logged = rows->tentative;
    kept->next_index = start->index + confirmed;
}

bool reference_delta(const run_view *run, const step *s)
{
    const delta_step *d = &s->delta;
    delta_work work = {
        .run = run,
        .step = d,
        .mixed = grid_load(run, d->qkv),
        .out = grid_zeros(run, run->rows, s->out.width),
        .state = grid_zeros(run, d->state->value_size, d->state->key_size),
        .update = grid_zeros(run, 1, update_size(d->state)).data,
    };
    if (!work.mixed.data || !work.out.data || !work.state.data || !work.update)
        return false;
    ring_convolve(run, d->ring, d->taps, work.mixed);
    for (int r = 0; r < run->rows; r++)
        activate(d, grid_row(work.mixed, r));
    for (int i = 0; i < run->batch->span_count; i++)
        for (int head = 0; head < d->state->heads; head++)
            advance_span(&work, &run->batch->spans[i], head);
    grid_store(run, work.out, s->out);
    return true;
}
