/* aligned_alloc, which not every C library has. */
#pragma once

#include <stddef.h>

/* `byte_count` is a multiple of `alignment`, a power of two. The memory is not zeroed. NULL if there is too little. */
void *aligned_allocate(size_t alignment, size_t byte_count);

/* Accepts NULL. */
void aligned_free(void *memory);
