/* The part of hip/intrinsics.cuh that only names instructions. cuda/intrinsics.cuh says what each function does.
 * It needs nothing but Clang: no header and no device library of ROCm. */
#pragma once

#include "backend/gpu/kernels/vectors.cuh"

#include <stddef.h>

#define __device__ __attribute__((device))
#define DEVICE static __device__ inline __attribute__((always_inline))
#define OUT_OF_LINE DEVICE
#define MEMBER __device__ inline __attribute__((always_inline))

/* 9 is GCN and CDNA, with waves of 64; 10 is RDNA1 and RDNA2; 11 is RDNA3; 12 is RDNA4. */
#if defined(__GFX9__) || !defined(__HIP_DEVICE_COMPILE__)
#define GENERATION 9
#elif defined(__GFX10__)
#define GENERATION 10
#elif defined(__GFX11__)
#define GENERATION 11
#elif defined(__gfx1200__) || defined(__gfx1201__)
#define GENERATION 12
#else
#error "Hearth has no kernels for this chip"
#endif

/* That of gfx90a takes subnormal halves for zero. */
#if defined(__HIP_DEVICE_COMPILE__) && __has_builtin(__builtin_amdgcn_fdot2) && !defined(__gfx90a__)
#define HAS_DOT 1
#else
#define HAS_DOT 0
#endif

/* ---- Kernels ---- */

struct dim3 {
    unsigned x, y, z;
};

/* Clang's stub of each kernel calls it. */
extern "C" int hipLaunchKernel(const void *function, dim3 grid, dim3 block, void **args, size_t shared, void *stream);

#define GLOBAL __attribute__((address_space(1)))

/* A kernel reads its arguments where they lie: a copy that is indexed would go to a stack. */
#define ARGUMENTS(args_type) (*(const args_type *)__builtin_amdgcn_kernarg_segment_ptr())
#define ENTRY(threads) static __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void

#define KERNEL(name, args_type, threads, blocks, ...)                                                                  \
    ENTRY(threads) name##_entry(args_type)                                                                             \
    {                                                                                                                  \
        __VA_ARGS__(ARGUMENTS(args_type));                                                                             \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name = {(const void *)name##_entry, #name};

#define KERNEL_OF_TYPES(types, name)                                                                                   \
    {                                                                                                                  \
        (const void *)name##_entry<types>, #name                                                                       \
    }
#define KERNELS_BY_TYPES(name, args_type, threads, blocks, body, ...)                                                  \
    template <uint64_t TYPES>                                                                                          \
    ENTRY(threads)                                                                                                     \
    name##_entry(args_type)                                                                                            \
    {                                                                                                                  \
        body<TYPES, __VA_ARGS__>(ARGUMENTS(args_type));                                                                \
    }                                                                                                                  \
    extern "C" const gpu_kernel kernel_##name[] = {EACH_TYPE_SET(KERNEL_OF_TYPES, name)};

/* Blocks have one dimension. From version 5 of the code object, the hidden arguments begin with the grid. */
#define threadIdx (dim3{__builtin_amdgcn_workitem_id_x()})
#define blockDim (dim3{__builtin_amdgcn_workgroup_size_x()})
#define blockIdx                                                                                                       \
    (dim3{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(), __builtin_amdgcn_workgroup_id_z()})
#define gridDim (*(const dim3 *)__builtin_amdgcn_implicitarg_ptr())

DEVICE uint8_t *shared_memory()
{
    extern __attribute__((shared, aligned(128))) uint8_t dynamic_shared[];
    return dynamic_shared;
}

/* It counts waves, so the two warps of a wave of 64 must meet it in the same place. */
DEVICE void sync_block()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void sync_warp()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* Only for shared memory. */
DEVICE int atomic_add(int *address, int value)
{
    return __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

/* A kernel starts when the one before it has ended, so nothing is gained by getting ready. */
DEVICE void wait_for_previous_kernel()
{
}

DEVICE void let_next_kernel_start()
{
}

DEVICE void prefetch(const void *)
{
}

template <typename T>
DEVICE void settle(T &)
{
}

DEVICE uint64_t clock_ns()
{
#if GENERATION >= 11
    constexpr int GET_REALTIME = 0x83;
    return __builtin_amdgcn_s_sendmsg_rtnl(GET_REALTIME) * 10;
#elif GENERATION == 10 || defined(__gfx942__) || defined(__gfx950__)
    return __builtin_amdgcn_s_memrealtime() * 10;
#else
    return __builtin_amdgcn_s_memrealtime() * 40;
#endif
}

/* ---- Memory ---- */

template <typename T, int COUNT>
using vector = T __attribute__((ext_vector_type(COUNT)));

/* 16 aligned bytes of global memory. */
DEVICE uint4 load_piece(const void *from)
{
    vector<uint32_t, 4> four = *(const GLOBAL vector<uint32_t, 4> *)from;
    return {four.x, four.y, four.z, four.w};
}

/* The copy is done at once. Other waves hide the wait. */
DEVICE void copy_async(void *to, const void *from, bool real = true)
{
    *(uint4 *)to = real ? load_piece(from) : uint4{};
}

DEVICE void copies_commit()
{
}

template <int PENDING>
DEVICE void copies_wait()
{
}

template <typename T>
DEVICE T load_constant(const T *address)
{
    return *(const GLOBAL T *)address;
}

/* These are a plain store and a plain load, with the caches kept out. */
DEVICE void release_to_host(volatile uint32_t *signal, uint32_t value)
{
    __atomic_store_n(signal, value, __ATOMIC_RELEASE);
}

DEVICE uint32_t acquire_from_host(const volatile uint32_t *signal)
{
    return __atomic_load_n(signal, __ATOMIC_ACQUIRE);
}

DEVICE float4 load_from_host(const float4 *address)
{
    vector<float, 4> four = *(const volatile vector<float, 4> *)address;
    return {four.x, four.y, four.z, four.w};
}

DEVICE void rest_a_moment()
{
    __builtin_amdgcn_s_sleep(1);
}

/* ---- Bytes, halves and floats ---- */

DEVICE uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t bits)
{
    return __builtin_amdgcn_alignbit(high, low, bits);
}

DEVICE uint32_t add_bytes(uint32_t word, uint32_t sum)
{
    return __builtin_amdgcn_sad_u8(word, 0, sum);
}

typedef vector<_Float16, 2> half_pair;

DEVICE half_pair widen(uint32_t pair)
{
    return __builtin_bit_cast(half_pair, pair);
}

DEVICE uint32_t narrow(half_pair pair)
{
    return __builtin_bit_cast(uint32_t, pair);
}

DEVICE uint32_t halves(float low, float high)
{
    return narrow(half_pair{(_Float16)low, (_Float16)high});
}

DEVICE uint32_t halves_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return narrow(__builtin_elementwise_fma(widen(a), widen(b), widen(c)));
}

#define FROM_BUILTIN(name, ...)                                                                                        \
    DEVICE float name(float x)                                                                                         \
    {                                                                                                                  \
        return __VA_ARGS__(x);                                                                                         \
    }
FROM_BUILTIN(fabsf, __builtin_fabsf)
FROM_BUILTIN(rintf, __builtin_rintf)
FROM_BUILTIN(roundf, __builtin_roundf)
FROM_BUILTIN(fast_exp2, __builtin_amdgcn_exp2f)
FROM_BUILTIN(fast_reciprocal, __builtin_amdgcn_rcpf)
FROM_BUILTIN(fast_rsqrt, __builtin_amdgcn_rsqf)
FROM_BUILTIN(v_sin, __builtin_amdgcn_sinf) /* of turns */
FROM_BUILTIN(v_cos, __builtin_amdgcn_cosf)

DEVICE float fmaxf(float a, float b)
{
    return __builtin_fmaxf(a, b);
}

DEVICE float fmaf(float a, float b, float c)
{
    return __builtin_fmaf(a, b, c);
}

/* ---- Instructions as AMD's manuals describe them. One that the chip lacks is never reached ---- */

DEVICE uint32_t v_perm(uint32_t high, uint32_t low, uint32_t selector)
{
    return __builtin_amdgcn_perm(high, low, selector);
}

DEVICE uint32_t ds_bpermute(int byte_address, uint32_t value)
{
    return __builtin_amdgcn_ds_bpermute(byte_address, value);
}

template <int PATTERN>
DEVICE uint32_t ds_swizzle(uint32_t value)
{
    return __builtin_amdgcn_ds_swizzle(value, PATTERN);
}

DEVICE uint32_t v_readlane(uint32_t value, int lane)
{
    return __builtin_amdgcn_readlane(value, lane);
}

template <int CONTROL>
DEVICE uint32_t v_mov_dpp(uint32_t value)
{
    return __builtin_amdgcn_update_dpp(0u, value, CONTROL, 15, 15, true);
}

DEVICE uint32_t v_permlanex16(uint32_t value, uint32_t low_selector, uint32_t high_selector)
{
#if GENERATION >= 10
    return __builtin_amdgcn_permlanex16(value, value, low_selector, high_selector, false, true);
#else
    __builtin_trap();
#endif
}

DEVICE float v_dot2(uint32_t a, uint32_t b, float sum)
{
#if HAS_DOT
    return __builtin_amdgcn_fdot2(widen(a), widen(b), sum, false);
#else
    __builtin_trap();
#endif
}

/* v_wmma_f32_16x16x16_f16. RDNA4 reads only four words of a and b. */
DEVICE void v_wmma(float (&c)[8], const uint32_t (&a)[8], const uint32_t (&b)[8])
{
    vector<float, 8> sums = {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]};
#if GENERATION == 11
    auto operand = [](const uint32_t(&words)[8]) { return __builtin_bit_cast(vector<_Float16, 16>, words); };
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(operand(a), operand(b), sums);
#elif GENERATION == 12
    auto operand = [](const uint32_t *words) {
        return __builtin_bit_cast(vector<_Float16, 8>, (vector<uint32_t, 4>{words[0], words[1], words[2], words[3]}));
    };
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(operand(a), operand(b), sums);
#else
    __builtin_trap();
#endif
#pragma unroll
    for (int n = 0; n < 8; n++)
        c[n] = sums[n];
}
