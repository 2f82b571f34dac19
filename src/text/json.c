#include "text/json.h"

#include "base/common.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char replacement[] = "\xef\xbf\xbd";
static const char largest_real[] = "1.7976931348623157e308";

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
        bool valid;
        size_t length = character_bytes(at, end, &valid);
        if (!valid) {
            bytes_append(out, run, (size_t)(at - run));
            bytes_append_text(out, replacement);
            run = at + length;
        }
        at += length;
    }
    bytes_append(out, run, (size_t)(at - run));
}

static bool starts_with(const char *at, const char *end, const char *word)
{
    return (size_t)(end - at) >= strlen(word) && !memcmp(at, word, strlen(word));
}

/* The code unit of a \uXXXX escape at `at`, or -1. */
static long escaped_unit(const char *at, const char *end)
{
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
        return -1;
    char digits[5] = {at[2], at[3], at[4], at[5]};
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static bool colon_follows(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n'))
        at++;
    return at < end && *at == ':';
}

/* Copies the string whose quote is at `at`, and returns what follows it. */
static const char *mend_string(bytes *out, const char *at, const char *end)
{
    const char *stop = at + 1;
    while (stop < end && *stop != '"')
        stop += *stop == '\\' && stop + 1 < end ? 2 : 1;
    stop += stop < end;
    bool is_key = colon_follows(stop, end);

    const char *run = at;
    while (at < stop && (at = memchr(at, '\\', (size_t)(stop - at)))) {
        long unit = escaped_unit(at, stop);
        if (unit >> 10 == 0x36 && escaped_unit(at + 6, stop) >> 10 == 0x37) {
            at += 12;
        } else if (unit >> 11 == 0x1b || (unit == 0 && is_key)) {
            append_utf8(out, run, at);
            bytes_append_text(out, "\\ufffd");
            run = at += 6;
        } else {
            at += MIN(2, stop - at);
        }
    }
    append_utf8(out, run, stop);
    return stop;
}

/* Copies the number that starts at `at`, and returns what follows it. */
static const char *mend_number(bytes *out, const char *at, const char *end)
{
    const char *stop = at;
    while (stop < end && *stop && strchr("0123456789+-.eE", *stop))
        stop++;
    size_t start = out->length;
    bytes_append(out, at, (size_t)(stop - at));
    if (out->failed)
        return stop;

    const char *number = out->data + start;
    char *rest;
    errno = 0;
    (void)strtoll(number, &rest, 10);
    bool is_integer = !*rest;
    if (is_integer && errno != ERANGE)
        return stop;
    if (isinf(strtod(number, &rest)) && !*rest) {
        bytes_truncate(out, start + (*at == '-'));
        bytes_append_text(out, largest_real);
    } else if (is_integer) {
        bytes_append_text(out, ".0");
    }
    return stop;
}

static bool mend(bytes *out, const char *at, const char *end, error *err)
{
    if (starts_with(at, end, "\xef\xbb\xbf"))
        at += 3;
    int depth = 0;
    while (at < end) {
        if (*at == '"') {
            at = mend_string(out, at, end);
        } else if (*at == '-' || (*at >= '0' && *at <= '9')) {
            at = mend_number(out, at, end);
        } else if (starts_with(at, end, "Infinity")) {
            bytes_append_text(out, largest_real);
            at += strlen("Infinity");
        } else {
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
            if (depth > JSON_NESTING_LIMIT)
                return FAIL(err, HEARTH_INVALID, "the JSON is nested deeper than %d levels", JSON_NESTING_LIMIT);
            bytes_append(out, at++, 1);
        }
    }
    return !out->failed || FAIL_NO_MEMORY(err);
}

json_t *json_parse(const char *text, size_t length, error *err)
{
    if (!length) {
        error_set(err, HEARTH_INVALID, "invalid JSON: the text is empty");
        return NULL;
    }
    bytes mended = {0};
    json_t *value = NULL;
    if (mend(&mended, text, text + length, err)) {
        json_error_t why;
        value = json_loadb(mended.data ? mended.data : "", mended.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
        if (!value)
            error_set(err, HEARTH_INVALID, "invalid JSON at line %d, column %d: %s", why.line, why.column, why.text);
    }
    bytes_free(&mended);
    return value;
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

void json_write_string(bytes *out, const char *data, size_t length)
{
    static const char named[] = "\"\\\b\f\n\r\t", names[] = "\"\\bfnrt";
    const char *run = length ? data : "", *end = run + length;
    bytes_append_text(out, "\"");
    for (const char *at = run; at < end; at++) {
        if ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            continue;
        append_utf8(out, run, at);
        run = at + 1;
        const char *found = memchr(named, *at, strlen(named));
        if (found)
            bytes_append(out, (char[]){'\\', names[found - named]}, 2);
        else
            bytes_format(out, "\\u%04x", (unsigned)*at);
    }
    append_utf8(out, run, end);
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

static void write_object(bytes *out, json_t *object)
{
    const char *separator = "";
    bytes_append_text(out, "{");
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry)) {
        bytes_append_text(out, separator);
        json_write_string(out, json_object_iter_key(entry), json_object_iter_key_len(entry));
        bytes_append_text(out, ":");
        json_write(out, json_object_iter_value(entry));
        separator = ",";
    }
    bytes_append_text(out, "}");
}

static void write_array(bytes *out, const json_t *array)
{
    bytes_append_text(out, "[");
    for (size_t i = 0; i < json_array_size(array); i++) {
        bytes_append_text(out, i ? "," : "");
        json_write(out, json_array_get(array, i));
    }
    bytes_append_text(out, "]");
}

void json_write(bytes *out, const json_t *value)
{
    if (json_is_object(value))
        write_object(out, (json_t *)value); /* Jansson's iterators change nothing, yet take no const */
    else if (json_is_array(value))
        write_array(out, value);
    else if (json_is_string(value))
        json_write_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        bytes_format(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        json_write_real(out, json_real_value(value));
    else
        bytes_append_text(out, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
}
