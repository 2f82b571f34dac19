/* What a template computes with: Python's values, living in the run's memory.
 *
 * Strings and lists may have zeroed `room` after their end. The first append claims it and a later append to the same
 * original copies, so that `ns.text = ns.text + part` is linear in a loop and yet no value changes under its holder. */
#pragma once

#include "text/jinja/run.h"

#include <jansson.h>

typedef enum value_kind {
    VALUE_ABSENT, /* an argument that was not given, or a free cell; templates never see it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} value_kind;

typedef struct value {
    uint8_t kind;
    bool safe; /* a string that passed `|safe`, so that `+` escapes its other operand */
    union {
        uint32_t room;   /* of a string */
        uint32_t serial; /* what `scope` had when this loop or macro was made; it differs once the scope has ended */
    };
    union {
        int64_t integer; /* also a bool */
        double real;
        span string; /* for undefined, the name that was looked for */
        struct list *list;
        struct dict *dict; /* also a namespace */
        struct {
            struct scope *scope;
            const struct node *macro;
        };
        struct {
            const struct builtin *function;
            const struct value *self; /* of a method, else NULL */
        };
    };
} value;

/* A generator is what `map` or `select` gives: true even when empty. A range has no `items`. */
typedef enum { LIST_PLAIN, LIST_TUPLE, LIST_GENERATOR, LIST_RANGE } list_form;

typedef struct list {
    list_form form;
    value *items;
    size_t count, room;
    int64_t first, step;
} list;

typedef struct dict {
    struct dict_entry {
        value key, item;
    } * entries; /* in order of insertion */
    size_t count, capacity;
    size_t *slots; /* of a large dict: a hash table of 2 * `capacity` entry numbers, counted from one */
} dict;

#define NONE ((value){.kind = VALUE_NONE})
#define UNDEFINED(name) ((value){.kind = VALUE_UNDEFINED, .string = (name)})
#define BOOLEAN(truth) ((value){.kind = VALUE_BOOL, .integer = (truth) ? 1 : 0})
#define INTEGER(number) ((value){.kind = VALUE_INTEGER, .integer = (int64_t)(number)})
#define REAL(number) ((value){.kind = VALUE_REAL, .real = (number)})
#define STRING(text) ((value){.kind = VALUE_STRING, .string = (text)})

static inline bool value_is_integer(value v)
{
    return v.kind == VALUE_BOOL || v.kind == VALUE_INTEGER;
}

static inline bool value_is_number(value v)
{
    return value_is_integer(v) || v.kind == VALUE_REAL;
}

/* Whether an optional argument was given and is not none. */
static inline bool value_given(value v)
{
    return v.kind != VALUE_ABSENT && v.kind != VALUE_NONE;
}

/* Borrows the strings of `json`, and widens the budgets by its size. */
value value_from_json(jinja_run *r, const json_t *json);

const char *value_type_name(value v);

/* Fails with "`name` is undefined", or else "expected `wanted`, not `type`". */
_Noreturn void value_reject(jinja_run *r, value v, const char *wanted);

int64_t value_integer(jinja_run *r, value v);
double value_real(jinja_run *r, value v);
span value_string(jinja_run *r, value v);
bool value_truth(value v);
size_t value_length(jinja_run *r, value v);
bool value_equal(jinja_run *r, value a, value b);
int value_order(jinja_run *r, value a, value b); /* negative, zero or positive */
value value_join_strings(jinja_run *r, value left, span right);

/* What a `for` loop would see: items, keys or characters. */
list *value_items(jinja_run *r, value v);

value value_new_list(jinja_run *r, list_form form, size_t room);
value value_pair(jinja_run *r, value first, value second);
void list_push(jinja_run *r, list *l, value item);

/* Pushes the items that `more` has now, even if it is `l`. */
void list_extend(jinja_run *r, list *l, const list *more);

static inline value list_item(const list *l, size_t index)
{
    return l->form == LIST_RANGE ? INTEGER((uint64_t)l->first + index * (uint64_t)l->step) : l->items[index];
}

value value_new_dict(jinja_run *r);
value *dict_find(jinja_run *r, const dict *d, value key); /* NULL if absent */
void dict_set(jinja_run *r, dict *d, value key, value item);

/* From a dict or a list of pairs. */
void dict_update(jinja_run *r, dict *d, value from);
value dict_pairs(jinja_run *r, const dict *d, list_form form);
