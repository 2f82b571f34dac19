/* The calls of hearth.h that need no model. */
#include "backend/devices.h"
#include "backend/report.h"
#include "base/log.h"
#include "engine/placement.h"
#include "engine/sized.h"
#include "hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *hearth_version(void)
{
    return HEARTH_VERSION;
}

void hearth_free(void *memory)
{
    free(memory);
}

void hearth_log(hearth_log_level least, hearth_log_sink *sink, void *context)
{
    _Static_assert((int)HEARTH_LOG_DEBUG == LOG_DEBUG && (int)HEARTH_LOG_NOTICE == LOG_NOTICE, "one scale");
    log_configure((log_level)least, sink, context);
}

char *hearth_fetch(const hearth_fetch_options *options, hearth_error *err)
{
    hearth_fetch_options known = {0};
    if (!sized_copy(&known, sizeof known, options, err))
        return NULL;
    return hub_fetch(&(hub_request){.model = known.name ? known.name : "",
                                    .file = known.file,
                                    .token = known.token,
                                    .offline = known.offline,
                                    .progress = known.progress,
                                    .context = known.progress_context,
                                    .projector = known.projector},
                     err);
}

int hearth_devices(hearth_device *devices, int capacity)
{
    device_info found[MAX_DEVICES];
    int count = devices_list(found), given = 0;
    for (; given < MIN(count, capacity); given++)
        devices[given] = placement_describe_device(&found[given]);
    return given;
}

typedef struct selftest_job {
    hearth_selftest_options options;
    char device[64]; /* with its variant */
    backend *kept;   /* if its twins run the sets, with the kernels that they have in common compiled once */
    test_report report;
} selftest_job;

static void relay_case(void *context, const selftest_result *result)
{
    selftest_job *test = context;
    char name[256], detail[640];
    snprintf(name, sizeof name, "%s %s", test->device, result->name);
    snprintf(detail, sizeof detail, "error %.2g, bound %.2g%s%s", result->error, result->bound,
             *result->detail ? ": " : "", result->detail);
    if (!result->passed)
        report_add_failure(&test->report, name, detail);
    if (test->options.report)
        test->options.report(name, result->passed, detail, test->options.report_context);
}

static void relay_refusal(void *context, const char *case_name, const char *why)
{
    selftest_job *test = context;
    error_set(&test->report.refusal, HEARTH_UNSUPPORTED, "%s", why);
    char name[256];
    snprintf(name, sizeof name, "%s %s", test->device, case_name);
    if (test->options.report_refusal)
        test->options.report_refusal(name, why, test->options.report_context);
}

static bool test_variant(selftest_job *test, const char *device_name, const char *variant, error *err)
{
    const hearth_selftest_options *o = &test->options;
    snprintf(test->device, sizeof test->device, "%s%s%s", device_name, variant ? ":" : "", variant ? variant : "");
    backend *device = test->kept ? test->kept : devices_open_unchecked(test->device, o->threads, err);
    if (!device)
        return false;
    test->report.device = device->device;
    const char *colon = strchr(test->device, ':');
    if (colon)
        report_add_variant(&test->report, colon + 1);
    selftest_options cases = {o->filter, o->seed, relay_case, test, variant, o->threads, relay_refusal};
    selftest_totals totals = {0};
    bool ran = selftest_run(device, &cases, &totals, err);
    if (device->open_twin)
        test->kept = device;
    else
        device->close(device);
    test->report.totals.passed += totals.passed;
    test->report.totals.failed += totals.failed;
    test->report.totals.refused += totals.refused;
    return ran;
}

static void relay_summary(const selftest_job *test)
{
    bytes text = {0};
    report_write(&test->report, &text);
    if (test->options.report_summary && !text.failed)
        test->options.report_summary(text.data, test->options.report_context);
    bytes_free(&text);
}

bool hearth_selftest(const hearth_selftest_options *options, hearth_error *err)
{
    selftest_job test = {0};
    if (!sized_copy(&test.options, sizeof test.options, options, err))
        return false;
    device_info found[MAX_DEVICES];
    const char *name = test.options.device;
    if (!name || !*name) {
        devices_list(found);
        name = found[0].name;
    }
    test.report = (test_report){.filter = test.options.filter, .seed = test.options.seed};
    snprintf(test.report.device.name, sizeof test.report.device.name, "%.15s", name);
    error *stop = &test.report.stop;
    const char *variant = strchr(name, ':') ? NULL : devices_variant(name, 0);
    bool ran = test_variant(&test, name, variant, stop);
    for (int next = 1; ran && variant && (variant = devices_variant(name, next)); next++)
        ran = test_variant(&test, name, variant, stop);
    if (test.kept)
        test.kept->close(test.kept);
    const selftest_totals *totals = &test.report.totals;
    if (totals->passed || totals->failed || stop->status != HEARTH_INVALID) /* else it was asked wrongly */
        relay_summary(&test);
    if (!ran)
        return FAIL(err, stop->status, "%s", stop->message);
    return !totals->failed ||
           FAIL(err, HEARTH_DEVICE, "%s failed %d of %d cases", name, totals->failed, totals->failed + totals->passed);
}
