#include "cli/commands.h"

#include "base/common.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct tally {
    bool verbose, has_failed;
} tally;

static void report(const char *name, bool passed, const char *detail, void *context)
{
    tally *t = context;
    t->has_failed |= !passed;
    if (passed && !t->verbose)
        return;
    printf("%s %s%s%s\n", passed ? "ok  " : "FAIL", name, *detail ? ": " : "", detail);
    fflush(stdout); /* the next case may crash */
}

static void report_refusal(const char *name, const char *why, void *context)
{
    const tally *t = context;
    (void)why;
    if (t->verbose)
        printf("skip %s\n", name);
}

static void report_summary(const char *text, void *context)
{
    (void)context;
    fputs(text, stdout);
}

bool run_selftest(settings *s, error *err)
{
    tally t = {.verbose = s->verbose};
    hearth_selftest_options options = {
        .size = sizeof options,
        .device = s->model.device,
        .filter = s->selftest.filter,
        .threads = MAX(0, s->model.threads),
        .seed = s->selftest.seed,
        .report = report,
        .report_context = &t,
        .report_refusal = report_refusal,
        .report_summary = report_summary,
    };
    bool ok = hearth_selftest(&options, err);
    if (t.has_failed)
        error_prefix(err, "with --seed %" PRIu32, s->selftest.seed);
    return ok;
}
