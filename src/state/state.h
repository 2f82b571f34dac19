/* What each sequence has in a model's caches: its tokens, its pages, and how far back it can go.
 * This is bookkeeping alone; the cells belong to a backend. One thread at a time.
 *
 * 1. All sequences draw on one budget of pages. A sequence is charged for every token, whatever the windows are.
 * 2. In a pool with a window, a sequence holds the window, MAX_TENTATIVE cells more, and the rows of the run in flight.
 *    The pools are sized so that they never run out while the budget holds.
 * 3. Rings and matrix states can go back only into the tentative rows of a sequence's last span.
 * 4. Others may hold pages too (memory.h). They see to it that a pool has the pages that a run is about to take. */
#pragma once

#include "plan/backend.h"
#include "state/page_pool.h"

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
 * all of `run` but `replay`. The pages that this adds must be spare. Call state_settle once the batch has run.
 * An image's tokens (image_token.h) get their positions, and become token 0 for the caller to mark as given.
 * A lone row is made tentative: a state is then written once, early in the next run, and not at the end of this. */
void state_append(sequence_set *s, int sequence, const int32_t *tokens, span *run, row *rows);

/* The same for one row of an MTP block. It changes no other cache, and is rolled back before the next state_append. */
row state_append_draft(sequence_set *s, int sequence, int32_t token);

/* Gives back the pages that have left the sequence's windows. */
void state_settle(sequence_set *s, int sequence);

/* For batch.pages. */
const int32_t *state_table(const sequence_set *s, int pool);

/* Whether the caches can go back to the first `length` tokens. Always true for 0 and for the present length. */
bool state_reaches(const sequence_set *s, int sequence, int length);
void state_rollback(sequence_set *s, int sequence, int length);

/* ---- For the memory of conversations ---- */

/* The plan's pools; then, if all of those have windows, one without, whose pages hold nothing. */
enum { MAX_STATE_POOLS = MAX_POOLS + 1 };

int state_pool_count(const sequence_set *s);
int state_window(const sequence_set *s, int pool);
page_pool *state_pages(sequence_set *s, int pool);

/* A sequence's part of a pool's table. */
int32_t *state_entries(const sequence_set *s, int pool, int sequence);

/* The first page that a row sees after `length` others. */
int state_first_seen_page(const sequence_set *s, int pool, int length);

/* The tokens that rings and matrix states hold: all but the tentative ones. */
int state_settled(const sequence_set *s, int sequence);

/* Gives an empty sequence tokens that are in its caches already. The caller has filled the entries from each pool's
 * first seen page on, and hands over a reference to each. */
void state_adopt(sequence_set *s, int sequence, const int32_t *tokens, int length);
