/* Chooses a request's tokens with llama.cpp's samplers. docs/sampling.md defines them.
 * All chance depends on the seed, the position and the token alone, so the choice is the same from any number of
 * candidates as from all logits, and whatever ran before. */
#pragma once

#include "plan/batch.h"
#include "sample/words.h"

enum { MAX_TOP_CHANCES = 1024 };

/* The logits of one row. */
typedef struct row_logits {
    const candidate *best;
    int count;                                      /* any number, 0 too */
    const float *(*all)(void *context, error *err); /* brings every logit, which is slow on a GPU; NULL if it fails */
    void *context;
} row_logits;

/* Working memory, which the samplers of one thread share. */
typedef struct choices sampler_scratch;

sampler_scratch *sampler_scratch_open(int vocabulary, error *err);
void sampler_scratch_close(sampler_scratch *scratch);

typedef struct sampler sampler;

typedef struct sampler_setup {
    const hearth_sampling *settings; /* with a real seed. Its banned texts are not the sampler's business */
    const word_list *words;          /* borrowed */
    int context;
    const int32_t *prompt;
    int prompt_count;
    bool chances, sampled_chances; /* as in hearth_generate_options */
    int top_chances;
} sampler_setup;

/* A setting out of range is an error that names it. */
sampler *sampler_open(const sampler_setup *setup, error *err);
void sampler_close(sampler *s);

/* For the whole reply. */
void sampler_ban(sampler *s, int32_t token);

/* Follows the history as it grows, or shrinks as far as the prompt. `tokens` still holds those that are taken back. */
bool sampler_observe(sampler *s, const int32_t *tokens, int count, error *err);

/* How many candidates are likely to settle the choice; `is_limited` if a question will rule out some tokens. */
int sampler_candidates_wanted(const sampler *s, bool is_limited);

/* What mirostat and adaptive-p have learnt from the tokens so far. The caller keeps it, and so can go back. */
typedef struct sampler_memory {
    float mu, weighted_sum, total_weight;
} sampler_memory;

sampler_memory sampler_first_memory(const sampler *s);

typedef struct sampler_question {
    const row_logits *logits;
    const int32_t *tokens; /* those observed */
    sampler_memory memory;
    grammar *rules;        /* or NULL. It and the bans come before every sampler */
    const int32_t *banned; /* for this token only */
    int banned_count;
} sampler_question;

typedef struct sampler_answer {
    int32_t token;
    sampler_memory memory;
    float log_probability;
    hearth_chance *top; /* the caller's room for `top_chances` */
    int top_count;
} sampler_answer;

/* Fails if the logits are not numbers, or no token is left. */
bool sampler_choose(sampler *s, const sampler_question *q, sampler_scratch *scratch, sampler_answer *a, error *err);

typedef struct foresight {
    int place;  /* of the candidate that is chosen */
    float lead; /* of its score over the next, with the noise; 0 if there was no other to draw */
} foresight;

/* Guesses the choice `ahead` tokens after the next from another model's candidates, with the noise that the choice
 * itself will have. Their logits are finite; rules, bans and DRY are passed over. */
foresight sampler_foresee(const sampler *s, const sampler_question *q, int ahead, sampler_scratch *scratch);
