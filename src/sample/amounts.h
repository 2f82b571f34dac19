/* A number for each token, most of them 0, and the two ways in which such numbers change the logits. */
#pragma once

#include "sample/choices.h"

typedef struct amounts {
    float *values;   /* for each token; read them freely */
    uint8_t *filled; /* for each block of tokens, how many are not 0 */
    int blocks, count;
} amounts;

/* A zeroed one may be closed, and added to logits. */
bool amounts_open(amounts *a, int vocabulary, error *err);
void amounts_close(amounts *a);

void amounts_set(amounts *a, int32_t token, float value);

/* The values are within LOGIT_LIMIT, or -INFINITY. Neither call touches the marks. */
void amounts_add_to(const amounts *a, choices *c);

typedef struct penalty {
    float repeat, presence, frequency;
} penalty;

/* The values are how often each token has appeared. */
void amounts_penalize(const amounts *a, penalty p, choices *c);
