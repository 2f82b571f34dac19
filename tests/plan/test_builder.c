#include "shapes.h"

#include <limits.h>
#include <math.h>

/* A plan with every step and every weight that a step can name. One number in it may be replaced. */
typedef struct sample {
    bench bench;
    int count;               /* of the numbers so far */
    int target, replacement; /* which number becomes what; -1 for none */
    bool changed;
} sample;

static int number(sample *s, int right)
{
    if (s->count++ != s->target)
        return right;
    s->changed = s->replacement != right;
    return s->replacement;
}

static const weight *tensor(sample *s, const char *name, int inputs, int outputs, int matrices)
{
    inputs = number(s, inputs);
    outputs = number(s, outputs);
    return shaped(&s->bench, name, inputs, outputs, number(s, matrices));
}

static const weight *vector(sample *s, const char *name, int length)
{
    return tensor(s, name, length, 1, 1);
}

static value add_attention(sample *s, value x)
{
    plan_builder *b = s->bench.b;
    attend_step a = {.heads = number(s, 4), .gated = true, .sinks = vector(s, "sinks", 4)};
    a.q = plan_project(b, &(project_step){.in = x, .w = {tensor(s, "q", 64, 256, 1)}});
    a.k = plan_project(b, &(project_step){.in = x, .w = {tensor(s, "k", 64, 64, 1)}, .bias = {vector(s, "kb", 64)}});
    a.v = plan_project(b, &(project_step){.in = x, .w = {tensor(s, "v", 64, 64, 1)}});
    a.rope.frequencies = shaped(&s->bench, "rope", 16, 1, 1);
    a.cache = paged(&s->bench, number(s, 2), number(s, 32), 0);
    return plan_project(b, &(project_step){.in = plan_attend(b, &a), .w = {tensor(s, "o", 128, 64, 1)}, .add = x});
}

static value add_recurrent(sample *s, value x)
{
    plan_builder *b = s->bench.b;
    value all = plan_project(b, &(project_step){.in = x, .w = {shaped(&s->bench, "in", 64, 196, 1)}});
    delta_step d = {.qkv = plan_slice(b, all, 0, number(s, 128)), .gate = plan_slice(b, all, 128, number(s, 64))};
    d.alpha = plan_slice(b, all, 192, number(s, 2));
    d.beta = plan_slice(b, all, 194, number(s, 2));
    d.key_heads = number(s, 1);
    d.taps = tensor(s, "taps", 4, 128, 1);
    d.decay = vector(s, "decay", 2);
    d.alpha_bias = vector(s, "alpha_bias", 2);
    d.norm = (norm){1e-6f, vector(s, "delta_norm", 32)};
    d.ring = plan_cache(b, &(cache){CACHE_RING, .channels = number(s, 128), .taps = number(s, 4)});
    d.state = plan_cache(b, &(cache){CACHE_MATRIX, number(s, 2), number(s, 32), number(s, 32)});
    x = plan_combine(b, &(combine_step){x, plan_delta(b, &d)});

    short_conv_step c = {plan_slice(b, all, 0, number(s, 192)), tensor(s, "conv", 3, 64, 1)};
    c.ring = plan_cache(b, &(cache){CACHE_RING, .channels = number(s, 64), .taps = number(s, 3)});
    return plan_combine(b, &(combine_step){x, plan_short_conv(b, &c)});
}

static value add_mixture(sample *s, value x)
{
    route_step r = {.in = x, .used = 2, .router = tensor(s, "router", 64, 6, 1), .bias = vector(s, "rb", 6)};
    r.norm = (norm){1e-6f, vector(s, "route_norm", 64)};
    r.choice_bias = vector(s, "choice", 6);
    r.expert_scale = vector(s, "expert_scale", 6);
    experts_step e = {.in = x, .routes = plan_route(s->bench.b, &r), .glu = GLU_SILU, .add = x};
    e.norm = (norm){1e-6f, vector(s, "experts_norm", 64)};
    e.routed = (expert_set){tensor(s, "gate", 64, 96, 6), tensor(s, "up", 64, 96, 6), tensor(s, "down", 96, 64, 6),
                            tensor(s, "gb", 96, 6, 1),    tensor(s, "ub", 96, 6, 1),  tensor(s, "db", 64, 6, 1)};
    e.shared = (expert_set){tensor(s, "sg", 64, 32, 1), tensor(s, "su", 64, 32, 1), tensor(s, "sd", 32, 64, 1)};
    e.shared_gate = vector(s, "shared_gate", 64);
    return plan_experts(s->bench.b, &e);
}

static const plan *build(sample *s)
{
    bench_restart(&s->bench);
    s->count = 0;
    plan_builder *b = s->bench.b;
    value x = plan_embed(b, &(embed_step){shaped(&s->bench, "table", number(s, 64), 100, number(s, 1))});
    x = plan_gather(b, add_mixture(s, add_recurrent(s, add_attention(s, x))));
    project_step last = {.in = x, .norm = {1e-6f, vector(s, "norm", 64)}, .glu = GLU_GELU};
    last.w[0] = tensor(s, "g", 64, 32, 1);
    last.w[1] = tensor(s, "u", 64, 32, 1);
    plan_output(b, plan_project(b, &last));
    return plan_finish(b);
}

static void every_changed_size_is_refused(void **state)
{
    (void)state;
    static const int replacements[] = {INT_MIN, -1, 0, 1, 2, 3, 32, 64, 65, 1 << 16, 1 << 30, INT_MAX};
    sample s = {.target = -1};
    assert_non_null(build(&s));
    int count = s.count;
    assert_true(count > 90);
    for (s.target = 0; s.target < count; s.target++) {
        for (size_t i = 0; i < COUNT_OF(replacements); i++) {
            s.replacement = replacements[i];
            bool built = build(&s) != NULL;
            if (built == s.changed)
                fail_msg("number %d as %d: \"%s\"", s.target, s.replacement, s.bench.err.message);
            assert_int_equal(s.bench.err.status, built ? HEARTH_OK : HEARTH_INVALID);
        }
    }
    arena_free(&s.bench.memory);
}

/* Checks the first error, and starts a new plan. */
static void expect_refusal(bench *t, const char *text)
{
    assert_true(plan_failed(t->b));
    assert_null(plan_finish(t->b));
    assert_contains(t->err.message, text);
    bench_restart(t);
}

static void messages_name_the_tensor_and_the_layer(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    plan_layer(t.b, 7);
    plan_project(t.b, &(project_step){.in = plan_input(t.b, 64), .w = {shaped(&t, "blk.7.up", 96, 10, 1)}});
    plan_fail(t.b, HEARTH_IO, "a later error");
    expect_refusal(&t, "layer 7, project: tensor blk.7.up has the shape [96, 10], but [64, 10] is needed");

    project_step qk = {.in = plan_input(t.b, 64), .w = {shaped(&t, "q", 64, 32, 1), shaped(&t, "k", 64, 48, 1)}};
    value both = plan_project(t.b, &qk);
    value q = plan_slice(t.b, both, 0, 32);
    plan_attend(t.b, &(attend_step){q, plan_slice(t.b, both, 32, 48), q, 1, .cache = paged(&t, 1, 32, 0)});
    expect_refusal(&t, "the key (from k) has 48 values, but 32 are needed");

    weight *w = shaped(&t, "odd", 96, 10, 1);
    w->type = QUANT_Q4_K;
    plan_embed(t.b, &(embed_step){w});
    expect_refusal(&t, "no multiple of the 256 in a block of Q4_K");

    w = shaped(&t, "gain", 64, 1, 1);
    w->type = QUANT_F16;
    plan_combine(t.b, &(combine_step){plan_input(t.b, 64), .a_norm = {1e-6f, w}});
    expect_refusal(&t, "tensor gain is F16, but must be F32");

    plan_cache(t.b, &(cache){CACHE_PAGED, 1, 80, 80, QUANT_Q8_0, QUANT_F16});
    expect_refusal(&t, "a key cache of Q8_0 needs a head size that is a multiple of 32, not 80");
    arena_free(&t.memory);
}

static void numbers_from_a_file_must_be_sane(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    static const float epsilons[] = {0, -1e-6f, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(epsilons); i++) {
        plan_combine(t.b, &(combine_step){plan_input(t.b, 8), .a_norm = {epsilons[i], shaped(&t, "gain", 8, 1, 1)}});
        expect_refusal(&t, "the epsilon of gain");
    }
    plan_combine(t.b, &(combine_step){plan_input(t.b, 8), .scale = NAN});
    expect_refusal(&t, "not a finite number");

    static const route_step routes[] = {
        {.used = 0},
        {.used = 13},
        {.used = 2, .groups = 5, .groups_used = 2},
        {.used = 2, .groups = -1, .groups_used = 1},
        {.used = 7, .groups = 4, .groups_used = 2},
        {.used = 2, .groups = 4, .groups_used = 5},
        {.used = 2, .groups = 12, .groups_used = 2, .score = SCORE_SIGMOID},
    };
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        route_step r = routes[i];
        r.in = plan_input(t.b, 32);
        r.router = shaped(&t, "router", 32, 12, 1);
        plan_route(t.b, &r);
        expect_refusal(&t, "route: ");
    }

    value x = plan_input(t.b, 32);
    plan_attend(t.b, &(attend_step){x, x, x, 1, .rope = {shaped(&t, "f", 8, 1, 1), 17}, .cache = paged(&t, 1, 32, 0)});
    expect_refusal(&t, "RoPE's offset is 17");
    plan_slice(t.b, plan_input(t.b, 32), INT_MAX, INT_MAX);
    expect_refusal(&t, "has 32 values");
    for (int window = 0; window <= MAX_POOLS; window++)
        paged(&t, 1, 32, window);
    expect_refusal(&t, "different windows");
    arena_free(&t.memory);
}

static void steps_must_fit_together(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    value x = plan_input(t.b, 32);
    plan_attend(t.b, &(attend_step){.q = x, .heads = 1, .cache = paged(&t, 1, 32, 0)});
    expect_refusal(&t, "no earlier step has written its cache");

    x = plan_input(t.b, 32);
    attend_step writer = {x, x, x, 1, .cache = paged(&t, 1, 32, 0)};
    plan_attend(t.b, &writer);
    plan_attend(t.b, &writer);
    expect_refusal(&t, "an earlier step has written its cache");

    x = plan_gather(t.b, plan_input(t.b, 32));
    plan_attend(t.b, &(attend_step){x, x, x, 1, .cache = paged(&t, 1, 32, 0)});
    expect_refusal(&t, "it needs every row");

    x = plan_input(t.b, 32);
    plan_combine(t.b, &(combine_step){x, plan_gather(t.b, x)});
    expect_refusal(&t, "only some operands have been gathered");

    x = plan_input(t.b, 32);
    plan_combine(t.b, &(combine_step){x, x, .a_norm.epsilon = 1e-6f, .multiply = true});
    expect_refusal(&t, "a product takes two operands and no norm");

    x = plan_input(t.b, 32);
    plan_combine(t.b, &(combine_step){x, x, .glu = GLU_SILU});
    expect_refusal(&t, "only a product takes a GLU");

    plan_experts(t.b, &(experts_step){.in = plan_input(t.b, 32), .routes = plan_input(t.b, 4)});
    expect_refusal(&t, "not the result of a route step");

    plan_output(t.b, plan_slice(t.b, plan_input(t.b, 32), 0, 16));
    expect_refusal(&t, "output: ");
    arena_free(&t.memory);
}

static void a_row_reads_only_its_own_experts_and_table_line(void **state)
{
    (void)state;
    sample s = {.target = -1};
    const plan *p = build(&s);
    assert_non_null(p);
    const step *embed = &p->steps[0], *experts = &p->steps[p->step_count - 3];
    assert_string_equal(step_name(experts->kind), "experts");
    assert_int_equal(step_weight_bytes(embed), sizeof(float) * 64);
    assert_int_equal(step_weight_bytes(experts),
                     sizeof(float) * (2 * (3 * 64 * 96 + 96 + 96 + 64) + 3 * 64 * 32 + 128));
    assert_true(embed->embed.scale == 1 && experts->experts.scale == 1);
    assert_int_equal(p->weight_count, 33);
    assert_int_equal(p->cache_count, 4);
    arena_free(&s.bench.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_changed_size_is_refused),
        cmocka_unit_test(messages_name_the_tensor_and_the_layer),
        cmocka_unit_test(numbers_from_a_file_must_be_sane),
        cmocka_unit_test(steps_must_fit_together),
        cmocka_unit_test(a_row_reads_only_its_own_experts_and_table_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
