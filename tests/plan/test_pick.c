#include "plan/pick.h"

#include "base/random.h"
#include "support/unit.h"

#include <math.h>

enum { MOST = 300 };

static void nan_comes_first_and_ties_rise(void **state)
{
    (void)state;
    const float logits[] = {1, 7, NAN, -INFINITY, 7, INFINITY, -NAN, 3};
    const int order[] = {2, 6, 5, 1, 4, 7, 0, 3};
    for (int count = 1; count <= 8; count++) {
        candidate best[8];
        pick_best(logits, 8, best, count);
        for (int i = 0; i < count; i++) {
            assert_int_equal(best[i].id, order[i]);
            assert_memory_equal(&best[i].logit, &logits[order[i]], sizeof(float));
        }
    }
}

static int count_better(const float *logits, int width, int id)
{
    float own = isnan(logits[id]) ? INFINITY : logits[id];
    int count = 0;
    for (int i = 0; i < width; i++) {
        float other = isnan(logits[i]) ? INFINITY : logits[i];
        count += other > own || (other == own && i < id);
    }
    return count;
}

static void each_candidate_stands_at_its_rank(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        int width = 1 + (int)(random_bits(&seed) % MOST);
        int count = 1 + (int)(random_bits(&seed) % (uint64_t)(round % 2 ? width : MIN(width, 4)));
        float logits[MOST];
        for (int i = 0; i < width; i++)
            logits[i] = random_bits(&seed) % 200 ? (float)(random_bits(&seed) % 100) - 50 : NAN;
        candidate best[MOST];
        pick_best(logits, width, best, count);
        for (int i = 0; i < count; i++)
            assert_int_equal(count_better(logits, width, best[i].id), i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nan_comes_first_and_ties_rise),
        cmocka_unit_test(each_candidate_stands_at_its_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
