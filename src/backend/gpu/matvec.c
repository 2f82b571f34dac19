/* Shapes the launches of matvec.cuh, single.cuh and wide.cuh: jobs to blocks, and the room in shared memory. */
#include "backend/gpu/launch.h"

/* For partial sums in a block. The rest of its shared memory holds weights in flight. */
enum {
    SUMS_BYTES = 32 << 10,
    UP_SUMS_BYTES = 48 << 10,
    MIX_SUMS_BYTES = 20 << 10,
    SUM_BYTES = TILE_LINES * sizeof(float)
};

/* A unit's fixed work, as bytes; and the work on a processor from which a second block pays, on an H200. */
enum { UNIT_COST = 2048, BLOCK_COST = 170 << 10, SINGLE_BLOCK_COST = 280 << 10 };

enum { MARGIN_BYTES = 256 }; /* more than shared memory is rounded by */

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
    part->jobs = DIVIDE_UP(first.outputs, part->lines);
    int strips = MAX(strips_of(&first), strips_of(&second));
    if (args->mode == MATVEC_EXPERTS_DOWN) {
        args->input_strips = strips_of(&first) * args->routing.used + strips_of(&second);
        part->chains = MIN(strips, MIX_SUMS_BYTES / (FEW_ROWS * (args->routing.used + 1) * SUM_BYTES));
    } else {
        int sides = second.outputs ? 2 : 1;
        args->input_strips = strips;
        part->first_warps = MATVEC_WARPS / sides;
        part->chains = strips <= 12 && (strips % 4 || sides == 1) ? strips : MATVEC_WARPS / sides;
    }
    args->stage_bytes = MAX(args->stage_bytes, MAX(stage_bytes_of(&first), stage_bytes_of(&second)));
    args->has_biases |= first.bias || first.scale || second.bias || second.scale;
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

static bool is_wide(const matvec_args *args)
{
    return HAS_MMA && args->mode == MATVEC_DENSE && args->rows > 8;
}

/* A wide block takes all that two stages leave. */
static int room_for_sums(const launcher *l, const matvec_args *args)
{
    int round_bytes = MATVEC_WARPS * args->stage_bytes, room = l->p->device->properties.shared_per_block - round_bytes;
    if (is_wide(args))
        return room - round_bytes;
    return MIN(room - extra_bytes_of(args), args->mode == MATVEC_EXPERTS_UP ? UP_SUMS_BYTES : SUMS_BYTES);
}

static int job_sums_bytes(const product_part *part, int rows)
{
    return part->chains * sides_of(part) * rows * SUM_BYTES;
}

/* That a block has room for. */
static int block_rows(const launcher *l, const matvec_args *args)
{
    if (!is_wide(args))
        return MIN(args->rows, FEW_ROWS);
    bool takes_more = args->rows > FEW_ROWS;
    for (int i = 0; i < args->part_count; i++)
        takes_more &= job_sums_bytes(args->parts + i, 2 * FEW_ROWS) <= room_for_sums(l, args);
    return takes_more ? 2 * FEW_ROWS : FEW_ROWS;
}

static int most_jobs(const launcher *l, const matvec_args *args, const product_part *part, int rows)
{
    int jobs = MAX(1, room_for_sums(l, args) / job_sums_bytes(part, rows));
    int items = WARP / DIVIDE_UP(strips_of(part->w), part->chains) * part->first_warps; /* at 32 units for a warp */
    return args->single ? MIN(MIN(jobs, items / part->chains), MATVEC_THREADS / TILE_LINES) : jobs;
}

/* Gives each part's blocks as many jobs as `cost` pays for, and returns the number of blocks. */
static int deal_jobs(const launcher *l, matvec_args *args, int rows, double cost)
{
    int blocks = 0;
    for (product_part *part = args->parts; part < args->parts + args->part_count; part++) {
        int jobs = MAX(1, (int)MIN(cost / job_cost(part), most_jobs(l, args, part, rows)));
        part->jobs_per_block = DIVIDE_UP(part->jobs, DIVIDE_UP(part->jobs, jobs));
        part->sums = part->jobs_per_block * sides_of(part) * rows;
        part->first_block = blocks;
        blocks += DIVIDE_UP(part->jobs, part->jobs_per_block);
    }
    return blocks;
}

/* One block for each processor leaves room for the next kernel to fetch its first weights. Where there is much to
 * do, two hide each other's waits; but wide ones would then fetch the activations twice. */
static void shape_dense(const launcher *l, matvec_args *args, int rows, int *grid)
{
    int processors = l->p->device->properties.processors, copies = grid[0] * grid[2];
    double all = 0;
    for (int i = 0; i < args->part_count; i++)
        all += job_cost(args->parts + i) * args->parts[i].jobs;
    int fewest = deal_jobs(l, args, rows, all), slots = processors;
    if (fewest * copies > processors ||
        all * copies > (double)processors * (args->single ? SINGLE_BLOCK_COST : BLOCK_COST))
        slots = ROUND_UP(fewest * copies, (is_wide(args) ? 1 : 2) * processors);
    int blocks = MAX(slots / copies, fewest);
    double cost = all / blocks;
    while ((grid[1] = deal_jobs(l, args, rows, cost)) > blocks)
        cost *= 1.04;
}

static void shape_single_up(const launcher *l, matvec_args *args, int *grid)
{
    product_part *part = args->parts;
    int blocks = MAX(1, l->p->device->properties.processors / args->most_groups);
    part->jobs_per_block = MIN(DIVIDE_UP(part->jobs, blocks), most_jobs(l, args, part, 1));
    part->sums = part->jobs_per_block * 2;
    grid[1] = DIVIDE_UP(part->jobs, part->jobs_per_block);
    grid[2] = args->most_groups;
}

static void shape_experts_up(const launcher *l, matvec_args *args, int *grid)
{
    product_part *part = args->parts;
    int columns = MIN(args->rows, 8);
    args->wave = MIN(MAX(1, 2 * l->p->device->properties.processors / part->jobs), args->most_groups);
    part->jobs_per_block = MIN(DIVIDE_UP(args->most_groups, args->wave), most_jobs(l, args, part, columns));
    part->sums = part->jobs_per_block * sides_of(part) * columns;
    grid[1] = part->jobs;
    grid[2] = ROUND_UP(DIVIDE_UP(args->most_groups, part->jobs_per_block), args->wave);
}

/* From eight rows on, a block that has a processor to itself gets twice the warps. Returns their number. */
static int shape_experts_down(const launcher *l, matvec_args *args, int *grid)
{
    const gpu_properties *device = &l->p->device->properties;
    product_part *part = args->parts;
    int rows = MIN(args->rows, FEW_ROWS);
    part->jobs_per_block = args->most_groups;
    part->sums = args->most_groups + rows;
    grid[1] = part->jobs;
    int fixed = part->chains * part->sums * SUM_BYTES + extra_bytes_of(args), warps = 2 * MATVEC_WARPS;
    if (rows < 8 || grid[0] * grid[1] > device->processors ||
        fixed + 2 * warps * args->stage_bytes > device->shared_per_block)
        warps = MATVEC_WARPS;
    int shared = strips_of(part->w + 1) * DIVIDE_UP(rows, 8),
        likely_groups = (args->most_groups + args->routing.used) / 2;
    part->first_warps = warps - MIN(DIVIDE_UP(warps * shared, strips_of(part->w) * likely_groups + shared), warps / 2);
    return warps;
}

/* The most units that a warp of the part has. */
static int units_of(const product_part *part)
{
    return DIVIDE_UP(part->jobs_per_block * part->chains, part->first_warps) *
           DIVIDE_UP(MAX(strips_of(part->w), strips_of(part->w + 1)), part->chains);
}

static const gpu_kernel *kernel_for(const matvec_args *args, int rows)
{
#define ITSELF(types, unused) (types)
    static const uint64_t sets[] = {EACH_TYPE_SET(ITSELF, 0)};
#undef ITSELF
#if HAS_MMA
    const gpu_kernel *dense = rows > FEW_ROWS ? kernel_wide_32 : rows > 8 ? kernel_wide_16 : kernel_matvec_dense;
#else
    const gpu_kernel *dense = kernel_matvec_dense;
    (void)rows;
#endif
    const gpu_kernel *const kernels[2][3] = {{dense, kernel_matvec_up, kernel_matvec_down},
                                             {kernel_single_dense, kernel_single_up, kernel_single_down}};
    bool chooses = args->single && args->mode != MATVEC_DENSE;
    uint64_t types = chooses && !is_usual_routing(&args->routing) ? COMMON_TYPES : 0;
    for (const product_part *part = args->parts; part < args->parts + args->part_count; part++)
        for (int side = 0; side < sides_of(part); side++)
            types |= TYPE_BIT(part->w[side].type);
    int set = 0;
    while (types & ~sets[set])
        set++;
    return kernels[args->single][args->mode] + set;
}

/* Shared memory for one of a processor's two blocks. */
static int half_of_processor(const gpu_properties *device)
{
    return device->shared_per_processor / 2 - DRIVER_SHARED_BYTES;
}

/* They pay where a chain has more than two strips, and only if they cost no jobs. */
static int inbox_bytes(const launcher *l, const matvec_args *args, int rows, int sums_bytes)
{
    int byte_count = MATVEC_WARPS * rows * STRIP * 2;
    bool pays = args->input_strips > 2 * args->parts[0].chains && sums_bytes + byte_count <= room_for_sums(l, args);
    return pays ? byte_count : 0;
}

/* Returns the bytes of a block. */
static int lay_out_shared(const launcher *l, matvec_args *args, int rows, int warps)
{
    const gpu_properties *device = &l->p->device->properties;
    int sums_bytes = 0, units = 1;
    for (const product_part *part = args->parts; part < args->parts + args->part_count; part++) {
        sums_bytes = MAX(sums_bytes, part->chains * part->sums * SUM_BYTES);
        units = MAX(units, units_of(part));
    }
    int extra_bytes = is_wide(args) ? inbox_bytes(l, args, rows, sums_bytes) : extra_bytes_of(args);
    args->has_inboxes = is_wide(args) && extra_bytes;
    int fixed = sums_bytes + extra_bytes, round_bytes = warps * args->stage_bytes;
    int stages = (half_of_processor(device) - MARGIN_BYTES - fixed) / round_bytes;
    if (!HAS_MMA)
        stages = 1;
    else if (stages < (units > MATVEC_MAX_STAGES ? 2 : 1) || warps > MATVEC_WARPS || is_wide(args))
        stages = (device->shared_per_block - fixed) / round_bytes;
    bool asks_late = args->single && args->mode == MATVEC_EXPERTS_UP; /* a warp cannot multiply while it asks */
    args->stages = MAX(1, MIN(MIN(stages, units), MATVEC_MAX_STAGES - asks_late));
    args->sums_at = args->stages * round_bytes;
    args->extra_at = args->sums_at + sums_bytes;
    return args->sums_at + fixed;
}

void launch_matvec(launcher *l, matvec_args *args, int matrices)
{
    const gpu_properties *device = &l->p->device->properties;
    int rows = block_rows(l, args);
    gpu_launch launch = {kernel_for(args, rows), {DIVIDE_UP(args->rows, rows), 1, matrices}, MATVEC_THREADS};
    if (args->mode == MATVEC_DENSE)
        shape_dense(l, args, rows, launch.grid);
    else if (args->mode == MATVEC_EXPERTS_UP && args->single)
        shape_single_up(l, args, launch.grid);
    else if (args->mode == MATVEC_EXPERTS_UP)
        shape_experts_up(l, args, launch.grid);
    else
        launch.threads = shape_experts_down(l, args, launch.grid) * WARP;
    launch.shared_bytes = lay_out_shared(l, args, rows, launch.threads / WARP);

    /* Blocks that start early go wherever there is room, so some would share a processor and end late. Asking for more
     * than half prevents that, but two such kernels in a row could not overlap. */
    int blocks = launch.grid[0] * launch.grid[1] * launch.grid[2], half = half_of_processor(device);
    if (!l->crowded && blocks <= device->processors && blocks > device->processors / 2)
        launch.shared_bytes = MAX(launch.shared_bytes, half + MARGIN_BYTES);
    l->crowded = launch.shared_bytes > half;
    launch_kernel(l, launch, args, sizeof *args);
}
