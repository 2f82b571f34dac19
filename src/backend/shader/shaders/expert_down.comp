#version 450
// builds: plain dot
/* For one row: the down matrices of all its experts, and the mix. A workgroup gives each expert some of its teams. */
#include "product.glsl"

#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

const int STAGED_ROWS = CHOICES;

int input_row(int choice)
{
    return choice;
}

#define TEAMS_DIFFER_IN_BANKS
#include "dots.glsl"

const int EXPERT_TEAMS = TEAMS / CHOICES, OUTPUTS = EXPERT_TEAMS * LINES;

job job_of(int choice)
{
    return expert_job(int(routes[args.side_offset + choice]), OUTPUTS);
}

float expert_result(int row, int choice, int column)
{
    float sum = total_of(0, choice * EXPERT_TEAMS + THREAD % EXPERT_TEAMS, THREAD / EXPERT_TEAMS);
    return product_of(job_of(choice), 0, column, sum);
}

#include "mix.glsl"

void main()
{
    int choice = min(TEAM / EXPERT_TEAMS, USED - 1), column = GROUP.x * OUTPUTS + THREAD;
    bool mixes = THREAD < OUTPUTS && column < args.lines[0];
    job j = job_of(choice);
    load_pass(0, USED);
    if (mixes)
        load_mix(0, column);
    address lines[LINES];
    [[unroll]] for (int i = 0; i < LINES; i++)
        lines[i] = line_of(j, FORM_0, false, j.first + i * EXPERT_TEAMS + TEAM % EXPERT_TEAMS);
    multiply_lines(type_of(FORM_0), lines, choice, 1, USED);
    total_sums(1);
    if (mixes)
        mix_experts(0, column);
}
