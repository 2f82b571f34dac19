#include "reply/reply_grammar.h"

#include "reply/gbnf.h"

#include <stdlib.h>
#include <string.h>

void gbnf_text(gbnf *g, const char *text)
{
    bytes_append_text(&g->rules, " ");
    schema_quote(&g->rules, text, strlen(text));
}

static const char *rule_of_mark(const gbnf *g, char mark)
{
    switch (mark) {
    case MARK_ID:
        return " [a-zA-Z0-9]{9}";
    case MARK_NAME:
    case MARK_KEY:
        return " key";
    case MARK_EITHER:
        return " ( \"\"";
    case MARK_OR:
        return " | \"\"";
    case MARK_END:
        return " )";
    case MARK_BLANK:
        return " \" \"";
    default:
        return g->has_exact_space ? "" : " gap";
    }
}

void gbnf_pattern(gbnf *g, const char *pattern, const char *word)
{
    while (*pattern) {
        size_t length = 0;
        while ((uint8_t)pattern[length] > MARK_SPACE && (g->has_exact_space || !is_space(pattern[length])))
            length++;
        if (length) {
            bytes_append_text(&g->rules, " ");
            schema_quote(&g->rules, pattern, length);
        } else if (word && (*pattern == MARK_NAME || *pattern == MARK_KEY)) {
            gbnf_text(g, word);
        } else {
            bytes_append_text(&g->rules, rule_of_mark(g, *pattern));
        }
        pattern += length ? length : 1;
    }
}

static void write_calls(gbnf *g, const reply_demands *demands)
{
    const call_format *format = g->format;
    bytes_append_text(&g->rules, "calls ::=");
    gbnf_pattern(g, format->open, NULL);
    bytes_append_text(&g->rules, " call");
    if (!demands->single_call && !format->is_single) {
        bytes_append_text(&g->rules, " (");
        gbnf_pattern(g, format->between, NULL);
        bytes_append_text(&g->rules, " call )*");
    }
    gbnf_pattern(g, format->close, NULL);
    bytes_append_text(&g->rules, g->has_exact_space ? "\ncall ::= (" : " \"\\n\"{0,2}\ncall ::= (");

    const char *name;
    json_t *tools = (json_t *)demands->tools, *schema;
    size_t number = 0;
    json_object_foreach(tools, name, schema)
    {
        bytes_append_text(&g->rules, number ? " |" : "");
        gbnf_pattern(g, format->head, name);
        bytes_format(&g->rules, " arguments-%zu", number++);
    }
    bytes_append_text(&g->rules, " )");
    gbnf_pattern(g, format->tail, NULL);
    bytes_append_text(&g->rules, "\n");

    number = 0;
    json_object_foreach(tools, name, schema) gbnf_arguments(g, number++, name, schema);
    gbnf_shared_values(g);
}

static void write_reasoning(gbnf *g, const reply_style *style, const reply_setup *setup)
{
    const reasoning_format *format = style->reasoning;
    bool is_optional = setup->place == PLACE_START && style->reasons;
    if (is_optional) {
        bytes_append_text(&g->rules, " ( gap");
        gbnf_text(g, format->start);
    }
    if (is_optional || setup->place == PLACE_IN_REASONING) {
        bytes_format(&g->rules, " %s", schema_until_rule(g->schemas, format->end));
        gbnf_text(g, format->resume);
    }
    bytes_append_text(&g->rules, is_optional ? " )?" : "");
    if (style->reasons || setup->place != PLACE_START)
        bytes_append_text(&g->rules, " gap");
}

static void write_root(gbnf *g, const reply_style *style, const reply_setup *setup, const reply_demands *demands)
{
    bytes_append_text(&g->rules, "root ::=");
    if (!reply_grammar_is_lazy(demands))
        write_reasoning(g, style, setup);
    bool has_calls = json_object_size(demands->tools), has_text = demands->schema && !demands->needs_call;
    bytes_format(&g->rules, " (%s%s", has_calls ? " calls" : "", has_calls && has_text ? " |" : "");
    if (has_text) {
        gbnf_pattern(g, style->reasoning->text_start, NULL);
        bytes_format(&g->rules, " %s", schema_rule(g->schemas, demands->schema, "the reply's schema"));
    }
    bytes_append_text(&g->rules, " )\ngap ::= \" \"? | \"\\n\"{1,2} [ \\t]{0,8}\n");
}

char *reply_grammar_write(const reply_style *style, const reply_setup *setup, const reply_demands *demands, error *err)
{
    /* A model that was not trained on the format has to write a call just as it will later be shown. */
    gbnf g = {schema_open(err), style->calls, .has_exact_space = style->is_taught};
    if (!g.schemas)
        return NULL;
    write_root(&g, style, setup, demands);
    if (json_object_size(demands->tools))
        write_calls(&g, demands);
    char *grammar = schema_finish(g.schemas, g.rules.failed ? "" : g.rules.data, err);
    if (g.rules.failed) {
        free(grammar);
        grammar = NULL;
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
    }
    bytes_free(&g.rules);
    return grammar;
}
