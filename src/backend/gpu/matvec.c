/* Shapes the launches of kernels/matvec.cuh and single.cuh: jobs to blocks, and the room in shared memory. */
#include "backend/gpu/launch.h"

/* For partial sums in a block. The rest of its shared memory holds weights in flight. */
enum { SUMS_BYTES = 32 << 10, MIX_SUMS_BYTES = 20 << 10, SUM_BYTES = TILE_LINES * sizeof(float) };

/* A unit's fixed work, as bytes; and the work on a processor from which a second block pays, on an H200. */
enum { UNIT_COST = 2048, BLOCK_COST = 170 << 10 };

enum { MOST_SINGLE_STRIPS = 64 }; /* of input in shared memory */

matvec_args matvec_for(const launcher *l, matvec_mode mode, const product_input *in)
{
    return (matvec_args){.mode = mode,
                         .rows = l->rows,
                         .single = in->single,
                         .packed = in->halves,
                         .in = in->floats,
                         .norm = in->halves.data ? (gpu_norm){0} : in->norm,
                         .finish.scale = 1,
                         .codebooks = program_address(l->p, l->p->codebooks_at)};
}

static int strips_of(const gpu_matrix *w)
{
    return DIVIDE_UP(w->inputs, STRIP);
}

static int stage_bytes_of(const gpu_matrix *w)
{
    return w->outputs ? staged_lines(w->strip_bytes) * staged_pitch(w->type, w->strip_bytes) : 0;
}

bool matvec_can_be_single(const launcher *l, int input_strips)
{
    enum { LARGEST_STAGE_BYTES = TILE_LINES * 304 /* Q8_0 */, LEAST_SUMS_BYTES = 3 << 10 };
    int fixed = MATVEC_WARPS * LARGEST_STAGE_BYTES + LEAST_SUMS_BYTES + 2 * MOST_EXPERTS * (int)sizeof(void *);
    return l->rows == 1 && input_strips <= MOST_SINGLE_STRIPS &&
           fixed + input_strips * STRIP * 2 <= l->p->device->properties.shared_per_block;
}

void matvec_add_part(matvec_args *args, gpu_matrix first, gpu_matrix second, gpu_target out, int column)
{
    product_part *part = args->parts + args->part_count++;
    *part = (product_part){
        {first, second}, out, column, MIN(staged_lines(first.strip_bytes), staged_lines(second.strip_bytes))};
    int strips = MAX(strips_of(&first), strips_of(&second)), warps = MATVEC_WARPS;
    if (args->mode == MATVEC_EXPERTS_DOWN) {
        int shared = strips_of(&second);
        args->input_strips = strips_of(&first) * args->routing.used + shared;
        part->first_warps = warps - MIN(DIVIDE_UP(warps * shared, args->input_strips), warps / 2);
        part->chains = MIN(strips, MIX_SUMS_BYTES / (FEW_ROWS * (args->routing.used + 1) * SUM_BYTES));
    } else {
        int sides = second.outputs ? 2 : 1;
        args->input_strips = strips;
        part->first_warps = warps / sides;
        part->chains = strips <= 12 && (strips % 4 || sides == 1) ? strips : MATVEC_WARPS / sides;
    }
    args->stage_bytes = MAX(args->stage_bytes, MAX(stage_bytes_of(&first), stage_bytes_of(&second)));
    args->has_biases |= first.bias || first.scale || second.bias || second.scale;
}

static int jobs_of(const product_part *part)
{
    return DIVIDE_UP(part->w[0].outputs, part->lines);
}

static int sides_of(const product_part *part)
{
    return part->w[1].outputs ? 2 : 1;
}

/* Roughly a job's time. */
static double job_cost(const product_part *part)
{
    double cost = 0;
    for (int side = 0; side < sides_of(part); side++)
        cost += strips_of(part->w + side) * (part->w[side].strip_bytes * part->lines + UNIT_COST);
    return cost;
}

/* Room for one row of input and the experts' addresses, or for the pairs. */
static int extra_bytes_of(const matvec_args *args)
{
    int pair_bytes = args->mode == MATVEC_EXPERTS_DOWN ? (args->most_groups + FEW_ROWS) * (int)sizeof(expert_pair) : 0;
    int table_bytes = args->mode == MATVEC_EXPERTS_UP ? 2 * args->routing.experts * (int)sizeof(void *) : 0;
    return MATVEC_WARPS * (int)sizeof(float) +
           (args->single ? args->input_strips * STRIP * 2 + table_bytes : pair_bytes);
}

static int most_jobs(const launcher *l, const matvec_args *args, const product_part *part, int rows)
{
    int room = l->p->device->properties.shared_per_block - MATVEC_WARPS * args->stage_bytes - extra_bytes_of(args);
    int jobs = MAX(1, MIN(SUMS_BYTES, room) / (part->chains * sides_of(part) * rows * SUM_BYTES));
    int items = WARP / DIVIDE_UP(strips_of(part->w), part->chains) * part->first_warps; /* at 32 units for a warp */
    return args->single ? MIN(MIN(jobs, items / part->chains), MATVEC_THREADS / TILE_LINES) : jobs;
}

/* Gives each part's blocks as many jobs as `cost` pays for, and returns the number of blocks. */
static int deal_jobs(const launcher *l, matvec_args *args, int rows, double cost)
{
    int blocks = 0;
    for (product_part *part = args->parts; part < args->parts + args->part_count; part++) {
        int jobs = MAX(1, (int)MIN(cost / job_cost(part), most_jobs(l, args, part, rows)));
        part->jobs_per_block = DIVIDE_UP(jobs_of(part), DIVIDE_UP(jobs_of(part), jobs));
        part->sums = part->jobs_per_block * sides_of(part) * rows;
        part->first_block = blocks;
        blocks += DIVIDE_UP(jobs_of(part), part->jobs_per_block);
    }
    return blocks;
}

/* One block for each processor leaves room for the next kernel to fetch its first weights. Where there is much to
 * do, two hide each other's waits. */
static void shape_dense(const launcher *l, matvec_args *args, int *grid)
{
    int processors = l->p->device->properties.processors, rows = MIN(args->rows, FEW_ROWS), copies = grid[0] * grid[2];
    double all = 0;
    for (int i = 0; i < args->part_count; i++)
        all += job_cost(args->parts + i) * jobs_of(args->parts + i);
    int fewest = deal_jobs(l, args, rows, all), slots = processors;
    if (fewest * copies > processors || all * copies > (double)processors * BLOCK_COST)
        slots = ROUND_UP(fewest * copies, 2 * processors);
    int blocks = MAX(slots / copies, fewest);
    double cost = all / blocks;
    while ((grid[1] = deal_jobs(l, args, rows, cost)) > blocks)
        cost *= 1.04;
}

static void shape_experts_up(const launcher *l, matvec_args *args, int *grid)
{
    product_part *part = args->parts;
    int columns = MIN(args->rows, 8), slots = l->p->device->properties.processors * (args->single ? 1 : 2);
    int groups = DIVIDE_UP(args->most_groups, MAX(1, slots / jobs_of(part)));
    part->jobs_per_block = MIN(groups, most_jobs(l, args, part, columns));
    part->sums = part->jobs_per_block * 2 * columns;
    grid[1] = jobs_of(part);
    grid[2] = DIVIDE_UP(args->most_groups, part->jobs_per_block);
}

static void shape_experts_down(matvec_args *args, int *grid)
{
    args->parts->jobs_per_block = args->most_groups;
    args->parts->sums = args->most_groups + MIN(args->rows, FEW_ROWS);
    grid[1] = jobs_of(args->parts);
}

/* The most units that a warp of the part has. */
static int units_of(const product_part *part)
{
    return DIVIDE_UP(part->jobs_per_block * part->chains, part->first_warps) *
           DIVIDE_UP(MAX(strips_of(part->w), strips_of(part->w + 1)), part->chains);
}

static const gpu_kernel *kernel_for(const matvec_args *args)
{
    static const gpu_kernel *const kernels[2][3][2] = {{{&kernel_matvec_8, &kernel_matvec_8_rare},
                                                        {&kernel_matvec_up, &kernel_matvec_up_rare},
                                                        {&kernel_matvec_down, &kernel_matvec_down_rare}},
                                                       {{&kernel_single_dense, &kernel_single_dense_rare},
                                                        {&kernel_single_up, &kernel_single_up_rare},
                                                        {&kernel_single_down, &kernel_single_down_rare}}};
    bool rare = false;
    for (const product_part *part = args->parts; part < args->parts + args->part_count; part++)
        rare |= !is_common_type(part->w[0].type) || !is_common_type(part->w[1].type);
    if (args->mode == MATVEC_DENSE && args->rows > 8)
        return rare ? &kernel_matvec_16_rare : &kernel_matvec_16;
    return kernels[args->single][args->mode][rare];
}

void launch_matvec(launcher *l, matvec_args *args, int matrices)
{
    const gpu_properties *device = &l->p->device->properties;
    gpu_launch launch = {kernel_for(args), {DIVIDE_UP(args->rows, FEW_ROWS), 1, matrices}, MATVEC_THREADS};
    if (args->mode == MATVEC_DENSE)
        shape_dense(l, args, launch.grid);
    else if (args->mode == MATVEC_EXPERTS_UP)
        shape_experts_up(l, args, launch.grid);
    else
        shape_experts_down(args, launch.grid);

    int sums_bytes = 0, units = 1;
    for (const product_part *part = args->parts; part < args->parts + args->part_count; part++) {
        sums_bytes = MAX(sums_bytes, part->chains * part->sums * SUM_BYTES);
        units = MAX(units, units_of(part));
    }
    int fixed = sums_bytes + extra_bytes_of(args), round_bytes = MATVEC_WARPS * args->stage_bytes;
    int stages = (device->shared_per_processor / 2 - 1024 - fixed) / round_bytes; /* the driver keeps a kilobyte */
    if (stages < (units > MATVEC_MAX_STAGES ? 2 : 1))
        stages = (device->shared_per_block - fixed) / round_bytes;
    args->stages = MAX(1, MIN(MIN(stages, units), MATVEC_MAX_STAGES));
    args->sums_at = args->stages * round_bytes;
    args->extra_at = args->sums_at + sums_bytes;
    launch.shared_bytes = args->sums_at + fixed;
    launch_kernel(l, launch, args, sizeof *args);
}
