/* A growing array of any type. A zeroed one is empty; free its `at`. Private to this folder. */
#pragma once

#include "base/common.h"

#include <stdlib.h>
#include <string.h>

#define LIST(type)                                                                                                     \
    struct {                                                                                                           \
        type *at;                                                                                                      \
        size_t count, capacity;                                                                                        \
    }

/* Both are false if memory is short. They evaluate `list` more than once, and may move its items. */
#define LIST_RESERVE(list, more)                                                                                       \
    ((list).count + (more) <= (list).capacity ||                                                                       \
     list_grow(&(list).at, &(list).capacity, (list).count + (more), sizeof *(list).at))
#define LIST_ADD(list, ...) (LIST_RESERVE(list, 1) && ((list).at[(list).count] = (__VA_ARGS__), (list).count++, true))

static inline bool list_grow(void *address, size_t *capacity, size_t count, size_t item_bytes)
{
    void *items;
    memcpy(&items, address, sizeof items);
    count = MAX(count, 2 * *capacity + 8);
    items = realloc(items, count * item_bytes);
    if (!items)
        return false;
    memcpy(address, &items, sizeof items);
    *capacity = count;
    return true;
}
