/* One run: the batch goes into a pinned message, a graph or a stream of kernels reads it, and the host waits once. */
#include "backend/gpu/tiers.h"

#include <stdlib.h>
#include <string.h>

static run_shape shape_of(const batch *work, int phase)
{
    run_shape shape = run_shape_of(work, phase);
    if (uses_graph(&shape))
        run_shape_widen(&shape);
    return shape;
}

/* Sends the entries that the rows see and that have changed: in decoding, one for every PAGE_CELLS tokens. */
static void update_page_tables(program *p, const batch *work)
{
    size_t length = (size_t)p->limits.table_length;
    for (int pool = 0; pool < p->plan->pool_count; pool++) {
        int window = p->plan->pool_windows[pool];
        for (const span *s = work->spans; s < work->spans + work->span_count; s++) {
            table_part part = run_table_part(work, s, window, p->limits.table_length);
            size_t count = part.count, at = (size_t)pool * (size_t)p->limits.sequences * length + part.first;
            const int32_t *entries = work->pages[pool] + part.first;
            if (memcmp(p->known_tables + at, entries, count * sizeof *entries) == 0)
                continue;
            for (size_t i = 0; p->tiers && i < count; i++)
                tiers_take_page(p, pool, entries[i]);
            memcpy(p->known_tables + at, entries, count * sizeof *entries);
            gpu_copy(p->device->queue, p->base + p->tables_at + at * sizeof *entries, entries, count * sizeof *entries);
        }
    }
}

static void write_message(program *p, const batch *work, const run_shape *shape, const message_layout *m)
{
    uint8_t *message = program_message(p, shape->phase);
    memcpy(message, work->rows, (size_t)work->row_count * sizeof(row));
    memcpy(message + m->spans_at, work->spans, (size_t)work->span_count * sizeof(span));
    if (work->wanted_count)
        memcpy(message + m->wanted_at, work->wanted, (size_t)work->wanted_count * sizeof(int32_t));
    for (int i = 0; i < p->plan->input_count; i++) {
        value in = p->plan->inputs[i];
        int rows = run_shape_input_rows(shape, p->plan, i);
        if (rows)
            memcpy(message + m->inputs_at[i], work->inputs[i], (size_t)rows * (size_t)in.width * sizeof(float));
    }
    uint8_t *lines = message + m->lines_at;
    for (int i = 0; i < p->host_embed_count[run_kind(shape)]; i++) {
        const weight *table = p->host_embeds[run_kind(shape)][i];
        size_t line_bytes = weight_line_bytes(table);
        for (int r = 0; r < work->row_count; r++)
            memcpy(lines + (size_t)r * line_bytes, weight_line(table, 0, work->rows[r].token), line_bytes);
        lines += embedded_lines_bytes(table, work->row_count);
    }
}

static gpu_graph *record(launcher *l, void (*launch)(launcher *))
{
    gpu_record_begin(l->p->device->queue);
    launch(l);
    return gpu_record_end(l->p->device->queue);
}

/* Records the run on first use, in place of the one that has gone unused longest. */
static const recorded_run *recording_of(program *p, const run_shape *shape)
{
    recorded_run *chosen = p->graphs;
    for (recorded_run *r = p->graphs; r < p->graphs + MAX_GRAPHS; r++) {
        if (r->graph && memcmp(&r->shape, shape, sizeof *shape) == 0) {
            r->last_use = ++p->run_count;
            return r;
        }
        if (r->last_use < chosen->last_use)
            chosen = r;
    }
    gpu_graph_close(chosen->graph);
    gpu_graph_close(chosen->upkeep);
    launcher l = {.p = p, .shape = *shape};
    *chosen = (recorded_run){*shape, record(&l, launch_results), .last_use = ++p->run_count};
    chosen->upkeep = has_upkeep(&l) ? record(&l, launch_upkeep) : NULL;
    return chosen;
}

/* Nothing waits for a phase that another follows. */
static bool wait_for_all(program *p, const run_shape *shape, error *err)
{
    if (shape->phase < p->plan->later_phases)
        return true;
    return p->tiers ? misses_end_run(p, err) : gpu_wait(p->device->queue, err);
}

/* The upkeep runs while the host samples and prepares the next run. */
static bool replay(program *p, const recorded_run *run, error *err)
{
    gpu_queue *queue = p->device->queue;
    gpu_replay(queue, run->graph);
    if (!run->upkeep)
        return wait_for_all(p, &run->shape, err);
    gpu_set_mark(queue, p->replied);
    gpu_replay(queue, run->upkeep);
    return gpu_wait_for_mark(queue, p->replied) || gpu_wait(queue, err);
}

static bool execute(program *p, const run_shape *shape, error *err)
{
    if (uses_graph(shape))
        return replay(p, recording_of(p, shape), err);
    launch_run(&(launcher){.p = p, .shape = *shape});
    return wait_for_all(p, shape, err);
}

/* A kernel's time runs from the moment its inputs were ready to the same moment of the next kernel. */
static bool add_step_times(program *p, const run_shape *shape, double *step_us, error *err)
{
    uint64_t *stamps = calloc((size_t)p->most_launches, sizeof *stamps);
    launch_log log = {.steps = calloc((size_t)p->most_launches, sizeof(int))};
    bool done = (stamps && log.steps) || FAIL_NO_MEMORY(err);
    if (done) {
        launch_run(&(launcher){.p = p, .shape = *shape, .dry = true, .log = &log});
        gpu_copy(p->device->queue, stamps, p->base + p->stamps_at, (size_t)log.count * sizeof *stamps);
        done = gpu_wait(p->device->queue, err);
    }
    for (int i = 0; done && i + 1 < log.count; i++)
        if (log.steps[i] >= 0 && log.steps[i] < p->plan->step_count)
            step_us[log.steps[i]] += (double)(stamps[i + 1] - stamps[i]) / 1000;
    free(stamps);
    free(log.steps);
    return done;
}

static bool run_phase(program *p, const batch *work, int phase, message_layout *message, error *err)
{
    run_shape shape = shape_of(work, phase);
    *message = layout_message(p, &shape);
    write_message(p, work, &shape, message);
    if (p->tiers)
        misses_begin_run(p, work, &shape);
    return execute(p, &shape, err) && (!work->step_us || add_step_times(p, &shape, work->step_us, err));
}

bool program_run(program *p, const batch *work, results *out, error *err)
{
    assert(work);
    message_layout message = {0};
    gpu_enter(p->device->queue);
    for (const batch *each = work; each; each = each->next) /* first, since such a copy may wait for the device */
        update_page_tables(p, each);
    int phase = 0;
    for (const batch *each = work; each; each = each->next)
        if (!run_phase(p, each, phase++, &message, err))
            return false;

    *out = (results){.candidates = work->pick ? (const candidate *)p->reply : NULL};
    for (int i = 0; i < p->plan->output_count && !work->pick; i++)
        out->outputs[i] = (const float *)(p->reply + message.outputs_at[i]);
    return true;
}

const float *program_read_output(program *p, int wanted_row, error *err)
{
    value out = p->plan->outputs[0];
    gpu_floats rows = floats_of(&(launcher){.p = p}, out);
    float *to = (float *)(p->reply + p->spare_row_at);
    gpu_enter(p->device->queue);
    gpu_copy(p->device->queue, to, (const float *)rows.data + (size_t)wanted_row * (size_t)rows.pitch,
             (size_t)out.width * sizeof *to);
    return gpu_wait(p->device->queue, err) ? to : NULL;
}
