/* Sets of places in a program, each stored once, so that equal sets have equal numbers. Private to this folder. */
#pragma once

#include "grammar/list.h"

typedef uint32_t set_id; /* 0 is the empty set */

/* A node, and where to go on when its rule returns. One place thus stands for any number of call stacks. */
typedef struct place {
    uint32_t node;
    set_id callers; /* always older than a set that holds this place */
    uint32_t turns; /* that a NODE_LOOP has made */
} place;

typedef LIST(place) place_list;

typedef struct place_set {
    uint32_t first, count, hash;
    uint32_t state; /* the automaton's for this set, or 0 */
} place_set;

typedef struct set_store {
    place_list places;
    LIST(place_set) sets;
    set_id *slots;
    size_t slot_count;
    bool failed; /* memory is short */
} set_store;

/* Fills a zeroed store. Call sets_free whatever the result. */
bool sets_start(set_store *store);
void sets_free(set_store *store);

/* The set of these sorted places, which are not in the store; 0 on failure. Moves the store's places. */
set_id sets_find(set_store *store, const place *places, size_t count);

/* Forgets every set that `kept` do not lead to, and all states, and gives `kept` their new numbers. */
bool sets_keep(set_store *store, set_id *kept, size_t count);

size_t sets_bytes(const set_store *store);

/* By node, then callers, then turns. */
void places_sort(place *places, size_t count);

static inline bool place_equals(place a, place b)
{
    return a.node == b.node && a.callers == b.callers && a.turns == b.turns;
}

static inline uint32_t place_hash(place p, uint32_t seed)
{
    uint64_t mixed = (((uint64_t)p.node << 32 | p.callers) + seed) * 0x9e3779b97f4a7c15u;
    return (uint32_t)((mixed ^ mixed >> 29 ^ p.turns) * 0xbf58476d1ce4e5b9u >> 32);
}
