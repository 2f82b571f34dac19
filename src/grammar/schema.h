/* Writes GBNF for JSON Schemas, any number of them into one text, among rules of the caller's own.
 * No schema is refused: what cannot be enforced is loosened, with a log line. docs/grammars.md lists the keywords.
 * The builder keeps the first failure, so the caller checks once, in schema_finish. One thread at a time. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

typedef struct schema_builder schema_builder;

schema_builder *schema_open(error *err);

/* Frees the builder. Returns its rules followed by `own_rules`, which must define `root`; the caller frees them.
 * The builder's names all start with "json-". */
char *schema_finish(schema_builder *b, const char *own_rules, error *err);

/* The calls that return a rule add what it needs and give its name, which lives as long as the builder and is never
 * NULL. `label` names the schema in log lines, as in "tool read_file". */

/* The JSON values that `schema` allows, with no white space around them. NULL allows any value. */
const char *schema_rule(schema_builder *b, const json_t *schema, const char *label);

/* For calls that are not written in JSON: the value of one of the `properties` of `schema`, and then the text `end`.
 * A string stands bare, with no quotes or escapes, and stops at the first `end`; other values are JSON.
 * With `end` NULL, it is only the value, and strings are JSON too. */
const char *schema_property_rule(schema_builder *b, const json_t *schema, const char *property, const char *end,
                                 const char *label);

/* Any text up to and including the first `end`, which is UTF-8 and not empty. */
const char *schema_until_rule(schema_builder *b, const char *end);

/* Appends a GBNF literal, quotes included, that matches exactly these bytes of UTF-8. */
void schema_quote(bytes *out, const char *text, size_t length);

enum {
    SCHEMA_NULL = 1,
    SCHEMA_BOOLEAN = 2,
    SCHEMA_INTEGER = 4,
    SCHEMA_FRACTION = 8, /* "number" is this and SCHEMA_INTEGER */
    SCHEMA_STRING = 16,
    SCHEMA_ARRAY = 32,
    SCHEMA_OBJECT = 64,
    SCHEMA_ANY = 127,
};

/* The types that one of the `properties` of `schema` may have, seen through $ref, anyOf, enum and the like. */
unsigned schema_property_types(const json_t *schema, const char *property);
