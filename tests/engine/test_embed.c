/* hearth_embed, against the logits of the same model. */
#include "tiny.h"

#include <math.h>
#include <stdlib.h>

enum { COUNT = 45, WIDTH = 64 };

static float *embed(hearth_model *m, const int32_t *tokens, size_t count, error *err)
{
    return hearth_embed(m, &(hearth_embed_options){sizeof(hearth_embed_options), tokens, count}, err);
}

static float *embed_with(tiny_kind kind, hearth_options options, const int32_t *tokens)
{
    error err;
    options.embeddings = true;
    hearth_model *m = tiny_open_floats(kind, options);
    assert_string_equal(hearth_describe(m)->pooling, options.pooling ? options.pooling : "last");
    float *values = embed(m, tokens, COUNT, &err);
    assert_succeeds(values, err);
    hearth_close(m);
    return values;
}

static void the_head_turns_each_state_into_the_logits(void **state)
{
    (void)state;
    int32_t tokens[COUNT];
    tiny_tokens(1, tokens, COUNT);
    for (tiny_kind kind = 0; kind < TINY_KINDS; kind++) {
        float *states = embed_with(kind, (hearth_options){.pooling = "none", .batch_rows = 16}, tokens);
        hearth_model *m = tiny_open_floats(kind, (hearth_options){.all_logits = true});
        error err;
        hearth_output out;
        hearth_batch rows = {sizeof rows, &(hearth_span){.tokens = tokens, .count = COUNT, .wanted = COUNT}, 1};
        assert_succeeds(hearth_evaluate(m, &rows, &out, &err), err);
        const float *head = source_tensor_data(m->file, source_find_tensor(m->file, "output.weight"), NULL);
        for (int i = 0; i < COUNT * TINY_VOCABULARY; i++) {
            float logit = 0;
            for (int j = 0; j < WIDTH; j++)
                logit += head[i % TINY_VOCABULARY * WIDTH + j] * states[i / TINY_VOCABULARY * WIDTH + j];
            assert_true(fabsf(logit - out.logits[i]) < 0.05f);
        }
        hearth_free(states);
        hearth_close(m);
    }
}

static void each_pooling_follows_from_the_states(void **state)
{
    (void)state;
    int32_t tokens[COUNT];
    tiny_tokens(2, tokens, COUNT);
    float *states = embed_with(TINY_QWEN35, (hearth_options){.pooling = "none", .batch_rows = 16}, tokens);
    float *mean = embed_with(TINY_QWEN35, (hearth_options){.pooling = "mean", .batch_rows = 7}, tokens);
    float *first = embed_with(TINY_QWEN35, (hearth_options){.pooling = "cls", .batch_rows = 7}, tokens);
    float *last = embed_with(TINY_QWEN35, (hearth_options){.batch_rows = 7}, tokens);
    for (int i = 0; i < WIDTH; i++) {
        float sum = 0;
        for (int t = 0; t < COUNT; t++)
            sum += states[t * WIDTH + i];
        assert_true(fabsf(mean[i] - sum / COUNT) < 1e-5f);
        assert_true(first[i] == states[i] && last[i] == states[(COUNT - 1) * WIDTH + i]);
    }
    hearth_free(states), hearth_free(mean), hearth_free(first), hearth_free(last);
}

static void the_file_names_the_default_pooling(void **state)
{
    (void)state;
    const struct {
        const char *override, *pooling, *chosen, *refusal;
    } cases[] = {
        {"llama.pooling_type=int:0", .chosen = "none"},
        {"llama.pooling_type=int:1", .chosen = "mean"},
        {"llama.pooling_type=int:2", .chosen = "cls"},
        {"llama.pooling_type=int:1", "last", .chosen = "last"},
        {"llama.pooling_type=int:4", .refusal = "llama.pooling_type is 4"},
        {"llama.pooling_type=str:mean", .refusal = "not a whole number"},
        {"llama.pooling_type=int:1", "rank", .refusal = "\"rank\""},
        {"llama.attention.causal=bool:false", .refusal = "not causal"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        error err;
        hearth_options options = {.load = HEARTH_LOAD_HEADER, .device = "CPU", .threads = 1, .embeddings = true};
        options.overrides = &cases[i].override;
        options.override_count = 1;
        options.pooling = cases[i].pooling;
        hearth_model *m = engine_open(tiny_source(TINY_LLAMA, QUANT_F32), &options, &err);
        assert_int_equal(m == NULL, cases[i].refusal != NULL);
        if (cases[i].refusal)
            assert_contains(err.message, cases[i].refusal);
        else
            assert_string_equal(hearth_describe(m)->pooling, cases[i].chosen);
        hearth_close(m);
    }
}

static bool cancel_at_zero(void *context)
{
    return (*(int *)context)-- == 0;
}

static void a_failure_leaves_no_trace(void **state)
{
    (void)state;
    error err;
    int32_t tokens[65];
    tiny_tokens(3, tokens, COUNT_OF(tokens));
    hearth_model *m = tiny_open(TINY_QWEN35, (hearth_options){.embeddings = true, .context = 64, .batch_rows = 16});
    float *before = embed(m, tokens, 64, &err);
    assert_succeeds(before, err);

    assert_null(embed(m, tokens, 65, &err));
    assert_int_equal(err.status, HEARTH_TOO_LONG);
    assert_null(embed(m, tokens, 0, &err));
    assert_contains(err.message, "no tokens");
    assert_null(embed(m, (int32_t[]){5, TINY_VOCABULARY}, 2, &err));
    assert_contains(err.message, "no token 288");
    assert_null(embed(m, (int32_t[]){5, TINY_NAN_TOKEN}, 2, &err));
    assert_contains(err.message, "not finite");
    int steps_left = 2;
    hearth_embed_options cancelled = {sizeof cancelled, tokens, 64, cancel_at_zero, &steps_left};
    assert_null(hearth_embed(m, &cancelled, &err));
    assert_contains(err.message, "cancelled");

    float *after = embed(m, tokens, 64, &err);
    assert_succeeds(after, err);
    assert_memory_equal(before, after, WIDTH * sizeof(float));
    hearth_free(before), hearth_free(after);
    hearth_close(m);
}

static void a_model_either_embeds_or_generates(void **state)
{
    (void)state;
    error err;
    const int32_t tokens[] = {5};
    hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.embeddings = true});
    assert_null(hearth_generate(m, &(hearth_generate_options){sizeof(hearth_generate_options), tokens, 1}, &err));
    assert_int_equal(err.status, HEARTH_UNSUPPORTED);
    assert_contains(err.message, "opened for embeddings");
    hearth_batch rows = {sizeof rows, &(hearth_span){.tokens = tokens, .count = 1, .wanted = 1}, 1};
    err = (error){0};
    assert_false(hearth_evaluate(m, &rows, NULL, &err));
    assert_contains(err.message, "opened for embeddings");
    hearth_close(m);

    m = tiny_open(TINY_LLAMA, (hearth_options){0});
    assert_null(hearth_describe(m)->pooling);
    assert_null(embed(m, tokens, 1, &err));
    assert_int_equal(err.status, HEARTH_UNSUPPORTED);
    hearth_close(m);
}

typedef struct caller {
    hearth_model *model;
    int32_t tokens[COUNT];
    float *values;
} caller;

static void call(void *context)
{
    caller *c = context;
    c->values = embed(c->model, c->tokens, COUNT, NULL);
}

static void threads_get_what_they_would_alone(void **state)
{
    (void)state;
    hearth_model *m = tiny_open(TINY_GEMMA4, (hearth_options){.embeddings = true, .pooling = "mean", .batch_rows = 2});
    caller callers[6];
    thread *threads[COUNT_OF(callers)];
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        callers[i] = (caller){m};
        tiny_tokens(i, callers[i].tokens, COUNT);
        threads[i] = thread_start(call, &callers[i], NULL);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        thread_join(threads[i]);
        float *alone = embed(m, callers[i].tokens, COUNT, NULL);
        assert_true(alone && callers[i].values);
        assert_memory_equal(alone, callers[i].values, WIDTH * sizeof(float));
        hearth_free(alone), hearth_free(callers[i].values);
    }
    hearth_close(m);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_head_turns_each_state_into_the_logits),
        cmocka_unit_test(each_pooling_follows_from_the_states),
        cmocka_unit_test(the_file_names_the_default_pooling),
        cmocka_unit_test(a_failure_leaves_no_trace),
        cmocka_unit_test(a_model_either_embeds_or_generates),
        cmocka_unit_test(threads_get_what_they_would_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
