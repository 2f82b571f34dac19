/* Linked in place of base/arena.c. Each item is an allocation of its own, which has bounds and can fail. */
#include "base/arena.h"

#include "base/common.h"

#include <stdlib.h>
#include <string.h>

struct arena_block {
    struct arena_block *older;
    _Alignas(16) char bytes[];
};

void *arena_alloc(arena *a, size_t count, size_t item_bytes)
{
    if (item_bytes && count > SIZE_MAX / 2 / item_bytes)
        return NULL;
    struct arena_block *block = calloc(1, sizeof *block + count * item_bytes);
    if (!block)
        return NULL;
    block->older = a->newest;
    a->newest = block;
    a->total_bytes += ROUND_UP(count * item_bytes, 16);
    return block->bytes;
}

char *arena_text(arena *a, const char *text, size_t length)
{
    char *copy = arena_alloc(a, length + 1, 1);
    return copy && length ? memcpy(copy, text, length) : copy;
}

void arena_free(arena *a)
{
    for (struct arena_block *block = a->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *a = (arena){0};
}
