/* Memory for things that die together. A zeroed arena is empty and ready. One thread at a time. */
#pragma once

#include <stddef.h>

typedef struct arena {
    struct arena_block *newest;
    size_t total_bytes; /* taken from the system so far */
} arena;

/* `count` zeroed items, aligned to 16 bytes. NULL if memory is short or the size overflows. */
void *arena_alloc(arena *a, size_t count, size_t item_bytes);

/* A copy of `length` bytes with a NUL after them, or NULL. */
char *arena_text(arena *a, const char *text, size_t length);

/* Frees everything and leaves the arena empty. */
void arena_free(arena *a);
