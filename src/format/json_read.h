/* Reads JSON into Jansson's values. Any thread may call.
 *
 * Jansson's own reader refuses what real clients send and takes two seconds over the largest request. When memory is
 * short it blames the text, or drops a byte of it and goes on. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

enum { JSON_NESTING_LIMIT = 256 };

typedef struct json_rules {
    bool mends_text;      /* bad UTF-8, a lone surrogate and a NUL in a key become U+FFFD, and are not refused */
    bool has_unique_keys; /* else the last of two equal keys counts */
    size_t most_values;   /* 0 for no limit */
} json_rules;

/* Any JSON value; the caller owns the reference. A byte-order mark is skipped, and strings may hold NULs. An integer
 * past 64 bits becomes a real; `Infinity` and a number past the range of a double become the largest of that sign. */
json_t *json_read(const char *text, size_t length, json_rules rules, error *err);
/* The same for a file of up to `limit_bytes`, with zeroed rules. Messages name the path. */
json_t *json_read_file(const char *path, size_t limit_bytes, error *err);

/* Appends bytes, with U+FFFD for each run that is not UTF-8. Returns the first such run, or NULL. */
const char *json_append_utf8(bytes *out, const char *at, const char *end);

/* The characters that have a short escape, and the letter of each. */
extern const char json_escaped[], json_escape_names[];
