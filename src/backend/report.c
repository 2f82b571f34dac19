#include "backend/report.h"

#include "base/machine.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void report_add_variant(test_report *r, const char *variant)
{
    size_t length = strlen(r->variants);
    snprintf(r->variants + length, sizeof r->variants - length, "%s%s", length ? ", " : "", variant);
}

void report_add_failure(test_report *r, const char *name, const char *detail)
{
    if (r->failure_count < REPORTED_FAILURES)
        snprintf(r->failures[r->failure_count++], sizeof r->failures[0], "%s: %s", name, detail);
}

/* At the start of a word: /home, ~/x, ./x, ../x, \\host, C:\x or C:/x. A slash alone is a part of some cards' names. */
static bool begins_path(const char *text)
{
    text += isalpha((unsigned char)text[0]) && text[1] == ':' ? 2 : strspn(text, "~.");
    return (*text == '/' || *text == '\\') && text[1] && text[1] != ' ';
}

/* A path may hold spaces, so the line ends where one begins. */
static void add_line(bytes *out, const char *label, const char *text)
{
    size_t length = 0;
    while (text[length] && !((!length || strchr(" \"'`(=", text[length - 1])) && begins_path(text + length)))
        length++;
    if (*text)
        bytes_format(out, "%-9s %.*s%s\n", label, (int)length, text, text[length] ? "[path]" : "");
}

void report_write(const test_report *r, bytes *out)
{
    const device_info *d = &r->device;
    char text[256];
    bytes_append_text(out, "---- hearth selftest ----\n");
    add_line(out, "version", HEARTH_VERSION);
    machine_system_name(text, sizeof text);
    add_line(out, "system", text);
    machine_cpu_name(text, sizeof text);
    add_line(out, "processor", text);
    if (d->total_bytes)
        snprintf(text, sizeof text, "%s, %s, %zu MiB", d->name, d->description, d->total_bytes >> 20);
    add_line(out, "device", d->total_bytes ? text : d->name);
    add_line(out, "driver", d->driver);
    add_line(out, "features", d->features);
    add_line(out, "kernels", r->variants);
    snprintf(text, sizeof text, "%" PRIu64, r->seed);
    add_line(out, "seed", text);
    if (r->filter && *r->filter)
        bytes_format(out, "%-9s only some (--filter)\n", "cases");
    for (int i = 0; i < r->failure_count; i++)
        add_line(out, "failure", r->failures[i]);
    add_line(out, "stopped", r->stop.message);
    if (r->totals.refused)
        bytes_format(out, "%d not run, the last since %s\n", r->totals.refused, r->refusal.message);
    bytes_format(out, "%d passed, %d failed\n", r->totals.passed, r->totals.failed);
}
