/* Python's two ways to fill in a string, `%` and str.format, with the fields that templates use. */
#include "text/jinja/print.h"
#include "text/jinja/reals.h"
#include "text/jinja/utf8.h"

#include <inttypes.h>

enum { LARGEST_PRECISION = 100, LARGEST_WIDTH = 1 << 20 };

typedef struct field {
    char align; /* '<', '>', or 0 for the type's own */
    bool zeros;
    int width, precision; /* the latter -1 if absent */
    char type;            /* or 0 */
} field;

static bool skip(span *rest, char c)
{
    bool found = rest->length && *rest->data == c;
    *rest = span_cut(*rest, found, rest->length);
    return found;
}

static int read_count(jinja_run *r, span *rest, int largest)
{
    int count = 0;
    for (; rest->length && *rest->data >= '0' && *rest->data <= '9'; *rest = span_cut(*rest, 1, rest->length)) {
        jinja_spend(r, 1);
        count = 10 * count + (*rest->data - '0');
        if (count > largest)
            jinja_fail(r, "a number in the format is above %d", largest);
    }
    return count;
}

/* [0][width][.precision][type] */
static field read_field(jinja_run *r, span *rest, char align)
{
    field f = {.align = align, .zeros = skip(rest, '0')};
    f.width = read_count(r, rest, LARGEST_WIDTH);
    f.precision = skip(rest, '.') ? read_count(r, rest, LARGEST_PRECISION) : -1;
    if (rest->length) {
        f.type = *rest->data;
        skip(rest, f.type);
    }
    return f;
}

static void print_unpadded(jinja_run *r, value v, field f)
{
    int precision = f.precision < 0 ? 6 : f.precision;
    if (f.type == 'd' || f.type == 'i')
        jinja_write_format(r, "%" PRId64, value_whole(r, v));
    else if (f.type == 'x' && value_integer(r, v) >= 0)
        jinja_write_format(r, "%" PRIx64, (uint64_t)v.integer);
    else if (f.type == 'f' || f.type == 'e' || f.type == 'g')
        jinja_write_real(r, f.type, precision, value_real(r, v));
    else if (f.precision >= 0 || (f.type && f.type != 's' && f.type != 'r'))
        jinja_fail(r, "this field of the format is not supported for %s", value_type_name(v));
    else if (f.type == 'r')
        value_print_repr(r, v);
    else
        value_print(r, v);
}

static void print_field(jinja_run *r, value v, field f)
{
    size_t mark = r->text.length;
    print_unpadded(r, v, f);
    if (!f.width)
        return;
    span text = jinja_take(r, mark);
    int64_t padding = f.width - (int64_t)jinja_count_characters(r, text);
    bool left = f.align == '<' || (!f.align && !value_is_number(v));
    bool zeros = f.zeros && value_is_number(v) && !left;
    if (zeros && skip(&text, '-'))
        jinja_write_text(r, "-");
    jinja_write_repeated(r, span_of(zeros ? "0" : " "), left ? 0 : padding);
    jinja_write(r, text);
    jinja_write_repeated(r, span_of(" "), left ? padding : 0);
}

/* What stands before `mark`, which must come; `*rest` moves past both. */
static span read_until(jinja_run *r, span *rest, const char *mark)
{
    size_t at = jinja_find(r, *rest, span_of(mark), 0);
    if (at == UTF8_ABSENT)
        jinja_fail(r, "the format lacks a `%s`", mark);
    span before = span_cut(*rest, 0, at);
    *rest = span_cut(*rest, at + 1, rest->length);
    return before;
}

static value named_argument(jinja_run *r, const dict *named, span name)
{
    const value *found = named ? dict_find(r, named, STRING(name)) : NULL;
    if (!found)
        jinja_fail(r, "the format has no argument `%.*s`", SPAN_ARGS(name));
    return *found;
}

static value numbered_argument(jinja_run *r, const call_arguments *a, size_t index)
{
    if (index >= a->count)
        jinja_fail(r, "the format has more fields than arguments");
    return a->items[index];
}

static void copy_byte(jinja_run *r, span *rest)
{
    jinja_write(r, span_cut(*rest, 0, 1));
    *rest = span_cut(*rest, 1, rest->length);
}

value value_format_percent(jinja_run *r, span format, value operand)
{
    call_arguments a = {&operand, 1, operand.kind == VALUE_DICT ? operand.dict : NULL};
    if (operand.kind == VALUE_LIST && operand.list->form == LIST_TUPLE)
        a = (call_arguments){operand.list->items, operand.list->count};
    size_t mark = r->text.length, used = 0;
    while (format.length) {
        if (!skip(&format, '%') || (format.length && *format.data == '%')) {
            copy_byte(r, &format);
            continue;
        }
        value v = skip(&format, '(') ? named_argument(r, a.named, read_until(r, &format, ")"))
                                     : numbered_argument(r, &a, used++);
        print_field(r, v, read_field(r, &format, skip(&format, '-') ? '<' : '>'));
    }
    bool may_be_unused =
        a.items == &operand && (a.named || operand.kind == VALUE_LIST || operand.kind == VALUE_UNDEFINED);
    if (used < a.count && !may_be_unused)
        jinja_fail(r, "the format has fewer fields than arguments");
    return STRING(jinja_take(r, mark));
}

static void print_braced(jinja_run *r, span inside, const call_arguments *a, size_t *used)
{
    span name = inside, spec = span_of("");
    if (memchr(inside.data, ':', inside.length)) {
        spec = inside;
        name = read_until(r, &spec, ":");
    }
    span after_digits = name;
    size_t index = name.length ? (size_t)read_count(r, &after_digits, LARGEST_WIDTH) : (*used)++;
    value v = after_digits.length ? named_argument(r, a->named, name) : numbered_argument(r, a, index);
    field f = read_field(r, &spec, (char)(skip(&spec, '<') ? '<' : skip(&spec, '>') ? '>' : 0));
    if (spec.length)
        jinja_fail(r, "the field `{%.*s}` is not supported", SPAN_ARGS(inside));
    print_field(r, v, f);
}

value value_format_braces(jinja_run *r, span format, const call_arguments *a)
{
    size_t mark = r->text.length, used = 0;
    while (format.length) {
        char c = *format.data;
        bool doubled = (c == '{' || c == '}') && format.length > 1 && format.data[1] == c;
        if (doubled)
            skip(&format, c);
        if (!doubled && skip(&format, '{'))
            print_braced(r, read_until(r, &format, "}"), a, &used);
        else
            copy_byte(r, &format);
    }
    return STRING(jinja_take(r, mark));
}
