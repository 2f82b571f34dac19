/* The choice of what is on the device, beside other caches. */
#include "base/common.h"
#include "experts/replay.h"
#include "support/unit.h"

#include <math.h>
#include <stdlib.h>

enum { LAYERS = 6, EXPERTS = 128, USED = 6, TOKENS = 800, OPENING = 200 };

static void compare(routing_habits habits, int slots, replay_result results[POLICY_COUNT])
{
    trace t = {LAYERS, EXPERTS, USED, TOKENS};
    assert_true(trace_invent(&t, habits));
    for (cache_policy policy = 0; policy < POLICY_COUNT; policy++)
        assert_true(replay(&t, OPENING, policy, slots, &results[policy], NULL));
    free(t.choices);
}

static void the_other_caches_give_what_is_worked_out_by_hand(void **state)
{
    (void)state;
    uint16_t choices[] = {0, 0, 1, 2, 0, 1, 2, 2, 0, 1};
    static const int hits[POLICY_COUNT] = {[POLICY_LRU] = 1, [POLICY_FROZEN] = 4, [POLICY_BELADY] = 4};
    static const int fills[POLICY_COUNT] = {[POLICY_LRU] = 6, [POLICY_FROZEN] = 0, [POLICY_BELADY] = 1};
    for (cache_policy policy = POLICY_LRU; policy < POLICY_COUNT; policy++) {
        replay_result result;
        assert_true(replay(&(trace){1, 3, 1, COUNT_OF(choices), choices}, 3, policy, 2, &result, NULL));
        assert_int_equal(lround(result.hit_rate * 7), hits[policy]);
        assert_int_equal(lround(result.fills_per_token * 7), fills[policy]);
    }
}

static void changing_topics_get_the_hits_of_lru_for_half_its_fills(void **state)
{
    (void)state;
    for (int share = 8; share >= 4; share /= 2) {
        replay_result r[POLICY_COUNT];
        compare((routing_habits){.skew = 1.5, .topic_tokens = 200, .seed = 1}, LAYERS * EXPERTS / share, r);
        assert_true(r[POLICY_HEARTH].hit_rate > r[POLICY_LRU].hit_rate);
        assert_true(r[POLICY_HEARTH].hit_rate > r[POLICY_FROZEN].hit_rate + 0.05);
        assert_true(r[POLICY_HEARTH].hit_rate < r[POLICY_BELADY].hit_rate);
        assert_true(r[POLICY_HEARTH].fills_per_token < r[POLICY_LRU].fills_per_token / 2);
    }
}

static void uniform_routing_moves_next_to_nothing(void **state)
{
    (void)state;
    replay_result r[POLICY_COUNT];
    compare((routing_habits){.topic_tokens = TOKENS, .seed = 2}, LAYERS * EXPERTS / 4, r);
    assert_true(r[POLICY_HEARTH].fills_per_token < r[POLICY_LRU].fills_per_token / 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_other_caches_give_what_is_worked_out_by_hand),
        cmocka_unit_test(changing_topics_get_the_hits_of_lru_for_half_its_fills),
        cmocka_unit_test(uniform_routing_moves_next_to_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
