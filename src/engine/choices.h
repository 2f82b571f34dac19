/* The tokens that a sampler may still choose, and the filters that thin them out. Each takes time in proportion to
 * their number: none sorts, so the order that they leave behind means nothing. */
#pragma once

#include <stdint.h>

typedef struct choice {
    int32_t id;
    float logit;
    float weight, rank; /* working space of the filters */
} choice;

/* At least one item, and every logit is finite. */
typedef struct choices {
    choice *items;
    int count;
    double omitted_weight; /* the sum of exp(logit - largest logit) over tokens that min-p has removed already */
} choices;

/* Of equal logits, the lower id is the better. */
void choices_keep_best(choices *c, int count);

/* Keeps the tokens whose surprise is nearest the entropy, until their probability passes `mass`. */
void choices_keep_typical(choices *c, float mass);

/* Top-p, then min-p. */
void choices_keep_likely(choices *c, float top_p, float min_p);

/* The least logit that min-p keeps. */
float choices_floor(float largest, float min_p);

/* Draws from softmax(logit / temperature). The same `key` gives each token the same noise. */
int32_t choices_draw(const choices *c, float temperature, uint64_t key);
