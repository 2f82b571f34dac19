/* From a band's sums to its results. A team has a band, and a thread the outputs that OWN_OUTPUT names. */

READS(SLOT_SUMS, vec4, split_sums);
CONSTANT(CONSTANT_LANES, SPLITS);

#define OWN_OUTPUT(i) int(output_at(4 * IN_TEAM + (i)))

vec4 load_sums(int band, int item)
{
    precise vec4 sums = vec4(0);
    [[unroll]] for (int split = 0; split < SPLITS; split++)
        sums += split_sums[sums_at(band, item, split, SPLITS) / 4 + IN_TEAM];
    return sums;
}

/* For the band of a matrix that starts at output `first`. They have the rotation's factor. */
vec4 load_out_scales(job j, int part, int first)
{
    vec4 scales;
    int at = j.matrix * divide_up(args.lines[0], BLOCK) * BLOCK + first;
    [[unroll]] for (int i = 0; i < 4; i++)
        scales[i] = half_at(address(part, 0), 2 * (at + OWN_OUTPUT(i)));
    precise vec4 all = scales * ROTATION_FACTOR;
    return all;
}
