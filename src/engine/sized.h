/* The public structs that begin with their own size, and so can grow. */
#pragma once

#include "base/error.h"

/* Copies as much of `theirs` as the caller knows over `mine`, whose other fields stay as they are.
 * Fails if the size was not set, or if a caller built for a later version uses a field that this one lacks. */
bool sized_copy(void *mine, size_t my_bytes, const void *theirs, error *err);
