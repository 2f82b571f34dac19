#include "text/jinja/print.h"

#include "text/jinja/utf8.h"
#include "text/json.h"

#include <inttypes.h>
#include <math.h>
#include <utf8proc.h>

static void print_real(jinja_run *r, double real, const char *infinity, const char *not_a_number)
{
    size_t mark = r->text.length;
    if (isfinite(real))
        json_write_real(&r->text, real);
    else
        bytes_format(&r->text, "%s%s", real < 0 ? "-" : "", isnan(real) ? not_a_number : infinity);
    jinja_spend(r, 200); /* several round trips through printf and strtod */
    jinja_wrote(r, mark);
}

static bool is_printable(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    return c == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void print_quoted(jinja_run *r, span text)
{
    const char *quote = memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length) ? "\"" : "'";
    jinja_write_text(r, quote);
    for (size_t at = 0; at < text.length;) {
        int32_t c = jinja_next_character(text, &at);
        if (c == *quote || c == '\\')
            jinja_write(r, (span){(char[]){'\\', (char)c}, 2});
        else if (c == '\n' || c == '\r' || c == '\t')
            jinja_write_text(r, c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t");
        else if (is_printable(c))
            jinja_write_character(r, c);
        else
            jinja_write_format(r, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", (unsigned)c);
    }
    jinja_write_text(r, quote);
}

static void print_list(jinja_run *r, const list *l)
{
    bool tuple = l->form == LIST_TUPLE;
    jinja_write_text(r, tuple ? "(" : "[");
    for (size_t i = 0; i < l->count; i++) {
        jinja_write_text(r, i ? ", " : "");
        value_print_repr(r, list_item(l, i));
    }
    jinja_write_text(r, !tuple ? "]" : l->count == 1 ? ",)" : ")");
}

static void print_dict(jinja_run *r, const dict *d, const char *open, const char *close)
{
    jinja_write_text(r, open);
    for (size_t i = 0; i < d->count; i++) {
        jinja_write_text(r, i ? ", " : "");
        value_print_repr(r, d->entries[i].key);
        jinja_write_text(r, ": ");
        value_print_repr(r, d->entries[i].item);
    }
    jinja_write_text(r, close);
}

void value_print_repr(jinja_run *r, value v)
{
    jinja_enter(r);
    switch (v.kind) {
    case VALUE_UNDEFINED:
        jinja_write_text(r, "Undefined");
        break;
    case VALUE_NONE:
        jinja_write_text(r, "None");
        break;
    case VALUE_BOOL:
        jinja_write_text(r, v.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        jinja_write_format(r, "%" PRId64, v.integer);
        break;
    case VALUE_REAL:
        print_real(r, v.real, "inf", "nan");
        break;
    case VALUE_STRING:
        jinja_write_text(r, v.safe ? "Markup(" : "");
        print_quoted(r, v.string);
        jinja_write_text(r, v.safe ? ")" : "");
        break;
    case VALUE_LIST:
        print_list(r, v.list);
        break;
    case VALUE_DICT:
        print_dict(r, v.dict, "{", "}");
        break;
    case VALUE_NAMESPACE:
        print_dict(r, v.dict, "<Namespace {", "}>");
        break;
    default: /* Python would show an address */
        jinja_write_format(r, "<%s>", value_type_name(v));
    }
    jinja_leave(r);
}

void value_print(jinja_run *r, value v)
{
    if (v.kind == VALUE_STRING)
        jinja_write(r, v.string);
    else if (v.kind != VALUE_UNDEFINED)
        value_print_repr(r, v);
}

value value_to_string(jinja_run *r, value v)
{
    if (v.kind == VALUE_STRING)
        return v;
    size_t mark = r->text.length;
    value_print(r, v);
    return STRING(jinja_take(r, mark));
}

value value_escape(jinja_run *r, value v)
{
    static const char special[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.safe)
        return v;
    span text = value_to_string(r, v).string;
    size_t mark = r->text.length;
    for (size_t at = 0; at < text.length; at++) {
        const char *found = memchr(special, text.data[at], COUNT_OF(entities));
        jinja_write(r, found ? span_of(entities[found - special]) : span_cut(text, at, at + 1));
    }
    return (value){.kind = VALUE_STRING, .safe = true, .string = jinja_take(r, mark)};
}

static void print_json_string(jinja_run *r, span text, bool only_ascii)
{
    size_t mark = r->text.length;
    json_write_string(&r->text, text.data, text.length);
    jinja_spend(r, 2 * (r->text.length - mark - text.length)); /* escapes are slow */
    jinja_wrote(r, mark);
    if (!only_ascii)
        return;
    span quoted = jinja_take(r, mark);
    for (size_t at = 0; at < quoted.length;) {
        unsigned c = (unsigned)jinja_next_character(quoted, &at);
        if (c < 0x7f)
            jinja_write_character(r, (int32_t)c);
        else if (c < 0x10000)
            jinja_write_format(r, "\\u%04x", c);
        else
            jinja_write_format(r, "\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10), 0xdc00 + (c & 0x3ff));
    }
}

static void print_json(jinja_run *r, value v, const json_style *style, int level);

static void start_line(jinja_run *r, const json_style *style, int level)
{
    if (style->on_lines) {
        jinja_write_text(r, "\n");
        jinja_write_repeated(r, style->indent, level);
    }
}

static void print_json_key(jinja_run *r, value key, const json_style *style)
{
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    if (key.kind > VALUE_STRING)
        value_reject(r, key, "a string or a number as a key");
    jinja_write_text(r, quote);
    print_json(r, key, style, 0);
    jinja_write_text(r, quote);
    jinja_write(r, style->after_key);
}

static void print_json_container(jinja_run *r, value v, const json_style *style, int level)
{
    bool is_dict = v.kind == VALUE_DICT;
    const list *items = value_items(r, v);
    if (is_dict && style->sort_keys)
        items = list_sorted(r, items, items, false).list;
    jinja_enter(r);
    jinja_write_text(r, is_dict ? "{" : "[");
    for (size_t i = 0; i < items->count; i++) {
        value item = list_item(items, i);
        if (i)
            jinja_write(r, style->after_item);
        start_line(r, style, level + 1);
        if (is_dict) {
            print_json_key(r, item, style);
            const value *found = dict_find(r, v.dict, item);
            item = found ? *found : NONE; /* a key that is NaN equals nothing */
        }
        print_json(r, item, style, level + 1);
    }
    if (items->count)
        start_line(r, style, level);
    jinja_write_text(r, is_dict ? "}" : "]");
    jinja_leave(r);
}

static void print_json(jinja_run *r, value v, const json_style *style, int level)
{
    if (v.kind == VALUE_STRING)
        print_json_string(r, v.string, style->only_ascii);
    else if (v.kind == VALUE_LIST || v.kind == VALUE_DICT)
        print_json_container(r, v, style, level);
    else if (v.kind == VALUE_NONE || v.kind == VALUE_BOOL)
        jinja_write_text(r, v.kind == VALUE_NONE ? "null" : v.integer ? "true" : "false");
    else if (v.kind == VALUE_REAL)
        print_real(r, v.real, "Infinity", "NaN");
    else if (v.kind == VALUE_INTEGER)
        value_print_repr(r, v);
    else
        value_reject(r, v, "a value that JSON can hold");
}

void value_print_json(jinja_run *r, value v, const json_style *style)
{
    print_json(r, v, style, 0);
}
