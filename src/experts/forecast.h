/* How often each expert will be used in the next few runs.
 *
 * An expert has a few *signs*: its rate of use over a short, a middling and a long past, and its share of the latest
 * prompt. The forecast is their weighted sum. The weights are fitted all the time to what then happens, because models
 * and texts differ in how much the recent past says; where it says nothing, no expert looks better than another. */
#pragma once

#include "experts/layout.h"

#include <stdatomic.h>

enum { SIGN_SHORT, SIGN_MIDDLE, SIGN_LONG, SIGN_PROMPT, SIGNS };
enum { FORECAST_RUNS = 8, FORECAST_SAMPLES = 16, FORECAST_TERMS = SIGNS + 1 };

/* The past fades because later uses count for more, so that a run only touches the experts that it uses. */
typedef struct expert_past {
    _Atomic float sums[SIGNS];
} expert_past;

typedef struct forecast_sample {
    int id;
    uint8_t uses;
    float terms[FORECAST_TERMS]; /* the signs, and a constant */
} forecast_sample;

typedef struct forecast {
    int experts;
    expert_past *past;
    uint8_t *uses;               /* these wrap round */
    float worth[SIGNS];          /* of a use in this run */
    _Atomic float totals[SIGNS]; /* the sums of an expert that every run used */
    float factors[SIGNS];        /* weights over totals */
    float usual_rate;
    uint64_t runs, seed;

    forecast_sample samples[FORECAST_RUNS][FORECAST_SAMPLES];
    float products[FORECAST_TERMS][FORECAST_TERMS + 1]; /* of the terms with each other and with the outcome */
    float weights[FORECAST_TERMS];
} forecast;

/* False if memory is short. */
bool forecast_make(forecast *f, const expert_layout *layout, arena *memory);

/* A run that is not wide notes its layers, and then advances. A wide one only notes its prompt. */
void forecast_note(forecast *f, const expert_layer *layer, const expert_use *uses, int count);
void forecast_advance(forecast *f);
void forecast_note_prompt(forecast *f, const expert_layer *layer, const expert_use *uses, int count);

/* The uses to expect in FORECAST_RUNS runs, less a constant that all experts share. */
static inline float forecast_uses(const forecast *f, int id)
{
    float sum = 0;
    for (int s = 0; s < SIGNS; s++)
        sum += f->factors[s] * atomic_load_explicit(&f->past[id].sums[s], memory_order_relaxed);
    return sum;
}

/* From 0 to 1. Any thread may call. */
float forecast_sign(const forecast *f, int id, int sign);

/* How many runs stand behind SIGN_LONG. */
float forecast_evidence(const forecast *f);

/* Starts from the SIGN_LONG and the evidence of an earlier process. */
void forecast_recall(forecast *f, const float *rates, float evidence);
