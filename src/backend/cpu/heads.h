/* What a query, key or value goes through before it meets a cache: its norm, RoPE, and the cache's type. */
#pragma once

#include "backend/cpu/kernels.h"
#include "plan/batch.h"

/* One position's rotation, for each value that is turned. */
typedef struct turns {
    float *cosines, *sines;
} turns;

/* `room` has two heads of `size` floats. */
turns find_turns(const rope *r, int position, float *room, int size);
turns find_row_turns(const attend_step *a, const row *at, float *room, int size); /* on each pair's own axis */

static inline void turn_head(const kernels *k, const rope *r, turns by, float *head)
{
    if (r->frequencies)
        k->turn(head + r->offset, by.cosines, by.sines, r->frequencies->inputs, r->adjacent);
}

/* out = scale * norm(in), padded with zeros to a multiple of GRAIN. */
void norm_head(const kernels *k, float *out, const float *in, int size, norm n, float scale);

/* `size` is the padded one. */
static inline void encode_head(const kernels *k, quant_type type, const float *head, int size, void *cell)
{
    (type == QUANT_F16 ? k->to_halves : quant_describe(type)->encode)(head, cell, (size_t)size);
}
