#include "state/tree.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/pool.h"

#include <stdlib.h>

enum { MOST_READERS = 8, BATCH_PAGES = 32, BATCH_BYTES = 64 << 20 };

int32_t recall_page(memory *m, int part, const void *stored)
{
    if (!room_on_device(m, part, 1))
        return -1;
    int32_t page = page_pool_take(state_pages(m->sequences, part));
    if (parts_copy(m, part, &(cache_copy){.unit = page, .stored = (void *)stored, .to_device = true}))
        return page;
    page_pool_drop(state_pages(m->sequences, part), page);
    return -1;
}

/* Pages on their way to the device. Threads read and check the files, which takes longer than the upload. */
typedef struct delivery {
    memory *memory;
    int part, sequence;
    int capacity, count;
    char *room;
    pool *readers;
    piece *pieces[BATCH_PAGES];
    bool from_disk[BATCH_PAGES], was_read[BATCH_PAGES];
    error failures[BATCH_PAGES];
} delivery;

static char *room_of(const delivery *d, int index)
{
    return d->room + (size_t)index * d->memory->part_bytes[d->part];
}

static void read_file(void *context, int index, int worker)
{
    (void)worker;
    delivery *d = context;
    record wanted = piece_record(d->memory, d->pieces[index]);
    d->was_read[index] =
        d->from_disk[index] && folder_read(d->memory->disk, &wanted, room_of(d, index), &d->failures[index]);
}

/* Room is made first, since that may take a piece's copy in RAM. */
static bool deliver(delivery *d)
{
    memory *m = d->memory;
    int count = d->count, files = 0, lost = 0;
    d->count = 0;
    room_on_device(m, d->part, count);
    for (int i = 0; i < count; i++)
        files += d->from_disk[i] = !piece_is(d->pieces[i], IN_RAM);
    if (files > 1 && !d->readers)
        d->readers = pool_open(MIN(machine_survey("").cores, MOST_READERS), NULL);
    if (d->readers)
        pool_run(d->readers, MIN(files + 1, MOST_READERS), count, read_file, d);
    for (int i = 0; i < count; i++) {
        piece *p = d->pieces[i];
        if (!d->readers)
            read_file(d, i, 0);
        if (d->from_disk[i] && !d->was_read[i] && !lost)
            log_line(LOG_NOTICE, "%s; what it held will be computed again", d->failures[i].message);
        const void *stored = d->was_read[i] ? room_of(d, i) : d->from_disk[i] ? NULL : piece_fetch(m, p, NULL);
        int32_t page = stored ? recall_page(m, d->part, stored) : -1;
        state_entries(m->sequences, d->part, d->sequence)[p->owner->start / PAGE_CELLS] = page;
        if (page >= 0)
            piece_offer(m, p, page, PAGE_CELLS);
        else
            piece_clear(m, p), lost++;
    }
    return !lost;
}

static bool fetch_full_pages(delivery *d, node *last, int first_page)
{
    const int32_t *entries = state_entries(d->memory->sequences, d->part, d->sequence);
    bool done = true;
    for (node *n = last; n->parent && n->start / PAGE_CELLS >= first_page; n = n->parent) {
        if (entries[n->start / PAGE_CELLS] >= 0)
            continue;
        d->pieces[d->count++] = &n->pages[d->part];
        if (d->count == d->capacity)
            done &= deliver(d);
    }
    return (!d->count || deliver(d)) && done;
}

/* The sequence will add to its last page, so it gets a copy. The original is read before it can be displaced. */
static bool copy_last_page(memory *m, int sequence, piece *original)
{
    void *room = m->page_room[0];
    bool is_displaceable = piece_is(original, ON_DEVICE) && !original->ram;
    const void *stored = is_displaceable ? piece_fetch(m, original, room) : NULL;
    room_on_device(m, original->part, 1);
    if (!is_displaceable)
        stored = piece_fetch(m, original, room);
    int32_t page = stored ? recall_page(m, original->part, stored) : -1;
    state_entries(m->sequences, original->part, sequence)[original->owner->start / PAGE_CELLS] = page;
    if (page < 0)
        piece_clear(m, original);
    return page >= 0;
}

static bool recall_part(memory *m, int sequence, const match *found, int part)
{
    int first_page = state_first_seen_page(m->sequences, part, found->length), missing = 0;
    int32_t *entries = state_entries(m->sequences, part, sequence);
    bool ends_inside = found->length % PAGE_CELLS != 0;
    node *last_full = ends_inside ? found->last->parent : found->last;
    for (const node *n = last_full; n->parent && n->start / PAGE_CELLS >= first_page; n = n->parent) {
        int32_t page = entries[n->start / PAGE_CELLS] = n->pages[part].unit;
        if (page >= 0)
            page_pool_hold(state_pages(m->sequences, part), page);
        missing += page < 0;
    }
    if (ends_inside && !copy_last_page(m, sequence, &found->last->pages[part]))
        return false;
    if (!missing)
        return true;

    size_t page_bytes = MAX(m->part_bytes[part], 1);
    int capacity = (int)MAX(MIN(BATCH_BYTES / page_bytes, (size_t)MIN(missing, BATCH_PAGES)), 1);
    delivery d = {m, part, sequence, m->disk ? capacity : 1};
    d.room = d.capacity > 1 ? machine_allocate((size_t)d.capacity * page_bytes, PAGES_GROWING) : NULL;
    if (!d.room)
        d.capacity = 1, d.room = m->page_room[0];
    bool done = fetch_full_pages(&d, last_full, first_page);
    pool_close(d.readers);
    if (d.capacity > 1)
        machine_free(d.room, (size_t)d.capacity * page_bytes);
    return done;
}

static bool recall_checkpoint(memory *m, int sequence)
{
    if (m->guarded_checkpoint && m->guarded_checkpoint->unit == sequence)
        return true;
    room_in_sequence(m, sequence);
    piece *p = m->guarded_checkpoint;
    if (!p)
        return false;
    size_t room_bytes = m->part_bytes[CHECKPOINT] + 1;
    void *room = p->ram ? NULL : machine_allocate(room_bytes, PAGES_HUGE);
    const void *stored = room || p->ram ? piece_fetch(m, p, room) : NULL;
    bool done = stored && parts_copy(m, CHECKPOINT, &(cache_copy){0, sequence, piece_end(p), (void *)stored, true});
    machine_free(room, room_bytes);
    if (!done)
        tree_forget(m, p);
    return done;
}

bool recall_match(memory *m, int sequence, const match *found, const int32_t *tokens)
{
    int page_count = state_pages_for(found->length);
    for (int part = 0; part < m->pool_count; part++)
        for (int i = 0; i < page_count; i++)
            state_entries(m->sequences, part, sequence)[i] = -1;
    m->guarded_stamp = found->last->last.stamp;
    m->guarded_checkpoint = found->checkpoint;
    bool done = !found->checkpoint || recall_checkpoint(m, sequence);
    for (int part = 0; done && part < m->pool_count; part++)
        done = recall_part(m, sequence, found, part);
    m->guarded_stamp = 0;
    m->guarded_checkpoint = NULL;

    if (done)
        state_adopt(m->sequences, sequence, tokens, found->length);
    for (int part = 0; !done && part < m->pool_count; part++)
        for (int i = 0; i < page_count; i++)
            if (state_entries(m->sequences, part, sequence)[i] >= 0)
                page_pool_drop(state_pages(m->sequences, part), state_entries(m->sequences, part, sequence)[i]);
    return done;
}
