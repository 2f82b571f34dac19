#include "grammar/schema/kinds.h"

/* Older drafts give the leading items as "items", and the rest as "additionalItems". */
static const json_t *leading_items(const json_t *part)
{
    const json_t *items = json_object_get(part, "items");
    return json_is_array(items) ? items : json_object_get(part, "prefixItems");
}

static const json_t *other_items(const json_t *part)
{
    const json_t *items = json_object_get(part, "items");
    return json_is_array(items) ? json_object_get(part, "additionalItems") : items;
}

static const char *item_rule(schema_builder *b, const clause *array, size_t index)
{
    clause item = {0};
    size_t path_length = builder_enter(b, NULL);
    for (int i = 0; i < array->count; i++) {
        const json_t *own = json_array_get(leading_items(array->parts[i]), index);
        clause_add(b, &item, own ? own : other_items(array->parts[i]));
    }
    const char *rule = rule_for_value(b, &item);
    bytes_truncate(&b->path, path_length);
    return rule;
}

/* The items from `index` on, all alike, if the first of them is there. */
static const char *tail_rule(schema_builder *b, const clause *c, size_t index, counts allowed)
{
    const char *item = allowed.most > (double)index ? item_rule(b, c, index) : NULL;
    if (!item)
        return NULL;
    bytes body = {0};
    bytes_format(&body, "%s (" COMMA " %s)", item, item);
    body_add_counts(&body, MAX(allowed.least - (double)index - 1, 0), allowed.most - (double)index - 1);
    return builder_rule(b, &body);
}

const char *rule_for_array(schema_builder *b, const clause *c)
{
    counts allowed = clause_counts(c, "minItems", "maxItems");
    if (allowed.least > allowed.most)
        return NULL;
    size_t leading = 0;
    bool names_others = false;
    for (int i = 0; i < c->count; i++) {
        leading = MAX(leading, json_array_size(leading_items(c->parts[i])));
        names_others |= other_items(c->parts[i]) != NULL;
    }
    if (leading && !names_others) /* a tuple gets no items that it does not ask for */
        allowed.most = MIN(allowed.most, MAX(allowed.least, (double)leading));

    const char *rest = tail_rule(b, c, leading, allowed);
    for (size_t i = (size_t)MIN((double)leading, allowed.most); i-- && builder_spend(b, 1);) {
        const char *item = item_rule(b, c, i);
        bool may_stop = (double)i + 1 >= allowed.least;
        if (item && rest)
            rest = builder_format(b, "%s (" COMMA " %s)%s", item, rest, may_stop ? "?" : "");
        else
            rest = may_stop ? item : NULL;
    }
    if (!rest)
        return allowed.least ? NULL : builder_format(b, "\"[\" " SPACE " \"]\"");
    return builder_format(b, "\"[\" " SPACE " (%s " SPACE ")%s \"]\"", rest, allowed.least ? "" : "?");
}
