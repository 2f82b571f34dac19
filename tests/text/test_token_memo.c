#include "support/unit.h"

#include "base/random.h"
#include "text/token_memo.h"

#include <stdio.h>
#include <stdlib.h>

static bool recalls(token_memo *memo, key_text text, const char *expected)
{
    bytes tokens = {0};
    bytes_append_text(&tokens, ">");
    bool found = token_memo_recall(memo, text, &tokens);
    assert_string_equal(tokens.data + 1, found ? expected : "");
    bytes_free(&tokens);
    return found;
}

static void keeps_what_is_in_use_within_its_budget(void **state)
{
    (void)state;
    enum { LARGE = TOKEN_MEMO_BYTES / 4 };
    char *filler = calloc(TOKEN_MEMO_BYTES, 1);
    token_memo *memo = token_memo_open(NULL);
    const key_text used = {"a\0b", 3}, unused = {"a\0c", 3}, huge = {filler, TOKEN_MEMO_BYTES};
    assert_false(recalls(memo, used, ""));
    token_memo_keep(memo, used, "1234", 4);
    token_memo_keep(memo, unused, "5678", 4);
    token_memo_keep(memo, huge, "9999", 4);
    assert_true(recalls(memo, unused, "5678"));
    assert_false(recalls(memo, huge, ""));
    for (size_t i = 0; i < 9; i++) {
        token_memo_keep(memo, (key_text){filler, LARGE + i}, "0000", 4);
        assert_true(recalls(memo, used, "1234"));
    }
    assert_false(recalls(memo, unused, ""));
    token_memo_close(memo);
    free(filler);
}

/* As the tokenizer does. A text's tokens follow from its number, and some have none. */
static bool recalls_or_keeps(token_memo *memo, unsigned number)
{
    char text[100], tokens[100] = "";
    key_text key = {text, (size_t)snprintf(text, sizeof text, "%0*u", (int)(number % 90), number)};
    if (number % 1000)
        snprintf(tokens, sizeof tokens, "%0*x", (int)(number % 83), number);
    if (recalls(memo, key, tokens))
        return true;
    token_memo_keep(memo, key, tokens, strlen(tokens));
    return false;
}

static void many_short_texts_get_their_own_tokens(void **state)
{
    (void)state;
    enum { TEXTS = 300000, RECENT = 20000 }; /* of about 100 bytes */
    token_memo *memo = token_memo_open(NULL);
    uint64_t seed = 1;
    for (unsigned number = 0; number < TEXTS; number++) {
        assert_false(recalls_or_keeps(memo, number));
        unsigned age = (unsigned)(random_bits(&seed) % RECENT);
        assert_true(age > number || recalls_or_keeps(memo, number - age));
    }
    assert_false(recalls_or_keeps(memo, 1));
    token_memo_close(memo);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_what_is_in_use_within_its_budget),
        cmocka_unit_test(many_short_texts_get_their_own_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
