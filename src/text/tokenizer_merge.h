/* Byte-pair merging of one word. Private to the tokenizer. */
#pragma once

#include "base/bytes.h"
#include "text/tokenizer_vocab.h"

/* The state of one call to tokenizer_encode. Set the first two fields and zero the rest. */
typedef struct merger {
    const vocab *vocab;
    int32_t unknown; /* for a character that has neither a token nor byte tokens; or -1 to drop it */
    bytes tokens;    /* the int32_t results; `failed` also tells of a failure in here */
    struct symbol *symbols;
    uint64_t *heap;
    size_t capacity, heap_count;
} merger;

void merger_emit(merger *m, int32_t token);
bool merger_ends_in_unknown(const merger *m);

/* Appends the tokens of a spelled word, which is shorter than 4 GiB. */
void merger_add_word(merger *m, const char *word, size_t length);

/* Frees all but `tokens`. */
void merger_free(merger *m);
