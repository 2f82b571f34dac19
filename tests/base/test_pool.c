#include "base/pool.h"

#include "base/random.h"
#include "base/thread.h"
#include "support/unit.h"

#include <stdatomic.h>

enum { THREADS = 5, MOST_TASKS = 300 };

typedef struct tally {
    int runs[MOST_TASKS];
    atomic_int inside[THREADS], clashes, arrived;
} tally;

static void count_run(void *context, int task, int worker)
{
    tally *t = context;
    t->clashes += t->inside[worker]++;
    t->runs[task]++;
    t->inside[worker]--;
}

static void each_task_runs_once_on_a_worker_of_its_own(void **state)
{
    (void)state;
    pool *p = pool_open(THREADS, NULL);
    assert_non_null(p);
    uint64_t seed = 1;
    for (int job = 0; job < 2000; job++) {
        tally t = {0};
        int count = (int)(random_bits(&seed) % MOST_TASKS);
        pool_run(p, 1 + (int)(random_bits(&seed) % (THREADS + 2)), count, count_run, &t);
        for (int i = 0; i < MOST_TASKS; i++)
            assert_int_equal(t.runs[i], i < count);
        assert_int_equal(t.clashes, 0);
    }
    pool_close(p);
}

static void nap(int64_t time_us)
{
    monitor *m = monitor_open(NULL);
    if (!m)
        return;
    monitor_lock(m);
    monitor_wait(m, time_us);
    monitor_unlock(m);
    monitor_close(m);
}

/* Ends only once every thread holds a task. The others then outlast the caller's patience. */
static void meet(void *context, int task, int worker)
{
    tally *t = context;
    t->arrived++;
    while (t->arrived < THREADS)
        nap(100);
    nap(worker ? 3000 : 0);
    t->runs[task] = 1 << worker;
}

static void sleeping_threads_are_woken(void **state)
{
    (void)state;
    pool *p = pool_open(THREADS, NULL);
    assert_non_null(p);
    for (int job = 0; job < 5; job++) {
        tally t = {0};
        pool_run(p, THREADS, THREADS, meet, &t);
        int workers = 0;
        for (int i = 0; i < THREADS; i++)
            workers |= t.runs[i];
        assert_int_equal(workers, (1 << THREADS) - 1);
        pool_run(p, 2, 2, count_run, &t);
        nap(5000);
    }
    pool_close(p);
}

/* Task 0 ends only when all others have, those of its own thread's share too. */
static void stall(void *context, int task, int worker)
{
    (void)worker;
    tally *t = context;
    while (!task && t->arrived < 3 * THREADS - 1)
        nap(100);
    t->arrived++;
}

static void a_stalled_thread_loses_the_rest_of_its_share(void **state)
{
    (void)state;
    pool *p = pool_open(THREADS, NULL);
    assert_non_null(p);
    tally t = {0};
    pool_run(p, THREADS, 3 * THREADS, stall, &t);
    assert_int_equal(t.arrived, 3 * THREADS);
    pool_close(p);
}

static void a_senseless_thread_count_is_refused(void **state)
{
    (void)state;
    error err;
    assert_null(pool_open(0, &err));
    assert_null(pool_open(POOL_MAX_THREADS + 1, &err));
    assert_contains(err.message, "1025 threads");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_on_a_worker_of_its_own),
        cmocka_unit_test(sleeping_threads_are_woken),
        cmocka_unit_test(a_stalled_thread_loses_the_rest_of_its_share),
        cmocka_unit_test(a_senseless_thread_count_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
