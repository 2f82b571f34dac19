#include "engine/encoder.h"

#include "base/log.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEPT_LARGEST = 4, /* results take as much room as this many of the largest */
    MOST_KEPT = 64,
};

typedef struct result {
    fingerprint name;
    float *rows;
    size_t bytes;
} result;

struct encoder {
    const tower *network;
    backend *device;
    program *compiled;
    row *rows;
    int32_t *wanted, *pages;
    size_t kept_bytes;
    int kept_count;
    result kept[MOST_KEPT]; /* the latest used first */
};

static program_limits limits_of(const tower *t)
{
    int rows = tower_rows(t, t->most_tokens), pages = DIVIDE_UP(rows, PAGE_CELLS);
    return (program_limits){rows, t->most_tokens, .sequences = 1, .table_length = pages, .pages = {pages}};
}

static size_t result_bytes(const tower *t, size_t tokens)
{
    return tokens * (size_t)t->network.width * sizeof(float);
}

bool encoder_measure(const tower *t, backend *device, memory_need *need, error *err)
{
    const plan *p = t->network.plan;
    program_limits limits = limits_of(t);
    *need = (memory_need){0};
    if (!backend_accepts(device, p, err) || !device->measure(device, p, &limits, need, err))
        return false;
    need->host_bytes += KEPT_LARGEST * result_bytes(t, (size_t)t->most_tokens) + (size_t)limits.rows * sizeof(row);
    for (int i = 0; i < p->input_count; i++)
        need->host_bytes += (size_t)limits.rows * (size_t)p->inputs[i].width * sizeof(float);
    for (int i = 0; device->device.is_gpu && i < p->weight_count; i++)
        need->host_bytes += p->weights[i]->mapped ? 0 : weight_bytes(p->weights[i]);
    return true;
}

static bool prepare(encoder *e, error *err)
{
    program_limits limits = limits_of(e->network);
    e->rows = calloc((size_t)limits.rows, sizeof *e->rows);
    e->wanted = calloc((size_t)limits.wanted, sizeof *e->wanted);
    e->pages = calloc((size_t)limits.table_length, sizeof *e->pages);
    if (!e->rows || !e->wanted || !e->pages)
        return FAIL_NO_MEMORY(err);
    for (int i = 0; i < limits.table_length; i++)
        e->pages[i] = i;
    e->compiled = e->device->compile(e->device, e->network->network.plan, &limits, (progress){0}, err);
    return e->compiled != NULL;
}

encoder *encoder_open(const tower *t, backend *device, error *err)
{
    encoder *e = malloc(sizeof *e);
    if (e)
        *e = (encoder){t, device};
    if (e ? prepare(e, err) : FAIL_NO_MEMORY(err))
        return e;
    encoder_close(e);
    return NULL;
}

static void forget_oldest(encoder *e)
{
    result *oldest = &e->kept[--e->kept_count];
    e->kept_bytes -= oldest->bytes;
    free(oldest->rows);
}

void encoder_close(encoder *e)
{
    if (!e)
        return;
    while (e->kept_count)
        forget_oldest(e);
    e->device->discard(e->compiled);
    free(e->rows);
    free(e->wanted);
    free(e->pages);
    free(e);
}

const tower *encoder_tower(const encoder *e)
{
    return e->network;
}

/* `r` takes the first place, and those before `gap` move down. */
static const float *put_first(encoder *e, result r, int gap)
{
    memmove(e->kept + 1, e->kept, (size_t)gap * sizeof *e->kept);
    e->kept[0] = r;
    return r.rows;
}

const float *encoder_recall(encoder *e, const picture *p)
{
    for (int i = 0; i < e->kept_count; i++)
        if (fingerprint_equal(e->kept[i].name, p->name))
            return put_first(e, e->kept[i], i);
    return NULL;
}

/* The inputs of the largest image take over 100 MB, so they are held only meanwhile. */
static bool compute(encoder *e, const picture *p, results *out, error *err)
{
    const plan *steps = e->network->network.plan;
    int tokens = (int)p->shown.token_count, count = tower_rows(e->network, tokens);
    batch work = {e->rows, count, &(span){.count = count}, 1, e->wanted, tokens, {e->pages}};
    float *inputs[MAX_PORTS] = {0};
    bool ok = true;
    for (int i = 0; ok && i < steps->input_count; i++) {
        work.inputs[i] = inputs[i] = malloc((size_t)count * (size_t)steps->inputs[i].width * sizeof(float));
        ok = inputs[i] || FAIL_NO_MEMORY(err);
    }
    ok = ok && tower_lay_out(e->network, &p->resized, e->rows, e->wanted, inputs, err) &&
         e->device->run(e->compiled, &work, out, err);
    for (int i = 0; i < steps->input_count; i++)
        free(inputs[i]);
    return ok;
}

static bool check_finite(const float *values, size_t count, error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return FAIL(err, HEARTH_INVALID, "the image encoder's results are not finite: its weights may be damaged");
    return true;
}

const float *encoder_run(encoder *e, const picture *p, error *err)
{
    int64_t start_us = clock_us();
    size_t byte_count = result_bytes(e->network, p->shown.token_count);
    results out = {0};
    if (!compute(e, p, &out, err) || !check_finite(out.outputs[0], byte_count / sizeof(float), err))
        return NULL;
    size_t room_bytes = KEPT_LARGEST * result_bytes(e->network, (size_t)e->network->most_tokens);
    while (e->kept_count == MOST_KEPT || e->kept_bytes + byte_count > room_bytes)
        forget_oldest(e);
    float *rows = malloc(byte_count);
    if (!rows) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    memcpy(rows, out.outputs[0], byte_count);
    e->kept_bytes += byte_count;
    log_line(LOG_INFO, "encoded an image of %d x %d pixels as %zu tokens in %.0f ms", p->shown.width, p->shown.height,
             p->shown.token_count, (double)(clock_us() - start_us) / 1000);
    return put_first(e, (result){p->name, rows, byte_count}, e->kept_count++);
}
