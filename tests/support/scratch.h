/* A working folder of its own for a group of tests. Include this first: it asks the C library for POSIX. */
#pragma once

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include "base/entropy.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/shared_file.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef _WIN32
#include "support/win32.h"
#else
#define TEMPORARY_VARIABLE "TMPDIR"
#define CACHES_VARIABLE "XDG_CACHE_HOME"
#define remove_folder rmdir
#endif

static char scratch_folder[4096];

/* A setup for cmocka: makes the folder and moves into it. */
static inline int scratch_enter(void **state)
{
    (void)state;
    const char *parent = environment_get(TEMPORARY_VARIABLE);
    uint32_t number;
    if (!entropy_fill(&number, sizeof number, NULL))
        return 1;
    snprintf(scratch_folder, sizeof scratch_folder, "%s/hearth-test-%08" PRIx32, parent ? parent : "/tmp", number);
    return !path_make_folder(scratch_folder) || chdir(scratch_folder);
}

static inline bool scratch_remove(const char *name, void *folder)
{
    char *path = file_join(folder, name, NULL);
    if (path && !path_remove(path)) {
        shared_file_list(path, scratch_remove, path);
        remove_folder(path);
    }
    free(path);
    return true;
}

/* The matching teardown. On Windows it fails if a file is still open. */
static inline int scratch_leave(void **state)
{
    (void)state;
    shared_file_list(scratch_folder, scratch_remove, scratch_folder);
    return chdir("/") || remove_folder(scratch_folder);
}

static inline bool scratch_count_one(const char *name, void *count)
{
    (void)name;
    ++*(int *)count;
    return true;
}

/* How many files and folders the working folder has. */
static inline int scratch_count(void)
{
    int count = 0;
    shared_file_list(".", scratch_count_one, &count);
    return count;
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
