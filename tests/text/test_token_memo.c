#include "support/unit.h"

#include "text/token_memo.h"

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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(keeps_what_is_in_use_within_its_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
