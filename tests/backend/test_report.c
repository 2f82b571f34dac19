#include "backend/report.h"

#include "support/unit.h"

#include <stdio.h>

static void a_report_has_the_device_the_counts_and_the_first_failures(void **state)
{
    (void)state;
    test_report r = {{"ROCm0", "Radeon RX 7900 XT / XTX", 3u << 30, .driver = "HIP 6.4", .features = "gfx1100"},
                     .seed = 7,
                     .totals = {30, 20, 2},
                     .refusal = {.message = "it has no such kernels"}};
    report_add_variant(&r, "best");
    report_add_variant(&r, "plain");
    for (int i = 0; i < r.totals.failed; i++) {
        char name[32];
        snprintf(name, sizeof name, "project/Q4_K/rows=%d", i);
        report_add_failure(&r, name, "error 1");
    }
    bytes text = {0};
    report_write(&r, &text);
    assert_contains(text.data, "version   " HEARTH_VERSION "\nsystem    ");
    assert_contains(text.data, "device    ROCm0, Radeon RX 7900 XT / XTX, 3072 MiB\ndriver    HIP 6.4\n"
                               "features  gfx1100\nkernels   best, plain\nseed      7\n"
                               "failure   project/Q4_K/rows=0: error 1\n");
    assert_contains(text.data,
                    "rows=7: error 1\n2 not run, the last since it has no such kernels\n30 passed, 20 failed\n");
    bytes_free(&text);
}

static void a_report_holds_no_path(void **state)
{
    (void)state;
    static const char *const messages[] = {
        "/home/secret/x.so: no such file",
        "no file (/home/a secret/x.so)",
        "cannot read ~/secret",
        "in \"../secret\"",
        "C:\\Users\\a secret\\x.dll",
        "at d:/secret",
        "on \\\\secret\\share",
        "HOME=/secret",
    };
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        test_report r = {{"ROCm0"}};
        report_add_failure(&r, "case", messages[i]);
        error_set(&r.stop, HEARTH_DEVICE, "%s", messages[i]);
        bytes text = {0};
        report_write(&r, &text);
        assert_contains(text.data, "[path]\nstopped ");
        assert_null(strstr(text.data, "secret"));
        bytes_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_report_has_the_device_the_counts_and_the_first_failures),
        cmocka_unit_test(a_report_holds_no_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
