/* The text of the rules, the budget for writing them, and the log. Private to this folder.
 * Here a *rule* is a rule's name, or NULL if no value would fit. */
#pragma once

#include "base/arena.h"
#include "grammar/ranges.h"
#include "grammar/schema.h"

/* Every text defines these. */
#define ANY_VALUE "json-value"
#define ANY_OBJECT "json-object"
#define ANY_STRING "json-string"
#define ANY_CHARACTER "json-character"
#define ANY_NUMBER "json-number"
#define ANY_INTEGER "json-integer"
#define ANY_MAGNITUDE "json-magnitude"
#define SPACE "json-space"
#define COMMA "json-comma"

struct schema_builder {
    bytes text;
    json_t *names; /* of rules, by their bodies */
    int rule_count, note_count;
    size_t total_work;
    arena memory;
    bool failed;

    /* For the schema at hand. */
    const json_t *root;
    const char *label; /* NULL logs nothing */
    bytes path;        /* from the root to the value being written */
    json_t *known;     /* rules, by the clauses they are for */
    size_t work_left;
    bool is_spent;
    int depth;
};

/* Adds to the work, which is about one for each look-up. False, with a log line, once it is too much. */
bool builder_spend(schema_builder *b, size_t work);

/* Adds a property's name to the path, or with NULL the mark of an item. Returns the length to cut the path back to. */
size_t builder_enter(schema_builder *b, const char *name);

/* Logs that something at the present path is not enforced. */
PRINTF_LIKE(2) void builder_note(schema_builder *b, const char *format, ...);

/* The rule with this body, which is freed; NULL if it is empty. */
const char *builder_rule(schema_builder *b, bytes *body);
PRINTF_LIKE(2) const char *builder_format(schema_builder *b, const char *format, ...);

/* For rules that are used before they are defined. */
const char *builder_new_name(schema_builder *b);
void builder_define(schema_builder *b, const char *name, const char *body);

/* A copy that lives as long as the builder. */
const char *builder_keep(schema_builder *b, const char *name);

/* The characters of `set`, which is freed, as they are written inside a JSON string. */
const char *builder_characters(schema_builder *b, ranges *set);

/* Starts another alternative in `body`, with `rule`, unless that is NULL. */
void body_add_choice(bytes *body, const char *rule);

/* Appends the suffix for a repetition. Counts are whole, and `most` may be infinite. */
void body_add_counts(bytes *body, double least, double most);
