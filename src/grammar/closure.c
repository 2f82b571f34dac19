#include "grammar/closure.h"

typedef struct call {
    uint32_t rule, rank;
    place back;
} call;

typedef struct seen {
    place place;
    uint64_t round;
} seen;

void closure_free(closure *c)
{
    free(c->stack.at);
    free(c->waiting.at);
    free(c->callers.at);
    free(c->calls.at);
    free(c->seen);
}

static bool goes_on(const closure *c)
{
    return !c->failed && c->work <= c->work_limit;
}

static seen *find_seen(const closure *c, seen *slots, size_t count, place p)
{
    size_t slot = place_hash(p, 0) & (count - 1);
    while (slots[slot].round == c->round && !place_equals(slots[slot].place, p))
        slot = (slot + 1) & (count - 1);
    return &slots[slot];
}

static bool grow_seen(closure *c)
{
    size_t count = MAX(256, 2 * c->seen_slots);
    seen *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (size_t i = 0; i < c->seen_slots; i++)
        if (c->seen[i].round == c->round)
            *find_seen(c, slots, count, c->seen[i].place) = c->seen[i];
    free(c->seen);
    c->seen = slots;
    c->seen_slots = count;
    return true;
}

void closure_begin(closure *c)
{
    c->round++;
    c->work = c->seen_count = c->stack.count = c->waiting.count = c->calls.count = 0;
}

void closure_add(closure *c, place p)
{
    c->work++;
    c->failed |= 2 * c->seen_count >= c->seen_slots && !grow_seen(c);
    if (!goes_on(c))
        return;
    seen *slot = find_seen(c, c->seen, c->seen_slots, p);
    if (slot->round == c->round)
        return;
    *slot = (seen){p, c->round};
    c->seen_count++;
    c->failed |= !LIST_ADD(c->stack, p);
}

static void add_call(closure *c, uint32_t id, place back)
{
    call added = {id, c->program->rules.at[id].rank, back};
    if (!LIST_ADD(c->calls, added)) {
        c->failed = true;
        return;
    }
    size_t i = c->calls.count - 1;
    for (; i && c->calls.at[(i - 1) / 2].rank < added.rank; i = (i - 1) / 2)
        c->calls.at[i] = c->calls.at[(i - 1) / 2];
    c->calls.at[i] = added;
}

static place take_call(closure *c)
{
    call *heap = c->calls.at, last = heap[--c->calls.count];
    place back = heap[0].back;
    size_t i = 0;
    for (size_t child = 1; child < c->calls.count; i = child, child = 2 * child + 1) {
        child += child + 1 < c->calls.count && heap[child + 1].rank > heap[child].rank;
        if (heap[child].rank <= last.rank)
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return back;
}

void closure_add_root(closure *c)
{
    add_call(c, c->program->root, (place){ACCEPT_NODE});
    if (c->program->rules.at[c->program->root].may_be_empty)
        closure_add(c, (place){ACCEPT_NODE});
}

/* A rule that has only just been called may not return: its callers have gone on already, if it may be empty. */
static void follow(closure *c, bool may_return)
{
    while (c->stack.count && goes_on(c)) {
        place p = c->stack.at[--c->stack.count];
        const node *n = &c->program->nodes.at[p.node];
        place next = {n->next, p.callers};
        switch (n->kind) {
        case NODE_FORK:
            closure_add(c, (place){n->target, p.callers});
            closure_add(c, next);
            break;
        case NODE_EMPTY:
            closure_add(c, next);
            break;
        case NODE_CALL:
            add_call(c, n->target, next);
            if (c->program->rules.at[n->target].may_be_empty)
                closure_add(c, next);
            break;
        case NODE_LOOP:
            if (p.turns < n->high) /* with no upper bound, turns past the lower one are all alike */
                add_call(c, n->target,
                         (place){p.node, p.callers, p.turns + (n->high != UNBOUNDED || p.turns < n->low)});
            if (p.turns >= n->low)
                closure_add(c, next);
            break;
        case NODE_RETURN:
            for (uint32_t i = 0; may_return && i < c->store->sets.at[p.callers].count; i++)
                closure_add(c, c->store->places.at[c->store->sets.at[p.callers].first + i]);
            break;
        default:
            c->failed |= !LIST_ADD(c->waiting, p);
        }
    }
}

static void gather_set(closure *c, set_id id)
{
    place_set set = c->store->sets.at[id];
    c->work += set.count;
    for (uint32_t i = 0; i < set.count && goes_on(c); i++)
        c->failed |= !LIST_ADD(c->callers, c->store->places.at[set.first + i]);
}

/* Once a loop has made enough turns, it can do all that it could after more of them, so those are dropped. */
static set_id gathered_set(closure *c)
{
    place *at = c->callers.at;
    size_t kept = 0;
    places_sort(at, c->callers.count);
    for (size_t i = 0; i < c->callers.count; i++) {
        const place *before = kept ? &at[kept - 1] : NULL;
        const node *n = &c->program->nodes.at[at[i].node];
        bool is_covered = before && before->node == at[i].node && before->callers == at[i].callers &&
                          (before->turns == at[i].turns || before->turns >= n->low);
        if (!is_covered)
            at[kept++] = at[i];
    }
    c->callers.count = 0;
    return sets_find(c->store, at, kept);
}

/* By falling rank, so that all of a rule's callers are known before it starts. */
static void make_calls(closure *c)
{
    while (c->calls.count && goes_on(c)) {
        uint32_t id = c->calls.at[0].rule;
        while (c->calls.count && c->calls.at[0].rule == id) {
            place back = take_call(c);
            if (c->program->nodes.at[back.node].kind == NODE_RETURN)
                gather_set(c, back.callers); /* so right recursion comes back to the same set */
            else
                c->failed |= !LIST_ADD(c->callers, back);
        }
        closure_add(c, (place){c->program->rules.at[id].start, gathered_set(c)});
        follow(c, false);
    }
}

set_id closure_finish(closure *c)
{
    follow(c, true);
    make_calls(c);
    place *at = c->waiting.at;
    size_t kept = 0, count = goes_on(c) ? c->waiting.count : 0;
    places_sort(at, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && at[end].node == at[first].node)
            end++;
        place joined = at[first];
        if (end - first > 1) {
            for (size_t i = first; i < end; i++)
                gather_set(c, at[i].callers);
            joined.callers = gathered_set(c);
        }
        at[kept++] = joined;
    }
    return sets_find(c->store, at, kept);
}
