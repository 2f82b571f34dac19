/* A JSON Schema. None is refused, its grammar has no dead end, and whatever that allows is JSON. */
#include "fuzz/fuzz.h"

#include "grammar/schema.h"
#include "grammar/toy.h"
#include "text/json.h"

enum { MOST_TOKENS = 40 };

static toy vocabulary;

/* False if the text has not ended. */
static bool draw(const char *rules, uint64_t seed, bytes *text)
{
    error err;
    grammar *g = grammar_open(&(grammar_options){vocabulary.words, rules}, &err);
    if (!g)
        fuzz_fail("%s in\n%s", err.message, rules);
    for (int count = 0; count < MOST_TOKENS && !(count > 2 && grammar_may_end(g)); count++) {
        const uint64_t *mask = grammar_mask(g, &err);
        if (!mask) {
            REQUIRE(strstr(err.message, "ambiguous"));
            break;
        }
        int32_t token = toy_pick(&vocabulary, mask, (double)count / MOST_TOKENS, &seed);
        if (token < 0)
            fuzz_fail("nothing may follow \"%s\" in\n%s", text->length ? text->data : "", rules);
        if (vocabulary.tokens[token].ends_reply || !grammar_take(g, token, NULL))
            break;
        bytes_append(text, vocabulary.tokens[token].text, vocabulary.tokens[token].length);
    }
    bool is_whole = grammar_may_end(g);
    grammar_close(g);
    return is_whole;
}

/* With `property`, the value is that of a tool's argument between tags. */
static void check(const json_t *schema, const char *property, uint64_t seed)
{
    error err;
    schema_builder *b = schema_open(&err);
    bytes root = {0}, text = {0};
    bytes_format(&root, "root ::= %s\n",
                 property ? schema_property_rule(b, schema, property, "</p>", "tool")
                          : schema_rule(b, schema, "reply"));
    char *rules = schema_finish(b, root.data, &err);
    if (!rules)
        fuzz_fail("%s", err.message);
    if (draw(rules, seed, &text) && !property) {
        json_t *value = json_parse(text.data, text.length, &err);
        if (!value)
            fuzz_fail("%s in \"%s\"", err.message, text.data);
        json_decref(value);
    }
    free(rules);
    bytes_free(&root);
    bytes_free(&text);
}

bool fuzz_one(key_text input, error *err)
{
    if (!vocabulary.words)
        toy_open(&vocabulary);
    json_t *schema = json_parse(input.data, input.length, err);
    if (!schema)
        return false;
    check(schema, NULL, input.length);
    const char *property = json_object_iter_key(json_object_iter(json_object_get(schema, "properties")));
    if (property) {
        REQUIRE(schema_property_types(schema, property) <= SCHEMA_ANY);
        check(schema, property, input.length);
    }
    json_decref(schema);
    return true;
}

void fuzz_seeds(seed_sink *take)
{
    (void)take;
}
