#include "support/unit.h"

#include "base/common.h"
#include "base/random.h"
#include "sample/matcher.h"

#include <stdlib.h>

enum { TEXTS = 3 };

static void random_text(char *text, size_t length, uint64_t *seed)
{
    for (size_t i = 0; i < length; i++)
        text[i] = (char)('a' + random_bits(seed) % 2);
    text[length] = '\0';
}

/* Where the first of the texts begins: whole if `whole` is set, else also cut off by the end. */
static size_t first_start(const char *stream, size_t length, const char *const texts[TEXTS], bool whole)
{
    for (size_t at = 0; at < length; at++)
        for (int i = 0; i < TEXTS; i++)
            if ((!whole || strlen(texts[i]) <= length - at) &&
                !strncmp(stream + at, texts[i], MIN(strlen(texts[i]), length - at)))
                return at;
    return length;
}

static void texts_are_found_across_any_pieces(void **unused)
{
    (void)unused;
    for (uint64_t seed = 0, trial = 0; trial < 3000; trial++) {
        char stream[41], written[TEXTS][9];
        random_text(stream, 40, &seed);
        for (int i = 0; i < TEXTS; i++)
            random_text(written[i], 8 - random_bits(&seed) % (2 + 3 * (uint64_t)i), &seed);
        const char *const texts[] = {written[0], written[1], written[2], ""};
        matcher *m = matcher_open((matcher_texts){"texts", texts, COUNT_OF(texts)}, NULL);
        matcher_state state = 0;
        match found = {0};
        for (size_t fed = 0; fed < 36 && !found.text;) {
            size_t length = random_bits(&seed) % 5;
            found = matcher_feed(m, &state, stream + fed, length);
            fed += length;
            assert_int_equal(found.text != NULL, first_start(stream, fed, texts, true) < fed);
            size_t start = fed - (found.text ? found.back_bytes : matcher_partial_bytes(m, state));
            assert_int_equal(start, first_start(stream, fed, texts, found.text != NULL));
            if (found.text)
                assert_memory_equal(stream + start, found.text, strlen(found.text));
        }
        matcher_close(m);
    }
}

static void too_much_text_is_refused(void **unused)
{
    (void)unused;
    char *text = calloc(MAX_MATCHER_BYTES + 1, 1);
    assert_non_null(text);
    memset(text, 'a', MAX_MATCHER_BYTES);
    const char *const texts[] = {text, "b"};
    error err;
    matcher *m = matcher_open((matcher_texts){"stop texts", texts, 1}, &err);
    assert_int_equal(matcher_feed(m, &(matcher_state){0}, text, MAX_MATCHER_BYTES).back_bytes, MAX_MATCHER_BYTES);
    matcher_close(m);
    assert_null(matcher_open((matcher_texts){"stop texts", texts, 2}, &err));
    assert_contains(err.message, "stop texts pass the limit of 1048576 bytes");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(texts_are_found_across_any_pieces),
        cmocka_unit_test(too_much_text_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
