/* The reference against results worked out by hand. */
#include "backend/reference/reference.h"

#include "plan/builder.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_FLOATS = 16 };

#define FLOATS(...) ((const float[MOST_FLOATS]){__VA_ARGS__}) /* zeros follow */
#define LN2 0.69314718f
#define LN3 1.09861229f /* sigmoid(LN3) is 3/4 */
#define QUARTER_TURN 1.57079633f
#define TINY 1e-30f /* an epsilon that only turns a norm on */

typedef struct bench {
    arena memory;
    error err;
    plan_builder *b;
    backend *backend;
    program *program;
    int width;       /* of the output */
    const row *rows; /* NULL, or in place of those that expect_span makes */
    const int32_t *only_wanted;
} bench;

static int open_bench(void **state)
{
    bench *t = *state = calloc(1, sizeof *t);
    if (!t)
        return -1;
    t->b = plan_begin(&t->memory, &t->err);
    t->backend = reference_backend_kind.open(&(backend_options){0}, &t->err);
    return t->b && t->backend ? 0 : -1;
}

static int close_bench(void **state)
{
    bench *t = *state;
    t->backend->discard(t->program);
    t->backend->close(t->backend);
    arena_free(&t->memory);
    free(t);
    return 0;
}

static weight *tensor(bench *t, int inputs, int outputs, int matrices, const float *data)
{
    weight *w = arena_alloc(&t->memory, 1, sizeof *w);
    assert_non_null(w);
    *w = (weight){"w", QUANT_F32, inputs, outputs, matrices, sizeof(float) * (size_t)inputs * (size_t)outputs, data};
    return w;
}

static const weight *vector(bench *t, int length, const float *data)
{
    return tensor(t, length, 1, 1, data);
}

static void compile(bench *t, value out)
{
    plan_output(t->b, out);
    const plan *p = plan_finish(t->b);
    if (!p)
        fail_msg("%s", t->err.message);
    t->program = t->backend->compile(t->backend, p, &(program_limits){4, 4, 1, 1, {2}}, (progress){0}, &t->err);
    assert_non_null(t->program);
    t->width = out.width;
}

/* Rows of one sequence from index `first`. A row's token and position are its index, and every row is wanted. */
static void expect_span(bench *t, int first, span rows, const float *input, const float *expected)
{
    row all[4];
    for (int i = 0; i < rows.count; i++)
        all[i] = t->rows ? t->rows[i] : (row){first + i, 0, first + i, first + i};
    batch work = {all, rows.count, &rows, 1, (int32_t[]){0, 1, 2, 3}, rows.count, {(int32_t[]){1}}, {input}};
    if (t->only_wanted)
        work.wanted = t->only_wanted, work.wanted_count = 1;
    results out;
    assert_true(work.wanted_count * t->width <= MOST_FLOATS);
    assert_true(t->backend->run(t->program, &work, &out, &t->err));
    for (int i = 0; i < work.wanted_count * t->width; i++)
        if (!(fabsf(out.outputs[0][i] - expected[i]) <= 1e-5f * (1 + fabsf(expected[i]))))
            fail_msg("result %d is %.8g, not %.8g", i, out.outputs[0][i], expected[i]);
}

static void expect(bench *t, value out, int rows, const float *input, const float *expected)
{
    compile(t, out);
    expect_span(t, 0, (span){.count = rows}, input, expected);
}

static void embed_scales_a_line(void **state)
{
    bench *t = *state;
    expect(t, plan_embed(t->b, &(embed_step){tensor(t, 2, 2, 1, FLOATS(1, 2, 3, 4)), 10}), 2, NULL,
           FLOATS(10, 20, 30, 40));
}

/* (1, 7) has a root mean square of 5, and becomes (1, 14) with the gain. */
static void project_norms_multiplies_and_adds(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 5);
    weight *second = tensor(t, 2, 1, 1, FLOATS(2, 1));
    second->scales = FLOATS(0.5f);
    project_step p = {plan_slice(t->b, x, 0, 2), {TINY, vector(t, 2, FLOATS(5, 10))}, .scale = 2};
    p.w[0] = tensor(t, 2, 2, 1, FLOATS(1, 0, -1, 1));
    p.w[1] = second;
    p.bias[1] = vector(t, 1, FLOATS(1));
    p.add = plan_slice(t->b, x, 2, 3);
    expect(t, plan_project(t->b, &p), 1, FLOATS(1, 7, 100, 200, 300), FLOATS(102, 226, 318));
}

/* tanh(ln 2) is 3/5. */
static void project_caps_after_its_scale_and_before_its_add(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 1);
    project_step p = {x, .w = {vector(t, 1, FLOATS(LN2))}, .scale = 10, .soft_cap = 10, .add = x};
    expect(t, plan_project(t->b, &p), 1, FLOATS(1), FLOATS(7));
}

static value gated(bench *t, glu kind)
{
    static const float first[] = {1, 0}, second[] = {0, 1};
    project_step p = {plan_input(t->b, 2), .w = {vector(t, 2, first), vector(t, 2, second)}, .glu = kind};
    return plan_project(t->b, &p);
}

static void silu(void **state)
{
    expect(*state, gated(*state, GLU_SILU), 2, FLOATS(LN3, 4, -1000, 1), FLOATS(3 * LN3, 0));
}

/* In the tanh form gelu(1) is 0.841192; the exact one is 0.841345. */
static void gelu(void **state)
{
    expect(*state, gated(*state, GLU_GELU), 2, FLOATS(1, 2, -1, 1), FLOATS(1.682384f, -0.158808f));
}

/* sigmoid(1.702 * 7) is 0.9999933. */
static void clamped(void **state)
{
    expect(*state, gated(*state, GLU_CLAMPED), 3, FLOATS(LN3 / 1.702f, 3, 50, 50, 50, -50),
           FLOATS(3 * LN3 / 1.702f, 56 * 0.9999933f, -42 * 0.9999933f));
}

static void groups_keep_their_remaining_values(void **state)
{
    bench *t = *state;
    project_step p = {plan_input(t->b, 6), .w = {tensor(t, 2, 1, 2, FLOATS(1, 1, 1, -1))}};
    expect(t, plan_project(t->b, &p), 1, FLOATS(1, 2, 3, 4, 9, 6), FLOATS(3, 3, -5, 6));
}

/* The first operand becomes (1, 14, 5, 10). The second has a mean square of 2.25, and with epsilon a root of 2. */
static void combine_norms_each_run(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 8);
    combine_step c = {plan_slice(t->b, x, 0, 4), plan_slice(t->b, x, 4, 4), .b_norm = {1.75f}, .scale = 2};
    c.a_norm = (norm){TINY, vector(t, 2, FLOATS(5, 10))};
    expect(t, plan_gather(t->b, plan_combine(t->b, &c)), 1, FLOATS(1, 7, 3, 3, 2, 2, 1, 0), FLOATS(4, 30, 11, 20));
}

/* Scores 1/8, 4/8, 1/8, 2/8. The tie goes to expert 0. */
static void route_by_softmax(void **state)
{
    bench *t = *state;
    route_step r = {plan_input(t->b, 1), .router = tensor(t, 1, 4, 1, FLOATS(0, LN2, 0, 0)), .used = 3};
    r.logit_scale = 2;
    r.bias = vector(t, 4, FLOATS(0, 0, 0, LN2));
    r.expert_scale = vector(t, 4, FLOATS(1, 10, 1, 100));
    expect(t, plan_route(t->b, &r), 1, FLOATS(1), FLOATS(1, 3, 0, 5, 25, 0.125f));
}

/* Ratings 0.9, 0.25 | 0.5, 0.75: the best expert is in the worse group. Weights ignore the choice bias. */
static void route_by_sigmoid_in_groups(void **state)
{
    bench *t = *state;
    route_step r = {plan_input(t->b, 1), .router = tensor(t, 1, 4, 1, FLOATS(2 * LN3, -LN3, LN3, -LN3)), .used = 2};
    r.choice_bias = vector(t, 4, FLOATS(0, 0, -0.25f, 0.5f));
    r.score = SCORE_SIGMOID;
    r.groups = 2;
    r.groups_used = 1;
    r.scale = 4;
    expect(t, plan_route(t->b, &r), 1, FLOATS(1), FLOATS(3, 2, 1, 3));
}

/* Experts 2 and 0 weigh 3/4 and 1/4. Gates are so large that SiLU passes them on.
 * Expert 0 gives 1 * (20 * 1) + 4 = 24, expert 2 gives 2 * (40 * 3) = 240, and the shared one 20 * 3/4. */
static void experts_are_weighed_and_summed(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 1);
    route_step r = {x, .router = tensor(t, 1, 3, 1, FLOATS(0, -1, LN3)), .used = 2, .renormalize = true};
    experts_step e = {x, .routes = plan_route(t->b, &r), .glu = GLU_SILU, .scale = 2, .add = x};
    e.routed = (expert_set){
        tensor(t, 1, 1, 3, FLOATS(20, 9, 30)), tensor(t, 1, 1, 3, FLOATS(1, 9, 2)), tensor(t, 1, 1, 3, FLOATS(1, 9, 2)),
        tensor(t, 1, 3, 1, FLOATS(0, 9, 10)),  tensor(t, 1, 3, 1, FLOATS(0, 9, 1)), tensor(t, 1, 3, 1, FLOATS(4, 9, 0)),
    };
    e.shared = (expert_set){vector(t, 1, FLOATS(20)), vector(t, 1, FLOATS(1)), vector(t, 1, FLOATS(1))};
    e.shared_gate = vector(t, 1, FLOATS(LN3));
    expect(t, plan_experts(t->b, &e), 1, FLOATS(1), FLOATS(2 * (6 + 180 + 15) + 1));
}

/* An input row is queries, keys and values. */
static attend_step attention(bench *t, int heads, cache c, bool with_gate)
{
    int q = heads * (c.key_size + (with_gate ? c.value_size : 0)), k = c.heads * c.key_size;
    int v = c.value_in_key ? 0 : c.heads * c.value_size;
    value x = plan_input(t->b, q + k + v);
    return (attend_step){plan_slice(t->b, x, 0, q),
                         plan_slice(t->b, x, q, k),
                         v ? plan_slice(t->b, x, q + k, v) : (value){0},
                         heads,
                         with_gate,
                         .cache = plan_cache(t->b, &c)};
}

/* The keys weigh 1, 3 and 1. */
static void attend_sees_its_window(void **state)
{
    bench *t = *state;
    attend_step a = attention(t, 1, (cache){CACHE_PAGED, 1, 1, 1, .window = 2}, false);
    a.scale = LN3;
    expect(t, plan_attend(t->b, &a), 2, FLOATS(1, 0, 4, 1, 1, 8), FLOATS(4, 7));
    expect_span(t, 2, (span){.count = 1}, FLOATS(1, 0, 100), FLOATS(31));
}

/* Heads 0 and 1 read the value 8, heads 2 and 3 the value 80. Sinks and gates each leave a half or a quarter. */
static void attend_groups_heads_and_has_sinks_and_gates(void **state)
{
    bench *t = *state;
    attend_step a = attention(t, 4, (cache){CACHE_PAGED, 2, 1, 1}, true);
    a.sinks = vector(t, 4, FLOATS(0, LN3, 0, 0));
    expect(t, plan_attend(t->b, &a), 1, FLOATS(0, 0, 0, 0, 0, 0, 0, -LN3, 5, 5, 8, 80), FLOATS(2, 1, 20, 10));
}

/* With the value in the key and equal scores, the result is the mean of the stored keys. Row 0 stores zeros. */
static void expect_stored_key(bench *t, bool adjacent, const float *expected)
{
    attend_step a = attention(t, 1, (cache){CACHE_PAGED, 1, 5, 5, .value_in_key = true}, false);
    a.rope = (rope){vector(t, 2, FLOATS(QUARTER_TURN, 0)), 1, adjacent, 2};
    a.k_norm = (norm){TINY, vector(t, 1, FLOATS(6))};
    compile(t, plan_attend(t->b, &a));
    expect_span(t, 0, (span){.count = 1}, FLOATS(0), FLOATS(0));
    expect_span(t, 1, (span){.count = 1}, FLOATS(0, 0, 0, 0, 0, -9, 1, 2, 3, 4), expected);
}

static void rope_pairs_halves(void **state)
{
    expect_stored_key(*state, false, FLOATS(-3, -3, 2, 1, 4));
}

static void rope_pairs_neighbours(void **state)
{
    expect_stored_key(*state, true, FLOATS(-3, -2, 1, 3, 4));
}

/* Half precision has 2048 and 2050, and nothing between. */
static void attend_reads_what_the_cache_holds(void **state)
{
    bench *t = *state;
    attend_step a = attention(t, 1, (cache){CACHE_PAGED, 1, 1, 1, QUANT_F32, QUANT_F16}, false);
    expect(t, plan_attend(t->b, &a), 1, FLOATS(0, 0, 2048.9f), FLOATS(2048));
}

/* The products b * z are 2, 3, 4, and then 5 in place of the 4. */
static void short_conv_meets_the_newest_row_with_its_last_tap(void **state)
{
    bench *t = *state;
    short_conv_step c = {plan_input(t->b, 3), vector(t, 3, FLOATS(100, 10, 1))};
    c.ring = plan_cache(t->b, &(cache){CACHE_RING, .channels = 1, .taps = 3});
    compile(t, plan_short_conv(t->b, &c));
    expect_span(t, 0, (span){0, 3, .tentative = 1}, FLOATS(1, 1, 2, 3, 1, 1, 2, -1, 2), FLOATS(2, 23, -234));
    expect_span(t, 2, (span){.count = 1}, FLOATS(5, 1, 1), FLOATS(235));
}

/* A row is q, k, v, gate, alpha, beta. SiLU passes the large numbers on, so q and k are 1 and the gate is 20.
 * Each row halves the state and then moves it 3/4 of the way to v: 0, 30, 63.75, 22.96875; or 0, 30, 18.75. */
static void delta_decays_corrects_and_takes_rows_back(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 6);
    delta_step d = {plan_slice(t->b, x, 0, 3), plan_slice(t->b, x, 3, 1), plan_slice(t->b, x, 4, 1),
                    plan_slice(t->b, x, 5, 1), .key_heads = 1};
    d.taps = tensor(t, 1, 3, 1, FLOATS(30, 30, 1));
    d.decay = vector(t, 1, FLOATS(-0.5f));
    d.alpha_bias = vector(t, 1, FLOATS(LN3 - 1));
    d.ring = plan_cache(t->b, &(cache){CACHE_RING, .channels = 3, .taps = 1});
    d.state = plan_cache(t->b, &(cache){CACHE_MATRIX, 1, 1, 1});
    compile(t, plan_delta(t->b, &d));
    const float *rows = FLOATS(1, 1, 40, 20, 1, LN3, 1, 1, 80, 20, 1, LN3), *next = FLOATS(1, 1, 20, 20, 1, LN3);
    expect_span(t, 0, (span){0, 2, .tentative = 2}, rows, FLOATS(20 * 30, 20 * 63.75f));
    expect_span(t, 2, (span){0, 1, .replay = 2}, next, FLOATS(20 * 22.96875f));
    expect_span(t, 0, (span){0, 2, .tentative = 2}, rows, FLOATS(20 * 30, 20 * 63.75f));
    expect_span(t, 1, (span){0, 1, .replay = 1}, next, FLOATS(20 * 18.75f));
}

static void embed_takes_given_rows_as_they_are(void **state)
{
    bench *t = *state;
    t->rows = (row[]){{1}, {0, .index = 1, .given = 1}};
    embed_step e = {tensor(t, 2, 2, 1, FLOATS(1, 2, 3, 4)), 10, plan_input(t->b, 2)};
    expect(t, plan_embed(t->b, &e), 2, FLOATS(5, 6, 7, 8), FLOATS(30, 40, 7, 8));
}

/* (3, 9) is its mean and (-1, 1) deviations; with the gain and bias it is (-1, 6), and clamped (-1, 4). */
static void adjust_centres_clamps_and_adds(void **state)
{
    bench *t = *state;
    value x = plan_input(t->b, 2);
    adjust_step a = {x, TINY, true, vector(t, 2, FLOATS(2, 5)), vector(t, 2, FLOATS(1, 1)), CURVE_NONE, true, -3, 4, x};
    expect(t, plan_adjust(t->b, &a), 1, FLOATS(3, 9), FLOATS(2, 13));
}

/* The normal distribution has 0.0227501 of its mass below -2, and 0.8413447 below 1. */
static void adjust_has_the_exact_gelu(void **state)
{
    bench *t = *state;
    adjust_step a = {plan_input(t->b, 2), .curve = CURVE_GELU_ERF};
    expect(t, plan_adjust(t->b, &a), 1, FLOATS(-2, 1), FLOATS(-0.0455003f, 0.8413447f));
}

static void pools_end_with_the_wanted_row(void **state)
{
    bench *t = *state;
    t->only_wanted = (int32_t[]){2};
    value x = plan_input(t->b, 2), both = plan_pool(t->b, x, 2, false);
    combine_step c = {plan_slice(t->b, both, 1, 2), plan_pool(t->b, x, 3, true)};
    expect(t, plan_combine(t->b, &c), 4, FLOATS(100, 200, 1, 2, 4, 5, 9, 9), FLOATS(2 + 35, 4 + 69));
}

/* With equal scores, a row gets the mean of the values that it sees. The window starts from its own cell. */
static void attend_sees_ahead(void **state)
{
    bench *t = *state;
    t->rows = (row[]){{.index = 0}, {.index = 1, .ahead = 2}, {.index = 2, .ahead = 1}, {.index = 3}};
    value x = plan_input(t->b, 2), zero = plan_slice(t->b, x, 0, 1);
    attend_step a = {zero, zero, plan_slice(t->b, x, 1, 1), 1, .sees_ahead = true};
    a.cache = plan_cache(t->b, &(cache){CACHE_PAGED, 1, 1, 1, QUANT_F32, QUANT_F32, .window = 2});
    expect(t, plan_attend(t->b, &a), 4, FLOATS(0, 1, 0, 2, 0, 4, 0, 9), FLOATS(1, 4, 5, 6.5f));
}

/* A latent cache gives its turned key back: three pairs, after one, two and three quarter turns. */
static void rope_turns_each_pair_on_its_axis(void **state)
{
    bench *t = *state;
    t->rows = (row[]){{.position = 1, .shifts = {1, 2}}};
    value x = plan_input(t->b, 6);
    attend_step a = {x, x, .heads = 1, .rope = {vector(t, 3, FLOATS(QUARTER_TURN, QUARTER_TURN, QUARTER_TURN))}};
    a.rope_axes = vector(t, 3, FLOATS(0, 1, 2));
    a.cache = plan_cache(t->b, &(cache){CACHE_PAGED, 1, 6, 6, QUANT_F32, .value_in_key = true});
    expect(t, plan_attend(t->b, &a), 1, FLOATS(1, 2, 3), FLOATS(0, -2, 0, 1, 0, -3));
}

int main(void)
{
#define ON_BENCH(test) cmocka_unit_test_setup_teardown(test, open_bench, close_bench)
    const struct CMUnitTest tests[] = {
        ON_BENCH(embed_scales_a_line),
        ON_BENCH(project_norms_multiplies_and_adds),
        ON_BENCH(project_caps_after_its_scale_and_before_its_add),
        ON_BENCH(silu),
        ON_BENCH(gelu),
        ON_BENCH(clamped),
        ON_BENCH(groups_keep_their_remaining_values),
        ON_BENCH(combine_norms_each_run),
        ON_BENCH(route_by_softmax),
        ON_BENCH(route_by_sigmoid_in_groups),
        ON_BENCH(experts_are_weighed_and_summed),
        ON_BENCH(attend_sees_its_window),
        ON_BENCH(attend_groups_heads_and_has_sinks_and_gates),
        ON_BENCH(rope_pairs_halves),
        ON_BENCH(rope_pairs_neighbours),
        ON_BENCH(attend_reads_what_the_cache_holds),
        ON_BENCH(short_conv_meets_the_newest_row_with_its_last_tap),
        ON_BENCH(delta_decays_corrects_and_takes_rows_back),
        ON_BENCH(embed_takes_given_rows_as_they_are),
        ON_BENCH(adjust_centres_clamps_and_adds),
        ON_BENCH(adjust_has_the_exact_gelu),
        ON_BENCH(pools_end_with_the_wanted_row),
        ON_BENCH(attend_sees_ahead),
        ON_BENCH(rope_turns_each_pair_on_its_axis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
