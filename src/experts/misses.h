/* How a GPU's misses are shared between its link to host memory and the CPU. For the thread that runs the program. */
#pragma once

#include "experts/tiers.h"

/* Set the route and leave the rest zero. */
typedef struct miss_sharing {
    miss_route route;
} miss_sharing;

/* As `cpu_share` and `took` of expert_source. `expert_bytes` is the size of one of the layer's experts. */
int misses_cpu_share(miss_sharing *m, size_t expert_bytes, int misses);
void misses_took(miss_sharing *m, size_t expert_bytes, int misses, int on_cpu, double us);
