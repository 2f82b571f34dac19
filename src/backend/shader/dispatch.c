/* What dispatch.h offers the steps: operands, and dispatches with barriers where they conflict. */
#include "backend/shader/tiers.h"

#include <string.h>

floats floats_of(const dispatcher *d, value v)
{
    if (!v.id)
        return (floats){0};
    int pitch = float_pitch(d->plan->values[v.id].width);
    size_t byte_count = (size_t)run_shape_rows(&d->shape, d->plan, v) * (size_t)pitch * sizeof(float);
    return (floats){range_part(program_range(d->program, d->program->values[v.id]), 0, byte_count), v.offset, pitch};
}

range take_scratch(dispatcher *d, size_t byte_count)
{
    recording *r = d->recording;
    range taken = {NULL, r->scratch_used, ROUND_UP(byte_count, 16)};
    r->scratch_used += ROUND_UP(byte_count, RANGE_ALIGNMENT);
    r->scratch_most = MAX(r->scratch_most, r->scratch_used);
    return r->run ? range_part(program_range(d->program, d->program->scratch), taken.at, taken.bytes) : taken;
}

floats take_floats(dispatcher *d, int rows, int width)
{
    int pitch = float_pitch(width);
    return (floats){take_scratch(d, (size_t)rows * (size_t)pitch * sizeof(float)), 0, pitch};
}

static banks banks_of(const dispatcher *d, const placed_banks *placed)
{
    banks all = {.count = placed->count, .units_per_bank = placed->units_per_bank};
    for (int i = 0; i < all.count; i++)
        all.ranges[i] = program_range(d->program, placed->places[i]);
    return all;
}

static const placed_weight *place_of(const dispatcher *d, const weight *w)
{
    return d->program->weights + plan_weight_index(d->plan, w);
}

range weight_range(const dispatcher *d, const weight *w)
{
    if (!w)
        return (range){0};
    const placed_banks *lines = &place_of(d, w)->lines;
    assert(lines->count == 1);
    return program_range(d->program, lines->places[0]);
}

banks weight_banks(const dispatcher *d, const weight *w)
{
    return banks_of(d, &place_of(d, w)->lines);
}

range scales_range(const dispatcher *d, const weight *w)
{
    return w ? program_range(d->program, place_of(d, w)->scales) : (range){0};
}

range in_scales_range(const dispatcher *d, const weight *w)
{
    return program_range(d->program, place_of(d, w)->in_scales);
}

range out_scales_range(const dispatcher *d, const weight *w)
{
    return program_range(d->program, place_of(d, w)->out_scales);
}

range expert_table(const dispatcher *d, const experts_step *s)
{
    return program_range(d->program, program_layer(d->program, s)->table);
}

banks expert_banks(const dispatcher *d, const experts_step *s)
{
    return banks_of(d, &program_layer(d->program, s)->slots);
}

int absent_experts_bank(const dispatcher *d)
{
    return d->program->tiers ? d->program->tiers->device.region_count : -1;
}

range codebooks_range(const dispatcher *d)
{
    return program_range(d->program, d->program->codebooks);
}

banks cache_banks(const dispatcher *d, const cache *c)
{
    return banks_of(d, d->program->caches + plan_cache_index(d->plan, c));
}

range rows_range(const dispatcher *d)
{
    return range_part(program_range(d->program, d->program->head), 0, (size_t)d->shape.rows * sizeof(row));
}

range spans_range(const dispatcher *d)
{
    return range_part(program_range(d->program, d->program->head), d->recording->message.spans_at,
                      (size_t)d->shape.spans * sizeof(span));
}

range pages_range(const dispatcher *d, int pool)
{
    return program_range(d->program, d->program->tables[pool]);
}

int choose(dispatcher *d, const choice *question)
{
    recording *r = d->recording;
    r->most_answers = MAX(r->most_answers, question->count);
    if (!r->run && r->dry_choice >= 0)
        return MIN(r->dry_choice, question->count - 1);
    return tuner_answer(&d->program->owner->tuner, question, d->step);
}

/* ---- Segments ---- */

void segment_stamp(dispatcher *d, int index)
{
    const segment *current = &d->recording->current;
    if (d->shape.profiled)
        list_stamp(current->list, index - current->first_step);
}

void segment_begin(dispatcher *d, int first_step)
{
    recording *r = d->recording;
    int stamps = d->shape.profiled ? d->plan->step_count - first_step + 2 : 0;
    r->current = (segment){r->run ? list_open(d->program->owner->device, QUEUE_MAIN, stamps) : NULL, first_step};
    r->work = 0;
    r->pending_count = 0;
    segment_stamp(d, first_step);
}

void segment_end(dispatcher *d, int end_step)
{
    recording *r = d->recording;
    if (!r->run)
        return;
    r->current.end_step = end_step;
    segment_stamp(d, end_step);
    list_end(r->current.list);
    bytes_append(&r->run->segments, &r->current, sizeof r->current);
    if (r->run->segments.failed)
        list_close(r->current.list);
}

void segment_cut(dispatcher *d, segment_start start)
{
    segment_end(d, d->step + 1);
    segment_begin(d, d->step);
    d->recording->current.start = start;
}

/* ---- Dispatches ---- */

static const shader_build *build_for(const dispatcher *d, const shader *s, unsigned without)
{
    const shader_build *build = s->builds + s->build_count - 1;
    while (build->features & ~(d->device->features & ~without))
        build--;
    return build;
}

static bool conflicts(const recording *r, range used, bool writes)
{
    for (int i = 0; i < r->pending_count; i++) {
        range other = r->pending[i];
        if ((writes || r->is_written[i]) && used.buffer == other.buffer && used.at < other.at + other.bytes &&
            other.at < used.at + used.bytes)
            return true;
    }
    return false;
}

static void order_after_conflicts(recording *r, const dispatch_call *call, const device_dispatch *what)
{
    range used[SLOTS + MOST_BANKS];
    bool writes[SLOTS + MOST_BANKS], must_wait = false;
    int count = 0;
    for (int i = 0; i < SLOTS + MOST_BANKS; i++) {
        used[count] = i < SLOTS ? what->slots[i] : what->banks[i - SLOTS];
        writes[count] = i < SLOTS ? call->writes[i].bytes != 0 : call->writes_banks;
        if (!used[count].bytes)
            continue;
        assert(used[count].at % RANGE_ALIGNMENT == 0);
        must_wait |= conflicts(r, used[count], writes[count]);
        count++;
    }
    if (must_wait || r->pending_count + count > MOST_PENDING) {
        list_barrier(r->current.list);
        r->pending_count = 0;
    }
    memcpy(r->pending + r->pending_count, used, (size_t)count * sizeof *used);
    memcpy(r->is_written + r->pending_count, writes, (size_t)count * sizeof *writes);
    r->pending_count += count;
}

void dispatch(dispatcher *d, const dispatch_call *call, const void *args, size_t args_bytes)
{
    recording *r = d->recording;
    const shader_build *build = build_for(d, call->shader, call->without);
    int usual = build->features & FEATURE_SUBGROUPS ? d->device->subgroup : 1;
    device_dispatch what = {{call->shader, build, call->threads, call->subgroup ? call->subgroup : usual},
                            .args = args,
                            .args_bytes = args_bytes};
    memcpy(what.pipeline.constants, call->constants, sizeof call->constants);
    assert(args_bytes <= MOST_ARGS_BYTES && call->threads <= d->device->most_threads);
    for (int i = 0; i < 3; i++) {
        what.grid[i] = MAX(call->grid[i], 1);
        r->longest_side = MAX(r->longest_side, what.grid[i]);
    }
    for (int i = 0; i < SLOTS; i++) {
        assert(!call->reads[i].bytes || !call->writes[i].bytes);
        what.slots[i] = call->writes[i].bytes ? call->writes[i] : call->reads[i];
        r->widest_range = MAX(r->widest_range, what.slots[i].bytes);
    }
    if (call->banks)
        memcpy(what.banks, call->banks->ranges, (size_t)call->banks->count * sizeof(range));
    r->dispatches++;
    if (r->announces)
        device_expect_pipeline(d->program->owner->device, &what.pipeline);
    if (!r->run)
        return;

    if (r->work > 0 && r->work + call->work > d->program->owner->most_list_work)
        segment_cut(d, AT_ONCE);
    r->work += call->work;
    order_after_conflicts(r, call, &what);
    list_dispatch(r->current.list, &what);
}
