/* The methods of strings. */
#include "text/jinja/print.h"
#include "text/jinja/utf8.h"

#include <utf8proc.h>

enum { FROM_START, FROM_END, MUST_FIND };
enum { LETTERS = 1, DIGITS = 2, SPACES = 4 };

static span own_text(const invocation *c)
{
    return value_to_string(c->run, c->self).string;
}

static bool is_cased(int32_t c)
{
    return utf8proc_category(c) >= UTF8PROC_CATEGORY_LU && utf8proc_category(c) <= UTF8PROC_CATEGORY_LT;
}

static bool wants_capital(letter_case to, int32_t previous)
{
    if (to == CASE_LOWER || to == CASE_UPPER)
        return to == CASE_UPPER;
    if (previous < 0 || to == CASE_CAPITALIZE)
        return previous < 0;
    if (to == CASE_TITLE_METHOD)
        return !is_cased(previous);
    return jinja_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
}

value value_change_case(jinja_run *r, span text, letter_case to)
{
    size_t mark = r->text.length;
    int32_t previous = -1;
    for (size_t at = 0; at < text.length;) {
        int32_t c = jinja_next_character(text, &at);
        if (!wants_capital(to, previous))
            jinja_write_character(r, utf8proc_tolower(c));
        else if (c == 0xdf) /* the sharp s has no capital of one letter */
            jinja_write_text(r, to == CASE_UPPER || to == CASE_TITLE_FILTER ? "SS" : "Ss");
        else
            jinja_write_character(r, utf8proc_toupper(c));
        previous = c;
    }
    jinja_scan(r, 4 * text.length);
    return STRING(jinja_take(r, mark));
}

value builtin_change_case(const invocation *c)
{
    return value_change_case(c->run, own_text(c), (letter_case)c->variant);
}

value builtin_has_case(const invocation *c)
{
    span text = own_text(c);
    bool is_lower = span_equal(text, value_change_case(c->run, text, CASE_LOWER).string);
    bool is_upper = span_equal(text, value_change_case(c->run, text, CASE_UPPER).string);
    return BOOLEAN(is_lower != is_upper && is_lower == (c->variant == CASE_LOWER));
}

static value consists_of(const invocation *c)
{
    span text = own_text(c);
    for (size_t at = 0; at < text.length;) {
        jinja_spend(c->run, 1);
        int32_t character = jinja_next_character(text, &at);
        const char *category = utf8proc_category_string(character);
        int group = *category == 'L' ? LETTERS : !strcmp(category, "Nd") ? DIGITS : 0;
        if (!((jinja_is_space(character) ? SPACES : group) & c->variant))
            return BOOLEAN(false);
    }
    return BOOLEAN(text.length > 0);
}

value builtin_strip(const invocation *c)
{
    span set = value_given(c->arg[0]) ? value_string(c->run, c->arg[0]) : (span){0};
    span text = jinja_strip(c->run, own_text(c), set.data ? &set : NULL, (strip_ends)c->variant);
    return (value){.kind = VALUE_STRING, .safe = c->self.safe, .string = text};
}

/* A count where a negative one, or none, means no limit. */
static uint64_t limit_of(jinja_run *r, value count)
{
    return value_given(count) && value_integer(r, count) >= 0 ? (uint64_t)count.integer : UINT64_MAX;
}

value builtin_replace(const invocation *c)
{
    jinja_run *r = c->run;
    span text = own_text(c), old = value_to_string(r, c->arg[0]).string, fresh = value_to_string(r, c->arg[1]).string;
    size_t mark = r->text.length, copied = 0, at = 0;
    for (uint64_t left = limit_of(r, c->arg[2]); left && (at = jinja_find(r, text, old, at)) != UTF8_ABSENT; left--) {
        jinja_write(r, span_cut(text, copied, at));
        jinja_write(r, fresh);
        copied = at += old.length;
        if (!old.length && at == text.length)
            break;
        if (!old.length)
            jinja_next_character(text, &at);
    }
    if (!copied && r->text.length == mark)
        return STRING(text);
    jinja_write(r, span_cut(text, copied, text.length));
    return STRING(jinja_take(r, mark));
}

static size_t find_space(jinja_run *r, span text, bool from_end, size_t *length)
{
    for (size_t at = from_end ? text.length : 0; from_end ? at > 0 : at < text.length;) {
        size_t start = from_end ? jinja_previous_character(text, at) : at, end = start;
        bool found = jinja_is_space(jinja_next_character(text, &end));
        *length = end - start;
        jinja_scan(r, *length);
        if (found)
            return start;
        at = from_end ? start : end;
    }
    return UTF8_ABSENT;
}

/* Cuts `*rest` at its first or last `separator` (white space if NULL), and gives the outer part in `*piece`. */
static bool cut(jinja_run *r, span *rest, const span *separator, bool from_end, span *piece)
{
    size_t length = separator ? separator->length : 0, at;
    if (!separator)
        at = find_space(r, *rest, from_end, &length);
    else if (!length)
        jinja_fail(r, "the separator is empty");
    else
        at = from_end ? jinja_find_last(r, *rest, *separator) : jinja_find(r, *rest, *separator, 0);
    if (at == UTF8_ABSENT)
        return false;
    span before = span_cut(*rest, 0, at), after = span_cut(*rest, at + length, rest->length);
    *piece = from_end ? after : before;
    *rest = from_end ? before : after;
    return true;
}

static value split(const invocation *c)
{
    jinja_run *r = c->run;
    bool from_end = c->variant == FROM_END, at_spaces = !value_given(c->arg[0]);
    span rest = own_text(c), separator = at_spaces ? rest : value_string(r, c->arg[0]), piece;
    value pieces = value_new_list(r, LIST_PLAIN, 2);
    for (uint64_t left = limit_of(r, c->arg[1]);; left--) {
        if (at_spaces)
            rest = jinja_strip(r, rest, NULL, from_end ? STRIP_RIGHT : STRIP_LEFT);
        if (!left || !cut(r, &rest, at_spaces ? NULL : &separator, from_end, &piece))
            break;
        list_push(r, pieces.list, STRING(piece));
    }
    if (rest.length || !at_spaces)
        list_push(r, pieces.list, STRING(rest));
    return from_end ? value_slice(r, pieces, NONE, NONE, INTEGER(-1)) : pieces;
}

static value partition(const invocation *c)
{
    bool from_end = c->variant == FROM_END;
    span rest = own_text(c), separator = value_string(c->run, c->arg[0]), piece = rest;
    if (!cut(c->run, &rest, &separator, from_end, &piece))
        rest = separator = span_of("");
    value parts = value_pair(c->run, STRING(from_end ? rest : piece), STRING(separator));
    list_push(c->run, parts.list, STRING(from_end ? piece : rest));
    return parts;
}

value value_split_lines(jinja_run *r, span text, bool keep_ends)
{
    value lines = value_new_list(r, LIST_PLAIN, 0);
    jinja_scan(r, 2 * text.length);
    size_t start = 0;
    for (size_t at = 0; at < text.length;) {
        size_t end = at;
        int32_t c = jinja_next_character(text, &at);
        if (!((c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029))
            continue;
        at += c == '\r' && at < text.length && text.data[at] == '\n';
        list_push(r, lines.list, STRING(span_cut(text, start, keep_ends ? at : end)));
        start = at;
    }
    if (start < text.length)
        list_push(r, lines.list, STRING(span_cut(text, start, text.length)));
    return lines;
}

static value split_lines(const invocation *c)
{
    return value_split_lines(c->run, own_text(c), value_truth(c->arg[0]));
}

/* The part that the arguments `start` and `end` select. */
static span searched_text(const invocation *c)
{
    return value_slice(c->run, c->self, c->arg[1], c->arg[2], NONE).string;
}

static bool has_affix(const invocation *c, span text, value affix)
{
    span part = value_string(c->run, affix);
    jinja_scan(c->run, part.length);
    size_t start = c->variant == FROM_END ? text.length - part.length : 0;
    return part.length <= text.length && span_equal(span_cut(text, start, start + part.length), part);
}

static value starts_or_ends_with(const invocation *c)
{
    span text = searched_text(c);
    if (c->arg[0].kind != VALUE_LIST)
        return BOOLEAN(has_affix(c, text, c->arg[0]));
    for (size_t i = 0; i < c->arg[0].list->count; i++)
        if (has_affix(c, text, list_item(c->arg[0].list, i)))
            return BOOLEAN(true);
    return BOOLEAN(false);
}

static value remove_affix(const invocation *c)
{
    span text = own_text(c);
    size_t length = has_affix(c, text, c->arg[0]) ? c->arg[0].string.length : 0;
    return STRING(c->variant == FROM_END ? span_cut(text, 0, text.length - length)
                                         : span_cut(text, length, text.length));
}

static value find(const invocation *c)
{
    span text = searched_text(c), part = value_string(c->run, c->arg[0]);
    size_t at = c->variant == FROM_END ? jinja_find_last(c->run, text, part) : jinja_find(c->run, text, part, 0);
    if (at == UTF8_ABSENT && c->variant == MUST_FIND)
        jinja_fail(c->run, "the text is not in the string");
    if (at == UTF8_ABSENT)
        return INTEGER(-1);
    span whole = own_text(c);
    return INTEGER(jinja_count_characters(c->run, span_cut(whole, 0, (size_t)(text.data - whole.data) + at)));
}

static value count(const invocation *c)
{
    span text = searched_text(c), part = value_string(c->run, c->arg[0]), piece;
    size_t found = part.length ? 0 : jinja_count_characters(c->run, text) + 1;
    while (part.length && cut(c->run, &text, &part, false, &piece))
        found++;
    return INTEGER(found);
}

static value join(const invocation *c)
{
    const list *parts = value_items(c->run, c->arg[0]);
    size_t mark = c->run->text.length;
    for (size_t i = 0; i < parts->count; i++) {
        if (i)
            jinja_write(c->run, c->self.string);
        jinja_write(c->run, value_string(c->run, list_item(parts, i)));
    }
    return STRING(jinja_take(c->run, mark));
}

static value format(const invocation *c)
{
    return value_format_braces(c->run, own_text(c), c->all);
}

const builtin jinja_string_methods[] = {
    {"strip", builtin_strip, STRIP_BOTH, 0, {"chars"}},
    {"lstrip", builtin_strip, STRIP_LEFT, 0, {"chars"}},
    {"rstrip", builtin_strip, STRIP_RIGHT, 0, {"chars"}},
    {"split", split, FROM_START, 0, {"sep", "maxsplit"}},
    {"rsplit", split, FROM_END, 0, {"sep", "maxsplit"}},
    {"startswith", starts_or_ends_with, FROM_START, 1, {"prefix", "start", "end"}},
    {"endswith", starts_or_ends_with, FROM_END, 1, {"suffix", "start", "end"}},
    {"replace", builtin_replace, 0, 2, {"old", "new", "count"}},
    {"splitlines", split_lines, 0, 0, {"keepends"}},
    {"partition", partition, FROM_START, 1, {"sep"}},
    {"rpartition", partition, FROM_END, 1, {"sep"}},
    {"removeprefix", remove_affix, FROM_START, 1, {"prefix"}},
    {"removesuffix", remove_affix, FROM_END, 1, {"suffix"}},
    {"find", find, FROM_START, 1, {"sub", "start", "end"}},
    {"rfind", find, FROM_END, 1, {"sub", "start", "end"}},
    {"index", find, MUST_FIND, 1, {"sub", "start", "end"}},
    {"count", count, 0, 1, {"sub", "start", "end"}},
    {"join", join, 0, 1, {"items"}},
    {"format", format, 0, ANY_ARGUMENTS},
    {"lower", builtin_change_case, CASE_LOWER},
    {"upper", builtin_change_case, CASE_UPPER},
    {"capitalize", builtin_change_case, CASE_CAPITALIZE},
    {"title", builtin_change_case, CASE_TITLE_METHOD},
    {"islower", builtin_has_case, CASE_LOWER},
    {"isupper", builtin_has_case, CASE_UPPER},
    {"isalpha", consists_of, LETTERS},
    {"isdigit", consists_of, DIGITS},
    {"isalnum", consists_of, LETTERS | DIGITS},
    {"isspace", consists_of, SPACES},
    {0},
};
