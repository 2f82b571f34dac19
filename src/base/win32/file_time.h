#pragma once

#include <stdint.h>
#include <windows.h>

/* Windows counts ticks of 100 ns from 1601. */
static inline int64_t ns_since_1970(FILETIME time)
{
    const uint64_t ticks_before_1970 = 116444736000000000;
    return (int64_t)((((uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) - ticks_before_1970) * 100);
}
