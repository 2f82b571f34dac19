/* Checks a plan against what the device can do, and gives everything its place in the program's buffers: weights,
 * then caches, then what a run needs. */
#include "backend/shader/tiers.h"

#include "quant/codebooks.h"

/* Windows moves whole buffers out of a full device, so smaller ones hurt less. */
enum { USUAL_BUFFER_BYTES = 256 << 20, TEST_BANKS = 3 };

static size_t append(size_t *end, size_t byte_count)
{
    size_t at = *end;
    *end += ROUND_UP(byte_count, RANGE_ALIGNMENT);
    return at;
}

bool program_place(program *p, size_t byte_count, const char *what, place *where, error *err)
{
    if (byte_count > p->owner->traits.most_buffer_bytes)
        return FAIL(err, HEARTH_UNSUPPORTED, "%s needs %zu MiB, and the device's largest buffer has %zu", what,
                    byte_count >> 20, p->owner->traits.most_buffer_bytes >> 20);
    if (!byte_count)
        return true;
    int last = p->buffer_count - 1;
    if (last < 0 || p->buffer_bytes[last] + byte_count > USUAL_BUFFER_BYTES)
        last = p->buffer_count++;
    if (last == MOST_BUFFERS)
        return FAIL(err, HEARTH_UNSUPPORTED, "the model needs more than %d buffers on the device", MOST_BUFFERS);
    *where = (place){last, append(p->buffer_bytes + last, byte_count), ROUND_UP(byte_count, 16)};
    p->placed_bytes += ROUND_UP(byte_count, RANGE_ALIGNMENT);
    return true;
}

bool program_place_banks(program *p, const bank_request *want, placed_banks *all, error *err)
{
    size_t most_bytes = p->owner->traits.most_range_bytes, grain = (size_t)want->grain, units = want->units;
    size_t fitting = (most_bytes - want->slack_bytes) / want->unit_bytes, per_bank = units;
    if (grain && (units > fitting || (p->owner->cuts_small && units > grain)))
        per_bank =
            MIN(fitting / grain * grain, p->owner->cuts_small ? ROUND_UP(DIVIDE_UP(units, TEST_BANKS), grain) : units);
    if (!units)
        return true;
    if (!per_bank || per_bank > fitting || DIVIDE_UP(units, per_bank) > MOST_BANKS)
        return FAIL(err, HEARTH_UNSUPPORTED, "%s has %zu MiB, and this device's shaders reach %zu", want->what,
                    units * want->unit_bytes >> 20, most_bytes * (grain ? MOST_BANKS : 1) >> 20);
    all->units_per_bank = (int)per_bank;
    for (size_t first = 0; first < units; first += per_bank)
        if (!program_place(p, MIN(per_bank, units - first) * want->unit_bytes + want->slack_bytes, want->what,
                           all->places + all->count++, err))
            return false;
    return true;
}

/* How the steps use a weight. The highest counts. */
typedef enum weight_use { USE_ELSEWHERE, USE_IN_BANKS, USE_WHOLE } weight_use;

static weight_use use_in_step(const step *s, const weight *w)
{
    if (s->kind == STEP_EMBED)
        return USE_ELSEWHERE;
    for (int part = 0; part < EXPERT_PARTS && s->kind == STEP_EXPERTS; part++)
        if (w == expert_part(&s->experts.routed, part))
            return USE_ELSEWHERE;
    for (int i = 0; i < MAX_MATRICES && s->kind == STEP_PROJECT; i++)
        if (w == s->project.w[i] && w->matrices == 1)
            return USE_IN_BANKS;
    return USE_WHOLE;
}

static size_t side_scales_bytes(const weight *w, int count)
{
    return quant_is_trellis(w->type) ? (size_t)w->matrices * (size_t)weight_padded(w, count) * sizeof(uint16_t) : 0;
}

static bool place_weights(program *p, error *err)
{
    const plan *steps = p->plan;
    weight_use *uses = arena_alloc(&p->memory, (size_t)steps->weight_count, sizeof *uses);
    if (!uses)
        return FAIL_NO_MEMORY(err);
    for (const step *s = steps->steps; s < steps->steps + steps->step_count; s++) {
        step_parts parts = step_list_parts(s);
        for (int i = 0; i < parts.weight_count; i++) {
            weight_use *use = uses + plan_weight_index(steps, parts.weights[i]);
            *use = MAX(*use, use_in_step(s, parts.weights[i]));
        }
    }
    for (int i = 0; i < steps->weight_count; i++) {
        const weight *w = steps->weights[i];
        bank_request lines = {w->name, (size_t)weight_padded(w, w->outputs) * (size_t)w->matrices, weight_line_bytes(w),
                              WEIGHT_SLACK, uses[i] == USE_IN_BANKS ? BANK_LINES : 0};
        if ((uses[i] != USE_ELSEWHERE && !program_place_banks(p, &lines, &p->weights[i].lines, err)) ||
            !program_place(p, w->scales ? (size_t)w->matrices * sizeof(float) : 0, w->name, &p->weights[i].scales,
                           err) ||
            !program_place(p, side_scales_bytes(w, w->inputs), w->name, &p->weights[i].in_scales, err) ||
            !program_place(p, side_scales_bytes(w, w->outputs), w->name, &p->weights[i].out_scales, err))
            return false;
    }
    size_t book_bytes = sizeof codebook_iq1 + sizeof codebook_iq2_xxs + sizeof codebook_iq2_xs + sizeof codebook_iq2_s +
                        sizeof codebook_iq3_xxs + sizeof codebook_iq3_s;
    return program_place(p, book_bytes, "the codebooks", &p->codebooks, err);
}

static bool place_experts(program *p, error *err)
{
    for (const step *s = p->plan->steps; s < p->plan->steps + p->plan->step_count; s++) {
        if (s->kind != STEP_EXPERTS)
            continue;
        const expert_set *set = &s->experts.routed;
        expert_layer *layer = p->layers + p->layer_count++;
        *layer = (expert_layer){s, set->gate->matrices, expert_slot_at(set, EXPERT_PARTS)};
        bank_request slots = {set->gate->name, (size_t)layer->experts, layer->slot_bytes, .grain = 1};
        if (!p->limits.expert_tiers &&
            (!program_place(p, (size_t)layer->experts * sizeof(expert_entry), slots.what, &layer->table, err) ||
             !program_place_banks(p, &slots, &layer->slots, err)))
            return false;
    }
    return !p->limits.expert_tiers || !p->layer_count || tiers_lay_out(p, err);
}

static int bank_count(const program *p, const cache *c)
{
    return p->caches[plan_cache_index(p->plan, c)].count;
}

static bool place_caches(program *p, error *err)
{
    for (int i = 0; i < p->plan->cache_count; i++) {
        const cache *c = p->plan->caches[i];
        bank_request units = {"one layer's cache",
                              (size_t)(c->kind == CACHE_PAGED ? p->limits.pages[c->pool] : p->limits.sequences),
                              cache_unit_bytes(p->plan, c), .grain = c->kind != CACHE_RING};
        if (!program_place_banks(p, &units, p->caches + i, err))
            return false;
    }
    for (const step *s = p->plan->steps; s < p->plan->steps + p->plan->step_count; s++) {
        const sparse_attend_step *a = &s->sparse_attend;
        if (s->kind == STEP_SPARSE_ATTEND && a->summary &&
            bank_count(p, a->attend.cache) + bank_count(p, a->summary) > MOST_BANKS)
            return FAIL(err, HEARTH_UNSUPPORTED,
                        "one layer's two caches exceed the %zu MiB that this device's shaders reach",
                        p->owner->traits.most_range_bytes * MOST_BANKS >> 20);
    }
    return true;
}

static bool place_values(program *p, error *err)
{
    size_t count = (size_t)p->plan->value_count, total = 0;
    size_t *sizes = arena_alloc(&p->memory, 2 * count, sizeof *sizes), *offsets = sizes + count;
    if (!sizes)
        return FAIL_NO_MEMORY(err);
    for (size_t id = 1; id < count; id++) {
        const value_info *v = p->plan->values + id;
        int rows = v->wanted_only ? p->limits.wanted : p->limits.rows;
        sizes[id] = (size_t)rows * (size_t)float_pitch(v->width) * sizeof(float);
    }
    if (!plan_place_values(p->plan, sizes, offsets, &total))
        return FAIL_NO_MEMORY(err);
    place all = {0};
    if (!program_place(p, total, "a batch of this size", &all, err))
        return false;
    for (size_t id = 1; id < count; id++)
        p->values[id] = (place){all.buffer, all.at + offsets[id], sizes[id]};
    return true;
}

size_t embedded_bytes(const step *s, int rows)
{
    return s->kind == STEP_EMBED ? ROUND_UP((size_t)rows * (size_t)s->out.width * sizeof(float), RANGE_ALIGNMENT) : 0;
}

message_layout layout_message(const program *p, const run_shape *shape)
{
    const plan *steps = p->plan;
    message_layout m = {0};
    append(&m.bytes, (size_t)shape->rows * sizeof(row));
    m.spans_at = append(&m.bytes, (size_t)shape->spans * sizeof(span));
    m.wanted_at = append(&m.bytes, (size_t)shape->wanted * sizeof(int32_t));
    m.head_bytes = m.bytes;
    for (int i = 0; i < steps->input_count; i++) {
        value in = steps->inputs[i];
        m.inputs_at[i] =
            append(&m.bytes, (size_t)run_shape_input_rows(shape, steps, i) * (size_t)in.width * sizeof(float));
    }
    m.embedded_at = m.bytes;
    step_range run = run_shape_steps(shape, steps);
    for (int i = run.first; i < run.end; i++)
        m.bytes += embedded_bytes(steps->steps + i, shape->rows);
    for (int i = 0; i < run_shape_outputs(shape, steps); i++) {
        value out = steps->outputs[i];
        size_t row_bytes = shape->pick ? (size_t)shape->pick * sizeof(candidate) : (size_t)out.width * sizeof(float);
        m.outputs_at[i] = append(&m.reply_bytes, (size_t)run_shape_rows(shape, steps, out) * row_bytes);
    }
    return m;
}

/* The most that any run so far has needed. */
typedef struct run_needs {
    size_t scratch_bytes, widest_range;
    int longest_side;
} run_needs;

static void measure_run(program *p, const run_shape *shape, run_needs *most)
{
    for (int answer = 0, answers = 1; answer < answers; answer++) {
        recording r = {.dry_choice = answer};
        steps_record(p, shape, &r);
        answers = MAX(answers, r.most_answers);
        most->scratch_bytes = MAX(most->scratch_bytes, r.scratch_most);
        most->widest_range = MAX(most->widest_range, r.widest_range);
        most->longest_side = MAX(most->longest_side, r.longest_side);
        p->message_bytes = MAX(p->message_bytes, r.message.bytes);
        p->reply_bytes = MAX(p->reply_bytes, r.message.reply_bytes);
    }
}

static int deepest_of(const program *p)
{
    return (int)MIN(MAX((int64_t)p->limits.table_length * PAGE_CELLS, p->limits.rows), 1 << 30);
}

static bool has_images(const plan *steps)
{
    for (int i = 0; i < steps->step_count; i++)
        if (step_abilities(steps->steps + i) & ABILITY_IMAGES)
            return true;
    return false;
}

static void measure_runs(program *p, int phase, bool drafts, run_needs *most)
{
    int corners = has_images(p->plan) ? 8 : 4;
    for (int rows = 1;; rows = MIN(2 * rows, p->limits.rows)) {
        for (int corner = 0; corner < corners; corner++) {
            run_shape shape = {.rows = rows,
                               .wanted = MIN(rows, p->limits.wanted),
                               .spans = corner & 1 ? MIN(rows, p->limits.sequences) : 1,
                               .pick = corner & 2 && p->plan->output_count == 1 ? MAX_PICK : 0,
                               .depth = corner & 2 ? deepest_of(p) : 1,
                               .drafts = drafts,
                               .phase = phase,
                               .marks = corner & 4 ? ALL_MARKS : 0};
            run_shape_widen(&shape);
            measure_run(p, &shape, most);
        }
        if (rows == p->limits.rows)
            return;
    }
}

/* With a full context, and the tuner's answers so far. */
static int count_token_dispatches(const program *p)
{
    run_shape shape = {.rows = 1,
                       .wanted = MIN(1, p->limits.wanted),
                       .spans = 1,
                       .depth = deepest_of(p),
                       .pick = p->plan->output_count == 1 ? MAX_PICK : 0};
    run_shape_widen(&shape);
    recording r = {.dry_choice = -1};
    steps_record(p, &shape, &r);
    return r.dispatches;
}

static bool place_run(program *p, error *err)
{
    run_shape largest = {p->limits.rows, p->limits.wanted, p->limits.sequences};
    size_t table_bytes = (size_t)p->limits.sequences * (size_t)p->limits.table_length * sizeof(int32_t);
    if (!place_values(p, err) || !program_place(p, layout_message(p, &largest).head_bytes, "a batch", &p->head, err))
        return false;
    for (int pool = 0; pool < p->plan->pool_count; pool++)
        if (!program_place(p, table_bytes, "a page table", p->tables + pool, err))
            return false;
    run_needs most = {0};
    for (int phase = 0; phase <= p->plan->later_phases; phase++)
        measure_runs(p, phase, false, &most);
    if (p->plan->draft_steps)
        measure_runs(p, 0, true, &most);
    if (most.widest_range > p->owner->traits.most_range_bytes || most.longest_side > MOST_GRID_SIDE)
        return FAIL(err, HEARTH_UNSUPPORTED, "batches of %d rows are too large for this device: try a lower -ub",
                    p->limits.rows);
    p->need.token_dispatches = count_token_dispatches(p);
    p->need.host_bytes +=
        program_message_at(p, p->plan->later_phases + 1) + p->reply_bytes + (size_t)p->plan->pool_count * table_bytes;
    return program_place(p, most.scratch_bytes, "a batch of this size", &p->scratch, err);
}

bool program_lay_out(program *p, error *err)
{
    const plan *steps = p->plan;
    for (int i = 0; i < steps->step_count; i++)
        if (!steps_check(&p->owner->traits, steps->steps + i, err))
            return false;
    p->weights = arena_alloc(&p->memory, (size_t)steps->weight_count, sizeof *p->weights);
    p->caches = arena_alloc(&p->memory, (size_t)steps->cache_count, sizeof *p->caches);
    p->values = arena_alloc(&p->memory, (size_t)steps->value_count, sizeof *p->values);
    p->layers = arena_alloc(&p->memory, (size_t)steps->step_count, sizeof *p->layers);
    if (!p->weights || !p->caches || !p->values || !p->layers)
        return FAIL_NO_MEMORY(err);

    if (!place_weights(p, err) || !place_experts(p, err))
        return false;
    p->need.weight_bytes = p->placed_bytes - p->guest_bytes;
    if (!place_caches(p, err))
        return false;
    p->need.cache_bytes = p->placed_bytes - p->guest_bytes - p->need.weight_bytes;
    if (!place_run(p, err))
        return false;
    p->need.buffer_bytes = p->placed_bytes - p->need.weight_bytes - p->need.cache_bytes;
    return true;
}
