/* Routing and experts. For one row a layer is three kernels: the router with the shared expert's first half, gate
 * and up, and down with the mix; the last two each choose the experts for themselves, which is quicker than waiting
 * for a kernel that does. A few rows have such a kernel, which also groups them by expert. Many rows are sorted by
 * expert and go through gemm.
 *
 * With the capped GLU, gate and up are products of their own, for one row as for a few, and `cap` joins them. */
#include "backend/gpu/kernels/apart_args.h"
#include "backend/gpu/trellis.h"

static const gpu_matrix no_matrix;

/* An experts step on its way to the device. */
typedef struct expert_layer {
    const experts_step *step;
    expert_set shared; /* the step's, unless it is EXL3 */
    product_input in;
    gpu_routing routing;
    bool capped;
    gpu_target shared_hidden, shared_logit;
    capped_halves shared_halves; /* that are yet to be joined */
    gpu_finish finish;
    gpu_target out;
    int launches_before;        /* the run's count when the step began */
    const tier_layer *streamed; /* or NULL */
} expert_layer;

static gpu_routing routing_of(const launcher *l, const route_step *r, gpu_target products)
{
    return (gpu_routing){.products = as_floats(products),
                         .bias = vector_of(l, r->bias),
                         .choice_bias = vector_of(l, r->choice_bias),
                         .expert_scale = vector_of(l, r->expert_scale),
                         .logit_scale = r->logit_scale,
                         .scale = r->scale,
                         .experts = r->router->outputs,
                         .used = r->used,
                         .groups = r->groups,
                         .groups_used = r->groups_used,
                         .sigmoid = r->score == SCORE_SIGMOID,
                         .renormalize = r->renormalize};
}

static void multiply(launcher *l, const product_input *in, const weight *w, gpu_target out)
{
    launch_product(l, in, &(product){.w = {matrix_of(l, w, NULL)}, .count = 1, .finish.scale = 1, .out = out});
}

/* No other kernel can choose for such a step. */
static bool chooses_apart(const step *route)
{
    return step_abilities(route) == ABILITY_HASH_ROUTES;
}

static void choose(launcher *l, const step *s, gpu_routing routing, gpu_target routes)
{
    route_apart_args args = {.route = {.routing = routing, .rows = l->rows, .out = routes},
                             .root_softplus = s->route.score == SCORE_ROOT_SOFTPLUS,
                             .by_token = vector_of(l, s->route.by_token),
                             .tokens = rows_of(l)};
    int blocks = DIVIDE_UP(l->rows, ROUTE_WARPS);
    if (chooses_apart(s))
        LAUNCH(l, args, &kernel_route_apart, {blocks}, ROUTE_WARPS * WARP,
               ROUTE_WARPS * routing.experts * (int)sizeof(uint32_t));
    else
        LAUNCH(l, args.route, &kernel_route, {blocks}, ROUTE_WARPS * WARP);
}

void launch_route(launcher *l, const step *s)
{
    gpu_target products = take_floats(l, l->rows, s->route.router->outputs);
    product_input in = prepare_input(l, s->route.in, s->route.norm, 0);
    multiply(l, &in, s->route.router, products);
    choose(l, s, routing_of(l, &s->route, products), target_of(l, s->out));
}

/* Makes `ups` the twin of `gates`. */
static capped_halves take_ups(launcher *l, gpu_target gates, int rows, int width, gpu_target *ups)
{
    *ups = take_halves(l, rows, width);
    size_t byte_count = gates.format == FORMAT_PACKED ? halves_bytes(rows, width) : (size_t)rows * (size_t)width * 2;
    return (capped_halves){gates.data, ups->data, (int)(byte_count / 16)};
}

static void launch_cap(launcher *l, capped_halves first, capped_halves second)
{
    cap_args args = {.parts = {first, second}};
    if (first.pieces)
        LAUNCH(l, args, &kernel_cap, {DIVIDE_UP(MAX(first.pieces, second.pieces), ROW_THREADS), second.pieces ? 2 : 1},
               ROW_THREADS);
}

/* The shared expert's gate, up and logit; and the router, if there is one with the same input. */
static void launch_first_products(launcher *l, expert_layer *layer, const weight *router, gpu_target products)
{
    const experts_step *e = layer->step;
    gpu_matrix gate = matrix_of(l, layer->shared.gate, NULL), up = matrix_of(l, layer->shared.up, NULL);
    gpu_target ups = {0};
    if (gate.outputs && layer->capped)
        layer->shared_halves = take_ups(l, layer->shared_hidden, l->rows, gate.outputs, &ups);
    if (!uses_matvec(l)) {
        if (router)
            multiply(l, &layer->in, router, products);
        if (e->shared_gate)
            multiply(l, &layer->in, e->shared_gate, layer->shared_logit);
        if (ups.data) {
            multiply(l, &layer->in, layer->shared.gate, layer->shared_hidden);
            multiply(l, &layer->in, layer->shared.up, ups);
        } else if (gate.outputs) {
            launch_product(l, &layer->in, &(product){{gate, up}, 2, {e->glu, 1}, layer->shared_hidden});
        }
        return;
    }
    matvec_args args = matvec_for(l, MATVEC_DENSE, &layer->in);
    args.finish.glu = e->glu;

    if (gate.outputs)
        matvec_add_part(&args, gate, ups.data ? no_matrix : up, layer->shared_hidden, 0);
    if (ups.data)
        matvec_add_part(&args, up, no_matrix, ups, 0);
    if (router)
        matvec_add_part(&args, matrix_of(l, router, NULL), no_matrix, products, 0);
    if (e->shared_gate)
        matvec_add_part(&args, matrix_of(l, e->shared_gate, NULL), no_matrix, layer->shared_logit, 0);
    if (args.part_count)
        launch_matvec(l, &args, 1);
}

static void launch_few_rows(launcher *l, const expert_layer *layer)
{
    const expert_set *set = &layer->step->routed;
    int runs = DIVIDE_UP(l->rows, FEW_ROWS), most_groups = MIN(l->rows, FEW_ROWS) * layer->routing.used;
    group_args groups = {.routing = layer->routing, .rows = l->rows};
    if (!layer->in.single) {
        groups.out = take_scratch(l, (size_t)runs * sizeof *groups.out);
        LAUNCH(l, groups, &kernel_group, {runs}, FEW_ROWS * WARP, (3 * MOST_EXPERTS + 2) * sizeof(int));
    }
    product_input hidden = {.halves = take_halves(l, runs * most_groups * FEW_ROWS, set->gate->outputs),
                            .single = layer->in.single};
    matvec_args up = matvec_for(l, MATVEC_EXPERTS_UP, &layer->in), down = matvec_for(l, MATVEC_EXPERTS_DOWN, &hidden);
    up.routing = down.routing = layer->routing;
    up.groups = down.groups = groups.out;
    up.most_groups = down.most_groups = most_groups;
    up.finish.glu = layer->step->glu;
    up.input_is_old = l->launches > layer->launches_before;
    l->next_waits = l->p->tiers && layer->in.single; /* it reads the table at its start */
    gpu_matrix gates = matrix_of(l, set->gate, set->gate_bias), ups = matrix_of(l, set->up, set->up_bias);
    matvec_args apart = up;
    matvec_add_part(&up, gates, layer->capped ? no_matrix : ups, hidden.halves, 0);
    launch_matvec(l, &up, 1);
    if (layer->capped) {
        gpu_target twin;
        capped_halves both = take_ups(l, hidden.halves, runs * most_groups * FEW_ROWS, gates.outputs, &twin);
        matvec_add_part(&apart, ups, no_matrix, twin, 0);
        launch_matvec(l, &apart, 1);
        launch_cap(l, both, layer->shared_halves);
    }

    down.finish = layer->finish;
    if (layer->shared_hidden.data)
        down.shared_piece = -(int)(((uintptr_t)hidden.halves.data - (uintptr_t)layer->shared_hidden.data) / 16);
    down.shared_logit = as_floats(layer->shared_logit);
    matvec_add_part(&down, matrix_of(l, set->down, set->down_bias), matrix_of(l, layer->shared.down, NULL), layer->out,
                    0);
    launch_matvec(l, &down, 1);
}

/* `apart` is only for the capped GLU. It has the ups, and `up` then has the gates alone. */
typedef struct expert_gemms {
    gemm_args up, apart, down;
    capped_halves halves;
} expert_gemms;

static void multiply_experts(launcher *l, expert_gemms *g, int most_blocks, expert_chunk some)
{
    g->up.first_expert = g->apart.first_expert = g->down.first_expert = some.first;
    g->up.end_expert = g->apart.end_expert = g->down.end_expert = some.end;
    l->next_waits = l->p->tiers != NULL; /* for the copies too */
    launch_gemm(l, &g->up, most_blocks, 1);
    if (g->halves.pieces) { /* it spoils the places of other experts, which are done with or yet to be written */
        launch_gemm(l, &g->apart, most_blocks, 1);
        launch_cap(l, g->halves, (capped_halves){0});
    }
    launch_gemm(l, &g->down, most_blocks, 1);
}

sort_args launch_sort(launcher *l, const gpu_routing *routing)
{
    int pairs = l->rows * routing->used;
    sort_args sort = {.routing = *routing, .rows = l->rows};
    sort.place = take_scratch(l, (size_t)pairs * sizeof(int));
    sort.row_at = take_scratch(l, (size_t)pairs * sizeof(int));
    sort.block_count = take_scratch(l, sizeof(int));
    sort.blocks = take_scratch(l, (size_t)most_expert_blocks(pairs, routing->experts) * sizeof(gemm_block));
    LAUNCH(l, sort, &kernel_sort, {1}, SORT_THREADS, 2 * MAX_EXPERTS * sizeof(int));
    return sort;
}

/* Without data if there is no shared expert. */
static gpu_floats launch_shared_down(launcher *l, const expert_layer *layer)
{
    const weight *down = layer->shared.down;
    if (!down)
        return (gpu_floats){0};
    launch_cap(l, layer->shared_halves, (capped_halves){0});
    gpu_target result = take_floats(l, l->rows, down->outputs);
    multiply(l, &(product_input){.halves = layer->shared_hidden, .single = layer->in.single}, down, result);
    return as_floats(result);
}

static void launch_many_rows(launcher *l, const expert_layer *layer)
{
    const expert_set *set = &layer->step->routed;
    int pairs = l->rows * layer->routing.used, width = set->down->outputs;
    int most_blocks = most_expert_blocks(pairs, layer->routing.experts);
    mix_args mix = {.routing = layer->routing, .finish = layer->finish, .width = width, .out = layer->out};
    mix.shared = launch_shared_down(l, layer);
    mix.shared_logit = as_floats(layer->shared_logit);
    sort_args sort = launch_sort(l, &layer->routing);

    gemm_args up = {.w = matrix_of(l, set->gate, set->gate_bias),
                    .up = matrix_of(l, set->up, set->up_bias),
                    .glu = layer->step->glu,
                    .in = layer->in.halves.data,
                    .in_pitch = layer->in.halves.pitch,
                    .out = take_halves(l, pairs, set->gate->outputs),
                    .blocks = sort.blocks,
                    .block_count = sort.block_count,
                    .row_at = sort.row_at};
    gemm_args down = {.w = matrix_of(l, set->down, set->down_bias),
                      .in = up.out.data,
                      .in_pitch = up.out.pitch,
                      .out = take_floats(l, pairs, width),
                      .blocks = sort.blocks,
                      .block_count = sort.block_count};
    expert_gemms all = {up, up, down};
    if (layer->capped) {
        all.apart.w = up.up;
        all.up.up = all.apart.up = no_matrix;
        all.halves = take_ups(l, up.out, pairs, up.w.outputs, &all.apart.out);
    }
    expert_chunk some = {0};
    if (!layer->streamed)
        multiply_experts(l, &all, most_blocks, (expert_chunk){.end = layer->routing.experts});
    while (layer->streamed && stream_next(l->p->tiers, layer->streamed, &some))
        multiply_experts(l, &all, most_blocks, some);

    mix.place = sort.place;
    mix.results = as_floats(down.out);
    LAUNCH(l, mix, &kernel_mix, {l->rows, DIVIDE_UP(width, ROW_THREADS)}, ROW_THREADS);
}

static bool same_input(const route_step *r, const experts_step *e)
{
    return r->in.id == e->in.id && r->in.offset == e->in.offset && r->in.width == e->in.width &&
           r->norm.epsilon == e->norm.epsilon && r->norm.gain == e->norm.gain;
}

void launch_experts(launcher *l, const step *route, const step *s)
{
    const experts_step *e = &s->experts;
    expert_layer layer = {
        .step = e, .finish = {.scale = e->scale, .add = floats_of(l, e->add)}, .out = target_of(l, s->out)};
    layer.launches_before = l->launches;
    layer.capped = e->glu == GLU_CAPPED;
    bool trellis = is_trellis(e->routed.gate);
    if (!is_trellis(e->shared.gate))
        layer.shared = e->shared;
    int hidden_strips = (trellis ? 0 : e->routes.width / 2 * DIVIDE_UP(e->routed.down->inputs, STRIP)) +
                        (layer.shared.down ? DIVIDE_UP(layer.shared.down->inputs, STRIP) : 0);
    if (!trellis || layer.shared.gate || e->shared_gate || (route && same_input(&route->route, e)))
        layer.in = prepare_input(l, e->in, e->norm, layer.capped && !trellis ? NEVER_SINGLE : hidden_strips);
    if (layer.shared.gate)
        layer.shared_hidden = take_halves(l, l->rows, layer.shared.gate->outputs);
    if (e->shared_gate)
        layer.shared_logit = take_floats(l, l->rows, 1);

    if (route) {
        const route_step *r = &route->route;
        gpu_target products = take_floats(l, l->rows, r->router->outputs);
        if (!same_input(r, e)) {
            product_input in = prepare_input(l, r->in, r->norm, 0);
            multiply(l, &in, r->router, products);
        }
        launch_first_products(l, &layer, same_input(r, e) ? r->router : NULL, products);
        layer.routing = routing_of(l, r, products);
        bool chosen_later = l->p->tiers ? l->rows <= FEW_ROWS
                            : trellis   ? trellis_chooses_experts(l, e, &layer.routing)
                                        : uses_matvec(l);
        if (!chosen_later || chooses_apart(route)) {
            gpu_target routes = take_floats(l, l->rows, 2 * r->used);
            choose(l, route, layer.routing, routes);
            layer.routing.routes = as_floats(routes);
        }
        l->step++;
    } else {
        launch_first_products(l, &layer, NULL, (gpu_target){0});
        layer.routing =
            (gpu_routing){floats_of(l, e->routes), .experts = e->routed.gate->matrices, .used = e->routes.width / 2};
    }
    if (!trellis && is_trellis(e->shared.gate)) {
        layer.finish.add = launch_trellis_shared(l, e, as_floats(layer.shared_logit));
        layer.shared_logit = (gpu_target){0};
    }
    ask_args asked = l->p->tiers ? launch_ask(l, s, &layer.routing) : (ask_args){0};
    layer.streamed = is_streamed(l, s) && !l->dry ? tiers_layer_of(l->p->tiers, s) : NULL;
    if (trellis)
        launch_trellis_experts(l, &(trellis_mixture){e, layer.routing, launch_shared_down(l, &layer),
                                                     as_floats(layer.shared_logit), layer.out, layer.streamed});
    else if (uses_matvec(l))
        launch_few_rows(l, &layer);
    else
        launch_many_rows(l, &layer);
    launch_add_cpu(l, asked);
}
