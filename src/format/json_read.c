#include "format/json_read.h"

#include "base/common.h"
#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char replacement[] = "\xef\xbf\xbd";
const char json_escaped[] = "\"\\/\b\f\n\r\t", json_escape_names[] = "\"\\/bfnrt";

/* The bytes of the character at `at`; or, with `*valid` false, those that one U+FFFD stands for (Unicode, 3.9). */
static size_t character_bytes(const char *at, const char *end, bool *valid)
{
    unsigned lead = (unsigned char)*at;
    size_t wanted = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t found = 1;
    while (found < wanted && at + found < end && (unsigned char)at[found] >= low && (unsigned char)at[found] <= high) {
        found++;
        low = 0x80;
        high = 0xbf;
    }
    *valid = found == wanted;
    return found;
}

const char *json_append_utf8(bytes *out, const char *at, const char *end)
{
    const char *run = at, *first_bad = NULL;
    while (at < end) {
        bool valid = true;
        size_t length = (unsigned char)*at < 0x80 ? 1 : character_bytes(at, end, &valid);
        if (!valid) {
            first_bad = first_bad ? first_bad : at;
            bytes_append(out, run, (size_t)(at - run));
            bytes_append_text(out, replacement);
            run = at + length;
        }
        at += length;
    }
    bytes_append(out, run, (size_t)(at - run));
    return first_bad;
}

static void append_character(bytes *out, int32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t encoded[4] = {(uint8_t)(leads[more] | code >> 6 * more)};
    for (int i = 1; i <= more; i++)
        encoded[i] = (uint8_t)(0x80 | (code >> 6 * (more - i) & 0x3f));
    bytes_append(out, encoded, 1 + (size_t)more);
}

typedef struct reader {
    json_rules rules;
    const char *at, *end;
    const char *expected; /* at `at`, once the text has turned out wrong */
    bool too_deep;
    size_t value_count;
    bytes scratch;
} reader;

static bool expect(reader *r, const char *what)
{
    r->expected = what;
    return false;
}

static bool take(reader *r, const char *word)
{
    size_t length = strlen(word);
    bool found = (size_t)(r->end - r->at) >= length && !memcmp(r->at, word, length);
    r->at += found ? length : 0;
    return found;
}

static void skip_space(reader *r)
{
    while (r->at < r->end && (*r->at == ' ' || *r->at == '\t' || *r->at == '\r' || *r->at == '\n'))
        r->at++;
}

static bool take_mark(reader *r, const char *mark)
{
    skip_space(r);
    return take(r, mark);
}

/* The code unit of a \uXXXX escape at `at`, or -1. */
static int32_t escaped_unit(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        if (!isxdigit((unsigned char)at[i]))
            return -1;
        unit = unit << 4 | ((at[i] & 15) + (at[i] > '9' ? 9 : 0));
    }
    return unit;
}

static bool read_escape(reader *r, bool is_key, bytes *out)
{
    int32_t code = escaped_unit(r->at, r->end);
    if (code < 0) {
        const char *name = r->end - r->at > 1 ? memchr(json_escape_names, r->at[1], strlen(json_escape_names)) : NULL;
        if (!name)
            return expect(r, "a known escape");
        bytes_append(out, &json_escaped[name - json_escape_names], 1);
        r->at += 2;
        return true;
    }
    r->at += 6;
    int32_t low = code >> 10 == 0x36 ? escaped_unit(r->at, r->end) : -1;
    if (low >> 10 == 0x37) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        r->at += 6;
    } else if (code >> 11 == 0x1b || (code == 0 && is_key)) {
        if (!r->rules.mends_text)
            return expect(r, code ? "a whole surrogate pair" : "a key without a NUL");
        code = 0xfffd;
    }
    append_character(out, code);
    return true;
}

/* Appends the string whose opening quote has been taken. */
static bool read_string(reader *r, bool is_key, bytes *out)
{
    for (;;) {
        const char *stop = r->at;
        while (stop < r->end && *stop != '"' && *stop != '\\' && (unsigned char)*stop >= ' ')
            stop++;
        const char *bad = json_append_utf8(out, r->at, stop);
        if (bad && !r->rules.mends_text) {
            r->at = bad;
            return expect(r, "UTF-8");
        }
        r->at = stop;
        if (take(r, "\""))
            return !out->failed;
        if (r->at == r->end || *r->at != '\\')
            return expect(r, r->at == r->end ? "a closing quote" : "an escape in place of a control character");
        if (!read_escape(r, is_key, out))
            return false;
    }
}

static bool take_digits(reader *r)
{
    const char *start = r->at;
    while (r->at < r->end && *r->at >= '0' && *r->at <= '9')
        r->at++;
    return r->at > start;
}

/* Of a well-formed number. strtod reads only the locale's point, so the exponent takes over the point's place. */
static json_t *make_real(bytes *text)
{
    const char *mark = text->data + strcspn(text->data, "eE"), *point = strchr(text->data, '.');
    long long exponent = *mark ? strtoll(mark + 1, NULL, 10) : 0;
    exponent = MAX(exponent, INT64_MIN / 2) - (point ? mark - point - 1 : 0);
    if (point)
        memmove((char *)point, point + 1, (size_t)(mark - point));
    bytes_truncate(text, (size_t)(mark - text->data) - (point != NULL));
    bytes_format(text, "e%lld", exponent);
    if (text->failed)
        return NULL;
    double value = strtod(text->data, NULL);
    return json_real(isinf(value) ? copysign(DBL_MAX, value) : value);
}

static json_t *read_number(reader *r)
{
    const char *start = r->at;
    bool negative = take(r, "-");
    if (take(r, "Infinity"))
        return json_real(negative ? -DBL_MAX : DBL_MAX);
    bool ok = take(r, "0") || take_digits(r) || expect(r, "a value");
    const char *whole_end = r->at;
    if (ok && take(r, "."))
        ok = take_digits(r) || expect(r, "a digit");
    if (ok && (take(r, "e") || take(r, "E"))) {
        (void)(take(r, "+") || take(r, "-"));
        ok = take_digits(r) || expect(r, "a digit");
    }
    bytes_append(&r->scratch, start, (size_t)(r->at - start));
    if (!ok || r->scratch.failed)
        return NULL;
    errno = 0;
    long long whole = strtoll(r->scratch.data, NULL, 10);
    return r->at == whole_end && errno != ERANGE ? json_integer(whole) : make_real(&r->scratch);
}

static json_t *read_value(reader *r, int depth);

static bool read_member(reader *r, int depth, json_t *object)
{
    bytes key = {0};
    bool ok = (take_mark(r, "\"") || expect(r, "a key in double quotes")) && read_string(r, true, &key) &&
              (!r->rules.has_unique_keys || !json_object_get(object, key.data) || expect(r, "each key only once")) &&
              (take_mark(r, ":") || expect(r, "':'")) &&
              json_object_set_new_nocheck(object, key.data, read_value(r, depth)) == 0;
    bytes_free(&key);
    return ok;
}

/* Fills the empty array or object whose opening bracket has been taken. */
static json_t *read_items(reader *r, int depth, json_t *all)
{
    bool is_array = json_is_array(all);
    const char *closer = is_array ? "]" : "}";
    r->too_deep = depth > JSON_NESTING_LIMIT;
    bool ok = all && !r->too_deep;
    if (ok && take_mark(r, closer))
        return all;
    do
        ok = ok && (is_array ? json_array_append_new(all, read_value(r, depth)) == 0 : read_member(r, depth, all));
    while (ok && take_mark(r, ","));
    if (ok && (take(r, closer) || expect(r, is_array ? "',' or ']'" : "',' or '}'")))
        return all;
    json_decref(all);
    return NULL;
}

static json_t *read_value(reader *r, int depth)
{
    if (++r->value_count > r->rules.most_values)
        return NULL;
    bytes_truncate(&r->scratch, 0);
    if (take_mark(r, "\""))
        return read_string(r, false, &r->scratch) ? json_stringn_nocheck(r->scratch.data, r->scratch.length) : NULL;
    if (take(r, "["))
        return read_items(r, depth + 1, json_array());
    if (take(r, "{"))
        return read_items(r, depth + 1, json_object());
    if (take(r, "true"))
        return json_true();
    if (take(r, "false"))
        return json_false();
    return take(r, "null") ? json_null() : read_number(r);
}

static void explain(const reader *r, const char *text, error *err)
{
    size_t line = 1, column = 1;
    for (const char *at = text; at < r->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
    }
    if (r->too_deep)
        error_set(err, HEARTH_INVALID, "the JSON is nested deeper than %d levels", JSON_NESTING_LIMIT);
    else if (r->value_count > r->rules.most_values)
        error_set(err, HEARTH_INVALID, "the JSON has more than %zu values", r->rules.most_values);
    else if (r->expected)
        error_set(err, HEARTH_INVALID, "invalid JSON at line %zu, column %zu: expected %s", line, column, r->expected);
    else
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
}

json_t *json_read(const char *text, size_t length, json_rules rules, error *err)
{
    if (!length) {
        error_set(err, HEARTH_INVALID, "invalid JSON: the text is empty");
        return NULL;
    }
    rules.most_values = rules.most_values ? rules.most_values : SIZE_MAX;
    reader r = {rules, .at = text, .end = text + length};
    take(&r, "\xef\xbb\xbf");
    json_t *value = read_value(&r, 0);
    bytes_free(&r.scratch);
    if (value) {
        skip_space(&r);
        if (r.at == r.end || expect(&r, "the end of the text"))
            return value;
    }
    json_decref(value);
    explain(&r, text, err);
    return NULL;
}

json_t *json_read_file(const char *path, size_t limit_bytes, error *err)
{
    bytes text = {0};
    json_t *value = NULL;
    if (file_read_text(path, limit_bytes, &text, err) &&
        !(value = json_read(text.data, text.length, (json_rules){0}, err)))
        error_prefix(err, "%s", path);
    bytes_free(&text);
    return value;
}
