/* Turns an object or an array into JSON as it arrives, whether it is written in JSON, in Python or in Gemma's notation.
 * What it writes is always the beginning of valid JSON. */
#pragma once

#include "reply/pattern.h"
#include "text/json.h"

/* Zeroed, it expects the opening bracket. Round brackets around everything count as an object's. */
typedef struct literal {
    enum { EXPECT_VALUE, EXPECT_KEY, EXPECT_COLON, EXPECT_COMMA } expects;
    bool is_empty;     /* the innermost bracket has just opened */
    const char *quote; /* that will end the string, while inside one */
    int depth;
    char closers[JSON_NESTING_LIMIT];
} literal;

/* Reads as far as it can. MATCH_YES after the last bracket, and MATCH_NO at a byte that cannot come next. */
match literal_read(literal *l, cursor *c, bytes *out);

/* If `word` is a number, a truth value or null of one of the schema `types`, appends it as JSON. */
bool literal_write_word(bytes *out, key_text word, unsigned types);
