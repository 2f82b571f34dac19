/* The calls under "Rows", on every kind of cache and every device that is found. */
#include "tiny.h"

#include <math.h>

typedef struct logits {
    float of[TINY_VOCABULARY];
} logits;

static const float *evaluate(hearth_model *m, const hearth_span *spans, int count)
{
    error err;
    hearth_output out;
    hearth_batch rows = {.size = sizeof rows, .spans = spans, .span_count = count};
    assert_succeeds(hearth_evaluate(m, &rows, &out, &err), err);
    return out.logits;
}

/* The logits after `count` more tokens, run `chunk` at a time. */
static logits feed(hearth_model *m, int sequence, const int32_t *tokens, int count, int chunk)
{
    logits last;
    for (int done = 0; done < count; done += chunk) {
        hearth_span s = {.sequence = sequence, .tokens = tokens + done, .count = MIN(chunk, count - done)};
        s.wanted = done + chunk >= count;
        const float *out = evaluate(m, &s, 1);
        if (s.wanted)
            memcpy(last.of, out, sizeof last.of);
    }
    return last;
}

static void roll_back(hearth_model *m, int sequence, int length)
{
    error err;
    assert_succeeds(hearth_rollback(m, sequence, length, &err), err);
}

static double divergence(const logits *a, const logits *b)
{
    double sum_a = 0, sum_b = 0, difference = 0;
    for (int i = 0; i < TINY_VOCABULARY; i++) {
        sum_a += exp(a->of[i]);
        sum_b += exp(b->of[i]);
        difference += exp(a->of[i]) * (a->of[i] - b->of[i]);
    }
    return difference / sum_a + log(sum_b / sum_a);
}

static void on_every_model(hearth_options options, void (*check)(hearth_model *m))
{
    hearth_device devices[8];
    for (int d = hearth_devices(devices, COUNT_OF(devices)) - 1; d >= 0; d--) {
        options.device = devices[d].name;
        for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
            hearth_model *m = tiny_open(kind, options);
            check(m);
            hearth_close(m);
        }
    }
}

/* The rows that are taken back cross into a new page, and push an old one out of the window. */
static void check_rollback(hearth_model *m)
{
    const int starts[] = {0, 60, 83};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        int32_t tokens[100], others[4];
        int start = starts[i];
        tiny_tokens(1, tokens, COUNT_OF(tokens));
        tiny_tokens(2, others, COUNT_OF(others));
        for (int sequence = 0; sequence < 2; sequence++) {
            roll_back(m, sequence, 0);
            if (start)
                feed(m, sequence, tokens, start, start);
        }
        evaluate(m, &(hearth_span){.tokens = tokens + start, .count = 8, .wanted = 8, .tentative = 8}, 1);
        roll_back(m, 0, start + 3);
        feed(m, 1, tokens + start, 3, 3);
        for (int next = 0; next < 4; next++) {
            logits resumed = feed(m, 0, others + next, 1, 1), straight = feed(m, 1, others + next, 1, 1);
            assert_true(isfinite(divergence(&resumed, &straight)));
            assert_memory_equal(&resumed, &straight, sizeof resumed);
        }
    }
}

static void five_of_eight_rows_can_be_taken_back(void **unused)
{
    (void)unused;
    on_every_model((hearth_options){.sequences = 2, .all_logits = true}, check_rollback);
}

static void check_together(hearth_model *m)
{
    enum { STEPS = 22 };
    const int counts[] = {1, 3, 2};
    int32_t tokens[3][3 * STEPS];
    logits together[3];
    for (int q = 0; q < 3; q++)
        tiny_tokens((uint64_t)q, tokens[q], 3 * STEPS);
    for (int i = 0; i < STEPS; i++) {
        hearth_span spans[3];
        for (int q = 0; q < 3; q++)
            spans[q] = (hearth_span){2 - q, &tokens[q][i * counts[q]], counts[q], .wanted = 1, .tentative = i % 2};
        memcpy(together, evaluate(m, spans, 3), sizeof together);
    }
    assert_true(hearth_describe(m)->exact_rows >= 6);
    for (int q = 0; q < 3; q++) {
        roll_back(m, 0, 0);
        logits alone = feed(m, 0, tokens[q], STEPS * counts[q], 1);
        assert_memory_equal(&alone, &together[q], sizeof alone);
    }
}

static void sequences_in_one_step_equal_each_alone(void **unused)
{
    (void)unused;
    on_every_model((hearth_options){.sequences = 3}, check_together);
}

/* One span of 200 rows holds every cell at once; in chunks, the window's pages are used again and again. */
static void check_chunks(hearth_model *m)
{
    int32_t tokens[200];
    const int chunks[] = {7, 64};
    tiny_tokens(3, tokens, COUNT_OF(tokens));
    logits whole = feed(m, 0, tokens, 200, 200);
    for (size_t i = 0; i < COUNT_OF(chunks); i++) {
        roll_back(m, 0, 0);
        logits pieces = feed(m, 0, tokens, 200, chunks[i]);
        assert_true(divergence(&whole, &pieces) < 1e-3);
    }
}

static void a_prompt_in_chunks_equals_the_whole(void **unused)
{
    (void)unused;
    on_every_model((hearth_options){.batch_rows = 200}, check_chunks);
}

static void a_cut_plan_equals_the_whole(void **unused)
{
    (void)unused;
    int32_t tokens[80];
    tiny_tokens(4, tokens, COUNT_OF(tokens));
    hearth_device devices[8];
    int device_count = hearth_devices(devices, COUNT_OF(devices));
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        hearth_model *m = tiny_open_floats(kind, (hearth_options){0});
        logits whole = feed(m, 0, tokens, 80, 13);
        hearth_close(m);
        for (int i = 0; i < device_count * (TINY_LAYERS - 1); i++) {
            const char *device = devices[i % device_count].name;
            int layers = 1 + i / device_count;
            if (strcmp(device, "CPU") == 0 || (kind == TINY_GEMMA4_SHARED && layers < 3))
                continue;
            m = tiny_open_floats(kind, (hearth_options){.device = device, .gpu_layers = layers});
            assert_int_equal(hearth_memory_at(m, 0)->layers, layers);
            assert_int_equal(hearth_memory_at(m, 1)->layers, TINY_LAYERS - layers);
            assert_string_equal(hearth_profile_at(m, 0)->device, "CPU");
            logits cut = feed(m, 0, tokens, 80, 13);
            assert_true(divergence(&whole, &cut) < 1e-3);
            hearth_close(m);
        }
    }
}

static void going_back_too_far_is_refused_and_changes_nothing(void **unused)
{
    (void)unused;
    int32_t tokens[201];
    tiny_tokens(5, tokens, COUNT_OF(tokens));
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        hearth_model *m = tiny_open(kind, (hearth_options){.sequences = 2});
        int length = kind == TINY_LLAMA ? 20 : 200;
        feed(m, 0, tokens, 200, 5);
        feed(m, 1, tokens, length, 5);
        error err = {0};
        assert_int_equal(hearth_rollback(m, 0, 20, &err), kind == TINY_LLAMA);
        assert_int_equal(err.status, kind == TINY_LLAMA ? HEARTH_OK : HEARTH_UNSUPPORTED);
        logits tried = feed(m, 0, tokens + 200, 1, 1), plain = feed(m, 1, tokens + 200, 1, 1);
        assert_memory_equal(&tried, &plain, sizeof tried);
        hearth_close(m);
    }
}

static void a_bad_batch_is_refused_whole(void **unused)
{
    (void)unused;
    int32_t tokens[128];
    tiny_tokens(6, tokens, COUNT_OF(tokens));
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.context = 128, .sequences = 2, .batch_rows = 100});
    feed(m, 0, tokens, 100, 100);
    const struct {
        hearth_span second;
        const char *message;
    } cases[] = {
        {{2, tokens, 1}, "no sequence 2"},
        {{0, tokens, 1}, "two spans"},
        {{1, tokens, 0}, "a span of 0"},
        {{1, tokens, 20, .tentative = 17}, "17 tentative"},
        {{1, &(int32_t){TINY_VOCABULARY}, 1}, "no token 288"},
        {{1, tokens, 100}, "at most 100 rows"},
        {{1, tokens, 17, .wanted = 17}, "at most 16 rows"},
        {{1, tokens, 65}, "together exceed"},
    };
    error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hearth_span spans[] = {{0, tokens, 1}, cases[i].second};
        assert_false(hearth_evaluate(m, &(hearth_batch){sizeof(hearth_batch), spans, 2}, NULL, &err));
        assert_contains(err.message, cases[i].message);
    }
    assert_false(
        hearth_evaluate(m, &(hearth_batch){sizeof(hearth_batch), &(hearth_span){0, tokens, 29}, 1}, NULL, &err));
    assert_string_equal(err.message, "prompt (129 tokens) exceeds the available context size (128 tokens)");
    hearth_close(m);
}

static void the_best_token_and_the_profile_match_the_logits_and_the_plan(void **unused)
{
    (void)unused;
    int32_t tokens[10];
    tiny_tokens(7, tokens, COUNT_OF(tokens));
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.device = "reference", .gpu_layers = 2, .sequences = 2});
    logits all = feed(m, 1, tokens, 10, 10);
    error err;
    hearth_output out;
    hearth_batch rows = {sizeof rows, &(hearth_span){0, tokens, 10, .wanted = 1}, 1, .best_only = true,
                         .profile = true};
    assert_succeeds(hearth_evaluate(m, &rows, &out, &err), err);
    for (int i = 0; i < TINY_VOCABULARY; i++)
        assert_true(all.of[i] <= all.of[out.best[0]]);

    uint64_t cache_bytes = 0, weight_bytes = 0;
    double last_layer_us = 0;
    const hearth_step *s;
    for (int i = 0; (s = hearth_profile_at(m, i)); i++) {
        cache_bytes += s->cache_bytes;
        weight_bytes += s->weight_bytes;
        last_layer_us += s->layer == TINY_LAYERS - 1 ? s->total_us : 0;
    }
    assert_true(last_layer_us > 0);
    assert_int_equal(cache_bytes, TINY_LAYERS * 11 * 2 * 32 * 2); /* 11 cells of one f16 key and value */
    uint64_t other_embeddings = (TINY_VOCABULARY - 1) * 64 * sizeof(float);
    assert_in_range(weight_bytes, hearth_describe(m)->file_bytes - other_embeddings,
                    hearth_describe(m)->file_bytes - other_embeddings + 1024); /* and the RoPE frequencies */
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(five_of_eight_rows_can_be_taken_back),
        cmocka_unit_test(sequences_in_one_step_equal_each_alone),
        cmocka_unit_test(a_prompt_in_chunks_equals_the_whole),
        cmocka_unit_test(a_cut_plan_equals_the_whole),
        cmocka_unit_test(going_back_too_far_is_refused_and_changes_nothing),
        cmocka_unit_test(a_bad_batch_is_refused_whole),
        cmocka_unit_test(the_best_token_and_the_profile_match_the_logits_and_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
