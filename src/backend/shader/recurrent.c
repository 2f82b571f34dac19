/* Dispatches the steps that keep a ring. */
#include "backend/shader/caches.h"

extern const shader shader_short_conv, shader_join, shader_delta, shader_delta_finish;

enum { MOST_DELTA_SIZE = 128, DELTA_SHARED_BYTES = 22 << 10 };

static int unit_floats(const cache *c)
{
    return (int)(cache_unit_bytes(c) / sizeof(float));
}

static range ring_of(const dispatcher *d, const cache *ring)
{
    return cache_banks(d, ring).ranges[0];
}

void dispatch_short_conv(dispatcher *d, const step *s)
{
    const short_conv_step *conv = &s->short_conv;
    floats in = floats_of(d, conv->in), out = floats_of(d, s->out);
    struct conv_args args = {in.offset, in.pitch, out.offset, out.pitch, conv->ring->channels, unit_floats(conv->ring)};
    int longest = MIN(d->shape.longest_span, d->rows);
    DISPATCH(d, args, &shader_short_conv,
             .grid = {DIVIDE_UP(args.channels, 64), DIVIDE_UP(longest, CONV_ROWS), d->shape.spans}, .threads = 64,
             .constants = {conv->ring->taps},
             .reads = {rows_range(d), spans_range(d), [3] = in.range, weight_range(d, conv->taps)},
             .writes = {[2] = ring_of(d, conv->ring), [5] = out.range});
}

void dispatch_join(dispatcher *d, const step *s)
{
    const join_step *j = &s->join;
    const norm *first = &j->state_norms[0], *second = &j->state_norms[1];
    floats in = floats_of(d, j->in), state = floats_of(d, j->state), out = floats_of(d, s->out);
    struct join_args args = {.in_offset = in.offset,
                             .in_pitch = in.pitch,
                             .state_offset = state.offset,
                             .state_pitch = state.pitch,
                             .out_offset = out.offset,
                             .out_pitch = out.pitch,
                             .width = j->in.width,
                             .ring_size = unit_floats(j->ring),
                             .span_count = d->shape.spans,
                             .has_state = j->state.id != 0,
                             .gains = (j->norm.gain ? 1 : 0) | (first->gain ? 2 : 0) | (second->gain ? 4 : 0),
                             .epsilon = j->norm.epsilon,
                             .first_epsilon = first->epsilon,
                             .second_epsilon = second->epsilon};
    DISPATCH(d, args, &shader_join, .grid = {d->rows, 2}, .threads = 256,
             .reads = {rows_range(d), spans_range(d), [3] = in.range, state.range, weight_range(d, j->norm.gain),
                       weight_range(d, first->gain), weight_range(d, second->gain)},
             .writes = {[2] = ring_of(d, j->ring), [8] = out.range});
}

bool check_delta(const device_traits *traits, const step *s, error *err)
{
    const cache *c = s->delta.state;
    return (c->key_size % 4 == 0 && MAX(c->key_size, c->value_size) <= MOST_DELTA_SIZE &&
            traits->shared_bytes >= DELTA_SHARED_BYTES) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no delta rule for a state of %d by %d", c->key_size,
                c->value_size);
}

static struct delta_args delta_args_of(const dispatcher *d, const step *s, const banks *states)
{
    const delta_step *rule = &s->delta;
    floats in = floats_of(d, rule->qkv), out = floats_of(d, s->out), gate = floats_of(d, rule->gate);
    floats alpha = floats_of(d, rule->alpha), beta = floats_of(d, rule->beta);
    return (struct delta_args){.in_offset = in.offset,
                               .in_pitch = in.pitch,
                               .out_offset = out.offset,
                               .out_pitch = out.pitch,
                               .channels = rule->ring->channels,
                               .ring_size = unit_floats(rule->ring),
                               .gate_offset = gate.offset,
                               .gate_pitch = gate.pitch,
                               .alpha_offset = alpha.offset,
                               .alpha_pitch = alpha.pitch,
                               .beta_offset = beta.offset,
                               .beta_pitch = beta.pitch,
                               .heads = rule->state->heads,
                               .key_heads = rule->key_heads,
                               .span_count = d->shape.spans,
                               .has_bias = rule->alpha_bias != NULL,
                               .has_gain = rule->norm.gain != NULL,
                               .states_per_bank = states->units_per_bank,
                               .state_size = unit_floats(rule->state),
                               .epsilon = rule->norm.epsilon};
}

void dispatch_delta(dispatcher *d, const step *s)
{
    const delta_step *rule = &s->delta;
    const cache *c = rule->state;
    banks states = cache_banks(d, c);
    struct delta_args args = delta_args_of(d, s, &states);
    bool whole = MIN(d->shape.longest_span, d->rows) <= EXACT_ROWS;
    dispatch_call call = {
        &shader_delta,
        .grid = {c->heads, d->shape.spans, whole ? 1 : delta_slices(c)},
        .threads = whole ? 256 : 128,
        .constants = {rule->ring->taps, c->value_size, c->key_size, whole && c->value_size > 64 ? 4 : 2, whole},
        .reads = {rows_range(d), spans_range(d), [3] = floats_of(d, rule->qkv).range, floats_of(d, rule->gate).range,
                  weight_range(d, rule->norm.gain), [7] = floats_of(d, rule->alpha).range,
                  floats_of(d, rule->beta).range, weight_range(d, rule->taps), weight_range(d, rule->decay),
                  weight_range(d, rule->alpha_bias)},
        .writes = {[2] = ring_of(d, rule->ring), [6] = floats_of(d, s->out).range},
        .banks = &states,
        .writes_banks = true,
        .work = 4.0 * d->rows * c->heads * c->key_size * c->value_size};
    dispatch(d, &call, &args, sizeof args);
    if (!whole)
        DISPATCH(d, args, &shader_delta_finish, .grid = {d->rows, DIVIDE_UP(c->heads, 8)}, .threads = 8 * 32,
                 .constants = {rule->ring->taps, c->value_size},
                 .reads = {call.reads[0], call.reads[1], [3] = call.reads[3], call.reads[4], call.reads[5]},
                 .writes = {[2] = call.writes[2], [6] = call.writes[6]});
}
