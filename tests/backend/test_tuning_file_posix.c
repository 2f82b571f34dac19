/* The shaders' tuner, without a device. A driver's pipelines are kept in the same kind of file as its answers. */
#include "support/scratch.h"

#include "backend/shader/store.h"
#include "backend/shader/tuner.h"
#include "support/unit.h"

const uint64_t shaders_digest = 0x0123456789abcdefu;

static void version_1_still_opens(void **state)
{
    (void)state;
    assert_int_equal(setenv(CACHES_VARIABLE, scratch_folder, 1), 0);
    bytes kept = {0};
    assert_true(file_read(TESTS_DIR "/compatibility/files/tuning", 1024, &kept, NULL));
    assert_true(file_make_folders("hearth/shaders", NULL));
    assert_true(file_write("hearth/shaders/chip-3-32.tuning", kept.data, kept.length, NULL));
    bytes_free(&kept);

    tuner t;
    tuner_open(&t, &(device_traits){.identity = "chip", .features = 3, .subgroup = 32}, TUNING_LARGE);
    assert_int_equal(tuner_answer(&t, &(choice){"first", {1, 2, 3, 4, 5, 6}, 4}, 0), 3);
    assert_int_equal(tuner_answer(&t, &(choice){"second", {7}, 2}, 0), 1);
    assert_int_equal(tuner_answer(&t, &(choice){"second", {8}, 2}, 0), 0);
    tuner_close(&t);
}

static void its_tokens_are_in_every_table(void **state)
{
    (void)state;
    const step steps[] = {{STEP_EMBED, .embed.table = &(weight){.outputs = 70}},
                          {STEP_ROUTE, .route.by_token = &(weight){.outputs = 90}},
                          {STEP_ROUTE}};
    assert_int_equal(tuner_vocabulary(&(plan){steps, 3}), 70);
    assert_int_equal(tuner_vocabulary(&(plan){steps + 1, 2}), 90);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(version_1_still_opens),
                                       cmocka_unit_test(its_tokens_are_in_every_table)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
