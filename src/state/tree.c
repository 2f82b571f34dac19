#include "state/tree.h"

#include <stdlib.h>
#include <string.h>

static void leave_siblings(node *n)
{
    *n->link = n->next_sibling;
    if (n->next_sibling)
        n->next_sibling->link = n->link;
}

static void lead_siblings(memory *m, node *n)
{
    n->link = n->parent ? &n->parent->first_child : &m->roots;
    n->next_sibling = *n->link;
    if (n->next_sibling)
        n->next_sibling->link = &n->next_sibling;
    *n->link = n;
}

static node *add_node(memory *m, node *parent)
{
    node *n = calloc(1, sizeof *n + (size_t)m->pool_count * sizeof(piece));
    if (!n)
        return NULL;
    for (int pool = 0; pool < m->pool_count; pool++)
        n->pages[pool] = (piece){.owner = n, .part = pool, .unit = -1};
    n->parent = parent;
    lead_siblings(m, n);
    if (parent) {
        n->start = node_end(parent);
        n->last = parent->last;
    }
    return n;
}

node *tree_root(memory *m, fingerprint name, bool make)
{
    node *root = m->roots;
    while (root && !fingerprint_equal(root->name, name))
        root = root->next_sibling;
    if (!root && make && (root = add_node(m, NULL)))
        root->name = name;
    return root;
}

static bool has_pages(const memory *m, const node *n, int cells)
{
    for (int pool = 0; pool < m->pool_count; pool++)
        if (n->pages[pool].cells < cells)
            return false;
    return true;
}

static node *find_child(const memory *m, const node *parent, const int32_t *tokens, int count)
{
    node *found = NULL;
    for (node *n = parent->first_child; n; n = n->next_sibling) {
        bool agrees = common_tokens(n->tokens, tokens, MIN(n->count, count)) == MIN(n->count, count);
        if (agrees && (n->count <= count || has_pages(m, n, count)))
            return n;
        if (agrees && !found)
            found = n;
        if (!agrees && m->is_loading)
            break;
    }
    return found;
}

node *tree_insert(memory *m, node *parent, const int32_t *tokens, int count)
{
    node *n = find_child(m, parent, tokens, count);
    if (!n)
        n = add_node(m, parent);
    if (n && count > n->count) {
        memcpy(n->tokens, tokens, (size_t)count * sizeof *tokens);
        n->count = count;
        n->name = fingerprint_add(parent->name, tokens, (size_t)count * sizeof *tokens);
    }
    return n;
}

/* ---- Checkpoints ---- */

static bool is_in_window(const memory *m, const piece *checkpoint, int pool, const node *n)
{
    return n->parent && pool != m->whole_pool &&
           n->start / PAGE_CELLS >= state_first_seen_page(m->sequences, pool, piece_end(checkpoint));
}

static void hold_windows(memory *m, const piece *checkpoint, int change)
{
    for (int pool = 0; pool < m->pool_count; pool++)
        for (node *n = checkpoint->owner; is_in_window(m, checkpoint, pool, n); n = n->parent)
            if (!(n->pages[pool].holds += change))
                piece_clear(m, &n->pages[pool]);
}

piece *tree_checkpoint(memory *m, node *n, int cells)
{
    piece *p = n->checkpoints;
    while (p && p->cells != cells)
        p = p->next_checkpoint;
    if (p || !(p = malloc(sizeof *p)))
        return p;
    *p = (piece){.owner = n, .part = CHECKPOINT, .cells = cells, .unit = -1, .next_checkpoint = n->checkpoints};
    n->checkpoints = p;
    piece_enlist(m, p, CHECKPOINTS);
    hold_windows(m, p, 1);
    return p;
}

bool tree_checkpoint_is_whole(const memory *m, const piece *checkpoint)
{
    for (int pool = 0; pool < m->pool_count; pool++)
        for (const node *n = checkpoint->owner; is_in_window(m, checkpoint, pool, n); n = n->parent)
            if (n->pages[pool].cells < (n == checkpoint->owner ? checkpoint->cells : PAGE_CELLS))
                return false;
    return piece_has_home(checkpoint) && checkpoint->owner->pages[m->whole_pool].cells >= checkpoint->cells;
}

static void remove_checkpoint(memory *m, piece *p)
{
    piece **link = &p->owner->checkpoints;
    while (*link != p)
        link = &(*link)->next_checkpoint;
    *link = p->next_checkpoint;
    hold_windows(m, p, -1);
    piece_clear(m, p);
    piece_unlist(m, p, CHECKPOINTS);
    if (m->guarded_checkpoint == p)
        m->guarded_checkpoint = NULL;
    free(p);
}

/* ---- Removing ---- */

static void remove_leaf(memory *m, node *n)
{
    for (piece *p = n->checkpoints, *next; p; p = next) {
        next = p->next_checkpoint;
        remove_checkpoint(m, p);
    }
    for (int pool = 0; pool < m->pool_count; pool++)
        piece_clear(m, &n->pages[pool]);
    leave_siblings(n);
    for (tenant *t = m->tenants; t < m->tenants + m->setup.limits->sequences; t++)
        if (t->tip == n)
            t->tip = n->parent, t->tip_length = n->start;
    free(n);
}

static bool is_of_use(const memory *m, const node *n)
{
    return n->first_child || n->pins || (n->pages[m->whole_pool].cells && (n->checkpoints || !m->needs_checkpoints));
}

void tree_prune(memory *m, node *n)
{
    while (n && !is_of_use(m, n)) {
        node *parent = n->parent;
        remove_leaf(m, n);
        n = parent;
    }
}

void tree_unpin(memory *m, node *n)
{
    n->pins--;
    tree_prune(m, n);
}

void tree_forget(memory *m, piece *p)
{
    node *owner = p->owner;
    if (p->part == CHECKPOINT)
        remove_checkpoint(m, p);
    else
        piece_clear(m, p);
    tree_prune(m, owner);
}

/* ---- Finding ---- */

/* From the leaf up, so that a conversation loses its end first. */
void tree_visit(memory *m, node *n, visit *by)
{
    by->stamp = ++m->stamps;
    for (; n; n = n->parent) {
        n->last = *by;
        leave_siblings(n);
        lead_siblings(m, n);
        for (piece *p = n->checkpoints; p; p = p->next_checkpoint)
            piece_touch(m, p);
        for (int pool = 0; pool < m->pool_count; pool++)
            piece_touch(m, &n->pages[pool]);
    }
}

static void improve_match(const memory *m, node *n, int usable, match *best)
{
    if (!m->needs_checkpoints && usable && n->start + usable > best->length)
        *best = (match){n, n->start + usable, NULL, best->known};
    for (piece *p = n->checkpoints; p; p = p->next_checkpoint)
        if (p->cells <= usable && piece_end(p) > best->length && tree_checkpoint_is_whole(m, p))
            *best = (match){n, piece_end(p), p, best->known};
}

match tree_match(const memory *m, const node *root, const int32_t *tokens, int count)
{
    match best = {0};
    bool has_gap = false;
    for (const node *at = root, *next; at; at = next) {
        int start = node_end(at);
        next = NULL;
        for (node *n = at->first_child; n; n = n->next_sibling) {
            int common = common_tokens(n->tokens, tokens + start, MIN(n->count, count - start));
            best.known = MAX(best.known, start + common);
            if (!has_gap)
                improve_match(m, n, MAX(0, MIN(MIN(common, count - 1 - start), n->pages[m->whole_pool].cells)), &best);
            if (common == PAGE_CELLS)
                next = n;
        }
        has_gap |= next && next->pages[m->whole_pool].cells < PAGE_CELLS;
    }
    return best;
}

static node *first_below(node *n)
{
    while (n && n->first_child)
        n = n->first_child;
    return n;
}

node *tree_first(const memory *m)
{
    return first_below(m->roots);
}

node *tree_next(const node *n)
{
    return n->next_sibling ? first_below(n->next_sibling) : n->parent;
}
