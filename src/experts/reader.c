#include "experts/reader.h"

#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    THREADS = 16,
    IDLE_THREADS = 4,              /* for requests that are not urgent: an urgent one may have to wait behind them */
    SMALL_PIECE_BYTES = 256 << 10, /* a disk is only fast with many reads at once, so a lone expert is cut up */
    LARGE_PIECE_BYTES = 1 << 20,
};

typedef struct queue {
    read_request *first, *last;
} queue;

struct reader {
    monitor *work;   /* guards all but `finished` */
    queue queues[2]; /* by `urgent`: the requests that have pieces left to begin */
    int under_way[2];
    bool closing;
    uint64_t pieces_ended, file_bytes, file_us;
    int file_reads;
    int64_t file_since_us;

    monitor *done;
    _Atomic(read_request *) finished;
    thread *threads[THREADS];
};

static void enqueue(reader *r, read_request *request, bool urgent)
{
    queue *q = &r->queues[urgent];
    request->urgent = urgent;
    request->next = NULL;
    request->previous = q->last;
    *(q->last ? &q->last->next : &q->first) = request;
    q->last = request;
}

static void dequeue(reader *r, const read_request *request)
{
    queue *q = &r->queues[request->urgent];
    *(request->previous ? &request->previous->next : &q->first) = request->next;
    *(request->next ? &request->next->previous : &q->last) = request->previous;
}

static read_request *next_request(const reader *r)
{
    if (r->queues[true].first)
        return r->queues[true].first;
    return !r->under_way[true] && r->under_way[false] < IDLE_THREADS ? r->queues[false].first : NULL;
}

static read_part cut_piece(reader *r, read_request *request)
{
    read_part piece = request->parts[request->part];
    bool many_wait = request->urgent && request->next && request->next->next && request->next->next->next;
    size_t done = request->part_done_bytes, left = piece.bytes - done;
    size_t most = many_wait ? LARGE_PIECE_BYTES : SMALL_PIECE_BYTES;
    piece.bytes = left < most + most / 2 ? left : most;
    piece.to += done;
    if (piece.file)
        piece.offset += done;
    else
        piece.from += done;

    request->pieces_under_way++;
    request->part_done_bytes = piece.bytes < left ? done + piece.bytes : 0;
    if (piece.bytes == left && ++request->part == EXPERT_PARTS)
        dequeue(r, request);
    return piece;
}

static void hand_back(reader *r, read_request *request)
{
    request->next = atomic_load(&r->finished);
    while (!atomic_compare_exchange_weak(&r->finished, &request->next, request))
        ;
    monitor_lock(r->done);
    monitor_wake_all(r->done);
    monitor_unlock(r->done);
}

/* Lets go of the lock meanwhile. */
static void read_piece(reader *r, read_request *request)
{
    read_part piece = cut_piece(r, request);
    bool urgent = request->urgent;
    r->under_way[urgent]++;
    if (piece.file && !r->file_reads++)
        r->file_since_us = clock_us();
    bool more = next_request(r) != NULL;
    monitor_unlock(r->work);
    for (int i = 0; more && i < 2; i++) /* threads wake each other, so that the caller pays for only one */
        monitor_wake_one(r->work);

    int code = 0;
    if (piece.file)
        code = direct_file_read(piece.file, piece.to, piece.offset, piece.bytes);
    else
        memcpy(piece.to, piece.from, piece.bytes);

    monitor_lock(r->work);
    r->pieces_ended++;
    r->under_way[urgent]--;
    if (piece.file) {
        int64_t now_us = clock_us();
        r->file_us += (uint64_t)(now_us - r->file_since_us);
        r->file_since_us = now_us;
        r->file_bytes += code ? 0 : piece.bytes;
        r->file_reads--;
    }
    if (code) {
        request->failed_file = piece.file;
        request->code = code;
    }
    if (!--request->pieces_under_way && request->part == EXPERT_PARTS)
        hand_back(r, request);
}

static void serve(void *context)
{
    reader *r = context;
    monitor_lock(r->work);
    while (!r->closing) {
        read_request *request = next_request(r);
        if (request)
            read_piece(r, request);
        else
            monitor_wait(r->work, -1);
    }
    monitor_unlock(r->work);
}

reader *reader_open(error *err)
{
    reader *r = calloc(1, sizeof *r);
    bool ok = r ? (r->work = monitor_open(err)) && (r->done = monitor_open(err)) : FAIL_NO_MEMORY(err);
    for (int i = 0; ok && i < THREADS; i++)
        ok = (r->threads[i] = thread_start(serve, r, err)) != NULL;
    if (ok)
        return r;
    reader_close(r);
    return NULL;
}

void reader_close(reader *r)
{
    if (!r)
        return;
    if (r->work) {
        monitor_lock(r->work);
        r->closing = true;
        monitor_wake_all(r->work);
        monitor_unlock(r->work);
    }
    for (int i = 0; i < THREADS; i++)
        thread_join(r->threads[i]);
    monitor_close(r->work);
    monitor_close(r->done);
    free(r);
}

void reader_clear(reader *r)
{
    monitor_lock(r->work);
    r->queues[false] = r->queues[true] = (queue){0};
    while (r->under_way[false] || r->under_way[true])
        monitor_wait(r->work, 1000);
    atomic_store(&r->finished, NULL);
    monitor_unlock(r->work);
}

void reader_start(reader *r, read_request *request, bool urgent)
{
    monitor_lock(r->work);
    bool was_empty = !r->queues[urgent].first;
    enqueue(r, request, urgent);
    monitor_unlock(r->work);
    if (was_empty)
        monitor_wake_one(r->work);
}

void reader_hurry(reader *r, read_request *request)
{
    monitor_lock(r->work);
    if (!request->urgent && request->part < EXPERT_PARTS) {
        dequeue(r, request);
        enqueue(r, request, true);
        monitor_wake_one(r->work);
    }
    monitor_unlock(r->work);
}

read_request *reader_finished(reader *r)
{
    return atomic_load(&r->finished) ? atomic_exchange(&r->finished, NULL) : NULL;
}

static uint64_t pieces_ended(reader *r)
{
    monitor_lock(r->work);
    uint64_t count = r->pieces_ended;
    monitor_unlock(r->work);
    return count;
}

static bool wait_until(reader *r, int64_t deadline_us)
{
    monitor_lock(r->done);
    for (int64_t left_us; !atomic_load(&r->finished) && (left_us = deadline_us - clock_us()) > 0;)
        monitor_wait(r->done, left_us);
    monitor_unlock(r->done);
    return atomic_load(&r->finished) != NULL;
}

bool reader_wait(reader *r, int64_t patience_us)
{
    for (;;) {
        uint64_t before = pieces_ended(r);
        if (wait_until(r, clock_us() + patience_us))
            return true;
        if (pieces_ended(r) == before)
            return false;
    }
}

void reader_totals(reader *r, uint64_t *file_bytes, uint64_t *file_us)
{
    monitor_lock(r->work);
    *file_bytes = r->file_bytes;
    *file_us = r->file_us;
    monitor_unlock(r->work);
}
