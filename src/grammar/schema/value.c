/* From a schema to the rules of its kinds of value. */
#include "grammar/schema/kinds.h"

#include "text/json.h"

enum { DEPTH_LIMIT = 256, RULE_WORK = 1 << 19, TYPES_WORK = 1 << 12 };

typedef struct alternatives {
    bytes body;
    const char *end; /* what follows a bare value, or NULL for plain JSON */
} alternatives;

static void add_end(alternatives *out)
{
    if (out->end) {
        bytes_append_text(&out->body, " ");
        schema_quote(&out->body, out->end, strlen(out->end));
    }
}

static void add_rule(alternatives *out, const char *rule)
{
    body_add_choice(&out->body, rule);
    if (rule)
        add_end(out);
}

static void add_listed(schema_builder *b, const json_t *value, void *context)
{
    alternatives *out = context;
    bytes text = {0};
    if (out->end && json_is_string(value))
        bytes_append(&text, json_string_value(value), json_string_length(value));
    else
        json_write(&text, value);
    if (builder_spend(b, text.length / 2)) {
        body_add_choice(&out->body, "");
        schema_quote(&out->body, text.data, text.length);
        add_end(out);
    }
    b->failed |= text.failed;
    bytes_free(&text);
}

static void add_bare_string(schema_builder *b, const clause *way, alternatives *out)
{
    static const char *const KEYWORDS[] = {"minLength", "maxLength", "pattern", "format"};
    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (clause_find(way, KEYWORDS[i]))
            builder_note(b, "%s is not enforced on a string without quotes", KEYWORDS[i]);
    body_add_choice(&out->body, schema_until_rule(b, out->end));
}

static void add_way(schema_builder *b, const clause *way, void *context)
{
    alternatives *out = context;
    if (!builder_spend(b, 4 * (size_t)way->count) || clause_each_listed(b, way, add_listed, out))
        return;
    unsigned types = clause_types(way);
    clause_note_unenforced(b, way, types, false);
    if (types & SCHEMA_STRING && out->end) {
        add_bare_string(b, way, out);
        return;
    }
    add_rule(out, types & SCHEMA_OBJECT ? rule_for_object(b, way) : NULL);
    add_rule(out, types & SCHEMA_ARRAY ? rule_for_array(b, way) : NULL);
    add_rule(out, types & SCHEMA_STRING ? rule_for_string(b, way) : NULL);
    add_rule(out, types & SCHEMA_INTEGER ? rule_for_number(b, way, types & SCHEMA_FRACTION) : NULL);
    add_rule(out, types & SCHEMA_BOOLEAN ? "(\"true\" | \"false\")" : NULL);
    add_rule(out, types & SCHEMA_NULL ? "\"null\"" : NULL);
}

/* Every alternative starts with a character, so no $ref can make a rule left-recursive. */
static const char *write_rule(schema_builder *b, clause *c, const char *end)
{
    alternatives out = {.end = end};
    b->depth++;
    clause_each_way(b, c, add_way, &out);
    b->depth--;
    if (builder_spend(b, 0))
        return builder_rule(b, &out.body);
    bytes_free(&out.body);
    return ANY_VALUE;
}

static void remember(schema_builder *b, const bytes *key, json_t *what)
{
    b->failed |= json_object_setn_new_nocheck(b->known, key->data, key->length, what) != 0;
}

/* `known` holds a name, false for no value, or true while the rule is being written and nothing has asked for it. */
static const char *find_or_write(schema_builder *b, clause *c, const bytes *key)
{
    const json_t *known = json_object_getn(b->known, key->data, key->length);
    if (json_is_true(known)) {
        const char *name = builder_new_name(b);
        remember(b, key, json_string_nocheck(name));
        return name;
    }
    if (known)
        return json_is_string(known) ? builder_keep(b, json_string_value(known)) : NULL;
    if (b->depth >= DEPTH_LIMIT) {
        builder_note(b, "it is nested past %d levels", DEPTH_LIMIT);
        return ANY_VALUE;
    }
    remember(b, key, json_true());
    const char *rule = write_rule(b, c, NULL);
    const char *promised = json_string_value(json_object_getn(b->known, key->data, key->length));
    if (promised && !rule)
        builder_note(b, "no value fits a schema that refers to itself");
    if (promised)
        builder_define(b, promised, rule ? rule : ANY_VALUE);
    remember(b, key, rule ? json_string_nocheck(rule) : json_false());
    return rule;
}

const char *rule_for_value(schema_builder *b, clause *c)
{
    bytes key = {0};
    clause_key(c, &key);
    b->failed |= key.failed;
    bool is_free = key.length == 1 && !c->is_impossible;
    const char *rule = is_free || !builder_spend(b, (size_t)c->count) ? ANY_VALUE : find_or_write(b, c, &key);
    bytes_free(&key);
    return rule;
}

/* ---- The calls of schema.h ---- */

static void begin(schema_builder *b, clause *c, const json_t *schema, const char *property)
{
    b->root = schema;
    b->is_spent = false;
    bytes_truncate(&b->path, 0);
    if (!property) {
        clause_add(b, c, schema);
        return;
    }
    clause object = {0};
    clause_add(b, &object, schema);
    builder_enter(b, property);
    clause_add_property(b, c, &object, property);
}

const char *schema_property_rule(schema_builder *b, const json_t *schema, const char *property, const char *end,
                                 const char *label)
{
    clause c = {0};
    b->label = label;
    b->work_left = RULE_WORK;
    b->known = json_object();
    begin(b, &c, schema, property);
    const char *rule = end ? write_rule(b, &c, end) : rule_for_value(b, &c);
    json_decref(b->known);
    if (rule && !b->is_spent)
        return rule;
    if (!b->is_spent)
        builder_note(b, "no value fits it");
    if (end)
        return schema_until_rule(b, end);
    return clause_types(&c) == SCHEMA_OBJECT ? ANY_OBJECT : ANY_VALUE;
}

const char *schema_rule(schema_builder *b, const json_t *schema, const char *label)
{
    return schema_property_rule(b, schema, NULL, NULL, label);
}

static void add_listed_type(schema_builder *b, const json_t *value, void *types)
{
    (void)b;
    *(unsigned *)types |= clause_value_type(value);
}

static void add_types(schema_builder *b, const clause *way, void *types)
{
    if (!clause_each_listed(b, way, add_listed_type, types))
        *(unsigned *)types |= clause_types(way);
}

unsigned schema_property_types(const json_t *schema, const char *property)
{
    schema_builder quiet = {.work_left = TYPES_WORK};
    clause c = {0};
    unsigned types = 0;
    begin(&quiet, &c, schema, property);
    clause_each_way(&quiet, &c, add_types, &types);
    bytes_free(&quiet.path);
    types = quiet.is_spent ? clause_types(&c) : types;
    return types ? types : SCHEMA_ANY;
}
