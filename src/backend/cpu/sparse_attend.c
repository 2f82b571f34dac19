/* sparse_attend. Each row has cells of its own, so a kernel gets heads of one row. Scattered cells are first copied
 * side by side into a few pages of the worker's, in the cache's type, and the kernels of attend run on those.
 *
 * In a run of few rows, a row's cells are split among tasks by their number alone. */
#include "backend/cpu/attend.h"
#include "backend/cpu/heads.h"

#include <math.h>
#include <string.h>

enum {
    GATHERED_PAGES = 4,
    GATHERED_CELLS = GATHERED_PAGES * PAGE_CELLS,
    CELLS_AHEAD = 4,  /* asked for while one is copied */
    MERGED_HEADS = 8, /* in a task */
};

typedef struct sparse_job {
    attending all;
    const sparse_attend_step *step;
    paged summary;
    int bundle_heads;
    uint8_t *gathered; /* for each worker */
    size_t gathered_bytes;
    float *spare; /* for each worker, PANEL values */
} sparse_job;

/* Of a worker's page, which has one head. */
static size_t own_page_bytes(const paged *p)
{
    return PAGE_CELLS * (p->shape.key_bytes + (p->cache->value_in_key ? 0 : p->shape.value_bytes));
}

static sparse_job lay_out(const step_run *run)
{
    const sparse_attend_step *s = &run->step->sparse_attend;
    sparse_job job = {attending_lay_out(run, &s->attend), s};
    if (s->summary)
        job.summary = paged_of(run, s->summary);
    job.bundle_heads = job.all.group >= WIDE_QUERIES ? PANEL : HEAD_BUNDLE;
    job.all.bundles = DIVIDE_UP(job.all.group, job.bundle_heads);
    job.gathered_bytes = GATHERED_PAGES * own_page_bytes(s->summary ? &job.summary : &job.all.cells);
    job.gathered = carve(run->scratch, (size_t)run->workers, job.gathered_bytes);
    job.spare =
        carve(run->scratch, (size_t)run->workers * PANEL, (size_t)job.all.cells.shape.value_size * sizeof(float));
    return job;
}

/* The cells of one row are numbered from 0: first `scattered` ones, then a run of tokens. */
typedef struct sight {
    const float *chosen; /* NULL for all blocks */
    int scattered, count;
    int first_token; /* of the run */
} sight;

static sight sight_of(const sparse_job *job, int r)
{
    const sparse_attend_step *s = job->step;
    const step_run *run = job->all.run;
    int end = run->batch->rows[r].index + 1, stride = s->summary ? s->summary->stride : s->stride;
    sight seen = {.first_token = first_visible(&job->all, r)};
    if (s->chosen.id && end / stride > s->chosen.width)
        seen.chosen = value_row(run, s->chosen, r);
    if (s->summary) {
        seen.scattered = seen.chosen ? s->chosen.width : end / stride;
    } else if (seen.chosen) {
        seen.scattered = s->chosen.width * stride;
        seen.first_token = end - end % stride;
    }
    seen.count = seen.scattered + end - seen.first_token;
    return seen;
}

/* A power of two, which most counts of threads divide. */
static int split_count(const sight *seen)
{
    int splits = 1;
    while (splits < MAX_SPLITS && 2 * splits * PAGE_CELLS <= seen->count)
        splits *= 2;
    return splits;
}

/* Some heads of one row that share a cache head, and the cells that they still have to see. */
typedef struct errand {
    int r, worker, cache_head, first_head, heads;
    sight seen;
    int first, end;
    mixture results[PANEL]; /* the caller says where the values go */
} errand;

static void copy_cells(uint8_t *to, size_t page_bytes, const uint8_t *const *from, size_t cell_bytes, int count)
{
    for (int i = 0; i < count; i++) {
        for (size_t at = 0; i + CELLS_AHEAD < count && at < cell_bytes; at += ALIGNMENT)
            __builtin_prefetch(from[i + CELLS_AHEAD] + at);
        memcpy(to + (size_t)(i / PAGE_CELLS) * page_bytes + (size_t)(i % PAGE_CELLS) * cell_bytes, from[i], cell_bytes);
    }
}

/* The next `count` cells, which are scattered, become the first of a view. */
static head_view gather(const sparse_job *job, const errand *e, int count)
{
    static const int32_t own_pages[GATHERED_PAGES] = {0, 1, 2, 3};
    const paged *from = job->step->summary ? &job->summary : &job->all.cells;
    head_view h = paged_view(from, job->all.run, e->r, e->cache_head);
    const uint8_t *keys[GATHERED_CELLS], *values[GATHERED_CELLS];
    for (int i = 0, cell = e->first, stride = job->step->stride; i < count; i++, cell++) {
        if (job->step->summary) {
            keys[i] = values[i] = paged_block(from, &h, e->seen.chosen ? (int)e->seen.chosen[cell] : cell);
        } else {
            int index = (int)e->seen.chosen[cell / stride] * stride + cell % stride;
            keys[i] = paged_key(from, &h, index);
            values[i] = paged_value(from, &h, index);
        }
    }
    uint8_t *own = job->gathered + (size_t)e->worker * job->gathered_bytes;
    h.keys = h.values = own;
    h.pages = own_pages;
    h.page_bytes = own_page_bytes(from);
    copy_cells(own, h.page_bytes, keys, h.key_bytes, count);
    if (!from->cache->value_in_key) {
        h.values = own += PAGE_CELLS * h.key_bytes;
        copy_cells(own, h.page_bytes, values, h.value_bytes, count);
    }
    return h;
}

/* Points `a` at as many of the next cells as one kernel can take. */
static void take_cells(const sparse_job *job, errand *e, attention *a)
{
    int scattered = MIN(e->end, e->seen.scattered) - e->first, first = 0, count = e->end - e->first;
    if (scattered > 0) {
        count = DIVIDE_UP(scattered, DIVIDE_UP(scattered, GATHERED_CELLS));
        a->head = gather(job, e, count);
    } else {
        first = e->seen.first_token + e->first - e->seen.scattered;
        a->head = paged_view(&job->all.cells, job->all.run, e->r, e->cache_head);
    }
    for (int q = 0; q < a->count; q++) {
        a->first[q] = first;
        a->end[q] = first + count;
    }
    e->first += count;
}

static void absorb(const kernels *k, mixture *whole, const mixture *part, int size)
{
    float peak = MAX(whole->peak, part->peak), shares[] = {expf(whole->peak - peak), expf(part->peak - peak)};
    k->blend(whole->values, (const float *[]){whole->values, part->values}, shares, 2, size);
    whole->total = shares[0] * whole->total + shares[1] * part->total;
    whole->peak = peak;
}

static void run_errand(const sparse_job *job, errand *e)
{
    const kernels *k = job->all.run->kernels;
    size_t size = (size_t)job->all.cells.shape.value_size;
    float *spare = job->spare + (size_t)e->worker * PANEL * size;
    attention a;
    a.count = e->heads;
    a.scratch = worker_room(&job->all, e->worker) + PANEL * size;
    for (bool is_first = true; e->first < e->end; is_first = false) {
        for (int q = 0; q < a.count; q++) {
            a.queries[q] = query_of(&job->all, e->r, e->first_head + q);
            a.results[q].values = is_first ? e->results[q].values : spare + (size_t)q * size;
        }
        take_cells(job, e, &a);
        (a.count > HEAD_BUNDLE ? k->attend_wide : k->attend_narrow)(&a);
        for (int q = 0; q < a.count; q++)
            if (is_first)
                e->results[q] = a.results[q];
            else
                absorb(k, &e->results[q], &a.results[q], (int)size);
    }
}

/* With all of the row's cells. `bundle` counts through all cache heads. */
static errand errand_for(const sparse_job *job, int r, int bundle, int worker)
{
    int skipped = bundle % job->all.bundles * job->bundle_heads;
    errand e = {r, worker, bundle / job->all.bundles, .seen = sight_of(job, r)};
    e.first_head = e.cache_head * job->all.group + skipped;
    e.heads = MIN(job->bundle_heads, job->all.group - skipped);
    e.end = e.seen.count;
    return e;
}

/* Each head has `part_count` parts, which are job->all.splits apart from the next head's. */
static void finish_heads(const sparse_job *job, const errand *e, const mixture *parts, int part_count)
{
    const step_run *run = job->all.run;
    const rope *r = &job->step->attend.rope;
    int size = job->all.cells.shape.key_size;
    float *room = worker_room(&job->all, e->worker) + (size_t)PANEL * (size_t)job->all.cells.shape.value_size;
    turns back = job->step->turns_back ? find_turns(r, -run->batch->rows[e->r].position, room, size) : (turns){0};
    for (int q = 0; q < e->heads; q++, parts += job->all.splits) {
        float *out = attending_finish(&job->all, e->r, e->first_head + q, parts, part_count);
        if (job->step->turns_back)
            turn_head(run->kernels, r, back, out);
    }
}

static void attend_row(void *context, int task, int worker)
{
    const sparse_job *job = context;
    int rows = job->all.run->rows;
    errand e = errand_for(job, rows - 1 - task % rows, task / rows, worker);
    for (int q = 0; q < e.heads; q++)
        e.results[q].values = worker_room(&job->all, worker) + (size_t)q * (size_t)job->all.cells.shape.value_size;
    run_errand(job, &e);
    finish_heads(job, &e, e.results, 1);
}

static void attend_split(void *context, int task, int worker)
{
    const sparse_job *job = context;
    const attending *all = &job->all;
    int rows = all->run->rows, r = task % rows, split = task / rows % all->splits;
    errand e = errand_for(job, r, task / rows / all->splits, worker);
    int splits = split_count(&e.seen);
    if (split >= splits)
        return;
    e.first = pool_first_task(splits, e.seen.count, split);
    e.end = pool_first_task(splits, e.seen.count, split + 1);
    for (int q = 0; q < e.heads; q++)
        e.results[q].values = partial_values(all, r, e.first_head + q, split);
    run_errand(job, &e);
    for (int q = 0; q < e.heads; q++)
        all->partial[partial_index(all, r, e.first_head + q, split)] = e.results[q];
}

static void merge_splits(void *context, int task, int worker)
{
    const sparse_job *job = context;
    int rows = job->all.run->rows;
    errand e = {task % rows, worker, .first_head = task / rows * MERGED_HEADS, .seen = sight_of(job, task % rows)};
    e.heads = MIN(MERGED_HEADS, job->step->attend.heads - e.first_head);
    finish_heads(job, &e, &job->all.partial[partial_index(&job->all, e.r, e.first_head, 0)], split_count(&e.seen));
}

static void sparse_attend(const step_run *run)
{
    sparse_job job = lay_out(run);
    const attend_step *a = job.all.step;
    int errands = a->cache->heads * job.all.bundles * run->rows;
    attending_prepare(&job.all);
    job.all.splits = 1;
    if (run->rows > FEW_ROWS) {
        run_tasks(run, errands, attend_row, &job);
        return;
    }
    for (int r = 0; r < run->rows; r++) {
        sight seen = sight_of(&job, r);
        job.all.splits = MAX(job.all.splits, split_count(&seen));
    }
    run_tasks(run, errands * job.all.splits, attend_split, &job);
    run_light_tasks(run, run->rows * DIVIDE_UP(a->heads, MERGED_HEADS),
                    MERGED_HEADS * job.all.splits * a->cache->value_size, merge_splits, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_sparse_attend = {sparse_attend, reserve};
