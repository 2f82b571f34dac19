/* Dispatches compress and select. The second rates runs of blocks all over the chip, and then keeps the best in rounds,
 * of which only the last has a single workgroup for a row. */
#include "backend/shader/attention.h"
#include "backend/shader/caches.h"
#include "backend/shader/program.h"

extern const shader shader_compress, shader_rate_blocks, shader_keep_blocks;

enum {
    THREADS = 256,
    CREW = 64,
    MOST_BLOCK_SIZE = 2048,
    MOST_HEADS_EACH = 8,
    QUERY_BYTES = 16 << 10,  /* in the shared memory of shaders/rate_blocks.comp */
    RATING_BYTES = 32 << 20, /* of the rows that are rated at once */
};

static_assert(THREADS * KEEP_EACH >= 2 * MAX_SELECTED, "each round halves the candidates");

static bool check_blocks(const cache *c, error *err)
{
    return (c->key_size % 8 == 0 && c->key_size <= MOST_BLOCK_SIZE) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no pooled blocks with keys of %d", c->key_size);
}

bool check_compress(const device_traits *traits, const step *s, error *err)
{
    (void)traits;
    return check_blocks(s->compress.cache, err);
}

bool check_select(const device_traits *traits, const step *s, error *err)
{
    (void)traits;
    return check_blocks(s->select.cache, err);
}

void dispatch_compress(dispatcher *d, const step *s)
{
    const compress_step *c = &s->compress;
    floats in = floats_of(d, c->in), gate = floats_of(d, c->gate);
    banks pages = cache_banks(d, c->cache);
    struct compress_args args = {.blocks = page_args_of(d, c->cache, c->cache->stride),
                                 .in_offset = in.offset,
                                 .in_pitch = in.pitch,
                                 .gate_offset = gate.offset,
                                 .gate_pitch = gate.pitch,
                                 .ring_size = unit_floats(d, c->ring),
                                 .span_count = d->shape.spans,
                                 .options = (c->in_norm.gain ? WITH_IN_GAIN : 0) | (c->in_bias ? WITH_IN_BIAS : 0) |
                                            (c->gate_bias ? WITH_GATE_BIAS : 0) | (c->norm.gain ? WITH_POOL_GAIN : 0) |
                                            (c->rope.adjacent ? WITH_ADJACENT_PAIRS : 0),
                                 .in_epsilon = c->in_norm.epsilon,
                                 .epsilon = c->norm.epsilon,
                                 .rope_pairs = c->rope.frequencies ? c->rope.frequencies->inputs : 0,
                                 .rope_offset = c->rope.offset,
                                 .rope_magnitude = c->rope.magnitude};
    dispatch_call call = {&shader_compress,
                          .grid = {d->rows},
                          .threads = THREADS,
                          .constants = {CELL_CONSTANTS(c->cache), c->cache->stride, c->in.width / c->cache->key_size,
                                        c->gate.id != 0, c->in_norm.epsilon != 0},
                          .reads = {rows_range(d), spans_range(d), [3] = in.range, gate.range,
                                    weight_range(d, c->in_norm.gain), weight_range(d, c->in_bias),
                                    weight_range(d, c->gate_bias), weight_range(d, c->norm.gain),
                                    weight_range(d, c->rope.frequencies), pages_range(d, c->cache->pool)},
                          .writes[2] = ring_of(d, c->ring),
                          .banks = &pages,
                          .writes_banks = true};
    dispatch_with_ring(d, &call, &args, sizeof args, &args.duties);
}

/* A select step on its way, a few rows at a time. */
typedef struct selection {
    const select_step *step;
    floats out;
    int heads, blocks; /* the second at least as many as any row sees */
    int first_row, rows;
    range queries, candidates[2]; /* the ratings are the first of those */
    int pitch;
} selection;

static void rate_blocks(dispatcher *d, const selection *job)
{
    const select_step *s = job->step;
    const cache *c = s->cache;
    int fitting = MIN(QUERY_BYTES, d->device->shared_bytes / 2) / (c->key_size * (int)sizeof(float));
    int each = MIN(MIN(job->heads, fitting), MOST_HEADS_EACH), crews = THREADS / CREW;
    while (crews * each > fitting || crews / 2 * each >= job->heads)
        crews /= 2;
    banks pages = cache_banks(d, c);
    floats shares = floats_of(d, s->shares);
    struct rate_args args = {page_args_of(d, c, c->stride),
                             job->first_row,
                             job->heads,
                             s->count,
                             s->shares.id != 0,
                             shares.offset,
                             shares.pitch,
                             job->pitch};
    DISPATCH(d, args, &shader_rate_blocks, .grid = {DIVIDE_UP(job->blocks, RATED_CELLS * CREW), job->rows},
             .threads = crews * CREW, .constants = {CELL_CONSTANTS(c), c->stride, each, crews, pages.count},
             .reads = {rows_range(d), pages_range(d, c->pool), job->queries, shares.range},
             .writes[4] = job->candidates[0], .banks = &pages, .work = (double)job->rows * job->blocks * s->q.width);
}

static void keep_blocks(dispatcher *d, const selection *job)
{
    int count = job->step->count,
        part = d->program->owner->cuts_small ? MIN(3 * count, THREADS * KEEP_EACH) : THREADS * KEEP_EACH;
    struct keep_args args = {job->first_row, job->step->cache->stride, count, part, .in_pitch = job->pitch};
    for (int left = job->blocks; !args.is_last; args.round++) {
        args.is_last = left <= part;
        args.out_pitch = args.is_last ? job->out.pitch : job->pitch;
        DISPATCH(d, args, &shader_keep_blocks, .grid = {DIVIDE_UP(left, part), job->rows}, .threads = THREADS,
                 .reads = {rows_range(d), job->candidates[args.round % 2]},
                 .writes[2] = args.is_last ? job->out.range : job->candidates[(args.round + 1) % 2]);
        left = left / part * count + MIN(left % part, count);
    }
}

void dispatch_select(dispatcher *d, const step *s)
{
    const select_step *c = &s->select;
    selection job = {c, floats_of(d, s->out), c->q.width / c->cache->key_size, most_tokens(d) / c->cache->stride,
                     .rows = d->rows};
    if (job.blocks <= c->count) {
        keep_blocks(d, &job);
        return;
    }
    job.queries = prepare_queries(
        d, &(attend_step){c->q, .heads = job.heads, .q_norm = c->q_norm, .rope = c->rope, .cache = c->cache});
    job.pitch = job.blocks + c->count; /* the first round leaves half, and up to `count` of its last part, as pairs */
    size_t row_bytes = (size_t)job.pitch * sizeof(uint32_t),
           room = MIN(row_bytes * (size_t)d->rows, MAX(row_bytes, (size_t)RATING_BYTES));
    for (size_t i = 0; i < COUNT_OF(job.candidates); i++)
        job.candidates[i] = take_scratch(d, room);
    int fitting = (int)(room / row_bytes), at_once = (int)MIN(fitting, MAX(MOST_WORK / job.blocks / c->q.width, 1));
    for (; job.first_row < d->rows; job.first_row += job.rows) {
        job.rows = MIN(at_once, d->rows - job.first_row);
        rate_blocks(d, &job);
        keep_blocks(d, &job);
    }
}
