/* The filters for lists, dicts and whatever else has items. */
#include "text/jinja/print.h"
#include "text/jinja/utf8.h"

enum { KEEP = 1, BY_ATTRIBUTE = 2 };

static value path_step(span text)
{
    int64_t index = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || i > 15)
            return STRING(text);
        index = 10 * index + (text.data[i] - '0');
    }
    return text.length ? INTEGER(index) : STRING(text);
}

/* What an argument such as `attribute="function.name"` selects. If it was not given, that is the item. */
static value follow(jinja_run *r, value item, value path, value fallback)
{
    if (path.kind != VALUE_STRING)
        return value_given(path) ? value_subscript(r, item, path) : item;
    for (size_t start = 0; start <= path.string.length;) {
        size_t dot = jinja_find(r, path.string, span_of("."), start), end = MIN(dot, path.string.length);
        item = value_subscript(r, item, path_step(span_cut(path.string, start, end)));
        if (item.kind == VALUE_UNDEFINED && value_given(fallback))
            item = fallback;
        start = end + 1;
    }
    return item;
}

static const list *sort_keys(jinja_run *r, const list *items, value case_sensitive, value path)
{
    list *keys = value_new_list(r, LIST_PLAIN, items->count).list;
    for (size_t i = 0; i < items->count; i++) {
        value key = follow(r, list_item(items, i), path, NONE);
        bool folds = key.kind == VALUE_STRING && !value_truth(case_sensitive);
        list_push(r, keys, folds ? value_change_case(r, key.string, CASE_LOWER) : key);
    }
    return keys;
}

static void merge_sort(jinja_run *r, const list *keys, int sign, size_t *order, size_t *spare, size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    merge_sort(r, keys, sign, order, spare, half);
    merge_sort(r, keys, sign, order + half, spare, count - half);
    memcpy(spare, order, half * sizeof *order);
    for (size_t a = 0, b = half, to = 0; a < half; to++) {
        bool second = b < count && sign * value_order(r, list_item(keys, order[b]), list_item(keys, spare[a])) < 0;
        order[to] = second ? order[b++] : spare[a++];
    }
}

value list_sorted(jinja_run *r, const list *items, const list *keys, bool reverse)
{
    size_t *order = jinja_alloc(r, 2 * items->count, sizeof *order);
    for (size_t i = 0; i < items->count; i++)
        order[i] = i;
    merge_sort(r, keys, reverse ? -1 : 1, order, order + items->count, items->count);
    value sorted = value_new_list(r, LIST_PLAIN, items->count);
    for (size_t i = 0; i < items->count; i++)
        list_push(r, sorted.list, list_item(items, order[i]));
    return sorted;
}

static value sort(const invocation *c)
{
    const list *items = value_items(c->run, c->self);
    return list_sorted(c->run, items, sort_keys(c->run, items, c->arg[1], c->arg[2]), value_truth(c->arg[0]));
}

static value pairs(const invocation *c)
{
    if (c->self.kind == VALUE_UNDEFINED)
        return value_new_list(c->run, LIST_GENERATOR, 0);
    if (c->self.kind != VALUE_DICT)
        value_reject(c->run, c->self, "a dict");
    return dict_pairs(c->run, c->self.dict, LIST_GENERATOR);
}

static value sort_dict(const invocation *c)
{
    if (c->self.kind != VALUE_DICT)
        value_reject(c->run, c->self, "a dict");
    const list *items = pairs(c).list;
    bool by_value = value_given(c->arg[1]) && span_is(value_string(c->run, c->arg[1]), "value");
    return list_sorted(c->run, items, sort_keys(c->run, items, c->arg[0], INTEGER(by_value)), value_truth(c->arg[2]));
}

static value unique(const invocation *c)
{
    const list *items = value_items(c->run, c->self), *keys = sort_keys(c->run, items, c->arg[0], c->arg[1]);
    value kept = value_new_list(c->run, LIST_GENERATOR, 0);
    dict seen = {0};
    for (size_t i = 0; i < items->count; i++) {
        dict_set(c->run, &seen, keys->items[i], NONE);
        if (seen.count > kept.list->count)
            list_push(c->run, kept.list, list_item(items, i));
    }
    return kept;
}

/* The variant is 1 for the largest item and -1 for the smallest. */
static value extreme(const invocation *c)
{
    const list *items = value_items(c->run, c->self), *keys = sort_keys(c->run, items, c->arg[0], c->arg[1]);
    size_t best = 0;
    for (size_t i = 1; i < items->count; i++)
        if (c->variant * value_order(c->run, keys->items[i], keys->items[best]) > 0)
            best = i;
    return items->count ? list_item(items, best) : UNDEFINED(span_of("an item of an empty list"));
}

static value sum(const invocation *c)
{
    const list *items = value_items(c->run, c->self);
    value total = value_given(c->arg[1]) ? c->arg[1] : INTEGER(0);
    jinja_spend(c->run, items->count);
    for (size_t i = 0; i < items->count; i++)
        total = value_operate(c->run, OP_ADD, total, follow(c->run, list_item(items, i), c->arg[0], NONE));
    return total;
}

static value length(const invocation *c)
{
    return INTEGER(value_length(c->run, c->self));
}

/* A string as it is, since its subscripts and slices need no list of its characters. */
static value as_sequence(const invocation *c)
{
    return c->self.kind == VALUE_STRING ? c->self : (value){.kind = VALUE_LIST, .list = value_items(c->run, c->self)};
}

/* The variant is the index. */
static value item_at(const invocation *c)
{
    return value_subscript(c->run, as_sequence(c), INTEGER(c->variant));
}

static value reverse(const invocation *c)
{
    return value_slice(c->run, as_sequence(c), NONE, NONE, INTEGER(-1));
}

static value to_list(const invocation *c)
{
    const list *items = value_items(c->run, c->self);
    value v = value_new_list(c->run, LIST_PLAIN, items->count);
    list_extend(c->run, v.list, items);
    return v;
}

static value batch(const invocation *c)
{
    const list *items = value_items(c->run, c->self);
    size_t size = (size_t)value_integer(c->run, c->arg[0]);
    value rows = value_new_list(c->run, LIST_GENERATOR, 0), row = NONE;
    for (size_t i = 0; i < items->count; i++) {
        if (!i || row.list->count == size) {
            row = value_new_list(c->run, LIST_PLAIN, 0);
            list_push(c->run, rows.list, row);
        }
        list_push(c->run, row.list, list_item(items, i));
    }
    while (items->count && value_given(c->arg[1]) && row.list->count < size)
        list_push(c->run, row.list, c->arg[1]);
    return rows;
}

static value join(const invocation *c)
{
    const list *items = value_items(c->run, c->self);
    size_t mark = c->run->text.length;
    for (size_t i = 0; i < items->count; i++) {
        jinja_spend(c->run, 1);
        if (i && c->arg[0].kind != VALUE_ABSENT)
            value_print(c->run, c->arg[0]);
        value_print(c->run, follow(c->run, list_item(items, i), c->arg[1], NONE));
    }
    return STRING(jinja_take(c->run, mark));
}

/* Calls the filter or test that argument `at` names, with the arguments after it. */
static value call_named(const invocation *c, size_t at, bool is_test, value item)
{
    span name = value_string(c->run, c->all->items[at]);
    const builtin *f = is_test ? builtin_test(name) : builtin_filter(name);
    if (!f)
        jinja_fail(c->run, "unknown %s `%.*s`", is_test ? "test" : "filter", SPAN_ARGS(name));
    jinja_spend(c->run, 8);
    return builtin_call(c->run, f, item,
                        &(call_arguments){c->all->items + at + 1, c->all->count - at - 1, c->all->named});
}

/* To these filters, anything false has no items. */
static const list *items_if_any(const invocation *c)
{
    return value_truth(c->self) ? value_items(c->run, c->self) : value_new_list(c->run, LIST_PLAIN, 0).list;
}

static value keyword(const invocation *c, const char *name)
{
    const value *found = c->all->named ? dict_find(c->run, c->all->named, STRING(span_of(name))) : NULL;
    return found ? *found : NONE;
}

static value map(const invocation *c)
{
    const list *items = items_if_any(c);
    value path = keyword(c, "attribute"), fallback = keyword(c, "default");
    if (!c->all->count && !value_given(path))
        jinja_fail(c->run, "a filter's name or `attribute` is missing");
    value mapped = value_new_list(c->run, LIST_GENERATOR, items->count);
    for (size_t i = 0; i < items->count; i++) {
        value item = list_item(items, i);
        list_push(c->run, mapped.list,
                  c->all->count ? call_named(c, 0, false, item) : follow(c->run, item, path, fallback));
    }
    return mapped;
}

static value select_items(const invocation *c)
{
    size_t test_at = c->variant & BY_ATTRIBUTE ? 1 : 0;
    if (c->all->count < test_at)
        jinja_fail(c->run, "the attribute's name is missing");
    const list *items = items_if_any(c);
    value kept = value_new_list(c->run, LIST_GENERATOR, 0);
    jinja_spend(c->run, items->count);
    for (size_t i = 0; i < items->count; i++) {
        value tested = follow(c->run, list_item(items, i), test_at ? c->all->items[0] : NONE, NONE);
        if (value_truth(c->all->count > test_at ? call_named(c, test_at, true, tested) : tested) == (c->variant & KEEP))
            list_push(c->run, kept.list, list_item(items, i));
    }
    return kept;
}

const builtin jinja_list_filters[] = {
    {"length", length},
    {"count", length},
    {"first", item_at, 0},
    {"last", item_at, -1},
    {"list", to_list},
    {"items", pairs},
    {"reverse", reverse},
    {"join", join, 0, 0, {"d", "attribute"}},
    {"map", map, 0, ANY_ARGUMENTS},
    {"select", select_items, KEEP, ANY_ARGUMENTS},
    {"reject", select_items, 0, ANY_ARGUMENTS},
    {"selectattr", select_items, BY_ATTRIBUTE | KEEP, ANY_ARGUMENTS},
    {"rejectattr", select_items, BY_ATTRIBUTE, ANY_ARGUMENTS},
    {"sort", sort, 0, 0, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, 0, 0, {"case_sensitive", "by", "reverse"}},
    {"unique", unique, 0, 0, {"case_sensitive", "attribute"}},
    {"min", extreme, -1, 0, {"case_sensitive", "attribute"}},
    {"max", extreme, 1, 0, {"case_sensitive", "attribute"}},
    {"sum", sum, 0, 0, {"attribute", "start"}},
    {"batch", batch, 0, 1, {"linecount", "fill_with"}},
    {0},
};
