#include "support/scratch.h"

#include "base/file.h"
#include "support/unit.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static error err;

static void assert_holds(const char *path, const char *text)
{
    bytes content = {0};
    assert_true(file_read(path, 100, &content, &err));
    assert_string_equal(content.data, text);
    bytes_free(&content);
}

static void reads_what_was_written(void **state)
{
    (void)state;
    assert_true(file_make_folders("a b/café/", &err) && file_make_folders("a b/café", &err));
    char *path = file_join("a b/café/", "x", &err);
    assert_string_equal(path, "a b/café/x");
    assert_true(file_write(path, "\xef\xbb\xbftext", 7, &err));
    assert_true(file_exists(path) && !file_is_folder(path) && file_is_same(path, "./a b/café/x"));
    assert_false(file_is_same(path, "a b"));
    assert_holds(path, "\xef\xbb\xbftext");

    bytes content = {0};
    assert_true(file_read_text(path, 7, &content, &err));
    assert_string_equal(content.data, "text");
    assert_false(file_read(path, 6, &content, &err));
    assert_contains(err.message, "limit of 6 bytes");
    assert_false(file_make_folders("a b/café/x/y", &err));
    assert_true(file_write(path, NULL, 0, &err));
    assert_holds(path, "");
    bytes_free(&content);
    free(path);
}

static void released_pages_stay_readable(void **state)
{
    (void)state;
    static uint8_t data[200000];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)(i % 251);
    assert_true(file_write("x", data, sizeof data, &err));
    file_map *map = file_map_open("x", &err);
    assert_int_equal(map->bytes, sizeof data);
    file_release_pages(map->data + 5, sizeof data - 9);
    assert_memory_equal(map->data, data, sizeof data);
    file_map_close(map);
}

static void only_regular_files_are_mapped_or_replaced(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_null(file_map_open("pipe", &err));
    assert_contains(err.message, "pipe is not a regular file");
    assert_null(file_writer_open("pipe", &err));
    assert_null(file_writer_open(".", &err));
    assert_null(file_writer_open("absent/x", &err));
    assert_contains(err.message, "cannot write absent/x");
    assert_null(file_map_open("absent", &err));
    assert_contains(err.message, "cannot open absent");
}

static void a_file_appears_only_at_the_commit(void **state)
{
    (void)state;
    assert_true(file_write("x", "old", 3, &err));
    for (int commit = 0; commit < 2; commit++) {
        file_writer *w = file_writer_open("x", &err);
        assert_true(file_writer_reserve(w, 100, &err) && file_writer_append(w, "newer", 5, &err));
        assert_holds("x", "old");
        assert_true(!commit || file_writer_commit(w, &err));
        file_writer_close(w);
        assert_holds("x", commit ? "newer" : "old");
        assert_int_equal(scratch_count(), 1);
    }
}

static void a_failed_write_keeps_the_old_file(void **state)
{
    (void)state;
    assert_true(file_write("x", "old", 3, &err));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max});
    bool written = file_write("x", "longer", 6, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(written);
    assert_contains(err.message, "cannot write x");
    assert_holds("x", "old");
    assert_int_equal(scratch_count(), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(reads_what_was_written),
        scratch_test(released_pages_stay_readable),
        scratch_test(only_regular_files_are_mapped_or_replaced),
        scratch_test(a_file_appears_only_at_the_commit),
        scratch_test(a_failed_write_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
