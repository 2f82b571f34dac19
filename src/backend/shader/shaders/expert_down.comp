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

#include "dots.glsl"

const int EXPERT_TEAMS = TEAMS / CHOICES, OUTPUTS = EXPERT_TEAMS * LINES;
shared float results[CHOICES * OUTPUTS];

float expert_result(int row, int choice, int column)
{
    return results[choice * OUTPUTS + column - GROUP.x * OUTPUTS];
}

#include "mix.glsl"

job job_of(int choice)
{
    return expert_job(int(routes[args.side_offset + choice]), OUTPUTS);
}

void main()
{
    int choice = min(TEAM / EXPERT_TEAMS, USED - 1);
    job j = job_of(choice);
    address lines[LINES];
    [[unroll]] for (int i = 0; i < LINES; i++)
        lines[i] = address(0, line_of(j, FORM_0, false, j.first + i * EXPERT_TEAMS + TEAM % EXPERT_TEAMS).at);
    touch_lines(FORM_0, lines);
    stage_input(type_of(FORM_0), 0, USED);
    rows_at[0] = locate_row(choice, 0);
    clear_sums();

    /* The index of a bank must be the same in all threads. */
    for (int bank = 0; bank < args.count; bank++) {
        [[unroll]] for (int i = 0; i < LINES; i++)
            lines[i].bank = bank;
        if (j.gate.bank == bank && TEAM < USED * EXPERT_TEAMS)
            multiply_lines(type_of(FORM_0), lines, 1);
    }
    total_sums(1);
    if (THREAD < USED * OUTPUTS) {
        int own = THREAD / OUTPUTS, at = THREAD % OUTPUTS;
        float sum = total_of(0, own * EXPERT_TEAMS + at % EXPERT_TEAMS, at / EXPERT_TEAMS);
        results[THREAD] = product_of(job_of(own), 0, min(j.first + at, args.lines[0] - 1), sum);
    }
    barrier();
    if (THREAD < OUTPUTS && j.first + THREAD < args.lines[0])
        mix_experts(0, j.first + THREAD);
}
