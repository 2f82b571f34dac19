#include "experts/forecast.h"

#include "base/random.h"

#include <math.h>

/* In runs, the time in which a use loses all but 1/e of its say. */
static const float lifetimes[SIGNS] = {3, 48, 1024, 256};
static const float first_weights[FORECAST_TERMS] = {0.15f, 0.45f, 0.3f, 0.2f, 0};

enum {
    FIT_RUNS = 256,       /* the lifetime of a sample */
    FIRST_RUNS = 4,       /* imagined runs that used nothing, so that the first real one does not count as certainty */
    PROMPT_HALF_ROWS = 64 /* a prompt of this length counts as much as all earlier ones */
};

static float get(const _Atomic float *x)
{
    return atomic_load_explicit(x, memory_order_relaxed);
}

static void set(_Atomic float *x, float to)
{
    atomic_store_explicit(x, to, memory_order_relaxed);
}

static void set_factors(forecast *f)
{
    for (int s = 0; s < SIGNS; s++)
        f->factors[s] = FORECAST_RUNS * f->weights[s] / get(&f->totals[s]);
}

bool forecast_make(forecast *f, const expert_layout *layout, arena *memory)
{
    *f = (forecast){.experts = layout->experts,
                    .past = arena_alloc(memory, (size_t)layout->experts, sizeof *f->past),
                    .uses = arena_alloc(memory, (size_t)layout->experts, sizeof *f->uses)};
    for (int i = 0; i < layout->layer_count; i++)
        f->usual_rate += (float)layout->layers[i].step->routes.width / 2 / (float)layout->experts;
    for (int s = 0; s < SIGNS; s++) {
        f->worth[s] = 1;
        f->weights[s] = first_weights[s];
        set(&f->totals[s], s == SIGN_PROMPT ? 1 : FIRST_RUNS);
    }
    set_factors(f);
    return f->past && f->uses;
}

void forecast_note(forecast *f, const expert_layer *layer, const expert_use *uses, int count)
{
    for (int i = 0; i < count; i++) {
        int id = layer->first_id + uses[i].expert;
        for (int s = 0; s < SIGN_PROMPT; s++)
            set(&f->past[id].sums[s], get(&f->past[id].sums[s]) + f->worth[s]);
        f->uses[id]++;
    }
}

void forecast_note_prompt(forecast *f, const expert_layer *layer, const expert_use *uses, int count)
{
    float rows = 0;
    for (int i = 0; i < count; i++)
        rows += (float)uses[i].rows * 2 / (float)layer->step->routes.width;
    expert_past *past = f->past + layer->first_id;
    for (int e = 0; e < layer->experts; e++) {
        float kept = get(&past[e].sums[SIGN_PROMPT]) * PROMPT_HALF_ROWS / (rows + PROMPT_HALF_ROWS);
        set(&past[e].sums[SIGN_PROMPT], kept < 1e-20f ? 0 : kept);
    }
    float per_row = f->worth[SIGN_PROMPT] / (rows + PROMPT_HALF_ROWS);
    for (int i = 0; i < count; i++) {
        _Atomic float *sum = &past[uses[i].expert].sums[SIGN_PROMPT];
        set(sum, get(sum) + per_row * (float)uses[i].rows);
    }
}

float forecast_sign(const forecast *f, int id, int sign)
{
    float rate = get(&f->past[id].sums[sign]) / get(&f->totals[sign]);
    return MIN(rate, 1);
}

/* Before the numbers overflow. What would become subnormal, and so slow, becomes zero. */
static void shrink(forecast *f, int sign)
{
    float factor = 1 / f->worth[sign];
    for (int id = 0; id < f->experts; id++) {
        float sum = get(&f->past[id].sums[sign]);
        set(&f->past[id].sums[sign], sum < 1e6f ? 0 : sum * factor);
    }
    set(&f->totals[sign], get(&f->totals[sign]) * factor);
    f->worth[sign] = 1;
}

/* A busy expert's count varies more, and its place is not in doubt, so it has less say. */
static void learn_from(forecast *f, const forecast_sample *sample)
{
    float outcome = (float)(uint8_t)(f->uses[sample->id] - sample->uses) / FORECAST_RUNS;
    float say = 1 / (f->usual_rate + sample->terms[SIGN_MIDDLE]);
    for (int i = 0; i < FORECAST_TERMS; i++) {
        for (int j = 0; j < FORECAST_TERMS; j++)
            f->products[i][j] += say * sample->terms[i] * sample->terms[j];
        f->products[i][FORECAST_TERMS] += say * sample->terms[i] * outcome;
    }
}

static void draw_sample(forecast *f, forecast_sample *sample)
{
    sample->id = (int)((random_bits(&f->seed) >> 32) * (uint64_t)f->experts >> 32);
    sample->uses = f->uses[sample->id];
    for (int s = 0; s < SIGNS; s++) {
        float sign = forecast_sign(f, sample->id, s);
        sample->terms[s] = sign < 1e-6f ? 0 : sign;
    }
    sample->terms[SIGNS] = f->usual_rate;
}

/* One sweep of least squares, for weights that are not negative and lean slightly to the first ones. */
static void refit(forecast *f)
{
    float lean = f->usual_rate * FORECAST_SAMPLES / 4;
    for (int i = 0; i < FORECAST_TERMS; i++) {
        float *products = f->products[i], rest = products[FORECAST_TERMS] + lean * first_weights[i];
        for (int j = 0; j < FORECAST_TERMS; j++)
            rest -= j == i ? 0 : products[j] * f->weights[j];
        f->weights[i] = MAX(rest, 0) / (products[i] + lean);
        for (int j = 0; j <= FORECAST_TERMS; j++)
            products[j] = products[j] < 1e-20f ? 0 : products[j] * (1 - 1.0f / FIT_RUNS);
    }
}

void forecast_advance(forecast *f)
{
    for (int s = 0; s < SIGNS; s++) {
        float counted = f->worth[s];
        f->worth[s] *= 1 + 1 / lifetimes[s];
        set(&f->totals[s], s == SIGN_PROMPT ? f->worth[s] : get(&f->totals[s]) + counted);
        if (f->worth[s] > 1e24f)
            shrink(f, s);
    }
    forecast_sample *samples = f->samples[f->runs % FORECAST_RUNS];
    for (int i = 0; i < FORECAST_SAMPLES; i++) {
        if (f->runs >= FORECAST_RUNS)
            learn_from(f, &samples[i]);
        draw_sample(f, &samples[i]);
    }
    f->runs++;
    refit(f);
    set_factors(f);
}

float forecast_evidence(const forecast *f)
{
    return get(&f->totals[SIGN_LONG]) / f->worth[SIGN_LONG];
}

/* The new process may well talk of something else, so the old one counts for little. */
void forecast_recall(forecast *f, const float *rates, float evidence)
{
    for (int s = 0; s < SIGN_PROMPT; s++) {
        float total = fmaxf(FIRST_RUNS, fminf(evidence, lifetimes[s] / 2)) * f->worth[s];
        set(&f->totals[s], total);
        for (int id = 0; id < f->experts; id++)
            set(&f->past[id].sums[s], rates[id] * total);
    }
    set_factors(f);
}
