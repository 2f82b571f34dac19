/* Turns a drafter's best candidates into the next token of an offer. */
#pragma once

#include "draft/tuner.h"
#include "engine/request.h"

enum { DRAFT_CANDIDATES = 40 }; /* the usual top-k */

typedef struct draft_chooser {
    int vocabulary;          /* of the main model; later tokens are passed over */
    float least_probability; /* a draft ends before a position where no token has this much */
    sampler_scratch *scratch;
} draft_chooser;

/* Samples as the job will, with its noise. Adds a token to the offer, or else stops it growing. */
void draft_choose(const draft_chooser *c, job *j, offer *o, const candidate *best, int count);
