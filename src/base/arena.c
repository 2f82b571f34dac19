#include "base/arena.h"

#include "base/common.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, BLOCK_BYTES = 64 << 10 };

struct arena_block {
    struct arena_block *older;
    size_t used, capacity;
    _Alignas(ALIGNMENT) char bytes[];
};

static struct arena_block *add_block(arena *a, size_t bytes)
{
    bool alone = bytes > BLOCK_BYTES / 4;
    size_t capacity = alone ? bytes : BLOCK_BYTES;
    struct arena_block *block = calloc(1, sizeof *block + capacity);
    if (!block)
        return NULL;
    block->capacity = capacity;
    a->total_bytes += capacity;
    /* A block for one large item goes second, so that the room left in the newest is still used. */
    struct arena_block **link = alone && a->newest ? &a->newest->older : &a->newest;
    block->older = *link;
    *link = block;
    return block;
}

void *arena_alloc(arena *a, size_t count, size_t item_bytes)
{
    if (item_bytes && count > SIZE_MAX / 2 / item_bytes)
        return NULL;
    size_t bytes = ROUND_UP(count * item_bytes, ALIGNMENT);
    struct arena_block *block = a->newest;
    if (!block || block->capacity - block->used < bytes)
        block = add_block(a, bytes);
    if (!block)
        return NULL;
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

char *arena_text(arena *a, const char *text, size_t length)
{
    char *copy = length < SIZE_MAX ? arena_alloc(a, length + 1, 1) : NULL;
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

void arena_free(arena *a)
{
    while (a->newest) {
        struct arena_block *older = a->newest->older;
        free(a->newest);
        a->newest = older;
    }
    a->total_bytes = 0;
}
