/* Dispatches attention: the store, the attention itself, and a merge if the cells were split. */
#include "backend/shader/attention.h"

#include <limits.h>
#include <math.h>
#include <string.h>

extern const shader shader_store, shader_attend, shader_store_attend, shader_attend_matrix, shader_merge,
    shader_attend_listed, shader_attend_listed_matrix;

enum {
    MOST_SHARED_BYTES = 32 << 10,
    WANTED_GROUPS = 256, /* workgroups that keep a large GPU busy */
    MOST_SPLITS = 128,
    PARTS_BYTES = 32 << 20, /* the most that a prompt's splits may take */
    PART_TAIL = 4,
    MOST_FUSED_SIZE = 1024, /* of a head: four lines fit in the room of shaders/attend.glsl */
    CONSTANT_EACH = 5,
    CONSTANT_BY_ROW = 9,
};

/* How a workgroup of shaders/attend.glsl is laid out. */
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

static tiling prompt_tiling(const device_traits *traits, const cache *c, int most_queries)
{
    tiling t = {128, most_queries > 16 ? 4 : 2, 8};
    while (t.crews > 1 && !fits(traits, c, t))
        t.crews /= 2;
    return fits(traits, c, t) ? t : row_tiling(traits, c, 8);
}

/* The queries in a workgroup of shaders/attend_matrix.comp, or 0 if it does not suit the device or the heads. */
static int matrix_queries(const device_traits *traits, const cache *c, int threads, int most_queries)
{
    int m = traits->matrix_m, n = traits->matrix_n, k = traits->matrix_k;
    if (!(traits->features & FEATURE_MATRIX) || (m != 8 && m != 16) || (n != 8 && n != 16) || (k != 8 && k != 16) ||
        threads / traits->subgroup * n > 64 || c->value_size > 512)
        return 0;
    for (int queries = c->value_size > 256 || most_queries <= 16 ? 16 : 32; queries >= 16; queries /= 2) {
        int bytes =
            (queries * (ROUND_UP(c->key_size, 64) / 8 + 10) + PAGE_CELLS * 9) * 16 + threads * (int)sizeof(float);
        if (bytes <= MIN(traits->shared_bytes, MOST_SHARED_BYTES))
            return queries;
    }
    return 0;
}

/* Starts the call with a shader and its shape, and returns how many queries a workgroup takes. With lists they are
 * all of one row, also in a prompt. */
static int choose_shader(dispatcher *d, const cache *c, int sharing, bool by_row, bool listed, dispatch_call *call)
{
    const device_traits *traits = d->device;
    int threads = MAX(64, 4 * traits->subgroup), most_queries = listed ? sharing : INT_MAX;
    int queries = by_row ? 0 : matrix_queries(traits, c, threads, most_queries);
    const char *question = listed ? "sparse-without-matrices" : "attend-without-matrices";
    if (queries && choose(d, &(choice){question, {CELL_CONSTANTS(c)}, 2}) == 0) {
        *call = (dispatch_call){
            listed ? &shader_attend_listed_matrix : &shader_attend_matrix, .threads = threads,
            .constants = {CELL_CONSTANTS(c), queries, traits->matrix_m, traits->matrix_n, traits->matrix_k, listed}};
        return queries;
    }
    tiling t = by_row ? row_tiling(traits, c, sharing) : prompt_tiling(traits, c, most_queries);
    *call = (dispatch_call){listed ? &shader_attend_listed : &shader_attend, .threads = t.threads,
                            .constants = {CELL_CONSTANTS(c), t.each, t.crews, [CONSTANT_BY_ROW] = by_row || listed}};
    return t.crews * t.each;
}

bool attention_can_run(const device_traits *traits, const cache *c, error *err)
{
    return ((c->key_size | c->value_size) % 8 == 0 && row_tiling(traits, c, 1).each) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no attention for keys of %d and values of %d", c->key_size,
                c->value_size);
}

bool check_attend(const device_traits *traits, const step *s, error *err)
{
    return attention_can_run(traits, s->attend.cache, err);
}

static head_args head_of(floats x, norm n, int size)
{
    return (head_args){x.offset, x.pitch, n.epsilon == 0 ? 0 : n.gain ? n.gain->inputs : size, n.epsilon};
}

static bool goes_by_row(const dispatcher *d)
{
    return d->rows <= EXACT_ROWS || d->shape.spans == d->rows;
}

static bool sees_ahead(const dispatcher *d, const attend_step *a)
{
    return a->sees_ahead && d->shape.marks & MARK_AHEAD;
}

/* NULL where all axes agree. */
static const weight *axes_of(const dispatcher *d, const attend_step *a)
{
    return d->shape.marks & MARK_SHIFTED ? a->rope_axes : NULL;
}

static struct attend_args args_of(const dispatcher *d, const attend_step *a, floats out, const banks *pages)
{
    const cache *c = a->cache;
    int gains = (a->q_norm.gain ? 1 : 0) | (a->k_norm.gain ? 2 : 0) | (a->v_norm.gain ? 4 : 0);
    return (struct attend_args){.q = head_of(floats_of(d, a->q), a->q_norm, c->key_size),
                                .k = head_of(floats_of(d, a->k), a->k_norm, c->key_size),
                                .v = head_of(floats_of(d, a->v), a->v_norm, c->value_size),
                                .heads = a->heads,
                                .cache_heads = c->heads,
                                .sharing = a->heads / c->heads,
                                .window = c->window,
                                .options = gains * WITH_GAINS | (a->rope.adjacent ? WITH_ADJACENT_PAIRS : 0) |
                                           (a->sinks ? WITH_SINKS : 0) | (a->gated ? WITH_GATES : 0),
                                .table_length = d->limits->table_length,
                                .pages_per_bank = pages->units_per_bank,
                                .page_size = (int)(cache_unit_bytes(d->plan, c) / 16),
                                .key_run = (int)cache_cell_bytes(c, false) * PAGE_CELLS / 16,
                                .value_run = (int)cache_cell_bytes(c, true) * PAGE_CELLS / 16,
                                .rope_pairs = a->rope.frequencies ? a->rope.frequencies->inputs : 0,
                                .rope_offset = a->rope.offset,
                                .rope_magnitude = a->rope.magnitude,
                                .out_offset = out.offset,
                                .out_pitch = out.pitch,
                                .span_count = d->shape.spans,
                                .scale = a->scale / logf(2)};
}

static void set_cache(const dispatcher *d, const attend_step *a, const banks *pages, dispatch_call *call)
{
    call->reads[SLOT_ROWS] = rows_range(d);
    call->reads[SLOT_PAGES] = pages_range(d, a->cache->pool);
    call->reads[SLOT_Q] = floats_of(d, a->q).range;
    call->banks = pages;
}

static void set_storing(const dispatcher *d, const attend_step *a, dispatch_call *call)
{
    call->reads[SLOT_K] = floats_of(d, a->k).range;
    call->reads[SLOT_V] = floats_of(d, a->v).range;
    call->reads[SLOT_Q_GAIN] = weight_range(d, a->q_norm.gain);
    call->reads[SLOT_K_GAIN] = weight_range(d, a->k_norm.gain);
    call->reads[SLOT_V_GAIN] = weight_range(d, a->v_norm.gain);
    call->reads[SLOT_FREQUENCIES] = weight_range(d, a->rope.frequencies);
    call->writes_banks = a->k.id != 0;
}

static void store(dispatcher *d, const attend_step *a, const banks *pages, const struct attend_args *args,
                  range queries)
{
    const cache *c = a->cache;
    int heads = a->heads + (a->k.id ? c->heads : 0) + (a->v.id ? c->heads : 0);
    dispatch_call call = {&shader_store,
                          .grid = {heads, d->rows},
                          .threads = LINE_LANES,
                          .constants = {CELL_CONSTANTS(c), [CONSTANT_AXES] = axes_of(d, a) != NULL},
                          .reads[SLOT_AXES] = weight_range(d, axes_of(d, a)),
                          .writes[SLOT_RESULT] = queries};
    set_cache(d, a, pages, &call);
    set_storing(d, a, &call);
    dispatch(d, &call, args, sizeof *args);
}

static range take_queries(dispatcher *d, const attend_step *a)
{
    return take_scratch(d, (size_t)d->rows * (size_t)a->heads * (size_t)a->cache->key_size * 2);
}

range prepare_queries(dispatcher *d, const attend_step *a)
{
    banks none = {0};
    struct attend_args args = args_of(d, a, (floats){0}, &none);
    range queries = take_queries(d, a);
    store(d, a, &none, &args, queries);
    return queries;
}

/* At least as many as any block of up to a page of queries sees. */
static int tiles_seen(const dispatcher *d, const attend_step *a)
{
    int tiles = DIVIDE_UP(d->shape.depth, PAGE_CELLS), window = a->cache->window;
    int ahead = sees_ahead(d, a) ? d->shape.rows : 0;
    return window ? MIN(tiles, DIVIDE_UP(window + ahead, PAGE_CELLS) + (d->rows > EXACT_ROWS ? 2 : 1)) : tiles;
}

/* Cuts the cells so that enough workgroups run side by side, and returns room for their parts. For a few rows the cut
 * ignores how many there are. */
static range split_cells(dispatcher *d, const cache *c, int tiles, int blocks, struct attend_args *args)
{
    size_t split_bytes = (size_t)d->rows * (size_t)args->heads * (size_t)(c->value_size + PART_TAIL) * sizeof(float);
    int most = MIN(DIVIDE_UP(tiles, LEAST_TILES), MOST_SPLITS);
    bool few = d->rows <= EXACT_ROWS;
    size_t room = MIN(split_bytes * (size_t)most, few ? d->device->most_range_bytes : PARTS_BYTES);
    size_t affordable =
        few ? d->device->most_range_bytes / (split_bytes / (size_t)d->rows * EXACT_ROWS) : PARTS_BYTES / split_bytes;
    int wanted = MIN(WANTED_GROUPS / (c->heads * (few ? blocks / d->rows : blocks)), MOST_SPLITS);
    args->splits = MAX(1, (int)MIN((size_t)wanted, affordable));
    args->stored_parts = MIN(args->splits, most);
    return take_scratch(d, few ? split_bytes * (size_t)args->stored_parts : room);
}

static void merge(dispatcher *d, const dispatch_call *attention, const struct attend_args *args, const cache *c)
{
    int lanes = goes_by_row(d) ? 16 : 1, threads = goes_by_row(d) ? 256 : 64;
    DISPATCH(d, *args, &shader_merge, .grid = {args->heads, d->rows, DIVIDE_UP(c->value_size, 4 * threads / lanes)},
             .threads = threads, .constants = {c->key_size, c->value_size, lanes},
             .reads = {[SLOT_Q] = attention->reads[SLOT_Q],
                       [SLOT_SINKS] = attention->reads[SLOT_SINKS],
                       [SLOT_PARTS] = attention->writes[SLOT_PARTS]},
             .writes[SLOT_RESULT] = attention->writes[SLOT_RESULT]);
}

static bool can_store_and_attend(const dispatcher *d, const attend_step *a)
{
    const cache *c = a->cache;
    return d->shape.spans == d->rows && !axes_of(d, a) && a->k.id && (a->v.id || c->value_in_key) &&
           MAX(c->key_size, c->value_size) <= MOST_FUSED_SIZE;
}

/* The summary's banks follow those of the cache: layout.c has checked that there is room. */
static void set_lists(const dispatcher *d, const cell_lists *lists, banks *pages, dispatch_call *call)
{
    call->reads[SLOT_PAGES] = lists->entries;
    call->constants[CONSTANT_CELL_BANKS] = pages->count;
    if (!lists->summary)
        return;
    banks blocks = cache_banks(d, lists->summary);
    call->constants[CONSTANT_CELL_BANKS] = MAX(pages->count, blocks.count);
    call->constants[CONSTANT_SUMMARY_TYPE] = (int)lists->summary->key_type;
    call->constants[CONSTANT_SUMMARY_CELLS] = cache_page_cells(lists->summary);
    call->constants[CONSTANT_SUMMARY_BANK] = pages->count;
    for (int i = 0; i < blocks.count; i++)
        pages->ranges[pages->count++] = blocks.ranges[i];
}

void attend_cells(dispatcher *d, const attend_step *a, const cell_lists *lists, floats out)
{
    const cache *c = a->cache;
    banks pages = cache_banks(d, c);
    struct attend_args args = args_of(d, a, out, &pages);
    if (!a->heads) {
        store(d, a, &pages, &args, (range){0});
        return;
    }
    range queries = take_queries(d, a);
    dispatch_call call;
    bool by_row = goes_by_row(d);
    int sharing = args.sharing, capacity = choose_shader(d, c, sharing, by_row, lists != NULL, &call);
    int tiles = lists ? lists->tiles : tiles_seen(d, a);
    assert(capacity > 0); /* check_attend has passed */
    int blocks = by_row || lists ? d->rows * DIVIDE_UP(sharing, capacity)
                                 : DIVIDE_UP(d->rows * sharing, capacity) + d->shape.spans - 1;
    double block_work = (double)capacity * c->heads * tiles * PAGE_CELLS * (c->key_size + c->value_size);
    int at_once = (int)fmax(1, fmin(MOST_WORK / block_work, MOST_GRID_SIDE));
    at_once = DIVIDE_UP(blocks, DIVIDE_UP(blocks, at_once));
    call.writes[SLOT_PARTS] = split_cells(d, c, tiles, d->rows <= EXACT_ROWS ? blocks : at_once, &args);
    call.constants[CONSTANT_AHEAD] = sees_ahead(d, a);
    call.writes[SLOT_RESULT] = out.range;
    call.reads[SLOT_SINKS] = weight_range(d, a->sinks);
    set_cache(d, a, &pages, &call);

    /* Reading a few cells once for each query is faster than leaving most of the GPU idle. */
    bool by_query = by_row && d->rows * a->heads * args.stored_parts <= WANTED_GROUPS;
    if (by_query) {
        call.constants[CONSTANT_EACH] = 1;
        at_once = blocks = d->rows * sharing;
        block_work /= capacity;
    }
    if (by_query && !lists && can_store_and_attend(d, a)) {
        call.shader = &shader_store_attend;
        set_storing(d, a, &call);
    } else {
        store(d, a, &pages, &args, queries);
        call.reads[SLOT_SPANS] = spans_range(d);
        call.reads[SLOT_QUERIES] = queries;
    }
    if (lists) {
        set_lists(d, lists, &pages, &call);
        args.table_length = lists->pitch;
    }
    call.grid[1] = c->heads;
    call.grid[2] = args.stored_parts;
    for (args.last_block = blocks - 1; args.last_block >= 0; args.last_block -= at_once) {
        call.grid[0] = MIN(at_once, args.last_block + 1);
        call.work = block_work * call.grid[0];
        dispatch(d, &call, &args, sizeof args);
    }
    if (args.stored_parts > 1)
        merge(d, &call, &args, c);
}

void dispatch_attend(dispatcher *d, const step *s)
{
    attend_cells(d, &s->attend, NULL, floats_of(d, s->out));
}
