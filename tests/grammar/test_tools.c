/* Many schemas in one grammar, and the rules for calls that are not written in JSON. */
#include "support/unit.h"

#include "base/common.h"
#include "base/log.h"
#include "base/random.h"
#include "grammar/schema.h"
#include "grammar/toy.h"

#include <stdio.h>
#include <stdlib.h>

static toy vocabulary;
static bytes logged;

static const char TOOL[] = "{\"$defs\": {\"n\": {\"type\": \"integer\", \"maximum\": 9}}, \"properties\": {"
                           "\"text\": {\"type\": \"string\", \"maxLength\": 3}, \"count\": {\"$ref\": \"#/$defs/n\"},"
                           "\"mode\": {\"enum\": [\"a\\\"b\", 7]}, \"list\": {\"anyOf\": [{\"items\": {\"type\": "
                           "\"string\"}}, {\"type\": \"null\"}]}}}";

static void keep_line(int level, const char *line, void *context)
{
    (void)level;
    bytes_format(context, "%s\n", line);
}

static grammar *finish(schema_builder *b, const char *root)
{
    bytes own = {0};
    bytes_format(&own, "root ::= %s", root);
    error err;
    char *text = schema_finish(b, own.data, &err);
    grammar *g = text ? grammar_open(&(grammar_options){vocabulary.words, text}, &err) : NULL;
    if (!g)
        fail_msg("%s", err.message);
    free(text);
    bytes_free(&own);
    return g;
}

static bool matches(grammar *g, const char *text)
{
    return grammar_rewind(g, 0, NULL) && grammar_take_bytes(g, text, strlen(text), NULL) && grammar_may_end(g);
}

static void writes_one_property(void **state)
{
    (void)state;
    static const struct {
        const char *property, *end, *good, *bad;
        unsigned types;
    } cases[] = {
        {"text", "</p>", "a \"b\"\n</</p>", "a</p>b</p>", SCHEMA_STRING},
        {"text", NULL, "\"abc\"", "\"abcd\"", SCHEMA_STRING},
        {"count", "</p>", "-12</p>", "12</p>", SCHEMA_INTEGER},
        {"mode", "</p>", "a\"b</p>", "\"a\\\"b\"</p>", SCHEMA_STRING | SCHEMA_INTEGER},
        {"list", "</p>", "[\"a\"]</p>", "[a]</p>", SCHEMA_ARRAY | SCHEMA_NULL},
        {"absent", "</p>", "anything</p>", "anything", SCHEMA_ANY},
    };
    json_t *tool = json_loads(TOOL, 0, NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        schema_builder *b = schema_open(NULL);
        grammar *g = finish(b, schema_property_rule(b, tool, cases[i].property, cases[i].end, "tool edit"));
        assert_true(matches(g, cases[i].good));
        assert_false(matches(g, cases[i].bad));
        assert_int_equal(schema_property_types(tool, cases[i].property), cases[i].types);
        grammar_close(g);
    }
    assert_contains(logged.data, "tool edit, property text: loosened, since maxLength");
    json_decref(tool);
}

static void stops_at_the_first_end(void **state)
{
    (void)state;
    static const char *const ENDS[] = {"a", "aab", "abab", "éaéé"}, *const LETTERS[] = {"a", "b", "é"};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT_OF(ENDS); i++) {
        schema_builder *b = schema_open(NULL);
        grammar *g = finish(b, schema_until_rule(b, ENDS[i]));
        for (int round = 0; round < 2000; round++) {
            bytes text = {0};
            for (int k = 0; k <= round % 8; k++)
                bytes_append_text(&text, LETTERS[random_bits(&seed) % COUNT_OF(LETTERS)]);
            const char *found = strstr(text.data, ENDS[i]);
            assert_int_equal(matches(g, text.data), found && strcmp(found, ENDS[i]) == 0);
            bytes_free(&text);
        }
        grammar_close(g);
    }
}

static void quotes_any_text(void **state)
{
    (void)state;
    static const char TEXT[] = "\"\\\n\r\x01 # é ::= [a]";
    bytes quoted = {0};
    schema_quote(&quoted, TEXT, strlen(TEXT));
    grammar *g = finish(schema_open(NULL), quoted.data);
    assert_true(matches(g, TEXT));
    grammar_close(g);
    bytes_free(&quoted);
}

static void keeps_sixty_tools_apart(void **state)
{
    (void)state;
    schema_builder *b = schema_open(NULL);
    bytes root = {0};
    for (int i = 0; i < 60; i++) {
        char label[32];
        snprintf(label, sizeof label, "tool t%d", i);
        json_t *tool = json_pack("{s{s{si}}s{s{ss}s{ssss}}}", "$defs", "n", "const", i, "properties", "n", "$ref",
                                 "#/$defs/n", "s", "type", "string", "pattern", "(?=a)");
        bytes_format(&root, "%s\"t%d\" %s", i ? " | " : "", i, schema_rule(b, tool, label));
        json_decref(tool);
    }
    grammar *g = finish(b, root.data);
    assert_true(matches(g, "t59{\"n\": 59, \"s\": \"b\"}"));
    assert_false(matches(g, "t59{\"n\": 58}"));
    assert_contains(logged.data, "tool t59, property s: loosened, since its pattern looks ahead");
    grammar_close(g);
    bytes_free(&root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_one_property),
        cmocka_unit_test(stops_at_the_first_end),
        cmocka_unit_test(quotes_any_text),
        cmocka_unit_test(keeps_sixty_tools_apart),
    };
    log_configure(LOG_INFO, keep_line, &logged);
    toy_open(&vocabulary);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    lexicon_close(vocabulary.words);
    bytes_free(&logged);
    return failed;
}
