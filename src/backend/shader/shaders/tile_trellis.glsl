/* What tiles do otherwise for EXL3 weights. Their 64 inputs are four slabs, and each thread decodes one lane. They meet
 * what trellis_prepare.comp has made for their own matrix, and leave their sums to trellis_finish.comp. */
#include "trellis_layout.glsl"

#include "trellis_codes.glsl"

#define OWN_SLAB (uint(THREAD) / (LINES / 2))
#define LANE (uint(THREAD) % (LINES / 2))

void fetch_slabs(job j, uint first_chunk)
{
    fetch_lane(j, min(2 * first_chunk + OWN_SLAB, SLABS - 1), uint(j.first) % BLOCK / 2 + LANE);
}

void store_slabs()
{
    take_lane(LANE);
    [[unroll]] for (int i = 0; i < 4; i++) {
        uvec4 codes;
        [[unroll]] for (int n = 0; n < 4; n++)
            codes[n] = two_codes(i / 2, i % 2 * 8 + 2 * n);
        tile[(output_of_lane(LANE) + i / 2 * 8) * PITCH + 2 * OWN_SLAB + i % 2] = codes;
    }
}

void leave_band_sums(job j, int first)
{
    uint place = uint(THREAD) % LINES;
    for (int r = THREAD / LINES; r < min(ROUND_ROWS, row_count - first); r += THREADS / LINES)
        outputs[sums_at(band_of(j), output_row(first + r), GROUP.z, args.count) + j.first % BLOCK + place] =
            stored_sum(r, int(output_at(place)));
}
