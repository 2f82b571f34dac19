#include "base/win32/survey.h"

#include <cpuid.h>
#include <psapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void machine_cpu_name(char *name, size_t capacity)
{
    unsigned words[13] = {0};
    for (unsigned *w = words, leaf = 0x80000002; leaf <= 0x80000004; w += 4, leaf++)
        __get_cpuid(leaf, &w[0], &w[1], &w[2], &w[3]);
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ')
        length--;
    snprintf(name, capacity, "%.*s", length ? length : INT_MAX, length ? brand : "unnamed processor");
}

/* GetVersionEx tells a program without a manifest that this is Windows 8. */
void machine_system_name(char *name, size_t capacity)
{
    HMODULE system = GetModuleHandleW(L"ntdll.dll");
    LONG(WINAPI * get_version)(OSVERSIONINFOW *) = (void *)GetProcAddress(system, "RtlGetVersion");
    const char *(*get_wine)(void) = (void *)GetProcAddress(system, "wine_get_version");
    OSVERSIONINFOW v = {sizeof v};
    if (get_version)
        get_version(&v);
    snprintf(name, capacity, "Windows %lu.%lu.%lu x86_64%s%s", v.dwMajorVersion, v.dwMinorVersion, v.dwBuildNumber,
             get_wine ? " under Wine " : "", get_wine ? get_wine() : "");
}

/* An affinity mask covers one group of up to 64 processors. A process without one may use them all. */
static int physical_cores(void)
{
    DWORD_PTR allowed = 0, all = 0;
    GROUP_AFFINITY own = {0};
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    GetThreadGroupAffinity(GetCurrentThread(), &own);
    DWORD size = 0;
    GetLogicalProcessorInformationEx(RelationProcessorCore, NULL, &size);
    char *list = malloc(size + 1);
    int cores = 0;
    if (list && GetLogicalProcessorInformationEx(RelationProcessorCore, (void *)list, &size)) {
        for (DWORD at = 0; at < size;) {
            const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX *core = (const void *)(list + at);
            const GROUP_AFFINITY *threads = core->Processor.GroupMask;
            cores += allowed == all || (threads->Group == own.Group && (threads->Mask & allowed));
            at += core->Size;
        }
    }
    free(list);
    return MAX(1, cores);
}

static void limit_memory(machine_resources *r, size_t limit_bytes, size_t held_bytes)
{
    r->total_bytes = MIN(r->total_bytes, limit_bytes);
    r->available_bytes = MIN(r->available_bytes, limit_bytes - MIN(limit_bytes, held_bytes));
}

machine_resources survey_grants(const windows_grants *grants)
{
    enum { WHOLE_RATE = 10000, CAPPED = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP };
    const MEMORYSTATUSEX *memory = &grants->memory;
    machine_resources r = {grants->cores, memory->ullTotalPhys, MIN(memory->ullAvailPhys, memory->ullAvailPageFile)};
    DWORD limits = grants->job.BasicLimitInformation.LimitFlags;
    if (limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY)
        limit_memory(&r, grants->job.ProcessMemoryLimit, grants->process_bytes);
    if (limits & JOB_OBJECT_LIMIT_JOB_MEMORY)
        limit_memory(&r, grants->job.JobMemoryLimit, MAX(grants->job_bytes, grants->process_bytes));
    if (limits & JOB_OBJECT_LIMIT_WORKINGSET)
        limit_memory(&r, grants->job.BasicLimitInformation.MaximumWorkingSetSize, grants->process_bytes);
    if ((grants->rate.ControlFlags & CAPPED) == CAPPED)
        r.cores = MIN(r.cores, MAX(1, grants->processors * (int)grants->rate.CpuRate / WHOLE_RATE));
    return r;
}

/* A query that fails, as all those about the job do outside one, leaves its zeros. */
machine_resources machine_survey(const char *root)
{
    (void)root;
    windows_grants g = {physical_cores(), (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), {sizeof g.memory}};
    PROCESS_MEMORY_COUNTERS process = {0};
    JOBOBJECT_LIMIT_VIOLATION_INFORMATION job = {0};
    GlobalMemoryStatusEx(&g.memory);
    GetProcessMemoryInfo(GetCurrentProcess(), &process, sizeof process);
    BOOL in_job = FALSE;
    if (IsProcessInJob(GetCurrentProcess(), NULL, &in_job) && in_job) {
        QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &g.job, sizeof g.job, NULL);
        QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &g.rate, sizeof g.rate, NULL);
        QueryInformationJobObject(NULL, JobObjectLimitViolationInformation, &job, sizeof job, NULL);
    }
    g.process_bytes = process.PagefileUsage;
    g.job_bytes = job.JobMemory;
    return survey_grants(&g);
}
