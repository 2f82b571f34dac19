#include "text/json.h"

#include "base/common.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static const char replacement[] = "\xef\xbf\xbd";
static const char escaped[] = "\"\\/\b\f\n\r\t", escape_names[] = "\"\\/bfnrt";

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

static void append_utf8(bytes *out, const char *at, const char *end)
{
    const char *run = at;
    while (at < end) {
        bool valid = true;
        size_t length = (unsigned char)*at < 0x80 ? 1 : character_bytes(at, end, &valid);
        if (!valid) {
            bytes_append(out, run, (size_t)(at - run));
            bytes_append_text(out, replacement);
            run = at + length;
        }
        at += length;
    }
    bytes_append(out, run, (size_t)(at - run));
}

/* Jansson's own reader refuses what real clients send, and takes two seconds over the largest request. */
typedef struct reader {
    const char *at, *end;
    const char *expected; /* at `at`, once the text has turned out wrong */
    bool too_deep;
    int value_count;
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
        const char *name = r->end - r->at > 1 ? memchr(escape_names, r->at[1], strlen(escape_names)) : NULL;
        if (!name)
            return expect(r, "a known escape");
        bytes_append(out, &escaped[name - escape_names], 1);
        r->at += 2;
        return true;
    }
    r->at += 6;
    int32_t low = code >> 10 == 0x36 ? escaped_unit(r->at, r->end) : -1;
    if (low >> 10 == 0x37) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
        r->at += 6;
    } else if (code >> 11 == 0x1b || (code == 0 && is_key)) {
        code = 0xfffd;
    }
    uint8_t encoded[4];
    bytes_append(out, encoded, (size_t)utf8proc_encode_char(code, encoded));
    return true;
}

/* Appends the string whose opening quote has been taken. */
static bool read_string(reader *r, bool is_key, bytes *out)
{
    for (;;) {
        const char *stop = r->at;
        while (stop < r->end && *stop != '"' && *stop != '\\' && (unsigned char)*stop >= ' ')
            stop++;
        append_utf8(out, r->at, stop);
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
    if (r->at == whole_end && errno != ERANGE)
        return json_integer(whole);

    /* Unlike strtod, Jansson reads the point in any locale. Of such text it refuses only what is too large. */
    if (r->at == whole_end)
        bytes_append_text(&r->scratch, ".0");
    json_error_t why;
    json_t *real = json_loadb(r->scratch.data, r->scratch.length, JSON_DECODE_ANY, &why);
    if (!real && json_error_code(&why) == json_error_numeric_overflow)
        return json_real(negative ? -DBL_MAX : DBL_MAX);
    return real;
}

static json_t *read_value(reader *r, int depth);

static bool read_member(reader *r, int depth, json_t *object)
{
    bytes key = {0};
    bool ok = (take_mark(r, "\"") || expect(r, "a key in double quotes")) && read_string(r, true, &key) &&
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
    if (++r->value_count > JSON_VALUE_LIMIT)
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
    else if (r->value_count > JSON_VALUE_LIMIT)
        error_set(err, HEARTH_INVALID, "the JSON has more than %d values", JSON_VALUE_LIMIT);
    else if (r->expected)
        error_set(err, HEARTH_INVALID, "invalid JSON at line %zu, column %zu: expected %s", line, column, r->expected);
    else
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
}

json_t *json_parse(const char *text, size_t length, error *err)
{
    if (!length) {
        error_set(err, HEARTH_INVALID, "invalid JSON: the text is empty");
        return NULL;
    }
    reader r = {.at = text, .end = text + length};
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

json_t *json_parse_field(const char *name, const char *text, json_type type, error *err)
{
    json_t *parsed = json_parse(text, strlen(text), err);
    if (!parsed) {
        error_prefix(err, "%s", name);
    } else if (json_typeof(parsed) != type) {
        error_set(err, HEARTH_INVALID, "%s must be a JSON %s", name, type == JSON_ARRAY ? "array" : "object");
        json_decref(parsed);
        return NULL;
    }
    return parsed;
}

json_t *json_from_bytes(const char *data, size_t length)
{
    if (!length)
        return json_string("");
    bytes mended = {0};
    append_utf8(&mended, data, data + length);
    json_t *value = mended.failed ? NULL : json_stringn_nocheck(mended.data, mended.length);
    bytes_free(&mended);
    return value;
}

void json_write_escaped(bytes *out, const char *data, size_t length)
{
    const char *run = length ? data : "", *end = run + length;
    for (const char *at = run; at < end; at++) {
        if ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            continue;
        append_utf8(out, run, at);
        run = at + 1;
        const char *found = memchr(escaped, *at, strlen(escaped));
        if (found)
            bytes_append(out, (char[]){'\\', escape_names[found - escaped]}, 2);
        else
            bytes_format(out, "\\u%04x", (unsigned)*at);
    }
    append_utf8(out, run, end);
}

void json_write_string(bytes *out, const char *data, size_t length)
{
    bytes_append_text(out, "\"");
    json_write_escaped(out, data, length);
    bytes_append_text(out, "\"");
}

void json_write_real(bytes *out, double value)
{
    /* Fifteen digits always survive a normal double, so a shorter form is that one without its last zeros. */
    char text[32];
    for (int precision = isnormal(value) ? 14 : 0; precision <= 16; precision++) {
        (void)snprintf(text, sizeof text, "%.*e", precision, fabs(value));
        if (strtod(text, NULL) == fabs(value))
            break;
    }
    char digits[] = "00000000000000000";
    int count = 0;
    const char *at = text;
    for (; *at && *at != 'e'; at++)
        if (*at >= '0' && *at <= '9')
            digits[count++] = *at;
    while (count > 1 && digits[count - 1] == '0')
        count--;
    int exponent = *at ? (int)strtol(at + 1, NULL, 10) : 0;

    bytes_append_text(out, signbit(value) ? "-" : "");
    if (exponent < -4 || exponent >= 16)
        bytes_format(out, "%c%s%.*se%+03d", digits[0], count > 1 ? "." : "", count - 1, digits + 1, exponent);
    else if (exponent < 0)
        bytes_format(out, "0.%.*s%.*s", -exponent - 1, "000", count, digits);
    else
        bytes_format(out, "%.*s.%.*s", exponent + 1, digits, MAX(1, count - exponent - 1), digits + exponent + 1);
}

static void write_value(bytes *out, const json_t *value, bool spaced);

static void write_object(bytes *out, json_t *object, bool spaced)
{
    const char *separator = "";
    bytes_append_text(out, "{");
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry)) {
        bytes_append_text(out, separator);
        json_write_string(out, json_object_iter_key(entry), json_object_iter_key_len(entry));
        bytes_append_text(out, spaced ? ": " : ":");
        write_value(out, json_object_iter_value(entry), spaced);
        separator = spaced ? ", " : ",";
    }
    bytes_append_text(out, "}");
}

static void write_array(bytes *out, const json_t *array, bool spaced)
{
    bytes_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        bytes_append_text(out, !i ? "" : spaced ? ", " : ",");
        write_value(out, json_array_get(array, i), spaced);
    }
    bytes_append_text(out, "]");
}

static void write_value(bytes *out, const json_t *value, bool spaced)
{
    if (json_is_object(value))
        write_object(out, (json_t *)value, spaced); /* Jansson's iterators change nothing, yet take no const */
    else if (json_is_array(value))
        write_array(out, value, spaced);
    else if (json_is_string(value))
        json_write_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        bytes_format(out, "%lld", (long long)json_integer_value(value));
    else if (json_is_real(value))
        json_write_real(out, json_real_value(value));
    else
        bytes_append_text(out, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
}

void json_write(bytes *out, const json_t *value)
{
    write_value(out, value, false);
}

void json_write_spaced(bytes *out, const json_t *value)
{
    write_value(out, value, true);
}
