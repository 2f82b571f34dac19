/* A deterministic automaton over a program's sets of places, built as it is used. Private to this folder.
 * After a failure every move leads to DEAD, so the caller checks `fault` once, at the end of a job. */
#pragma once

#include "grammar/closure.h"

typedef uint32_t state_id;

enum { NOT_KNOWN = 0, DEAD = 1 };

typedef enum automaton_fault { FAULT_NONE, FAULT_MEMORY, FAULT_AMBIGUITY } automaton_fault;

typedef struct automaton_state {
    set_id set;
    bool may_end, takes_tokens;
    const uint64_t *mask; /* in `masks`, or NULL */
} automaton_state;

typedef struct state_moves {
    state_id on[256];
} state_moves;

typedef struct automaton {
    const program *program;
    set_store store;
    closure closure;
    LIST(automaton_state) states;
    LIST(state_moves) moves;
    arena masks;
    size_t cache_bytes, kept_bytes; /* what may be added to what the last trim left */
    size_t work;                    /* of this job; its owner sets it to 0 */
    automaton_fault fault;
} automaton;

/* Fills a zeroed automaton, which borrows `p` and may not move. Call automaton_free whatever the result. */
bool automaton_start(automaton *a, const program *p, size_t cache_bytes);
void automaton_free(automaton *a);

state_id automaton_first(automaton *a);

state_id automaton_find_move(automaton *a, state_id from, uint8_t byte);

static inline state_id automaton_move(automaton *a, state_id from, uint8_t byte)
{
    state_id to = a->moves.at[from].on[byte];
    return to != NOT_KNOWN ? to : automaton_find_move(a, from, byte);
}

/* Where the NODE_TOKENs of `from` lead, together with everything in `also`. */
state_id automaton_move_token(automaton *a, state_id from, uint32_t token, state_id also);

/* Adds the tokens that the NODE_TOKENs of a state take. */
void automaton_list_tokens(const automaton *a, state_id id, ranges *tokens);

bool automaton_is_full(const automaton *a);

/* Forgets all masks, and all states but `kept`, which get new numbers. */
void automaton_trim(automaton *a, state_id *kept, size_t count);
