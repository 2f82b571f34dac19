#include "engine/runner.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct runner {
    const placement *where;
    memory_stage stages[MAX_STAGES];
    sequence_set *sequences;
    row *rows;
    span *spans;
    int32_t *wanted;
    float *input;
    batch next; /* over the four arrays */
    runner_scaling scaling;
    const float *next_scales; /* NULL for the defaults */
};

static bool prepare(runner *r, progress report, error *err)
{
    const placement *where = r->where;
    const program_limits *limits = &where->limits;
    r->next.rows = r->rows = calloc((size_t)limits->rows, sizeof *r->rows);
    r->next.spans = r->spans = calloc((size_t)limits->sequences, sizeof *r->spans);
    r->next.wanted = r->wanted = calloc((size_t)limits->wanted, sizeof *r->wanted);
    r->next.inputs[0] = r->input = malloc(MAX(placement_input_bytes(where), 1));
    if (!r->rows || !r->spans || !r->wanted || !r->input)
        return FAIL_NO_MEMORY(err);

    r->sequences = state_open(where->whole, limits, err);
    if (!r->sequences)
        return false;
    for (int pool = 0; pool < where->whole->pool_count; pool++)
        r->next.pages[pool] = state_table(r->sequences, pool);

    for (int i = 0; i < where->stage_count; i++) {
        const stage *part = &where->stages[i];
        program *compiled = part->device->compile(part->device, part->steps, &part->limits, report, err);
        r->stages[i] = (memory_stage){part->device, compiled, part->steps};
        if (!compiled)
            return false;
    }
    return true;
}

runner *runner_open(const placement *where, runner_scaling scaling, progress report, error *err)
{
    runner *r = calloc(1, sizeof *r);
    if (!r) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    r->where = where;
    r->scaling = scaling;
    if (!prepare(r, report, err)) {
        runner_close(r);
        return NULL;
    }
    return r;
}

void runner_close(runner *r)
{
    if (!r)
        return;
    for (int i = 0; i < r->where->stage_count; i++)
        r->where->stages[i].device->discard(r->stages[i].compiled);
    state_close(r->sequences);
    free(r->rows);
    free(r->spans);
    free(r->wanted);
    free(r->input);
    free(r);
}

sequence_set *runner_state(runner *r)
{
    return r->sequences;
}

const memory_stage *runner_stages(const runner *r)
{
    return r->stages;
}

void runner_add(runner *r, const hearth_span *rows)
{
    batch *b = &r->next;
    const program_limits *limits = &r->where->limits;
    assert(b->row_count + rows->count <= limits->rows && b->wanted_count + rows->wanted <= limits->wanted);
    assert(b->span_count < limits->sequences);

    span *run = &r->spans[b->span_count++];
    *run = (span){.first = b->row_count, .count = rows->count, .tentative = rows->tentative};
    state_append(r->sequences, rows->sequence, rows->tokens, run, r->rows);
    b->row_count += rows->count;
    for (int i = b->row_count - rows->wanted; i < b->row_count; i++)
        r->wanted[b->wanted_count++] = i;
}

void runner_use_scales(runner *r, const float *adapter_scales)
{
    r->next_scales = adapter_scales;
}

static void fill_input(runner *r)
{
    const float *scales = r->next_scales ? r->next_scales : r->scaling.defaults;
    size_t width = (size_t)r->where->whole->inputs[0].width;
    for (size_t i = 0; i < width; i++)
        r->input[i] = r->scaling.columns[i].factor * scales[r->scaling.columns[i].adapter];
    for (size_t i = 1; width && i < (size_t)r->next.row_count; i++)
        memcpy(r->input + i * width, r->input, width * sizeof *r->input);
    r->next_scales = NULL;
}

static bool run_stages(runner *r, int pick, double *step_us, results *out, error *err)
{
    batch work = r->next;
    for (int i = 0; i < r->where->stage_count; i++) {
        const stage *part = &r->where->stages[i];
        work.pick = i + 1 == r->where->stage_count && work.wanted_count ? pick : 0;
        work.step_us = step_us ? step_us + part->first_step : NULL;
        *out = (results){0};
        if (!part->device->run(r->stages[i].compiled, &work, out, err))
            return false;
        memcpy(work.inputs, out->outputs, sizeof work.inputs);
    }
    return true;
}

bool runner_run(runner *r, int pick, double *step_us, results *out, error *err)
{
    fill_input(r);
    bool ran = run_stages(r, pick, step_us, out, err);
    for (int i = 0; i < r->next.span_count; i++) {
        int sequence = r->rows[r->spans[i].first].sequence;
        if (ran)
            state_settle(r->sequences, sequence);
        else
            state_rollback(r->sequences, sequence, 0);
    }
    r->next.row_count = r->next.span_count = r->next.wanted_count = 0;
    return ran;
}

void runner_add_draft(runner *r, int sequence, int32_t token)
{
    batch *b = &r->next;
    assert(b->row_count < r->where->limits.wanted && b->span_count < r->where->limits.sequences);
    r->spans[b->span_count++] = (span){.first = b->row_count, .count = 1};
    r->wanted[b->wanted_count++] = b->row_count;
    r->rows[b->row_count++] = state_append_draft(r->sequences, sequence, token);
}

bool runner_run_drafts(runner *r, int pick, int pick_among, results *out, error *err)
{
    const memory_stage *last = &r->stages[r->where->stage_count - 1];
    batch work = r->next;
    work.drafts = true;
    work.pick = pick;
    work.pick_among = pick_among;
    r->next.row_count = r->next.span_count = r->next.wanted_count = 0;
    return last->device->run(last->compiled, &work, out, err);
}

const float *runner_logits(runner *r, int wanted_row, error *err)
{
    int last = r->where->stage_count - 1;
    return r->where->stages[last].device->read_output(r->stages[last].compiled, wanted_row, err);
}
