#include "support/unit.h"

#include "base/bytes.h"
#include "base/common.h"
#include "base/random.h"
#include "grammar/toy.h"

#include <utf8proc.h>

static toy vocabulary;

static grammar *must_open(const char *text)
{
    error err;
    grammar *g = grammar_open(&(grammar_options){vocabulary.words, text}, &err);
    if (!g)
        fail_msg("%.200s: %s", text, err.message);
    return g;
}

static bool accepts(grammar *g, const char *text, size_t length)
{
    assert_true(grammar_rewind(g, 0, NULL));
    return grammar_take_bytes(g, text, length, NULL) && grammar_may_end(g);
}

static void assert_refused(const char *text, const char *message)
{
    error err;
    assert_null(grammar_open(&(grammar_options){vocabulary.words, text}, &err));
    assert_int_equal(err.status, HEARTH_INVALID);
    assert_contains(err.message, message);
}

static void repeat(bytes *out, const char *text, size_t count)
{
    while (count--)
        bytes_append_text(out, text);
}

static void reads_the_language(void **state)
{
    (void)state;
    static const struct {
        const char *grammar, *good[4], *bad[4];
    } cases[] = {
        {"root ::= \"a\" | \"b\" \"c\" |", {"a", "bc", ""}, {"b", "ac"}},
        {"\xef\xbb\xbf# note\r\nroot ::= # why\r\n  x-1 ( # more\r\n \"#\"\r\n) # end\r\nx-1::=\"a\"|\r\n\"b\"",
         {"a#", "b#"},
         {"a"}},
        {"root ::= \"\\x41\\u00e9\\U0001F600\\n\\r\\t\\\\\\\"\\[\\]\\-\"", {"Aé😀\n\r\t\\\"[]-"}, {"A"}},
        {"root ::= [a-cぁ-ゟ\\]-]+", {"abc", "あ]-"}, {"", "d", "ア"}},
        {"root ::= [^\\n\"] .", {"é\n", "😀日"}, {"\na", "a", "a\xff", "a\xed\xa0\x80"}},
        {"root ::= [-+z-a]", {"-", "+"}, {"z", ","}},
        {"root ::= \"ab\"* \"c\"+ \"d\"?", {"c", "ababccd"}, {"abbc", "ab", "cdd"}},
        {"root ::= \"a\"{2} \"b\"{ 1 , 2 } \"c\"{2,} \"d\"{0}", {"aabcc", "aabbccccc"}, {"abcc", "aabbbcc", "aabc"}},
        {"root ::= (\"a\"?){2,3} (\"\" | \"b\")** \"c\"{2}{2}", {"cccc", "aaabbcccc"}, {"aaaacccc", "cc"}},
        {"root ::= \"(\" root \")\" root |", {"", "(()())()"}, {"(", "())"}},
        {"root ::= \"a\"\nroot ::= \"b\"", {"b"}, {"a"}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        grammar *g = must_open(cases[i].grammar);
        for (size_t k = 0; k < 8; k++) {
            const char *text = k < 4 ? cases[i].good[k] : cases[i].bad[k - 4];
            if (text && accepts(g, text, strlen(text)) != (k < 4))
                fail_msg("%s is wrong about \"%s\"", cases[i].grammar, text);
        }
        grammar_close(g);
    }
}

static void names_the_line_and_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "no rule 'root'"},
        {"root ::= a\r\n\r\na ::= b", "line 3: the rule 'b' is not defined"},
        {"\nroot = \"a\"", "line 2: expected '::=', not '='"},
        {"root ::= \"a\n\n", "line 1: a quote is never closed"},
        {"root ::= [a-", "'[' is never closed"},
        {"root ::= []", "holds no character"},
        {"root ::= (\"a\"\n", "line 2: expected ')' before the end of the text"},
        {"root ::= \"a\")", "closes nothing"},
        {"root ::= *", "not '*'"},
        {"root ::= \"\\q\"", "after a backslash, not 'q'"},
        {"root ::= \"\\", "after a backslash"},
        {"root ::= \"\\x4\"", "hexadecimal"},
        {"root ::= \"\\ud800\"", "U+D800 is not a character"},
        {"root ::= \"\\UFFFFFFFF\"", "not a character"},
        {"root ::= \"\xff\"", "not UTF-8"},
        {"root ::= \"a\"{3,2}", "backwards"},
        {"root ::= \"a\"{,2}", "expected a number"},
        {"root ::= \"a\"{99999999999999999999}", "limit of 1000000000"},
        {"root ::= <nope>", "<nope> is not one token"},
        {"root ::= <think", "'<' is never closed"},
        {"root ::= <[9999]>", "no token 9999"},
        {"root ::= <[5-4]>", "backwards"},
        {"root ::= !\"a\"", "a token after '!'"},
        {"root ::= root \"a\" | \"a\"", "line 1: the rule 'root' is left-recursive"},
        {"root ::= a\na ::= b? c{0,9}\nb ::= \"b\"\nc ::= \"\" a", "line 2: the rule 'a' is left-recursive"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void classes_hold_exactly_their_characters(void **state)
{
    (void)state;
    static const uint32_t EDGES[] = {1, 0x7f, 0xc0, 0x7ff, 0x1000, 0x1fc0, 0xd7ff, 0xe000, 0xffff, 0x40000, 0x10ff80};
    uint64_t seed = 1;
    for (int round = 0; round < 60; round++) {
        uint32_t a = EDGES[random_bits(&seed) % COUNT_OF(EDGES)] + random_bits(&seed) % (round % 2 ? 2 : 100);
        uint32_t b = EDGES[random_bits(&seed) % COUNT_OF(EDGES)] + random_bits(&seed) % (round % 2 ? 2 : 100);
        bytes text = {0};
        bytes_format(&text, "root ::= [\\x00\\U%08x-\\U%08x]", MIN(a, b), MAX(a, b));
        grammar *g = must_open(text.data);
        for (uint32_t code = 1; code <= 0x10ffff; code += code - a + 300 < 400 || code - b + 300 < 400 ? 1 : 191) {
            uint8_t spelt[4];
            size_t length = (size_t)utf8proc_encode_char((int32_t)code, spelt);
            bool is_member = code >= MIN(a, b) && code <= MAX(a, b) && utf8proc_codepoint_valid((int32_t)code);
            assert_int_equal(accepts(g, (char *)spelt, length), is_member);
        }
        grammar_close(g);
        bytes_free(&text);
    }
}

static void counts_without_expanding(void **state)
{
    (void)state;
    grammar *g = must_open("root ::= .{65535,65536} | ((\"b\"{1000000000}){1000000000}){1000000000}");
    bytes text = {0};
    repeat(&text, "a", 65537);
    for (size_t length = 65534; length <= 65537; length++)
        assert_int_equal(accepts(g, text.data, length), length == 65535 || length == 65536);
    grammar_close(g);
    bytes_free(&text);
}

static void has_limits_on_nesting_and_size(void **state)
{
    (void)state;
    bytes text = {0};
    for (size_t depth = 256; depth <= 257; depth++) {
        bytes_truncate(&text, 0);
        bytes_append_text(&text, "root ::= ");
        repeat(&text, "(", depth);
        repeat(&text, ")", depth);
        if (depth == 256)
            grammar_close(must_open(text.data));
    }
    assert_refused(text.data, "limit of 256 levels");

    bytes_truncate(&text, strlen("root ::= "));
    repeat(&text, ".", 250000);
    assert_refused(text.data, "too large");

    bytes_truncate(&text, strlen("root ::= "));
    for (int i = 0; i < 100000; i++)
        bytes_format(&text, "r%d\nr%d ::= ", i, i);
    bytes_append_text(&text, "\"a\"");
    grammar *g = must_open(text.data);
    assert_true(accepts(g, "a", 1));
    grammar_close(g);
    bytes_free(&text);
}

static void copes_with_exponential_ambiguity(void **state)
{
    (void)state;
    bytes doubling = {0}, text = {0};
    bytes_append_text(&doubling, "root ::= r0*\nr60 ::= \"a\"\n");
    for (int i = 0; i < 60; i++)
        bytes_format(&doubling, "r%d ::= r%d \"x\"? | r%d \"y\"?\n", i, i + 1, i + 1);
    const char *grammars[] = {doubling.data, "root ::= ((\"a\"*)*)*", "root ::= (\"a\"+ \" \"?){1,5000}",
                              "root ::= \"a\" root \"b\"? | \"a\" root \"c\"? |"};
    repeat(&text, "a", 300);
    for (size_t i = 0; i < COUNT_OF(grammars); i++) {
        grammar *g = must_open(grammars[i]);
        assert_true(accepts(g, text.data, text.length));
        assert_non_null(grammar_mask(g, NULL));
        grammar_close(g);
    }
    bytes_free(&doubling);
    bytes_free(&text);
}

static void gives_up_on_boundless_ambiguity(void **state)
{
    (void)state;
    grammar *g = must_open("root ::= (((\"a\"{50,99} | \"a\"){50,99} | \"a\"){50,99} | \"a\"){50,99}");
    error err;
    int taken = 0;
    while (taken < 100000 && grammar_take(g, 'a', &err))
        taken++;
    assert_in_range(taken, 1, 99999);
    assert_contains(err.message, "too ambiguous");
    assert_false(grammar_allows(g, 'a'));
    assert_null(grammar_mask(g, NULL));
    grammar_close(g);

    bytes text = {0}; /* no single byte costs too much here, but all of them together do */
    repeat(&text, "a", 100000);
    g = must_open("root ::= (\"a\" | \"aa\"){100000}");
    assert_false(grammar_take_bytes(g, text.data, text.length, &err));
    assert_contains(err.message, "too ambiguous");
    grammar_close(g);
    bytes_free(&text);
}

static void survives_damaged_text(void **state)
{
    (void)state;
    static const char SOUND[] = "root ::= (a | \"é\\n\"){1,3} [^a-c\\x41]* !<[3,5-9]> # c\na ::= <think> . a? | \"\"\n";
    uint64_t seed = 2;
    int opened = 0;
    for (int round = 0; round < 3000; round++) {
        char text[sizeof SOUND];
        memcpy(text, SOUND, sizeof SOUND);
        for (int i = 0; i <= round % 3; i++)
            text[random_bits(&seed) % (sizeof SOUND - 1)] = SOUND[random_bits(&seed) % sizeof SOUND];
        error err = {0};
        grammar *g = grammar_open(&(grammar_options){vocabulary.words, text}, &err);
        assert_true(g ? grammar_mask(g, NULL) != NULL : err.status == HEARTH_INVALID);
        opened += g != NULL;
        grammar_close(g);
    }
    assert_in_range(opened, 100, 2900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_language),
        cmocka_unit_test(names_the_line_and_the_cause),
        cmocka_unit_test(classes_hold_exactly_their_characters),
        cmocka_unit_test(counts_without_expanding),
        cmocka_unit_test(has_limits_on_nesting_and_size),
        cmocka_unit_test(copes_with_exponential_ambiguity),
        cmocka_unit_test(gives_up_on_boundless_ambiguity),
        cmocka_unit_test(survives_damaged_text),
    };
    toy_open(&vocabulary);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    lexicon_close(vocabulary.words);
    return failed;
}
