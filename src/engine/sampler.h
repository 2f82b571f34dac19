/* Chooses a request's tokens: bias, penalties, top-k, typical, top-p, min-p, temperature. Only opening allocates.
 * The draw is the largest logit / temperature + Gumbel noise, and the noise depends on the seed, the position and the
 * token alone. So the choice is the same from candidates as from all logits, and whatever ran before. */
#pragma once

#include "base/error.h"
#include "plan/batch.h"

/* The logits of one row. */
typedef struct row_logits {
    const candidate *best;
    int count;                                      /* any number, 0 too */
    const float *(*all)(void *context, error *err); /* brings every logit, which is slow on a GPU; NULL if it fails */
    void *context;
} row_logits;

typedef struct sampler sampler;

/* Working memory, which the samplers of one thread share. */
typedef struct sampler_scratch sampler_scratch;

sampler_scratch *sampler_scratch_open(int vocabulary, error *err);
void sampler_scratch_close(sampler_scratch *scratch);

typedef struct sampler_setup {
    const hearth_sampling *settings; /* with a real seed */
    int vocabulary, context;
    const int32_t *end_tokens; /* those that `ignore_end` bans */
    int end_count;
} sampler_setup;

/* Borrows nothing. A setting out of range is an error that names it. */
sampler *sampler_open(const sampler_setup *setup, error *err);
void sampler_close(sampler *s);

/* Brings the penalties up to date. Each call's `tokens` begin with those of the call before. */
void sampler_observe(sampler *s, const int32_t *tokens, int count);

/* How many candidates are sure to give the same token as all logits; 0 if no number up to MAX_PICK is. */
int sampler_candidates_needed(const sampler *s);

/* The token that follows those observed. Fails if the logits are not numbers or every token is banned. */
bool sampler_choose(const sampler *s, const float *logits, sampler_scratch *scratch, int32_t *token, error *err);

/* The same from the best candidates, of which there are at least as many as needed. */
bool sampler_choose_among(const sampler *s, const candidate *best, int32_t *token, error *err);
