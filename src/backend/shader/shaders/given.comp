#version 450
// builds: plain
/* An embed step in which some rows are given. The others take the lines that the host has decoded. */
#include "common.glsl"
#include "rows_args.h"

ARGS(copy_args);
READS(0, uint, given_rows);
READS(1, uint, lines);
READS(2, row, rows);
WRITES(3, uint, to);

void main()
{
    int column = GROUP.x * THREADS + THREAD, at = GROUP.y * args.to_pitch + column;
    if (column >= args.width)
        return;
    if (rows[GROUP.y].given != 0)
        to[at] = given_rows[GROUP.y * args.from_pitch + args.from_offset + column];
    else
        to[at] = lines[GROUP.y * args.width + column];
}
