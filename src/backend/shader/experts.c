/* Routing and experts. For one row a layer is three dispatches: the router; gate and up, whose workgroups each choose
 * the experts for themselves; and down with the mix. A shared expert is two dense products, which run beside the first
 * two. A few rows have dispatches that choose and mix. Many rows are also sorted by expert, and go through tiles.
 * With EXL3 weights each product has a dispatch more, which finishes it; that of down also mixes. */
#include "backend/shader/trellis.h"

extern const shader shader_choose, shader_sort, shader_expert_matvec, shader_expert_down, shader_tiles, shader_mix,
    shader_trellis_mix;

enum { PART_GATE, PART_UP, PART_DOWN };

bool check_route(const device_traits *traits, const step *s, error *err)
{
    (void)traits;
    return check_product_matrix(s->route.router, err);
}

bool check_experts(const device_traits *traits, const step *s, error *err)
{
    const experts_step *e = &s->experts;
    if (e->routes.width / 2 > 8 && traits->shared_bytes < 32768)
        return FAIL(err, HEARTH_UNSUPPORTED, "more than 8 experts for each token need 32 KiB of shared memory");
    return check_product_matrix(e->routed.gate, err) && check_product_matrix(e->routed.down, err) &&
           check_product_matrix(e->shared.gate, err) && check_product_matrix(e->shared.down, err) &&
           check_product_matrix(e->shared_gate, err);
}

/* ---- Routing ---- */

/* With `shared_gate`, its product follows the logits. */
static floats multiply_router(dispatcher *d, product_input *in, const route_step *r, const weight *shared_gate)
{
    floats logits = take_floats(d, d->rows, r->router->outputs + 1);
    multiply_dense(d, in, &(dense_product){{r->router, shared_gate}, {r->bias}, logits, .factor = r->logit_scale});
    return logits;
}

static floats multiply_router_alone(dispatcher *d, const route_step *r)
{
    product_input in = input_of(d, floats_of(d, r->in), d->rows, r->in.width, r->norm);
    return multiply_router(d, &in, r, NULL);
}

static void set_choosing(const dispatcher *d, product_call *c, const route_step *r, floats logits)
{
    int *constants = c->call.constants;
    constants[CONSTANT_OPTIONS] |= WITH_CHOOSING | (r->score == SCORE_SIGMOID ? WITH_SIGMOID : 0) |
                                   (r->renormalize ? WITH_RENORMALIZING : 0) | (r->choice_bias ? WITH_CHOICE_BIAS : 0) |
                                   (r->expert_scale ? WITH_EXPERT_SCALE : 0);
    constants[CONSTANT_USED] = r->used;
    constants[CONSTANT_EXPERTS] = r->router->outputs;
    constants[CONSTANT_GROUPS] = r->groups;
    constants[CONSTANT_GROUPS_USED] = r->groups_used;
    c->call.reads[SLOT_CHOICE_BIAS] = weight_range(d, r->choice_bias);
    c->call.reads[SLOT_EXPERT_SCALE] = weight_range(d, r->expert_scale);
    c->args.scale = r->scale;
    set_routes(c, logits);
}

static void choose_experts(dispatcher *d, const route_step *r, floats logits, floats routes)
{
    product_call c = {.call = {&shader_choose, .grid = {d->rows}, PRODUCT_THREADS}};
    set_choosing(d, &c, r, logits);
    c.call.constants[CONSTANT_ROOT_SOFTPLUS] = r->score == SCORE_ROOT_SOFTPLUS;
    c.call.constants[CONSTANT_BY_TOKEN] = r->by_token != NULL;
    c.call.reads[SLOT_BATCH_ROWS] = r->by_token ? rows_range(d) : (range){0};
    c.call.reads[SLOT_BY_TOKEN] = weight_range(d, r->by_token);
    send_product(d, &c, routes);
}

void dispatch_route(dispatcher *d, const step *s)
{
    choose_experts(d, &s->route, multiply_router_alone(d, &s->route), floats_of(d, s->out));
}

/* ---- Experts ---- */

/* An experts step on its way to the device. */
typedef struct expert_layer {
    const experts_step *step;
    int used, experts, choices; /* the last in all rows */
    banks banks;
    product_input in;
    floats out, routes;
    floats hidden; /* a row for each choice, and then room for one row's routes */
    floats shared_hidden, shared_result, shared_logit;

    const route_step *chooser; /* if the first product chooses, from `logits` */
    floats logits;

    range sorted; /* with tiles: as sort.comp leaves it, for `tile` */
    product_shape tile;
    int blocks;
} expert_layer;

static expert_layer begin_layer(dispatcher *d, const step *s)
{
    const experts_step *e = &s->experts;
    expert_layer layer = {.step = e, .used = e->routes.width / 2, .experts = e->routed.gate->matrices};
    int hidden = e->routed.gate->outputs;
    layer.choices = d->rows * layer.used;
    layer.banks = expert_banks(d, e);
    layer.in = input_of(d, floats_of(d, e->in), d->rows, e->in.width, e->norm);
    layer.in.is_shared = true;
    layer.out = floats_of(d, s->out);
    layer.hidden = take_floats(d, layer.choices + 1, hidden);
    static_assert(2 * MAX_USED <= CHUNK_VALUES, "the routes fit in a row");
    return layer;
}

static int most_blocks(const expert_layer *layer, int block_rows)
{
    return MIN(layer->choices, layer->choices / block_rows + layer->experts);
}

static void sort_choices(dispatcher *d, expert_layer *layer, product_shape tile)
{
    layer->tile = tile;
    layer->blocks = most_blocks(layer, tile.rows);
    layer->sorted = take_scratch(d, (size_t)(4 * most_blocks(layer, LEAST_TILE_ROWS) + layer->choices) * sizeof(int));
    product_call c = {{&shader_sort, .threads = PRODUCT_THREADS}, {.rows = d->rows, .count = layer->blocks}};
    c.call.constants[CONSTANT_ROWS] = tile.rows;
    c.call.constants[CONSTANT_USED] = layer->used;
    c.call.constants[CONSTANT_EXPERTS] = layer->experts;
    set_routes(&c, layer->routes);
    send_product(d, &c, (floats){layer->sorted});
}

/* The layer's first product in tiles sorts the choices, for all. */
static product_shape shape_of_experts(dispatcher *d, expert_layer *layer, const product_size *size)
{
    product_shape shape = layer->tile.tiled ? shape_of_tiles(d, size, layer->tile) : shape_of_product(d, size);
    if (shape.tiled && !layer->tile.tiled)
        sort_choices(d, layer, shape);
    return shape;
}

/* The product of one part of the routed experts, or with `paired` of gate and up. */
static product_call begin_experts(dispatcher *d, expert_layer *layer, product_input *in, int part, bool paired)
{
    const expert_set *set = &layer->step->routed;
    const weight *w = expert_part(set, part), *biases[] = {set->gate_bias, set->up_bias, set->down_bias};
    product_size size = {.normed = in->norm.epsilon != 0,
                         .paired = paired,
                         .used = layer->used,
                         .experts = layer->experts,
                         .is_down = part == PART_DOWN};
    size_add_matrix(&size, w, w->outputs * layer->used * (paired ? 2 : 1));
    product_shape shape = shape_of_experts(d, layer, &size);
    product_call c = begin_product(d, in, &size, &shape);
    c.call.shader = shape.tiled ? &shader_tiles : &shader_expert_matvec;
    c.call.grid[0] = DIVIDE_UP(w->outputs, shape.outputs);
    c.call.grid[1] = layer->choices;
    c.call.work = (double)size.lines * w->inputs * d->rows;
    c.call.banks = &layer->banks;
    c.call.reads[SLOT_TABLE] = expert_table(d, layer->step);
    c.args.lines[0] = w->outputs;
    c.args.gate_at = (int)expert_slot_at(set, part);
    c.args.up_at = (int)expert_slot_at(set, PART_UP);
    c.terms |= TERM_GLU * layer->step->glu;
    set_routes(&c, shape.tiled ? (floats){layer->sorted} : layer->routes);
    set_part(d, &c, 0, w, biases[part]);
    if (paired)
        set_part(d, &c, 1, set->up, set->up_bias);
    return c;
}

static void send_experts(dispatcher *d, const expert_layer *layer, product_call *c, floats out)
{
    if (!layer->tile.tiled) {
        send_product(d, c, out);
        return;
    }
    double block_work = c->call.work / layer->choices * layer->tile.rows;
    int most = (int)MAX(MIN(MOST_WORK / block_work, MOST_GRID_SIDE), 1);
    for (c->args.first = 0; c->args.first < layer->blocks; c->args.first += most) {
        c->call.grid[1] = MIN(layer->blocks - c->args.first, most);
        c->call.work = block_work * c->call.grid[1];
        send_product(d, c, out);
    }
}

static void multiply_gate_and_up(dispatcher *d, expert_layer *layer)
{
    const expert_set *set = &layer->step->routed;
    bool paired = set->gate->type == set->up->type;
    floats up = {0};
    if (!paired) {
        product_call c = begin_experts(d, layer, &layer->in, PART_UP, false);
        up = take_floats(d, layer->choices, set->up->outputs);
        send_experts(d, layer, &c, up);
    }
    product_call c = begin_experts(d, layer, &layer->in, PART_GATE, paired);
    if (!paired) {
        set_add(&c, up);
        c.terms |= TERM_UP;
    }
    if (layer->chooser) {
        set_choosing(d, &c, layer->chooser, layer->logits);
        c.call.grid[0]++; /* writes the routes */
        layer->routes = (floats){layer->hidden.range, layer->used * layer->hidden.pitch, layer->hidden.pitch};
    }
    send_experts(d, layer, &c, layer->hidden);
}

static void send_mix(dispatcher *d, const expert_layer *layer, product_call *c)
{
    c->terms |= (layer->shared_result.pitch ? TERM_SHARED : 0) | (layer->shared_logit.pitch ? TERM_SHARED_GATE : 0);
    c->args.SHARED_PITCH = layer->shared_result.pitch;
    c->args.SHARED_GATE_OFFSET = layer->shared_logit.offset;
    c->args.SHARED_GATE_PITCH = layer->shared_logit.pitch;
    c->args.scale = layer->step->scale;
    c->call.reads[SLOT_SHARED] = layer->shared_result.range;
    c->call.reads[SLOT_SHARED_GATE] = layer->shared_logit.range;
    set_routes(c, layer->routes);
    set_add(c, floats_of(d, layer->step->add));
    send_product(d, c, layer->out);
}

static void multiply_down_and_mix(dispatcher *d, expert_layer *layer)
{
    const weight *down = layer->step->routed.down;
    product_input hidden = input_of(d, layer->hidden, layer->choices, down->inputs, (norm){0});
    hidden.of_choices = true;
    product_call c = begin_experts(d, layer, &hidden, PART_DOWN, false);
    if (d->rows == 1) {
        c.call.shader = &shader_expert_down;
        c.call.grid[1] = 1;
        c.call.constants[CONSTANT_BANKS] = MAX(layer->banks.count, 1);
    } else {
        floats each = take_floats(d, layer->choices, down->outputs);
        send_experts(d, layer, &c, each);
        c = (product_call){{&shader_mix, .grid = {DIVIDE_UP(down->outputs, PRODUCT_THREADS), d->rows}, PRODUCT_THREADS},
                           {.lines = {down->outputs}, .in_pitch = each.pitch}};
        c.call.constants[CONSTANT_USED] = layer->used;
        c.call.reads[SLOT_INPUT] = each.range;
    }
    send_mix(d, layer, &c);
}

/* ---- EXL3 experts ---- */

/* The sums of gate and up, or of down. Matrices of one type share a dispatch. */
static trellis_product sum_trellis_experts(dispatcher *d, expert_layer *layer, const product_input *in, int first_part)
{
    const expert_set *set = &layer->step->routed;
    const weight *biases[] = {set->gate_bias, set->up_bias, set->down_bias};
    bool is_down = first_part == PART_DOWN, chooses = layer->chooser && !is_down;
    trellis_product t = {in, .size = {.used = layer->used, .experts = layer->experts, .is_down = is_down}};
    for (int part = first_part; part <= (is_down ? PART_DOWN : PART_UP); part++)
        trellis_add_matrix(&t, (trellis_matrix){expert_part(set, part), biases[part], expert_part(set, part)->outputs});
    trellis_begin(d, &t, shape_of_experts(d, layer, &t.size), layer->routes);

    for (int first = 0, end = 0; first < t.count; first = end) {
        trellis_call sums = trellis_begin_sums(d, &t);
        while (end < t.count && t.matrices[end].w->type == t.matrices[first].w->type)
            trellis_add_part(d, &t, &sums, end++, 0, t.matrices[first].lines);
        product_call *c = &sums.product;
        c->call.grid[1] = layer->choices;
        c->call.banks = &layer->banks;
        c->call.reads[SLOT_TABLE] = expert_table(d, layer->step);
        c->args.gate_at = (int)expert_slot_at(set, first_part + first);
        c->args.up_at = (int)expert_slot_at(set, PART_UP);
        set_routes(c, t.shape.tiled ? (floats){layer->sorted} : layer->routes);
        if (chooses) {
            set_choosing(d, c, layer->chooser, layer->logits);
            layer->routes = trellis_add_routes(&t, &sums);
        }
        send_experts(d, layer, c, (floats){sums.out});
    }
    return t;
}

static void multiply_trellis_gate_and_up(dispatcher *d, expert_layer *layer)
{
    trellis_product t = sum_trellis_experts(d, layer, &layer->in, PART_GATE);
    banks scales;
    product_call c = trellis_begin_finish(d, &t, true, &scales);
    c.terms |= TERM_GLU * layer->step->glu;
    set_routes(&c, layer->routes);
    send_product(d, &c, layer->hidden);
}

static void multiply_trellis_down_and_mix(dispatcher *d, expert_layer *layer)
{
    int width = layer->step->routed.down->inputs;
    product_input hidden = {layer->hidden, .width = width, .groups = 1, .group_width = width, .of_choices = true};
    trellis_product t = sum_trellis_experts(d, layer, &hidden, PART_DOWN);
    banks scales;
    product_call c = trellis_begin_finish(d, &t, false, &scales);
    c.call.shader = &shader_trellis_mix;
    c.call.grid[0] = DIVIDE_UP(t.matrices[0].lines, TRELLIS_BLOCK);
    c.call.grid[1] = d->rows;
    c.call.grid[2] = 1;
    send_mix(d, layer, &c);
}

/* ---- A layer ---- */

/* With its gate's logit, unless the router has brought that. */
static void multiply_shared_up(dispatcher *d, expert_layer *layer)
{
    const experts_step *e = layer->step;
    if (e->shared_gate && !layer->shared_logit.pitch) {
        layer->shared_logit = take_floats(d, d->rows, 1);
        multiply_dense(d, &layer->in, &(dense_product){{e->shared_gate}, .out = layer->shared_logit});
    }
    if (e->shared.gate) {
        layer->shared_hidden = take_floats(d, d->rows, e->shared.gate->outputs);
        multiply_dense(d, &layer->in,
                       &(dense_product){{e->shared.gate, e->shared.up}, .out = layer->shared_hidden, .glu = e->glu});
    }
}

static void multiply_shared_down(dispatcher *d, expert_layer *layer)
{
    const weight *down = layer->step->shared.down;
    if (!down)
        return;
    product_input hidden = input_of(d, layer->shared_hidden, d->rows, down->inputs, (norm){0});
    layer->shared_result = take_floats(d, d->rows, down->outputs);
    multiply_dense(d, &hidden, &(dense_product){{down}, .out = layer->shared_result});
}

/* In this order, each dispatch of the shared expert runs beside one of the others. */
static void multiply_trellis_experts(dispatcher *d, expert_layer *layer)
{
    multiply_trellis_gate_and_up(d, layer);
    multiply_shared_down(d, layer);
    multiply_trellis_down_and_mix(d, layer);
}

void dispatch_experts(dispatcher *d, const step *s)
{
    expert_layer layer = begin_layer(d, s);
    layer.routes = floats_of(d, s->experts.routes);
    multiply_shared_up(d, &layer);
    if (is_trellis(s->experts.routed.gate)) {
        multiply_trellis_experts(d, &layer);
        return;
    }
    multiply_gate_and_up(d, &layer);
    multiply_shared_down(d, &layer);
    multiply_down_and_mix(d, &layer);
}

static bool same_input(const route_step *r, const experts_step *e)
{
    return r->in.id == e->in.id && r->in.offset == e->in.offset && r->in.width == e->in.width &&
           r->norm.epsilon == e->norm.epsilon && r->norm.gain == e->norm.gain;
}

/* Choosing takes the slots of the matrices' scales, and more shared memory than the least devices have left. */
static bool product_can_choose(const dispatcher *d, const expert_set *set)
{
    return d->rows == 1 && set->gate->matrices <= MOST_FUSED_EXPERTS && set->gate->type == set->up->type &&
           !set->gate->scales && !set->up->scales && d->device->shared_bytes >= 32768;
}

void dispatch_routed_experts(dispatcher *d, const step *route)
{
    const route_step *r = &route->route;
    const experts_step *e = &route[1].experts;
    expert_layer layer = begin_layer(d, route + 1);
    layer.logits = same_input(r, e) ? multiply_router(d, &layer.in, r, e->shared_gate) : multiply_router_alone(d, r);
    if (same_input(r, e) && e->shared_gate)
        layer.shared_logit = (floats){layer.logits.range, layer.experts, layer.logits.pitch};
    multiply_shared_up(d, &layer);
    if (product_can_choose(d, &e->routed) && !r->by_token && r->score != SCORE_ROOT_SOFTPLUS) {
        layer.chooser = r;
    } else {
        layer.routes = take_floats(d, d->rows, 2 * r->used);
        choose_experts(d, r, layer.logits, layer.routes);
    }
    if (is_trellis(e->routed.gate)) {
        multiply_trellis_experts(d, &layer);
        return;
    }
    multiply_shared_down(d, &layer);
    multiply_gate_and_up(d, &layer);
    multiply_down_and_mix(d, &layer);
}
