#include "engine/runner.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct runner {
    const placement *where;
    memory_stage stages[MAX_STAGES];
    pipeline *lanes; /* NULL with one */
    trip *last_run, *last_read;
    bool *lags; /* for each sequence: a run of it is not known to have succeeded */
    sequence_set *sequences;
    row *rows;
    span *spans;
    int32_t *wanted;
    float *input;          /* room for the plan's inputs, */
    float *given, *scales; /* which are these; NULL if it lacks one */
    batch next;            /* over those arrays */
    bool has_given;
    runner_scaling scaling;
    const float *next_scales; /* NULL for the defaults */
};

static bool prepare(runner *r, cluster *ranks, progress report, error *err)
{
    const placement *where = r->where;
    const program_limits *limits = &where->limits;
    r->next.rows = r->rows = calloc((size_t)limits->rows, sizeof *r->rows);
    r->next.spans = r->spans = calloc((size_t)limits->sequences, sizeof *r->spans);
    r->next.wanted = r->wanted = calloc((size_t)limits->wanted, sizeof *r->wanted);
    r->input = calloc(MAX(placement_input_bytes(where), 1), 1);
    r->lags = calloc((size_t)limits->sequences, sizeof *r->lags);
    if (!r->rows || !r->spans || !r->wanted || !r->input || !r->lags)
        return FAIL_NO_MEMORY(err);

    const plan *whole = where->whole;
    r->given = whole->input_count > (r->scaling.columns != NULL) ? r->input : NULL;
    if (r->scaling.columns) {
        r->scales = r->input + (r->given ? (size_t)limits->rows * (size_t)whole->inputs[0].width : 0);
        r->next.inputs[whole->input_count - 1] = r->scales;
    }

    r->sequences = state_open(where->whole, limits, err);
    if (!r->sequences)
        return false;
    for (int pool = 0; pool < where->whole->pool_count; pool++)
        r->next.pages[pool] = state_table(r->sequences, pool);

    return stages_compile(where, r->stages, report, err) &&
           (placement_lanes(where) == 1 || (r->lanes = pipeline_open(where, r->stages, ranks, err)));
}

runner *runner_open(const placement *where, runner_scaling scaling, cluster *ranks, progress report, error *err)
{
    runner *r = calloc(1, sizeof *r);
    if (!r) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    r->where = where;
    r->scaling = scaling;
    if (!prepare(r, ranks, report, err)) {
        runner_close(r);
        return NULL;
    }
    return r;
}

void runner_close(runner *r)
{
    if (!r)
        return;
    trip_release(r->last_run);
    trip_release(r->last_read);
    pipeline_close(r->lanes);
    stages_discard(r->where, r->stages);
    free(r->lags);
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

const courier *runner_courier(const runner *r)
{
    return r->lanes ? pipeline_courier(r->lanes) : NULL;
}

int runner_lanes(const runner *r)
{
    return placement_lanes(r->where);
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

void runner_give(runner *r, const given_rows *given)
{
    const span *last = &r->spans[r->next.span_count - 1];
    assert(r->given && given->first + given->count <= last->count);
    int first = last->first + given->first;
    for (int i = 0; i < given->count; i++) {
        r->rows[first + i].given = 1;
        r->rows[first + i].ahead = given->see_ahead ? given->count - 1 - i : 0;
    }
    size_t width = (size_t)r->where->whole->inputs[0].width;
    memcpy(r->given + (size_t)first * width, given->embeddings, (size_t)given->count * width * sizeof(float));
    r->has_given = true;
}

void runner_use_scales(runner *r, const float *adapter_scales)
{
    r->next_scales = adapter_scales;
}

/* A device need not fetch embeddings when no row is given, but a packet carries every input. */
static void fill_input(runner *r)
{
    const plan *whole = r->where->whole;
    const float *scales = r->next_scales ? r->next_scales : r->scaling.defaults;
    size_t width = r->scales ? (size_t)whole->inputs[whole->input_count - 1].width : 0;
    for (size_t i = 0; i < width; i++)
        r->scales[i] = r->scaling.columns[i].factor * scales[r->scaling.columns[i].adapter];
    for (size_t i = 1; width && i < (size_t)r->next.row_count; i++)
        memcpy(r->scales + i * width, r->scales, width * sizeof *r->scales);
    if (r->given)
        r->next.inputs[0] = r->has_given || r->lanes ? r->given : NULL;
    r->next_scales = NULL;
    r->has_given = false;
}

static bool runs_directly(runner *r)
{
    return !r->lanes || pipeline_steps_aside(r->lanes);
}

static bool run_and_wait(runner *r, const batch *work, results *out, error *err)
{
    trip_release(r->last_run);
    r->last_run = NULL;
    if (runs_directly(r))
        return stages_run(r->where, r->stages, 0, r->where->stage_count, *work, out, err);
    r->last_run = pipeline_run(r->lanes, work, RUN_AWAITED, err);
    return r->last_run && pipeline_wait(r->lanes, r->last_run, out, work->step_us, err);
}

static void end_batch(runner *r, bool keeps_rows)
{
    for (int i = 0; i < r->next.span_count; i++) {
        int sequence = r->rows[r->spans[i].first].sequence;
        if (keeps_rows)
            state_settle(r->sequences, sequence);
        else
            state_rollback(r->sequences, sequence, 0);
    }
    r->next.row_count = r->next.span_count = r->next.wanted_count = 0;
}

bool runner_run(runner *r, int pick, double *step_us, results *out, error *err)
{
    fill_input(r);
    batch work = r->next;
    work.pick = pick;
    work.step_us = step_us;
    bool ran = run_and_wait(r, &work, out, err);
    end_batch(r, ran);
    for (int i = 0; r->lanes && i < r->where->limits.sequences; i++) {
        if (r->lags[i] && !ran)
            state_rollback(r->sequences, i, 0);
        r->lags[i] = false;
    }
    return ran;
}

bool runner_run_lagging(runner *r, error *err)
{
    if (!r->lanes)
        return runner_run(r, 0, NULL, &(results){0}, err);
    pipeline_drain(r->lanes, RUNS_PER_LANE * runner_lanes(r) - 1);
    for (int i = 0; i < r->next.span_count; i++)
        r->lags[r->rows[r->spans[i].first].sequence] = true;
    fill_input(r);
    trip *launched = pipeline_run(r->lanes, &r->next, RUN_LAGGING, err);
    end_batch(r, launched != NULL);
    trip_release(launched);
    return launched != NULL;
}

trip *runner_launch(runner *r, int pick, error *err)
{
    fill_input(r);
    batch work = r->next;
    work.pick = pick;
    trip *launched = pipeline_run(r->lanes, &work, RUN_KEPT, err);
    end_batch(r, launched != NULL);
    memset(r->lags, 0, (size_t)r->where->limits.sequences * sizeof *r->lags);
    return launched;
}

bool runner_land(runner *r, trip *launched, results *out, error *err)
{
    return pipeline_wait(r->lanes, launched, out, NULL, err);
}

void runner_drain(runner *r)
{
    if (r->lanes)
        pipeline_drain(r->lanes, 0);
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
    batch work = r->next;
    work.drafts = true;
    work.pick = pick;
    work.pick_among = pick_among;
    r->next.row_count = r->next.span_count = r->next.wanted_count = 0;
    return run_and_wait(r, &work, out, err);
}

static const float *fetch_logits(runner *r, int index, bool was_kept, error *err)
{
    results out;
    trip_release(r->last_read);
    r->last_read = pipeline_read(r->lanes, index, was_kept, err);
    return r->last_read && pipeline_wait(r->lanes, r->last_read, &out, NULL, err) ? out.outputs[0] : NULL;
}

const float *runner_kept_logits(runner *r, int sequence, error *err)
{
    return fetch_logits(r, sequence, true, err);
}

const float *runner_logits(runner *r, int wanted_row, error *err)
{
    if (!runs_directly(r))
        return fetch_logits(r, wanted_row, false, err);
    int last = r->where->stage_count - 1;
    return r->where->stages[last].device->read_output(r->stages[last].compiled, wanted_row, err);
}
