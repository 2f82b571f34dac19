/* A model's vocabulary, as its requests see it. Any thread may use it. */
#pragma once

#include "grammar/grammar.h"
#include "text/tokenizer.h"

typedef struct word_list {
    const tokenizer *tokenizer; /* or NULL, for a model without one */
    int count;                  /* of the model's logits, which may be more than the tokenizer has */
    const int32_t *end_tokens;
    int end_count;
    _Atomic(lexicon *) *index; /* the model's, which closes it; NULL until a grammar needs it */
} word_list;

/* A control token gives its text, and one that the tokenizer lacks gives none. */
key_text words_piece(const word_list *w, int32_t token);
bool words_is_control(const word_list *w, int32_t token);
bool words_ends_reply(const word_list *w, int32_t token);

const lexicon *words_lexicon(const word_list *w, error *err);
