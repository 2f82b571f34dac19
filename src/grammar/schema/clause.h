/* All the schemas that one value has to fit. Private to this folder. */
#pragma once

#include "grammar/schema/builder.h"

enum { CLAUSE_PARTS = 128 };

/* A zeroed clause allows any value. A part is a schema, whose $ref and allOf are parts too, or else the array of an
 * anyOf or a oneOf. Since json_object_get finds nothing in an array, keywords can be looked up in every part. */
typedef struct clause {
    const json_t *parts[CLAUSE_PARTS];
    int count;
    int settled; /* among the parts before this one, each array has had a branch added */
    bool is_impossible;
} clause;

/* `schema` may be NULL. */
void clause_add(schema_builder *b, clause *c, const json_t *schema);

/* Adds what `object` asks of a property; with `name` NULL, of one that it does not list. */
void clause_add_property(schema_builder *b, clause *c, const clause *object, const char *name);

/* Calls `visit` for each way to pick a branch of every anyOf and oneOf, and leaves the clause as it was. */
typedef void clause_visitor(schema_builder *b, const clause *way, void *context);
void clause_each_way(schema_builder *b, clause *c, clause_visitor *visit, void *context);

/* Appends a text that is the same for clauses with the same parts, not counting those that only refer to others. */
void clause_key(const clause *c, bytes *key);

/* The first use of a keyword, or NULL. */
const json_t *clause_find(const clause *c, const char *keyword);

/* As "type" says; or, where none does, the types that the other keywords are about. */
unsigned clause_types(const clause *c);

/* The tightest of a pair of keywords such as minLength and maxLength. */
typedef struct counts {
    double least, most; /* whole numbers, or infinite */
} counts;

counts clause_counts(const clause *c, const char *least_keyword, const char *most_keyword);

/* Logs each keyword that is about one of `types` and is never enforced; with `listed`, never for a listed value. */
void clause_note_unenforced(schema_builder *b, const clause *c, unsigned types, bool listed);

/* If the clause has an enum or a const, calls `visit` for each of the values that fit, and returns true. */
typedef void value_visitor(schema_builder *b, const json_t *value, void *context);
bool clause_each_listed(schema_builder *b, const clause *c, value_visitor *visit, void *context);

unsigned clause_value_type(const json_t *value);
