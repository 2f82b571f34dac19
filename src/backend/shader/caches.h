/* How the rings and states of caches.c lie in a unit, for the steps that use them. */
#pragma once

#include "backend/shader/dispatch.h"
#include "backend/shader/shaders/recurrent_args.h"

static inline int ring_lines(const cache *c)
{
    return c->taps + MAX_TENTATIVE;
}

static inline int unit_floats(const dispatcher *d, const cache *c)
{
    return (int)(cache_unit_bytes(d->plan, c) / sizeof(float));
}

static inline range ring_of(const dispatcher *d, const cache *ring)
{
    return cache_banks(d, ring).ranges[0];
}

static inline bool decays_by_line(const delta_step *rule)
{
    return rule->alpha.width != rule->state->heads;
}

static inline int delta_slices(const cache *c)
{
    return DIVIDE_UP(c->value_size, DELTA_SLICE);
}
