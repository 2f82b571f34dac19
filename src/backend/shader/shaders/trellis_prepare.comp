#version 450
// builds: plain
/* Norms, scales and rotates an item for one EXL3 matrix, and leaves it as f16 for the tiles. The grid is the
 * args.groups matrices by items. */
#include "trellis.glsl"

WRITES(SLOT_OUT, uvec2, rotated);

void main()
{
    int item = GROUP.z * ITEM_GRID_WIDTH + GROUP.y;
    if (item >= args.rows * CHOICES)
        return;
    int matrix = routed_expert(item);
    float factor = norm_of_row(row_of(item)) * ROTATION_FACTOR;
    for (int first = 0; first < RUNS; first += TEAMS) {
        int column = min(first + TEAM, RUNS - 1) * BLOCK + 4 * IN_TEAM;
        vec4 x = clamp(rotate(scaled(load_inputs(item, GROUP.x, matrix, column))) * factor, -65504, 65504);
        if (first + TEAM < RUNS)
            rotated[((item * args.groups + GROUP.x) * RUNS * BLOCK + column) / 4] =
                uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
    }
}
