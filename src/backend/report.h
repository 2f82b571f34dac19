/* The lines that end a selftest, for a bug report. They name no file, user or host. */
#pragma once

#include "backend/selftest.h"
#include "base/bytes.h"

enum { REPORTED_FAILURES = 8 };

typedef struct test_report {
    device_info device; /* only its name, if it did not open */
    const char *filter;
    uint64_t seed;
    char variants[256]; /* those that were begun */
    selftest_totals totals;
    char failures[REPORTED_FAILURES][256];
    int failure_count;
    error refusal; /* the last */
    error stop;    /* what ended the test early, if it has a message */
} test_report;

void report_add_variant(test_report *r, const char *variant);

/* Keeps the first few. */
void report_add_failure(test_report *r, const char *name, const char *detail);

void report_write(const test_report *r, bytes *out);
