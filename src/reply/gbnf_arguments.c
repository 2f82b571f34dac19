/* The grammar of one tool's arguments. Outside JSON, each is a rule `member-TOOL-INDEX`, and they may come in any
 * order: `next-TOOL-STATE` is one more of them and `rest-TOOL-STATE` what may follow, where the state says which have
 * come. */
#include "reply/gbnf.h"

#include "base/common.h"
#include "text/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FREE_ORDER_LIMIT = 4 }; /* each order of this many takes sixteen states */

typedef struct member {
    const char *key;
    bool is_required;
} member;

typedef struct member_list {
    size_t tool;
    member *all; /* the required ones first */
    size_t count, required;
    size_t tracked; /* the first ones, which come once. The others may come at any time */
    bool takes_any_key;
} member_list;

static bool is_plain_key(const char *key)
{
    return *key && !strpbrk(key, ":=,{}[]()<\"' \t\r\n") && strlen(key) < WORD_BYTES_LIMIT;
}

static void write_value_start(gbnf *g, unsigned types)
{
    bool may_be_marked = g->format->string_start && types & SCHEMA_STRING;
    bytes_append_text(&g->rules, " (");
    if (may_be_marked)
        gbnf_text(g, g->format->string_start);
    if (!may_be_marked || types != SCHEMA_STRING) {
        bytes_append_text(&g->rules, may_be_marked ? " |" : "");
        gbnf_text(g, g->format->value_start);
    }
    bytes_append_text(&g->rules, " )");
}

static void write_python_key(gbnf *g, const char *key)
{
    bytes quoted = {0};
    json_write_string(&quoted, key, strlen(key));
    g->rules.failed |= quoted.failed;
    gbnf_text(g, quoted.failed ? "" : quoted.data);
    bytes_free(&quoted);
}

static void write_key(gbnf *g, const char *key, unsigned types)
{
    if (g->format->notation == NOTATION_TAGS) {
        gbnf_pattern(g, g->format->key, key);
        write_value_start(g, types);
        return;
    }
    bool is_python = g->format->notation == NOTATION_PYTHON;
    if (!key || is_plain_key(key))
        gbnf_pattern(g, KEY_NAME, key);
    else if (is_python)
        write_python_key(g, key);
    else
        gbnf_pattern(g, GEMMA_QUOTE KEY_NAME GEMMA_QUOTE, key);
    gbnf_text(g, is_python ? "=" : ":");
}

/* Many templates print these as Python does, so their models write them so. */
static void write_python_words(gbnf *g, unsigned types, const char *end)
{
    static const char *const words[] = {"None", "True", "False"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!(types & (i ? SCHEMA_BOOLEAN : SCHEMA_NULL)))
            continue;
        bytes_format(&g->rules, " | \"%s\"", words[i]);
        gbnf_text(g, end);
    }
}

/* Where a value's notation is not JSON's, only its type is enforced. */
static void write_by_types(gbnf *g, unsigned types)
{
    static const char *const rules[] = {"\"null\"", "\"true\" | \"false\"", "integer", "number", "string", "array",
                                        "object"};
    const char *bar = " ";
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (types >> i & 1) {
            bytes_format(&g->rules, "%s%s", bar, rules[i]);
            bar = " | ";
        }
    }
}

/* Between single quotes the grammar has a choice as it is, so one that needs an escape rules them out. */
static bool fit_single_quotes(const json_t *choices)
{
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        if (json_is_string(choice) && strcspn(json_string_value(choice), "'\\") < json_string_length(choice))
            return false;
    }
    return true;
}

static void write_value(gbnf *g, const json_t *schema, const char *key, const char *label)
{
    argument_notation notation = g->format->notation;
    const char *end = notation == NOTATION_TAGS ? g->format->value_end : NULL;
    unsigned types = schema_property_types(schema, key);
    const json_t *choices = json_object_get(json_object_get(json_object_get(schema, "properties"), key), "enum");
    bytes_append_text(&g->rules, " (");
    if (end || !(types & (SCHEMA_STRING | SCHEMA_ARRAY | SCHEMA_OBJECT))) {
        bytes_format(&g->rules, " %s", schema_property_rule(g->schemas, schema, key, end, label));
    } else if (types == SCHEMA_STRING && notation == NOTATION_GEMMA) {
        gbnf_text(g, GEMMA_QUOTE);
        bytes_format(&g->rules, " %s", schema_property_rule(g->schemas, schema, key, GEMMA_QUOTE, label));
    } else if (types == SCHEMA_STRING && choices) {
        if (fit_single_quotes(choices))
            bytes_format(&g->rules, " \"'\" %s |", schema_property_rule(g->schemas, schema, key, "'", label));
        bytes_format(&g->rules, " %s", schema_property_rule(g->schemas, schema, key, NULL, label));
    } else {
        write_by_types(g, types);
    }
    write_python_words(g, types, end ? end : "");
    bytes_append_text(&g->rules, " )\n");
}

static void write_members(gbnf *g, const member_list *list, const json_t *schema, const char *label)
{
    for (size_t i = 0; i < list->count; i++) {
        bytes_format(&g->rules, "member-%zu-%zu ::=", list->tool, i);
        write_key(g, list->all[i].key, schema_property_types(schema, list->all[i].key));
        write_value(g, schema, list->all[i].key, label);
    }
    if (list->tracked == list->count && !list->takes_any_key)
        return;
    bytes_format(&g->rules, "untracked-%zu ::=%s", list->tool, list->takes_any_key ? " any-member" : "");
    for (size_t i = list->tracked; i < list->count; i++)
        bytes_format(&g->rules, "%s member-%zu-%zu", i > list->tracked || list->takes_any_key ? " |" : "", list->tool,
                     i);
    bytes_append_text(&g->rules, "\n");
}

/* Of a few members, the state has a bit for each. More must come in order, and the state counts them. */
static void write_state(gbnf *g, const member_list *list, size_t state)
{
    bool is_free = list->tracked <= FREE_ORDER_LIMIT, has_next = false;
    size_t tool = list->tool;
    for (size_t i = is_free ? 0 : state; i < (is_free ? list->tracked : MIN(state + 1, list->tracked)); i++) {
        if (is_free && state >> i & 1)
            continue;
        bytes_format(&g->rules, has_next ? " |" : "next-%zu-%zu ::=", tool, state);
        bytes_format(&g->rules, " member-%zu-%zu rest-%zu-%zu", tool, i, tool, is_free ? state | 1u << i : state + 1);
        has_next = true;
    }
    if (list->tracked < list->count || list->takes_any_key) {
        bytes_format(&g->rules, has_next ? " |" : "next-%zu-%zu ::=", tool, state);
        bytes_format(&g->rules, " untracked-%zu rest-%zu-%zu", tool, tool, state);
        has_next = true;
    }
    size_t needed = is_free ? (1u << list->required) - 1 : list->required;
    bool may_end = (is_free ? state & needed : state) == needed;
    bytes_format(&g->rules, "\nrest-%zu-%zu ::= \"\"", tool, state);
    if (has_next)
        bytes_format(&g->rules, " ( comma next-%zu-%zu )%s", tool, state, may_end ? "?" : "");
    bytes_append_text(&g->rules, "\n");
}

static int compare_members(const void *left, const void *right)
{
    const member *a = left, *b = right;
    return a->is_required != b->is_required ? b->is_required - a->is_required : strcmp(a->key, b->key);
}

static bool list_members(member_list *list, const json_t *schema, bool is_gemma)
{
    json_t *properties = json_object_get(schema, "properties"), *required = json_object(), *unused;
    const json_t *names = json_object_get(schema, "required"), *more = json_object_get(schema, "additionalProperties");
    list->all = calloc(json_object_size(properties) + 1, sizeof *list->all);
    bool ok = list->all && required;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        ok = !name || !json_object_set_new(required, name, json_true());
    }
    const char *key;
    for (int is_required = 1; ok && is_required >= 0; is_required--) {
        list->required = list->count;
        json_object_foreach(properties, key, unused)
        {
            bool can_be_written = !is_gemma || !strstr(key, GEMMA_QUOTE); /* its strings have no escapes */
            if (can_be_written && (json_object_get(required, key) != NULL) == is_required)
                list->all[list->count++] = (member){key, is_required};
        }
    }
    json_decref(required);
    if (ok && is_gemma)
        qsort(list->all, list->count, sizeof *list->all, compare_members);
    list->tracked = list->count <= FREE_ORDER_LIMIT ? list->count : list->required;
    list->takes_any_key = more ? !json_is_false(more) : !json_is_object(properties);
    return ok;
}

static void write_brackets(gbnf *g, const member_list *list)
{
    argument_notation notation = g->format->notation;
    gbnf_text(g, notation == NOTATION_TAGS ? "" : notation == NOTATION_PYTHON ? "(" : "{");
    if (list->count || list->takes_any_key)
        bytes_format(&g->rules, " next-%zu-0%s", list->tool, list->required ? "" : "?");
    gbnf_pattern(g, notation == NOTATION_TAGS ? g->format->last_tag : notation == NOTATION_PYTHON ? ")" : "}", NULL);
    bytes_append_text(&g->rules, "\n");
}

void gbnf_arguments(gbnf *g, size_t number, const char *tool, const json_t *schema)
{
    char label[128];
    (void)snprintf(label, sizeof label, "tool %s", tool);
    bytes_format(&g->rules, "arguments-%zu ::=", number);
    if (g->format->notation == NOTATION_JSON) {
        bytes_format(&g->rules, " %s\n", schema_rule(g->schemas, schema, label));
        return;
    }
    member_list list = {.tool = number};
    if (list_members(&list, schema, g->format->notation == NOTATION_GEMMA)) {
        write_brackets(g, &list);
        write_members(g, &list, schema, label);
        size_t states = list.tracked <= FREE_ORDER_LIMIT ? 1u << list.tracked : list.tracked + 1;
        for (size_t state = 0; state < states; state++)
            write_state(g, &list, state);
    } else {
        g->rules.failed = true;
    }
    free(list.all);
}

void gbnf_shared_values(gbnf *g)
{
    argument_notation notation = g->format->notation;
    if (notation == NOTATION_JSON)
        return;
    bytes_append_text(&g->rules, "key ::= [^\\x00-\\x20:=,{}\\[\\]()<>\"']{1,64}\nany-member ::=");
    write_key(g, NULL, SCHEMA_ANY);
    if (notation == NOTATION_TAGS) {
        bytes_format(&g->rules, " %s\ncomma ::= \"\"\n", schema_until_rule(g->schemas, g->format->value_end));
        return;
    }
    bytes_append_text(&g->rules, " value\n"
                                 "comma ::= \",\" \" \"?\n"
                                 "integer ::= \"-\"? ( \"0\" | [1-9] [0-9]{0,18} )\n"
                                 "number ::= integer ( \".\" [0-9]{1,20} )? ( [eE] [-+]? [0-9]{1,2} )?\n"
                                 "array ::= \"[\" ( value ( comma value )* )? \"]\"\n"
                                 "object ::= \"{\" ( pair ( comma pair )* )? \"}\"\n"
                                 "pair ::= ( string | key ) \":\" \" \"? value\n"
                                 "value ::=");
    write_by_types(g, SCHEMA_ANY & ~SCHEMA_INTEGER);
    write_python_words(g, SCHEMA_ANY, "");
    bytes_append_text(&g->rules, "\nstring ::=");
    if (notation == NOTATION_PYTHON) {
        bytes_append_text(&g->rules, " \"'\" ( [^'\\\\] | \"\\\\\" . )* \"'\" | "
                                     "\"\\\"\" ( [^\"\\\\] | \"\\\\\" . )* \"\\\"\"\n");
        return;
    }
    gbnf_text(g, GEMMA_QUOTE);
    bytes_format(&g->rules, " %s\n", schema_until_rule(g->schemas, GEMMA_QUOTE));
}
