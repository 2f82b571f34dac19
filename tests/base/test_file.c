#include "files.h"

#include "base/aligned.h"
#include "base/direct_file.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/private_file.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <time.h>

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

static bool note_name(const char *name, void *names)
{
    bytes_format(names, "<%s>", name);
    return true;
}

/* Sets the size to zero, so that a second visit fails. */
static void compare_listed(const file_entry *file, void *context)
{
    file_facts *facts = context;
    assert_string_equal(file->name, "会話.bin");
    assert_true(file->bytes == facts->bytes && file->changed_ns == facts->changed_ns);
    facts->bytes = 0;
}

static void a_long_path_in_any_script_works(void **state)
{
    (void)state;
    bytes folder = {0}, names = {0};
    for (int i = 0; i < 30; i++)
        bytes_append_text(&folder, "モデル の 置き場 🔥/");
    assert_true(private_folder_make(folder.data, &err));
    char *path = file_join(folder.data, "会話.bin", &err), head[2], body[3];
    assert_true(file_write(path, "old", 3, &err));
    assert_true(private_file_write(path, &(file_parts){"ne", "wer", 2, 3}, &err));
    assert_true(private_file_read(path, &(file_parts){head, body, 2, 3}, &err));
    assert_memory_equal(body, "wer", 3);
    assert_false(private_file_read(path, &(file_parts){body, body, 3, 3}, &err));
    assert_contains(err.message, "cannot read");

    FILE *stream = file_open_stream(path, "ab");
    assert_true(stream && fputs("\n", stream) >= 0 && fclose(stream) == 0);
    assert_holds(path, "newer\n");
    file_facts facts;
    assert_true(private_file_describe(path, &facts) && facts.is_mine && facts.bytes == 6);
    assert_in_range(facts.changed_ns / 1000000000, time(NULL) - 3600, time(NULL) + 3600);
    assert_true(private_folder_free_bytes(folder.data) > 0);
    shared_file_list(folder.data, note_name, &names);
    assert_string_equal(names.data, "<会話.bin>");

    bytes_append_text(&folder, "inner");
    assert_true(private_folder_make(folder.data, &err));
    folder.data[folder.length - strlen("inner")] = 0;
    private_folder_list(folder.data, compare_listed, &facts);
    assert_int_equal(facts.bytes, 0);
    private_file_remove(path);
    assert_false(file_exists(path));
    free(path);
    bytes_free(&folder);
    bytes_free(&names);
}

enum { PIECES = 64, PIECE_BYTES = 3 * SECTOR_BYTES, LAST_PIECE_BYTES = 5000 };

typedef struct reading {
    direct_file *file;
    uint8_t *to;
    atomic_int failures;
} reading;

static void read_piece(void *context, int piece, int worker)
{
    (void)worker;
    reading *r = context;
    size_t at = (size_t)piece * PIECE_BYTES;
    r->failures += direct_file_read(r->file, r->to + at, at, piece < PIECES - 1 ? PIECE_BYTES : LAST_PIECE_BYTES) != 0;
}

static void many_threads_read_one_file_at_once(void **state)
{
    (void)state;
    static uint8_t data[(PIECES - 1) * PIECE_BYTES + LAST_PIECE_BYTES];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)(i % 251);
    assert_true(file_write("x", data, sizeof data, &err));
    file_map *map = file_map_open("x", &err);
    pool *readers = pool_open(8, &err);
    for (int cached = 0; cached < 2; cached++) {
        reading r = {direct_file_open(map, cached, &err), aligned_allocate(SECTOR_BYTES, PIECES * PIECE_BYTES)};
        memset(r.to, 0, sizeof data);
        pool_run(readers, 8, PIECES, read_piece, &r);
        assert_int_equal(r.failures, 0);
        assert_memory_equal(r.to, data, sizeof data);
        int code = direct_file_read(r.file, r.to, (uint64_t)1 << 32, SECTOR_BYTES);
        direct_file_explain(r.file, code, &err);
        assert_contains(err.message, "x: it has become shorter");
        direct_file_close(r.file);
        aligned_free(r.to);
    }
    pool_close(readers);
    file_map_close(map);
}

static void a_growing_file_is_renamed_while_open_and_linked(void **state)
{
    (void)state;
    for (int turn = 0; turn < 2; turn++) {
        shared_file *f = shared_file_open("part", &err);
        assert_true(shared_file_append(f, "abc", 3, &err));
        char text[8] = "";
        size_t count = sizeof text;
        assert_true(shared_file_read(f, 1, text, &count, &err));
        assert_string_equal(text, turn ? "bcabc" : "bc");
        if (turn)
            assert_true(shared_file_clear(f, &err) && shared_file_append(f, "whole", 5, &err) &&
                        shared_file_rename(f, "blob", &err));
        shared_file_close(f);
    }
    assert_true(file_make_folders("snapshot", &err) && file_write("snapshot/model", "stale", 5, &err));
    assert_true(shared_file_link("snapshot/model", "../blob", &err));
    assert_holds("snapshot/model", "whole");
    assert_true(file_is_same("snapshot/model", "blob") && !file_exists("part"));
}

static atomic_int lock_stage; /* 1 once the second comer waits, 2 once it has the lock */

static void note_waiting(int level, const char *line, void *context)
{
    (void)level, (void)line, (void)context;
    lock_stage = 1;
}

static void come_second(void *context)
{
    *(shared_file **)context = shared_file_lock("lock", "waiting", NULL);
    lock_stage = 2;
}

static void a_lock_keeps_the_second_comer_waiting(void **state)
{
    (void)state;
    log_configure(LOG_INFO, note_waiting, NULL);
    shared_file *first = shared_file_lock("lock", "waiting", &err), *second = NULL;
    assert_true(first && lock_stage == 0);
    thread *other = thread_start(come_second, &second, &err);
    while (!lock_stage)
        thread_give_way();
    assert_int_equal(lock_stage, 1);
    shared_file_close(first);
    thread_join(other);
    assert_non_null(second);
    shared_file_close(second);
    log_configure(LOG_INFO, NULL, NULL);
}

static void the_cache_folder_follows_its_variable(void **state)
{
    (void)state;
    assert_int_equal(setenv(CACHES_VARIABLE, "/利用者 a", 1), 0);
    char *path = file_cache_folder("shaders", &err);
    assert_string_equal(path, "/利用者 a/hearth/shaders");
    free(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(reads_what_was_written),
        scratch_test(released_pages_stay_readable),
        scratch_test(only_regular_files_are_mapped_or_replaced),
        scratch_test(a_file_appears_only_at_the_commit),
        scratch_test(a_long_path_in_any_script_works),
        scratch_test(many_threads_read_one_file_at_once),
        scratch_test(a_growing_file_is_renamed_while_open_and_linked),
        scratch_test(a_lock_keeps_the_second_comer_waiting),
        scratch_test(the_cache_folder_follows_its_variable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
