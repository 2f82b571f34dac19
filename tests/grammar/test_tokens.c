#include "support/unit.h"

#include "base/common.h"
#include "base/random.h"
#include "grammar/toy.h"

static toy vocabulary;

static grammar *open_with(const char *text, const int32_t *spelt, int spelt_count, size_t cache_bytes)
{
    error err;
    grammar *g = grammar_open(&(grammar_options){vocabulary.words, text, spelt, spelt_count, cache_bytes}, &err);
    if (!g)
        fail_msg("%s: %s", text, err.message);
    return g;
}

static bool allows(grammar *g, int32_t token)
{
    bool allowed = grammar_allows(g, token);
    assert_int_equal(toy_in_mask(grammar_mask(g, NULL), token), allowed);
    return allowed;
}

static void take(grammar *g, int32_t token)
{
    assert_true(allows(g, token));
    assert_true(grammar_take(g, token, NULL));
}

static void refuses_control_tokens_unless_spelt(void **state)
{
    (void)state;
    grammar *g = open_with("root ::= .* \"<|call|>\"", (int32_t[]){TOY_THINK, TOY_CALL_END}, 2, 0);
    assert_true(allows(g, TOY_THINK) && allows(g, TOY_TAG));
    assert_false(allows(g, TOY_THOUGHT) || allows(g, TOY_NOTHING) || allows(g, TOY_END));
    assert_false(grammar_allows(g, -1) || grammar_allows(g, vocabulary.count));
    take(g, TOY_CALL_END);
    assert_true(grammar_may_end(g) && allows(g, TOY_END));
    grammar_close(g);

    g = open_with("root ::= .* \"!\"", (int32_t[]){TOY_CALL_END}, 1, 0);
    assert_false(allows(g, TOY_CALL_END)); /* its text fits, but the reply would be cut short */
    grammar_close(g);

    error err;
    assert_null(grammar_open(&(grammar_options){vocabulary.words, "root ::=", (int32_t[]){9999}, 1}, &err));
    assert_contains(err.message, "9999");
}

static void matches_named_tokens_whole(void **state)
{
    (void)state;
    grammar *g = open_with("root ::= <think> !</think>* </think> \"a\" <[48,50-52]> .* <b>", NULL, 0, 0);
    assert_false(allows(g, '<'));
    take(g, TOY_THINK);
    assert_false(allows(g, TOY_END) || allows(g, TOY_NOTHING));
    take(g, 0xff);
    take(g, TOY_THOUGHT);
    take(g, 'a');
    assert_false(allows(g, 49) || allows(g, 53) || allows(g, toy_find(&vocabulary, "0")));
    take(g, 52);
    assert_false(allows(g, 48) || allows(g, TOY_THINK)); /* a named token is not text */
    take(g, TOY_TAG);
    assert_true(grammar_may_end(g));
    assert_false(allows(g, 'a'));
    grammar_close(g);
}

static void follows_characters_across_tokens(void **state)
{
    (void)state;
    grammar *g = open_with("root ::= [日本]{2}", NULL, 0, 0);
    assert_false(allows(g, 0xe5) || allows(g, toy_find(&vocabulary, "日本語")));
    take(g, toy_find(&vocabulary, "\xe6\x97"));
    take(g, toy_find(&vocabulary, "\xa5\xe6"));
    assert_false(allows(g, 0x98) || allows(g, TOY_END));
    assert_true(grammar_take_bytes(g, "\x9c\xac", 2, NULL));
    assert_true(allows(g, TOY_END));
    grammar_close(g);
}

static void stays_after_a_refusal_and_rewinds(void **state)
{
    (void)state;
    for (size_t cache_bytes = 0; cache_bytes <= 1; cache_bytes++) {
        grammar *g = open_with("root ::= \"abcdefghijklmnopqrstuvwxyz\"", NULL, 0, cache_bytes);
        error err = {0};
        assert_true(grammar_take_bytes(g, "abc", 3, NULL));
        assert_false(grammar_take_bytes(g, "dx", 2, NULL) || grammar_take(g, 'x', &err));
        assert_int_equal(err.status, HEARTH_INVALID);
        take(g, 'd');
        assert_true(grammar_take_bytes(g, "efghijklmnopqrstuvwxy", 21, NULL));
        assert_int_equal(grammar_steps(g), 3);
        assert_false(grammar_rewind(g, 4, NULL));
        assert_true(grammar_rewind(g, 2, NULL) && allows(g, 'e') && !allows(g, 'z'));
        assert_true(grammar_rewind(g, 0, NULL) && allows(g, 'a') && !allows(g, 'e'));
        grammar_close(g);
    }
}

/* The mask comes from a grammar that may forget at every turn; the verdicts, from one that never makes a mask. */
static void compare_along_a_walk(const char *text, size_t cache_bytes, uint64_t seed)
{
    const int32_t spelt[] = {TOY_THINK, TOY_CALL_END};
    grammar *masked = open_with(text, spelt, 2, cache_bytes), *checked = open_with(text, spelt, 2, 0);
    for (int step = 0; step < 60; step++) {
        const uint64_t *mask = grammar_mask(masked, NULL);
        assert_non_null(mask);
        for (int32_t token = 0; token < ROUND_UP(vocabulary.count, 64); token++)
            if (toy_in_mask(mask, token) != grammar_allows(checked, token))
                fail_msg("%s: the mask is wrong about token %d at step %d", text, token, step);
        int32_t token = toy_pick(&vocabulary, mask, 0.02, &seed);
        assert_true(token >= 0);
        if (vocabulary.tokens[token].ends_reply || random_bits(&seed) % 16 == 0) {
            size_t steps = random_bits(&seed) % (grammar_steps(masked) + 1);
            assert_true(grammar_rewind(masked, steps, NULL) && grammar_rewind(checked, steps, NULL));
        } else {
            assert_true(grammar_take(masked, token, NULL) && grammar_take(checked, token, NULL));
        }
    }
    grammar_close(masked);
    grammar_close(checked);
}

static void masks_agree_with_single_checks(void **state)
{
    (void)state;
    static const char *const GRAMMARS[] = {
        "root ::= .*",
        "root ::= (\"\\\"\" ([^\"\\\\\\x00-\\x1f] | \"\\\\\" [n\"]){2,27} \"\\\"\" [,}])+",
        "root ::= .{23} | [^é]{0,3}",
        "root ::= .{0,24} \"\\n\"",
        "root ::= [^<]{0,4} (\"</\" | \"<think>\") [^\\U0001F600]*",
        "root ::= .* \"a\" .{5}",
        "root ::= [^a] .{0,2} | \"a\" .{0,9}",
        "root ::= (\"(\" root \")\" | [ab]+ | [日本語é])*",
        "root ::= (!<[65-90,126-200]> | <think> \"a\" | \"ab\" </think> | <b>){1,9} \"<|call|>\"",
    };
    for (size_t i = 0; i < COUNT_OF(GRAMMARS); i++)
        for (uint64_t seed = 0; seed < 6; seed++)
            compare_along_a_walk(GRAMMARS[i], seed % 3 ? 0 : 1, seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_control_tokens_unless_spelt), cmocka_unit_test(matches_named_tokens_whole),
        cmocka_unit_test(follows_characters_across_tokens),    cmocka_unit_test(stays_after_a_refusal_and_rewinds),
        cmocka_unit_test(masks_agree_with_single_checks),
    };
    toy_open(&vocabulary);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    lexicon_close(vocabulary.words);
    return failed;
}
