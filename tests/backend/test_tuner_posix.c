/* The shaders' tuner, on a made-up GPU that is three times slower until it has worked for a while, as an idle H200 is.
 */
#include "support/scratch.h"

#include "backend/shader/program.h"
#include "backend/shader/store.h"
#include "support/unit.h"

enum { ANSWERS = 8 };

const uint64_t shaders_digest = 1;

static const choice question = {"way", {0}, ANSWERS};

static struct {
    tuner tuner;
    double step_us[ANSWERS]; /* by answer, at full speed */
    double waking_us;        /* of work, until then */
} gpu;

run_shape program_shape_of(const batch *work, int phase)
{
    (void)work, (void)phase;
    return (run_shape){0};
}

void steps_record(const program *p, const run_shape *shape, recording *r)
{
    (void)p, (void)shape, (void)r;
    tuner_answer(&gpu.tuner, &question, 0);
}

bool program_run_phase(program *p, const batch *work, int phase, error *err)
{
    (void)p, (void)phase, (void)err;
    work->step_us[0] = gpu.step_us[tuner_answer(&gpu.tuner, &question, 0)] * (gpu.waking_us > 0 ? 3 : 1);
    gpu.waking_us -= work->step_us[0];
    return true;
}

void program_forget_runs(program *p)
{
    (void)p;
}

/* The answer that is taken when all cost `usual_us` but `best`, which costs a share of that. */
static int tune(double usual_us, int best, double share, double waking_us)
{
    assert_int_equal(setenv(CACHES_VARIABLE, scratch_folder, 1), 0);
    for (int i = 0; i < ANSWERS; i++)
        gpu.step_us[i] = i == best ? usual_us * share : usual_us;
    gpu.waking_us = waking_us;
    gpu.tuner = (tuner){TUNING_ALWAYS, "chip"};
    static program p = {.limits = {.rows = 1, .wanted = 1}};
    p.plan = &(plan){&(step){STEP_ROUTE}, 1};
    assert_true(tuner_tune(&gpu.tuner, &p, NULL));
    int taken = tuner_answer(&gpu.tuner, &question, 0);
    tuner_close(&gpu.tuner);
    return taken;
}

static void the_fastest_wins_while_the_gpu_wakes(void **state)
{
    (void)state;
    for (int usual_ms = 1; usual_ms <= 12; usual_ms++)
        for (int best = 0; best < ANSWERS; best++)
            assert_int_equal(tune(usual_ms * 1e3, best, 0.9, 300e3), best);
}

static void a_gain_within_the_noise_changes_nothing(void **state)
{
    (void)state;
    for (int best = 0; best < ANSWERS; best++)
        assert_int_equal(tune(2e3, best, 0.98, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(the_fastest_wins_while_the_gpu_wakes),
                                       scratch_test(a_gain_within_the_noise_changes_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
