#include "grammar/automaton.h"

/* Work is counted in places. A large grammar gets more, since merely being wide is no fault. */
enum {
    MOVE_WORK = 1 << 17,
    MOVE_WORK_PER_NODE = 4,
    JOB_WORK = 1 << 22,
    JOB_WORK_PER_NODE = 16,
    STATE_WORK = 16,
    PLACES_SCANNED_PER_WORK = 16,
    KEPT_BYTES_LIMIT = 64 << 20,
};

static state_id state_of(automaton *a, set_id id)
{
    if (!a->fault &&
        (a->closure.failed || a->store.failed || !LIST_RESERVE(a->states, 1) || !LIST_RESERVE(a->moves, 1)))
        a->fault = FAULT_MEMORY;
    if (a->fault || !id)
        return DEAD;
    place_set *set = &a->store.sets.at[id];
    if (set->state)
        return set->state;
    automaton_state state = {id};
    for (uint32_t i = 0; i < set->count; i++) {
        node_kind kind = a->program->nodes.at[a->store.places.at[set->first + i].node].kind;
        state.may_end |= kind == NODE_ACCEPT;
        state.takes_tokens |= kind == NODE_TOKEN;
    }
    a->work += STATE_WORK;
    memset(&a->moves.at[a->moves.count++], NOT_KNOWN, sizeof(state_moves));
    a->states.at[a->states.count] = state;
    return set->state = (state_id)a->states.count++;
}

bool automaton_start(automaton *a, const program *p, size_t cache_bytes)
{
    a->program = p;
    a->cache_bytes = cache_bytes;
    a->closure = (closure){p, &a->store, .work_limit = MOVE_WORK + MOVE_WORK_PER_NODE * p->nodes.count};
    state_moves nowhere;
    for (size_t i = 0; i < COUNT_OF(nowhere.on); i++)
        nowhere.on[i] = DEAD;
    for (int i = 0; i <= DEAD; i++)
        if (!LIST_ADD(a->states, (automaton_state){0}) || !LIST_ADD(a->moves, nowhere))
            return false;
    return sets_start(&a->store);
}

void automaton_free(automaton *a)
{
    sets_free(&a->store);
    closure_free(&a->closure);
    free(a->states.at);
    free(a->moves.at);
    arena_free(&a->masks);
}

static state_id finish_move(automaton *a)
{
    set_id set = closure_finish(&a->closure);
    a->work += a->closure.work;
    if (a->closure.work > a->closure.work_limit || a->work > JOB_WORK + JOB_WORK_PER_NODE * a->program->nodes.count)
        a->fault = FAULT_AMBIGUITY;
    return state_of(a, set);
}

state_id automaton_first(automaton *a)
{
    if (a->fault)
        return DEAD;
    closure_begin(&a->closure);
    closure_add_root(&a->closure);
    return finish_move(a);
}

/* Valid until a set is added. */
static const place *places_of(const automaton *a, state_id id, uint32_t *count)
{
    const place_set *set = &a->store.sets.at[a->states.at[id].set];
    *count = set->count;
    return a->store.places.at + set->first;
}

state_id automaton_find_move(automaton *a, state_id from, uint8_t byte)
{
    if (a->fault)
        return DEAD;
    uint32_t count, low = 0, high = 255; /* the bytes around this one that the same places take */
    const place *places = places_of(a, from, &count);
    closure_begin(&a->closure);
    for (uint32_t i = 0; i < count; i++) {
        const node *n = &a->program->nodes.at[places[i].node];
        if (n->kind != NODE_BYTE)
            continue;
        low = MAX(low, byte > n->high ? n->high + 1 : byte >= n->low ? n->low : 0);
        high = MIN(high, byte < n->low ? n->low - 1 : byte <= n->high ? n->high : 255);
        if (byte >= n->low && byte <= n->high)
            closure_add(&a->closure, (place){n->next, places[i].callers});
    }
    a->work += count / PLACES_SCANNED_PER_WORK;
    state_id to = finish_move(a);
    for (uint32_t same = low; same <= high; same++)
        a->moves.at[from].on[same] = to;
    return to;
}

state_id automaton_move_token(automaton *a, state_id from, uint32_t token, state_id also)
{
    if (a->fault)
        return DEAD;
    uint32_t count;
    const place *places = places_of(a, from, &count);
    closure_begin(&a->closure);
    for (uint32_t i = 0; i < count; i++) {
        const node *n = &a->program->nodes.at[places[i].node];
        if (n->kind == NODE_TOKEN && n->high && ranges_have(a->program->token_ranges.list.at + n->low, n->high, token))
            closure_add(&a->closure, (place){n->next, places[i].callers});
    }
    places = places_of(a, also, &count);
    for (uint32_t i = 0; i < count; i++)
        closure_add(&a->closure, places[i]);
    return finish_move(a);
}

void automaton_list_tokens(const automaton *a, state_id id, ranges *tokens)
{
    uint32_t count;
    const place *places = places_of(a, id, &count);
    for (uint32_t i = 0; i < count; i++) {
        const node *n = &a->program->nodes.at[places[i].node];
        if (n->kind == NODE_TOKEN && n->high)
            ranges_add_all(tokens, a->program->token_ranges.list.at + n->low, n->high);
    }
}

static size_t used_bytes(const automaton *a)
{
    return sets_bytes(&a->store) + a->states.count * (sizeof(automaton_state) + sizeof(state_moves)) +
           a->masks.total_bytes;
}

bool automaton_is_full(const automaton *a)
{
    return !a->fault && used_bytes(a) > a->kept_bytes + MAX(a->cache_bytes, a->kept_bytes);
}

void automaton_trim(automaton *a, state_id *kept, size_t count)
{
    for (size_t i = 0; i < count; i++)
        kept[i] = a->states.at[kept[i]].set;
    if (!sets_keep(&a->store, kept, count))
        a->fault = FAULT_MEMORY;
    else if (sets_bytes(&a->store) > KEPT_BYTES_LIMIT + a->program->nodes.count * sizeof(place))
        a->fault = FAULT_AMBIGUITY;
    a->states.count = a->moves.count = DEAD + 1;
    arena_free(&a->masks);
    for (size_t i = 0; i < count; i++)
        kept[i] = state_of(a, kept[i]);
    a->kept_bytes = used_bytes(a);
}
