/* A working folder of its own for a group of tests. Include this first: it asks the C library for POSIX. */
#pragma once

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char scratch_folder[4096];

/* A setup for cmocka: makes the folder and moves into it. */
static inline int scratch_enter(void **state)
{
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(scratch_folder, sizeof scratch_folder, "%s/hearth-test-XXXXXX", parent ? parent : "/tmp");
    return !mkdtemp(scratch_folder) || chdir(scratch_folder);
}

static inline int scratch_remove(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

/* The matching teardown. */
static inline int scratch_leave(void **state)
{
    (void)state;
    return chdir("/") || nftw(scratch_folder, scratch_remove, 16, FTW_DEPTH | FTW_PHYS);
}

/* How many files and folders the working folder has. */
static inline int scratch_count(void)
{
    DIR *folder = opendir(".");
    int count = -2;
    while (folder && readdir(folder))
        count++;
    return folder && closedir(folder) == 0 ? count : -1;
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)
