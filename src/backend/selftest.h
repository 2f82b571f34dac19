/* Holds a backend to reference/: every step, option, weight type and cache type, on small seeded plans. */
#pragma once

#include "plan/backend.h"

typedef struct selftest_result {
    const char *name; /* "project/Q4_K/576x40/rows=9" */
    bool passed;
    double error, bound; /* normalized squared error; a bound of 0 asks for the same bits */
    const char *detail;  /* what went wrong; "" if the case passed */
} selftest_result;

typedef struct selftest_options {
    const char *filter; /* NULL for all cases, or texts between commas: a case runs if its name contains one */
    uint64_t seed;      /* a case's data depend on this and on its name alone */
    void (*report)(void *context, const selftest_result *result); /* after each case; may be NULL */
    void *context;

    /* For a backend with twins: their set of kernels, and how many run cases side by side, or 0 for one on each core.
     * `report` is then called by one thread at a time, in any order. */
    const char *variant;
    int threads;

    /* In place of `report`, for a case that the backend does not accept. May be NULL. */
    void (*report_refusal)(void *context, const char *name, const char *why);
} selftest_options;

typedef struct selftest_totals {
    int passed, failed, refused;
} selftest_totals;

/* Goes on after a case that fails. False only if the test could not start, a text of the filter is in no case's name,
 * or no case ran. */
bool selftest_run(backend *b, const selftest_options *options, selftest_totals *totals, error *err);
