/* Shapes the launches of kernels/attend.cuh. */
#include "backend/gpu/launch.h"

enum { MOST_WARPS = 8, MOST_KEY_SIZE = 576, MOST_VALUE_SIZE = 512 };

/* One instance of the kernel, with its template's arguments. The last of a list takes any size. */
typedef struct attend_kernel {
    const gpu_kernel *kernel;
    int size, values, cells;
} attend_kernel;

static const attend_kernel for_decoding[] = {{&kernel_attend_64, 64, 32, 16},
                                             {&kernel_attend_128, 128, 64, 16},
                                             {&kernel_attend_256, 256, 128, 16},
                                             {&kernel_attend_512, 512, 128, 16},
                                             {&kernel_attend_any, 0, 128, 16}};
static const attend_kernel for_prompts[] = {{&kernel_prompt_64, 64, 64, 64},
                                            {&kernel_prompt_128, 128, 128, 64},
                                            {&kernel_prompt_256, 256, 256, 64},
                                            {&kernel_prompt_any, 0, 256, 32}};

typedef struct attend_shape {
    const attend_kernel *instance; /* NULL if nothing fits */
    int query_warps, cell_warps, value_warps, shared_bytes;
} attend_shape;

static int shared_bytes_of(const attend_shape *s, const cache *c)
{
    int key_pitch = c->key_size * 2 + 16, value_pitch = c->value_in_key ? 0 : c->value_size * 2 + 16;
    int working = s->query_warps * 16 * key_pitch + s->cell_warps * s->instance->cells * (key_pitch + value_pitch);
    return MAX(working, s->cell_warps * s->query_warps * 8 * (c->value_size + 8) * (int)sizeof(float));
}

/* The widest tile that the device's shared memory holds. */
static attend_shape shape_for(const gpu_properties *device, const cache *c, const attend_kernel *instance, bool by_row)
{
    while (instance->size && (instance->size != c->key_size || instance->size != c->value_size || c->value_in_key))
        instance++;
    attend_shape s = {instance, 1, 1, 1, 0};
    while (s.value_warps <= MOST_WARPS &&
           (c->value_size % (16 * s.value_warps) || c->value_size / s.value_warps > instance->values))
        s.value_warps++;
    if (c->key_size > MOST_KEY_SIZE || c->value_size > MOST_VALUE_SIZE || s.value_warps > MOST_WARPS ||
        c->key_size % 16)
        return (attend_shape){0};
    int *free_warps = by_row ? &s.cell_warps : &s.query_warps;
    for (*free_warps = by_row ? PAGE_CELLS / instance->cells : MOST_WARPS; *free_warps; *free_warps /= 2) {
        s.shared_bytes = shared_bytes_of(&s, c);
        if (*free_warps * s.value_warps <= MOST_WARPS && s.shared_bytes <= device->shared_per_block)
            return s;
    }
    return (attend_shape){0};
}

bool attention_fits(const gpu_properties *device, const cache *c)
{
    return shape_for(device, c, for_decoding, true).instance;
}

static gpu_cells cells_of(const launcher *l, const cache *c, bool values)
{
    gpu_cells side = layout_cells(c, values);
    if (!(values && c->value_in_key))
        side.data = program_address(l->p, values ? cache_of(l, c)->second_at : cache_of(l, c)->at);
    return side;
}

static attend_args args_of(const launcher *l, const step *s)
{
    const attend_step *a = &s->attend;
    const cache *c = a->cache;
    const program_limits *limits = &l->p->limits;
    size_t table_bytes = (size_t)limits->sequences * (size_t)limits->table_length * sizeof(int32_t);
    return (attend_args){.rows = rows_of(l),
                         .spans = spans_of(l),
                         .pages = program_address(l->p, l->p->tables_at + (size_t)c->pool * table_bytes),
                         .row_count = l->rows,
                         .span_count = l->shape.spans,
                         .table_length = limits->table_length,
                         .q = floats_of(l, a->q),
                         .k = floats_of(l, a->k),
                         .v = floats_of(l, a->v),
                         .q_norm = norm_of(l, a->q_norm, c->key_size),
                         .k_norm = norm_of(l, a->k_norm, c->key_size),
                         .v_norm = norm_of(l, a->v_norm, c->value_size),
                         .frequencies = vector_of(l, a->rope.frequencies),
                         .rope_pairs = a->rope.frequencies ? a->rope.frequencies->inputs : 0,
                         .rope_offset = a->rope.offset,
                         .rope_magnitude = a->rope.magnitude,
                         .rope_adjacent = a->rope.adjacent,
                         .gated = a->gated,
                         .keys = cells_of(l, c, false),
                         .values = cells_of(l, c, true),
                         .heads = a->heads,
                         .cache_heads = c->heads,
                         .window = c->window,
                         .scale = a->scale,
                         .sinks = vector_of(l, a->sinks),
                         .out = target_of(l, s->out)};
}

/* Cuts the cells so that about two blocks run on each processor. For a few rows the cut ignores how many there are. */
static void choose_splits(launcher *l, attend_args *args, int blocks, int tile_cells)
{
    size_t split_bytes =
        (size_t)l->rows * (size_t)args->heads * (size_t)(args->values.size + PARTIAL_TAIL) * sizeof(float);
    int side_by_side = args->cache_heads * (l->rows <= FEW_ROWS ? blocks / l->rows : blocks);
    args->splits = MAX(1, 2 * l->p->device->properties.processors / side_by_side);
    if (l->rows > FEW_ROWS)
        args->splits = MAX(1, MIN(args->splits, (int)(SPLIT_BUDGET_BYTES / split_bytes)));
    int cells = args->window ? MIN(l->shape.depth, args->window + tile_cells + l->shape.longest_span) : l->shape.depth;
    args->partial_splits = MIN(args->splits, DIVIDE_UP(cells, 2 * tile_cells));
    void *room = take_scratch(l, l->rows > FEW_ROWS ? SPLIT_BUDGET_BYTES : split_bytes * (size_t)args->partial_splits);
    args->partials = args->partial_splits > 1 ? room : NULL;
}

void launch_attend(launcher *l, const step *s)
{
    const gpu_properties *device = &l->p->device->properties;
    const cache *c = s->attend.cache;
    attend_args args = args_of(l, s);
    int size = MAX(c->key_size, c->value_size), heads = args.heads + (!args.k.data      ? 0
                                                                      : c->value_in_key ? 1
                                                                                        : 2) *
                                                                         c->heads;
    args.queries = take_scratch(l, (size_t)l->rows * (size_t)args.heads * (size_t)c->key_size * 2);
    LAUNCH(l, args,
           size <= 128   ? &kernel_store_128
           : size <= 256 ? &kernel_store_256
                         : &kernel_store_576,
           {l->rows, DIVIDE_UP(heads, ROW_THREADS / WARP)}, ROW_THREADS);
    if (!args.heads)
        return;

    l->crowded = false;
    args.by_row = l->shape.spans == l->rows || l->rows <= FEW_ROWS;
    attend_shape shape = args.by_row ? (attend_shape){0} : shape_for(device, c, for_prompts, false);
    if (!shape.instance)
        shape = shape_for(device, c, for_decoding, args.by_row);
    assert(shape.instance && shape.query_warps > 0); /* the layout has checked that one fits */
    args.query_warps = shape.query_warps;
    args.cell_warps = shape.cell_warps;
    args.value_warps = shape.value_warps;
    int group = args.heads / c->heads, queries = shape.query_warps * 16;
    int blocks =
        args.by_row ? l->rows * DIVIDE_UP(group, queries) : DIVIDE_UP(l->rows * group, queries) + l->shape.spans - 1;
    choose_splits(l, &args, blocks, shape.cell_warps * shape.instance->cells);
    int threads = shape.query_warps * shape.cell_warps * shape.value_warps * WARP;
    LAUNCH(l, args, shape.instance->kernel, {blocks, c->heads, args.partial_splits}, threads, shape.shared_bytes);
    if (args.partials)
        LAUNCH(l, args, &kernel_merge, {l->rows, args.heads, DIVIDE_UP(c->value_size, WARP)}, ROW_THREADS,
               ROW_THREADS / 4 * 8 * sizeof(float));
}
