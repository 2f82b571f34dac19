#include "state/fingerprint.h"

#include <xxhash.h>

fingerprint fingerprint_add(fingerprint earlier, const void *data, size_t byte_count)
{
    XXH128_hash_t own = XXH3_128bits(data, byte_count);
    const uint64_t both[] = {earlier.low, earlier.high, own.low64, own.high64};
    XXH128_hash_t sum = XXH3_128bits(both, sizeof both);
    return (fingerprint){sum.low64, sum.high64};
}
