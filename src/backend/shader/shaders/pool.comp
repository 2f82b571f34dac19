#version 450
// builds: plain
/* A gather that pools. Grid: (run of the input's columns, wanted row). */
#include "common.glsl"
#include "rows_args.h"

ARGS(pool_args);
CONSTANT(0, MEAN);
READS(0, float, from);
READS(1, int, wanted);
WRITES(2, float, to);

void main()
{
    int column = GROUP.x * THREADS + THREAD, first = wanted[GROUP.y] + 1 - args.count;
    if (column >= args.width)
        return;
    float sum = 0.0;
    for (int n = 0; n < args.count; n++) {
        float x = from[(first + n) * args.from_pitch + args.from_offset + column];
        sum += x;
        if (MEAN == 0)
            to[GROUP.y * args.to_pitch + n * args.width + column] = x;
    }
    if (MEAN != 0)
        to[GROUP.y * args.to_pitch + column] = sum / float(args.count);
}
