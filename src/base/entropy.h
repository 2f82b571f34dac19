/* Random bytes that nobody can guess, from the system. */
#pragma once

#include "base/error.h"

/* Up to 256 at a time. */
bool entropy_fill(void *out, size_t length, error *err);
