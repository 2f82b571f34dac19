#include "backend/shader/dispatch.h"

size_t cache_unit_bytes(const cache *c)
{
    return ROUND_UP(cache_stored_bytes(c), 16);
}

bool program_copy_cache(program *p, const cache_copy *copy, error *err)
{
    return program_exchange(p, copy, 0, copy->stored, cache_stored_bytes(program_cache(p, copy->cache)), err);
}
