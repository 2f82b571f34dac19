#version 450
// builds: plain
/* Reads memory that holds zeros, as fast as the device can. */
#include "common.glsl"
#include "rows_args.h"

ARGS(sweep_args);
READS(0, uvec4, memory);
WRITES(1, uvec4, sink);

void main()
{
    uvec4 seen = uvec4(0);
    int first = GROUP.x * args.group_loads;
    for (int i = first + THREAD; i < first + args.group_loads; i += 4 * THREADS)
        seen |= memory[i] | memory[i + THREADS] | memory[i + 2 * THREADS] | memory[i + 3 * THREADS];
    if (seen != uvec4(0))
        sink[0] = seen;
}
