#include "grammar/schema/kinds.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"

static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"uuid", "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"},
};

static const char *format_rule(schema_builder *b, const char *format, counts allowed)
{
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(format, FORMATS[i].name) == 0)
            return rule_for_pattern(b, FORMATS[i].pattern, strlen(FORMATS[i].pattern), allowed);
    builder_note(b, "the format %.40s is not enforced", format);
    return NULL;
}

const char *rule_for_string(schema_builder *b, const clause *c)
{
    counts allowed = clause_counts(c, "minLength", "maxLength");
    if (allowed.least > allowed.most)
        return NULL;
    const char *inside = NULL;
    const json_t *enforced = NULL;
    for (int i = 0; i < 2 * c->count; i++) {
        bool is_format = i < c->count;
        const json_t *text = json_object_get(c->parts[i % c->count], is_format ? "format" : "pattern");
        if (!json_is_string(text) || json_equal(text, enforced))
            continue;
        if (enforced)
            builder_note(b, "only one pattern or format is enforced");
        else if (is_format)
            inside = format_rule(b, json_string_value(text), allowed);
        else
            inside = rule_for_pattern(b, json_string_value(text), json_string_length(text), allowed);
        enforced = inside && !enforced ? text : enforced;
    }
    bytes body = {0};
    bytes_format(&body, "\"\\\"\" %s", inside ? inside : ANY_CHARACTER);
    if (!inside)
        body_add_counts(&body, allowed.least, allowed.most);
    bytes_append_text(&body, " \"\\\"\"");
    return builder_rule(b, &body);
}
