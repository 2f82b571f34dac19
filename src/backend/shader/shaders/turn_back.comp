#version 450
// builds: plain
/* Turns each head of a result by minus its row's position, in place. Grid: (run of pairs, row). */
#define WITHOUT_TEAMS
#include "common.glsl"
#include "block_args.h"
#include "rope.glsl"

ARGS(turn_args);
READS(0, row, rows);
READS(1, float, frequencies);
WRITES(2, float, result);

void main()
{
    int n = GROUP.x * THREADS + THREAD, head = n / args.rope_pairs, pair = n % args.rope_pairs;
    if (head >= args.heads)
        return;
    int first = GROUP.y * args.pitch + head * args.head_size + args.rope_offset + (args.adjacent != 0 ? 2 * pair : pair);
    int second = first + (args.adjacent != 0 ? 1 : args.rope_pairs);
    float angle = rope_angle(rows[GROUP.y].position, frequencies[pair]), a = result[first], b = result[second];
    result[first] = a * cos(angle) + b * sin(angle);
    result[second] = b * cos(angle) - a * sin(angle);
}
