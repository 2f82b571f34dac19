#include "support/scratch.h"

#include "base/machine.h"
#include "support/unit.h"

#include <sched.h>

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

static void large_blocks_lie_on_huge_pages(void **state)
{
    (void)state;
    const size_t size = (4 << 20) + 1;
    for (machine_pages pages = PAGES_GROWING; pages <= PAGES_HUGE; pages++) {
        char *block = machine_allocate(size, pages);
        assert_true(block && (uintptr_t)block % (2 << 20) == 0);
        machine_free(block, size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_of_every_group_above_apply), cmocka_unit_test(old_groups_apply_too),
        cmocka_unit_test(threads_of_one_core_count_once),    cmocka_unit_test(only_allowed_cores_count),
        cmocka_unit_test(large_blocks_lie_on_huge_pages),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
