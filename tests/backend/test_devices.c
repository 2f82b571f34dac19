#include "backend/devices.h"

#include "base/module.h"
#include "support/unit.h"

#include <stdio.h>

static void expect_device(const char *name, const char *expected)
{
    error err;
    backend *b = devices_open(name, 1, 1, &err);
    if (!b) {
        fail_msg("%s", err.message);
        return;
    }
    assert_string_equal(b->device.name, expected);
    b->close(b);
}

static void expect_refusal(const char *name, const char *reason)
{
    error err;
    assert_null(devices_open(name, 1, 1, &err));
    assert_contains(err.message, reason);
}

static void every_listed_device_opens_and_the_first_is_the_default(void **state)
{
    (void)state;
    device_info devices[MAX_DEVICES];
    int count = devices_list(devices);
    while (count && devices[count - 1].is_software)
        count--;
    assert_true(count >= 2);
    assert_string_equal(devices[count - 2].name, "CPU");
    assert_string_equal(devices[count - 1].name, "reference");
    for (int i = 0; i < count; i++)
        expect_device(devices[i].name, devices[i].name);
    expect_device(NULL, devices[0].name);
    expect_device("", devices[0].name);
}

static void the_cpu_has_several_names(void **state)
{
    (void)state;
    expect_device("none", "CPU");
    expect_device("cpu", "CPU");
    expect_device("NONE:Plain", "CPU");
    char best[64];
    snprintf(best, sizeof best, "CPU:%s", devices_variant("none", 0));
    expect_device(best, "CPU");
    assert_null(devices_variant("CPU", 99));
    assert_null(devices_variant("abacus", 0));
}

static void a_missing_device_is_refused_with_the_reason(void **state)
{
    (void)state;
    expect_refusal("abacus", "there is no device \"abacus\"");
    expect_refusal("CPU7", "CPU7");
    expect_refusal("CUDA0,CUDA1", "several devices");
    expect_refusal("CPU:mmx", "plain");
    expect_refusal("CPU:", "plain");
    expect_refusal("CUDA0",
                   "libhearth-cuda" MODULE_SUFFIX); /* tests are built in a folder of their own, without modules */
}

static void a_card_that_two_backends_reach_counts_once(void **state)
{
    (void)state;
    device_info d[] = {{"Vulkan0", "A", 8, 7, .luid = 5},
                       {"Vulkan1", "A", 8, 7},
                       {"ROCm0", "A", 8, 7},
                       {"ROCm1", "A", 8, 7},
                       {"D3D0", "B", 8, 7, .luid = 5},
                       {"D3D1", "C", 8, 7, .luid = 6},
                       {"CPU", "D", 8, 7},
                       {"reference", "E", 8, 7}};
    device_set_pci(&d[0], 0, 0, 0);
    device_set_pci(&d[1], 0, 3, 0);
    device_set_pci(&d[2], 0, 3, 0);
    device_set_pci(&d[3], 1, 3, 0);
    devices_mark_repeats(d, COUNT_OF(d));
    assert_string_equal(d[2].description, "A, the same card as Vulkan1");
    assert_string_equal(d[4].description, "B, the same card as Vulkan0");
    for (size_t i = 0; i < COUNT_OF(d); i++) {
        assert_int_equal(d[i].total_bytes, i == 2 || i == 4 ? 0 : 8);
        assert_int_equal(d[i].free_bytes, i == 2 || i == 4 ? 0 : 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_listed_device_opens_and_the_first_is_the_default),
        cmocka_unit_test(the_cpu_has_several_names),
        cmocka_unit_test(a_missing_device_is_refused_with_the_reason),
        cmocka_unit_test(a_card_that_two_backends_reach_counts_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
