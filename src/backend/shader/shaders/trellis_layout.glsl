/* Where a product's bands and sums are. */
#include "trellis_args.h"

const int BLOCK = 128, RUNS = (INPUTS + BLOCK - 1) / BLOCK;

/* With routed experts, the parts are matrices of `expert`. Workgroups take `outputs` each. */
job trellis_job(int expert, int outputs)
{
    job j = dense_job(outputs);
    if (USED > 0) {
        ivec2 place = expert_table[expert];
        j.matrix = expert;
        j.gate = address(place.x, place.y + (j.part == 0 ? args.gate_at : args.up_at));
    }
    return j;
}

/* Among those of all parts. */
int band_of(job j)
{
    int band = j.first / BLOCK;
    [[unroll]] for (int p = 0; p < 3; p++)
        band += p < j.part ? divide_up(args.lines[p], BLOCK) : 0;
    return band;
}

int sums_at(int band, int item, int split, int splits)
{
    return ((band * args.rows * CHOICES + item) * splits + split) * BLOCK;
}

/* Whose sum is at a place in a band. A thread that loads four sums gets outputs that are 16 apart, and its neighbours
 * the next ones. H stays the same if the bits of both its indices change places. */
uint output_at(uint place)
{
    return place & 64 | place % 4 * 16 | place / 4 % 16;
}

/* 0 in a dense product. SLOT_ROUTES must have routes. */
int routed_expert(int item)
{
    return USED > 0 ? int(routes[args.side_offset + item / CHOICES * args.side_pitch + item % CHOICES]) : 0;
}
