/* One run: the batch goes into a message in host memory, recorded lists read it, and the host waits once. */
#include "backend/shader/tiers.h"

#include <string.h>

run_shape program_shape_of(const batch *work, int phase)
{
    run_shape shape = run_shape_of(work, phase);
    int longest_span = shape.longest_span;
    run_shape_widen(&shape);
    if (shape.rows > EXACT_ROWS)
        shape.longest_span = longest_span;
    return shape;
}

/* Sends the entries that the rows see and that have changed: in decoding, one for every PAGE_CELLS tokens. */
static void update_page_tables(program *p, const batch *work)
{
    for (int pool = 0; pool < p->plan->pool_count; pool++) {
        for (const span *s = work->spans; s < work->spans + work->span_count; s++) {
            table_part part = run_table_part(work, s, p->plan->pool_windows[pool], p->limits.table_length);
            const int32_t *entries = work->pages[pool] + part.first;
            size_t byte_count = part.count * sizeof *entries;
            if (memcmp(p->known_tables[pool] + part.first, entries, byte_count) == 0)
                continue;
            memcpy(p->known_tables[pool] + part.first, entries, byte_count);
            transfer_send(&p->owner->transfer,
                          range_part(program_range(p, p->tables[pool]), part.first * sizeof *entries, byte_count),
                          entries);
        }
    }
    transfer_flush(&p->owner->transfer);
}

static void embed_rows(const embed_step *s, const batch *work, float *out)
{
    size_t width = (size_t)s->table->inputs;
    for (int r = 0; r < work->row_count; r++, out += width) {
        if (s->given.id && work->rows[r].given)
            continue;
        quant_describe(s->table->type)->decode(weight_line(s->table, 0, work->rows[r].token), out, width);
        for (size_t i = 0; s->scale != 1 && i < width; i++)
            out[i] *= s->scale;
    }
}

static void write_message(program *p, const batch *work, const run_shape *shape, const message_layout *m)
{
    uint8_t *message = (uint8_t *)buffer_data(p->message) + program_message_at(p, shape->phase);
    memcpy(message, work->rows, (size_t)work->row_count * sizeof(row));
    memcpy(message + m->spans_at, work->spans, (size_t)work->span_count * sizeof(span));
    if (work->wanted_count)
        memcpy(message + m->wanted_at, work->wanted, (size_t)work->wanted_count * sizeof(int32_t));
    for (int i = 0; i < p->plan->input_count; i++) {
        value in = p->plan->inputs[i];
        size_t count = (size_t)run_shape_input_rows(shape, p->plan, i) * (size_t)in.width;
        if (count)
            memcpy(message + m->inputs_at[i], work->inputs[i], count * sizeof(float));
    }
    step_range steps = run_shape_steps(shape, p->plan);
    message += m->embedded_at;
    for (const step *s = p->plan->steps + steps.first; s < p->plan->steps + steps.end; s++) {
        if (s->kind == STEP_EMBED)
            embed_rows(&s->embed, work, (float *)(void *)message);
        message += embedded_bytes(s, work->row_count);
    }
}

static segment *segments_of(const recorded_run *run, size_t *count)
{
    *count = run->segments.length / sizeof(segment);
    return (void *)run->segments.data;
}

static void forget_run(recorded_run *run)
{
    size_t count = 0;
    const segment *segments = segments_of(run, &count);
    for (size_t i = 0; i < count; i++)
        list_close(segments[i].list);
    bytes_free(&run->segments);
    *run = (recorded_run){0};
}

void program_forget_runs(program *p)
{
    for (int i = 0; i < MOST_RECORDED; i++)
        forget_run(p->runs + i);
}

/* Records a shape on first use, in place of the one that has gone unused longest. */
static const recorded_run *run_for(program *p, const run_shape *shape, error *err)
{
    recorded_run *chosen = p->runs;
    for (recorded_run *r = p->runs; r < p->runs + MOST_RECORDED; r++) {
        if (memcmp(&r->shape, shape, sizeof *shape) == 0) {
            r->last_use = ++p->run_count;
            return r;
        }
        if (r->last_use < chosen->last_use)
            chosen = r;
    }
    forget_run(chosen);
    *chosen = (recorded_run){*shape, .last_use = ++p->run_count};
    steps_record(p, shape, &(recording){.announces = true, .dry_choice = -1});
    steps_record(p, shape, &(recording){.run = chosen});
    if (device_is_well(p->owner->device, err) && (!chosen->segments.failed || FAIL_NO_MEMORY(err)))
        return chosen;
    forget_run(chosen);
    return NULL;
}

static bool add_step_times(const segment *s, double *step_us, error *err)
{
    for (int i = s->first_step; i < s->end_step && !s->is_left_out; i++) {
        double us = 0;
        if (!list_read_stamp(s->list, i - s->first_step, &us))
            return FAIL(err, HEARTH_UNSUPPORTED, "this device cannot time its steps");
        step_us[i] += us;
    }
    return true;
}

/* Submits the runs one after another, and only then waits. */
static bool play(program *p, const recorded_run *const *runs, int run_count, double *step_us, error *err)
{
    size_t count = 0;
    for (int r = 0; r < run_count; r++) {
        segment *segments = segments_of(runs[r], &count);
        if (p->tiers && !tiers_play(p, segments, count, &runs[r]->shape, err))
            return false;
        for (size_t i = 0; !p->tiers && i < count; i++)
            list_submit(segments[i].list);
    }
    bool done = true;
    for (int r = 0; r < run_count; r++) {
        const segment *segments = segments_of(runs[r], &count);
        for (size_t i = 0; i < count; i++)
            list_wait(segments[i].list);
        done = done && device_is_well(p->owner->device, err);
        for (size_t i = 0; done && step_us && i < count; i++)
            done = add_step_times(segments + i, step_us, err);
    }
    return done;
}

static const recorded_run *prepare(program *p, const batch *work, int phase, error *err)
{
    run_shape shape = program_shape_of(work, phase);
    message_layout message = layout_message(p, &shape);
    const recorded_run *run = run_for(p, &shape, err);
    if (run) {
        update_page_tables(p, work);
        write_message(p, work, &shape, &message);
    }
    return run;
}

bool program_run_phase(program *p, const batch *work, int phase, error *err)
{
    const recorded_run *run = prepare(p, work, phase, err);
    return run && play(p, &run, 1, work->step_us, err);
}

bool program_run(program *p, const batch *work, results *out, error *err)
{
    const recorded_run *runs[MAX_PHASES];
    int last = p->plan->later_phases;
    const batch *each = work;
    for (int phase = 0; phase <= last; phase++, each = each->next)
        if (!(runs[phase] = prepare(p, each, phase, err)))
            return false;
    if (!play(p, runs, last + 1, work->step_us, err))
        return false;

    message_layout message = layout_message(p, &runs[last]->shape);
    const uint8_t *reply = buffer_data(p->reply);
    *out = (results){.candidates = work->pick ? (const void *)reply : NULL};
    for (int i = 0; i < p->plan->output_count && !work->pick; i++)
        out->outputs[i] = (const void *)(reply + message.outputs_at[i]);
    return true;
}

const float *program_read_output(program *p, int wanted_row, error *err)
{
    value out = p->plan->outputs[0];
    size_t at = (size_t)wanted_row * (size_t)float_pitch(out.width) * sizeof(float);
    range from = range_part(program_range(p, p->values[out.id]), at, (size_t)out.width * sizeof(float));
    return transfer_fetch(&p->owner->transfer, p->output_row, from, err) ? p->output_row : NULL;
}

const cache *program_cache(const program *p, int index)
{
    return p->plan->caches[index];
}

bool program_exchange(program *p, const cache_copy *copy, size_t at, void *host, size_t byte_count, error *err)
{
    size_t unit_bytes = cache_unit_bytes(p->plan, program_cache(p, copy->cache));
    range own = range_part(program_unit(p, p->caches + copy->cache, copy->unit, unit_bytes), at, byte_count);
    if (!copy->to_device)
        return transfer_fetch(&p->owner->transfer, host, own, err);
    transfer_send(&p->owner->transfer, own, host);
    transfer_flush(&p->owner->transfer);
    return device_is_well(p->owner->device, err);
}
