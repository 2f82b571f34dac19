#include "engine/sampler.h"

#include "base/random.h"
#include "engine/choices.h"
#include "plan/pick.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A token whose logit is not the model's. */
typedef struct adjustment {
    int32_t token;
    int repeats; /* among the tokens that the penalties look back on */
    float bias;
} adjustment;

struct sampler {
    hearth_sampling settings; /* without its biases */
    int vocabulary;
    int top_k;        /* from 1 to the vocabulary */
    int look_back;    /* 0 if the penalties are off */
    int observed;     /* the position of the next token */
    bool only_lowers; /* no adjustment can bring a token up from below the candidates */
    adjustment *adjustments;
    int adjustment_count;
    int32_t *places; /* for each token, 1 + its index in `adjustments`, or 0 */
};

struct sampler_scratch {
    float *logits;
    choice items[];
};

void hearth_default_sampling(hearth_sampling *sampling)
{
    hearth_sampling defaults = {
        .size = sampling->size,
        .repeat_last_n = 64,
        .repeat_penalty = 1,
        .top_k = 40,
        .typical_p = 1,
        .top_p = 0.95f,
        .min_p = 0.05f,
        .temperature = 0.8f,
        .seed = HEARTH_RANDOM_SEED,
    };
    memcpy(sampling, &defaults, MIN(sampling->size, sizeof defaults));
}

sampler_scratch *sampler_scratch_open(int vocabulary, error *err)
{
    sampler_scratch *scratch = malloc(sizeof *scratch + (size_t)vocabulary * (sizeof(choice) + sizeof(float)));
    if (!scratch) {
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    scratch->logits = (float *)(void *)(scratch->items + vocabulary);
    return scratch;
}

void sampler_scratch_close(sampler_scratch *scratch)
{
    free(scratch);
}

static bool check_settings(const hearth_sampling *given, int vocabulary, error *err)
{
    const struct {
        const char *name;
        float number;
    } fields[] = {
        {"repeat_penalty", given->repeat_penalty},
        {"presence_penalty", given->presence_penalty},
        {"frequency_penalty", given->frequency_penalty},
        {"typical_p", given->typical_p},
        {"top_p", given->top_p},
        {"min_p", given->min_p},
        {"temperature", given->temperature},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!isfinite(fields[i].number))
            return FAIL(err, HEARTH_INVALID, "%s must be a finite number", fields[i].name);
    if (given->repeat_penalty <= 0)
        return FAIL(err, HEARTH_INVALID, "repeat_penalty must be above 0; 1 turns it off");
    if (given->repeat_last_n < -1)
        return FAIL(err, HEARTH_INVALID, "repeat_last_n must be at least -1");
    if (given->bias_count < 0 || (given->bias_count && !given->biases))
        return FAIL(err, HEARTH_INVALID, "bias_count does not match the biases");
    for (int i = 0; i < given->bias_count; i++) {
        hearth_bias b = given->biases[i];
        if (b.token < 0 || b.token >= vocabulary)
            return FAIL(err, HEARTH_INVALID, "logit_bias names token %d, but the model has %d", b.token, vocabulary);
        if (isnan(b.bias))
            return FAIL(err, HEARTH_INVALID, "the logit_bias of token %d is not a number", b.token);
    }
    return true;
}

static adjustment *adjustment_for(sampler *s, int32_t token)
{
    if (!s->places[token]) {
        s->adjustments[s->adjustment_count++] = (adjustment){.token = token};
        s->places[token] = s->adjustment_count;
    }
    return &s->adjustments[s->places[token] - 1];
}

static void add_bias(sampler *s, int32_t token, float bias)
{
    adjustment *a = adjustment_for(s, token);
    a->bias = a->bias == -INFINITY || bias == -INFINITY ? -INFINITY : MIN(a->bias + bias, FLT_MAX);
    s->only_lowers &= bias <= 0;
}

static void configure(sampler *s, const sampler_setup *setup)
{
    const hearth_sampling *given = setup->settings;
    s->settings = *given;
    s->settings.biases = NULL;
    s->vocabulary = setup->vocabulary;

    /* Of the filters, only the typical one can remove the best token. */
    if (given->temperature <= 0 && given->typical_p >= 1)
        s->top_k = 1;
    else
        s->top_k = given->top_k > 0 ? MIN(given->top_k, s->vocabulary) : s->vocabulary;

    if (given->repeat_penalty != 1 || given->presence_penalty != 0 || given->frequency_penalty != 0)
        s->look_back = given->repeat_last_n < 0 ? setup->context : MIN(given->repeat_last_n, setup->context);
    s->only_lowers =
        !s->look_back || (given->repeat_penalty >= 1 && given->presence_penalty >= 0 && given->frequency_penalty >= 0);
}

sampler *sampler_open(const sampler_setup *setup, error *err)
{
    const hearth_sampling *given = setup->settings;
    if (!check_settings(given, setup->vocabulary, err))
        return NULL;
    sampler *s = calloc(1, sizeof *s);
    if (s) {
        configure(s, setup);
        size_t most = (size_t)given->bias_count + (size_t)setup->end_count + (size_t)s->look_back + 1;
        s->adjustments = malloc(MIN(most, (size_t)s->vocabulary) * sizeof *s->adjustments);
        s->places = calloc((size_t)s->vocabulary, sizeof *s->places);
    }
    if (!s || !s->adjustments || !s->places) {
        sampler_close(s);
        error_set(err, HEARTH_NO_MEMORY, "out of memory");
        return NULL;
    }
    for (int i = 0; i < given->bias_count; i++)
        add_bias(s, given->biases[i].token, given->biases[i].bias);
    for (int i = 0; given->ignore_end && i < setup->end_count; i++)
        add_bias(s, setup->end_tokens[i], -INFINITY);
    return s;
}

void sampler_close(sampler *s)
{
    if (!s)
        return;
    free(s->adjustments);
    free(s->places);
    free(s);
}

static void forget_one(sampler *s, int32_t token)
{
    adjustment *a = adjustment_for(s, token);
    if (--a->repeats > 0 || a->bias != 0)
        return;
    *a = s->adjustments[--s->adjustment_count];
    s->places[a->token] = s->places[token];
    s->places[token] = 0;
}

void sampler_observe(sampler *s, const int32_t *tokens, int count)
{
    int was_first = MAX(s->observed - s->look_back, 0), first = MAX(count - s->look_back, 0);
    for (int i = was_first; i < MIN(first, s->observed); i++)
        forget_one(s, tokens[i]);
    for (int i = MAX(first, s->observed); i < count; i++)
        adjustment_for(s, tokens[i])->repeats++;
    s->observed = count;
}

int sampler_candidates_needed(const sampler *s)
{
    int needed = MIN(s->top_k + s->adjustment_count, s->vocabulary);
    return s->only_lowers && needed <= MAX_PICK ? needed : 0;
}

/* The result is finite, or -INFINITY for a token that must not be chosen. */
static float adjust(const sampler *s, const adjustment *a, float logit)
{
    double adjusted = (double)logit + a->bias;
    if (adjusted == -INFINITY)
        return -INFINITY;
    if (a->repeats) {
        const hearth_sampling *set = &s->settings;
        adjusted = adjusted > 0 ? adjusted / set->repeat_penalty : adjusted * set->repeat_penalty;
        adjusted -= (double)a->repeats * set->frequency_penalty + set->presence_penalty;
    }
    return (float)MAX(MIN(adjusted, FLT_MAX), -FLT_MAX);
}

static bool fail_not_finite(error *err)
{
    return FAIL(err, HEARTH_INVALID, "the model's logits are NaN or infinite: its weights may be damaged");
}

static bool filter_and_draw(const sampler *s, choices *c, int32_t *token, error *err)
{
    if (c->count == 0)
        return FAIL(err, HEARTH_INVALID, "every token is banned");
    const hearth_sampling *set = &s->settings;
    choices_keep_best(c, s->top_k);
    choices_keep_typical(c, set->typical_p);
    choices_keep_likely(c, set->top_p, set->min_p);
    uint64_t stream = (uint64_t)set->seed << 32 | (uint32_t)s->observed;
    *token = choices_draw(c, set->temperature, random_bits(&stream));
    return true;
}

bool sampler_choose_among(const sampler *s, const candidate *best, int32_t *token, error *err)
{
    if (!isfinite(best[0].logit))
        return fail_not_finite(err);
    choice items[MAX_PICK];
    choices c = {.items = items};
    /* No later candidate can pass `top_k` that kept their logits. */
    for (int i = 0, kept = 0, needed = sampler_candidates_needed(s); i < needed && kept < s->top_k; i++) {
        int place = s->adjustment_count ? s->places[best[i].id] : 0;
        kept += !place;
        float logit = place ? adjust(s, &s->adjustments[place - 1], best[i].logit) : best[i].logit;
        if (logit > -INFINITY)
            items[c.count++] = (choice){.id = best[i].id, .logit = logit};
    }
    return filter_and_draw(s, &c, token, err);
}

static const float *adjust_all(const sampler *s, const float *logits, float *adjusted)
{
    if (!s->adjustment_count)
        return logits;
    memcpy(adjusted, logits, (size_t)s->vocabulary * sizeof *logits);
    for (const adjustment *a = s->adjustments; a < s->adjustments + s->adjustment_count; a++)
        if (isfinite(logits[a->token]))
            adjusted[a->token] = adjust(s, a, logits[a->token]);
    return adjusted;
}

enum { BLOCK = 64 };

/* Without a branch, so that the compiler vectorizes it. */
static bool block_is_below(const float *logits, float least)
{
    int below = 0;
    for (int i = 0; i < BLOCK; i++)
        below += logits[i] < least;
    return below == BLOCK;
}

/* Lists the tokens but those that the filters are sure to remove, given the best `count`. */
static choices list_choices(const sampler *s, const float *logits, const candidate *best, int count, choice *items)
{
    const hearth_sampling *set = &s->settings;
    choices c = {.items = items};
    if (count == s->top_k) {
        for (int i = 0; i < count && best[i].logit > -INFINITY; i++)
            items[c.count++] = (choice){.id = best[i].id, .logit = best[i].logit};
        return c;
    }
    bool min_p_first = s->top_k == s->vocabulary && set->typical_p >= 1;
    bool needs_sum = min_p_first && set->top_p < 1;
    float least = min_p_first ? choices_floor(best[0].logit, set->min_p) : -FLT_MAX;
    for (int32_t id = 0; id < s->vocabulary; id++) {
        if (!needs_sum && id % BLOCK == 0 && id + BLOCK <= s->vocabulary && block_is_below(logits + id, least))
            id += BLOCK - 1;
        else if (logits[id] >= least)
            items[c.count++] = (choice){.id = id, .logit = logits[id]};
        else if (needs_sum)
            c.omitted_weight += expf(logits[id] - best[0].logit);
    }
    return c;
}

bool sampler_choose(const sampler *s, const float *logits, sampler_scratch *scratch, int32_t *token, error *err)
{
    candidate best[MAX_PICK];
    int count = sampler_candidates_needed(s);
    if (count) {
        pick_best(logits, s->vocabulary, best, count);
        return sampler_choose_among(s, best, token, err);
    }
    logits = adjust_all(s, logits, scratch->logits);
    count = s->top_k <= MAX_PICK ? s->top_k : 1;
    pick_best(logits, s->vocabulary, best, count);
    if (!(best[0].logit < INFINITY))
        return fail_not_finite(err);
    choices c = list_choices(s, logits, best, count, scratch->items);
    return filter_and_draw(s, &c, token, err);
}
