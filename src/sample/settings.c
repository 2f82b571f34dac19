#include "sample/settings.h"

#include "base/common.h"
#include "base/log.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

void hearth_default_sampling(hearth_sampling *sampling)
{
    static const char *const breakers[] = {"\n", ":", "\"", "*"};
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
        .dynamic_exponent = 1,
        .top_n_sigma = -1,
        .xtc_threshold = 0.1f,
        .dry_base = 1.75f,
        .dry_allowed_length = 2,
        .dry_last_n = 64,
        .dry_breakers = breakers,
        .dry_breaker_count = COUNT_OF(breakers),
        .adaptive_target = -1,
        .adaptive_decay = 0.9f,
        .mirostat_tau = 5,
        .mirostat_eta = 0.1f,
    };
    memcpy(sampling, &defaults, MIN(sampling->size, sizeof defaults));
}

static bool check_finite(const hearth_sampling *s, error *err)
{
    const struct {
        const char *name;
        float number;
    } fields[] = {
        {"repeat_penalty", s->repeat_penalty},
        {"presence_penalty", s->presence_penalty},
        {"frequency_penalty", s->frequency_penalty},
        {"typical_p", s->typical_p},
        {"top_p", s->top_p},
        {"min_p", s->min_p},
        {"temperature", s->temperature},
        {"dynatemp_range", s->dynamic_range},
        {"dynatemp_exponent", s->dynamic_exponent},
        {"top_n_sigma", s->top_n_sigma},
        {"xtc_probability", s->xtc_probability},
        {"xtc_threshold", s->xtc_threshold},
        {"dry_multiplier", s->dry_multiplier},
        {"dry_base", s->dry_base},
        {"adaptive_target", s->adaptive_target},
        {"adaptive_decay", s->adaptive_decay},
        {"mirostat_tau", s->mirostat_tau},
        {"mirostat_eta", s->mirostat_eta},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!isfinite(fields[i].number))
            return FAIL(err, HEARTH_INVALID, "%s must be a finite number", fields[i].name);
    return true;
}

static bool check_biases(const hearth_sampling *s, int vocabulary, error *err)
{
    if (s->bias_count < 0 || (s->bias_count && !s->biases))
        return FAIL(err, HEARTH_INVALID, "bias_count does not match the biases");
    for (int i = 0; i < s->bias_count; i++) {
        hearth_bias b = s->biases[i];
        if (b.token < 0 || b.token >= vocabulary)
            return FAIL(err, HEARTH_INVALID, "logit_bias names token %d, but the model has %d", b.token, vocabulary);
        if (isnan(b.bias))
            return FAIL(err, HEARTH_INVALID, "the logit_bias of token %d is not a number", b.token);
    }
    return true;
}

bool settings_check(const hearth_sampling *s, int vocabulary, error *err)
{
    if (!check_finite(s, err))
        return false;
    if (s->repeat_penalty <= 0)
        return FAIL(err, HEARTH_INVALID, "repeat_penalty must be above 0; 1 turns it off");
    if (s->repeat_last_n < -1)
        return FAIL(err, HEARTH_INVALID, "repeat_last_n must be at least -1");
    if (s->dry_last_n < -1)
        return FAIL(err, HEARTH_INVALID, "dry_penalty_last_n must be at least -1");
    if (s->dry_allowed_length < 0)
        return FAIL(err, HEARTH_INVALID, "dry_allowed_length must not be negative");
    if (s->min_keep < 0)
        return FAIL(err, HEARTH_INVALID, "min_keep must not be negative");
    if (s->mirostat < 0 || s->mirostat > 2)
        return FAIL(err, HEARTH_INVALID, "mirostat must be 0, 1 or 2");
    return check_biases(s, vocabulary, err);
}

static bool is_on(const hearth_sampling *s, stage_kind kind)
{
    const bool on[STAGE_KINDS] = {
        [STAGE_PENALTIES] =
            s->repeat_last_n && (s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0),
        [STAGE_DRY] = (s->dry_multiplier != 0 && s->dry_base >= 1 && s->dry_last_n),
        [STAGE_TOP_N_SIGMA] = (s->top_n_sigma > 0),
        [STAGE_TOP_K] = (s->top_k > 0),
        [STAGE_TYPICAL] = (s->typical_p < 1),
        [STAGE_TOP_P] = (s->top_p < 1),
        [STAGE_MIN_P] = (s->min_p > 0),
        [STAGE_XTC] = (s->xtc_probability > 0 && s->xtc_threshold <= 0.5f),
        [STAGE_TEMPERATURE] = (s->temperature != 1 || s->dynamic_range > 0),
        [STAGE_ADAPTIVE] = (s->adaptive_target >= 0),
    };
    return on[kind];
}

/* Whatever the letter case, and with or without dashes and underscores. STAGE_KINDS if it is unknown. */
static stage_kind stage_named(const char *name, size_t length)
{
    static const struct {
        const char *name;
        stage_kind kind;
    } known[] = {
        {"penalties", STAGE_PENALTIES},
        {"dry", STAGE_DRY},
        {"topnsigma", STAGE_TOP_N_SIGMA},
        {"topk", STAGE_TOP_K},
        {"typp", STAGE_TYPICAL},
        {"typ", STAGE_TYPICAL},
        {"typicalp", STAGE_TYPICAL},
        {"typical", STAGE_TYPICAL},
        {"topp", STAGE_TOP_P},
        {"nucleus", STAGE_TOP_P},
        {"minp", STAGE_MIN_P},
        {"xtc", STAGE_XTC},
        {"temperature", STAGE_TEMPERATURE},
        {"temp", STAGE_TEMPERATURE},
        {"adaptivep", STAGE_ADAPTIVE},
        {"tfsz", STAGE_END}, /* llama.cpp has dropped it, and clients still list it */
    };
    char plain[16] = "";
    for (size_t i = 0, used = 0; i < length && used + 1 < sizeof plain; i++)
        if (name[i] != '-' && name[i] != '_')
            plain[used++] = (char)tolower((unsigned char)name[i]);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(known[i].name, plain) == 0)
            return known[i].kind;
    return STAGE_KINDS;
}

static int list_named(const hearth_sampling *s, stage_kind *stages)
{
    const char *names = s->order ? s->order : "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature";
    bool listed[STAGE_KINDS + 1] = {0};
    int count = 0;
    for (size_t length; *(names += strspn(names, "; ")); names += length) {
        length = strcspn(names, "; ");
        stage_kind kind = stage_named(names, length);
        if (kind == STAGE_KINDS && !listed[kind]) {
            log_line(LOG_NOTICE, "there is no sampler '%.*s', so it is skipped", (int)MIN(length, 40), names);
        } else if (kind < STAGE_ADAPTIVE && !listed[kind] && is_on(s, kind)) {
            stages[count++] = kind;
        }
        listed[kind] = true;
    }
    if (listed[STAGE_ADAPTIVE] && is_on(s, STAGE_ADAPTIVE))
        stages[count++] = STAGE_ADAPTIVE;
    return count;
}

static bool keeps_the_best(stage_kind kind)
{
    return kind == STAGE_TOP_N_SIGMA || kind == STAGE_TOP_K || kind == STAGE_TOP_P || kind == STAGE_MIN_P;
}

/* Once the best token is taken, nothing after that matters, nor do the filters just before it that keep the best. */
static int shorten_if_greedy(const hearth_sampling *s, stage_kind *stages, int count)
{
    for (int at = 0; at < count && s->temperature <= FREEZING && (s->dynamic_range <= 0 || s->mirostat); at++) {
        if (stages[at] != STAGE_TEMPERATURE)
            continue;
        while (at > 0 && keeps_the_best(stages[at - 1]))
            at--;
        stages[at] = STAGE_TEMPERATURE;
        return at + 1;
    }
    return count;
}

void settings_list_stages(const hearth_sampling *s, stage_kind stages[STAGE_KINDS])
{
    stages[0] = STAGE_TEMPERATURE;
    stages[1] = STAGE_MIROSTAT;
    int count = s->mirostat ? 2 : list_named(s, stages);
    stages[shorten_if_greedy(s, stages, count)] = STAGE_END;
}
