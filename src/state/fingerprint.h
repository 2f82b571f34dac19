/* Names for content: XXH3's 128 bits. They tell accidents apart, and are no defence against a forger. */
#pragma once

#include "base/common.h"

typedef struct fingerprint {
    uint64_t low, high;
} fingerprint;

/* Of all that `earlier` stands for, followed by the data. A zeroed one stands for nothing. */
fingerprint fingerprint_add(fingerprint earlier, const void *data, size_t byte_count);

static inline bool fingerprint_equal(fingerprint a, fingerprint b)
{
    return a.low == b.low && a.high == b.high;
}
