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

/* For a shader whose rows run side by side, and which has `duties` among its arguments. A short span does not reach
 * the lines that its rows read. After a long one a second dispatch fills the ring. */
void dispatch_with_ring(dispatcher *d, const dispatch_call *call, const void *args, size_t args_bytes, int *duties);

static inline bool decays_by_line(const delta_step *rule)
{
    return rule->alpha.width != rule->state->heads;
}

static inline int delta_slices(const cache *c)
{
    return DIVIDE_UP(c->value_size, DELTA_SLICE);
}
