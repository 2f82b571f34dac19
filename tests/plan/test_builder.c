#include "shapes.h"

#include <limits.h>
#include <math.h>

/* A plan with every weight that its steps can name. One number in it may be replaced. */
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

static const cache *ring_of(sample *s, int channels, int taps)
{
    channels = number(s, channels);
    return plan_cache(s->bench.b, &(cache){CACHE_RING, .channels = channels, .taps = number(s, taps)});
}

static value columns(sample *s, int width)
{
    return plan_slice(s->bench.b, (value){1, 0, 1024}, 0, number(s, width));
}

static void add_streams(sample *s)
{
    static const int32_t firsts[] = {0, 7}, counts[] = {7, 11};
    plan_builder *b = s->bench.b;
    lookup_step l = {shaped(&s->bench, "n-grams", 24, 18, number(s, 1)), .heads = 1, .firsts = firsts,
                     .counts = counts};
    l.ring = plan_cache(b, &(cache){CACHE_RING, .channels = number(s, 1), .taps = 3});
    inject_step j = {.update = plan_lookup(b, &l), .in = columns(s, 192), .taps = tensor(s, "taps", 4, 192, 1)};
    j.keys = columns(s, 192);
    j.in_norm = (norm){1e-6f, vector(s, "in_norm", 192)};
    j.key_norm = (norm){1e-6f, vector(s, "key_norm", 192)};
    j.update_norm = (norm){1e-6f, vector(s, "update_norm", 192)};
    j.dilation = number(s, 3);
    j.ring = ring_of(s, 192, 10);
    value x = plan_inject(b, &j);

    stream_mix mix = {columns(s, 24), .epsilon = 1e-6f};
    mix.scales = vector(s, "scales", 3);
    mix.biases = vector(s, "biases", 24);
    spread_step p = {.update = plan_merge(b, &(merge_step){x, number(s, 4), mix}), .mix = mix, .rounds = 20};
    p.streams = number(s, 4);
    for (int i = 0; i < 4; i++)
        p.in[i] = columns(s, 48);
    p.norm = (norm){1e-6f, vector(s, "stream_norm", 192)};
    plan_spread(b, &p);
    merge_step gated = {x, 4, {columns(s, 40)}};
    gated.gates = tensor(s, "gates", 40, 192, 1);
    plan_merge(b, &gated);
}

static const cache *blocks_of(bench *t, int size, int stride)
{
    return plan_cache(t->b, &(cache){CACHE_PAGED, 1, size, size, QUANT_F16, .value_in_key = true, .stride = stride});
}

static value add_blocks(sample *s)
{
    plan_builder *b = s->bench.b;
    compress_step c = {.in = columns(s, 96), .cache = blocks_of(&s->bench, 48, 4)};
    c.gate = columns(s, 96);
    c.in_norm = (norm){1e-6f, vector(s, "in_norm", 96)};
    c.in_bias = vector(s, "in_bias", 96);
    c.gate_bias = tensor(s, "gate_bias", 96, 4, 1);
    c.norm = (norm){1e-6f, vector(s, "pool_norm", 48)};
    c.ring = ring_of(s, 192, 8);
    plan_compress(b, &c);

    select_step choice = {.q = columns(s, 240), .count = 9, .cache = c.cache};
    choice.shares = columns(s, 5);
    choice.q_norm = (norm){1e-6f, vector(s, "q_norm", 48)};
    sparse_attend_step a = {{.q = columns(s, 96)}, plan_select(b, &choice), .summary = c.cache};
    a.attend.k = columns(s, 48);
    a.attend.heads = number(s, 2);
    a.attend.cache = plan_cache(b, &(cache){CACHE_PAGED, 1, 48, number(s, 48), QUANT_F16, .value_in_key = true});
    return plan_sparse_attend(b, &a);
}

/* The steps that not every backend has. */
static const plan *build_with_abilities(sample *s)
{
    bench_restart(&s->bench);
    s->count = 0;
    plan_input(s->bench.b, 1024);
    add_streams(s);
    plan_output(s->bench.b, add_blocks(s));
    return plan_finish(s->bench.b);
}

static void change_each_size(const plan *(*build_plan)(sample *), int least_count)
{
    static const int replacements[] = {INT_MIN, -1, 0, 1, 2, 3, 32, 64, 65, 1 << 16, 1 << 30, INT_MAX};
    sample s = {.target = -1};
    if (!build_plan(&s))
        fail_msg("%s", s.bench.err.message);
    int count = s.count;
    assert_true(count > least_count);
    for (s.target = 0; s.target < count; s.target++) {
        for (size_t i = 0; i < COUNT_OF(replacements); i++) {
            s.replacement = replacements[i];
            bool built = build_plan(&s) != NULL;
            if (built == s.changed)
                fail_msg("number %d as %d: \"%s\"", s.target, s.replacement, s.bench.err.message);
            assert_int_equal(s.bench.err.status, built ? HEARTH_OK : HEARTH_INVALID);
        }
    }
    arena_free(&s.bench.memory);
}

static void every_changed_size_is_refused(void **state)
{
    (void)state;
    change_each_size(build, 90);
    change_each_size(build_with_abilities, 55);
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

static void phases_share_only_given_rows(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    plan_next_phase(t.b);
    expect_refusal(&t, "phase: it has no steps");

    value x = plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32)});
    plan_next_phase(t.b);
    plan_adjust(t.b, &(adjust_step){x});
    expect_refusal(&t, "it reads an earlier phase's value");

    x = plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32)});
    plan_next_phase(t.b);
    plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32)});
    plan_output(t.b, x);
    assert_null(plan_finish(t.b));
    expect_refusal(&t, "only its last phase has outputs");

    for (int phase = 0; phase < MAX_PHASES; phase++) {
        plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32)});
        plan_next_phase(t.b);
    }
    expect_refusal(&t, "the number of phases");
    arena_free(&t.memory);
}

static void options_for_images_must_be_sane(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32), .centred = true});
    expect_refusal(&t, "the epsilon of a norm is 0");

    plan_adjust(t.b, &(adjust_step){plan_input(t.b, 32), .clamps = true, .least = 1, .most = NAN});
    expect_refusal(&t, "no number is from 1 to");

    plan_pool(t.b, plan_input(t.b, 32), 0, true);
    expect_refusal(&t, "the number of rows that are pooled is 0");

    value x = plan_input(t.b, 32);
    const weight axes = {"axes", QUANT_F32, 2, 1, 1, .data = (float[]){2, 3}};
    plan_attend(t.b, &(attend_step){x, x, x, 1, .rope = {&axes}, .cache = paged(&t, 1, 32, 0), .rope_axes = &axes});
    expect_refusal(&t, "tensor axes names an axis other than");
    arena_free(&t.memory);
}

static void streams_and_tables_must_be_sane(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    static const struct {
        int32_t first, count, boundary;
        int taps, heads;
        const char *refusal;
    } lookups[] = {
        {90, 11, 0, 2, 1, "tensor table has 100 lines, so not 11 from line 90"},
        {INT_MAX, INT_MAX, 0, 2, 1, "has 100 lines"},
        {-1, 5, 0, 2, 1, "has 100 lines"},
        {0, 0, 0, 2, 1, "has 100 lines"},
        {0, 5, -1, 2, 1, "the boundary token is -1"},
        {0, 5, 0, MAX_NGRAM + 1, 1, "the length of an n-gram"},
        {0, 5, 0, 3, MAX_LOOKUPS, "the number of heads"},
    };
    for (size_t i = 0; i < COUNT_OF(lookups); i++) {
        plan_lookup(t.b, &(lookup_step){
                             shaped(&t, "table", 32, 100, 1), .heads = lookups[i].heads,
                             .boundary = lookups[i].boundary, .firsts = &lookups[i].first, .counts = &lookups[i].count,
                             .ring = plan_cache(t.b, &(cache){CACHE_RING, .channels = 1, .taps = lookups[i].taps})});
        expect_refusal(&t, lookups[i].refusal);
    }

    plan_merge(t.b, &(merge_step){plan_input(t.b, 32), 3});
    expect_refusal(&t, "32 values do not make 3 equal streams");
    plan_merge(t.b, &(merge_step){plan_input(t.b, 32), 4, .mix.epsilon = 1e-6f});
    expect_refusal(&t, "no use for scales and biases");

    stream_mix mix = {plan_input(t.b, 3), shaped(&t, "scales", 3, 1, 1), shaped(&t, "biases", 3, 1, 1)};
    plan_spread(t.b, &(spread_step){{mix.logits}, mix.logits, 1, mix});
    expect_refusal(&t, "the number of rounds is 0");
    plan_spread(t.b, &(spread_step){.update = plan_input(t.b, 32), .streams = 2, .mix = {plan_input(t.b, 2)}});
    expect_refusal(&t, "a mix takes streams and an update");

    route_step r = {plan_input(t.b, 32), .router = shaped(&t, "router", 32, 8, 1), .used = 2};
    r.by_token = shaped(&t, "ids", 3, 100, 1);
    plan_route(t.b, &r);
    expect_refusal(&t, "tensor ids has the shape [3, 100], but [2, 100] is needed");
    arena_free(&t.memory);
}

/* Blocks of means, and the best `count` of them. */
static select_step pooled_blocks(bench *t, value x, int stride, int count)
{
    compress_step c = {x, .cache = blocks_of(t, x.width, stride)};
    c.ring = plan_cache(t->b, &(cache){CACHE_RING, .channels = x.width, .taps = stride});
    plan_compress(t->b, &c);
    return (select_step){x, .count = count, .cache = c.cache};
}

static void blocks_must_fit_their_readers(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    blocks_of(&t, 32, 6);
    expect_refusal(&t, "blocks of 6 tokens are no power of two");

    plan_select(t.b, &(select_step){plan_input(t.b, 32), .count = 4, .cache = blocks_of(&t, 32, 4)});
    expect_refusal(&t, "no earlier step has written its cache");

    select_step choice = pooled_blocks(&t, plan_input(t.b, 32), 4, MAX_SELECTED + 1);
    plan_select(t.b, &choice);
    expect_refusal(&t, "the number of blocks to keep");

    value x = plan_input(t.b, 32);
    plan_attend(t.b, &(attend_step){.q = x, .heads = 1, .cache = pooled_blocks(&t, x, 4, 8).cache});
    expect_refusal(&t, "its cache holds blocks");

    x = plan_input(t.b, 32);
    plan_sparse_attend(t.b, &(sparse_attend_step){{x, x, x, 1, .cache = paged(&t, 1, 32, 0)}, x});
    expect_refusal(&t, "the choice is not the result of a select step");

    x = plan_input(t.b, 32);
    choice = pooled_blocks(&t, x, 4, 8);
    plan_sparse_attend(t.b,
                       &(sparse_attend_step){{x, x, x, 1, .cache = paged(&t, 1, 32, 16)}, plan_select(t.b, &choice)});
    expect_refusal(&t, "cells cannot be chosen in a window");

    x = plan_input(t.b, 32);
    choice = pooled_blocks(&t, x, 4, 8);
    plan_sparse_attend(t.b, &(sparse_attend_step){{x, x, .heads = 1, .cache = blocks_of(&t, 32, 0)},
                                                  plan_select(t.b, &choice),
                                                  .summary = pooled_blocks(&t, x, 8, 8).cache});
    expect_refusal(&t, "the choice is among other blocks");

    x = plan_input(t.b, 32);
    plan_sparse_attend(t.b, &(sparse_attend_step){{x, x, x, 1, .cache = paged(&t, 1, 32, 0)}, .turns_back = true});
    expect_refusal(&t, "its output cannot be turned back");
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
        cmocka_unit_test(phases_share_only_given_rows),
        cmocka_unit_test(options_for_images_must_be_sane),
        cmocka_unit_test(streams_and_tables_must_be_sane),
        cmocka_unit_test(blocks_must_fit_their_readers),
        cmocka_unit_test(a_row_reads_only_its_own_experts_and_table_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
