/* The program's own copies of dense quantized weights, in the layout of kernels/packed.c. The file's pages are
 * released as they are copied. Routed experts, and types that kernels cannot pack, stay where they lie. */
#pragma once

#include "backend/cpu/program.h"

typedef struct packed_weights {
    carver memory;
    const void *(*by_step)[MAX_MATRICES]; /* as step_run's `packed` */
} packed_weights;

/* What all the plan's weights take, packed or not. With `tiers`, here and below, routed experts are left out. */
bool packing_measure(const cpu_device *cpu, const plan *p, bool tiers, size_t *weight_bytes_out, error *err);

/* `out` starts zeroed. Its table is in `tables`, and its memory is for machine_free, also after a failure.
 * Where the copies would not fit in memory, none is made, and a notice says so. */
bool packing_run(const cpu_device *cpu, const plan *p, bool tiers, arena *tables, progress report, packed_weights *out,
                 error *err);
