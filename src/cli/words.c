#include "cli/words.h"

#include "base/common.h"

#include <string.h>

enum { LONGEST_WORD = 48 };

bool words_next(const char **rest, const char *separators, word *out)
{
    if (!*rest)
        return false;
    out->text = *rest + strspn(*rest, separators);
    out->length = strcspn(out->text, separators);
    *rest = out->text + out->length;
    return out->length > 0;
}

bool word_is(word w, const char *text)
{
    return strlen(text) == w.length && !memcmp(w.text, text, w.length);
}

int words_find(const char *list, const char *text)
{
    word w;
    for (int index = 0; words_next(&list, " |", &w); index++)
        if (word_is(w, text))
            return index;
    return -1;
}

/* Insertions, deletions, changes, and swaps of neighbours. */
static size_t edit_distance(word a, word b)
{
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }
            size_t best = cost[i - 1][j - 1] + (a.text[i - 1] != b.text[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a.text[i - 1] == b.text[j - 2] && a.text[i - 2] == b.text[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a.length][b.length];
}

static word without_dashes(word w)
{
    while (w.length && *w.text == '-')
        w = (word){w.text + 1, w.length - 1};
    return w;
}

void suggestion_offer(suggestion *s, word candidate)
{
    word typed = without_dashes((word){s->typed, strlen(s->typed)});
    word name = without_dashes(candidate);
    if (typed.length > LONGEST_WORD || name.length > LONGEST_WORD)
        return;
    size_t distance = edit_distance(typed, name);
    bool begins_name = typed.length >= 3 && typed.length < name.length && !memcmp(typed.text, name.text, typed.length);
    if (begins_name)
        distance = MIN(distance, 1);
    if (distance <= typed.length / 3 && (!s->best.text || distance < s->distance)) {
        s->best = candidate;
        s->distance = distance;
    }
}
