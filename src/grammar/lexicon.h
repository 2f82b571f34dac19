/* A vocabulary, laid out for filling masks. Private to this folder.
 *
 * Most tokens are *plain*: a few whole characters that need no escape in JSON. Inside a string or free text a grammar
 * takes all of them up to some length, so their mask is ready-made, and only the trie of the others is walked. */
#pragma once

#include "base/arena.h"
#include "grammar/grammar.h"
#include "grammar/list.h"

enum { PLAIN_CHARACTERS = 24 };

/* Leaves out '<' as well, since tags end free text. */
static inline bool is_plain_byte(uint8_t byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<' && byte != 0x7f;
}

/* Nodes are in depth-first order. Tokens with the same text end in twin nodes. */
typedef struct trie_node {
    uint32_t after; /* the first node that is not below this one */
    uint32_t token; /* that ends here, or else the first bit past a mask's words */
    uint16_t depth; /* how many bytes come before this one */
    uint8_t byte;
} trie_node;

typedef LIST(trie_node) trie;

struct lexicon {
    int count;
    size_t mask_words, longest_bytes;
    lexicon_token *tokens;
    uint64_t *ordinary;                          /* tokens with text that are neither control nor end tokens */
    uint64_t *plain_masks[PLAIN_CHARACTERS + 1]; /* the plain tokens of up to so many characters */
    trie plain, others;                          /* together, the ordinary tokens */
    LIST(int32_t) ends;
    LIST(struct sorted_token) tags; /* tokens whose text starts with '<' */
    arena memory;
};

/* The token with this text, which starts with '<'; a control token before any other. Or -1. */
int32_t lexicon_find_tag(const lexicon *words, const char *text, size_t length);

static inline bool mask_has(const uint64_t *mask, uint32_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

static inline void mask_add(uint64_t *mask, uint32_t token)
{
    mask[token / 64] |= (uint64_t)1 << token % 64;
}

static inline void mask_remove(uint64_t *mask, uint32_t token)
{
    mask[token / 64] &= ~((uint64_t)1 << token % 64);
}
