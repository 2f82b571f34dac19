/* Where a list in the order of falling keys would be cut, found without sorting it. */
#pragma once

#include "sample/choices.h"

typedef struct cut_goal {
    const float *keys; /* `logits` or `keys` of the choices, of which at least one is finite */
    float top_key;     /* none is larger */
    int count;         /* at least one is kept, whatever this says */
    double weight;     /* if above 0, the choices have been weighed */
} cut_goal;

/* The index and key of the first entry with which both the count and the weight are reached, or else of the last. */
candidate cut_find(choices *c, cut_goal goal);
