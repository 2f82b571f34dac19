#version 450
// builds: plain
/* Mixes the results of each row's experts. The grid is columns by rows. */
#include "product.glsl"

READS(SLOT_INPUT, float, results);

float expert_result(int row, int choice, int column)
{
    return results[(row * USED + choice) * args.in_pitch + column];
}

#include "mix.glsl"

void main()
{
    int column = GROUP.x * THREADS + THREAD;
    if (column >= args.lines[0])
        return;
    load_mix(GROUP.y, column);
    mix_experts(GROUP.y, column);
}
