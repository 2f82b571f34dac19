/* `hearth selftest` without the libraries that the rest of the program needs, for a cross build.
 *
 *   selftest VARIANT [FILTER]
 *
 * VARIANT must be the one that the processor gets by default, so this checks the choice too. */
#include "backend/selftest.h"
#include "backend/devices.h"

#include <stdio.h>
#include <string.h>

static void print_failure(void *context, const selftest_result *result)
{
    (void)context;
    if (!result->passed)
        printf("FAIL %s: error %g, bound %g: %s\n", result->name, result->error, result->bound, result->detail);
}

int main(int count, char **arguments)
{
    if (count < 2 || count > 3) {
        fputs("usage: selftest VARIANT [FILTER]\n", stderr);
        return 2;
    }
    const char *variant = devices_variant("CPU", 0);
    if (strcmp(variant, arguments[1]) != 0) {
        fprintf(stderr, "this processor gets the kernels %s, not %s\n", variant, arguments[1]);
        return 1;
    }
    error err;
    selftest_totals totals = {0};
    backend *b = devices_open("CPU", 2, 2, &err);
    bool ran =
        b && selftest_run(b, &(selftest_options){.filter = arguments[2], .report = print_failure}, &totals, &err);
    if (b)
        b->close(b);
    if (!ran) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("%s: %d passed, %d failed\n", variant, totals.passed, totals.failed);
    return totals.failed != 0;
}
