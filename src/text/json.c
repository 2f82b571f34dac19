#include "text/json.h"

#include "base/common.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *json_parse(const char *text, size_t length, error *err)
{
    return json_read(text, length, (json_rules){.mends_text = true, .most_values = JSON_VALUE_LIMIT}, err);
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

json_t *json_parse_if_valid(const char *text, size_t length, bool *failed)
{
    error why;
    json_t *parsed = json_parse(text, length, &why);
    *failed |= !parsed && why.status == HEARTH_NO_MEMORY;
    return parsed;
}

json_t *json_shallow_copy(const json_t *value)
{
    json_t *copy = json_copy((json_t *)value);
    if (json_object_size(copy) == json_object_size(value) && json_array_size(copy) == json_array_size(value))
        return copy;
    json_decref(copy);
    return NULL;
}

json_t *json_from_bytes(const char *data, size_t length)
{
    if (!length)
        return json_string("");
    bytes mended = {0};
    json_append_utf8(&mended, data, data + length);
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
        json_append_utf8(out, run, at);
        run = at + 1;
        const char *found = memchr(json_escaped, *at, strlen(json_escaped));
        if (found)
            bytes_append(out, (char[]){'\\', json_escape_names[found - json_escaped]}, 2);
        else
            bytes_format(out, "\\u%04x", (unsigned)*at);
    }
    json_append_utf8(out, run, end);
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
