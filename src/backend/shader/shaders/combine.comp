#version 450
// builds: plain subgroups
/* The combine step. Grid: (piece, row). A piece lies within one run of each norm. */
#define ONLY_FLOAT_TEAMS
#include "common.glsl"
#include "rows_args.h"

ARGS(combine_args);
CONSTANT(0, HAS_B); /* a product without it has 1 in its place */
CONSTANT(1, A_NORM); /* 0 for none, 2 with a gain */
CONSTANT(2, B_NORM);
CONSTANT(3, MULTIPLIES);
CONSTANT(4, GLU);
READS(0, float, a);
READS(1, float, b);
READS(2, float, a_gain);
READS(3, float, b_gain);
WRITES(4, float, result);

const int AT_ONCE = 6; /* loads for a norm, which then share one wait for memory */

int a_at, b_at, a_first, b_first;

/* a, b and their gains. */
vec4 load_value(int i)
{
    return vec4(a[a_at + i], HAS_B != 0 ? b[b_at + i] : MULTIPLIES, A_NORM == 2 ? a_gain[i - a_first] : 1,
                B_NORM == 2 ? b_gain[i - b_first] : 1);
}

vec2 norm_factors()
{
    ivec2 runs = ivec2(A_NORM != 0 ? args.a_run : 0, B_NORM != 0 ? args.b_run : 0);
    vec2 squares = vec2(0);
    [[dont_unroll]] for (int first = THREAD; first < max(runs.x, runs.y); first += AT_ONCE * THREADS) {
        [[unroll]] for (int n = 0; n < AT_ONCE; n++) {
            ivec2 i = ivec2(first + n * THREADS), at = ivec2(a_at + a_first, b_at + b_first) + min(i, runs - 1);
            vec2 v = mix(vec2(0), vec2(A_NORM != 0 ? a[at.x] : 0, B_NORM != 0 ? b[at.y] : 0), lessThan(i, runs));
            squares = fma(v, v, squares);
        }
    }
    return vec2(A_NORM != 0 ? inversesqrt(team_sum(squares.x, THREADS) / float(runs.x) + args.a_epsilon) : 1,
                B_NORM != 0 ? inversesqrt(team_sum(squares.y, THREADS) / float(runs.y) + args.b_epsilon) : 1);
}

void main()
{
    int first = GROUP.x * args.piece, end = min(first + args.piece, args.width);
    a_at = GROUP.y * args.a_pitch + args.a_offset, b_at = GROUP.y * args.b_pitch + args.b_offset;
    a_first = first < args.a_run ? 0 : first - first % args.a_run;
    b_first = first < args.b_run ? 0 : first - first % args.b_run;
    vec4 value;
    if (first + THREAD < end)
        value = load_value(first + THREAD);
    vec2 factors = norm_factors();
    [[dont_unroll]] for (int i = first + THREAD; i < end; i += THREADS) {
        vec2 v = value.xy * factors * value.zw;
        float both = MULTIPLIES == 0 ? v.x + v.y : GLU == GLU_NONE ? v.x * v.y : apply_glu(GLU, v.x, v.y);
        if (i + THREADS < end)
            value = load_value(i + THREADS);
        result[GROUP.y * args.out_pitch + i] = args.scale * both;
    }
}
