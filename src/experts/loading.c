/* The first filling of the tiers, hottest experts first. */
#include "experts/tier_parts.h"

#include <stdlib.h>

enum {
    READ_AHEAD = 64,              /* experts */
    FILLING_US = 5 * 1000 * 1000, /* with a short budget. Slots that the disk has not filled by then go to misses */
};

typedef struct ranked {
    float uses;
    int expert, id;
} ranked;

typedef struct loading {
    expert_tiers *tiers;
    progress report;
    size_t unreported_bytes;
    ranked *ranking;
    id_list queue;
    int64_t deadline_us; /* 0 for none */
} loading;

/* Equals are spread over the layers. */
static int hotter_first(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->uses != b->uses)
        return a->uses > b->uses ? -1 : 1;
    return a->expert != b->expert ? a->expert - b->expert : a->id - b->id;
}

static void rank(const expert_tiers *t, ranked *ranking)
{
    for (int id = 0; id < t->layout.experts; id++)
        ranking[id] = (ranked){forecast_uses(&t->forecast, id), id - layer_of(t, id)->first_id, id};
    qsort(ranking, (size_t)t->layout.experts, sizeof *ranking, hotter_first);
}

static void advance(loading *l, size_t more_bytes)
{
    more_bytes = MIN(more_bytes, l->unreported_bytes);
    l->unreported_bytes -= more_bytes;
    if (l->report.advance && more_bytes)
        l->report.advance(l->report.context, more_bytes);
}

static bool fill_slot(expert_tiers *t, int id, const expert_address *address, error *err)
{
    const expert_state *e = &t->experts[id];
    if (!t->device.device->copy(t->device.device, e->layer, t->device.slots[e->slot], address, true, err))
        return false;
    device_point(t, id);
    return true;
}

/* Brings the queue's experts into host memory, and on to their slots if they have any. */
static bool bring_queue(loading *l, error *err)
{
    expert_tiers *t = l->tiers;
    int held = 0;
    for (int done = 0; done < l->queue.count; done++) {
        bool late = l->deadline_us && clock_us() > l->deadline_us;
        while (!late && held < MIN(l->queue.count, done + READ_AHEAD) && host_hold(t, l->queue.ids[held]))
            held++;
        if (done == held)
            break;
        int id = l->queue.ids[done];
        expert_address address;
        if (!host_wait(t, id, &address, err) || (t->experts[id].slot != NOWHERE && !fill_slot(t, id, &address, err)))
            return false;
        host_drop(t, id);
        advance(l, layer_of(t, id)->expert_bytes);
    }
    host_end(t);
    return true;
}

static bool read_all(loading *l, error *err)
{
    for (l->queue.count = 0; l->queue.count < l->tiers->layout.experts; l->queue.count++)
        l->queue.ids[l->queue.count] = l->queue.count;
    return bring_queue(l, err);
}

static bool fill_device(loading *l, error *err)
{
    expert_tiers *t = l->tiers;
    shelf *slots = &t->device.shelf;
    t->host.pinned = t->device.device->pin(t->device.device, t->host.pool, t->host.pool_bytes, err);
    if (!t->host.pinned)
        return false;
    l->queue.count = 0;
    for (int i = 0; i < t->layout.experts; i++) {
        int id = l->ranking[i].id;
        if ((t->experts[id].slot = shelf_take(slots, layer_of(t, id)->size_class, id)) != NOWHERE)
            l->queue.ids[l->queue.count++] = id;
    }
    l->deadline_us = t->host_holds_all ? 0 : clock_us() + FILLING_US;
    if (!bring_queue(l, err))
        return false;
    while (l->queue.count) {
        expert_state *e = &t->experts[l->queue.ids[--l->queue.count]];
        if (!e->pointed) {
            shelf_vacate(slots, e->slot);
            e->slot = NOWHERE;
        }
    }
    return true;
}

/* Leaves a layer's frames vacant, so that the first run does not have to wait for these. */
static void warm_host(const loading *l)
{
    expert_tiers *t = l->tiers;
    const shelf *frames = &t->host.shelf;
    for (int i = 0; i < t->layout.experts; i++) {
        int id = l->ranking[i].id, c = layer_of(t, id)->size_class;
        int kept = c == frames->class_count - 1 ? t->layout.widest_layer : 0;
        if (!t->experts[id].pointed && t->experts[id].frame == NOWHERE && frames->vacant_count[c] > kept)
            host_read_ahead(t, id);
    }
}

/* With room for all, reading comes before pinning: the reader's threads get fresh pages faster than one thread can. */
bool load_tiers(expert_tiers *t, progress report, error *err)
{
    size_t experts = (size_t)t->layout.experts;
    loading l = {
        t, report, t->counts.room_bytes[TIER_FILE], malloc(experts * sizeof(ranked)), {malloc(experts * sizeof(int))}};
    bool ok = (l.ranking && l.queue.ids) || FAIL_NO_MEMORY(err);
    if (ok)
        rank(t, l.ranking);
    ok = ok && (!t->host_holds_all || read_all(&l, err)) && (!t->device.device || fill_device(&l, err));
    if (ok) {
        warm_host(&l);
        advance(&l, l.unreported_bytes);
    }
    free(l.ranking);
    free(l.queue.ids);
    return ok;
}
