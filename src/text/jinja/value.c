#include "text/jinja/value.h"

#include "text/jinja/utf8.h"

enum { JSON_VALUE_BYTES = 16 }; /* what a value counts for in the size of the input, beside its text */

static value from_json_text(jinja_run *r, const char *data, size_t length)
{
    jinja_allow(r, length);
    return STRING(((span){data, length}));
}

static value from_json_container(jinja_run *r, json_t *json)
{
    jinja_enter(r);
    value v = json_is_array(json) ? value_new_list(r, LIST_PLAIN, json_array_size(json)) : value_new_dict(r);
    for (size_t i = 0; i < json_array_size(json); i++)
        list_push(r, v.list, value_from_json(r, json_array_get(json, i)));
    for (void *entry = json_object_iter(json); entry; entry = json_object_iter_next(json, entry)) {
        value key = from_json_text(r, json_object_iter_key(entry), json_object_iter_key_len(entry));
        dict_set(r, v.dict, key, value_from_json(r, json_object_iter_value(entry)));
    }
    jinja_leave(r);
    return v;
}

value value_from_json(jinja_run *r, const json_t *json)
{
    jinja_allow(r, JSON_VALUE_BYTES);
    switch (json_typeof(json)) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        return from_json_container(r, (json_t *)json); /* Jansson's iterators change nothing, yet take no const */
    case JSON_STRING:
        return from_json_text(r, json_string_value(json), json_string_length(json));
    case JSON_INTEGER:
        return INTEGER(json_integer_value(json));
    case JSON_REAL:
        return REAL(json_real_value(json));
    case JSON_NULL:
        return NONE;
    default:
        return BOOLEAN(json_is_true(json));
    }
}

const char *value_type_name(value v)
{
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",        [VALUE_UNDEFINED] = "undefined", [VALUE_NONE] = "none",
        [VALUE_BOOL] = "a boolean",        [VALUE_INTEGER] = "an integer",  [VALUE_REAL] = "a float",
        [VALUE_STRING] = "a string",       [VALUE_LIST] = "a list",         [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace", [VALUE_LOOP] = "a loop",         [VALUE_MACRO] = "a macro",
        [VALUE_FUNCTION] = "a function",
    };
    return names[v.kind];
}

void value_reject(jinja_run *r, value v, const char *wanted)
{
    if (v.kind == VALUE_UNDEFINED)
        jinja_fail(r, "`%.*s` is undefined", SPAN_ARGS(v.string));
    jinja_fail(r, "expected %s, not %s", wanted, value_type_name(v));
}

int64_t value_integer(jinja_run *r, value v)
{
    if (!value_is_integer(v))
        value_reject(r, v, "an integer");
    return v.integer;
}

double value_real(jinja_run *r, value v)
{
    if (!value_is_number(v))
        value_reject(r, v, "a number");
    return v.kind == VALUE_REAL ? v.real : (double)v.integer;
}

span value_string(jinja_run *r, value v)
{
    if (v.kind != VALUE_STRING)
        value_reject(r, v, "a string");
    return v.string;
}

bool value_truth(value v)
{
    switch (v.kind) {
    case VALUE_BOOL:
    case VALUE_INTEGER:
        return v.integer != 0;
    case VALUE_REAL:
        return v.real != 0;
    case VALUE_STRING:
        return v.string.length > 0;
    case VALUE_LIST:
        return v.list->count > 0 || v.list->form == LIST_GENERATOR;
    case VALUE_DICT:
        return v.dict->count > 0;
    default:
        return v.kind > VALUE_NONE;
    }
}

size_t value_length(jinja_run *r, value v)
{
    if (v.kind == VALUE_STRING)
        return jinja_count_characters(r, v.string);
    return v.kind == VALUE_DICT ? v.dict->count : value_items(r, v)->count;
}

/* The first index at which two lists differ or one ends. */
static size_t common_items(jinja_run *r, const list *a, const list *b)
{
    jinja_enter(r);
    size_t i = 0;
    while (i < a->count && i < b->count && value_equal(r, list_item(a, i), list_item(b, i)))
        i++;
    jinja_leave(r);
    return i;
}

static bool equal_dicts(jinja_run *r, const dict *a, const dict *b)
{
    jinja_enter(r);
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++) {
        const value *other = dict_find(r, b, a->entries[i].key);
        equal = other && value_equal(r, a->entries[i].item, *other);
    }
    jinja_leave(r);
    return equal;
}

bool value_equal(jinja_run *r, value a, value b)
{
    jinja_spend(r, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return a.integer == b.integer;
    if (value_is_number(a) && value_is_number(b))
        return value_real(r, a) == value_real(r, b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_STRING:
        jinja_spend(r, a.string.length == b.string.length ? a.string.length / 64 : 0);
        return span_equal(a.string, b.string);
    case VALUE_LIST:
        return a.list->form == b.list->form && a.list->count == b.list->count &&
               common_items(r, a.list, b.list) == a.list->count;
    case VALUE_DICT:
        return a.dict == b.dict || equal_dicts(r, a.dict, b.dict);
    case VALUE_NAMESPACE:
        return a.dict == b.dict;
    case VALUE_LOOP:
    case VALUE_MACRO:
        return a.scope == b.scope && a.macro == b.macro;
    case VALUE_FUNCTION:
        return a.function == b.function;
    default:
        return true;
    }
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int order_lists(jinja_run *r, const list *a, const list *b)
{
    size_t i = common_items(r, a, b);
    if (i == a->count || i == b->count)
        return ORDER(a->count, b->count);
    jinja_enter(r);
    int order = value_order(r, list_item(a, i), list_item(b, i));
    jinja_leave(r);
    return order;
}

int value_order(jinja_run *r, value a, value b)
{
    jinja_spend(r, 1);
    if (value_is_integer(a) && value_is_integer(b))
        return ORDER(a.integer, b.integer);
    if (value_is_number(a) && value_is_number(b))
        return ORDER(value_real(r, a), value_real(r, b));
    if (a.kind == VALUE_LIST && b.kind == VALUE_LIST)
        return order_lists(r, a.list, b.list);
    if (a.kind != VALUE_STRING || b.kind != VALUE_STRING)
        jinja_fail(r, "cannot compare %s with %s", value_type_name(a), value_type_name(b));
    size_t shorter = MIN(a.string.length, b.string.length);
    jinja_spend(r, shorter / 64);
    int order = memcmp(a.string.data, b.string.data, shorter);
    return order ? order : ORDER(a.string.length, b.string.length);
}

value value_join_strings(jinja_run *r, value left, span right)
{
    if (!right.length)
        return left;
    size_t length = left.string.length + right.length;
    char *data = (char *)left.string.data; /* written only where it has room, which only this function gives */
    /* A claim shows as a first byte that is not zero, so text that starts with a NUL cannot make one. */
    if (left.room >= right.length && !data[left.string.length] && *right.data) {
        left.room -= (uint32_t)right.length;
    } else {
        left.room = (uint32_t)MIN(length / 2 + 16, UINT32_MAX);
        data = memcpy(jinja_alloc(r, length + left.room, 1), data, left.string.length);
    }
    memcpy(data + left.string.length, right.data, right.length);
    left.string = (span){data, length};
    return left;
}

list *value_items(jinja_run *r, value v)
{
    if (v.kind == VALUE_LIST)
        return v.list;
    if (v.kind != VALUE_STRING && v.kind != VALUE_DICT && v.kind != VALUE_UNDEFINED)
        value_reject(r, v, "a list, a dict or a string");
    list *items = value_new_list(r, LIST_PLAIN, v.kind == VALUE_UNDEFINED ? 0 : value_length(r, v)).list;
    for (size_t i = 0; v.kind == VALUE_DICT && i < v.dict->count; i++)
        list_push(r, items, v.dict->entries[i].key);
    for (size_t at = 0; v.kind == VALUE_STRING && at < v.string.length;) {
        size_t start = at;
        jinja_next_character(v.string, &at);
        list_push(r, items, STRING(span_cut(v.string, start, at)));
    }
    return items;
}
