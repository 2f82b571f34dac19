/* Finding and calling a builtin; the global functions; the methods of lists, dicts and loops. */
#include "text/jinja/builtins.h"

#include "base/calendar.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/print.h"

enum { LONGEST_RANGE = 100000 }; /* as in Jinja2's sandbox */

static const builtin *find(const builtin *table, span name)
{
    while (table->name && !span_is(name, table->name))
        table++;
    return table->name ? table : NULL;
}

const builtin *builtin_filter(span name)
{
    const builtin *f = find(jinja_filters, name);
    return f ? f : find(jinja_list_filters, name);
}

const builtin *builtin_test(span name)
{
    return find(jinja_tests, name);
}

const builtin *builtin_function(span name)
{
    return find(jinja_functions, name);
}

const builtin *builtin_method(value self, span name)
{
    switch (self.kind) {
    case VALUE_STRING:
        return find(jinja_string_methods, name);
    case VALUE_LIST:
        return find(jinja_list_methods, name);
    case VALUE_DICT:
        return find(jinja_dict_methods, name);
    case VALUE_LOOP:
        return find(jinja_loop_methods, name);
    default:
        return NULL;
    }
}

static void bind(invocation *c, const builtin *f)
{
    const call_arguments *a = c->all;
    size_t used = 0;
    for (size_t i = 0; i < BUILTIN_PARAMETERS && f->parameters[i]; i++) {
        const value *given = i < a->count ? &a->items[i] : NULL;
        if (!given && a->named)
            given = dict_find(c->run, a->named, STRING(span_of(f->parameters[i])));
        if (!given && (int)i < f->required)
            jinja_fail(c->run, "the argument `%s` is missing", f->parameters[i]);
        if (given)
            c->arg[i] = *given;
        used += given != NULL;
    }
    if (used < a->count + (a->named ? a->named->count : 0))
        jinja_fail(c->run, "too many arguments, or one of an unknown name");
}

value builtin_call(jinja_run *r, const builtin *f, value self, const call_arguments *a)
{
    const char *outer = r->function;
    r->function = f->name;
    jinja_enter(r);
    jinja_spend(r, 4);
    invocation c = {.run = r, .self = self, .all = a, .variant = f->variant};
    if (f->required != ANY_ARGUMENTS)
        bind(&c, f);
    value result = f->run(&c);
    jinja_leave(r);
    r->function = outer;
    return result;
}

/* ---- Global functions ---- */

static value range(const invocation *c)
{
    bool has_start = c->arg[1].kind != VALUE_ABSENT;
    int64_t start = has_start ? value_integer(c->run, c->arg[0]) : 0, stop = value_integer(c->run, c->arg[has_start]);
    int64_t step = c->arg[2].kind != VALUE_ABSENT ? value_integer(c->run, c->arg[2]) : 1;
    if (!step)
        jinja_fail(c->run, "the step is zero");
    value v = value_new_list(c->run, LIST_RANGE, 0);
    v.list->count = jinja_range_count(start, stop, step);
    v.list->first = start;
    v.list->step = step;
    if (v.list->count > LONGEST_RANGE)
        jinja_fail_limit(c->run, "more than 100000 items");
    return v;
}

static void add_arguments(jinja_run *r, dict *d, const call_arguments *a)
{
    for (size_t i = 0; i < a->count; i++)
        dict_update(r, d, a->items[i]);
    for (size_t i = 0; a->named && i < a->named->count; i++)
        dict_set(r, d, a->named->entries[i].key, a->named->entries[i].item);
}

static value make_dict(const invocation *c)
{
    value v = value_new_dict(c->run);
    add_arguments(c->run, v.dict, c->all);
    v.kind = (uint8_t)c->variant;
    return v;
}

static value raise_exception(const invocation *c)
{
    span words = value_to_string(c->run, c->arg[0]).string;
    c->run->function = NULL;
    jinja_fail(c->run, "%.*s", SPAN_ARGS(words));
}

static value strftime_now(const invocation *c)
{
    size_t mark = c->run->text.length;
    jinja_write(c->run, value_string(c->run, c->arg[0]));
    jinja_write(c->run, (span){"", 1});
    const char *format = jinja_take(c->run, mark).data;
    char text[1024];
    size_t length = calendar_format(text, sizeof text, format, time(NULL));
    jinja_spend(c->run, sizeof text);
    if (!length && strlen(format) > 2)
        jinja_fail(c->run, "the result is longer than %zu bytes", sizeof text - 1);
    jinja_write(c->run, (span){text, length});
    return STRING(jinja_take(c->run, mark));
}

const builtin jinja_functions[] = {
    {"range", range, 0, 1, {"start", "stop", "step"}},        {"dict", make_dict, VALUE_DICT, ANY_ARGUMENTS},
    {"namespace", make_dict, VALUE_NAMESPACE, ANY_ARGUMENTS}, {"raise_exception", raise_exception, 0, 1, {"message"}},
    {"strftime_now", strftime_now, 0, 1, {"format"}},         {0},
};

/* ---- Methods. transformers refuses those that change a list or a dict, but templates in GGUF files use them. ---- */

static list *changeable_list(const invocation *c)
{
    if (c->self.list->form != LIST_PLAIN)
        jinja_fail(c->run, "only a list can be changed");
    c->run->changes++;
    c->run->edits++;
    return c->self.list;
}

static value append(const invocation *c)
{
    list_push(c->run, changeable_list(c), c->arg[0]);
    return NONE;
}

static value extend(const invocation *c)
{
    list_extend(c->run, changeable_list(c), value_items(c->run, c->arg[0]));
    return NONE;
}

/* Other lists may share the cells, so none is overwritten. */
static value pop(const invocation *c)
{
    list *l = changeable_list(c);
    int64_t wanted = value_given(c->arg[0]) ? value_integer(c->run, c->arg[0]) : -1;
    size_t index = (size_t)wanted + (wanted < 0 ? l->count : 0);
    if (index >= l->count)
        jinja_fail(c->run, "the list has no such item");
    value item = l->items[index];
    list after = {.items = l->items + index + 1, .count = l->count - index - 1, .room = l->room};
    *l = index ? (list){.items = l->items, .count = index} : after;
    if (index)
        list_extend(c->run, l, &after);
    return item;
}

enum { FIRST_INDEX, COUNT };

static value search(const invocation *c)
{
    size_t found = 0;
    for (size_t i = 0; i < c->self.list->count; i++) {
        found += value_equal(c->run, list_item(c->self.list, i), c->arg[0]);
        if (found && c->variant == FIRST_INDEX)
            return INTEGER(i);
    }
    if (c->variant == FIRST_INDEX)
        jinja_fail(c->run, "the value is not in the list");
    return INTEGER(found);
}

const builtin jinja_list_methods[] = {
    {"append", append, 0, 1, {"item"}},          {"extend", extend, 0, 1, {"items"}},   {"pop", pop, 0, 0, {"index"}},
    {"index", search, FIRST_INDEX, 1, {"item"}}, {"count", search, COUNT, 1, {"item"}}, {0},
};

static value get(const invocation *c)
{
    const value *found = dict_find(c->run, c->self.dict, c->arg[0]);
    return found ? *found : value_given(c->arg[1]) ? c->arg[1] : NONE;
}

static value items(const invocation *c)
{
    return dict_pairs(c->run, c->self.dict, LIST_PLAIN);
}

static value keys(const invocation *c)
{
    return (value){.kind = VALUE_LIST, .list = value_items(c->run, c->self)};
}

static value values(const invocation *c)
{
    value v = value_new_list(c->run, LIST_PLAIN, c->self.dict->count);
    for (size_t i = 0; i < c->self.dict->count; i++)
        list_push(c->run, v.list, c->self.dict->entries[i].item);
    return v;
}

static value copy(const invocation *c)
{
    value v = value_new_dict(c->run);
    dict_update(c->run, v.dict, c->self);
    return v;
}

static value update(const invocation *c)
{
    add_arguments(c->run, c->self.dict, c->all);
    c->run->changes++;
    c->run->edits++;
    return NONE;
}

const builtin jinja_dict_methods[] = {
    {"get", get, 0, 1, {"key", "default"}},
    {"items", items},
    {"keys", keys},
    {"values", values},
    {"copy", copy},
    {"update", update, 0, ANY_ARGUMENTS},
    {0},
};

static value cycle(const invocation *c)
{
    if (!c->all->count)
        jinja_fail(c->run, "there is nothing to cycle through");
    return c->all->items[(size_t)loop_attribute(c->run, c->self, span_of("index0")).integer % c->all->count];
}

const builtin jinja_loop_methods[] = {{"cycle", cycle, 0, ANY_ARGUMENTS}, {0}};
