/* Files and folders. Paths are UTF-8, and every message names the path. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

#ifdef _WIN32
#define FILE_SEPARATORS "/\\"
#else
#define FILE_SEPARATORS "/"
#endif

/* What follows the last separator. */
const char *file_name_of(const char *path);

bool file_exists(const char *path);
bool file_is_folder(const char *path);

/* True if both exist and are one file, by whatever names or links. */
bool file_is_same(const char *path, const char *other);

/* Makes a folder and those above it. One that is already there is no error. */
bool file_make_folders(const char *path, error *err);

/* "FOLDER/NAME", from malloc; or NULL. */
char *file_join(const char *folder, const char *name, error *err);

/* The folder "hearth/NAME" among the user's caches, from malloc; or NULL. It may not exist yet. */
char *file_cache_folder(const char *name, error *err);

/* Appends a whole file or pipe to `content`, whose data is then never NULL. Refuses more than `limit_bytes`. */
bool file_read(const char *path, size_t limit_bytes, bytes *content, error *err);

/* The same, less a UTF-8 byte-order mark at the start. */
bool file_read_text(const char *path, size_t limit_bytes, bytes *content, error *err);

/* fopen. On failure errno says why. */
FILE *file_open_stream(const char *path, const char *mode);

/* ---- A whole file, read-only, in memory that the system fills on demand ---- */

typedef struct file_map {
    const uint8_t *data; /* on a page boundary; NULL for an empty file */
    size_t bytes;
    const char *path;
    uint64_t disk, inode; /* which file the path named when it was mapped */
} file_map;

file_map *file_map_open(const char *path, error *err);
void file_map_close(file_map *map);

/* The open map that holds this byte, or NULL. Any thread may call. */
const file_map *file_map_find(const void *data);

/* Stops counting the whole pages inside this range as ours. They stay readable, since the system reads them again.
 * The range must be part of a file_map: other memory would be wiped. */
void file_release_pages(const void *data, size_t byte_count);

/* Asks the system to begin reading just this part of a file_map, and does not wait. */
void file_expect_pages(const void *data, size_t byte_count);

/* ---- Writing a file that appears whole or not at all ---- */

typedef struct file_writer file_writer;

/* Writes to a temporary file beside `path`. Where the file system allows, not even a killed process leaves that
 * file behind. */
file_writer *file_writer_open(const char *path, error *err);

/* Claims disk space for `byte_count` bytes in all, so that a disk that is too small fails now and not hours later. */
bool file_writer_reserve(file_writer *w, uint64_t byte_count, error *err);

/* Lets only the user read the file. */
bool file_writer_keep_private(file_writer *w, error *err);

/* Not buffered. After a failure, only close the writer. */
bool file_writer_append(file_writer *w, const void *data, size_t byte_count, error *err);

/* Flushes to the disk and replaces whatever file was at the path. */
bool file_writer_commit(file_writer *w, error *err);

/* Without a commit, discards what was written. */
void file_writer_close(file_writer *w);

/* Open, append, commit and close. */
bool file_write(const char *path, const void *data, size_t byte_count, error *err);
