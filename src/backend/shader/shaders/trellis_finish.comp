#version 450
// builds: plain
/* Adds up the splits of EXL3 matrices, rotates and scales them, and finishes them as any product. The grid is runs of a
 * band for each team, by items. */
#define INPUT_GROUP 0
#include "trellis.glsl"

#include "trellis_results.glsl"

void main()
{
    int item = GROUP.z * ITEM_GRID_WIDTH + GROUP.y;
    if (item >= args.rows * CHOICES)
        return;
    job j = dense_job(TEAMS * BLOCK);
    j.matrix = routed_expert(item);
    int first = j.first + TEAM * BLOCK, bands = divide_up(lines_of(j), BLOCK);
    j.first = min(first, (bands - 1) * BLOCK);

    precise vec4 sums = load_sums(band_of(j), item), up_sums = vec4(0);
    vec4 scales = load_out_scales(j, j.part, j.first), up_scales, added;
    if (WITH(PAIRS)) {
        up_sums = load_sums(bands + band_of(j), item);
        up_scales = load_out_scales(j, 1, j.first);
    }
    [[unroll]] for (int i = 0; i < 4; i++)
        added[i] = residual_of(j, item, min(first + OWN_OUTPUT(i), lines_of(j) - 1));
    float factor = norm_of_row(row_of(item));
    sums = rotate(sums) * scales * factor;
    if (WITH(PAIRS))
        up_sums = rotate(up_sums) * up_scales * factor;
    [[unroll]] for (int i = 0; i < 4; i++)
        if (first + OWN_OUTPUT(i) < lines_of(j))
            finish(j, item, first + OWN_OUTPUT(i), sums[i], up_sums[i], added[i]);
}
