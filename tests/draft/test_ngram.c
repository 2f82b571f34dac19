#include "support/unit.h"

#include "base/random.h"
#include "draft/ngram.h"

#include <stdlib.h>

static void fill(uint64_t seed, int32_t *tokens, int count, int vocabulary)
{
    for (int i = 0; i < count; i++)
        tokens[i] = (int32_t)(random_bits(&seed) % (uint64_t)vocabulary);
}

static void the_longest_match_beats_the_latest(void **unused)
{
    (void)unused;
    const int32_t text[] = {1, 2, 3, 4, 50, 51, 52, 9, 3, 4, 60, 7, 1, 2, 3, 4}, expected[] = {50, 51, 52};
    ngram_index x = {0};
    ngram_follow(&x, text, 7, 0);
    assert_int_equal(x.match, 0);
    ngram_follow(&x, text, COUNT_OF(text), 7);
    assert_int_equal(x.match, 4);
    int32_t guess[3];
    ngram_guess(&x, text, guess, 3);
    assert_memory_equal(guess, expected, sizeof guess);
    ngram_free(&x);
}

static void a_loop_is_guessed_past_the_end_of_the_text(void **unused)
{
    (void)unused;
    const int32_t text[] = {9, 1, 2, 1, 2}, expected[] = {1, 2, 1, 2, 1};
    ngram_index x = {0};
    ngram_follow(&x, text, COUNT_OF(text), 0);
    int32_t guess[5];
    ngram_guess(&x, text, guess, 5);
    assert_memory_equal(guess, expected, sizeof guess);
    ngram_free(&x);
}

/* Few different tokens, so that short matches mislead. The table grows on the way. */
static void a_copy_is_taken_up_again_after_each_edit(void **unused)
{
    (void)unused;
    enum { BEFORE = 130000, COPIED = 2000, EDITS = 40, VOCABULARY = 200 };
    int32_t *text = malloc((BEFORE + COPIED) * sizeof *text);
    fill(1, text, BEFORE, VOCABULARY);
    ngram_index x = {0};
    ngram_follow(&x, text, BEFORE, 0);
    int wrong = 0;
    for (int i = 0; i < COPIED; i++) {
        text[BEFORE + i] = i % (COPIED / EDITS) == 30 ? VOCABULARY + i : text[500 + i];
        wrong += !x.match || text[x.source] != text[BEFORE + i];
        ngram_follow(&x, text, BEFORE + i + 1, BEFORE + i);
    }
    assert_in_range(wrong, EDITS, 2 * EDITS + 16);
    ngram_free(&x);
    free(text);
}

static void every_match_is_real_whatever_is_taken_back(void **unused)
{
    (void)unused;
    int32_t text[3000];
    uint64_t chance = 5;
    ngram_index x = {0};
    int matches = 0, rounds = 0;
    for (int count = 0; count < (int)COUNT_OF(text) - 3; rounds++) {
        int kept = random_unit(&chance) < 0.1 ? count - (int)(random_bits(&chance) % 8) : count;
        kept = MAX(kept, 0);
        count = kept + (int)(random_bits(&chance) % 3);
        fill(random_bits(&chance), text + kept, count - kept, 3);
        ngram_follow(&x, text, count, kept);
        if (!x.match)
            continue;
        matches++;
        assert_in_range(x.source, x.match, count - 1);
        assert_memory_equal(text + x.source - x.match, text + count - x.match, (size_t)x.match * sizeof *text);
    }
    assert_true(matches > rounds * 9 / 10);
    ngram_free(&x);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_match_beats_the_latest),
        cmocka_unit_test(a_loop_is_guessed_past_the_end_of_the_text),
        cmocka_unit_test(a_copy_is_taken_up_again_after_each_edit),
        cmocka_unit_test(every_match_is_real_whatever_is_taken_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
