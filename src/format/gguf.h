/* GGUF files. Versions 2 and 3 are read, and version 3 is written; all are little-endian.
 *
 *   "GGUF", u32 version, u64 tensor count, u64 key count
 *   each key:    text name, u32 type, value; or for an array: text name, u32 9, u32 item type, u64 count, items
 *   each tensor: text name, u32 rank, u64 length of each axis, u32 type, u64 offset from the start of the data
 *   the data: each tensor starts at a multiple of `general.alignment`, or of 32 without that key
 *
 * A text is a u64 length and that many bytes. */
#pragma once

#include "format/source.h"

enum { GGUF_VERSION = 3, GGUF_ARRAY = 9, GGUF_DEFAULT_ALIGNMENT = 32 };

/* Maps a file; or, given NAME-00001-of-0000N.gguf, all its parts. Every count is checked against the file's size. */
source *gguf_open(const char *path, error *err);

/* Streams one file, which appears at the commit or not at all. */
typedef struct gguf_writer gguf_writer;

/* Writes the keys and the tensor list of `layout`, which must outlive the writer and is never asked for data.
 * Keys that describe another file's arrangement, `general.alignment` and `split.*`, are left out. */
gguf_writer *gguf_writer_open(const char *path, const source *layout, error *err);
void gguf_writer_close(gguf_writer *w);

/* The data of the tensors, in their order, in pieces of any size that do not span two of them. */
bool gguf_writer_append(gguf_writer *w, const void *data, size_t byte_count, error *err);
bool gguf_writer_commit(gguf_writer *w, error *err);
