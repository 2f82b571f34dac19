#version 450
// builds: plain
/* One round of the select step's choice: a workgroup keeps the best of its part of a row's candidates, in their order.
 * Grid: (part, row). Those of the first round are all ratings; later ones are pairs of a rating and its block.
 * The least rating that is kept is found a byte at a time, so there are 256 threads. */
#define WITHOUT_TEAMS
#include "common.glsl"
#include "block_args.h"

ARGS(keep_args);
READS(0, row, rows);
READS(1, uint, candidates);
WRITES(2, uint, kept); /* in the last round, floats */

shared int counts[256], run_counts[16];
shared uint found_byte;
shared int found_wanted;

uint keys[KEEP_EACH]; /* 0 past the last */

/* Of the `counts` after this thread's own. Starts with a barrier. */
int sum_after()
{
    barrier();
    if (THREAD < 16) {
        int sum = 0;
        for (int i = 0; i < 16; i++)
            sum += counts[THREAD * 16 + (i + THREAD & 15)];
        run_counts[THREAD] = sum;
    }
    barrier();
    int after = 0;
    for (int i = 0; i < 16; i++)
        after += (i > THREAD >> 4 ? run_counts[i] : 0) + (i > (THREAD & 15) ? counts[(THREAD & ~15) + i] : 0);
    return after;
}

/* Among the keys that start as `least` does. Neighbours often agree, and then share an atomic. */
void count_bytes(uint least, int shift)
{
    uint last = 0u;
    int streak = 0;
    [[unroll]] for (int n = 0; n < KEEP_EACH; n++) {
        uint rest = (keys[n] ^ least) >> shift;
        if (rest < 256u && keys[n] != 0u) {
            if (rest != last && streak > 0) {
                atomicAdd(counts[last], streak);
                streak = 0;
            }
            last = rest;
            streak++;
        }
    }
    if (streak > 0)
        atomicAdd(counts[last], streak);
}

/* The `wanted`-th largest key. Leaves in `wanted` how many that equal it are kept. */
uint find_least(inout int wanted)
{
    uint least = 0u;
    [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
        counts[THREAD] = 0;
        barrier();
        count_bytes(least, shift);
        int above = sum_after();
        if (above < wanted && wanted <= above + counts[THREAD]) {
            found_byte = uint(THREAD);
            found_wanted = wanted - above;
        }
        barrier();
        least |= found_byte << shift;
        wanted = found_wanted;
    }
    return least;
}

void main()
{
    int row_number = args.first_row + GROUP.y, visible = UNIFORM((rows[row_number].index + 1) / args.stride);
    int out_at = (args.is_last != 0 ? row_number : GROUP.y) * args.out_pitch;
    if (visible <= args.count) { /* nothing has been rated */
        for (int i = THREAD; args.is_last != 0 && i < args.count; i += THREADS)
            kept[out_at + i] = floatBitsToUint(i < visible ? float(i) : -1.0);
        return;
    }
    int all_parts = visible;
    for (int done = 0; done < args.round; done++)
        all_parts = all_parts / args.part * args.count + min(all_parts % args.part, args.count);
    int given = min(all_parts - GROUP.x * args.part, args.part), words = args.round > 0 ? 2 : 1;
    if (given <= 0)
        return;
    int first = GROUP.x * args.part + THREAD * KEEP_EACH, in_at = GROUP.y * args.in_pitch + first * words;
    [[unroll]] for (int n = 0; n < KEEP_EACH; n++)
        keys[n] = THREAD * KEEP_EACH + n < given ? candidates[in_at + n * words] : 0u;

    int count = min(args.count, given), ties = count, own = 0;
    uint least = find_least(ties);
    [[unroll]] for (int n = 0; n < KEEP_EACH; n++)
        own += keys[n] > least ? 0x10000 : int(keys[n] == least);
    counts[THREAD] = own;
    int after = sum_after(), ties_after = after & 0xffff;
    int place = GROUP.x * args.count + count - (after >> 16) - min(ties_after, ties);
    [[unroll]] for (int n = KEEP_EACH - 1; n >= 0; n--) {
        if (keys[n] > least || (keys[n] == least && ties_after < ties)) {
            uint block = args.round > 0 ? candidates[in_at + 2 * n + 1] : uint(first + n);
            ties_after += int(keys[n] == least);
            place--;
            if (args.is_last != 0) {
                kept[out_at + place] = floatBitsToUint(float(block));
            } else {
                kept[out_at + 2 * place] = keys[n];
                kept[out_at + 2 * place + 1] = block;
            }
        }
    }
}
