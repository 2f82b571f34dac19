#include "backend/first_use.h"

#include "backend/selftest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/private_file.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RECORD_VERSION = 1, RECORD_BYTES = 1024 };

/* Every step, with one row, a few and a prompt; the usual weight types, a quantized cache and experts in tiers. */
static const char first_use_cases[] =
    "layer/Q4_K/model,layer/Q4_K/mixture,layer/Q4_K/delta,layer/Q4_K/short-conv,layer/F16/mtp,attend/F16/size=128,"
    "attend/F16/prompt,attend/Q8_0/history,project/Q6_K/norm-glu,project/Q8_0/576x150,combine/both-norms,"
    "tiers/with-cpu/F16,trellis/project/EXL3_M4,pick/some";

static uint64_t digest(const void *data, size_t byte_count)
{
    uint64_t state = byte_count;
    for (size_t at = 0; at < byte_count; at += sizeof state) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, MIN(sizeof word, byte_count - at));
        state = random_bits(&state) ^ word;
    }
    return random_bits(&state);
}

/* What a pass holds for. Its first `subject_bytes` name the file, so a new driver or build replaces the old record. */
typedef struct record {
    char text[RECORD_BYTES];
    size_t subject_bytes;
} record;

static bool write_record(const first_use *use, record *r, error *err)
{
    file_map *module = file_map_open(use->module_path, err);
    if (!module)
        return false;
    const device_info *d = use->device;
    const char *variant = use->options->variant;
    r->subject_bytes =
        (size_t)snprintf(r->text, sizeof r->text, "hearth-checked %d\ndevice %s %s %" PRIx64 "\nkernels %.64s\n",
                         RECORD_VERSION, d->name, d->description, d->pci, variant ? variant : "best");
    snprintf(r->text + r->subject_bytes, sizeof r->text - r->subject_bytes,
             "driver %s\nfeatures %s\nbuild " HEARTH_VERSION " %016" PRIx64 "\n", d->driver, d->features,
             digest(module->data, module->bytes));
    file_map_close(module);
    return true;
}

static bool is_remembered(const char *path, const record *r)
{
    bytes kept = {0};
    bool is_same = file_read(path, RECORD_BYTES, &kept, NULL) && strcmp(kept.data, r->text) == 0;
    bytes_free(&kept);
    return is_same;
}

static void keep_first_failure(void *context, const selftest_result *result)
{
    error *first = context;
    if (!result->passed && !*first->message)
        error_set(first, HEARTH_DEVICE, "%s: %s", result->name, result->detail);
}

/* On a backend of its own, so that the one which runs the model starts fresh. */
static bool run_sample(const first_use *use, error *err)
{
    const char *name = use->device->name;
    log_line(LOG_NOTICE, "checking %s against the reference, once for this driver and build", name);
    backend *b = use->kind->open(use->options, err);
    if (!b)
        return false;
    error first = {0};
    selftest_totals totals;
    selftest_options sample = {first_use_cases, .report = keep_first_failure, .context = &first};
    bool ran = selftest_run(b, &sample, &totals, &first);
    b->close(b);
    return (ran && !totals.failed) ||
           FAIL(err, HEARTH_DEVICE,
                "%s failed its first check: choose another device with -dev, and send the report of "
                "`hearth selftest -dev %s` in a bug report (%s)",
                name, name, first.message);
}

bool first_use_check(const first_use *use, error *err)
{
    record r;
    if (!write_record(use, &r, err))
        return false;
    char name[32];
    snprintf(name, sizeof name, "%016" PRIx64 ".txt", digest(r.text, r.subject_bytes));
    error why;
    char *folder = file_cache_folder("checked", &why), *path = folder ? file_join(folder, name, &why) : NULL;
    bool passed = path && is_remembered(path, &r);
    if (!passed && run_sample(use, err)) {
        passed = true;
        if (!path || !private_folder_make(folder, &why) ||
            !private_file_write(path, &(file_parts){.head = r.text, .head_bytes = strlen(r.text)}, &why))
            log_line(LOG_NOTICE, "%s will be checked again next time: %s", use->device->name, why.message);
    }
    free(path);
    free(folder);
    return passed;
}
