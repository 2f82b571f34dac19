/* The selftest on the GPU backend's real host code and kernels, with the emulator in place of a chip.
 * Arguments: a filter for the cases, and the shared memory of a block in KiB. */
#include "backend/gpu/runtime.h"
#include "backend/selftest.h"

#include <stdio.h>
#include <stdlib.h>

enum { SKIPPED = 77 };

extern const backend_kind hearth_backend_kind;
extern gpu_properties emulated_properties;

static void report(void *context, const selftest_result *result)
{
    (void)context;
    printf("%s %s: %.2g (bound %g) %s\n", result->passed ? "ok  " : "FAIL", result->name, result->error, result->bound,
           result->detail);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    if (!__builtin_cpu_supports("avx2")) {
        puts("skipped: the emulator needs AVX2");
        return SKIPPED;
    }
    if (argc > 2)
        emulated_properties.shared_per_block = emulated_properties.shared_per_processor = (int)strtol(argv[2], NULL, 10)
                                                                                          << 10;
    error err;
    selftest_totals totals = {0};
    selftest_options options = {.filter = argc > 1 && *argv[1] ? argv[1] : NULL, .seed = 1, .report = report};
    backend *b = hearth_backend_kind.open(&(backend_options){0}, &err);
    if (!b || !selftest_run(b, &options, &totals, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    b->close(b);
    if (totals.refused)
        printf("%d not run for lack of kernels\n", totals.refused);
    printf("%d passed, %d failed\n", totals.passed, totals.failed);
    return totals.failed != 0;
}
