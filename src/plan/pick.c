/* A heap with the worst candidate on top. Few logits beat that one, so most are passed over a block at a time. */
#include "plan/pick.h"

#include <math.h>

enum { BLOCK = 32 };

static bool is_better(candidate a, candidate b)
{
    if (isnan(a.logit) || isnan(b.logit))
        return isnan(a.logit) && (!isnan(b.logit) || a.id < b.id);
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

/* Puts `c` in the hole at `at`, or below it. */
static void sink(candidate *heap, int count, int at, candidate c)
{
    for (int child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_better(heap[child], heap[child + 1]))
            child++;
        if (!is_better(c, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = c;
}

/* Without a branch, so that the compiler vectorizes it. A NaN is not at most anything. */
static bool block_is_at_most(const float *logits, float limit)
{
    int count = 0;
    for (int i = 0; i < BLOCK; i++)
        count += logits[i] <= limit;
    return count == BLOCK;
}

void pick_best(const float *logits, int width, candidate *best, int count)
{
    for (int i = count - 1; i >= 0; i--)
        sink(best, count, i, (candidate){i, logits[i]});

    for (int start = count; start < width; start += BLOCK) {
        int end = MIN(start + BLOCK, width);
        if (end - start == BLOCK && block_is_at_most(logits + start, best[0].logit))
            continue;
        for (int i = start; i < end; i++)
            if (!(logits[i] <= best[0].logit) && !isnan(best[0].logit))
                sink(best, count, 0, (candidate){i, logits[i]});
    }

    for (int left = count - 1; left > 0; left--) {
        candidate moved = best[left];
        best[left] = best[0];
        sink(best, left, 0, moved);
    }
}
