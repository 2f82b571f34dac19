/* A small vocabulary in which token N is byte N, followed by the tokens below and by pieces of text. */
#pragma once

#include "grammar/grammar.h"

enum { TOY_END = 256, TOY_CALL_END, TOY_THINK, TOY_THOUGHT, TOY_NOTHING, TOY_TAG };

typedef struct toy {
    lexicon *words;
    lexicon_token tokens[512];
    int count;
} toy;

void toy_open(toy *t);

/* The last token with this text. */
int32_t toy_find(const toy *t, const char *text);

static inline bool toy_in_mask(const uint64_t *mask, int32_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

/* One of the mask's tokens, or -1 if it has none. The more `haste`, from 0 to 1, the likelier one that closes. */
int32_t toy_pick(const toy *t, const uint64_t *mask, double haste, uint64_t *seed);
