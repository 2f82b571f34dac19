/* A run from end to end, and the steps that need only one plain shader. */
#include "backend/shader/tiers.h"

#include "backend/shader/shaders/rows_args.h"

#include <float.h>

static step_dispatch dispatch_embed, dispatch_combine, dispatch_adjust, dispatch_gather;

static const struct {
    step_dispatch *dispatch;
    step_check *check; /* NULL if it takes every shape */
} kinds[STEP_KIND_COUNT] = {
    [STEP_EMBED] = {dispatch_embed},
    [STEP_PROJECT] = {dispatch_project, check_project},
    [STEP_ROUTE] = {dispatch_route, check_route},
    [STEP_EXPERTS] = {dispatch_experts, check_experts},

    [STEP_COMBINE] = {dispatch_combine},
    [STEP_ADJUST] = {dispatch_adjust},
    [STEP_GATHER] = {dispatch_gather},
    [STEP_ATTEND] = {dispatch_attend, check_attend},
    [STEP_DELTA] = {dispatch_delta, check_delta},
    [STEP_SHORT_CONV] = {dispatch_short_conv},
    [STEP_JOIN] = {dispatch_join},

    [STEP_MERGE] = {dispatch_merge, check_merge},
    [STEP_SPREAD] = {dispatch_spread, check_spread},
    [STEP_INJECT] = {dispatch_inject},
    [STEP_COMPRESS] = {dispatch_compress, check_compress},
    [STEP_SELECT] = {dispatch_select, check_select},
    [STEP_SPARSE_ATTEND] = {dispatch_sparse_attend, check_sparse_attend},
};

extern const shader shader_copy, shader_combine, shader_adjust, shader_pool, shader_given, shader_pick;

enum { ROW_THREADS = 256, PICK_PART = 4096 };

bool steps_check(const device_traits *traits, const step *s, error *err)
{
    if (!kinds[s->kind].dispatch)
        return FAIL(err, HEARTH_UNSUPPORTED, "this device has no shader for the step \"%s\"", step_name(s->kind));
    return !kinds[s->kind].check || kinds[s->kind].check(traits, s, err);
}

void dispatch_copy(dispatcher *d, floats to, floats from, range chosen, int rows, int width)
{
    struct copy_args args = {width, from.offset, from.pitch, to.pitch};
    if (rows)
        DISPATCH(d, args, &shader_copy, .grid = {DIVIDE_UP(width, ROW_THREADS), rows}, .threads = ROW_THREADS,
                 .constants = {chosen.bytes != 0}, .reads = {from.range, chosen}, .writes[2] = to.range);
}

static floats in_host_buffer(buffer *b, size_t at, int rows, int width)
{
    return (floats){{b, at, (size_t)rows * (size_t)width * sizeof(float)}, 0, width};
}

static floats in_message(const dispatcher *d, size_t at, int rows, int width)
{
    return in_host_buffer(d->program->message, program_message_at(d->program, d->shape.phase) + at, rows, width);
}

static void dispatch_given(dispatcher *d, const step *s, floats lines)
{
    floats given = floats_of(d, s->embed.given), out = floats_of(d, s->out);
    struct copy_args args = {s->out.width, given.offset, given.pitch, out.pitch};
    DISPATCH(d, args, &shader_given, .grid = {DIVIDE_UP(args.width, ROW_THREADS), d->rows}, .threads = ROW_THREADS,
             .reads = {given.range, lines.range, rows_range(d)}, .writes[3] = out.range);
}

/* The host has decoded the lines, so a table takes no memory on the device. */
static void dispatch_embed(dispatcher *d, const step *s)
{
    floats lines = in_message(d, d->recording->embedded_at, d->rows, s->out.width);
    if (s->embed.given.id && d->shape.marks & MARK_GIVEN)
        dispatch_given(d, s, lines);
    else
        dispatch_copy(d, floats_of(d, s->out), lines, (range){0}, d->rows, s->out.width);
    d->recording->embedded_at += embedded_bytes(s, d->rows);
}

static void dispatch_gather(dispatcher *d, const step *s)
{
    range wanted = range_part(program_range(d->program, d->program->head), d->recording->message.wanted_at,
                              (size_t)d->rows * sizeof(int32_t));
    const gather_step *g = &s->gather;
    floats in = floats_of(d, g->in), out = floats_of(d, s->out);
    struct pool_args args = {g->in.width, in.offset, in.pitch, out.pitch, g->pooled};
    if (g->pooled)
        DISPATCH(d, args, &shader_pool, .grid = {DIVIDE_UP(args.width, ROW_THREADS), d->rows}, .threads = ROW_THREADS,
                 .constants = {g->mean}, .reads = {in.range, wanted}, .writes[2] = out.range);
    else
        dispatch_copy(d, out, in, wanted, d->rows, s->out.width);
}

static void dispatch_adjust(dispatcher *d, const step *s)
{
    const adjust_step *a = &s->adjust;
    floats in = floats_of(d, a->in), add = floats_of(d, a->add), out = floats_of(d, s->out);
    int width = s->out.width, piece = a->epsilon != 0 ? width : 4 * ROW_THREADS;
    struct adjust_args args = {in.offset,
                               in.pitch,
                               add.offset,
                               add.pitch,
                               out.pitch,
                               width,
                               piece,
                               a->epsilon,
                               MAX(a->least, -FLT_MAX),
                               MIN(a->most, FLT_MAX)};
    DISPATCH(d, args, &shader_adjust, .grid = {DIVIDE_UP(width, piece), d->rows}, .threads = ROW_THREADS,
             .constants = {(a->epsilon != 0) + a->centred, a->gain != NULL, a->bias != NULL, (int)a->curve, a->clamps,
                           a->add.id != 0},
             .reads = {in.range, add.range, weight_range(d, a->gain), weight_range(d, a->bias)},
             .writes[4] = out.range);
}

static int common_divisor(int a, int b)
{
    return b ? common_divisor(b, a % b) : a;
}

static void dispatch_combine(dispatcher *d, const step *s)
{
    const combine_step *c = &s->combine;
    floats a = floats_of(d, c->a), b = floats_of(d, c->b), out = floats_of(d, s->out);
    const weight *a_gain = c->a_norm.epsilon != 0 ? c->a_norm.gain : NULL;
    const weight *b_gain = c->b_norm.epsilon != 0 ? c->b_norm.gain : NULL;
    int a_run = a_gain ? a_gain->inputs : s->out.width, b_run = b_gain ? b_gain->inputs : s->out.width;
    bool has_norm = c->a_norm.epsilon != 0 || c->b_norm.epsilon != 0;
    int piece = has_norm ? common_divisor(a_run, b_run) : ROW_THREADS;
    if (d->rows <= EXACT_ROWS && piece % ROW_THREADS == 0) /* each workgroup works out the norms again */
        piece = ROW_THREADS;
    struct combine_args args = {a.offset, a.pitch, b.offset, b.pitch,           out.pitch,         s->out.width,
                                piece,    a_run,   b_run,    c->a_norm.epsilon, c->b_norm.epsilon, c->scale};
    assert(args.piece > 0);
    DISPATCH(d, args, &shader_combine, .grid = {DIVIDE_UP(args.width, args.piece), d->rows}, .threads = ROW_THREADS,
             .constants = {c->b.id != 0, (c->a_norm.epsilon != 0) + (a_gain != NULL),
                           (c->b_norm.epsilon != 0) + (b_gain != NULL), c->multiply, (int)c->glu},
             .reads = {a.range, b.range, weight_range(d, a_gain), weight_range(d, b_gain)}, .writes[4] = out.range);
}

static void dispatch_pick(dispatcher *d, value output, int rows)
{
    floats logits = floats_of(d, output);
    int width = d->shape.pick_among ? d->shape.pick_among : output.width, count = d->shape.pick;
    int parts = DIVIDE_UP(width, PICK_PART);
    size_t byte_count = (size_t)rows * (size_t)count * sizeof(candidate);
    range reply = {d->program->reply, 0, byte_count};
    range best = parts > 1 ? take_scratch(d, byte_count * (size_t)parts) : reply;
    struct pick_args args = {logits.pitch, width, PICK_PART, count};
    DISPATCH(d, args, &shader_pick, .grid = {parts, rows}, .threads = ROW_THREADS, .reads = {logits.range},
             .writes[1] = best);
    args = (struct pick_args){parts * count, parts * count, parts * count, count};
    if (parts > 1)
        DISPATCH(d, args, &shader_pick, .grid = {1, rows}, .threads = ROW_THREADS, .constants = {true}, .reads = {best},
                 .writes[1] = reply);
}

static void read_message(dispatcher *d)
{
    const program *p = d->program;
    const message_layout *m = &d->recording->message;
    int words = (int)(m->head_bytes / sizeof(float));
    dispatch_copy(d, (floats){program_range(p, p->head)}, in_message(d, 0, 1, words), (range){0}, 1, words);
    for (int i = 0; i < d->plan->input_count; i++) {
        value in = d->plan->inputs[i];
        int rows = run_shape_input_rows(&d->shape, d->plan, i);
        dispatch_copy(d, floats_of(d, in), in_message(d, m->inputs_at[i], rows, in.width), (range){0}, rows, in.width);
    }
}

static void write_reply(dispatcher *d)
{
    for (int i = 0; i < run_shape_outputs(&d->shape, d->plan); i++) {
        value out = d->plan->outputs[i];
        int rows = run_shape_rows(&d->shape, d->plan, out);
        if (!d->shape.pick)
            dispatch_copy(d, in_host_buffer(d->program->reply, d->recording->message.outputs_at[i], rows, out.width),
                          floats_of(d, out), (range){0}, rows, out.width);
        else if (rows)
            dispatch_pick(d, out, rows);
    }
}

static void dispatch_step(dispatcher *d, const step *s)
{
    if (s->kind == STEP_EXPERTS && d->program->tiers)
        tiers_record_experts(d, s);
    else
        kinds[s->kind].dispatch(d, s);
}

void steps_record(const program *p, const run_shape *shape, recording *r)
{
    step_range steps = run_shape_steps(shape, p->plan);
    dispatcher d = {p->plan, &p->limits, &p->owner->traits, *shape, steps.first, .program = p, .recording = r};
    r->message = layout_message(p, shape);
    r->embedded_at = r->message.embedded_at;
    segment_begin(&d, steps.first);
    read_message(&d);
    if (p->tiers)
        tiers_record_start(&d);
    for (bool was_joined = false; d.step < steps.end; d.step++) {
        const step *s = p->plan->steps + d.step;
        bool joins = !p->tiers && run_route_joins_next(p->plan, d.step);
        d.rows = s->wanted_only ? shape->wanted : shape->rows;
        r->scratch_used = 0;
        if (d.step > steps.first)
            segment_stamp(&d, d.step);
        if (d.rows && was_joined)
            dispatch_routed_experts(&d, s - 1);
        else if (d.rows && !joins)
            dispatch_step(&d, s);
        was_joined = joins;
    }
    d.step--;
    r->scratch_used = 0;
    write_reply(&d);
    segment_end(&d, steps.end);
}
