/* Shapes the launches of kernels/attend.cuh and attend_sparse.cu. */
#include "backend/gpu/kernels/image_args.h"
#include "backend/gpu/launch.h"

enum { MOST_WARPS = 8, MOST_VALUE_SIZE = 512 };

/* One instance of the kernel, with its template's arguments. The last of a list takes any size. */
typedef struct attend_kernel {
    const gpu_kernel *kernel;
    int size, values, cells;
    int list_bytes; /* of shared memory, after all else */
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

/* The same for runs in which some row sees ahead. */
static const attend_kernel for_few_ahead[] = {{&kernel_ahead_256, 256, 128, 16}, {&kernel_ahead_any, 0, 128, 16}};
static const attend_kernel for_images[] = {{&kernel_image_64, 64, 64, 64},
                                           {&kernel_image_80, 80, 80, 64},
                                           {&kernel_image_256, 256, 256, 64},
                                           {&kernel_image_any, 0, 256, 32}};

static const attend_kernel for_lists = {&kernel_attend_sparse, 0, 128, 16, LIST_BYTES};
static const attend_kernel for_lists_in_prompts = {&kernel_prompt_sparse, 0, 256, 32, LIST_BYTES};

typedef struct attend_shape {
    const attend_kernel *instance; /* NULL if nothing fits */
    int query_warps, cell_warps, value_warps, shared_bytes;
} attend_shape;

static int shared_bytes_of(const attend_shape *s, const cache *c)
{
    int key_pitch = c->key_size * 2 + 16, value_pitch = c->value_in_key ? 0 : c->value_size * 2 + 16;
    int working = s->query_warps * 16 * key_pitch + s->cell_warps * s->instance->cells * (key_pitch + value_pitch);
    return s->instance->list_bytes +
           MAX(working, s->cell_warps * s->query_warps * 8 * (c->value_size + 8) * (int)sizeof(float));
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

bool attention_fits(const gpu_properties *device, const cache *c, bool sparse)
{
    return shape_for(device, c, sparse ? &for_lists : for_decoding, true).instance;
}

static gpu_cells cells_of(const launcher *l, const cache *c, bool values)
{
    gpu_cells side = layout_cells(c, values);
    if (!(values && c->value_in_key))
        side.data = program_address(l->p, values ? cache_of(l, c)->second_at : cache_of(l, c)->at);
    return side;
}

attend_args rope_args_of(const launcher *l, const rope *r)
{
    return (attend_args){.rows = rows_of(l),
                         .spans = spans_of(l),
                         .row_count = l->rows,
                         .span_count = l->shape.spans,
                         .table_length = l->p->limits.table_length,
                         .frequencies = vector_of(l, r->frequencies),
                         .rope_pairs = r->frequencies ? r->frequencies->inputs : 0,
                         .rope_offset = r->offset,
                         .rope_magnitude = r->magnitude,
                         .rope_adjacent = r->adjacent};
}

static attend_args args_of(const launcher *l, const attend_step *a, value out)
{
    const cache *c = a->cache;
    attend_args args = rope_args_of(l, &a->rope);
    args.pages = pages_of(l, c);
    args.q = floats_of(l, a->q);
    args.k = floats_of(l, a->k);
    args.v = floats_of(l, a->v);
    args.q_norm = norm_of(l, a->q_norm, c->key_size);
    args.k_norm = norm_of(l, a->k_norm, c->key_size);
    args.v_norm = norm_of(l, a->v_norm, c->value_size);
    args.gated = a->gated;
    args.keys = cells_of(l, c, false);
    args.values = cells_of(l, c, true);
    args.heads = a->heads;
    args.cache_heads = c->heads;
    args.window = c->window;
    args.scale = a->scale;
    args.sinks = vector_of(l, a->sinks);
    args.out = target_of(l, out);
    return args;
}

static void store_on_axes(launcher *l, attend_args *args, const float *axes)
{
    int size = MAX(args->keys.size, args->values.size), sides = !args->k.data ? 0 : args->values.data ? 2 : 1;
    const gpu_kernel *kernel = size <= 128 ? &kernel_store_128 : size <= 256 ? &kernel_store_256 : &kernel_store_576;
    args->queries = take_scratch(l, (size_t)l->rows * (size_t)args->heads * (size_t)args->keys.size * 2);
    if (axes)
        kernel = size <= 128 ? &kernel_store_axes_128 : &kernel_store_axes_256;
    gpu_launch launch = {
        kernel, {l->rows, DIVIDE_UP(args->heads + sides * args->cache_heads, ROW_THREADS / WARP)}, ROW_THREADS};
    launch_kernel(l, launch, &(axes_args){*args, axes}, axes ? sizeof(axes_args) : sizeof *args);
}

void launch_store(launcher *l, attend_args *args)
{
    store_on_axes(l, args, NULL);
}

/* Cuts the cells so that about two blocks run on each processor. For a few rows the cut ignores how many there are. */
static void choose_splits(launcher *l, attend_args *args, int blocks, int most_tiles)
{
    size_t split_bytes =
        (size_t)l->rows * (size_t)args->heads * (size_t)(args->values.size + PARTIAL_TAIL) * sizeof(float);
    int side_by_side = args->cache_heads * (l->rows <= FEW_ROWS ? blocks / l->rows : blocks);
    args->splits = MAX(1, 2 * l->p->device->properties.processors / side_by_side);
    if (l->rows > FEW_ROWS)
        args->splits = MAX(1, MIN(args->splits, (int)(SPLIT_BUDGET_BYTES / split_bytes)));
    args->partial_splits = MIN(args->splits, DIVIDE_UP(most_tiles, 2));
    void *room = take_scratch(l, l->rows > FEW_ROWS ? SPLIT_BUDGET_BYTES : split_bytes * (size_t)args->partial_splits);
    args->partials = args->partial_splits > 1 ? room : NULL;
}

static int tile_cells_of(const attend_shape *shape)
{
    assert(shape->instance && shape->query_warps > 0); /* the layout has checked that one fits */
    return shape->cell_warps * shape->instance->cells;
}

/* `args` is the start of the kernel's `args_bytes`. */
static void launch_tiles(launcher *l, attend_args *args, size_t args_bytes, const attend_shape *shape, int most_tiles)
{
    l->crowded = false;
    args->query_warps = shape->query_warps;
    args->cell_warps = shape->cell_warps;
    args->value_warps = shape->value_warps;
    int group = args->heads / args->cache_heads, queries = shape->query_warps * 16;
    int blocks =
        args->by_row ? l->rows * DIVIDE_UP(group, queries) : DIVIDE_UP(l->rows * group, queries) + l->shape.spans - 1;
    choose_splits(l, args, blocks, most_tiles);
    int threads = shape->query_warps * shape->cell_warps * shape->value_warps * WARP;
    gpu_launch launch = {
        shape->instance->kernel, {blocks, args->cache_heads, args->partial_splits}, threads, shape->shared_bytes};
    launch_kernel(l, launch, args, args_bytes);
    if (args->partials && l->shape.marks & MARK_AHEAD && l->rows > FEW_ROWS)
        LAUNCH(l, *args, &kernel_merge_rows, {l->rows, DIVIDE_UP(args->heads * args->values.size / 4, ROW_THREADS)},
               ROW_THREADS);
    else if (args->partials)
        LAUNCH(l, *args, &kernel_merge, {l->rows, args->heads, DIVIDE_UP(args->values.size, WARP)}, ROW_THREADS,
               ROW_THREADS / 4 * 8 * sizeof(float));
}

/* Whether wide tiles would leave most processors idle, however the cells were split. */
static bool is_too_little(const launcher *l, const attend_args *args, const attend_shape *wide)
{
    int64_t blocks = DIVIDE_UP(l->rows * args->heads, wide->query_warps * 16);
    return l->rows <= MATVEC_ROWS &&
           blocks * DIVIDE_UP(l->shape.depth, 2 * PAGE_CELLS) < l->p->device->properties.processors;
}

void launch_attend(launcher *l, const step *s)
{
    const gpu_properties *device = &l->p->device->properties;
    const cache *c = s->attend.cache;
    attend_args args = args_of(l, &s->attend, s->out);
    store_on_axes(l, &args, l->shape.marks & MARK_SHIFTED ? vector_of(l, s->attend.rope_axes) : NULL);
    if (!args.heads)
        return;

    args.by_row = l->shape.spans == l->rows || l->rows <= FEW_ROWS;
    bool ahead = s->attend.sees_ahead && l->shape.marks & MARK_AHEAD;
    attend_shape shape =
        args.by_row ? (attend_shape){0} : shape_for(device, c, ahead ? for_images : for_prompts, false);
    if (!shape.instance)
        shape = shape_for(device, c, ahead ? for_few_ahead : for_decoding, args.by_row);
    else if (ahead && is_too_little(l, &args, &shape))
        shape = shape_for(device, c, for_few_ahead, true);
    int tile_cells = tile_cells_of(&shape);
    int cells = args.window ? MIN(l->shape.depth, args.window + tile_cells + l->shape.longest_span) : l->shape.depth;
    launch_tiles(l, &args, sizeof args, &shape, DIVIDE_UP(cells, tile_cells));
}

/* With many rows and heads, a block takes as many of a row's heads as it can, so that each cell is fetched once. */
static attend_shape sparse_shape(const launcher *l, const attend_step *a)
{
    const gpu_properties *device = &l->p->device->properties;
    int query_warps = DIVIDE_UP(a->heads / a->cache->heads, 16);
    attend_shape wide = shape_for(device, a->cache, &for_lists_in_prompts, false);
    if (l->rows <= FEW_ROWS || query_warps == 1 || !wide.instance)
        return shape_for(device, a->cache, &for_lists, true);
    wide.query_warps = MIN(wide.query_warps, query_warps);
    wide.shared_bytes = shared_bytes_of(&wide, a->cache);
    return wide;
}

/* As cell_list counts them. */
static int most_listed_tiles(const sparse_args *args, int depth, int tile_cells)
{
    bool chooses_tokens = args->chosen.data && !args->summary.side.data;
    int blocks = args->stride ? depth / args->stride : 0;
    int pooled = (args->chosen.data ? MIN(blocks, args->count) : blocks) * (chooses_tokens ? args->stride : 1);
    int latest = chooses_tokens ? args->stride - 1 : args->window ? MIN(depth, args->window) : depth;
    return DIVIDE_UP(pooled, tile_cells) + DIVIDE_UP(latest, tile_cells);
}

void launch_sparse_attend(launcher *l, const step *s)
{
    const sparse_attend_step *sparse = &s->sparse_attend;
    attend_shape shape = sparse_shape(l, &sparse->attend);
    int tile_cells = tile_cells_of(&shape);
    sparse_args args = {.attend = args_of(l, &sparse->attend, s->out),
                        .window = sparse->attend.cache->window,
                        .chosen = floats_of(l, sparse->chosen),
                        .count = sparse->chosen.width,
                        .stride = sparse->summary ? sparse->summary->stride : sparse->stride,
                        .places_at = shape.shared_bytes - shape.instance->list_bytes};
    if (sparse->summary)
        args.summary = blocks_of(l, sparse->summary);
    attend_args *a = &args.attend;
    a->window = 0;
    a->by_row = true;
    launch_store(l, a);
    launch_tiles(l, a, sizeof args, &shape, most_listed_tiles(&args, l->shape.depth, tile_cells));
    if (sparse->turns_back)
        LAUNCH(l, *a, &kernel_turn_back, {l->rows, DIVIDE_UP(a->heads * a->rope_pairs, ROW_THREADS)}, ROW_THREADS);
}
