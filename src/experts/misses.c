#include "experts/misses.h"

int misses_cpu_share(miss_sharing *m, size_t expert_bytes, int misses)
{
    (void)expert_bytes;
    return m->route == MISSES_ON_CPU ? misses : m->route == MISSES_SHARED ? (misses + 1) / 2 : 0;
}

void misses_took(miss_sharing *m, size_t expert_bytes, int misses, int on_cpu, double us)
{
    (void)m, (void)expert_bytes, (void)misses, (void)on_cpu, (void)us;
}
