/* Chooses how a product is spread over threads. The first answer to each question follows from the product's size
 * alone, and the others vary it. The sizes below only have to be near enough for that. */
#include "backend/shader/products.h"

enum {
    LEAST_LANES = 8,
    MOST_LANES = 64,
    USUAL_ROWS = 4,           /* on an H100, Q4_K took 4 to 6 times as long for 16 rows at once as for 4 */
    MOST_SUMS = 64,           /* of a thread, in registers */
    ENOUGH_GROUPS = 256,      /* to keep a large GPU's memory busy */
    FEWEST_GROUPS = 96,       /* below this, smaller workgroups are worth their cost */
    MOST_STAGED_PIECES = 512, /* of several rows: two for each thread */
    TIMED_TILE_ROWS = 256,    /* the tuner's answers are for whole prompts */
    TABLE_BYTES = 2048,
};

static bool is_float(quant_type type)
{
    return quant_describe(type)->block_values == 1;
}

void size_add_matrix(product_size *size, const weight *w, int lines)
{
    if (lines > size->lines)
        size->type = w->type;
    size->inputs = w->inputs;
    size->lines += lines;
    size->has_floats |= is_float(w->type);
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

/* All that decides a sum's bits, and so cannot depend on the rows. */
static void choose_sums(dispatcher *d, const product_size *size, product_shape *shape)
{
    int chunks = size->inputs / CHUNK_VALUES, most = MOST_LANES, lanes = chunks < 32 ? LEAST_LANES : 2 * LEAST_LANES;
    while (size->is_down && most * size->used > PRODUCT_THREADS)
        most /= 2;
    while (2 * lanes <= MIN(most, chunks) && (int64_t)size->lines * lanes < ENOUGH_GROUPS * 4 * PRODUCT_THREADS &&
           4 * ROUND_UP(chunks, 2 * lanes) <= 5 * chunks)
        lanes *= 2;

    bool has_int8 = size->has_codes && d->device->features & FEATURE_DOT;
    int answer = ask(d, "product-sums", size, 0, has_int8 ? 4 : 3);
    shape->lanes = answer == 1 ? MAX(lanes / 2, LEAST_LANES) : answer == 2 ? MIN(2 * lanes, most) : lanes;
    shape->options = has_int8 && answer != 3 ? WITH_INT8 | (size->has_floats ? WITH_FLOATS : 0) : WITH_FLOATS;
}

static int staged_rows(const dispatcher *d, const product_size *size, const product_shape *shape)
{
    return size->is_down && d->rows == 1 ? size->used : shape->rows;
}

/* At least what the arrays of dots.glsl, pieces.glsl, unpack.glsl and choose.glsl take. */
static int shared_bytes(const dispatcher *d, const product_size *size, const product_shape *shape, bool staged)
{
    int teams = PRODUCT_THREADS / shape->lanes, sums = shape->rows * shape->lines;
    int words = MIN(sums, 8) * teams * (shape->lanes + 1) + sums * teams + 2 * PRODUCT_THREADS + 192;
    int piece_bytes = shape->options & WITH_FLOATS ? 72 : 24;
    if (size->used && !(size->is_down && d->rows == 1))
        words += 5 * PRODUCT_THREADS; /* the other teams of common.glsl */
    if (d->rows == 1 && !size->is_down && size->experts <= MOST_FUSED_EXPERTS)
        words += 4 * size->experts;
    return 4 * words + (size->has_tables ? TABLE_BYTES : 0) +
           (staged ? staged_rows(d, size, shape) * size->inputs / PIECE_VALUES * piece_bytes : 0);
}

/* More lines share each read of the input, and leave fewer workgroups. */
static int usual_lines(const product_size *size, int lanes)
{
    int lines = size->has_codes ? 4 : 2;
    while (lines > 1 && (int64_t)size->lines * lanes < FEWEST_GROUPS * lines * PRODUCT_THREADS)
        lines /= 2;
    return lines;
}

typedef enum variation {
    AS_USUAL,
    MORE_LINES,
    FEWER_LINES, /* and more rows */
    OTHER_ROWS,  /* all at once, or else half; for one row: without staging */
    ROW_BY_ROW,  /* for one row: without the early touch */
    OTHER_SUBGROUP,
    VARIATION_COUNT,
} variation;

static product_shape shape_of_few_rows(dispatcher *d, const product_size *size)
{
    const device_traits *traits = d->device;
    int all_rows = power_of_two_from(d->rows);
    product_shape shape = {.threads = PRODUCT_THREADS, .rows = MIN(all_rows, USUAL_ROWS)};
    choose_sums(d, size, &shape);
    bool one_subgroup = traits->least_subgroup == traits->most_subgroup;
    variation v = (variation)ask(d, "product-shape", size, all_rows, VARIATION_COUNT - one_subgroup);
    if (v == OTHER_SUBGROUP)
        shape.subgroup = traits->subgroup > traits->least_subgroup ? traits->subgroup / 2 : 2 * traits->subgroup;
    shape.lines = usual_lines(size, shape.lanes);
    shape.lines = v == MORE_LINES ? 2 * shape.lines : v == FEWER_LINES ? shape.lines / 2 : shape.lines;
    shape.lines = MAX(shape.lines, size->paired ? 2 : 1);
    if (v == ROW_BY_ROW)
        shape.rows = 1;
    else if (v == OTHER_ROWS)
        shape.rows = all_rows > USUAL_ROWS ? all_rows : MAX(all_rows / 2, 1);
    else if (v == FEWER_LINES)
        shape.rows = MIN(all_rows, 2 * USUAL_ROWS);
    if (traits->is_software && v == AS_USUAL) { /* its compiler takes many seconds for an unrolled kernel */
        shape.lines = size->paired ? 2 : 1;
        shape.rows = 1;
    }
    while (shape.rows > 1 &&
           (shape.rows * shape.lines > MOST_SUMS || shared_bytes(d, size, &shape, false) > traits->shared_bytes))
        shape.rows /= 2;

    bool staged = shape.rows == 1 ? d->rows > 1 || v != OTHER_ROWS
                                  : !size->normed && shape.rows * size->inputs / PIECE_VALUES <= MOST_STAGED_PIECES;
    if (staged && shared_bytes(d, size, &shape, true) <= traits->shared_bytes)
        shape.options |= WITH_STAGING | (v == ROW_BY_ROW ? 0 : WITH_EARLY_TOUCH);

    int teams = PRODUCT_THREADS / shape.lanes / (size->is_down && d->rows == 1 ? size->used : 1);
    shape.outputs = teams * shape.lines / (size->paired ? 2 : 1);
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

static product_shape shape_of_many_rows(dispatcher *d, const product_size *size)
{
    static const struct {
        int threads, rows;
    } tiles[] = {{256, 128}, {256, 64}, {128, 64}, {256, 32}, {128, 32}};
    int last = COUNT_OF(tiles) - 1, at = 0;
    int rows = size->used ? 3 * d->rows * size->used / (2 * size->experts) : d->rows;
    int with_halves = last + 2; /* the answer after the usual tile and each of the list */
    int answer =
        d->rows >= TIMED_TILE_ROWS ? ask(d, "product-tile", size, 0, with_halves + tiles_take_int8(d, size)) : 0;
    bool as_usual = answer == 0 || answer == with_halves;
    at = as_usual ? 0 : answer - 1;
    while (as_usual && at < last &&
           ((tiles[at].rows > LEAST_TILE_ROWS && tiles[at].rows >= 2 * rows) ||
            DIVIDE_UP(size->lines, tiles[at].threads / 2) * DIVIDE_UP(d->rows, tiles[at].rows) < FEWEST_GROUPS))
        at++;
    while (at < last && !tile_fits(d, tiles[at].threads, tiles[at].rows))
        at++;
    product_shape like = {
        .options = answer == with_halves ? 0 : WITH_INT8, .threads = tiles[at].threads, .rows = tiles[at].rows};
    return shape_of_tiles(d, size, like);
}

product_shape shape_of_product(dispatcher *d, const product_size *size)
{
    return d->rows <= FEW_ROWS ? shape_of_few_rows(d, size) : shape_of_many_rows(d, size);
}
