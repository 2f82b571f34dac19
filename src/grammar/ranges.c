#include "grammar/ranges.h"

#include <ctype.h>

void ranges_add(ranges *set, uint32_t first, uint32_t last)
{
    if (first <= last)
        set->failed |= !LIST_ADD(set->list, (range){first, last});
}

void ranges_add_all(ranges *set, const range *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ranges_add(set, more[i].first, more[i].last);
}

static int by_first(const void *a, const void *b)
{
    const range *x = a, *y = b;
    return (x->first > y->first) - (x->first < y->first);
}

void ranges_sort(ranges *set)
{
    if (set->list.count < 2)
        return;
    range *at = set->list.at;
    qsort(at, set->list.count, sizeof *at, by_first);
    size_t kept = 0;
    for (size_t i = 1; i < set->list.count; i++) {
        if (at[i].first <= (uint64_t)at[kept].last + 1)
            at[kept].last = MAX(at[kept].last, at[i].last);
        else
            at[++kept] = at[i];
    }
    set->list.count = kept + 1;
}

void ranges_invert(ranges *set, uint32_t last)
{
    ranges_sort(set);
    ranges gaps = {.failed = set->failed};
    uint64_t next = 0;
    for (size_t i = 0; i < set->list.count; i++) {
        if (set->list.at[i].first > next)
            ranges_add(&gaps, (uint32_t)next, MIN(set->list.at[i].first - 1, last));
        next = (uint64_t)set->list.at[i].last + 1;
    }
    if (next <= last)
        ranges_add(&gaps, (uint32_t)next, last);
    if (gaps.failed) /* else a range that was lost comes back as a gap, which may lie past every character */
        gaps.list.count = 0;
    ranges_free(set);
    *set = gaps;
}

void ranges_remove(ranges *set, uint32_t first, uint32_t last)
{
    ranges_invert(set, UINT32_MAX);
    ranges_add(set, first, last);
    ranges_invert(set, UINT32_MAX);
}

bool ranges_have(const range *sorted, size_t count, uint32_t value)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorted[middle].last < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && sorted[low].first <= value;
}

void ranges_free(ranges *set)
{
    free(set->list.at);
    *set = (ranges){0};
}

bool ranges_read_code(const char **text, int digits, uint32_t *value)
{
    for (*value = 0; digits; digits--, ++*text) {
        int c = (uint8_t)(*text)[0];
        if (!isxdigit(c))
            return false;
        *value = *value << 4 | (uint32_t)(c <= '9' ? c - '0' : (c | 32) - 'a' + 10);
    }
    return true;
}
