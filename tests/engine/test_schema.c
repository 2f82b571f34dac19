#include "support/unit.h"

#include "base/common.h"
#include "grammar/grammar.h"

static void gives_a_grammar_for_the_schema(void **state)
{
    (void)state;
    static const lexicon_token TOKENS[] = {{"6", 1}, {"7", 1}, {"true", 4}};
    char *text = hearth_schema_grammar("\xef\xbb\xbf{\"type\": \"integer\",\r\n\"minimum\": 7, \"maximum\": 9}", NULL);
    assert_non_null(text);
    lexicon *words = lexicon_open(TOKENS, COUNT_OF(TOKENS), NULL);
    grammar *g = grammar_open(&(grammar_options){words, text}, NULL);
    assert_non_null(g);
    assert_int_equal(*grammar_mask(g, NULL), 1 << 1);
    grammar_close(g);
    lexicon_close(words);
    hearth_free(text);
}

static void refuses_what_is_no_schema(void **state)
{
    (void)state;
    static const char *const TEXTS[] = {NULL, "{", "[]", "7"};
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++) {
        error err;
        assert_null(hearth_schema_grammar(TEXTS[i], &err));
        assert_int_equal(err.status, HEARTH_INVALID);
        assert_contains(err.message, "JSON Schema");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gives_a_grammar_for_the_schema),
        cmocka_unit_test(refuses_what_is_no_schema),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
