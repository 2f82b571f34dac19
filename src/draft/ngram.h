/* Guesses that a text goes on as it did after the longest earlier match of its end. A token takes constant time.
 * A zeroed index is empty and ready. Without memory it guesses less, and never fails. */
#pragma once

#include "base/common.h"

enum {
    NGRAM_LONGEST_MATCH = 32, /* a longer one counts as this */
    NGRAM_BYTES_PER_TOKEN = 32,
};

typedef struct ngram_index {
    int32_t *places; /* by the hash of 1, 2, 4 or 8 tokens: where the text last went on after them, or 0 */
    int bits;        /* of a hash */
    int count;       /* of tokens seen */
    int source;      /* where the text went on after the match */
    int match;       /* its length; 0 if there is no guess */
    int trail;       /* where the last long match broke off, or 0 */
} ngram_index;

void ngram_free(ngram_index *x);

/* Catches up with a text of which the first `unchanged` tokens are as they were. */
void ngram_follow(ngram_index *x, const int32_t *tokens, int count, int unchanged);

/* The next `count` tokens of the text that was last followed. There is a match. */
void ngram_guess(const ngram_index *x, const int32_t *tokens, int32_t *guess, int count);
