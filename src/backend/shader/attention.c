/* Dispatches attention: the store, the attention itself, and a merge if the cells were split. */
#include "backend/shader/dispatch.h"
#include "backend/shader/shaders/attend_args.h"

#include <math.h>
#include <string.h>

extern const shader shader_store, shader_attend, shader_attend_matrix, shader_merge;

enum {
    MOST_SHARED_BYTES = 32 << 10,
    WANTED_GROUPS = 256, /* workgroups that keep a large GPU busy */
    MOST_SPLITS = 128,
    PARTS_BYTES = 32 << 20, /* the most that a prompt's splits may take */
    PART_TAIL = 4,
};

/* How a workgroup of shaders/attend.comp is laid out. */
typedef struct tiling {
    int threads, crews, each; /* `each` is 0 if nothing fits */
} tiling;

static int shared_bytes_of(tiling t, const cache *c)
{
    int slices = t.threads / t.crews / 32, queries = t.crews * t.each;
    int room = MAX(slices * queries * (PAGE_CELLS + 4), 16 * t.threads);
    return queries * ROUND_UP(c->key_size / 8, slices) * 16 + (room + 3 * queries + t.threads) * (int)sizeof(float);
}

static bool fits(const device_traits *traits, const cache *c, tiling t)
{
    return c->value_size / 8 <= t.threads / t.crews &&
           shared_bytes_of(t, c) <= MIN(traits->shared_bytes, MOST_SHARED_BYTES);
}

/* All threads share the heads of one row, in as few equal blocks as fit. */
static tiling row_tiling(const device_traits *traits, const cache *c, int sharing)
{
    for (int most = 8; most > 0; most--) {
        tiling t = {256, 1, DIVIDE_UP(sharing, DIVIDE_UP(sharing, most))};
        if (fits(traits, c, t))
            return t;
    }
    return (tiling){0};
}

static tiling prompt_tiling(const device_traits *traits, const cache *c)
{
    tiling t = {128, 4, 8};
    while (t.crews > 1 && !fits(traits, c, t))
        t.crews /= 2;
    return fits(traits, c, t) ? t : row_tiling(traits, c, 8);
}

/* The queries in a workgroup of shaders/attend_matrix.comp, or 0 if it does not suit the device or the heads. */
static int matrix_queries(const device_traits *traits, const cache *c, int threads)
{
    int m = traits->matrix_m, n = traits->matrix_n, k = traits->matrix_k;
    if (!(traits->features & FEATURE_MATRIX) || (m != 8 && m != 16) || (n != 8 && n != 16) || (k != 8 && k != 16) ||
        threads / traits->subgroup * n > 64 || c->value_size > 512)
        return 0;
    for (int queries = c->value_size > 256 ? 16 : 32; queries >= 16; queries /= 2) {
        int bytes =
            (queries * (ROUND_UP(c->key_size, 64) / 8 + 10) + PAGE_CELLS * 9) * 16 + threads * (int)sizeof(float);
        if (bytes <= MIN(traits->shared_bytes, MOST_SHARED_BYTES))
            return queries;
    }
    return 0;
}

#define CELL_CONSTANTS(c) (c)->key_size, (c)->value_size, (int)(c)->key_type, (int)(c)->value_type, (c)->value_in_key

/* Starts the call with a shader and its shape, and returns how many queries a workgroup takes. */
static int choose_shader(dispatcher *d, const cache *c, int sharing, bool by_row, dispatch_call *call)
{
    const device_traits *traits = d->device;
    int threads = MAX(64, 4 * traits->subgroup), queries = by_row ? 0 : matrix_queries(traits, c, threads);
    if (queries && choose(d, &(choice){"attend-without-matrices", {CELL_CONSTANTS(c)}, 2}) == 0) {
        *call = (dispatch_call){
            &shader_attend_matrix, .threads = threads,
            .constants = {CELL_CONSTANTS(c), queries, traits->matrix_m, traits->matrix_n, traits->matrix_k}};
        return queries;
    }
    tiling t = by_row ? row_tiling(traits, c, sharing) : prompt_tiling(traits, c);
    *call = (dispatch_call){&shader_attend, .threads = t.threads, .constants = {CELL_CONSTANTS(c), t.each, t.crews}};
    return t.crews * t.each;
}

bool check_attend(const device_traits *traits, const step *s, error *err)
{
    const cache *c = s->attend.cache;
    return ((c->key_size | c->value_size) % 8 == 0 && row_tiling(traits, c, 1).each) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no attention for keys of %d and values of %d", c->key_size,
                c->value_size);
}

static pages_args pages_of(const dispatcher *d, const cache *c, const banks *pages)
{
    return (pages_args){.table_length = d->limits->table_length,
                        .pages_per_bank = pages->units_per_bank,
                        .page_size = (int)(cache_unit_bytes(c) / 16),
                        .heads = c->heads,
                        .key_run = (int)cache_cell_bytes(c, false) * PAGE_CELLS / 16,
                        .value_run = (int)cache_cell_bytes(c, true) * PAGE_CELLS / 16};
}

static head_args head_of(floats x, norm n, int size)
{
    return (head_args){x.offset, x.pitch, n.epsilon == 0 ? 0 : n.gain ? n.gain->inputs : size, n.epsilon};
}

static int query_stride(const attend_step *a)
{
    return a->cache->key_size + (a->gated ? a->cache->value_size : 0);
}

static void store(dispatcher *d, const attend_step *a, const banks *pages, range queries)
{
    const cache *c = a->cache;
    floats q = floats_of(d, a->q), k = floats_of(d, a->k), v = floats_of(d, a->v);
    struct store_args args = {.pages = pages_of(d, c, pages),
                              .q = head_of(q, a->q_norm, c->key_size),
                              .k = head_of(k, a->k_norm, c->key_size),
                              .v = head_of(v, a->v_norm, c->value_size),
                              .heads = a->heads,
                              .query_stride = query_stride(a),
                              .gains = (a->q_norm.gain ? 1 : 0) | (a->k_norm.gain ? 2 : 0) | (a->v_norm.gain ? 4 : 0),
                              .rope_pairs = a->rope.frequencies ? a->rope.frequencies->inputs : 0,
                              .rope_offset = a->rope.offset,
                              .rope_adjacent = a->rope.adjacent,
                              .rope_magnitude = a->rope.magnitude};
    int heads = a->heads + (a->k.id ? c->heads : 0) + (a->v.id ? c->heads : 0);
    DISPATCH(d, args, &shader_store, .grid = {heads, d->rows}, .threads = c->key_size > 128 ? 128 : 64,
             .constants = {CELL_CONSTANTS(c)},
             .reads = {rows_range(d), pages_range(d, c->pool), q.range, k.range, v.range,
                       weight_range(d, a->q_norm.gain), weight_range(d, a->k_norm.gain),
                       weight_range(d, a->v_norm.gain), weight_range(d, a->rope.frequencies)},
             .writes = {[9] = queries}, .banks = pages, .writes_banks = a->k.id != 0);
}

static struct attend_args attend_args_of(const dispatcher *d, const step *s, const banks *pages)
{
    const attend_step *a = &s->attend;
    floats q = floats_of(d, a->q), out = floats_of(d, s->out);
    return (struct attend_args){.pages = pages_of(d, a->cache, pages),
                                .heads = a->heads,
                                .window = a->cache->window,
                                .has_sinks = a->sinks != NULL,
                                .gated = a->gated,
                                .gate_offset = q.offset + a->cache->key_size,
                                .gate_pitch = q.pitch,
                                .gate_stride = query_stride(a),
                                .out_offset = out.offset,
                                .out_pitch = out.pitch,
                                .by_row = d->rows <= EXACT_ROWS || d->shape.spans == d->rows,
                                .span_count = d->shape.spans,
                                .scale = a->scale / logf(2)};
}

/* At least as many as any block of up to a page of queries sees. */
static int tiles_seen(const dispatcher *d, const cache *c)
{
    int tiles = DIVIDE_UP(d->shape.depth, PAGE_CELLS);
    return c->window ? MIN(tiles, DIVIDE_UP(c->window, PAGE_CELLS) + (d->rows > EXACT_ROWS ? 2 : 1)) : tiles;
}

/* Cuts the cells so that enough workgroups run side by side, and returns room for their parts. For a few rows the cut
 * ignores how many there are. */
static range split_cells(dispatcher *d, const cache *c, int blocks, struct attend_args *args)
{
    size_t split_bytes = (size_t)d->rows * (size_t)args->heads * (size_t)(c->value_size + PART_TAIL) * sizeof(float);
    int most = MIN(DIVIDE_UP(tiles_seen(d, c), LEAST_TILES), MOST_SPLITS);
    bool few = d->rows <= EXACT_ROWS;
    size_t room = MIN(split_bytes * (size_t)most, few ? d->device->most_range_bytes : PARTS_BYTES);
    size_t affordable =
        few ? d->device->most_range_bytes / (split_bytes / (size_t)d->rows * EXACT_ROWS) : PARTS_BYTES / split_bytes;
    int wanted = MIN(WANTED_GROUPS / (c->heads * (few ? blocks / d->rows : blocks)), MOST_SPLITS);
    args->splits = MAX(1, (int)MIN((size_t)wanted, affordable));
    args->stored_parts = MIN(args->splits, most);
    return take_scratch(d, few ? split_bytes * (size_t)args->stored_parts : room);
}

static void merge(dispatcher *d, const dispatch_call *attention, const struct attend_args *args, int size)
{
    int lanes = args->by_row ? 16 : 1, threads = args->by_row ? 256 : 64;
    DISPATCH(d, *args, &shader_merge, .grid = {args->heads, d->rows, DIVIDE_UP(size, 4 * threads / lanes)},
             .threads = threads, .constants = {size, lanes},
             .reads = {[3] = attention->reads[3], attention->reads[4], [7] = attention->writes[7]},
             .writes = {[5] = attention->writes[5]});
}

void dispatch_attend(dispatcher *d, const step *s)
{
    const attend_step *a = &s->attend;
    const cache *c = a->cache;
    banks pages = cache_banks(d, c);
    range queries =
        a->heads ? take_scratch(d, (size_t)d->rows * (size_t)a->heads * (size_t)c->key_size * 2) : (range){0};
    store(d, a, &pages, queries);
    if (!a->heads)
        return;

    struct attend_args args = attend_args_of(d, s, &pages);
    dispatch_call chosen;
    int sharing = a->heads / c->heads, capacity = choose_shader(d, c, sharing, args.by_row, &chosen);
    assert(capacity > 0); /* check_attend has passed */
    int blocks = args.by_row ? d->rows * DIVIDE_UP(sharing, capacity)
                             : DIVIDE_UP(d->rows * sharing, capacity) + d->shape.spans - 1;
    double block_work = (double)capacity * c->heads * tiles_seen(d, c) * PAGE_CELLS * (c->key_size + c->value_size);
    int at_once = (int)fmax(1, fmin(MOST_WORK / block_work, MOST_GRID_SIDE));
    at_once = DIVIDE_UP(blocks, DIVIDE_UP(blocks, at_once));
    range parts = split_cells(d, c, d->rows <= EXACT_ROWS ? blocks : at_once, &args);
    dispatch_call call = {chosen.shader,
                          .grid = {0, c->heads, args.stored_parts},
                          .threads = chosen.threads,
                          .reads = {rows_range(d), pages_range(d, c->pool), spans_range(d), floats_of(d, a->q).range,
                                    weight_range(d, a->sinks), [6] = queries},
                          .writes = {[5] = floats_of(d, s->out).range, [7] = parts},
                          .banks = &pages};
    memcpy(call.constants, chosen.constants, sizeof call.constants);
    for (args.last_block = blocks - 1; args.last_block >= 0; args.last_block -= at_once) {
        call.grid[0] = MIN(at_once, args.last_block + 1);
        call.work = block_work * call.grid[0];
        dispatch(d, &call, &args, sizeof args);
    }
    if (args.stored_parts > 1)
        merge(d, &call, &args, c->value_size);
}
