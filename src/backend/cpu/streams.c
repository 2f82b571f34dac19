/* merge and spread. A task is a row, except in a merge with gates, where it is a patch of the result. */
#include "backend/cpu/operand.h"

#include <float.h>
#include <string.h>

static float mix_logit(const step_run *run, const stream_mix *mix, int streams, int r, int i)
{
    float logit = value_row(run, mix->logits, r)[i];
    return mix->scales ? floats_of(mix->scales)[MIN(i / streams, 2)] * logit + floats_of(mix->biases)[i] : logit;
}

/* ---- merge ---- */

typedef struct merging {
    const step_run *run;
    operand in; /* of the gates */
    turned_rows turned;
    float *room; /* for each worker, a row of `in` */
    patch_grid grid;
} merging;

static merging lay_out(const step_run *run)
{
    merging job = {run};
    operand_meets(&job.in, run->step->merge.gates);
    operand_carve(&job.in, run->scratch, (size_t)run->rows);
    job.turned = turned_carve(run->step->merge.gates, run->scratch, (size_t)run->rows);
    job.room = carve(run->scratch, (size_t)run->workers, (size_t)job.in.width * sizeof(float));
    return job;
}

static void merge_row(void *context, int r, int worker)
{
    (void)worker;
    const step_run *run = ((const merging *)context)->run;
    const merge_step *m = &run->step->merge;
    const float *in[MAX_STREAMS];
    float shares[MAX_STREAMS];
    for (int i = 0; i < m->streams; i++) {
        in[i] = value_row(run, m->in, r) + (size_t)i * (size_t)run->step->out.width;
        shares[i] = m->mix.logits.id ? sigmoid(mix_logit(run, &m->mix, m->streams, r, i)) + m->mix.epsilon
                                     : 1 / (float)m->streams;
    }
    run->kernels->blend(value_row(run, run->step->out, r), in, shares, m->streams, run->step->out.width);
}

static void load_row(void *context, int r, int worker)
{
    const merging *job = context;
    const merge_step *m = &job->run->step->merge;
    const kernels *k = job->run->kernels;
    float *x = job->room + (size_t)worker * (size_t)job->in.width;
    memcpy(x, value_row(job->run, m->mix.logits, r), (size_t)job->in.width * sizeof *x);
    k->silu(x, job->in.width);
    operand_set(&job->in, k, (size_t)r, x, (norm){0});
    if (job->in.has_floats)
        turned_set(job->turned, k, (size_t)r, operand_floats(&job->in, (size_t)r), m->gates, 0);
}

static matrix gates_of(const step_run *run)
{
    return (matrix){run->step->merge.gates, 0, run->step->merge.gates->data, .packed = run->packed[0]};
}

/* Adds one stream to a patch of the result. A product begins at a multiple of its width, and a stream need not. */
static void add_stream(const merging *job, int stream, const patch *where)
{
    const step_run *run = job->run;
    const merge_step *m = &run->step->merge;
    int start = stream * run->step->out.width, first = start + where->first_output, end = first + where->outputs;
    matrix gates = gates_of(run);
    gates.turned = job->turned;
    for (patch lines = *where; first < end; first = lines.first_output + lines.outputs) {
        int skipped = first % job->grid.width;
        lines.first_output = first - skipped;
        lines.outputs = MIN(job->grid.width, end - lines.first_output);
        patch_sums y;
        multiply_patch(run, gates, &job->in, &lines, &y);
        for (int i = 0, r = where->first_row, count = lines.outputs - skipped; i < where->rows; i++, r++) {
            float gated[TRELLIS_BLOCK], *out = value_columns(run, run->step->out, r, first - start, count);
            float *to = stream ? gated : out;
            run->kernels->scale(to, value_columns(run, m->in, r, first, count), 1 / (float)m->streams, NULL, count);
            run->kernels->gate(to, patch_row(&y, i) + skipped, count);
            if (stream)
                run->kernels->add_scaled(out, out, gated, 1, count);
        }
    }
}

static void merge_patch(void *context, int task, int worker)
{
    (void)worker;
    const merging *job = context;
    patch where = grid_patch(&job->grid, task);
    for (int stream = 0; stream < job->run->step->merge.streams; stream++)
        add_stream(job, stream, &where);
}

static void merge(const step_run *run)
{
    const merge_step *m = &run->step->merge;
    merging job = lay_out(run);
    if (!m->gates) {
        run_light_tasks(run, run->rows, m->in.width, merge_row, &job);
        return;
    }
    job.grid = grid_for(run, m->gates, run->step->out.width, run->rows, 1);
    run_light_tasks(run, run->rows, job.in.width, load_row, &job);
    run_tasks(run, job.grid.count, merge_patch, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_merge = {merge, reserve};

/* ---- spread ---- */

typedef float stream_matrix[MAX_STREAMS][MAX_STREAMS];

/* Divides each column by its sum, and transposes. */
static void balance(stream_matrix m, int n, float epsilon)
{
    stream_matrix turned = {0};
    for (int j = 0; j < n; j++) {
        float sum = epsilon;
        for (int i = 0; i < n; i++)
            sum += m[i][j];
        for (int i = 0; i < MAX_STREAMS; i++)
            turned[j][i] = m[i][j] / sum;
    }
    memcpy(m, turned, sizeof turned);
}

/* Line j of the result has the share of each old stream in the new stream j. */
static void sinkhorn(const step_run *run, int r, stream_matrix m)
{
    const spread_step *p = &run->step->spread;
    int n = p->streams;
    for (int i = 0; i < n; i++) {
        float peak = -FLT_MAX, total = 0;
        for (int j = 0; j < n; j++) {
            m[i][j] = mix_logit(run, &p->mix, n, r, (2 + i) * n + j);
            peak = MAX(peak, m[i][j]);
        }
        for (int j = 0; j < n; j++)
            total += m[i][j] = expf(m[i][j] - peak);
        for (int j = 0; j < n; j++)
            m[i][j] = m[i][j] / total + p->mix.epsilon;
    }
    for (int turn = 1; turn < 2 * p->rounds; turn++)
        balance(m, n, p->mix.epsilon);
}

static void spread_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const spread_step *p = &run->step->spread;
    int n = p->streams, width = MAX(p->in[0].width, p->update.width);
    bool is_whole = p->mix.logits.width > n;
    stream_matrix m = {0};
    if (is_whole)
        sinkhorn(run, r, m);
    for (int j = 0; j < n; j++) {
        const float *in[MAX_STREAMS + 1];
        float shares[MAX_STREAMS + 1], *out = value_row(run, run->step->out, r) + (size_t)j * (size_t)width;
        int count = 0;
        for (int i = is_whole ? 0 : j; p->in[0].id && i < (is_whole ? n : j + 1); i++) {
            in[count] = value_row(run, p->in[i], r);
            shares[count++] = is_whole ? m[j][i] : 1;
        }
        if (p->update.id) {
            in[count] = value_row(run, p->update, r);
            shares[count++] = p->mix.logits.id ? 2 * sigmoid(mix_logit(run, &p->mix, n, r, is_whole ? n + j : j)) : 1;
        }
        run->kernels->blend(out, in, shares, count, width);
        if (p->norm.epsilon != 0)
            norm_run(run->kernels, out + (size_t)n * (size_t)width, out, p->norm, j * width, width);
    }
}

static void spread(const step_run *run)
{
    step_run job = *run;
    run_light_tasks(run, run->rows, run->step->out.width, spread_row, &job);
}

const step_code cpu_spread = {spread};
