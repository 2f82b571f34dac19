/* embed, project, combine, adjust and gather. */
#include "backend/reference/steps.h"

#include <assert.h>
#include <math.h>
#include <string.h>

bool reference_embed(const run_view *run, const step *s)
{
    const weight *table = s->embed.table;
    for (int r = 0; r < run->rows; r++) {
        int token = run->batch->rows[r].token;
        assert(token >= 0 && token < table->outputs);
        float *out = run_row(run, s->out, r);
        quant_describe(table->type)->decode(weight_line(table, 0, token), out, (size_t)table->inputs);
        for (int i = 0; i < table->inputs; i++)
            out[i] *= s->embed.scale;
        if (s->embed.given.id && run->batch->rows[r].given)
            memcpy(out, run_row(run, s->embed.given, r), (size_t)table->inputs * sizeof(float));
    }
    return true;
}

static bool project_groups(const run_view *run, const step *s)
{
    const weight *w = s->project.w[0];
    int group_width = s->project.in.width / w->matrices;
    int rest = group_width - w->inputs;
    grid x = grid_load(run, s->project.in);
    grid y = grid_zeros(run, run->rows, s->out.width);
    if (!x.data || !y.data)
        return false;
    for (int g = 0; g < w->matrices; g++) {
        grid group = {x.data + (size_t)g * (size_t)group_width, x.rows, x.width};
        int first = g * (w->outputs + rest);
        if (!grid_multiply(run, w, g, group, y, first))
            return false;
        for (int r = 0; r < run->rows; r++)
            memcpy(grid_row(y, r) + first + w->outputs, grid_row(group, r) + w->inputs, (size_t)rest * sizeof(double));
    }
    grid_store(run, y, s->out);
    return true;
}

static void finish_row(const run_view *run, const step *s, const double *products, int r)
{
    const project_step *p = &s->project;
    float *out = run_row(run, s->out, r);
    for (int i = 0; i < s->out.width; i++) {
        double y = products[i];
        if (p->glu)
            y = math_glu(p->glu, y, p->w[1] ? products[s->out.width + i] : run_row(run, p->up, r)[i]);
        y *= p->scale;
        if (p->soft_cap != 0)
            y = p->soft_cap * tanh(y / p->soft_cap);
        if (p->add.id)
            y += run_row(run, p->add, r)[i];
        out[i] = (float)y;
    }
}

bool reference_project(const run_view *run, const step *s)
{
    const project_step *p = &s->project;
    if (p->w[0]->matrices > 1)
        return project_groups(run, s);
    grid x = grid_load(run, p->in);
    grid y = grid_zeros(run, run->rows, p->glu ? 2 * s->out.width : s->out.width);
    if (!x.data || !y.data)
        return false;
    grid_norm(x, p->norm, x.width);
    for (int i = 0, first = 0; i < MAX_MATRICES && p->w[i]; first += p->w[i++]->outputs) {
        if (!grid_multiply(run, p->w[i], 0, x, y, first))
            return false;
        grid_add_bias(y, p->bias[i], 0, first);
    }
    for (int r = 0; r < run->rows; r++)
        finish_row(run, s, grid_row(y, r), r);
    return true;
}

static double join(const combine_step *c, double a, double b)
{
    return !c->multiply ? a + b : c->glu ? math_glu(c->glu, a, b) : a * b;
}

bool reference_combine(const run_view *run, const step *s)
{
    const combine_step *c = &s->combine;
    grid a = grid_load(run, c->a);
    grid b = c->b.id ? grid_load(run, c->b) : grid_zeros(run, a.rows, a.width);
    if (!a.data || !b.data)
        return false;
    grid_norm(a, c->a_norm, c->a_norm.gain ? c->a_norm.gain->inputs : a.width);
    grid_norm(b, c->b_norm, c->b_norm.gain ? c->b_norm.gain->inputs : b.width);
    for (int r = 0; r < a.rows; r++)
        for (int i = 0; i < a.width; i++)
            grid_row(a, r)[i] = c->scale * join(c, grid_row(a, r)[i], grid_row(b, r)[i]);
    grid_store(run, a, s->out);
    return true;
}

static double bend(curve kind, double x)
{
    return kind == CURVE_GELU ? math_glu(GLU_GELU, x, 1) : kind == CURVE_GELU_ERF ? x * erfc(-x / sqrt(2)) / 2 : x;
}

bool reference_adjust(const run_view *run, const step *s)
{
    const adjust_step *a = &s->adjust;
    grid g = grid_load(run, a->in);
    if (!g.data)
        return false;
    for (int r = 0; r < g.rows; r++) {
        double *x = grid_row(g, r), sum = 0;
        for (int i = 0; a->centred && i < g.width; i++)
            sum += x[i];
        for (int i = 0; i < g.width; i++)
            x[i] -= sum / g.width;
        math_norm(x, g.width, (norm){a->epsilon});
        for (int i = 0; i < g.width; i++) {
            double y =
                x[i] * (a->gain ? weight_number(a->gain, 0, i) : 1) + (a->bias ? weight_number(a->bias, 0, i) : 0);
            x[i] = math_clamp(bend(a->curve, y), a->least, a->most) + (a->add.id ? run_row(run, a->add, r)[i] : 0);
        }
    }
    grid_store(run, g, s->out);
    return true;
}

static bool pool_rows(const run_view *run, const step *s)
{
    const gather_step *g = &s->gather;
    grid out = grid_zeros(run, run->rows, s->out.width);
    if (!out.data)
        return false;
    for (int r = 0; r < run->rows; r++) {
        int first = run->batch->wanted[r] + 1 - g->pooled;
        assert(first >= 0);
        for (int n = 0; n < g->pooled; n++)
            for (int i = 0; i < g->in.width; i++)
                grid_row(out, r)[g->mean ? i : n * g->in.width + i] +=
                    (double)run_row(run, g->in, first + n)[i] / (g->mean ? g->pooled : 1);
    }
    grid_store(run, out, s->out);
    return true;
}

bool reference_gather(const run_view *run, const step *s)
{
    if (s->gather.pooled)
        return pool_rows(run, s);
    for (int r = 0; r < run->rows; r++)
        memcpy(run_row(run, s->out, r), run_row(run, s->gather.in, run->batch->wanted[r]),
               (size_t)s->out.width * sizeof(float));
    return true;
}
