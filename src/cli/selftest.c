#include "cli/commands.h"

#include "base/common.h"
#include "base/log.h"
#include "base/thread.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { PROGRESS_US = 15000000 };

typedef struct tally {
    bool verbose, has_failed;
    int count;
    int64_t shown_at_us;
} tally;

/* A GPU's sets can take many minutes to compile. A case's name begins with its device and set. */
static void show_progress(tally *t, const char *name)
{
    t->count++;
    if (t->verbose || clock_us() - t->shown_at_us < PROGRESS_US)
        return;
    t->shown_at_us = clock_us();
    log_line(LOG_INFO, "testing %.*s; cases so far: %d", (int)strcspn(name, " "), name, t->count);
}

static void report(const char *name, bool passed, const char *detail, void *context)
{
    tally *t = context;
    t->has_failed |= !passed;
    show_progress(t, name);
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
    tally t = {.verbose = s->verbose, .shown_at_us = clock_us()};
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
