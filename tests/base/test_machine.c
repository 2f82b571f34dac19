#include "support/scratch.h"

#include "base/file.h"
#include "base/machine.h"
#include "support/unit.h"

#include <float.h>
#include <sched.h>
#include <stdio.h>

static void put(const char *folder, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    assert_true(file_make_folders(folder, NULL) && file_write(path, text, strlen(text), NULL));
}

static void put_memory(const char *folder)
{
    put(folder, "meminfo", "MemTotal:   8000 kB\nMemFree: 1 kB\nMemAvailable:   6000 kB\n");
}

static void limits_of_every_group_above_apply(void **state)
{
    (void)state;
    put_memory("v2/proc");
    put("v2/proc/self", "cgroup", "0::/outer/inner\n");
    put("v2/sys/fs/cgroup/outer/inner", "memory.max", "max\n");
    put("v2/sys/fs/cgroup/outer/inner", "cpu.max", "max 100000\n");
    machine_resources r = machine_survey("v2");
    assert_int_equal(r.total_bytes, 8000 * 1024);
    assert_int_equal(r.available_bytes, 6000 * 1024);

    put("v2/sys/fs/cgroup/outer", "memory.max", "5000000\n");
    put("v2/sys/fs/cgroup/outer", "memory.stat", "anon 1000000\nfile 3000000\ninactive_anon 7\n");
    put("v2/sys/fs/cgroup", "cpu.max", "150000 100000\n");
    r = machine_survey("v2");
    assert_int_equal(r.total_bytes, 5000000);
    assert_int_equal(r.available_bytes, 4000000);
    assert_int_equal(r.cores, 1);
}

static void old_groups_apply_too(void **state)
{
    (void)state;
    put_memory("v1/proc");
    put("v1/proc/self", "cgroup", "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n");
    put("v1/sys/fs/cgroup/memory", "memory.limit_in_bytes", "3000000\n");
    put("v1/sys/fs/cgroup/memory", "memory.stat", "rss 5\ntotal_rss 3500000\n");
    put("v1/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "20000\n");
    put("v1/sys/fs/cgroup/cpu", "cpu.cfs_period_us", "100000\n");
    machine_resources r = machine_survey("v1");
    assert_int_equal(r.total_bytes, 3000000);
    assert_int_equal(r.available_bytes, 0);
    assert_int_equal(r.cores, 1);
}

static void threads_of_one_core_count_once(void **state)
{
    (void)state;
    for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
        char folder[96];
        snprintf(folder, sizeof folder, "smt/sys/devices/system/cpu/cpu%ld/topology", cpu);
        put(folder, "thread_siblings_list", "0-1023\n");
    }
    machine_resources r = machine_survey("smt");
    assert_int_equal(r.cores, 1);
    assert_true(r.total_bytes > 0 && r.available_bytes > 0);
}

static void only_allowed_cores_count(void **state)
{
    (void)state;
    cpu_set_t allowed, some;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&some);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        CPU_SET(cpu, &some);
        assert_int_equal(sched_setaffinity(0, sizeof some, &some), 0);
        assert_int_equal(machine_survey("no topology").cores, CPU_COUNT(&some));
    }
}

static void memory_comes_zeroed_and_aligned(void **state)
{
    (void)state;
    const size_t size = (4 << 20) + 1;
    char *huge = machine_allocate(size, PAGES_HUGE), *sparse = machine_allocate(size, PAGES_SPARSE);
    assert_true(huge && sparse && (uintptr_t)huge % (2 << 20) == 0);
    assert_int_equal(huge[0] | huge[size - 1] | sparse[0] | sparse[size - 1], 0);
    machine_free(huge, size);
    machine_free(sparse, size);
    char *growing = machine_allocate(size, PAGES_GROWING);
    assert_true(growing && (uintptr_t)growing % (2 << 20) == 0 && !growing[size - 1]);
    machine_free(growing, size);
    assert_null(machine_allocate(SIZE_MAX - 5, PAGES_HUGE));
    assert_null(machine_allocate((size_t)1 << 60, PAGES_SPARSE));
}

static void subnormals_are_flushed_while_asked(void **state)
{
    (void)state;
#if !defined(__x86_64__)
    skip();
#endif
    volatile float least = FLT_MIN;
    assert_false(machine_flush_subnormals(true));
    volatile float flushed = least / 3;
    assert_true(machine_flush_subnormals(false));
    assert_true(flushed == 0 && least / 3 > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_of_every_group_above_apply), cmocka_unit_test(old_groups_apply_too),
        cmocka_unit_test(threads_of_one_core_count_once),    cmocka_unit_test(memory_comes_zeroed_and_aligned),
        cmocka_unit_test(only_allowed_cores_count),          cmocka_unit_test(subnormals_are_flushed_while_asked),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
