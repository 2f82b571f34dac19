/* Launches the steps that fill a cache with a stride, and that choose among its blocks. */
#include "backend/gpu/launch.h"

enum {
    RATINGS_BYTES = 64 << 20, /* a deep prompt is rated some rows at a time */
    MOST_RATING_ROWS = 32,    /* that share a read of the keys */
    RATING_BLOCKS = 4,        /* on a processor */
    THREAD_RATINGS = 16,      /* that a thread of `select` loads at once */
};

void launch_compress(launcher *l, const step *s)
{
    const compress_step *c = &s->compress;
    compress_args args = {.key = rope_args_of(l, &c->rope),
                          .ring = ring_of(l, c->ring, floats_of(l, c->in), floats_of(l, c->gate)),
                          .taps = c->ring->taps,
                          .in_norm = norm_of(l, c->in_norm, c->in.width),
                          .in_bias = vector_of(l, c->in_bias),
                          .gate_bias = vector_of(l, c->gate_bias),
                          .blocks = blocks_of(l, c->cache)};
    args.key.k_norm = norm_of(l, c->norm, c->cache->key_size);
    LAUNCH(l, args, &kernel_compress, {l->rows}, ROW_THREADS,
           (WARP + 2 * args.taps + c->cache->key_size) * (int)sizeof(float));
    launch_remember(l, args.ring);
}

/* A line of f16 and a word for each key and each head. */
static int rating_shared_bytes(const select_step *s)
{
    int size = s->cache->key_size;
    return (RATED_CELLS + ROUND_UP(s->q.width / size, 16)) * (size * 2 + 16 + 4);
}

bool selection_fits(const gpu_properties *device, const select_step *s)
{
    int size = s->cache->key_size;
    return size % 16 == 0 && size <= MOST_KEY_SIZE && rating_shared_bytes(s) <= device->shared_per_block;
}

static const uint16_t *launch_queries(launcher *l, const select_step *c)
{
    attend_args args = rope_args_of(l, &c->rope);
    args.keys.size = c->cache->key_size;
    args.heads = c->q.width / args.keys.size;
    args.q = floats_of(l, c->q);
    args.q_norm = norm_of(l, c->q_norm, args.keys.size);
    launch_store(l, &args);
    return args.queries;
}

static void launch_rate(launcher *l, select_args *args, int shared_bytes)
{
    int rows = args->end_row - args->first_row, tiles = DIVIDE_UP(args->pitch, RATED_CELLS);
    int slots = RATING_BLOCKS * l->p->device->properties.processors;
    args->rows_per_block = MAX(1, MIN(rows / (FEW_ROWS * l->shape.spans), MOST_RATING_ROWS));
    int runs = DIVIDE_UP(rows, args->rows_per_block);
    LAUNCH(l, *args, &kernel_rate, {MIN(tiles, DIVIDE_UP(slots, MIN(runs, FEW_ROWS))), runs}, ROW_THREADS,
           shared_bytes);
}

void launch_select(launcher *l, const step *s)
{
    const select_step *c = &s->select;
    int table_length = l->p->limits.table_length;
    int most_seen = (int)MIN(l->shape.depth, (int64_t)table_length * PAGE_CELLS) / c->cache->stride;
    select_args args = {.rows = rows_of(l),
                        .table_length = table_length,
                        .shares = floats_of(l, c->shares),
                        .heads = c->q.width / c->cache->key_size,
                        .count = c->count,
                        .blocks = blocks_of(l, c->cache),
                        .pitch = float_pitch(most_seen),
                        .out = target_of(l, s->out)};
    int at_once = l->rows, threads = 2 * WARP;
    if (most_seen > c->count) {
        size_t line_bytes = (size_t)args.pitch * sizeof *args.ratings;
        size_t room = MIN((size_t)l->rows * line_bytes, MAX((size_t)RATINGS_BYTES, line_bytes));
        args.queries = launch_queries(l, c);
        args.ratings = take_scratch(l, room);
        at_once = (int)(room / line_bytes);
    }
    while (threads < MOST_THREADS && threads * THREAD_RATINGS < most_seen)
        threads *= 2;
    l->crowded = false;
    for (; args.first_row < l->rows; args.first_row = args.end_row) {
        args.end_row = MIN(args.first_row + at_once, l->rows);
        if (args.ratings)
            launch_rate(l, &args, rating_shared_bytes(c));
        LAUNCH(l, args, &kernel_select, {args.end_row - args.first_row}, threads,
               (CHOICE_BINS + 3 * WARP) * sizeof(int));
    }
}
