/* What each sequence has in a model's caches: its tokens, its pages, and how far back it can go.
 * This is bookkeeping alone; the cells belong to a backend. One thread at a time.
 *
 * 1. All sequences draw on one budget of pages. A sequence is charged for every token, whatever the windows are.
 * 2. In a pool with a window, a sequence holds the window, MAX_TENTATIVE cells more, and the rows of the run in flight.
 *    The pools are sized so that they never run out while the budget holds.
 * 3. Rings and matrix states can go back only into the tentative rows of a sequence's last span. */
#pragma once

#include "plan/backend.h"

typedef struct sequence_set sequence_set;

/* Fills `table_length` and `pages` for a context of that many tokens, given `rows` and `sequences`. */
void state_size_pools(const plan *p, int context, program_limits *limits);

/* The host memory that a state comes to use. */
size_t state_host_bytes(const plan *p, const program_limits *limits);

/* `limits` come from state_size_pools. Borrows nothing. */
sequence_set *state_open(const plan *p, const program_limits *limits, error *err);
void state_close(sequence_set *s);

int state_length(const sequence_set *s, int sequence);
const int32_t *state_tokens(const sequence_set *s, int sequence);

/* What a sequence of `length` tokens is charged. */
static inline int state_pages_for(int length)
{
    return DIVIDE_UP(length, PAGE_CELLS);
}

int state_budget_pages(const sequence_set *s);
int state_spare_pages(const sequence_set *s);

/* Adds the tokens to a sequence and describes them for a batch: `rows` is the batch's array, and the caller has set
 * all of `run` but `replay`. The pages that this adds must be spare. Call state_settle once the batch has run. */
void state_append(sequence_set *s, int sequence, const int32_t *tokens, span *run, row *rows);

/* Gives back the pages that have left the sequence's windows. */
void state_settle(sequence_set *s, int sequence);

/* For batch.pages. */
const int32_t *state_table(const sequence_set *s, int pool);

/* Whether the caches can go back to the first `length` tokens. Always true for 0 and for the present length. */
bool state_reaches(const sequence_set *s, int sequence, int length);
void state_rollback(sequence_set *s, int sequence, int length);

/* How many of `tokens` need not be run again: their common prefix with the sequence if it reaches that, else 0. */
int state_reusable(const sequence_set *s, int sequence, const int32_t *tokens, int count);
