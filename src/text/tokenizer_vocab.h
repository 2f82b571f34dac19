/* A model's tokens and merges, checked and indexed. Private to the tokenizer.
 * A token's *spelling* is its text in the file: GPT-2's stand-ins for bytes, or UTF-8 with SPACE_MARK for a space.
 * Merging works on spellings, so that opening a vocabulary needs no look-ups. */
#pragma once

#include "base/arena.h"
#include "format/source.h"
#include "format/vocabulary_keys.h"

enum { TOKEN_BYTES_LIMIT = 4096 };

#define NO_MERGE UINT32_MAX

/* Open addressing. A slot holds the upper half of a hash above an index plus one, or 0. */
typedef struct hash_index {
    uint64_t *slots;
    size_t mask;
} hash_index;

typedef struct vocab {
    int size;
    bool byte_level;
    const key_text *spellings;
    key_text *pieces;
    uint8_t *kinds;           /* token_kind */
    const key_text *merges;   /* "left right", best first; or NULL, and */
    uint32_t *ranks;          /* each token's score, as a rank */
    size_t longest_bytes;     /* of any spelling */
    int32_t byte_tokens[256]; /* or -1 */
    char byte_spellings[256][3];
    bool precedes_space[256]; /* whether any token has this byte in front of a SPACE_MARK */
    hash_index token_index, merge_index;
    uint64_t seed;
    arena memory;
} vocab;

/* Fills a zeroed `v`, which borrows `file`. Call vocab_free whatever the result. */
bool vocab_load(vocab *v, const source *file, bool byte_level, error *err);
void vocab_free(vocab *v);

/* The token of any kind with this spelling, or -1. */
int32_t vocab_find(const vocab *v, const char *spelling, size_t length);

/* The same, among the tokens that plain text may turn into. */
int32_t vocab_find_plain(const vocab *v, const char *spelling, size_t length);

/* The rank of joining the two neighbours at `pair`, lowest first, or NO_MERGE. */
uint32_t vocab_merge_rank(const vocab *v, const char *pair, size_t left_bytes, size_t right_bytes);
