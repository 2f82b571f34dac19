#include "backend/gpu/trellis.h"

#include <limits.h>

/* Tuned on an H100 and an H200. */
enum {
    LEAST_BLOCKS = 2, /* on a processor: one alone leaves half of it idle */
    MOST_BLOCKS = 4,
    MOST_BLOCKS_ALONE = 6,
    MOST_SPLITS = 16,
    SPLITS_COST = 8, /* with more than FEW_ROWS rows, the sums of so many splits take as long as the product */
    LEAST_SPLIT_RUNS = 2,
    MOST_SPLIT_RUNS = 32, /* for up to FEW_ROWS rows: a block may keep its input */
    MOST_ROWS_ALONE = 3,
    MOST_FINISHED_LINES = 256,
    STAGES_ALONE = 3,
};

bool has_trellis(const project_step *p)
{
    bool found = false;
    for (int i = 0; i < MAX_MATRICES; i++)
        found |= is_trellis(p->w[i]);
    return found;
}

static trellis_part *add_part(const launcher *l, trellis_args *args, const weight *w, const weight *bias, int items)
{
    trellis_part *part = args->parts + args->end_part++;
    *part = (trellis_part){.w = matrix_of(l, w, bias),
                           .runs = DIVIDE_UP(w->inputs, TRELLIS_BLOCK),
                           .bands = DIVIDE_UP(w->outputs, TRELLIS_BLOCK),
                           .gate = FROM_INPUT,
                           .items = items};
    if (!is_trellis(w))
        return part;
    part->form = trellis_form_of(w->type);
    part->in_scales = program_address(l->p, place_of(l, w)->scales_at);
    part->out_scales = program_address(l->p, place_of(l, w)->scales_at + in_scales_bytes(w));
    part->as_digits = HAS_MMA && part->form.codebook == CODEBOOK_MUL1 && l->rows <= FEW_ROWS;
    part->routed = part->w.table != NULL;
    part->pitch = part->bands * TRELLIS_BLOCK;
    return part;
}

static void set_results(trellis_part *part, gpu_floats made, int column)
{
    part->sums = (float *)(uintptr_t)made.data + column;
    part->pitch = made.pitch;
}

static int blocks_on_a_processor(const launcher *l, int blocks)
{
    return MAX(LEAST_BLOCKS, DIVIDE_UP(blocks, l->p->device->properties.processors));
}

/* Cuts each part's inputs into about so many splits. Returns the time of the busiest processor, where a block's start
 * counts as one more run. */
static int split_inputs(const launcher *l, trellis_args *args, int splits)
{
    int blocks = 0, longest = 0;
    for (trellis_part *part = args->parts + args->first_part; part < args->parts + args->end_part; part++) {
        if (!part->out_scales)
            continue;
        int runs = MAX(DIVIDE_UP(part->runs, splits), LEAST_SPLIT_RUNS);
        part->splits = DIVIDE_UP(part->runs, l->rows <= FEW_ROWS ? MIN(runs, MOST_SPLIT_RUNS) : runs);
        part->split_runs = DIVIDE_UP(part->runs, part->splits);
        blocks += part->bands * part->splits * (part->items / l->rows);
        longest = MAX(longest, part->split_runs);
    }
    return blocks_on_a_processor(l, blocks * (uses_matvec(l) ? 1 : MOST_GEMM_ROWS / GEMM_ROWS)) * (longest + 1);
}

/* Within each range of the dry runs the splits follow from the shapes alone: so do the order of the sums, and the room
 * for each row. */
static void take_sums(launcher *l, trellis_args *args)
{
    int most = l->rows > (args->routing.used ? FEW_ROWS : MOST_GEMM_ROWS) ? 1 : MOST_SPLITS;
    int best = 1, least_time = INT_MAX;
    for (int splits = 1; splits <= most; splits++) {
        int time = split_inputs(l, args, splits) * (l->rows > FEW_ROWS ? SPLITS_COST + splits : 1);
        if (time < least_time)
            best = splits, least_time = time;
    }
    split_inputs(l, args, best);
    for (trellis_part *part = args->parts + args->first_part; part < args->parts + args->end_part; part++)
        if (part->out_scales)
            part->sums =
                take_scratch(l, (size_t)part->splits * (size_t)part->items * (size_t)part->pitch * sizeof(float));
}

static void take_rotated(launcher *l, trellis_args *args)
{
    for (trellis_part *part = args->parts + args->first_part; part < args->parts + args->end_part; part++)
        part->rotated =
            take_scratch(l, (size_t)part->items * (size_t)part->runs * (size_t)trellis_run_bytes(true, false));
}

static void launch_rotate(launcher *l, trellis_args *args)
{
    int items = 0, runs = 0;
    for (const trellis_part *part = args->parts + args->first_part; part < args->parts + args->end_part; part++)
        items = MAX(items, part->items), runs = MAX(runs, part->runs);
    int shares = items <= MATVEC_ROWS ? DIVIDE_UP(runs, ROW_THREADS / WARP) : 1;
    LAUNCH(l, *args, &kernel_trellis_rotate, {items, args->end_part - args->first_part, shares}, ROW_THREADS,
           WARP * sizeof(float));
}

static const gpu_kernel *kernel_for(const trellis_args *args, int columns)
{
    bool usual = true, plain = !args->routing.used && args->parts[args->first_part].gate == FROM_INPUT;
    for (int i = args->first_part; i < args->end_part; i++)
        usual &= trellis_is_usual(args->parts[i].form);
    if (columns == GEMM_ROWS)
        return &kernel_trellis_64;
    if (columns == FEW_ROWS)
        return usual ? &kernel_trellis_16 : &kernel_trellis_any_16;
    return !usual ? &kernel_trellis_any_alone : plain ? &kernel_trellis_single : &kernel_trellis_alone;
}

/* `columns` is the most items in a job: 1, FEW_ROWS or GEMM_ROWS. */
static void launch_sums(launcher *l, trellis_args *args, int columns)
{
    const gpu_properties *device = &l->p->device->properties;
    int blocks = 0, half_bits = 0, runs = 0;
    for (trellis_part *part = args->parts + args->first_part; part < args->parts + args->end_part; part++) {
        int jobs = columns == 1   ? part->items
                   : part->routed ? most_expert_blocks(part->items, args->routing.experts)
                                  : DIVIDE_UP(part->items, GEMM_ROWS);
        part->first_block = blocks;
        blocks += part->bands * part->splits * jobs;
        half_bits = MAX(half_bits, part->form.half_bits);
        runs = MAX(runs, part->split_runs);
    }
    int codes_bytes = TRELLIS_RUN_SLABS * trellis_slab_pitch(half_bits), scratch_bytes = WARP * sizeof(float);
    int fixed = columns == 1 ? scratch_bytes + runs * trellis_run_bytes(HAS_MMA, true) : 0;
    int most = columns == 1 ? MOST_BLOCKS_ALONE : columns == FEW_ROWS ? MOST_BLOCKS : LEAST_BLOCKS;
    int sharing = MIN(blocks_on_a_processor(l, blocks), most);
    int room = device->shared_per_processor / sharing - DRIVER_SHARED_BYTES;
    args->stage_bytes = codes_bytes + (columns == 1 ? 0 : columns * TRELLIS_ITEM_PITCH);
    args->stages = MIN(MAX(2, (room - fixed) / args->stage_bytes), runs);
    args->stages = MIN(args->stages, columns == 1 ? STAGES_ALONE : TRELLIS_MAX_STAGES);
    args->stages = MIN(args->stages, (device->shared_per_block - fixed) / args->stage_bytes);
    args->items_at = columns == 1 ? args->stages * args->stage_bytes + scratch_bytes : codes_bytes;

    /* Blocks that start early go wherever there is room, so each asks for too much for one more to fit. */
    int shared_bytes = MAX(args->stages * args->stage_bytes + fixed, device->shared_per_processor / (sharing + 1));
    LAUNCH(l, *args, kernel_for(args, columns), {blocks}, TRELLIS_THREADS, shared_bytes);
    l->crowded = false;
}

static void multiply_by_blas(launcher *l, const trellis_part *part)
{
    int inputs = part->runs * TRELLIS_BLOCK;
    int batches = DIVIDE_UP(part->bands, MAX(1, MOST_UNPACKED_VALUES / TRELLIS_BLOCK / inputs));
    int most = DIVIDE_UP(part->bands, batches);
    size_t used = l->scratch_used;
    uint16_t *unpacked = take_scratch(l, (size_t)most * TRELLIS_BLOCK * (size_t)inputs * 2);
    for (int first = 0; first < part->bands; first += most) {
        int bands = MIN(most, part->bands - first), output = first * TRELLIS_BLOCK;
        trellis_unpack_args args = {NULL, part->w.data + (size_t)output * (size_t)part->w.line_bytes, part->form,
                                    unpacked};
        LAUNCH(l, args, &kernel_trellis_unpack, {part->runs, bands}, TRELLIS_THREADS);
        gpu_product p = {unpacked, part->rotated, part->sums + output, inputs, bands * TRELLIS_BLOCK,
                         l->rows,  part->pitch};
        if (!l->dry)
            l->p->device->properties.multiply(l->p->device->queue, &p);
    }
    l->scratch_used = used;
}

static int columns_for(const launcher *l)
{
    return l->rows <= FEW_ROWS ? FEW_ROWS : GEMM_ROWS;
}

/* The sums of parts that are not routed. */
static void multiply_dense(launcher *l, trellis_args *args)
{
    int gate = args->parts[args->first_part].gate;
    if (l->rows == 1 && (gate == FROM_INPUT || args->parts[gate].out_scales)) {
        launch_sums(l, args, 1);
        return;
    }
    size_t used = l->scratch_used;
    take_rotated(l, args);
    launch_rotate(l, args);
    if (!uses_blas(l))
        launch_sums(l, args, columns_for(l));
    for (int i = args->first_part; i < args->end_part && uses_blas(l); i++)
        multiply_by_blas(l, args->parts + i);
    l->scratch_used = used;
}

/* Between the sums of `up` and the parts of `down` that take their GLU. For the capped one, those sums become capped
 * results, which `down` then takes as it does those of other types. */
static void cap_results(launcher *l, trellis_args *up, trellis_args *down)
{
    if (up->glu != GLU_CAPPED)
        return;
    int items = 0, bands = 0;
    for (int i = up->first_part; i < up->end_part; i++) {
        items = MAX(items, up->parts[i].items), bands = MAX(bands, up->parts[i].bands);
        down->parts[i].out_scales = NULL;
    }
    down->glu = GLU_SILU;
    LAUNCH(l, *up, &kernel_trellis_cap, {items, up->end_part - up->first_part, DIVIDE_UP(bands, ROW_THREADS / WARP)},
           ROW_THREADS);
}

static void launch_finish(launcher *l, trellis_args *args)
{
    int bands = 0, end = args->finish.glu ? args->first_part + 1 : args->end_part;
    for (int i = args->first_part; i < end; i++)
        bands += args->parts[i].bands;
    LAUNCH(l, *args, &kernel_trellis_finish, {DIVIDE_UP(bands, TRELLIS_FINISH_THREADS / WARP), l->rows},
           TRELLIS_FINISH_THREADS);
}

/* Such as the gates of the delta rule. A kernel of their own would hold up the others. */
static bool is_left_to_finish(const launcher *l, const project_step *p, const weight *w)
{
    return l->rows <= FEW_ROWS && !p->glu && w->outputs <= MOST_FINISHED_LINES &&
           (w->type == QUANT_F16 || w->type == QUANT_BF16);
}

/* The step's matrices of other types, side by side and with their biases. */
static gpu_floats multiply_others(launcher *l, const project_step *p)
{
    product others = {.finish.scale = 1};
    int width = 0;
    for (int i = 0; i < MAX_MATRICES && p->w[i]; i++) {
        if (is_trellis(p->w[i]) || is_left_to_finish(l, p, p->w[i]))
            continue;
        others.w[others.count++] = matrix_of(l, p->w[i], p->bias[i]);
        width += p->w[i]->outputs;
    }
    if (!width)
        return (gpu_floats){0};
    others.out = take_floats(l, l->rows, width);
    product_input in = prepare_input(l, p->in, p->norm, 0);
    launch_product(l, &in, &others);
    return as_floats(others.out);
}

void launch_trellis_project(launcher *l, const project_step *p, gpu_target out, int most_outputs)
{
    gpu_floats others = multiply_others(l, p);
    trellis_args args = {.in = floats_of(l, p->in),
                         .norm = norm_of(l, p->norm, p->in.width),
                         .input_is_old = others.data != NULL,
                         .finish = {p->glu, p->scale, p->soft_cap, floats_of(l, p->up), floats_of(l, p->add)},
                         .out = out};
    int columns[MAX_MATRICES] = {0};
    for (int i = 1; i < MAX_MATRICES && p->w[i]; i++)
        columns[i] = columns[i - 1] + p->w[i - 1]->outputs;
    for (int i = 0; i < MAX_MATRICES; i++)
        if (is_trellis(p->w[i]))
            add_part(l, &args, p->w[i], p->bias[i], l->rows)->column = columns[i];
    take_sums(l, &args);
    if (most_outputs && !p->w[1])
        args.parts[0].bands = DIVIDE_UP(most_outputs, TRELLIS_BLOCK);
    multiply_dense(l, &args);

    for (int i = 0, column = 0; i < MAX_MATRICES && p->w[i]; i++) {
        if (is_trellis(p->w[i]))
            continue;
        bool is_left = is_left_to_finish(l, p, p->w[i]);
        trellis_part *part = add_part(l, &args, p->w[i], is_left ? p->bias[i] : NULL, l->rows);
        part->column = columns[i];
        if (is_left) {
            part->bands = p->w[i]->outputs;
            continue;
        }
        set_results(part, others, column);
        column += p->w[i]->outputs;
    }
    launch_finish(l, &args);
}

void launch_trellis_product(launcher *l, gpu_floats in, const weight *w, gpu_target out)
{
    trellis_args args = {.in = in, .norm.width = w->inputs, .finish.scale = 1, .out = out};
    add_part(l, &args, w, NULL, l->rows);
    take_sums(l, &args);
    multiply_dense(l, &args);
    launch_finish(l, &args);
}

/* ---- Experts ---- */

static void add_gate_and_up(const launcher *l, trellis_args *args, const expert_set *set, int items)
{
    add_part(l, args, set->gate, set->gate_bias, items);
    add_part(l, args, set->up, set->up_bias, items);
}

static trellis_args args_of_experts(const launcher *l, const experts_step *e, gpu_floats shared_logit, gpu_target out)
{
    return (trellis_args){.in = floats_of(l, e->in),
                          .norm = norm_of(l, e->norm, e->in.width),
                          .glu = (int)e->glu,
                          .finish = {.scale = e->scale, .add = floats_of(l, e->add)},
                          .shared_logit = shared_logit,
                          .out = out};
}

gpu_floats launch_trellis_shared(launcher *l, const experts_step *e, gpu_floats logit)
{
    trellis_args args = args_of_experts(l, e, logit, take_floats(l, l->rows, e->shared.down->outputs));
    add_gate_and_up(l, &args, &e->shared, l->rows);
    take_sums(l, &args);
    multiply_dense(l, &args);
    trellis_args up = args;
    cap_results(l, &up, &args);
    args.first_part = args.end_part;
    add_part(l, &args, e->shared.down, NULL, l->rows)->gate = 0;
    take_sums(l, &args);
    multiply_dense(l, &args);
    launch_finish(l, &args);
    return as_floats(args.out);
}

/* While few rows share an expert, each item has its own blocks, which spares four kernels. Those blocks take the GLU
 * only of sums, not of capped results. */
static bool items_go_alone(const launcher *l, const experts_step *e, const gpu_routing *routing)
{
    return e->glu != GLU_CAPPED &&
           (l->rows == 1 || (l->rows <= MOST_ROWS_ALONE && 2 * l->rows * routing->used <= routing->experts));
}

bool trellis_chooses_experts(const launcher *l, const experts_step *e, const gpu_routing *routing)
{
    return items_go_alone(l, e, routing) && is_usual_routing(routing);
}

/* The parts of the shared expert, which follow the `routed` ones, go with the first range of experts. */
static trellis_args for_experts(const trellis_args *all, expert_chunk some, int routed)
{
    trellis_args args = *all;
    args.first_expert = some.first, args.end_expert = some.end;
    if (some.first)
        args.end_part = args.first_part + routed;
    return args;
}

static void multiply_some(launcher *l, const trellis_args *all_up, const trellis_args *all_down, expert_chunk some)
{
    trellis_args up = for_experts(all_up, some, 2), down = for_experts(all_down, some, 1);
    l->next_waits = l->p->tiers != NULL; /* for the copies too */
    launch_sums(l, &up, columns_for(l));
    cap_results(l, &up, &down);
    launch_rotate(l, &down);
    launch_sums(l, &down, columns_for(l));
}

static void multiply_sorted(launcher *l, const trellis_mixture *m, trellis_args *up, trellis_args *down)
{
    take_rotated(l, up);
    take_rotated(l, down);
    launch_rotate(l, up);
    expert_chunk some = {0};
    if (!m->streamed)
        multiply_some(l, up, down, (expert_chunk){.end = m->routing.experts});
    while (m->streamed && stream_next(l->p->tiers, m->streamed, &some))
        multiply_some(l, up, down, some);
}

void launch_trellis_experts(launcher *l, const trellis_mixture *m)
{
    const experts_step *e = m->step;
    bool alone = items_go_alone(l, e, &m->routing), with_shared = is_trellis(e->shared.gate);
    int items = l->rows * m->routing.used;
    trellis_args up = args_of_experts(l, e, m->shared_logit, m->out);
    up.routing = m->routing;
    up.end_expert = m->routing.experts;
    up.zeros = l->p->tiers ? program_address(l->p, l->p->tiers->zeros_at) : NULL;
    if (!alone) {
        sort_args sorted = launch_sort(l, &m->routing);
        up.place = sorted.place, up.jobs = sorted.blocks, up.job_count = sorted.block_count;
    }
    add_gate_and_up(l, &up, &e->routed, items);
    if (with_shared)
        add_gate_and_up(l, &up, &e->shared, l->rows);
    take_sums(l, &up);

    trellis_args down = up;
    down.first_part = down.end_part;
    add_part(l, &down, e->routed.down, e->routed.down_bias, items)->gate = 0;
    if (with_shared)
        add_part(l, &down, e->shared.down, NULL, l->rows)->gate = 2;
    take_sums(l, &down);

    if (alone) {
        launch_sums(l, &up, 1);
        launch_sums(l, &down, 1);
    } else {
        multiply_sorted(l, m, &up, &down);
    }
    if (m->shared.data)
        set_results(add_part(l, &down, e->shared.down, NULL, l->rows), m->shared, 0);
    int threads = (m->routing.used + (e->shared.down != NULL)) * WARP;
    LAUNCH(l, down, &kernel_trellis_mix, {down.parts[down.first_part].bands, l->rows}, threads,
           threads * 4 * (int)sizeof(float));
}
