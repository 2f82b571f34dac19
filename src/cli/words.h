/* Lists of words in one string, such as "-m --model" or "f16|q8_0", and the nearest word to a misspelt one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct word {
    const char *text; /* not followed by a NUL */
    size_t length;
} word;

/* Takes the next word of `*rest`, which may be NULL. False at the end. */
bool words_next(const char **rest, const char *separators, word *out);

/* The place of `text` in a list with spaces or '|' between its words, or -1. */
int words_find(const char *list, const char *text);

bool word_is(word w, const char *text);

/* Start with only `typed` set. `best.text` stays NULL until a candidate is near enough. */
typedef struct suggestion {
    const char *typed;
    word best;
    size_t distance;
} suggestion;

void suggestion_offer(suggestion *s, word candidate);
