#version 450
// builds: plain subgroups
/* The adjust step. Grid: (piece, row). */
#define ONLY_FLOAT_TEAMS
#include "common.glsl"
#include "rows_args.h"

ARGS(adjust_args);
CONSTANT(0, NORM); /* 0 for none, 2 if it is centred */
CONSTANT(1, HAS_GAIN);
CONSTANT(2, HAS_BIAS);
CONSTANT(3, CURVE);
CONSTANT(4, CLAMPS);
CONSTANT(5, ADDS);
READS(0, float, x);
READS(1, float, addends);
READS(2, float, gains);
READS(3, float, biases);
WRITES(4, float, result);

const int CURVE_GELU = 1, CURVE_GELU_ERF = 2;

/* By Abramowitz and Stegun's 7.1.26, whose error function is within 1.5e-7. */
float exact_gelu(float y)
{
    float t = 1.0 / (1.0 + 0.23164189 * abs(y));
    float series = (((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592;
    float tail = 0.5 * series * t * exp(-0.5 * y * y);
    return y * (y < 0.0 ? tail : 1.0 - tail);
}

void main()
{
    int at = GROUP.y * args.in_pitch + args.in_offset, first = GROUP.x * args.piece;
    float mean = 0.0, factor = 1.0;
    if (NORM == 2) {
        for (int i = THREAD; i < args.width; i += THREADS)
            mean += x[at + i];
        mean = team_sum(mean, THREADS) / float(args.width);
    }
    if (NORM != 0) {
        float squares = 0.0;
        for (int i = THREAD; i < args.width; i += THREADS) {
            precise float apart = x[at + i] - mean;
            squares += apart * apart;
        }
        factor = inversesqrt(team_sum(squares, THREADS) / float(args.width) + args.epsilon);
    }
    for (int i = first + THREAD; i < min(first + args.piece, args.width); i += THREADS) {
        precise float z = (x[at + i] - mean) * factor;
        float y = z * (HAS_GAIN != 0 ? gains[i] : 1.0) + (HAS_BIAS != 0 ? biases[i] : 0.0);
        if (CURVE != 0)
            y = CURVE == CURVE_GELU ? apply_glu(GLU_GELU, y, 1.0) : exact_gelu(y);
        if (CLAMPS != 0)
            y = y < args.least ? args.least : y > args.most ? args.most : y;
        if (ADDS != 0)
            y += addends[GROUP.y * args.add_pitch + args.add_offset + i];
        result[GROUP.y * args.out_pitch + i] = y;
    }
}
