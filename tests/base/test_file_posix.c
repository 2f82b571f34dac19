#include "files.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void a_pipe_is_neither_mapped_nor_replaced(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_null(file_map_open("pipe", &err));
    assert_contains(err.message, "pipe is not a regular file");
    assert_null(file_writer_open("pipe", &err));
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
        scratch_test(a_pipe_is_neither_mapped_nor_replaced),
        scratch_test(a_failed_write_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
