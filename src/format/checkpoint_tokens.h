/* A checkpoint's vocabulary on its way from tokenizer.json or tokenizer.model to keys. Private to checkpoint_vocab.c.
 */
#pragma once

#include "base/arena.h"
#include "base/bytes.h"
#include "format/source.h"
#include "format/vocabulary_keys.h"
#include "format/word_rule.h"

#include <jansson.h>

/* Texts point into the parsed files or into `memory`. */
typedef struct token_list {
    int size;
    key_text *texts; /* `data` is NULL where no token has the id */
    int32_t *kinds;  /* token_kind */
    float *scores;
    key_text *merges; /* NULL for tokenizer.model, which has only scores */
    size_t merge_count;

    const word_rule *rule; /* NULL unless byte-level */
    bool whole_words, nfc;
    bool adds_space;
    const char *prepend_scheme;          /* or NULL */
    const char *added_begin, *added_end; /* the tokens put around every text, or NULL */
    bytes strip_before, strip_after;     /* int32_t ids */
    arena memory;
} token_list;

/* Each fills a list whose `texts`, `kinds` and `scores` are `size` zeroed items. */
bool tokens_read_json(token_list *list, const json_t *tokenizer, error *err);
bool tokens_read_sentencepiece(token_list *list, const char *data, size_t length, error *err);

/* Takes an entry of tokenizer.json's `added_tokens`. One past the embedding is left out, as no text model can use it.
 */
bool tokens_add(token_list *list, json_int_t id, const json_t *entry, error *err);
