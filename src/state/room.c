/* Keeps each tier within its budget. A piece first gives up a home that it can spare, then moves down, and is
 * forgotten last. Any step may remove any piece, so each function takes one step and its caller looks again. */
#include "state/tree.h"

#include "base/thread.h"

enum { WRITER_POLL_US = 500 };

static bool is_safe_on_disk(const piece *p)
{
    return piece_is(p, ON_DISK) && !p->order;
}

static bool disk_is_ready(const memory *m)
{
    return m->disk && clock_us() >= m->rest_until_us;
}

static bool ram_has_room(const memory *m, int part)
{
    return m->ram_bytes + piece_ram_bytes(m, part) <= m->setup.ram_bytes;
}

/* The oldest piece of a tier that may be lost. */
static piece *oldest_victim(const memory *m, piece_list tier, bool spares_latest)
{
    piece *p = m->lists[tier].oldest;
    while (p && (p == m->guarded_checkpoint || (m->guarded_stamp && p->owner->last.stamp == m->guarded_stamp) ||
                 (spares_latest && p->owner->last.request == m->requests)))
        p = p->links[tier].newer;
    return p;
}

static bool free_some_disk(memory *m)
{
    piece *oldest = oldest_victim(m, ON_DISK, true);
    if (oldest && (piece_is(oldest, ON_DEVICE) || piece_is(oldest, IN_RAM))) { /* the disk is the smaller tier */
        piece_leave(m, oldest, ON_DISK);
        return true;
    }
    piece *needless = thinning_choose(m, true);
    if (needless || oldest)
        tree_forget(m, needless ? needless : oldest);
    return needless || oldest;
}

/* One step towards writing a piece, or giving up on that. */
static void write_some(memory *m, piece *p)
{
    uint64_t file_bytes = folder_file_bytes(m->part_bytes[p->part]), budget_bytes = folder_budget_bytes(m->disk);
    if (m->disk_bytes + file_bytes > budget_bytes) {
        if (file_bytes > budget_bytes || !free_some_disk(m))
            piece_unlist(m, p, UNWRITTEN);
        return;
    }
    if (p->part == CHECKPOINT && !p->ram && ram_has_room(m, CHECKPOINT))
        piece_spill(m, p); /* it will soon have to leave its sequence anyway */
    if (!piece_write(m, p))
        piece_unlist(m, p, UNWRITTEN);
}

static bool free_some_ram(memory *m)
{
    piece *unwritten = NULL;
    for (piece *p = m->lists[IN_RAM].oldest; p; p = p->links[IN_RAM].newer) {
        if (!p->order && (piece_is(p, ON_DEVICE) || piece_is(p, ON_DISK))) {
            piece_leave(m, p, IN_RAM);
            return true;
        }
        if (!unwritten && piece_is(p, UNWRITTEN))
            unwritten = p;
    }
    if (m->writing_bytes) {
        pieces_collect(m, true);
        return true;
    }
    if (unwritten && disk_is_ready(m)) {
        write_some(m, unwritten);
        return true;
    }
    piece *victim = thinning_choose(m, false);
    if (!victim)
        victim = oldest_victim(m, IN_RAM, m->needs_checkpoints);
    if (victim)
        tree_forget(m, victim);
    return victim;
}

/* One step towards moving a piece off the device. A disk that is smaller than the RAM will not keep it for long. */
static void vacate(memory *m, piece *p)
{
    bool could_fit = piece_ram_bytes(m, p->part) <= m->setup.ram_bytes, fits = ram_has_room(m, p->part);
    if (piece_is(p, IN_RAM) || (is_safe_on_disk(p) && (!fits || folder_budget_bytes(m->disk) >= m->setup.ram_bytes)))
        piece_leave(m, p, ON_DEVICE);
    else if (fits && piece_spill(m, p))
        return;
    else if (p->order || (!could_fit && m->writing_bytes > m->most_writing_bytes))
        pieces_collect(m, true);
    else if (!could_fit && piece_is(p, UNWRITTEN) && disk_is_ready(m))
        write_some(m, p);
    else if (!could_fit || fits || !free_some_ram(m))
        tree_forget(m, p);
}

/* The oldest page that no sequence holds. Those passed over are in use, so they count as new. */
static piece *oldest_unused(memory *m, int pool)
{
    const piece *last = m->device_lists[pool].newest;
    for (piece *p = NULL; p != last;) {
        p = m->device_lists[pool].oldest;
        if (!page_pool_is_used(state_pages(m->sequences, pool), p->unit))
            return p;
        piece_enlist(m, p, ON_DEVICE);
    }
    return NULL;
}

bool room_on_device(memory *m, int pool, int pages)
{
    while (page_pool_spare(state_pages(m->sequences, pool)) < pages) {
        piece *p = oldest_unused(m, pool);
        if (!p)
            return false;
        vacate(m, p);
    }
    return true;
}

void room_in_sequence(memory *m, int sequence)
{
    while (m->tenants[sequence].resident)
        vacate(m, m->tenants[sequence].resident);
}

bool room_for_checkpoints(const memory *m)
{
    return m->disk || piece_ram_bytes(m, CHECKPOINT) <= m->setup.ram_bytes;
}

int64_t memory_tend(memory *m)
{
    pieces_collect(m, false);
    piece *next = disk_is_ready(m) ? m->lists[UNWRITTEN].oldest : NULL;
    if (!next || m->writing_bytes > m->most_writing_bytes)
        return m->chores ? WRITER_POLL_US : -1;
    write_some(m, next);
    return 0;
}
