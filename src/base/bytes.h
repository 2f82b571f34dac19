/* A growing run of bytes. A zeroed one is empty and ready.
 * A failed allocation sets `failed` and later appends do nothing, so the caller checks once, at the end. */
#pragma once

#include "base/error.h"

#include <stddef.h>

typedef struct bytes {
    char *data; /* NULL, or `length` bytes and a NUL; from malloc */
    size_t length, capacity;
    bool failed;
} bytes;

void bytes_append(bytes *b, const void *data, size_t length);
void bytes_append_text(bytes *b, const char *text);
PRINTF_LIKE(2) void bytes_format(bytes *b, const char *format, ...);

/* Adds `length` bytes for the caller to fill, and returns them; or NULL. */
void *bytes_extend(bytes *b, size_t length);

/* Keeps the first `length` bytes, which must be no more than there are. */
void bytes_truncate(bytes *b, size_t length);

/* Removes the first `length` bytes, likewise. */
void bytes_drop_front(bytes *b, size_t length);

/* Frees the data and leaves `b` empty. */
void bytes_free(bytes *b);
