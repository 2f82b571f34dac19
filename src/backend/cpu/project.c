/* project: rows are normed and rounded once, then each task multiplies a patch and finishes it. */
#include "backend/cpu/operand.h"

#include <string.h>

typedef struct projection {
    const step_run *run;
    operand in; /* with groups, row r of group g is row g * rows + r */
    turned_rows turned[MAX_MATRICES];
    patch_grid grids[MAX_MATRICES];
} projection;

static projection lay_out(const step_run *run)
{
    const project_step *p = &run->step->project;
    projection job = {run};
    for (int i = 0; i < MAX_MATRICES; i++)
        operand_meets(&job.in, p->w[i]);
    operand_carve(&job.in, run->scratch, (size_t)run->rows * (size_t)p->w[0]->matrices);
    for (int i = 0; i < MAX_MATRICES; i++)
        job.turned[i] = turned_carve(p->w[i], run->scratch, (size_t)run->rows);
    return job;
}

static matrix matrix_of(const step_run *run, int index)
{
    const project_step *p = &run->step->project;
    return (matrix){p->w[index], 0, p->w[index]->data, p->bias[index], run->packed[index]};
}

static void multiply(const projection *job, int index, const patch *where, patch_sums *sums)
{
    matrix m = matrix_of(job->run, index);
    m.turned = job->turned[index];
    multiply_patch(job->run, m, &job->in, where, sums);
}

static void finish_row(const step_run *run, int r, int column, float *y, int count)
{
    const project_step *p = &run->step->project;
    const kernels *k = run->kernels;
    float *out = value_columns(run, run->step->out, r, column, count), scale = p->scale;
    if (p->soft_cap != 0) {
        k->scale(y, y, scale, NULL, count);
        k->soft_cap(y, p->soft_cap, count);
        scale = 1;
    }
    if (p->add.id)
        k->add_scaled(out, value_columns(run, p->add, r, column, count), y, scale, count);
    else
        k->scale(out, y, scale, NULL, count);
}

static void project_plain(void *context, int task, int worker)
{
    (void)worker;
    const projection *job = context;
    int index = 0, column = 0;
    for (; task >= job->grids[index].count; index++) {
        task -= job->grids[index].count;
        column += job->grids[index].outputs;
    }
    patch where = grid_patch(&job->grids[index], task);
    patch_sums y;
    multiply(job, index, &where, &y);
    for (int i = 0; i < where.rows; i++)
        finish_row(job->run, where.first_row + i, column + where.first_output, patch_row(&y, i), where.outputs);
}

static void project_gated(void *context, int task, int worker)
{
    (void)worker;
    const projection *job = context;
    const step_run *run = job->run;
    const project_step *p = &run->step->project;
    patch where = grid_patch(&job->grids[0], task);
    patch_sums gate, up;
    multiply(job, 0, &where, &gate);
    if (p->w[1])
        multiply(job, 1, &where, &up);
    for (int i = 0, r = where.first_row; i < where.rows; i++, r++) {
        const float *factor = p->w[1] ? patch_row(&up, i) : value_row(run, p->up, r) + where.first_output;
        run->kernels->glu(p->glu, patch_row(&gate, i), patch_row(&gate, i), factor, where.outputs);
        finish_row(run, r, where.first_output, patch_row(&gate, i), where.outputs);
    }
}

static void load_row(void *context, int r, int worker)
{
    (void)worker;
    const projection *job = context;
    const step_run *run = job->run;
    const project_step *p = &run->step->project;
    operand_set(&job->in, run->kernels, (size_t)r, value_row(run, p->in, r), p->norm);
    for (int i = 0; i < MAX_MATRICES && job->in.has_floats; i++)
        turned_set(job->turned[i], run->kernels, (size_t)r, operand_floats(&job->in, (size_t)r), p->w[i], 0);
}

/* Also passes on the values that no matrix takes. */
static void load_groups(void *context, int r, int worker)
{
    (void)worker;
    const projection *job = context;
    const step_run *run = job->run;
    const project_step *p = &run->step->project;
    const weight *w = p->w[0];
    size_t rest = (size_t)(p->in.width / w->matrices - w->inputs);
    const float *in = value_row(run, p->in, r);
    float *out = value_row(run, run->step->out, r);
    for (size_t g = 0; g < (size_t)w->matrices; g++, in += (size_t)w->inputs + rest, out += (size_t)w->outputs + rest) {
        operand_set(&job->in, run->kernels, g * (size_t)run->rows + (size_t)r, in, (norm){0});
        memcpy(out + w->outputs, in + w->inputs, rest * sizeof *out);
    }
}

static void project_group(void *context, int task, int worker)
{
    (void)worker;
    const projection *job = context;
    const step_run *run = job->run;
    const weight *w = run->step->project.w[0];
    int g = task / job->grids[0].count;
    patch where = grid_patch(&job->grids[0], task % job->grids[0].count), in_group = where;
    in_group.first_row += g * run->rows;
    patch_sums y;
    multiply_patch(run, (matrix){w, g, weight_line(w, g, 0), NULL, run->packed[0]}, &job->in, &in_group, &y);
    int column = g * (run->step->out.width / w->matrices) + where.first_output;
    for (int i = 0; i < where.rows; i++)
        finish_row(run, where.first_row + i, column, patch_row(&y, i), where.outputs);
}

/* A few very long lines of floats, as in the mix of residual streams, are cut finer, or most threads would idle. Not so
 * with a GLU, whose second matrix may be packed. */
static patch_grid grid_of(const step_run *run, const weight *w, int outputs)
{
    enum { LONG_LINE_BYTES = 32 << 10, FLOAT_LINES = 4 };
    patch_grid grid = grid_for(run, w, outputs, run->rows, w->matrices);
    bool is_long = is_float_type(w->type) && weight_line_bytes(w) >= LONG_LINE_BYTES;
    if (!is_long || run->step->project.glu || grid.width > PACKED_LINES || grid.across > run->threads)
        return grid;
    int across = DIVIDE_UP(outputs, FLOAT_LINES);
    return (patch_grid){outputs, run->rows, FLOAT_LINES, across, grid.count / grid.across * across};
}

static void project(const step_run *run)
{
    const project_step *p = &run->step->project;
    projection job = lay_out(run);
    int groups = p->w[0]->matrices, tasks = 0;
    int only = run->step->out.id == run->plan->outputs[0].id ? run->batch->pick_among : 0;
    for (int i = 0; i < MAX_MATRICES && p->w[i]; i++) {
        job.grids[i] = grid_of(run, p->w[i], only ? only : p->w[i]->outputs);
        tasks += job.grids[i].count;
    }
    if (groups > 1) {
        run_light_tasks(run, run->rows, p->in.width, load_groups, &job);
        run_tasks(run, groups * tasks, project_group, &job);
        return;
    }
    run_light_tasks(run, run->rows, job.in.width, load_row, &job);
    if (p->glu)
        run_tasks(run, job.grids[0].count, project_gated, &job);
    else
        run_tasks(run, tasks, project_plain, &job);
}

static pool_reading reads_first(const step_run *run, int worker)
{
    const project_step *p = &run->step->project;
    if (p->w[0]->matrices > 1)
        return (pool_reading){0};
    patch_grid grids[MAX_MATRICES] = {0};
    int tasks = 0, index = 0, last = 0;
    for (int i = 0; i < (p->glu ? 1 : MAX_MATRICES) && p->w[i]; last = i++) {
        grids[i] = grid_of(run, p->w[i], p->w[i]->outputs);
        tasks += grids[i].count;
    }
    int task = pool_first_task(run->threads, tasks, worker);
    int count = pool_first_task(run->threads, tasks, worker + 1) - task;
    if (!count)
        return (pool_reading){0};
    for (; index < last && task >= grids[index].count; index++)
        task -= grids[index].count;
    patch first = grid_patch(&grids[index], task);
    pool_reading next = matrix_reading(matrix_of(run, index), first.first_output, count * first.outputs);
    if (p->glu && p->w[1])
        next.starts[1] = matrix_reading(matrix_of(run, 1), first.first_output, 0).starts[0];
    return next;
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_project = {project, reserve, .reads_first = reads_first};
