/* The attributes, subscripts and slices of operators.h. */
#include "text/jinja/builtins.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/utf8.h"

static const value *find_key(jinja_run *r, value v, value key)
{
    return v.kind == VALUE_DICT || v.kind == VALUE_NAMESPACE ? dict_find(r, v.dict, key) : NULL;
}

value value_attribute(jinja_run *r, value v, span name)
{
    if (v.kind == VALUE_UNDEFINED)
        value_reject(r, v, "a value");
    const builtin *method = builtin_method(v, name);
    if (method) {
        value *self = jinja_alloc(r, 1, sizeof *self);
        *self = v;
        return (value){.kind = VALUE_FUNCTION, .function = method, .self = self};
    }
    if (v.kind == VALUE_LOOP)
        return loop_attribute(r, v, name);
    const value *found = find_key(r, v, STRING(name));
    return found ? *found : UNDEFINED(name);
}

value value_subscript(jinja_run *r, value v, value key)
{
    const value *found = find_key(r, v, key);
    if (found)
        return *found;
    if (key.kind == VALUE_STRING || v.kind == VALUE_UNDEFINED)
        return value_attribute(r, v, key.string);
    if (value_is_integer(key) && v.kind == VALUE_LIST) {
        size_t index = (size_t)key.integer + (key.integer < 0 ? v.list->count : 0);
        if (index < v.list->count)
            return list_item(v.list, index);
    }
    if (value_is_integer(key) && v.kind == VALUE_STRING) {
        size_t start = jinja_character_offset(r, v.string, key.integer), end = start;
        if (start < v.string.length) {
            jinja_next_character(v.string, &end);
            return STRING(span_cut(v.string, start, end));
        }
    }
    return UNDEFINED(span_of("the item at this index"));
}

size_t jinja_range_count(int64_t start, int64_t stop, int64_t step)
{
    if (step > 0)
        return start < stop ? ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1 : 0;
    return start > stop ? ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1 : 0;
}

static size_t text_bound(jinja_run *r, span text, value bound, size_t absent)
{
    if (!value_given(bound))
        return absent;
    size_t at = jinja_character_offset(r, text, value_integer(r, bound));
    return at != UTF8_ABSENT ? at : bound.integer < 0 ? 0 : text.length;
}

static int64_t list_bound(jinja_run *r, int64_t count, value bound, int64_t step, bool is_start)
{
    int64_t lowest = step > 0 ? 0 : -1, highest = count + lowest;
    if (!value_given(bound))
        return is_start == (step > 0) ? lowest : highest;
    int64_t at = value_integer(r, bound);
    return at < 0 ? MAX(at + count, lowest) : MIN(at, highest);
}

static value slice_list(jinja_run *r, const list *l, value start, value stop, int64_t step)
{
    int64_t first = list_bound(r, (int64_t)l->count, start, step, true);
    size_t count = jinja_range_count(first, list_bound(r, (int64_t)l->count, stop, step, false), step);
    bool shares = step == 1 && l->form != LIST_RANGE;
    value slice = value_new_list(r, l->form == LIST_TUPLE ? LIST_TUPLE : LIST_PLAIN, shares ? 0 : count);
    if (shares) {
        slice.list->items = l->items + first;
        slice.list->count = count;
    }
    for (size_t i = 0; !shares && i < count; i++)
        list_push(r, slice.list, list_item(l, (size_t)(first + (int64_t)i * step)));
    return slice;
}

value value_slice(jinja_run *r, value v, value start, value stop, value step)
{
    if (v.kind != VALUE_LIST && v.kind != VALUE_STRING)
        value_reject(r, v, "a list or a string to slice");
    int64_t stride = value_given(step) ? value_integer(r, step) : 1;
    if (!stride)
        jinja_fail(r, "the step of a slice is zero");
    if (v.kind == VALUE_STRING && stride == 1) {
        size_t from = text_bound(r, v.string, start, 0), to = text_bound(r, v.string, stop, v.string.length);
        return STRING(span_cut(v.string, from, MAX(from, to)));
    }
    value slice = slice_list(r, value_items(r, v), start, stop, stride);
    if (v.kind == VALUE_LIST)
        return slice;
    size_t mark = r->text.length;
    for (size_t i = 0; i < slice.list->count; i++)
        jinja_write(r, slice.list->items[i].string);
    return STRING(jinja_take(r, mark));
}
