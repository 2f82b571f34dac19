/* The whole selftest, on each set of CPU kernels that this machine can run. */
#include "backend/devices.h"
#include "backend/selftest.h"
#include "support/unit.h"

#include <stdio.h>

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
        assert_true(selftest_run(b, &(selftest_options){.report = print_failure, .context = name}, &totals, &err));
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
