/* Shapes the launches of kernels/matvec.cuh: jobs to blocks, and the room in shared memory. */
#include "backend/gpu/launch.h"

/* For partial sums in a block. The rest of its shared memory holds weights in flight. */
enum { SUMS_BUDGET_BYTES = 20 << 10, SUM_BYTES = TILE_LINES * sizeof(float) };

matvec_args matvec_for(const launcher *l, matvec_mode mode, const product_input *in)
{
    return (matvec_args){.mode = mode,
                         .rows = l->rows,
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

void matvec_add_part(matvec_args *args, gpu_matrix first, gpu_matrix second, gpu_target out, int column)
{
    product_part *part = args->parts + args->part_count++;
    *part = (product_part){
        {first, second}, out, column, MIN(staged_lines(first.strip_bytes), staged_lines(second.strip_bytes))};
    int strips = MAX(strips_of(&first), strips_of(&second));
    if (args->mode == MATVEC_EXPERTS_DOWN) {
        int shared = strips_of(&second), all = strips_of(&first) * args->routing.used + shared;
        part->first_warps = MATVEC_WARPS - MIN(DIVIDE_UP(MATVEC_WARPS * shared, all), MATVEC_WARPS / 2);
        part->chains = MIN(strips, SUMS_BUDGET_BYTES / (FEW_ROWS * (args->routing.used + 1) * SUM_BYTES));
    } else {
        part->first_warps = second.outputs ? MATVEC_WARPS / 2 : MATVEC_WARPS;
        part->chains = strips % part->first_warps && strips <= 12 ? strips : part->first_warps;
    }
    for (const gpu_matrix *w = part->w; w < part->w + 2 && w->outputs; w++)
        args->stage_bytes =
            MAX(args->stage_bytes, staged_lines(w->strip_bytes) * staged_pitch(w->type, w->strip_bytes));
}

static int jobs_of(const product_part *part)
{
    return DIVIDE_UP(part->w[0].outputs, part->lines);
}

static int sides_of(const product_part *part)
{
    return part->w[1].outputs ? 2 : 1;
}

/* Roughly a job's time: its bytes, and as much again as an eight-bit strip's half for each unit's fixed work. */
static double job_cost(const product_part *part)
{
    double cost = 0;
    for (int side = 0; side < sides_of(part); side++)
        cost += strips_of(part->w + side) * (part->w[side].strip_bytes * part->lines + 2048.0);
    return cost;
}

/* Room for one row of input, or for the pairs. */
static int extra_bytes_of(const matvec_args *args)
{
    int pair_bytes = (args->most_groups + MIN(args->rows, FEW_ROWS)) * (int)sizeof(expert_pair);
    return MATVEC_WARPS * (int)sizeof(float) + (args->mode == MATVEC_EXPERTS_DOWN ? pair_bytes
                                                : args->packed.data               ? 0
                                                                    : strips_of(args->parts->w) * STRIP * 2);
}

static int most_jobs(const launcher *l, const matvec_args *args, const product_part *part, int rows)
{
    int room = l->p->device->properties.shared_per_block - MATVEC_WARPS * args->stage_bytes - extra_bytes_of(args);
    return MAX(1, MIN(knob("SUMS", 32) * 1024, room) / (part->chains * sides_of(part) * rows * SUM_BYTES));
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
    if (fewest * copies > processors || all * copies > 4352.0 * knob("TWO", 100) * processors)
        slots = ROUND_UP(fewest * copies, 2 * processors);
    int blocks = MAX(slots / copies, fewest);
    double cost = all / blocks;
    while ((grid[1] = deal_jobs(l, args, rows, cost)) > blocks)
        cost *= 1.04;
    args->prefetch_bytes = knob("PREFETCH", 0) << 10;
    if (grid[1] * copies > 2 * processors)
        args->prefetch_bytes = 0;
}

static void shape_experts_up(const launcher *l, matvec_args *args, int *grid)
{
    product_part *part = args->parts;
    int columns = MIN(args->rows, 8),
        slots = l->p->device->properties.processors * (args->rows > 1 ? 2 : knob("UPW", 1));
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

void launch_matvec(launcher *l, matvec_args *args, int matrices)
{
    const gpu_properties *device = &l->p->device->properties;
    static const gpu_kernel *const by_mode[] = {&kernel_matvec_8, &kernel_matvec_up, &kernel_matvec_down};
    bool wide = args->mode == MATVEC_DENSE && args->rows > 8;
    gpu_launch launch = {
        wide ? &kernel_matvec_16 : by_mode[args->mode], {DIVIDE_UP(args->rows, FEW_ROWS), 1, matrices}, MATVEC_THREADS};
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
    if (stages < 2)
        stages = (device->shared_per_block - fixed) / round_bytes;
    args->stages = MAX(1, MIN(MIN(stages, units), knob("STAGES", MATVEC_MAX_STAGES)));
    args->sums_at = args->stages * round_bytes;
    args->extra_at = args->sums_at + sums_bytes;
    launch.shared_bytes = args->sums_at + fixed;
    launch_kernel(l, launch, args, sizeof *args);
}
