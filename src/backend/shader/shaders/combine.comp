#version 450
// builds: plain subgroups
/* The combine step. Grid: (piece, row). A piece lies within one run of each norm. */
#include "common.glsl"
#include "rows_args.h"

ARGS(combine_args);
CONSTANT(0, HAS_B);
CONSTANT(1, A_NORM); /* 0 for none, 2 with a gain */
CONSTANT(2, B_NORM);
CONSTANT(3, MULTIPLIES);
CONSTANT(4, GLU);
READS(0, float, a);
READS(1, float, b);
READS(2, float, a_gain);
READS(3, float, b_gain);
WRITES(4, float, result);

void main()
{
    int first = GROUP.x * args.piece, end = min(first + args.piece, args.width);
    int a_at = GROUP.y * args.a_pitch + args.a_offset, b_at = GROUP.y * args.b_pitch + args.b_offset;
    int a_first = first - first % args.a_run, b_first = first - first % args.b_run;
    float a_factor = 1.0, b_factor = 1.0;
    if (A_NORM != 0) {
        float squares = 0.0;
        for (int i = a_first + THREAD; i < a_first + args.a_run; i += THREADS)
            squares += a[a_at + i] * a[a_at + i];
        a_factor = inversesqrt(team_sum(squares, THREADS) / float(args.a_run) + args.a_epsilon);
    }
    if (B_NORM != 0) {
        float squares = 0.0;
        for (int i = b_first + THREAD; i < b_first + args.b_run; i += THREADS)
            squares += b[b_at + i] * b[b_at + i];
        b_factor = inversesqrt(team_sum(squares, THREADS) / float(args.b_run) + args.b_epsilon);
    }
    for (int i = first + THREAD; i < end; i += THREADS) {
        float x = a[a_at + i] * a_factor, y = 0.0;
        if (A_NORM == 2)
            x *= a_gain[i - a_first];
        if (HAS_B != 0)
            y = b[b_at + i] * b_factor;
        if (B_NORM == 2)
            y *= b_gain[i - b_first];
        float both = MULTIPLIES == 0 ? x + y : GLU == GLU_NONE ? x * y : apply_glu(GLU, x, y);
        result[GROUP.y * args.out_pitch + i] = args.scale * both;
    }
}
