/* An open tokenizer: tokenizer.c fills it from the file's keys, and tokenizer_encode.c reads it. */
#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer_markers.h"
#include "text/tokenizer_words.h"

/* Where SentencePiece puts a space in front of a stretch of text between markers. */
typedef enum space_prefix {
    PREFIX_NEVER,
    PREFIX_ALWAYS,
    PREFIX_IF_MISSING,
    PREFIX_FIRST_IF_MISSING, /* only at the very start */
} space_prefix;

enum token_trait { TRAIT_ENDS_REPLY = 1, TRAIT_STRIPS_BEFORE = 2, TRAIT_STRIPS_AFTER = 4 };

struct tokenizer {
    tokenizer_info info;
    vocab vocab;
    marker_set markers;
    uint8_t *traits;     /* for each token */
    word_cutter *cutter; /* byte-level only */
    int32_t unknown;
    bool whole_words, nfc;
    space_prefix prefix;
};
