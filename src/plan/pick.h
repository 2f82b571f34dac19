/* The largest logits of a row, on the host. */
#pragma once

#include "plan/batch.h"

/* Writes the `count` best of `width` logits, in the order that `candidate` describes. 1 <= count <= width. */
void pick_best(const float *logits, int width, candidate *best, int count);
