/* Follows places through forks, calls and returns to those that wait for input. Private to this folder.
 *
 * All calls of a rule at one point of the text share one set of callers, as in an Earley parser, so ambiguity costs
 * polynomial time. Unlike there, the set does not record that point: the same situation is the same set wherever it
 * comes up, which is what lets the automaton remember it. */
#pragma once

#include "grammar/program.h"
#include "grammar/sets.h"

typedef struct closure {
    const program *program;
    set_store *store;
    size_t work, work_limit; /* places handled by this closure; past the limit it is given up */
    bool failed;             /* memory is short */

    place_list stack, waiting, callers;
    LIST(struct call) calls; /* a heap, with the highest rank on top */
    struct seen *seen;
    size_t seen_slots, seen_count;
    uint64_t round;
} closure;

/* Fill `program`, `store` and `work_limit` of a zeroed closure. Then, for each one: begin, add places, finish. */
void closure_begin(closure *c);
void closure_add(closure *c, place p);
void closure_add_root(closure *c);

/* A set with one place for each node that waits. Meaningless after a failure. */
set_id closure_finish(closure *c);

void closure_free(closure *c);
