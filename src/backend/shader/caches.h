/* How the rings and states of caches.c lie in a unit, for the steps that use them. */
#pragma once

#include "backend/shader/dispatch.h"
#include "backend/shader/shaders/recurrent_args.h"

static inline int ring_lines(const cache *c)
{
    return c->taps + MAX_TENTATIVE;
}

static inline int delta_slices(const cache *c)
{
    return DIVIDE_UP(c->value_size, DELTA_SLICE);
}
