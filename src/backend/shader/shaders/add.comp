#version 450
// builds: plain
/* Adds scale times some rows without gaps to others. */
#include "common.glsl"
#include "rows_args.h"

ARGS(add_args);
READS(0, float, more);
WRITES(1, float, sums);

void main()
{
    int column = GROUP.x * THREADS + THREAD;
    if (column < args.width)
        sums[GROUP.y * args.pitch + column] += args.scale * more[GROUP.y * args.width + column];
}
