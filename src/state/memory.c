/* Attaching sequences to the tree, and telling it what they compute. */
#include "state/tree.h"

#include "base/log.h"
#include "state/image_token.h"

#include <stdlib.h>

enum {
    TURN_ROWS = 8,        /* a template may rewrite the last few tokens of a prompt, so its checkpoint is before them */
    LONGEST_OPENING = 48, /* tokens that a template puts before a reply */
    LEAST_SAVING = 16,    /* tokens, for which the place where two branches part gets a checkpoint */
    SHORT_STEP_ROWS = 512, /* where steps are no longer than this, more stops cost next to nothing */
    DENSE_TOKENS = 4096,   /* so this much of a prompt's end gets the smallest gaps */
    WRITING_DIVISOR = 16,  /* this part of the RAM is for pieces on their way to the disk */
    MOST_WRITING_BYTES = 16 << 20,
};

static fingerprint root_name(const memory *m, const memory_wish *wish, bool is_shifted)
{
    size_t scale_bytes = (size_t)m->setup.adapter_count * sizeof(float);
    return fingerprint_add(fingerprint_add(m->setup.model, wish->adapter_scales, scale_bytes), &is_shifted, 1);
}

static match find(memory *m, const memory_wish *wish, bool *is_shifted)
{
    match exact = tree_match(m, tree_root(m, root_name(m, wish, false), false), wish->tokens, wish->count), moved = {0};
    if (wish->allows_shifted)
        moved = tree_match(m, tree_root(m, root_name(m, wish, true), false), wish->tokens, wish->count);
    *is_shifted = !wish->no_reuse && moved.length > exact.length;
    return wish->no_reuse ? (match){.known = exact.known} : *is_shifted ? moved : exact;
}

int memory_choose_sequence(memory *m, const memory_wish *wish)
{
    bool is_shifted;
    match found = find(m, wish, &is_shifted);
    if (found.checkpoint && piece_is(found.checkpoint, ON_DEVICE) && !m->tenants[found.checkpoint->unit].is_attached)
        return found.checkpoint->unit;
    const tenant *before = found.last ? &m->tenants[found.last->last.sequence] : NULL, *stalest = NULL;
    if (before && !before->is_attached && before->own.stamp == found.last->last.stamp &&
        2 * found.known > before->tip_length)
        return (int)(before - m->tenants);
    for (const tenant *t = m->tenants; t < m->tenants + m->setup.limits->sequences; t++)
        if (!t->is_attached && (!stalest || t->own.stamp < stalest->own.stamp))
            stalest = t;
    return (int)(stalest - m->tenants);
}

/* ---- Where checkpoints are due ---- */

static bool ends_message(const memory *m, int32_t token)
{
    for (int i = 0; i < m->setup.end_count; i++)
        if (m->setup.end_tokens[i] == token)
            return true;
    return false;
}

/* As far on as the cost of an edit allows: after whole steps, or else at the end of a message if one is near. */
static int stop_after(const memory *m, const memory_wish *wish, int last)
{
    int rows = m->setup.limits->rows, left = wish->count - last;
    int gap = MAX((CHECKPOINT_GAP * GAP_DIVISOR + left) / (GAP_DIVISOR + 1), CHECKPOINT_GAP);
    if (m->setup.has_costly_steps)
        return last + MAX(gap / rows, 1) * rows;
    if (rows <= SHORT_STEP_ROWS)
        gap = MIN(gap, MAX(left - DENSE_TOKENS, CHECKPOINT_GAP));
    if (gap > MAX(rows, SHORT_STEP_ROWS))
        return last + gap / rows * rows;
    for (int stop = last + gap; gap < left - TURN_ROWS && stop > last + gap / 2; stop--)
        if (ends_message(m, wish->tokens[stop - 1]))
            return stop;
    return last + gap;
}

/* Where the last message ends, if the opening of the reply is longer than the turn's checkpoint covers; else 0. */
static int last_message_end(const memory *m, const memory_wish *wish)
{
    for (int end = wish->count; end > MAX(wish->count - LONGEST_OPENING, 0); end--)
        if (ends_message(m, wish->tokens[end - 1]))
            return end < wish->count - TURN_ROWS ? end : 0;
    return 0;
}

/* An image may have to be read in one run, and is not to be encoded again for another question about it. So a stop
 * that lies beyond the start of one moves to its end. */
static int stop_at_image(const memory_wish *wish, int last, int stop)
{
    int at = last;
    while (at < MIN(stop, wish->count) && !is_image_token(wish->tokens[at]))
        at++;
    if (at >= MIN(stop, wish->count))
        return stop;
    while (at < wish->count && is_image_token(wish->tokens[at]))
        at++;
    return at;
}

/* Where the prompt's own checkpoint is, which likewise is after its images. */
static int turn_of(const memory_wish *wish)
{
    int turn = wish->count;
    while (turn > MAX(wish->count - TURN_ROWS, 0) && !is_image_token(wish->tokens[turn - 1]))
        turn--;
    return turn;
}

static void plan_stops(const memory *m, tenant *t, const memory_wish *wish, int length, int known)
{
    int message_end = last_message_end(m, wish);
    t->stop_count = t->next_stop = 0;
    while (m->needs_checkpoints && room_for_checkpoints(m) && t->stop_count < MOST_STOPS) {
        int stop = stop_after(m, wish, length);
        if (message_end > length)
            stop = MIN(stop, message_end);
        length = stop_at_image(wish, length, known >= length + LEAST_SAVING ? MIN(stop, known) : stop);
        if (length >= t->own.turn)
            break;
        t->stops[t->stop_count++] = length;
    }
}

int memory_fit_rows(const memory *m, int sequence, int count, int *tentative)
{
    const tenant *t = &m->tenants[sequence];
    int length = state_length(m->sequences, sequence);
    if (t->next_stop < t->stop_count)
        count = MIN(count, t->stops[t->next_stop] - length);
    if (m->needs_checkpoints && length < t->own.turn && length + count < t->goal)
        count = MIN(count, t->own.turn - length);
    *tentative = length + count == t->goal ? MIN(count, t->goal - t->own.turn) : 0;
    return count;
}

/* ---- From a sequence to the tree ---- */

static void offer_page(memory *m, int sequence, node *n, int pool)
{
    int cells = MIN(state_length(m->sequences, sequence) - n->start, PAGE_CELLS);
    piece_offer(m, &n->pages[pool], state_entries(m->sequences, pool, sequence)[n->start / PAGE_CELLS], cells);
}

/* The node of the sequence's next `count` tokens, pinned. */
static node *publish(memory *m, int sequence, int count)
{
    tenant *t = &m->tenants[sequence];
    node *n = tree_insert(m, t->cursor, state_tokens(m->sequences, sequence) + node_end(t->cursor), count);
    if (!n)
        return NULL;
    n->pins++;
    n->last = t->own;
    offer_page(m, sequence, n, m->whole_pool);
    t->published = n->start + count;
    return n;
}

static void publish_full_pages(memory *m, int sequence)
{
    tenant *t = &m->tenants[sequence];
    while (t->cursor && node_end(t->cursor) + PAGE_CELLS <= state_length(m->sequences, sequence)) {
        node *next = publish(m, sequence, PAGE_CELLS);
        tree_unpin(m, t->cursor);
        t->cursor = next;
        if (next)
            t->tip = next, t->tip_length = node_end(next);
    }
}

/* Those that a row after `position` sees. The tree may have lost some whose twins the sequence holds. */
static void offer_pages(memory *m, int sequence, node *last, int position)
{
    for (int pool = 0; pool < m->pool_count; pool++) {
        int first_page = state_first_seen_page(m->sequences, pool, position);
        for (node *n = last; n->parent && n->start / PAGE_CELLS >= first_page; n = n->parent)
            offer_page(m, sequence, n, pool);
    }
}

static void add_checkpoint(memory *m, int sequence, node *n)
{
    int position = state_settled(m->sequences, sequence);
    while (n->parent && n->start >= position)
        n = n->parent;
    piece *checkpoint = n->parent ? tree_checkpoint(m, n, position - n->start) : NULL;
    if (!checkpoint)
        return;
    offer_pages(m, sequence, n, position);
    if (!m->tenants[sequence].resident)
        piece_offer(m, checkpoint, sequence, checkpoint->cells);
    if (!piece_has_home(checkpoint))
        tree_forget(m, checkpoint);
}

/* Makes the sequence's present end a place to go on from. */
static void remember(memory *m, int sequence)
{
    tenant *t = &m->tenants[sequence];
    int length = state_length(m->sequences, sequence);
    t->last_checkpoint = state_settled(m->sequences, sequence);
    node *end =
        t->cursor && length > node_end(t->cursor) ? publish(m, sequence, length - node_end(t->cursor)) : t->cursor;
    if (!end)
        return;
    if (m->needs_checkpoints)
        add_checkpoint(m, sequence, end);
    else
        offer_pages(m, sequence, end, length);
    t->own.end = MAX(length, t->goal);
    t->own.request = m->requests;
    tree_visit(m, end, &t->own);
    t->tip = end;
    t->tip_length = length;
    if (end != t->cursor)
        tree_unpin(m, end);
}

void memory_before_run(memory *m, int sequence, int count)
{
    room_in_sequence(m, sequence);
    int length = state_length(m->sequences, sequence);
    for (int pool = 0; pool < m->pool_count; pool++)
        room_on_device(m, pool, state_pages_for(length + count) - state_pages_for(length));
}

void memory_after_run(memory *m, int sequence)
{
    tenant *t = &m->tenants[sequence];
    int length = state_length(m->sequences, sequence);
    publish_full_pages(m, sequence);
    bool is_at_stop = t->next_stop < t->stop_count && length == t->stops[t->next_stop];
    t->next_stop += is_at_stop;
    bool is_at_turn = m->needs_checkpoints && length == t->own.turn; /* the last rows may not come together */
    if (is_at_stop || is_at_turn || length == t->goal ||
        (m->needs_checkpoints && length > t->goal && length - t->last_checkpoint >= CHECKPOINT_GAP))
        remember(m, sequence);
}

bool memory_rewind(memory *m, int sequence, int length)
{
    const tenant *t = &m->tenants[sequence];
    if (length < MAX(t->published, t->goal) || !state_reaches(m->sequences, sequence, length))
        return false;
    state_rollback(m->sequences, sequence, length);
    return true;
}

void memory_detach(memory *m, int sequence, bool keep)
{
    tenant *t = &m->tenants[sequence];
    t->goal = 0;
    if (keep && state_length(m->sequences, sequence))
        remember(m, sequence);
    state_rollback(m->sequences, sequence, 0);
    if (t->cursor)
        tree_unpin(m, t->cursor);
    t->cursor = NULL;
    t->is_attached = false;
}

/* ---- From the tree to a sequence ---- */

/* False if it has to be tried again, with what is left. */
static bool resume(memory *m, int sequence, const memory_wish *wish, const match *found)
{
    tenant *t = &m->tenants[sequence];
    found->last->pins++;
    tree_visit(m, found->last, &t->own);
    bool done = recall_match(m, sequence, found, wish->tokens);
    if (done) {
        t->cursor = found->length % PAGE_CELLS ? found->last->parent : found->last;
        t->cursor->pins++;
    }
    tree_unpin(m, found->last);
    return done;
}

int memory_attach(memory *m, int sequence, const memory_wish *wish)
{
    tenant *t = &m->tenants[sequence];
    for (int part = 0; part < PART_COUNT; part++)
        spare_prepare(&m->spares[part]);
    t->is_attached = true;
    t->goal = wish->count;
    t->own = (visit){++m->stamps, ++m->requests, sequence, wish->count, turn_of(wish)};
    const fingerprint roots[] = {root_name(m, wish, false), root_name(m, wish, true)};
    bool is_shifted;
    match found = find(m, wish, &is_shifted);
    int known = found.known;
    if (wish->least_reuse && m->setup.can_shift && !wish->no_reuse &&
        shift_recall(m, sequence, wish, roots, found.length))
        is_shifted = true;
    else
        for (found = find(m, wish, &is_shifted); found.last && !resume(m, sequence, wish, &found);)
            found = find(m, wish, &is_shifted);

    if (!t->cursor && (t->cursor = tree_root(m, roots[is_shifted], true)))
        t->cursor->pins++;
    t->is_shifted = is_shifted;
    int length = state_length(m->sequences, sequence);
    t->published = t->last_checkpoint = length;
    t->own.turn = MAX(t->own.turn, length);
    publish_full_pages(m, sequence);
    plan_stops(m, t, wish, length, wish->no_reuse ? 0 : known);
    return known;
}

bool memory_is_shifted(const memory *m, int sequence)
{
    return m->tenants[sequence].is_shifted;
}

/* ---- Opening and closing ---- */

memory_totals memory_count(const memory *m)
{
    memory_totals totals = {m->ram_bytes, piece_ram_bytes(m, CHECKPOINT), m->disk_bytes};
    for (const piece *p = m->lists[CHECKPOINTS].oldest; p; p = p->links[CHECKPOINTS].newer)
        totals.checkpoints++;
    return totals;
}

static bool allocate(memory *m)
{
    size_t largest = 0;
    for (int pool = 0; pool < m->pool_count; pool++) {
        largest = MAX(largest, m->part_bytes[pool]);
        if (!state_window(m->sequences, pool))
            m->whole_pool = pool;
    }
    m->tenants = calloc((size_t)m->setup.limits->sequences, sizeof *m->tenants);
    m->page_room[0] = malloc(largest + 1);
    m->page_room[1] = malloc(largest + 1);
    return m->tenants && m->page_room[0] && m->page_room[1];
}

memory *memory_open(const memory_setup *setup, error *err)
{
    memory *m = malloc(sizeof *m);
    if (m) {
        *m = (memory){*setup, setup->sequences, state_pool_count(setup->sequences)};
        parts_measure(m);
    }
    if (!m || !allocate(m)) {
        memory_close(m);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    pieces_set_spares_aside(m);
    error why;
    if (setup->folder && !(m->disk = folder_open(setup->folder, setup->disk_bytes, &why)))
        log_line(LOG_NOTICE, "conversations will not be kept on disk: %s", why.message);
    if (m->disk) {
        m->most_writing_bytes = MIN(setup->ram_bytes / WRITING_DIVISOR, MOST_WRITING_BYTES);
        /* As much again is for what no piece is charged with: listings of the folder, and gaps in the heap. */
        m->setup.ram_bytes -= 2 * m->most_writing_bytes;
        saved_load_folder(m);
    }
    return m;
}

static void free_piece(memory *m, piece *p)
{
    piece_leave(m, p, ON_DEVICE);
    piece_leave(m, p, IN_RAM);
}

void memory_close(memory *m)
{
    if (!m)
        return;
    m->rest_until_us = 0;
    for (int64_t wait_us; (wait_us = memory_tend(m)) >= 0;)
        pieces_collect(m, wait_us > 0);
    folder_close(m->disk);
    for (node *n = tree_first(m), *next; n; n = next) {
        next = tree_next(n);
        for (piece *p = n->checkpoints, *after; p; p = after) {
            after = p->next_checkpoint;
            free_piece(m, p);
            free(p);
        }
        for (int pool = 0; pool < m->pool_count; pool++)
            free_piece(m, &n->pages[pool]);
        free(n);
    }
    for (int part = 0; part < PART_COUNT; part++)
        spare_free(&m->spares[part]);
    free(m->tenants);
    free(m->page_room[0]);
    free(m->page_room[1]);
    free(m);
}
