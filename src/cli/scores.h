/* Perplexity, and the comparison with a base model, as llama-perplexity defines and prints them. */
#pragma once

#include "base/error.h"
#include "cli/statistic.h"

typedef struct scores {
    statistic surprise; /* -log p of the true token */
    /* Only with a base: */
    statistic base_surprise, surprise_gap, divergence, probability_gap, squared_probability_gap, same_best;
    float *divergences; /* one for each token; the caller's */
} scores;

typedef struct prediction {
    const float *logits;
    int vocabulary;
    double log_total; /* log_sum_exp of the logits */
    int32_t truth;
    const uint8_t *base_row; /* or NULL */
} prediction;

/* False if the base's row holds something that is not a log-probability. */
bool scores_add(scores *s, const prediction *p);

void scores_print_chunk(const scores *s, int chunk);

/* These two sort `divergences`. */
void scores_print(scores *s);
bool scores_print_json(scores *s, error *err);
