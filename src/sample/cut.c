/* Passes over all keys narrow the range that holds the cut, and quickselect finishes among the few inside it. */
#include "sample/cut.h"

#include "base/random.h"

#include <float.h>

enum { NARROW = 1024, MOST_PASSES = 20, FIRST_DROP = 4 };

static bool reaches(const cut_goal *goal, share s)
{
    return s.count >= MAX(goal->count, 1) && s.weight >= goal->weight;
}

static void swap(candidate *a, candidate *b)
{
    candidate held = *a;
    *a = *b;
    *b = held;
}

static void add_entry(share *s, const float *weights, int entry)
{
    s->count++;
    s->weight += weights ? weights[entry] : 0;
}

/* `ahead` is what ranks before all of the items. */
static candidate select_among(const cut_goal *goal, const float *weights, candidate *items, int count, share ahead)
{
    uint64_t seed = 0;
    int kept = 0, end = count; /* the items from `kept` to `end` are undecided */
    while (kept < end) {
        swap(&items[kept + (int)((random_bits(&seed) >> 32) * (uint64_t)(end - kept) >> 32)], &items[end - 1]);
        candidate pivot = items[end - 1];
        int middle = kept;
        share before = ahead;
        for (int i = kept; i < end - 1; i++) {
            if (ranks_ahead(items[i], pivot)) {
                add_entry(&before, weights, items[i].id);
                swap(&items[i], &items[middle++]);
            }
        }
        swap(&items[middle], &items[end - 1]);
        if (reaches(goal, before)) {
            end = middle;
        } else {
            ahead = before;
            add_entry(&ahead, weights, pivot.id);
            kept = middle + 1;
        }
    }
    return kept ? items[kept - 1] : (candidate){INT32_MAX, -FLT_MAX};
}

candidate cut_find(choices *c, cut_goal goal)
{
    const float *weights = goal.weight > 0 ? c->weights : NULL;
    float low = -FLT_MAX, high = INFINITY, drop = FIRST_DROP; /* the keys from `low` reach the goal; from `high`, not */
    share from_low = {c->count}, from_high = {0};
    for (int pass = 0; pass < MOST_PASSES && from_low.count - from_high.count > NARROW; pass++) {
        float probe = low == -FLT_MAX ? goal.top_key - drop : (low + MIN(high, goal.top_key)) / 2;
        share s = choices_share(c, goal.keys, weights, probe);
        if (reaches(&goal, s)) {
            low = probe;
            from_low = s;
        } else {
            high = probe;
            from_high = s;
            drop *= 2;
        }
    }
    int count = choices_find(c, goal.keys, low, high, INT32_MAX);
    for (int i = 0; i < count; i++)
        c->ranked[i] = (candidate){c->found[i], goal.keys[c->found[i]]};
    return select_among(&goal, weights, c->ranked, count, from_high);
}
