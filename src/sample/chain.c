/* The chain of samplers runs on the candidates first, and again on all logits only if that proves nothing. */
#include "sample/chain.h"

#include "base/random.h"
#include "plan/pick.h"
#include "sample/draw.h"
#include "sample/filters.h"

#include <string.h>

enum { MOST_CHALLENGERS = 6 };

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

static turn begin_turn(const sampler *s, const sampler_question *q, sampler_scratch *scratch, int position)
{
    static const amounts no_penalties;
    uint64_t stream = (uint64_t)s->settings.seed << 32 | (uint32_t)position;
    turn t = {.s = s, .q = q, .c = scratch, .noise_key = random_bits(&stream), .dry_penalties = &no_penalties};
    t.xtc_coin = random_unit(&stream);
    return t;
}

foresight sampler_foresee(const sampler *s, const sampler_question *q, int ahead, sampler_scratch *scratch)
{
    turn t = begin_turn(s, q, scratch, s->observed + ahead);
    choices_load_some(t.c, q->logits->best, q->logits->count);
    amounts_add_to(&s->biases, t.c);
    int entry = choices_largest(t.c) > -INFINITY ? run_chain(&t) : -1, place = 0;
    while (entry >= 0 && q->logits->best[place].id != choice_at(t.c, entry).id)
        place++;
    const double sure_lead = 6;
    bool was_drawn = entry >= 0 && t.c->count > 1;
    return (foresight){place, was_drawn ? (float)draw_lead(t.c, t.temperature, t.noise_key, sure_lead) : 0};
}

bool sampler_choose(sampler *s, const sampler_question *q, sampler_scratch *scratch, sampler_answer *a, error *err)
{
    turn t = begin_turn(s, q, scratch, s->observed);
    if (s->runs)
        t.dry_penalties = dry_penalties(s->runs, q->tokens, s->observed);

    candidate known[MAX_PICK + MOST_CHALLENGERS];
    int count = list_best(&t, known, err), entry;
    if (!count || !choose_among_few(&t, known, count, &entry, err) || (entry < 0 && !load_all(&t, err)))
        return false;
    return answer(&t, entry < 0 ? run_chain(&t) : entry, a, err);
}
