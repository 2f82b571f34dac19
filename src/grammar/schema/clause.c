#include "grammar/schema/clause.h"

#include "grammar/schema/kinds.h"

#include <math.h>

enum { WAYS_LIMIT = 1024, ENUM_LIMIT = 20000, SCHEMA_NUMBER = SCHEMA_INTEGER | SCHEMA_FRACTION };

typedef enum enforcement { ALWAYS, UNLESS_LISTED, NEVER } enforcement;

/* All that constrain a value by themselves. */
static const struct keyword {
    const char *name;
    unsigned types;
    enforcement enforced;
} KEYWORDS[] = {
    {"type", SCHEMA_ANY, ALWAYS},
    {"enum", SCHEMA_ANY, ALWAYS},
    {"const", SCHEMA_ANY, ALWAYS},
    {"not", SCHEMA_ANY, NEVER},
    {"if", SCHEMA_ANY, NEVER},
    {"$dynamicRef", SCHEMA_ANY, NEVER},
    {"$recursiveRef", SCHEMA_ANY, NEVER},
    {"minimum", SCHEMA_NUMBER, ALWAYS},
    {"maximum", SCHEMA_NUMBER, ALWAYS},
    {"exclusiveMinimum", SCHEMA_NUMBER, ALWAYS},
    {"exclusiveMaximum", SCHEMA_NUMBER, ALWAYS},
    {"multipleOf", SCHEMA_NUMBER, NEVER},
    {"minLength", SCHEMA_STRING, ALWAYS},
    {"maxLength", SCHEMA_STRING, ALWAYS},
    {"pattern", SCHEMA_STRING, UNLESS_LISTED},
    {"format", SCHEMA_STRING, UNLESS_LISTED},
    {"items", SCHEMA_ARRAY, UNLESS_LISTED},
    {"prefixItems", SCHEMA_ARRAY, UNLESS_LISTED},
    {"minItems", SCHEMA_ARRAY, UNLESS_LISTED},
    {"maxItems", SCHEMA_ARRAY, UNLESS_LISTED},
    {"uniqueItems", SCHEMA_ARRAY, NEVER},
    {"contains", SCHEMA_ARRAY, NEVER},
    {"unevaluatedItems", SCHEMA_ARRAY, NEVER},
    {"properties", SCHEMA_OBJECT, UNLESS_LISTED},
    {"required", SCHEMA_OBJECT, UNLESS_LISTED},
    {"additionalProperties", SCHEMA_OBJECT, UNLESS_LISTED},
    {"patternProperties", SCHEMA_OBJECT, NEVER},
    {"propertyNames", SCHEMA_OBJECT, NEVER},
    {"minProperties", SCHEMA_OBJECT, NEVER},
    {"maxProperties", SCHEMA_OBJECT, NEVER},
    {"dependencies", SCHEMA_OBJECT, NEVER},
    {"dependentRequired", SCHEMA_OBJECT, NEVER},
    {"dependentSchemas", SCHEMA_OBJECT, NEVER},
    {"unevaluatedProperties", SCHEMA_OBJECT, NEVER},
};

/* ---- Gathering ---- */

/* One step of a JSON pointer in a URI's fragment. */
static const json_t *follow_step(const json_t *from, const char **pointer)
{
    bytes name = {0};
    const char *at = *pointer + 1;
    while (*at && *at != '/') {
        const char *digits = at + 1;
        uint32_t code = (uint8_t)*at++, escaped;
        if (code == '%' && ranges_read_code(&digits, 2, &escaped)) {
            code = escaped;
            at = digits;
        } else if (code == '~' && (*at == '0' || *at == '1')) {
            code = *at++ == '0' ? '~' : '/';
        }
        bytes_append(&name, &(char){(char)code}, 1);
    }
    *pointer = at;
    const char *text = name.data ? name.data : "";
    char *end;
    size_t index = strtoul(text, &end, 10);
    const json_t *to =
        json_is_array(from) && *text && !*end ? json_array_get(from, index) : json_object_get(from, text);
    bytes_free(&name);
    return to;
}

static const json_t *follow_reference(schema_builder *b, const json_t *reference)
{
    if (!builder_spend(b, json_string_length(reference) / 8))
        return NULL;
    const char *text = json_string_value(reference), *pointer = text + 1;
    const json_t *target = *text == '#' ? b->root : NULL;
    while (target && *pointer)
        target = *pointer == '/' ? follow_step(target, &pointer) : NULL;
    if (!target)
        builder_note(b, "the $ref %.100s leads to nothing in this schema", text);
    return target;
}

static bool add_part(schema_builder *b, clause *c, const json_t *part)
{
    for (int i = 0; i < c->count; i++)
        if (c->parts[i] == part)
            return false;
    if (c->count == CLAUSE_PARTS) {
        builder_note(b, "more than %d schemas apply at once", CLAUSE_PARTS);
        return false;
    }
    c->parts[c->count++] = part;
    return true;
}

void clause_add(schema_builder *b, clause *c, const json_t *schema)
{
    c->is_impossible |= json_is_false(schema);
    builder_spend(b, 1);
    if (!schema || json_is_boolean(schema))
        return;
    if (!json_is_object(schema))
        builder_note(b, "a schema is neither an object nor a boolean");
    if (!json_is_object(schema) || !add_part(b, c, schema))
        return;
    const json_t *reference = json_object_get(schema, "$ref"), *all = json_object_get(schema, "allOf");
    const json_t *any = json_object_get(schema, "anyOf"), *one = json_object_get(schema, "oneOf");
    if (json_is_string(reference))
        clause_add(b, c, follow_reference(b, reference));
    for (size_t i = 0; i < json_array_size(all) && builder_spend(b, 0); i++)
        clause_add(b, c, json_array_get(all, i));
    if (json_array_size(any))
        add_part(b, c, any);
    if (json_array_size(one) && add_part(b, c, one) && json_array_size(one) > 1)
        builder_note(b, "oneOf is read as anyOf");
}

void clause_add_property(schema_builder *b, clause *c, const clause *object, const char *name)
{
    for (int i = 0; i < object->count; i++) {
        const json_t *part = object->parts[i];
        const json_t *own = name ? json_object_get(json_object_get(part, "properties"), name) : NULL;
        if (own || !json_object_get(part, "patternProperties"))
            clause_add(b, c, own ? own : json_object_get(part, "additionalProperties"));
    }
}

/* `ways` is the product of the numbers of branches so far. */
static void pick_branches(schema_builder *b, clause *c, size_t ways, clause_visitor *visit, void *context)
{
    int count = c->count, settled = c->settled;
    const json_t *branches = NULL;
    while (c->settled < count && !branches) {
        const json_t *part = c->parts[c->settled++];
        if (json_is_array(part) && ways > 1 && ways * json_array_size(part) > WAYS_LIMIT)
            builder_note(b, "anyOf and oneOf combine in more than %d ways", WAYS_LIMIT);
        else if (json_is_array(part))
            branches = part;
    }
    if (!branches)
        visit(b, c, context);
    b->depth++;
    for (size_t i = 0; i < json_array_size(branches) && builder_spend(b, 1); i++) {
        clause_add(b, c, json_array_get(branches, i));
        if (!c->is_impossible)
            pick_branches(b, c, ways * json_array_size(branches), visit, context);
        c->count = count;
        c->is_impossible = false;
    }
    b->depth--;
    c->settled = settled;
}

void clause_each_way(schema_builder *b, clause *c, clause_visitor *visit, void *context)
{
    if (!c->is_impossible)
        pick_branches(b, c, 1, visit, context);
}

/* ---- Reading ---- */

void clause_key(const clause *c, bytes *key)
{
    bytes_append_text(key, c->is_impossible ? "-" : "+");
    for (int i = 0; i < c->count; i++) {
        bool matters = json_is_array(c->parts[i]);
        for (size_t k = 0; k < COUNT_OF(KEYWORDS) && !matters; k++)
            matters = json_object_get(c->parts[i], KEYWORDS[k].name);
        if (matters)
            bytes_append(key, &c->parts[i], sizeof(void *));
    }
}

const json_t *clause_find(const clause *c, const char *keyword)
{
    const json_t *found = NULL;
    for (int i = 0; i < c->count && !found; i++)
        found = json_object_get(c->parts[i], keyword);
    return found;
}

/* A name that JSON Schema lacks allows any type. */
static unsigned named_types(const json_t *name)
{
    static const char *const NAMES[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(NAMES); i++)
        if (strcmp(json_string_value(name), NAMES[i]) == 0)
            return 1u << i == SCHEMA_FRACTION ? SCHEMA_NUMBER : 1u << i;
    return SCHEMA_ANY;
}

static unsigned part_types(const json_t *part)
{
    const json_t *type = json_object_get(part, "type");
    unsigned types = json_array_size(type) ? 0 : named_types(type);
    for (size_t i = 0; i < json_array_size(type) && types != SCHEMA_ANY; i++)
        types |= i < CLAUSE_PARTS ? named_types(json_array_get(type, i)) : SCHEMA_ANY;
    return types | (json_is_true(json_object_get(part, "nullable")) ? SCHEMA_NULL : 0);
}

static unsigned declared_types(const clause *c)
{
    unsigned types = SCHEMA_ANY;
    for (int i = 0; i < c->count; i++)
        types &= part_types(c->parts[i]);
    return types;
}

unsigned clause_types(const clause *c)
{
    if (clause_find(c, "type"))
        return declared_types(c);
    unsigned types = 0;
    for (size_t k = 0; k < COUNT_OF(KEYWORDS); k++)
        if (KEYWORDS[k].types != SCHEMA_ANY && clause_find(c, KEYWORDS[k].name))
            types |= KEYWORDS[k].types;
    return types ? types : SCHEMA_ANY;
}

counts clause_counts(const clause *c, const char *least_keyword, const char *most_keyword)
{
    counts n = {0, INFINITY};
    for (int i = 0; i < c->count; i++) {
        const json_t *most = json_object_get(c->parts[i], most_keyword);
        double least = ceil(json_number_value(json_object_get(c->parts[i], least_keyword)));
        n.least = least > n.least ? least : n.least;
        if (json_is_number(most))
            n.most = fmin(n.most, floor(json_number_value(most)) + 0.0); /* never -0 */
    }
    return n;
}

void clause_note_unenforced(schema_builder *b, const clause *c, unsigned types, bool listed)
{
    for (size_t k = 0; k < COUNT_OF(KEYWORDS); k++) {
        const struct keyword *keyword = &KEYWORDS[k];
        bool is_enforced = keyword->enforced == ALWAYS || (keyword->enforced == UNLESS_LISTED && !listed);
        const json_t *value = !is_enforced && keyword->types & types ? clause_find(c, keyword->name) : NULL;
        if (value && !(json_is_false(value) && strcmp(keyword->name, "uniqueItems") == 0))
            builder_note(b, "%s is not enforced%s", keyword->name, listed ? " beside enum or const" : "");
    }
    if (clause_find(c, "type") && declared_types(c) == SCHEMA_ANY)
        builder_note(b, "its type is not known");
}

/* ---- enum and const ---- */

unsigned clause_value_type(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? SCHEMA_INTEGER : SCHEMA_FRACTION;
    return json_is_string(value)   ? SCHEMA_STRING
           : json_is_array(value)  ? SCHEMA_ARRAY
           : json_is_object(value) ? SCHEMA_OBJECT
           : json_is_null(value)   ? SCHEMA_NULL
                                   : SCHEMA_BOOLEAN;
}

static bool is_same(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

/* The work of comparing it with another. */
static size_t value_work(const json_t *value)
{
    bool is_nested = json_is_array(value) || json_is_object(value);
    return 1 + (is_nested ? json_dumpb(value, NULL, 0, JSON_COMPACT) : json_string_length(value)) / 8;
}

static bool is_listed_in(schema_builder *b, const json_t *part, const json_t *value, const json_t *its_list)
{
    const json_t *only = json_object_get(part, "const"), *list = json_object_get(part, "enum");
    bool found = !json_is_array(list) || list == its_list;
    size_t work = found ? 0 : value_work(value);
    for (size_t i = 0; i < json_array_size(list) && !found && builder_spend(b, work); i++)
        found = is_same(value, json_array_get(list, i));
    return found && (!only || is_same(value, only));
}

static bool fits(schema_builder *b, const clause *c, const json_t *value, const json_t *its_list)
{
    for (int i = 0; i < c->count; i++)
        if (!is_listed_in(b, c->parts[i], value, its_list))
            return false;
    if (!(clause_value_type(value) & declared_types(c)))
        return false;
    if (!json_is_string(value))
        return !json_is_number(value) || number_fits(c, value);
    double length = 0;
    for (size_t i = 0; i < json_string_length(value); i++)
        length += (json_string_value(value)[i] & 0xc0) != 0x80;
    counts allowed = clause_counts(c, "minLength", "maxLength");
    return length >= allowed.least && length <= allowed.most;
}

bool clause_each_listed(schema_builder *b, const clause *c, value_visitor *visit, void *context)
{
    const json_t *only = clause_find(c, "const"), *list = only ? NULL : clause_find(c, "enum");
    size_t count = only ? 1 : json_array_size(list);
    if (count > ENUM_LIMIT) {
        builder_note(b, "its enum has more than %d values", ENUM_LIMIT);
        return false;
    }
    unsigned types = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *value = only ? only : json_array_get(list, i);
        if (!builder_spend(b, (size_t)c->count * value_work(value)))
            break;
        if (fits(b, c, value, list)) {
            types |= clause_value_type(value);
            visit(b, value, context);
        }
    }
    if (types)
        clause_note_unenforced(b, c, types, true);
    return only || json_is_array(list);
}
