#version 450
// builds: plain
/* Copies rows of words: all, or the chosen ones. */
#include "common.glsl"
#include "rows_args.h"

ARGS(copy_args);
CONSTANT(0, CHOOSES);
READS(0, uint, from);
READS(1, int, chosen);
WRITES(2, uint, to);

void main()
{
    int column = GROUP.x * THREADS + THREAD, source = GROUP.y;
    if (CHOOSES != 0)
        source = chosen[GROUP.y];
    if (column < args.width)
        to[GROUP.y * args.to_pitch + column] = from[source * args.from_pitch + args.from_offset + column];
}
