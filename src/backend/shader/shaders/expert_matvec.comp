#version 450
// builds: plain dot
/* Routed experts' products with few rows. The grid is outputs by choices. */
#define CHOOSES_EXPERTS
#include "product.glsl"

#include "choose.glsl"
#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

const int STAGED_ROWS = ROWS;

shared int own_choices[ROWS];
shared ivec2 places[ROOM];
int own_count = 1;

int row_count()
{
    return ROWS == 1 ? 1 : own_count;
}

int output_row(int r)
{
    return ROWS == 1 ? GROUP.y : own_choices[r];
}

int input_row(int r)
{
    return WITH(PAIR_INPUTS) ? output_row(r) : output_row(r) / CHOICES;
}

#include "dots.glsl"
#include "matvec.glsl"

#include "choices.glsl"

void main()
{
    job j;
    if (WITH(CHOOSING)) {
        load_logits(0);
        load_pass(0, 1);
        [[unroll]] for (int first = 0; first < EXPERTS; first += THREADS)
            if (first + THREAD < EXPERTS)
                places[first + THREAD] = expert_table[first + THREAD];
        choose_experts();
        j = job_at(chosen[GROUP.y], places[chosen[GROUP.y]], OUTPUTS);
    } else {
        j = expert_job(expert_of(GROUP.y), OUTPUTS);
        if (ROWS > 1) {
            if (!UNIFORM(gather_choices(j.matrix)))
                return;
        }
        load_pass(0, row_count());
    }
    if (WITH(CHOOSING) && GROUP.x * OUTPUTS >= args.lines[0]) { /* the last of each choice is a spare one */
        if (GROUP.y == 0)
            write_routes(USED * args.out_pitch);
        return;
    }
    multiply(j, FORM_0);
    finish_rows(j);
}
