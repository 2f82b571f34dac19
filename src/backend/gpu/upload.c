/* Puts a program's weights on the device. Several threads each read the file into a pinned buffer and send it on, so
 * reading and sending overlap. */
#include "backend/gpu/program.h"

#include "base/file.h"
#include "base/thread.h"
#include "quant/codebooks.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 4 << 20, MOST_SENDERS = 8, BYTES_PER_SENDER = 64 << 20 };

/* The weights' part of the allocation is made a chunk at a time, with zeros in the gaps. */
typedef struct upload {
    const program *p;
    atomic_size_t next_chunk, sent_bytes;
    atomic_bool failed;
} upload;

typedef struct sender {
    upload *job;
    progress report; /* only for the caller's thread */
    size_t reported_bytes;
    thread *thread;
    bool failed;
    error failure;
} sender;

typedef struct chunk {
    uint8_t *data;
    size_t at, bytes;
} chunk;

/* Copies the part that falls in the chunk, and returns its size. */
static size_t fill(const chunk *c, size_t at, const void *data, size_t byte_count, bool mapped)
{
    size_t first = MAX(at, c->at), end = MIN(at + byte_count, c->at + c->bytes);
    if (first >= end)
        return 0;
    const uint8_t *from = (const uint8_t *)data + (first - at);
    memcpy(c->data + (first - c->at), from, end - first);
    if (mapped)
        file_release_pages(from, end - first);
    return end - first;
}

static void clear(const chunk *c, size_t at, size_t end)
{
    size_t first = MAX(at, c->at);
    end = MIN(end, c->at + c->bytes);
    if (first < end)
        memset(c->data + (first - c->at), 0, end - first);
}

static size_t fill_weight(const program *p, const chunk *c, const weight *w, const placed_weight *where)
{
    size_t matrix_bytes = weight_matrix_bytes(w), copied = 0;
    size_t end = where->scales_at + scales_bytes(w);
    if (where->on_host || where->at >= c->at + c->bytes || end <= c->at)
        return 0;
    if (!where->in_tiers)
        clear(c, where->at + weight_bytes(w), where->table_at);
    for (int m = 0; m < w->matrices && !where->in_tiers; m++) {
        size_t at = where->at + (size_t)m * matrix_bytes;
        const uint8_t *address = p->base + at;
        copied += fill(c, at, weight_line(w, m, 0), matrix_bytes, w->mapped);
        if (where->has_table)
            fill(c, where->table_at + (size_t)m * sizeof address, &address, sizeof address, false);
    }
    size_t first_bytes = in_scales_bytes(w);
    fill(c, where->scales_at, w->in_scales, first_bytes, false);
    fill(c, where->scales_at + first_bytes, first_bytes ? (const void *)w->out_scales : w->scales,
         scales_bytes(w) - first_bytes, false);
    return copied;
}

static size_t fill_chunk(const program *p, const chunk *c)
{
#define FILL_BOOK(name)                                                                                                \
    fill(c, p->codebooks_at + offsetof(gpu_codebooks, name), codebook_##name, sizeof codebook_##name, false)
    FILL_BOOK(iq1), FILL_BOOK(iq2_xxs), FILL_BOOK(iq2_xs), FILL_BOOK(iq2_s), FILL_BOOK(iq3_xxs), FILL_BOOK(iq3_s);
#undef FILL_BOOK
    size_t copied = 0;
    for (int i = 0; i < p->plan->weight_count; i++)
        copied += fill_weight(p, c, p->plan->weights[i], p->weights + i);
    return copied;
}

static void report_progress(sender *s, size_t sent_bytes)
{
    if (s->report.advance && sent_bytes > s->reported_bytes)
        s->report.advance(s->report.context, sent_bytes - s->reported_bytes);
    s->reported_bytes = sent_bytes;
}

static void send_chunks(void *context)
{
    sender *s = context;
    upload *job = s->job;
    const program *p = job->p;
    size_t all = p->uploaded_bytes;
    gpu_queue *queue = gpu_queue_open(p->device->index, &s->failure);
    uint8_t *buffer = queue ? gpu_allocate(GPU_HOST_MEMORY, MIN(all, (size_t)CHUNK_BYTES), &s->failure) : NULL;
    s->failed = !buffer;
    while (!s->failed && !job->failed) {
        size_t at = atomic_fetch_add(&job->next_chunk, 1) * CHUNK_BYTES;
        if (at >= all)
            break;
        chunk c = {buffer, at, MIN(all - at, (size_t)CHUNK_BYTES)};
        size_t copied = fill_chunk(p, &c);
        gpu_copy(queue, p->base + at, buffer, c.bytes);
        s->failed = !gpu_wait(queue, &s->failure);
        report_progress(s, atomic_fetch_add(&job->sent_bytes, copied) + copied);
    }
    if (s->failed)
        job->failed = true;
    gpu_free(GPU_HOST_MEMORY, buffer);
    gpu_queue_close(queue);
}

bool program_upload(program *p, progress report, error *err)
{
    upload job = {.p = p};
    sender senders[MOST_SENDERS] = {{.job = &job, .report = report}};
    int count = (int)MIN((size_t)MOST_SENDERS, DIVIDE_UP(p->uploaded_bytes, BYTES_PER_SENDER));
    for (int i = 1; i < count; i++) { /* a thread that cannot start leaves its share to the others */
        senders[i].job = &job;
        senders[i].thread = thread_start(send_chunks, senders + i, NULL);
    }
    send_chunks(senders);
    for (int i = 1; i < count; i++)
        thread_join(senders[i].thread);
    for (int i = 0; i < count; i++)
        if (senders[i].failed)
            return FAIL(err, senders[i].failure.status, "%s", senders[i].failure.message);
    size_t all = 0;
    for (int i = 0; i < p->plan->weight_count; i++)
        all += p->weights[i].in_tiers ? 0 : weight_bytes(p->plan->weights[i]);
    report_progress(senders, all);
    return true;
}
