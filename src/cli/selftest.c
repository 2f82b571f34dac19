#include "cli/commands.h"

#include "base/common.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct tally {
    bool verbose;
    int passed, failed, refused;
    error last_refusal;
} tally;

static void report(const char *name, bool passed, const char *detail, void *context)
{
    tally *t = context;
    t->passed += passed;
    t->failed += !passed;
    if (passed && !t->verbose)
        return;
    printf("%s %s%s%s\n", passed ? "ok  " : "FAIL", name, *detail ? ": " : "", detail);
    fflush(stdout); /* the next case may crash */
}

static void report_refusal(const char *name, const char *why, void *context)
{
    tally *t = context;
    t->refused++;
    snprintf(t->last_refusal.message, sizeof t->last_refusal.message, "%s", why);
    if (t->verbose)
        printf("skip %s\n", name);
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
    };
    bool ok = hearth_selftest(&options, err);
    if (t.failed)
        error_prefix(err, "with --seed %" PRIu32, s->selftest.seed);
    if (t.refused)
        printf("%d not run, since %s\n", t.refused, t.last_refusal.message);
    if (t.passed || t.failed)
        printf("%d passed, %d failed\n", t.passed, t.failed);
    return ok;
}
