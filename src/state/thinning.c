/* Which checkpoint goes when there is no room. Each is judged within the latest conversation that it serves, by the
 * gap that it would leave, as a share of the gap that is allowed there. Those within the allowance go first. After
 * that the older and the larger lose, and above all branches that were soon abandoned.
 * To keep a choice quick, of very many checkpoints it judges an even sample, and of many siblings the latest. */
#include "state/tree.h"

#include <math.h>

enum {
    MOST_JUDGED = 256,
    MOST_SIBLINGS = 16,
    ABANDONED_DIVISOR = 16,
    LATEST_FACTOR = 1000, /* the latest conversation loses a checkpoint that it needs only when little else is left */
};

static bool serves(const piece *checkpoint, const node *n)
{
    return checkpoint->cells <= n->count &&
           common_tokens(checkpoint->owner->tokens, n->tokens, checkpoint->cells) == checkpoint->cells;
}

static const node *latest_served(const piece *checkpoint)
{
    const node *latest = checkpoint->owner;
    const node *n = latest->parent->first_child;
    for (int i = 0; n && i < MOST_SIBLINGS; i++, n = n->next_sibling)
        if (n->last.stamp > latest->last.stamp && serves(checkpoint, n))
            latest = n;
    return latest;
}

static void narrow_by(const node *sibling, const piece *own, const node *n, int *before, int *after)
{
    for (const piece *p = sibling->checkpoints; p; p = p->next_checkpoint) {
        if (p == own || !serves(p, n))
            continue;
        if (piece_end(p) <= piece_end(own))
            *before = MAX(*before, piece_end(p));
        else if (piece_end(p) <= n->last.end)
            *after = MIN(*after, piece_end(p));
    }
}

/* Narrows the gap around `own` by the other checkpoints that serve a node. */
static void narrow(const piece *own, const node *n, int *before, int *after)
{
    narrow_by(n, own, n, before, after);
    const node *sibling = n->parent->first_child;
    for (int i = 0; sibling && i < MOST_SIBLINGS; i++, sibling = sibling->next_sibling)
        if (sibling != n)
            narrow_by(sibling, own, n, before, after);
}

static const node *same_visit_below(const node *n)
{
    const node *child = n->first_child;
    for (int i = 0; child && i < MOST_SIBLINGS; i++, child = child->next_sibling)
        if (child->last.stamp == n->last.stamp)
            return child;
    return NULL;
}

/* More than half of it is the start of a later conversation. */
static bool is_abandoned(const node *n)
{
    const visit *own = &n->last;
    while (n->parent && n->last.stamp == own->stamp && n->start > own->end / 2)
        n = n->parent;
    return n->last.stamp != own->stamp;
}

static double checkpoint_bytes(const memory *m, int gap)
{
    double sum = (double)piece_ram_bytes(m, CHECKPOINT);
    for (int pool = 0; pool < m->pool_count; pool++)
        sum += (double)m->part_bytes[pool] * MIN(state_window(m->sequences, pool), gap) / PAGE_CELLS;
    return sum;
}

/* Below 1 if it can be spared without harm; infinite if it must stay. */
static double rate(const memory *m, const piece *checkpoint, bool may_hurt)
{
    if (!tree_checkpoint_is_whole(m, checkpoint))
        return 0;
    const node *own = latest_served(checkpoint);
    int position = piece_end(checkpoint), before = 0, after = INT32_MAX;
    for (const node *n = own; n->parent && !before; n = n->parent)
        narrow(checkpoint, n, &before, &after);
    for (const node *n = same_visit_below(own); n && after == INT32_MAX; n = same_visit_below(n))
        narrow(checkpoint, n, &before, &after);

    bool is_last = after == INT32_MAX;
    bool is_return = position > before && (is_last || position == own->last.turn);
    int end = after <= own->last.turn ? own->last.turn : own->last.end; /* the reply may not come back */
    int gap = (is_last ? position : after) - before, following = is_last ? 0 : end - after;
    int allowed = CHECKPOINT_GAP + following / GAP_DIVISOR;
    double share = position == before ? 0 : (double)gap / allowed, age = (double)(m->requests - own->last.request);
    if (share <= 1 && !is_return)
        return share / (age + 2);
    if (age == 0 && (is_return || !may_hurt))
        return INFINITY;

    double own_bytes = checkpoint_bytes(m, gap);
    if (is_last) /* the pages after the one before would go with it */
        share *= own_bytes / (own_bytes + (double)m->part_bytes[m->whole_pool] * gap / PAGE_CELLS);
    if (age == 0)
        return 1 + share * LATEST_FACTOR;
    return 1 + share / age / (is_abandoned(own) ? ABANDONED_DIVISOR : 1);
}

static bool is_candidate(const memory *m, const piece *checkpoint, bool on_disk)
{
    return checkpoint != m->guarded_checkpoint && piece_is(checkpoint, ON_DISK) == on_disk;
}

piece *thinning_choose(const memory *m, bool on_disk)
{
    if (checkpoint_bytes(m, CHECKPOINT_GAP) < (double)m->part_bytes[m->whole_pool])
        return NULL; /* not worth their loss: they go with their pages */
    int count = 0;
    for (const piece *p = m->lists[CHECKPOINTS].oldest; p; p = p->links[CHECKPOINTS].newer)
        count += is_candidate(m, p, on_disk);
    int stride = count / MOST_JUDGED + 1;
    piece *chosen = NULL;
    double least = INFINITY;
    for (piece *p = m->lists[CHECKPOINTS].oldest; p; p = p->links[CHECKPOINTS].newer) {
        double rating = is_candidate(m, p, on_disk) && --count % stride == 0 ? rate(m, p, !on_disk) : INFINITY;
        if (rating < least)
            least = rating, chosen = p;
    }
    return chosen;
}
