/* What is kept on disk for one device and driver, in the user's cache folder. Its loss costs only time, so nothing
 * here fails: a file that is missing, damaged or from other shaders reads as empty. */
#pragma once

#include "base/bytes.h"

#include <stdint.h>

bytes store_read(const char *identity, const char *kind);
void store_write(const char *identity, const char *kind, const void *data, size_t byte_count);

/* Of all the embedded shaders; the build writes it. */
extern const uint64_t shaders_digest;
