/* Which tokens may come next under a GBNF grammar. docs/grammars.md describes the language. */
#pragma once

#include "base/error.h"

/* ---- One for each model. Immutable, so any thread may use it. ---- */

typedef struct lexicon lexicon;

typedef struct lexicon_token {
    const char *text; /* any bytes, which may be part of a character */
    size_t length;
    bool is_control, ends_reply;
} lexicon_token;

/* Borrows the tokens' texts, but not the array. A token without text is never allowed as text. */
lexicon *lexicon_open(const lexicon_token *tokens, int count, error *err);
void lexicon_close(lexicon *words);

/* ---- One for each reply: a compiled grammar and a place in it. One thread at a time. ---- */

typedef struct grammar grammar;

typedef struct grammar_options {
    const lexicon *words; /* must outlive the grammar */
    const char *text;     /* GBNF, starting at `root` */
    const int32_t *spelt; /* control tokens that count as their text; others must be named, as in <[7]> */
    int spelt_count;
    size_t cache_bytes; /* for what has been worked out so far; default: 32 MiB */
} grammar_options;

/* A fault in the text is HEARTH_INVALID, with its line and cause. */
grammar *grammar_open(const grammar_options *options, error *err);
void grammar_close(grammar *g);

/* Costs a look-up for each of the token's bytes, so try the sampled token first and ask for a mask only if it is
 * refused. A token that ends the reply is allowed where the grammar may end, and where it is spelt or named and fits.
 * A failure here (see grammar_mask) gives false, and the next grammar_mask or grammar_take reports it. */
bool grammar_allows(grammar *g, int32_t token);

/* Bit `token % 64` of word `token / 64` is grammar_allows, for every token of the lexicon; spare bits are 0. All may
 * be 0, if the lexicon cannot spell what must follow. Valid until the next call on `g`.
 * NULL if memory is short or the grammar proves too ambiguous. */
const uint64_t *grammar_mask(grammar *g, error *err);

/* Each moves on by one step, or fails and stays: HEARTH_INVALID if the grammar does not allow it. */
bool grammar_take(grammar *g, int32_t token, error *err);
bool grammar_take_bytes(grammar *g, const char *text, size_t length, error *err);

bool grammar_may_end(const grammar *g);

/* How many steps have been taken, and a way back to any earlier count; 0 is the start. */
size_t grammar_steps(const grammar *g);
bool grammar_rewind(grammar *g, size_t steps, error *err);
