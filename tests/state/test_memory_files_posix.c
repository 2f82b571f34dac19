/* The cache folder among modes, pipes and limits. */
#include "memory_tests.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void files_are_private(void **unused)
{
    (void)unused;
    cost_after_restart(0);
    struct stat about;
    assert_true(stat("cache", &about) == 0 && (about.st_mode & 0777) == 0700);
    assert_true(stat(list_folder()->paths[0], &about) == 0 && (about.st_mode & 0777) == 0600);
}

static void a_pipe_a_link_or_a_folder_in_place_of_a_file_is_passed_over(void **unused)
{
    (void)unused;
    assert_true(file_write("elsewhere", text, 1000, NULL));
    for (int kind = 0; kind < 6; kind++) {
        empty_folder();
        cost_after_restart(0);
        stand_in *early = kind < 3 ? NULL : open_recurrent(700, 0, "cache", PLENTY);
        const listing *files = list_folder();
        for (int i = 0; i < files->count; i++) {
            const char *path = files->paths[i];
            unlink(path);
            assert_int_equal(kind % 3 == 0   ? mkfifo(path, 0600)
                             : kind % 3 == 1 ? symlink("../elsewhere", path)
                                             : mkdir(path, 0700),
                             0);
        }
        stand_in *s = early ? early : open_recurrent(700, 0, "cache", PLENTY);
        assert_int_equal(stand_in_ask(s, text, 600, 600), 600);
        stand_in_close(s);
        assert_int_equal(cost_after_restart(0), kind % 3 == 2 ? 600 : 8);
        assert_int_equal(shared_file_size("elsewhere"), 1000);
    }
}

static void a_full_disk_costs_only_a_log_line(void **unused)
{
    (void)unused;
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){500, usual.rlim_max});
    stand_in *s = open_recurrent(700, PLENTY, "cache", PLENTY);
    stand_in_ask(s, text, 600, 650);
    stand_in_rest(s);
    int cost = stand_in_ask(s, text, 600, 650);
    stand_in_close(s);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(cost, 8);
    assert_contains(last_line, "not being saved");
    assert_int_equal(list_folder()->count, 0);
    assert_int_equal(cost_after_restart(0), 600);
}

static void a_read_only_folder_is_still_read(void **unused)
{
    (void)unused;
    const uid_t usual = geteuid(), nobody = 65534;
    if (usual == 0 && (chown(".", nobody, (gid_t)-1) || seteuid(nobody))) /* root may write anywhere */
        skip();
    cost_after_restart(0);
    chmod("cache", 0500);
    text[599]++;
    last_line[0] = 0;
    int cost = cost_after_restart(0);
    chmod("cache", 0700);
    assert_int_equal(seteuid(usual), 0);
    assert_int_equal(cost, 8);
    assert_contains(last_line, "not being saved");
}

static void another_users_files_are_neither_read_nor_removed(void **unused)
{
    (void)unused;
    cost_after_restart(0);
    const listing *files = list_folder();
    int count = files->count;
    for (int i = 0; i < count; i++)
        if (chown(files->paths[i], geteuid() + 1, (gid_t)-1)) /* only root may */
            skip();
    stand_in_close(open_recurrent(100, 0, "cache", 1));
    assert_int_equal(list_folder()->count, count);
    assert_int_equal(cost_after_restart(0), 600);
}

int main(void)
{
    log_configure(LOG_NOTICE, keep_line, NULL);
    const struct CMUnitTest tests[] = {
        scratch_test(files_are_private),
        scratch_test(a_pipe_a_link_or_a_folder_in_place_of_a_file_is_passed_over),
        scratch_test(a_full_disk_costs_only_a_log_line),
        scratch_test(a_read_only_folder_is_still_read),
        scratch_test(another_users_files_are_neither_read_nor_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
