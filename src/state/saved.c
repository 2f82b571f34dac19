/* Records into the tree and out of it: the cache folder at the start, and the files that a caller names.
 * Such a file is a record that says how long the conversation is, and then its pieces from the first page on. */
#include "state/tree.h"

#include "base/file.h"
#include "base/log.h"

#include <stdlib.h>
#include <string.h>

static int part_in(const record *r)
{
    return r->part == RECORD_CHECKPOINT ? CHECKPOINT : r->part;
}

static bool suits_model(const memory *m, const record *r)
{
    bool is_part = r->part == RECORD_CHECKPOINT ? m->needs_checkpoints : r->part >= 0 && r->part < m->pool_count;
    return is_part && r->cells > 0 && r->body_bytes == m->part_bytes[part_in(r)];
}

/* The piece of a node that a record is for, made if need be. NULL if memory is short. */
static piece *piece_for(memory *m, node *n, const record *r)
{
    return r->part == RECORD_CHECKPOINT ? tree_checkpoint(m, n, r->cells) : &n->pages[r->part];
}

/* Removes what records have left that nothing can go on from. */
static void tidy(memory *m)
{
    for (node *n = tree_first(m); n; n = tree_next(n)) {
        n->pins++;
        for (int pool = 0; pool < m->pool_count; pool++)
            if (pool != m->whole_pool && !n->pages[pool].holds)
                piece_clear(m, &n->pages[pool]);
    }
    for (node *n = tree_first(m), *next; n; n = next) {
        next = tree_next(n);
        tree_unpin(m, n);
    }
}

/* ---- The folder ---- */

typedef struct listed {
    const folder_entry *entry;
    node *own; /* NULL if the record is of no use */
} listed;

static int by_parent(const void *a, const void *b)
{
    return memcmp(&((const listed *)a)->entry->head.parent, &((const listed *)b)->entry->head.parent,
                  sizeof(fingerprint));
}

/* As tree_insert needs them, and a checkpoint after its pages. */
static int by_place(const void *a, const void *b)
{
    const record *x = &((const listed *)a)->entry->head, *y = &((const listed *)b)->entry->head;
    int order = by_parent(a, b);
    if (!order)
        order = memcmp(x->tokens, y->tokens, (size_t)MIN(x->cells, y->cells) * sizeof *x->tokens);
    return order ? order : x->cells != y->cells ? y->cells - x->cells : (x->part < y->part) - (x->part > y->part);
}

static int by_time(const void *a, const void *b)
{
    int64_t x = ((const listed *)a)->entry->changed_ns, y = ((const listed *)b)->entry->changed_ns;
    return (x > y) - (x < y);
}

/* Gives a root or a full node, which has no children yet, those that the files have for it. */
static void admit_children(memory *m, node *parent, listed *files, size_t count)
{
    const listed wanted = {&(folder_entry){.head.parent = parent->name}};
    listed *l = bsearch(&wanted, files, count, sizeof *files, by_parent);
    while (l && l > files && !by_parent(l - 1, &wanted))
        l--;
    for (; l && l < files + count && !by_parent(l, &wanted); l++) {
        const record *r = &l->entry->head;
        node *n =
            r->start == node_end(parent) && suits_model(m, r) ? tree_insert(m, parent, r->tokens, r->cells) : NULL;
        piece *p = n ? piece_for(m, n, r) : NULL;
        if (p && piece_offer_file(m, p, r->cells))
            l->own = n;
    }
}

static void admit_files(memory *m, listed *files, size_t count)
{
    qsort(files, count, sizeof *files, by_place);
    for (const listed *l = files; l < files + count; l++)
        if (!l->entry->head.start)
            tree_root(m, l->entry->head.parent, true);
    for (node *n = m->roots; n;) { /* parents before children */
        if (n->count % PAGE_CELLS == 0)
            admit_children(m, n, files, count);
        node *next = n->first_child;
        for (; n && !next; n = n->parent)
            next = n->next_sibling;
        n = next;
    }
    qsort(files, count, sizeof *files, by_time);
    for (const listed *l = files; l < files + count; l++)
        if (l->own && !l->own->first_child)
            tree_visit(m, l->own, &(visit){.end = node_end(l->own)});
}

void saved_load_folder(memory *m)
{
    size_t count;
    folder_entry *entries = folder_list(m->disk, m->setup.model, &count);
    listed *files = entries ? calloc(count + 1, sizeof *files) : NULL;
    for (size_t i = 0; files && i < count; i++)
        files[i].entry = &entries[i];
    m->is_loading = true;
    if (files)
        admit_files(m, files, count);
    free(files);
    free(entries);
    tidy(m);
    m->is_loading = false;
    log_line(LOG_DEBUG, "the cache folder has %.1f MB of this model's conversations", (double)m->disk_bytes / 1e6);
}

/* ---- Saving ---- */

typedef struct saving {
    memory *memory;
    file_writer *file;
    void *room;
    uint64_t byte_count;
    int reach; /* the end of the furthest record, which is short of the conversation's if a page has been lost */
    error *err;
} saving;

static bool append(saving *s, record *r, const void *body)
{
    record_seal(r, body);
    s->byte_count += sizeof *r + r->body_bytes;
    return file_writer_append(s->file, r, sizeof *r, s->err) &&
           file_writer_append(s->file, body, r->body_bytes, s->err);
}

/* No more of it than `cells`. One that cannot be read is left out. */
static bool append_piece(saving *s, piece *p, int cells)
{
    const void *stored = p->cells ? piece_fetch(s->memory, p, s->room) : NULL;
    if (!stored)
        return true;
    record r = piece_record(s->memory, p);
    if (cells < r.cells) {
        stored = memmove(s->room, stored, r.body_bytes);
        parts_blank(s->memory, p->part, s->room, cells);
        memset(r.tokens + cells, 0, (size_t)(r.cells - cells) * sizeof *r.tokens);
        r.cells = cells;
    }
    s->reach = MAX(s->reach, r.start + r.cells);
    return append(s, &r, stored);
}

/* What `n` has to offer to the first `cells` tokens of `own`, which is itself or a sibling. */
static bool append_node(saving *s, node *n, const node *own, int cells)
{
    const memory *m = s->memory;
    int common = common_tokens(n->tokens, own->tokens, MIN(n->count, cells));
    bool is_wanted = n == own, done = true;
    for (const piece *p = n->checkpoints; p; p = p->next_checkpoint)
        is_wanted |= p->cells <= common;
    for (int pool = 0; is_wanted && done && pool < m->pool_count; pool++)
        done = (pool == m->whole_pool && n != own) || append_piece(s, &n->pages[pool], common);
    for (piece *p = n->checkpoints; p && done; p = p->next_checkpoint)
        done = p->cells > common || append_piece(s, p, p->cells);
    return done;
}

static bool append_conversation(saving *s, const tenant *t, node **way)
{
    int length = t->tip ? t->tip_length : 0;
    record head = {.part = RECORD_SAVED, .model = s->memory->setup.model, .start = length};
    for (node *n = t->tip; n; n = n->parent)
        if (n->parent)
            way[n->start / PAGE_CELLS] = n;
        else
            head.parent = n->name;
    bool done = append(s, &head, NULL);
    for (int i = 0; done && i < state_pages_for(length) && way[i] && s->reach == i * PAGE_CELLS; i++) {
        int cells = MIN(length - i * PAGE_CELLS, PAGE_CELLS);
        done = append_node(s, way[i], way[i], cells);
        for (node *n = way[i]->parent->first_child; n && done; n = n->next_sibling)
            done = n == way[i] || append_node(s, n, way[i], cells);
    }
    return done && append(s, &head, NULL); /* again, to show that the file is whole */
}

static size_t largest_part(const memory *m)
{
    size_t largest = 1;
    for (int part = 0; part < PART_COUNT; part++)
        largest = MAX(largest, m->part_bytes[part]);
    return largest;
}

bool memory_save(memory *m, int sequence, const char *path, hearth_saved *saved, error *err)
{
    const tenant *t = &m->tenants[sequence];
    saving s = {m, file_writer_open(path, err), malloc(largest_part(m)), .err = err};
    node **way = calloc((size_t)m->setup.limits->table_length, sizeof(node *));
    bool done = s.file && ((s.room && way) || FAIL_NO_MEMORY(err)) && file_writer_keep_private(s.file, err) &&
                append_conversation(&s, t, way) && file_writer_commit(s.file, err);
    *saved = (hearth_saved){s.reach, s.byte_count};
    file_writer_close(s.file);
    free(s.room);
    free((void *)way);
    return done;
}

/* ---- Restoring ---- */

typedef struct restoring {
    memory *memory;
    int sequence;
    const file_map *file;
    size_t at;
    record head;
    void *body; /* a copy, for its alignment */
    node *last; /* pinned: it ends with the last of the `length` tokens that have been read */
    int length;
} restoring;

static bool read_record(restoring *r, error *err)
{
    if (r->file->bytes - r->at < sizeof r->head)
        return FAIL(err, HEARTH_INVALID, r->at ? "is cut short" : "is not a conversation that Hearth saved");
    memcpy(&r->head, r->file->data + r->at, sizeof r->head);
    r->at += sizeof r->head;
    if (!record_check_head(&r->head, r->memory->setup.model, err))
        return false;
    if (r->head.part == RECORD_SAVED ? r->head.body_bytes != 0 : !suits_model(r->memory, &r->head))
        return FAIL(err, HEARTH_INVALID, "is damaged");
    if (r->file->bytes - r->at < r->head.body_bytes)
        return FAIL(err, HEARTH_INVALID, "is cut short");
    memcpy(r->body, r->file->data + r->at, r->head.body_bytes);
    r->at += r->head.body_bytes;
    return record_check_body(&r->head, r->body, err);
}

/* It goes to the device as if it had just been computed, and from there wherever there is room. */
static bool admit_record(restoring *r, node *parent, error *err)
{
    memory *m = r->memory;
    int part = part_in(&r->head), cells = r->head.cells;
    if (part != CHECKPOINT && !room_on_device(m, part, 1))
        return FAIL(err, HEARTH_BUSY, "cannot be restored while other sequences fill the context; try again");
    if (r->head.start + cells > r->length) {
        node *n = tree_insert(m, parent, r->head.tokens, cells);
        if (!n)
            return FAIL_NO_MEMORY(err);
        n->pins++;
        tree_unpin(m, r->last);
        r->last = n;
        r->length = n->start + cells;
    } else if (common_tokens(r->last->tokens, r->head.tokens, cells) < cells) {
        return FAIL(err, HEARTH_INVALID, "is damaged");
    }
    int32_t unit = r->sequence;
    if (part == CHECKPOINT)
        room_in_sequence(m, unit);
    if (part != CHECKPOINT)
        unit = recall_page(m, part, r->body);
    else if (!parts_copy(m, part, &(cache_copy){0, unit, r->head.start + cells, r->body, true}))
        unit = -1;
    piece *p = unit < 0 ? NULL : piece_for(m, r->last, &r->head);
    if (p)
        piece_offer(m, p, unit, cells);
    if (part != CHECKPOINT && unit >= 0)
        page_pool_drop(state_pages(m->sequences, part), unit);
    return p || FAIL(err, HEARTH_DEVICE, "could not be copied to the device");
}

static bool read_conversation(restoring *r, int *length, error *err)
{
    memory *m = r->memory;
    if (!read_record(r, err))
        return false;
    *length = r->head.start;
    if (r->head.part != RECORD_SAVED)
        return FAIL(err, HEARTH_INVALID, "is not a whole conversation");
    if (*length > (int64_t)m->setup.limits->table_length * PAGE_CELLS)
        return FAIL(err, HEARTH_TOO_LONG, "holds %d tokens, which is more than the context", *length);
    if (!(r->last = tree_root(m, r->head.parent, true)))
        return FAIL_NO_MEMORY(err);
    r->last->pins++;
    r->last->last = (visit){++m->stamps, ++m->requests, r->sequence, *length, 0};
    while (read_record(r, err)) {
        if (r->head.part == RECORD_SAVED)
            return true;
        bool goes_on = r->head.start == r->length && r->length % PAGE_CELLS == 0;
        node *parent = goes_on ? r->last : r->last->parent;
        if (!parent || r->head.start != node_end(parent) || !fingerprint_equal(parent->name, r->head.parent))
            continue; /* a page before it was lost before the saving */
        if (r->head.start > *length - r->head.cells)
            return FAIL(err, HEARTH_INVALID, "is damaged");
        if (!admit_record(r, parent, err))
            return false;
    }
    return false;
}

bool memory_restore(memory *m, int sequence, const char *path, hearth_saved *saved, error *err)
{
    file_map *file = file_map_open(path, err);
    if (!file)
        return false;
    restoring r = {m, sequence, file, .body = malloc(largest_part(m))};
    error why = {HEARTH_NO_MEMORY, "cannot be read for lack of memory"};
    int length = 0;
    bool done = r.body && read_conversation(&r, &length, &why);
    if (done) {
        tenant *t = &m->tenants[sequence];
        t->own = (visit){0, m->requests, sequence, length, 0};
        tree_visit(m, r.last, &t->own);
        t->tip = r.last;
        t->tip_length = r.length;
        *saved = (hearth_saved){t->tip_length, file->bytes};
    } else {
        error_set(err, why.status, "%s %s", path, why.message);
    }
    if (r.last)
        tree_unpin(m, r.last);
    tidy(m);
    free(r.body);
    file_map_close(file);
    return done;
}

/* ---- Erasing ---- */

static bool is_tip(const memory *m, const node *n)
{
    for (const tenant *t = m->tenants; t < m->tenants + m->setup.limits->sequences; t++)
        if (t->tip == n)
            return true;
    return false;
}

void memory_erase(memory *m, int sequence, hearth_saved *erased)
{
    tenant *t = &m->tenants[sequence];
    *erased = (hearth_saved){t->tip ? t->tip_length : 0};
    node *n = t->tip;
    t->tip = NULL;
    t->tip_length = 0;
    while (n && n->parent && !n->first_child && !n->pins && !is_tip(m, n)) {
        node *parent = n->parent;
        parent->pins++;
        tree_forget(m, &n->pages[m->whole_pool]);
        parent->pins--;
        n = parent;
    }
    tree_prune(m, n);
    while (m->chores)
        pieces_collect(m, true);
}
