#include "draft/odds.h"

#include <math.h>

enum { PRIOR_WEIGHT = 3, MOST_WEIGHT = 128, MOST_POSITION_WEIGHT = 64, HALF_LIFE = 400 /* in rounds */ };

static const float FIRST_EVIDENCE = 1, MOST_EVIDENCE = 8; /* a guess at even odds adds a quarter */
static const float LEAST_ODDS = 0.002f;                   /* so that a leaning can still move them */

static const int least_matches[MATCH_GROUPS] = {1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32};

odds odds_at_first(void)
{
    odds o;
    for (int i = 0; i < MATCH_GROUPS; i++)
        o.by_match[i] = (estimate){(float)least_matches[i] / (float)(least_matches[i] + 3), PRIOR_WEIGHT};
    for (int position = 0; position < POSITION_GROUPS; position++) {
        o.by_position[position] = (estimate){0.7f, PRIOR_WEIGHT};
        for (int i = 0; i < CONFIDENCE_GROUPS; i++)
            o.by_confidence[position][i] = (estimate){0.3f + 0.6f * (float)i / (CONFIDENCE_GROUPS - 1), PRIOR_WEIGHT};
    }
    return o;
}

static int match_group(int match)
{
    int group = MATCH_GROUPS - 1;
    while (group && match < least_matches[group])
        group--;
    return group;
}

static int position_group(int position)
{
    return MIN(position, POSITION_GROUPS - 1);
}

static int confidence_group(float confidence)
{
    return MIN((int)(confidence * CONFIDENCE_GROUPS), CONFIDENCE_GROUPS - 1);
}

float odds_of_match(const odds *o, leaning reply, int match)
{
    float middling = o->by_match[match_group(match)].mean, right = middling * expf(reply.shift);
    return right / (right + (1 - middling));
}

/* The shared odds learn only what the leaning did not foresee. The leaning takes a step of Newton's method. */
void odds_learn_match(odds *o, leaning *reply, int match, bool was_right)
{
    estimate *e = &o->by_match[match_group(match)];
    float chance = odds_of_match(o, *reply, match), surprise = (float)was_right - chance;
    estimate_add(e, e->mean + surprise, MOST_WEIGHT);
    e->mean = fminf(fmaxf(e->mean, LEAST_ODDS), 1 - LEAST_ODDS);
    reply->evidence = fminf(reply->evidence + chance * (1 - chance), MOST_EVIDENCE);
    reply->shift += surprise / (FIRST_EVIDENCE + reply->evidence);
}

float odds_of_token(const odds *o, int position, float confidence)
{
    return o->by_confidence[position_group(position)][confidence_group(confidence)].mean;
}

void odds_learn_token(odds *o, int position, float confidence, bool was_right)
{
    estimate_add(&o->by_confidence[position_group(position)][confidence_group(confidence)], was_right, MOST_WEIGHT);
    estimate_add(&o->by_position[position_group(position)], was_right, MOST_POSITION_WEIGHT);
}

static void age(estimate *e)
{
    e->weight -= (e->weight - PRIOR_WEIGHT) * logf(2) / HALF_LIFE;
}

void odds_age(odds *o)
{
    for (int position = 0; position < POSITION_GROUPS; position++) {
        age(&o->by_position[position]);
        for (int i = 0; i < CONFIDENCE_GROUPS; i++)
            age(&o->by_confidence[position][i]);
    }
}

/* The allowance is most of a standard error. */
float odds_ahead(const odds *o, int position)
{
    estimate e = o->by_position[position_group(position)];
    return fminf(e.mean + 0.9f * sqrtf(e.mean * (1 - e.mean) / e.weight), 1);
}
