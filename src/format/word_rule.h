/* What each value of `tokenizer.ggml.pre` stands for: how a byte-level tokenizer cuts text into words. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { WORD_RULE_PATTERNS = 6 };

typedef struct word_rule {
    const char *name;
    /* Each pattern cuts the pieces of the one before it around its matches. They are spelled as in tokenizer.json,
     * but with line breaks and all that is not ASCII escaped. NULL after the last. */
    const char *patterns[WORD_RULE_PATTERNS + 1];
    bool whole_words; /* a word that is in the vocabulary is taken without merging */
    bool nfc;         /* the text is first normalized to NFC */
    bool adds_begin;  /* unless the file says otherwise */
} word_rule;

/* Among rules with the same patterns, the best known comes first. NULL past the last. */
const word_rule *word_rule_at(size_t index);

const word_rule *word_rule_find(const char *name); /* NULL if unknown */

/* The patterns that tokenizer.json's ByteLevel step, and its Digits step for single digits, imply. */
extern const char word_pattern_gpt2[], word_pattern_digit[];
