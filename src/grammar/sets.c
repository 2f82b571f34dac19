#include "grammar/sets.h"

bool sets_start(set_store *store)
{
    return LIST_ADD(store->sets, (place_set){0}) && LIST_RESERVE(store->places, 1);
}

void sets_free(set_store *store)
{
    free(store->places.at);
    free(store->sets.at);
    free(store->slots);
    *store = (set_store){0};
}

size_t sets_bytes(const set_store *store)
{
    return store->places.count * sizeof(place) + store->sets.count * sizeof(place_set) +
           store->slot_count * sizeof(set_id);
}

static int by_place(const void *a, const void *b)
{
    const place *x = a, *y = b;
    if (x->node != y->node)
        return x->node < y->node ? -1 : 1;
    if (x->callers != y->callers)
        return x->callers < y->callers ? -1 : 1;
    return (x->turns > y->turns) - (x->turns < y->turns);
}

void places_sort(place *places, size_t count)
{
    if (count > 1)
        qsort(places, count, sizeof *places, by_place);
}

static bool grow_slots(set_store *store)
{
    size_t count = MAX(256, 2 * store->slot_count);
    set_id *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    for (set_id id = 1; id < store->sets.count; id++) {
        size_t slot = store->sets.at[id].hash & (count - 1);
        while (slots[slot])
            slot = (slot + 1) & (count - 1);
        slots[slot] = id;
    }
    free(store->slots);
    store->slots = slots;
    store->slot_count = count;
    return true;
}

set_id sets_find(set_store *store, const place *places, size_t count)
{
    store->failed = store->failed || !LIST_RESERVE(store->places, count) || !LIST_RESERVE(store->sets, 1) ||
                    (2 * store->sets.count > store->slot_count && !grow_slots(store));
    if (store->failed || !count)
        return 0;
    uint32_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = place_hash(places[i], hash);
    size_t slot = hash & (store->slot_count - 1);
    for (; store->slots[slot]; slot = (slot + 1) & (store->slot_count - 1)) {
        const place_set *set = &store->sets.at[store->slots[slot]];
        if (set->hash == hash && set->count == count &&
            memcmp(store->places.at + set->first, places, count * sizeof *places) == 0)
            return store->slots[slot];
    }
    memcpy(store->places.at + store->places.count, places, count * sizeof *places);
    store->sets.at[store->sets.count] = (place_set){(uint32_t)store->places.count, (uint32_t)count, hash};
    store->places.count += count;
    return store->slots[slot] = (set_id)store->sets.count++;
}

/* Sets keep their order, so their places stay sorted. */
bool sets_keep(set_store *store, set_id *kept, size_t count)
{
    set_store fresh = {0};
    set_id *renamed = calloc(store->sets.count, sizeof *renamed); /* at first, only whether it is kept */
    bool ok = renamed && sets_start(&fresh);
    for (size_t i = 0; ok && i < count; i++)
        renamed[kept[i]] = 1;
    for (size_t id = store->sets.count; ok && id--;)
        for (uint32_t i = 0; renamed[id] && i < store->sets.at[id].count; i++)
            renamed[store->places.at[store->sets.at[id].first + i].callers] = 1;
    for (size_t id = 0; ok && id < store->sets.count; id++) {
        if (!renamed[id])
            continue;
        place *places = store->places.at + store->sets.at[id].first;
        for (uint32_t i = 0; i < store->sets.at[id].count; i++)
            places[i].callers = renamed[places[i].callers];
        renamed[id] = sets_find(&fresh, places, store->sets.at[id].count);
    }
    for (size_t i = 0; ok && i < count; i++)
        kept[i] = renamed[kept[i]];
    free(renamed);
    sets_free(store);
    *store = fresh;
    return ok && !fresh.failed;
}
