/* A plan while it is being built, and the checks that its steps share. For this folder only.
 * Each check is true if it holds. Else it records the builder's error, with the layer and the step, and is false. */
#pragma once

#include "plan/builder.h"

/* Far above any real model, and low enough that a product of two of a step's counts fits in an int. */
enum {
    MAX_WIDTH = 1 << 20, /* of a value, and of either side of a matrix */
    MAX_HEADS = 1024,
    MAX_HEAD_SIZE = 1024,
    MAX_WINDOW = 1 << 30,
    MAX_STEPS = 1 << 14,
};

typedef struct declared_cache {
    cache cache;
    bool written; /* by a step so far */
    struct declared_cache *older;
} declared_cache;

struct plan_builder {
    arena *memory;
    error *err;
    bool failed;
    int layer;
    int first_draft_step; /* 0 until the draft steps begin */
    const char *doing;    /* for messages: a step's name, "slice", "cache" */
    plan plan;            /* all but its arrays */
    step *steps;
    value_info *values;
    int step_capacity, value_capacity;
    declared_cache *caches;
};

/* Names what the next checks are about. False if the builder has already failed. */
bool draft_begin(plan_builder *b, const char *doing);

/* Appends a checked step with a new value of `width`, which it returns. */
value draft_add_step(plan_builder *b, step *s, int64_t width);

/* Fills in the lifetimes in `values`, which become the plan's, and the lists of weights and caches. */
bool draft_complete(plan *p, value_info *values, arena *memory, error *err);

PRINTF_LIKE(3) bool check_that(plan_builder *b, bool condition, const char *format, ...);
bool check_range(plan_builder *b, const char *what, int64_t number, int least, int most);

/* Finite. A scale of 0 becomes 1. */
bool check_scale(plan_builder *b, const char *what, float *scale);

bool check_value(plan_builder *b, const char *role, value v);
bool check_width(plan_builder *b, const char *role, value v, int64_t width);

/* Present, of a known type, and of a sane size. */
bool check_weight(plan_builder *b, const char *role, const weight *w);
bool check_matrices(plan_builder *b, const char *role, const weight *w, int inputs, int outputs, int matrices);
bool check_floats(plan_builder *b, const char *role, const weight *w, int length, int lines);

bool check_no_trellis(plan_builder *b, const char *role, const weight *w);

/* Absent, or `length` floats. */
bool check_optional_vector(plan_builder *b, const char *role, const weight *w, int length);

typedef enum gain_fit { GAIN_EQUALS, GAIN_DIVIDES, GAIN_WITHIN } gain_fit;

bool check_norm(plan_builder *b, norm n, int width, gain_fit fit);

/* A cache has one writer, unless it is rewritten, which comes before its readers. */
bool claim_cache(plan_builder *b, const cache *c, cache_kind kind, bool writes);

bool check_rope(plan_builder *b, rope *r, int head_size);
bool check_attention(plan_builder *b, attend_step *a);
