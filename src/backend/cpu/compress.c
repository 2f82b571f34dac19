/* compress. A task pools one block, from the rows of this run and from the ring. The ring is written last. */
#include "backend/cpu/convolution.h"
#include "backend/cpu/heads.h"
#include "backend/cpu/pages.h"

#include <float.h>
#include <string.h>

enum { ROOM_KEYS = 7 }; /* a pool's three arrays, values, scores, and a normed line of up to two keys */

typedef struct compression {
    const step_run *run;
    const compress_step *step;
    paged keys;
    int32_t *last_rows; /* of each block that this run ends */
    float *room;        /* for each worker */
} compression;

static compression lay_out(const step_run *run)
{
    const compress_step *c = &run->step->compress;
    compression job = {run, c, paged_of(run, c->cache), carve(run->scratch, (size_t)run->rows, sizeof(int32_t))};
    job.room = carve(run->scratch, (size_t)run->workers * ROOM_KEYS, (size_t)job.keys.shape.key_size * sizeof(float));
    return job;
}

static const float *norm_line(const compression *job, const float *in, float *out)
{
    const compress_step *c = job->step;
    const kernels *k = job->run->kernels;
    float sum = 0;
    for (int i = 0; i < c->in.width; i++)
        sum += in[i];
    for (int i = 0; i < c->in.width; i++)
        out[i] = in[i] - sum / (float)c->in.width;
    norm_run(k, out, out, c->in_norm, 0, c->in.width);
    if (c->in_bias)
        k->add_scaled(out, out, floats_of(c->in_bias), 1, c->in.width);
    return out;
}

/* Adds the token that is `age` before row `last`. */
static void pool_token(const compression *job, const pooling *p, int last, int age)
{
    const step_run *run = job->run;
    const compress_step *c = job->step;
    const row *at = &run->batch->rows[last];
    bool is_in_run = age <= last && at[-age].sequence == at->sequence;
    int index = at->index - age, size = c->cache->key_size, skipped = age < c->cache->stride ? c->in.width - size : 0;
    const float *in = is_in_run ? value_row(run, c->in, last - age) : ring_input(run, c->ring, at->sequence, index);
    float *values = p->peaks + p->count, *scores = values + p->count;
    if (c->gate.id) {
        const float *gate = (is_in_run ? value_row(run, c->gate, last - age) : in + c->in.width) + skipped;
        memcpy(scores, gate, (size_t)size * sizeof *scores);
    }
    if (c->gate_bias) {
        const float *bias = weight_line(c->gate_bias, 0, index % c->cache->stride);
        run->kernels->add_scaled(scores, scores, bias + skipped, 1, size);
    }
    if (c->in_norm.epsilon != 0)
        in = norm_line(job, in, scores + p->count);
    run->kernels->pool(p, memcpy(values, in + skipped, (size_t)size * sizeof *values), scores);
}

static void pool_block(void *context, int task, int worker)
{
    const compression *job = context;
    const compress_step *c = job->step;
    const kernels *k = job->run->kernels;
    int last = job->last_rows[task];
    const row *at = &job->run->batch->rows[last];
    head_view h = paged_view(&job->keys, job->run, last, 0);
    size_t size = (size_t)h.key_size;
    float *key = memset(job->room + (size_t)worker * ROOM_KEYS * size, 0, ROOM_KEYS * size * sizeof *key);
    pooling p = {key, key + size, key + 2 * size, h.key_size};
    for (size_t i = 0; i < size; i++)
        p.peaks[i] = -FLT_MAX;
    for (int age = MIN(c->ring->taps - 1, at->index); age >= 0; age--)
        pool_token(job, &p, last, age);
    for (size_t i = 0; i < size; i++)
        key[i] /= p.totals[i];

    norm_head(k, key, key, c->cache->key_size, c->norm, 1);
    turn_head(k, &c->rope, find_turns(&c->rope, at->position - (c->cache->stride - 1), p.totals, h.key_size), key);
    encode_head(k, h.key_type, key, h.key_size, paged_key(&job->keys, &h, at->index));
}

static void remember(const step_run *run, const span *rows, value v, int first_channel)
{
    convolution_remember(run, &(convolution){run->step->compress.ring, rows, first_channel, v.width,
                                             value_row(run, v, 0), (size_t)run->plan->values[v.id].width});
}

static void compress(const step_run *run)
{
    compression job = lay_out(run);
    const compress_step *c = job.step;
    int blocks = 0;
    for (int r = 0; r < run->rows; r++)
        if ((run->batch->rows[r].index + 1) % c->cache->stride == 0)
            job.last_rows[blocks++] = r;
    if (blocks)
        run_light_tasks(run, blocks, 4 * c->ring->taps * c->cache->key_size, pool_block, &job);
    for (const span *s = run->batch->spans; s < run->batch->spans + run->batch->span_count; s++) {
        remember(run, s, c->in, 0);
        if (c->gate.id)
            remember(run, s, c->gate, c->in.width);
    }
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

const step_code cpu_compress = {compress, reserve};
