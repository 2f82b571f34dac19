/* The little of POSIX that tests use and MinGW-w64 lacks. */
#pragma once

#include "base/win32/wide.h"

#include <direct.h>
#include <stdlib.h>
#include <string.h>

#define TEMPORARY_VARIABLE "TEMP"
#define CACHES_VARIABLE "LOCALAPPDATA"

static inline int remove_folder(const char *path)
{
    wchar_t *wide = wide_path(path);
    int result = wide ? _wrmdir(wide) : -1;
    free(wide);
    return result;
}

/* An empty value removes the variable. */
static inline int setenv(const char *name, const char *value, int overwrite)
{
    (void)overwrite;
    wchar_t *wide_name = wide_text(name), *wide_value = wide_text(value);
    int result = wide_name && wide_value ? _wputenv_s(wide_name, wide_value) : -1;
    free(wide_name);
    free(wide_value);
    return result;
}

static inline void *memmem(const void *all, size_t all_bytes, const void *part, size_t part_bytes)
{
    for (size_t at = 0; at + part_bytes <= all_bytes; at++)
        if (memcmp((const char *)all + at, part, part_bytes) == 0)
            return (char *)all + at;
    return NULL;
}
