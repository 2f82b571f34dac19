#include "support/unit.h"

#include "base/arena.h"
#include "base/bytes.h"

static void arena_items_are_zeroed_aligned_and_apart(void **state)
{
    (void)state;
    arena a = {0};
    unsigned char *items[200];
    for (size_t i = 0; i < 200; i++) {
        items[i] = arena_alloc(&a, i * i + 1, 1);
        assert_int_equal((uintptr_t)items[i] % 16, 0);
        assert_int_equal(items[i][0] | items[i][i * i], 0);
        memset(items[i], (int)i, i * i + 1);
    }
    for (size_t i = 0; i < 200; i++) {
        assert_int_equal(items[i][0], i);
        assert_int_equal(items[i][i * i], i);
    }
    assert_null(arena_alloc(&a, SIZE_MAX / 4, 8));
    arena_free(&a);
    assert_int_equal(a.total_bytes, 0);
}

static void bytes_grow_and_keep_their_first_failure(void **state)
{
    (void)state;
    bytes b = {0};
    for (int i = 0; i < 1000; i++)
        bytes_format(&b, "%03d,", i);
    assert_int_equal(b.length, 4000);
    assert_string_equal(b.data + 3992, "998,999,");
    bytes_truncate(&b, 3);
    bytes_append(&b, "", SIZE_MAX);
    bytes_append_text(&b, "lost");
    assert_true(b.failed);
    assert_string_equal(b.data, "000");
    bytes_free(&b);
}

static void errors_stay_one_line(void **state)
{
    (void)state;
    error err;
    assert_false(FAIL(&err, HEARTH_INVALID, "bad name %s", "a\nb\x1b[0m"));
    error_prefix(&err, "file %d", 7);
    assert_string_equal(err.message, "file 7: bad name a b [0m");
    assert_int_equal(err.status, HEARTH_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arena_items_are_zeroed_aligned_and_apart),
        cmocka_unit_test(bytes_grow_and_keep_their_first_failure),
        cmocka_unit_test(errors_stay_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
