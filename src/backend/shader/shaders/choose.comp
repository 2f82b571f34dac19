#version 450
// builds: plain
/* From logits to routes, a workgroup for each row. */
#define CHOOSES_EXPERTS
#include "product.glsl"

#include "choose.glsl"

void main()
{
    load_logits(GROUP.x * args.side_pitch);
    choose_experts();
    write_routes(GROUP.x * args.out_pitch);
}
