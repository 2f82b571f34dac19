/* hearth_schema_grammar. */
#include "grammar/schema.h"
#include "text/json.h"

#include <stdio.h>
#include <string.h>

static char *write_grammar(const json_t *schema, error *err)
{
    if (!json_is_object(schema) && !json_is_boolean(schema)) {
        error_set(err, HEARTH_INVALID, "a JSON Schema is an object or a boolean");
        return NULL;
    }
    schema_builder *b = schema_open(err);
    if (!b)
        return NULL;
    char root[64];
    snprintf(root, sizeof root, "root ::= %s\n", schema_rule(b, schema, "the reply's schema"));
    return schema_finish(b, root, err);
}

char *hearth_schema_grammar(const char *schema, hearth_error *err)
{
    json_t *parsed = json_parse(schema ? schema : "", schema ? strlen(schema) : 0, err);
    if (!parsed) {
        error_prefix(err, "the JSON Schema");
        return NULL;
    }
    char *text = write_grammar(parsed, err);
    json_decref(parsed);
    return text;
}
