/* The few calls on files that posix/ and win32/ each implement, and that the rest of this folder is written in.
 * Paths are UTF-8. After a failure, system_code says why. */
#pragma once

#include "base/common.h"
#include "base/error.h"

/* ---- Failures ---- */

typedef enum system_cause {
    CAUSE_OTHER,
    CAUSE_NO_MEMORY,
    CAUSE_NO_ROOM,   /* on the disk */
    CAUSE_MISSING,   /* no such file */
    CAUSE_LOCKED,    /* by another process */
    CAUSE_NO_DIRECT, /* this file system, or this memory, allows no reads around the cache */
} system_cause;

typedef struct system_text {
    char text[200];
} system_text;

/* The code of this thread's last failure, which is positive. */
int system_code(void);
system_cause system_cause_of(int code);
system_text system_explain(int code);

/* Sets "cannot VERB PATH: why" for the last failure, and returns false. */
bool system_fail(error *err, const char *verb, const char *path);

/* ---- Files by name ---- */

typedef struct path_facts {
    bool is_plain, is_folder;
    uint64_t bytes, disk, inode;
    int64_t changed_ns; /* since 1970 */
} path_facts;

/* Follows links. */
bool path_describe(const char *path, path_facts *facts);
bool path_is_mine(const char *path);
bool path_make_folder(const char *path);
bool path_keep_folder_private(const char *path);

/* Replaces what has the new name. The file may be open. */
bool path_rename(const char *path, const char *new_path);
bool path_remove(const char *path);

/* `target` is a file, relative to the folder of `path`. Where the system allows no symbolic link it makes a hard one,
 * and failing that moves the file. */
bool path_link(const char *path, const char *target);

/* ---- Open files. No child process inherits them ---- */

typedef intptr_t handle;
#define NO_HANDLE ((handle)-1)

typedef enum handle_mode {
    OPEN_STREAM,      /* to read a file or a pipe from its start */
    OPEN_FILE,        /* to read or map; never waits for a pipe's writer */
    OPEN_AT,          /* for handle_read_at, from many threads at once */
    OPEN_SCATTERED,   /* the same, without reading ahead */
    OPEN_DIRECT,      /* the same, around the cache */
    OPEN_NEW,         /* to write a file that does not exist */
    OPEN_NEW_PRIVATE, /* the same, closed to other users */
    OPEN_GROWING,     /* to read and write a file that may exist, but is no link */
} handle_mode;

handle handle_open(const char *path, handle_mode mode);

/* A new file in `folder` that even a killed process does not leave behind, until handle_keep has made it `path`.
 * Not every file system can. */
handle handle_open_fleeting(const char *folder, const char *path);
bool handle_keep(handle h, const char *path);

/* Accepts NO_HANDLE. */
void handle_close(handle h);

bool handle_describe(handle h, path_facts *facts);

/* The number of bytes read, which is 0 only at the end; or -1. */
int64_t handle_read(handle h, void *to, size_t room_bytes);
int64_t handle_read_at(handle h, void *to, size_t room_bytes, uint64_t offset);

/* Asks the system to drop this range from its cache. */
void handle_forget(handle h, uint64_t offset, size_t byte_count);

bool handle_append(handle h, const void *data, size_t byte_count);
bool handle_empty(handle h);

/* These succeed on a file system that has no such thing. */
bool handle_flush(handle h);
bool handle_keep_private(handle h);

/* Claims disk space and leaves the size as it is. */
bool handle_reserve(handle h, uint64_t byte_count);

/* An exclusive lock, until the handle is closed. */
bool handle_lock(handle h, bool wait);

/* The whole of a file that is not empty, read-only; or NULL. It outlives the handle. */
const void *handle_map(handle h, size_t byte_count);
void handle_unmap(const void *data, size_t byte_count);

/* ---- The rest ---- */

/* One lock that needs no opening, for short stretches. */
void system_lock(void);
void system_unlock(void);

/* The folder for the caches of all the user's programs is `*parent` followed by `*below`. */
bool system_caches(const char **parent, const char **below, error *err);
