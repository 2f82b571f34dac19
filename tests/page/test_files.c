/* Looking up the page's files. tests/server/test_page_and_tls.py compares their bytes with the sources. */
#include "base/common.h"
#include "page/page.h"
#include "support/unit.h"

static void the_root_is_the_page(void **state)
{
    (void)state;
    const page_file *page = page_find("/");
    assert_non_null(page);
    assert_ptr_equal(page, page_find("/index.html"));
    assert_string_equal(page->content_type, "text/html; charset=utf-8");
    assert_memory_equal(page->bytes, "<!doctype html>", 15);
}

static void other_paths_find_nothing(void **state)
{
    (void)state;
    static const char *const paths[] = {"", "index.html", "//", "/index", "/index.html/", "/../index.html", "/props"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_null(page_find(paths[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_root_is_the_page),
        cmocka_unit_test(other_paths_find_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
