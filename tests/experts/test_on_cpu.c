/* The CPU backend with its experts in tiers. */
#include "support/scratch.h"

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "experts/toy.h"
#include "plan/builder.h"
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
        assert_int_equal(tiers_misses(tiered.tiers), counts.uses[TIER_FILE]);
        assert_int_equal(counts.uses[TIER_DEVICE] + counts.link_bytes, 0);
        rig_close(&tiered);
    }
    rig_close(&resident);
    toy_free(&model);
}

static void a_read_error_fails_one_run(void **state)
{
    (void)state;
    if (!TOY_CAN_BE_DAMAGED)
        skip();
    toy model;
    toy_make(&model, (toy_shape){6, 12, 3});
    rig resident, tiered;
    rig_open(&resident, &model, 0);
    rig_open(&tiered, &model, tiers_measure(model.plan).least_host_bytes);
    for (int run = 0; run < 2 * RUNS; run++) { /* a failed run's other reads may end during the next */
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

/* A step with nothing but its routed experts is what a job asks for. */
static void a_job_gives_the_bits_of_its_step(void **state)
{
    (void)state;
    enum { EXPERTS = 12, USED = 3 };
    toy model;
    toy_make(&model, (toy_shape){2, EXPERTS, USED});
    const experts_step *whole = model.layers[1];
    plan_builder *b = plan_begin(&model.memory, NULL);
    experts_step bare = {
        .in = plan_input(b, TOY_WIDTH), .norm = whole->norm, .routed = whole->routed, .glu = whole->glu};
    bare.routes =
        plan_route(b, &(route_step){.in = bare.in, .router = model.plan->steps[1].route.router, .used = USED});
    bare.routed.down_bias = NULL;
    plan_output(b, plan_experts(b, &bare));
    plan_output(b, bare.routes);
    model.plan = plan_finish(b);
    assert_non_null(model.plan);
    rig r;
    rig_open(&r, &model, 0);

    expert_address addresses[EXPERTS];
    for (int i = 0; i < EXPERTS * EXPERT_PARTS; i++)
        addresses[i / EXPERT_PARTS].parts[i % EXPERT_PARTS] = toy_part(&model, 1, i / EXPERT_PARTS, i % EXPERT_PARTS);
    uint64_t seed = 1;
    for (int rows = 1; rows <= MOST_JOB_ROWS; rows += 5) {
        float in[MOST_JOB_ROWS][TOY_WIDTH], routes[MOST_JOB_ROWS][2 * USED], got[MOST_JOB_ROWS][TOY_WIDTH];
        quant_random(QUANT_F32, in, sizeof in / sizeof(float), 1, &seed);
        results expected;
        batch work = {(row[MOST_JOB_ROWS]){0}, rows, &(span){0, rows}, 1, .inputs = {*in}};
        assert_true(r.cpu->run(r.compiled, &work, &expected, NULL));
        memcpy(routes, expected.outputs[1], (size_t)rows * sizeof routes[0]);
        expert_job job = {whole, rows, *in, *routes, addresses, *got};
        assert_true(r.cpu->mix_experts(r.cpu, &job, NULL));
        assert_memory_equal(got, expected.outputs[0], (size_t)rows * sizeof got[0]);

        float weightless[TOY_WIDTH];
        routes[0][USED + 1] = 0;
        assert_true(r.cpu->mix_experts(r.cpu, &job, NULL));
        memcpy(weightless, got[0], sizeof weightless);
        routes[0][1] = -1;
        routes[0][USED + 1] = 1;
        assert_true(r.cpu->mix_experts(r.cpu, &job, NULL));
        assert_memory_equal(got[0], weightless, sizeof weightless);
        assert_true(got[0][0] > 0 || got[0][0] < 0);
    }
    rig_close(&r);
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
        scratch_test(a_job_gives_the_bits_of_its_step),
        scratch_test(the_reference_refuses_tiers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
