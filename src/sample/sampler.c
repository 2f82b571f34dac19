/* The chain of samplers runs on the candidates first, and again on all logits only if that proves nothing. */
#include "sample/sampler.h"

#include "base/random.h"
#include "plan/pick.h"
#include "sample/draw.h"
#include "sample/dry.h"
#include "sample/filters.h"
#include "sample/settings.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CHALLENGERS = 6 };

struct sampler {
    hearth_sampling settings; /* its pointers are stale */
    stage_kind stages[STAGE_KINDS];
    int vocabulary;
    bool chances, sampled_chances;
    int top_chances;
    int observed; /* the position of the next token */

    amounts biases;
    float largest_bias;

    amounts repeats; /* among the last `look_back` tokens; that is 0 without penalties */
    int look_back;
    penalty penalty;
    dry *runs; /* NULL without DRY */
};

sampler_scratch *sampler_scratch_open(int vocabulary, error *err)
{
    return choices_open(vocabulary, err);
}

void sampler_scratch_close(sampler_scratch *scratch)
{
    choices_close(scratch);
}

/* ---- Opening, and the history ---- */

static bool has_stage(const sampler *s, stage_kind kind)
{
    const stage_kind *at = s->stages;
    while (*at != STAGE_END && *at != kind)
        at++;
    return *at == kind;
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

/* ---- How many candidates ---- */

static bool is_dynamic(const sampler *s)
{
    return s->settings.dynamic_range > 0 && !s->settings.mirostat;
}

static bool only_lowers(const sampler *s, stage_kind kind)
{
    penalty p = s->penalty;
    return kind == STAGE_DRY ? s->settings.dry_multiplier > 0 : p.repeat >= 1 && p.presence >= 0 && p.frequency >= 0;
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

/* ---- The chain ---- */

/* The making of one choice. */
typedef struct turn {
    const sampler *s;
    const sampler_question *q;
    choices *c;
    const float *all; /* NULL until it is needed */
    uint64_t noise_key;
    double xtc_coin;
    const amounts *dry_penalties;
    float temperature;    /* yet to be applied; if no sampler follows, the draw does that for nothing */
    float divisor;        /* the temperature that has been applied */
    double former_weight; /* the sum of the weights before adaptive-p */
} turn;

static bool adjust(turn *t, stage_kind kind)
{
    choices *c = t->c;
    if (kind == STAGE_DRY && !t->dry_penalties->count)
        return true;
    if (c->doubt.logit > -INFINITY || (c->unseen.logit > -INFINITY && !only_lowers(t->s, kind)))
        return false;
    if (kind == STAGE_DRY)
        amounts_add_to(t->dry_penalties, c);
    else
        amounts_penalize(&t->s->repeats, t->s->penalty, c);
    return true;
}

static bool set_temperature(turn *t)
{
    const hearth_sampling *set = &t->s->settings;
    double temperature = set->temperature;
    if (is_dynamic(t->s)) {
        if (!choices_are_exact(t->c))
            return false;
        double least = MAX(temperature - set->dynamic_range, 0), most = temperature + set->dynamic_range;
        temperature = least + (most - least) * pow(filter_relative_entropy(t->c), set->dynamic_exponent);
    }
    if (temperature > FREEZING) {
        t->temperature = (float)MIN(temperature, LOGIT_LIMIT);
        return true;
    }
    filter_top_k(t->c, 1);
    return choices_are_exact(t->c);
}

static void run_exact_stage(turn *t, stage_kind kind)
{
    const hearth_sampling *set = &t->s->settings;
    const sampler_memory *m = &t->q->memory;
    if (kind == STAGE_TOP_N_SIGMA) {
        filter_top_n_sigma(t->c, set->top_n_sigma);
    } else if (kind == STAGE_TYPICAL) {
        filter_typical(t->c, set->typical_p, set->min_keep);
    } else if (kind == STAGE_XTC) {
        filter_top_choices(t->c, set->xtc_threshold, set->min_keep);
    } else if (kind == STAGE_MIROSTAT) {
        filter_mirostat(t->c, set->mirostat, m->mu);
    } else {
        float target = 2 * MIN(set->adaptive_target, 1) - m->weighted_sum / m->total_weight;
        t->former_weight = filter_toward_probability(t->c, MIN(MAX(target, 0), 1));
    }
}

static void apply_temperature(turn *t)
{
    if (t->temperature == 1)
        return;
    choices_divide(t->c, t->temperature);
    t->divisor = t->temperature;
    t->temperature = 1;
}

/* False if the candidates are too few to tell. */
static bool run_stage(turn *t, const stage_kind *at)
{
    const hearth_sampling *set = &t->s->settings;
    if (*at == STAGE_XTC && t->xtc_coin >= set->xtc_probability)
        return true;
    apply_temperature(t);
    switch (*at) {
    case STAGE_PENALTIES:
    case STAGE_DRY:
        return adjust(t, *at);
    case STAGE_TOP_K:
        filter_top_k(t->c, set->top_k);
        return true;
    case STAGE_TOP_P:
        filter_top_p(t->c, set->top_p, set->min_keep, at[1] == STAGE_MIN_P ? set->min_p : 0);
        return true;
    case STAGE_MIN_P:
        return filter_min_p(t->c, set->min_p, set->min_keep);
    case STAGE_TEMPERATURE:
        return set_temperature(t);
    default:
        if (!choices_are_exact(t->c))
            return false;
        run_exact_stage(t, *at);
        return true;
    }
}

/* As draw_entry. */
static int run_chain(turn *t)
{
    t->temperature = t->divisor = 1;
    for (const stage_kind *at = t->s->stages; *at != STAGE_END; at++)
        if (!run_stage(t, at))
            return DRAW_DOUBTFUL;
    if (t->s->sampled_chances && !choices_are_exact(t->c))
        return DRAW_DOUBTFUL;
    return draw_entry(t->c, t->temperature, t->noise_key);
}

/* ---- The logits that the chain starts from ---- */

static bool fetch_all(turn *t, error *err)
{
    t->all = t->all ? t->all : t->q->logits->all(t->q->logits->context, err);
    return t->all != NULL;
}

static bool is_allowed(const sampler_question *q, int32_t token)
{
    for (int i = 0; i < q->banned_count; i++)
        if (q->banned[i] == token)
            return false;
    return !q->rules || grammar_allows(q->rules, token);
}

/* `last` is the last of the best candidates; others may follow it. */
static int choose_among(turn *t, const candidate *known, int count, candidate last)
{
    candidate allowed[MAX_PICK + MOST_CHALLENGERS];
    int allowed_count = 0;
    for (int i = 0; i < count; i++)
        if (is_allowed(t->q, known[i].id))
            allowed[allowed_count++] = known[i];
    choices_load_some(t->c, allowed, allowed_count);
    amounts_add_to(&t->s->biases, t->c);
    float most = limit_logit(MAX(limit_logit(last.logit), -LOGIT_LIMIT) + t->s->largest_bias);
    bool keeps_ties = t->s->largest_bias == 0 && fabsf(last.logit) < LOGIT_LIMIT;
    t->c->unseen = (candidate){keeps_ties ? last.id + 1 : -1, most};
    return choices_largest(t->c) > -INFINITY ? run_chain(t) : DRAW_DOUBTFUL;
}

/* A grammar refuses too many tokens for a few challengers to settle anything. */
static bool suits_challengers(const turn *t, float best_logit)
{
    const float modest = 1e4f;
    return !t->q->rules && fabsf(best_logit) + t->s->largest_bias < modest && fabsf(t->c->largest) < modest &&
           t->divisor * modest > 1 && t->divisor < modest && t->temperature < modest;
}

/* Where only the draw is open, as with flat logits, the few other tokens that might win join the candidates. */
static bool choose_among_few(turn *t, candidate *known, int count, int *entry, error *err)
{
    candidate last = known[count - 1];
    outsiders others = {0};
    for (int most = count + MOST_CHALLENGERS;; count++) {
        *entry = choose_among(t, known, count, last);
        if (*entry != DRAW_OPEN || count == most || !suits_challengers(t, known[0].logit))
            return true;
        if (!fetch_all(t, err))
            return false;
        others = (outsiders){t->all, t->s->largest_bias, t->divisor, known, count, others.largest, others.ceiling};
        int32_t challenger = draw_challenger(t->c, t->temperature, t->noise_key, &others);
        if (challenger < 0) {
            t->c->unseen = NO_MARK;
            *entry = draw_entry(t->c, t->temperature, t->noise_key);
            return true;
        }
        known[count] = (candidate){challenger, t->all[challenger]};
    }
}

/* Returns how many there are, or 0 on failure. */
static int list_best(turn *t, candidate *best, error *err)
{
    const sampler_question *q = t->q;
    int count = MIN(q->logits->count, MAX_PICK);
    if (count) {
        memcpy(best, q->logits->best, (size_t)count * sizeof *best);
    } else if (fetch_all(t, err)) {
        count = sampler_candidates_wanted(t->s, q->rules || q->banned_count);
        pick_best(t->all, t->s->vocabulary, best, count);
    }
    if (!count || isfinite(best[0].logit))
        return count;
    error_set(err, HEARTH_DEVICE, "the model's logits are NaN or infinite: its weights may be damaged");
    return 0;
}

static bool load_all(turn *t, error *err)
{
    const sampler_question *q = t->q;
    const uint64_t *mask = q->rules ? grammar_mask(q->rules, err) : NULL;
    if ((q->rules && !mask) || !fetch_all(t, err))
        return false;
    choices_load_all(t->c, t->all);
    for (int i = 0; i < q->banned_count; i++)
        t->c->logits[q->banned[i]] = -INFINITY;
    if (mask)
        choices_mask(t->c, mask);
    amounts_add_to(&t->s->biases, t->c);
    if (choices_any(t->c))
        return true;
    return FAIL(err, HEARTH_INVALID, "%s",
                mask ? "no token is left: each one is banned or does not fit the grammar" : "every token is banned");
}

/* ---- What follows from the choice ---- */

/* Of the choices as they stand. */
static void tell_chances(const sampler *s, choices *c, int entry, sampler_answer *a)
{
    double log_total = log(choices_weigh(c));
    a->log_probability = (float)(c->logits[entry] - c->largest - log_total);
    int count = MIN(s->top_chances, c->count);
    if (count)
        pick_best(c->logits, c->count, c->ranked, count);
    for (const candidate *best = c->ranked; best < c->ranked + count && best->logit > -INFINITY; best++)
        a->top[a->top_count++] =
            (hearth_chance){choice_at(c, best->id).id, (float)(best->logit - c->largest - log_total)};
}

static void learn(const turn *t, int entry, sampler_memory *m)
{
    const hearth_sampling *set = &t->s->settings;
    choices *c = t->c;
    if (has_stage(t->s, STAGE_MIROSTAT)) {
        double log_total = log(choices_weigh(c)), surprise = (log_total - (c->logits[entry] - c->largest)) / log(2);
        double mu = m->mu - set->mirostat_eta * (surprise - set->mirostat_tau);
        m->mu = (float)MIN(MAX(mu, -LOGIT_LIMIT), LOGIT_LIMIT);
    } else if (has_stage(t->s, STAGE_ADAPTIVE)) {
        m->weighted_sum = (float)(c->weights[entry] / t->former_weight) + set->adaptive_decay * m->weighted_sum;
        m->total_weight = 1 + set->adaptive_decay * m->total_weight;
    }
}

static bool answer(turn *t, int entry, sampler_answer *a, error *err)
{
    *a = (sampler_answer){.token = choice_at(t->c, entry).id, .memory = t->q->memory, .top = a->top};
    learn(t, entry, &a->memory);
    if (t->s->sampled_chances) {
        apply_temperature(t);
        tell_chances(t->s, t->c, entry, a);
    } else if (t->s->chances) {
        if (!fetch_all(t, err))
            return false;
        choices_load_all(t->c, t->all);
        tell_chances(t->s, t->c, a->token, a);
    }
    return true;
}

bool sampler_choose(sampler *s, const sampler_question *q, sampler_scratch *scratch, sampler_answer *a, error *err)
{
    uint64_t stream = (uint64_t)s->settings.seed << 32 | (uint32_t)s->observed;
    turn t = {.s = s, .q = q, .c = scratch, .noise_key = random_bits(&stream)};
    t.xtc_coin = random_unit(&stream);
    t.dry_penalties = s->runs ? dry_penalties(s->runs, q->tokens, s->observed) : NULL;

    candidate known[MAX_PICK + MOST_CHALLENGERS];
    int count = list_best(&t, known, err), entry;
    if (!count || !choose_among_few(&t, known, count, &entry, err) || (entry < 0 && !load_all(&t, err)))
        return false;
    return answer(&t, entry < 0 ? run_chain(&t) : entry, a, err);
}
