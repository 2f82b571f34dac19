/* DRY: penalizes each token that would carry on a run of tokens that the history already holds. The places where the
 * last few tokens appeared before are kept in an index, so the history's length costs nothing. */
#pragma once

#include "sample/amounts.h"
#include "sample/words.h"

/* For one token, at most this many earlier places are visited and tokens compared, the latest first. */
enum { DRY_MOST_WORK = 1 << 14 };

typedef struct dry dry;

/* Looks back on `window` tokens. The first that it is given is the one at `first`. Borrows the words. */
dry *dry_open(const hearth_sampling *settings, const word_list *w, int window, int first, error *err);
void dry_close(dry *d);

/* Each takes the whole history, and the position of the token that is added to its end or taken from it. */
bool dry_add(dry *d, const int32_t *tokens, int position, error *err);
void dry_remove(dry *d, const int32_t *tokens, int position);

/* What to add to the logits of the token that follows. Valid until the next call. */
const amounts *dry_penalties(dry *d, const int32_t *tokens, int count);
