/* The selftest must notice faults. Each is planted in the reference, by changing what it is asked or what it gives. */
#include "backend/selftest.h"

#include "backend/reference/reference.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

typedef struct fault {
    const char *name, *filter;
    void (*in_step)(step *s);
    void (*in_results)(const plan *p, const batch *work, results *out);
    bool refuses; /* to compile a step that reads the matrix type Q5_0 */
    bool fetches_first_row;
} fault;

typedef struct faulty_backend {
    backend calls;
    backend *inner;
    const fault *fault;
} faulty_backend;

enum { MOST_STEPS = 32 };

typedef struct faulty_program {
    const faulty_backend *owner;
    program *inner;
    plan plan;
    step steps[MOST_STEPS];
    cache window;
    const cache *caches[1];
} faulty_program;

/* Stands for a change of the cache, which a step only points to. */
static void shorten_window(step *s)
{
    (void)s;
}

static program *compile(backend *b, const plan *p, const program_limits *limits, progress report, error *err)
{
    const faulty_backend *self = (faulty_backend *)b;
    if (self->fault->refuses && p->weights[0]->type == QUANT_Q5_0) {
        error_set(err, HEARTH_UNSUPPORTED, "no such kernel");
        return NULL;
    }
    faulty_program *f = malloc(sizeof *f);
    assert_true(f && p->step_count <= MOST_STEPS);
    *f = (faulty_program){.owner = self, .plan = *p};
    f->plan.steps = f->steps;
    for (int i = 0; i < p->step_count; i++) {
        f->steps[i] = p->steps[i];
        if (self->fault->in_step)
            self->fault->in_step(&f->steps[i]);
    }
    if (self->fault->in_step == shorten_window) {
        f->window = *p->caches[0];
        f->window.window--;
        f->steps[0].attend.cache = f->caches[0] = &f->window;
        f->plan.caches = f->caches;
    }
    f->inner = self->inner->compile(self->inner, &f->plan, limits, report, err);
    assert_non_null(f->inner);
    return (program *)f;
}

static bool run(program *compiled, const batch *work, results *out, error *err)
{
    const faulty_program *f = (faulty_program *)compiled;
    assert_true(f->owner->inner->run(f->inner, work, out, err));
    if (f->owner->fault->in_results)
        f->owner->fault->in_results(&f->plan, work, out);
    return true;
}

static const float *read_output(program *compiled, int wanted_row, error *err)
{
    const faulty_program *f = (faulty_program *)compiled;
    return f->owner->inner->read_output(f->inner, f->owner->fault->fetches_first_row ? 0 : wanted_row, err);
}

static bool copy_cache(program *compiled, const cache_copy *copy, error *err)
{
    const faulty_program *f = (faulty_program *)compiled;
    return f->owner->inner->copy_cache(f->inner, copy, err);
}

static void discard(program *compiled)
{
    faulty_program *f = (faulty_program *)compiled;
    if (f)
        f->owner->inner->discard(f->inner);
    free(f);
}

static void scale_slightly(step *s)
{
    s->project.scale *= 1.002f;
}

static void forget_epsilon(step *s)
{
    s->project.norm.epsilon = 1e-30f;
}

static void ignore_slice(step *s)
{
    s->project.in.offset = 0;
}

static void pair_wrongly(step *s)
{
    s->attend.rope.adjacent = !s->attend.rope.adjacent;
}

static void forget_sinks(step *s)
{
    s->attend.sinks = NULL;
}

static void forget_groups(step *s)
{
    s->route.groups = 0;
}

static void forget_shared_gate(step *s)
{
    if (s->kind == STEP_EXPERTS)
        s->experts.shared_gate = NULL;
}

static void forget_alpha_bias(step *s)
{
    s->delta.alpha_bias = NULL;
}

static void balance_once_less(step *s)
{
    s->spread.rounds--;
}

static void forget_boundary(step *s)
{
    s->lookup.boundary = 1000;
}

static void forget_gate_bias(step *s)
{
    if (s->kind == STEP_COMPRESS)
        s->compress.gate_bias = NULL;
}

static void forget_to_turn_back(step *s)
{
    s->sparse_attend.turns_back = false;
}

static void forget_floor(step *s)
{
    s->delta.decay_floor = 0;
}

static float *last_result(const plan *p, const batch *work, results *out)
{
    return (float *)out->outputs[0] + (size_t)work->row_count * (size_t)p->outputs[0].width - 1;
}

static void give_nan(const plan *p, const batch *work, results *out)
{
    *last_result(p, work, out) = NAN;
}

static void depend_on_neighbours(const plan *p, const batch *work, results *out)
{
    float *result = last_result(p, work, out);
    if (work->row_count == 3)
        *result = nextafterf(*result, INFINITY);
}

static void depend_on_replay(const plan *p, const batch *work, results *out)
{
    float *result = last_result(p, work, out);
    if (work->row_count == 1 && work->spans[0].replay)
        *result = nextafterf(*result, INFINITY);
}

static void repeat_expert_for_nan(const plan *p, const batch *work, results *out)
{
    (void)p;
    float *ids = (float *)out->outputs[0];
    if (isnan(work->inputs[0][0]))
        ids[1] = ids[0];
}

static void repeat_block_for_nan(const plan *p, const batch *work, results *out)
{
    if (isnan(work->inputs[0][0]))
        last_result(p, work, out)[0] = last_result(p, work, out)[-1];
}

/* Among hundreds of blocks, this is too little for the bound on errors to see. */
static void choose_block_before(const plan *p, const batch *work, results *out)
{
    float *last = last_result(p, work, out);
    if (work->row_count == 19 && last[0] > last[-1] + 1)
        last[0]--;
}

static void swap_tied_candidates(const plan *p, const batch *work, results *out)
{
    (void)p;
    candidate *c = (candidate *)out->candidates;
    for (int i = 1; work->wanted_count && i < work->pick; i++) {
        if (c[i].logit == c[i - 1].logit) {
            candidate first = c[i - 1];
            c[i - 1] = c[i];
            c[i] = first;
        }
    }
}

static void keep_detail(void *context, const selftest_result *result)
{
    if (!result->passed)
        error_set(context, HEARTH_DEVICE, "%s: %s", result->name, result->detail);
}

static selftest_totals test_with(const fault *f, const char *filter, error *last_failure)
{
    error err;
    backend *inner = reference_backend_kind.open(&(backend_options){0}, &err);
    assert_non_null(inner);
    faulty_backend b = {*inner, inner, f};
    b.calls.compile = compile;
    b.calls.run = run;
    b.calls.read_output = read_output;
    b.calls.discard = discard;
    b.calls.copy_cache = copy_cache;
    selftest_totals totals;
    assert_true(selftest_run(&b.calls, &(selftest_options){filter, 1, keep_detail, last_failure}, &totals, &err));
    inner->close(inner);
    return totals;
}

static void each_fault_fails_the_cases_that_pass_without_it(void **state)
{
    (void)state;
    static const fault faults[] = {
        {"a scale 0.2 % off", "project/F16/bias,project/Q4_K/bias", scale_slightly},
        {"no epsilon", "project/F16/norm-without-gain", forget_epsilon},
        {"a slice from column 0", "project/F16/slices", ignore_slice},
        {"the wrong RoPE pairs", "attend/F16/rope", pair_wrongly},
        {"no sinks", "attend/F16/sinks", forget_sinks},
        {"a window short by one", "attend/F16/window=33,attend/F16/window=100", shorten_window},
        {"no groups", "route/sigmoid-groups,route/softmax-groups", forget_groups},
        {"no shared gate", "experts/shared-gate", forget_shared_gate},
        {"no bias on alpha", "delta/size=32/history", forget_alpha_bias},
        {"a round of Sinkhorn's less", "spread/sinkhorn/one-round", balance_once_less},
        {"n-grams across a boundary", "lookup/IQ4_NL,lookup/F16", forget_boundary},
        {"no bias on a pool's gate", "sparse_attend/summary/stride=128", forget_gate_bias},
        {"heads left turned", "sparse_attend/window", forget_to_turn_back},
        {"no floor under the decay", "delta/kda/stored", forget_floor},
        {"a block chosen twice", "select/signed/F16/stale", .in_results = repeat_block_for_nan},
        {"a block beside the best", "select/deep", .in_results = choose_block_before},
        {"one NaN", "combine/sum", .in_results = give_nan},
        {"a bit that depends on other rows", "exact/project/F16,exact/combine", .in_results = depend_on_neighbours},
        {"a bit that depends on the replay", "exact/delta/size=32", .in_results = depend_on_replay},
        {"an expert chosen twice", "route/nan", .in_results = repeat_expert_for_nan},
        {"ties in falling order", "pick/ties/128", .in_results = swap_tied_candidates},
        {"another row's logits", "pick/best", .fetches_first_row = true},
    };
    for (const fault *f = faults; f < faults + COUNT_OF(faults); f++) {
        error last;
        if (test_with(&(fault){0}, f->filter, &last).failed)
            fail_msg("%s", last.message);
        if (test_with(f, f->filter, &last).passed)
            fail_msg("a case missed %s", f->name);
    }
}

static void it_goes_on_after_a_failure_and_says_why(void **state)
{
    (void)state;
    error last;
    selftest_totals totals = test_with(&(fault){.refuses = true}, "embed/", &last);
    assert_int_equal(totals.failed, 1);
    assert_true(totals.passed > 20);
    assert_contains(last.message, "embed/Q5_0");
    assert_contains(last.message, "no such kernel");
}

static void a_refused_case_neither_passes_nor_fails(void **state)
{
    (void)state;
    error err;
    backend *b = reference_backend_kind.open(&(backend_options){0}, &err);
    assert_non_null(b);
    b->abilities = ALL_ABILITIES & ~ABILITY_LOOKUP;
    selftest_totals totals;
    assert_true(selftest_run(b, &(selftest_options){.filter = "lookup/,merge/mean"}, &totals, &err));
    assert_memory_equal(&totals, (&(selftest_totals){.passed = 1, .refused = 4}), sizeof totals);
    assert_false(selftest_run(b, &(selftest_options){.filter = "lookup/"}, &totals, &err));
    assert_contains(err.message, "kernels for none");
    b->close(b);
}

static void a_filter_that_matches_nothing_is_an_error(void **state)
{
    (void)state;
    error err;
    backend *b = reference_backend_kind.open(&(backend_options){0}, &err);
    assert_non_null(b);
    selftest_totals totals;
    static const char *const filters[] = {"porject", "porject,", "gather/,porject", "gather/,,porject,combine/"};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        assert_false(selftest_run(b, &(selftest_options){.filter = filters[i]}, &totals, &err));
        assert_string_equal(err.message, "no case has \"porject\" in its name");
        assert_int_equal(totals.passed, 0);
    }
    assert_false(selftest_run(b, &(selftest_options){.filter = ","}, &totals, &err));
    b->close(b);
}

static backend *open_twin(backend *b, const char *variant, error *err)
{
    (void)b;
    if (strcmp(variant, "missing") == 0) {
        error_set(err, HEARTH_INVALID, "no such set");
        return NULL;
    }
    backend *twin = reference_backend_kind.open(&(backend_options){0}, err);
    if (twin)
        twin->own_cases = "combine/,gather/";
    return twin;
}

static void add_name(void *context, const selftest_result *result)
{
    uint64_t digest = 0;
    for (const char *c = result->name; *c; c++)
        digest = digest * 131 + (unsigned char)*c;
    *(uint64_t *)context += digest;
}

static void twins_run_each_of_their_cases_once(void **state)
{
    (void)state;
    error err;
    backend *b = reference_backend_kind.open(&(backend_options){0}, &err);
    assert_non_null(b);
    uint64_t alone = 0, shared = 0;
    selftest_totals expected, totals;
    assert_true(selftest_run(b, &(selftest_options){"combine/,gather/", 1, add_name, &alone}, &expected, &err));

    b->open_twin = open_twin;
    assert_true(selftest_run(b, &(selftest_options){NULL, 1, add_name, &shared, "few", 4}, &totals, &err));
    assert_int_equal(totals.passed, expected.passed);
    assert_int_equal(shared, alone);

    assert_true(selftest_run(b, &(selftest_options){"embed/F16", .variant = "few", .threads = 4}, &totals, &err));
    assert_int_equal(totals.passed, 1);
    assert_false(selftest_run(b, &(selftest_options){.variant = "missing", .threads = 4}, &totals, &err));
    assert_contains(err.message, "no such set");
    b->close(b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fault_fails_the_cases_that_pass_without_it),
        cmocka_unit_test(it_goes_on_after_a_failure_and_says_why),
        cmocka_unit_test(a_refused_case_neither_passes_nor_fails),
        cmocka_unit_test(a_filter_that_matches_nothing_is_an_error),
        cmocka_unit_test(twins_run_each_of_their_cases_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
