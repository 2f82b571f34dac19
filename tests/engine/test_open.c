/* Placement, on devices of chosen sizes; and the options of hearth_open. */
#include "tiny.h"

#include "base/log.h"
#include "engine/sized.h"

#include <stdio.h>

enum { KIB = 1024, LAYER_BYTES = 10000 * KIB, CELL_BYTES = KIB, PLENTY = 1 << 30 };

static char last_notice[256];

static void keep_notice(int level, const char *line, void *context)
{
    (void)level;
    (void)context;
    snprintf(last_notice, sizeof last_notice, "%s", line);
}

/* Round numbers, for each attention step and each cell of a cache. */
static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)b;
    (void)err;
    *need = (memory_need){0};
    for (int i = 0; i < p->step_count; i++)
        need->weight_bytes += p->steps[i].kind == STEP_ATTEND ? LAYER_BYTES : 0;
    for (int i = 0; i < p->cache_count; i++)
        need->cache_bytes += (size_t)limits->pages[p->caches[i]->pool] * PAGE_CELLS * CELL_BYTES;
    return true;
}

typedef struct outcome {
    int layers, context;
    hearth_memory first;
    error refusal;
} outcome;

static outcome place(tiny_kind kind, size_t gpu_bytes, size_t cpu_bytes, placement_wish wish, bool with_draft)
{
    backend gpu = {{"GPU", .free_bytes = gpu_bytes, .is_gpu = true}, .prompt_rows = 128, .measure = measure};
    backend cpu = {{"CPU", .free_bytes = cpu_bytes}, .prompt_rows = 128, .measure = measure};
    hearth_model *m = tiny_open(kind, (hearth_options){.load = HEARTH_LOAD_HEADER});
    wish.whole = m->network->plan;
    wish.layers = TINY_LAYERS;
    wish.trained_context = TINY_CONTEXT - 100;
    wish.device = gpu_bytes ? &gpu : &cpu;
    wish.host = gpu_bytes ? &cpu : NULL;
    wish.sequences = 1;
    placement_wish draft = wish;
    wish.draft = with_draft ? &draft : NULL;
    last_notice[0] = '\0';
    placement chosen = {0};
    error err;
    assert_succeeds(placement_choose(&wish, &chosen, &err), err);
    outcome out = {.layers = chosen.device_layers, .context = chosen.context, .first = chosen.uses[0]};
    placement_fits(&chosen, &out.refusal);
    placement_free(&chosen);
    hearth_close(m);
    return out;
}

static void the_placement_is_the_best_that_fits(void **unused)
{
    (void)unused;
    const struct {
        size_t gpu_kib, cpu_kib;
        placement_wish wish;
        int layers, context;
        const char *notice;
    } cases[] = {
        {1000000, 1000000, {0}, 4, TINY_CONTEXT - 100, ""},
        {100000, 1000000, {0}, 4, 11776, "the context is 11776"}, /* 7/8 of the memory, less 40,000 of weights */
        {57000, 1000000, {0}, 4, 4096, "the context is 4096"},    /* the headroom goes before a layer does */
        {33000, 1000000, {0}, 2, 4352, "the context is 4352"},
        {33000, 1000000, {.context = 2048}, 2, 2048, "GPU has room for 2 of 4 layers"},
        {1000, 1000000, {0}, 0, TINY_CONTEXT - 100, "GPU has room for 0 of 4 layers"},
        {45000, 1000000, {.device_layers = 99}, 4, 1024, "the context is 1024"},
        {1000000, 1000000, {.device_layers = 1, .context = 100}, 1, 100, ""},
        {1000000, 1000000, {.device_layers = -1, .context = 100}, 0, 100, "leaves GPU unused"},
        {0, 100000, {0}, 4, 8704, "the context is 8704"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome got = place(TINY_LLAMA, cases[i].gpu_kib * KIB, cases[i].cpu_kib * KIB, cases[i].wish, false);
        assert_int_equal(got.refusal.status, HEARTH_OK);
        assert_int_equal(got.layers, cases[i].layers);
        assert_int_equal(got.context, cases[i].context);
        assert_contains(last_notice, cases[i].notice);
        assert_int_equal(*last_notice != '\0', *cases[i].notice != '\0');
    }
}

static void too_little_memory_is_refused_with_what_is_short(void **unused)
{
    (void)unused;
    outcome got = place(TINY_LLAMA, 40000 * KIB, PLENTY, (placement_wish){.device_layers = 4, .context = 1024}, false);
    assert_int_equal(got.refusal.status, HEARTH_NO_MEMORY);
    assert_contains(got.refusal.message, "GPU is short of 4 MiB");
    got = place(TINY_LLAMA, 20000 * KIB, 20000 * KIB, (placement_wish){0}, false);
    assert_contains(got.refusal.message, "CPU is short of");
}

static void a_cut_never_parts_a_shared_cache(void **unused)
{
    (void)unused;
    assert_int_equal(place(TINY_GEMMA4_SHARED, PLENTY, PLENTY, (placement_wish){.device_layers = 3}, false).layers, 3);
    assert_int_equal(place(TINY_GEMMA4_SHARED, PLENTY, PLENTY, (placement_wish){.device_layers = 2}, false).layers, 0);
    assert_contains(last_notice, "share a cache");
}

static void a_lookup_stays_on_the_cpu(void **unused)
{
    (void)unused;
    backend gpu = {{"GPU", .is_gpu = true}, .abilities = ALL_ABILITIES & ~ABILITY_LOOKUP, .measure = measure};
    backend cpu = {{"CPU"}, .abilities = ALL_ABILITIES, .measure = measure};
    hearth_model *m = tiny_open(TINY_QWEN4EXP, (hearth_options){.load = HEARTH_LOAD_HEADER});
    placement_wish wish = {m->network->plan, .layers = TINY_LAYERS, .device = &gpu, .host = &cpu, .sequences = 1};
    placement p = {0};
    for (int layers = 0; layers <= TINY_LAYERS; layers++) {
        error err;
        assert_succeeds(placement_arrange(&wish, (placement_choice){layers, 64}, &p, &err), err);
        assert_int_equal(p.device_layers, layers);
        assert_ptr_equal(p.stages[0].device, &cpu);
    }
    assert_int_equal(p.stages[0].steps->step_count, 1);
    assert_ptr_equal(p.stages[1].device, &gpu);
    placement_free(&p);
    hearth_close(m);
}

static void windows_and_drafts_are_counted(void **unused)
{
    (void)unused;
    hearth_memory use = place(TINY_GEMMA4, PLENTY, PLENTY, (placement_wish){.context = 8192}, true).first;
    assert_int_equal(use.cache_bytes, (2 * 8192 + 2 * 4 * PAGE_CELLS) * CELL_BYTES);
    assert_int_equal(use.draft_bytes, use.weight_bytes + use.cache_bytes);
    assert_int_equal(use.left_bytes, PLENTY - 2 * use.draft_bytes);
}

static void bad_options_are_named(void **unused)
{
    (void)unused;
    const struct {
        hearth_options options;
        const char *override, *message;
    } cases[] = {
        {{.context = -1}, NULL, "the context size is -1"},
        {{.sequences = 1000}, NULL, "sequences is 1000"},
        {{.key_type = "q4_k"}, NULL, "cache type \"q4_k\""},
        {{.rope_scaling = "cubic"}, NULL, "\"cubic\""},
        {{.device = "abacus"}, NULL, "abacus"},
        {{.draft_path = "small.gguf"}, NULL, "draft"},
        {{.chat_template = "{% if %}"}, NULL, "line 1"},
        {{.override_count = 1}, NULL, "`overrides` does not match its count of 1"},
        {{.tensor_override_count = 2}, NULL, "`tensor_overrides` does not match its count of 2"},
        {{.tensor_override_count = -1}, NULL, "`tensor_overrides` does not match its count of -1"},
        {{0}, "general.architecture=str:abacus", "unknown architecture 'abacus'"},
        {{0}, "llama.block_count=int:5", "blk.4"},
        {{0}, "llama.block_count=int:4x", "KEY=TYPE:VALUE"},
        {{0}, "llama.attention.causal=bool:false", "encoder"},
        {{0}, "llama.attention.layer_norm_rms_epsilon=float:0", "epsilon"},
        {{0}, "=int:1", "KEY=TYPE:VALUE"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hearth_options options = cases[i].options;
        options.overrides = &cases[i].override;
        options.override_count += cases[i].override != NULL;
        error err;
        assert_null(engine_open(tiny_source(TINY_LLAMA, QUANT_Q8_0), &options, &err));
        assert_contains(err.message, cases[i].message);
    }
}

static void an_option_without_effect_gets_a_notice(void **unused)
{
    (void)unused;
    const struct {
        hearth_options options;
        const char *notice;
    } cases[] = {
        {{.draft_store = "estimates"}, ""},
        {{.draft_store = "estimates", .draft_fixed = true}, "--spec-smart-store has no effect: nothing is learnt"},
        {{.draft_store = "estimates", .draft_types = "none"}, "--spec-smart-store has no effect: drafts are off"},
        {{.draft_device = "CPU"}, "-devd and -ngld have no effect: no draft model"},
        {{.draft_gpu_layers = 2}, "-devd and -ngld have no effect: no draft model"},
        {{.draft_least_probability = 0.5f}, "--spec-draft-p-min has no effect"},
        {{.vision_on_cpu = true}, "--no-mmproj-offload has no effect"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hearth_options options = cases[i].options;
        options.load = HEARTH_LOAD_HEADER;
        last_notice[0] = '\0';
        hearth_close(tiny_open(TINY_LLAMA, options));
        assert_contains(last_notice, cases[i].notice);
        assert_int_equal(*last_notice != '\0', *cases[i].notice != '\0');
    }
}

static void a_chat_prompt_has_one_begin_token(void **unused)
{
    (void)unused;
    const char *const templates[] = {"{{ messages[0].content }}{{ mark }}{{ eos_token if add_generation_prompt }}",
                                     "<s>{{ messages[0].content }}{{ mark }}</s>"};
    const int32_t expected[] = {TINY_BEGIN, TINY_FIRST_BYTE + 'a', TINY_FIRST_BYTE + '!', TINY_END};
    const char *const end_key = "tokenizer.ggml.eos_token_id=int:2";
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.load = HEARTH_LOAD_VOCABULARY,
                                                                 .chat_template = templates[i],
                                                                 .overrides = &end_key,
                                                                 .override_count = 1});
        hearth_chat chat = {sizeof chat, "[{\"role\": \"user\", \"content\": \"a\"}]",
                            .variables = "{\"mark\": \"!\"}"};
        error err;
        hearth_prompt *prompt = hearth_chat_prompt(m, &chat, &err);
        assert_succeeds(prompt, err);
        assert_int_equal(prompt->token_count, COUNT_OF(expected));
        assert_memory_equal(prompt->tokens, expected, sizeof expected);
        assert_null(hearth_generate(m, &(hearth_generate_options){sizeof(hearth_generate_options), expected, 1}, &err));
        assert_contains(err.message, "without its weights");
        hearth_free(prompt);
        hearth_close(m);
    }
}

static void structs_of_other_versions_are_understood(void **unused)
{
    (void)unused;
    typedef struct {
        size_t size, first, second;
    } versioned;
    const size_t old_bytes = offsetof(versioned, second);
    versioned mine = {.second = 7};
    assert_true(sized_copy(&mine, sizeof mine, &(versioned){old_bytes, 1, 2}, NULL));
    assert_true(mine.first == 1 && mine.second == 7);
    assert_true(sized_copy(&mine, old_bytes, &(versioned){sizeof mine, 3, 0}, NULL));
    assert_true(mine.first == 3 && mine.second == 7);
    assert_false(sized_copy(&mine, old_bytes, &(versioned){sizeof mine, 3, 4}, NULL));
}

static void infill_needs_all_three_tokens(void **state)
{
    (void)state;
    const char *keys[] = {"tokenizer.ggml.fim_pre_token_id=int:3", "tokenizer.ggml.fim_suf_token_id=int:4",
                          "tokenizer.ggml.fim_mid_token_id=int:5"};
    for (int count = 2; count <= 3; count++) {
        hearth_model *m = tiny_open(TINY_LLAMA, (hearth_options){.overrides = keys, .override_count = count});
        assert_int_equal(hearth_describe(m)->can_infill, count == 3);
        hearth_close(m);
    }
}

int main(void)
{
    log_configure(LOG_NOTICE, keep_notice, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_placement_is_the_best_that_fits),
        cmocka_unit_test(too_little_memory_is_refused_with_what_is_short),
        cmocka_unit_test(a_cut_never_parts_a_shared_cache),
        cmocka_unit_test(a_lookup_stays_on_the_cpu),
        cmocka_unit_test(windows_and_drafts_are_counted),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(an_option_without_effect_gets_a_notice),
        cmocka_unit_test(a_chat_prompt_has_one_begin_token),
        cmocka_unit_test(structs_of_other_versions_are_understood),
        cmocka_unit_test(infill_needs_all_three_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
