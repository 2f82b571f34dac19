/* The filters for single values and text. */
#include "text/jinja/print.h"
#include "text/jinja/reals.h"
#include "text/jinja/utf8.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { NUMBER_BYTES = 512 };

static value or_default(const invocation *c)
{
    bool lacking = c->self.kind == VALUE_UNDEFINED || (value_truth(c->arg[1]) && !value_truth(c->self));
    return !lacking ? c->self : c->arg[0].kind != VALUE_ABSENT ? c->arg[0] : STRING(span_of(""));
}

static value to_string(const invocation *c)
{
    return value_to_string(c->run, c->self);
}

static value mark_safe(const invocation *c)
{
    value v = value_to_string(c->run, c->self);
    v.safe = true;
    return v;
}

static value escape(const invocation *c)
{
    return value_escape(c->run, c->self);
}

/* An indent is given as its text or as a number of spaces. */
static span indent_text(jinja_run *r, value width)
{
    return (width.kind == VALUE_STRING ? width : value_operate(r, OP_MULTIPLY, STRING(span_of(" ")), width)).string;
}

static value to_json(const invocation *c)
{
    jinja_run *r = c->run;
    json_style style = {.only_ascii = value_truth(c->arg[0]),
                        .on_lines = value_given(c->arg[1]),
                        .sort_keys = value_truth(c->arg[3]),
                        .after_item = span_of(value_given(c->arg[1]) ? "," : ", "),
                        .after_key = span_of(": ")};
    if (style.on_lines)
        style.indent = indent_text(r, c->arg[1]);
    if (value_given(c->arg[2])) {
        style.after_item = value_string(r, value_subscript(r, c->arg[2], INTEGER(0)));
        style.after_key = value_string(r, value_subscript(r, c->arg[2], INTEGER(1)));
    }
    size_t mark = r->text.length;
    value_print_json(r, c->self, &style);
    return STRING(jinja_take(r, mark));
}

static value indent(const invocation *c)
{
    jinja_run *r = c->run;
    span margin = indent_text(r, value_given(c->arg[0]) ? c->arg[0] : INTEGER(4));
    span ended = value_join_strings(r, STRING(value_string(r, c->self)), span_of("\n")).string;
    const list *lines = value_split_lines(r, ended, false).list;
    size_t mark = r->text.length;
    for (size_t i = 0; i < lines->count; i++) {
        span line = lines->items[i].string;
        jinja_write_text(r, i ? "\n" : "");
        if (i ? line.length || value_truth(c->arg[2]) : value_truth(c->arg[1]))
            jinja_write(r, margin);
        jinja_write(r, line);
    }
    return STRING(jinja_take(r, mark));
}

static value format(const invocation *c)
{
    value operand = value_new_list(c->run, LIST_TUPLE, c->all->count);
    for (size_t i = 0; i < c->all->count; i++)
        list_push(c->run, operand.list, c->all->items[i]);
    if (c->all->named)
        operand = (value){.kind = VALUE_DICT, .dict = c->all->named};
    return value_format_percent(c->run, value_to_string(c->run, c->self).string, operand);
}

/* Copies a string that may be a number, without its outer spaces and its underscores. */
static bool number_text(jinja_run *r, value v, char text[NUMBER_BYTES])
{
    if (v.kind == VALUE_UNDEFINED)
        value_reject(r, v, "a number");
    span given = v.kind == VALUE_STRING ? jinja_strip(r, v.string, NULL, STRIP_BOTH) : span_of("");
    if (!given.length || given.length >= NUMBER_BYTES || memchr(given.data, 0, given.length))
        return false;
    jinja_spend(r, given.length);
    for (size_t i = 0; i < given.length; i++)
        if (given.data[i] != '_' || !i || i + 1 == given.length)
            *text++ = given.data[i];
    *text = 0;
    return true;
}

static bool read_real(jinja_run *r, value v, double *real)
{
    char text[NUMBER_BYTES];
    if (value_is_number(v)) {
        *real = value_real(r, v);
        return true;
    }
    return number_text(r, v, text) && !strpbrk(text, "xX(") && jinja_read_real(r, text, real);
}

static value to_real(const invocation *c)
{
    double real;
    return read_real(c->run, c->self, &real) ? REAL(real) : c->arg[0].kind != VALUE_ABSENT ? c->arg[0] : REAL(0);
}

static value to_integer(const invocation *c)
{
    if (value_is_integer(c->self))
        return INTEGER(c->self.integer);
    int64_t base = value_given(c->arg[1]) ? value_integer(c->run, c->arg[1]) : 10;
    char text[NUMBER_BYTES], *rest;
    if (base >= 2 && base <= 36 && number_text(c->run, c->self, text)) {
        errno = 0;
        long long integer = strtoll(text, &rest, (int)base);
        if (!*rest && !errno)
            return INTEGER(integer);
    }
    double real;
    if (read_real(c->run, c->self, &real) && isfinite(real))
        return INTEGER(value_whole(c->run, REAL(real)));
    return c->arg[0].kind != VALUE_ABSENT ? c->arg[0] : INTEGER(0);
}

static value absolute(const invocation *c)
{
    if (!value_is_integer(c->self))
        return REAL(fabs(value_real(c->run, c->self)));
    return c->self.integer < 0 ? value_negate(c->run, c->self) : INTEGER(c->self.integer);
}

static value round_number(const invocation *c)
{
    double real = value_real(c->run, c->self);
    int64_t digits = value_given(c->arg[0]) ? value_integer(c->run, c->arg[0]) : 0;
    span method = value_given(c->arg[1]) ? value_string(c->run, c->arg[1]) : span_of("common");
    if (digits < 0 || digits > 100)
        jinja_fail(c->run, "the precision must be from 0 to 100");
    double scale = pow(10, (double)digits);
    if (span_is(method, "ceil") || span_is(method, "floor"))
        return REAL((span_is(method, "ceil") ? ceil(real * scale) : floor(real * scale)) / scale);
    if (!span_is(method, "common"))
        jinja_fail(c->run, "the method must be common, ceil or floor");
    char text[NUMBER_BYTES]; /* printf rounds the exact value, as Python does */
    jinja_spend(c->run, sizeof text);
    (void)snprintf(text, sizeof text, "%.*f", (int)digits, real);
    return c->self.kind == VALUE_REAL ? REAL(strtod(text, NULL)) : INTEGER(c->self.integer);
}

const builtin jinja_filters[] = {
    {"default", or_default, 0, 0, {"default_value", "boolean"}},
    {"d", or_default, 0, 0, {"default_value", "boolean"}},
    {"string", to_string},
    {"safe", mark_safe},
    {"escape", escape},
    {"e", escape},
    {"tojson", to_json, 0, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", builtin_strip, STRIP_BOTH, 0, {"chars"}},
    {"replace", builtin_replace, 0, 2, {"old", "new", "count"}},
    {"lower", builtin_change_case, CASE_LOWER},
    {"upper", builtin_change_case, CASE_UPPER},
    {"capitalize", builtin_change_case, CASE_CAPITALIZE},
    {"title", builtin_change_case, CASE_TITLE_FILTER},
    {"indent", indent, 0, 0, {"width", "first", "blank"}},
    {"format", format, 0, ANY_ARGUMENTS},
    {"float", to_real, 0, 0, {"default"}},
    {"int", to_integer, 0, 0, {"default", "base"}},
    {"abs", absolute},
    {"round", round_number, 0, 0, {"precision", "method"}},
    {0},
};
