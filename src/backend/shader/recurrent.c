/* Dispatches the steps that keep a ring. */
#include "backend/shader/caches.h"

extern const shader shader_short_conv, shader_join, shader_delta, shader_delta_prepare, shader_delta_scan,
    shader_delta_finish;

enum {
    MOST_DELTA_SIZE = 128,
    DELTA_SHARED_BYTES = 26 << 10, /* that shaders/delta.comp and delta_scan.comp stay within */
    BY_LINE_SHARED_BYTES = 30 << 10,
    SHORT_CHUNK = 8,
    SCAN_CHUNK = 16,
    MANY_SPANS = 8,
    ROW_HEADS = 8, /* of a workgroup, before and after a scan */
};

enum { SLOT_GATES = 4, CONSTANT_COLUMNS = 3, CONSTANT_CHUNK = 4, CONSTANT_EACH = 3, CONSTANT_BY_LINE = 5 };

void dispatch_with_ring(dispatcher *d, const dispatch_call *call, const void *args, size_t args_bytes, int *duties)
{
    bool is_short = MIN(d->shape.longest_span, d->rows) <= MAX_TENTATIVE;
    *duties = is_short ? READS_RING | FILLS_RING : READS_RING;
    dispatch(d, call, args, args_bytes);
    *duties = FILLS_RING;
    if (!is_short)
        dispatch(d, call, args, args_bytes);
}

void dispatch_short_conv(dispatcher *d, const step *s)
{
    const short_conv_step *conv = &s->short_conv;
    floats in = floats_of(d, conv->in), out = floats_of(d, s->out);
    struct conv_args args = {
        in.offset, in.pitch, out.offset, out.pitch, conv->ring->channels, unit_floats(d, conv->ring)};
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
                             .ring_size = unit_floats(d, j->ring),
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
    return ((c->key_size | c->value_size) % 4 == 0 && MAX(c->key_size, c->value_size) <= MOST_DELTA_SIZE &&
            traits->shared_bytes >= (decays_by_line(&s->delta) ? BY_LINE_SHARED_BYTES : DELTA_SHARED_BYTES)) ||
           FAIL(err, HEARTH_UNSUPPORTED, "the GPU has no delta rule for a state of %d by %d", c->key_size,
                c->value_size);
}

static struct delta_args delta_args_of(const dispatcher *d, const step *s, const banks *states)
{
    const delta_step *rule = &s->delta;
    floats in = floats_of(d, rule->qkv), out = floats_of(d, s->out), gate = floats_of(d, rule->gate);
    floats alpha = floats_of(d, rule->alpha), beta = floats_of(d, rule->beta);
    int head_floats = DELTA_FACTORS + (decays_by_line(rule) ? rule->state->key_size : 0);
    return (struct delta_args){.in_offset = in.offset,
                               .in_pitch = in.pitch,
                               .out_offset = out.offset,
                               .out_pitch = out.pitch,
                               .channels = rule->ring->channels,
                               .ring_size = unit_floats(d, rule->ring),
                               .gate_offset = gate.offset,
                               .gate_pitch = gate.pitch,
                               .alpha_offset = alpha.offset,
                               .alpha_pitch = alpha.pitch,
                               .beta_offset = beta.offset,
                               .beta_pitch = beta.pitch,
                               .heads = rule->state->heads,
                               .key_heads = rule->key_heads,
                               .rows = d->rows,
                               .has_bias = rule->alpha_bias != NULL,
                               .has_gain = rule->norm.gain != NULL,
                               .states_per_bank = states->units_per_bank,
                               .state_size = unit_floats(d, rule->state),
                               .prepared_pitch = rule->ring->channels + rule->state->heads * head_floats,
                               .epsilon = rule->norm.epsilon,
                               .decay_floor = rule->decay_floor};
}

/* One value for each thread was 4 to 7 % faster than two on an H100, from 1 to 16 rows and for 64 sequences.
 * But in subgroups of 64 so many threads get too few registers: navi10 spills.
 * With many sequences four values let two workgroups share a core: 10 % faster for 8, and 13 % for 32. */
static void run_short_spans(dispatcher *d, const cache *c, dispatch_call call, const struct delta_args *args)
{
    int chunk = d->shape.spans == d->rows ? 1 : SHORT_CHUNK;
    choice question = {"delta-two-columns", {c->key_size, c->value_size, c->heads, chunk}, 2};
    bool is_crowded = chunk == 1 && d->shape.spans >= MANY_SPANS;
    int columns = is_crowded ? 4 : d->device->subgroup == 64 ? 2 : 1 + choose(d, &question);
    int lanes = 8 * DELTA_SLICE * delta_slices(c);
    while (lanes / columns > d->device->most_threads)
        columns *= 2;
    call.shader = &shader_delta;
    call.threads = MAX(lanes / columns, chunk * DELTA_LANES);
    call.constants[CONSTANT_COLUMNS] = columns;
    call.constants[CONSTANT_CHUNK] = chunk;
    dispatch(d, &call, args, sizeof *args);
}

/* `all` has the ranges of a short span. The prepared rows take the slot of the gates. */
static void run_long_spans(dispatcher *d, const cache *c, const dispatch_call *all, struct delta_args args,
                           range prepared)
{
    int runs = DIVIDE_UP(c->heads, ROW_HEADS), threads = ROW_HEADS * DELTA_LANES;
    dispatch_call prepare = *all, scan = *all, finish;
    prepare.shader = &shader_delta_prepare;
    prepare.grid[0] = d->rows, prepare.grid[1] = runs;
    prepare.threads = threads;
    prepare.banks = NULL;
    prepare.work = 0;
    finish = prepare;
    prepare.reads[SLOT_GATES] = (range){0};
    prepare.writes[SLOT_GATES] = prepared;
    dispatch(d, &prepare, &args, sizeof args);

    scan.shader = &shader_delta_scan;
    scan.grid[2] = delta_slices(c);
    scan.threads = 8 * DELTA_SLICE;
    scan.constants[CONSTANT_COLUMNS] = 1;
    scan.constants[CONSTANT_CHUNK] = SCAN_CHUNK;
    scan.reads[SLOT_GATES] = prepared;
    dispatch(d, &scan, &args, sizeof args);

    finish.shader = &shader_delta_finish;
    finish.constants[CONSTANT_EACH] = DIVIDE_UP(args.channels, runs * threads);
    dispatch(d, &finish, &args, sizeof args);
}

void dispatch_delta(dispatcher *d, const step *s)
{
    const delta_step *rule = &s->delta;
    const cache *c = rule->state;
    banks states = cache_banks(d, c);
    struct delta_args args = delta_args_of(d, s, &states);
    dispatch_call call = {
        .grid = {c->heads, d->shape.spans},
        .constants = {rule->ring->taps, c->value_size, c->key_size, [CONSTANT_BY_LINE] = decays_by_line(rule),
                      rule->decay_floor != 0, rule->sigmoid_gate},
        .reads = {rows_range(d), spans_range(d), [3] = floats_of(d, rule->qkv).range, floats_of(d, rule->gate).range,
                  weight_range(d, rule->norm.gain), [7] = floats_of(d, rule->alpha).range,
                  floats_of(d, rule->beta).range, weight_range(d, rule->taps), weight_range(d, rule->decay),
                  weight_range(d, rule->alpha_bias)},
        .writes = {[2] = ring_of(d, rule->ring), [6] = floats_of(d, s->out).range},
        .banks = &states,
        .writes_banks = true,
        .work = 4.0 * d->rows * c->heads * c->key_size * c->value_size};
    range prepared = d->rows > EXACT_ROWS ? take_floats(d, d->rows, args.prepared_pitch).range : (range){0};
    if (MIN(d->shape.longest_span, d->rows) <= EXACT_ROWS)
        run_short_spans(d, c, call, &args);
    else
        run_long_spans(d, c, &call, args, prepared);
}
