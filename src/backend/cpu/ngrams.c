/* lookup and inject. */
#include "backend/cpu/convolution.h"
#include "base/file.h"
#include "plan/lookup.h"

/* ---- lookup. Its lines lie far apart in a file that is seldom in memory, so all are asked for before any is read ----
 */

typedef struct looking {
    const step_run *run;
    const void **lines; /* by row and lookup */
    int lookups;
} looking;

static looking lay_out_lookup(const step_run *run)
{
    int lookups = run->step->out.width / run->step->lookup.table->inputs;
    return (looking){run, carve(run->scratch, (size_t)run->rows, (size_t)lookups * sizeof(void *)), lookups};
}

static int32_t token_before(const step_run *run, int r, int age)
{
    const row *at = &run->batch->rows[r];
    if (age <= r && at[-age].sequence == at->sequence)
        return at[-age].token;
    return (int32_t)*ring_input(run, run->step->lookup.ring, at->sequence, at->index - age);
}

static void find_lines(void *context, int r, int worker)
{
    (void)worker;
    const looking *job = context;
    const lookup_step *l = &job->run->step->lookup;
    const row *at = &job->run->batch->rows[r];
    const void **lines = job->lines + (size_t)r * (size_t)job->lookups;
    uint64_t hash = (uint64_t)at->token * l->multipliers[0];
    int32_t token = -1;
    for (int age = 1, j = 0; age < l->ring->taps; age++) {
        token = token == l->boundary || age > at->index ? l->boundary : token_before(job->run, r, age);
        hash ^= (uint64_t)token * l->multipliers[age];
        for (; j < age * l->heads; j++) {
            lines[j] = lookup_find(l, j, hash);
            if (l->table->mapped)
                file_expect_pages(lines[j], weight_line_bytes(l->table));
        }
    }
}

static void decode_line(void *context, int task, int worker)
{
    (void)worker;
    const looking *job = context;
    const lookup_step *l = &job->run->step->lookup;
    float *out = value_row(job->run, job->run->step->out, 0) + (size_t)task * (size_t)l->table->inputs;
    lookup_decode(l, task % job->lookups, job->lines[task], out);
}

static void lookup(const step_run *run)
{
    const lookup_step *l = &run->step->lookup;
    looking job = lay_out_lookup(run);
    run_light_tasks(run, run->rows, run->step->out.width, find_lines, &job);
    run_light_tasks(run, run->rows * job.lookups, l->table->inputs, decode_line, &job);
    for (const row *at = run->batch->rows; at < run->batch->rows + run->rows; at++)
        *ring_input(run, l->ring, at->sequence, at->index) = (float)at->token;
}

static void reserve_lookup(const step_run *run)
{
    lay_out_lookup(run);
}

const step_code cpu_lookup = {lookup, reserve_lookup};

/* ---- inject. First a task is a stream of one row, and then some channels of one span ---- */

enum { TASK_CHANNELS = 256 };

typedef struct injection {
    const step_run *run;
    float *normed; /* the convolution's input, a line for each row */
    int streams, pieces;
} injection;

static injection lay_out_inject(const step_run *run)
{
    const inject_step *j = &run->step->inject;
    return (injection){run, carve(run->scratch, (size_t)run->rows, (size_t)j->in.width * sizeof(float)),
                       j->in.width / j->update.width, DIVIDE_UP(j->in.width, TASK_CHANNELS)};
}

static void update_stream(void *context, int task, int worker)
{
    (void)worker;
    const injection *job = context;
    const step_run *run = job->run;
    const inject_step *j = &run->step->inject;
    const kernels *k = run->kernels;
    int r = task / job->streams, width = j->update.width, first = task % job->streams * width;
    const float *x = value_row(run, j->in, r) + first;
    float *out = value_row(run, run->step->out, r) + first, *u = job->normed + (size_t)task * (size_t)width;

    norm_run(k, out, x, j->in_norm, first, width);
    norm_run(k, u, value_row(run, j->keys, r) + first, j->key_norm, first, width);
    float fit = k->dot(out, u, width) / sqrtf((float)width);
    float share = sigmoid(fit == 0 ? 0 : copysignf(sqrtf(fmaxf(fabsf(fit), 1e-6f)), fit));
    k->scale(u, value_row(run, j->update, r), share, NULL, width);
    k->add_scaled(out, x, u, 1, width);
    norm_run(k, u, u, j->update_norm, first, width);
}

static void add_convolution(void *context, int task, int worker)
{
    (void)worker;
    const injection *job = context;
    const step_run *run = job->run;
    const inject_step *j = &run->step->inject;
    const span *rows = &run->batch->spans[task / job->pieces];
    int first = task % job->pieces * TASK_CHANNELS, count = MIN(TASK_CHANNELS, j->in.width - first);
    convolution c = {j->ring, rows, first, count, job->normed + first, (size_t)j->in.width, j->dilation};
    for (int r = rows->first; r < rows->first + rows->count; r++) {
        float sums[TASK_CHANNELS], *out = value_columns(run, run->step->out, r, first, count);
        convolution_run(run, &c, r, 1, sums, 0);
        run->kernels->silu(sums, count);
        run->kernels->add_scaled(out, out, sums, 1, count);
    }
    convolution_remember(run, &c);
}

static void inject(const step_run *run)
{
    injection job = lay_out_inject(run);
    int spans = run->batch->span_count;
    run_light_tasks(run, run->rows * job.streams, 4 * run->step->inject.update.width, update_stream, &job);
    run_light_tasks(run, spans * job.pieces, run->rows / spans * 4 * TASK_CHANNELS, add_convolution, &job);
}

static void reserve_inject(const step_run *run)
{
    lay_out_inject(run);
}

static void *keep(const step *s, carver *memory)
{
    return convolution_keep_taps(s->inject.taps, memory);
}

const step_code cpu_inject = {inject, reserve_inject, keep};
