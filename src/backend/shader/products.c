/* Dense products. The matrices of a step are the parts of one dispatch, whatever their types. */
#include "backend/shader/trellis.h"

extern const shader shader_prepare, shader_matvec, shader_matvec_mixed, shader_tiles, shader_tiles_mixed,
    shader_join_splits;

enum { PREPARE_GRID_WIDTH = 256, MOST_INPUTS = 1 << 20 };

bool check_product_matrix(const weight *w, error *err)
{
    return !w ||
           (weight_padded(w, w->inputs) % CHUNK_VALUES == 0 && w->inputs >= CHUNK_VALUES && w->inputs <= MOST_INPUTS) ||
           FAIL(err, HEARTH_UNSUPPORTED, "tensor %s has %d inputs; this device needs a multiple of %d, up to %d",
                w->name, w->inputs, CHUNK_VALUES, MOST_INPUTS);
}

bool check_project(const device_traits *traits, const step *s, error *err)
{
    const weight *w = s->project.w[0];
    if (w->matrices > 1 && weight_bytes(w) + WEIGHT_SLACK > traits->most_range_bytes)
        return FAIL(err, HEARTH_UNSUPPORTED, "tensor %s is larger than a buffer of this device", w->name);
    for (int i = 0; i < MAX_MATRICES; i++)
        if (!check_product_matrix(s->project.w[i], err))
            return false;
    return true;
}

/* ---- Inputs ---- */

/* The room is taken whether or not it will be used, since that is the tuner's choice. */
static product_input input_of_groups(dispatcher *d, product_input in)
{
    size_t pieces = (size_t)in.width / PIECE_VALUES,
           quads = d->rows <= FEW_ROWS ? PLANE_COUNT * pieces + 1 : 2 * pieces;
    in.prepared = take_scratch(d, 16 * quads * (size_t)in.rows * (size_t)in.groups);
    return in;
}

product_input input_of(dispatcher *d, floats values, int rows, int width, norm n)
{
    return input_of_groups(d, (product_input){values, n, rows, width, .groups = 1, .group_width = width});
}

product_call call_with_input(const dispatcher *d, const product_input *in, unsigned options)
{
    product_call c = {.args = {.rows = in->rows,
                               .in_offset = in->values.offset,
                               .in_pitch = in->values.pitch,
                               .epsilon = in->norm.epsilon,
                               .groups = in->groups,
                               .group_inputs = in->group_width,
                               .scale = 1}};
    options |= in->norm.epsilon != 0 ? WITH_NORM | (in->norm.gain ? WITH_GAIN : 0) : 0;
    options |= in->values.offset % 4 || in->group_width % 4 ? WITH_ODD_OFFSET : 0;
    c.call.constants[CONSTANT_INPUTS] = in->width;
    c.call.constants[CONSTANT_OPTIONS] = (int)options;
    c.call.reads[SLOT_INPUT] = in->values.range;
    c.call.reads[SLOT_GAIN] = weight_range(d, in->norm.gain);
    return c;
}

static void prepare_input(dispatcher *d, product_input *in, unsigned options)
{
    product_call c = call_with_input(d, in, options);
    c.call.shader = &shader_prepare;
    c.call.threads = PRODUCT_THREADS;
    c.call.grid[0] = MIN(in->rows, PREPARE_GRID_WIDTH);
    c.call.grid[1] = DIVIDE_UP(in->rows, PREPARE_GRID_WIDTH);
    c.call.grid[2] = in->groups * (in->norm.epsilon != 0 ? 1 : DIVIDE_UP(in->width, PIECE_VALUES * PRODUCT_THREADS));
    send_product(d, &c, (floats){in->prepared});
    in->is_prepared = true;
    in->prepared_with = options;
}

/* ---- One dispatch ---- */

void set_shape(const dispatcher *d, product_call *c, const product_shape *shape)
{
    int *constants = c->call.constants;
    c->call.threads = shape->threads;
    c->call.subgroup = shape->subgroup;
    c->call.without = shape->without;
    constants[CONSTANT_LINES] = shape->lines;
    constants[CONSTANT_WINDOW] = shape->window;
    constants[CONSTANT_BANKS] = 1;
    constants[CONSTANT_RUN] = shape->run;
    constants[CONSTANT_ROWS] = shape->rows;
    constants[CONSTANT_LANES] = shape->lanes;
    if (shape->tiled) {
        constants[CONSTANT_OPTIONS] &= ~(WITH_NORM | WITH_GAIN);
        constants[CONSTANT_MATRIX] = d->device->matrix_m;
        constants[CONSTANT_MATRIX + 1] = d->device->matrix_n;
        constants[CONSTANT_MATRIX + 2] = d->device->matrix_k;
    }
}

product_call begin_product(dispatcher *d, product_input *in, const product_size *size, const product_shape *shape)
{
    bool staged = shape->options & WITH_STAGING;
    unsigned form =
        shape->tiled || !in->is_shared ? shape->options & ~(unsigned)WITH_EARLY_FETCH : WITH_INT8 | WITH_FLOATS;
    if (!staged && !(in->is_prepared && in->prepared_with == form))
        prepare_input(d, in, form);
    unsigned options = shape->options | (size->paired ? WITH_PAIRS : 0) | (size->has_tables ? WITH_NIBBLE_TABLES : 0) |
                       (in->of_choices ? WITH_PAIR_INPUTS : 0);
    product_call c = call_with_input(d, in, options);
    c.args.rows = d->rows;
    c.call.reads[SLOT_PREPARED] = staged ? (range){0} : in->prepared;
    c.call.reads[SLOT_CODEBOOKS] = codebooks_range(d);
    c.call.constants[CONSTANT_USED] = size->used;
    set_shape(d, &c, shape);
    return c;
}

void set_part(const dispatcher *d, product_call *c, int part, const weight *w, const weight *bias)
{
    c->call.constants[CONSTANT_FORMS + part] = (int)w->type | (int)weight_line_bytes(w) << 8;
    c->args.factors[part] = 1;
    if (bias) {
        c->terms |= 1 << part;
        c->call.reads[SLOT_BIASES + part] = weight_range(d, bias);
    }
    if (w->scales && w->matrices > 1) {
        c->terms |= TERM_SCALES << part;
        c->call.reads[SLOT_SCALES + part] = scales_range(d, w);
    } else if (w->scales) {
        c->args.factors[part] = w->scales[0];
    }
}

void set_routes(product_call *c, floats routes)
{
    c->call.reads[SLOT_ROUTES] = routes.range;
    c->args.side_offset = routes.offset;
    c->args.side_pitch = routes.pitch;
}

void set_add(product_call *c, floats add)
{
    c->terms |= add.pitch ? TERM_ADD : 0;
    c->args.add_offset = add.offset;
    c->args.add_pitch = add.pitch;
    c->call.reads[SLOT_ADD] = add.range;
}

void send_product(dispatcher *d, product_call *c, floats out)
{
    c->call.constants[CONSTANT_OPTIONS] |= (int)c->terms << TERMS_AT;
    c->args.out_pitch = out.pitch;
    c->call.writes[SLOT_OUT] = out.range;
    dispatch(d, &c->call, &c->args, sizeof c->args);
}

/* ---- Dense products ---- */

/* A dispatch that is being filled with parts: runs of lines, each within one bank of one matrix. */
typedef struct dense_call {
    const dense_product *product;
    product_shape shape;
    product_call empty, filled;
    banks banks;
    range split_sums;
    int lines, most_lines;
} dense_call;

range lines_from(const dispatcher *d, const weight *w, int first)
{
    banks all = weight_banks(d, w);
    int bank = all.count > 1 ? first / all.units_per_bank : 0;
    return range_from(all.ranges[bank], (size_t)(first - bank * all.units_per_bank) * weight_line_bytes(w));
}

int most_dense_lines(const dispatcher *d, int inputs, const product_shape *shape)
{
    double most = MIN(MOST_WORK / inputs / d->rows, (double)(MOST_GRID_SIDE - MAX_MATRICES) * shape->outputs);
    return MAX((int)most / (2 * BANK_LINES), 1) * 2 * BANK_LINES;
}

int lines_in_bank(const dispatcher *d, const weight *w, int first)
{
    banks all = weight_banks(d, w);
    return all.count > 1 ? all.units_per_bank - first % all.units_per_bank : w->outputs;
}

static void add_part(const dispatcher *d, dense_call *c, int matrix, int first, int lines, int column)
{
    const weight *w = c->product->w[matrix], *bias = c->product->bias[matrix];
    int part = c->banks.count++;
    c->banks.ranges[part] = lines_from(d, w, first);
    set_part(d, &c->filled, part, w, bias);
    if (bias)
        c->filled.call.reads[SLOT_BIASES + part] = range_from(weight_range(d, bias), (size_t)first * sizeof(float));
    if (matrix == 0 && c->product->factor != 0)
        c->filled.args.factors[part] *= c->product->factor;
    c->filled.args.lines[part] = lines;
    c->filled.args.columns[part] = column + first;
    c->lines += lines;
}

static size_t split_bytes(const dense_call *c)
{
    return (size_t)c->filled.args.rows * (size_t)c->filled.call.grid[0] * (size_t)c->shape.threads / 2 * sizeof(float);
}

static void send_splits(dispatcher *d, dense_call *c, int splits)
{
    product_call *join = &c->filled;
    int *constants = join->call.constants, chunks = constants[CONSTANT_INPUTS] / CHUNK_VALUES;
    int lines = c->shape.threads / 2;
    constants[CONSTANT_OPTIONS] |= WITH_SPLITS;
    join->args.first = ROUND_UP(DIVIDE_UP(chunks, splits), 2);
    join->args.count = DIVIDE_UP(chunks, join->args.first);
    join->args.tiles = join->call.grid[0];

    product_call split = *join;
    split.terms = 0;
    split.call.grid[2] = join->args.count;
    send_product(d, &split, (floats){c->split_sums});

    join->call.shader = &shader_join_splits;
    join->call.threads = PRODUCT_THREADS;
    join->call.grid[1] = DIVIDE_UP(d->rows, PRODUCT_THREADS / c->shape.outputs);
    join->call.reads[SLOT_PREPARED] = c->split_sums;
    join->call.banks = NULL;
    join->call.work = 0;
    constants[CONSTANT_INPUTS] = CHUNK_VALUES; /* what it does not depend on must not make more pipelines */
    constants[CONSTANT_ROWS] = 1;
    for (int part = 0; part < MAX_MATRICES; part++)
        constants[CONSTANT_FORMS + part] = constants[CONSTANT_FORMS + part] != 0;
    constants[CONSTANT_LANES] = lines;
    send_product(d, join, c->product->out);
}

static void send_parts(dispatcher *d, dense_call *c, bool paired)
{
    dispatch_call *call = &c->filled.call;
    if (paired)
        call->constants[CONSTANT_FORMS + 1] = c->filled.args.lines[1] = 0;
    bool mixed = false;
    for (int part = 0; part < (paired ? 1 : c->banks.count); part++) {
        call->grid[c->shape.tiled ? 0 : 1] += DIVIDE_UP(c->filled.args.lines[part], c->shape.outputs);
        mixed |= call->constants[CONSTANT_FORMS + part] != call->constants[CONSTANT_FORMS];
    }
    if (c->shape.tiled)
        call->shader = mixed ? &shader_tiles_mixed : &shader_tiles;
    else
        call->shader = mixed ? &shader_matvec_mixed : &shader_matvec;
    call->banks = &c->banks;
    call->work = (double)c->lines * call->constants[CONSTANT_INPUTS] * d->rows * call->grid[2];
    int splits = c->shape.splits > 1 ? MIN(c->shape.splits, (int)(c->split_sums.bytes / split_bytes(c))) : 1;
    if (splits > 1)
        send_splits(d, c, splits);
    else
        send_product(d, &c->filled, c->product->out);
    c->filled = c->empty;
    c->banks.count = c->lines = 0;
}

void set_finish(product_call *c, const dense_product *p)
{
    c->call.reads[SLOT_UP] = p->up.range;
    c->terms |= (p->up.pitch ? TERM_UP : 0) | TERM_GLU * p->glu | (p->soft_cap != 0 ? TERM_SOFT_CAP : 0);
    c->args.side_offset = p->up.offset;
    c->args.side_pitch = p->up.pitch;
    c->args.scale = p->scale != 0 ? p->scale : 1;
    c->args.soft_cap = p->soft_cap;
    set_add(c, p->add);
}

static dense_call begin_dense(dispatcher *d, product_input *in, const dense_product *p, bool paired)
{
    assert(p->w[0]);
    product_size size = {.normed = in->norm.epsilon != 0, .paired = paired, .is_grouped = in->groups > 1};
    for (int i = 0; i < MAX_MATRICES && p->w[i]; i++)
        if (!is_trellis(p->w[i]))
            size_add_matrix(&size, p->w[i], p->w[i]->outputs * in->groups);
    dense_call c = {.product = p, .shape = shape_of_product(d, &size)};
    if (c.shape.tiled) { /* the room grows with the rows, whatever the tuner chooses */
        size_t row_bytes = (size_t)(size.lines + MAX_MATRICES * PRODUCT_THREADS / 2) * sizeof(float);
        c.split_sums = take_scratch(d, MIN(MOST_SPLITS * (size_t)d->rows * row_bytes, (size_t)MOST_SPLIT_BYTES));
    }
    product_call *e = &c.empty;
    *e = begin_product(d, in, &size, &c.shape);
    e->call.grid[c.shape.tiled ? 1 : 0] = DIVIDE_UP(d->rows, c.shape.rows);
    e->call.grid[2] = in->groups;
    e->args.group_outputs = p->w[0]->outputs + in->group_width - in->width;
    e->terms |= in->group_width > in->width ? TERM_REST : 0;
    set_finish(e, p);
    c.filled = c.empty;
    c.most_lines = in->groups > 1 ? size.lines : most_dense_lines(d, in->width, &c.shape);
    return c;
}

static void multiply_pair(dispatcher *d, product_input *in, const dense_product *p)
{
    dense_call c = begin_dense(d, in, p, true);
    for (int first = 0, lines; first < p->w[0]->outputs; first += lines) {
        lines = MIN(MIN(p->w[0]->outputs - first, c.most_lines / 2),
                    MIN(lines_in_bank(d, p->w[0], first), lines_in_bank(d, p->w[1], first)));
        add_part(d, &c, 0, first, lines, 0);
        add_part(d, &c, 1, first, lines, 0);
        send_parts(d, &c, true);
    }
}

static void multiply_side_by_side(dispatcher *d, product_input *in, const dense_product *p)
{
    dense_call c = begin_dense(d, in, p, false);
    for (int i = 0, column = 0; i < MAX_MATRICES && p->w[i]; column += p->w[i++]->outputs) {
        int outputs = is_trellis(p->w[i]) ? 0 : p->needed ? p->needed : p->w[i]->outputs;
        for (int first = 0, lines; first < outputs; first += lines) {
            lines = MIN(MIN(outputs - first, c.most_lines), lines_in_bank(d, p->w[i], first));
            if (c.banks.count == MAX_MATRICES || c.lines + lines > c.most_lines)
                send_parts(d, &c, false);
            add_part(d, &c, i, first, lines, column);
        }
    }
    send_parts(d, &c, false);
}

void multiply_dense(dispatcher *d, product_input *in, const dense_product *p)
{
    assert(p->w[0]);
    int matrices = 0, trellises = 0;
    for (; matrices < MAX_MATRICES && p->w[matrices]; matrices++)
        trellises += is_trellis(p->w[matrices]);
    if (trellises) {
        if (trellises < matrices)
            multiply_side_by_side(d, in, p);
        multiply_dense_trellis(d, in, p);
    } else if (!p->glu || !p->w[1]) {
        multiply_side_by_side(d, in, p);
    } else if (p->w[0]->type == p->w[1]->type) {
        multiply_pair(d, in, p);
    } else {
        dense_product gate = *p;
        gate.w[1] = gate.bias[1] = NULL;
        in->is_shared = true;
        gate.up = take_floats(d, d->rows, p->w[1]->outputs);
        multiply_side_by_side(d, in, &(dense_product){{p->w[1]}, {p->bias[1]}, gate.up});
        multiply_side_by_side(d, in, &gate);
    }
}

void dispatch_project(dispatcher *d, const step *s)
{
    const project_step *p = &s->project;
    const weight *w = p->w[0];
    product_input in = input_of_groups(
        d, (product_input){floats_of(d, p->in), p->norm, d->rows, w->inputs, w->matrices, p->in.width / w->matrices});
    dense_product product = {.out = floats_of(d, s->out),
                             .up = floats_of(d, p->up),
                             .add = floats_of(d, p->add),
                             .glu = p->glu,
                             .scale = p->scale,
                             .soft_cap = p->soft_cap};
    for (int i = 0; i < MAX_MATRICES; i++) {
        product.w[i] = p->w[i];
        product.bias[i] = p->bias[i];
    }
    if (d->shape.pick_among && s->out.id == d->plan->outputs[0].id && !p->w[1] && w->matrices == 1)
        product.needed = MIN(d->shape.pick_among, w->outputs);
    multiply_dense(d, &in, &product);
}
