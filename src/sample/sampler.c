/* Opens a sampler and follows the history. The choice itself is in chain.c. */
#include "sample/chain.h"

#include <stdlib.h>

sampler_scratch *sampler_scratch_open(int vocabulary, error *err)
{
    return choices_open(vocabulary, err);
}

void sampler_scratch_close(sampler_scratch *scratch)
{
    choices_close(scratch);
}

void sampler_ban(sampler *s, int32_t token)
{
    amounts_set(&s->biases, token, -INFINITY);
}

static bool open_biases(sampler *s, const sampler_setup *setup, error *err)
{
    const hearth_sampling *set = setup->settings;
    if (!amounts_open(&s->biases, s->vocabulary, err))
        return false;
    for (int i = 0; i < set->bias_count; i++) {
        hearth_bias b = set->biases[i];
        amounts_set(&s->biases, b.token, limit_logit(s->biases.values[b.token] + limit_logit(b.bias)));
        s->largest_bias = MAX(s->largest_bias, s->biases.values[b.token]);
    }
    for (int i = 0; set->ignore_end && i < setup->words->end_count; i++)
        sampler_ban(s, setup->words->end_tokens[i]);
    return true;
}

static int window_for(int last_n, int context)
{
    return last_n < 0 ? context : MIN(last_n, context);
}

static void count_repeat(sampler *s, int32_t token, float change)
{
    if (token >= 0) /* else it is part of an image */
        amounts_set(&s->repeats, token, s->repeats.values[token] + change);
}

static bool open_penalties(sampler *s, const sampler_setup *setup, error *err)
{
    const hearth_sampling *set = setup->settings;
    s->penalty = (penalty){MAX(limit_logit(set->repeat_penalty), 1 / LOGIT_LIMIT), limit_logit(set->presence_penalty),
                           limit_logit(set->frequency_penalty)};
    s->look_back = window_for(set->repeat_last_n, setup->context);
    if (!amounts_open(&s->repeats, s->vocabulary, err))
        return false;
    for (int i = MAX(setup->prompt_count - s->look_back, 0); i < setup->prompt_count; i++)
        count_repeat(s, setup->prompt[i], 1);
    return true;
}

static bool open_dry(sampler *s, const sampler_setup *setup, error *err)
{
    int window = window_for(setup->settings->dry_last_n, setup->context), at = MAX(setup->prompt_count - window, 0);
    s->runs = dry_open(setup->settings, setup->words, window, at, err);
    while (s->runs && at < setup->prompt_count && dry_add(s->runs, setup->prompt, at, err))
        at++;
    return s->runs && at == setup->prompt_count;
}

static bool prepare(sampler *s, const sampler_setup *setup, error *err)
{
    if (!settings_check(setup->settings, setup->words->count, err))
        return false;
    if (setup->top_chances < 0 || setup->top_chances > MAX_TOP_CHANCES)
        return FAIL(err, HEARTH_INVALID, "the probabilities of %d tokens are asked for; the limit is %d",
                    setup->top_chances, MAX_TOP_CHANCES);
    *s = (sampler){.settings = *setup->settings,
                   .vocabulary = setup->words->count,
                   .chances = setup->chances || setup->top_chances,
                   .top_chances = setup->top_chances,
                   .observed = setup->prompt_count};
    s->sampled_chances = s->chances && setup->sampled_chances;
    s->settings.adaptive_decay = MIN(MAX(s->settings.adaptive_decay, 0), 0.99f);
    settings_list_stages(setup->settings, s->stages);
    return open_biases(s, setup, err) && (!has_stage(s, STAGE_PENALTIES) || open_penalties(s, setup, err)) &&
           (!has_stage(s, STAGE_DRY) || open_dry(s, setup, err));
}

sampler *sampler_open(const sampler_setup *setup, error *err)
{
    sampler *s = calloc(1, sizeof *s);
    if (s ? prepare(s, setup, err) : FAIL_NO_MEMORY(err))
        return s;
    sampler_close(s);
    return NULL;
}

void sampler_close(sampler *s)
{
    if (!s)
        return;
    amounts_close(&s->biases);
    amounts_close(&s->repeats);
    dry_close(s->runs);
    free(s);
}

/* With 1 the token at `position` enters the penalties' window, and with -1 that is undone. */
static void slide_window(sampler *s, const int32_t *tokens, int position, float change)
{
    if (!s->look_back)
        return;
    count_repeat(s, tokens[position], change);
    if (position >= s->look_back)
        count_repeat(s, tokens[position - s->look_back], -change);
}

bool sampler_observe(sampler *s, const int32_t *tokens, int count, error *err)
{
    for (; s->observed > count; s->observed--) {
        slide_window(s, tokens, s->observed - 1, -1);
        if (s->runs)
            dry_remove(s->runs, tokens, s->observed - 1);
    }
    for (; s->observed < count; s->observed++) {
        if (s->runs && !dry_add(s->runs, tokens, s->observed, err))
            return false;
        slide_window(s, tokens, s->observed, 1);
    }
    return true;
}

sampler_memory sampler_first_memory(const sampler *s)
{
    float weight = 1 / (1 - s->settings.adaptive_decay);
    return (sampler_memory){2 * limit_logit(s->settings.mirostat_tau), MIN(s->settings.adaptive_target, 1) * weight,
                            weight};
}

/* Few different numbers, since a GPU records a graph for each. One is enough to tell that no logit is NaN. */
static int candidates_for(const sampler *s, bool is_limited)
{
    enum { FEW = 8, USUAL = 64 };
    bool has_min_p = false, is_adjusted = is_limited || s->largest_bias > 0 || s->biases.count > FEW;
    for (const stage_kind *at = s->stages; *at != STAGE_END; at++) {
        bool is_greedy = *at == STAGE_TEMPERATURE && !is_dynamic(s) && s->settings.temperature <= FREEZING;
        int k = is_greedy ? 1 : *at == STAGE_TOP_K ? s->settings.top_k : INT32_MAX;
        if (k <= MAX_PICK && !is_adjusted)
            return MIN(k + s->biases.count, MAX_PICK);
        if (k <= MAX_PICK)
            return k == 1 ? FEW : k <= USUAL * 3 / 4 ? USUAL : MAX_PICK;
        bool adjusts = *at == STAGE_PENALTIES || *at == STAGE_DRY;
        bool needs_all = *at == STAGE_TOP_N_SIGMA || *at == STAGE_TYPICAL || *at >= STAGE_ADAPTIVE ||
                         (*at == STAGE_TEMPERATURE && is_dynamic(s)) || (adjusts && !only_lowers(s, *at));
        if (needs_all)
            return has_min_p ? USUAL : 1;
        is_adjusted |= *at != STAGE_MIN_P;
        has_min_p |= *at == STAGE_MIN_P;
    }
    return USUAL;
}

int sampler_candidates_wanted(const sampler *s, bool is_limited)
{
    int count = candidates_for(s, is_limited);
    return MIN(count, s->vocabulary);
}
