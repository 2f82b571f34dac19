#include "backend/cpu/operand.h"

#include <string.h>

enum { TILED_ROWS = 10 }; /* from here on, turning floats into panels pays */

static size_t float_stride(const operand *o)
{
    return ROUND_UP((size_t)o->width, GRAIN);
}

static size_t packet_stride(const operand *o)
{
    return DIVIDE_UP((size_t)o->width, PACKET_VALUES);
}

static bool takes_floats(const weight *w)
{
    return is_float_type(w->type) || quant_is_trellis(w->type);
}

void operand_meets(operand *o, const weight *w)
{
    if (!w)
        return;
    o->width = w->inputs;
    o->has_floats |= takes_floats(w);
    o->has_packets |= !takes_floats(w);
}

void operand_carve(operand *o, carver *scratch, size_t rows)
{
    o->floats = carve(scratch, o->has_floats ? rows : 0, float_stride(o) * sizeof(float));
    o->packets = carve(scratch, o->has_packets ? rows : 0, packet_stride(o) * sizeof(packet));
}

float *operand_floats(const operand *o, size_t r)
{
    return o->floats + r * float_stride(o);
}

void operand_set(const operand *o, const kernels *k, size_t r, const float *x, norm n)
{
    float factor = norm_factor(k, n, x, o->width);
    for (int i = 0; i < o->width; i += PACKET_VALUES) {
        alignas(ALIGNMENT) float piece[PACKET_VALUES];
        int count = MIN(PACKET_VALUES, o->width - i);
        const float *from = x + i;
        float *to = o->has_floats ? operand_floats(o, r) + i : piece;
        if (n.epsilon != 0 || (o->has_floats && to != from)) {
            k->scale(to, from, factor, n.gain ? floats_of(n.gain) + i : NULL, count);
            from = to;
        }
        if (o->has_packets)
            k->quantize(o->packets + r * packet_stride(o) + i / PACKET_VALUES, from, count);
    }
    if (o->has_floats)
        memset(operand_floats(o, r) + o->width, 0, (float_stride(o) - (size_t)o->width) * sizeof(float));
}

typedef struct loading {
    const operand *operand;
    const step_run *run;
    value in;
    norm norm;
} loading;

static void load_row(void *job, int r, int worker)
{
    (void)worker;
    const loading *l = job;
    operand_set(l->operand, l->run->kernels, (size_t)r, value_row(l->run, l->in, r), l->norm);
}

void operand_load(const operand *o, const step_run *run, value in, norm n)
{
    run_light_tasks(run, run->rows, o->width, load_row, &(loading){o, run, in, n});
}

turned_rows turned_carve(const weight *w, carver *scratch, size_t rows)
{
    if (!w || !quant_is_trellis(w->type))
        return (turned_rows){0};
    return (turned_rows){carve(scratch, rows, DIVIDE_UP((size_t)w->inputs, TRELLIS_BLOCK) * sizeof(turned_block)),
                         rows};
}

void turned_set(turned_rows t, const kernels *k, size_t r, const float *x, const weight *w, int index)
{
    if (t.blocks)
        k->turn_row(trellis_form_of(w->type).codebook, x, weight_in_scales(w, index), w->inputs,
                    (turned_rows){t.blocks + r, t.stride});
}

/* For float weights. A run of few rows is never tiled, so that its rows' bits do not depend on their number. */
static bool is_tiled(const step_run *run, int rows)
{
    return run->batch->row_count > FEW_ROWS && rows >= TILED_ROWS;
}

patch_grid grid_for(const step_run *run, const weight *w, int outputs, int rows, int alongside)
{
    int widest = quant_is_trellis(w->type) ? TRELLIS_BLOCK : PANEL;
    int wanted = DIVIDE_UP(4 * run->threads, alongside), panels = DIVIDE_UP(outputs, widest);
    int down = DIVIDE_UP(rows, ROW_BLOCK);
    patch_grid grid = {outputs, rows, .width = widest};
    bool may_narrow = !quant_is_trellis(w->type) && run->threads > 1 && !is_tiled(run, rows);
    while (may_narrow && grid.width > PACKED_LINES && DIVIDE_UP(outputs, grid.width) < wanted)
        grid.width /= 2;

    /* Which kernel a row meets must not depend on the threads, so no cut leaves fewer than TILED_ROWS. */
    if (run->threads > 1)
        down = MAX(down, MIN(DIVIDE_UP(wanted, panels), rows / PANEL));
    grid.across = DIVIDE_UP(outputs, grid.width);
    grid.count = grid.across * down;
    return grid;
}

patch grid_patch(const patch_grid *grid, int index)
{
    int64_t down = grid->count / grid->across, band = index / grid->across;
    patch p = {.first_output = index % grid->across * grid->width, .first_row = (int)(band * grid->rows / down)};
    p.outputs = MIN(grid->width, grid->outputs - p.first_output);
    p.rows = (int)((band + 1) * grid->rows / down) - p.first_row;
    return p;
}

static void multiply_band(const kernels *k, matrix m, const patch *where, patch_sums *sums)
{
    const weight *w = m.shape;
    trellis_product p = {.form = trellis_form_of(w->type),
                         .band = (const uint8_t *)m.data + (size_t)where->first_output * weight_line_bytes(w),
                         .out_scales = weight_out_scales(w, m.index) + where->first_output,
                         .in = {m.turned.blocks + where->first_row, m.turned.stride},
                         .inputs = w->inputs,
                         .rows = where->rows,
                         .sums = sums->band};
    k->multiply_trellis(&p);
}

static void multiply_lines(const step_run *run, matrix m, const void *const *rows, const patch *where, patch_sums *sums)
{
    bool floats = is_float_type(m.shape->type);
    size_t line_bytes = weight_line_bytes(m.shape);
    const uint8_t *lines =
        m.packed ? (const uint8_t *)m.packed + (size_t)m.index * packed_matrix_bytes(m.shape) : m.data;
    const kernels *k = run->kernels;
    product p = {.type = m.shape->type,
                 .lines = lines + (size_t)where->first_output * line_bytes,
                 .end = lines + (size_t)m.shape->outputs * line_bytes,
                 .line_bytes = line_bytes,
                 .inputs = m.shape->inputs,
                 .outputs = where->outputs,
                 .in = rows,
                 .rows = where->rows,
                 .packed = m.packed != NULL,
                 .tiled =
                     floats ? is_tiled(run, where->rows) : where->rows >= k->tiled_rows && where->outputs > PANEL / 2,
                 .sums = sums->rows,
                 .next = m.next,
                 .share_bytes = (size_t)m.shape->outputs * line_bytes / (size_t)run->threads,
                 .one_stream = k->one_stream};
    (floats ? k->multiply_floats : p.packed ? k->multiply_packed : k->multiply_blocks)(&p);
}

void multiply_patch(const step_run *run, matrix m, const operand *in, const patch *where, patch_sums *sums)
{
    const kernels *k = run->kernels;
    const void *rows[ROW_BLOCK];
    for (int i = 0; i < where->rows; i++) {
        size_t r = (size_t)(where->chosen ? where->chosen[i] : where->first_row + i);
        rows[i] = takes_floats(m.shape) ? (void *)operand_floats(in, r) : in->packets + r * packet_stride(in);
    }
    sums->is_band = quant_is_trellis(m.shape->type);
    if (sums->is_band)
        multiply_band(k, m, where, sums);
    else
        multiply_lines(run, m, rows, where, sums);

    float scale = m.shape->scales ? m.shape->scales[m.index] : 1;
    const float *bias = m.bias ? (const float *)weight_line(m.bias, 0, m.index) + where->first_output : NULL;
    for (int i = 0; i < where->rows; i++) {
        if (bias)
            k->add_scaled(patch_row(sums, i), bias, patch_row(sums, i), scale, where->outputs);
        else if (m.shape->scales)
            k->scale(sums->rows[i], sums->rows[i], scale, NULL, where->outputs);
    }
}
