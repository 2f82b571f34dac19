/* The selftest on the GPU backend's real host code and kernels, with the emulator in place of a chip.
 * Arguments: the chip, and a filter for the cases. */
#include "backend/gpu/runtime.h"
#include "backend/selftest.h"
#include "gpu/emulator.h"

#include <stdio.h>
#include <string.h>

enum { SKIPPED = 77 };

extern const backend_kind hearth_backend_kind;

static const emulated_chip chips[] = {
#if HAS_MMA
    {"sm_86", 99 << 10, 100 << 10, 32}, /* the shared memory of most consumer cards */
    {"sm_75", 64 << 10, 64 << 10, 32},
    {"sm_80", 163 << 10, 164 << 10, 32, .has_hbm = true},
#else
    {"gfx1201", 64 << 10, 64 << 10, 32, 12, true}, {"gfx1100", 64 << 10, 64 << 10, 32, 11, true},
    {"gfx1030", 64 << 10, 64 << 10, 32, 10, true}, {"gfx1010", 64 << 10, 64 << 10, 32, 10, false},
    {"gfx906", 64 << 10, 64 << 10, 64, 9, true},
#endif
};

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
    for (size_t i = 0; i < COUNT_OF(chips) && argc > 1; i++)
        if (strcmp(argv[1], chips[i].name) == 0)
            emulated = chips[i];
    if (!emulated.name) {
        fprintf(stderr, "usage: %s CHIP [FILTER], with a chip such as %s\n", argv[0], chips[0].name);
        return 2;
    }
    error err;
    selftest_totals totals = {0};
    selftest_options options = {.filter = argc > 2 ? argv[2] : NULL, .seed = 1, .report = report};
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
