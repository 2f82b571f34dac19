/* The rule for each kind of value. Private to this folder. */
#pragma once

#include "grammar/schema/clause.h"

/* Any kind. */
const char *rule_for_value(schema_builder *b, clause *c);

/* These take a clause whose branches have been picked. */
const char *rule_for_number(schema_builder *b, const clause *c, bool fractions_too);
const char *rule_for_string(schema_builder *b, const clause *c);
const char *rule_for_array(schema_builder *b, const clause *c);
const char *rule_for_object(schema_builder *b, const clause *c);

bool number_fits(const clause *c, const json_t *value);

/* The insides of the JSON strings in which a regular expression finds a match, and that have an allowed length if that
 * is cheap. NULL, with a log line, if the expression cannot be enforced. */
const char *rule_for_pattern(schema_builder *b, const char *pattern, size_t length, counts allowed);
