/* Small files that only their owner may read, and whose loss costs only time: nothing is flushed to the disk.
 * Other programs may use the folder at the same time. Any thread may call. Messages name the path. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* Makes the folder, if need be, closed to other users. */
bool private_folder_make(const char *path, error *err);

/* What the user may still write on the disk that holds the folder; 0 if that cannot be told. */
uint64_t private_folder_free_bytes(const char *path);

/* A file's content in two pieces. */
typedef struct file_parts {
    void *head, *body;
    size_t head_bytes, body_bytes;
} file_parts;

/* Replaces the file all at once. Until then the content is in a file whose name begins with the same one. */
bool private_file_write(const char *path, const file_parts *parts, error *err);

/* Fills both pieces from the start of a plain file. */
bool private_file_read(const char *path, const file_parts *parts, error *err);

typedef struct file_facts {
    uint64_t bytes;
    int64_t changed_ns; /* since 1970 */
    bool is_mine;
} file_facts;

/* False unless it is a plain file. */
bool private_file_describe(const char *path, file_facts *facts);

typedef struct file_entry {
    const char *name;
    uint64_t bytes;
    int64_t changed_ns;
} file_entry;

/* Visits the plain files in a folder, whoever owns them. It opens none, which on Windows would take far longer. */
void private_folder_list(const char *folder, void (*visit)(const file_entry *file, void *context), void *context);

/* Sets the time of its last change to now. A missing file is no error, here or below. */
void private_file_touch(const char *path);
void private_file_remove(const char *path);
