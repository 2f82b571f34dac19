#version 450
// builds: plain dot
/* Routed experts' products with few rows. The grid is outputs by choices, and row r's i-th choice has the number
 * r * USED + i. Of the choices that name one expert, every ROWS-th does the work for itself and those that follow. */
#define CHOOSES_EXPERTS
#include "product.glsl"

#include "choose.glsl"
#include "pieces.glsl"
#include "unpack.glsl"

#include "job.glsl"

const int STAGED_ROWS = ROWS;

shared uint sharing_rows; /* a bit for each */
shared int sharing_choices[32], own_choices[ROWS];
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

int expert_of(int choice)
{
    return int(routes[args.side_offset + choice / CHOICES * args.side_pitch + choice % CHOICES]);
}

/* False if another workgroup has this choice. */
bool gather_choices(int expert)
{
    if (THREAD == 0)
        sharing_rows = 0;
    barrier();
    for (int choice = THREAD; choice < args.rows * USED; choice += THREADS) {
        if (expert_of(choice) == expert) {
            sharing_choices[choice / CHOICES] = choice;
            atomicOr(sharing_rows, 1u << choice / CHOICES);
        }
    }
    barrier();
    uint earlier = (1u << GROUP.y / CHOICES) - 1, later = sharing_rows & ~earlier;
    own_count = min(bitCount(later), ROWS);
    if (THREAD < 32 && (later >> THREAD & 1) != 0) {
        int place = bitCount(later & (1u << THREAD) - 1);
        if (place < ROWS)
            own_choices[place] = sharing_choices[THREAD];
    }
    barrier();
    return bitCount(sharing_rows & earlier) % ROWS == 0;
}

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
            if (!gather_choices(j.matrix))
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
