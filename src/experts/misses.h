/* How a GPU's misses are shared between its link to host memory and the CPU. For the thread that runs the program.
 *
 * Which is faster depends on the bus, the cores, the weight type and what else the machine is doing, and both draw on
 * the same memory. So each share is timed in real layers, apart for few and for many misses. */
#pragma once

#include "experts/tiers.h"

enum { MISS_SIZES = 6, MISS_SHARES = 5 }; /* 1, 2, 3, 4, up to 8 and more misses; 0 to 4 quarters on the CPU */

typedef struct miss_cost {
    double us_per_byte;
    int samples;
} miss_cost;

/* Set the route and leave the rest zero. */
typedef struct miss_sharing {
    miss_route route;
    uint64_t choices;
    miss_cost costs[MISS_SIZES][MISS_SHARES];
} miss_sharing;

/* As `cpu_share` and `took` of expert_source. `expert_bytes` is the size of one of the layer's experts. */
int misses_cpu_share(miss_sharing *m, int misses);
void misses_took(miss_sharing *m, size_t expert_bytes, int misses, int on_cpu, double us);
