/* delta. A task takes one head of one span from the convolution to the result, a few rows at a time.
 *
 * A row needs only S'k and S'q of the state before it: with g its decay, its change is d = beta * (v - g S'k) and its
 * result g S'q + (k . q) d. So its own update waits, and is made by the sweep that reads the state for the next row.
 * A replayed row is an update that has waited in the log, and meets the same arithmetic.
 * Where each line of the state has its own decay, the sweep reads with g k and g q.
 *
 * A span of more than FEW_ROWS goes in chunks for as long as it can, and sweeps only the rest. */
#include "backend/cpu/convolution.h"

#include <math.h>
#include <string.h>

enum { MOST_SWEPT = MAX_TENTATIVE + CHUNK_ROWS - 1 };
_Static_assert(CHUNK_SCRATCH_KEYS <= 2 * MOST_SWEPT, "a chunk's scratch is where a sweep has its readers");
_Static_assert((int)FEW_ROWS <= MOST_SWEPT, "a short span is swept at once");

typedef struct recurrence {
    const step_run *run;
    const delta_step *step;
    size_t key_stride, value_stride; /* padded */
    bool by_line;                    /* each line of a state decays by itself */
    float *room;                     /* for each worker: the arrays of a head_work */
    size_t room_floats;
} recurrence;

/* One head of one sequence: the state, by groups of columns, and then the log's four arrays. */
typedef struct head_memory {
    float *state, *keys, *changes, *decays, *line_decays;
} head_memory;

static size_t padded_columns(const cache *c)
{
    return ROUND_UP((size_t)c->value_size, STATE_COLUMNS);
}

/* Up to the decays of the lines, which most models never touch. */
static size_t common_floats(const cache *c)
{
    return (size_t)c->key_size * padded_columns(c) + MAX_TENTATIVE * ((size_t)c->key_size + padded_columns(c) + 1);
}

static size_t head_floats(const cache *c)
{
    return common_floats(c) + MAX_TENTATIVE * (size_t)c->key_size;
}

size_t cpu_matrix_bytes(const cache *c)
{
    return (size_t)c->heads * head_floats(c) * sizeof(float);
}

void cpu_copy_matrix(const cache *c, void *memory, const cache_copy *copy)
{
    size_t keys = (size_t)c->key_size;
    for (size_t head = 0; head < (size_t)c->heads; head++) {
        float *state = (float *)memory + ((size_t)copy->unit * (size_t)c->heads + head) * head_floats(c);
        if (copy->to_device && padded_columns(c) != (size_t)c->value_size)
            memset(state, 0, keys * padded_columns(c) * sizeof *state);
        for (size_t column = 0; column < (size_t)c->value_size; column++) {
            float *own = state + column / STATE_COLUMNS * STATE_COLUMNS * keys + column % STATE_COLUMNS;
            float *stored = (float *)copy->stored + (head * (size_t)c->value_size + column) * keys;
            for (size_t key = 0; copy->to_device && key < keys; key++)
                own[key * STATE_COLUMNS] = stored[key];
            for (size_t key = 0; !copy->to_device && key < keys; key++)
                stored[key] = own[key * STATE_COLUMNS];
        }
    }
}

static head_memory find_head(const step_run *run, const cache *c, int sequence, int head)
{
    head_memory m = {cache_memory(run, c)};
    m.state += ((size_t)sequence * (size_t)c->heads + (size_t)head) * head_floats(c);
    m.keys = m.state + (size_t)c->key_size * padded_columns(c);
    m.changes = m.keys + MAX_TENTATIVE * (size_t)c->key_size;
    m.decays = m.changes + MAX_TENTATIVE * padded_columns(c);
    m.line_decays = m.decays + MAX_TENTATIVE;
    return m;
}

static recurrence lay_out(const step_run *run)
{
    const delta_step *d = &run->step->delta;
    recurrence job = {run, d, ROUND_UP((size_t)d->state->key_size, GRAIN), padded_columns(d->state)};
    job.by_line = d->alpha.width > d->state->heads;
    job.room_floats = MOST_SWEPT * (5 * job.key_stride + job.value_stride) + job.key_stride * STATE_COLUMNS;
    job.room = carve(run->scratch, (size_t)run->workers, job.room_floats * sizeof(float));
    return job;
}

enum { QUERY, KEY, VALUE, PARTS };

/* One head of one span, and its rows at hand. */
typedef struct head_work {
    const recurrence *job;
    const span *rows;
    int head;
    head_memory memory;
    convolution parts[PARTS];

    int first, count;
    float *keys, *queries, *values; /* by row, padded with zeros. Results take the place of the values */
    float *spare;                   /* columns of a state that has gone on into tentative rows */
    float *line_decays;             /* if lines decay by themselves: by row, like the keys */
    float *readers;                 /* with those: the keys and then the queries, each times its row's decays */
    row_factors factors[MOST_SWEPT];
} head_work;

static convolution convolution_of(const step_run *run, const span *rows, int first_channel, int channels)
{
    const delta_step *d = &run->step->delta;
    return (convolution){d->ring,
                         rows,
                         first_channel,
                         channels,
                         value_row(run, d->qkv, 0) + first_channel,
                         (size_t)run->plan->values[d->qkv.id].width};
}

static head_work find_work(const recurrence *job, int task, int worker)
{
    const step_run *run = job->run;
    const cache *c = job->step->state;
    head_work w = {job, &run->batch->spans[task / c->heads], task % c->heads};
    w.memory = find_head(run, c, run->batch->rows[w.rows->first].sequence, w.head);
    int query = w.head % job->step->key_heads * c->key_size, all_queries = job->step->key_heads * c->key_size;
    w.parts[QUERY] = convolution_of(run, w.rows, query, c->key_size);
    w.parts[KEY] = convolution_of(run, w.rows, all_queries + query, c->key_size);
    w.parts[VALUE] = convolution_of(run, w.rows, 2 * all_queries + w.head * c->value_size, c->value_size);
    w.spare = job->room + (size_t)worker * job->room_floats;
    w.keys = w.spare + job->key_stride * STATE_COLUMNS;
    w.line_decays = w.keys + MOST_SWEPT * (2 * job->key_stride + job->value_stride);
    w.readers = w.line_decays + MOST_SWEPT * job->key_stride;
    return w;
}

static void convolve_part(const head_work *w, int part, float *out, size_t stride)
{
    const step_run *run = w->job->run;
    const kernels *k = run->kernels;
    int size = w->parts[part].channels;
    if ((size_t)size < stride)
        memset(out, 0, (size_t)w->count * stride * sizeof *out);
    convolution_run(run, &w->parts[part], w->first, w->count, out, stride);
    k->silu(out, w->count * (int)stride);
    float length = part == QUERY ? 1 / sqrtf((float)size) : 1;
    for (int i = 0; part != VALUE && i < w->count; i++, out += stride)
        k->scale(out, out, length / sqrtf(k->dot(out, out, size) + 1e-6f), NULL, size);
}

static float find_decay(const delta_step *d, int head, float alpha)
{
    float rate = floats_of(d->decay)[head];
    return expf(d->decay_floor != 0 ? d->decay_floor * sigmoid(-rate * alpha) : rate * softplus(alpha));
}

static void find_line_decays(const head_work *w, int r, float *out)
{
    const delta_step *d = w->job->step;
    const kernels *k = w->job->run->kernels;
    int size = d->state->key_size, first = w->head * size;
    float rate = floats_of(d->decay)[w->head], *alpha = w->readers;
    memcpy(alpha, value_row(w->job->run, d->alpha, r) + first, (size_t)size * sizeof *alpha);
    if (d->alpha_bias)
        k->add_scaled(alpha, alpha, floats_of(d->alpha_bias) + first, 1, size);
    if (d->decay_floor != 0) {
        for (int i = 0; i < size; i++)
            out[i] = d->decay_floor;
        k->scale(alpha, alpha, -rate, NULL, size);
        k->gate(out, alpha, size);
    } else {
        for (int i = 0; i < size; i++)
            out[i] = rate * softplus(alpha[i]);
    }
    k->exp(out, 0, size);
    memset(out + size, 0, (w->job->key_stride - (size_t)size) * sizeof *out);
}

static void take_rows(head_work *w, int first, int count)
{
    const recurrence *job = w->job;
    const delta_step *d = job->step;
    w->first = first;
    w->count = count;
    w->queries = w->keys + (size_t)count * job->key_stride;
    w->values = w->queries + (size_t)count * job->key_stride;
    convolve_part(w, KEY, w->keys, job->key_stride);
    convolve_part(w, QUERY, w->queries, job->key_stride);
    convolve_part(w, VALUE, w->values, job->value_stride);
    float bias = d->alpha_bias ? floats_of(d->alpha_bias)[w->head] : 0;
    for (int i = 0; i < count; i++) {
        if (job->by_line)
            find_line_decays(w, first + i, w->line_decays + (size_t)i * job->key_stride);
        w->factors[i].decay =
            job->by_line ? 1 : find_decay(d, w->head, value_row(job->run, d->alpha, first + i)[w->head] + bias);
        w->factors[i].beta = sigmoid(value_row(job->run, d->beta, first + i)[w->head]);
    }
}

static void give_rows(const head_work *w)
{
    const step_run *run = w->job->run;
    const delta_step *d = w->job->step;
    const kernels *k = run->kernels;
    int size = d->state->value_size;
    float *y = w->values;
    for (int r = w->first; r < w->first + w->count; r++, y += w->job->value_stride) {
        k->scale(y, y, norm_factor(k, d->norm, y, size), floats_of(d->norm.gain), size);
        float *out = value_row(run, run->step->out, r) + w->head * size;
        const float *gate = value_row(run, d->gate, r) + w->head * size;
        if (d->sigmoid_gate)
            k->gate(memcpy(out, y, (size_t)size * sizeof *y), gate, size);
        else
            k->glu(GLU_SILU, out, gate, y, size);
    }
}

static float *logged_change(const head_work *w, int entry, int column)
{
    return w->memory.changes + (size_t)entry * w->job->value_stride + column;
}

/* Replays so many rows from the log, and then takes the rows at hand, the last `tentative` of which are only logged. */
static void sweep_columns(const head_work *w, int column, int replay, int tentative)
{
    const recurrence *job = w->job;
    const kernels *k = job->run->kernels;
    int key_size = job->step->state->key_size;
    float *state = w->memory.state + (size_t)column * (size_t)key_size;
    alignas(ALIGNMENT) float change[STATE_COLUMNS] = {0};
    state_pass pass = {state, state, key_size, .change = change};
    for (int i = 0; i < replay; i++) {
        k->pass_state(&pass);
        size_t at = (size_t)i * (size_t)key_size;
        pass.update = (state_update){w->memory.decays[i], w->memory.keys + at, logged_change(w, i, column),
                                     job->by_line ? w->memory.line_decays + at : NULL};
    }
    for (int i = 0; i < w->count; i++) {
        size_t at = (size_t)i * job->key_stride;
        pass.key = (job->by_line ? w->readers : w->keys) + at;
        pass.query = pass.key + (size_t)w->count * job->key_stride;
        pass.values = w->values + (size_t)i * job->value_stride + column;
        pass.factors = w->factors[i];
        k->pass_state(&pass);
        pass.from = pass.to;
        pass.update =
            (state_update){w->factors[i].decay, w->keys + at, change, job->by_line ? w->line_decays + at : NULL};
        int entry = i - (w->count - tentative);
        if (entry >= 0) {
            memcpy(logged_change(w, entry, column), change, sizeof change);
            pass.to = w->spare;
        }
    }
    pass.key = NULL;
    if (!tentative)
        k->pass_state(&pass);
}

static void sweep_rows(head_work *w, int replay, int tentative)
{
    const recurrence *job = w->job;
    const cache *c = job->step->state;
    for (size_t i = 0; i < (size_t)w->count; i++)
        w->factors[i].overlap =
            job->run->kernels->dot(w->keys + i * job->key_stride, w->queries + i * job->key_stride, c->key_size);
    for (size_t i = 0; job->by_line && i < 2 * (size_t)w->count; i++)
        job->run->kernels->scale(w->readers + i * job->key_stride, w->keys + i * job->key_stride, 1,
                                 w->line_decays + i % (size_t)w->count * job->key_stride, c->key_size);
    for (int column = 0; column < c->value_size; column += STATE_COLUMNS)
        sweep_columns(w, column, replay, tentative);

    /* Last of all, since every column replays the old keys and decays. */
    for (size_t entry = 0, i = (size_t)(w->count - tentative); i < (size_t)w->count; entry++, i++) {
        w->memory.decays[entry] = w->factors[i].decay;
        memcpy(w->memory.keys + entry * (size_t)c->key_size, w->keys + i * job->key_stride,
               (size_t)c->key_size * sizeof(float));
        if (job->by_line)
            memcpy(w->memory.line_decays + entry * (size_t)c->key_size, w->line_decays + i * job->key_stride,
                   (size_t)c->key_size * sizeof(float));
    }
}

static extent columns_of(const step_run *run, value v, int r, int first, int count)
{
    return (extent){(const uint8_t *)(value_row(run, v, r) + first), (size_t)count * sizeof(float)};
}

/* A head's columns lie too far apart for the processor to foresee, so the kernel asks for those that finish this chunk
 * and those that begin the next. */
static void pass_chunk(const head_work *w)
{
    const step_run *run = w->job->run;
    const delta_step *d = w->job->step;
    int decays = w->job->by_line ? d->state->key_size : 1;
    int size = d->state->value_size, next = w->first + CHUNK_ROWS, count = 0;
    extent later[CHUNK_ROWS * (PARTS + 4)];
    for (int r = w->first; r < next; r++) {
        later[count++] = columns_of(run, d->gate, r, w->head * size, size);
        later[count++] = columns_of(run, run->step->out, r, w->head * size, size);
    }
    for (int r = next; r < MIN(next + CHUNK_ROWS, run->rows); r++) {
        for (const convolution *c = w->parts; c < w->parts + PARTS; c++)
            later[count++] = columns_of(run, d->qkv, r, c->first_channel, c->channels);
        later[count++] = columns_of(run, d->alpha, r, w->head * decays, decays);
        later[count++] = columns_of(run, d->beta, r, w->head, 1);
    }
    run->kernels->pass_chunk(&(state_chunk){w->memory.state, d->state->key_size, (int)w->job->value_stride, w->keys,
                                            w->values, w->factors, later, count,
                                            w->job->by_line ? w->line_decays : NULL, w->readers});
}

static bool is_long(const span *rows)
{
    return rows->count > FEW_ROWS;
}

static void advance_head(void *context, int task, int worker)
{
    const recurrence *job = context;
    const step_run *run = job->run;
    int key_size = job->step->state->key_size;
    head_work w = find_work(job, task, worker);
    int r = w.rows->first, end = r + w.rows->count, replay = w.rows->replay;
    if (run->batch->rows[r].index == 0)
        memset(w.memory.state, 0, (size_t)key_size * job->value_stride * sizeof(float));
    if (is_long(w.rows)) {
        sweep_rows(&w, replay, 0);
        replay = 0;
        for (; r + CHUNK_ROWS <= end - w.rows->tentative; r += CHUNK_ROWS) {
            take_rows(&w, r, CHUNK_ROWS);
            pass_chunk(&w);
            give_rows(&w);
        }
    }
    take_rows(&w, r, end - r);
    sweep_rows(&w, replay, w.rows->tentative);
    give_rows(&w);
    for (int part = w.head < job->step->key_heads ? QUERY : VALUE; !is_long(w.rows) && part < PARTS; part++)
        convolution_remember(run, &w.parts[part]);
}

/* A long span overwrites inputs in the ring that the other heads of a key may yet need, so this waits for all. */
static void remember_long_spans(const step_run *run)
{
    for (const span *s = run->batch->spans; s < run->batch->spans + run->batch->span_count; s++) {
        convolution all = convolution_of(run, s, 0, run->step->delta.qkv.width);
        if (is_long(s))
            convolution_remember(run, &all);
    }
}

static void delta(const step_run *run)
{
    recurrence job = lay_out(run);
    run_tasks(run, run->batch->span_count * job.step->state->heads, advance_head, &job);
    remember_long_spans(run);
}

static pool_reading reads_first(const step_run *run, int worker)
{
    const cache *c = run->step->delta.state;
    int count = run->batch->span_count * c->heads, task = pool_first_task(run->threads, count, worker);
    if (task == pool_first_task(run->threads, count, worker + 1))
        return (pool_reading){0};
    int sequence = run->batch->rows[run->batch->spans[task / c->heads].first].sequence;
    return (pool_reading){{find_head(run, c, sequence, task % c->heads).state}, common_floats(c) * sizeof(float)};
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

static void *keep(const step *s, carver *memory)
{
    return convolution_keep_taps(s->delta.taps, memory);
}

const step_code cpu_delta = {delta, reserve, keep, reads_first};
