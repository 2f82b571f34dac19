/* A ring keeps the input of index i in slot i % slots, so taking rows back needs no work. */
#include "backend/cpu/convolution.h"

#include <string.h>

static int ring_slots(const cache *ring)
{
    return ring->taps - 1 + MAX_TENTATIVE;
}

size_t cpu_ring_bytes(const cache *c)
{
    return (size_t)ring_slots(c) * (size_t)c->channels * sizeof(float);
}

void cpu_copy_ring(const cache *c, void *memory, const cache_copy *copy)
{
    size_t line_bytes = (size_t)c->channels * sizeof(float);
    char *ring = (char *)memory + (size_t)copy->unit * cpu_ring_bytes(c), *stored = copy->stored;
    for (int line = 0; line < c->taps - 1; line++, stored += line_bytes) {
        int index = cache_copy_ring_index(copy, c, line);
        char *own = ring + (size_t)(MAX(index, 0) % ring_slots(c)) * line_bytes;
        if (index >= 0)
            memcpy(copy->to_device ? own : stored, copy->to_device ? stored : own, line_bytes);
        else if (!copy->to_device)
            memset(stored, 0, line_bytes);
    }
}

void *convolution_keep_taps(const weight *taps, carver *memory)
{
    size_t channels = (size_t)taps->outputs, count = (size_t)taps->inputs;
    float *turned = carve(memory, channels * count, sizeof *turned);
    for (size_t i = 0; turned && i < channels * count; i++)
        turned[i % count * channels + i / count] = floats_of(taps)[i];
    return turned;
}

float *ring_input(const step_run *run, const cache *ring, int sequence, int index)
{
    size_t slot = (size_t)sequence * (size_t)ring_slots(ring) + (size_t)(index % ring_slots(ring));
    return (float *)cache_memory(run, ring) + slot * (size_t)ring->channels;
}

static float *ring_of(const step_run *run, const convolution *c)
{
    size_t sequence = (size_t)run->batch->rows[c->rows->first].sequence;
    return (float *)cache_memory(run, c->ring) + sequence * (cpu_ring_bytes(c->ring) / sizeof(float)) +
           c->first_channel;
}

void convolution_run(const step_run *run, const convolution *c, int first_row, int rows, float *out, size_t out_stride)
{
    size_t channels = (size_t)c->ring->channels;
    int slots = ring_slots(c->ring), start = run->batch->rows[c->rows->first].index;
    int reach = c->ring->taps - 1, apart = MAX(c->dilation, 1), taps = apart > 1 ? reach / apart + 1 : reach + 1;
    const float *ring = ring_of(run, c), *in = c->in + (size_t)c->rows->first * c->in_stride;
    for (int i = first_row - c->rows->first, end = i + rows; i < end; i++, out += out_stride) {
        const float *inputs[MAX_TAPS];
        int count = start + i >= reach ? taps : (start + i) / apart + 1;
        for (int t = 0, from = i - (count - 1) * apart; t < count; t++, from += apart)
            inputs[t] =
                from >= 0 ? in + (size_t)from * c->in_stride : ring + (size_t)((start + from) % slots) * channels;
        const float *first_tap = (const float *)run->kept + (size_t)(taps - count) * channels + c->first_channel;
        run->kernels->convolve(out, inputs, first_tap, channels, count, c->channels);
    }
}

void convolution_remember(const step_run *run, const convolution *c)
{
    int slots = ring_slots(c->ring), start = run->batch->rows[c->rows->first].index;
    float *ring = ring_of(run, c);
    for (int i = MAX(0, c->rows->count - slots); i < c->rows->count; i++)
        memcpy(ring + (size_t)((start + i) % slots) * (size_t)c->ring->channels,
               c->in + (size_t)(c->rows->first + i) * c->in_stride, (size_t)c->channels * sizeof *ring);
}

/* ---- short_conv ---- */

enum { TASK_CHANNELS = 128 };

typedef struct gating {
    const step_run *run;
    float *products; /* b * z, a line for each row */
    int pieces;      /* of the channels */
} gating;

static gating lay_out(const step_run *run)
{
    int channels = run->step->out.width;
    return (gating){run, carve(run->scratch, (size_t)run->rows, (size_t)channels * sizeof(float)),
                    DIVIDE_UP(channels, TASK_CHANNELS)};
}

static void gate_and_convolve(void *context, int task, int worker)
{
    (void)worker;
    const gating *job = context;
    const step_run *run = job->run;
    const short_conv_step *s = &run->step->short_conv;
    const span *rows = &run->batch->spans[task / job->pieces];
    size_t width = (size_t)s->ring->channels;
    int first = task % job->pieces * TASK_CHANNELS, count = MIN(TASK_CHANNELS, s->ring->channels - first);
    for (int r = rows->first; r < rows->first + rows->count; r++) {
        const float *b = value_row(run, s->in, r) + first;
        run->kernels->scale(job->products + (size_t)r * width + first, b, 1, b + 2 * width, count);
    }
    convolution c = {s->ring, rows, first, count, job->products + first, width};
    convolution_run(run, &c, rows->first, rows->count, value_row(run, run->step->out, rows->first) + first, width);
    convolution_remember(run, &c);
    for (int r = rows->first; r < rows->first + rows->count; r++) {
        float *out = value_row(run, run->step->out, r) + first;
        run->kernels->scale(out, out, 1, value_row(run, s->in, r) + width + first, count);
    }
}

static void short_conv(const step_run *run)
{
    gating job = lay_out(run);
    int spans = run->batch->span_count;
    run_light_tasks(run, spans * job.pieces, run->rows / spans * 4 * TASK_CHANNELS, gate_and_convolve, &job);
}

static void reserve(const step_run *run)
{
    lay_out(run);
}

static void *keep(const step *s, carver *memory)
{
    return convolution_keep_taps(s->short_conv.taps, memory);
}

const step_code cpu_short_conv = {short_conv, reserve, keep};

/* ---- join ---- */

static void make_line(const step_run *run, int r, float *line)
{
    const join_step *j = &run->step->join;
    norm_run(run->kernels, line, value_row(run, j->state, r), j->state_norms[0], 0, j->in.width);
    norm_run(run->kernels, line, line, j->state_norms[1], 0, j->in.width);
}

static float *ring_line(const step_run *run, const row *at, int index)
{
    return ring_input(run, run->step->join.ring, at->sequence, index);
}

static void join_row(void *job, int r, int worker)
{
    (void)worker;
    const step_run *run = job;
    const join_step *j = &run->step->join;
    const row *at = &run->batch->rows[r];
    float *out = value_row(run, run->step->out, r), *before = out + j->in.width;
    norm_run(run->kernels, out, value_row(run, j->in, r), j->norm, 0, j->in.width);
    if (r && at[-1].sequence == at->sequence)
        make_line(run, r - 1, before);
    else if (at->index)
        memcpy(before, ring_line(run, at, at->index - 1), (size_t)j->in.width * sizeof *before);
    else
        memset(before, 0, (size_t)j->in.width * sizeof *before);
}

static void join(const step_run *run)
{
    step_run job = *run;
    const join_step *j = &run->step->join;
    run_light_tasks(run, run->rows, 2 * run->step->out.width, join_row, &job);
    for (const span *s = run->batch->spans; j->state.id && s < run->batch->spans + run->batch->span_count; s++)
        for (int r = s->first + MAX(0, s->count - ring_slots(j->ring)); r < s->first + s->count; r++)
            make_line(run, r, ring_line(run, &run->batch->rows[r], run->batch->rows[r].index));
}

const step_code cpu_join = {join};
