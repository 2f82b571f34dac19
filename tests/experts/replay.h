/* Traces of routing, and what several caches make of them. All experts count as equally large. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct trace {
    int32_t layers, experts, used, tokens;
    uint16_t *choices; /* by token, then layer; from malloc */
} trace;

typedef struct routing_habits {
    double skew;      /* the spread of the logarithms of the experts' popularity; 0 makes routing uniform */
    int topic_tokens; /* so often, half of that popularity is drawn anew */
    double echo;      /* the chance that a choice is taken from one of the last few tokens */
    uint64_t seed;
} routing_habits;

/* Fills in the choices of a trace that has its sizes. False if memory is short. */
bool trace_invent(trace *t, routing_habits habits);

typedef enum cache_policy {
    POLICY_HEARTH, /* the tiers themselves. A fill starts after the token that missed, and takes one more token */
    POLICY_LRU,    /* one list for all layers; fills at once */
    POLICY_FROZEN, /* the experts that the opening used most */
    POLICY_BELADY, /* knows the future, and may pass an expert by: no cache has more hits */
    POLICY_COUNT,
} cache_policy;

typedef struct replay_result {
    double hit_rate, fills_per_token;
} replay_result;

/* The first `opening` tokens warm the cache and are not counted. */
bool replay(const trace *t, int opening, cache_policy policy, int slots, replay_result *out, error *err);
