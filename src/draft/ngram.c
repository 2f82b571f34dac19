/* The table only suggests places. Each is checked against the text, so collisions and stale entries do no harm. */
#include "draft/ngram.h"

#include <stdlib.h>

enum {
    LONGEST_KEY = 8,
    KEYS = 4, /* for each token */
    LEAST_BITS = 12,
    MOST_BITS = 22,
    TRAIL_TOKENS = 16, /* after an edit, the copy is likely to go on within this many tokens of where it broke off */
};
_Static_assert(sizeof(int32_t) * 2 * KEYS == NGRAM_BYTES_PER_TOKEN, "a table is at most twice the size it needs");

void ngram_free(ngram_index *x)
{
    free(x->places);
    *x = (ngram_index){0};
}

/* The entries for the tokens before `end`, shortest key first. Returns how many. */
static int find_entries(const ngram_index *x, const int32_t *tokens, int end, int32_t *entries[KEYS])
{
    uint64_t hash = 1;
    int found = 0;
    for (int length = 1; length <= MIN(end, LONGEST_KEY); length++) {
        hash = (hash + (uint32_t)tokens[end - length]) * 0x9e3779b97f4a7c15u;
        if (length == 1 << found)
            entries[found++] = x->places + (hash >> (64 - x->bits));
    }
    return found;
}

static void grow(ngram_index *x, int count, int *indexed)
{
    int bits = LEAST_BITS;
    while (bits < MOST_BITS && (1 << bits) / KEYS < count)
        bits++;
    int32_t *places = bits > x->bits ? calloc((size_t)1 << bits, sizeof *places) : NULL;
    if (!places)
        return;
    free(x->places);
    x->places = places;
    x->bits = bits;
    *indexed = 0;
}

static void consider(ngram_index *x, const int32_t *tokens, int place)
{
    int match = 0, most = place < x->count ? MIN(place, NGRAM_LONGEST_MATCH) : 0;
    while (match < most && tokens[place - 1 - match] == tokens[x->count - 1 - match])
        match++;
    if (match > x->match) {
        x->match = match;
        x->source = place;
    }
}

void ngram_follow(ngram_index *x, const int32_t *tokens, int count, int unchanged)
{
    int indexed = MIN(x->count, unchanged);
    bool goes_on = x->match && indexed == x->count && count == indexed + 1;
    if (indexed == x->count && count == indexed)
        return;
    if (goes_on && tokens[x->source] == tokens[indexed]) {
        x->source++;
        x->match = MIN(x->match + 1, NGRAM_LONGEST_MATCH);
    } else {
        x->trail = x->match >= LONGEST_KEY ? x->source : x->trail;
        x->match = 0;
    }
    x->count = count;
    grow(x, count, &indexed);
    if (!x->places)
        return;

    int32_t *entries[KEYS];
    for (int place = indexed; place < count; place++)
        for (int i = find_entries(x, tokens, place, entries); i-- > 0;)
            *entries[i] = place;
    if (x->match == NGRAM_LONGEST_MATCH)
        return;
    for (int i = 0; x->trail && i < TRAIL_TOKENS; i++)
        consider(x, tokens, x->trail + i);
    for (int i = find_entries(x, tokens, count, entries); i-- > 0;)
        consider(x, tokens, *entries[i]);
}

void ngram_guess(const ngram_index *x, const int32_t *tokens, int32_t *guess, int count)
{
    int period = x->count - x->source;
    for (int i = 0; i < count; i++)
        guess[i] = tokens[x->source + i % period];
}
