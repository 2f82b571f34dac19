/* embed, combine, adjust and gather: a task is a row. */
#include "backend/cpu/steps.h"

#include <string.h>

static void run_rows(const step_run *run, pool_task *task)
{
    step_run job = *run;
    run_light_tasks(run, run->rows, run->step->out.width, task, &job);
}

static void embed_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const embed_step *e = &run->step->embed;
    float *out = value_row(run, run->step->out, r);
    const weight *w = e->table;
    if (e->given.id && run->batch->rows[r].given) {
        memcpy(out, value_row(run, e->given, r), (size_t)w->inputs * sizeof *out);
        return;
    }
    int token = run->batch->rows[r].token;
    product table = {.type = w->type, .lines = run->packed[0], .line_bytes = weight_line_bytes(w), .inputs = w->inputs};
    if (table.lines)
        run->kernels->decode_packed(&table, token, out);
    else
        quant_describe(w->type)->decode(weight_line(w, 0, token), out, (size_t)w->inputs);
    run->kernels->scale(out, out, e->scale, NULL, w->inputs);
}

static void embed(const step_run *run)
{
    run_rows(run, embed_row);
}

/* out += scale * norm(x) */
static void add_normed(const kernels *k, float *out, const float *x, int width, norm n, float scale)
{
    enum { PIECE = 512 };
    int length = n.gain ? n.gain->inputs : width;
    for (int first = 0; first < width; first += length) {
        float factor = norm_factor(k, n, x + first, length), piece[PIECE];
        for (int i = 0; i < length; i += PIECE) {
            int count = MIN(PIECE, length - i);
            k->scale(piece, x + first + i, factor, n.gain ? floats_of(n.gain) + i : NULL, count);
            k->add_scaled(out + first + i, out + first + i, piece, scale, count);
        }
    }
}

static void combine_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const combine_step *c = &run->step->combine;
    float *out = value_row(run, run->step->out, r);
    memset(out, 0, (size_t)c->a.width * sizeof *out);
    add_normed(run->kernels, out, value_row(run, c->a, r), c->a.width, c->a_norm, c->scale);
    if (c->b.id)
        add_normed(run->kernels, out, value_row(run, c->b, r), c->b.width, c->b_norm, c->scale);
}

static void multiply_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const combine_step *c = &run->step->combine;
    float *out = value_row(run, run->step->out, r);
    const float *a = value_row(run, c->a, r), *b = value_row(run, c->b, r);
    if (c->glu)
        run->kernels->glu(c->glu, out, a, b, c->a.width);
    run->kernels->scale(out, c->glu ? out : a, c->scale, c->glu ? NULL : b, c->a.width);
}

static void combine(const step_run *run)
{
    run_rows(run, run->step->combine.multiply ? multiply_row : combine_row);
}

static void adjust_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const kernels *k = run->kernels;
    const adjust_step *a = &run->step->adjust;
    int width = a->in.width;
    float *out = value_row(run, run->step->out, r);
    const float *x = value_row(run, a->in, r);
    if (a->centred) {
        k->shift(out, x, -k->sum(x, width) / (float)width, width);
        x = out;
    }
    norm_run(k, out, x, (norm){a->epsilon, a->gain}, 0, width);
    if (a->bias)
        k->add_scaled(out, out, floats_of(a->bias), 1, width);
    if (a->curve == CURVE_GELU)
        k->gelu(out, width);
    for (int i = 0; a->curve == CURVE_GELU_ERF && i < width; i++)
        out[i] *= erfcf(out[i] * -0.70710678f) / 2;
    if (a->clamps)
        k->clamp(out, a->least, a->most, width);
    if (a->add.id)
        k->add_scaled(out, out, value_row(run, a->add, r), 1, width);
}

static void adjust(const step_run *run)
{
    run_rows(run, adjust_row);
}

static void gather_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const gather_step *g = &run->step->gather;
    int count = MAX(g->pooled, 1), width = g->in.width;
    float *out = value_row(run, run->step->out, r);
    for (int n = 0; n < count; n++) {
        const float *x = value_row(run, g->in, run->batch->wanted[r] + 1 - count + n);
        if (g->mean && n)
            run->kernels->add_scaled(out, out, x, 1, width);
        else
            memcpy(out + (size_t)n * (size_t)width, x, (size_t)width * sizeof *out);
    }
    if (g->mean)
        run->kernels->scale(out, out, 1 / (float)count, NULL, width);
}

static void gather(const step_run *run)
{
    run_rows(run, gather_row);
}

const step_code cpu_embed = {embed}, cpu_combine = {combine}, cpu_adjust = {adjust}, cpu_gather = {gather};
