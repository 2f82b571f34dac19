/* A running mean, and how many observations it is worth. */
#pragma once

#include "base/common.h"

typedef struct estimate {
    float mean, weight;
} estimate;

static inline void estimate_add(estimate *e, double observed, float most_weight)
{
    e->mean += (float)(observed - e->mean) / (e->weight + 1);
    e->weight = MIN(e->weight + 1, most_weight);
}
