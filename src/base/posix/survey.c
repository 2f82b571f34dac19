/* Cores and memory, from /proc and /sys. */
#include "base/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { PATH_BYTES = 1024 };

/* Copies what follows `key` on the first line of FOLDER/NAME that holds it. */
static bool read_after(const char *folder, const char *name, const char *key, char *text, size_t capacity)
{
    char line[PATH_BYTES];
    if (snprintf(line, sizeof line, "%s/%s", folder, name) >= (int)sizeof line)
        return false;
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file))
        found = strstr(line, key);
    fclose(file);
    if (!found)
        return false;
    found += strlen(key);
    snprintf(text, capacity, "%.*s", (int)strcspn(found, "\n"), found);
    return true;
}

/* Negative if there is no number, as in a limit of "max". */
static int64_t read_number(const char *folder, const char *name, const char *key)
{
    char text[64], *end;
    if (!read_after(folder, name, key, text, sizeof text))
        return -1;
    int64_t number = strtoll(text, &end, 10);
    return end == text ? -1 : number;
}

void machine_cpu_name(char *name, size_t capacity)
{
    if (!read_after("/proc", "cpuinfo", "model name\t: ", name, capacity))
        snprintf(name, capacity, "unnamed processor");
}

void machine_system_name(char *name, size_t capacity)
{
    struct utsname system;
    if (uname(&system) == 0)
        snprintf(name, capacity, "%s %s %s", system.sysname, system.release, system.machine);
    else
        snprintf(name, capacity, "unnamed system");
}

/* Threads of one core have the same list of siblings, so its first entry names the core. */
static int physical_cores(const char *root)
{
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return (int)MAX(1, sysconf(_SC_NPROCESSORS_ONLN));
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        char name[96];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        int64_t first = read_number(root, name, "");
        CPU_SET(first >= 0 && first < CPU_SETSIZE ? first : cpu, &cores);
    }
    return CPU_COUNT(&cores);
}

static int first_cpu(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &allowed))
                return cpu;
    return 0;
}

static void limit_cores(machine_resources *r, int64_t quota_us, int64_t period_us)
{
    if (quota_us > 0 && period_us > 0)
        r->cores = (int)MIN(r->cores, MAX(1, quota_us / period_us));
}

static void limit_memory(machine_resources *r, int64_t limit_bytes, int64_t held_bytes)
{
    if (limit_bytes <= 0)
        return;
    size_t left_bytes = (size_t)MAX(0, limit_bytes - MAX(0, held_bytes));
    r->total_bytes = MIN(r->total_bytes, (size_t)limit_bytes);
    r->available_bytes = MIN(r->available_bytes, left_bytes);
}

/* Tries the file names of both versions of control groups. */
static void apply_group(machine_resources *r, const char *folder)
{
    limit_cores(r, read_number(folder, "cpu.max", ""), read_number(folder, "cpu.max", " "));
    limit_cores(r, read_number(folder, "cpu.cfs_quota_us", ""), read_number(folder, "cpu.cfs_period_us", ""));
    limit_memory(r, read_number(folder, "memory.max", ""), read_number(folder, "memory.stat", "anon "));
    limit_memory(r, read_number(folder, "memory.limit_in_bytes", ""), read_number(folder, "memory.stat", "total_rss "));
}

/* A limit on any group above the process's own binds it too. */
static void apply_hierarchy(machine_resources *r, const char *root, const char *mount, const char *key)
{
    char group[PATH_BYTES / 2], folder[PATH_BYTES];
    if (!read_after(root, "proc/self/cgroup", key, group, sizeof group))
        return;
    for (;;) {
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, mount, group);
        apply_group(r, folder);
        char *slash = strrchr(group, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

machine_resources machine_survey(const char *root)
{
    int64_t total_kib = read_number(root, "proc/meminfo", "MemTotal:");
    int64_t available_kib = read_number(root, "proc/meminfo", "MemAvailable:");
    machine_resources r = {.cores = physical_cores(root), .first_cpu = first_cpu()};
    r.total_bytes =
        total_kib > 0 ? (size_t)total_kib * 1024 : (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    r.available_bytes = available_kib >= 0 ? (size_t)available_kib * 1024 : r.total_bytes;
    apply_hierarchy(&r, root, "", "0::");
    apply_hierarchy(&r, root, "/cpu", ":cpu:");
    apply_hierarchy(&r, root, "/cpu", ":cpu,cpuacct:");
    apply_hierarchy(&r, root, "/memory", ":memory:");
    return r;
}
