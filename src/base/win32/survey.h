/* What Windows says about this process, apart from what follows from it, so that tests can stand in for Windows. */
#pragma once

#include "base/machine.h"

#include <windows.h>

typedef struct windows_grants {
    int cores, processors; /* the physical cores that the process may use, and all logical ones of the computer */
    MEMORYSTATUSEX memory;
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job; /* zero outside a job, like the next */
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate;
    size_t process_bytes, job_bytes; /* committed */
} windows_grants;

machine_resources survey_grants(const windows_grants *grants);
