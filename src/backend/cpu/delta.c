/* delta. A state's columns do not depend on one another, so each STATE_COLUMNS of them go through all of a span's
 * rows while they are in the first-level cache.
 *
 * A row needs only S'k and S'q of the state before it: with g its decay, its change is d = beta * (v - g S'k) and its
 * result g S'q + (k . q) d. So its own update waits, and is made by the sweep that reads the state for the next row.
 * A replayed row is an update that has waited in the log, and meets the same arithmetic. */
#include "backend/cpu/convolution.h"

#include <math.h>
#include <string.h>

typedef struct recurrence {
    const step_run *run;
    const delta_step *step;
    float *mixed;         /* the convolution's result, by unit and row. Results take the place of the values */
    row_factors *factors; /* for each worker, one for each row */
    float *spare;         /* for each worker, columns of a state that has gone on into tentative rows */
} recurrence;

/* One head of one sequence: the state, by groups of columns, and then the log's three arrays. */
typedef struct head_memory {
    float *state, *keys, *changes, *decays;
} head_memory;

static size_t padded_columns(const cache *c)
{
    return ROUND_UP((size_t)c->value_size, STATE_COLUMNS);
}

static size_t head_floats(const cache *c)
{
    return (size_t)c->key_size * padded_columns(c) + MAX_TENTATIVE * ((size_t)c->key_size + padded_columns(c) + 1);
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
    return m;
}

static recurrence lay_out(const step_run *run)
{
    const delta_step *d = &run->step->delta;
    recurrence job = {run, d};
    job.mixed = carve(run->scratch, (size_t)run->rows, (size_t)d->qkv.width * sizeof(float));
    job.factors = carve(run->scratch, (size_t)run->workers * (size_t)run->rows, sizeof *job.factors);
    job.spare = carve(run->scratch, (size_t)run->workers, (size_t)d->state->key_size * STATE_COLUMNS * sizeof(float));
    return job;
}

/* A unit is one head's channels. They are numbered: the queries, the keys, then the values. */
static int first_channel(const delta_step *d, int unit)
{
    int keyed = MIN(unit, 2 * d->key_heads);
    return keyed * d->state->key_size + (unit - keyed) * d->state->value_size;
}

static int unit_size(const delta_step *d, int unit)
{
    return unit < 2 * d->key_heads ? d->state->key_size : d->state->value_size;
}

static float *mixed_unit(const recurrence *job, int r, int unit)
{
    return job->mixed + (size_t)job->run->rows * (size_t)first_channel(job->step, unit) +
           (size_t)r * (size_t)unit_size(job->step, unit);
}

static void convolve_unit(void *context, int task, int worker)
{
    (void)worker;
    const recurrence *job = context;
    const step_run *run = job->run;
    const delta_step *d = job->step;
    const kernels *k = run->kernels;
    int units = 2 * d->key_heads + d->state->heads, unit = task % units;
    int first = first_channel(d, unit), size = unit_size(d, unit);
    const span *rows = &run->batch->spans[task / units];
    convolution_run(run,
                    &(convolution){d->ring, rows, first, size, value_row(run, d->qkv, 0) + first,
                                   mixed_unit(job, 0, unit), (size_t)run->plan->values[d->qkv.id].width, (size_t)size});
    float length = unit < d->key_heads ? 1 / sqrtf((float)size) : 1;
    for (int r = rows->first; r < rows->first + rows->count; r++) {
        float *x = mixed_unit(job, r, unit);
        k->silu(x, size);
        if (unit < 2 * d->key_heads)
            k->scale(x, x, length / sqrtf(k->dot(x, x, size) + 1e-6f), NULL, size);
    }
}

/* One head of one span. */
typedef struct head_work {
    const recurrence *job;
    const span *rows;
    int head, query_unit, key_unit, value_unit;
    head_memory memory;
    row_factors *factors;
    float *spare;
} head_work;

static row_factors factors_of(const head_work *w, int r)
{
    const step_run *run = w->job->run;
    const delta_step *d = w->job->step;
    float alpha = *value_columns(run, d->alpha, r, w->head, 1) + floats_of(d->alpha_bias)[w->head];
    float softplus = MAX(alpha, 0) + log1pf(expf(-fabsf(alpha)));
    return (row_factors){expf(floats_of(d->decay)[w->head] * softplus),
                         1 / (1 + expf(-*value_columns(run, d->beta, r, w->head, 1))),
                         run->kernels->dot(mixed_unit(w->job, r, w->key_unit), mixed_unit(w->job, r, w->query_unit),
                                           d->state->key_size)};
}

static float *logged_change(const head_work *w, int entry, int column)
{
    return w->memory.changes + (size_t)entry * padded_columns(w->job->step->state) + column;
}

/* Makes all replayed updates but the last, which is left due. */
static void replay(const head_work *w, state_pass *pass, int column)
{
    for (int i = 0; i < w->rows->replay; i++) {
        w->job->run->kernels->pass_state(pass);
        pass->update = (state_update){w->memory.decays[i], w->memory.keys + (size_t)i * (size_t)pass->key_size,
                                      logged_change(w, i, column)};
    }
}

static void advance_columns(const head_work *w, int column)
{
    const step_run *run = w->job->run;
    int key_size = w->job->step->state->key_size, end = w->rows->first + w->rows->count;
    float *state = w->memory.state + (size_t)column * (size_t)key_size;
    alignas(ALIGNMENT) float change[STATE_COLUMNS] = {0};
    state_pass pass = {state, state, key_size, .change = change};
    pass.columns = MIN(STATE_COLUMNS, w->job->step->state->value_size - column);
    if (run->batch->rows[w->rows->first].index == 0)
        memset(state, 0, (size_t)key_size * sizeof change);
    replay(w, &pass, column);
    for (int r = w->rows->first; r < end; r++) {
        pass.key = mixed_unit(w->job, r, w->key_unit);
        pass.query = mixed_unit(w->job, r, w->query_unit);
        pass.values = mixed_unit(w->job, r, w->value_unit) + column;
        pass.factors = w->factors[r];
        run->kernels->pass_state(&pass);
        pass.from = pass.to;
        pass.update = (state_update){w->factors[r].decay, pass.key, change};
        int entry = r - (end - w->rows->tentative);
        if (entry >= 0) {
            memcpy(logged_change(w, entry, column), change, sizeof change);
            pass.to = w->spare;
        }
    }
    pass.key = NULL;
    if (!w->rows->tentative)
        run->kernels->pass_state(&pass);
}

/* Last of all, since every column replays the old keys and decays. */
static void log_rows(const head_work *w)
{
    size_t key_size = (size_t)w->job->step->state->key_size;
    for (int i = 0, r = w->rows->first + w->rows->count - w->rows->tentative; i < w->rows->tentative; i++, r++) {
        w->memory.decays[i] = w->factors[r].decay;
        memcpy(w->memory.keys + (size_t)i * key_size, mixed_unit(w->job, r, w->key_unit), key_size * sizeof(float));
    }
}

static void advance_head(void *context, int task, int worker)
{
    const recurrence *job = context;
    const step_run *run = job->run;
    const delta_step *d = job->step;
    const kernels *k = run->kernels;
    int head = task % d->state->heads, size = d->state->value_size;
    const span *rows = &run->batch->spans[task / d->state->heads];
    head_work w = {.job = job,
                   .rows = rows,
                   .head = head,
                   .query_unit = head % d->key_heads,
                   .key_unit = d->key_heads + head % d->key_heads,
                   .value_unit = 2 * d->key_heads + head,
                   .memory = find_head(run, d->state, run->batch->rows[rows->first].sequence, head),
                   .factors = job->factors + (size_t)worker * (size_t)run->rows,
                   .spare = job->spare + (size_t)worker * (size_t)d->state->key_size * STATE_COLUMNS};
    for (int r = rows->first; r < rows->first + rows->count; r++)
        w.factors[r] = factors_of(&w, r);
    for (int column = 0; column < size; column += STATE_COLUMNS)
        advance_columns(&w, column);
    log_rows(&w);
    for (int r = rows->first; r < rows->first + rows->count; r++) {
        float *y = mixed_unit(job, r, w.value_unit);
        k->scale(y, y, norm_factor(k, d->norm, y, size), floats_of(d->norm.gain), size);
        k->glu(GLU_SILU, value_columns(run, run->step->out, r, head * size, size),
               value_columns(run, d->gate, r, head * size, size), y, size);
    }
}

static void delta(const step_run *run)
{
    recurrence job = lay_out(run);
    int spans = run->batch->span_count, heads = job.step->state->heads;
    run_tasks(run, spans * (2 * job.step->key_heads + heads), convolve_unit, &job);
    run_tasks(run, spans * heads, advance_head, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

static void *keep(const step *s, carver *memory)
{
    return convolution_keep_taps(s->delta.taps, s->delta.ring, memory);
}

const step_code cpu_delta = {delta, reserve, keep};
