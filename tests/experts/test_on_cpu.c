/* The CPU backend with its experts in tiers. */
#include "support/scratch.h"

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "experts/toy.h"
#include "support/unit.h"

enum { MOST_ROWS = 300, RUNS = 24 };

typedef float outputs[MOST_ROWS][TOY_WIDTH];

typedef struct rig {
    backend *cpu;
    expert_tiers *tiers;
    program *compiled;
    size_t reported_bytes;
    memory_need need;
} rig;

static void count_progress(void *context, size_t more_bytes)
{
    *(size_t *)context += more_bytes;
}

/* Without a budget, the experts are resident. */
static void rig_open(rig *r, const toy *model, size_t host_bytes)
{
    *r = (rig){cpu_backend_kind.open(&(backend_options){.threads = 2}, NULL)};
    program_limits limits = {.rows = MOST_ROWS, .sequences = 1, .expert_tiers = host_bytes > 0};
    assert_true(r->cpu->measure(r->cpu, model->plan, &limits, &r->need, NULL));
    if (host_bytes) {
        r->tiers = tiers_open(&(tier_options){.plan = model->plan, .host_bytes = host_bytes}, NULL);
        assert_non_null(r->tiers);
        limits.experts = tiers_source(r->tiers);
    }
    r->compiled = r->cpu->compile(r->cpu, model->plan, &limits, (progress){count_progress, &r->reported_bytes}, NULL);
    assert_non_null(r->compiled);
}

static void rig_close(const rig *r)
{
    r->cpu->discard(r->compiled);
    tiers_close(r->tiers);
    r->cpu->close(r->cpu);
}

static bool play(const rig *r, int run, outputs out, error *err)
{
    static const int lengths[] = {MOST_ROWS, 1, 1, 3, 16, 1, 17, 40};
    int count = lengths[run % (int)COUNT_OF(lengths)];
    row rows[MOST_ROWS];
    for (int i = 0; i < count; i++)
        rows[i] = (row){(run * 31 + i * 7) % TOY_TOKENS, 0, i, i};
    results got;
    if (!r->cpu->run(r->compiled, &(batch){rows, count, &(span){0, count}, 1}, &got, err))
        return false;
    memset(out, 0, sizeof(outputs));
    memcpy(out, got.outputs[0], (size_t)count * sizeof out[0]);
    assert_true(out[0][0] > 0 || out[0][0] < 0);
    return true;
}

static void assert_same_run(const rig *resident, const rig *tiered, int run)
{
    static outputs expected, got;
    assert_true(play(resident, run, expected, NULL) && play(tiered, run, got, NULL));
    assert_memory_equal(expected, got, sizeof got);
}

static void every_budget_gives_the_bits_of_a_resident_run(void **state)
{
    (void)state;
    toy model;
    toy_make(&model, (toy_shape){6, 12, 3});
    expert_sizes sizes = tiers_measure(model.plan);
    rig resident, tiered;
    rig_open(&resident, &model, 0);
    for (size_t quarters = 0; quarters <= 4; quarters++) {
        size_t budget = sizes.least_host_bytes + (sizes.host_bytes - sizes.least_host_bytes) * quarters / 4;
        rig_open(&tiered, &model, budget);
        assert_int_equal(tiered.need.weight_bytes + sizes.all_bytes, resident.need.weight_bytes);
        assert_int_equal(tiered.reported_bytes, resident.reported_bytes);
        for (int run = 0; run < RUNS; run++)
            assert_same_run(&resident, &tiered, run);
        tier_counts counts = tiers_count(tiered.tiers);
        assert_true(counts.room_bytes[TIER_HOST] <= budget && counts.uses[TIER_HOST] > 0);
        assert_int_equal(counts.uses[TIER_FILE] == 0, quarters == 4);
        assert_int_equal(counts.uses[TIER_DEVICE] + counts.link_bytes, 0);
        rig_close(&tiered);
    }
    rig_close(&resident);
    toy_free(&model);
}

static void a_read_error_fails_one_run(void **state)
{
    (void)state;
    toy model;
    toy_make(&model, (toy_shape){6, 12, 3});
    rig resident, tiered;
    rig_open(&resident, &model, 0);
    rig_open(&tiered, &model, tiers_measure(model.plan).least_host_bytes);
    for (int run = 0; run < 4; run++) {
        static outputs out;
        error err;
        toy_damage(&model, true);
        assert_false(play(&tiered, run, out, &err));
        assert_contains(err.message, toy_paths[0]);
        toy_damage(&model, false);
        assert_same_run(&resident, &tiered, run);
    }
    rig_close(&tiered);
    rig_close(&resident);
    toy_free(&model);
}

static void the_reference_refuses_tiers(void **state)
{
    (void)state;
    toy model;
    toy_make(&model, (toy_shape){2, 4, 2});
    backend *b = reference_backend_kind.open(&(backend_options){0}, NULL);
    program_limits limits = {.rows = 1, .sequences = 1, .expert_tiers = true};
    error err;
    assert_false(b->measure(b, model.plan, &limits, &(memory_need){0}, &err));
    assert_contains(err.message, "experts");
    assert_null(b->compile(b, model.plan, &limits, (progress){0}, NULL));
    b->close(b);
    toy_free(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_budget_gives_the_bits_of_a_resident_run),
        scratch_test(a_read_error_fails_one_run),
        scratch_test(the_reference_refuses_tiers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
