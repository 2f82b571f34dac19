/* What the CPU backend promises beyond the selftest. */
#include "backend/cpu/cpu.h"

#include "backend/reference/reference.h"
#include "plan/builder.h"
#include "plan/pick.h"
#include "support/unit.h"

#include <math.h>

enum { WIDTH = 256, TOKENS = 90, EXPERTS = 6, HEADS = 4, HEAD_SIZE = 32, MOST_ROWS = 300, PAGES = 8 };

typedef struct model {
    arena memory;
    uint64_t seed;
    plan_builder *b;
    error err;
} model;

static const weight *tensor(model *m, quant_type type, int inputs, int outputs, int matrices)
{
    size_t count = (size_t)inputs * (size_t)outputs;
    weight *w = arena_alloc(&m->memory, 1, sizeof *w);
    void *data = arena_alloc(&m->memory, (size_t)matrices, quant_bytes(type, count));
    assert_true(w && data);
    quant_random(type, data, count * (size_t)matrices, 0.06f, &m->seed);
    *w = (weight){"w", type, inputs, outputs, matrices, quant_bytes(type, count), data};
    return w;
}

static value project(model *m, value in, quant_type type, int outputs)
{
    return plan_project(m->b, &(project_step){.in = in, .norm = {1e-6f}, .w = {tensor(m, type, in.width, outputs, 1)}});
}

static value attend(model *m, value x)
{
    cache kv = {CACHE_PAGED, 1, HEAD_SIZE, HEAD_SIZE, QUANT_F16, QUANT_Q8_0};
    return plan_attend(m->b, &(attend_step){.q = project(m, x, QUANT_Q4_K, HEADS * HEAD_SIZE),
                                            .k = project(m, x, QUANT_F16, HEAD_SIZE),
                                            .v = project(m, x, QUANT_Q2_K, HEAD_SIZE),
                                            .heads = HEADS,
                                            .cache = plan_cache(m->b, &kv)});
}

static value recur(model *m, value x, quant_type type, int key_size, int value_size)
{
    int channels = 2 * key_size + HEADS * value_size;
    return plan_delta(m->b,
                      &(delta_step){.qkv = project(m, x, type, channels),
                                    .gate = x,
                                    .alpha = plan_slice(m->b, x, 0, HEADS),
                                    .beta = plan_slice(m->b, x, HEADS, HEADS),
                                    .key_heads = 1,
                                    .taps = tensor(m, QUANT_F32, 4, channels, 1),
                                    .decay = tensor(m, QUANT_F32, HEADS, 1, 1),
                                    .alpha_bias = tensor(m, QUANT_F32, HEADS, 1, 1),
                                    .norm = {1e-6f},
                                    .ring = plan_cache(m->b, &(cache){CACHE_RING, .channels = channels, .taps = 4}),
                                    .state = plan_cache(m->b, &(cache){CACHE_MATRIX, HEADS, key_size, value_size})});
}

static expert_set experts(model *m, int count)
{
    return (expert_set){tensor(m, QUANT_Q4_K, WIDTH, 96, count), tensor(m, QUANT_Q5_0, WIDTH, 96, count),
                        tensor(m, QUANT_Q8_0, 96, WIDTH, count)};
}

/* Its output head is its table, which is therefore packed. */
static const plan *build(model *m)
{
    m->b = plan_begin(&m->memory, &m->err);
    const weight *table = tensor(m, QUANT_Q6_K, WIDTH, TOKENS, 1);
    value x = attend(m, plan_embed(m->b, &(embed_step){table}));
    x = project(m, recur(m, x, QUANT_Q8_0, HEAD_SIZE, HEAD_SIZE), QUANT_Q4_0, WIDTH);
    value routes =
        plan_route(m->b, &(route_step){.in = x, .router = tensor(m, QUANT_F32, WIDTH, EXPERTS, 1), .used = 2});
    x = plan_experts(m->b, &(experts_step){.in = x,
                                           .routes = routes,
                                           .routed = experts(m, EXPERTS),
                                           .shared = experts(m, 1),
                                           .glu = GLU_SILU,
                                           .add = x});
    plan_output(m->b, plan_project(m->b, &(project_step){.in = x, .w = {table}}));
    const plan *p = plan_finish(m->b);
    if (!p)
        fail_msg("%s", m->err.message);
    return p;
}

static const program_limits limits = {MOST_ROWS, 0, 1, PAGES, {PAGES}};
static const int run_lengths[] = {MOST_ROWS, 1, 16, 17, 130};
typedef float transcript[PAGES * PAGE_CELLS][TOKENS];

static void play(const backend_kind *kind, const plan *p, backend_options options, transcript logits)
{
    backend *b = kind->open(&options, NULL);
    assert_non_null(b);
    program *compiled = b->compile(b, p, &limits, (progress){0}, NULL);
    assert_non_null(compiled);
    static const int32_t pages[PAGES] = {3, 1, 4, 7, 5, 0, 2, 6};
    for (int i = 0, index = 0; i < (int)COUNT_OF(run_lengths); index += run_lengths[i++]) {
        row rows[MOST_ROWS];
        for (int r = 0; r < run_lengths[i]; r++)
            rows[r] = (row){(index + r) * 7 % TOKENS, 0, index + r, index + r};
        batch work = {rows, run_lengths[i], &(span){0, run_lengths[i]}, 1, .pages = {pages}};
        results out;
        assert_true(b->run(compiled, &work, &out, NULL));
        memcpy(logits[index], out.outputs[0], (size_t)run_lengths[i] * sizeof logits[0]);
        assert_true(logits[index][0] > 0 || logits[index][0] < 0);
    }
    b->discard(compiled);
    b->close(b);
}

static void results_do_not_depend_on_threads(void **state)
{
    (void)state;
    model m = {0};
    const plan *p = build(&m);
    static transcript alone, together;
    play(&cpu_backend_kind, p, (backend_options){.threads = 1}, alone);
    for (int threads = 2; threads < 16; threads += 5) {
        play(&cpu_backend_kind, p, (backend_options){.threads = threads, .prompt_threads = 3 + threads % 4}, together);
        assert_memory_equal(alone, together, sizeof alone);
    }
    arena_free(&m.memory);
}

/* The selftest has only sizes that every backend takes. */
static void states_of_odd_sizes_match_the_reference(void **state)
{
    (void)state;
    enum { KEY_SIZE = 23, VALUE_SIZE = 37 };
    model m = {0};
    m.b = plan_begin(&m.memory, &m.err);
    value x = plan_embed(m.b, &(embed_step){tensor(&m, QUANT_F32, HEADS * VALUE_SIZE, TOKENS, 1)});
    plan_output(m.b, project(&m, recur(&m, x, QUANT_F32, KEY_SIZE, VALUE_SIZE), QUANT_F32, TOKENS));
    const plan *p = plan_finish(m.b);
    assert_non_null(p);
    static transcript expected, found;
    play(&reference_backend_kind, p, (backend_options){0}, expected);
    play(&cpu_backend_kind, p, (backend_options){.threads = 2}, found);
    for (size_t r = 0; r < COUNT_OF(found); r++)
        for (int i = 0; i < TOKENS; i++)
            assert_true(fabsf(found[r][i] - expected[r][i]) < 1e-3f);
    arena_free(&m.memory);
}

/* Weights of four bits give many equal logits. */
static void a_pick_in_pieces_is_the_pick_of_the_whole(void **state)
{
    (void)state;
    enum { LOGITS = 70016, ROWS = 3 };
    model m = {0};
    m.b = plan_begin(&m.memory, &m.err);
    plan_output(m.b, plan_embed(m.b, &(embed_step){tensor(&m, QUANT_Q4_0, LOGITS, ROWS, 1)}));
    const plan *p = plan_finish(m.b);
    backend *b = cpu_backend_kind.open(&(backend_options){.threads = 7}, NULL);
    assert_true(p && b);
    program *compiled = b->compile(b, p, &(program_limits){ROWS, 0, 1}, (progress){0}, NULL);
    assert_non_null(compiled);
    const row rows[ROWS] = {{0, 0, 0}, {1, 0, 1}, {2, 0, 2}};
    for (int count = 1; count <= ROWS; count++) {
        batch work = {rows, count, &(span){0, count}, 1, .pick = count == 1 ? 1 : MAX_PICK / (count - 1)};
        results out;
        assert_true(b->run(compiled, &work, &out, NULL));
        for (int r = 0; r < count; r++) {
            candidate expected[MAX_PICK];
            pick_best(b->read_output(compiled, r, NULL), LOGITS, expected, work.pick);
            assert_memory_equal(out.candidates + r * work.pick, expected, (size_t)work.pick * sizeof *expected);
        }
    }
    b->discard(compiled);
    b->close(b);
    arena_free(&m.memory);
}

static void vast_limits_are_measured_without_overflow(void **state)
{
    (void)state;
    model m = {0};
    const plan *p = build(&m);
    backend *b = cpu_backend_kind.open(&(backend_options){.threads = 1}, NULL);
    assert_non_null(b);
    program_limits vast = {1, 1, INT32_MAX, 1, {INT32_MAX}};
    memory_need need;
    assert_true(b->measure(b, p, &vast, &need, NULL));
    assert_true(need.cache_bytes > (size_t)INT32_MAX * HEADS * HEAD_SIZE * HEAD_SIZE * sizeof(float));
    b->close(b);
    arena_free(&m.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_do_not_depend_on_threads),
        cmocka_unit_test(states_of_odd_sizes_match_the_reference),
        cmocka_unit_test(a_pick_in_pieces_is_the_pick_of_the_whole),
        cmocka_unit_test(vast_limits_are_measured_without_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
