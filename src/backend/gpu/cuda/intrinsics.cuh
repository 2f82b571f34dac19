/* All that the kernels need from the chip, for compute capability 7.5 and later. Two f16 values travel as one word.
 * A newer chip's instruction always has a twin for older ones; building with HEARTH_CUDA_PORTABLE picks the twins. */
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>

#if defined(__CUDA_ARCH__) && !defined(HEARTH_CUDA_PORTABLE)
#define CHIP __CUDA_ARCH__
#else
#define CHIP 750
#endif

#define DEVICE static __device__ __forceinline__
#define OUT_OF_LINE static __device__ __noinline__
#define MEMBER __device__ __forceinline__

/* Defines kernel_NAME, which calls `body` with its arguments. */
#define KERNEL(name, args_type, threads, blocks, ...)                                                                  \
    static __global__ __launch_bounds__(threads, blocks) void name##_entry(const __grid_constant__ args_type args)     \
    {                                                                                                                  \
        __VA_ARGS__(args);                                                                                             \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name = {(const void *)name##_entry, #name};

/* Defines kernel_NAME[], with an instance of `body<types, ...>` for each set of types. */
#define KERNEL_OF_TYPES(types, name)                                                                                   \
    {                                                                                                                  \
        (const void *)name##_entry<types>, #name                                                                       \
    }
#define KERNELS_BY_TYPES(name, args_type, threads, blocks, body, ...)                                                  \
    template <uint64_t TYPES>                                                                                          \
    static __global__ __launch_bounds__(threads, blocks) void name##_entry(const __grid_constant__ args_type args)     \
    {                                                                                                                  \
        body<TYPES, __VA_ARGS__>(args);                                                                                \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name[] = {EACH_TYPE_SET(KERNEL_OF_TYPES, name)};

DEVICE uint8_t *shared_memory()
{
    extern __shared__ __align__(128) uint8_t dynamic_shared[];
    return dynamic_shared;
}

DEVICE void sync_block()
{
    asm volatile("barrier.sync 0;" ::: "memory"); /* unlike __syncthreads, warps may meet it in different places */
}

DEVICE void sync_warp()
{
    __syncwarp();
}

DEVICE uint32_t shuffle_xor(uint32_t value, int mask)
{
    return __shfl_xor_sync(~0u, value, mask);
}

DEVICE uint32_t shuffle_from(uint32_t value, int lane)
{
    return __shfl_sync(~0u, value, lane);
}

DEVICE uint32_t warp_max(uint32_t value)
{
#if CHIP >= 800
    return __reduce_max_sync(~0u, value);
#else
#pragma unroll
    for (int mask = 16; mask; mask /= 2)
        value = max(value, shuffle_xor(value, mask));
    return value;
#endif
}

DEVICE int atomic_add(int *address, int value)
{
    return atomicAdd(address, value);
}

/* ---- Dependent launch ---- */

DEVICE void wait_for_previous_kernel()
{
#if CHIP >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_kernel_start()
{
#if CHIP >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE uint64_t clock_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* ---- Memory ---- */

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* 16 aligned bytes from global to shared memory, or zeros if not `real`. They arrive by a later copies_wait. */
DEVICE void copy_async(void *to, const void *from, bool real = true)
{
#if CHIP >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(real ? 16 : 0)
                 : "memory");
#else
    *(uint4 *)to = real ? *(const uint4 *)from : uint4{0, 0, 0, 0};
#endif
}

/* Closes this thread's current group of copies. */
DEVICE void copies_commit()
{
#if CHIP >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits until no more than this thread's newest PENDING groups are unfinished. */
template <int PENDING>
DEVICE void copies_wait()
{
#if CHIP >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

DEVICE void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* For memory that no kernel writes. */
template <typename T>
DEVICE T load_constant(const T *address)
{
    return __ldg(address);
}

/* ---- Signals in the host's memory. Whole words, since not every bus has atomics ---- */

DEVICE void release_to_host(volatile uint32_t *signal, uint32_t value)
{
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(signal), "r"(value) : "memory");
}

DEVICE uint32_t acquire_from_host(const volatile uint32_t *signal)
{
    uint32_t value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(signal) : "memory");
    return value;
}

DEVICE float4 load_from_host(const float4 *address)
{
    return __ldcv(address);
}

DEVICE void rest_a_moment()
{
    __nanosleep(20);
}

/* ---- Bytes and halves ---- */

/* Each nibble of `selector` picks a byte of a (0 to 3) or b (4 to 7); with 8 added, that byte's top bit, repeated. */
DEVICE uint32_t permute(uint32_t a, uint32_t b, uint32_t selector)
{
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
    return result;
}

/* The low word of (high, low) shifted right by `bits` modulo 32. */
DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits)
{
    return __funnelshift_r(low, high, bits);
}

/* The bits of a where the mask is set, and of b elsewhere. Written out, it may become two instructions. */
DEVICE uint32_t blend(uint32_t mask, uint32_t a, uint32_t b)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe2;" : "=r"(result) : "r"(a), "r"(mask), "r"(b));
    return result;
}

/* (word & mask) ^ flip, likewise. */
DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flip)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flip));
    return result;
}

/* `sum` plus the four bytes of `word`. */
DEVICE uint32_t add_bytes(uint32_t word, uint32_t sum)
{
    return __dp4a(word, 0x01010101u, sum);
}

DEVICE int count_bits(uint32_t word)
{
    return __popc(word);
}

DEVICE uint32_t halves(float low, float high)
{
    __half2 pair = __floats2half2_rn(low, high);
    return *(uint32_t *)&pair;
}

/* Saturates at the largest f16, and a NaN stays one. */
DEVICE uint32_t activation_halves(float low, float high)
{
#if CHIP >= 800
    uint32_t pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return halves(fabsf(low) > 65504 ? copysignf(65504, low) : low,
                  fabsf(high) > 65504 ? copysignf(65504, high) : high);
#endif
}

DEVICE float low_half(uint32_t pair)
{
    return __low2float(*(__half2 *)&pair);
}

DEVICE float high_half(uint32_t pair)
{
    return __high2float(*(__half2 *)&pair);
}

DEVICE uint32_t halves_add(uint32_t a, uint32_t b)
{
    uint32_t result;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

DEVICE uint32_t halves_subtract(uint32_t a, uint32_t b)
{
    uint32_t result;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

DEVICE uint32_t halves_multiply(uint32_t a, uint32_t b)
{
    uint32_t result;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* ---- Arithmetic ---- */

/* Has the compiler work `value` out by here, and keep it: what is ready before a wait costs no time after it. */
DEVICE void settle(int &value)
{
    asm volatile("" : "+r"(value));
}

DEVICE void settle(float &value)
{
    asm volatile("" : "+f"(value));
}

DEVICE void settle(void *&value)
{
    asm volatile("" : "+l"(value));
}

DEVICE float as_float(uint32_t bits)
{
    return __uint_as_float(bits);
}

DEVICE uint32_t as_bits(float value)
{
    return __float_as_uint(value);
}

DEVICE float fast_exp2(float x)
{
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

DEVICE float fast_reciprocal(float x)
{
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

DEVICE float fast_rsqrt(float x)
{
    return rsqrtf(x);
}

DEVICE float fast_tanh(float x)
{
    return tanhf(x);
}

/* For angles from -pi to pi. */
DEVICE void fast_sincos(float angle, float *sine, float *cosine)
{
    __sincosf(angle, sine, cosine);
}

/* ---- Tensor cores. Lane (g, t) is lane 4g + t ---- */

/* c[16][8] += a[16][16] * b[16][8]. A lane holds, of k = 2t and 2t + 1: a0 in line g, a1 in line g + 8, b0 in column
 * g; of k = 2t + 8 and 2t + 9: a2, a3 and b1 likewise; and c in columns 2t and 2t + 1 of lines g and g + 8. */
DEVICE void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1)
{
#if CHIP >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
                 "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#endif
}

/* The same on 32 bytes in place of 16 halves: those of a have no sign, and those of b have one. */
DEVICE void mma_bytes(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1)
{
#if CHIP >= 800
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#else
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0,%1}, {%4}, {%8}, {%0,%1};"
                 "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%2,%3}, {%5}, {%8}, {%2,%3};"
                 "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0,%1}, {%6}, {%9}, {%0,%1};"
                 "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%2,%3}, {%7}, {%9}, {%2,%3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#endif
}

/* Four 8 by 8 matrices of halves from shared memory; lane 8m + r names line r of matrix m. Lane (g, t) gets columns
 * 2t and 2t + 1 of line g from each; or, transposed, column g of lines 2t and 2t + 1. */
template <bool TRANSPOSED>
DEVICE void load_matrices(uint32_t (&m)[4], const void *line)
{
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(line))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                     : "r"(shared_address(line))
                     : "memory");
}
