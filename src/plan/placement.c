/* Largest value first, each into the lowest gap among the values that are alive with it. */
#include "plan/plan.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

typedef struct region {
    int id, born, last_use;
    size_t offset, bytes;
} region;

static int larger_first(const void *left, const void *right)
{
    const region *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->id - b->id;
}

/* `placed` is in order of offset. */
static size_t lowest_gap(const region *placed, int count, const region *r)
{
    size_t offset = 0;
    for (int i = 0; i < count && placed[i].offset < offset + r->bytes; i++)
        if (placed[i].born <= r->last_use && r->born <= placed[i].last_use)
            offset = MAX(offset, placed[i].offset + placed[i].bytes);
    return offset;
}

bool plan_place_values(const plan *p, const size_t *value_bytes, size_t *offsets, size_t *total_bytes)
{
    region *regions = calloc((size_t)p->value_count, sizeof *regions);
    if (!regions)
        return false;
    int count = 0;
    for (int id = 0; id < p->value_count; id++) {
        const value_info *v = &p->values[id];
        offsets[id] = 0;
        if (id == 0 || v->born == p->step_count)
            continue;
        if (value_bytes[id] > SIZE_MAX / 2 / (size_t)p->value_count) {
            free(regions);
            return false;
        }
        regions[count++] = (region){id, v->born, v->last_use, 0, ROUND_UP(value_bytes[id], ALIGNMENT)};
    }
    qsort(regions, (size_t)count, sizeof *regions, larger_first);

    *total_bytes = 0;
    for (int i = 0; i < count; i++) {
        region r = regions[i];
        offsets[r.id] = r.offset = lowest_gap(regions, i, &r);
        *total_bytes = MAX(*total_bytes, r.offset + r.bytes);
        int slot = i;
        for (; slot > 0 && regions[slot - 1].offset > r.offset; slot--)
            regions[slot] = regions[slot - 1];
        regions[slot] = r;
    }
    free(regions);
    return true;
}
