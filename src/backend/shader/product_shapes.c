/* Chooses how a product is spread over threads. The first answer to each question follows from the product's size
 * alone, and the others vary it. The sizes below only have to be near enough for that. */
#include "backend/shader/products.h"

enum {
    LEAST_LANES = 8,
    MOST_LANES = 64,
    EXPERT_ROWS = 4,         /* of a workgroup: few rows share an expert */
    ENOUGH_GROUPS = 256,     /* to keep a large GPU's memory busy */
    FEWEST_GROUPS = 96,      /* below this, smaller workgroups are worth their cost */
    STAGED_PASSES = 2,       /* the most pieces of several rows that a thread makes */
    WINDOW_BYTES = 24 << 10, /* more would leave room for fewer workgroups */
    TIMED_TILE_ROWS = 256,   /* from here on, the tuner's answers are for whole prompts */
    SPLIT_GROUPS = 384,      /* what splits make up to */
    LEAST_SPLIT_INPUTS = 256,
    NORM_THREADS = 16, /* that add up the squares of a staged row */
    TABLE_BYTES = 2048,
    TRELLIS_GROUPS = 512,
    MOST_TRELLIS_SPLITS = 16,            /* the finish waits for them all */
    TRELLIS_ROWS = PRODUCT_THREADS / 32, /* a team of trellis_rotation.glsl for each */
};

static bool is_float(quant_type type)
{
    return quant_describe(type)->block_values == 1;
}

void size_add_matrix(product_size *size, const weight *w, int lines)
{
    if (lines > size->lines)
        size->type = w->type;
    size->inputs = weight_padded(w, w->inputs);
    size->lines += lines;
    size->has_floats |= is_float(w->type) || quant_is_trellis(w->type); /* which take no inputs of 8 bits either */
    size->has_codes |= !is_float(w->type);
    size->has_tables |=
        w->type == QUANT_IQ4_NL || w->type == QUANT_IQ4_XS || w->type == QUANT_MXFP4 || w->type == QUANT_NVFP4;
}

static int ask(dispatcher *d, const char *name, const product_size *size, int rows, int count)
{
    int kind = size->paired | size->is_down << 1 | size->normed << 2 | size->has_floats << 3;
    return choose(d, &(choice){name, {(int)size->type, size->inputs, size->lines, size->used, kind, rows}, count});
}

static int power_of_two_from(int n)
{
    int power = 1;
    while (power < n)
        power *= 2;
    return power;
}

/* ---- Few rows ---- */

/* What a chunk of a row takes in shared memory. */
static int chunk_bytes(const product_shape *shape)
{
    return shape->options & WITH_FLOATS ? 144 : 48;
}

static int staged_rows(const dispatcher *d, const product_size *size, const product_shape *shape)
{
    return size->is_down && d->rows == 1 ? size->used : shape->rows;
}

/* How many chunks of every staged row fit beside the other arrays of dots.glsl, pieces.glsl, unpack.glsl and
 * choose.glsl. */
static int fitting_chunks(const dispatcher *d, const product_size *size, const product_shape *shape, bool staged)
{
    int teams = shape->threads / shape->lanes, sums = shape->rows * shape->lines;
    int words = MIN(sums, 8) * teams * (shape->lanes + 1) + sums * teams + 192;
    words += (staged ? shape->rows : 1) * ((size->normed ? PRODUCT_THREADS : 0) + 16);
    if (size->used && !(size->is_down && d->rows == 1))
        words += shape->threads; /* the teams of common.glsl */
    if (d->rows == 1 && !size->is_down && size->experts <= MOST_FUSED_EXPERTS)
        words += 6 * size->experts;
    int spare = d->device->shared_bytes - 4 * words - (size->has_tables ? TABLE_BYTES : 0);
    return (staged ? spare : MIN(spare, WINDOW_BYTES)) / (staged_rows(d, size, shape) * chunk_bytes(shape));
}

static int usual_lanes(const product_size *size)
{
    int chunks = size->inputs / CHUNK_VALUES, lanes = chunks < 32 ? LEAST_LANES : 2 * LEAST_LANES;
    while (2 * lanes <= MIN(MOST_LANES, chunks) && (int64_t)size->lines * lanes < ENOUGH_GROUPS * 2 * PRODUCT_THREADS &&
           4 * ROUND_UP(chunks, 2 * lanes) <= 5 * chunks)
        lanes *= 2;
    return lanes;
}

static bool takes_threads(const device_traits *t, int threads)
{
    return threads <= PRODUCT_THREADS || (threads <= t->most_threads && t->shared_bytes >= 32768);
}

/* Changes to the usual shape for one row. Each of the first four was the fastest for some matrix on an H100. */
typedef struct variation {
    bool fetches_early, halves_lanes, takes_floats, other_subgroup;
    int lines, run, threads;
} variation;

static const variation variations[] = {
    {.fetches_early = true},
    {.lines = 1, .run = 2},
    {.fetches_early = true, .lines = 1, .threads = 2 * PRODUCT_THREADS},
    {.halves_lanes = true, .lines = 1, .run = 2},
    {.lines = 2},
    {.lines = 4},
    {.takes_floats = true},
    {.other_subgroup = true},
};

/* Its lanes, its run and the form of its inputs decide a sum's bits, and so hold for all row counts. */
static product_shape shape_of_one_row(dispatcher *d, const product_size *size)
{
    const device_traits *t = d->device;
    int count = (int)COUNT_OF(variations) - (t->least_subgroup == t->most_subgroup);
    variation v = variations[ask(d, "product-one-row", size, 0, count)];
    bool takes_int8 = size->has_codes && t->features & FEATURE_DOT && !v.takes_floats;
    product_shape shape = {.options =
                               (takes_int8 ? WITH_INT8 : 0) | (!takes_int8 || size->has_floats ? WITH_FLOATS : 0),
                           .threads = PRODUCT_THREADS,
                           .lanes = MAX(usual_lanes(size) >> v.halves_lanes, LEAST_LANES),
                           .lines = v.lines,
                           .rows = 1,
                           .run = v.run && size->inputs % (v.run * CHUNK_VALUES) == 0 ? v.run : 1};
    shape.options |= v.fetches_early ? WITH_EARLY_FETCH : 0;
    /* With more experts than threads, the order of a softmax's sum would depend on the threads. */
    if (v.threads && takes_threads(t, v.threads) && size->experts <= PRODUCT_THREADS)
        shape.threads = v.threads;
    if (v.other_subgroup)
        shape.subgroup = t->subgroup > t->least_subgroup ? t->subgroup / 2 : 2 * t->subgroup;

    int sharers = size->is_down ? size->used : 1; /* of a workgroup */
    while (shape.lanes * shape.run > LEAST_LANES &&
           (sharers * shape.lanes > PRODUCT_THREADS ||
            sharers * shape.lanes * shape.run * chunk_bytes(&shape) > t->shared_bytes / 2)) {
        if (shape.lanes > LEAST_LANES)
            shape.lanes /= 2;
        else
            shape.run = 1;
    }
    bool is_large = (int64_t)size->lines * shape.lanes >= FEWEST_GROUPS * 2 * PRODUCT_THREADS;
    if (!shape.lines) /* a software rasterizer takes many seconds to compile an unrolled kernel */
        shape.lines = size->has_codes && is_large && !t->is_software ? 2 : 1;
    return shape;
}

/* Shapes for several rows. Each of the last three was the fastest for some dense matrix on an H100. */
typedef struct widening {
    int threads, rows;
    bool doubles_lines;
    bool stages_one_turn; /* copying fewer inputs at once takes fewer registers */
} widening;

static const widening widenings[] = {
    {PRODUCT_THREADS, FEW_ROWS},
    {.rows = 1}, /* one pass for each row */
    {PRODUCT_THREADS, FEW_ROWS / 2, .doubles_lines = true},
    {PRODUCT_THREADS / 2, FEW_ROWS, .doubles_lines = true},
    {2 * PRODUCT_THREADS, FEW_ROWS},
    {PRODUCT_THREADS, FEW_ROWS, .stages_one_turn = true},
};

static widening widen_for_rows(dispatcher *d, const product_size *size, product_shape *shape)
{
    enum { FOR_EXPERTS = 3 };
    int all_rows = power_of_two_from(d->rows);
    int answer = ask(d, "product-rows", size, MAX(all_rows, 4), size->used ? FOR_EXPERTS : COUNT_OF(widenings));
    widening way = widenings[answer == 0 && d->device->is_software ? 1 : answer];
    if (way.rows == 1)
        return way;
    shape->options |= WITH_EARLY_FETCH;
    shape->threads = takes_threads(d->device, way.threads) ? way.threads : PRODUCT_THREADS;
    shape->rows = MIN(all_rows, size->used ? EXPERT_ROWS : way.rows);
    shape->lines = (size->has_codes && size->lines >= ENOUGH_GROUPS ? 2 : 1) << way.doubles_lines;
    return way;
}

static product_shape shape_of_few_rows(dispatcher *d, const product_size *size)
{
    product_shape shape = shape_of_one_row(d, size);
    widening way = d->rows > 1 ? widen_for_rows(d, size, &shape) : (widening){0};
    shape.lines = MAX(shape.lines, size->paired ? 2 : 1);
    int chunks = size->inputs / CHUNK_VALUES, turn = shape.run * shape.lanes;
    while (shape.rows > 1 && turn > fitting_chunks(d, size, &shape, false))
        shape.rows /= 2;

    shape.window = ROUND_UP(chunks, 4);
    int fitting = way.stages_one_turn ? 0 : fitting_chunks(d, size, &shape, false);
    if ((shape.rows == 1 || shape.rows * 2 * chunks <= STAGED_PASSES * MAX(shape.threads, PRODUCT_THREADS)) &&
        shape.rows * NORM_THREADS <= shape.threads && shape.window <= fitting_chunks(d, size, &shape, true))
        shape.options |= WITH_STAGING;
    else if (shape.window > MAX(fitting, turn))
        shape.window = MAX(power_of_two_from(fitting + 1) / 2, turn);

    int teams = shape.threads / shape.lanes / (size->is_down && d->rows == 1 ? size->used : 1);
    shape.outputs = teams * shape.lines / (size->paired ? 2 : 1);
    return shape;
}

/* ---- Few rows of a trellis: a workgroup has a whole band, so most matrices need splits to fill a GPU ---- */

static int trellis_splits(const product_size *size, int groups)
{
    int wanted = DIVIDE_UP(groups, size->lines / TRELLIS_BLOCK);
    return MIN(MIN(wanted, MOST_TRELLIS_SPLITS), DIVIDE_UP(size->inputs, LEAST_SPLIT_INPUTS));
}

int most_trellis_splits(const product_size *size)
{
    return trellis_splits(size, 2 * TRELLIS_GROUPS);
}

static product_shape shape_of_trellis(dispatcher *d, const product_size *size)
{
    static const int groups[] = {TRELLIS_GROUPS, 2 * TRELLIS_GROUPS, TRELLIS_GROUPS / 2, TRELLIS_GROUPS / 4};
    product_shape shape = {.threads = PRODUCT_THREADS, .rows = 1, .outputs = TRELLIS_BLOCK};
    shape.splits = trellis_splits(size, groups[ask(d, "trellis-splits", size, 0, COUNT_OF(groups))]);
    if (d->rows > 1) {
        int all_rows = power_of_two_from(d->rows), most = MIN(all_rows, size->used ? EXPERT_ROWS : TRELLIS_ROWS);
        int halvings = ask(d, "trellis-rows", size, all_rows <= 4 ? 4 : FEW_ROWS, 3);
        shape.rows = MAX(most >> halvings, 1);
    }
    return shape;
}

/* ---- Tiles ---- */

static bool tile_fits(const dispatcher *d, int threads, int rows)
{
    return (threads / 2 + rows) * 9 * 16 + TABLE_BYTES + 64 <= d->device->shared_bytes;
}

/* Whether tile_matrices.glsl can share out every tile. */
static bool takes_matrices(const device_traits *t)
{
    return t->features & FEATURE_MATRIX && (t->matrix_m == 8 || t->matrix_m == 16) &&
           (t->matrix_n == 8 || t->matrix_n == 16) && (t->matrix_k == 8 || t->matrix_k == 16 || t->matrix_k == 32) &&
           16 * t->subgroup >= t->matrix_m * t->matrix_n;
}

static bool tiles_take_int8(const dispatcher *d, const product_size *size)
{
    return !takes_matrices(d->device) && d->device->features & FEATURE_DOT && !size->has_floats;
}

product_shape shape_of_tiles(const dispatcher *d, const product_size *size, product_shape like)
{
    return (product_shape){.tiled = true,
                           .options = WITH_TILES | (tiles_take_int8(d, size) ? like.options & WITH_INT8 : 0),
                           .without = takes_matrices(d->device) ? 0 : FEATURE_MATRIX,
                           .threads = like.threads,
                           .rows = like.rows,
                           .outputs = like.threads / (size->paired ? 4 : 2)};
}

static int count_tiles(const dispatcher *d, const product_size *size, int threads, int rows)
{
    return DIVIDE_UP(size->lines, threads / 2) * DIVIDE_UP(d->rows, rows);
}

/* Where the tiles are too few to fill a GPU, several workgroups share out the inputs of each. */
static void choose_splits(dispatcher *d, const product_size *size, product_shape *shape)
{
    static const struct {
        int groups, most;
        unsigned options;
        bool is_narrow; /* its tiles have half the usual lines */
    } ways[] = {{2 * SPLIT_GROUPS / 3, MOST_SPLITS / 2, WITH_EARLY_FETCH, true},
                {2 * SPLIT_GROUPS / 3, MOST_SPLITS / 2, WITH_EARLY_FETCH},
                {SPLIT_GROUPS, MOST_SPLITS / 2, WITH_EARLY_FETCH},
                {3 * SPLIT_GROUPS / 2, MOST_SPLITS, WITH_EARLY_FETCH},
                {SPLIT_GROUPS, MOST_SPLITS / 2},
                {SPLIT_GROUPS / 2, MOST_SPLITS / 4},
                {SPLIT_GROUPS, 1}};
    enum { FOR_PROMPTS = 4 };
    int at = FOR_PROMPTS;
    if (d->rows < TIMED_TILE_ROWS)
        at = ask(d, "product-splits", size, d->rows <= LEAST_TILE_ROWS, COUNT_OF(ways));
    else if (count_tiles(d, size, shape->threads, shape->rows) >= FEWEST_GROUPS)
        return;
    bool is_trellis = quant_is_trellis(size->type);
    if (ways[at].is_narrow && !is_trellis && shape->rows <= PRODUCT_THREADS / 4) {
        shape->threads = PRODUCT_THREADS / 2;
        *shape = shape_of_tiles(d, size, *shape);
    }
    int wanted = ways[at].groups * PRODUCT_THREADS / shape->threads / count_tiles(d, size, shape->threads, shape->rows);
    shape->splits = MAX(MIN(MIN(wanted, ways[at].most), size->inputs / LEAST_SPLIT_INPUTS), 1);
    shape->options |= is_trellis ? 0 : ways[at].options;
}

static product_shape shape_of_many_rows(dispatcher *d, const product_size *size)
{
    static const struct {
        int threads, rows;
    } tiles[] = {{256, 128}, {256, 64}, {128, 64}, {256, 32}, {128, 32}};
    enum { LAST = COUNT_OF(tiles) - 1, WITH_HALVES = 4 }; /* the answer after the usual tile and three of the list */
    int rows = size->used ? 3 * d->rows * size->used / (2 * size->experts) : d->rows;
    int answer =
        d->rows >= TIMED_TILE_ROWS ? ask(d, "product-tiles", size, 0, WITH_HALVES + tiles_take_int8(d, size)) : 0;
    bool as_usual = answer == 0 || answer == WITH_HALVES, can_split = !size->used && !size->is_grouped;
    int at = as_usual ? 0 : size->used ? answer : answer - 1;
    int fewest =
        can_split && d->rows > LEAST_TILE_ROWS && d->rows < TIMED_TILE_ROWS ? FEWEST_GROUPS / 4 : FEWEST_GROUPS;
    while (as_usual && at < LAST &&
           ((tiles[at].rows > LEAST_TILE_ROWS && tiles[at].rows >= 2 * rows) ||
            count_tiles(d, size, tiles[at].threads, tiles[at].rows) < fewest))
        at++;
    while (at < LAST && !tile_fits(d, tiles[at].threads, tiles[at].rows))
        at++;
    product_shape like = {
        .options = answer == WITH_HALVES ? 0 : WITH_INT8, .threads = tiles[at].threads, .rows = tiles[at].rows};
    product_shape shape = shape_of_tiles(d, size, like);
    shape.splits = 1;
    if (can_split)
        choose_splits(d, size, &shape);
    return shape;
}

product_shape shape_of_product(dispatcher *d, const product_size *size)
{
    if (d->rows > FEW_ROWS)
        return shape_of_many_rows(d, size);
    return quant_is_trellis(size->type) ? shape_of_trellis(d, size) : shape_of_few_rows(d, size);
}
