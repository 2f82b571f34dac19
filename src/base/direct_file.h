/* Reading a large file in whole sectors, at any offset, from many threads at once. */
#pragma once

#include "base/file.h"

enum { SECTOR_BYTES = 4096 };

typedef struct direct_file direct_file;

/* Opens the file behind a map, which must outlive it. Unless `cached`, reads leave nothing in the page cache: they go
 * around it, or where the file system refuses that, they clear it behind them. */
direct_file *direct_file_open(const file_map *map, bool cached, error *err);
void direct_file_close(direct_file *f);

/* Unless `cached`, `to` and `offset` are multiples of SECTOR_BYTES, and the rest of the last sector may be written too.
 * Returns 0, or a code for direct_file_explain. */
int direct_file_read(direct_file *f, void *to, uint64_t offset, size_t byte_count);
void direct_file_explain(const direct_file *f, int code, error *err);
