/* The search for the scales and codes that come nearest to a block of floats. Private to this folder. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct fit_grid {
    int group_values; /* how many share a scale: 16 or 32 */
    int levels;       /* of a value's code */
    int scale_levels; /* of a group's scale and min; 0 if the block is one group */
    bool centered;    /* there are no mins; code levels / 2 is zero, and scales have a sign */
} fit_grid;

typedef struct block_fit {
    uint16_t d, m; /* f16 */
    int scales[16], mins[16];
    uint8_t q[256];
} block_fit;

/* One group as d * q + m, or 256 values as d * scale * q - m * min. If centered, q - levels / 2 stands for q.
 * `importance` has a factor for each value's squared error, or is NULL. */
void fit_block(const fit_grid *grid, const float *values, const float *importance, block_fit *fit);
