/* How likely a drafted token is to be right, given that those before it were. Learnt from the text as it is written,
 * whether or not the guess was verified. */
#pragma once

#include "draft/estimate.h"

enum { MATCH_GROUPS = 11, POSITION_GROUPS = 3, CONFIDENCE_GROUPS = 8 };

typedef struct odds {
    estimate by_match[MATCH_GROUPS];
    estimate by_confidence[POSITION_GROUPS][CONFIDENCE_GROUPS];
    estimate by_position[POSITION_GROUPS];
} odds;

/* How much one reply repeats itself. Prose has no long matches to show that they would fail as its short ones do, so
 * `by_match` is for a middling reply, and this moves all of it together. A zeroed one suits a new reply. */
typedef struct leaning {
    float shift;    /* of the logarithm of right to wrong */
    float evidence; /* the inverse of its variance, less that of a new reply */
} leaning;

odds odds_at_first(void);

/* Of an n-gram's guess after a match of at least one token. */
float odds_of_match(const odds *o, leaning reply, int match);
void odds_learn_match(odds *o, leaning *reply, int match, bool was_right);

/* Of a model's token at a position in its draft, of which it was sure by `confidence`, from 0 to 1. */
float odds_of_token(const odds *o, int position, float confidence);
void odds_learn_token(odds *o, int position, float confidence, bool was_right);

/* Once a round. Trials are rare while the model does not pay, so what they showed must not count for long. */
void odds_age(odds *o);

/* Of one that the model has yet to draft. Errs upwards while little is known. */
float odds_ahead(const odds *o, int position);
