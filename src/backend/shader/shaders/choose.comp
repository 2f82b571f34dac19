#version 450
// builds: plain
/* From logits to routes, a workgroup for each row. */
#define CHOOSES_EXPERTS
#define ONLY_CHOOSES
#include "product.glsl"

#include "choose.glsl"

READS(SLOT_BATCH_ROWS, row, rows);
READS(SLOT_BY_TOKEN, float, by_token);

void look_up_experts()
{
    if (THREAD < USED)
        chosen[THREAD] = int(by_token[rows[GROUP.x].token * USED + THREAD]);
    rate_experts();
}

void main()
{
    load_logits(GROUP.x * args.side_pitch);
    if (BY_TOKEN != 0)
        look_up_experts();
    else
        choose_experts();
    write_routes(GROUP.x * args.out_pitch);
}
