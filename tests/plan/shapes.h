/* A builder and weights without data, for tests of shapes. */
#pragma once

#include "plan/builder.h"
#include "support/unit.h"

typedef struct bench {
    arena memory;
    error err;
    plan_builder *b;
} bench;

static inline void bench_restart(bench *t)
{
    arena_free(&t->memory);
    t->err = (error){0};
    t->b = plan_begin(&t->memory, &t->err);
    assert_non_null(t->b);
}

static inline weight *shaped(bench *t, const char *name, int inputs, int outputs, int matrices)
{
    weight *w = arena_alloc(&t->memory, 1, sizeof *w);
    assert_non_null(w);
    *w = (weight){name, QUANT_F32, inputs, outputs, matrices, (size_t)inputs * (size_t)outputs * sizeof(float)};
    return w;
}

static inline const cache *paged(bench *t, int heads, int size, int window)
{
    return plan_cache(t->b, &(cache){CACHE_PAGED, heads, size, size, QUANT_F16, QUANT_F16, .window = window});
}
