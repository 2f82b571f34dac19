/* The samplers as docs/sampling.md defines them, in doubles and with a sort for everything. */
#pragma once

#include "fixture.h"

typedef struct situation {
    const hearth_sampling *settings; /* its order names each sampler once, in llama.cpp's spelling */
    const word_list *words;
    const float *logits;
    const int32_t *history;
    int count;
    bool xtc_strikes;
    double mu, mean_chance; /* of mirostat and adaptive-p */
} situation;

/* The chance of each token, and that which it had before adaptive-p. */
void define_chances(const situation *s, double *chances, double *unshaped);
