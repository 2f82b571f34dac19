#version 450
// builds: plain
/* Finishes a band of the EXL3 down matrices of a row's experts, a team for each, and mixes them. The grid is bands by
 * rows. */
#include "trellis.glsl"

#include "trellis_results.glsl"

shared float results[CHOICES * BLOCK];

job job_of(int item)
{
    return job_at(routed_expert(item), ivec2(0), BLOCK);
}

float expert_result(int row, int choice, int column)
{
    return product_of(job_of(row * USED + choice), 0, column, results[choice * BLOCK + THREAD]);
}

#include "mix.glsl"

void main()
{
    int row = GROUP.y, column = GROUP.x * BLOCK + THREAD;
    bool mixes = THREAD < BLOCK && column < args.lines[0];
    if (mixes)
        load_mix(row, column);
    for (int first = 0; first < USED; first += TEAMS) {
        int choice = first + TEAM, item = row * USED + min(choice, USED - 1);
        vec4 scales = load_out_scales(job_of(item), 0, GROUP.x * BLOCK);
        precise vec4 y = rotate(load_sums(GROUP.x, item)) * scales;
        [[unroll]] for (int i = 0; i < 4; i++)
            if (choice < USED)
                results[choice * BLOCK + OWN_OUTPUT(i)] = y[i];
    }
    barrier();
    if (mixes)
        mix_experts(row, column);
}
