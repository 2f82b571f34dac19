/* A run from end to end, and the steps that need only one plain kernel. */
#include "backend/gpu/tiers.h"

#include <string.h>

/* Above this, the copy engine beats a kernel that reads the host's memory. It is not used in graphs. */
enum { LARGE_MESSAGE_BYTES = 256 << 10 };

size_t embedded_lines_bytes(const weight *table, int rows)
{
    return ROUND_UP(weight_line_bytes(table) * (size_t)rows + 4, 16);
}

static size_t append(size_t *end, size_t byte_count)
{
    size_t at = *end;
    *end += ROUND_UP(byte_count, 16);
    return at;
}

message_layout layout_message(const program *p, const run_shape *shape)
{
    const plan *steps = p->plan;
    message_layout m = {0};
    append(&m.bytes, (size_t)shape->rows * sizeof(row));
    m.spans_at = append(&m.bytes, (size_t)shape->spans * sizeof(span));
    m.wanted_at = append(&m.bytes, (size_t)shape->wanted * sizeof(int32_t));
    for (int i = 0; i < steps->input_count; i++)
        m.inputs_at[i] =
            append(&m.bytes, (size_t)run_shape_input_rows(shape, steps, i) * (size_t)steps->inputs[i].width * 4);
    m.lines_at = m.bytes;
    for (int i = 0; i < p->host_embed_count[run_kind(shape)]; i++)
        m.bytes += embedded_lines_bytes(p->host_embeds[run_kind(shape)][i], shape->rows);
    for (int i = 0; i < run_shape_outputs(shape, steps); i++) {
        size_t row_bytes = shape->pick ? (size_t)shape->pick * sizeof(candidate) : (size_t)steps->outputs[i].width * 4;
        m.outputs_at[i] = append(&m.reply_bytes, (size_t)run_shape_rows(shape, steps, steps->outputs[i]) * row_bytes);
    }
    return m;
}

void launch_kernel(launcher *l, gpu_launch launch, void *args, size_t args_bytes)
{
    assert(l->dry || launch.shared_bytes <= l->p->device->properties.shared_per_block);
    uint64_t *stamp = NULL;
    if (l->shape.profiled && l->launches < l->p->most_launches)
        stamp = program_address(l->p, l->p->stamps_at + (size_t)l->launches * sizeof *stamp);
    memcpy(args, &stamp, sizeof stamp);
    if (stamp && l->log)
        l->log->steps[l->log->count++] = l->step;
    launch.early = !l->next_waits;
    l->next_waits = false;
    l->launches++;
    if (!l->dry)
        gpu_start(l->p->device->queue, &launch, args, args_bytes);
}

static void launch_copy(launcher *l, copy_args args, int rows)
{
    if (rows)
        LAUNCH(l, args, &kernel_copy, {DIVIDE_UP(args.words, ROW_THREADS), rows}, ROW_THREADS);
}

static void launch_embed(launcher *l, const step *s)
{
    const weight *table = s->embed.table;
    unpack_args args = {.w = matrix_of(l, table, NULL),
                        .lines = l->rows,
                        .tokens = rows_of(l),
                        .scale = s->embed.scale,
                        .out = target_of(l, s->out),
                        .codebooks = program_address(l->p, l->p->codebooks_at)};
    if (l->p->weights[plan_weight_index(l->p->plan, table)].on_host) {
        args.w.data = program_address(l->p, l->p->message_at + l->lines_at);
        args.tokens = NULL;
        l->lines_at += embedded_lines_bytes(table, l->rows);
    }
    LAUNCH(l, args, &kernel_unpack, {DIVIDE_UP(l->rows * (table->inputs / 32), ROW_THREADS)}, ROW_THREADS);
    if (s->embed.given.id && l->shape.marks & MARK_GIVEN)
        launch_given(l, s);
}

static int common_divisor(int a, int b)
{
    return b ? common_divisor(b, a % b) : a;
}

static void launch_combine(launcher *l, const step *s)
{
    const combine_step *c = &s->combine;
    combine_args args = {.a = floats_of(l, c->a),
                         .b = floats_of(l, c->b),
                         .a_norm = norm_of(l, c->a_norm, s->out.width),
                         .b_norm = norm_of(l, c->b_norm, s->out.width),
                         .scale = c->scale,
                         .out = target_of(l, s->out),
                         .glu = (int)c->glu};
    args.width = common_divisor(args.a_norm.width, args.b_norm.width);
    assert(args.width > 0);
    if (c->glu == GLU_CAPPED) {
        launch_activate(l, args.a, args.width, (gpu_finish){GLU_CAPPED, c->scale, .up = args.b}, args.out);
        return;
    }
    if (c->multiply) {
        LAUNCH(l, args, &kernel_combine_product, {l->rows, DIVIDE_UP(args.width, ROW_THREADS)}, ROW_THREADS);
        return;
    }
    bool by_fours = (args.width | c->a.offset | c->b.offset) % 4 == 0 && args.width <= 4 * MOST_THREADS &&
                    (c->a_norm.epsilon == 0 || args.a_norm.width == args.width) &&
                    (c->b_norm.epsilon == 0 || args.b_norm.width == args.width);
    LAUNCH(l, args, by_fours ? &kernel_combine_fours : &kernel_combine, {l->rows, s->out.width / args.width},
           by_fours ? ROUND_UP(args.width / 4, WARP) : ROW_THREADS, 2 * WARP * sizeof(float));
}

static void launch_gather(launcher *l, const step *s)
{
    if (s->gather.pooled) {
        launch_pool(l, s);
        return;
    }
    gpu_floats in = floats_of(l, s->gather.in);
    gpu_target out = target_of(l, s->out);
    launch_copy(l,
                (copy_args){NULL, (const uint32_t *)in.data, out.data, wanted_of(l), s->out.width, in.pitch, out.pitch},
                l->rows);
}

static void launch_step(launcher *l, const step *s)
{
    static void (*const launchers[STEP_KIND_COUNT])(launcher *, const step *) = {
        [STEP_EMBED] = launch_embed,
        [STEP_PROJECT] = launch_project,
        [STEP_COMBINE] = launch_combine,
        [STEP_GATHER] = launch_gather,
        [STEP_ROUTE] = launch_route,
        [STEP_ATTEND] = launch_attend,
        [STEP_DELTA] = launch_delta,
        [STEP_SHORT_CONV] = launch_short_conv,
        [STEP_JOIN] = launch_join,
        [STEP_MERGE] = launch_merge,
        [STEP_SPREAD] = launch_spread,
        [STEP_INJECT] = launch_inject,
        [STEP_COMPRESS] = launch_compress,
        [STEP_SELECT] = launch_select,
        [STEP_SPARSE_ATTEND] = launch_sparse_attend,
        [STEP_ADJUST] = launch_adjust,
    };
    if (s->kind == STEP_ADJUST && uses_slabs(l) && l->step > 0 && slabs_join_next(l->p, l->step - 1))
        return;
    if (run_route_joins_next(l->p->plan, l->step))
        launch_experts(l, s, s + 1);
    else if (s->kind == STEP_EXPERTS)
        launch_experts(l, NULL, s);
    else
        launchers[s->kind](l, s);
}

static void read_message(launcher *l)
{
    const program *p = l->p;
    l->next_waits = true;
    if (l->message.bytes <= LARGE_MESSAGE_BYTES || l->shape.rows <= MOST_GEMM_ROWS)
        launch_copy(l,
                    (copy_args){.from = (const uint32_t *)program_message(p, l->shape.phase),
                                .to = program_address(p, p->message_at),
                                .words = (int)(l->message.bytes / 4)},
                    1);
    else if (!l->dry)
        gpu_copy(p->device->queue, program_address(p, p->message_at), program_message(p, l->shape.phase),
                 l->message.bytes);
    l->next_waits = true; /* from here on, any kernel may read the batch before it awaits its inputs */
    for (int i = 0; i < p->plan->input_count; i++) {
        value in = p->plan->inputs[i];
        gpu_target to = target_of(l, in);
        const uint32_t *from = program_address(p, p->message_at + l->message.inputs_at[i]);
        launch_copy(l, (copy_args){NULL, from, to.data, NULL, in.width, in.width, to.pitch},
                    run_shape_input_rows(&l->shape, p->plan, i));
    }
}

static void launch_pick(launcher *l, value logits, int rows)
{
    int width = l->shape.pick_among ? l->shape.pick_among : logits.width, runs = DIVIDE_UP(width, PICK_RUN);
    pick_args args = {.logits = floats_of(l, logits),
                      .width = width,
                      .count = l->shape.pick,
                      .peaks = take_scratch(l, (size_t)rows * (size_t)runs * sizeof(uint64_t)),
                      .out = (candidate *)l->p->reply};
    LAUNCH(l, args, &kernel_peaks, {DIVIDE_UP(runs, ROW_THREADS / WARP), rows}, ROW_THREADS);
    LAUNCH(l, args, &kernel_pick, {rows}, ROW_THREADS, (PICK_CAPACITY + 2) * sizeof(uint64_t));
}

static void write_reply(launcher *l)
{
    const program *p = l->p;
    for (int i = 0; i < run_shape_outputs(&l->shape, p->plan); i++) {
        value out = p->plan->outputs[i];
        int rows = run_shape_rows(&l->shape, p->plan, out);
        gpu_floats from = floats_of(l, out);
        uint32_t *to = l->dry ? NULL : (uint32_t *)(p->reply + l->message.outputs_at[i]);
        if (!l->shape.pick)
            launch_copy(l, (copy_args){NULL, (const uint32_t *)from.data, to, NULL, out.width, from.pitch, out.width},
                        rows);
        else if (rows)
            launch_pick(l, out, rows);
    }
    if (l->shape.profiled) { /* its stamp ends the last kernel's time */
        copy_args nothing = {0};
        LAUNCH(l, nothing, &kernel_copy, {1}, ROW_THREADS);
    }
}

/* Or the last of all, if there is none. */
static int last_experts_step(const plan *steps, step_range range)
{
    for (int i = range.end - 1; i >= range.first; i--)
        if (steps->steps[i].kind == STEP_EXPERTS)
            return i;
    return range.end - 1;
}

/* With tiers, the host attends to a run until its end anyway. */
static step_range upkeep_of(const launcher *l)
{
    int end = run_shape_steps(&l->shape, l->p->plan).end;
    return l->shape.drafts || l->shape.profiled || l->p->tiers || l->p->plan->later_phases ? (step_range){end, end}
                                                                                           : plan_upkeep(l->p->plan);
}

bool has_upkeep(const launcher *l)
{
    step_range upkeep = upkeep_of(l);
    return upkeep.first < upkeep.end;
}

static void launch_steps(launcher *l, step_range range)
{
    int reporting_step = l->p->tiers ? last_experts_step(l->p->plan, range) : -1;
    for (l->step = range.first; l->step < range.end; l->step++) {
        const step *s = l->p->plan->steps + l->step;
        l->rows = s->wanted_only ? l->shape.wanted : l->shape.rows;
        l->scratch_used = 0;
        if (l->rows)
            launch_step(l, s);
        if (l->step == reporting_step)
            launch_report(l);
    }
    l->scratch_used = 0;
}

void launch_results(launcher *l)
{
    l->message = layout_message(l->p, &l->shape);
    l->lines_at = l->message.lines_at;
    l->step = -1;
    read_message(l);
    launch_steps(l, (step_range){run_shape_steps(&l->shape, l->p->plan).first, upkeep_of(l).first});
    write_reply(l);
}

void launch_upkeep(launcher *l)
{
    l->next_waits = true;
    launch_steps(l, upkeep_of(l));
}

void launch_run(launcher *l)
{
    launch_results(l);
    launch_upkeep(l);
}
