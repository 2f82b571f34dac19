/* Samplers against their definitions, written out with a sort; and the two filters of a reply's text. */
#include "tiny.h"

#include "base/random.h"
#include "engine/stops.h"
#include "engine/utf8_stream.h"
#include "plan/pick.h"

#include <math.h>
#include <stdlib.h>

enum { WORDS = 300, HISTORY = 90 };

typedef struct entry {
    int id;
    double logit, order, chance;
} entry;

static int by_order(const void *a, const void *b)
{
    const entry *x = a, *y = b;
    return x->order != y->order ? (x->order > y->order) - (x->order < y->order) : x->id - y->id;
}

/* Sorts by falling logit and sets each chance. */
static void softmax(entry *list, int count, double temperature)
{
    for (int i = 0; i < count; i++)
        list[i].order = -list[i].logit;
    qsort(list, (size_t)count, sizeof *list, by_order);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += list[i].chance = exp((list[i].logit - list[0].logit) / temperature);
    for (int i = 0; i < count; i++)
        list[i].chance /= sum;
}

static int count_to_mass(const entry *list, int count, double mass)
{
    int kept = 0;
    for (double sum = 0; kept < count && (kept == 0 || sum < mass || mass >= 1); kept++)
        sum += list[kept].chance;
    return kept;
}

static double adjusted_logit(const hearth_sampling *s, int id, double logit, const int32_t *history)
{
    int repeats = 0;
    for (int i = s->repeat_last_n < 0 ? 0 : MAX(HISTORY - s->repeat_last_n, 0); i < HISTORY; i++)
        repeats += history[i] == id;
    for (int i = 0; i < s->bias_count; i++)
        logit += s->biases[i].token == id ? s->biases[i].bias : 0;
    if (!repeats)
        return logit;
    logit = logit <= 0 ? logit * s->repeat_penalty : logit / s->repeat_penalty;
    return logit - repeats * (double)s->frequency_penalty - s->presence_penalty;
}

static void define_chances(const hearth_sampling *s, const float *logits, const int32_t *history, double *chances)
{
    entry list[WORDS];
    for (int id = 0; id < WORDS; id++)
        list[id] = (entry){.id = id, .logit = adjusted_logit(s, id, logits[id], history)};
    softmax(list, WORDS, 1);
    int count = s->top_k > 0 ? MIN(s->top_k, WORDS) : WORDS;

    softmax(list, count, 1);
    double entropy = 0;
    for (int i = 0; i < count; i++)
        entropy -= list[i].chance > 0 ? list[i].chance * log(list[i].chance) : 0;
    for (int i = 0; i < count; i++)
        list[i].order = fabs(-log(list[i].chance) - entropy);
    qsort(list, (size_t)count, sizeof *list, by_order);
    count = count_to_mass(list, count, s->typical_p);

    softmax(list, count, 1);
    count = count_to_mass(list, count, s->top_p);
    while (list[count - 1].chance < list[0].chance * s->min_p)
        count--;
    count = s->temperature > 0 ? count : 1;
    softmax(list, count, s->temperature > 0 ? s->temperature : 1);
    memset(chances, 0, WORDS * sizeof *chances);
    for (int i = 0; i < count; i++)
        chances[list[i].id] = list[i].chance;
}

static sampler *open_sampler(const hearth_sampling *s)
{
    error err;
    sampler *opened = sampler_open(&(sampler_setup){.settings = s, .vocabulary = WORDS, .context = 1000}, &err);
    assert_succeeds(opened, err);
    return opened;
}

static void fill_logits(float *logits, uint64_t *seed)
{
    for (int i = 0; i < WORDS; i++)
        logits[i] = (float)(9 * pow(random_unit(seed), 6) - 4 + random_unit(seed));
}

static const hearth_bias lowering[] = {{7, -INFINITY}, {8, -1}, {8, -0.5f}}, raising[] = {{9, 7}, {10, 8}};

#define OFF .repeat_penalty = 1, .typical_p = 1

static const hearth_sampling settings[] = {
    {OFF, .top_p = 1, .temperature = 1},
    {OFF, .top_p = 1, .temperature = 0.4f},
    {OFF, .top_p = 1, .temperature = 0},
    {OFF, .top_p = 1, .temperature = 50, .top_k = 5},
    {OFF, .top_p = 1, .temperature = 50, .top_k = 150},
    {OFF, .top_p = 0.6f, .temperature = 50},
    {OFF, .top_p = 0, .temperature = 1},
    {OFF, .top_p = 1, .temperature = 50, .min_p = 0.1f},
    {OFF, .top_p = 0.5f, .temperature = 50, .min_p = 0.3f},
    {OFF, .top_p = 0.95f, .temperature = 0.8f, .min_p = 0.05f, .top_k = 40},
    {OFF, .top_p = 1, .temperature = 2, .top_k = 20, .biases = raising, .bias_count = 2},
    {OFF, .top_p = 1, .temperature = 2, .top_k = 20, .biases = lowering, .bias_count = 3},
    {.repeat_penalty = 1, .typical_p = 0.4f, .top_p = 1, .temperature = 50},
    {.repeat_penalty = 1, .typical_p = 0.3f, .top_p = 1, .temperature = 0, .top_k = 60},
    {.repeat_penalty = 1, .typical_p = 0.7f, .top_p = 0.8f, .temperature = 3, .min_p = 0.2f, .top_k = 30},
    {.repeat_penalty = 1.5f, .repeat_last_n = 64, .typical_p = 1, .top_p = 1, .temperature = 1, .top_k = 20},
    {.repeat_penalty = 0.7f, .repeat_last_n = 20, .typical_p = 1, .top_p = 1, .temperature = 1, .top_k = 20},
    {OFF, .presence_penalty = 1, .frequency_penalty = 0.7f, .repeat_last_n = -1, .top_p = 1, .temperature = 1},
    {OFF, .presence_penalty = 3, .repeat_last_n = 30, .top_p = 1, .temperature = 0},
};

/* Half of the history is the best tokens, so that penalties matter. */
static void fill_history(int32_t *history, const float *logits, uint64_t *seed)
{
    candidate best[20];
    pick_best(logits, WORDS, best, COUNT_OF(best));
    for (int i = 0; i < HISTORY; i++)
        history[i] = i % 2 ? best[random_bits(seed) % 20].id : (int32_t)(random_bits(seed) % WORDS);
}

static void draws_follow_the_definition(void **unused)
{
    (void)unused;
    enum { DRAWS = 4000 };
    sampler_scratch *scratch = sampler_scratch_open(WORDS, NULL);
    for (uint64_t i = 0; i < COUNT_OF(settings); i++) {
        uint64_t seed = i;
        float logits[WORDS];
        int32_t history[HISTORY], token;
        double chances[WORDS];
        int drawn[WORDS] = {0};
        fill_logits(logits, &seed);
        fill_history(history, logits, &seed);
        define_chances(&settings[i], logits, history, chances);
        hearth_sampling set = settings[i];
        for (set.seed = 0; set.seed < DRAWS; set.seed++) {
            sampler *s = open_sampler(&set);
            for (int count = 1 + (int)(set.seed % HISTORY); count <= HISTORY; count++)
                sampler_observe(s, history, count);
            assert_true(sampler_choose(s, logits, scratch, &token, NULL));
            drawn[token]++;
            sampler_close(s);
        }
        for (int id = 0; id < WORDS; id++) {
            double expected = DRAWS * chances[id],
                   leeway = chances[id] ? 4.5 * sqrt(expected * (1 - chances[id])) + 3 : 0;
            if (fabs(drawn[id] - expected) > leeway)
                fail_msg("setting %d drew token %d %d times, not %.1f", (int)i, id, drawn[id], expected);
        }
    }
    sampler_scratch_close(scratch);
}

/* A raising bias on a token that is far too unlikely to matter forces the way through all logits. */
static void candidates_give_the_same_token_as_all_logits(void **unused)
{
    (void)unused;
    sampler_scratch *scratch = sampler_scratch_open(WORDS, NULL);
    int compared = 0;
    for (uint64_t seed = 0, i = 0; i < 100 * COUNT_OF(settings); i++) {
        hearth_sampling quick = settings[i % COUNT_OF(settings)];
        quick.seed = (uint32_t)i;
        hearth_bias biases[4] = {{0, 1}};
        for (int b = 0; b < quick.bias_count; b++)
            biases[b + 1] = quick.biases[b];
        hearth_sampling thorough = quick;
        thorough.biases = biases;
        thorough.bias_count++;

        float logits[WORDS];
        int32_t history[HISTORY], from_few, from_all;
        fill_logits(logits, &seed);
        for (int id = 0; i % 2 && id < WORDS; id++)
            logits[id] = roundf(logits[id]); /* ties */
        logits[0] = -1000;
        fill_history(history, logits, &seed);
        sampler *a = open_sampler(&quick), *b = open_sampler(&thorough);
        sampler_observe(a, history, HISTORY);
        sampler_observe(b, history, HISTORY);
        assert_int_equal(sampler_candidates_needed(b), 0);
        if (sampler_candidates_needed(a)) {
            candidate best[MAX_PICK];
            pick_best(logits, WORDS, best, sampler_candidates_needed(a));
            assert_true(sampler_choose_among(a, best, &from_few, NULL));
            assert_true(sampler_choose(b, logits, scratch, &from_all, NULL));
            assert_int_equal(from_few, from_all);
            compared++;
        }
        sampler_close(a);
        sampler_close(b);
    }
    assert_int_equal(compared, 800);
    sampler_scratch_close(scratch);
}

static void logits_that_leave_no_choice_are_errors(void **unused)
{
    (void)unused;
    sampler_scratch *scratch = sampler_scratch_open(WORDS, NULL);
    error err;
    int32_t token;
    for (size_t i = 0; i < 2 * COUNT_OF(settings); i++) {
        float logits[WORDS] = {[7] = i % 2 ? NAN : INFINITY};
        sampler *s = open_sampler(&settings[i / 2]);
        assert_false(sampler_choose(s, logits, scratch, &token, &err));
        assert_contains(err.message, "NaN or infinite");
        sampler_close(s);
    }
    hearth_bias bans[WORDS];
    for (int i = 0; i < WORDS; i++)
        bans[i] = (hearth_bias){i, -INFINITY};
    sampler *s = open_sampler(&(hearth_sampling){OFF, .biases = bans, .bias_count = WORDS});
    assert_false(sampler_choose(s, (float[WORDS]){0}, scratch, &token, &err));
    assert_contains(err.message, "banned");
    sampler_close(s);
    sampler_scratch_close(scratch);
}

static void random_text(char *text, size_t length, uint64_t *seed)
{
    for (size_t i = 0; i < length; i++)
        text[i] = (char)('a' + random_bits(seed) % 2);
    text[length] = '\0';
}

/* Where the first of the texts begins: whole if `whole` is set, else also cut off by the end. */
static size_t first_start(const char *stream, size_t length, const char *const texts[2], bool whole)
{
    for (size_t at = 0; at < length; at++)
        for (int i = 0; i < 2; i++)
            if ((!whole || strlen(texts[i]) <= length - at) &&
                !strncmp(stream + at, texts[i], MIN(strlen(texts[i]), length - at)))
                return at;
    return length;
}

static void stops_are_found_across_any_pieces(void **unused)
{
    (void)unused;
    for (uint64_t seed = 0, trial = 0; trial < 3000; trial++) {
        char stream[41], first[8], second[8];
        random_text(stream, 40, &seed);
        random_text(first, 1 + random_bits(&seed) % 7, &seed);
        random_text(second, 7, &seed);
        const char *const texts[] = {first, second};
        stops *s = stops_open(texts, 2, NULL);
        const char *found = NULL;
        for (size_t fed = 0; fed < 36 && !found;) {
            size_t length = random_bits(&seed) % 5;
            found = stops_feed(s, stream + fed, length);
            fed += length;
            assert_int_equal(found != NULL, first_start(stream, fed, texts, true) < fed);
            assert_int_equal(stops_clear_bytes(s), first_start(stream, fed, texts, found != NULL));
        }
        if (found)
            assert_memory_equal(stream + stops_clear_bytes(s), found, strlen(found));
        stops_close(s);
    }
}

#define BAD "\xef\xbf\xbd"

static void utf8_is_mended_wherever_it_is_split(void **unused)
{
    (void)unused;
    const char *const cases[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf0\x9f\x94\xa5\xf4\x8f\xbf\xbf",
         "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x94\xa5\xf4\x8f\xbf\xbf"},
        {"\xc0\xaf\xe0\x80\xbf", BAD BAD BAD BAD BAD},
        {"\xed\xa0\x80", BAD BAD BAD},
        {"\xf4\x90\x80\x80\xf0\x8f", BAD BAD BAD BAD BAD BAD},
        {"\xe1\x80\xe2\xf0\x91\x92\xf1\xbf!", BAD BAD BAD BAD "!"},
        {"!\xf0\x9f\x94", "!" BAD},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t cut = 0, length = strlen(cases[i][0]); cut <= length; cut++) {
            bytes out = {0};
            size_t used = utf8_stream_take(cases[i][0], cut, false, &out);
            assert_int_equal(utf8_stream_take(cases[i][0] + used, length - used, true, &out), length - used);
            assert_string_equal(out.data, cases[i][1]);
            bytes_free(&out);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_definition),
        cmocka_unit_test(candidates_give_the_same_token_as_all_logits),
        cmocka_unit_test(logits_that_leave_no_choice_are_errors),
        cmocka_unit_test(stops_are_found_across_any_pieces),
        cmocka_unit_test(utf8_is_mended_wherever_it_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
