/* What attend and sparse_attend share: all that comes before the kernels, and after them. */
#pragma once

#include "backend/cpu/pages.h"

enum {
    MAX_SPLITS = 16,
    WIDE_QUERIES = 32, /* that see much the same cells, from which the wide kernel pays */
};

typedef struct attending {
    const step_run *run;
    const attend_step *step;
    paged cells;
    int group, bundles, splits;
    float *queries;      /* by row and head, padded */
    mixture *partial;    /* by row, head and split, in a run of few rows */
    float *partial_room; /* their values */
    float *room;         /* for each worker: PANEL values, and a kernel's scratch */
    size_t room_floats;
} attending;

attending attending_lay_out(const step_run *run, const attend_step *a);

/* Makes the queries, and stores the keys and values. */
void attending_prepare(attending *job);

/* Merges the parts of one head's softmax with its sink. Writes the result, and returns where. */
float *attending_finish(const attending *job, int r, int head, const mixture *parts, int count);

static inline float *worker_room(const attending *job, int worker)
{
    return job->room + (size_t)worker * job->room_floats;
}

static inline float *query_of(const attending *job, int r, int head)
{
    return job->queries + ((size_t)r * (size_t)job->step->heads + (size_t)head) * (size_t)job->cells.shape.key_size;
}

static inline size_t partial_index(const attending *job, int r, int head, int split)
{
    return ((size_t)r * (size_t)job->step->heads + (size_t)head) * (size_t)job->splits + (size_t)split;
}

static inline float *partial_values(const attending *job, int r, int head, int split)
{
    return job->partial_room + partial_index(job, r, head, split) * (size_t)job->cells.shape.value_size;
}

static inline int first_visible(const attending *job, int r)
{
    int window = job->step->cache->window;
    return window ? MAX(0, job->run->batch->rows[r].index - (window - 1)) : 0;
}
