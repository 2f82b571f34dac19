/* Watches a stream of bytes for any of many texts, at a cost for each byte that depends on neither their number nor
 * their length. The place in the stream is a plain number, so going back to an earlier one is free. */
#pragma once

#include "base/error.h"

enum { MAX_MATCHER_BYTES = 1 << 20 }; /* of all texts together */

typedef struct matcher matcher;
typedef int32_t matcher_state; /* a stream starts at 0 */

typedef struct matcher_texts {
    const char *name; /* in the plural, for messages */
    const char *const *texts;
    int count;
    bool any_case; /* of ASCII */
} matcher_texts;

/* Copies the texts. Empty ones never match. */
matcher *matcher_open(matcher_texts given, error *err);
void matcher_close(matcher *m);

matcher_state matcher_step(const matcher *m, matcher_state state, char next);

/* The longest text that ends at this place, or NULL. */
const char *matcher_found(const matcher *m, matcher_state state);

/* How many of the last bytes are the beginning of a text, or all of one. */
size_t matcher_partial_bytes(const matcher *m, matcher_state state);

typedef struct match {
    const char *text;  /* NULL for none */
    size_t back_bytes; /* from where it begins to the end of what was fed */
} match;

/* Takes all the bytes. Of the texts that they complete, returns the one that begins first. */
match matcher_feed(const matcher *m, matcher_state *state, const char *data, size_t length);
