/* What every shader starts with, after "#version 450" and a line such as
 *     // builds: plain subgroups subgroups+dot subgroups+half+matrix
 * which has it compiled once for each of those sets of features. The first is always `plain`.
 *
 *   HAS_SUBGROUPS  arithmetic, ballots and shuffles in full subgroups of SUBGROUP (4 to 64) consecutive threads
 *   HAS_DOT        dot4 is one instruction
 *   HAS_HALF       float16_t in arithmetic, shared memory and buffers
 *   HAS_MATRIX     cooperative matrices of f16 into f32, of the shape in device_traits
 *
 * A build without HAS_HALF must translate to HLSL, for which it is compiled with FOR_HLSL: it has 32-bit types only,
 * and no pointers or atomics on floats.
 * Everything else that varies is a specialization constant.
 *
 * In decoding, an instruction's first run in a dispatch is what costs: 6.6 ns on an H100, so that 50 of them take as
 * long as a load. There a loop beats unrolled code, and subgroups that run different code side by side beat both. */
#extension GL_EXT_control_flow_attributes : require
#ifdef HAS_SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if defined(HAS_DOT) && !defined(FOR_HLSL)
#extension GL_EXT_integer_dot_product : require
#endif
#ifdef HAS_HALF
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef HAS_MATRIX
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif

/* ---- What a dispatch_call gives ---- */

layout(local_size_x_id = 100) in;
layout(constant_id = 101) const int THREADS = 64;
layout(constant_id = 102) const int SUBGROUP = 1; /* 1 without HAS_SUBGROUPS */

#define THREAD int(gl_LocalInvocationID.x)
#define GROUP ivec3(gl_WorkGroupID)

#define CONSTANT(number, name) layout(constant_id = number) const int name = 1

/* A struct of ints and floats, from a header that the host includes too. */
#define ARGS(type) layout(push_constant) uniform args_block { type args; }

/* name[i]. A slot may be declared several times, with other types but the same macro. What WRITES declares can be
 * read too. Nothing may be touched past the end of a range. */
#define READS(slot, type, name) layout(std430, binding = slot) readonly buffer name##_block { type name[]; }
#define WRITES(slot, type, name) layout(std430, binding = slot) buffer name##_block { type name[]; }

/* name[bank].at[i], where `bank` is the same in all threads of the workgroup. */
#define READS_BANKS(type, name) layout(std430, binding = 12) readonly buffer name##_block { type at[]; } name[16]
#define WRITES_BANKS(type, name) layout(std430, binding = 12) buffer name##_block { type at[]; } name[16]

/* Threads of the workgroup see what others wrote before memoryBarrierBuffer() and barrier(). */
#define SHARES_BANKS(type, name) layout(std430, binding = 12) coherent buffer name##_block { type at[]; } name[16]

/* ---- As in plan/ ---- */

struct row {
    int token, sequence, index, position, given, ahead, first_shift, second_shift;
};

struct span {
    int first, count, replay, tentative;
};

const int PAGE_CELLS = 64, MAX_TENTATIVE = 16;
const int GLU_NONE = 0, GLU_SILU = 1, GLU_GELU = 2, GLU_CLAMPED = 3, GLU_CAPPED = 4;

/* UNIFORM(x) is x: an int, a bool or a span that is the same in all threads, which must make the call together. FXC
 * refuses a barrier that depends on what a buffer holds, unless that has passed through shared memory. */
#ifdef FOR_HLSL
layout(constant_id = 103) const int FOR_FXC = 0;
shared int told;

int UNIFORM(int x)
{
    if (FOR_FXC != 0) {
        barrier();
        if (THREAD == 0)
            told = x;
        barrier();
        x = told;
    }
    return x;
}

bool UNIFORM(bool x)
{
    return UNIFORM(int(x)) != 0;
}

span UNIFORM(span s)
{
    return span(s.first, UNIFORM(s.count), UNIFORM(s.replay), UNIFORM(s.tentative));
}
#else
#define UNIFORM(x) x
#endif

/* ---- Arithmetic ---- */

int divide_up(int a, int b)
{
    return (a + b - 1) / b;
}

float sigmoid(float x)
{
    return 1.0 / (1.0 + exp(min(-x, 88.0)));
}

/* Exact to about 1e-7 of the larger of 1 and the result, as a decay needs and a driver's log need not be. */
float softplus(float x)
{
    precise float small = exp(-abs(x)), z = small / (2.0 + small), series = 1.0 / 13.0;
    [[unroll]] for (int n = 11; n > 0; n -= 2)
        series = fma(series, z * z, 1.0 / float(n));
    precise float y = fma(2.0 * z, series, max(x, 0.0));
    return y;
}

/* Some drivers' tanh overflows to NaN. */
float bounded_tanh(float x)
{
    return tanh(clamp(x, -15.0, 15.0));
}

float apply_glu(int kind, float gate, float up)
{
    if (kind == GLU_SILU)
        return gate * sigmoid(gate) * up;
    if (kind == GLU_GELU)
        return gate * sigmoid(1.5957691216 * (gate + 0.044715 * gate * gate * gate)) * up;
    if (kind == GLU_CAPPED)
        return min(gate, 10.0) * sigmoid(min(gate, 10.0)) * clamp(up, -10.0, 10.0);
    gate = min(gate, 7.0);
    return gate * sigmoid(1.702 * gate) * (clamp(up, -7.0, 7.0) + 1.0);
}

/* Stand-ins, which d3d12/translate.cmake gives their bodies: spirv-cross may not know the instruction. */
#if defined(HAS_DOT) && defined(FOR_HLSL)
#define dotPacked4x8EXT packed_dot
int packed_dot(int a, int b)
{
    return a;
}

uint packed_dot(uint a, uint b)
{
    return a;
}
#endif

/* sum + the products of four signed bytes with four others. */
int dot4(uint a, uint b, int sum)
{
#ifdef HAS_DOT
    return sum + dotPacked4x8EXT(int(a), int(b));
#else
    ivec4 shifts = ivec4(24, 16, 8, 0);
    ivec4 products = (ivec4(a) << shifts >> 24) * (ivec4(b) << shifts >> 24);
    return sum + products.x + products.y + products.z + products.w;
#endif
}

/* ---- Reductions ----
 * team_sum(x, n) and team_max(x, n), of a float or a vec4, and team_max of a uint: over each run of n threads, and
 * every thread gets its run's result. n is a constant power of two that divides THREADS. All threads of the workgroup
 * must make the call together. It may or may not be a barrier. The order depends only on n and SUBGROUP. */

#ifdef HAS_SUBGROUPS
#define TEAM_FIRST_STAGE(name, join, whole)                                                                            \
    if (n >= SUBGROUP)                                                                                                 \
        x = whole(x);                                                                                                  \
    else                                                                                                               \
        [[unroll]] for (int apart = 1; apart < n; apart *= 2) x = join(x, subgroupShuffleXor(x, apart));               \
    int done = SUBGROUP
#else
#define TEAM_FIRST_STAGE(name, join, whole)                                                                            \
    if (n > 1)                                                                                                         \
        x = name##_stage(x, 1, min(n, 16));                                                                            \
    int done = 16
#endif

#define TEAM_REDUCTION(type, room, name, join, whole)                                                                  \
    type name##_stage(type x, int apart, int n)                                                                        \
    {                                                                                                                  \
        barrier();                                                                                                     \
        room[THREAD] = x;                                                                                              \
        barrier();                                                                                                     \
        int first = THREAD & ~(n - 1);                                                                                 \
        x = room[first];                                                                                               \
        for (int i = apart; i < n; i += apart)                                                                         \
            x = join(x, room[first + i]);                                                                              \
        return x;                                                                                                      \
    }                                                                                                                  \
    type name(type x, int n)                                                                                           \
    {                                                                                                                  \
        TEAM_FIRST_STAGE(name, join, whole);                                                                           \
        if (n > done)                                                                                                  \
            x = name##_stage(x, done, n);                                                                              \
        return x;                                                                                                      \
    }

#define TEAM_ADD(a, b) ((a) + (b))

/* Validation layers count these as shared memory even where they are not used. */
#ifndef WITHOUT_TEAMS
shared float team_floats[THREADS];

TEAM_REDUCTION(float, team_floats, team_sum, TEAM_ADD, subgroupAdd)
TEAM_REDUCTION(float, team_floats, team_max, max, subgroupMax)
#endif
#if !defined(WITHOUT_TEAMS) && !defined(ONLY_FLOAT_TEAMS)
shared vec4 team_fours[THREADS];
shared uint team_words[THREADS];

TEAM_REDUCTION(vec4, team_fours, team_sum, TEAM_ADD, subgroupAdd)
TEAM_REDUCTION(vec4, team_fours, team_max, max, subgroupMax)
TEAM_REDUCTION(uint, team_words, team_max, max, subgroupMax)
#endif
