/* The lists and dicts of value.h. */
#include "text/jinja/value.h"

enum { LARGEST_WITHOUT_SLOTS = 16 };

value value_new_list(jinja_run *r, list_form form, size_t room)
{
    list *l = jinja_alloc(r, 1, sizeof *l);
    *l = (list){.form = form, .items = jinja_alloc(r, room, sizeof *l->items), .room = room};
    return (value){.kind = VALUE_LIST, .list = l};
}

value value_pair(jinja_run *r, value first, value second)
{
    value pair = value_new_list(r, LIST_TUPLE, 2);
    list_push(r, pair.list, first);
    list_push(r, pair.list, second);
    return pair;
}

void list_push(jinja_run *r, list *l, value item)
{
    jinja_spend(r, 1);
    if (!l->room || l->items[l->count].kind != VALUE_ABSENT) {
        l->room = l->count / 2 + 4;
        l->items = memcpy(jinja_alloc(r, l->count + l->room, sizeof item), l->items, l->count * sizeof item);
    }
    l->items[l->count++] = item;
    l->room--;
}

void list_extend(jinja_run *r, list *l, const list *more)
{
    for (size_t i = 0, count = more->count; i < count; i++)
        list_push(r, l, list_item(more, i));
}

value value_new_dict(jinja_run *r)
{
    return (value){.kind = VALUE_DICT, .dict = jinja_alloc(r, 1, sizeof(dict))};
}

/* FNV-1a. Keys made to collide only use up the budget of steps. */
static size_t hash(jinja_run *r, value key)
{
    span data = span_of("");
    double number = value_is_number(key) ? value_real(r, key) + 0.0 : 0; /* the sum drops the sign of a zero */
    if (key.kind == VALUE_STRING)
        data = key.string;
    else if (value_is_number(key))
        data = (span){(const char *)&number, sizeof number};
    jinja_scan(r, data.length);
    uint64_t sum = 0xcbf29ce484222325u;
    for (size_t i = 0; i < data.length; i++)
        sum = (sum ^ (unsigned char)data.data[i]) * 0x100000001b3u;
    return (size_t)(sum ^ sum >> 32);
}

/* The slot that holds `key`, or the free one where it belongs. */
static size_t *find_slot(jinja_run *r, const dict *d, value key)
{
    size_t mask = 2 * d->capacity - 1, at = hash(r, key) & mask;
    while (d->slots[at] && !value_equal(r, d->entries[d->slots[at] - 1].key, key))
        at = (at + 1) & mask;
    return &d->slots[at];
}

value *dict_find(jinja_run *r, const dict *d, value key)
{
    if (d->slots) {
        size_t number = *find_slot(r, d, key);
        return number ? &d->entries[number - 1].item : NULL;
    }
    for (size_t i = 0; i < d->count; i++)
        if (value_equal(r, d->entries[i].key, key))
            return &d->entries[i].item;
    return NULL;
}

static void grow(jinja_run *r, dict *d)
{
    d->capacity = MAX(2 * d->capacity, 2);
    struct dict_entry *entries = jinja_alloc(r, d->capacity, sizeof *entries);
    if (d->entries)
        memcpy(entries, d->entries, d->count * sizeof *entries);
    d->entries = entries;
    if (d->capacity <= LARGEST_WITHOUT_SLOTS)
        return;
    d->slots = jinja_alloc(r, 2 * d->capacity, sizeof *d->slots);
    for (size_t i = 0; i < d->count; i++)
        *find_slot(r, d, entries[i].key) = i + 1;
}

void dict_set(jinja_run *r, dict *d, value key, value item)
{
    value *found = dict_find(r, d, key);
    if (found) {
        *found = item;
        return;
    }
    if (!d->entries || d->count == d->capacity)
        grow(r, d);
    if (d->slots)
        *find_slot(r, d, key) = d->count + 1;
    d->entries[d->count++] = (struct dict_entry){key, item};
}

void dict_update(jinja_run *r, dict *d, value from)
{
    const list *pairs = from.kind == VALUE_DICT ? dict_pairs(r, from.dict, LIST_PLAIN).list : value_items(r, from);
    for (size_t i = 0; i < pairs->count; i++) {
        const list *pair = value_items(r, list_item(pairs, i));
        if (pair->count != 2)
            jinja_fail(r, "expected pairs of a key and a value");
        dict_set(r, d, list_item(pair, 0), list_item(pair, 1));
    }
}

value dict_pairs(jinja_run *r, const dict *d, list_form form)
{
    value pairs = value_new_list(r, form, d->count);
    for (size_t i = 0; i < d->count; i++)
        list_push(r, pairs.list, value_pair(r, d->entries[i].key, d->entries[i].item));
    return pairs;
}
