#include "backend/shader/trellis.h"

#include "backend/shader/shaders/trellis_args.h"
#include "plan/expert_source.h"

extern const shader shader_trellis_prepare, shader_trellis_dots, shader_trellis_tiles, shader_trellis_finish;

enum {
    BAND_BYTES = TRELLIS_BLOCK * sizeof(float), /* of one item's sums in one split */
    RUN_CHUNKS = TRELLIS_BLOCK / CHUNK_VALUES,
    FINISHED_LINES = 4 * PRODUCT_THREADS, /* by a workgroup */
    ROUTES_BYTES = sizeof(float) * 2 * MAX_USED,
};

static_assert((int)MOST_JOB_ROWS <= (int)FEW_ROWS, "tiles never meet an absent expert");
static_assert(TRELLIS_FORM(0, 0) == QUANT_F16 && CODEBOOK_MUL1 == 0 && CODEBOOK_MCG == 1, "as the shaders have them");

static int bands_of(int lines)
{
    return DIVIDE_UP(lines, TRELLIS_BLOCK);
}

static int bands_before(const trellis_product *t, int matrix)
{
    int bands = 0;
    for (int i = 0; i < matrix; i++)
        bands += bands_of(t->matrices[i].lines);
    return bands;
}

void trellis_add_matrix(trellis_product *t, trellis_matrix m)
{
    t->matrices[t->count++] = m;
    size_add_matrix(&t->size, m.w, weight_padded(m.w, m.w->outputs) * MAX(t->size.used, 1));
}

static product_call call_of(const dispatcher *d, const trellis_product *t, const shader *s, unsigned options)
{
    product_call c = call_with_input(d, t->in, options | (t->in->of_choices ? WITH_PAIR_INPUTS : 0));
    c.call.shader = s;
    c.call.threads = PRODUCT_THREADS;
    c.call.constants[CONSTANT_USED] = t->size.used;
    c.args.rows = d->rows;
    return c;
}

static void spread_over_items(const trellis_product *t, product_call *c)
{
    c->call.grid[1] = MIN(t->items, ITEM_GRID_WIDTH);
    c->call.grid[2] = DIVIDE_UP(t->items, ITEM_GRID_WIDTH);
}

static void rotate_input(dispatcher *d, trellis_product *t, floats routes)
{
    t->rotated = take_scratch(d, (size_t)t->items * (size_t)t->count * (size_t)t->size.inputs * sizeof(uint16_t));
    product_call c = call_of(d, t, &shader_trellis_prepare, 0);
    c.call.grid[0] = c.args.groups = t->count;
    spread_over_items(t, &c);
    for (int i = 0; i < t->count; i++) {
        c.call.constants[CONSTANT_FORMS + i] = true;
        c.call.reads[SLOT_IN_SCALES + i] = in_scales_range(d, t->matrices[i].w);
    }
    set_routes(&c, routes);
    send_product(d, &c, (floats){t->rotated});
}

void trellis_begin(dispatcher *d, trellis_product *t, product_shape shape, floats routes)
{
    t->shape = shape;
    t->items = d->rows * MAX(t->size.used, 1);
    size_t split_bytes = (size_t)bands_before(t, t->count) * (size_t)t->items * BAND_BYTES, room = split_bytes;
    assert(split_bytes > 0);
    if (!shape.tiled) /* the room grows with the rows, whatever the tuner chooses */
        room *= (size_t)most_trellis_splits(&t->size);
    else if (!t->size.used)
        room = MAX(room, MIN(MOST_SPLITS * room, (size_t)MOST_SPLIT_BYTES));
    t->sums = take_scratch(d, room + ROUTES_BYTES);

    int runs = t->size.inputs / TRELLIS_BLOCK, splits = (int)MIN((size_t)MAX(shape.splits, 1), room / split_bytes);
    int split_runs = DIVIDE_UP(runs, splits);
    t->split_chunks = split_runs * RUN_CHUNKS;
    t->splits = DIVIDE_UP(runs, split_runs);
    if (shape.tiled)
        rotate_input(d, t, routes);
}

trellis_call trellis_begin_sums(const dispatcher *d, const trellis_product *t)
{
    bool tiled = t->shape.tiled; /* tiles of experts count their blocks in args.first, and have no splits */
    product_call c = call_of(d, t, tiled ? &shader_trellis_tiles : &shader_trellis_dots,
                             t->shape.options | (tiled && t->size.used ? 0 : WITH_SPLITS));
    set_shape(d, &c, &t->shape);
    c.call.constants[CONSTANT_OPTIONS] &= ~WITH_NORM;
    if (tiled)
        c.call.constants[CONSTANT_INPUTS] = t->size.inputs;
    c.call.reads[SLOT_PREPARED] = t->rotated;
    c.call.grid[2] = c.args.count = t->splits;
    c.args.first = t->split_chunks;
    c.args.groups = t->count;
    c.args.ABSENT_BANK = absent_experts_bank(d);
    return (trellis_call){c};
}

void trellis_add_part(const dispatcher *d, const trellis_product *t, trellis_call *c, int matrix, int first, int lines)
{
    const weight *w = t->matrices[matrix].w;
    trellis_form form = trellis_form_of(w->type);
    dispatch_call *call = &c->product.call;
    size_t band_bytes = (size_t)t->items * (size_t)t->splits * BAND_BYTES;
    int part = c->parts++, padded = weight_padded(w, lines);
    if (part == 0) {
        c->product.args.FIRST_MATRIX = matrix;
        c->out = range_part(t->sums, (size_t)(bands_before(t, matrix) + bands_of(first)) * band_bytes, 0);
    }
    c->out.bytes += (size_t)bands_of(lines) * band_bytes;
    c->product.args.lines[part] = padded;
    call->constants[CONSTANT_FORMS + part] = TRELLIS_FORM(form.half_bits, (int)form.codebook);
    call->reads[SLOT_IN_SCALES + part] = in_scales_range(d, w);
    call->grid[t->shape.tiled || t->size.used ? 0 : 1] += padded / t->shape.outputs;
    call->work += (double)padded * t->size.inputs * t->items;
}

floats trellis_add_routes(const trellis_product *t, trellis_call *c)
{
    range routes = range_part(t->sums, c->out.bytes, ROUTES_BYTES);
    c->product.args.ROUTES_AT = (int)(c->out.bytes / sizeof(float));
    c->out.bytes += ROUTES_BYTES;
    return (floats){routes, 0, 2 * MAX_USED};
}

product_call trellis_begin_finish(const dispatcher *d, const trellis_product *t, bool paired, banks *scales)
{
    product_call c = call_of(d, t, &shader_trellis_finish, paired ? WITH_PAIRS : 0);
    int *constants = c.call.constants;
    constants[CONSTANT_OPTIONS] &= ~(WITH_GAIN | (t->shape.tiled ? WITH_NORM : 0));
    if (!(constants[CONSTANT_OPTIONS] & WITH_NORM)) /* what it does not depend on must not make more pipelines */
        constants[CONSTANT_INPUTS] = CHUNK_VALUES;
    constants[CONSTANT_LANES] = t->splits;
    c.call.reads[SLOT_SUMS] = t->sums;
    c.call.banks = scales;
    spread_over_items(t, &c);
    scales->count = t->count;
    for (int part = 0; part < t->count; part++) {
        const trellis_matrix *m = t->matrices + part;
        bool has_results = part == 0 || !paired;
        set_part(d, &c, part, m->w, m->bias);
        scales->ranges[part] = out_scales_range(d, m->w);
        constants[CONSTANT_FORMS + part] = has_results;
        c.args.lines[part] = has_results ? m->lines : 0;
        c.args.columns[part] = m->column;
        c.call.grid[0] += DIVIDE_UP(c.args.lines[part], FINISHED_LINES);
    }
    return c;
}

/* ---- Dense products ---- */

/* As many lines from `first` of `matrix` on as one dispatch can take. Moves both past them. */
static void sum_some_lines(dispatcher *d, const trellis_product *t, int *matrix, int *first)
{
    trellis_call c = trellis_begin_sums(d, t);
    banks weights = {0};
    quant_type type = t->matrices[*matrix].w->type;
    int room = most_dense_lines(d, t->size.inputs, &t->shape);
    do {
        const trellis_matrix *m = t->matrices + *matrix;
        int lines = MIN(MIN(m->lines - *first, room), lines_in_bank(d, m->w, *first));
        weights.ranges[weights.count++] = lines_from(d, m->w, *first);
        trellis_add_part(d, t, &c, *matrix, *first, lines);
        room -= weight_padded(m->w, lines);
        *first = (*first + lines) % m->lines;
        *matrix += *first == 0;
    } while (*first == 0 && room > 0 && *matrix < t->count && t->matrices[*matrix].w->type == type);
    c.product.call.grid[t->shape.tiled ? 1 : 0] = DIVIDE_UP(d->rows, t->shape.rows);
    c.product.call.banks = &weights;
    send_product(d, &c.product, (floats){c.out});
}

void multiply_dense_trellis(dispatcher *d, const product_input *in, const dense_product *p)
{
    trellis_product t = {in};
    for (int i = 0, column = 0; i < MAX_MATRICES && p->w[i]; column += p->w[i++]->outputs)
        if (is_trellis(p->w[i]))
            trellis_add_matrix(&t,
                               (trellis_matrix){p->w[i], p->bias[i], p->needed ? p->needed : p->w[i]->outputs, column});
    trellis_begin(d, &t, shape_of_product(d, &t.size), (floats){0});
    for (int matrix = 0, first = 0; matrix < t.count;)
        sum_some_lines(d, &t, &matrix, &first);
    banks scales;
    product_call c = trellis_begin_finish(d, &t, p->glu && p->w[1], &scales);
    set_finish(&c, p);
    send_product(d, &c, p->out);
}
