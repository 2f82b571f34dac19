#include "engine/pipeline.h"

#include "base/thread.h"
#include "plan/run_shape.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_FILLING_BYTES = 64 << 20 }; /* on their way to the caches */

struct trip {
    packet parcel;
    trip *next;
    order head; /* as it was sent; in the end, with the failure */
    bool is_awaited, is_back, is_released;
    char *stored;     /* of a copy from the caches: all ranks' bytes */
    receipt *outcome; /* likewise */
    size_t filling_bytes;
};

struct pipeline {
    const placement *where;
    const memory_stage *compiled;
    cluster *ranks;
    courier copies;
    lane_set *own;
    size_t part_ends[MAX_RANKS][PART_COUNT]; /* where each rank's bytes end in a part's stored form */
    int32_t *told_tables;
    bytes changes;

    trip *oldest, *newest; /* under way */
    int runs;              /* among those */
    size_t filling_bytes;
    uint32_t epoch;
    bool is_spoilt, has_told; /* in this epoch */

    monitor *lock;
    int passed; /* trips under way that have left this rank's lanes; guarded */
};

static size_t table_entries(const pipeline *p)
{
    return (size_t)p->where->limits.sequences * (size_t)p->where->limits.table_length;
}

static size_t part_start(const pipeline *p, int rank, int part)
{
    return rank ? p->part_ends[rank - 1][part] : 0;
}

static size_t part_bytes(const pipeline *p, int rank, int part)
{
    return p->part_ends[rank][part] - part_start(p, rank, part);
}

/* ---- Coming back ---- */

static void leave_lanes(void *context, packet *parcel)
{
    pipeline *p = context;
    if (p->ranks)
        cluster_send(p->ranks, 1, CHANNEL_RING, &parcel->text);
    monitor_lock(p->lock);
    p->passed++;
    monitor_wake_all(p->lock);
    monitor_unlock(p->lock);
}

static void free_trip(trip *t)
{
    bytes_free(&t->parcel.text);
    if (t->head.kind == ORDER_COPY && t->head.copy.to_device)
        free(t->parcel.stored);
    free(t);
}

/* A rank that has failed sends no bytes, and its order says why. */
static void collect_parts(pipeline *p, trip *t)
{
    int part = t->head.copy.part;
    bytes piece = {0};
    for (int rank = 1; rank < cluster_size(p->ranks); rank++) {
        size_t size = part_bytes(p, rank, part);
        if (size && cluster_receive(p->ranks, rank, CHANNEL_CACHES, &piece, &t->head.failure) && piece.length == size)
            memcpy(t->stored + part_start(p, rank, part), piece.data, size);
    }
    bytes_free(&piece);
}

static void take_oldest(pipeline *p)
{
    trip *t = p->oldest;
    monitor_lock(p->lock);
    while (!p->passed)
        monitor_wait(p->lock, -1);
    p->passed--;
    monitor_unlock(p->lock);
    if (!p->ranks ||
        cluster_receive(p->ranks, cluster_size(p->ranks) - 1, CHANNEL_RING, &t->parcel.text, &t->head.failure))
        t->head.failure = packet_order(&t->parcel)->failure;
    if (t->outcome) {
        collect_parts(p, t);
        *t->outcome = (receipt){.failure = t->head.failure};
    }
    p->oldest = t->next;
    p->runs -= t->head.kind == ORDER_RUN;
    p->filling_bytes -= t->filling_bytes;
    p->is_spoilt |=
        t->head.failure.status && t->head.epoch == p->epoch && (t->head.kind == ORDER_RUN || t->filling_bytes);
    t->is_back = true;
    if (t->is_released)
        free_trip(t);
}

bool pipeline_wait(pipeline *p, trip *t, results *out, double *step_us, error *err)
{
    while (!t->is_back)
        take_oldest(p);
    if (t->head.failure.status) {
        p->has_told |= t->head.kind == ORDER_RUN && t->head.epoch == p->epoch;
        return FAIL(err, t->head.failure.status, "%s", t->head.failure.message);
    }
    *out = (results){0};
    if (t->head.kind == ORDER_READ) {
        out->outputs[0] = (const float *)(packet_order(&t->parcel) + 1);
        return true;
    }
    const plan *whole = p->where->whole;
    unpacked_run run = packet_read_run(&t->parcel);
    if (run.work.pick)
        out->candidates = (const candidate *)(t->parcel.text.data + run.values_at);
    else
        packet_read_values(&t->parcel, whole, whole->outputs, whole->output_count, out->outputs);
    if (step_us && run.work.step_us)
        memcpy(step_us, run.work.step_us, (size_t)whole->step_count * sizeof *step_us);
    return true;
}

void trip_release(trip *t)
{
    if (t && t->is_back)
        free_trip(t);
    else if (t)
        t->is_released = true;
}

void pipeline_drain(pipeline *p, int most_runs)
{
    while (p->oldest && (!most_runs || p->runs > most_runs))
        take_oldest(p);
}

/* ---- Setting out ---- */

static uint32_t present_epoch(pipeline *p)
{
    if (p->has_told && !p->runs) {
        p->epoch++;
        p->is_spoilt = p->has_told = false;
    }
    return p->epoch;
}

bool pipeline_steps_aside(pipeline *p)
{
    if (p->ranks || p->runs)
        return false;
    pipeline_drain(p, 0);
    present_epoch(p);
    return !p->is_spoilt;
}

/* Frees a trip that is not whole. */
static trip *set_out(pipeline *p, trip *t, error *err)
{
    if (!t || t->parcel.text.failed) {
        if (t)
            free_trip(t);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    if (p->ranks) /* after a loss, the own lanes need not work on it */
        cluster_check(p->ranks, &packet_order(&t->parcel)->failure);
    t->head = *packet_order(&t->parcel);
    *(p->oldest ? &p->newest->next : &p->oldest) = t;
    p->newest = t;
    p->runs += t->head.kind == ORDER_RUN;
    p->filling_bytes += t->filling_bytes;
    if (t->is_awaited && t == p->oldest)
        lanes_run(p->own, &t->parcel);
    else
        lanes_push(p->own, &t->parcel);
    return t;
}

static void list_changes(pipeline *p, const batch *work)
{
    const plan *whole = p->where->whole;
    if (p->changes.failed)
        bytes_free(&p->changes);
    bytes_truncate(&p->changes, 0);
    for (int pool = 0; pool < whole->pool_count; pool++) {
        const int32_t *told = p->told_tables + (size_t)pool * table_entries(p), *now = work->pages[pool];
        for (const span *s = work->spans; s < work->spans + work->span_count; s++) {
            table_part seen = run_table_part(work, s, whole->pool_windows[pool], p->where->limits.table_length);
            for (size_t i = seen.first; i < seen.first + seen.count; i++)
                if (told[i] != now[i])
                    bytes_append(&p->changes, &(page_change){pool, (int32_t)i, now[i]}, sizeof(page_change));
        }
    }
}

trip *pipeline_run(pipeline *p, const batch *work, run_manner manner, error *err)
{
    const plan *whole = p->where->whole;
    trip *t = calloc(1, sizeof *t);
    if (t) {
        order head = {
            .epoch = present_epoch(p),
            .run = {.timed_steps = work->step_us ? whole->step_count : 0, .keeps_logits = manner == RUN_KEPT}};
        t->is_awaited = manner == RUN_AWAITED;
        list_changes(p, work);
        packet_write_run(&t->parcel, head, work, &p->changes);
        if (!t->parcel.text.failed)
            packet_write_values(&t->parcel, whole, whole->inputs, work->drafts ? 0 : whole->input_count, work->inputs);
    }
    if (!set_out(p, t, err))
        return NULL;
    const page_change *changes = (const void *)p->changes.data;
    for (size_t i = 0; i < p->changes.length / sizeof *changes; i++)
        p->told_tables[(size_t)changes[i].pool * table_entries(p) + (size_t)changes[i].entry] = changes[i].page;
    return t;
}

static trip *make_trip(order head)
{
    trip *t = calloc(1, sizeof *t);
    if (t) {
        t->head = head;
        bytes_append(&t->parcel.text, &head, sizeof head);
    }
    return t;
}

trip *pipeline_read(pipeline *p, int index, bool was_kept, error *err)
{
    return set_out(p, make_trip((order){ORDER_READ, present_epoch(p), .read = {index, was_kept}}), err);
}

/* ---- The courier ---- */

static void send_parts(pipeline *p, int part, const char *stored)
{
    for (int rank = 1; rank < cluster_size(p->ranks); rank++) {
        bytes piece = {0};
        if (!part_bytes(p, rank, part))
            continue;
        bytes_append(&piece, stored + part_start(p, rank, part), part_bytes(p, rank, part));
        cluster_send(p->ranks, rank, CHANNEL_CACHES, &piece);
    }
}

static void copy_part(void *context, int part, const cache_copy *copy, receipt *outcome)
{
    pipeline *p = context;
    if (pipeline_steps_aside(p)) {
        memory_copy_part(p->compiled, p->where->stage_count, part, copy, &outcome->failure);
        return;
    }
    while (p->filling_bytes > MOST_FILLING_BYTES)
        take_oldest(p);
    trip *t =
        make_trip((order){ORDER_COPY, present_epoch(p), .copy = {part, copy->unit, copy->length, copy->to_device}});
    if (t && copy->to_device) {
        t->filling_bytes = p->part_ends[cluster_size(p->ranks) - 1][part];
        if ((t->parcel.stored = malloc(part_bytes(p, 0, part) + 1)))
            memcpy(t->parcel.stored, copy->stored, part_bytes(p, 0, part));
        else
            t->parcel.text.failed = true;
    } else if (t) {
        t->parcel.stored = t->stored = copy->stored;
        t->outcome = outcome;
    }
    if (!set_out(p, t, &outcome->failure))
        return;
    t->is_released = true;
    outcome->is_pending = !copy->to_device;
    if (copy->to_device)
        send_parts(p, part, copy->stored);
}

static void await_copy(void *context, const receipt *outcome)
{
    while (outcome->is_pending)
        take_oldest(context);
}

static bool is_cut_off(void *context)
{
    const pipeline *p = context;
    return p->ranks && !cluster_check(p->ranks, NULL);
}

const courier *pipeline_courier(const pipeline *p)
{
    return &p->copies;
}

/* ---- Opening and closing ---- */

/* A CPU's share keeps the rank's cores busy, so a thread of its own would add nothing but the handing over. */
static bool computes_on_cpu(const placement *where)
{
    for (const stage *s = where->stages; s < where->stages + where->stage_count && !s->lane; s++)
        if (s->device->device.is_gpu)
            return false;
    return true;
}

pipeline *pipeline_open(const placement *where, const memory_stage *compiled, cluster *ranks, error *err)
{
    pipeline *p = malloc(sizeof *p);
    if (!p) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    *p = (pipeline){where, compiled, ranks, {p, copy_part, await_copy, is_cut_off}};
    for (int i = 0; i < where->stage_count; i++)
        for (int part = 0; part < PART_COUNT; part++)
            p->part_ends[where->stages[i].remote_rank][part] = memory_part_bytes(compiled, i + 1, part);
    p->told_tables = calloc((size_t)where->whole->pool_count * table_entries(p) + 1, sizeof *p->told_tables);
    lane_setup lanes = {where, compiled, ranks, ranks && computes_on_cpu(where), leave_lanes, p};
    if ((p->told_tables || FAIL_NO_MEMORY(err)) && (p->lock = monitor_open(err)) && (p->own = lanes_open(&lanes, err)))
        return p;
    pipeline_close(p);
    return NULL;
}

void pipeline_close(pipeline *p)
{
    if (!p)
        return;
    pipeline_drain(p, 0);
    lanes_close(p->own);
    monitor_close(p->lock);
    bytes_free(&p->changes);
    free(p->told_tables);
    free(p);
}
