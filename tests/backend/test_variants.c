/* The whole selftest, on each set of CPU kernels that this machine can run. */
#include "backend/devices.h"
#include "backend/selftest.h"
#include "support/unit.h"

#include <stdio.h>

/* Under AddressSanitizer the reference takes minutes for all cases. There the variants after the first, which differ
 * from it only in their kernels, run the cases that reach those: each weight type and each cache type. */
#ifdef __SANITIZE_ADDRESS__
static const char *const later_filter = "embed/,combine/,/rows=,/160x96,/history";
#else
static const char *const later_filter = NULL;
#endif

static void print_failure(void *device, const selftest_result *result)
{
    if (!result->passed)
        print_error("%s %s: error %g, bound %g: %s\n", (const char *)device, result->name, result->error, result->bound,
                    result->detail);
}

static void every_cpu_variant_agrees_with_the_reference(void **state)
{
    (void)state;
    assert_non_null(devices_variant("CPU", 0));
    int failed = 0;
    for (int i = 0; devices_variant("CPU", i); i++) {
        char name[64];
        snprintf(name, sizeof name, "CPU:%s", devices_variant("CPU", i));
        error err;
        int threads = i == 0 ? 2 : 1; /* the variants share their threading */
        backend *b = devices_open(name, threads, threads, &err);
        assert_non_null(b);
        selftest_totals totals;
        selftest_options options = {.filter = i == 0 ? NULL : later_filter, .report = print_failure, .context = name};
        assert_true(selftest_run(b, &options, &totals, &err));
        b->close(b);
        failed += totals.failed;
    }
    assert_int_equal(failed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_cpu_variant_agrees_with_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
