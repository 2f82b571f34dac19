/* Wide runs. The absent experts are cut into chunks, which the copy engine brings into a ring of banks while the layers
 * before them are still at work. The source reads up to a layer further ahead. */
#include "backend/gpu/tiers.h"

#include <string.h>

enum {
    WIDE_ROWS_EACH = 16, /* for the average expert; with fewer, many are not used at all */
    BANKS_IN_LAYER = 8,  /* so the ring holds what the link brings during a layer's attention */
    MOST_BANK_BYTES = 96 << 20,
};

bool run_is_wide(const gpu_tiers *t, const run_shape *shape)
{
    int used = t->layers->step->experts.routes.width / 2;
    return !uses_graph(shape) && !shape->drafts && shape->rows > MATVEC_ROWS &&
           shape->rows * used >= WIDE_ROWS_EACH * t->layers->experts;
}

void stream_lay_out(gpu_tiers *t)
{
    expert_stream *s = &t->stream;
    for (const tier_layer *layer = t->layers; layer < t->layers + t->layer_count; layer++) {
        size_t slots = MIN((size_t)layer->experts / BANKS_IN_LAYER, MOST_BANK_BYTES / layer->slot_bytes);
        s->bank_bytes = MAX(s->bank_bytes, MAX(slots, 1) * layer->slot_bytes);
    }
    s->banks_at = program_place(t->p, BANKS * s->bank_bytes);
}

static size_t table_bytes(const gpu_tiers *t)
{
    return (size_t)t->expert_count * EXPERT_PARTS * sizeof *t->stream.tables;
}

bool stream_open(gpu_tiers *t, error *err)
{
    expert_stream *s = &t->stream;
    s->chunks = arena_alloc(&t->p->memory, (size_t)t->expert_count, sizeof *s->chunks);
    if (!s->chunks)
        return FAIL_NO_MEMORY(err);
    s->queue = gpu_queue_open(t->p->device->index, err);
    s->tables = s->queue ? gpu_allocate(GPU_HOST_MEMORY, table_bytes(t), err) : NULL;
    if (!s->tables)
        return false;
    for (int bank = 0; bank < BANKS; bank++)
        s->filled[bank] = gpu_mark_open(s->queue), s->emptied[bank] = gpu_mark_open(s->queue);
    return gpu_wait(s->queue, err);
}

void stream_close(gpu_tiers *t)
{
    expert_stream *s = &t->stream;
    for (int bank = 0; bank < BANKS; bank++)
        gpu_mark_close(s->filled[bank]), gpu_mark_close(s->emptied[bank]);
    gpu_free(GPU_HOST_MEMORY, (void *)s->tables);
    gpu_queue_close(s->queue);
}

static bool is_absent(const gpu_tiers *t, int layer, int expert)
{
    return !t->homes[t->layers[layer].first + expert];
}

static const uint8_t **entry_of(const gpu_tiers *t, const tier_layer *layer, int part, int expert)
{
    return t->stream.tables + (size_t)(layer->first * EXPERT_PARTS + part * layer->experts + expert);
}

/* Adds the layer's chunks, and writes down where each of its experts will be. */
static void cut_layer(gpu_tiers *t, int number)
{
    expert_stream *s = &t->stream;
    const tier_layer *layer = t->layers + number;
    size_t filled = 0;
    s->chunks[s->count++] = (expert_chunk){number};
    for (int expert = 0; expert < layer->experts; expert++) {
        size_t at = (size_t)t->homes[layer->first + expert] * HOME_UNIT;
        if (!at) {
            if (filled + layer->slot_bytes > s->bank_bytes)
                s->chunks[s->count++] = (expert_chunk){number, expert}, filled = 0;
            at = s->banks_at + (size_t)((s->count - 1) % BANKS) * s->bank_bytes + filled;
            filled += layer->slot_bytes;
        }
        for (int part = 0; part < EXPERT_PARTS; part++)
            *entry_of(t, layer, part, expert) = t->p->base + at + expert_slot_at(layer->set, part);
        s->chunks[s->count - 1].end = expert + 1;
    }
}

/* Holds absent experts in order, to the end of layer `last` or until the source has no room. */
static void hold_ahead(gpu_tiers *t, int last)
{
    expert_stream *s = &t->stream;
    for (last = MIN(last, s->chunks[s->count - 1].layer); s->held_layer <= last; s->held_layer++, s->held_expert = 0)
        for (; s->held_expert < t->layers[s->held_layer].experts; s->held_expert++)
            if (is_absent(t, s->held_layer, s->held_expert) &&
                !t->source->hold(t->source, s->held_layer, s->held_expert))
                return;
}

static bool is_held(const expert_stream *s, int layer, int expert)
{
    return layer < s->held_layer || (layer == s->held_layer && expert < s->held_expert);
}

/* Lets go of the chunks before `end`, once those that were sent have arrived. */
static void drop_chunks(gpu_tiers *t, int end)
{
    expert_stream *s = &t->stream;
    for (; s->dropped < end; s->dropped++) {
        const expert_chunk *c = s->chunks + s->dropped;
        if (s->dropped < s->sent)
            gpu_wait_for_mark(s->queue, s->filled[s->dropped % BANKS]);
        for (int expert = c->first; expert < c->end && is_held(s, c->layer, expert); expert++)
            if (is_absent(t, c->layer, expert))
                t->source->drop(t->source, c->layer, expert);
    }
}

static bool copy_chunk(gpu_tiers *t, const expert_chunk *c)
{
    expert_stream *s = &t->stream;
    const tier_layer *layer = t->layers + c->layer;
    hold_ahead(t, c->layer + 1);
    if (!is_held(s, c->layer, c->end - 1)) {
        drop_chunks(t, s->sent);
        hold_ahead(t, c->layer + 1);
    }
    for (int expert = c->first; expert < c->end; expert++) {
        expert_address host;
        if (!is_absent(t, c->layer, expert))
            continue;
        if (!is_held(s, c->layer, expert))
            return FAIL_NO_EXPERT_ROOM(&t->failure);
        if (!t->source->wait(t->source, c->layer, expert, &host, &t->failure))
            return false;
        tiers_copy(s->queue, layer, (uint8_t *)(uintptr_t)*entry_of(t, layer, 0, expert), &host, true);
    }
    return true;
}

/* After a failure the banks keep what they have: the run's results are thrown away. */
static void send_chunks(gpu_tiers *t, int end)
{
    expert_stream *s = &t->stream;
    for (; s->sent < MIN(end, s->count); s->sent++) {
        int bank = s->sent % BANKS;
        if (s->sent >= BANKS) {
            drop_chunks(t, s->sent - BANKS + 1);
            gpu_follow_mark(s->queue, s->emptied[bank]);
        }
        t->failed = t->failed || !copy_chunk(t, s->chunks + s->sent);
        gpu_set_mark(s->queue, s->filled[bank]);
    }
}

void stream_begin(gpu_tiers *t)
{
    expert_stream *s = &t->stream;
    s->count = s->sent = s->used = s->dropped = s->held_layer = s->held_expert = 0;
    const step *end = t->p->plan->steps + plan_steps_run(t->p->plan, false).end;
    for (int layer = 0; layer < t->layer_count; layer++)
        if (t->layers[layer].step < end && !t->layers[layer].step->wanted_only)
            cut_layer(t, layer);
    gpu_copy(t->p->device->queue, t->p->base + t->tables_at, (const void *)s->tables, table_bytes(t));
    send_chunks(t, BANKS);
}

void stream_end(gpu_tiers *t)
{
    expert_stream *s = &t->stream;
    if (s->dropped == s->count)
        return;
    drop_chunks(t, s->count);
    t->failed = t->failed || !gpu_wait(s->queue, &t->failure);
}

bool stream_next(gpu_tiers *t, const tier_layer *layer, expert_chunk *chunk)
{
    expert_stream *s = &t->stream;
    gpu_queue *products = t->p->device->queue;
    if (chunk->end) {
        gpu_set_mark(products, s->emptied[s->used++ % BANKS]);
        send_chunks(t, s->used + BANKS);
    }
    if (chunk->end == layer->experts)
        return false;
    *chunk = s->chunks[s->used];
    gpu_follow_mark(products, s->filled[s->used % BANKS]);
    return true;
}
