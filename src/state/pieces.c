#include "state/tree.h"

#include "base/log.h"
#include "base/machine.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

enum {
    BOOKKEEPING_BYTES = 1024,    /* charged with each piece, for its share of the tree */
    MAPPED_BYTES = 256 << 10,    /* from this size on, memory goes straight back to the system */
    HEAP_SLACK_BYTES = 1 << 20,  /* what smaller pieces may leave free in the heap, */
    SLACK_DIVISOR = 16,          /* or this part of what they hold, since trimming visits every hole */
    SPARE_DIVISOR = 32,          /* a spare block may take this part of the budget */
    REST_US = 30 * 1000 * 1000,  /* before a disk that failed is tried again */
    TOUCH_US = 600 * 1000 * 1000 /* a file's time follows its use no more closely */
};

/* Shared by a piece and the order to write it. */
typedef struct buffer {
    void *data;
    size_t byte_count;
    int references;
    receipt *copying; /* NULL once it is known how the copy into it went */
    int part, cells;
    bool is_whole;
} buffer;

typedef struct write_order {
    chore work;
    piece *piece; /* NULL once that has left the disk */
    buffer *body;
} write_order;

static piece_ends *ends_of(memory *m, const piece *p, piece_list list)
{
    return list == ON_DEVICE ? &m->device_lists[p->part] : &m->lists[list];
}

void piece_unlist(memory *m, piece *p, piece_list list)
{
    piece_links *own = &p->links[list];
    piece_ends *ends = ends_of(m, p, list);
    if (!own->is_listed)
        return;
    *(own->older ? &own->older->links[list].newer : &ends->oldest) = own->newer;
    *(own->newer ? &own->newer->links[list].older : &ends->newest) = own->older;
    *own = (piece_links){0};
}

void piece_enlist(memory *m, piece *p, piece_list list)
{
    piece_unlist(m, p, list);
    piece_ends *ends = ends_of(m, p, list);
    p->links[list] = (piece_links){.older = ends->newest, .is_listed = true};
    *(ends->newest ? &ends->newest->links[list].newer : &ends->oldest) = p;
    ends->newest = p;
}

record piece_record(const memory *m, const piece *p)
{
    record r = {.part = p->part == CHECKPOINT ? RECORD_CHECKPOINT : p->part,
                .model = m->setup.model,
                .parent = p->owner->parent->name,
                .start = p->owner->start,
                .cells = p->cells,
                .body_bytes = m->part_bytes[p->part]};
    memcpy(r.tokens, p->owner->tokens, (size_t)p->cells * sizeof *r.tokens);
    return r;
}

size_t piece_ram_bytes(const memory *m, int part)
{
    return m->part_bytes[part] + BOOKKEEPING_BYTES;
}

/* ---- RAM ---- */

void pieces_set_spares_aside(memory *m)
{
    if (!m->setup.stages[m->setup.stage_count - 1].device->device.is_gpu)
        return;
    for (int part = 0; part < PART_COUNT; part++) {
        size_t size = m->part_bytes[part];
        if (part != m->whole_pool && size >= MAPPED_BYTES && size <= m->setup.ram_bytes / SPARE_DIVISOR) {
            m->spares[part].byte_count = size;
            m->setup.ram_bytes -= size;
        }
    }
}

/* Waits for the copy that fills it. False if that has failed. */
static bool buffer_settle(const memory *m, buffer *b)
{
    if (b->copying && (b->is_whole = parts_end_copy(m, b->copying)))
        parts_blank(m, b->part, b->data, b->cells);
    free(b->copying);
    b->copying = NULL;
    return b->is_whole;
}

static void *take_room(memory *m, size_t byte_count)
{
    if (byte_count >= MAPPED_BYTES)
        return machine_allocate(byte_count, PAGES_HUGE);
    void *room = malloc(byte_count + 1);
    m->heap_bytes += room ? byte_count : 0;
    m->most_heap_bytes = MAX(m->most_heap_bytes, m->heap_bytes);
    return room;
}

/* Without trimming, mapped pieces could fill the budget while the heap still held as much in holes. */
static void free_room(memory *m, void *room, size_t byte_count)
{
    if (byte_count >= MAPPED_BYTES) {
        machine_free(room, byte_count);
        return;
    }
    m->heap_bytes -= room ? byte_count : 0;
    free(room);
    if (m->most_heap_bytes - m->heap_bytes > MAX(HEAP_SLACK_BYTES, m->heap_bytes / SLACK_DIVISOR)) {
        machine_trim_heap();
        m->most_heap_bytes = m->heap_bytes;
    }
}

static void buffer_drop(memory *m, buffer *b)
{
    if (!b || --b->references)
        return;
    buffer_settle(m, b);
    free_room(m, b->data, b->byte_count);
    free(b);
}

static bool read_device(memory *m, const piece *p, void *room)
{
    if (!parts_copy(m, p->part, &(cache_copy){.unit = p->unit, .length = piece_end(p), .stored = room}))
        return false;
    parts_blank(m, p->part, room, p->cells);
    return true;
}

static buffer *buffer_from_device(memory *m, const piece *p)
{
    buffer *b = malloc(sizeof *b);
    if (!b)
        return NULL;
    size_t size = m->part_bytes[p->part];
    *b = (buffer){spare_take(&m->spares[p->part]), size, 1, .part = p->part, .cells = p->cells};
    if (!b->data)
        b->data = take_room(m, size);
    b->copying = b->data ? malloc(sizeof *b->copying) : NULL;
    if (b->copying) {
        cache_copy copy = {.unit = p->unit, .length = piece_end(p), .stored = b->data};
        parts_begin_copy(m, p->part, &copy, b->copying);
        if (b->copying->is_pending || buffer_settle(m, b))
            return b;
    }
    buffer_drop(m, b);
    return NULL;
}

bool piece_spill(memory *m, piece *p)
{
    p->ram = buffer_from_device(m, p);
    if (!p->ram)
        return false;
    m->ram_bytes += piece_ram_bytes(m, p->part);
    piece_enlist(m, p, IN_RAM);
    return true;
}

/* ---- The disk ---- */

/* Without the memory for it, a file is left as it is, and the folder's budget sees to it. */
static write_order *ask(memory *m, const piece *p, chore_kind kind, buffer *body)
{
    write_order *order = malloc(sizeof *order);
    if (!order)
        return NULL;
    *order = (write_order){{kind, piece_record(m, p), body ? body->data : NULL}, .body = body};
    m->chores++;
    folder_ask(m->disk, &order->work);
    return order;
}

static void settle_on_disk(memory *m, piece *p)
{
    m->disk_bytes += folder_file_bytes(m->part_bytes[p->part]);
    piece_unlist(m, p, UNWRITTEN);
    piece_enlist(m, p, ON_DISK);
}

bool piece_write(memory *m, piece *p)
{
    if (p->ram)
        p->ram->references++;
    buffer *body = p->ram ? p->ram : buffer_from_device(m, p);
    p->order = body && buffer_settle(m, body) ? ask(m, p, CHORE_WRITE, body) : NULL;
    if (!p->order) {
        buffer_drop(m, body);
        return false;
    }
    p->order->piece = p;
    p->touched_us = clock_us();
    m->writing_bytes += piece_ram_bytes(m, p->part);
    settle_on_disk(m, p);
    return true;
}

static void finish_order(memory *m, write_order *order)
{
    piece *p = order->piece;
    if (order->body)
        m->writing_bytes -= order->body->byte_count + BOOKKEEPING_BYTES;
    if (order->work.failed)
        m->rest_until_us = clock_us() + REST_US;
    if (p)
        p->order = NULL;
    if (p && order->work.failed) { /* it has kept another home until now */
        m->disk_bytes -= folder_file_bytes(m->part_bytes[p->part]);
        piece_unlist(m, p, ON_DISK);
        piece_enlist(m, p, UNWRITTEN);
    }
    buffer_drop(m, order->body);
    free(order);
    m->chores--;
}

void pieces_collect(memory *m, bool wait)
{
    for (chore *done; m->chores && (done = folder_collect(m->disk, wait)); wait = false)
        finish_order(m, (write_order *)done);
}

/* A file is named by its tokens, so siblings that agree that far may have the same one. */
static bool shares_file(const piece *own)
{
    for (const node *n = own->owner->parent->first_child; n && own->cells < PAGE_CELLS; n = n->next_sibling)
        for (const piece *p = own->part == CHECKPOINT ? n->checkpoints : &n->pages[own->part]; p;
             p = p->next_checkpoint)
            if (p->cells == own->cells && piece_is(p, ON_DISK) &&
                common_tokens(n->tokens, own->owner->tokens, p->cells) == p->cells)
                return true;
    return false;
}

/* ---- Any home ---- */

void piece_leave(memory *m, piece *p, piece_list home)
{
    if (!piece_is(p, home))
        return;
    piece_unlist(m, p, home);
    if (home == ON_DEVICE) {
        if (p->part == CHECKPOINT)
            m->tenants[p->unit].resident = NULL;
        else
            page_pool_release(state_pages(m->sequences, p->part), p->unit);
        p->unit = -1;
    } else if (home == IN_RAM) {
        m->ram_bytes -= piece_ram_bytes(m, p->part);
        buffer_drop(m, p->ram);
        p->ram = NULL;
    } else {
        m->disk_bytes -= folder_file_bytes(m->part_bytes[p->part]);
        if (p->order)
            p->order->piece = NULL;
        p->order = NULL;
        const courier *c = m->setup.courier;
        if (!m->is_loading && !shares_file(p) && !(c && c->is_cut_off(c->context)))
            ask(m, p, CHORE_REMOVE, NULL);
    }
}

void piece_clear(memory *m, piece *p)
{
    for (piece_list home = ON_DEVICE; home <= ON_DISK; home++)
        piece_leave(m, p, home);
    piece_unlist(m, p, UNWRITTEN);
    if (p->part != CHECKPOINT)
        p->cells = 0;
}

void piece_offer(memory *m, piece *p, int32_t unit, int cells)
{
    if (cells < p->cells || (cells == p->cells && piece_is(p, ON_DEVICE)))
        return;
    if (cells > p->cells)
        piece_clear(m, p);
    p->cells = cells;
    p->unit = unit;
    if (p->part == CHECKPOINT)
        m->tenants[unit].resident = p;
    else
        page_pool_keep(state_pages(m->sequences, p->part), unit);
    piece_enlist(m, p, ON_DEVICE);
    if (m->disk && !piece_is(p, ON_DISK) && !piece_is(p, UNWRITTEN))
        piece_enlist(m, p, UNWRITTEN);
}

bool piece_offer_file(memory *m, piece *p, int cells)
{
    if (cells <= p->cells && piece_has_home(p))
        return false;
    piece_clear(m, p);
    p->cells = cells;
    settle_on_disk(m, p);
    return true;
}

const void *piece_fetch(memory *m, piece *p, void *room)
{
    if (p->ram)
        return buffer_settle(m, p->ram) ? p->ram->data : NULL;
    if (piece_is(p, ON_DEVICE))
        return read_device(m, p, room) ? room : NULL;
    if (!piece_is(p, ON_DISK))
        return NULL;
    record wanted = piece_record(m, p);
    error why;
    if (folder_read(m->disk, &wanted, room, &why))
        return room;
    log_line(LOG_NOTICE, "%s; what it held will be computed again", why.message);
    return NULL;
}

void piece_touch(memory *m, piece *p)
{
    for (piece_list home = ON_DEVICE; home <= ON_DISK; home++)
        if (piece_is(p, home))
            piece_enlist(m, p, home);
    if (!piece_is(p, ON_DISK) || m->is_loading)
        return;
    int64_t now_us = clock_us();
    if (!p->touched_us || now_us - p->touched_us > TOUCH_US) {
        p->touched_us = now_us;
        ask(m, p, CHORE_TOUCH, NULL);
    }
}
