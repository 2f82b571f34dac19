/* Heartbeats and a shrinking budget, with a stand-in for the GPU. */
#include "tiny.h"

#include "base/log.h"

#include <stdatomic.h>
#include <stdio.h>

enum { MIB = 1 << 20, PERIOD_US = 1000 };

static struct {
    backend base;
    atomic_int beats;
    atomic_bool is_lost;
    atomic_size_t excess_bytes;
} gpu;

static char last_line[300];
static atomic_int lines;

static void keep_line(int level, const char *line, void *context)
{
    (void)level, (void)context;
    snprintf(last_line, sizeof last_line, "%s", line);
    lines++;
}

static bool beat(backend *b, error *err)
{
    (void)b;
    gpu.beats++;
    return !gpu.is_lost || FAIL(err, HEARTH_DEVICE, "it was unplugged");
}

static size_t excess_bytes(backend *b)
{
    (void)b;
    return gpu.excess_bytes;
}

static hearth_model *open_beside_gpu(int64_t period_us)
{
    gpu.base = (backend){.device.name = "GPU0", .beat = beat, .excess_bytes = excess_bytes};
    gpu.beats = 0;
    gpu.is_lost = false;
    gpu.excess_bytes = 0;
    hearth_model *m = tiny_open_one_layer((hearth_options){0});
    scheduler_close(m->requests);
    workplace place = {m->steps, m->conversations, &m->where.limits, m->network->vocabulary, m->where.context};
    m->requests = scheduler_open(&place, (residency){{m->device, &gpu.base}, period_us}, NULL);
    lines = 0;
    return m;
}

static void ask(hearth_model *m)
{
    int32_t prompt[4];
    tiny_tokens(1, prompt, COUNT_OF(prompt));
    hearth_generate_options options = {sizeof options, prompt, COUNT_OF(prompt), .max_tokens = 2};
    hearth_request *request = hearth_generate(m, &options, NULL);
    assert_non_null(request);
    while (hearth_wait(request, -1)->finish == HEARTH_RUNNING)
        ;
    hearth_request_close(request);
}

static void let_time_pass(void)
{
    monitor *m = monitor_open(NULL);
    monitor_lock(m);
    monitor_wait(m, 30 * PERIOD_US);
    monitor_unlock(m);
    monitor_close(m);
}

static void await_beats(int more)
{
    for (int wanted = gpu.beats + more; gpu.beats < wanted;)
        let_time_pass();
}

static void a_beat_is_due_one_period_after_the_last_work(void **state)
{
    (void)state;
    residency r = {.period_us = 500, .used_us = 1000};
    assert_int_equal(residency_wait_us(&r, 1100), 400);
    assert_int_equal(residency_wait_us(&r, 9000), 0);
    assert_true(residency_wait_us(&(residency){0}, 9000) < 0);
}

static void an_idle_engine_beats_unless_it_is_paused(void **state)
{
    (void)state;
    hearth_model *m = open_beside_gpu(PERIOD_US);
    await_beats(3);
    ask(m);
    await_beats(3);
    scheduler_pause(m->requests);
    int before = gpu.beats;
    let_time_pass();
    assert_int_equal(gpu.beats, before);
    scheduler_resume(m->requests);
    await_beats(3);
    hearth_close(m);
}

static void a_failed_beat_is_the_last(void **state)
{
    (void)state;
    hearth_model *m = open_beside_gpu(PERIOD_US);
    gpu.is_lost = true;
    while (!lines)
        let_time_pass();
    int before = gpu.beats;
    let_time_pass();
    hearth_close(m);
    assert_int_equal(gpu.beats, before);
    assert_string_equal(last_line, "the heartbeat of GPU0 has stopped: it was unplugged");
}

static void a_budget_that_shrinks_is_told_once(void **state)
{
    (void)state;
    hearth_model *m = open_beside_gpu(0);
    const struct {
        int mib, lines;
        const char *last;
    } turns[] = {{10, 0, ""},     {500, 1, "500 MiB less"}, {600, 1, "500"}, {2000, 2, "2000 MiB less"},
                 {0, 3, "again"}, {0, 3, "again"}};
    for (size_t i = 0; i < COUNT_OF(turns); i++) {
        gpu.excess_bytes = (size_t)turns[i].mib * MIB;
        ask(m);
        assert_int_equal(lines, turns[i].lines);
        assert_contains(last_line, turns[i].last);
    }
    hearth_close(m);
    assert_int_equal(gpu.beats, 0);
}

static void a_heartbeat_without_a_gpu_gets_a_notice(void **state)
{
    (void)state;
    hearth_close(tiny_open_one_layer((hearth_options){.gpu_heartbeat_seconds = 5}));
    assert_contains(last_line, "--gpu-heartbeat-seconds has no effect");
}

int main(void)
{
    log_configure(LOG_NOTICE, keep_line, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_beat_is_due_one_period_after_the_last_work),
        cmocka_unit_test(an_idle_engine_beats_unless_it_is_paused),
        cmocka_unit_test(a_failed_beat_is_the_last),
        cmocka_unit_test(a_budget_that_shrinks_is_told_once),
        cmocka_unit_test(a_heartbeat_without_a_gpu_gets_a_notice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
