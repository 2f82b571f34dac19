/* JSON as real clients send it and expect it, on Jansson's values. Any thread may call. */
#pragma once

#include "format/json_read.h"

/* An empty object of two bytes takes over 200 in memory, so the size of a text is not limit enough. */
enum { JSON_VALUE_LIMIT = 1 << 21 };

/* json_read, which mends the text and keeps to that limit. */
json_t *json_parse(const char *text, size_t length, error *err);

/* The same for a text that must be an array or an object, which an error calls `name`. */
json_t *json_parse_field(const char *name, const char *text, json_type type, error *err);

/* For a text that need not be JSON. Gives NULL if it is not, and also sets `*failed` if memory was short. */
json_t *json_parse_if_valid(const char *text, size_t length, bool *failed);

/* json_copy, but whole or NULL: that leaves out the members for which memory is short. */
json_t *json_shallow_copy(const json_t *value);

/* A string from any bytes, with U+FFFD for each run that is not UTF-8. NULL only if memory is short. */
json_t *json_from_bytes(const char *data, size_t length);

/* Appends `value` on one line with no spaces, keys in their order. NULL is written as null. */
void json_write(bytes *out, const json_t *value);

/* The same with a space after each comma and colon, as chat templates write it. */
void json_write_spaced(bytes *out, const json_t *value);

/* Appends any bytes as a quoted string, mended as by json_from_bytes. */
void json_write_string(bytes *out, const char *data, size_t length);

/* The same without the quotes. */
void json_write_escaped(bytes *out, const char *data, size_t length);

/* Appends the shortest digits that read back as the finite `value`, in Python's form: 7.6, 2.0, 1e-05. */
void json_write_real(bytes *out, double value);
