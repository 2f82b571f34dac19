/* attend. A page is its heads in order, and a head its 64 keys and then its 64 values, so that a task reads runs of
 * memory that are its own.
 *
 * In a run of few rows, a row's cells are split among tasks by its index alone, and the splits are merged in order.
 * In a longer run, a long span goes through the wide kernel, PANEL queries at a time. */
#include "backend/cpu/steps.h"

#include <math.h>
#include <string.h>

enum {
    MAX_SPLITS = 16,
    SPLIT_BYTES = 64 << 10, /* of a cache head: about the fewest that are worth a task */
    WIDE_QUERIES = 32,      /* of one span and cache head, from which the wide kernel pays */
};

typedef struct attending {
    const step_run *run;
    const attend_step *step;
    uint8_t *memory;
    head_view head; /* without its addresses */
    int group, bundles, splits;
    float *queries;      /* by row and head, padded */
    mixture *partial;    /* by row, head and split, in a run of few rows */
    float *partial_room; /* their values */
    float *room;         /* for each worker */
    size_t room_floats;
} attending;

static head_view shape_of(const cache *c)
{
    head_view h = {.key_type = c->key_type,
                   .value_type = c->value_in_key ? c->key_type : c->value_type,
                   .key_size = ROUND_UP(c->key_size, GRAIN),
                   .value_size = ROUND_UP(c->value_size, GRAIN)};
    h.key_bytes = quant_bytes(h.key_type, (size_t)h.key_size);
    h.value_bytes = c->value_in_key ? h.key_bytes : quant_bytes(h.value_type, (size_t)h.value_size);
    h.page_bytes = (size_t)c->heads * PAGE_CELLS * (h.key_bytes + (c->value_in_key ? 0 : h.value_bytes));
    return h;
}

size_t cpu_page_bytes(const cache *c)
{
    return shape_of(c).page_bytes;
}

/* A cell here is the stored one, and zeros up to `own_bytes`. */
static void copy_cells(const cache_copy *copy, uint8_t *own, size_t own_bytes, uint8_t *stored, size_t stored_bytes)
{
    for (int cell = 0; cell < PAGE_CELLS; cell++, own += own_bytes, stored += stored_bytes) {
        memcpy(copy->to_device ? own : stored, copy->to_device ? stored : own, stored_bytes);
        if (copy->to_device)
            memset(own + stored_bytes, 0, own_bytes - stored_bytes);
    }
}

void cpu_copy_page(const cache *c, void *memory, const cache_copy *copy)
{
    head_view h = shape_of(c);
    uint8_t *own = (uint8_t *)memory + (size_t)copy->unit * h.page_bytes, *stored = copy->stored;
    for (int head = 0; head < c->heads; head++, own += h.page_bytes / (size_t)c->heads) {
        copy_cells(copy, own, h.key_bytes, stored + cache_cell_at(c, false, head, 0), cache_cell_bytes(c, false));
        if (!c->value_in_key)
            copy_cells(copy, own + PAGE_CELLS * h.key_bytes, h.value_bytes, stored + cache_cell_at(c, true, head, 0),
                       cache_cell_bytes(c, true));
    }
}

static attending lay_out(const step_run *run)
{
    const attend_step *a = &run->step->attend;
    attending job = {run, a, .head = shape_of(a->cache), .group = a->heads / a->cache->heads};
    job.bundles = DIVIDE_UP(job.group, HEAD_BUNDLE);
    size_t heads = (size_t)a->heads, partials = (size_t)MIN(run->rows, FEW_ROWS) * heads * MAX_SPLITS;
    size_t value_size = (size_t)job.head.value_size;
    job.queries = carve(run->scratch, (size_t)run->rows * heads, (size_t)job.head.key_size * sizeof(float));
    job.room_floats = PANEL * value_size + attention_scratch_floats(job.head.key_size, job.head.value_size);
    job.room = carve(run->scratch, (size_t)run->workers, job.room_floats * sizeof(float));
    job.partial = carve(run->scratch, partials, sizeof *job.partial);
    job.partial_room = carve(run->scratch, partials, value_size * sizeof(float));
    return job;
}

static float *worker_room(const attending *job, int worker)
{
    return job->room + (size_t)worker * job->room_floats;
}

static float *query_of(const attending *job, int r, int head)
{
    return job->queries + ((size_t)r * (size_t)job->step->heads + (size_t)head) * (size_t)job->head.key_size;
}

/* The head as the step's input has it, with its gate behind. */
static const float *raw_query(const attending *job, int r, int head)
{
    return value_row(job->run, job->step->q, r) + (size_t)head * (size_t)(job->step->q.width / job->step->heads);
}

static head_view view_of(const attending *job, int r, int cache_head)
{
    const cache *c = job->step->cache;
    const batch *work = job->run->batch;
    head_view h = job->head;
    h.keys = job->memory + (size_t)cache_head * (h.page_bytes / (size_t)c->heads);
    h.values = c->value_in_key ? h.keys : h.keys + PAGE_CELLS * h.key_bytes;
    h.pages = work->pages[c->pool] + (size_t)work->rows[r].sequence * (size_t)job->run->limits->table_length;
    return h;
}

/* ---- Norms, RoPE and the store ---- */

/* One row's rotation, for each value that is turned. */
typedef struct turns {
    float *cosines, *sines;
} turns;

/* The angle is cut to one turn while it is still a double. */
static void find_turns(const rope *r, int position, turns out)
{
    const double full_turn = 6.283185307179586;
    int pairs = r->frequencies ? r->frequencies->inputs : 0;
    for (int m = 0; m < pairs; m++) {
        double angle = (double)position * floats_of(r->frequencies)[m];
        float within = (float)(angle - full_turn * rint(angle * (1 / full_turn)));
        int first = r->adjacent ? 2 * m : m, second = first + (r->adjacent ? 1 : pairs);
        out.cosines[first] = out.cosines[second] = r->magnitude * cosf(within);
        out.sines[second] = r->magnitude * sinf(within);
        out.sines[first] = -out.sines[second];
    }
}

static void turn_head(const attending *job, turns by, float *head)
{
    const rope *r = &job->step->rope;
    if (r->frequencies)
        job->run->kernels->turn(head + r->offset, by.cosines, by.sines, r->frequencies->inputs, r->adjacent);
}

static void encode_head(const kernels *k, quant_type type, const float *head, int size, void *cell)
{
    (type == QUANT_F16 ? k->to_halves : quant_describe(type)->encode)(head, cell, (size_t)size);
}

/* out = scale * norm(in), padded with zeros. */
static void norm_head(const kernels *k, float *out, const float *in, int size, norm n, float scale)
{
    int normed = n.gain ? n.gain->inputs : size;
    k->scale(out, in, scale * norm_factor(k, n, in, normed), floats_of(n.gain), normed);
    k->scale(out + normed, in + normed, scale, NULL, size - normed);
    memset(out + size, 0, (size_t)(ROUND_UP(size, GRAIN) - size) * sizeof *out);
}

static void store_head(const attending *job, int r, int cache_head, turns by, float *head)
{
    const step_run *run = job->run;
    const attend_step *a = job->step;
    const cache *c = a->cache;
    head_view h = view_of(job, r, cache_head);
    size_t index = (size_t)run->batch->rows[r].index, cell = index % PAGE_CELLS;
    uint8_t *page = job->memory + (size_t)h.pages[index / PAGE_CELLS] * h.page_bytes;

    norm_head(run->kernels, head, value_row(run, a->k, r) + (size_t)cache_head * (size_t)c->key_size, c->key_size,
              a->k_norm, 1);
    turn_head(job, by, head);
    encode_head(run->kernels, h.key_type, head, h.key_size, page + (h.keys - job->memory) + cell * h.key_bytes);
    if (c->value_in_key)
        return;
    norm_head(run->kernels, head, value_row(run, a->v, r) + (size_t)cache_head * (size_t)c->value_size, c->value_size,
              a->v_norm, 1);
    encode_head(run->kernels, h.value_type, head, h.value_size, page + (h.values - job->memory) + cell * h.value_bytes);
}

static void prepare_row(void *context, int r, int worker)
{
    const attending *job = context;
    const attend_step *a = job->step;
    float *room = worker_room(job, worker);
    turns by = {room, room + job->head.key_size};
    find_turns(&a->rope, job->run->batch->rows[r].position, by);
    for (int head = 0; head < a->heads; head++) {
        float *query = query_of(job, r, head);
        norm_head(job->run->kernels, query, raw_query(job, r, head), a->cache->key_size, a->q_norm, a->scale);
        turn_head(job, by, query);
    }
    for (int head = 0; a->k.id && head < a->cache->heads; head++)
        store_head(job, r, head, by, by.sines + job->head.key_size);
}

/* ---- Attention ---- */

static int first_visible(const attending *job, int r)
{
    int window = job->step->cache->window;
    return window ? MAX(0, job->run->batch->rows[r].index - (window - 1)) : 0;
}

static int visible_pages(const attending *job, int r)
{
    return job->run->batch->rows[r].index / PAGE_CELLS + 1 - first_visible(job, r) / PAGE_CELLS;
}

static int split_count(const attending *job, int r)
{
    int pages = (int)DIVIDE_UP(SPLIT_BYTES, job->head.page_bytes / (size_t)job->step->cache->heads);
    return MIN(MAX_SPLITS, DIVIDE_UP(visible_pages(job, r), pages));
}

static void add_query(attention *a, const attending *job, int r, int head, float *values)
{
    a->queries[a->count] = query_of(job, r, head);
    a->first[a->count] = first_visible(job, r);
    a->end[a->count] = job->run->batch->rows[r].index + 1;
    a->results[a->count++].values = values;
}

/* Merges the parts of one head's softmax with its sink, and writes the result. */
static void finish_head(const attending *job, int r, int head, const mixture *parts, int count)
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
}

static size_t partial_index(const attending *job, int r, int head, int split)
{
    return ((size_t)r * (size_t)job->step->heads + (size_t)head) * (size_t)job->splits + (size_t)split;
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
    a.head = view_of(job, r, cache_head);
    a.scratch = worker_room(job, worker);
    a.count = 0;
    for (int head = first_head; head < MIN(first_head + HEAD_BUNDLE, (cache_head + 1) * job->group); head++)
        add_query(&a, job, r, head,
                  job->partial_room + partial_index(job, r, head, split) * (size_t)job->head.value_size);

    int64_t first = first_visible(job, r), first_page = first / PAGE_CELLS, pages = visible_pages(job, r);
    a.first[0] = (int32_t)MAX(first, (first_page + pages * split / splits) * PAGE_CELLS);
    a.end[0] =
        (int32_t)MIN(job->run->batch->rows[r].index + 1, (first_page + pages * (split + 1) / splits) * PAGE_CELLS);
    job->run->kernels->attend_narrow(&a);
    for (int i = 0; i < a.count; i++)
        job->partial[partial_index(job, r, first_head + i, split)] = a.results[i];
}

static void merge_splits(void *context, int task, int worker)
{
    (void)worker;
    const attending *job = context;
    int r = task / job->step->heads, head = task % job->step->heads;
    finish_head(job, r, head, &job->partial[partial_index(job, r, head, 0)], split_count(job, r));
}

static const span *span_of(const batch *work, int r)
{
    const span *s = work->spans;
    while (r >= s->first + s->count)
        s++;
    return s;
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
        a.head = view_of(job, r, cache_head);
        a.scratch = values + (size_t)PANEL * (size_t)job->head.value_size;
        a.count = 0;
        for (int q = first; q < MIN(first + size, last); q++)
            add_query(&a, job, s->first + q / group, cache_head * group + q % group,
                      values + (size_t)a.count * (size_t)job->head.value_size);
        (wide ? run->kernels->attend_wide : run->kernels->attend_narrow)(&a);
        for (int i = 0, q = first; i < a.count; i++, q++)
            finish_head(job, s->first + q / group, cache_head * group + q % group, &a.results[i], 1);
    }
}

static void attend(const step_run *run)
{
    attending job = lay_out(run);
    const attend_step *a = job.step;
    job.memory = cache_memory(run, a->cache);
    run_light_tasks(run, run->rows, 4 * (a->heads ? a->q.width : a->k.width), prepare_row, &job);
    if (!a->heads)
        return;
    if (run->rows > FEW_ROWS) {
        run_tasks(run, a->cache->heads * run->rows, attend_tiles, &job);
        return;
    }
    for (int r = 0; r < run->rows; r++)
        job.splits = MAX(job.splits, split_count(&job, r));
    run_tasks(run, a->cache->heads * job.splits * job.bundles * run->rows, attend_split, &job);
    run_light_tasks(run, run->rows * a->heads, job.splits * job.head.value_size, merge_splits, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_attend = {attend, reserve};
