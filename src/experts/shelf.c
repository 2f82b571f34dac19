#include "experts/shelf.h"

#include "base/random.h"

#include <math.h>

/* Forecasts change with every run, so no order can be kept. Cold experts are much alike, and a sample finds one. */
enum { SAMPLE = 48 };

bool shelf_make(shelf *s, const int *counts, int class_count, arena *memory)
{
    *s = (shelf){.class_count = class_count};
    for (int c = 0; c < class_count; c++)
        s->count += counts[c];
    s->places = arena_alloc(memory, (size_t)s->count + 1, sizeof *s->places);
    s->vacant = arena_alloc(memory, (size_t)s->count + 1, sizeof *s->vacant);
    s->first = arena_alloc(memory, (size_t)class_count + 1, sizeof *s->first);
    s->vacant_count = arena_alloc(memory, (size_t)class_count, sizeof *s->vacant_count);
    if (!s->places || !s->vacant || !s->first || !s->vacant_count)
        return false;
    for (int c = 0; c < class_count; c++) {
        s->first[c + 1] = s->first[c] + counts[c];
        for (int at = s->first[c + 1] - 1; at >= s->first[c]; at--) {
            s->places[at].size_class = (uint16_t)c;
            shelf_vacate(s, at);
        }
    }
    return true;
}

int shelf_take(shelf *s, int size_class, int id)
{
    for (int c = size_class; c < s->class_count; c++) {
        if (!s->vacant_count[c])
            continue;
        int at = s->vacant[s->first[c] + --s->vacant_count[c]];
        s->places[at].id = id;
        return at;
    }
    return NOWHERE;
}

void shelf_vacate(shelf *s, int at)
{
    int c = s->places[at].size_class;
    s->places[at].id = NOBODY;
    s->places[at].in_use = false;
    s->vacant[s->first[c] + s->vacant_count[c]++] = at;
}

void shelf_retire(shelf *s, int at)
{
    int c = s->places[at].size_class, *stack = s->vacant + s->first[c];
    for (int i = s->vacant_count[c] - 1; i >= 0; i--) {
        if (stack[i] == at) {
            stack[i] = stack[--s->vacant_count[c]];
            return;
        }
    }
}

int shelf_coldest(shelf *s, int size_class, const forecast *f)
{
    int first = s->first[size_class], fitting = s->count - first, coldest = NOWHERE;
    int at = first + (int)((random_bits(&s->seed) >> 32) * (uint64_t)fitting >> 32);
    float least = INFINITY;
    for (int seen = 0, tried = 0; seen < SAMPLE && tried < fitting; tried++, at = at + 1 < s->count ? at + 1 : first) {
        if (s->places[at].id == NOBODY || s->places[at].locks)
            continue;
        float uses = forecast_uses(f, s->places[at].id) + (s->places[at].in_use ? FORECAST_RUNS : 0);
        coldest = uses < least ? at : coldest;
        least = MIN(uses, least);
        seen++;
    }
    return coldest;
}
