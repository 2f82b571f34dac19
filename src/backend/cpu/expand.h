/* Weight types that no kernel reads as they are stored. A few blocks at a time, they become plain bytes. */
#pragma once

#include "backend/cpu/kernels.h"

/* Value i is scales[i / 16] * codes[i]. */
typedef struct expanded {
    int8_t codes[PACKET_VALUES];
    float scales[16];
} expanded;

/* `count` values of whole blocks. The rest of the last `out` is zeroed. */
typedef void expander(expanded *out, const void *blocks, int count);

/* NULL if the type has none. */
expander *expander_for(quant_type type);
