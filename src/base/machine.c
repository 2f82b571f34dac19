#include "base/machine.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

bool machine_runs(machine_instructions set)
{
#if defined(__x86_64__)
    unsigned a, b, c, d;
    bool f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (set == MACHINE_AVX2)
        return avx2;
    if (set == MACHINE_AVX_VNNI) /* Clang 14 has no name for it */
        return avx2 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1u << 4);
    if (set == MACHINE_AVX512)
        return avx512;
    if (set == MACHINE_AVX512_VNNI)
        return avx512 && __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__)
    if (set == MACHINE_NEON_DOT)
        return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
    return set == MACHINE_PLAIN;
}

bool machine_prefers_one_stream(void)
{
#if defined(__x86_64__)
    enum { ZEN_5_FAMILY = 0x1a };
    unsigned a, b, c, d;
    return __builtin_cpu_is("amd") && __get_cpuid(1, &a, &b, &c, &d) &&
           (a >> 8 & 0xf) + (a >> 20 & 0xff) == ZEN_5_FAMILY;
#else
    return false;
#endif
}

bool machine_flush_subnormals(bool flush)
{
#if defined(__x86_64__)
    unsigned modes = _mm_getcsr();
    bool flushed = modes & _MM_FLUSH_ZERO_ON;
    if (flushed != flush)
        _mm_setcsr(modes ^ _MM_FLUSH_ZERO_ON);
    return flushed;
#else
    return flush;
#endif
}
