/* The samplers against their definitions, and candidates against all logits, on random settings in random orders. */
#include "definition.h"

#include "base/random.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

enum { HISTORY = 120, PROMPT = 40, CONTEXT = 1000 };

typedef struct trial {
    uint64_t random;
    const word_list *words;
    sampler_scratch *scratch;
    hearth_sampling settings;
    char order[160];
    hearth_bias biases[4];
    float logits[LARGE];
    int32_t history[HISTORY];
    device_row device;
    hearth_chance top[MAX_TOP_CHANCES];
} trial;

static trial t;

static void begin(int vocabulary)
{
    t.words = fixture_open(vocabulary);
    t.scratch = sampler_scratch_open(vocabulary, NULL);
    t.random = (uint64_t)vocabulary;
}

static void end(void)
{
    sampler_scratch_close(t.scratch);
    fixture_close();
}

static int below(int count)
{
    return (int)(random_bits(&t.random) % (uint64_t)count);
}

static float between(double least, double most)
{
    return (float)(least + (most - least) * random_unit(&t.random));
}

/* A bell curve, out of which the tokens of the history stand by up to `peak`. Token 0 is banned in every trial. */
static void fill_logits(float width, float peak)
{
    for (int i = 0; i < t.words->count; i++)
        t.logits[i] = width * (between(-1, 1) + between(-1, 1) + between(-1, 1));
    for (int i = 0; i < HISTORY; i++)
        t.logits[t.history[i]] = between(0, peak);
}

/* Few different tokens, with stretches that repeat. */
static void fill_history(void)
{
    static const char *const texts[] = {"a", "b", "c", "ab", "bc", "ca", "yes", "no", "d", "e", "f", "g", "b:a"};
    for (int i = 0, back = 0; i < HISTORY; i++) {
        back = i && !below(6) ? below(i) : back;
        t.history[i] = back ? t.history[i - back] : token_of(texts[below(COUNT_OF(texts))]);
    }
}

static void use_defaults(void)
{
    t.settings.size = sizeof t.settings;
    hearth_default_sampling(&t.settings);
    t.biases[0] = (hearth_bias){0, -INFINITY};
    t.settings.biases = t.biases;
    t.settings.bias_count = 1;
    t.settings.seed = (uint32_t)below(1 << 30);
}

/* Each sampler is listed with a chance of one in `rarity`; half the time they keep their usual order. */
static void pick_order(int rarity)
{
    const char *names[] = {"penalties", "dry",   "top_n_sigma", "top_k",       "typ_p",
                           "top_p",     "min_p", "xtc",         "temperature", "adaptive_p"};
    bool shuffled = below(2);
    t.order[0] = '\0';
    for (int i = 0, length = 0; i < (int)COUNT_OF(names); i++) {
        int other = shuffled ? i + below((int)COUNT_OF(names) - i) : i;
        const char *name = names[other];
        names[other] = names[i];
        bool needs_all = strstr("top_n_sigma typ_p adaptive_p", name) != NULL;
        if (!below(needs_all ? 2 * rarity : rarity))
            length += snprintf(t.order + length, sizeof t.order - (size_t)length, "%s;", name);
    }
    t.settings.order = t.order;
}

static void pick_settings(void)
{
    static const char *const breakers[] = {":", "esn", "cab"};
    hearth_sampling *s = &t.settings;
    use_defaults();
    pick_order(2);
    for (; s->bias_count < 4 && !below(3); s->bias_count++)
        t.biases[s->bias_count] = (hearth_bias){below(2) ? t.history[below(9)] : 1 + below(SMALL - 1), between(-6, 6)};
    s->repeat_last_n = below(80) - 1;
    s->repeat_penalty = between(0.95, 1.4);
    s->presence_penalty = below(2) ? 0 : between(-0.3, 2);
    s->frequency_penalty = below(2) ? 0 : between(-0.02, 0.2);
    s->top_k = below(3) ? 1 + below(60) : below(t.words->count + 50);
    s->typical_p = between(0.1, 1.05);
    s->top_p = between(-0.05, 1.05);
    s->min_p = below(2) ? between(0, 0.4) : between(0, 0.002);
    s->temperature = below(6) ? between(0.4, 3) : 0;
    s->min_keep = below(3) ? 0 : below(12);
    s->dynamic_range = below(4) ? 0 : between(0.2, 0.35);
    s->dynamic_exponent = between(0.2, 1);
    s->top_n_sigma = between(0.3, 5);
    s->xtc_probability = 1;
    s->xtc_threshold = below(2) ? between(0.001, 0.01) : between(0.01, 0.3);
    s->dry_multiplier = between(-0.05, 1);
    s->dry_base = below(5) ? between(1, 1.15) : 1;
    s->dry_allowed_length = below(4) ? below(4) : below(12);
    s->dry_last_n = below(2) ? -1 : below(60);
    s->dry_breakers = breakers;
    s->dry_breaker_count = below(4);
    s->adaptive_target = between(-0.1, 1);
    s->adaptive_decay = between(0, 0.99);
    s->mirostat = below(8) ? 0 : 1 + below(2);
    s->mirostat_tau = between(1, 7);
    s->mirostat_eta = between(0, 0.5);
}

static sampler *open_sampler(sampler_setup setup)
{
    setup.settings = &t.settings;
    setup.words = t.words;
    setup.context = CONTEXT;
    setup.prompt = t.history;
    setup.prompt_count = PROMPT;
    error err;
    sampler *s = sampler_open(&setup, &err);
    assert_succeeds(s, err);
    return s;
}

/* With a count of -1 the only candidate is the banned token, which proves nothing. */
static sampler_answer choose(sampler *s, sampler_memory memory, int candidates)
{
    sampler_question q = {device_row_fill(&t.device, t.logits, t.words->count, MAX(candidates, 0)), t.history, memory};
    if (candidates < 0) {
        t.device.best[0] = (candidate){0, 1e6f};
        t.device.row.count = 1;
    }
    sampler_answer a = {.top = t.top};
    error err;
    assert_succeeds(sampler_choose(s, &q, t.scratch, &a, &err), err);
    assert_true(candidates > 0 || t.device.was_fetched);
    return a;
}

/* Among thousands, rounding may move a cut by a token, and the others' chances with it. */
static void expect_chances(const sampler_answer *a, const double *chances, int number)
{
    int count = 0;
    double distance = 0;
    for (int id = 0; id < t.words->count; id++)
        count += chances[id] > 0;
    for (int i = 0; i < a->top_count; i++) {
        distance += fabs(exp((double)a->top[i].log_probability) - chances[a->top[i].token]);
        assert_true(i == 0 || a->top[i].log_probability <= a->top[i - 1].log_probability);
    }
    distance += fabs(exp((double)a->log_probability) - chances[a->token]);
    if (isnan(distance) || distance > (count > SMALL ? 2e-3 : 1e-4) || a->top_count != MIN(count, MAX_TOP_CHANCES))
        fail_msg("trial %d, \"%s\": %d tokens for %d, off by %g", number, t.order, a->top_count, count, distance);
}

/* The history grows and shrinks, and mirostat and adaptive-p learn from each choice. */
static void compare_with_definition(int number, int steps)
{
    static double chances[LARGE], unshaped[LARGE];
    const hearth_sampling *set = &t.settings;
    sampler *s = open_sampler((sampler_setup){.sampled_chances = true, .top_chances = MAX_TOP_CHANCES});
    sampler_memory memory = sampler_first_memory(s);
    situation now = {
        set, t.words, t.logits, t.history, .xtc_strikes = true, 2.0 * set->mirostat_tau, set->adaptive_target};
    for (int step = 0; step < steps; step++) {
        now.count = PROMPT + below(HISTORY - PROMPT + 1);
        assert_true(sampler_observe(s, t.history, now.count, NULL));
        sampler_answer a = choose(s, memory, step % 2 ? -1 : 64);
        define_chances(&now, chances, unshaped);
        expect_chances(&a, chances, number);
        memory = a.memory;
        now.mu -= set->mirostat_eta * (-log2(chances[a.token]) - set->mirostat_tau);
        now.mean_chance += (1 - set->adaptive_decay) * (unshaped[a.token] - now.mean_chance);
    }
    sampler_close(s);
}

static void the_chances_are_those_of_the_definition(void **unused)
{
    (void)unused;
    for (int large = 0; large < 2; large++) {
        begin(large ? LARGE : SMALL);
        for (int number = 0; number < (large ? 120 : 600); number++) {
            fill_history();
            fill_logits(between(0.2, 2), between(0, 14));
            pick_settings();
            compare_with_definition(number, large ? 2 : 4);
        }
        end();
    }
}

/* Pools neighbours until each class expects 20 draws. Five standard deviations. */
static void expect_fit(const int *drawn, const double *chances, int draws)
{
    double chi_square = 0, expected = 0, seen = 0;
    int classes = 0;
    for (int id = 0; id < t.words->count; id++) {
        assert_true(chances[id] > 0 || !drawn[id]);
        expected += draws * chances[id];
        seen += drawn[id];
        if (expected >= 20) {
            chi_square += (seen - expected) * (seen - expected) / expected;
            classes++;
            expected = seen = 0;
        }
    }
    if (classes < 3 || chi_square > classes + 5 * sqrt(2.0 * classes))
        fail_msg("\"%s\": chi-square %.1f for %d classes", t.settings.order, chi_square, classes);
}

static void draw_many(int draws)
{
    static double chances[LARGE], struck[LARGE], unshaped[LARGE];
    static int32_t history[PROMPT + CONTEXT];
    int drawn[LARGE] = {0};
    situation now = {&t.settings, t.words, t.logits, t.history, PROMPT};
    define_chances(&now, chances, unshaped);
    now.xtc_strikes = true;
    define_chances(&now, struck, unshaped);
    for (int id = 0; id < t.words->count; id++)
        chances[id] += t.settings.xtc_probability * (struck[id] - chances[id]);
    const row_logits *logits = device_row_fill(&t.device, t.logits, t.words->count, 16);
    for (int done = 0; done < draws; t.settings.seed++) {
        sampler *s = open_sampler((sampler_setup){0});
        for (int count = PROMPT; count < PROMPT + 200; count++, done++) {
            sampler_answer a = {0};
            assert_true(sampler_observe(s, history, count, NULL));
            assert_true(sampler_choose(s, &(sampler_question){logits, history}, t.scratch, &a, NULL));
            drawn[a.token]++;
        }
        sampler_close(s);
    }
    expect_fit(drawn, chances, draws);
}

static void draws_follow_the_chances(void **unused)
{
    (void)unused;
    static const struct {
        int vocabulary;
        float width, peak;
        const char *order;
    } cases[] = {
        {SMALL, 0, 8, ""},
        {SMALL, 0, 12, ""},
        {SMALL, 1, 5, "temperature;"},
        {SMALL, 1, 8, "top_k;top_p;min_p;temperature;"},
        {SMALL, 1, 8, "min_p;xtc;"},
        {SMALL - 13, 1, 4, "temperature;top_p;"},
        {LARGE, 1, 7, "temperature;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(cases[i].vocabulary);
        fill_history();
        fill_logits(cases[i].width, cases[i].peak);
        for (int id = 128; cases[i].width == 0 && id < 192; id++)
            t.logits[id] = cases[i].peak - 8; /* a whole block of noise against lone tokens */
        use_defaults();
        t.settings.order = cases[i].order;
        t.settings.xtc_probability = 0.3f;
        draw_many(20000);
        end();
    }
}

static void candidates_give_the_same_token_as_all_logits(void **unused)
{
    (void)unused;
    int proved = 0;
    for (int large = 0; large < 2; large++) {
        begin(large ? LARGE : SMALL);
        for (int number = 0; number < (large ? 500 : 3000); number++) {
            fill_history();
            fill_logits(between(0, 2), between(0, 20));
            for (int id = 0; number % 3 == 0 && id < t.words->count; id++)
                t.logits[id] = roundf(t.logits[id]); /* ties */
            pick_settings();
            t.settings.xtc_probability = 0.5f;
            sampler *s = open_sampler((sampler_setup){0});
            assert_true(sampler_observe(s, t.history, HISTORY, NULL));
            sampler_memory memory = sampler_first_memory(s);
            sampler_answer whole = choose(s, memory, -1);
            const int counts[] = {0, 1, 1 + below(20), sampler_candidates_wanted(s, false), MAX_PICK};
            for (size_t i = 0; i < COUNT_OF(counts); i++) {
                sampler_answer few = choose(s, memory, counts[i]);
                if (few.token != whole.token)
                    fail_msg("trial %d, \"%s\": %d candidates give another token", number, t.order, counts[i]);
                assert_memory_equal(&few.memory, &whole.memory, sizeof memory);
                proved += !t.device.was_fetched;
            }
            sampler_close(s);
        }
        end();
    }
    assert_in_range(proved, 3000, 14000);
}

/* Here most winners are not among the candidates. */
static void flat_logits_give_the_same_token_too(void **unused)
{
    (void)unused;
    static const char *const orders[] = {"penalties;dry;min_p;temperature", "temperature;min_p;penalties",
                                         "temperature;dry"};
    int outside = 0;
    begin(LARGE / 10 + 1);
    fill_history();
    for (int number = 0; number < 4000; number++) {
        if (number % 10 == 0)
            fill_logits(between(0, 1.5), 4);
        for (int i = 0; i < HISTORY; i++)
            t.history[i] = number % 2 ? 1 + below(t.words->count - 1) : t.history[i];
        pick_settings();
        t.settings.order = orders[number % COUNT_OF(orders)];
        t.settings.mirostat = t.settings.min_keep = 0;
        t.settings.dynamic_range = 0;
        sampler *s = open_sampler((sampler_setup){0});
        int32_t token = choose(s, (sampler_memory){0}, -1).token;
        assert_int_equal(choose(s, (sampler_memory){0}, 32).token, token);
        outside += t.logits[token] < t.device.best[31].logit;
        sampler_close(s);
    }
    assert_true(outside > 1500);
    end();
}

/* How many of 200 choices on peaked logits need all of them. */
static int count_fetches(int most_candidates)
{
    int fetches = 0;
    sampler *s = open_sampler((sampler_setup){0});
    assert_in_range(sampler_candidates_wanted(s, false), 1, most_candidates);
    for (int i = 0; i < 200; i++) {
        fill_logits(1, 18);
        assert_true(sampler_observe(s, t.history, PROMPT + i % (HISTORY - PROMPT), NULL));
        choose(s, sampler_first_memory(s), sampler_candidates_wanted(s, false));
        fetches += t.device.was_fetched;
    }
    sampler_close(s);
    return fetches;
}

static void usual_settings_seldom_need_all_logits(void **unused)
{
    (void)unused;
    begin(LARGE);
    fill_history();
    use_defaults();
    assert_int_equal(count_fetches(41), 0);
    t.settings.temperature = 0;
    assert_int_equal(count_fetches(2), 0);
    use_defaults();
    t.settings.repeat_penalty = 1.1f;
    t.settings.dry_multiplier = 0.8f;
    assert_in_range(count_fetches(64), 0, 2);
    t.settings.top_k = 0;
    assert_in_range(count_fetches(64), 0, 4);
    end();
}

static void the_models_own_chances_ignore_the_samplers(void **unused)
{
    (void)unused;
    begin(LARGE);
    fill_history();
    fill_logits(2, 9);
    t.logits[0] = 20;
    use_defaults();
    sampler *s = open_sampler((sampler_setup){.top_chances = 5});
    sampler_answer a = choose(s, sampler_first_memory(s), 40);
    double sum = 0;
    for (int id = 0; id < LARGE; id++)
        sum += exp((double)t.logits[id]);
    assert_true(fabs(a.log_probability - (t.logits[a.token] - log(sum))) <= 1e-4);
    assert_int_equal(a.top_count, 5);
    for (int i = 0; i < 5; i++) {
        assert_int_equal(a.top[i].token, t.device.best[i].id);
        assert_true(fabs(a.top[i].log_probability - (t.device.best[i].logit - log(sum))) <= 1e-4);
    }
    sampler_close(s);
    end();
}

static float chance_with_order(const char *order)
{
    t.settings.order = order;
    sampler *s = open_sampler((sampler_setup){.sampled_chances = true, .top_chances = 1});
    float chance = choose(s, sampler_first_memory(s), 0).top[0].log_probability;
    sampler_close(s);
    return chance;
}

static void samplers_answer_to_the_names_that_clients_send(void **unused)
{
    (void)unused;
    begin(SMALL);
    fill_history();
    fill_logits(1, 4);
    use_defaults();
    t.settings.typical_p = 0.6f;
    t.settings.top_p = 0.8f;
    float usual = chance_with_order(NULL);
    assert_true(usual == chance_with_order("top_k;typ_p;tfs_z;typical_p;xtc;top_p;adaptive_p;min_p;temperature"));
    assert_true(usual == chance_with_order(";Top-K; typ;nucleus;;minp;no_such_sampler_as_this;temp;"));
    assert_true(usual != chance_with_order("temperature;top_k;typ_p;top_p;min_p"));
    assert_true(usual != chance_with_order(""));
    end();
}

/* Any finite number in any field gives a token that is not banned, with a chance that is a number. */
static void extreme_settings_still_choose(void **unused)
{
    (void)unused;
    hearth_sampling *s = &t.settings;
    const float extremes[] = {FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_MIN, 0, 1, 1e-8f};
    float *const numbers[] = {
        &s->presence_penalty, &s->frequency_penalty, &s->typical_p,        &s->top_p,          &s->min_p,
        &s->temperature,      &s->dynamic_range,     &s->dynamic_exponent, &s->top_n_sigma,    &s->xtc_threshold,
        &s->dry_multiplier,   &s->dry_base,          &s->adaptive_target,  &s->adaptive_decay, &s->mirostat_tau,
        &s->mirostat_eta,     &s->repeat_penalty,    &t.biases[1].bias,    &t.logits[7]};
    int *const counts[] = {&s->repeat_last_n, &s->top_k, &s->min_keep, &s->dry_allowed_length, &s->dry_last_n};
    for (int number = 0; number < 3000; number++) {
        if (number % 2700 == 0)
            begin(number ? LARGE : SMALL);
        fill_history();
        fill_logits(below(4) ? 1 : 0, 5);
        pick_settings();
        for (int i = 0; i < 5; i++)
            *numbers[below(COUNT_OF(numbers))] = extremes[below(COUNT_OF(extremes))];
        *counts[below(COUNT_OF(counts))] = INT32_MAX;
        s->repeat_penalty = MAX(s->repeat_penalty, FLT_MIN);
        sampler *chooser = open_sampler((sampler_setup){.chances = true, .sampled_chances = number % 2});
        sampler_memory memory = sampler_first_memory(chooser);
        for (int step = 0; step < 2; step++) {
            sampler_answer few = choose(chooser, memory, 32), whole = choose(chooser, memory, -1);
            assert_in_range(whole.token, 1, t.words->count - 1);
            assert_int_equal(few.token, whole.token);
            assert_true(whole.log_probability <= 1e-6f);
            memory = whole.memory;
        }
        sampler_close(chooser);
        if (number == 2699 || number == 2999)
            end();
    }
}

/* A draw changes when its winner's logit falls by more than the lead, and not before. */
static void a_foreseen_draw_knows_its_lead(void **unused)
{
    (void)unused;
    begin(SMALL);
    fill_history();
    use_defaults();
    t.settings.top_p = 1;
    t.settings.min_p = 0;
    t.settings.seed = 1;
    sampler *s = open_sampler((sampler_setup){0});
    for (int ahead = 0; ahead < 200; ahead++) {
        candidate best[8];
        for (int i = 0; i < 8; i++)
            best[i] = (candidate){.id = 1 + 7 * i, .logit = -0.3f * (float)i};
        sampler_question q = {&(row_logits){best, 8}, .memory = sampler_first_memory(s)};
        foresight seen = sampler_foresee(s, &q, ahead, t.scratch);
        best[seen.place].logit -= t.settings.temperature * (seen.lead - 0.001f);
        assert_int_equal(sampler_foresee(s, &q, ahead, t.scratch).place, seen.place);
        best[seen.place].logit -= t.settings.temperature * 0.002f;
        assert_true(seen.lead > 5 || sampler_foresee(s, &q, ahead, t.scratch).place != seen.place);
    }
    sampler_close(s);
    end();
}

static void expect_failure(int candidates, hearth_status status, const char *message)
{
    error err;
    sampler *s = open_sampler((sampler_setup){0});
    sampler_question q = {device_row_fill(&t.device, t.logits, SMALL, candidates), t.history};
    assert_false(sampler_choose(s, &q, t.scratch, &(sampler_answer){0}, &err));
    assert_int_equal(err.status, status);
    assert_contains(err.message, message);
    sampler_close(s);
}

static void logits_that_leave_no_choice_are_errors(void **unused)
{
    (void)unused;
    begin(SMALL);
    fill_history();
    for (int i = 0; i < 40; i++) {
        fill_logits(1, 5);
        pick_settings();
        t.logits[7] = i % 2 ? NAN : INFINITY;
        expect_failure(i % 3, HEARTH_DEVICE, "NaN or infinite");
    }
    hearth_bias bans[SMALL];
    for (int i = 0; i < SMALL; i++)
        bans[i] = (hearth_bias){i, -INFINITY};
    fill_logits(1, 5);
    t.settings.biases = bans;
    t.settings.bias_count = SMALL;
    expect_failure(40, HEARTH_INVALID, "every token is banned");
    end();
}

static void a_wrong_setting_is_named(void **unused)
{
    (void)unused;
    const struct {
        hearth_sampling settings;
        int top_chances;
        const char *message;
    } cases[] = {
        {{.repeat_penalty = 0}, 0, "repeat_penalty"},
        {{.repeat_penalty = 1, .xtc_threshold = NAN}, 0, "xtc_threshold"},
        {{.repeat_penalty = 1, .mirostat = 3}, 0, "mirostat"},
        {{.repeat_penalty = 1, .min_keep = -1}, 0, "min_keep"},
        {{.repeat_penalty = 1, .dry_last_n = -2}, 0, "dry_penalty_last_n"},
        {{.repeat_penalty = 1, .dry_allowed_length = -1}, 0, "dry_allowed_length"},
        {{.repeat_penalty = 1, .dry_multiplier = 1, .dry_base = 2, .dry_last_n = 9, .dry_breaker_count = 1},
         0,
         "dry_sequence_breakers"},
        {{.repeat_penalty = 1, .biases = &(hearth_bias){SMALL, 1}, .bias_count = 1}, 0, "logit_bias"},
        {{.repeat_penalty = 1}, MAX_TOP_CHANCES + 1, "the limit is 1024"},
    };
    begin(SMALL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        error err;
        assert_null(sampler_open(
            &(sampler_setup){&cases[i].settings, t.words, CONTEXT, .top_chances = cases[i].top_chances}, &err));
        assert_contains(err.message, cases[i].message);
    }
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_chances_are_those_of_the_definition),
        cmocka_unit_test(draws_follow_the_chances),
        cmocka_unit_test(candidates_give_the_same_token_as_all_logits),
        cmocka_unit_test(flat_logits_give_the_same_token_too),
        cmocka_unit_test(usual_settings_seldom_need_all_logits),
        cmocka_unit_test(the_models_own_chances_ignore_the_samplers),
        cmocka_unit_test(samplers_answer_to_the_names_that_clients_send),
        cmocka_unit_test(extreme_settings_still_choose),
        cmocka_unit_test(a_foreseen_draw_knows_its_lead),
        cmocka_unit_test(logits_that_leave_no_choice_are_errors),
        cmocka_unit_test(a_wrong_setting_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
