/* Weight types: their sizes, and plain conversion to and from floats. Block layouts are in blocks.h. */
#pragma once

#include "base/common.h"

/* The numbers are GGUF's. */
typedef enum quant_type {
    QUANT_F32 = 0,
    QUANT_F16 = 1,
    QUANT_Q4_0 = 2,
    QUANT_Q4_1 = 3,
    QUANT_Q5_0 = 6,
    QUANT_Q5_1 = 7,
    QUANT_Q8_0 = 8,
    QUANT_Q2_K = 10,
    QUANT_Q3_K = 11,
    QUANT_Q4_K = 12,
    QUANT_Q5_K = 13,
    QUANT_Q6_K = 14,
    QUANT_IQ2_XXS = 16,
    QUANT_IQ2_XS = 17,
    QUANT_IQ3_XXS = 18,
    QUANT_IQ1_S = 19,
    QUANT_IQ4_NL = 20,
    QUANT_IQ3_S = 21,
    QUANT_IQ2_S = 22,
    QUANT_IQ4_XS = 23,
    QUANT_I32 = 26, /* for lists of ids: files have it, steps never do */
    QUANT_IQ1_M = 29,
    QUANT_BF16 = 30,
    QUANT_TQ1_0 = 34,
    QUANT_TQ2_0 = 35,
    QUANT_MXFP4 = 39,
    QUANT_NVFP4 = 40,
    QUANT_Q1_0 = 41,
    QUANT_Q2_0 = 42,
    QUANT_F8_E4M3 = 43,
    QUANT_TYPE_LIMIT = 64, /* of the types above, whose lines are runs of blocks */

    /* EXL3 (trellis.h), as RANMA numbers it: 1 to 8 bits from the first of each codebook, and 1.5, 2.5 and 3.5. */
    QUANT_EXL3_M1 = 256,
    QUANT_EXL3_M1H = 264,
    QUANT_EXL3_M2H = 265,
    QUANT_EXL3_M3H = 266,
    QUANT_EXL3_G1 = 272,
    QUANT_EXL3_T1 = 288,
    QUANT_TRELLIS_LIMIT = 296,

    /* EXL3's code for the lines of an n-gram table, which is their only use: 1 to 8 bits. */
    QUANT_EXL3R_M1 = 304,
    QUANT_EXL3_LIMIT = 312,
} quant_type;

static inline bool quant_is_exl3(quant_type type)
{
    return type >= QUANT_EXL3_M1;
}

/* No line of such a type can be read alone: its `decode` is NULL, and its block only gives a size. */
static inline bool quant_is_trellis(quant_type type)
{
    return quant_is_exl3(type) && type < QUANT_TRELLIS_LIMIT;
}

/* In both conversions `count` is a multiple of `block_values`, and blocks need no alignment. */
typedef struct quant_info {
    const char *name; /* as GGUF tools print it: "Q4_K" */
    int block_values, block_bytes;
    void (*decode)(const void *blocks, float *values, size_t count);
    void (*encode)(const float *values, void *blocks, size_t count); /* NULL for a type that is only read */
} quant_info;

/* NULL if `type` is unknown. Any number may be passed. */
const quant_info *quant_describe(uint32_t type);

/* Whether a step's weight can have this type. Any number may be passed. */
static inline bool quant_is_weight(uint32_t type)
{
    return type != QUANT_I32 && quant_describe(type);
}

/* Finds a type by its name, in either case. */
bool quant_find(const char *name, quant_type *type);

/* True if `typed` is the upper-case `name`, in either case and whatever the locale. */
bool quant_name_matches(const char *typed, const char *name);

/* The size of `count` values, a whole number of blocks. */
size_t quant_bytes(quant_type type, size_t count);

/* Whether the type's encoder searches for the nearest block, and so can be told which values matter most. */
bool quant_is_searched(quant_type type);

/* Encodes such a type, counting each value's squared error `importance` times, from 1 to 1000. NULL means all 1. */
void quant_encode_weighted(quant_type type, const float *values, const float *importance, void *blocks, size_t count);

/* Seeded blocks of any weight type below QUANT_TYPE_LIMIT, for tests: every field varies, and the values have a
 * deviation near `deviation`. */
void quant_random(quant_type type, void *blocks, size_t count, float deviation, uint64_t *seed);
