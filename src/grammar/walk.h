/* Runs a whole vocabulary through an automaton. Private to this folder. */
#pragma once

#include "grammar/automaton.h"

/* Sets `mask` to the ordinary tokens whose bytes can follow the state `path[0]`, and spoils one word after it.
 * `path` has room for a state after each byte of the longest token. Returns whether the automaton was trimmed on the
 * way, in which case `path[0]` has a new number and no other state is left. */
bool walk_lexicon(automaton *a, const lexicon *words, state_id *path, uint64_t *mask);
