/* What the code of a step gets from its program, and what it gives. */
#pragma once

#include "backend/cpu/kernels.h"
#include "base/pool.h"
#include "plan/backend.h"

#include <math.h>

/* Cuts aligned pieces off a buffer. Without a buffer it only counts, so the code that lays memory out also measures
 * it. The count stops at a size that no allocation meets. */
typedef struct carver {
    char *base;
    size_t used_bytes;
} carver;

void *carve(carver *c, size_t count, size_t item_bytes);

/* Routed experts that the program does not own, during one run. */
typedef struct expert_supply {
    expert_source *source;
    int layer;
    const experts_step *next; /* in a wide run, the layer after this one; else NULL */
    int held_ahead;           /* so many of this layer's first experts are held already */
    bool failed;
    error *err;
} expert_supply;

typedef struct step_run {
    const step *step;
    const plan *plan;
    const program_limits *limits;
    int rows;    /* of the step's result */
    int workers; /* the bound on a task's `worker` */
    carver *scratch;

    /* Only while running. */
    const batch *batch;
    const kernels *kernels;
    pool *pool;
    int threads;
    float *const *values; /* by id */
    void *const *caches;
    const void *kept;      /* what `keep` made */
    expert_supply *supply; /* NULL without tiers */

    /* The packed copy, or NULL, of: each matrix of a project; a table; a merge's gates; a shared expert's gate, up and
     * down. */
    const void *const *packed;
} step_run;

typedef struct step_code {
    void (*run)(const step_run *run);

    /* Optional. Carves the scratch that `run` would, which is no less for more rows. */
    void (*reserve)(const step_run *run);

    /* Optional. Carves what the step works out once from its weights, and fills it unless the carver only counts. */
    void *(*keep)(const step *s, carver *memory);

    /* Optional. The weights or state with which a worker's share of the step begins. It carves no scratch. */
    pool_reading (*reads_first)(const step_run *run, int worker);
} step_code;

extern const step_code cpu_embed, cpu_project, cpu_combine, cpu_gather, cpu_route, cpu_experts, cpu_attend, cpu_delta,
    cpu_short_conv, cpu_join, cpu_merge, cpu_spread, cpu_lookup, cpu_inject, cpu_compress, cpu_select,
    cpu_sparse_attend, cpu_adjust;

/* Of one page, or of one sequence. */
size_t cpu_page_bytes(const cache *c);
size_t cpu_ring_bytes(const cache *c);
size_t cpu_matrix_bytes(const cache *c);

/* For copy_cache. `memory` is that of the whole cache. */
void cpu_copy_page(const cache *c, void *memory, const cache_copy *copy);
void cpu_copy_ring(const cache *c, void *memory, const cache_copy *copy);
void cpu_copy_matrix(const cache *c, void *memory, const cache_copy *copy);

/* Runs the tasks on the step's threads, and waits for them. */
void run_tasks(const step_run *run, int count, pool_task *task, void *job);

/* The same for tasks that each go over about `width` floats, which may be too few to be worth a second thread. */
void run_light_tasks(const step_run *run, int count, int width, pool_task *task, void *job);

/* What a norm multiplies `x` by, before its gain; 1 if it is off. */
float norm_factor(const kernels *k, norm n, const float *x, int count);

/* out = norm(x), which is the run from `first` of those that the gain spans. */
void norm_run(const kernels *k, float *out, const float *x, norm n, int first, int count);

static inline float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

static inline float softplus(float x)
{
    return MAX(x, 0) + log1pf(expf(-fabsf(x)));
}

static inline const span *span_of(const batch *work, int r)
{
    const span *s = work->spans;
    while (r >= s->first + s->count)
        s++;
    return s;
}

static inline float *value_row(const step_run *run, value v, int r)
{
    return run->values[v.id] + (size_t)r * (size_t)run->plan->values[v.id].width + v.offset;
}

/* Asks for `count` floats, a few rows below `at` in rows of `stride`. A task that goes down some columns leaps too far
 * for the processor to foresee. */
static inline void prefetch_below(const float *at, size_t stride, int count)
{
    enum { ROWS_AHEAD = 4 };
    for (int i = 0; i < count; i += ALIGNMENT / 4)
        __builtin_prefetch((const void *)((uintptr_t)(at + i) + ROWS_AHEAD * stride * sizeof *at));
}

/* The same for columns of a value. Returns them in row r. */
static inline float *value_columns(const step_run *run, value v, int r, int first, int count)
{
    float *at = value_row(run, v, r) + first;
    if (run->rows > FEW_ROWS)
        prefetch_below(at, (size_t)run->plan->values[v.id].width, count);
    return at;
}

static inline void *cache_memory(const step_run *run, const cache *c)
{
    return run->caches[plan_cache_index(run->plan, c)];
}

static inline size_t packed_matrix_bytes(const weight *w)
{
    return ROUND_UP((size_t)w->outputs, PACKED_LINES) * weight_line_bytes(w);
}

/* NULL for a weight that is off. */
static inline const float *floats_of(const weight *w)
{
    return w ? w->data : NULL;
}
