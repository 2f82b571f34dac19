/* Where experts go, on devices of chosen sizes; and the budgets that llama.cpp's flags imply. */
#include "tiny.h"

#include "base/log.h"
#include "base/random.h"

enum {
    KIB = 1024,
    MIB = 1024 * KIB,
    LAYER_BYTES = 8 * MIB,
    CELL_BYTES = KIB, /* in each of two caches */
    EXPERTS = 2048,   /* of 19 KiB, so a layer has 38 MiB */
    BEST_ROWS = 128,
    PLENTY_MIB = 4000,
};

static size_t row_bytes = KIB;

static bool measure(backend *b, const plan *p, const program_limits *limits, memory_need *need, error *err)
{
    (void)err;
    *need = (memory_need){limits->expert_bytes, .buffer_bytes = (size_t)limits->rows * row_bytes};
    for (const step *s = p->steps; s < p->steps + p->step_count; s++)
        for (int part = 0; s->kind == STEP_EXPERTS && part < EXPERT_PARTS; part++)
            need->weight_bytes += (part ? 0 : LAYER_BYTES) +
                                  (limits->expert_tiers ? 0 : weight_bytes(expert_part(&s->experts.routed, part)));
    for (int i = 0; i < p->cache_count; i++)
        if (p->caches[i]->kind == CACHE_PAGED)
            need->cache_bytes += (size_t)limits->pages[p->caches[i]->pool] * PAGE_CELLS * CELL_BYTES;
    need->lent_bytes = b->device.is_gpu && limits->expert_tiers && !limits->lends_nothing ? need->cache_bytes : 0;
    return true;
}

/* Only its sizes are read, so the experts can be made many and said to be in a file. */
static hearth_model *open_large(void)
{
    hearth_model *m = tiny_open(TINY_QWEN35MOE, (hearth_options){.load = HEARTH_LOAD_HEADER});
    const plan *p = m->network->plan;
    for (int i = 0; i < p->weight_count; i++) {
        weight *w = (weight *)p->weights[i];
        w->mapped = true;
        w->matrices = w->matrices > 1 ? EXPERTS : 1;
    }
    return m;
}

typedef struct machine {
    size_t gpu_mib, cpu_mib;
    bool shares_ram;
    bool is_unable; /* to run the model */
} machine;

typedef struct outcome {
    int layers, context, rows;
    hearth_memory gpu, cpu;
    expert_sizes tiered, on_gpu;
    error refusal;
} outcome;

static outcome place(const hearth_model *m, machine sizes, expert_wish experts, placement_wish wish)
{
    backend gpu = {{"GPU", .free_bytes = sizes.gpu_mib * MIB, .is_gpu = true, .shares_ram = sizes.shares_ram},
                   .prompt_rows = BEST_ROWS,
                   .measure = measure};
    backend cpu = {{"CPU", .free_bytes = sizes.cpu_mib * MIB},
                   .prompt_rows = BEST_ROWS,
                   .abilities = ALL_ABILITIES,
                   .measure = measure};
    wish.whole = m->network->plan;
    wish.experts = &experts;
    wish.layers = TINY_LAYERS;
    wish.trained_context = TINY_CONTEXT;
    wish.device = sizes.gpu_mib ? &gpu : &cpu;
    wish.host = sizes.gpu_mib ? &cpu : NULL;
    wish.sequences = 1;
    wish.quiet = true;
    placement p = {0};
    error err;
    if (sizes.is_unable) {
        assert_false(placement_choose(&wish, &p, &err));
        placement_free(&p);
        return (outcome){.refusal = err};
    }
    assert_succeeds(placement_choose(&wish, &p, &err), err);
    outcome out = {p.device_layers,
                   p.context,
                   p.limits.rows,
                   .cpu = p.uses[p.use_count - 1],
                   .tiered = placement_tiered(&p, false),
                   .on_gpu = placement_tiered(&p, true)};
    out.gpu = p.uses[0].device.is_gpu ? p.uses[0] : (hearth_memory){0};
    placement_fits(&p, &out.refusal);
    placement_free(&p);
    return out;
}

static outcome by_default(const hearth_model *m, machine sizes)
{
    outcome out = place(m, sizes, (expert_wish){0}, (placement_wish){0});
    assert_string_equal(out.refusal.message, "");
    return out;
}

static void what_fits_gets_no_tiers(void **state)
{
    assert_int_equal(by_default(*state, (machine){300, PLENTY_MIB}).tiered.layers, 0);
    outcome got = by_default(*state, (machine){0, 300});
    assert_int_equal(got.tiered.layers, 0);
    assert_int_equal(got.rows, BEST_ROWS);
}

static void a_gpu_without_the_kernels_is_refused_and_not_passed_over(void **state)
{
    const hearth_model *m = *state;
    step *s = (step *)m->network->plan->steps;
    while (s->kind != STEP_DELTA)
        s++;
    s->delta.sigmoid_gate = true;
    outcome refused = place(m, (machine){20, PLENTY_MIB, .is_unable = true}, (expert_wish){0}, (placement_wish){0});
    by_default(m, (machine){0, PLENTY_MIB});
    s->delta.sigmoid_gate = false;
    assert_int_equal(refused.refusal.status, HEARTH_UNSUPPORTED);
    assert_string_equal(refused.refusal.message,
                        "GPU has no kernels for KDA's gates, which this model needs: run it on the CPU with -dev none");
}

static void a_small_gpu_keeps_every_layer_and_lends_its_cache(void **state)
{
    outcome got = by_default(*state, (machine){120, PLENTY_MIB});
    assert_int_equal(got.layers, TINY_LAYERS);
    assert_int_equal(got.rows, 4096); /* each batch of a prompt moves all absent experts */
    assert_int_equal(got.gpu.left_bytes, 120 * MIB / 8);
    assert_int_equal(got.gpu.lent_bytes, got.gpu.cache_bytes);
    assert_in_range(got.gpu.expert_bytes, got.gpu.cache_bytes, got.gpu.cache_bytes + MIB);
    assert_int_equal(got.cpu.expert_bytes, got.tiered.host_bytes);
}

static void layers_leave_only_when_the_rest_does_not_fit(void **state)
{
    assert_int_equal(by_default(*state, (machine){41, PLENTY_MIB}).layers, TINY_LAYERS);
    outcome got = by_default(*state, (machine){30, PLENTY_MIB});
    assert_int_equal(got.layers, 2);
    assert_int_equal(got.tiered.layers, 2);
    got = by_default(*state, (machine){30, 170});
    assert_int_equal(got.layers, 2);
    assert_int_equal(got.tiered.layers, TINY_LAYERS);
}

static void short_ram_goes_to_experts_but_for_a_sixth(void **state)
{
    outcome got = by_default(*state, (machine){0, 180});
    assert_int_equal(got.tiered.layers, TINY_LAYERS);
    assert_in_range(got.cpu.left_bytes, 30 * MIB, 30 * MIB + 1);
    assert_true(got.cpu.expert_bytes >= 7 * got.cpu.cache_bytes);
    outcome lean = place(*state, (machine){0, 180}, (expert_wish){.conversation_mib = -1}, (placement_wish){0});
    assert_in_range(lean.cpu.left_bytes, 15 * MIB, 15 * MIB + 1);
}

static void a_gpu_that_shares_the_ram_takes_it_once(void **state)
{
    outcome got = by_default(*state, (machine){190, 190, .shares_ram = true});
    assert_int_equal(got.layers, TINY_LAYERS);
    assert_int_equal(got.cpu.expert_bytes, got.tiered.least_host_bytes);
    assert_true(got.gpu.expert_bytes > 0);
    assert_true(got.gpu.weight_bytes + got.gpu.expert_bytes + got.gpu.cache_bytes + got.cpu.expert_bytes <=
                190 * MIB / 6 * 5 + MIB);
}

static void a_wide_batch_takes_only_a_small_part(void **state)
{
    row_bytes = 32 * KIB;
    int rows = by_default(*state, (machine){120, PLENTY_MIB}).rows;
    row_bytes = KIB;
    assert_int_equal(rows, 2 * BEST_ROWS);
    placement_wish narrow = {.batch_rows = 7};
    assert_int_equal(place(*state, (machine){120, PLENTY_MIB}, (expert_wish){0}, narrow).rows, 7);
}

static void budgets_that_are_given_are_exact_or_refused(void **state)
{
    const machine roomy = {PLENTY_MIB, PLENTY_MIB};
    outcome got = place(*state, roomy, (expert_wish){true, 10 * MIB, 90 * MIB}, (placement_wish){0});
    assert_int_equal(got.gpu.expert_bytes + got.gpu.lent_bytes, 10 * MIB);
    assert_in_range(got.cpu.expert_bytes, 90 * MIB - 1, 90 * MIB);
    assert_int_equal(got.context, TINY_CONTEXT);
    got = place(*state, (machine){100, PLENTY_MIB}, (expert_wish){true, 90 * MIB}, (placement_wish){0});
    assert_contains(got.refusal.message, "GPU is short of 23 MiB");
    assert_contains(got.refusal.message, "a lower --expert-l1-mib");
    assert_contains(place(*state, roomy, (expert_wish){true, 0, MIB}, (placement_wish){0}).refusal.message,
                    "the experts need at least");
    assert_contains(place(*state, (machine){0, 60}, (expert_wish){0}, (placement_wish){0}).refusal.message,
                    "CPU is short of");
}

/* Above the least that the model needs with every layer on the CPU. */
static void any_machine_gets_a_placement_that_fits(void **state)
{
    uint64_t seed = 7;
    for (int i = 0; i < 300; i++) {
        machine sizes = {random_bits(&seed) % 250, 200 + random_bits(&seed) % 200, random_bits(&seed) % 4 == 0};
        outcome got = by_default(*state, sizes);
        assert_true(got.context >= 4096);
        assert_true(got.gpu.expert_bytes <= got.on_gpu.slot_bytes);
        assert_in_range(got.cpu.expert_bytes, got.tiered.least_host_bytes, got.tiered.host_bytes);
    }
}

static void flags_of_llama_cpp_give_the_bytes_that_it_would_keep(void **state)
{
    hearth_model *m = *state;
    const size_t part = tiers_measure(m->network->plan).all_bytes / TINY_LAYERS / EXPERT_PARTS;
    const struct {
        const char *pattern;
        int cpu_layers, cache_mib;
        size_t bytes;
    } cases[] = {
        {NULL, 3, 0, 3 * part},
        {NULL, 99, 0, 0},
        {NULL, 99, 5, 5 * MIB},
        {NULL, 0, 5, 5 * MIB},
        {NULL, 1, 5, 9 * part + 5 * MIB},
        {"exps=CPU", 0, 0, 0},
        {".ffn_(up|down)_exps.=CPU", 0, 0, 4 * part},
        {"blk\\.[01]\\.ffn_.*_exps=CPU;blk\\.3\\.ffn_up_exps=CPU", 0, 0, 5 * part},
        {"blk\\.0\\.ffn_.*=GPU,exps=CPU", 0, 0, 3 * part},
    };
    backend *own = m->device, gpu = {{"GPU", .is_gpu = true}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hearth_options o = {.cpu_expert_layers = cases[i].cpu_layers,
                            .moe_cache_mib = cases[i].cache_mib,
                            .tensor_overrides = &cases[i].pattern,
                            .tensor_override_count = cases[i].pattern != NULL};
        error err;
        m->device = &gpu;
        bool planned = engine_plan_experts(m, &o, &err);
        m->device = own;
        assert_succeeds(planned, err);
        assert_true(m->experts.wish.fixes_device);
        assert_int_equal(m->experts.wish.device_bytes, cases[i].bytes);
    }
}

int main(void)
{
    log_configure(LOG_NOTICE, NULL, NULL);
    hearth_model *m = open_large();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(what_fits_gets_no_tiers, m),
        cmocka_unit_test_prestate(a_gpu_without_the_kernels_is_refused_and_not_passed_over, m),
        cmocka_unit_test_prestate(a_small_gpu_keeps_every_layer_and_lends_its_cache, m),
        cmocka_unit_test_prestate(layers_leave_only_when_the_rest_does_not_fit, m),
        cmocka_unit_test_prestate(short_ram_goes_to_experts_but_for_a_sixth, m),
        cmocka_unit_test_prestate(a_gpu_that_shares_the_ram_takes_it_once, m),
        cmocka_unit_test_prestate(a_wide_batch_takes_only_a_small_part, m),
        cmocka_unit_test_prestate(budgets_that_are_given_are_exact_or_refused, m),
        cmocka_unit_test_prestate(any_machine_gets_a_placement_that_fits, m),
        cmocka_unit_test_prestate(flags_of_llama_cpp_give_the_bytes_that_it_would_keep, m),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    hearth_close(m);
    return failed;
}
