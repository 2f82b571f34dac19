/* The samplers that look at the logits alone, as llama.cpp defines them. At least one token is in, and stays in.
 * Those that return nothing need exact choices, unless they say otherwise. */
#pragma once

#include "sample/choices.h"

/* These two take any choices, and may add to the doubt. `next_min_p`, if min-p comes next, only saves work. */
void filter_top_k(choices *c, int k);
void filter_top_p(choices *c, float top_p, int min_keep, float next_min_p);

/* Takes any choices. False if the marks leave the result open. */
bool filter_min_p(choices *c, float min_p, int min_keep);

void filter_typical(choices *c, float typical_p, int min_keep);
void filter_top_n_sigma(choices *c, float n);

/* XTC, once the coin has fallen. */
void filter_top_choices(choices *c, float threshold, int min_keep);

/* Mirostat 1 or 2, for a most surprise of `mu` bits. */
void filter_mirostat(choices *c, int version, float mu);

/* Adaptive-p: makes each logit tell how near the token's probability is to `target`. Returns the sum of the weights,
 * which stay those of the old logits. */
double filter_toward_probability(choices *c, float target);

/* The entropy as a share of the most that so many tokens can have. */
double filter_relative_entropy(choices *c);
