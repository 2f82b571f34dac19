#include "shapes.h"

#include "base/random.h"

static value sum(bench *t, value a, value b)
{
    return plan_combine(t->b, &(combine_step){a, b});
}

static void assert_lifetime(const plan *p, value v, int born, int last_use)
{
    assert_int_equal(p->values[v.id].born, born);
    assert_int_equal(p->values[v.id].last_use, last_use);
}

static void parts_hand_over_what_is_alive(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    value x = plan_input(t.b, 8);
    value a = sum(&t, x, x);
    value b = plan_project(t.b, &(project_step){.in = a, .w = {shaped(&t, "w", 8, 8, 1)}});
    value c = sum(&t, b, b);
    value d = sum(&t, plan_slice(t.b, c, 0, 4), plan_slice(t.b, x, 4, 4));
    plan_output(t.b, d);
    const plan *p = plan_finish(t.b);
    assert_non_null(p);
    assert_lifetime(p, x, -1, 3);
    assert_lifetime(p, b, 1, 2);
    assert_lifetime(p, d, 3, 4);

    const plan *middle = plan_part(p, 1, 3, &t.memory, &t.err), *last = plan_part(p, 3, 4, &t.memory, &t.err);
    assert_true(middle && last);
    assert_int_equal(middle->input_count, 2);
    assert_memory_equal(middle->inputs, ((value[]){x, a}), 2 * sizeof(value));
    assert_int_equal(middle->output_count, 2);
    assert_memory_equal(middle->outputs, ((value[]){x, c}), 2 * sizeof(value));
    assert_memory_equal(last->inputs, middle->outputs, 2 * sizeof(value));
    assert_lifetime(middle, x, -1, 2);
    assert_lifetime(middle, a, -1, 0);
    assert_lifetime(middle, d, 2, 2);
    assert_int_equal(middle->weight_count, 1);
    assert_int_equal(last->weight_count, 0);
    arena_free(&t.memory);
}

static void upkeep_is_what_follows_the_last_output(void **state)
{
    (void)state;
    bench t = {0};
    for (int later = 0; later < 3; later++) {
        bench_restart(&t);
        value x = plan_input(t.b, 8), first = sum(&t, x, x);
        plan_output(t.b, sum(&t, first, x));
        plan_output(t.b, first);
        for (int i = 0; i < later; i++)
            x = sum(&t, x, first);
        const plan *p = plan_finish(t.b);
        assert_non_null(p);
        assert_int_equal(plan_upkeep(p).first, 2);
        assert_int_equal(plan_upkeep(p).end, 2 + later);
    }
    arena_free(&t.memory);
}

static void a_cut_does_not_part_a_shared_cache(void **state)
{
    (void)state;
    bench t = {0};
    bench_restart(&t);
    value x = plan_input(t.b, 32);
    const cache *own = paged(&t, 1, 32, 0), *shared = paged(&t, 1, 32, 100);
    x = plan_attend(t.b, &(attend_step){x, x, x, 1, .cache = own});
    x = plan_attend(t.b, &(attend_step){x, x, x, 1, .cache = shared});
    plan_output(t.b, plan_attend(t.b, &(attend_step){.q = x, .heads = 1, .cache = shared}));
    const plan *p = plan_finish(t.b);
    assert_non_null(p);
    assert_null(plan_part(p, 0, 2, &t.memory, &t.err));
    assert_null(plan_part(p, 2, 3, &t.memory, &t.err));
    assert_contains(t.err.message, "shares a cache");
    const plan *rest = plan_part(p, 1, 3, &t.memory, &t.err);
    assert_non_null(rest);
    assert_int_equal(rest->cache_count, 1);
    assert_int_equal(plan_cache_index(rest, shared), 0);
    assert_int_equal(rest->pool_windows[shared->pool], 100);
    arena_free(&t.memory);
}

enum { VALUES = 200 };

/* Each step reads two of the `reach` values before it. */
static const plan *random_plan(bench *t, int reach, uint64_t *seed)
{
    bench_restart(t);
    value made[VALUES] = {{0}, plan_input(t->b, 8)};
    for (int id = 2; id < VALUES; id++) {
        uint64_t choices = (uint64_t)MIN(reach, id - 1);
        made[id] = sum(t, made[id - 1 - random_bits(seed) % choices], made[id - 1 - random_bits(seed) % choices]);
    }
    plan_output(t->b, made[VALUES - 1]);
    const plan *p = plan_finish(t->b);
    assert_non_null(p);
    return p;
}

static void values_alive_together_share_no_bytes(void **state)
{
    (void)state;
    bench t = {0};
    uint64_t seed = 1;
    for (int reach = 1; reach < 30; reach++) {
        const plan *p = random_plan(&t, reach, &seed);
        size_t sizes[VALUES], offsets[VALUES], total = 0;
        for (int id = 0; id < VALUES; id++)
            sizes[id] = 1 + random_bits(&seed) % 4096;
        assert_true(plan_place_values(p, sizes, offsets, &total));
        assert_true(total <= (size_t)(2 * reach + 2) * 4096);
        for (int a = 1; a < VALUES; a++) {
            assert_true(offsets[a] % 256 == 0 && offsets[a] + sizes[a] <= total);
            for (int b = a + 1; b < VALUES && p->values[b].born <= p->values[a].last_use; b++)
                assert_true(offsets[a] + sizes[a] <= offsets[b] || offsets[b] + sizes[b] <= offsets[a]);
        }
        sizes[5] = SIZE_MAX;
        assert_false(plan_place_values(p, sizes, offsets, &total));
    }
    arena_free(&t.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_hand_over_what_is_alive),
        cmocka_unit_test(upkeep_is_what_follows_the_last_output),
        cmocka_unit_test(a_cut_does_not_part_a_shared_cache),
        cmocka_unit_test(values_alive_together_share_no_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
