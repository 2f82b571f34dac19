/* Launches the steps that keep a ring. */
#include "backend/gpu/kernels/kda_args.h"
#include "backend/gpu/launch.h"

/* Beyond this, idle processors are worth a second kernel to the delta rule, on an H100. */
enum { MOST_UNSLICED_ROWS = 3 };

static conv_args conv_of(const launcher *l, value in, const weight *taps, const cache *ring, value out)
{
    return (conv_args){.rows = rows_of(l),
                       .spans = spans_of(l),
                       .in = floats_of(l, in),
                       .taps = vector_of(l, taps),
                       .tap_count = ring->taps,
                       .channels = ring->channels,
                       .ring = program_address(l->p, cache_of(l, ring)->at),
                       .out = target_of(l, out)};
}

void launch_short_conv(launcher *l, const step *s)
{
    conv_args args = conv_of(l, s->short_conv.in, s->short_conv.taps, s->short_conv.ring, s->out);
    LAUNCH(l, args, &kernel_short_conv, {DIVIDE_UP(args.channels, ROW_THREADS), l->shape.spans}, ROW_THREADS);
}

void launch_join(launcher *l, const step *s)
{
    const join_step *j = &s->join;
    int width = j->in.width;
    join_args args = {.rows = rows_of(l),
                      .spans = spans_of(l),
                      .in = floats_of(l, j->in),
                      .state = floats_of(l, j->state),
                      .norm = norm_of(l, j->norm, width),
                      .state_norms = {norm_of(l, j->state_norms[0], width), norm_of(l, j->state_norms[1], width)},
                      .ring = program_address(l->p, cache_of(l, j->ring)->at),
                      .out = target_of(l, s->out)};
    LAUNCH(l, args, &kernel_join, {l->rows, 2}, ROW_THREADS, 2 * WARP * sizeof(float));
}

gpu_ring ring_of(const launcher *l, const cache *ring, gpu_floats in, gpu_floats more)
{
    return (gpu_ring){.rows = rows_of(l),
                      .spans = spans_of(l),
                      .in = in,
                      .more = more,
                      .lines = program_address(l->p, cache_of(l, ring)->at),
                      .slots = ring_slots(ring),
                      .channels = ring->channels,
                      .kept_apart = l->shape.longest_span > ring_slots(ring) - (ring->taps - 1)};
}

void launch_remember(launcher *l, gpu_ring ring)
{
    remember_args args = {.ring = ring};
    if (ring.kept_apart)
        LAUNCH(l, args, &kernel_remember, {l->rows}, ROW_THREADS);
}

/* The plain rule's kernels take only the start of the arguments. */
static void launch_rule(launcher *l, kda_args *args, bool is_kda)
{
    const delta_args *rule = &args->rule;
    int slices = DIVIDE_UP(rule->value_size, DELTA_SLICE),
        shared_bytes = is_kda ? sizeof(kda_chunk) : sizeof(delta_chunk);
    size_t args_bytes = is_kda ? sizeof *args : sizeof *rule;
    bool has_room = rule->heads * rule->span_count * slices <= 2 * l->p->device->properties.processors;
    gpu_launch whole = {
        is_kda ? &kernel_kda : &kernel_delta, {rule->heads, rule->span_count}, DELTA_THREADS, shared_bytes};
    gpu_launch scan = {is_kda ? &kernel_kda_scan : &kernel_delta_scan,
                       {rule->heads, rule->span_count, slices},
                       DELTA_THREADS,
                       shared_bytes};
    gpu_launch finish = {is_kda ? &kernel_kda_finish : &kernel_delta_finish,
                         {l->rows, DIVIDE_UP(rule->heads, ROW_THREADS / WARP)},
                         ROW_THREADS};
    l->crowded = false;
    if (l->shape.longest_span <= (has_room ? MOST_UNSLICED_ROWS : DELTA_CHUNK)) {
        launch_kernel(l, whole, args, args_bytes);
        return;
    }
    launch_kernel(l, scan, args, args_bytes);
    launch_kernel(l, finish, args, args_bytes);
}

void launch_delta(launcher *l, const step *s)
{
    const delta_step *d = &s->delta;
    const cache *state = d->state;
    delta_args args = {.conv = conv_of(l, d->qkv, d->taps, d->ring, s->out),
                       .gate = floats_of(l, d->gate),
                       .alpha = floats_of(l, d->alpha),
                       .beta = floats_of(l, d->beta),
                       .decay = vector_of(l, d->decay),
                       .alpha_bias = vector_of(l, d->alpha_bias),
                       .norm = norm_of(l, d->norm, state->value_size),
                       .key_heads = d->key_heads,

                       .heads = state->heads,
                       .key_size = state->key_size,
                       .value_size = state->value_size,
                       .row_count = l->rows,
                       .span_count = l->shape.spans,
                       .state = program_address(l->p, cache_of(l, state)->at),
                       .log = program_address(l->p, cache_of(l, state)->second_at)};
    args.raw = take_scratch(l, (size_t)l->rows * (size_t)s->out.width * sizeof(float));
    kda_args all = {.rule = args,
                    .log = (kda_decays *)(args.log + delta_records(l->p, state)),
                    .decay_floor = d->decay_floor,
                    .by_line = d->alpha.width != state->heads,
                    .sigmoid_gate = d->sigmoid_gate};
    launch_rule(l, &all, step_abilities(s) == ABILITY_KDA);
}
