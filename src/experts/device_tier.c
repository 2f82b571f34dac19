/* Experts in a device's memory: its slots, and the choice of what moves into them. */
#include "experts/tier_parts.h"

/* A move must promise this many more hits in FORECAST_RUNS runs. It takes the link for as long as a miss, though partly
 * while the link is idle, and its gain outlasts the forecast. On the drifting trace of tests/experts/driver, this
 * gives LRU's hit rate; twice this gives two points less, for 40 % of the fills. */
static const float MOVE_COST = 0.3f;

enum { UNKNOWN = -2 };

/* Cuts a region from its end, which a cache takes last. Without `slots` it only counts. */
static void cut_region(const expert_tiers *t, int region, int *counts, expert_slot *slots)
{
    size_t end = t->device.device->regions[region].bytes / 256 * 256;
    for (int c; (c = layout_neediest_class(&t->layout, counts, end, false)) >= 0; counts[c]++) {
        end -= t->layout.classes[c].slot_bytes;
        if (slots)
            slots[t->device.shelf.first[c] + counts[c]] = (expert_slot){region, end};
    }
}

static int *cut_regions(expert_tiers *t, expert_slot *slots)
{
    const expert_device *device = t->device.device;
    int *counts = arena_alloc(&t->attached_memory, (size_t)t->layout.class_count, sizeof *counts);
    for (int lent = 0; counts && lent < 2; lent++)
        for (int region = 0; region < device->region_count; region++)
            if ((device->regions[region].pool >= 0) == lent)
                cut_region(t, region, counts, slots);
    return counts;
}

static size_t slot_bytes(const expert_tiers *t, int at)
{
    return t->layout.classes[t->device.shelf.places[at].size_class].slot_bytes;
}

bool device_open(expert_tiers *t, expert_device *device, error *err)
{
    device_tier *d = &t->device;
    arena *memory = &t->attached_memory;
    d->device = device;
    const int *counts = cut_regions(t, NULL);
    if (!counts || !shelf_make(&d->shelf, counts, t->layout.class_count, memory) ||
        !(d->slots = arena_alloc(memory, (size_t)d->shelf.count + 1, sizeof *d->slots)) || !cut_regions(t, d->slots) ||
        !(d->missed.ids = arena_alloc(memory, (size_t)t->layout.experts, sizeof(int))) ||
        !(d->filled.ids = arena_alloc(memory, MOST_MOVES, sizeof(int))) ||
        !(d->victims = arena_alloc(memory, (size_t)t->layout.class_count, sizeof(int))))
        return FAIL_NO_MEMORY(err);
    for (int at = 0; at < d->shelf.count; at++)
        t->counts.room_bytes[TIER_DEVICE] += slot_bytes(t, at);
    return !d->shelf.count || (d->mover = mover_open(device, err));
}

static void point(expert_tiers *t, int id, expert_slot where)
{
    expert_state *e = &t->experts[id];
    t->device.device->point(t->device.device, e->layer, id - layer_of(t, id)->first_id, where);
    e->pointed = where.region >= 0;
    publish_tier(e);
}

void device_point(expert_tiers *t, int id)
{
    point(t, id, t->device.slots[t->experts[id].slot]);
    t->counts.filled_bytes += layer_of(t, id)->expert_bytes;
    host_trim(t, id);
}

static void lose_slot(expert_tiers *t, int id)
{
    if (t->experts[id].pointed)
        point(t, id, (expert_slot){.region = -1});
    t->experts[id].slot = NOWHERE;
}

/* ---- Moves. A slot is locked from the start of its fill until it is pointed to ---- */

static void start_move(expert_tiers *t, int id, int at, bool to_device)
{
    mover_add(t->device.mover,
              &(move){id, at, t->experts[id].layer, t->device.slots[at], host_address(t, id), to_device});
}

static void start_fill(expert_tiers *t, int id, int at)
{
    t->device.shelf.places[at].id = id;
    t->device.shelf.places[at].locks++;
    t->experts[id].slot = at;
    host_lock(t, id);
    start_move(t, id, at, true);
}

void device_collect(expert_tiers *t)
{
    device_tier *d = &t->device;
    for (move job; d->mover && mover_finished(d->mover, &job);) {
        if (!job.to_device) {
            host_returned(t, job.id, job.failed);
            continue;
        }
        host_unlock(t, job.id);
        if (job.failed) {
            d->shelf.places[job.slot].locks--;
            lose_slot(t, job.id);
            shelf_vacate(&d->shelf, job.slot);
        } else {
            d->filled.ids[d->filled.count++] = job.id;
        }
    }
}

static void point_filled(expert_tiers *t)
{
    device_tier *d = &t->device;
    device_collect(t);
    while (d->filled.count) {
        int id = d->filled.ids[--d->filled.count];
        d->shelf.places[t->experts[id].slot].locks--;
        device_point(t, id);
    }
}

/* A victim that one expert could not beat serves for the next. */
static int find_victim(expert_tiers *t, int size_class)
{
    device_tier *d = &t->device;
    int *at = &d->victims[size_class];
    if (*at == UNKNOWN || (*at != NOWHERE && d->shelf.places[*at].locks))
        *at = shelf_coldest(&d->shelf, size_class, &t->forecast);
    return *at;
}

/* An emptied slot, if the exchange pays; or NOWHERE. */
static int win_slot(expert_tiers *t, int id)
{
    float gain = forecast_uses(&t->forecast, id) - MOVE_COST;
    int at = gain > 0 ? find_victim(t, layer_of(t, id)->size_class) : NOWHERE;
    if (at == NOWHERE)
        return NOWHERE;
    int loser = t->device.shelf.places[at].id;
    if (gain <= forecast_uses(&t->forecast, loser))
        return NOWHERE;
    lose_slot(t, loser);
    host_lock(t, id);
    if (t->experts[loser].frame == NOWHERE && host_expect(t, loser))
        start_move(t, loser, at, false);
    host_unlock(t, id);
    return at;
}

/* Only an expert that was just missed may move in. It is in host memory then, and the hot are soon missed. */
static void start_moves(expert_tiers *t)
{
    device_tier *d = &t->device;
    for (int c = 0; c < t->layout.class_count; c++)
        d->victims[c] = UNKNOWN;
    int start = d->missed.count ? (int)(t->forecast.runs * 61 % (uint64_t)d->missed.count) : 0; /* layers take turns */
    for (int i = 0; i < d->missed.count && mover_pending(d->mover) + 2 <= MOST_MOVES; i++) {
        int id = d->missed.ids[i + start - (i + start < d->missed.count ? 0 : d->missed.count)];
        if (t->experts[id].slot != NOWHERE || t->experts[id].frame_state != FRAME_READY)
            continue;
        int at = shelf_take(&d->shelf, layer_of(t, id)->size_class, id);
        if (at != NOWHERE || (at = win_slot(t, id)) != NOWHERE)
            start_fill(t, id, at);
    }
}

void device_begin(expert_tiers *t)
{
    point_filled(t);
    if (t->device.mover && !t->wide)
        start_moves(t);
    t->device.missed.count = 0;
}

/* ---- Giving lent memory back ---- */

static void give_back(expert_tiers *t, int at)
{
    device_tier *d = &t->device;
    for (point_filled(t); d->shelf.places[at].locks; point_filled(t))
        mover_wait(d->mover, PATIENCE_US); /* no giving up: the copy would land in the cache */
    if (d->shelf.places[at].id != NOBODY) {
        lose_slot(t, d->shelf.places[at].id);
        shelf_vacate(&d->shelf, at);
    }
    shelf_retire(&d->shelf, at);
    d->slots[at].region = -1;
    t->counts.room_bytes[TIER_DEVICE] -= slot_bytes(t, at);
}

void device_reclaim(expert_tiers *t, int pool, int pages)
{
    device_tier *d = &t->device;
    if (pages <= d->reclaimed_pages[pool])
        return;
    d->reclaimed_pages[pool] = pages;
    for (int at = 0; at < d->shelf.count; at++) {
        const expert_region *region = d->slots[at].region >= 0 ? &d->device->regions[d->slots[at].region] : NULL;
        if (region && region->pool == pool && d->slots[at].at < (size_t)pages * region->page_bytes)
            give_back(t, at);
    }
}
