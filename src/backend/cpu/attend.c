/* attend. In a run of few rows, a row's cells are split among tasks by its index alone, and the splits are merged in
 * order. In a longer run, a long span goes through the wide kernel, PANEL queries at a time. */
#include "backend/cpu/attend.h"

#include "backend/cpu/heads.h"

#include <math.h>

enum { SPLIT_BYTES = 64 << 10 }; /* of a cache head: about the fewest that are worth a task */

attending attending_lay_out(const step_run *run, const attend_step *a)
{
    attending job = {run, a, paged_of(run, a->cache), .group = a->heads / a->cache->heads};
    job.bundles = DIVIDE_UP(job.group, HEAD_BUNDLE);
    size_t heads = (size_t)a->heads, partials = (size_t)MIN(run->rows, FEW_ROWS) * heads * MAX_SPLITS;
    size_t value_size = (size_t)job.cells.shape.value_size;
    job.queries = carve(run->scratch, (size_t)run->rows * heads, (size_t)job.cells.shape.key_size * sizeof(float));
    job.room_floats =
        PANEL * value_size + attention_scratch_floats(job.cells.shape.key_size, job.cells.shape.value_size);
    job.room = carve(run->scratch, (size_t)run->workers, job.room_floats * sizeof(float));
    job.partial = carve(run->scratch, partials, sizeof *job.partial);
    job.partial_room = carve(run->scratch, partials, value_size * sizeof(float));
    return job;
}

/* The head as the step's input has it, with its gate behind. */
static const float *raw_query(const attending *job, int r, int head)
{
    return value_row(job->run, job->step->q, r) + (size_t)head * (size_t)(job->step->q.width / job->step->heads);
}

/* ---- Norms, RoPE and the store ---- */

static void store_head(const attending *job, int r, int cache_head, turns by, float *head)
{
    const step_run *run = job->run;
    const kernels *k = run->kernels;
    const attend_step *a = job->step;
    const cache *c = a->cache;
    head_view h = paged_view(&job->cells, run, r, cache_head);
    int index = run->batch->rows[r].index;

    norm_head(k, head, value_row(run, a->k, r) + (size_t)cache_head * (size_t)c->key_size, c->key_size, a->k_norm, 1);
    turn_head(k, &a->rope, by, head);
    encode_head(k, h.key_type, head, h.key_size, paged_key(&job->cells, &h, index));
    if (c->value_in_key)
        return;
    norm_head(k, head, value_row(run, a->v, r) + (size_t)cache_head * (size_t)c->value_size, c->value_size, a->v_norm,
              1);
    encode_head(k, h.value_type, head, h.value_size, paged_value(&job->cells, &h, index));
}

static void prepare_row(void *context, int r, int worker)
{
    const attending *job = context;
    const attend_step *a = job->step;
    turns by = find_row_turns(a, &job->run->batch->rows[r], worker_room(job, worker), job->cells.shape.key_size);
    for (int head = 0; head < a->heads; head++) {
        float *query = query_of(job, r, head);
        norm_head(job->run->kernels, query, raw_query(job, r, head), a->cache->key_size, a->q_norm, a->scale);
        turn_head(job->run->kernels, &a->rope, by, query);
    }
    for (int head = 0; a->k.id && head < a->cache->heads; head++)
        store_head(job, r, head, by, by.sines + job->cells.shape.key_size);
}

void attending_prepare(attending *job)
{
    const attend_step *a = job->step;
    run_light_tasks(job->run, job->run->rows, 4 * (a->heads ? a->q.width : a->k.width), prepare_row, job);
}

/* ---- Attention ---- */

static int last_visible(const attending *job, int r)
{
    const row *at = &job->run->batch->rows[r];
    return at->index + (job->step->sees_ahead ? at->ahead : 0);
}

static int visible_pages(const attending *job, int r)
{
    return last_visible(job, r) / PAGE_CELLS + 1 - first_visible(job, r) / PAGE_CELLS;
}

static int split_count(const attending *job, int r)
{
    int pages = (int)DIVIDE_UP(SPLIT_BYTES, job->cells.shape.page_bytes / (size_t)job->step->cache->heads);
    return MIN(MAX_SPLITS, DIVIDE_UP(visible_pages(job, r), pages));
}

static void add_query(attention *a, const attending *job, int r, int head, float *values)
{
    a->queries[a->count] = query_of(job, r, head);
    a->first[a->count] = first_visible(job, r);
    a->end[a->count] = last_visible(job, r) + 1;
    a->results[a->count++].values = values;
}

float *attending_finish(const attending *job, int r, int head, const mixture *parts, int count)
{
    const attend_step *a = job->step;
    const kernels *k = job->run->kernels;
    float sink = a->sinks ? floats_of(a->sinks)[head] : -INFINITY, peak = sink, shares[MAX_SPLITS] = {0};
    for (int i = 0; i < count; i++)
        peak = MAX(peak, parts[i].peak);
    float total = a->sinks ? expf(sink - peak) : 0;
    for (int i = 0; i < count; i++) {
        shares[i] = expf(parts[i].peak - peak);
        total += shares[i] * parts[i].total;
    }
    int size = a->cache->value_size;
    float *out = value_row(job->run, job->run->step->out, r) + (size_t)head * (size_t)size;
    k->scale(out, parts[0].values, shares[0] / total, NULL, size);
    for (int i = 1; i < count; i++)
        k->add_scaled(out, out, parts[i].values, shares[i] / total, size);
    if (a->gated)
        k->gate(out, raw_query(job, r, head) + a->cache->key_size, size);
    return out;
}

/* Rows come innermost, so that neighbouring tasks read the same pages. */
static void attend_split(void *context, int task, int worker)
{
    const attending *job = context;
    int rows = job->run->rows, r = task % rows, bundle = task / rows % job->bundles;
    int split = task / rows / job->bundles % job->splits, cache_head = task / rows / job->bundles / job->splits;
    int splits = split_count(job, r), first_head = cache_head * job->group + bundle * HEAD_BUNDLE;
    if (split >= splits)
        return;
    attention a;
    a.head = paged_view(&job->cells, job->run, r, cache_head);
    a.scratch = worker_room(job, worker);
    a.count = 0;
    for (int head = first_head; head < MIN(first_head + HEAD_BUNDLE, (cache_head + 1) * job->group); head++)
        add_query(&a, job, r, head, partial_values(job, r, head, split));

    int64_t first = first_visible(job, r), first_page = first / PAGE_CELLS, pages = visible_pages(job, r);
    a.first[0] = (int32_t)MAX(first, (first_page + pages * split / splits) * PAGE_CELLS);
    a.end[0] = (int32_t)MIN(last_visible(job, r) + 1, (first_page + pages * (split + 1) / splits) * PAGE_CELLS);
    job->run->kernels->attend_narrow(&a);
    for (int i = 0; i < a.count; i++)
        job->partial[partial_index(job, r, first_head + i, split)] = a.results[i];
}

static void merge_splits(void *context, int task, int worker)
{
    (void)worker;
    const attending *job = context;
    int r = task / job->step->heads, head = task % job->step->heads;
    attending_finish(job, r, head, &job->partial[partial_index(job, r, head, 0)], split_count(job, r));
}

/* A span's queries of one cache head are numbered row by row, and cut into tiles. The task of a row does the tiles
 * that begin in it. Late rows, which see the most, come first. */
static void attend_tiles(void *context, int task, int worker)
{
    const attending *job = context;
    const step_run *run = job->run;
    int r = run->rows - 1 - task % run->rows, cache_head = task / run->rows, group = job->group;
    const span *s = span_of(run->batch, r);
    bool wide = s->count > 1 && s->count * group >= WIDE_QUERIES;
    int size = wide ? PANEL : HEAD_BUNDLE, own = (r - s->first) * group, last = wide ? s->count * group : own + group;
    float *values = worker_room(job, worker);
    for (int first = wide ? ROUND_UP(own, size) : own; first < own + group; first += size) {
        attention a;
        a.head = paged_view(&job->cells, job->run, r, cache_head);
        a.scratch = values + (size_t)PANEL * (size_t)job->cells.shape.value_size;
        a.count = 0;
        for (int q = first; q < MIN(first + size, last); q++)
            add_query(&a, job, s->first + q / group, cache_head * group + q % group,
                      values + (size_t)a.count * (size_t)job->cells.shape.value_size);
        (wide ? run->kernels->attend_wide : run->kernels->attend_narrow)(&a);
        for (int i = 0, q = first; i < a.count; i++, q++)
            attending_finish(job, s->first + q / group, cache_head * group + q % group, &a.results[i], 1);
    }
}

static void attend(const step_run *run)
{
    attending job = attending_lay_out(run, &run->step->attend);
    const attend_step *a = job.step;
    attending_prepare(&job);
    if (!a->heads)
        return;
    if (run->rows > FEW_ROWS) {
        run_tasks(run, a->cache->heads * run->rows, attend_tiles, &job);
        return;
    }
    for (int r = 0; r < run->rows; r++)
        job.splits = MAX(job.splits, split_count(&job, r));
    run_tasks(run, a->cache->heads * job.splits * job.bundles * run->rows, attend_split, &job);
    run_light_tasks(run, run->rows * a->heads, job.splits * job.cells.shape.value_size, merge_splits, &job);
}

static void reserve(const step_run *run)
{
    attending_lay_out(run, &run->step->attend);
}

const step_code cpu_attend = {attend, reserve};
