#version 450
// builds: plain
/* Sorts a prompt's choices by expert, in one workgroup. The result is args.count blocks of four ints, which are an
 * expert, a place in the list and a count of up to ROWS (0 in blocks that are not needed), and then that list.
 * The order within an expert varies from run to run; no result depends on it. */
#include "product.glsl"

WRITES(SLOT_OUT, int, sorted);

shared int counts[EXPERTS], places[EXPERTS], block_count, placed;

int expert_of(int choice)
{
    return int(routes[args.side_offset + choice / CHOICES * args.side_pitch + choice % CHOICES]);
}

void main()
{
    for (int e = THREAD; e < EXPERTS; e += THREADS)
        counts[e] = 0;
    if (THREAD == 0)
        block_count = placed = 0;
    barrier();
    for (int choice = THREAD; choice < args.rows * USED; choice += THREADS)
        atomicAdd(counts[expert_of(choice)], 1);
    barrier();
    for (int e = THREAD; e < EXPERTS; e += THREADS) {
        int count = counts[e], block = atomicAdd(block_count, divide_up(count, ROWS));
        places[e] = atomicAdd(placed, count) + 4 * args.count;
        for (int done = 0; done < count; done += ROWS, block++) {
            sorted[4 * block] = e;
            sorted[4 * block + 1] = places[e] + done;
            sorted[4 * block + 2] = min(count - done, ROWS);
        }
    }
    barrier();
    for (int block = block_count + THREAD; block < args.count; block += THREADS)
        sorted[4 * block + 2] = 0;
    for (int choice = THREAD; choice < args.rows * USED; choice += THREADS)
        sorted[atomicAdd(places[expert_of(choice)], 1)] = choice;
}
