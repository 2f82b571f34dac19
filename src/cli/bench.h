/* What bench.c measures and bench_report.c prints. */
#pragma once

#include "cli/settings.h"

/* Each of `sequences` starts `depth` tokens deep, reads a prompt, and then decodes. Either part may be empty. */
typedef struct bench_test {
    int prompt, reply, depth, sequences;
    int draft; /* tokens that each step drafts and verifies besides its own; the rate counts only its own */
} bench_test;

/* The steps of one kind and shape, over all layers. */
typedef struct profile_row {
    const char *name, *shape, *weight, *device;
    int count;
    double bytes, us; /* of all `count`, in one run of the model */
} profile_row;

typedef struct bench_result {
    bench_test test;
    const int64_t *samples_us;
    int sample_count;
    double step_bytes;       /* that a decode step has to read; 0 for a test with a prompt */
    double bytes_per_second; /* the device's limit; 0 if it was not measured */
    const profile_row *profile;
    int profile_count;
    int runs;                            /* of the model, in one repetition */
    const hearth_expert_counts *experts; /* with tiers, what each sample added to the counts; else NULL */
    double profiled_run_us;              /* the mean, from outside */
} bench_result;

bool bench_report(const settings *s, const hearth_model *model, const bench_result *result, bool is_first, error *err);

/* After the last result, with all of them. */
void bench_report_end(const settings *s, const bench_result *results, int count);

/* All of the command for a robot policy, whose path is known. */
bool bench_policy(settings *s, error *err);
