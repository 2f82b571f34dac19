/* The sharing of misses, on machines that are only formulas. */
#include "base/random.h"
#include "experts/misses.h"
#include "support/unit.h"

enum { LAYERS = 40, EXPERT_BYTES = 2 << 20 };

typedef struct machine {
    double link_us, cpu_us, handing_us; /* for each expert, and for a layer with any on the CPU */
} machine;

static double layer_us(machine m, int misses, int on_cpu)
{
    return 15 + MAX(m.link_us * (misses - on_cpu), on_cpu ? m.handing_us + m.cpu_us * on_cpu : 0);
}

/* The time of the tokens over that with the best share in every layer. Times come after the token, as on a GPU. */
static double play(miss_sharing *sharing, machine m, int tokens, uint64_t *seed)
{
    double taken_us = 0, least_us = 0;
    for (int token = 0; token < tokens; token++) {
        int misses[LAYERS], on_cpu[LAYERS];
        for (int i = 0; i < LAYERS; i++) {
            misses[i] = 1 + (int)(random_bits(seed) % (i % 8 ? 4 : 12));
            on_cpu[i] = misses_cpu_share(sharing, misses[i]);
            assert_in_range(on_cpu[i], 0, misses[i]);
        }
        for (int i = 0; i < LAYERS; i++) {
            double us = layer_us(m, misses[i], on_cpu[i]), best_us = us;
            for (int other = 0; other <= misses[i]; other++)
                best_us = MIN(best_us, layer_us(m, misses[i], other));
            taken_us += us, least_us += best_us;
            double noise = random_bits(seed) % 100 ? 0.95 + (double)(random_bits(seed) % 100) / 1000 : 50;
            misses_took(sharing, EXPERT_BYTES, misses[i], on_cpu[i], us * noise);
        }
    }
    return taken_us / least_us;
}

static const machine fast_link = {42, 400, 20}, fast_cpu = {300, 30, 10}, even = {42, 40, 10};

static void test_it_finds_the_best_share(void **state)
{
    (void)state;
    const machine machines[] = {fast_link, fast_cpu, even};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        miss_sharing sharing = {MISSES_FASTEST};
        play(&sharing, machines[i], 50, &seed);
        assert_true(play(&sharing, machines[i], 2000, &seed) < 1.08);
    }
}

static void test_it_follows_a_cpu_that_gets_busy_and_free_again(void **state)
{
    (void)state;
    miss_sharing sharing = {MISSES_FASTEST};
    machine busy = {300, 3000, 10};
    uint64_t seed = 2;
    play(&sharing, fast_cpu, 100, &seed);
    play(&sharing, busy, 100, &seed);
    assert_true(play(&sharing, busy, 1000, &seed) < 1.08);
    play(&sharing, fast_cpu, 1100, &seed);
    assert_true(play(&sharing, fast_cpu, 1000, &seed) < 1.08);
}

static void test_a_route_that_is_given_holds(void **state)
{
    (void)state;
    assert_int_equal(misses_cpu_share(&(miss_sharing){MISSES_ON_DEVICE}, 7), 0);
    assert_int_equal(misses_cpu_share(&(miss_sharing){MISSES_ON_CPU}, 7), 7);
    assert_int_equal(misses_cpu_share(&(miss_sharing){MISSES_SHARED}, 7), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_finds_the_best_share),
        cmocka_unit_test(test_it_follows_a_cpu_that_gets_busy_and_free_again),
        cmocka_unit_test(test_a_route_that_is_given_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
