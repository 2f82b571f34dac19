/* Files in a folder that other programs use at the same time, as the model cache is. Messages name the path. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A file that grows at its end and outlives a crash. */
typedef struct shared_file shared_file;

/* Makes the file if it is not there. */
shared_file *shared_file_open(const char *path, error *err);

/* Also gives up the lock. Accepts NULL. */
void shared_file_close(shared_file *f);

/* Opens a file and takes the system's lock on it. If another process has that, logs `waiting_notice` and waits. */
shared_file *shared_file_lock(const char *path, const char *waiting_notice, error *err);

/* `*count` is the room in `data`, and becomes the number of bytes read: 0 at the end. */
bool shared_file_read(shared_file *f, int64_t offset, void *data, size_t *count, error *err);
bool shared_file_append(shared_file *f, const void *data, size_t count, error *err);
bool shared_file_clear(shared_file *f, error *err);

/* Flushes to the disk and gives the file another name, replacing what had it. */
bool shared_file_rename(shared_file *f, const char *path, error *err);

/* Makes `path` a symbolic link to a file, replacing what was there. On Windows it may be a hard link instead, and where
 * the file system has neither the file is moved. */
bool shared_file_link(const char *path, const char *target, error *err);

/* The size of a plain file, following links; or -1. */
int64_t shared_file_size(const char *path);

/* Calls `visit` with each name in a folder but "." and "..", until it returns false. A missing folder is empty. */
void shared_file_list(const char *folder, bool (*visit)(const char *name, void *context), void *context);
