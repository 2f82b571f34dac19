/* The check on first use, with the CPU standing in for a GPU. */
#include "support/scratch.h"

#include "backend/cpu/cpu.h"
#include "backend/first_use.h"
#include "base/file.h"
#include "support/unit.h"

static struct {
    int openings;
    bool is_faulty, is_missing;
    bool (*run)(program *compiled, const batch *work, results *out, error *err);
} card;

static bool run_wrongly(program *compiled, const batch *work, results *out, error *err)
{
    bool ran = card.run(compiled, work, out, err);
    if (ran && out->outputs[0] && work->wanted_count)
        ((float *)out->outputs[0])[0] += 1000;
    return ran;
}

static backend *open_card(const backend_options *options, error *err)
{
    (void)options;
    card.openings++;
    if (card.is_missing) {
        error_set(err, HEARTH_DEVICE, "unplugged");
        return NULL;
    }
    backend *b = cpu_backend_kind.open(&(backend_options){.threads = 1, .prompt_threads = 1}, err);
    assert_non_null(b);
    card.run = b->run;
    if (card.is_faulty)
        b->run = run_wrongly;
    return b;
}

static const backend_kind kind = {.open = open_card};
static const device_info usual = {"GPU0", "a card", .driver = "1.0", .features = "dot"};

static bool check(const device_info *device, const char *variant, error *err)
{
    card.openings = 0;
    return first_use_check(&(first_use){&kind, &(backend_options){.variant = variant}, device, "module"}, err);
}

static void begin(const char *folder)
{
    char path[sizeof scratch_folder + 16];
    snprintf(path, sizeof path, "%s/%s", scratch_folder, folder);
    assert_int_equal(setenv(CACHES_VARIABLE, path, 1), 0);
    assert_true(file_write("module", "first build", 11, NULL));
    card.is_faulty = card.is_missing = false;
}

static void a_pass_holds_until_the_device_driver_or_build_changes(void **state)
{
    (void)state;
    error err;
    begin("cache");
    assert_true(check(&usual, NULL, &err));
    assert_int_equal(card.openings, 1);

    card.is_missing = true; /* from here on, only what is remembered passes */
    assert_true(check(&usual, NULL, &err));
    assert_int_equal(card.openings, 0);
    device_info others[] = {usual, usual, usual, usual};
    others[0].driver[0]++, others[1].description[0]++, others[2].features[0]++, others[3].pci++;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(check(&others[i], NULL, &err));
    assert_false(check(&usual, "plain", &err));
    assert_true(check(&usual, NULL, &err));
    assert_true(file_write("module", "first built", 11, NULL));
    assert_false(check(&usual, NULL, &err));
    assert_string_equal(err.message, "unplugged");
}

/* A record holds for one release, so the kept one has @ in place of that. */
static void a_record_of_version_1_still_holds(void **state)
{
    (void)state;
    begin("cache");
    bytes kept = {0};
    assert_true(file_read(TESTS_DIR "/compatibility/files/checked.txt", 1024, &kept, NULL));
    char text[1024];
    int release_at = (int)strcspn(kept.data, "@");
    snprintf(text, sizeof text, "%.*s" HEARTH_VERSION "%s", release_at, kept.data, kept.data + release_at + 1);
    assert_true(file_make_folders("cache/hearth/checked", NULL));
    assert_true(file_write("cache/hearth/checked/f0940cf77f1ef8d4.txt", text, strlen(text), NULL));
    card.is_missing = true;
    assert_true(check(&usual, NULL, NULL));
    bytes_free(&kept);
}

static void wrong_results_are_an_error_that_is_not_remembered(void **state)
{
    (void)state;
    error err;
    begin("cache");
    card.is_faulty = true;
    assert_false(check(&usual, NULL, &err));
    assert_contains(err.message, "GPU0 failed its first check");
    assert_contains(err.message, "`hearth selftest -dev GPU0`");
    assert_contains(err.message, "(layer/");
    assert_int_equal(scratch_count(), 1);
}

static void a_cache_that_cannot_be_written_costs_only_time(void **state)
{
    (void)state;
    begin("module"); /* a file, where a folder should be */
    assert_true(check(&usual, NULL, NULL));
    card.is_missing = true;
    assert_false(check(&usual, NULL, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_pass_holds_until_the_device_driver_or_build_changes),
        scratch_test(a_record_of_version_1_still_holds),
        scratch_test(wrong_results_are_an_error_that_is_not_remembered),
        scratch_test(a_cache_that_cannot_be_written_costs_only_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
