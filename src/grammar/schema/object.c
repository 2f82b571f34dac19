/* Properties come in the order that the schema lists them, and any others after those. */
#include "grammar/schema/kinds.h"

#include "text/json.h"
#include "text/unicode.h"

enum { SHARED_KEY_BYTES = 64 };

typedef struct property {
    const char *name;
    bool is_required;
} property;

typedef struct properties {
    LIST(property) list;
    json_t *places; /* in the list, by name */
} properties;

static void add_property(schema_builder *b, properties *all, const char *name, bool is_required)
{
    if (!name || !builder_spend(b, 1 + strlen(name) / 2))
        return;
    const json_t *place = json_object_get(all->places, name);
    if (place && all->list.at)
        all->list.at[json_integer_value(place)].is_required |= is_required;
    else if (!LIST_ADD(all->list, (property){name, is_required}) ||
             json_object_set_new_nocheck(all->places, name, json_integer((json_int_t)all->list.count - 1)) != 0)
        b->failed = true;
}

/* Returns whether the object takes properties besides those. */
static bool list_properties(schema_builder *b, const clause *c, properties *all)
{
    for (int i = 0; i < c->count; i++) {
        json_t *listed = json_object_get(c->parts[i], "properties");
        for (void *at = json_object_iter(listed); at && builder_spend(b, 0); at = json_object_iter_next(listed, at))
            add_property(b, all, json_object_iter_key(at), false);
    }
    bool takes_others =
        !all->list.count || clause_find(c, "additionalProperties") || clause_find(c, "patternProperties");
    for (int i = 0; i < c->count; i++) {
        const json_t *required = json_object_get(c->parts[i], "required");
        for (size_t r = 0; r < json_array_size(required) && builder_spend(b, 1); r++)
            add_property(b, all, json_string_value(json_array_get(required, r)), true);
    }
    return takes_others;
}

/* The value of a property; with `name` NULL, of one that is not listed. */
static const char *property_rule(schema_builder *b, const clause *object, const char *name)
{
    clause wanted = {0};
    size_t path_length = builder_enter(b, name ? name : "*");
    clause_add_property(b, &wanted, object, name);
    const char *rule = rule_for_value(b, &wanted);
    bytes_truncate(&b->path, path_length);
    return rule;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const property *)a)->name, ((const property *)b)->name);
}

/* The rest of a key, with its closing quote, that is none of these sorted ones. They all share `offset` bytes with it.
 * A key that follows one of them for SHARED_KEY_BYTES must then part from it. */
static const char *other_key_rule(schema_builder *b, const property *keys, size_t count, size_t offset)
{
    bytes body = {0};
    ranges others = {0};
    size_t first = !keys[0].name[offset];
    body_add_choice(&body, first ? NULL : "\"\\\"\"");
    for (size_t end = first; first < count && builder_spend(b, 1); first = end) {
        const char *text = keys[first].name + offset;
        character c = unicode_read(text, strlen(text));
        while (end < count && strncmp(keys[end].name + offset, text, c.width) == 0)
            end++;
        ranges one = {0};
        ranges_add(&one, (uint32_t)c.code, (uint32_t)c.code);
        ranges_add(&others, (uint32_t)c.code, (uint32_t)c.code);
        const char *next = builder_characters(b, &one);
        if (next && offset < SHARED_KEY_BYTES) {
            body_add_choice(&body, next);
            bytes_format(&body, " %s", other_key_rule(b, keys + first, end - first, offset + c.width));
        }
    }
    ranges_invert(&others, LAST_CHARACTER);
    body_add_choice(&body, builder_characters(b, &others));
    bytes_append_text(&body, " " ANY_CHARACTER "* \"\\\"\"");
    return builder_rule(b, &body);
}

/* One or more properties that are not listed. */
static const char *others_rule(schema_builder *b, const clause *c, const properties *all)
{
    const char *value = property_rule(b, c, NULL), *key = ANY_STRING;
    if (!value)
        return NULL;
    size_t count = all->list.count;
    property *sorted = count ? malloc(count * sizeof *sorted) : NULL;
    b->failed |= count && !sorted;
    if (sorted) {
        qsort(memcpy(sorted, all->list.at, count * sizeof *sorted), count, sizeof *sorted, by_name);
        key = builder_format(b, "\"\\\"\" %s", other_key_rule(b, sorted, count, 0));
    }
    free(sorted);
    const char *member = builder_format(b, "%s \":\" " SPACE " %s", key, value);
    return builder_format(b, "%s (" COMMA " %s)*", member, member);
}

static const char *member_rule(schema_builder *b, const clause *c, const char *name)
{
    const char *value = property_rule(b, c, name);
    if (!value)
        return NULL;
    bytes key = {0}, body = {0};
    json_write_string(&key, name, strlen(name));
    bytes_append_text(&key, ":");
    schema_quote(&body, key.data, key.length);
    bytes_format(&body, " " SPACE " %s", value);
    body.failed |= key.failed;
    bytes_free(&key);
    return builder_rule(b, &body);
}

static const char *write_object(schema_builder *b, const clause *c, properties *all)
{
    /* From the last property to the first: `rest` is one or more of those after the present one. */
    const char *rest = list_properties(b, c, all) ? others_rule(b, c, all) : NULL;
    bool needs_rest = false;
    for (size_t i = all->list.count; i-- && builder_spend(b, 1);) {
        const property *p = &all->list.at[i];
        const char *member = member_rule(b, c, p->name);
        if (!member && p->is_required)
            return NULL;
        if (member && rest)
            rest = builder_format(b, "%s (" COMMA " %s)%s%s%s", member, rest, needs_rest ? "" : "?",
                                  p->is_required ? "" : " | ", p->is_required ? "" : rest);
        else if (member)
            rest = member;
        needs_rest |= p->is_required;
    }
    if (!rest)
        return builder_format(b, "\"{\" " SPACE " \"}\"");
    return builder_format(b, "\"{\" " SPACE " (%s " SPACE ")%s \"}\"", rest, needs_rest ? "" : "?");
}

const char *rule_for_object(schema_builder *b, const clause *c)
{
    properties all = {.places = json_object()};
    const char *rule = write_object(b, c, &all);
    free(all.list.at);
    json_decref(all.places);
    return rule;
}
