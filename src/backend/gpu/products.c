/* Dense products, by one of three ways: matvec for a few rows, gemm for more, and for long prompts the BLAS, if there
 * is one, on weights that are unpacked for the occasion. */
#include "backend/gpu/kernels/apart_args.h"
#include "backend/gpu/kernels/image_args.h"
#include "backend/gpu/trellis.h"

product_input prepare_input(launcher *l, value in, norm n, int other_strips)
{
    bool single = uses_matvec(l) && matvec_can_be_single(l, MAX(DIVIDE_UP(in.width, STRIP), other_strips));
    if (l->p->value_is_half[in.id])
        return (product_input){.halves = target_of(l, in), .single = single};
    product_input input = {.floats = floats_of(l, in), .norm = norm_of(l, n, in.width), .single = single};
    if (single)
        return input;
    input.halves = take_halves(l, l->rows, in.width);
    prepare_args args = {.in = input.floats, .norm = input.norm, .out = input.halves, .group_width = in.width};
    LAUNCH(l, args, &kernel_prepare, {l->rows}, ROW_THREADS, WARP * sizeof(float));
    return input;
}

static int staged_tile_bytes(const gpu_matrix *w)
{
    return strip_is_padded(w->strip_bytes) ? 0 : TILE_LINES * staged_pitch(w->type, w->strip_bytes);
}

void launch_gemm(launcher *l, gemm_args *args, int row_blocks, int depth)
{
    bool paired = args->up.outputs;
    int warp_bytes = staged_tile_bytes(&args->w) + staged_tile_bytes(paired ? &args->up : &args->w);
    args->codebooks = program_address(l->p, l->p->codebooks_at);
    if (!args->split_strips)
        args->split_strips = DIVIDE_UP(args->w.inputs, STRIP);
    args->weights_at = GEMM_ROWS * (GEMM_ROW_BYTES + (int)sizeof(int));
    int warps = GEMM_THREADS / WARP;
    if (args->weights_at + warps * warp_bytes + 16 > l->p->device->properties.shared_per_block)
        warps /= 2;
    args->up_at = args->weights_at + warps * staged_tile_bytes(&args->w);
    int grid_lines = DIVIDE_UP(args->w.outputs, warps * (paired ? 1 : 2) * TILE_LINES);
    LAUNCH(l, *args, &kernel_gemm, {grid_lines, row_blocks, depth}, warps * WARP,
           args->weights_at + warps * warp_bytes + 16);
}

static gpu_matrix bare(gpu_matrix w)
{
    w.bias = w.scale = NULL;
    return w;
}

/* The BLAS reads F16 weights where they are, once the input is in their order. That pays if it is the smaller. */
static bool multiply_in_place(launcher *l, gpu_target in, const product *what, gpu_target sums)
{
    int inputs = what->w[0].inputs, all = 0;
    for (int i = 0; i < what->count; all += what->w[i++].outputs)
        if (what->w[i].type != QUANT_F16 || what->w[i].outputs % 8)
            return false;
    if (l->p->limits.rows > all)
        return false;
    reorder_args args = {.from = in.data, .pieces = l->rows * (inputs / 8)};
    args.to = take_scratch(l, (size_t)args.pieces * 16);
    LAUNCH(l, args, &kernel_reorder, {DIVIDE_UP(args.pieces, ROW_THREADS)}, ROW_THREADS);
    for (int i = 0, column = 0; i < what->count && !l->dry; column += what->w[i++].outputs)
        l->p->device->properties.multiply(l->p->device->queue,
                                          &(gpu_product){what->w[i].data, args.to, (float *)sums.data + column, inputs,
                                                         what->w[i].outputs, l->rows, sums.pitch});
    return true;
}

static void multiply_by_blas(launcher *l, gpu_target in, const product *what, gpu_target sums)
{
    /* Matrices that lie side by side in the result are unpacked together, as many lines as fit, and multiplied once. */
    int inputs = what->w[0].inputs, all = 0, done = 0, waiting = 0;
    for (int i = 0; i < what->count; i++)
        all += what->w[i].outputs;
    assert(all > 0);
    int batches = DIVIDE_UP(all, MAX(256, MOST_UNPACKED_VALUES / inputs)),
        capacity = ROUND_UP(DIVIDE_UP(all, batches), 256);
    uint16_t *unpacked = take_scratch(l, (size_t)MIN(capacity, all) * (size_t)inputs * 2);
    for (int i = 0; i < what->count; i++) {
        for (int first = 0, lines; first < what->w[i].outputs; first += lines) {
            lines = MIN(what->w[i].outputs - first, capacity - waiting);
            unpack_args args = {.w = what->w[i], .lines = lines, .out = {NULL, inputs, FORMAT_HALF}};
            args.codebooks = program_address(l->p, l->p->codebooks_at);
            args.w.data += (size_t)first * (size_t)args.w.line_bytes;
            args.out.data = unpacked + (size_t)waiting * (size_t)inputs;
            LAUNCH(l, args, &kernel_unpack, {DIVIDE_UP(lines * (inputs / 32), ROW_THREADS)}, ROW_THREADS,
                   ROW_THREADS * 80);
            waiting += lines;
            if (waiting < capacity && done + waiting < all)
                continue;
            gpu_product p = {unpacked, in.data, (float *)sums.data + done, inputs, waiting, l->rows, sums.pitch};
            if (!l->dry)
                l->p->device->properties.multiply(l->p->device->queue, &p);
            done += waiting, waiting = 0;
        }
    }
}

/* How many ways to split the inputs so that the smallest matrix's blocks still fill the device. */
static int gemm_splits(const launcher *l, const product *what, int width)
{
    int strips = DIVIDE_UP(what->w[0].inputs, STRIP);
    int blocks = DIVIDE_UP(width / what->count, GEMM_THREADS) * DIVIDE_UP(l->rows, GEMM_ROWS);
    int most = (int)(SPLIT_BUDGET_BYTES / ((size_t)l->rows * (size_t)float_pitch(width) * sizeof(float)));
    int splits = MAX(1, MIN(MIN(strips, most), 3 * l->p->device->properties.processors / blocks));
    return DIVIDE_UP(strips, DIVIDE_UP(strips, splits));
}

static bool needs_finish(const product *what)
{
    const gpu_finish *f = &what->finish;
    bool needed = f->glu || f->scale != 1 || f->soft_cap != 0 || f->add.data || what->out.format != FORMAT_FLOAT;
    for (int i = 0; i < what->count; i++)
        needed |= what->w[i].bias || what->w[i].scale;
    return needed;
}

static void multiply_many_rows(launcher *l, gpu_target in, const product *what)
{
    finish_args finish = {.matrix_count = what->count, .split_rows = l->rows, .finish = what->finish, .out = what->out};
    int width = 0;
    for (int i = 0; i < what->count; i++) {
        finish.w[i] = what->w[i];
        width += what->w[i].outputs;
    }
    /* No graph holds a call of the BLAS. The room is that of gemm too, so that the dry runs need not try both. */
    bool by_blas = uses_blas(l) || (l->p->device->properties.unpacks_cheaply && !uses_graph(&l->shape));
    finish.width = what->finish.glu ? what->w[0].outputs : width;
    finish.splits = by_blas ? 1 : gemm_splits(l, what, width);
    gpu_target sums = what->out;
    bool finished_apart = finish.splits > 1 || needs_finish(what);
    size_t whole_bytes = needs_finish(what) ? (size_t)l->rows * (size_t)float_pitch(width) * sizeof(float) : 0;
    void *room = take_scratch(l, MAX(whole_bytes, uses_blas(l) ? 0 : (size_t)SPLIT_BUDGET_BYTES));
    if (finished_apart)
        sums = (gpu_target){room, float_pitch(width), FORMAT_FLOAT};

    if (by_blas && !multiply_in_place(l, in, what, sums))
        multiply_by_blas(l, in, what, sums);
    for (int i = 0, column = 0; i < what->count && !by_blas; column += what->w[i++].outputs) {
        gemm_args args = {.w = bare(what->w[i]), .in = in.data, .in_pitch = in.pitch, .rows = l->rows, .out = sums};
        args.column = column;
        args.split_strips = DIVIDE_UP(DIVIDE_UP(args.w.inputs, STRIP), finish.splits);
        args.split_rows = l->rows;
        launch_gemm(l, &args, DIVIDE_UP(l->rows, GEMM_ROWS), finish.splits);
    }
    finish.sums = as_floats(sums);
    if (finished_apart)
        LAUNCH(l, finish, &kernel_finish, {l->rows, DIVIDE_UP(finish.width, 4 * ROW_THREADS)}, ROW_THREADS);
}

void launch_product(launcher *l, const product_input *in, const product *what)
{
    if (!uses_matvec(l)) {
        size_t used = l->scratch_used;
        multiply_many_rows(l, in->halves, what);
        l->scratch_used = used;
        return;
    }
    matvec_args args = matvec_for(l, MATVEC_DENSE, in);
    args.finish = what->finish;

    if (what->finish.glu)
        matvec_add_part(&args, what->w[0], what->w[1], what->out, 0);
    for (int i = 0, column = 0; i < what->count && !what->finish.glu; column += what->w[i++].outputs)
        matvec_add_part(&args, what->w[i], (gpu_matrix){0}, what->out, column);
    launch_matvec(l, &args, 1);
}

/* Each group's input is padded to whole strips. */
static void launch_grouped(launcher *l, const step *s)
{
    const weight *w = s->project.w[0];
    int groups = w->matrices, pitch = ROUND_UP(w->inputs, STRIP), group_columns = s->out.width / groups;
    gpu_target out = target_of(l, s->out);
    product_input in = {.halves = take_halves(l, l->rows, groups * pitch),
                        .single = matvec_can_be_single(l, pitch / STRIP)};
    prepare_args prepare = {.in = floats_of(l, s->project.in),
                            .norm.width = w->inputs,
                            .out = in.halves,
                            .group_width = s->project.in.width / groups,
                            .group_pitch = pitch,
                            .carry = out,
                            .carry_column = w->outputs,
                            .carry_pitch = group_columns};
    LAUNCH(l, prepare, &kernel_prepare, {l->rows, groups}, ROW_THREADS);
    if (!uses_matvec(l)) {
        gemm_args args = {
            .w = matrix_of(l, w, NULL), .in = in.halves.data, .in_pitch = in.halves.pitch, .rows = l->rows};
        args.out = out;
        args.group_pitch = pitch;
        args.group_columns = group_columns;
        launch_gemm(l, &args, DIVIDE_UP(l->rows, GEMM_ROWS), groups);
        return;
    }
    matvec_args args = matvec_for(l, MATVEC_DENSE, &in);
    matvec_add_part(&args, matrix_of(l, w, NULL), (gpu_matrix){0}, out, 0);
    args.group_columns = group_columns;
    launch_matvec(l, &args, groups);
}

void launch_activate(launcher *l, gpu_floats in, int width, gpu_finish finish, gpu_target out)
{
    activate_args args = {.in = in, .finish = finish, .width = width, .out = out};
    LAUNCH(l, args, &kernel_activate, {l->rows, DIVIDE_UP(width, ROW_THREADS)}, ROW_THREADS);
}

static gpu_finish finish_of(const launcher *l, const project_step *p)
{
    return (gpu_finish){p->glu, p->scale, p->soft_cap, floats_of(l, p->up), floats_of(l, p->add)};
}

static void project(launcher *l, const project_step *p, gpu_target out, int most_outputs)
{
    if (has_trellis(p)) {
        launch_trellis_project(l, p, out, most_outputs);
        return;
    }
    product what = {.finish = finish_of(l, p), .out = out};
    for (; what.count < MAX_MATRICES && p->w[what.count]; what.count++)
        what.w[what.count] = matrix_of(l, p->w[what.count], p->bias[what.count]);
    if (most_outputs)
        what.w[0].outputs = most_outputs;
    product_input in = prepare_input(l, p->in, p->norm, 0);
    launch_product(l, &in, &what);
}

static void launch_capped(launcher *l, const step *s)
{
    const project_step *p = &s->project;
    int width = s->out.width;
    gpu_target both = take_floats(l, l->rows, p->w[1] ? 2 * width : width);
    project(l, &(project_step){p->in, p->norm, {p->w[0], p->w[1]}, {p->bias[0], p->bias[1]}, .scale = 1}, both, 0);
    gpu_finish finish = finish_of(l, p);
    if (p->w[1])
        finish.up = (gpu_floats){(const float *)both.data + width, both.pitch};
    launch_activate(l, as_floats(both), width, finish, target_of(l, s->out));
}

void launch_project(launcher *l, const step *s)
{
    int most_outputs = s->out.id == l->p->plan->outputs[0].id && uses_matvec(l) ? l->shape.pick_among : 0;
    if (uses_slabs(l))
        launch_slabs(l, s);
    else if (s->project.w[0]->matrices > 1)
        launch_grouped(l, s);
    else if (s->project.glu == GLU_CAPPED)
        launch_capped(l, s);
    else
        project(l, &s->project, target_of(l, s->out), most_outputs);
}
