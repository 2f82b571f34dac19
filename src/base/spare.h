/* A large block of memory that a thread gets ready before it is needed. Touching fresh pages takes longer than filling
 * them from a GPU, and whoever takes the block does not wait for that. One thread at a time. */
#pragma once

#include "base/thread.h"

#include <stddef.h>

/* Set the size and leave the rest zero. With a size of 0 there is never a block. */
typedef struct spare {
    size_t byte_count;
    thread *worker;
    void *block;
} spare;

/* Begins, unless a block is ready or on its way. */
void spare_prepare(spare *s);

/* The block, for machine_free; or NULL if there is none. Begins on the next. */
void *spare_take(spare *s);

void spare_free(spare *s);
