/* Text to tokens and back, from a model's `tokenizer.*` keys. Any thread may use an open tokenizer. */
#pragma once

#include "text/token_memo.h"

typedef struct tokenizer tokenizer;

typedef struct tokenizer_info {
    int size;
    int32_t begin, end; /* the BOS and EOS tokens, or -1 */
    bool adds_begin, adds_end;
} tokenizer_info;

typedef struct encode_options {
    bool add_special;       /* BOS and EOS, where the model wants them */
    bool parse_special;     /* the text of a control token becomes that token */
    const size_t *plain_at; /* rising offsets; the byte before each is part of no special token */
    size_t plain_count;
    token_memo *memo; /* or NULL */
} encode_options;

/* Borrows `file`, which must outlive the tokenizer. */
tokenizer *tokenizer_open(const source *file, error *err);
void tokenizer_close(tokenizer *t);

tokenizer_info tokenizer_describe(const tokenizer *t);

/* Takes any bytes, in time proportional to their number. The caller frees `*tokens`, which is never NULL. */
bool tokenizer_encode(const tokenizer *t, key_text text, encode_options options, int32_t **tokens, size_t *count,
                      error *err);

/* The bytes that a token stands for, which may be part of a character. A control token gives its text. */
key_text tokenizer_piece(const tokenizer *t, int32_t token);

/* The token that the file spells so, or -1. */
int32_t tokenizer_find(const tokenizer *t, const char *spelling);

/* The first control or added token that is spelt out at or after `*at`, with `*at` moved to it. Gives -1 at the end of
 * the text, and where the text up to the offset `cut` is the beginning of such a token. */
int32_t tokenizer_find_special(const tokenizer *t, key_text text, size_t *at, size_t cut);

bool tokenizer_is_control(const tokenizer *t, int32_t token);

/* Whether the token ends a reply: the end of a text, a turn or a tool call. */
bool tokenizer_ends_reply(const tokenizer *t, int32_t token);
