/* A plan made ready for the CPU. These are the calls of plan/backend.h. */
#pragma once

#include "backend/cpu/steps.h"
#include "base/thread.h"

typedef struct cpu_device {
    backend base;
    kernels kernels;
    pool *pool;
    monitor *turn; /* held while the pool works */
    int threads, prompt_threads;
    carver job_scratch; /* of mix_experts; it grows */
} cpu_device;

bool cpu_measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err);
program *cpu_compile(backend *b, const plan *p, const program_limits *limits, progress report, error *err);
bool cpu_run(program *compiled, const batch *work, results *out, error *err);
const float *cpu_read_output(program *compiled, int wanted_row, error *err);
bool cpu_copy_cache(program *compiled, const cache_copy *copy, error *err);
void cpu_discard(program *compiled);
bool cpu_mix_experts(backend *b, const expert_job *job, error *err);
