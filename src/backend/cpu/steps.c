#include "backend/cpu/steps.h"

#include "base/machine.h"

#include <math.h>

enum { FLOATS_WORTH_SHARING = 2048 }; /* fetching them takes about what it costs to hand rows to another core */

void *carve(carver *c, size_t count, size_t item_bytes)
{
    const size_t most = (size_t)1 << 56;
    void *piece = c->base ? c->base + c->used_bytes : NULL;
    size_t bytes = item_bytes && count > most / item_bytes ? most : count * item_bytes;
    c->used_bytes = MIN(most, c->used_bytes + ROUND_UP(bytes, ALIGNMENT));
    return piece;
}

typedef struct shared_job {
    pool_task *task;
    void *job;
} shared_job;

/* Every thread must round as the caller's does, which cpu_run has set. */
static void run_task(void *context, int task, int worker)
{
    const shared_job *shared = context;
    if (worker)
        machine_flush_subnormals(true);
    shared->task(shared->job, task, worker);
}

void run_tasks(const step_run *run, int count, pool_task *task, void *job)
{
    pool_run(run->pool, run->threads, count, run_task, &(shared_job){task, job});
}

void run_light_tasks(const step_run *run, int count, int width, pool_task *task, void *job)
{
    bool worth_sharing = (int64_t)count * width >= FLOATS_WORTH_SHARING;
    pool_run(run->pool, worth_sharing ? run->threads : 1, count, run_task, &(shared_job){task, job});
}

float norm_factor(const kernels *k, norm n, const float *x, int count)
{
    return n.epsilon == 0 ? 1 : 1 / sqrtf(k->dot(x, x, count) / (float)count + n.epsilon);
}

void norm_run(const kernels *k, float *out, const float *x, norm n, int first, int count)
{
    k->scale(out, x, norm_factor(k, n, x, count), n.gain ? floats_of(n.gain) + first : NULL, count);
}
