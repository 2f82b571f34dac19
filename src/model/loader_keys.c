#include "model/loader.h"

#include <float.h>

const source_key *load_key(loader *l, const char *name)
{
    return source_find_key(l->file, loader_name("%s.%s", l->model->architecture, name).text);
}

static size_t item_of(const loader *l, const source_key *key)
{
    return key->is_array && l->layer >= 0 && l->layer < l->model->layers ? (size_t)l->layer : 0;
}

static int count_within(loader *l, const source_key *key, int least, int most)
{
    int64_t count = 0;
    if (item_of(l, key) >= key->count)
        plan_fail(l->plan, HEARTH_INVALID, "key %s has %zu items, fewer than the layers", key->name, key->count);
    else if (!key_integer(key, item_of(l, key), &count))
        plan_fail(l->plan, HEARTH_INVALID, "key %s is not a whole number", key->name);
    else if (count < least || count > most)
        plan_fail(l->plan, HEARTH_INVALID, "key %s is %lld, not from %d to %d", key->name, (long long)count, least,
                  most);
    else
        return (int)count;
    return 1;
}

int load_count(loader *l, const char *name, int most)
{
    const source_key *key = load_key(l, name);
    if (key)
        return count_within(l, key, 1, most);
    plan_fail(l->plan, HEARTH_INVALID, "key %s.%s is missing", l->model->architecture, name);
    return 1;
}

int load_count_or(loader *l, const char *name, int fallback, int most)
{
    const source_key *key = load_key(l, name);
    return key ? count_within(l, key, 0, most) : fallback;
}

bool load_flag(loader *l, const char *name, bool fallback)
{
    return load_count_or(l, name, fallback, 1);
}

float load_number(loader *l, const char *name, float fallback)
{
    const source_key *key = load_key(l, name);
    double number = 0;
    if (key && !key_number(key, item_of(l, key), &number))
        plan_fail(l->plan, HEARTH_INVALID, "key %s is not a number", key->name);
    else if (key && !(number >= 0 && number <= FLT_MAX))
        plan_fail(l->plan, HEARTH_INVALID, "key %s is %g, not a finite number from 0 up", key->name, number);
    else if (number >= FLT_MIN)
        return (float)number;
    return fallback;
}

const char *load_text(loader *l, const char *name, const char *fallback)
{
    const source_key *key = load_key(l, name);
    key_text text = {fallback, 0};
    if (key && !key_string(key, 0, &text))
        plan_fail(l->plan, HEARTH_INVALID, "key %s is not a text", key->name);
    return text.data;
}

const int64_t *load_list(loader *l, const char *name, int count, int64_t most)
{
    const source_key *key = load_key(l, name);
    if (!key)
        load_count(l, name, 1); /* to fail in the usual words */
    else if (key->count != (size_t)count)
        plan_fail(l->plan, HEARTH_INVALID, "key %s has %zu items, not %d", key->name, key->count, count);
    int64_t *items = loader_alloc(l, (size_t)count, sizeof *items);
    for (int i = 0; key && items && i < count; i++)
        if (!key_integer(key, (size_t)i, &items[i]) || items[i] < 0 || items[i] > most)
            plan_fail(l->plan, HEARTH_INVALID, "item %d of key %s is not a whole number from 0 to %lld", i, key->name,
                      (long long)most);
    return plan_failed(l->plan) ? NULL : items;
}
