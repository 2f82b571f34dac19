/* Finds markers: the control and added tokens, which stand whole wherever their text does. Private to the tokenizer. */
#pragma once

#include "text/tokenizer_vocab.h"

enum { MARKER_BYTES_LIMIT = 512 }; /* bounds the work for each byte of text */

typedef struct marker {
    key_text text;
    int32_t token;
    bool is_control;
} marker;

typedef struct marker_set {
    marker *sorted;
    size_t count;
    bool starts_one[256];
} marker_set;

/* Fills a zeroed set, whose memory is the vocabulary's. */
bool markers_load(marker_set *set, vocab *v, error *err);

/* Whether a text, which is not empty, is the beginning of a longer marker. */
bool markers_start_with(const marker_set *set, const char *text, size_t length);

/* The leftmost marker at or after `*at`, and of those the longest, with `*at` moved to it.
 * Or NULL, with `*at` at the end of the text. */
const marker *markers_find(const marker_set *set, key_text text, size_t *at, bool with_control);
